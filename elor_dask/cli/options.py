"""Options that several commands share, and the cluster that they choose."""

import functools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from elor_dask.execution.faults import Stalled

if TYPE_CHECKING:
    from distributed import Client

    from elor_dask.execution.jobs import Job

# Below this many bytes of input, starting worker processes takes longer than the work.
_SMALL_INPUT = 200 * 2**20
_QUIET_SECONDS = 2  # with no cluster, shorter stages are not worth a line
_ADDRESS_VARIABLE = "DASK_SCHEDULER_ADDRESS"  # Dask's own, which its Kubernetes operator sets

overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace the output, if it is one that elor wrote."
)
resume_option = click.option(
    "--resume", is_flag=True, help="Continue from the checkpoint of a run that was cut short."
)


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """One decorator that does what these do when they are written one above the other."""
    return lambda command: functools.reduce(lambda inner, add: add(inner), options[::-1], command)


experiment_options = together(
    click.option("--dry-run", is_flag=True, help="Print the plan and the estimate, and stop."),
    click.option("--resume", is_flag=True, help="Keep the cells that OUT has, and add the others."),
    overwrite_option,
)


@dataclass(frozen=True)
class ClusterChoice:
    workers: int | None = None
    memory_limit: str | None = None
    scheduler: str | None = None
    dashboard: str | None = None
    wait: float | None = None

    @property
    def is_local(self) -> bool:
        """Whether a local cluster was asked for."""
        return bool(self.workers or self.memory_limit or self.dashboard)


def cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the cluster options. The command gets them as one argument, `cluster`."""

    @click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help="Local workers. [default: one a core]",
    )
    @click.option("--memory-limit", metavar="SIZE", help="Memory of each local worker, as in 1GB.")
    @click.option(
        "--dashboard",
        metavar="[HOST:]PORT",
        help="Where the local dashboard listens. [default: 127.0.0.1:8787]",
    )
    @click.option(
        "--scheduler",
        metavar="ADDRESS",
        help=f"Join this Dask scheduler instead. [default: ${_ADDRESS_VARIABLE}]",
    )
    @click.option(
        "--wait",
        type=click.FloatRange(0, 1e9, min_open=True),
        metavar="SECONDS",
        help="How long to wait for the scheduler, or for a worker. [default: 30]",
    )
    @functools.wraps(command)
    def wrapper(**values: Any) -> Any:
        cluster = ClusterChoice(*(values.pop(item.name) for item in fields(ClusterChoice)))
        if cluster.scheduler == "":  # as from a variable that was never set
            raise click.UsageError("--scheduler needs an address, such as tcp://host:8786.")
        if cluster.scheduler and cluster.is_local:
            raise click.UsageError(
                "--workers, --memory-limit and --dashboard describe a local cluster. Omit them "
                "with --scheduler."
            )
        if not (cluster.scheduler or cluster.is_local):
            cluster = replace(cluster, scheduler=os.environ.get(_ADDRESS_VARIABLE))
        try:
            return command(cluster=cluster, **values)
        except KeyboardInterrupt as stop:
            from elor_dask.execution.signals import Terminated

            _say_how_to_go_on(stop, "resume" in values)
            click.echo(" ".join(["\nStopped.", *stop.__notes__]), err=True)
            raise SystemExit(143 if isinstance(stop, Terminated) else 130) from None
        except Stalled as fault:
            _say_how_to_go_on(fault, "resume" in values)
            raise

    return wrapper


def _say_how_to_go_on(error: BaseException, resumable: bool) -> None:
    """Unless the run has said so already, as it does when it keeps a checkpoint."""
    if not any("--resume" in note for note in getattr(error, "__notes__", ())):
        how = "with --resume" if resumable else "again"
        error.add_note(f"To continue, run the same command {how}.")


@contextmanager
def connected(cluster: ClusterChoice, input_bytes: int | None = None) -> Iterator["Job"]:
    """Work on the chosen cluster, with progress on stderr. Small inputs need no cluster."""
    from elor_dask.cli.terminal import ProgressDisplay
    from elor_dask.execution.cluster import local_cluster, remote_cluster
    from elor_dask.execution.jobs import Job
    from elor_dask.execution.on_demand import dask
    from elor_dask.execution.signals import terminated_like_ctrl_c
    from elor_dask.execution.waiting import WAIT_SECONDS, WAIT_SETTING

    small = input_bytes is not None and input_bytes < _SMALL_INPUT
    on_cluster = cluster.scheduler or cluster.is_local or not small
    with ExitStack() as stack:
        stack.enter_context(terminated_like_ctrl_c())
        if on_cluster or cluster.wait:
            wait = cluster.wait or dask.config.get(WAIT_SETTING, WAIT_SECONDS)
            stack.enter_context(dask.config.set({WAIT_SETTING: wait}))
        if on_cluster:
            stack.enter_context(_dask_logs_silenced())
            chosen = (
                remote_cluster(cluster.scheduler)
                if cluster.scheduler
                else local_cluster(cluster.workers, cluster.memory_limit, cluster.dashboard)
            )
            _announce(stack.enter_context(chosen))
        yield Job(ProgressDisplay(0 if on_cluster else _QUIET_SECONDS))


def _announce(client: "Client") -> None:
    from elor_dask.cli.terminal import say
    from elor_dask.execution.dashboard import PAGE, listens_on
    from elor_dask.execution.reporter import prepare
    from elor_dask.execution.waiting import ask_scheduler

    prepare(client)
    link = ask_scheduler(client, lambda: client.dashboard_link)
    say(f"Dashboard: {link}")
    say(f"This job:  {link.rpartition('/')[0]}/{PAGE}")
    own, port = ask_scheduler(client, lambda: client.run_on_scheduler(listens_on))
    host = urlsplit(client.scheduler.address).hostname
    if own == "127.0.0.1" and host not in (own, "localhost"):
        say(
            f"Those answer only on {host} itself, as {own}. From elsewhere, run "
            f"`ssh -L {port}:{own}:{port} {host}` and open http://{own}:{port}/{PAGE}."
        )


@contextmanager
def _dask_logs_silenced() -> Iterator[None]:
    """A failure reaches the user as one message, and Dask would add tracebacks of its own."""
    logging.disable(logging.NOTSET if os.environ.get("ELOR_TRACEBACK") else logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
