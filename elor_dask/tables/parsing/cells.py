"""One batch of one column: mark what is missing, convert what is plain, and note what was seen.

A prepared column is float64, a timestamp, all null, or a dictionary of text. Text stays text until
the whole column has been seen, wherever the batch alone cannot say what it means.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elor_dask.core.errors import ElorError
from elor_dask.tables.parsing.dates import Dates
from elor_dask.tables.parsing.id_signs import IdSigns
from elor_dask.tables.parsing.numbers import (
    LEADING_ZEROS,
    LIKE_THOUSANDS,
    Numbers,
    in_ascii,
    matches,
    text_bytes,
)
from elor_dask.tables.parsing.profile import (
    DATE,
    MAX_DISTINCT,
    NUMBER,
    ParseRules,
    Profile,
    Seen,
)
from elor_dask.tables.parsing.text import BLANKS, MISSING, fold, plain_number

_INSTANT = pa.timestamp("us")
MICROSECONDS_PER_DAY = 86_400_000_000
_USUAL_MISSING = ("", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_OPEN_END = r"^\d+(?: ?\+| or (?:more|less|fewer))$"
_TOTALS = frozenset({"total", "totals", "total:", "grand total", "sum"})
_PROBE = 128


def prepare(name: str, cells: pa.Array, rules: ParseRules) -> tuple[pa.Array, Profile]:
    profile = Profile()
    if rules.verbatim:
        return cells, profile
    if cells.null_count == len(cells) and not pa.types.is_dictionary(cells.type):
        prepared = pa.nulls(len(cells))
    else:
        prepared = _prepare(name, as_ids(name, cells) if rules.ids else cells, rules, profile)
    if not rules.kind and prepared.type == pa.float64():
        profile.id_signs = IdSigns.of(name, prepared.to_numpy(zero_copy_only=False))
    profile.counts[Seen.ABSENT] = prepared.null_count
    profile.converted = prepared.null_count < len(prepared) and not is_text(prepared)
    return prepared, profile


def as_ids(name: str, cells: pa.Array) -> pa.Array:
    """Whole floats as integers. Those so large that neighbours may have merged are refused."""
    if not pa.types.is_floating(cells.type):
        return cells
    values = cells.to_numpy(zero_copy_only=False)
    absent, limit = np.isnan(values), 2 ** (np.finfo(values.dtype).nmant + 1)
    if (np.abs(values) >= limit).any():
        raise ElorError(
            f"Column {name!r} holds ids as {values.dtype}, which cannot tell whole numbers apart "
            f"from {limit:,} on, so different ids may have become one. Read them from their source "
            "as text or integers; in pandas, dtype 'Int64' allows for missing values."
        )
    values = np.where(absent, 0, values)
    return cells if (values % 1).any() else pa.array(values.astype(np.int64), mask=absent)


def marked_texts(name: str, cells: pa.Array, prepared: pa.Array) -> list[str]:
    """The distinct texts of the cells that `prepare` took as missing."""
    cells = cells.cast(pa.string()) if is_string(cells.type) else cells  # Arrow filters no views.
    marked = as_strings(name, cells.filter(prepared.is_null()).unique())
    return marked.drop_null().to_pylist()


def is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_text(prepared: pa.Array) -> bool:
    return bool(pa.types.is_dictionary(prepared.type))


def _prepare(name: str, cells: pa.Array, rules: ParseRules, profile: Profile) -> pa.Array:
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind):
        profile.declared, profile.ordered = True, kind.ordered
        labels = as_strings(name, cells.dictionary)
        if 0 < len(labels) <= MAX_DISTINCT:
            profile.order = tuple(label for label in labels.to_pylist() if label is not None)
        return _text(cells.indices, labels, rules, profile, frozenset({""}))
    if types.is_duration(kind):
        micro = cells.cast(pa.duration("us"), safe=False).cast(pa.int64())
        cells = pc.divide(micro.cast(pa.float64(), safe=False), 1e6)
        kind = cells.type
    if not rules.as_text:
        if types.is_decimal(kind) or (types.is_float32(kind) and rules.as_shown):
            return _numbers(cells.cast(pa.string()).cast(pa.float64()), rules, profile)
        if types.is_integer(kind) or types.is_floating(kind):
            return _numbers(cells.cast(pa.float64(), safe=False), rules, profile)
        if types.is_timestamp(kind) or types.is_date(kind):
            return _dates(cells.cast(_INSTANT, safe=False), rules, profile)
    if is_string(kind):
        cells = cells.cast(pa.string())
        if not rules.as_text and (plain := _plain(cells, rules, profile)) is not None:
            return plain
    try:
        coded = cells.dictionary_encode()
    except pa.ArrowNotImplementedError:
        raise _unusable(name, kind) from None
    return _text(coded.indices, as_strings(name, coded.dictionary), rules, profile, MISSING)


def _unusable(name: str, kind: pa.DataType) -> ElorError:
    return ElorError(
        f"Column {name!r} holds {kind}, which is not numbers, dates or text. Leave it out "
        "(--drop for a file), or split it into plain columns."
    )


def as_strings(name: str, values: pa.Array) -> pa.Array:
    """Typed values as people write them: no exponents, and no time of day after a plain date."""
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        texts = [np.format_float_positional(x, trim="-") for x in numbers]
        return pa.array(texts, pa.string(), mask=np.isnan(numbers))
    try:
        if pa.types.is_timestamp(values.type):
            texts = values.cast(_INSTANT, safe=False).cast(pa.string())
            return pc.replace_substring_regex(texts, r"( 00:00:00)?\.0+$", "")
        return values.cast(pa.string())
    except pa.ArrowException:
        raise _unusable(name, values.type) from None


def _numbers(cells: pa.Array, rules: ParseRules, profile: Profile) -> pa.Array:
    values = cells.to_numpy(zero_copy_only=False)
    absent = np.isnan(values)
    if codes := missing_codes(rules):
        absent |= np.isin(values, codes)
    profile.counts[NUMBER] = len(values) - int(absent.sum())
    profile.note(NUMBER, ~absent, cells)
    profile.note(Seen.INFINITE, np.isinf(values) & ~absent, cells)
    return pa.array(values, mask=absent) if absent.any() else cells


def missing_codes(rules: ParseRules) -> list[float]:
    """The numbers that mean "missing": -99.9 stands for -99.90, and for its nearest float32."""
    codes = [x for text in rules.na if (x := plain_number(text)) is not None]
    codes += [float(np.float32(x)) for x in codes if x % 1]
    return codes + [float(text) for text in rules.na & {"inf", "-inf"}]


def missing_instants(rules: ParseRules) -> np.ndarray:
    """The dates that mean "missing", in microseconds. A spelling that is no date gives NaN."""
    return Dates.read(pa.array(list(rules.na), pa.string()), "dmy").instants["dmy"]


def _dates(cells: pa.Array, rules: ParseRules, profile: Profile) -> pa.Array:
    if rules.na:
        instants = cells.cast(pa.int64()).to_numpy(zero_copy_only=False)
        cells = pc.if_else(np.isin(instants, missing_instants(rules)), None, cells)
    profile.counts[DATE] = len(cells) - cells.null_count
    if profile.counts[DATE]:
        row = pc.index(cells.is_valid(), True).as_py()
        profile.first[DATE] = row, cells[row : row + 1].cast(pa.string())[0].as_py()[:10]
    return cells


def _plain(cells: pa.Array, rules: ParseRules, profile: Profile) -> pa.Array | None:
    """Cast a batch that is all plain numbers or all ISO dates. Return None for any other."""
    usual = [text for text in _USUAL_MISSING if text.lower() not in rules.not_na]
    start = pc.index(cells.is_valid(), True).as_py() if cells.null_count else 0
    probe = [(text or "").strip() for text in cells[start : start + _PROBE].to_pylist()]
    # A cast that fails is slow, so look at a few cells first.
    filled = [text for text in probe if text not in usual]
    numeric = all(plain_number(text) is not None for text in filled)
    if "nan" in rules.not_na or not (numeric or all(map(_ISO_DATE.match, filled))):
        return None
    data = text_bytes(cells)
    if data.min(initial=255) <= ord(" "):
        cells = pc.ascii_trim_whitespace(cells)
    if data.max(initial=0) > ord("9") or not pc.min(pc.binary_length(cells)).as_py():
        cells = pc.if_else(pc.is_in(cells, pa.array(usual)), None, cells)
    try:
        values = cells.cast(pa.float64() if numeric else _INSTANT)
    except pa.ArrowInvalid:
        return None
    if not numeric:
        return _dates(values, rules, profile)
    if rules.decimal != "." and (data == ord(".")).any():
        # A point may mark thousands. Unless one of the first cells rules that out, leave the
        # batch to `_text`.
        codes = missing_codes(rules)
        proofs = (
            (row, text)
            for row, text in enumerate(probe, start)
            if "." in text and not re.match(LIKE_THOUSANDS, text) and float(text) not in codes
        )
        if rules.decimal == "," or (proof := next(proofs, None)) is None:
            return None
        profile.first[Seen.POINT] = proof
    if padded := [pair for pair in enumerate(probe, start) if re.match(LEADING_ZEROS, pair[1])]:
        profile.first[Seen.ZEROS] = padded[0]
    prepared = _numbers(values, rules, profile)
    if NUMBER in profile.first:
        row = profile.first[NUMBER][0]
        profile.first[Seen.BARE] = profile.first[NUMBER] = row, cells[row].as_py()
    return prepared


def _text(
    indices: pa.Array, labels: pa.Array, rules: ParseRules, profile: Profile, usual: frozenset[str]
) -> pa.Array:
    """Prepare dictionary-coded text, looking at each distinct text once.

    `usual` has the spellings that mean "missing" unless the rules say otherwise.
    """
    labels = pc.utf8_trim_whitespace(pc.fill_null(labels, ""))
    if (text_bytes(labels) == 0).any():
        labels = pc.utf8_trim(labels, "\0 ")
    plain = in_ascii(labels)
    lower = pc.utf8_lower(plain)
    absent = _among(lower, (usual - rules.not_na) | rules.na | {""})
    if rules.na:
        odd = matches(labels, r"[^!-~]")  # only for these does folding do more than lower the case
        absent[odd] |= np.array([fold(x) in rules.na for x in labels.filter(odd).to_pylist()], bool)
    numbers = None
    if (not rules.as_text or missing_codes(rules)) and matches(lower, r"\d|inf").any():
        numbers = Numbers.read(plain, rules.decimal)
        if codes := missing_codes(rules):
            found = [numbers.values(mark) for mark in numbers.valid]
            absent |= numbers.mask & np.all([np.isin(x, codes) | np.isnan(x) for x in found], 0)
    codes_of_rows = pc.fill_null(indices.cast(pa.int32()), len(labels)).to_numpy()
    present = np.append(~absent, False)[codes_of_rows]
    cells = pa.DictionaryArray.from_arrays(pa.array(codes_of_rows, mask=~present), labels)

    def note(tag: str, distinct: np.ndarray, counted: bool = False) -> None:
        if (distinct := distinct & ~absent).any():
            rows = np.append(distinct, False)[codes_of_rows]
            profile.note(tag, rows, cells)
            if counted:
                profile.counts[tag] = int(rows.sum())

    other = np.ones(len(labels), bool)
    if numbers is not None and not rules.as_text:
        note(NUMBER, numbers.mask, counted=True)
        for tag, distinct in numbers.findings().items():
            note(tag, distinct)
        other = ~numbers.mask
        if (other & ~absent).any():
            dates = Dates.read(plain, rules.date_order)
            note(DATE, dates.mask & other, counted=True)
            for tag, distinct in dates.findings().items():
                note(tag, distinct)
            other &= ~dates.mask
    blank = _among(lower, BLANKS - rules.not_na)
    note(Seen.BLANK, other & blank, counted=True)
    note(Seen.WORD, other & ~blank, counted=True)
    if profile.counts[Seen.WORD]:
        note(Seen.TOTAL, _among(lower, _TOTALS))
        if numbers is not None and not rules.as_text:
            note(Seen.OPEN_END, matches(lower, _OPEN_END), counted=True)
    if numbers is None or not profile.counts[NUMBER]:
        return cells
    mark = rules.decimal or _own_mark(profile)
    values = numbers.values(mark or ".")
    note(Seen.INFINITE, np.isinf(values))
    if mark is None or profile.declared or profile.counts[NUMBER] < present.sum():
        return cells
    return pa.array(np.append(values, np.nan)[codes_of_rows], mask=~present)


def _among(texts: pa.Array, spellings: frozenset[str]) -> np.ndarray:
    return pc.is_in(texts, pa.array(list(spellings), pa.string())).to_numpy(zero_copy_only=False)


def _own_mark(profile: Profile) -> str | None:
    """The decimal mark, if this batch alone leaves no doubt."""
    point, comma = Seen.POINT in profile.first, Seen.COMMA in profile.first
    if point != comma:
        return "." if point else ","
    unclear = point or Seen.UNCLEAR_POINT in profile.first or Seen.UNCLEAR_COMMA in profile.first
    return None if unclear else "."


@dataclass(frozen=True)
class ColumnFormat:
    """What a column turned out to be, once all of it was seen."""

    kind: str
    decimal: str = "."
    date_order: str = "dmy"
    unit: str | None = None  # "" for bare numbers, and None where there are no numbers
    separator: str | None = None  # if its cells are split into tokens; see `tables.tokens`

    def values(self, prepared: pa.Array) -> np.ndarray:
        """Numbers, or dates in days since 1970, with NaN where missing."""
        if is_text(prepared):
            texts = in_ascii(prepared.dictionary)
            if self.kind == DATE:
                instants = Dates.read(texts, self.date_order).instants[self.date_order]
                distinct = instants / MICROSECONDS_PER_DAY
            else:
                distinct = Numbers.read(texts, self.decimal).values(self.decimal)
            return np.append(distinct, np.nan)[labels_and_codes(prepared)[1]]
        if prepared.type == _INSTANT:
            instants = prepared.cast(pa.int64()).to_numpy(zero_copy_only=False)
            return instants / MICROSECONDS_PER_DAY
        return prepared.cast(pa.float64()).to_numpy(zero_copy_only=False)


def labels_and_codes(prepared: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts, and each row's index into them: one past the last where it is missing."""
    if not is_text(prepared):
        return pa.array([], pa.string()), np.zeros(len(prepared), np.int32)
    labels = prepared.dictionary
    return labels, pc.fill_null(prepared.indices, len(labels)).to_numpy()
