"""Read a dataset store with the codes that it holds beside X, in place of pooled dummies."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.store.codes import open_codes, with_labels
from elor_dask.store.dataset import Dataset
from elor_dask.tables.encoding import Column, Encoding
from elor_dask.tables.options import DEFAULT_MAX_CATEGORIES, EncodingOptions


def ids_among(dataset: Dataset, used: Sequence[str], options: EncodingOptions) -> set[str]:
    """Those of a formula's columns that would be ids if it were fitted on the table itself."""
    in_X = {column["name"] for column in dataset.header["encoding"]["columns"]}
    held = {c["name"]: c.get("separator") for c in dataset.header["codes"]["columns"]}
    for name in used:
        if (wanted := options.bags.get(name)) != held.get(name):
            raise _split_otherwise(dataset, name, wanted)
    if lacking := [name for name in used if name not in (*in_X, *options.shrunken)]:
        raise ElorError(
            f"{dataset.path} holds {lacking[0]!r} as ids, which have no dummies. Use it only in "
            "re(), s() or te(), or leave it out of the formula."
        )
    codes = dataset.header["codes"]
    many = {
        column["name"]
        for column in codes["columns"]
        if "ids" in column
        and column["ids"]["stop"] - column["ids"]["start"] > DEFAULT_MAX_CATEGORIES
        and not codes["pooled_on_request"]
    }
    return {name for name in options.shrunken if name in (*options.ids, *many) or name not in in_X}


def _split_otherwise(dataset: Dataset, name: str, separator: str | None) -> ElorError:
    option = f"--tags {name}={separator}" if separator else f"--text {name}"
    return ElorError(
        f"{dataset.path} does not hold {name!r} in the way that the formula needs. Fit on the "
        "table itself, or ingest it "
        + ("without --text and --tags." if separator is None else f"with {option}.")
    )


def with_codes(dataset: Dataset, names: Collection[str]) -> Dataset:
    """The dataset as if X held one feature of codes for each of these columns that has codes."""
    held = dataset.coded_columns
    if set(held).isdisjoint(names) or not dataset.encoding:
        return dataset
    encoding, beside = Encoding.from_json(dataset.encoding), dataset.header["codes"]
    spans = zip(encoding.inputs, encoding.spans, strict=True)
    sources = {column.name: (column, range(span.start, span.stop)) for column, span in spans}
    for feature, record in enumerate(beside["columns"], encoding.n_features):
        if record["name"] in names:
            column = Column.from_json(with_labels(dataset.path, dataset.header, record))
            sources[column.name] = column, range(feature, feature + 1)
    chosen = [sources[name] for name in dataset.table_columns if name in sources]
    joined = replace(encoding, inputs=tuple(column for column, _ in chosen))
    picks = np.array([feature for _, features in chosen for feature in features])
    nullable = joined.nullable if joined.nullable.any() else None
    return replace(
        dataset,
        layout=replace(
            dataset.layout, feature_names=tuple(joined.feature_names), nullable=nullable
        ),
        header=dataset.header | {"encoding": joined.to_json()},
        codes=(open_codes(dataset.path, dataset.shape[0], held), picks),
        bags={at: column.name for at, column in joined.bags.items()},
    )
