"""The dataset store: ours, or any zarr group with a matrix of features and a vector of labels."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from uuid import uuid4

import numpy as np
import zarr

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.core.levels import as_levels
from elor_dask.core.sides import ReadRows
from elor_dask.core.variables import SURVEY_VECTORS
from elor_dask.execution.blocks import (
    MAX_BLOCK_ROWS,
    Layout,
    block_rows,
    check_matrix,
    default_feature_names,
)
from elor_dask.execution.decoding import (
    Decoded,
    Stored,
    decoded,
    dimensions_of,
    is_transposed,
    marks_missing,
    read_rows,
)
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import block_height, rows_from_arrays
from elor_dask.store.axes import dataset_header
from elor_dask.store.codes import BlockWithCodes, put_labels, with_labels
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
from elor_dask.store.schema import NEWEST_FORMAT
from elor_dask.store.tokens import BlockWithTokens, open_tokens
from elor_dask.store.writing import Draft

# The options that name a store's arrays, each with the name that it has by default.
ARRAY_OPTIONS = {"x": "X", "y": "y", "weight": "weight", "group": "group"}
ARRAY_OPTIONS |= {name: name for name in SURVEY_VECTORS}
_MOST_FEATURES = 10_000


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
    survey_vectors: Sequence[str] = (),
    encoding: dict[str, Any] | None = None,
    nullable: np.ndarray | None = None,
    drop_missing: bool = False,
    holdout: float = 0.0,
    seed: int = 0,
    codes: dict[str, Any] | None = None,
    token_columns: Sequence[str] = (),
) -> dict[str, zarr.Array]:
    """Lay out a dataset, and return the arrays that `write_rows` must fill, all chunked alike.

    They are X; y (int16 ranks, -1 for no label) unless `levels` is None; weight (float64) with a
    `weight_type`; group (int64, -1 for none) if `grouped`; code (float32) with `codes`;
    token (text) with `token_columns`; and the `survey_vectors`.
    """
    n_features = len(feature_names)
    chunk_rows = min(chunk_rows or block_rows(n_features, np.dtype(dtype).itemsize), n_rows)
    arrays = {"X": draft.create("X", (n_rows, n_features), dtype, chunk_rows)}
    draft.put("feature", np.array(feature_names, dtype=object))
    axes: dict[str, Any] = {"feature": list(feature_names)}
    if levels is not None:
        draft.put("level", levels := as_levels(levels))
        axes["level"] = levels.tolist()
        arrays["y"] = draft.create("y", (n_rows,), np.int16, chunk_rows)
    if weight_type is not None:
        arrays["weight"] = draft.create("weight", (n_rows,), np.float64, chunk_rows)
    if grouped:
        arrays["group"] = draft.create("group", (n_rows,), np.int64, chunk_rows)
    for name in survey_vectors:
        kind = np.int64 if name == "group2" else np.float64
        arrays[name] = draft.create(name, (n_rows,), kind, chunk_rows)
    if encoding:
        columns, beside = put_labels(draft, encoding["columns"], codes["columns"] if codes else [])
        encoding = encoding | {"columns": columns}
        if codes:
            arrays["code"] = draft.create("code", (n_rows, len(beside)), np.float32, chunk_rows)
            draft.put("coded_column", np.array([column["name"] for column in beside], object))
            draft.header["codes"] = codes | {"columns": beside}
    if token_columns:
        arrays["token"] = draft.create("token", (n_rows, len(token_columns)), str, chunk_rows)
        draft.put("token_column", np.array(token_columns, object))
        draft.header["token_columns"] = list(token_columns)
    if survey_vectors or not n_features:  # format 1 has no design, and at least one column
        draft.header["format_version"] = NEWEST_FORMAT
    draft.header.update(
        id=uuid4().hex,
        axes=axes,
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
    """An open dataset. `header` is empty for a store that we did not write.

    The keys of `arrays` are the fields of a `Block`. `names` maps the options x, y and so on
    to the arrays' names in the store, and "row" to the name of the rows' dimension.
    """

    path: str
    arrays: dict[str, Stored]
    layout: Layout
    named: bool  # whether the store names its features
    header: dict[str, Any]
    names: dict[str, str]
    marks_missing: bool  # whether it is somebody else's, and NaN in X means "missing"
    # Where codes are read too: their array, and the features among its columns and X's before it.
    codes: tuple[Stored, np.ndarray] | None = None
    bags: Mapping[int, str] = field(default_factory=dict)  # to read: their features and columns
    by: ReadRows | None = None  # the values that scores are to be broken down by

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays["X"].shape

    @cached_property
    def encoding(self) -> dict[str, Any] | None:
        if not (record := self.header.get("encoding")):
            return None
        columns = [with_labels(self.path, self.header, column) for column in record["columns"]]
        return dict(record, columns=columns)

    @property
    def coded_columns(self) -> list[str]:
        """Those that have codes beside X."""
        return [column["name"] for column in self.header.get("codes", {}).get("columns", ())]

    @property
    def table_columns(self) -> list[str]:
        """Of a store with codes: all that X or the codes hold, in the table's order."""
        return list(self.header["codes"]["order"])

    @property
    def token_columns(self) -> list[str]:
        """Those of text or tags."""
        return list(self.header.get("token_columns", ()))

    @property
    def block_height(self) -> int:
        X = self.arrays["X"]
        return X.chunks[0] if self.bags else block_height(X)

    def rows(self, labelled: bool = True, step: int | None = None) -> Rows:
        if not self.bags:
            return self._dense_rows(labelled, step)
        rows = self._dense_rows(labelled, step or self.block_height).with_layout(has_bags=True)
        tokens = open_tokens(self.path, self.shape[0], self.token_columns)
        places = {at: self.token_columns.index(name) for at, name in self.bags.items()}
        return replace(rows, blocks=[BlockWithTokens(own, tokens, places) for own in rows.blocks])

    def _dense_rows(self, labelled: bool, step: int | None) -> Rows:
        vectors = {name: array for name, array in self.arrays.items() if labelled and name != "X"}
        if labelled and "y" not in vectors:
            raise ElorError(
                f"{self.path} has no array 'y', and this command needs the labels. Name their "
                "array with --y (y= in Python)."
            )
        if self.codes is None:
            return rows_from_arrays(self.arrays["X"], self.layout, step=step, **vectors)
        codes, picks = self.codes
        needs_X = bool((picks < self.shape[1]).any())
        X = self.arrays["X"] if needs_X else codes
        rows = rows_from_arrays(X, self.layout, step=step, **vectors)
        inner, picks = (
            (rows.blocks, picks) if needs_X else (rows.label_blocks, picks - self.shape[1])
        )
        return replace(rows, blocks=[BlockWithCodes(block, codes, picks) for block in inner])


