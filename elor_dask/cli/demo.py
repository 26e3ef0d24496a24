"""`elor demo`."""

import click

from elor_dask.cli.options import ClusterChoice, cluster_options, connected, overwrite_option


@click.command("demo", short_help="Run the whole job on the New York flights.")
@click.argument("folder", metavar="[DIR]", default="elor-demo")
@overwrite_option
@cluster_options
def demo_command(folder: str, overwrite: bool, cluster: ClusterChoice) -> None:
    """Ingest, fit, predict, evaluate and report on a local cluster, keeping the results in DIR.

    The data are the 336,776 flights that left New York in 2013, and the target is their arrival
    delay in five levels. ELOR with --formula auto is compared with two linear models. Without the
    `examples` extra, synthetic data stand in.
    """
    from elor_dask.report.document import REPORT_FILE, write_report
    from elor_dask.report.parameters import print_terms
    from elor_dask.report.scores import describe_rows, print_measures
    from elor_dask.report.text import describe_fit
    from elor_dask.store.model import read_model
    from elor_dask.workflows.demo import AUTO, Demo

    demo = Demo(folder, overwrite)
    REPORT_FILE.check_target(demo.report, overwrite)
    with connected(cluster) as job:
        results = demo.run(job)
        with job.listener.step("Writing the report"):
            write_report(demo.auto, demo.report, demo.data, overwrite=overwrite, _job=job)
    model = read_model(demo.auto)[0]
    click.echo(f"\n{describe_fit(model)}\n{describe_rows(results[AUTO])}")
    print_measures(results)
    click.echo("rps and log_loss judge the probabilities; the rest, only the most probable level.")
    print_terms(model)
    click.echo(f"\nThe stores are in {folder}. Open {demo.report}, or try: elor show {demo.auto}")
