"""A store's columns were encoded when it was written, whatever an estimator now asks for."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from elor_dask.core.errors import warn
from elor_dask.core.variables import NUMBER
from elor_dask.store.dataset import Dataset
from elor_dask.tables.encoding import REFERENCE, Column, Encoding
from elor_dask.tables.parsing.text import fold
from elor_dask.tables.readers.options import as_texts


def warn_of_unused_arguments(data: Any, dataset: Dataset, arguments: dict[str, Any]) -> None:
    if unused := [f"{name}={arguments[name]!r}" for name in _unused(dataset, arguments)]:
        warn(
            f"The estimator's {' and '.join(unused)} had no effect: the columns of {data} were "
            "encoded otherwise when it was written. Give that option to ingest, or fit on the "
            "table itself."
        )


def _unused(dataset: Dataset, arguments: dict[str, Any]) -> Iterator[str]:
    """The column arguments that are not at their defaults, and that the store does not follow."""
    encoding = Encoding.from_json(dataset.encoding) if dataset.encoding else None
    policy = encoding.missing if encoding else "drop" if dataset.layout.drop_missing else None
    # Somebody else's store has had no policy applied, and takes the estimator's.
    if dataset.header and arguments.get("missing") not in (None, "impute", policy):
        yield "missing"
    columns = {fold(column.name): column for column in encoding.inputs} if encoding else {}
    if not encoding:
        columns = {fold(name): Column(name, NUMBER) for name in dataset.layout.feature_names}
    most = arguments.get("max_categories")
    if most and not all(_is_capped(column, most) for column in columns.values()):
        yield "max_categories"
    references = {fold(str(name)): str(x) for name, x in (arguments.get("reference") or {}).items()}
    if not all(_has_reference(columns.get(name), label) for name, label in references.items()):
        yield "reference"
    named = [columns.get(fold(name)) for name in as_texts(arguments.get("categorical"))]
    if any(column is None or column.continuous for column in named):
        yield "categorical"


def _is_capped(column: Column, most: int) -> bool:
    if column.pooled:
        return len(column.categories) + 1 == most
    return column.has_ids or len(column.categories) <= most


def _has_reference(column: Column | None, label: str) -> bool:
    if column is None or column.continuous:
        return False
    return bool(column.slots(pa.array([label]))[0] == REFERENCE)
