"""The predictions store, which workers fill chunk by chunk."""

from collections.abc import Mapping

import numpy as np
import zarr

from elor_dask.core.errors import ElorError
from elor_dask.execution.blocks import Block, Layout, block_rows, check_finite
from elor_dask.execution.decoding import read_rows
from elor_dask.model.model import Model
from elor_dask.store.reading import absent_chunks
from elor_dask.store.writing import Draft, write_rows


def prediction_chunks(block_height: int, n_levels: int, members: bool) -> tuple[int, int]:
    """The rows in a chunk of output, and in a block of input, which must be whole chunks."""
    chunk = min(block_height, block_rows(n_levels ** (1 + members), 4))
    return chunk, chunk * -(-block_height // chunk)


def create_predictions(
    draft: Draft, levels: np.ndarray, n_rows: int, chunk_rows: int, members: bool
) -> dict[str, zarr.Array]:
    draft.put("level", levels)
    shape = (n_rows, len(levels), len(levels))
    arrays = {
        "proba": draft.create("proba", shape[:2], np.float32, chunk_rows),
        "level_index": draft.create("level_index", shape[:1], np.int16, chunk_rows),
    }
    if members:
        draft.put("member", levels)
        arrays["member_proba"] = draft.create("member_proba", shape, np.float32, chunk_rows)
    return arrays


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
    model: Model, layout: Layout, arrays: dict[str, zarr.Array], done: frozenset[int], block: Block
) -> np.ndarray:
    """Score and write a block's chunks, except those `done`. Returns the count of each level."""
    check_finite(block.X, range(block.start, block.start + len(block.X)), layout)
    height, counts = arrays["proba"].chunks[0], np.zeros(len(model.levels), np.int64)
    for offset in range(0, len(block.X), height):
        X, start = block.X[offset : offset + height], block.start + offset
        if start // height in done:
            continue
        proba = model.level_proba(X)
        ranks = model.decide(proba)
        write_rows(arrays["proba"], start, np.maximum(proba, np.finfo(np.float32).tiny, dtype="f4"))
        write_rows(arrays["level_index"], start, ranks)
        if "member_proba" in arrays:
            write_rows(arrays["member_proba"], start, model.member_proba(X, np.float32))
        counts += np.bincount(ranks, minlength=len(counts))
    return counts
