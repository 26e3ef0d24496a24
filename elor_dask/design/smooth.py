"""A curve, a shrunken factor or a pair: a term whose smoothness is chosen from the data."""

import math
import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg

from elor_dask.core.stats import DataStats
from elor_dask.design.formula_term import FormulaTerm
from elor_dask.design.smooth_margins import Modes, SparseMargin
from elor_dask.design.sparse import SparseBlock
from elor_dask.design.term import Inputs

WIDE_TERM = 700  # columns; a term with more gets a plain ridge, which needs no square matrix


class Prior(NamedTuple):
    """A term's coefficients are `basis @ modes`, or are the modes themselves if it is None.

    Each row p of `penalties` adds `strength * sum(p * modes^2) / 2`, with a strength of its own.
    `sums_to_one` says that a row's columns do, so that together they can stand in for an intercept.
    """

    basis: np.ndarray | None
    penalties: np.ndarray
    sums_to_one: bool = False


@dataclass(frozen=True, eq=False)
class Smooth(FormulaTerm):
    """`with_curves` says, for each margin of a pair, whether the pair holds its own curve too.

    It does unless another term has that, so that no effect is in a model twice.
    """

    margins: tuple[SparseMargin, ...]
    with_curves: np.ndarray

    @classmethod
    def learn(cls, inputs: np.ndarray, stats: DataStats, **options: Any) -> Self:
        margins = options["margins"]
        origin = np.zeros(math.prod(margin.width for margin in margins))
        return cls(inputs, origin, options["label"], margins, np.array(options["with_curves"]))

    def block(self, rows: Inputs) -> SparseBlock:
        for margin in self.margins:
            if margin.key not in rows.margins:
                rows.margins[margin.key] = margin.block(rows.X, rows.compiled)
        return reduce(operator.mul, (rows.margins[margin.key] for margin in self.margins))

    def prior(self) -> Prior:
        if len(self.origin) > WIDE_TERM:
            return Prior(None, np.ones((1, len(self.origin))), True)
        modes = [margin.modes() for margin in self.margins]
        parts = [(modes[0].shapes, _of_curve(modes[0]))] if len(modes) == 1 else self._pair(*modes)
        penalties = linalg.block_diag(*(own for _, own in parts))
        return Prior(np.hstack([basis for basis, _ in parts]), penalties[penalties.any(axis=1)])

    def _pair(self, a: Modes, b: Modes) -> list[tuple[np.ndarray, np.ndarray]]:
        """Products of the margins' modes, under a ridge and a penalty on each one's roughness."""
        on_a, on_b = np.ones(len(a.roughness)), np.ones(len(b.roughness))
        penalties = [np.kron(on_a, on_b), np.kron(a.roughness, on_b), np.kron(on_a, b.roughness)]
        parts = [(np.kron(a.shapes, b.shapes), np.array(penalties))]
        if self.with_curves[0]:
            parts.append((np.kron(a.shapes, np.ones((len(b.shapes), 1))), _of_curve(a)))
        if self.with_curves[1]:
            parts.append((np.kron(np.ones((len(a.shapes), 1)), b.shapes), _of_curve(b)))
        return parts


def _of_curve(modes: Modes) -> np.ndarray:
    """Penalties on its size, on its roughness, and on its steps at special values."""
    return np.array([~modes.apart, modes.roughness, modes.apart], float)
