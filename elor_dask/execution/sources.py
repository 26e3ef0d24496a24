"""Cut NumPy, zarr and Dask arrays into blocks of rows that fit in a worker."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any
from uuid import uuid4

import numpy as np
from zarr.storage import FsspecStore, ObjectStore

from elor_dask.core.errors import ElorError
from elor_dask.core.sparse_rows import SparseRows, bags_of, dense_part, with_bags
from elor_dask.core.variables import SURVEY_VECTORS
from elor_dask.execution.blocks import (
    BLOCK_BYTES,
    Block,
    Layout,
    block_rows,
    check_matrix,
    check_survey_parts,
    has_sparse_blocks,
    is_in_memory,
    unmasked,
)
from elor_dask.execution.cluster import active_client, describe_memory, memory_per_task, watched
from elor_dask.execution.decoding import Stored, read_rows, undecoded
from elor_dask.execution.faults import Fault
from elor_dask.execution.on_demand import da, dask, format_bytes, is_dask_array, tokenize
from elor_dask.execution.preflight import check_scheduler, check_workers
from elor_dask.execution.requirements import Requirement, first_problem, readable
from elor_dask.execution.rows import Rows

# A chunk is held compressed, decoded and copied at once, and Dask pauses a worker at 80% of its
# limit, of which Python and the libraries take a share.
_COPIES_OF_A_BLOCK = 6
_NAMES = {"weight": "sample_weight", "group": "groups", "group2": "groups"}


def rows_from_arrays(
    X: Any, layout: Layout, *, step: int | None = None, **vectors: Any | None
) -> Rows:
    """Rows from X and the vectors that a `Block` has, however each is chunked.

    `step` asks for blocks of exactly that many rows, for writers that must fill whole chunks.
    """
    given = {name: vector for name, vector in vectors.items() if vector is not None}
    arrays = {name: with_known_length(array) for name, array in {"X": X, **given}.items()}
    X = arrays["X"]
    _check_shapes(arrays)
    in_process = all(map(is_in_memory, arrays.values()))
    if not in_process:
        _check_chunks(arrays)
    dtype = _float_type(X)
    bounds = _bounds(X, step)
    parts = _survey_parts(arrays)
    facts = X.shape[0], dtype, layout, "weight" in arrays, "group" in arrays or bool(parts)
    is_remote = any(map(_is_remote, _origins(X)))
    if any(is_dask_array(array) for array in arrays.values()):
        blocks, label_blocks = _delayed_blocks(arrays, bounds, dtype)
        return Rows(blocks, label_blocks, *facts, survey_parts=parts, is_remote=is_remote)

    def slices(with_X: bool) -> list[_Slice]:
        chosen = {name: array for name, array in arrays.items() if with_X or name != "X"}
        return [_Slice.of(chosen, start, stop, dtype) for start, stop in pairwise(bounds)]

    rows = Rows(slices(True), slices(False), *facts, in_process, survey_parts=parts)
    if not is_remote:
        return rows
    largest = max(bounds[1] * X.shape[1] * dtype.itemsize, _chunk_bytes(X))
    return replace(rows, is_remote=True, reads_ahead=2 * largest <= _largest_block())


def _origins(array: Any) -> list[Any]:
    """The array, or for a Dask array the values that it starts from, as `from_zarr` leaves them."""
    if not is_dask_array(array):
        return [array]
    from dask.highlevelgraph import MaterializedLayer

    layers = [x for x in array.dask.layers.values() if isinstance(x, MaterializedLayer)]
    nodes = [node for layer in layers if len(layer) == 1 for node in layer.values()]
    return [getattr(node, "value", node) for node in nodes]


def _is_remote(value: Any) -> bool:
    return isinstance(value, Stored) and isinstance(
        undecoded(value).store, FsspecStore | ObjectStore
    )


def _survey_parts(arrays: dict[str, Any]) -> tuple[str, ...]:
    parts = tuple(name for name in ("group", *SURVEY_VECTORS) if name in arrays)
    check_survey_parts(parts)
    return () if parts == ("group",) else parts


def with_known_length(array: Any) -> Any:
    if is_dask_array(array) and np.isnan(array.shape).any():
        check_workers_see(array)
        return watched(array.copy().compute_chunk_sizes)
    return array


def _check_shapes(arrays: dict[str, Any]) -> None:
    X = arrays["X"]
    check_matrix(X)
    if X.shape[0] == 0:
        raise ElorError("The data has no rows. Check the path, and any filter that was applied.")
    for name, vector in arrays.items():
        if name != "X" and vector.shape != X.shape[:1]:
            raise ElorError(
                f"{_NAMES.get(name, name)} must have one value for each of the {X.shape[0]:,} rows "
                f"of X, but its shape is {vector.shape}."
            )


def _chunk_shape(array: Any) -> tuple[int, ...]:
    chunk = array.chunksize if is_dask_array(array) else array.chunks
    return tuple(np.minimum(chunk, array.shape).tolist())


def _largest_block() -> int:
    return memory_per_task() // _COPIES_OF_A_BLOCK


def _chunk_bytes(array: Any) -> int:
    """A sparse chunk counts at its dense size."""
    return math.prod(_chunk_shape(array)) * array.dtype.itemsize


def chunk_fits(array: Any) -> bool:
    return _chunk_bytes(array) <= _largest_block()


def _check_chunks(arrays: dict[str, Any]) -> None:
    """Refuse a chunk that a task cannot hold."""
    largest = _largest_block()
    for name, array in arrays.items():
        if not is_in_memory(array) and (size := _chunk_bytes(array)) > largest:
            dense = " when it is dense" if has_sparse_blocks(array) else ""
            raise ElorError(
                f"One chunk of {name} takes {format_bytes(size)}{dense}, and working on it needs "
                f"about {format_bytes(size * _COPIES_OF_A_BLOCK)}, but {describe_memory()}. "
                f"Store {name} in chunks of about {format_bytes(BLOCK_BYTES)}{dense}, or give the "
                "workers more memory (--memory-limit)."
            )


def whole_rows(X: da.Array) -> da.Array:
    """X in blocks that span all columns, for a function that will make each of them dense."""
    check_workers_see(X)
    X = X.rechunk({1: -1})
    if has_sparse_blocks(X):
        _check_chunks({"X": X})
    return X


def _bounds(X: Any, step: int | None) -> list[int]:
    """Where blocks start, and the last one ends. Blocks follow X's own chunks where they can."""
    if step is None and is_dask_array(X) and _fits(X):
        return np.unique(np.cumsum((0, *X.chunks[0]))).tolist()
    return [*range(0, X.shape[0], step or block_height(X)), X.shape[0]]


