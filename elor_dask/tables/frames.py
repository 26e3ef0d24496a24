"""pandas and Dask DataFrames, encoded by the same rules as table files."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from elor_dask.core.errors import ElorError, ElorWarning, listing, warn
from elor_dask.execution.cluster import watched
from elor_dask.execution.jobs import DEFAULT_JOB
from elor_dask.execution.partitions import partitions
from elor_dask.tables.counts import Tallies, add_tallies, tally
from elor_dask.tables.encoding import Encoding, EncodingOptions
from elor_dask.tables.learning import Learner, check_feature_count, resolved
from elor_dask.tables.matrix import encode
from elor_dask.tables.parsing.cells import Reading, prepare
from elor_dask.tables.parsing.kinds import CATEGORY, Context, settle
from elor_dask.tables.parsing.numbers import BARE, ZEROS
from elor_dask.tables.parsing.profile import NUMBER, Rules, Survey
from elor_dask.tables.parsing.text import Header

Surveyed = tuple[list[int], dict[str, Survey]]  # the length of each partition, and the columns


def learn_encoding(frame: Any, options: EncodingOptions, training: Any = None) -> Encoding:
    """The encoding of a pandas or Dask frame, learned from the rows that `training` marks."""
    header = _header(frame)
    positions = header.positions(header.names)
    check_feature_count(len(positions))
    options = resolved(options, header)
    if isinstance(frame, pd.DataFrame) and not options.categorical and _finite(frame) is not None:
        return Encoding.of_numbers(header.names, options.missing)
    parts = [frame] if isinstance(frame, pd.DataFrame) else partitions(frame)
    in_process = isinstance(frame, pd.DataFrame)
    kinds = dict.fromkeys(options.categorical or (), CATEGORY)
    rules = {name: Rules(as_text=name in kinds) for name in positions}
    lengths, surveys = DEFAULT_JOB.run_stage(
        "survey columns", partial(_survey, positions, rules), parts, _join, in_process=in_process
    )
    if not sum(lengths):
        raise ElorError("The data frame has no rows. Check any filter that was applied to it.")
    context = Context(lambda row: f"row {row:,}", in_frame=True)
    readings = settle(surveys, kinds, context)
    # A column with a leading zero has had a warning of its own.
    bare = [name for name, found in surveys.items() if found.first.keys() & {BARE, ZEROS} == {BARE}]
    if digits := [name for name in bare if readings[name].kind == NUMBER]:
        warn(
            f"Column(s) {listing(digits)} hold text, which was read as numbers with one slope. If "
            f"one holds codes, such as ids or postcodes, {context.to_categories} or leave it out. "
            "Otherwise convert it with pandas.to_numeric."
        )
    if all(
        r.kind == NUMBER and not r.unit and surveys[n].counts[NUMBER] == sum(lengths)
        for n, r in readings.items()
    ):
        return Encoding.of_numbers(header.names, options.missing)
    rules = {name: Rules(as_text=reading.kind == CATEGORY) for name, reading in readings.items()}
    pairs = _with_masks(parts, lengths, training, in_process)

    def count(names: Collection[str], complete_only: bool = True) -> Tallies:
        wanted = {name: positions[name] for name in names}
        work = partial(_tally, wanted, rules, {n: readings[n] for n in names}, complete_only)
        return DEFAULT_JOB.run_stage(
            "count categories", work, pairs, add_tallies, in_process=in_process
        )

    learner = Learner(options, surveys, readings, context)
    return learner.learn(count(readings, False), count, partial=training is not None)[0]


def encode_frame(frame: Any, encoding: Encoding) -> Any:
    """The feature matrix: a NumPy array, or for a Dask frame, a lazy array of its partitions."""
    if isinstance(frame, pd.DataFrame):
        return _encode(frame, encoding, warn)
    meta: np.ndarray = np.empty((0, encoding.n_features), _layout(frame, encoding)[1])
    return frame.map_partitions(partial(encode_partition, encoding=encoding), meta=meta)


def encode_partition(frame: pd.DataFrame, encoding: Encoding) -> np.ndarray:
    """`encode_frame` for a task on one partition of a Dask frame."""
    return _encode(frame, encoding, _warn_client)


def _layout(frame: Any, encoding: Encoding) -> tuple[dict[str, int], type]:
    """Where the encoding's columns are, and the type of the matrix."""
    positions = _header(frame).positions(encoding.columns, ", which the model needs")
    single = all(dtype == np.float32 for dtype in frame.dtypes.iloc[list(positions.values())])
    return positions, np.float32 if single else np.float64


