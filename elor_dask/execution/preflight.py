"""Check a cluster before it is given work, and say which worker falls short and why."""

import platform
from collections.abc import Callable, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any

from dask.utils import format_bytes
from distributed import Client

from elor_dask._version import __version__
from elor_dask.execution.cluster import SMALLEST_WORKER
from elor_dask.execution.faults import Fault
from elor_dask.execution.requirements import Requirement, first_problem, wrong_release
from elor_dask.execution.waiting import (
    Workers,
    ask_scheduler,
    ask_workers,
    worker_title,
    workers_of,
)

# The first questions use the standard library alone, so that any process can answer them.
_RELEASE = "elor_dask:__version__"
_INSTALL = "Install this release of elor-dask on the scheduler and on every worker."


class Preflight:
    """Remembers what it has checked, so that each worker is asked each question once."""

    def __init__(self, client: Client) -> None:
        """Check the scheduler, which loads our task graphs and serves our page."""
        self._client = client
        self._passed: dict[str, set[Requirement]] = {}
        run = client.run_on_scheduler
        problem = _python_problem(ask_scheduler(client, partial(run, platform.python_version)))
        if problem is None:
            try:
                problem = _release_problem(
                    ask_scheduler(client, partial(run, resolve_name, _RELEASE))
                )
            except (ImportError, AttributeError) as error:
                problem = _release_problem(error)
        if problem:
            raise Fault(f"The scheduler at {client.scheduler.address} {problem}")

    def check(self, requirements: Sequence[Requirement]) -> None:
        workers = workers_of(self._client)
        if new := {address: workers[address] for address in workers.keys() - self._passed.keys()}:
            _refuse(new, {address: _memory_problem(facts) for address, facts in new.items()})
            self._ask(new, _python_problem, platform.python_version)
            self._ask(new, _release_problem, resolve_name, _RELEASE)
        untried = {
            address: facts
            for address, facts in workers.items()
            if not self._passed.setdefault(address, set()).issuperset(requirements)
        }
        if untried:
            self._ask(untried, _task_problem, first_problem, requirements, True)
        for address in untried:
            self._passed[address].update(requirements)

    def _ask(self, workers: Workers, problem_of: Callable[[Any], str | None], *call: Any) -> None:
        answers = ask_workers(self._client, *call, workers=workers)
        _refuse(workers, {address: problem_of(answer) for address, answer in answers.items()})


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
