"""Follow a job on a cluster: check its workers, and send its progress to the dashboard."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from elor_dask.execution.cluster import holding_a_worker
from elor_dask.execution.on_demand import distributed
from elor_dask.execution.preflight import check_scheduler, check_workers
from elor_dask.execution.progress import Listener
from elor_dask.execution.requirements import Requirement
from elor_dask.execution.waiting import ask_scheduler, attempt, connection
from elor_dask.solvers.newton import Step

if TYPE_CHECKING:
    from distributed import Client

_REPORT_SECONDS = 0.5
_SEND_SECONDS = 2


def prepare(client: Client) -> None:
    """Check the scheduler, and give its dashboard our page."""
    from elor_dask.execution.dashboard import install

    check_scheduler(client)
    ask_scheduler(client, partial(client.run_on_scheduler, install))


class Reporter(Listener):
    """Passes each report on to `listener`, and to the dashboard once a stage runs on a cluster."""

    @classmethod
    @contextmanager
    def around(cls, listener: Listener, title: str) -> Iterator[Reporter]:
        """Report one job. A job that is part of another shares that one's reporter."""
        if isinstance(listener, Reporter):
            yield listener
            return
        with ExitStack() as stack:
            reporter, outcome = cls(listener, title, stack), "stopped"
            try:
                yield reporter
                outcome = "finished"
            finally:
                reporter.report("ended", outcome=outcome)

    def __init__(self, listener: Listener, title: str, until_end: ExitStack) -> None:
        self._listener, self._until_end = listener, until_end
        self._title, self._id = title, uuid4().hex
        self._client: Client | None = None
        self._passed: dict[tuple[Requirement, ...], set[str]] = {}  # the workers that meet each
        self._unsent: list[dict[str, Any]] = []
        self._done, self._reported = 0, 0.0

    @contextmanager
    def stage_on(
        self, client: Client, stage: str, requirements: Sequence[Requirement]
    ) -> Iterator[None]:
        """Check the workers, and file the tasks submitted inside under the job and the stage."""
        with connection(client):
            if client is not self._client:
                prepare(client)
                self._client, self._passed = client, {}
                self._until_end.enter_context(holding_a_worker(client))
            passed = self._passed.setdefault(tuple(requirements), set())
            passed.update(check_workers(client, requirements, passed))
            with distributed.span(*dict.fromkeys([self._title, stage])):
                yield

    def started(self, stage: str, n_tasks: int, n_rows: int | None) -> None:
        self._listener.started(stage, n_tasks, n_rows)
        self._done, self._reported = 0, time.monotonic()
        self.report("started", stage=stage, n_tasks=n_tasks, n_rows=n_rows)

    def advanced(self) -> None:
        self._listener.advanced()
        self._done += 1
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self.report("advanced", done=self._done)

    def finished(self) -> None:
        self._listener.finished()
        self.report("finished", done=self._done)

    def replayed(self, stage: str) -> None:
        self._listener.replayed(stage)
        self.report("replayed", stage=stage)

    def stepped(self, member_names: Sequence[Any], step: Step) -> None:
        self._listener.stepped(member_names, step)
        names = [str(name) for name in member_names]
        self.report("stepped", members=names, decrement=step.decrement.tolist())

    def noted(self, message: str) -> None:
        self._listener.noted(message)

    def ingested(self, summary: Any) -> None:
        self._listener.ingested(summary)

    def report(self, kind: str, **facts: Any) -> None:
        event = {"job": self._id, "title": self._title, "kind": kind, "time": time.time()}
        self._unsent.append(event | facts)
        if self._client is not None and self._client.status == "running":
            from elor_dask.execution.dashboard import TOPIC

            events = [event | {"client": self._client.id} for event in self._unsent]
            self._unsent = []
            # If the scheduler is lost or frozen, the next stage says so.
            attempt(partial(self._client.log_event, TOPIC, events), _SEND_SECONDS)