def open_dataset(
    path: Location,
    given: Mapping[str, str] | None = None,
    usual: Mapping[str, str] | None = None,
    features: Sequence[str] = (),
    *,
    labelled: bool = True,
    raw: bool = False,
    for_formula: bool = False,
) -> Dataset:
    """`given` is the user's --x, --y and so on. `usual` and `features` are a model's own names.

    `labelled` says that the labels will be used. `raw` is for a model that release 0.2.0 fitted on
    a store: that release decoded nothing, and took any array called level for the levels.
    `for_formula` allows a store that has only codes.
    """
    given, usual = given or {}, usual or {}
    group, header, names = find_arrays(path, given, usual)
    stored = {ARRAY_OPTIONS[key]: open_array(path, group, name) for key, name in names.items()}
    if not header:
        _warn_of_absent_chunks(path, stored)
    X = stored["X"]
    dimensions = dimensions_of(X)
    rows = [d for name, array in stored.items() if name != "X" for d in dimensions_of(array)[:1]]
    transposed = is_transposed(dimensions, [*rows, usual.get("row", "row")])
    if transposed is None and X.shape[0] <= _MOST_FEATURES and str(dimensions[0]) in group:
        transposed = not set(features).isdisjoint(read_whole(path, group, dimensions[0]).tolist())
    dimensions = dimensions[::-1] if transposed else dimensions
    arrays = {name: decoded(a, name == "X" and bool(transposed)) for name, a in stored.items()}
    if not (header.get("codes") and 0 in X.shape):
        check_matrix(arrays["X"])
    elif not for_formula:
        raise ElorError(
            f"{path} holds only ids or tokens, which have no dummies. Fit it with a formula, such "
            "as auto or text(column)."
        )

    width = arrays["X"].shape[1]
    coordinates = [*dimensions[1:], *(["feature"] if names["x"] == "X" or not dimensions else [])]
    coordinate = next((name for name in coordinates if name and name in group), None)
    if (
        coordinate not in (None, "feature")
        and len(set(read_whole(path, group, coordinate))) < width
    ):
        coordinate = None  # it repeats a value, so it describes the features and does not name them
    columns = _column_names(path, group, coordinate, width)
    has_levels = "level" in group and open_array(path, group, "level").ndim == 1
    indexed = has_levels and names.get("y", "y") == "y" and "level" not in dimensions
    unrelated = indexed and not header and _shares_its_dimension(path, group, "level")
    coded = {name: a for name, a in arrays.items() if isinstance(a, Decoded) and a.coding}
    if raw and (coded or unrelated):
        warn(
            f"Release 0.2.0 fitted this model, and read stores without decoding them, so {path} is "
            "read in that way too: packed numbers and fill codes as they are stored, and y as an "
            "index into any array called level. Fit the model again to have it read as xarray does."
        )
        arrays |= {name: replace(a, coding={}, dtype=a.stored.dtype) for name, a in coded.items()}
    levels = None
    if indexed and (raw or not unrelated):
        levels = as_levels(read_whole(path, group, "level"))
    if labelled and not header and names.get("y") == "y":
        if "y" not in given and usual.get("y") != "y":
            _warn_if_coordinate(path, X)
        if levels is not None:
            _warn_if_not_indexes(path, arrays["y"], levels.tolist())
    header = dataset_header(path, header, columns, levels)
    nullable = np.isin(np.arange(width), header["nullable"]) if header.get("nullable") else None
    layout = Layout(columns, nullable, header.get("drop_missing", False), levels)
    if dimensions:
        names["row"] = dimensions[0]
    marked = not header and (bool(dimensions) or marks_missing(X))
    # Only a store made for a formula has such a column in X, and each column then has one feature.
    records = (header.get("encoding") or {}).get("columns", ())
    bags = {at: record["name"] for at, record in enumerate(records) if "tokens" in record}
    return Dataset(
        absolute(path), arrays, layout, bool(coordinate), header, names, marked, bags=bags
    )


