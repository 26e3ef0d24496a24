"""When two spellings are the same name or label, and which of them mean "missing"."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from elor_dask.core.errors import ElorError, listing

# Missing in any column.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", "#n/a", "#na"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# Missing among numbers, dates and booleans, but real answers among labels.
BLANKS = frozenset({"none", "nil", "missing", ".", "..", "-", "--", "\u2013", "\u2014", "?"})

_INVISIBLE = re.compile("[\0\u200b\ufeff]")
_WHOLE = re.compile(r"(-?\d+)\.0+")
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def tidy(text: object) -> str:
    """A name as it looks on a screen: no padding, single spaces and composed accents."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", str(text))).split())


def label_of(value: object) -> str:
    """A cell as a label. 3, 3.0 and "3.0" agree, since exports turn one into another."""
    text = tidy(value)
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def fold(value: object) -> str:
    """A label without regard to letter case, character width or the shape of an apostrophe."""
    return unicodedata.normalize("NFKC", label_of(value)).casefold().replace("\u2019", "'")


def loose(label: str) -> str:
    """A folded label without the full stop that some people type after a word."""
    return _FULL_STOP.sub("", fold(label))


def plain_number(text: str) -> float | None:
    """The value of text such as "-1.5e3", or None for anything else."""
    return float(text) if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def sort_key(label: str) -> tuple[bool, float, str, str]:
    """Numbers by value, then words in alphabetical order."""
    number = plain_number(label)
    return number is None, number or 0.0, fold(label), label


def numbered(names: Sequence[str]) -> list[str]:
    """Two columns named Other become Other (1) and Other (2)."""
    total, seen, distinct = Counter(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        distinct.append(f"{name} ({seen[name]})" if total[name] > 1 else name)
    return distinct


class Header:
    """Finds columns by name: as spelled if there is one, and otherwise in any letter case.

    A column also answers to the name that was `written` over it, which others may share.
    """

    def __init__(
        self, names: Sequence[str], where: str, hint: str = "", written: Sequence[str] = ()
    ) -> None:
        self.names, self.where, self._hint = list(names), where, hint
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        for position, name in dict.fromkeys([*enumerate(names), *enumerate(written)]):
            self._exact.setdefault(tidy(name), []).append(position)
            self._folded.setdefault(fold(name), []).append(position)

    def matches(self, name: str) -> list[int]:
        return self._exact.get(tidy(name)) or self._folded.get(fold(name), [])

    def positions(self, names: Iterable[str], purpose: str = "") -> dict[str, int]:
        """The position of each name. Absent and ambiguous names are refused."""
        found = {name: self.matches(name) for name in names}
        if absent := [name for name, positions in found.items() if not positions]:
            close = get_close_matches(absent[0], [n for n in self.names if n not in found], 1)
            raise ElorError(
                f"{self.where} has no column {listing(absent)}{purpose}. "
                + (f"Did you mean {close[0]!r}? " if close else "")
                + f"Its columns are {listing(self.names, 20)}.{self._hint}"
            )
        owners: dict[int, str] = {}
        for name, positions in found.items():
            if len(positions) > 1:
                own = [self.names[position] for position in positions]
                cure = f"Name one of {listing(own)}" if len(set(own)) == len(own) else "Rename them"
                raise ElorError(
                    f"{self.where}: columns {listing(p + 1 for p in positions)} are all named "
                    f"{name!r}. {cure}, or leave them out of the model with --drop."
                )
            if (owner := owners.setdefault(positions[0], name)) != name:
                raise ElorError(
                    f"{self.where} has one column for both {owner!r} and {name!r}{purpose}. "
                    "Add the other."
                )
        return {name: positions[0] for name, positions in found.items()}

    def spelling(self, name: str, purpose: str = "") -> str:
        """The table's own spelling of a name."""
        return self.names[self.positions([name], purpose)[name]]


class LabelIndex:
    """Finds labels as spelled, and otherwise in any letter case if only one of them fits."""

    def __init__(self, labels: Sequence[str], match_case: bool = False) -> None:
        self._exact = {label_of(label): position for position, label in enumerate(labels)}
        self._folded: dict[str, int | None] = {}
        for position, key in enumerate(() if match_case else map(loose, labels)):
            self._folded[key] = None if key in self._folded else position

    def find(self, label: str) -> int | None:
        position = self._exact.get(label)
        if position is None:
            position = self._exact.get(label_of(label))
        return self._folded.get(loose(label)) if position is None else position