def _header(frame: Any) -> Header:
    return Header([str(name) for name in frame.columns], "The data frame")


def _finite(frame: pd.DataFrame) -> np.ndarray | None:
    """The frame's values, if they are all plain finite numbers."""
    if not frame.size or not all(isinstance(t, np.dtype) and t.kind in "fiu" for t in frame.dtypes):
        return None
    values = frame.to_numpy()
    return values if np.isfinite(values).all() else None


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


def _prepared(
    frame: pd.DataFrame, positions: Mapping[str, int], rules: Mapping[str, Rules]
) -> tuple[dict[str, pa.Array], dict[str, Survey]]:
    columns, surveys = {}, {}
    for name, position in positions.items():
        cells = _cells(name, frame.iloc[:, position])
        columns[name], surveys[name] = prepare(name, cells, rules[name])
    return columns, surveys


def _survey(
    positions: Mapping[str, int], rules: Mapping[str, Rules], frame: pd.DataFrame
) -> Surveyed:
    return [len(frame)], _prepared(frame, positions, rules)[1]


def _join(one: Surveyed, other: Surveyed) -> Surveyed:
    joined = {name: Survey() for name in one[1]}
    for name, survey in joined.items():
        survey.add(one[1][name], 0)
        survey.add(other[1][name], sum(one[0]))
    return one[0] + other[0], joined


def _with_masks(
    parts: Sequence[Any], lengths: Sequence[int], training: Any, in_process: bool
) -> list[Any]:
    """Each partition that has rows, with its part of `training`."""
    import dask
    import dask.array as da

    parts = [part for part, length in zip(parts, lengths, strict=True) if length]
    masks: Any = [None] * len(parts)
    if training is not None:
        if isinstance(training, da.Array) and np.isnan(training.shape[0]):
            training = watched(training.copy().compute_chunk_sizes)
        if len(training) != sum(lengths):
            raise ElorError(
                f"X has {sum(lengths):,} rows but its labels or weights have {len(training):,}. "
                "They must match row for row."
            )
        sizes = tuple(length for length in lengths if length)
        if isinstance(training, da.Array) and not in_process:
            masks = training.rechunk((sizes,)).to_delayed(optimize_graph=False)
        else:
            masks = np.split(np.asarray(training), np.cumsum(sizes)[:-1])
    pair = tuple if in_process else dask.delayed(tuple)
    return [pair([part, mask]) for part, mask in zip(parts, masks, strict=True)]


def _tally(
    positions: Mapping[str, int],
    rules: Mapping[str, Rules],
    readings: Mapping[str, Reading],
    complete_only: bool,
    pair: tuple[pd.DataFrame, np.ndarray | None],
) -> Tallies:
    frame, mask = pair
    copies = np.ones(len(frame)) if mask is None else mask.astype(float)
    return tally(_prepared(frame, positions, rules)[0], readings, copies, complete_only)


def _encode(frame: pd.DataFrame, encoding: Encoding, report: Callable[[str], None]) -> np.ndarray:
    positions, dtype = _layout(frame, encoding)
    if all(c.kind == NUMBER and not (c.flagged or c.na or c.unit) for c in encoding.inputs):
        wanted = list(positions.values())
        in_order = wanted == list(range(frame.shape[1]))
        if (values := _finite(frame if in_order else frame.iloc[:, wanted])) is not None:
            return values.astype(dtype, copy=False)
    columns, surveys = _prepared(frame, positions, {c.name: c.rules for c in encoding.inputs})

    def place(row: int) -> str:
        return f"The row with index {frame.index[row]}"

    readings = settle(surveys, encoding.kinds, Context(place, in_frame=True))
    out: np.ndarray = np.zeros((len(frame), encoding.n_features), dtype)
    gaps = encode(columns, readings, encoding, out, place)
    units = {name: reading.unit for name, reading in readings.items()}
    for message in [*encoding.unit_warnings(units), *gaps.unseen_warnings(encoding)]:
        report(message)
    return out


def _warn_client(message: str) -> None:
    """A warning on a worker would end in its log, so send it to the user."""
    import distributed

    message = f"In one partition: {message}"
    try:
        distributed.get_worker()
    except ValueError:
        warn(message)
    else:
        distributed.warn(message, ElorWarning)
