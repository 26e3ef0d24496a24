"""Keep compact rows in the workers' memory, for a solver that will make many passes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from elor_dask.execution.blocks import Block
from elor_dask.execution.cluster import active_client, memory_per_task, threads_of
from elor_dask.execution.on_demand import dask, distributed
from elor_dask.execution.passes import blocks_a_task
from elor_dask.execution.rows import LazyInputs, Rows
from elor_dask.execution.tasks import in_tree

T = TypeVar("T")
_SHARE = 0.25  # of the workers' memory


@dataclass(frozen=True, kw_only=True)
class _KeptRows(Rows):
    """Each of the `batches` has a task's blocks. Dask reads them again if their worker is lost."""

    batches: Sequence[Any]

    def reduce(
        self,
        name: str,
        summarise: Callable[[Block], T],
        merge: Callable[[T, T], T],
        few_tasks: bool = False,
    ) -> T:
        work = partial(in_tree, summarise, merge)
        return self.job.run_stage(name, work, self.batches, merge, n_rows=self.n_rows)


@contextmanager
def kept_if_small(rows: Rows, n_bytes: float) -> Iterator[Rows]:
    """The same rows, of about `n_bytes`. Only whole passes may be made over them."""
    client = None if rows.in_process or rows.is_subset else active_client()
    threads = threads_of(client) if client else 0
    if not client or n_bytes > _SHARE * threads * memory_per_task():
        yield rows
        return
    blocks, size = rows.read_lazily(), blocks_a_task(len(rows.blocks), threads, few_tasks=True)
    keep = dask.delayed(tuple, name="keep", pure=False)
    batches = [keep(blocks[first : first + size]) for first in range(0, len(blocks), size)]
    held = LazyInputs(client.persist(batches))
    held.content = rows.blocks, rows.layout.convert
    try:
        yield _KeptRows(**vars(rows), batches=held)
    finally:
        for future in distributed.futures_of(list(held)):
            future.release()
