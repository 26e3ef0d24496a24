"""Keep rows in memory between passes, where reading them again would cost more than holding them.

That is so for a remote store, and for a solver that will make many passes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from elor_dask.execution import machine
from elor_dask.execution.batching import blocks_a_task
from elor_dask.execution.blocks import BLOCK_BYTES, Block
from elor_dask.execution.cluster import active_client, memory_per_task, threads_of
from elor_dask.execution.on_demand import distributed, format_bytes, is_delayed
from elor_dask.execution.passes import Stage
from elor_dask.execution.rows import Rows
from elor_dask.execution.tasks import in_tree

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client

T = TypeVar("T")
_SHARE = 0.25  # of the workers' memory
_PASSES_A_READING = 4  # about how many passes over kept rows take as long as fetching them


def kept_if_remote(rows: Rows) -> AbstractContextManager[Rows]:
    """The same rows, which are fetched only once if they are on a remote store and fit."""
    if not rows.is_remote:
        return nullcontext(rows)
    if rows.layout.has_bags:  # their size shows only once they are read, but chunks are cut to it
        return kept_if_small(rows, len(rows.blocks) * BLOCK_BYTES)
    return kept_if_small(rows, bytes_of(rows, rows.n_features * rows.dtype.itemsize))


def bytes_of(rows: Rows, row_of_X: float) -> float:
    """With the vectors beside X. A label is mostly two bytes, and a weight or a group eight."""
    n_vectors = rows.weighted + (len(rows.survey_parts) or rows.grouped)
    return rows.n_rows * (row_of_X + 2 + 8 * n_vectors)


@contextmanager
def kept_if_small(rows: Rows, n_bytes: float) -> Iterator[Rows]:
    """The same rows, of about `n_bytes`. The first whole pass reads them for the later ones."""
    if rows.in_process or rows.is_subset or _is_kept(rows):
        yield rows
        return
    keeper = _Keeper(rows, n_bytes)
    own = {field.name: getattr(rows, field.name) for field in fields(Rows)}
    try:
        yield _KeptRows(**own, keeper=keeper)
    finally:
        keeper.close()


def _is_kept(rows: Rows) -> bool:
    """Whether an outer call keeps them already, or will if they fit."""
    return isinstance(rows, _KeptRows) and rows.keeper.serves(rows)


@dataclass(frozen=True, kw_only=True)
class _KeptRows(Rows):
    keeper: _Keeper

    def reduce(
        self,
        name: str,
        summarise: Callable[[Block], T],
        merge: Callable[[T, T], T],
        few_tasks: bool = False,
    ) -> T:
        if not self.keeper.serves(self):
            return super().reduce(name, summarise, merge, few_tasks)
        job = replace(self.job, journal=None)

        def compute() -> T:
            if batches := self.keeper.batches():
                work = partial(_on_batch, summarise, merge)
                return job.run_stage(name, work, batches, merge, n_rows=self.n_rows)
            return Rows.reduce(self.with_job(job), name, summarise, merge, few_tasks)

        # Filed as any other pass, so that a fit can resume on a cluster of another size.
        return self.job.checkpointed(name, self.on_block(summarise), self.blocks, merge, compute)


class _Keeper:
    """Holds the blocks in batches, one for each task. Workers come and go, so each pass asks anew.

    A batch is a Dask result, so it is spilled if memory runs short, read again if its worker is
    lost, and freed if the client is.
    """

    def __init__(self, rows: Rows, n_bytes: float) -> None:
        self._rows, self._n_bytes, self._is_open = rows, n_bytes, True
        self._batches: Sequence[Any] = ()
        self._threads = 0  # when the batches were made
        self._passes_lost = 0.0  # since then, because newer workers have no batch
        self._fitted: bool | None = None

    def serves(self, rows: Rows) -> bool:
        """Whether a pass over these rows would see the very blocks that are kept."""
        own = self._rows
        return (
            self._is_open
            and rows.blocks is own.blocks
            and rows.layout.convert is own.layout.convert
        )

    def batches(self) -> Sequence[Any]:
        """The inputs of the next pass, or none if it must read the rows itself."""
        rows, client = self._rows, active_client()
        if client is None and (not rows.is_remote or is_delayed(rows.blocks[0])):
            return ()
        threads = threads_of(client) if client else machine.cpu_count()
        if not self._fits(threads, "the workers'" if client else "this machine's"):
            self._release()
            return ()
        if self._batches:
            # Spread the rows anew once idle workers have cost as much as reading them will.
            self._passes_lost += max(0, threads / self._threads - 1)
            if self._passes_lost >= _PASSES_A_READING:
                self._release()
        if not self._batches:
            self._threads, self._passes_lost = threads, 0
            self._batches = self._on(client) if client else list(map(_ReadOnce, rows.readers()))
        return self._batches

    def close(self) -> None:
        self._is_open = False
        self._release()

    def _fits(self, threads: int, whose: str) -> bool:
        fits = self._n_bytes <= _SHARE * threads * memory_per_task()
        if self._rows.is_remote and fits != self._fitted and len(self._rows.blocks) > 1:
            size, enough = (format_bytes(int(n)) for n in (self._n_bytes, self._n_bytes / _SHARE))
            self._rows.job.listener.noted(
                f"The rows take {size}, and are fetched once and kept in {whose} memory."
                if fits
                else f"The rows take {size}, and are fetched in every pass. Workers with {enough} "
                "of memory in all would keep them."
            )
        self._fitted = fits
        return fits

    def _on(self, client: Client) -> list[Delayed]:
        rows = self._rows
        read = rows.on_block(_alone)
        stage = Stage("keep", read, rows.blocks, operator.add, None, False, rows.reads_ahead)
        size = blocks_a_task(len(rows.blocks), self._threads, few_tasks=True)
        with rows.job.checked(client, stage) as (_, requirements):
            return stage.keep_on(client, requirements, size)

    def _release(self) -> None:
        on_workers = list(filter(is_delayed, self._batches))
        for future in distributed.futures_of(on_workers) if on_workers else ():
            future.release()
        self._batches = ()


class _ReadOnce:
    """A batch of one block in this process, which is read when it is first needed."""

    def __init__(self, read: Callable[[], Block]) -> None:
        self._read = read
        self._block: Block | None = None

    def __iter__(self) -> Iterator[Block]:
        self._block = self._block or self._read()
        yield self._block


def _alone(block: Block) -> tuple[Block]:
    return (block,)


def _on_batch(summarise: Callable[[Block], T], merge: Callable[[T, T], T], batch: Any) -> T:
    return in_tree(summarise, merge, tuple(batch))
