"""Predictions as a folder of Parquet files. Each task scores some rows and writes them itself."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elor_dask.core.errors import ElorError
from elor_dask.execution.blocks import BLOCK_BYTES, MAX_BLOCK_ROWS, Block, Layout, check_finite
from elor_dask.execution.jobs import Job
from elor_dask.store.dataset import Dataset
from elor_dask.store.folders import file_name, files_by_rows, read_part_header, write_part
from elor_dask.tables.answers import Answers
from elor_dask.tables.kept import Kept, KeptRows, ReadTable, out_of_step, output_names
from elor_dask.tables.partitions import Combinations, PartitionColumn, check_count, distinct, split

ROW = "row"
_MOST_FILES = 100_000
# A task takes several blocks, for larger files, where that still leaves enough tasks.
_ENOUGH_TASKS, _MOST_BLOCKS, _TASK_BYTES = 64, 16, 2 * BLOCK_BYTES


@dataclass(frozen=True)
class Written:
    """Files, by their paths in the folder, and how often each level is predicted in them."""

    files: tuple[str, ...]
    counts: np.ndarray

    def __add__(self, other: "Written") -> "Written":
        return Written(self.files + other.files, self.counts + other.counts)


@dataclass(frozen=True)
class _Stretch:
    """Consecutive rows, which one task writes as one file in each partition."""

    rows: range
    blocks: Sequence[Callable[[], Block]]
    kept: ReadTable | None
    arrays: dict[str, Any]  # those that a worker must be able to read


@dataclass(frozen=True)
class _Writer:
    folder: str
    header: dict[str, Any]
    answers: Answers
    layout: Layout
    kept_names: Sequence[str]
    partitions: Sequence[PartitionColumn]

    def __call__(self, stretch: _Stretch) -> Written:
        tables, each = zip(*(self._scored(read()) for read in stretch.blocks), strict=True)
        answers, ranks, rows = pa.concat_tables(tables), np.concatenate(each), stretch.rows
        kept = stretch.kept().columns if stretch.kept else []
        table = pa.table(
            [np.arange(rows.start, rows.stop, dtype=np.int64), *kept, *answers.columns],
            names=[ROW, *self.kept_names, *answers.column_names],
        )
        name, files = file_name(rows, self.header["n_rows"], self.header["run"]), []
        count = partial(np.bincount, minlength=len(self.answers.model.levels))
        for path, own in split(table, self.partitions):
            counts = count(ranks[own[ROW].to_numpy() - rows.start]).tolist()
            write_part(f"{self.folder}/{path}{name}", own, [ROW], self.header | {"counts": counts})
            files.append(path + name)
        return Written(tuple(files), count(ranks))

    def _scored(self, block: Block) -> tuple[pa.Table, np.ndarray]:
        check_finite(block.X, range(block.start, block.start + len(block.X)), self.layout)
        arrays = self.answers.compute(block.X)
        return self.answers.table(arrays), arrays["level_index"]


class FolderOutput:
    """The columns and partitions of a folder. `prepare` comes before `write`.

    `partition_by` names kept columns, and those of the answers' columns that hold labels.
    """

    def __init__(self, answers: Answers, kept: Kept | None, partition_by: Sequence[str]) -> None:
        self._answers, self._kept, self._partition_by = answers, kept, partition_by
        self._renamed = output_names(kept.names if kept else (), [ROW, *answers.columns])
        self._kept_rows: KeptRows | None = None
        self._partitions: list[PartitionColumn] = []
        self._labels = {}
        # Cells copied as text may be padded, as after ", ". The model ignores that, so folders do.
        self._padded = [
            n for n in partition_by if kept and n in kept.names and kept.types[n] is None
        ]
        for name in filter(answers.columns.__contains__, partition_by):
            if (labels := answers.columns[name].labels) is None:
                raise ElorError(
                    f"Column {name!r} has a number of its own for each row, so it cannot name "
                    "folders. Partition by 'predicted', or by a column of the input."
                )
            self._labels[name] = distinct(name, pa.array(labels))[0]

    def prepare(self, job: Job, scratch: str) -> None:
        """Read the kept columns and find the partitions, so that too many are refused early."""
        from_input = [name for name in self._partition_by if name not in self._labels]
        found = Combinations((), frozenset({()}), 1)
        if self._kept:
            if from_input:
                job.run_stage(
                    "check partitions",
                    _combine,
                    [self._trimmed(self._kept.first_rows(from_input))],
                    None,
                )
            self._kept_rows = rows = self._kept.for_tasks(job, scratch)
            if from_input:
                stretches = _cut(rows.n_rows, MAX_BLOCK_ROWS)
                reads = [rows.between(own.start, own.stop, from_input) for own in stretches]
                found = job.run_stage(
                    "find partitions", _combine, list(map(self._trimmed, reads)), operator.add
                )
        # Which labels the rows will get is not known yet, so all of them count.
        n_labels = math.prod(map(len, self._labels.values()))
        check_count(self._partition_by, len(found.values) * n_labels)
        if found.n_files * n_labels > _MOST_FILES and len(found.values) > 1:
            raise ElorError(
                f"These partitions would make up to {found.n_files * n_labels:,} small files, and "
                f"the limit is {_MOST_FILES:,}. Partition by fewer values, or sort the input by "
                "those columns."
            )
        for name in self._partition_by:
            taken = [*self._renamed.values(), *(column.key for column in self._partitions)]
            own = name if name in self._labels else self._renamed[name]
            values = self._labels.get(name) or found.of_column(name)
            self._partitions.append(PartitionColumn.of(own, values, taken))

    def write(
        self, job: Job, dataset: Dataset, folder: str, header: dict[str, Any], resumed: bool
    ) -> Written:
        """Write the stretches of rows that the folder lacks, and return all that it must hold."""
        n_rows, kept = dataset.shape[0], self._kept_rows
        if self._kept and kept and kept.n_rows != n_rows:
            raise out_of_step(self._kept)
        step, n_blocks = self._sizes(dataset)
        rows = dataset.rows(labelled=False, step=step)
        readers, names = rows.readers(), list(self._renamed)
        stretches = [
            _Stretch(
                own,
                readers[own.start // step : own.start // step + n_blocks],
                self._trimmed(kept.between(own.start, own.stop, names)) if kept else None,
                rows.blocks[0].arrays,
            )
            for own in _cut(n_rows, step * n_blocks)
        ]
        done = {}
        if resumed:
            found = whole_stretches(job, folder)
            done = {own.rows: found[own.rows] for own in stretches if own.rows in found}
            job.listener.noted(f"{len(done):,} of {len(stretches):,} chunks were finished.")
        model = self._answers.model.compiled_if(rows.worth_compiling)
        written = sum(done.values(), Written((), np.zeros(len(model.levels), np.int64)))
        if left := [own for own in stretches if own.rows not in done]:
            header = header | self._answers.header | {"n_rows": n_rows}
            answers, columns = replace(self._answers, model=model), list(self._renamed.values())
            write = _Writer(folder, header, answers, rows.layout, columns, self._partitions)
            n_left = sum(len(own.rows) for own in left)
            written += job.run_stage("predict", write, left, operator.add, n_rows=n_left)
        return written

    def _trimmed(self, read: ReadTable) -> ReadTable:
        return partial(_without_padding, read, self._padded)

    def _sizes(self, dataset: Dataset) -> tuple[int, int]:
        """The rows in a block, and the blocks in a stretch, so that a task can hold its output."""
        row_bytes = 8 * (1 + len(self._answers.columns))
        row_bytes += self._kept_rows.row_bytes if self._kept_rows else 0
        most_rows = max(1, _TASK_BYTES // row_bytes)
        step = min(dataset.block_height, most_rows)
        n_blocks = min(most_rows // step, dataset.shape[0] // step // _ENOUGH_TASKS, _MOST_BLOCKS)
        return step, max(1, n_blocks)


def _cut(n_rows: int, step: int) -> list[range]:
    return [range(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def _without_padding(read: ReadTable, names: Sequence[str]) -> pa.Table:
    table = read()
    for name in names:
        cells = pc.utf8_trim_whitespace(table[name].cast(pa.string()))
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        table = table.set_column(table.column_names.index(name), name, cells)
    return table


def _combine(read: ReadTable) -> Combinations:
    return Combinations.of(read())


def whole_stretches(job: Job, folder: str) -> Mapping[range, Written]:
    """Those whose files hold all their rows. They are read back, as a power cut can damage one."""
    files = files_by_rows(folder)
    calls = [partial(_recount, folder, rows, names) for rows, names in files.items()]
    found = job.run_tasks("check finished files", calls)
    return {rows: own for rows, own in zip(files, found, strict=True) if own}


def _recount(folder: str, rows: range, names: list[str]) -> Written | None:
    headers = [read_part_header(f"{folder}/{name}", verify=True) for name in names]
    counts = np.sum([header["counts"] for header in headers if header], axis=0)
    return Written(tuple(names), counts) if all(headers) and counts.sum() == len(rows) else None
