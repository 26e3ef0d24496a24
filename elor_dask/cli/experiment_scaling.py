"""`elor experiment scaling`."""

import re
from dataclasses import replace
from decimal import Decimal
from typing import Any

import click

from elor_dask.cli.data import array_options
from elor_dask.cli.options import ClusterChoice, cluster_options, connected, experiment_options
from elor_dask.core.errors import ElorError
from elor_dask.experiments.scaling.presets import KIND, METHODS, PRESETS

_COUNT = re.compile(r"(\d+(?:\.\d+)?)([kMG]?)")
_UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9}


def _count(text: str) -> int:
    match = _COUNT.fullmatch(text.strip())
    value = Decimal(match[1]) * _UNITS[match[2]] if match else None
    if value is None or value != int(value):
        raise click.BadParameter(f"{text!r} is not a whole number, such as 50, 500k or 2.5M.")
    return int(value)


def _sweeps(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    found: dict[str, list[int]] = {}
    for name, equals, values in (text.partition("=") for text in given):
        if not equals:
            raise click.BadParameter(f"write it as {option.metavar}, as in rows=2M.")
        found.setdefault(name.strip(), []).extend(map(_count, values.split(",")))
    return found


def _sizes(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    found = _sweeps(context, option, given)
    if several := [name for name, values in found.items() if len(values) > 1]:
        raise click.BadParameter(f"give {several[0]} one value, or several with --sweep.")
    return {name: values[0] for name, values in found.items()}


@click.command("scaling", short_help="Measure how time and memory grow with data and workers.")
@click.argument("out", default="elor-scaling")
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS)),
    default="laptop",
    show_default=True,
    help="A trial; every sweep, in a few minutes; or 4M to 40M rows.",
)
@click.option("--data", metavar="STORE", help="Use this dataset store, not synthetic data.")
@click.option(
    "--sweep",
    "sweeps",
    metavar="NAME=A,B",
    multiple=True,
    callback=_sweeps,
    help="In place of the preset's sweeps: rows, features, levels, landmarks, workers, or weak "
    "(workers, with the same rows for each). May be repeated.",
)
@click.option(
    "--at",
    metavar="NAME=N",
    multiple=True,
    callback=_sizes,
    help="Rows, features, levels, landmarks or workers while another is swept. May be repeated.",
)
@click.option(
    "--methods",
    metavar="A,B",
    multiple=True,
    help=f"Any of {', '.join(METHODS)}. [default: the preset's]",
)
@click.option(
    "--repeats", type=click.IntRange(1), default=1, help="Fits per point. Tables give medians."
)
@click.option(
    "--scratch",
    metavar="DIR",
    help="Where synthetic data is kept meanwhile. Workers must reach it. [default: beside OUT]",
)
@array_options
@experiment_options
@cluster_options
def scaling_command(
    out: str,
    data: str | None,
    methods: tuple[str, ...],
    scratch: str | None,
    arrays: dict[str, Any],
    dry_run: bool,
    resume: bool,
    overwrite: bool,
    cluster: ClusterChoice,
    **asked: Any,
) -> None:
    """Time fits and predictions as one size at a time grows, and write tables and plots to OUT.

    \b
    elor experiment scaling
    elor experiment scaling wide --sweep features=10,100,1000 --at rows=500k --methods elor
    elor experiment scaling mine --data data.zarr --scheduler tcp://head:8786
    """
    from elor_dask.cli.terminal import say
    from elor_dask.execution.cluster import active_client
    from elor_dask.experiments.records import earlier_run, load_experiment
    from elor_dask.experiments.scaling.curves import curves_of, text_table
    from elor_dask.experiments.scaling.data import SweepData, open_store
    from elor_dask.experiments.scaling.plan import SweepRequest
    from elor_dask.experiments.scaling.run import FILES, ScalingRun
    from elor_dask.report.text import print_table
    from elor_dask.store.reading import check_apart

    chosen = [name.strip() for text in methods for name in text.split(",")]
    request = SweepRequest(methods=chosen, **asked)
    if data and scratch:
        raise click.UsageError("--scratch is for synthetic data. Omit it with --data.")
    if arrays and not data:
        raise click.UsageError("--x and --y name arrays of a store. Give it with --data.")
    check_apart(out, data)
    overwrite = overwrite or (dry_run and not resume)  # a dry run replaces nothing
    earlier_run(out, KIND, resume=resume, overwrite=overwrite)  # refuse before a cluster starts
    dataset = None if data is None else open_store(data, arrays)
    with connected(cluster):
        client, own = active_client(), SweepData.stored(dataset) if dataset else None
        assert client is not None
        request = replace(request, store=own.sizes if own else None)
        scaling = ScalingRun(client, out, request, click.echo if dry_run else say, own, scratch)
        failed = scaling.run(resume=resume, overwrite=overwrite, dry_run=dry_run)
    if not dry_run and not (cells := load_experiment(out)).empty:
        for curves in curves_of(cells):
            print_table(*text_table(curves), curves.title)
        click.echo(f"\nWrote {', '.join(FILES)} in {out}.")
    if failed:
        raise ElorError(f"{len(failed):,} of the fits were skipped, for the reasons given above.")
