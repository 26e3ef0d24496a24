"""`elor experiment paper`."""

from dataclasses import replace
from typing import Any

import click

from elor_dask.cli.ingest import table_options
from elor_dask.cli.options import ClusterChoice, cluster_options, connected, experiment_options
from elor_dask.experiments.paper.protocol import KIND, PRESETS

_BRIEF_SECONDS = 15  # less work than this is not worth starting a cluster for


def _names(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    return ",".join(given).replace(", ", ",").strip(", ").split(",") if given else None


_NAMES: dict[str, Any] = {"metavar": "A,B", "multiple": True, "callback": _names}


@click.command("paper", short_help="Compare the paper's methods by the paper's protocol.")
@click.argument("out", default="elor-paper")
@click.option(
    "--data",
    metavar="DIR|TABLE",
    required=True,
    help="The folder of the paper's data sets, or a table of your own with --target.",
)
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS)),
    default="quick",
    show_default=True,
    help="A trial; the run in the docs; or the paper's whole grids and all its splits.",
)
@click.option("--sets", **_NAMES, help="Only these data sets. [default: the paper's]")
@click.option("--methods", **_NAMES, help="Only these, as in EPS,SVOI,POM. [default: all]")
@click.option(
    "--splits",
    type=click.IntRange(1, 1000),
    help="The most to use of each set. [default: the preset's]",
)
@click.option("--control", metavar="METHOD", help="The baseline of Holm's test. [default: EPS]")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Seeds the folds, the methods, and your own table's splits. [default: 0]",
)
@experiment_options
@cluster_options
@table_options
def paper_command(
    out: str,
    data: str,
    preset: str,
    sets: list[str] | None,
    methods: list[str] | None,
    splits: int | None,
    control: str | None,
    seed: int,
    dry_run: bool,
    resume: bool,
    overwrite: bool,
    cluster: ClusterChoice,
    table: dict[str, Any],
) -> None:
    """Tune and score methods on each split of each set, and write ranks, tests and plots to OUT.

    With --resume, the sets, methods and number of splits may differ from the earlier run's.

    \b
    elor experiment paper --data datasets --preset reduced
    elor experiment paper mine --data survey.csv --target rating --splits 10
    """
    from elor_dask.cli.terminal import ProgressDisplay, say
    from elor_dask.execution.jobs import Job
    from elor_dask.experiments.paper.cost import describe_cap, describe_plan, duration, estimate
    from elor_dask.experiments.paper.request import (
        check_same_preset,
        choose_control,
        choose_methods,
        read_sets,
    )
    from elor_dask.experiments.paper.running import check_memory, plan, reusable, run_cells, stored
    from elor_dask.experiments.paper.summary import summarise
    from elor_dask.experiments.records import earlier_run, run_to_resume, started

    protocol, methods = replace(PRESETS[preset].protocol, seed=seed), choose_methods(methods)
    control, settings = choose_control(control, methods), protocol.settings
    if resume and not overwrite and (found := earlier_run(out, KIND, resume=True, overwrite=False)):
        check_same_preset(found, preset)
    earlier = run_to_resume(
        out, KIND, settings, resume=resume, overwrite=overwrite or (dry_run and not resume)
    )
    job = Job(ProgressDisplay(quiet_seconds=2))
    cells = plan(read_sets(data, sets, splits or PRESETS[preset].splits, seed, table, job), methods)
    resume = earlier is not None and (not overwrite or reusable(earlier, cells))
    done = stored(earlier, cells) if earlier and resume else {}
    missing = [cell for cell in cells if cell not in done]
    (click.echo if dry_run else say)(describe_plan(cells, missing, methods, protocol))
    if dry_run:
        return
    brief = estimate(missing, protocol) < _BRIEF_SECONDS
    with connected(cluster if missing else ClusterChoice(), 0 if brief else None) as job:
        check_memory(missing, protocol)
        with started(
            out, KIND, settings, resume=resume, overwrite=overwrite, listener=job.listener
        ) as folder:
            run_cells(folder, missing, protocol, job)
            results = stored(folder, cells)
            files = summarise(folder, results, methods, control)
    spent = duration(sum(result["cpu_seconds"] for result in results.values()))
    click.echo(f"\nThe cells took {spent} of CPU time. {describe_cap(cells, protocol)}".rstrip())
    click.echo(f"Wrote {', '.join(files)} in {out}.")
