"""Learn an encoding from a pandas or Dask DataFrame, and encode Dask frames."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.execution.cluster import watched
from elor_dask.execution.jobs import DEFAULT_JOB
from elor_dask.execution.on_demand import da, dask
from elor_dask.execution.partitions import partitions
from elor_dask.execution.task_warnings import warn_client
from elor_dask.tables.counts import CountsByColumn, add_counts, count_columns
from elor_dask.tables.encoding import Encoding, EncodingOptions
from elor_dask.tables.frames import (
    encode_frame,
    find_columns,
    finite_values,
    header_of,
    prepare_frame,
)
from elor_dask.tables.learning import EncodingLearner, check_feature_count, resolved
from elor_dask.tables.numeric_ids import warn_of_numeric_ids
from elor_dask.tables.parsing.cells import ColumnFormat
from elor_dask.tables.parsing.id_signs import IdSigns
from elor_dask.tables.parsing.kinds import Context, choose_formats
from elor_dask.tables.parsing.profile import NUMBER, ParseRules, Profile, Seen

Profiled = tuple[list[int], dict[str, Profile]]  # the length of each partition, and the columns
Marked = tuple[pd.DataFrame, np.ndarray]  # a partition, and which of its rows are training rows

_CONTEXT = Context(lambda row: f"row {row:,}", in_frame=True)


def learn_and_encode(
    frame: Any, options: EncodingOptions, training: Any = None
) -> tuple[Any, Encoding]:
    """A frame's features, lazy if it is, and its encoding, from the rows that `training` marks."""
    header, in_process = header_of(frame), isinstance(frame, pd.DataFrame)
    positions = header.positions(header.names)
    check_feature_count(len(positions))
    options = resolved(options, header)
    encoding = Encoding.of_numbers(header.names, options.missing)
    encoding = encoding.as_coded() if options.coded else encoding
    unwritten = [name for name in positions if name not in options.written]
    if in_process and not options.labelled and (values := finite_values(frame)) is not None:
        signs = {name: IdSigns.of(name, values[:, positions[name]]) for name in unwritten}
        warn_of_numeric_ids(signs, len(frame), _CONTEXT)
        return encode_frame(frame, encoding), encoding

    parts = [frame] if in_process else partitions(frame)
    rules = {name: options.rules(name) for name in positions}
    work = partial(_profile, positions, rules)
    lengths, profiles = DEFAULT_JOB.run_stage(
        "profile columns", work, parts, _join, in_process=in_process
    )
    if not sum(lengths):
        raise ElorError("The data frame has no rows. Check any filter that was applied to it.")
    formats = options.with_separators(choose_formats(profiles, rules, _CONTEXT))
    _warn_of_text_digits(profiles, formats)
    signs = {name: profiles[name].id_signs for name in unwritten if formats[name].kind == NUMBER}
    warn_of_numeric_ids(signs, sum(lengths), _CONTEXT)
    parts = [part for part, length in zip(parts, lengths, strict=True) if length]
    lengths = [length for length in lengths if length]
    marked = _marked(parts, lengths, training, in_process)
    maybe_ids = options.known_labels(options.unpooled, profiles)

    def count(names: Collection[str], complete_only: bool = True) -> CountsByColumn:
        own = {name: formats[name] for name in names}
        work = partial(_count, positions, own, maybe_ids, complete_only)
        return DEFAULT_JOB.run_stage(
            "count categories", work, marked, add_counts, in_process=in_process
        )

    if any(
        form.kind != NUMBER or form.unit or profiles[name].counts[NUMBER] < sum(lengths)
        for name, form in formats.items()
    ):
        learner = EncodingLearner(options, profiles, formats, _CONTEXT)
        encoding, _ = learner.learn(count(formats, False), count, partial=training is not None)
    if in_process:
        return encode_frame(frame, encoding, marked[0][1]), encoding
    task = dask.delayed(partial(_encode_marked, encoding), name="encode", pure=False)
    dtype = find_columns(frame, encoding)[1]
    blocks = [
        da.from_delayed(task(pair), (length, encoding.n_features), dtype)
        for pair, length in zip(marked, lengths, strict=True)
    ]
    return da.concatenate(blocks), encoding


def encode_partition(frame: pd.DataFrame, encoding: Encoding) -> np.ndarray:
    """`encode_frame` for a task on one partition of a Dask frame."""
    return encode_frame(frame, encoding, report=_warn_client, in_part=True)


def _encode_marked(encoding: Encoding, marked: Marked) -> np.ndarray:
    frame, training = marked
    return encode_frame(frame, encoding, training, _warn_client, in_part=True)


def _warn_client(message: str) -> None:
    warn_client(f"In one partition: {message}")


def _warn_of_text_digits(
    profiles: Mapping[str, Profile], formats: Mapping[str, ColumnFormat]
) -> None:
    # A column with a leading zero has had a warning of its own.
    bare = [
        n
        for n, found in profiles.items()
        if Seen.BARE in found.first and Seen.ZEROS not in found.first
    ]
    if digits := [name for name in bare if formats[name].kind == NUMBER]:
        warn(
            f"Column(s) {listing(digits)} hold text, which was read as numbers with one slope. If "
            f"one holds codes, such as ids or postcodes, {_CONTEXT.to_categories} or leave it out. "
            "Otherwise convert it with pandas.to_numeric."
        )


def _profile(
    positions: Mapping[str, int], rules: Mapping[str, ParseRules], frame: pd.DataFrame
) -> Profiled:
    return [len(frame)], prepare_frame(frame, positions, rules)[1]


def _join(one: Profiled, other: Profiled) -> Profiled:
    joined = {name: Profile() for name in one[1]}
    for name, profile in joined.items():
        profile.add(one[1][name], 0)
        profile.add(other[1][name], sum(one[0]))
    return one[0] + other[0], joined


def _marked(
    parts: Sequence[Any], lengths: Sequence[int], training: Any, in_process: bool
) -> list[Any]:
    """Each partition with its share of `training`."""
    if training is None:
        training = (
            np.ones(sum(lengths), bool)
            if in_process
            else da.ones(sum(lengths), dtype=bool, chunks=(tuple(lengths),))
        )
    elif np.isnan(training.shape[0]):
        training = watched(training.copy().compute_chunk_sizes)
    if len(training) != sum(lengths):
        raise ElorError(
            f"X has {sum(lengths):,} rows but its labels or weights have {len(training):,}. "
            "They must match row for row."
        )
    if in_process:
        return [(parts[0], np.asarray(training))]
    masks = da.asarray(training).rechunk((tuple(lengths),)).to_delayed(optimize_graph=False)
    return [dask.delayed(tuple)([part, mask]) for part, mask in zip(parts, masks, strict=True)]


def _count(
    positions: Mapping[str, int],
    formats: Mapping[str, ColumnFormat],
    maybe_ids: Mapping[str, bool],
    complete_only: bool,
    marked: Marked,
) -> CountsByColumn:
    frame, training = marked
    rules = {
        name: ParseRules(form.kind, ids=name in maybe_ids and form.separator is None)
        for name, form in formats.items()
    }
    columns, _ = prepare_frame(frame, {name: positions[name] for name in formats}, rules)
    return count_columns(columns, formats, training.astype(float), complete_only, maybe_ids)
