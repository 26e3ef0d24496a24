"""A data set as blocks of full-width rows, and passes over it."""

from __future__ import annotations

from collections import UserList
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

import numpy as np

from elor_dask.core.sparse_rows import stacked
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.compiling import worth_compiling
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.execution.on_demand import dask, is_delayed, tokenize

if TYPE_CHECKING:
    from dask.delayed import Delayed

T = TypeVar("T")


@dataclass(frozen=True)
class Rows:
    """Blocks that can be read again and again. Nothing is read until a pass is run.

    A block is given as a Block, as a callable that reads one, or as a Delayed. `label_blocks` are
    the same with X cut to no columns, which is cheaper to read.
    """

    blocks: Sequence[Any]
    label_blocks: Sequence[Any]
    n_rows: int
    dtype: np.dtype
    layout: Layout
    weighted: bool = False
    grouped: bool = False  # whether errors follow clusters, or a survey design
    in_process: bool = False
    is_subset: bool = False  # whether `n_rows` counts more than these blocks
    job: Job = DEFAULT_JOB
    survey_parts: tuple[str, ...] = ()  # the vectors of a design, if it is more than groups
    is_remote: bool = False  # whether the blocks come over a network
    reads_ahead: bool = False  # whether a task reads its next block while it works on one

    @property
    def n_features(self) -> int:
        return len(self.layout.feature_names)

    @property
    def worth_compiling(self) -> bool:
        return worth_compiling(self.n_rows, self.n_features)

    def with_layout(self, **changes: Any) -> Rows:
        return replace(self, layout=replace(self.layout, **changes))

    def with_job(self, job: Job) -> Rows:
        return replace(self, job=job)

    def reduce(
        self,
        name: str,
        summarise: Callable[[Block], T],
        merge: Callable[[T, T], T],
        few_tasks: bool = False,
    ) -> T:
        """One pass: summarise each block, and merge the summaries. See `Job.run_stage`."""
        n_rows = None if self.is_subset else self.n_rows
        return self.job.run_stage(
            name,
            self.on_block(summarise),
            self.blocks,
            merge,
            in_process=self.in_process,
            n_rows=n_rows,
            few_tasks=few_tasks,
            reads_ahead=self.reads_ahead,
        )

    def on_block(self, summarise: Callable[[Block], T]) -> Callable[[Any], T]:
        """A function that reads one of the `blocks`, and summarises it."""
        return partial(_on_block, summarise, self.layout.convert)

    def subset(self, blocks: Sequence[int], n_rows: int | None = None) -> Rows:
        """Some of the blocks. Row numbers, and `n_rows` unless given, stay the whole data set's."""
        return replace(
            self,
            n_rows=self.n_rows if n_rows is None else n_rows,
            is_subset=n_rows is None,
            blocks=[self.blocks[index] for index in blocks],
            label_blocks=[self.label_blocks[index] for index in blocks],
        )

    def reduce_labels(
        self, name: str, summarise: Callable[[Block], T], merge: Callable[[T, T], T]
    ) -> T:
        """A pass that does not read X."""
        labels = replace(self.with_layout(convert=None), blocks=self.label_blocks, is_subset=True)
        return labels.reduce(name, summarise, merge, few_tasks=True)

    def gathered(self) -> Any:
        """These blocks as one, which a worker will hold. They must be consecutive."""
        if self.in_process:
            return _joined(*(_on_block(_same, self.layout.convert, own) for own in self.blocks))
        return dask.delayed(_joined, name="gather", pure=False)(*self.read_lazily())

    def readers(self) -> list[Callable[[], Block]]:
        """A call that reads each block as a pass would see it. No block may be a Delayed."""
        return [partial(_on_block, _same, self.layout.convert, block) for block in self.blocks]

    def read_lazily(self) -> list[Delayed]:
        """Each block, as a pass would see it."""
        read = dask.delayed(partial(_on_block, _same, self.layout.convert), name="read", pure=False)
        return [read(_node(block)) for block in self.blocks]

    def sharing(self, data: Any, tasks: Sequence[tuple[Any, ...]]) -> Sequence[Any]:
        """Inputs for `run_stage`: each tuple with `data` added, which travels only once."""
        if self.in_process:
            return [(*task, data) for task in tasks]
        shared, join = _node(data), dask.delayed(_appended, name="inputs", pure=False)
        inputs = LazyInputs(join(_node(task), shared) for task in tasks)
        inputs.content = data, tasks
        return inputs


class LazyInputs(UserList["Delayed"]):
    """The journal knows these by their content, since their keys are new in each run."""

    content: Any

    def __dask_tokenize__(self) -> str:
        return tokenize(self.content)


def _node(value: Any) -> Delayed:
    if is_delayed(value):
        return value
    # Inside a partial, Dask neither searches the value for collections nor takes it for a task.
    return dask.delayed(partial(_same, value), name=f"data-{uuid4().hex}", pure=False)()


def _same(value: T) -> T:
    return value


def _appended(task: tuple[Any, ...], data: Any) -> tuple[Any, ...]:
    return (*task, data)


def _joined(*blocks: Block) -> Block:
    if len(blocks) == 1:
        return blocks[0]

    def join(name: str) -> Any:
        parts = [getattr(block, name) for block in blocks]
        return None if parts[0] is None else stacked(parts)

    return Block(blocks[0].start, *map(join, list(vars(blocks[0]))[1:]))


def _on_block(summarise: Callable[[Block], T], convert: Any, source: Any) -> T:
    block = source if isinstance(source, Block) else source()
    return summarise(block if convert is None else replace(block, X=convert(block.X)))
