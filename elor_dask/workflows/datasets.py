"""Open the DATA of a command, be it a store or a table, and match it to a model."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.estimators.base import OrdinalEstimator
from elor_dask.execution.blocks import Layout
from elor_dask.execution.jobs import Job
from elor_dask.model.model import Model
from elor_dask.store.dataset import ARRAY_OPTIONS, Dataset, open_dataset
from elor_dask.store.model import Provenance, read_model
from elor_dask.store.reading import Location, is_web, is_web_store
from elor_dask.tables.alignment import alignment
from elor_dask.tables.arrays import conversion
from elor_dask.tables.crossing import noticing_crossed
from elor_dask.tables.encoding import Column, Encoding
from elor_dask.tables.model_input import as_dataset
from elor_dask.tables.parsing.text import fold
from elor_dask.tables.readers import files
from elor_dask.tables.stored_codes import with_codes
from elor_dask.tables.unseen import noticing_unseen
from elor_dask.workflows.other_columns import InTable, in_store, with_others


def model_from(model: Any) -> tuple[Model, Provenance]:
    """The model in a fitted estimator, or at the path of a model store."""
    if isinstance(model, OrdinalEstimator):
        return model._model, model._provenance
    return read_model(model)


def is_table(data: Any) -> bool:
    return not is_web_store(data) and files.is_table(data)


def array_options(options: dict[str, Any]) -> dict[str, str]:
    """The options that name the arrays of a store."""
    return {name: options[name] for name in ARRAY_OPTIONS if options.get(name) is not None}


def refuse_table_options(
    data: Location, options: dict[str, Any], also: Collection[str] = ()
) -> None:
    if unused := [name for name in options if name not in (*ARRAY_OPTIONS, *also)]:
        raise ElorError(
            f"{data} is not a table file, so {listing(unused)} cannot apply to it. "
            "Give those options when the table is ingested. A store's arrays are named by --x "
            "and --y."
        )


def refuse_array_options(options: dict[str, Any], names: Collection[str] = ("x", "y")) -> None:
    if unused := [f"--{name}" for name in names if name in options]:
        raise ElorError(
            f"{unused[0]} names an array of a zarr store, and the data is a table. Leave it out: a "
            "table's columns are chosen by --target, and by the other options of `elor ingest`."
        )


def arrays_of(provenance: Provenance) -> dict[str, str]:
    """The names of the arrays that a model was fitted on, which are then the defaults."""
    return (provenance.training or {}).get("arrays", {})


@contextmanager
def dataset_for(
    job: Job,
    model: Model,
    provenance: Provenance,
    data: Any,
    *,
    labelled: bool,
    near: Location | None = None,
    reading: dict[str, Any],
    by: str | None = None,
    learning: bool = False,
) -> Iterator[Dataset]:
    """The data in the model's features. A table passes through a temporary store beside `near`.

    Labelled data comes with what `choose_split` needs, and with the values of the column `by`.
    `learning` says that the rows are to be learned from, and not scored.
    """
    if provenance.sparse_columns:
        raise ElorError(
            "The model was fitted on a sparse matrix, which no store or table file holds. In "
            "Python, pass the matrix to the methods of elor_dask.load(model), such as predict."
        )
    # Labelled data may have rows that are not scored, or that were held out, so it is not refused.
    refuse = provenance.missing == "error" and not labelled
    terms = model.terms if isinstance(model, Model) else ()
    if not is_table(data):
        usual = arrays_of(provenance)
        given, raw = array_options(reading), provenance.learned_from_raw_values
        dataset = open_dataset(
            data,
            given,
            usual,
            model.feature_names,
            labelled=labelled,
            raw=raw,
            for_formula=bool(terms),
        )
        refuse_table_options(data, reading)
        if labelled:
            _check_cuts(dataset, provenance)
        if labelled and usual.get("weight") and "weight" not in dataset.names | reading:
            warn(f"{data} has no array {usual['weight']!r}, so its rows count equally.")
        others = in_store(dataset, provenance, by) if labelled else (None, None)
        dataset = with_others(_matched(dataset, model, provenance), others)
        layout = noticing_unseen(dataset.layout, terms, refuse)
        yield replace(dataset, layout=noticing_crossed(layout, model))
        return
    refuse_array_options(reading, ARRAY_OPTIONS)
    in_table = InTable(job, model, provenance, data, reading, by) if labelled else None
    with as_dataset(
        data,
        encoding_json=provenance.encoding,
        feature_names=model.feature_names,
        levels=model.levels,
        need_target=labelled,
        scratch_near=near if near and not is_web(near) else f"{tempfile.gettempdir()}/elor",
        job=job,
        drops_missing=learning and provenance.missing == "drop",
        **reading,
    ) as path:
        dataset = open_dataset(path)
        if in_table:
            dataset = with_others(dataset, in_table.read(dataset))
        layout = noticing_unseen(replace(dataset.layout, drop_missing=False), terms, refuse)
        yield replace(dataset, layout=noticing_crossed(layout, model))


def _check_cuts(dataset: Dataset, provenance: Provenance) -> None:
    """A store has only the levels, whose names need not show where the target was cut."""
    own, wanted = (
        ((encoding or {}).get("target") or {}).get("cuts")
        for encoding in (dataset.encoding, provenance.encoding)
    )
    if own and wanted and list(own) != list(wanted) and dataset.names.get("y", "y") == "y":
        raise ElorError(
            f"The target of {dataset.path} was cut at {listing(own, 20)}, and the model's at "
            f"{listing(wanted, 20)}, so their levels differ. Give the table file itself in place "
            "of the store: it is then cut as the model's was."
        )


def _same_dummies(one: Column, other: Column | None) -> bool:
    return other is not None and (one.categories, one.pooled) == (other.categories, other.pooled)


def _matched(dataset: Dataset, model: Model, provenance: Provenance) -> Dataset:
    encoding = Encoding.from_json(provenance.encoding) if provenance.encoding else None
    if encoding and dataset.coded_columns:
        # The model's own dummies are in X, if it was fitted on this store. Codes serve any other.
        own = {column.name: column for column in Encoding.from_json(dataset.encoding or {}).inputs}
        needed = {fold(c.name) for c in encoding.inputs if not _same_dummies(c, own.get(c.name))}
        dataset = with_codes(dataset, [n for n in dataset.coded_columns if fold(n) in needed])
    wanted, layout = model.feature_names, dataset.layout
    nullable, width = layout.nullable, dataset.shape[1]
    if encoding and dataset.encoding:
        convert = alignment(encoding, Encoding.from_json(dataset.encoding))
    else:
        names = layout.feature_names if provenance.named and dataset.named else None
        convert = conversion(wanted, encoding, names, width, dataset.path)
        if convert is None and width != len(wanted):
            raise ElorError(
                f"{dataset.path} has {width} features, but the model was fitted on "
                f"{len(wanted)}. Use data with the same columns."
            )
    if dataset.marks_missing or (convert and (dataset.encoding or nullable is not None)):
        nullable = np.ones(len(wanted), bool)
    elif encoding and nullable is None and not dataset.encoding:
        nullable = encoding.nullable
    if provenance.missing == "error":
        nullable = None
    matched = Layout(wanted, nullable, coded_levels=layout.coded_levels, convert=convert)
    return replace(dataset, layout=matched)
