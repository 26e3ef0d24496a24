"""The codes of categories that a dataset holds beside X, and the labels of its ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.execution.blocks import Block
from elor_dask.execution.decoding import Stored, decoded, dimensions_of, read_rows
from elor_dask.store.reading import Location, open_array, open_group
from elor_dask.store.writing import Draft, write_rows

Record = dict[str, Any]  # of one column, as in an encoding
_LABELS_A_CHUNK = 2**17


def _key(record: Record) -> str:
    """The spellings of a bag's tokens are kept as ids are."""
    return "tokens" if "tokens" in record else "ids"


def put_labels(draft: Draft, *groups: Sequence[Record]) -> list[list[Record]]:
    """Move the columns' ids to the array `code_label`. Each record then says where its own lie."""
    labels: list[str] = []

    def moved(record: Record) -> Record:
        if not (own := record.get(key := _key(record))):
            return record
        labels.extend(own)
        return record | {key: {"start": len(labels) - len(own), "stop": len(labels)}}

    records = [list(map(moved, group)) for group in groups]
    if labels:
        array = draft.create("code_label", (len(labels),), str, min(len(labels), _LABELS_A_CHUNK))
        write_rows(array, 0, np.array(labels, object))
        draft.header["n_code_labels"] = len(labels)
    return records


def with_labels(path: Location, header: dict[str, Any], record: Record) -> Record:
    """The record as it was before `put_labels`."""
    if not isinstance(span := record.get(_key(record)), dict):
        return record
    array = open_array(path, open_group(path), "code_label")
    if array.shape != (header["n_code_labels"],):
        raise _changed(path)
    return record | {_key(record): read_rows(array, span["start"], span["stop"]).tolist()}


def open_codes(path: Location, n_rows: int, names: Sequence[str]) -> Stored:
    group = open_group(path)
    stored = open_array(path, group, "code")
    codes = decoded(stored, dimensions_of(stored)[0] != "row")
    coordinate = open_array(path, group, "coded_column")
    found = read_rows(coordinate, 0, coordinate.shape[0]).tolist() if coordinate.ndim else []
    if codes.shape != (n_rows, len(names)) or found != list(names):
        raise _changed(path)
    return codes


def _changed(path: Location) -> ElorError:
    return ElorError(
        f"The codes or ids of {path} were cut or reordered after it was written. Use the original "
        "store, or ingest the table again."
    )


@dataclass(frozen=True)
class BlockWithCodes:
    """Reads a block whose features are the `picks` among the columns of X and then the codes."""

    inner: Any  # reads the block's rows of the store's other arrays
    codes: Stored
    picks: np.ndarray

    @property
    def arrays(self) -> dict[str, Any]:
        """Those that a worker must be able to read."""
        return {**self.inner.arrays, "code": self.codes}

    def __dask_tokenize__(self) -> Any:
        return self.inner.__dask_tokenize__(), self.picks.tolist()

    def __call__(self) -> Block:
        block: Block = self.inner()
        codes = read_rows(self.codes, block.start, block.start + len(block.X))
        width = block.X.shape[1]
        X, own = np.empty((len(codes), len(self.picks)), block.X.dtype), self.picks < width
        X[:, own], X[:, ~own] = block.X[:, self.picks[own]], codes[:, self.picks[~own] - width]
        return replace(block, X=X)
