"""The user's columns, as a formula sees them. Each is one feature of X."""

from collections.abc import Sequence
from typing import NamedTuple

NUMBER, DATE, BOOLEAN, CATEGORY = "number", "date", "boolean", "category"
BAGS = TEXT, TAGS = "text", "tags"  # the kinds that have tokens, named as their terms are
MISSING = "(missing)"
SURVEY_VECTORS = ("group2", "strata", "fpc")  # with any of these, tests take a design's df


class Variable(NamedTuple):
    """A number, a date in days since 1970, or a factor, whose feature is an index into `labels`.

    NaN is a missing value or an unseen category. A factor's first label is its reference.
    """

    name: str
    kind: str = NUMBER
    labels: Sequence[str] = ()
    has_ids: bool = False  # whether its labels are never pooled, and match only as they are spelled

    @property
    def is_factor(self) -> bool:
        return self.kind in (BOOLEAN, CATEGORY)