def find_arrays(
    path: Location, given: Mapping[str, str], usual: Mapping[str, str]
) -> tuple[zarr.Group, dict[str, Any], dict[str, str]]:
    """A dataset's group, its header if it is ours, and the name of the array for each option.

    That name is as given, or as a model had it, or else the default.
    """
    group, names = open_group(path), {}
    header = check_whole(path, group, "dataset") if header_of(group) else {}
    for option, default in ARRAY_OPTIONS.items():
        choices = [given[option]] if option in given else [usual.get(option, default), default]
        if option in SURVEY_VECTORS and not header and option not in {**usual, **given}:
            continue  # in somebody else's store, such a name may mean anything
        choices = choices if choices[0] else []  # an empty name asks for no array
        if name := next((name for name in choices if name and name in group), None):
            names[option] = name
        elif option == "x" or given.get(option):
            contents = f" It has {listing(keys)}." if (keys := array_keys(group)) else ""
            raise ElorError(
                f"{path} has no readable array {given.get(option, default)!r}. Name the array "
                f"with --{option} ({option}= in Python).{contents}"
            )
    if "y" in names and names["y"] in (names.get("weight"), names.get("group")):
        raise ElorError(
            f"The array {names['y']!r} cannot be both the labels and the weights or groups. Name "
            "another, or none with --weight '' or --group ''."
        )
    if clash := [key for key in SURVEY_VECTORS if key in names and names[key] == names.get("y")]:
        raise ElorError(f"The array {names['y']!r} cannot be both the labels and --{clash[0]}.")
    return group, header, names


def _shares_its_dimension(path: Location, group: zarr.Group, name: str) -> bool:
    """Whether an array lies along other data, as the pressure levels of a temperature do."""
    own = {name, *filter(None, dimensions_of(open_array(path, group, name)))}
    others = (open_array(path, group, other) for other in array_keys(group) if other != name)
    return any(own.intersection(dimensions_of(other)) for other in others)


def _warn_if_coordinate(path: Location, X: zarr.Array) -> None:
    if "y" in (*dimensions_of(X), *str(X.attrs.get("coordinates", "")).split()):
        warn(
            f"The array 'y' in {path} is a coordinate of the rows, and is taken as their labels. "
            "Name the labels' array with --y (y= in Python), or confirm this one with --y y."
        )


def _warn_if_not_indexes(path: Location, y: Stored, levels: list[Any]) -> None:
    """Warn if y could as well hold the levels themselves, and would then mean something else."""
    moved = {label for index, label in enumerate(levels) if label != index}
    found: set[Any] = set()
    for start in range(0, y.shape[0] if moved and y.ndim == 1 else 0, MAX_BLOCK_ROWS):
        values = read_rows(y, start, min(start + MAX_BLOCK_ROWS, y.shape[0]))
        found.update(values[values == values].tolist())  # NaN is no label
        if not found.issubset(levels):
            return
    if found & moved:
        warn(
            f"y in {path} is read as indexes into its array 'level', from 0, though all of its "
            f"values are among those levels: {listing(levels)}. If y holds the labels themselves, "
            "rename or remove the array 'level'."
        )


def has_array(group: zarr.Group, name: str) -> bool:
    """For a name that may as well be a column's, and so need not be a valid path."""
    return not {"", ".", ".."} & set(re.split(r"[/\\]", name)) and name in group


def array_keys(group: zarr.Group) -> list[str]:
    with suppress(Exception):  # not every file system can list, and each has errors of its own
        return sorted(group.array_keys())
    return []


def _column_names(
    path: Location, group: zarr.Group, coordinate: str | None, width: int
) -> tuple[str, ...]:
    if coordinate is None:
        return default_feature_names(width)
    names = tuple(map(str, read_whole(path, group, coordinate)))
    if len(names) != width or len(set(names)) != width:
        raise ElorError(
            f"The array {coordinate!r} in {path} must give each of X's {width} columns a name "
            f"of its own, but it has {len(set(names))} distinct names. Correct or remove it."
        )
    return names


def _warn_of_absent_chunks(path: Location, arrays: dict[str, zarr.Array]) -> None:
    for array in arrays.values():
        if absent := len(absent_chunks(path, array)):
            total, unit = len(chunk_keys(array)), "shards" if array.shards else "chunks"
            warn(
                f"{absent:,} of the {total:,} {unit} of {array.path!r} in {path} are not stored, "
                f"and read as {array.fill_value}. zarr leaves out chunks that hold only that "
                "value; if these held anything else, the store is damaged."
            )
