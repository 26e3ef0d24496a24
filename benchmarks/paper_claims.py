"""The counts behind the claims in docs/paper.md, from the folder of `elor experiment paper`.

python -m benchmarks.paper_claims elor-paper
"""

from pathlib import Path

import click
import pandas as pd

from elor_dask.experiments.paper.tables import comparisons, means_table

BASES = {"EPS": "SVOI", "EAS": "SVOI", "SS": "SVOI", "EPK": "KDO", "EAK": "KDO", "SK": "KDO"}
PRODUCTS = {"ELS": "EPS", "ELK": "EPK", "ELL": "EPL"}  # on the members of each learned fusion
_TIE = 1e-5  # the file rounds scores to six digits


def wins(means, measure, rivals):
    by_method = means[measure].unstack("method")
    for method, rival in rivals.items():
        lower = by_method[method] < by_method[rival] - _TIE
        others = ", ".join(lower.index[~lower]) or "none"
        print(f"{measure}: {method} is below {rival} on {lower.sum()} sets. The others: {others}")


def mean_rule_leads(scores):
    """Whether EAS has a better average rank than EPS among the methods of Table II."""
    compared = comparisons(means_table(scores), scores["method"].unique(), "EPS")
    (ranks,) = (each.rank_table["average"] for each in compared if each.title == "Table II")
    return ranks["EAS"] < ranks["EPS"]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder):
    scores = pd.read_csv(folder / "scores.csv")
    means = means_table(scores)
    wins(means, "mae", BASES | PRODUCTS)
    wins(means, "rps", PRODUCTS)
    leads = [mean_rule_leads(own) for _, own in scores.groupby("split")]
    print(f"Taken alone, {sum(leads)} of {len(leads)} splits rank EAS ahead of EPS.")
    notes = scores.query("method == 'POM'").set_index("set")["note"].astype(str)
    separated = notes.index[notes.str.contains("separated")]
    print(f"POM's levels are separated on splits of {separated.nunique()} sets.")
    print(f"{scores['error'].count()} fits failed.")


if __name__ == "__main__":
    main()
