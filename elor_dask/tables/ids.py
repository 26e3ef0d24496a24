"""The labels of a column of ids. There may be millions, so they stay in one Arrow array."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MAX_IDS = 2_000_000  # their codes are exact in float32
MAX_ID_BYTES = 100  # on average; longer texts in such numbers would fill a worker
TEXT = pa.large_string()


def spelled(texts: pa.Array) -> pa.Array:
    """Ids match as they are written, except that 7.0 is 7, since exports turn one into another."""
    texts = texts.cast(TEXT)
    if not pc.any(pc.match_substring(texts, ".0")).as_py():
        return texts
    return pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")


@dataclass(frozen=True, eq=False)
class IdLabels(Sequence[str]):
    """Distinct labels, in the order of their codes. It pickles as Arrow's buffers."""

    texts: pa.Array

    @classmethod
    def of(cls, labels: Sequence[str] | np.ndarray) -> "IdLabels":
        return labels if isinstance(labels, IdLabels) else cls(pa.array(labels, TEXT))

    @classmethod
    def among(cls, cells: pa.Array) -> "IdLabels":
        """The distinct ids: whole numbers by value, and then any others by their characters."""
        texts = spelled(cells).unique()
        digits = pc.ascii_is_decimal(texts)
        length = pc.if_else(digits, pc.binary_length(texts), np.iinfo(np.int64).max)
        keys = pa.table({"length": length, "text": texts})
        return cls(texts.take(pc.sort_indices(keys, [(k, "ascending") for k in keys.column_names])))

    def find(self, labels: pa.Array) -> np.ndarray:
        """The code of each label, or -1."""
        labels = spelled(labels)
        if len(labels) >= len(self):
            return pc.fill_null(pc.index_in(labels, self.texts), -1).to_numpy()
        # Building a hash table costs more than searching one, so build it of the shorter list.
        wanted = labels.dictionary_encode()
        places = pc.index_in(self.texts, wanted.dictionary)
        codes = np.full(len(wanted.dictionary), -1, np.int32)
        codes[places.drop_null().to_numpy()] = pc.indices_nonzero(places.is_valid()).to_numpy()
        return codes[wanted.indices.to_numpy()]

    def finder(self) -> Callable[[str], int]:
        """`find` for one label at a time. It sorts the ids once, where `find` reads them all."""
        order = pc.sort_indices(self.texts).to_numpy().astype(np.int32)

        def find(label: str) -> int:
            if ".0" in label:
                label = spelled(pa.array([label]))[0].as_py()
            at = bisect_left(order, label, key=self.__getitem__)
            return int(order[at]) if at < len(order) and self[order[at]] == label else -1

        return find

    def lowered_among(self, spellings: frozenset[str]) -> frozenset[str]:
        """Those of the spellings that are some id in lower case."""
        longest = max(map(len, spellings))
        short = self.texts.filter(pc.less_equal(pc.utf8_length(self.texts), longest))
        lower = pc.utf8_lower(short)
        return frozenset(lower.filter(pc.is_in(lower, pa.array(spellings, TEXT))).to_pylist())

    def followed_by(self, labels: Sequence[str]) -> "IdLabels":
        return IdLabels(pa.concat_arrays([self.texts, pa.array(labels, TEXT)])) if labels else self

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: Any) -> Any:
        found = self.texts[index]
        return tuple(found.to_pylist()) if isinstance(index, slice) else found.as_py()

    def __iter__(self) -> Iterator[str]:
        return iter(self.__array__())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.texts.to_numpy(zero_copy_only=False), dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdLabels) and self.texts.equals(other.texts)

    def __hash__(self) -> int:
        return len(self)

    @cached_property
    def _digest(self) -> str:
        return sha256("\0".join(self).encode()).hexdigest()

    def __dask_tokenize__(self) -> str:
        return self._digest
