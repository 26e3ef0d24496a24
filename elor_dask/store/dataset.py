"""The dataset store: ours, or any zarr group with arrays X and y."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import numpy as np
import zarr

from elor_dask.core.errors import ElorError, warn
from elor_dask.core.levels import as_levels
from elor_dask.execution.rows import Layout, Rows, default_feature_names
from elor_dask.execution.sources import block_rows, check_matrix, rows_from_arrays
from elor_dask.store.reading import (
    Location,
    absent_chunks,
    absolute,
    check_whole,
    chunk_keys,
    header_of,
    open_array,
    open_group,
    read_whole,
)
from elor_dask.store.writing import Draft


def create_dataset(
    draft: Draft,
    *,
    n_rows: int,
    feature_names: Sequence[str],
    levels: Any | None,
    dtype: Any,
    chunk_rows: int | None = None,
    weight_type: str | None = None,
    grouped: bool = False,
    encoding: dict[str, Any] | None = None,
    nullable: np.ndarray | None = None,
    drop_missing: bool = False,
    holdout: float = 0.0,
    seed: int = 0,
) -> dict[str, zarr.Array]:
    """Lay out a dataset, and return the arrays that `write_rows` must fill, all chunked alike.

    They are X; y (int16 ranks, -1 for no label) unless `levels` is None; weight (float64) with a
    `weight_type`; and group (int64, -1 for none) if `grouped`.
    """
    n_features = len(feature_names)
    chunk_rows = min(chunk_rows or block_rows(n_features, np.dtype(dtype).itemsize), n_rows)
    arrays = {"X": draft.create("X", (n_rows, n_features), dtype, chunk_rows)}
    draft.put("feature", np.array(feature_names, dtype=object))
    if levels is not None:
        draft.put("level", as_levels(levels))
        arrays["y"] = draft.create("y", (n_rows,), np.int16, chunk_rows)
    if weight_type is not None:
        arrays["weight"] = draft.create("weight", (n_rows,), np.float64, chunk_rows)
    if grouped:
        arrays["group"] = draft.create("group", (n_rows,), np.int64, chunk_rows)
    draft.header.update(
        id=uuid4().hex,
        encoding=encoding,
        nullable=[] if nullable is None else np.flatnonzero(nullable).tolist(),
        drop_missing=drop_missing,
        weight_type=weight_type,
        holdout=holdout,
        seed=seed,
    )
    return arrays


@dataclass(frozen=True)
class Dataset:
    """An open dataset. `header` is empty for a store that we did not write."""

    path: str
    arrays: dict[str, zarr.Array]
    layout: Layout
    named: bool  # whether the store names its features
    header: dict[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays["X"].shape

    @property
    def encoding(self) -> dict[str, Any] | None:
        return self.header.get("encoding")

    def rows(self, labelled: bool = True, step: int | None = None) -> Rows:
        vectors = {name: array for name, array in self.arrays.items() if labelled and name != "X"}
        if labelled and "y" not in vectors:
            raise ElorError(f"{self.path} has no array 'y', and this command needs the labels.")
        return rows_from_arrays(self.arrays["X"], self.layout, step=step, **vectors)


def open_dataset(path: Location) -> Dataset:
    group = open_group(path)
    header = check_whole(path, group, "dataset") if header_of(group) else {}
    names = ["X", *(name for name in ("y", "weight", "group") if name in group)]
    arrays = {name: open_array(path, group, name) for name in names}
    check_matrix(arrays["X"])
    if not header:
        _warn_of_absent_chunks(path, arrays)
    n_features = arrays["X"].shape[1]
    features = default_feature_names(n_features)
    if "feature" in group:
        features = tuple(map(str, read_whole(path, group, "feature")))
        if len(features) != n_features or len(set(features)) != n_features:
            raise ElorError(
                f"The array 'feature' in {path} must give each of X's {n_features} columns a name "
                f"of its own, but it has {len(set(features))} distinct names. Correct or remove it."
            )
    layout = Layout(
        features,
        np.isin(np.arange(n_features), header["nullable"]) if header.get("nullable") else None,
        header.get("drop_missing", False),
        as_levels(read_whole(path, group, "level")) if "level" in group else None,
    )
    return Dataset(absolute(path), arrays, layout, "feature" in group, header)


def _warn_of_absent_chunks(path: Location, arrays: dict[str, zarr.Array]) -> None:
    for name, array in arrays.items():
        if absent := len(absent_chunks(path, array)):
            total, unit = len(chunk_keys(array)), "shards" if array.shards else "chunks"
            warn(
                f"{absent:,} of the {total:,} {unit} of {name!r} in {path} are not stored, "
                f"and read as {array.fill_value}. zarr leaves out chunks that hold only that "
                "value; if these held anything else, the store is damaged."
            )
