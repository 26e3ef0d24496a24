"""Check a cluster before it is given work, and say which worker falls short and why."""

from __future__ import annotations

import platform
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from elor_dask._version import __version__
from elor_dask.execution.cluster import SMALLEST_WORKER
from elor_dask.execution.faults import Fault
from elor_dask.execution.on_demand import format_bytes
from elor_dask.execution.requirements import Requirement, first_problem, wrong_release
from elor_dask.execution.waiting import (
    Workers,
    ask_scheduler,
    ask_workers,
    worker_title,
    workers_of,
)

if TYPE_CHECKING:
    from distributed import Client

# The first questions use the standard library alone, so that any process can answer them.
_RELEASE = "elor_dask:__version__"
_INSTALL = "Install this release of elor-dask on the scheduler and on every worker."


def check_scheduler(client: Client) -> None:
    """The scheduler loads our task graphs and serves our page, so it needs our code too."""

    def ask(*call: Any) -> Any:
        try:
            return ask_scheduler(client, partial(client.run_on_scheduler, *call))
        except (ImportError, AttributeError) as error:
            return error

    problem = _python_problem(ask(platform.python_version))
    if problem := problem or _release_problem(ask(resolve_name, _RELEASE)):
        raise Fault(f"The scheduler at {client.scheduler.address} {problem}")


def check_workers(
    client: Client, requirements: Sequence[Requirement], passed: Collection[str] = ()
) -> Collection[str]:
    """Check the workers that have not `passed` already, and return their addresses."""
    workers = {key: facts for key, facts in workers_of(client).items() if key not in passed}

    def ask(problem_of: Callable[[Any], str | None], *call: Any) -> None:
        answers = ask_workers(client, *call, workers=workers)
        _refuse(workers, {address: problem_of(answer) for address, answer in answers.items()})

    if workers:
        _refuse(workers, {address: _memory_problem(facts) for address, facts in workers.items()})
        ask(_python_problem, platform.python_version)
        ask(_release_problem, resolve_name, _RELEASE)
        ask(_task_problem, first_problem, requirements, True)
    return workers.keys()


def _refuse(workers: Workers, problems: dict[str, str | None]) -> None:
    if failed := sorted(address for address, problem in problems.items() if problem):
        first, *others = (worker_title(address, workers[address]["name"]) for address in failed)
        more = f" {len(others):,} more also fell short, such as {others[0]}." if others else ""
        raise Fault(f"{first} {problems[failed[0]]}{more}")


def _memory_problem(facts: dict[str, Any]) -> str | None:
    if 0 < (limit := facts["memory_limit"] or 0) < SMALLEST_WORKER:
        return (
            f"has a memory limit of {format_bytes(limit)}, most of which Python and the libraries "
            "take. Give it at least 300MB, and better 1GB for each thread."
        )
    return None


def _python_problem(found: Any) -> str | None:
    wanted = platform.python_version().rpartition(".")[0]
    if str(found).rpartition(".")[0] == wanted:
        return None
    return f"runs Python {found}, and this machine runs {wanted}. Use the same version on all."


def _release_problem(found: Any) -> str | None:
    if isinstance(found, Exception):
        return f"cannot import elor_dask ({found}). {_INSTALL}"
    return None if found == __version__ else wrong_release(found, __version__)


def _task_problem(found: Any) -> str | None:
    if isinstance(found, Exception):
        return f"cannot load a task ({found}). Give it the same packages as this machine."
    return found
