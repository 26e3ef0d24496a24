"""Give a design's terms columns for the ids and groups that new rows bring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from elor_dask.design.expression import Expression
from elor_dask.design.groups import GroupEffect, group_keys, joined_keys
from elor_dask.design.margins import LAST
from elor_dask.design.smooth import WIDE_TERM, Smooth
from elor_dask.design.smooth_margins import Categories
from elor_dask.design.term import Term


class Codes(NamedTuple):
    """A factor has `n_codes`, now that the `new` labels have been put in at the code `first`.

    The code of a missing value comes after them, and so has moved.
    """

    n_codes: int
    first: int = 0
    new: Sequence[str] = ()

    def moved(self, earlier: np.ndarray) -> np.ndarray:
        return earlier + len(self.new) * (earlier >= self.first)


class Grown(NamedTuple):
    """A term, and where its earlier columns now are. `places` is None if it cannot grow."""

    term: Term
    places: np.ndarray | None = None


def can_grow(term: Term) -> bool:
    """Whether its columns have independent priors, so that more leave the others as they are."""
    is_wide = type(term) is Smooth and len(term.origin) > WIDE_TERM
    return is_wide or isinstance(term, GroupEffect)


@dataclass(frozen=True)
class Growth:
    """`codes` has those of each feature that is a factor."""

    codes: Mapping[int, Codes]

    def groups(self, expressions: tuple[Expression, ...], X: np.ndarray) -> np.ndarray:
        """The keys of the rows' groups. A missing value or an unknown category makes none."""
        known = np.ones(len(X), bool)
        for expression in expressions:
            values, codes = expression(X), self._of(expression)
            known &= np.isfinite(values) & (values < LAST)
            if codes:  # an array may hold anything in their place
                known &= (values >= 0) & (values < codes.n_codes) & (values == np.floor(values))
        return np.unique(group_keys(expressions, X[known]))

    def grown(self, term: Term, groups: np.ndarray | None) -> Grown:
        """`groups` has the keys that new rows have, if it is a group effect."""
        if isinstance(term, GroupEffect):
            return self._with_groups(term, groups)
        if not (isinstance(term, Smooth) and can_grow(term)):
            return Grown(term)
        margins, places = zip(*map(self._margin, term.margins), strict=True)
        widths = [margin.width for margin in margins]
        grown = replace(term, margins=margins, origin=np.zeros(np.prod(widths)))
        return Grown(grown, np.ravel_multi_index(np.ix_(*places), widths).ravel())

    def _of(self, expression: Expression) -> Codes | None:
        return self.codes.get(expression.tree[1]) if expression.tree[0] == "variable" else None

    def _with_groups(self, term: GroupEffect, groups: Any) -> Grown:
        values = [
            codes.moved(m.of_groups) if (codes := self._of(m.expression)) else m.of_groups
            for m in term.margins
        ]
        earlier = joined_keys(values)
        keys = np.union1d(earlier, groups)
        expressions = [margin.expression for margin in term.margins]
        grown = GroupEffect.of(term.inputs, term.label, expressions, keys)
        return Grown(grown, np.append(np.searchsorted(keys, earlier), len(keys)))

    def _margin(self, margin: Any) -> tuple[Any, np.ndarray]:
        places, codes = np.arange(margin.width), self._of(margin.expression)
        if not (isinstance(margin, Categories) and codes and len(codes.new)):
            return margin, places
        margin = replace(margin, values=codes.moved(margin.values))
        at, n_new = int(np.searchsorted(margin.values, codes.first)), len(codes.new)

        def with_new(earlier: np.ndarray, new: np.ndarray) -> np.ndarray:
            return np.concatenate([earlier[:at], new, earlier[at:]])

        return replace(
            margin,
            values=with_new(margin.values, codes.first + np.arange(n_new)),
            labels=with_new(margin.labels, np.array(list(codes.new))),
            shares=with_new(margin.shares, np.zeros(n_new)),
        ), places + n_new * (places >= at)
