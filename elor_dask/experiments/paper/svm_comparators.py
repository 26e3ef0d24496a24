"""The comparators that are made of libsvm's binary machines.

They get the very kernel that this package's models get, landmarks and all, so that a cap on the
landmarks favours nobody.
"""

import numpy as np
from dask.utils import format_bytes
from scipy.special import expit
from sklearn.svm import SVC

from elor_dask.core.errors import ElorError
from elor_dask.core.fusion import softmax
from elor_dask.execution.cluster import describe_memory, memory_per_task
from elor_dask.experiments.paper.fitter import Candidate, Fitter, Fold, Prediction
from elor_dask.experiments.paper.members import Width
from elor_dask.model.settings import Settings

_NEWTON_STEPS = 50
_GRAMS = 3  # the last width's, this one's, and the new rows' with libsvm's cache


def platt(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Slope and intercept of Platt's sigmoid, whose softened targets keep both finite."""
    n_positive, n_negative = positive.sum(), (~positive).sum()
    target = np.where(positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    design, params = np.column_stack([scores, np.ones(len(scores))]), np.zeros(2)

    def loss(params: np.ndarray) -> float:
        logits = design @ params
        return np.logaddexp(0, logits).sum() - target @ logits

    for _ in range(_NEWTON_STEPS):
        proba = expit(design @ params)
        hessian = (design.T * (proba * (1 - proba))) @ design + 1e-12 * len(scores) * np.eye(2)
        gradient = design.T @ (proba - target)
        step, before = np.linalg.solve(hessian, gradient), loss(params)
        if gradient @ step < 1e-9:
            break
        while loss(params - step) > before:
            step /= 2
        params = params - step
    return params


def frank_hall(above: np.ndarray) -> Prediction:
    """From (rows, cuts) probabilities of lying above each cut, which need not fall in order."""
    ends = np.ones((len(above), 1))
    proba = np.maximum(-np.diff(np.hstack([ends, above, 0 * ends]), axis=1), 0)
    return Prediction.of(proba / proba.sum(axis=1, keepdims=True))


def ordinal_weights(ranks: np.ndarray, cut: int) -> np.ndarray:
    """Each row's distance in levels from the other side of the cut, with mean 1 on each side."""
    above = ranks > cut
    distance = np.abs(ranks - cut - 0.5) + 0.5
    return distance / np.where(above, distance[above].mean(), distance[~above].mean())


class _KernelSVMs(Fitter):
    def __init__(self, fold: Fold) -> None:
        super().__init__(fold)
        self._gamma: float | None = None

    def check_memory(self) -> None:
        n_rows = len(self.fold.X)
        if (needed := _GRAMS * 8 * n_rows**2) > memory_per_task():
            raise ElorError(
                f"SVM1, SVMA, SVMPA and OCCW need about {format_bytes(needed)} for {n_rows:,} "
                f"training rows, but {describe_memory()}. Leave them out with --methods, or give "
                "the workers more memory (--memory-limit)."
            )

    def _machine(self, candidate: Candidate) -> SVC:
        """An unfitted machine, with `gram` and `new_gram` made ready for it."""
        if candidate["gamma"] != self._gamma:
            width = Width.of(self.fold, Settings("svm", kernel="rbf"), candidate["gamma"])
            basis = width.problem.basis
            features = width.problem.expand(self.fold.X) @ basis
            self.gram, self.new_gram = features @ features.T, width.new_columns @ basis @ features.T
            self._gamma = candidate["gamma"]
        return SVC(C=candidate["C"], kernel="precomputed")

    def _binary(
        self, candidate: Candidate, positive: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The new rows' scores, and their log-odds."""
        machine = self._machine(candidate).fit(self.gram, positive, weights)
        coef = np.zeros(len(positive))
        coef[machine.support_] = machine.dual_coef_[0]
        known, new = (gram @ coef + machine.intercept_ for gram in (self.gram, self.new_gram))
        slope, intercept = platt(known, positive)
        return new, slope * new + intercept


class OneVersusOneSVM(_KernelSVMs):
    def trial(self, candidate: Candidate) -> list[Prediction]:
        machine = self._machine(candidate).fit(self.gram, self.fold.ranks)
        return [Prediction(machine.predict(self.new_gram))]


class OneVersusAllSVM(_KernelSVMs):
    def trial(self, candidate: Candidate) -> list[Prediction]:
        """By the largest score, and by the product rule, which here is a softmax of log-odds."""
        found = [self._binary(candidate, self.fold.ranks == k) for k in range(self.fold.n_levels)]
        scores, log_odds = np.stack(found, axis=1)
        return [Prediction(scores.argmax(axis=0)), Prediction.of(softmax(log_odds).T)]


class WeightedCuts(_KernelSVMs):
    def trial(self, candidate: Candidate) -> list[Prediction]:
        ranks = self.fold.ranks
        log_odds = [
            self._binary(candidate, ranks > cut, ordinal_weights(ranks, cut))[1]
            for cut in range(self.fold.n_levels - 1)
        ]
        return [frank_hall(expit(np.column_stack(log_odds)))]
