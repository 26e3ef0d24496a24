"""The settings that say how table files are to be read."""

import codecs
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from elor_dask.core.errors import ElorError, check_choice, listing

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


def as_texts(values: object) -> tuple[str, ...]:
    """A setting that takes one item or several, as a tuple of text."""
    if values is None:
        return ()
    if isinstance(values, str) or not isinstance(values, Iterable):
        return (str(values),)
    return tuple(str(value) for value in values)


@dataclass(frozen=True)
class ReadingOptions:
    """An option that is None is worked out from the file, which is refused if it is ambiguous."""

    separator: str | None = None
    encoding: str | None = None
    quote: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_line: int | None = None
    skip_lines: Sequence[int] = ()
    ragged: str = "error"
    sheet: str | None = None
    na: Sequence[str] = ()
    not_na: Sequence[str] = ()

    @classmethod
    def of(cls, **given: Any) -> "ReadingOptions":
        """Checked options from a caller's keyword arguments."""
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise ElorError(
                f"There is no option {listing(unknown)}. Files are read with {listing(known, 20)}."
            )
        given = {name: value for name, value in given.items() if value is not None}
        if "separator" in given:
            given["separator"] = _SEPARATOR_NAMES.get(given["separator"], given["separator"])
        if "sheet" in given:
            given["sheet"] = str(given["sheet"])
        for name in ("na", "not_na"):
            given[name] = as_texts(given.get(name))
        given["skip_lines"] = tuple(
            _line_number("--skip-lines", line) for line in as_texts(given.get("skip_lines"))
        )
        if "header_line" in given:
            given["header_line"] = _line_number("--header-line", str(given["header_line"]))
        return cls(**given)

    def __post_init__(self) -> None:
        check_choice("--quote", self.quote, ['"', "'", "none", None])
        check_choice("--decimal", self.decimal, [".", ",", None])
        check_choice("--date-order", self.date_order, ["dmy", "mdy", None])
        check_choice("--ragged", self.ragged, ["error", "skip"])
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in "\"'\r\n\0"):
            raise ElorError(f"--separator must be one character, 'tab' or 'space', not {mark!r}.")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except LookupError:
                raise ElorError(
                    f"--encoding {self.encoding!r} is not known. Examples are utf-8, utf-16, "
                    "cp1252, cp1251, shift_jis and gbk."
                ) from None


def _line_number(option: str, text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ElorError(f"{option} takes line numbers, which start at 1, not {text!r}.")
    return int(text)
