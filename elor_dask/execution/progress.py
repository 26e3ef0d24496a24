"""Reports of work in progress, for whoever listens. By default nobody does."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elor_dask.solvers.newton import Step


class Listener:
    """Hears of each stage of a job and of each of its tasks that ends."""

    def started(self, stage: str, n_tasks: int, n_rows: int | None) -> None: ...

    def advanced(self) -> None: ...

    def finished(self) -> None:
        """The stage has ended, well or not."""

    def replayed(self, stage: str) -> None:
        """A stage's result came from a checkpoint."""

    def stepped(self, member_names: Sequence[Any], step: "Step") -> None:
        """A solver has used the last stage's result."""

    def noted(self, message: str) -> None: ...

    def ingested(self, summary: Any) -> None:
        """A table was read on the way to a fit."""

    def step(self, title: str) -> AbstractContextManager[None]:
        """The stages inside make one step of a command that has several."""
        return nullcontext()
