"""The penalties of a design with smooth terms, and the parameters on which they are diagonal.

A member's *modes* are its parametric coefficients, the modes of each smooth term, and its
thresholds, in that order. Its *columns* have the terms' own coefficients in the middle instead.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from elor_dask.core.information import Information, Posterior
from elor_dask.design.design import Design
from elor_dask.design.smooth import Prior

_LEAST_SHARE = 0.02  # of a mode's precision; if the data supply less, it stays out of the block
_LARGEST_BLOCK = 800


@dataclass(frozen=True, eq=False)
class Priors:
    """`terms` has the prior of each smooth term.

    ridge: (members, modes): the penalty that is not chosen, on the parametric coefficients.
    free: (members, modes): those that a solver may move.
    """

    terms: list[Prior]
    n_dense: int
    ridge: np.ndarray
    free: np.ndarray

    @classmethod
    def of(cls, design: Design, ridge: np.ndarray, fitted: np.ndarray, cuts: np.ndarray) -> Self:
        """`ridge` and `fitted` are of the parametric coefficients. `cuts` marks used thresholds."""
        terms = [term.prior() for term in design.smooths]
        n_modes, n_members = sum(term.penalties.shape[1] for term in terms), len(cuts)
        fitted = np.tile(np.append(fitted, np.ones(n_modes, bool)), (n_members, 1))
        ridge = np.pad(ridge, ((0, 0), (0, n_modes + cuts.shape[1])))
        return cls(terms, design.dense.width, ridge, np.hstack([fitted, cuts]))

    @cached_property
    def modes(self) -> list[slice]:
        """Of each smooth term."""
        return self._spans([term.penalties.shape[1] for term in self.terms])

    @cached_property
    def columns(self) -> list[slice]:
        """Of each smooth term."""
        return self._spans(
            [t.penalties.shape[1] if t.basis is None else len(t.basis) for t in self.terms]
        )

    @cached_property
    def strengths(self) -> list[slice]:
        """Of each smooth term."""
        ends = np.cumsum([0, *(len(term.penalties) for term in self.terms)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def are_narrow(self) -> list[bool]:
        """For each smooth term."""
        return [term.basis is not None for term in self.terms]

    @cached_property
    def narrow_columns(self) -> np.ndarray:
        """Marks all the columns and thresholds, except those of wide terms."""
        marks = np.ones(self.columns[-1].stop + self.free.shape[1] - self.modes[-1].stop, bool)
        for span, is_narrow in zip(self.columns, self.are_narrow, strict=True):
            marks[span] = is_narrow
        return marks

    def narrow(self) -> tuple["Priors", np.ndarray]:
        """The priors without the wide terms, and which modes they keep."""
        kept = np.ones(self.free.shape[1], bool)
        for span, is_narrow in zip(self.modes, self.are_narrow, strict=True):
            kept[span] = is_narrow
        empty = Prior(np.zeros((0, 0)), np.zeros((0, 0)))
        terms = [empty if term.basis is None else term for term in self.terms]
        return Priors(terms, self.n_dense, self.ridge[:, kept], self.free[:, kept]), kept

    def _spans(self, widths: list[int]) -> list[slice]:
        return [slice(*ends) for ends in pairwise(np.cumsum([self.n_dense, *widths]).tolist())]

    @cached_property
    def unpenalised(self) -> np.ndarray:
        """The modes that are parametric coefficients or thresholds."""
        return np.r_[: self.n_dense, self.modes[-1].stop : self.free.shape[1]]

    @cached_property
    def penalties(self) -> sparse.csr_array:
        """(strengths, modes): what each strength multiplies."""
        n_cuts = self.free.shape[1] - self.modes[-1].stop
        each = [
            np.zeros((0, self.n_dense)),
            *(t.penalties for t in self.terms),
            np.zeros((0, n_cuts)),
        ]
        return sparse.csr_array(sparse.block_diag(list(map(sparse.coo_array, each))))

    def precision(self, strengths: np.ndarray) -> np.ndarray:
        """(members, modes): the whole penalty, at (members, strengths)."""
        return self.ridge + strengths @ self.penalties

    def to_columns(self, modes: np.ndarray) -> np.ndarray:
        """From values of the modes, which are the last axis, to those of the columns."""
        return self._carried(
            modes, self.modes, [t.basis if t.basis is None else t.basis.T for t in self.terms]
        )

    def to_modes(self, gradient: np.ndarray) -> np.ndarray:
        """From a gradient along the columns to one along the modes."""
        return self._carried(gradient, self.columns, [term.basis for term in self.terms])

    def _carried(
        self, values: np.ndarray, spans: list[slice], by: list[np.ndarray | None]
    ) -> np.ndarray:
        each = [
            values[..., span] if matrix is None else values[..., span] @ matrix
            for span, matrix in zip(spans, by, strict=True)
        ]
        ends = values[..., : self.n_dense], values[..., spans[-1].stop :]
        return np.concatenate([ends[0], *each, ends[1]], axis=-1)

    def posterior(self, information: Information, member: int, precision: np.ndarray) -> Posterior:
        """A member's, with a shift for each wide term that can offset the thresholds.

        Only the prior resists such a move, which the diagonal alone would not show.
        """
        free, shifts = self.free[member], []
        for term, span in zip(self.terms, self.modes, strict=True):
            if term.basis is None and term.sums_to_one:
                data, shift = information.diagonal[member, span], np.zeros(len(free))
                shift[span], shift[self.modes[-1].stop :] = data / (data + precision[span]), 1
                total, resisted = data.sum() + 1e-300, shift[span] @ precision[span] + 1e-300
                shifts.append(shift * free * np.sqrt(max(1 / resisted - 1 / total, 0)))
        posterior = information.posterior(member, precision, free)
        return replace(posterior, shifts=np.reshape(shifts, (len(shifts), len(free))))

    def times(self, information: Information, vectors: np.ndarray) -> np.ndarray:
        """Each member's curvature times its vector, with what wide terms share with the thresholds.

        To raise all of such a term's coefficients is to lower the thresholds, which its diagonal
        does not show. So the term's mean move is counted as theirs.
        """
        cuts, vectors, means = slice(self.modes[-1].stop, None), vectors.copy(), []
        for term, span in zip(self.terms, self.modes, strict=True):
            if term.basis is None and term.sums_to_one:
                data = information.diagonal[:, span]
                weights = data / (data.sum(axis=1, keepdims=True) + 1e-300)
                mean = (weights * vectors[:, span]).sum(axis=1, keepdims=True)
                vectors[:, span] -= mean
                vectors[:, cuts] -= mean
                means.append((span, weights))
        product = information.times(vectors)
        for span, weights in means:
            pull = product[:, span].sum(axis=1) + product[:, cuts].sum(axis=1)
            product[:, span] -= weights * pull[:, None]
        return product

    def shares(self, diagonal: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """For each mode that may be in a block, the most of its precision that the data supply."""
        shares = (diagonal / (diagonal + precision + 1e-300)).max(axis=0)
        for term, span in zip(self.terms, self.modes, strict=True):
            shares[span] *= term.basis is not None
        shares[self.unpenalised] = np.inf
        return shares

    def block_of(self, diagonal: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """The modes whose cross-products matter, given the diagonal of the data's curvature."""
        shares = self.shares(diagonal, precision)
        ranked = np.argsort(-shares, kind="stable")[: _LARGEST_BLOCK + len(self.unpenalised)]
        return np.sort(ranked[shares[ranked] > _LEAST_SHARE])
