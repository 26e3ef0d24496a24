"""Progress and messages, on stderr."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from elor_dask.core.errors import printable
from elor_dask.execution.progress import Listener

_LONG_SECONDS = 10
_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str, style: str | None = None) -> None:
    _console.print(printable(message), style=style, soft_wrap=True)


class ProgressDisplay(Listener):
    """A bar while a stage runs, if stderr is a terminal, and one line when it ends.

    Stages that take less than `quiet_seconds` are not shown. A stage within a step, or one that has
    had its line, gets a line only if it is long.
    """

    def __init__(self, quiet_seconds: float = 0.0) -> None:
        self._quiet_seconds = quiet_seconds
        self._said: set[str] = set()
        self._step: str | None = None

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        self._step, began = title, time.perf_counter()
        yield
        self._step = None
        say(f"{title}: {time.perf_counter() - began:.1f} s")

    def started(self, stage: str, n_tasks: int, n_rows: int | None) -> None:
        step = self._step
        self._stage = stage = f"{step}, {stage}" if step else stage
        minor = step is not None or stage in self._said
        self._least_seconds = max(self._quiet_seconds, _LONG_SECONDS * minor)
        self._n_rows, self._began = n_rows, time.perf_counter()
        self._bar = Progress(
            "{task.description}",
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            console=_console,
            transient=True,
            disable=not _console.is_terminal,
        )
        self._task = self._bar.add_task(stage, total=n_tasks)
        self._showing = Timer(self._quiet_seconds, self._bar.start)
        self._showing.daemon = True
        self._showing.start()

    def advanced(self) -> None:
        self._bar.advance(self._task)

    def finished(self) -> None:
        self._showing.cancel()
        self._showing.join()
        if self._bar.live.is_started:
            self._bar.stop()
        seconds = time.perf_counter() - self._began
        if self._bar.finished and seconds >= self._least_seconds:
            self._said.add(self._stage)
            rows = f"{self._n_rows:,} rows in " if self._n_rows else ""
            say(f"{self._stage}: {rows}{seconds:.1f} s", style="dim")

    def replayed(self, stage: str) -> None:
        say(f"{stage}: from the checkpoint", style="dim")

    def noted(self, message: str) -> None:
        say(message)

    def ingested(self, summary: Any) -> None:
        from elor_dask.report.ingest import print_ingest_summary

        print_ingest_summary(summary)
