"""Dates as people write them, read as microseconds since 1970-01-01 UTC."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elor_dask.tables.parsing.numbers import matches
from elor_dask.tables.parsing.profile import Seen

_MONTHS = pa.array("jan feb mar apr may jun jul aug sep oct nov dec".split())  # noqa: SIM905
_NAME = (
    r"(?P<name>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
# JavaScript and Java follow an offset with the zone's name in brackets.
_OFFSET = r"(?P<sign>[-+])(?P<zh>\d\d?):?(?P<zm>\d\d)?(?: ?[(\[].*[)\]])?"
_ZONE = r"(?P<zone>[a-z]{1,4}t|mes?z|msk|wib|[a-z]+/[a-z_/]+)"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    rf" ?(?P<half>[ap]m)? ?(?:z|(?:utc|gmt)? ?(?:{_OFFSET})?|{_ZONE}))?"
)
# Hours ahead of UTC. The American names are those of RFC 2822. IST, BST and AST have several uses.
_ZONES = {"": 0, "ut": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2}
_ZONES |= {"eet": 2, "eest": 3, "msk": 3, "jst": 9, "kst": 9, "aest": 10, "aedt": 11}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
# `first` and `other` are the day and the month, in an order that the column must settle.
_FORMS = [
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<first>\d\d?)[-/.](?P<other>\d\d?)[-/.](?P<year>\d{4})",
    r"(?P<first>\d\d?)/(?P<other>\d\d?)/(?P<year>\d\d)",
    r"(?P<first>\d\d)\.(?P<other>\d\d)\.(?P<year>\d\d)",
    rf"(?P<day>\d\d?)[-. ]*{_NAME}[-, ]*{_YEAR}",
    rf"{_NAME} (?P<day>\d\d?),? (?P<year>\d{{4}})",
]


@dataclass(frozen=True)
class Dates:
    """Some trimmed texts as instants, read day first and month first. NaN where that is no date."""

    instants: dict[str, np.ndarray]
    short_year: np.ndarray
    unknown_zone: np.ndarray
    has_offset: np.ndarray

    @classmethod
    def read(cls, texts: pa.Array, order: str | None) -> "Dates":
        instants = {
            key: np.full(len(texts), np.nan) for key in ([order] if order else ["dmy", "mdy"])
        }
        short_year, unknown_zone, has_offset = np.zeros((3, len(texts)), bool)
        left = np.flatnonzero(matches(texts, r"\d[-/.]\d\d?[-/.]\d|(?i:[a-z]{3}[-., ]*\d\d?)"))
        for form in _FORMS:
            if not left.size:
                break
            parts = pc.extract_regex(pc.ascii_lower(texts.take(left)), f"^{_WEEKDAY}{form}{_TIME}$")
            found = parts.is_valid().to_numpy(zero_copy_only=False)
            rows, left, parts = left[found], left[~found], parts.drop_null()
            if rows.size:
                short_year[rows] = pc.binary_length(parts.field("year")).to_numpy() == 2
                unknown_zone[rows] = np.isnan(_zone_hours(parts))
                has_offset[rows] = _minutes_ahead(parts) != 0
                for key, values in instants.items():
                    values[rows] = _instants(parts, key, short_year[rows])
        return cls(instants, short_year, unknown_zone, has_offset)

    @property
    def mask(self) -> np.ndarray:
        return np.logical_or.reduce([~np.isnan(instants) for instants in self.instants.values()])

    def findings(self) -> dict[Seen, np.ndarray]:
        """Which texts show each thing that a profile notes about dates."""
        found = {Seen.SHORT_YEAR: self.short_year & self.mask, Seen.UNKNOWN_ZONE: self.unknown_zone}
        found[Seen.OFFSET] = self.has_offset
        if len(self.instants) == 2:
            dmy, mdy = ~np.isnan(self.instants["dmy"]), ~np.isnan(self.instants["mdy"])
            found[Seen.DAY_FIRST], found[Seen.MONTH_FIRST] = dmy & ~mdy, mdy & ~dmy
            found[Seen.UNCLEAR_DATE] = dmy & mdy & (self.instants["dmy"] != self.instants["mdy"])
        return found


def _zone_hours(parts: pa.StructArray) -> np.ndarray:
    """NaN for a name that is not known."""
    known = pc.index_in(parts.field("zone"), pa.array(list(_ZONES)))
    return pa.array(list(_ZONES.values())).take(known).to_numpy(zero_copy_only=False)


def _number(parts: pa.StructArray, name: str) -> np.ndarray:
    texts = parts.field(name)
    return pc.if_else(pc.equal(texts, ""), "0", texts).cast(pa.float64()).to_numpy()


def _equals(parts: pa.StructArray, name: str, text: str) -> np.ndarray:
    return pc.equal(parts.field(name), text).to_numpy(zero_copy_only=False)


def _minutes_ahead(parts: pa.StructArray) -> np.ndarray:
    """Of UTC, by an offset or a zone's name."""
    offset = _number(parts, "zh") * 60 + _number(parts, "zm")
    sign = np.where(_equals(parts, "sign", "-"), -1, 1)
    return sign * offset + 60 * np.nan_to_num(_zone_hours(parts))


def _instants(parts: pa.StructArray, order: str, short_year: np.ndarray) -> np.ndarray:
    number, equals = partial(_number, parts), partial(_equals, parts)
    fields = {field.name for field in parts.type}
    if "first" in fields:
        day, month = (number(name) for name in ("first", "other")[:: 1 if order == "dmy" else -1])
    elif "name" in fields:
        day, month = number("day"), pc.index_in(parts.field("name"), _MONTHS).to_numpy() + 1
    else:
        day, month = number("day"), number("month")
    year = number("year")
    year = np.where(short_year, year + np.where(year < 69, 2000, 1900), year)  # as POSIX does
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    ends = months, months + np.timedelta64(1, "M")
    first, following = (end.astype("datetime64[D]").astype(np.int64) for end in ends)
    hour, minute, second = number("hour"), number("minute"), number("second")
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    valid &= (hour <= np.where(equals("half", ""), 24, 12)) & (minute < 60) & (second < 61)
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "pm"))
    zone = _minutes_ahead(parts)
    minutes = ((first + day - 1) * 1440 + hour * 60 + minute - zone).astype(np.int64)
    microseconds = minutes * 60_000_000 + np.round(second * 1e6).astype(np.int64)
    return np.where(valid, microseconds, np.nan)
