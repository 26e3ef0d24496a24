"""Run a command on a cluster that is started over SSH.

python cluster/ssh.py --host node1 --host node2 -- cluster/job.sh /shared/data.zarr /shared/run
"""

import sys

import click
from distributed import SSHCluster
from launch import check_command, run_on


@click.command(help=__doc__)
@click.option("--host", "hosts", multiple=True, required=True, help="The first also schedules.")
@click.option("--workers", default=4, show_default=True, help="On each host.")
@click.option("--memory-limit", default="2GB", show_default=True, help="For each worker.")
@click.option("--python", default=sys.executable, help="On the hosts. [default: this one's path]")
@click.argument("command", nargs=-1, required=True)
def main(
    hosts: tuple[str, ...], workers: int, memory_limit: str, python: str, command: tuple[str, ...]
) -> None:
    check_command(command)
    with SSHCluster(
        [hosts[0], *hosts],
        remote_python=python,
        scheduler_options={"host": hosts[0], "port": 0, "dashboard_address": "127.0.0.1:8787"},
        worker_options={"n_workers": workers, "nthreads": 1, "memory_limit": memory_limit},
    ) as cluster:
        sys.exit(run_on(cluster.scheduler_address, command))


if __name__ == "__main__":
    main()
