"""One model with group effects, by the Laplace approximation to its likelihood, as in R's clmm.

With Z the groups' indicators, u their effects, P their prior precision and W the rows' curvatures,

    -log L = loss + u' P u / 2 + log det(Z' W Z + P) / 2 - log det(P) / 2, at the best u.

Its *parameters* are the coefficients, the thresholds and each term's standard deviation.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from elor_dask.core.losses import Derivatives, Loss, Targets
from elor_dask.core.sums import Order

_LEAST_SD = 1e-5
_FIRST_SD = 0.05  # at the least, since the slope is always 0 at 0
_TOL = 1e-3  # standard errors
_SCORE_STEP, _STEP = 1e-4, 1e-3  # of finite differences; the second is in standard errors
_MOST_DIFFERENCED = 50  # coefficients; past that, their own block ignores the determinant
_CHUNK_CELLS = 4_000_000


class GroupCurvature:
    """Z' W Z + P. The `first` columns are one term's, so their block is diagonal.

    Eliminating them leaves a dense matrix of only the other terms' groups.
    """

    def __init__(
        self, Z: sparse.csr_array, first: int, weights: np.ndarray, precision: np.ndarray
    ) -> None:
        self.Z, self.first = Z, first
        products = sparse.csr_array(Z.T @ Z.multiply(weights[:, None]))
        self.diagonal = products.diagonal()[:first] + precision[:first]
        between = products[:first, first:]
        self.follows = sparse.csr_array(between.multiply(1 / self.diagonal[:, None]))
        rest = (products[first:, first:] - between.T @ self.follows).toarray()
        self.lower = np.linalg.cholesky(rest + np.diag(precision[first:]))
        self.log_det = np.log(self.diagonal).sum() + 2 * np.log(np.diagonal(self.lower)).sum()

    def _solve_rest(self, values: np.ndarray) -> np.ndarray:
        return linalg.cho_solve((self.lower, True), values) if len(values) else values

    def solve(self, values: np.ndarray) -> np.ndarray:
        """For a vector, or for each column of a matrix."""
        top, bottom = values[: self.first], values[self.first :]
        rest = self._solve_rest(bottom - self.follows.T @ top)
        return np.concatenate([(top.T / self.diagonal).T - self.follows @ rest, rest])

    @cached_property
    def spreads(self) -> tuple[np.ndarray, np.ndarray]:
        """Under the inverse: the variance of each group's effect, and of each row's sum of them."""
        inverse = self._solve_rest(np.eye(len(self.lower)))
        own, others = sparse.csc_array(self.Z[:, : self.first]), self.Z[:, self.first :]
        variances, of_rows = 1 / self.diagonal, np.zeros(self.Z.shape[0])
        step = _CHUNK_CELLS // (len(inverse) + 1)
        for start in range(0, self.first if len(inverse) else 0, step):
            follows, cells = (
                self.follows[start : start + step],
                own[:, start : start + step].tocoo(),
            )
            between = follows @ inverse
            variances[start : start + step] += follows.multiply(between).sum(axis=1)
            pairs = others[cells.row].tocoo()
            crossed = between[cells.col[pairs.row], pairs.col]
            of_rows[cells.row] -= (
                2 * np.bincount(pairs.row, pairs.data * crossed, len(cells.row)) * cells.data
            )
        # Every row has one entry for each term.
        columns, values = (
            part.reshape(len(of_rows), -1).T for part in (others.indices, others.data)
        )
        for column, value in zip(columns, values, strict=True):
            of_rows += value * (values * inverse[column, columns]).sum(axis=0)
        return np.append(variances, np.diagonal(inverse)), of_rows + own @ variances


class Mode(NamedTuple):
    """The best effects for some parameters, and the loss's derivatives there."""

    effects: np.ndarray
    scores: np.ndarray
    found: Derivatives
    curvature: GroupCurvature


class MixedFit(NamedTuple):
    """`covariance` is of the parameters. Group effects have `variances` given those."""

    params: np.ndarray
    covariance: np.ndarray
    effects: np.ndarray
    variances: np.ndarray
    loglik: float
    distance: float


