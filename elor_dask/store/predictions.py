"""The predictions store, which workers fill chunk by chunk."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import zarr

from elor_dask.core.errors import ElorError
from elor_dask.execution.blocks import Block, Layout, block_rows, check_finite
from elor_dask.execution.decoding import read_rows
from elor_dask.store.reading import absent_chunks
from elor_dask.store.writing import Draft, write_rows

Arrays = Mapping[str, np.ndarray]
Shapes = Mapping[str, tuple[tuple[int, ...], Any]]  # each array's shape for one row, and its type


def prediction_chunks(block_height: int, width: int) -> tuple[int, int]:
    """The rows in a chunk of output, and in a block of input, which must be whole chunks."""
    chunk = min(block_height, block_rows(width, 4))
    return chunk, chunk * -(-block_height // chunk)


def create_predictions(
    draft: Draft, shapes: Shapes, coordinates: Arrays, n_rows: int, chunk_rows: int
) -> dict[str, zarr.Array]:
    for name, values in coordinates.items():
        draft.put(name, values)
    return {
        name: draft.create(name, (n_rows, *shape), dtype, chunk_rows)
        for name, (shape, dtype) in shapes.items()
    }


def stored_chunks(draft: Draft, arrays: Mapping[str, zarr.Array]) -> list[int]:
    """The chunks of rows that have a file in every array."""
    absent = {index[0] for array in arrays.values() for index in absent_chunks(draft.url, array)}
    return [chunk for chunk in range(arrays["proba"].nchunks) if chunk not in absent]


def recount(arrays: Mapping[str, zarr.Array], chunk: int) -> np.ndarray | None:
    """How often each level was predicted in a stored chunk, or None if it fails its checksums."""
    (n_rows, n_levels), height = arrays["proba"].shape, arrays["proba"].chunks[0]
    rows = chunk * height, min((chunk + 1) * height, n_rows)
    try:
        values = {name: read_rows(array, *rows) for name, array in arrays.items()}
    except ElorError:
        return None
    return np.bincount(values["level_index"], minlength=n_levels)


def write_predictions(
    compute: Callable[[np.ndarray], Arrays],
    layout: Layout,
    arrays: dict[str, zarr.Array],
    done: frozenset[int],
    block: Block,
) -> np.ndarray:
    """Score and write a block's chunks, except those `done`. Returns the count of each level."""
    check_finite(block.X, range(block.start, block.start + len(block.X)), layout)
    height, counts = arrays["proba"].chunks[0], np.zeros(arrays["proba"].shape[1], np.int64)
    for offset in range(0, len(block.X), height):
        X, start = block.X[offset : offset + height], block.start + offset
        if start // height in done:
            continue
        answers = compute(X)
        for name, values in answers.items():
            write_rows(arrays[name], start, values)
        counts += np.bincount(answers["level_index"], minlength=len(counts))
    return counts
