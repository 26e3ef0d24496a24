"""The error and the warning that users see, and help with wording them."""

import re
import warnings
from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from sys import _getframe
from typing import Any

_PACKAGE = str(Path(__file__).parents[1])
# Control characters other than the tab and the line feed, Unicode's own line ends, the marks that
# reverse the text after them, and the surrogates that stand for undecodable bytes in a path.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, one_line: bool = False) -> str:
    """The text with whatever a terminal or a page would obey written out, as in `\\x1b`."""
    text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
    return text.replace("\n", r"\n").replace("\t", r"\t") if one_line else text


class ElorError(ValueError):
    """Input or settings that cannot work. The message names the cause and the cure."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ElorWarning(UserWarning):
    """A result was produced, but something about it deserves a look."""


def warn(message: str, category: type[Warning] = ElorWarning) -> None:
    """Warn, pointing at the first caller outside this package."""
    frame, depth = _getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(printable(message), category, stacklevel=depth)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Items for a message: text in quotes, and a count in place of a long tail."""
    shown = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    tail = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + tail


def how_many(count: int, noun: str) -> str:
    """A count for a message, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'s' * (int(count) != 1)}"


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a setting that is not one of `choices`."""
    allowed = list(choices)
    if not isinstance(value, str | None) or value not in allowed:
        raise ElorError(f"{name} must be one of {listing(allowed)}, not {value!r}.")


def check_number(name: str, value: Any, wanted: str, is_valid: Any, kind: type = Real) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not is_valid(value):
        raise ElorError(f"{name} must be {wanted}, not {value!r}.")
