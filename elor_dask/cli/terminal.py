"""Progress and messages, on stderr."""

import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from elor_dask.execution.progress import Listener

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str, style: str | None = None) -> None:
    _console.print(message, style=style, soft_wrap=True)


class Notices(Listener):
    """What is worth saying even of a short job."""

    def replayed(self, stage: str) -> None:
        say(f"{stage}: from the checkpoint", style="dim")

    def noted(self, message: str) -> None:
        say(message)


class ProgressDisplay(Listener):
    """A bar while a stage runs, if stderr is a terminal, and one line when it ends."""

    def started(self, stage: str, n_tasks: int, n_rows: int | None) -> None:
        self._stage, self._began = stage, time.perf_counter()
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
        self._bar.start()

    def advanced(self) -> None:
        self._bar.advance(self._task)

    def finished(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if self._bar.finished:
            say(f"{self._stage}: {time.perf_counter() - self._began:.1f} s", style="dim")
