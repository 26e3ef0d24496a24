"""Options that several commands share, and the cluster that they choose."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import click

# Below this many bytes of input, starting worker processes takes longer than the work.
_SMALL_INPUT = 200 * 2**20

overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace the output, if it is one that elor wrote."
)


@dataclass(frozen=True)
class ClusterChoice:
    workers: int | None = None
    memory_limit: str | None = None
    scheduler: str | None = None


def cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the cluster options. The command gets them as one argument, `cluster`."""

    @click.option("--workers", type=click.IntRange(1), help="Local workers. [default: one a core]")
    @click.option("--memory-limit", metavar="SIZE", help="Memory of each local worker, as in 1GB.")
    @click.option("--scheduler", metavar="ADDRESS", help="Join this Dask scheduler instead.")
    @functools.wraps(command)
    def wrapper(
        workers: int | None, memory_limit: str | None, scheduler: str | None, **rest: Any
    ) -> Any:
        if scheduler and (workers or memory_limit):
            raise click.UsageError(
                "--workers and --memory-limit size a local cluster. Omit them with --scheduler."
            )
        return command(cluster=ClusterChoice(workers, memory_limit, scheduler), **rest)

    return wrapper


@contextmanager
def connected(cluster: ClusterChoice, input_bytes: int | None = None) -> Iterator[None]:
    """Work on the chosen cluster, with progress on stderr. Small inputs need no cluster."""
    from elor_dask.cli.terminal import ProgressDisplay, say
    from elor_dask.execution.cluster import local_cluster, remote_cluster
    from elor_dask.execution.progress import listening

    small = input_bytes is not None and input_bytes < _SMALL_INPUT
    with ExitStack() as stack:
        client = None
        if cluster.scheduler:
            client = stack.enter_context(remote_cluster(cluster.scheduler))
        elif cluster.workers or cluster.memory_limit or not small:
            client = stack.enter_context(local_cluster(cluster.workers, cluster.memory_limit))
        if client is not None:
            say(f"Dashboard: {client.dashboard_link}")
            stack.enter_context(listening(ProgressDisplay()))
        yield


def input_bytes(data: str) -> int:
    """The size of a table or of a store's X. Refuses a bad path before a cluster starts."""
    from elor_dask.store.reading import check_whole, header_of, open_array, open_group
    from elor_dask.workflows.table_input import is_table, table_bytes

    if is_table(data):
        return table_bytes(data)
    group = open_group(data)
    if header_of(group):
        check_whole(data, group, "dataset")
    return open_array(data, group, "X").nbytes
