"""Reports of work in progress, for whoever listens. By default nobody does."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from elor_dask.solvers.newton import Step


class Listener:
    """Hears of each stage of a job and of each of its tasks that ends."""

    def started(self, stage: str, n_tasks: int, n_rows: int | None) -> None: ...

    def advanced(self) -> None: ...

    def finished(self) -> None:
        """The stage has ended, well or not."""

    def replayed(self, stage: str) -> None:
        """A stage's result came from a checkpoint."""

    def stepped(self, member_names: Sequence[Any], step: Step) -> None:
        """A solver has used the last stage's result."""

    def noted(self, message: str) -> None: ...

    def ingested(self, summary: Any) -> None:
        """A table was read on the way to a fit."""


class _Audience(Listener):
    """Passes each report on to several listeners."""

    def __init__(self, *listeners: Listener) -> None:
        self._listeners = listeners

    def started(self, stage: str, n_tasks: int, n_rows: int | None) -> None:
        for listener in self._listeners:
            listener.started(stage, n_tasks, n_rows)

    def advanced(self) -> None:
        for listener in self._listeners:
            listener.advanced()

    def finished(self) -> None:
        for listener in self._listeners:
            listener.finished()

    def replayed(self, stage: str) -> None:
        for listener in self._listeners:
            listener.replayed(stage)

    def stepped(self, member_names: Sequence[Any], step: Step) -> None:
        for listener in self._listeners:
            listener.stepped(member_names, step)

    def noted(self, message: str) -> None:
        for listener in self._listeners:
            listener.noted(message)

    def ingested(self, summary: Any) -> None:
        for listener in self._listeners:
            listener.ingested(summary)


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
current_step: ContextVar[str | None] = ContextVar("step", default=None)


def current_listener() -> Listener:
    return _listener.get() or Listener()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Add a listener to those that there are."""
    token = _listener.set(_Audience(current_listener(), listener))
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def step(title: str) -> Iterator[None]:
    """Name one part of a command that has several. It is reported as a whole when it ends."""
    token, began = current_step.set(title), time.perf_counter()
    try:
        yield
    finally:
        current_step.reset(token)
    current_listener().noted(f"{title}: {time.perf_counter() - began:.1f} s")
