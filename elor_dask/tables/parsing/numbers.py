"""Numbers as people write them: either decimal mark, thousands marks, signs and units."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elor_dask.tables.parsing.profile import Seen

UNITS = ("%", "$", "\u20ac", "\u00a3", "\u00a5")

LIKE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
LEADING_ZEROS = r"^0\d+$"

# Not NFKC, which would also turn 10 squared into 102.
_TO_ASCII = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys(map(ord, "\u00a0\u2009\u202f\u3000"), ord(" ")),
    **dict.fromkeys(map(ord, "\u2212\u2013"), ord("-")),
    0x2019: ord("'"),
}
_CURRENCY = "[" + "".join(UNITS[1:]) + "]"
_UNDECORATE = [
    (r"^\(([^-+].*)\)$", r"-\1"),
    (r"^([^-+].*\d) ?-$", r"-\1"),
    (rf"^([-+]?){_CURRENCY} ?", r"\1"),
    (rf" ?({_CURRENCY}|%)$", ""),
]


def _grammar(decimal: str, thousands: str) -> str:
    point, mark = re.escape(decimal), re.escape(thousands)
    groups = [rf"[1-9]\d{{0,2}}(?:{m}\d{{3}})+" for m in (mark, " ", "'")]
    if thousands == ",":
        groups.append(r"[1-9]\d?(?:,\d\d)+,\d{3}")  # lakhs and crores
    whole = "|".join([r"\d+", *groups])
    return rf"^[-+]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?$"


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(texts, pattern)
    return pc.fill_null(found, False).to_numpy(zero_copy_only=False)


def text_bytes(texts: pa.Array) -> np.ndarray:
    """The bytes of all the strings, for quick checks that spare a pass of a regular expression."""
    _, offsets, data = texts.buffers()
    if data is None or not len(texts):
        return np.empty(0, np.uint8)
    ends = np.frombuffer(offsets, np.int32, texts.offset + len(texts) + 1)
    return np.frombuffer(data, np.uint8)[ends[texts.offset] : ends[-1]]


def in_ascii(texts: pa.Array) -> pa.Array:
    """Replace typographic and full-width signs and digits with their ASCII forms."""
    if text_bytes(texts).max(initial=0) < 128:
        return texts
    odd = matches(texts, r"[^\x00-\x7f]") & matches(texts, r"\p{Nd}")
    plain = [text.translate(_TO_ASCII) for text in texts.filter(odd).to_pylist()]
    return pc.replace_with_mask(texts, pa.array(odd), pa.array(plain, pa.string()))


@dataclass(frozen=True)
class Numbers:
    """Which of some trimmed texts are numbers, and what they show of the way they are written."""

    bare: pa.Array  # without units, and with (12) and 12- written as -12
    valid: dict[str, np.ndarray]  # by decimal mark
    units: dict[str, np.ndarray]

    @classmethod
    def read(cls, texts: pa.Array, decimal: str | None) -> "Numbers":
        bare, units = texts, {}
        if matches(texts, rf"{_CURRENCY}|[%(]|-$").any():
            units = {unit: matches(texts, re.escape(unit)) for unit in UNITS}
            for pattern, replacement in _UNDECORATE:
                bare = pc.replace_substring_regex(bare, pattern, replacement)
        infinite = matches(bare, r"(?i)^[-+]?inf(inity)?$")
        valid = {mark: matches(bare, _GRAMMARS[mark]) | infinite for mark in decimal or ".,"}
        return cls(bare, valid, units)

    @property
    def mask(self) -> np.ndarray:
        return np.logical_or.reduce(list(self.valid.values()))

    def findings(self) -> dict[str, np.ndarray]:
        """Which texts show each thing that a profile notes about numbers."""
        mask = self.mask
        found = {unit: has & mask for unit, has in self.units.items()}
        found[Seen.BARE] = mask & ~np.logical_or.reduce([np.zeros_like(mask), *self.units.values()])
        found[Seen.ZEROS] = matches(self.bare, LEADING_ZEROS)
        if len(self.valid) == 2:
            point, comma = self.valid["."], self.valid[","]
            found[Seen.POINT], found[Seen.COMMA] = point & ~comma, comma & ~point
            if (either := point & comma).any():
                found[Seen.UNCLEAR_POINT] = either & matches(self.bare, r"\.")
                found[Seen.UNCLEAR_COMMA] = either & matches(self.bare, ",")
        return found

    def values(self, decimal: str) -> np.ndarray:
        """NaN for the texts that are not numbers under this decimal mark."""
        valid = self.valid[decimal]
        digits = self.bare.filter(valid)
        present = text_bytes(digits)
        for mark in " '" + ("," if decimal == "." else "."):
            if (present == ord(mark)).any():
                digits = pc.replace_substring(digits, mark, "")
        if decimal == ",":
            digits = pc.replace_substring(digits, ",", ".")
        values = np.full(len(valid), np.nan)
        values[valid] = digits.cast(pa.float64()).to_numpy()
        if "%" in self.units:
            values[self.units["%"]] /= 100
        return values