def _fits(X: Any) -> bool:
    """Whether a task can hold a row of chunks."""
    return _chunk_shape(X)[0] * X.shape[1] * _itemsize(X) <= _largest_block()


def _itemsize(X: Any) -> int:
    return _float_type(X).itemsize


def _float_type(X: Any) -> np.dtype:
    return np.dtype(np.float32 if X.dtype in (np.float16, np.float32) else np.float64)


def block_height(X: Any) -> int:
    """The rows in a block of X: a whole number of its chunks, where those are small enough."""
    step = block_rows(X.shape[1], _itemsize(X))
    if isinstance(X, SparseRows):
        step = block_rows(X.nbytes // max(1, len(X)), 1)
    if not is_in_memory(X) and _fits(X):
        height = max(1, _chunk_shape(X)[0])
        step = height * max(1, step // height)
    return max(1, min(step, X.shape[0]))


@dataclass(frozen=True)
class _Slice:
    """Reads one block inside its task, so that a lost worker loses nothing."""

    arrays: dict[str, Any]
    start: int
    stop: int
    dtype: np.dtype

    @classmethod
    def of(cls, arrays: dict[str, Any], start: int, stop: int, dtype: np.dtype) -> _Slice:
        mine = {
            name: array if isinstance(array, Stored) else array[start:stop]
            for name, array in arrays.items()
        }
        return cls(mine, start, stop, dtype)

    def __dask_tokenize__(self) -> Any:
        """For the journal. A run checks its store's content itself, so the path is left out."""
        arrays = {name: a.shape if isinstance(a, Stored) else a for name, a in self.arrays.items()}
        return tokenize(arrays, self.start, self.stop, self.dtype)

    def __call__(self) -> Block:
        values = [
            read_rows(array, self.start, self.stop) if isinstance(array, Stored) else array
            for array in self.arrays.values()
        ]
        return _block(self.start, self.stop, self.dtype, tuple(self.arrays), *values)


def _block(start: int, stop: int, dtype: np.dtype, names: tuple[str, ...], *values: Any) -> Block:
    arrays = {name: unmasked(value) for name, value in zip(names, values, strict=True)}
    X = arrays.pop("X", np.empty((stop - start, 0)))
    return Block(start, with_bags(np.ascontiguousarray(dense_part(X), dtype), bags_of(X)), **arrays)


def as_dask(array: Any, heights: Any) -> da.Array:
    """The array in blocks of whole rows. `heights` is the rows in each, or one number for all."""
    chunks = da.core.normalize_chunks((heights, *(-1,) * (array.ndim - 1)), array.shape)
    check_workers_see(array)
    if is_dask_array(array):
        return array.rechunk(chunks)
    if not isinstance(array, np.ndarray) and is_in_memory(array):
        return _cut_here(array, chunks[0])
    if not isinstance(array, Stored):
        return da.from_array(array, chunks=chunks, name=False, inline_array=True)
    # A name made from the path would return cached blocks of a store that has been rewritten.
    name, meta = f"read-{uuid4().hex}", np.empty((0,) * array.ndim, array.dtype)
    read = partial(_read_block, array, readable([array]))
    return da.map_blocks(read, chunks=chunks, name=name, dtype=array.dtype, meta=meta)


def _cut_here(array: Any, heights: Sequence[int]) -> da.Array:
    """Sparse rows that are in memory, which `da.from_array` cannot cut."""
    name, ends = f"rows-{uuid4().hex}", np.cumsum([0, *heights]).tolist()
    graph = {(name, index, 0): array[slice(*span)] for index, span in enumerate(pairwise(ends))}
    meta = np.empty((0, 0), array.dtype)
    return da.Array(graph, name, (tuple(heights), array.shape[1:]), meta=meta)


def _read_block(
    array: Stored, requirements: Sequence[Requirement], block_info: Any = None
) -> np.ndarray:
    # A lazy result may be computed on any cluster, at any time.
    if problem := first_problem(requirements):
        raise Fault(f"A worker {problem}")
    return read_rows(array, *block_info[None]["array-location"][0])


def check_workers_see(array: Any) -> None:
    """Refuse a zarr array, or a Dask array made by `from_zarr`, that some worker cannot read."""
    if (client := active_client()) is None:
        return
    if requirements := readable(_origins(array)):
        check_scheduler(client)
        check_workers(client, requirements)


def _delayed_blocks(
    arrays: dict[str, Any], bounds: list[int], dtype: np.dtype
) -> tuple[list[Any], list[Any]]:
    heights = tuple(np.diff(bounds).tolist())
    # Optimising would give X and y each its own copy of the work that they share. That is slower,
    # and wrong if the work is a shuffle, whose copies put the rows in different orders.
    parts = {
        name: as_dask(array, heights).to_delayed(optimize_graph=False).ravel()
        for name, array in arrays.items()
    }
    assemble = dask.delayed(_block, name="rows", pure=False)

    def blocks(names: tuple[str, ...]) -> list[Any]:
        return [
            assemble(start, stop, dtype, names, *(parts[name][index] for name in names))
            for index, (start, stop) in enumerate(pairwise(bounds))
        ]

    return blocks(tuple(parts)), blocks(tuple(parts)[1:])
