"""A pandas DataFrame as a model's features, by the same rules as a table file. Needs no Dask."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from elor_dask.core.errors import ElorError, warn
from elor_dask.core.sparse_rows import with_bags
from elor_dask.tables.encoding import Encoding
from elor_dask.tables.matrix import encode
from elor_dask.tables.parsing.cells import prepare
from elor_dask.tables.parsing.kinds import Context, choose_formats
from elor_dask.tables.parsing.profile import NUMBER, ParseRules, Profile
from elor_dask.tables.parsing.text import Header
from elor_dask.tables.tokens import bag_of


def encode_frame(
    frame: pd.DataFrame,
    encoding: Encoding,
    training: np.ndarray | None = None,
    report: Callable[[str], None] = warn,
    in_part: bool = False,
) -> np.ndarray:
    """The feature matrix of a frame.

    If the encoding was learned from this very frame, `training` marks the rows it was learned
    from. The others are not used, so they draw no warning or refusal. `in_part` says that the
    frame is one partition among many.
    """
    positions, dtype = find_columns(frame, encoding)
    if all(c.kind == NUMBER and not (c.flagged or c.na or c.unit) for c in encoding.inputs):
        wanted = list(positions.values())
        in_order = wanted == list(range(frame.shape[1]))
        if (values := finite_values(frame if in_order else frame.iloc[:, wanted])) is not None:
            return values.astype(dtype, copy=False)
    rules = {column.name: column.rules for column in encoding.inputs}
    columns, profiles = prepare_frame(frame, positions, rules)

    def place(row: int) -> str:
        return f"The row with index {frame.index[row]}"

    formats = choose_formats(profiles, rules, Context(place, in_frame=True))
    out: np.ndarray = np.zeros((len(frame), encoding.n_features), dtype)
    held_out = None if training is None else np.zeros(len(frame), bool)
    gaps = encode(columns, formats, encoding, out, place, training, held_out)
    units = {name: form.unit for name, form in formats.items()}
    for message in [*encoding.unit_warnings(units), *gaps.unseen_warnings(encoding, in_part)]:
        report(message)
    return with_bags(
        out, {at: bag_of(columns[c.name], c.separator) for at, c in encoding.bags.items()}
    )


def find_columns(frame: Any, encoding: Encoding) -> tuple[dict[str, int], type]:
    """Where the encoding's columns are in a pandas or Dask frame, and the type of its matrix."""
    header, purpose = header_of(frame), ", which the model needs"
    if any(column.has_ids and not header.matches(column.name) for column in encoding.inputs):
        purpose += " (for a typical group, give an id that training lacked: its effect is 0)"
    positions = header.positions(encoding.columns, purpose)
    single = all(dtype == np.float32 for dtype in frame.dtypes.iloc[list(positions.values())])
    return positions, np.float32 if single else np.float64


def header_of(frame: Any) -> Header:
    return Header([str(name) for name in frame.columns], "The data frame")


def finite_values(frame: pd.DataFrame) -> np.ndarray | None:
    """The frame's values, if they are all plain finite numbers."""
    if not frame.size or not all(isinstance(t, np.dtype) and t.kind in "fiu" for t in frame.dtypes):
        return None
    values = frame.to_numpy()
    return values if np.isfinite(values).all() else None


def prepare_frame(
    frame: pd.DataFrame, positions: Mapping[str, int], rules: Mapping[str, ParseRules]
) -> tuple[dict[str, pa.Array], dict[str, Profile]]:
    columns, profiles = {}, {}
    for name, position in positions.items():
        cells = _cells(name, frame.iloc[:, position])
        columns[name], profiles[name] = prepare(name, cells, rules[name])
    return columns, profiles


def _cells(name: str, series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, pd.CategoricalDtype):
        labels = _cells(name, series.cat.categories.to_series())
        codes = series.cat.codes.to_numpy()
        indices = pa.array(codes, mask=codes < 0)
        return pa.DictionaryArray.from_arrays(indices, labels, ordered=series.cat.ordered)
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    elif isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    elif isinstance(series.dtype, pd.IntervalDtype):
        series = series.astype(object).map(str, na_action="ignore")
    elif series.dtype.kind == "c":
        raise ElorError(f"Complex data not supported: split column {name!r} into real numbers.")
    try:
        cells = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of several types
        cells = pa.array(series.astype(object).map(str, na_action="ignore"), from_pandas=True)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
