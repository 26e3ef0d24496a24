"""Write the 3M flights as a shuffled Parquet table, for `elor ingest` and a scaling run.

SOURCE is data/flights-3m.parquet, from the npm package vega-datasets. It is sorted by date, and a
sweep over rows takes the first ones. The column `delay` has the level of each flight's delay.
"""

import click

from benchmarks.real_tables import flights_3m


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, dir_okay=False))
@click.argument("table", type=click.Path(dir_okay=False))
def main(source, table):
    X, ranks = flights_3m(source)
    X.assign(delay=ranks).sample(frac=1, random_state=0).to_parquet(table, index=False)


if __name__ == "__main__":
    main()
