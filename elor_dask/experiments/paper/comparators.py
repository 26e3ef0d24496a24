"""The comparators that have no kernel: trees, boosting and the extreme learning machine."""

from functools import cached_property

import numpy as np
from scipy.special import expit, logsumexp
from sklearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

from elor_dask.experiments.paper.fitter import Candidate, Fitter, Prediction
from elor_dask.experiments.paper.svm_comparators import frank_hall

_ADABOOST_ROUNDS = 10  # Weka's default


def _tree(candidate: Candidate, seed: int) -> DecisionTreeClassifier:
    """CART with C4.5's criterion. The size of its leaves stands in for C4.5's pruning."""
    return DecisionTreeClassifier(
        criterion="entropy", min_samples_leaf=candidate["leaf_rows"], random_state=seed
    )


class TreeCuts(Fitter):
    def trial(self, candidate: Candidate) -> list[Prediction]:
        fold, tree = self.fold, _tree(candidate, self.fold.protocol.seed)
        above = [
            tree.fit(fold.X, fold.ranks > cut).predict_proba(fold.X_new)[:, 1]
            for cut in range(fold.n_levels - 1)
        ]
        return [frank_hall(np.column_stack(above))]


class AdaBoost(Fitter):
    def trial(self, candidate: Candidate) -> list[Prediction]:
        fold, seed = self.fold, self.fold.protocol.seed
        model = AdaBoostClassifier(
            _tree({"leaf_rows": 2}, seed), n_estimators=_ADABOOST_ROUNDS, random_state=seed
        )
        return [Prediction(model.fit(fold.X, fold.ranks).predict(fold.X_new))]


class ExtremeLearningMachine(Fitter):
    def trial(self, candidate: Candidate) -> list[Prediction]:
        """Least squares from random sigmoid units to ordered codes, decoded by exponential loss."""
        fold, units = self.fold, candidate["hidden_units"]
        random = np.random.default_rng([fold.protocol.seed, units])
        weights, bias = random.uniform(-1, 1, (fold.X.shape[1], units)), random.random(units)
        codes = 2 * np.tri(fold.n_levels) - 1
        output = LinearRegression(fit_intercept=False)
        output.fit(expit(fold.X @ weights + bias), codes[fold.ranks])
        found = output.predict(expit(fold.X_new @ weights + bias))
        return [Prediction(logsumexp(-found[:, None] * codes, axis=2).argmin(axis=1))]


class GradientBoosting(Fitter):
    @cached_property
    def _stages(self) -> list[np.ndarray]:
        fold = self.fold
        model = HistGradientBoostingClassifier(
            max_iter=max(fold.protocol.rounds),
            max_depth=3,
            min_samples_leaf=5,
            early_stopping=False,
            random_state=fold.protocol.seed,
        )
        return list(model.fit(fold.X, fold.ranks).staged_predict_proba(fold.X_new))

    def trial(self, candidate: Candidate) -> list[Prediction]:
        return [Prediction.of(self._stages[candidate["rounds"] - 1])]
