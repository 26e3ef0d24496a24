"""The ensemble."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.estimators.base import OrdinalEstimator
from elor_dask.estimators.threshold import OrdinalLogistic, ThresholdEstimator
from elor_dask.models.model import Model
from elor_dask.models.settings import Settings


class ELOR(OrdinalEstimator):
    """Ensemble learning for ordinal regression: one threshold model for each level, fused.

    Member k relabels the rows as below k, equal to k or above k. All members are trained together,
    in shared passes over the data.

    Parameters
    ----------
    estimator
        The members' model. The default is `OrdinalLogistic()`.
    fusion
        "learned", or the paper's "product", "mean" or "simple".
    distribution
        How a member spreads a group's probability over its levels, for `member_proba` and for the
        product and mean: "equal", "frequency" or "inverse".
    decision
        How `predict` chooses: "mode", "median", or a matrix cost[true, predicted] in rank order.
    min_gap
        A member whose two thresholds are closer than this is stretched before probabilities are
        taken. "auto" suits the base model.
    levels
        The labels from lowest to highest. Needed for text, unless y is an ordered Categorical.
    random_state
        Seeds the samples and folds.
    """

    def __init__(
        self,
        estimator: Any = None,
        fusion: str = "learned",
        distribution: str = "equal",
        decision: Any = "mode",
        min_gap: float | str = "auto",
        levels: Sequence[Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.fusion = fusion
        self.distribution = distribution
        self.decision = decision
        self.min_gap = min_gap
        self.levels = levels
        self.random_state = random_state

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. `estimator__C` and the like also reach the default base model."""
        nested = any(name.startswith("estimator__") for name in params)
        if nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = OrdinalLogistic()
        return super().set_params(**params)

    def _member(self) -> ThresholdEstimator:
        member = OrdinalLogistic() if self.estimator is None else self.estimator
        if not isinstance(member, ThresholdEstimator):
            raise ElorError(f"estimator must be an OrdinalLogistic(), not {member!r}.")
        return member

    def _settings(self) -> Settings:
        return self._member()._settings(
            single=False,
            fusion=self.fusion,
            distribution=self.distribution,
            decision=self.decision,
            min_gap=self.min_gap,
            seed=self.random_state,
        )

    def _arguments(self) -> dict[str, Any]:
        arguments = self._member()._arguments()
        return arguments if self.levels is None else arguments | {"levels": self.levels}

    def member_proba(self, X: Any) -> Any:
        """(rows, members, levels): each member's distribution over the levels, in rank order."""
        return self._map(_member_proba, X)


def _member_proba(model: Model, X: np.ndarray) -> np.ndarray:
    return model.member_proba(X)
