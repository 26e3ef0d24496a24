"""The comparators that have no kernel: trees, boosting and the extreme learning machine."""

from functools import cached_property

import numpy as np
from scipy.special import expit, logsumexp
from sklearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

from elor_dask.experiments.paper.learner import Answer, Learner, Point
from elor_dask.experiments.paper.machines import frank_hall

_ADABOOST_ROUNDS = 10  # Weka's default


def _tree(point: Point, seed: int) -> DecisionTreeClassifier:
    """CART with C4.5's criterion. The size of its leaves stands in for C4.5's pruning."""
    return DecisionTreeClassifier(
        criterion="entropy", min_samples_leaf=point["leaf_rows"], random_state=seed
    )


class TreeCuts(Learner):
    def trial(self, point: Point) -> list[Answer]:
        lesson, tree = self.lesson, _tree(point, self.lesson.protocol.seed)
        above = [
            tree.fit(lesson.X, lesson.ranks > cut).predict_proba(lesson.X_new)[:, 1]
            for cut in range(lesson.n_levels - 1)
        ]
        return [frank_hall(np.column_stack(above))]


class AdaBoost(Learner):
    def trial(self, point: Point) -> list[Answer]:
        lesson, seed = self.lesson, self.lesson.protocol.seed
        model = AdaBoostClassifier(
            _tree({"leaf_rows": 2}, seed), n_estimators=_ADABOOST_ROUNDS, random_state=seed
        )
        return [Answer(model.fit(lesson.X, lesson.ranks).predict(lesson.X_new))]


class ExtremeMachine(Learner):
    def trial(self, point: Point) -> list[Answer]:
        """Least squares from random sigmoid units to ordered codes, decoded by exponential loss."""
        lesson, units = self.lesson, point["hidden_units"]
        random = np.random.default_rng([lesson.protocol.seed, units])
        weights, bias = random.uniform(-1, 1, (lesson.X.shape[1], units)), random.random(units)
        codes = 2 * np.tri(lesson.n_levels) - 1
        output = LinearRegression(fit_intercept=False)
        output.fit(expit(lesson.X @ weights + bias), codes[lesson.ranks])
        found = output.predict(expit(lesson.X_new @ weights + bias))
        return [Answer(logsumexp(-found[:, None] * codes, axis=2).argmin(axis=1))]


class GradientBoosting(Learner):
    @cached_property
    def _stages(self) -> list[np.ndarray]:
        lesson = self.lesson
        model = HistGradientBoostingClassifier(
            max_iter=max(lesson.protocol.rounds),
            max_depth=3,
            min_samples_leaf=5,
            early_stopping=False,
            random_state=lesson.protocol.seed,
        )
        return list(model.fit(lesson.X, lesson.ranks).staged_predict_proba(lesson.X_new))

    def trial(self, point: Point) -> list[Answer]:
        return [Answer.of(self._stages[point["rounds"] - 1])]
