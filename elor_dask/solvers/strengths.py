"""Choose the strengths of the penalties, which maximise the members' marginal likelihoods.

At the best strength, a penalty's *cost* equals the degrees of freedom that it *allows*. Multiplying
it by their ratio is the update of Wood and Fasiolo (Biometrics 73, 2017), after Fellner and Schall.
"""

import numpy as np
from scipy import optimize

from elor_dask.design.priors import Priors

_LARGEST_MOVE = np.log(20)  # of a strength's logarithm, in one update
_LEAST_REACH = 0.1
_RANGE = (1e-4, 1e9)
_SETTLED = 1e-4  # of gain for each degree of freedom, which a change of about 1% gives
_PRIOR = 0.02  # added to each penalty's cost, so that a strength which the data ignore falls


class Strengths:
    """`values` is (members, strengths), and `precision` the (members, modes) penalty they make."""

    def __init__(self, priors: Priors, values: np.ndarray) -> None:
        self.priors, self.values, self.precision = priors, values, priors.precision(values)
        self._last_ratio, self._last_move = np.zeros_like(values), np.zeros_like(values)
        self._boost, self._reach = np.ones_like(values), np.full_like(values, _LARGEST_MOVE)

    def update(self, optimum: np.ndarray, variances: np.ndarray, diagonal: np.ndarray) -> float:
        """From the modes' optimum and variances, and the diagonal of the loss's curvature.

        Returns about the most that a member stands to gain, in log marginal likelihood.
        """
        priors, before = self.priors, self.values
        prior = np.divide(1, self.precision, out=0 * self.precision, where=self.precision > 0)
        allowed = before * (np.maximum(prior - variances, 0) @ priors.penalties.T)
        cost = before * (np.square(optimum) @ priors.penalties.T)
        ratio = _log_ratio(allowed, cost)
        # The update creeps where two penalties overlap, so a steady move is made ever longer.
        self._boost = np.where(ratio * self._last_ratio > 0, np.minimum(1.5 * self._boost, 6), 1)
        move, needed = np.clip(ratio * self._boost, -_LARGEST_MOVE, _LARGEST_MOVE), ratio.copy()
        # After a move that went too far, the secant tells how far to go back.
        back = np.abs(self._last_move * ratio / (ratio - self._last_ratio + 1e-300))
        self._reach = np.where(ratio * self._last_ratio < 0, back, 1.5 * self._reach + _LEAST_REACH)
        for term, modes, place in zip(priors.terms, priors.modes, priors.strengths, strict=True):
            if term.basis is None and len(term.penalties) == 1:
                each, at = (
                    (part[:, modes] for part in (optimum, diagonal, self.precision)),
                    place.start,
                )
                found = list(map(_wide_move, *each, allowed[:, at]))
                move[:, at] = needed[:, at] = np.clip(
                    found, -self._reach[:, at], self._reach[:, at]
                )
        self.values = np.clip(before * np.exp(move), *_RANGE)
        self.precision = priors.precision(self.values)
        self._last_ratio, self._last_move = ratio, move
        gains = (allowed - cost - _PRIOR) / 2 * needed * (self.values != before)
        return float((np.abs(gains) - _SETTLED * allowed).clip(0).sum(axis=1).max(initial=0))


def _log_ratio(allowed: np.ndarray, cost: np.ndarray) -> np.ndarray:
    return np.log((allowed + 1e-3) / (cost + 1e-3 + _PRIOR))


def _wide_move(
    optimum: np.ndarray, curvature: np.ndarray, precision: np.ndarray, allowed: float
) -> float:
    """Where repeated updates would end, were a wide term's coefficients independent.

    Each coefficient's optimum is then known at every strength, so no pass is spent on the way.
    """
    seen = curvature > 0
    curvature, precision = curvature[seen], precision[seen]
    pull = precision * np.square(optimum[seen] * (curvature + precision))
    share = allowed / (curvature @ (1 / (curvature + precision)) + 1e-300)

    def excess(move: float) -> float:
        variances = 1 / (curvature + np.exp(move) * precision)
        cost = np.exp(move) * pull @ np.square(variances)
        return float(_log_ratio(share * curvature @ variances, cost))

    end = np.sign(excess(0)) * _LARGEST_MOVE
    return end if end * excess(end) >= 0 else optimize.brentq(excess, 0, end, xtol=1e-4)
