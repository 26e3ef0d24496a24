"""The error and the warning that users see, and help with wording them."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from sys import _getframe

_PACKAGE = str(Path(__file__).parents[1])


class ElorError(ValueError):
    """Input or settings that cannot work. The message names the cause and the cure."""


class ElorWarning(UserWarning):
    """A result was produced, but something about it deserves a look."""


def warn(message: str, category: type[Warning] = ElorWarning) -> None:
    """Warn, pointing at the first caller outside this package."""
    frame, depth = _getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, stacklevel=depth)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Items for a message: text in quotes, and a count in place of a long tail."""
    shown = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    tail = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + tail


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a setting that is not one of `choices`."""
    allowed = list(choices)
    if not isinstance(value, str | None) or value not in allowed:
        raise ElorError(f"{name} must be one of {listing(allowed)}, not {value!r}.")
