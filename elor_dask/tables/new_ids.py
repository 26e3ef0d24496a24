"""Find the ids in new data that a model's encoding lacks, and add them to it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from elor_dask.core.errors import ElorError
from elor_dask.design.growth import Codes, Growth, can_grow
from elor_dask.design.term import Term
from elor_dask.execution.blocks import Block
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.execution.partitions import partitions
from elor_dask.store.dataset import Dataset
from elor_dask.tables.encoding import Column, Encoding
from elor_dask.tables.frames import header_of, prepare_frame
from elor_dask.tables.ids import MAX_IDS, TEXT, IdLabels
from elor_dask.tables.ingestion.scratch import ScratchFile, parse_table
from elor_dask.tables.parsing.cells import as_ids, as_strings, labels_and_codes, prepare
from elor_dask.tables.parsing.profile import CATEGORY, NUMBER, ParseRules
from elor_dask.tables.parsing.text import Header
from elor_dask.tables.readers.table import Table
from elor_dask.tables.stored_codes import with_codes

Ids = dict[str, pa.Array]  # the distinct texts of each column
_NEEDED = ", which the model needs"


def open_columns(encoding: Encoding, terms: Sequence[Term]) -> list[Column]:
    """The columns of ids that every term which reads them can take more of."""
    return [
        column
        for at, column in enumerate(encoding.inputs)
        if column.has_ids and all(can_grow(term) for term in terms if at in term.inputs)
    ]


def with_ids(encoding: Encoding, found: Ids) -> tuple[Encoding, Growth]:
    """New ids go after the known ones, whose codes stay as they are."""
    columns, codes = list(encoding.inputs), {}
    for at, column in enumerate(encoding.inputs):
        known, new = column.categories, IdLabels.of([])
        if isinstance(known, IdLabels) and len(texts := found.get(column.name, ())):
            new = IdLabels.among(texts.filter(known.find(texts) < 0))
            columns[at] = replace(
                column, categories=IdLabels(pa.concat_arrays([known.texts, new.texts]))
            )
        if len(known) + len(new) > MAX_IDS:
            raise ElorError(
                f"With the new rows, column {column.name!r} has over {MAX_IDS:,} ids, which is the "
                "limit. Fit again without the ids that are rare or no longer in use."
            )
        if column.coded and column.variable.is_factor:
            codes[at] = Codes(len(columns[at].variable.labels), len(known), new)
    return replace(encoding, inputs=tuple(columns)), Growth(codes)


def ids_in_frame(frame: Any, columns: Sequence[Column]) -> Ids:
    """Of a pandas or Dask frame."""
    rules, in_process = _rules(columns), isinstance(frame, pd.DataFrame)
    work = partial(_of_frame, header_of(frame).positions(rules, _NEEDED), rules)
    parts = [frame] if in_process else partitions(frame)
    return DEFAULT_JOB.run_stage("find ids", work, parts, _joined, in_process=in_process)


def ids_in_table(table: Table, columns: Sequence[Column], folder: str, job: Job) -> Ids:
    """`folder` is for scratch files, and must be one that every worker sees."""
    table.require(rules := _rules(columns), _NEEDED)
    parsed = parse_table(table, table.rules(rules), folder, job)
    return job.run_stage("find ids", _of_file, parsed.files, _joined)


def ids_in_store(dataset: Dataset, columns: Sequence[Column], job: Job) -> Ids:
    """Its encoding lists them, unless it holds them as numbers. Other stores have only codes."""
    if not dataset.encoding:
        return {}
    header = Header(dataset.table_columns, "The store")
    names = {own.name: header.spelling(own.name, _NEEDED) for own in columns}
    dataset = with_codes(dataset, names.values())
    stored, found = Encoding.from_json(dataset.encoding or {}), Ids()
    for column in columns:
        at = stored.columns.index(names[column.name])
        if (own := stored.inputs[at]).kind == NUMBER:
            distinct = partial(_numbers, stored.spans[at].start)
            values = dataset.rows().with_job(job).reduce("find ids", distinct, np.union1d)
            texts = as_strings(own.name, as_ids(own.name, pa.array(values)))
        else:
            texts = pa.array([*own.categories, *own.pooled] if own.kind == CATEGORY else [], TEXT)
        # As in a table, a spelling of "missing" is no id.
        found |= _distinct({column.name: prepare(column.name, texts, column.rules)[0]})
    return found


def _rules(columns: Iterable[Column]) -> dict[str, ParseRules]:
    return {column.name: column.rules for column in columns}


def _of_frame(positions: Mapping[str, int], rules: Mapping[str, ParseRules], frame: Any) -> Ids:
    return _distinct(prepare_frame(frame, positions, rules)[0])


def _of_file(file: ScratchFile) -> Ids:
    return _distinct(file.read(file.names))


def _numbers(feature: int, block: Block) -> np.ndarray:
    values = block.X[:, feature].astype(float)
    return np.unique(values[~np.isnan(values)])


def _distinct(prepared: Mapping[str, pa.Array]) -> Ids:
    """Only those that some row has, since a Categorical may declare others."""
    found = {}
    for name, cells in prepared.items():
        labels, codes = labels_and_codes(cells)
        found[name] = labels.take(np.unique(codes[codes < len(labels)])).cast(TEXT)
    return found


def _joined(left: Ids, right: Ids) -> Ids:
    return {name: pc.unique(pa.concat_arrays([own, right[name]])) for name, own in left.items()}
