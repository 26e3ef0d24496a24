"""Which strings a graph may take for a label, and which for one that training lacked.

Python matches a label whatever its padding, letter case or form of accents. ONNX can only look a
string up, or match it to a pattern. So the usual spellings go into a table, and patterns catch
every other string that Python might know. Such a row is refused, and never taken as unseen.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elor_dask.tables.encoding import UNKNOWN, Column
from elor_dask.tables.ids import IdLabels
from elor_dask.tables.parsing.cells import labels_and_codes, prepare
from elor_dask.tables.parsing.numbers import matches
from elor_dask.tables.parsing.text import MISSING, fold, loose

# The patterns are in the syntax of RE2, as ONNX requires.
_SPACE = r"[\pZ\x00\t-\r\x1c-\x1f\x85]"
_PADDED = rf"{_SPACE}.*|.*{_SPACE}"
_MORE_ZEROS = r"-?\d+\.00+"
# Whatever may be read as a number, but for a plain whole one, which the table would hold.
_NUMBER = r"(?i:\PL*[^\pL\d]\PL*|0\d+|\PL+e\PL+|\PL*inf(?:inity)?\PL*)"
# The label that Python makes of a boolean, a time or an extreme number, and how else programs write
# such a value. Python would be given the value itself, and would know it.
_TYPED = {
    "true|false": "(?i:true|false)",
    r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?": r"\d{4}-\d\d-\d\d(?:T.*| 00:00:00| \d\d:\d\d:\d\d.+)",
    r"-?(0\.000\d+|\d{16,})": r"-?\d(?:\.\d+)?[eE][-+]\d+",
}
_PIECES = {" ": f"{_SPACE}+", "'": r"['\x{2019}]", "-": r"[-\x{2212}\x{2013}]"}
_LONGEST_PATTERN = 20_000  # characters; RE2 refuses a pattern that needs over 8 MB
_DECOMPOSED_BELOW = 0x30000  # no later character has another form


def known_spellings(column: Column) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Some strings, the slot of each, and whether each means "missing", all as Python reads it."""
    codes = [np.format_float_positional(x, trim="-") for x in sorted(column.missing_values)]
    usual = [*sorted(MISSING), "NaN", "NaT", *column.na, *codes]
    if isinstance(column.categories, IdLabels):
        exact = column.categories.texts.cast(pa.string())
    else:
        usual, exact = [*usual, *column.categories], pa.array(column.pooled, pa.string())
    cases = [case(text) for text in usual for case in (str, str.lower, str.upper, str.capitalize)]
    texts = pa.concat_arrays([exact, pa.array(cases)])
    # A missing cell makes a frame's whole numbers floats, which are then written as in 7.0.
    floats = pc.binary_join_element_wise(texts.filter(matches(texts, r"^-?\d+$")), "0", ".")
    texts = pa.concat_arrays([texts, floats]).unique()
    labels, places = labels_and_codes(prepare(column.name, texts, column.rules)[0])
    slots = np.append(column.slots(labels), column.missing_slot)[places]
    absent = places == len(labels)
    known = absent | (slots != UNKNOWN)
    return texts.filter(known).to_pylist(), slots[known], absent[known]


def doubtful_spellings(column: Column) -> Iterator[str]:
    """Patterns that together match any string that Python may read as a label, or as missing.

    A pooled label needs none, since it has the slot of an unseen one.
    """
    labels = {*map(fold, column.na), *MISSING}
    others = [_NUMBER] if column.missing_values else []
    if isinstance(column.categories, IdLabels):
        texts = column.categories.texts
        others += [_PADDED, _MORE_ZEROS]
    else:
        texts = pa.array(column.categories, pa.string())
        labels |= set(map(loose, column.categories))
    others += [other for own, other in _TYPED.items() if matches(texts, f"^({own})$").any()]
    if column.na or not column.has_ids:
        others.append(_unstable())
    choices: list[list[str]] = [[]]
    size = 0
    for pattern in map(_however_spaced, sorted(labels)):
        if (size := size + len(pattern)) > _LONGEST_PATTERN:
            choices, size = [*choices, []], len(pattern)
        choices[-1].append(pattern)
    for some in choices:
        padded = rf"{_SPACE}*(?:{'|'.join(some)})(?:\.0*)?{_SPACE}*"
        yield "(?s)" + "|".join([f"(?i:{padded})", *others])
        others = []


def _however_spaced(label: str) -> str:
    def piece(text: str) -> str:
        if len(text) > 1:
            return r"[s\xdf]+"  # the German sharp s folds to ss
        return text if text.isalnum() else _PIECES.get(text, _escaped(ord(text)))

    return "".join(map(piece, re.findall("ss+|.", label, re.DOTALL)))


@cache
def _unstable() -> str:
    """Matches text that folding may change in more than its letter case, spaces and sharp s."""
    changed, accents = {*range(0x1161, 0x11C3)}, set()  # Korean letters, which join the one before
    for code in range(0x80, _DECOMPOSED_BELOW):
        character = chr(code)
        parts = unicodedata.decomposition(character).split()
        if len(parts) == 2 and not parts[0].startswith("<"):
            changed.add(int(parts[1], 16))  # it too may join the one before
        if unicodedata.combining(character):
            accents.add(code)  # two in a row may change places
        if not (character.isspace() or character in "\xdf\u1e9e") and (
            len(character.casefold()) > 1 or not unicodedata.is_normalized("NFKC", character)
        ):
            changed.add(code)
    return rf".*(?:{_any_of({*changed, 0, 0x200B, 0xFEFF})}|{_any_of(accents)}{{2}}).*"


def _any_of(codes: Iterable[int]) -> str:
    runs = (list(run) for _, run in groupby(enumerate(sorted(codes)), lambda at: at[1] - at[0]))
    return "[" + "".join(f"{_escaped(run[0][1])}-{_escaped(run[-1][1])}" for run in runs) + "]"


def _escaped(code: int) -> str:
    return rf"\x{{{code:x}}}"