@dataclass(eq=False)
class Laplace:
    """X and `ridge` are of the fitted coefficients. The largest term's groups come first in Z.

    term: of each of Z's columns.
    effects: the latest mode, from which the next is sought.
    """

    loss: Loss
    targets: Targets
    X: np.ndarray
    offset: np.ndarray
    ridge: np.ndarray
    Z: sparse.csr_array
    term: np.ndarray
    effects: np.ndarray
    _latest: GroupCurvature | None = None

    def fit(self, params: np.ndarray, with_errors: bool) -> MixedFit:
        """BFGS, in coordinates in which the Hessian is about the identity."""
        n_sds = self.term.max() + 1
        start = np.append(params[:-n_sds], np.maximum(params[-n_sds:], _FIRST_SD))
        root = self._rough_root(start)
        at_start = self(start)[0]

        def moved(by: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self(start + root @ by)
            return value - at_start, gradient @ root

        best = optimize.minimize(moved, 0 * start, jac=True, options={"gtol": _TOL})
        params = start + root @ best.x
        params[-n_sds:] = np.maximum(np.abs(params[-n_sds:]), _LEAST_SD)
        (value, gradient), mode = self(params), self._mode(params)
        covariance = self._covariance(params, gradient) if with_errors else root @ root.T
        loglik = self.ridge @ self._split(params)[0] ** 2 / 2 - value
        distance = float(np.linalg.norm(best.jac))
        return MixedFit(
            params, covariance, mode.effects, mode.curvature.spreads[0], loglik, distance
        )

    def __call__(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        """-log L, with the ridge, and its gradient."""
        coef, thresholds, sds = self._split(params)
        if (np.diff(thresholds) <= 0).any():
            return np.inf, np.zeros(len(params))
        effects, scores, found, curvature = self._mode(params)
        precision, form = self._precision(sds), found.curvatures[0]
        value = found.value[0] + (precision @ effects**2 + self.ridge @ coef**2) / 2
        value += (curvature.log_det - np.log(precision).sum()) / 2

        # The determinant follows each row's curvature, and so its score and the thresholds.
        variances, leverages = curvature.spreads
        up, down = (
            self._at(scores + by, thresholds).curvatures[0] for by in (_SCORE_STEP, -_SCORE_STEP)
        )
        weights = leverages / (4 * _SCORE_STEP)
        on_scores = (up.scores - down.scores)[0] * weights
        on_thresholds = (up.mixed - down.mixed)[0] @ weights
        # The best effects move too. That changes the determinant alone, as they minimise the rest.
        pull = curvature.solve(self.Z.T @ on_scores)
        on_scores += found.on_scores[0] - form.scores[0] * (self.Z @ pull)
        on_thresholds += found.on_thresholds[0] - form.mixed[0] @ (self.Z @ pull)
        on_log_precision = (precision * (effects**2 + variances - 2 * pull * effects) - 1) / 2
        on_sds = -2 * np.bincount(self.term, on_log_precision) / _away_from_0(sds)
        return value, np.concatenate(
            [on_scores @ self.X + self.ridge * coef, on_thresholds, on_sds]
        )

    def _split(self, params: np.ndarray) -> list[np.ndarray]:
        return np.split(params, [self.X.shape[1], -(self.term.max() + 1)])

    def _precision(self, sds: np.ndarray) -> np.ndarray:
        return _away_from_0(sds)[self.term] ** -2

    def _at(self, scores: np.ndarray, thresholds: np.ndarray) -> Derivatives:
        return self.loss.derivatives(scores[None], thresholds[None], self.targets, Order.HESSIAN)

    def _mode(self, params: np.ndarray) -> Mode:
        """Newton's method, which keeps an earlier curvature for as long as that converges fast."""
        coef, thresholds, sds = self._split(params)
        fixed, precision = self.X @ coef + self.offset, self._precision(sds)
        first = int((self.term == self.term[0]).sum())

        def at(effects: np.ndarray) -> tuple[Derivatives, float]:
            with np.errstate(all="ignore"):
                found = self._at(fixed + self.Z @ effects, thresholds)
            return found, found.value[0] + precision @ effects**2 / 2

        def curvature_of(found: Derivatives) -> GroupCurvature:
            return GroupCurvature(self.Z, first, found.curvatures[0].scores[0], precision)

        effects, before = self.effects, np.inf
        found, value = at(effects)
        curvature = self._latest or curvature_of(found)
        for _ in range(100):
            gradient = self.Z.T @ found.on_scores[0] + precision * effects
            if gradient @ (step := curvature.solve(gradient)) > before / 20:
                step = (curvature := curvature_of(found)).solve(gradient)
            if (before := gradient @ step) < 1e-16:
                break
            for length in 0.5 ** np.arange(50):
                there, lower = at(effects - length * step)
                if lower <= value + 1e-13 * abs(value):
                    effects, found, value = effects - length * step, there, lower
                    break
        self.effects, self._latest = effects, curvature_of(found)
        return Mode(effects, fixed + self.Z @ effects, found, self._latest)

    def _rough_root(self, params: np.ndarray) -> np.ndarray:
        """An upper triangle R, for which R R' is about the parameters' covariance."""
        (_, _, found, curvature), sds = self._mode(params), self._split(params)[2]
        bend, mixed, of_thresholds = (part[0] for part in found.curvatures[0])
        weighted = np.hstack([self.X * bend[:, None], mixed.T])
        joint = np.vstack([self.X.T @ weighted, np.hstack([mixed @ self.X, of_thresholds])])
        joint += np.diag(np.pad(self.ridge, (0, len(mixed))))
        border = self.Z.T @ weighted
        known = 1 - self._precision(sds) * curvature.spreads[0]
        of_sds = np.maximum(2 * np.bincount(self.term, known**2) / sds**2, 1)
        hessian = linalg.block_diag(joint - border.T @ curvature.solve(border), np.diag(of_sds))
        return linalg.solve_triangular(np.linalg.cholesky(hessian).T, np.eye(len(hessian)))

    def _covariance(self, params: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """From differences of the gradient. NaN if the likelihood is not at a maximum."""
        root, p = self._rough_root(params), self.X.shape[1]
        first, hessian = p * (p > _MOST_DIFFERENCED), np.eye(len(params))
        for place in range(first, len(params)):
            hessian[place] = (self(params + _STEP * root[:, place])[1] - gradient) @ root / _STEP
        hessian[:first, first:] = hessian[first:, :first].T
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        # Two terms with the same groups leave a direction flat, but one that moves only their sds.
        values = np.where(values > -0.01, np.maximum(values, 0.01), np.nan)
        return root @ (vectors / values) @ vectors.T @ root.T


def _away_from_0(sds: np.ndarray) -> np.ndarray:
    """A standard deviation may turn negative on the way, since only its square counts."""
    return np.copysign(np.maximum(np.abs(sds), _LEAST_SD), sds)
