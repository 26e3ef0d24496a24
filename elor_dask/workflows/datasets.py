"""Open the DATA of a command, be it a store or a table, and match it to a model."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError, listing
from elor_dask.estimators.base import OrdinalEstimator
from elor_dask.execution.rows import Layout
from elor_dask.models.model import Model
from elor_dask.store.dataset import Dataset, open_dataset
from elor_dask.store.model import Origin, read_model
from elor_dask.store.reading import Location
from elor_dask.tables.encoding import Encoding
from elor_dask.workflows.table_input import align, as_dataset, is_table


def model_from(model: Any) -> tuple[Model, Origin]:
    """From a fitted estimator or the path of a model store."""
    if isinstance(model, OrdinalEstimator):
        return model._model, model._origin
    return read_model(model)


def refuse_table_options(data: Location, options: dict[str, Any]) -> None:
    if options:
        raise ElorError(
            f"{data} is not a table file, so {listing(options)} cannot apply to it. "
            "Give those options when the table is ingested."
        )


@contextmanager
def dataset_for(
    model: Model,
    origin: Origin,
    data: Any,
    *,
    labelled: bool,
    near: Location | None = None,
    reading: dict[str, Any],
) -> Iterator[Dataset]:
    """The data in the model's features. A table passes through a temporary store beside `near`."""
    if not is_table(data):
        dataset = open_dataset(data)
        refuse_table_options(data, reading)
        yield _matched(dataset, model, origin)
        return
    with (
        as_dataset(
            data,
            encoding_json=origin.encoding,
            feature_names=model.feature_names,
            levels=model.levels,
            need_target=labelled,
            scratch_near=near or f"{tempfile.gettempdir()}/elor",
            **reading,
        ) as path,
    ):
        dataset = open_dataset(path)
        yield replace(dataset, layout=replace(dataset.layout, drop_missing=False))


def _matched(dataset: Dataset, model: Model, origin: Origin) -> Dataset:
    wanted, layout = model.feature_names, dataset.layout
    nullable, convert = layout.nullable, None
    if origin.encoding and dataset.encoding:
        if convert := align(origin.encoding, dataset.encoding):
            nullable = np.ones(len(wanted), bool)
    elif origin.named and dataset.named and layout.feature_names != wanted:
        position = {name: index for index, name in enumerate(layout.feature_names)}
        if missing := [name for name in wanted if name not in position]:
            raise ElorError(
                f"{dataset.path} lacks the feature {listing(missing)}, which the model needs. "
                "Use data with the columns that the model was fitted on."
            )
        columns = [position[name] for name in wanted]
        nullable = None if nullable is None else nullable[columns]
        convert = partial(np.take, indices=columns, axis=1)
    elif dataset.shape[1] != len(wanted):
        raise ElorError(
            f"{dataset.path} has {dataset.shape[1]} features, but the model was fitted on "
            f"{len(wanted)}. Use data with the same columns."
        )
    if origin.encoding:
        encoding = Encoding.from_json(origin.encoding)
        if encoding.missing == "error":
            nullable = None
        elif not dataset.encoding:
            nullable = encoding.nullable
    matched = Layout(wanted, nullable, coded_levels=layout.coded_levels, convert=convert)
    return replace(dataset, layout=matched)
