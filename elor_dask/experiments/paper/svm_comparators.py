"""The comparators that are built from scikit-learn's binary SVMs.

They get the same approximate kernel as this package's models, from the same landmarks, so that a
cap on the landmarks favours neither.
"""

import numpy as np
from dask.utils import format_bytes
from scipy.special import expit
from sklearn.svm import SVC

from elor_dask.core.errors import ElorError
from elor_dask.core.fusion import softmax
from elor_dask.execution.cluster import describe_memory, memory_per_task
from elor_dask.experiments.paper.fitter import Candidate, Fitter, Fold, Prediction
from elor_dask.experiments.paper.members import SharedKernel
from elor_dask.model.settings import Settings

_NEWTON_STEPS = 50
_GRAMS = 3  # Gram matrices held at once: for the last gamma, this one, and the new rows and cache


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
    """Frank and Hall's rule, on (rows, cuts) probabilities above each cut, sorted or not."""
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

    def _svm(self, candidate: Candidate) -> SVC:
        """Return an unfitted SVM, and compute `gram` and `new_gram` if gamma has changed."""
        if candidate["gamma"] != self._gamma:
            kernel = SharedKernel.of(self.fold, Settings("svm", kernel="rbf"), candidate["gamma"])
            basis = kernel.objective.basis
            features = kernel.objective.datafit.design.matrix(self.fold.X).columns @ basis
            self.gram, self.new_gram = (
                features @ features.T,
                kernel.new_rows.columns @ basis @ features.T,
            )
            self._gamma = candidate["gamma"]
        return SVC(C=candidate["C"], kernel="precomputed")

    def _binary(
        self, candidate: Candidate, positive: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit a binary SVM, and return the new rows' scores and their calibrated log-odds."""
        svm = self._svm(candidate).fit(self.gram, positive, weights)
        coef = np.zeros(len(positive))
        coef[svm.support_] = svm.dual_coef_[0]
        known, new = (gram @ coef + svm.intercept_ for gram in (self.gram, self.new_gram))
        slope, intercept = platt(known, positive)
        return new, slope * new + intercept


class OneVersusOneSVM(_KernelSVMs):
    def trial(self, candidate: Candidate) -> list[Prediction]:
        svm = self._svm(candidate).fit(self.gram, self.fold.ranks)
        return [Prediction(svm.predict(self.new_gram))]


class OneVersusAllSVM(_KernelSVMs):
    def trial(self, candidate: Candidate) -> list[Prediction]:
        """SVMA takes the largest score. SVMPA's product rule is a softmax of the log-odds."""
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
