"""Cells of text or of tags as bags of hashed tokens.

A `separator` lies between tags. An empty one stands for text, whose tokens are its words and its
pairs of adjacent words. Saved models depend on every detail here.
"""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
from scipy import sparse

from elor_dask.core.sparse_rows import HASHED_COLUMNS
from elor_dask.tables.parsing.cells import labels_and_codes

MOST_NAMED = 50_000  # tokens whose spelling is kept, to say what is behind a coefficient
_TEXTS_READ = 20_000  # of a batch, to find its common words
_ASCII_WORD = re.compile(r"\w+|[!?]")
_JOINERS = "\u200c\u200d"  # shape the letters inside Persian and Indic words


@cache
def _any_word() -> re.Pattern[str]:
    """A word goes on through combining marks, such as Hindi's vowels, which `\\w` leaves out."""
    marks = ""
    every = map(chr, range(sys.maxunicode + 1))
    for category, run in groupby(every, unicodedata.category):
        if category.startswith("M"):
            own = list(run)
            marks += f"{own[0]}-{own[-1]}"
    return re.compile(rf"\w[\w{marks}{_JOINERS}]*|[!?]")


def tokens_of(cell: str, separator: str) -> list[str]:
    """An accent is the same whether or not it is a character of its own."""
    if separator:
        tags = (unicodedata.normalize("NFC", tag.strip()) for tag in cell.split(separator))
        return list(filter(None, tags))
    word = _ASCII_WORD if cell.isascii() else _any_word()
    words = word.findall(unicodedata.normalize("NFC", cell.lower()))
    return [*words, *map(" ".join, pairwise(words))]


def hashed(rows: Iterable[Iterable[str]]) -> sparse.csr_array:
    """1 where a row has a token of the column. There must be at least one row."""
    from sklearn.feature_extraction import FeatureHasher  # slow to import

    hasher = FeatureHasher(HASHED_COLUMNS, input_type="string", alternate_sign=False, dtype="f4")
    bag = sparse.csr_array(hasher.transform(map(str.lower, tokens) for tokens in rows))
    bag.data[:] = 1
    return bag


def columns_of(tokens: Sequence[str]) -> np.ndarray:
    return hashed([*([token] for token in tokens), []]).indices


def bag_of(prepared: pa.Array, separator: str) -> sparse.csr_array:
    """Each distinct cell is split once. A missing one has no tokens."""
    labels, codes = labels_and_codes(prepared)
    used, codes = np.unique(codes, return_inverse=True)
    cells = [*labels.take(used[used < len(labels)]).to_pylist(), ""]
    return hashed(tokens_of(cell or "", separator) for cell in cells)[codes]


def count_tokens(cells: pa.Array, counts: np.ndarray, separator: str) -> Counter[str]:
    """About how many rows have each common token, from distinct cells and their `counts`."""
    step, found = 1 if separator else -(-len(cells) // _TEXTS_READ), Counter[str]()
    chosen = np.arange(0, len(cells), max(1, step))
    for cell, count in zip(cells.take(chosen).to_pylist(), counts[chosen].tolist(), strict=True):
        tokens = set(tokens_of(cell, separator))
        found.update(tokens if count * step == 1 else dict.fromkeys(tokens, count * step))
    return commonest(found, 4 * MOST_NAMED)


def commonest(counts: Counter[str], most: int) -> Counter[str]:
    """In order, with ties in that of the alphabet."""
    return Counter(dict(sorted(sorted(counts.items()), key=lambda item: -item[1])[:most]))
