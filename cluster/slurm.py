"""Run a command on workers that SLURM starts. The scheduler runs here.

python cluster/slurm.py --jobs 4 --queue short -- cluster/job.sh /shared/data.zarr /shared/run
"""

import os
import sys
from typing import Any

import click
from dask_jobqueue import SLURMCluster
from launch import check_command, run_on


@click.command(help=__doc__)
@click.option("--jobs", default=2, show_default=True, help="SLURM jobs to submit.")
@click.option("--cores", default=8, show_default=True, help="For each job, with a worker on each.")
@click.option("--memory", default="16GB", show_default=True, help="For each job.")
@click.option("--walltime", default="04:00:00", show_default=True)
@click.option("--queue", help="The partition.")
@click.option("--account")
@click.option("--interface", help="The network to use on every node, such as ib0.")
@click.option("--dry-run", is_flag=True, help="Print the job script, and submit nothing.")
@click.argument("command", nargs=-1)
def main(jobs: int, dry_run: bool, command: tuple[str, ...], **job: Any) -> None:
    if not dry_run:
        check_command(command)
    with SLURMCluster(
        **job,
        processes=job["cores"],
        job_name="elor",
        scheduler_options={"dashboard_address": "127.0.0.1:8787"},
    ) as cluster:
        if dry_run:
            click.echo(cluster.job_script())
            return
        cluster.scale(jobs=jobs)
        os.environ.setdefault("DASK_ELOR__WAIT", "12h")  # the jobs may be long in the queue
        sys.exit(run_on(cluster.scheduler_address, command))


if __name__ == "__main__":
    main()
