"""The ensemble."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator

from elor_dask.core.errors import ElorError
from elor_dask.estimators.base import OrdinalEstimator, as_seed
from elor_dask.estimators.threshold import OrdinalDiscriminant, OrdinalLogistic, ThresholdEstimator
from elor_dask.model.model import Predictor
from elor_dask.model.settings import Settings

_CLASSIFIER = ("fit", "predict_proba", "get_params")


class _MisplacedError(ElorError, TypeError):
    """Python raises a TypeError for an unknown argument, and `set_params` a ValueError."""


def _refuse_misplaced(given: Mapping[str, Any], base: Any) -> None:
    """Say where an argument of the base model goes, if it was given to the ensemble."""
    bases = [OrdinalLogistic(), OrdinalDiscriminant()] if base is None else [base]
    for name in [name for name in given if name not in ELOR._get_param_names()]:
        inner = name.removeprefix("estimator__")
        for model in bases:
            if isinstance(model, BaseEstimator) and inner in model.get_params():
                value = f"{inner}={given[name]!r}"
                raise _MisplacedError(
                    f"{inner} is an argument of the base model, not of ELOR. Write "
                    f"ELOR({type(model).__name__}({value})), or in set_params and in a search's "
                    f"grid, call it estimator__{inner}."
                )


def _refusing_misplaced(cls: Any) -> Any:
    """Wrapping keeps the constructor's signature, from which scikit-learn reads its arguments."""
    init = cls.__init__

    @wraps(init)
    def checked(self: Any, *positional: Any, **named: Any) -> None:
        _refuse_misplaced(named, positional[0] if positional else named.get("estimator"))
        init(self, *positional, **named)

    cls.__init__ = checked
    return cls


@_refusing_misplaced
@dataclass(eq=False, repr=False)
class ELOR(OrdinalEstimator):
    """Ensemble learning for ordinal regression: one threshold model for each level, fused.

    Member k sorts the rows into three segments: below k, at k and above k. All members are trained
    together, in shared passes over the data.

    Parameters
    ----------
    estimator
        The members' model: `OrdinalLogistic()`, which is the default, `OrdinalSVM()`,
        `OrdinalDiscriminant()`, or any scikit-learn classifier with `predict_proba`.
    fusion
        "learned", or the paper's "product", "mean" or "simple".
    distribution
        How a member spreads a segment's probability over its levels, for `member_proba` and for
        the product and mean: "equal", "frequency" or "inverse".
    decision
        How `predict` chooses: "mode", "median", or a matrix cost[true, predicted] in rank order.
    min_gap
        A member whose two thresholds are closer than this is stretched before probabilities are
        taken. "auto" is 4 for SVM and discriminant members, and 0 for logistic ones.
    levels
        The labels from lowest to highest. Needed for text, unless y is an ordered Categorical.
    random_state
        Seeds the samples and folds.
    """

    estimator: Any = None
    fusion: str = "learned"
    distribution: str = "equal"
    decision: Any = "mode"
    min_gap: float | str = "auto"
    levels: Sequence[Any] | None = None
    random_state: Any = 0

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. `estimator__C` and the like also reach the default base model."""
        base = params.get("estimator", self.estimator)
        known = self._get_param_names()  # a subclass may have more
        _refuse_misplaced({k: v for k, v in params.items() if k.split("__")[0] not in known}, base)
        if base is None and any(name.startswith("estimator__") for name in params):
            params["estimator"] = OrdinalLogistic()
        return super().set_params(**params)

    @property
    def _base(self) -> Any:
        return OrdinalLogistic() if self.estimator is None else self.estimator

    def _settings(self) -> Settings:
        own = {
            name: getattr(self, name) for name in ("fusion", "distribution", "decision", "min_gap")
        }
        base = self._base
        if isinstance(base, ThresholdEstimator):
            return base._settings(single=False, seed=self.random_state, **own)
        if isinstance(base, type) or not all(hasattr(base, name) for name in _CLASSIFIER):
            raise ElorError(
                "estimator must be an OrdinalLogistic(), OrdinalSVM(), OrdinalDiscriminant(), or a "
                f"scikit-learn classifier with predict_proba. It is {base!r}."
            )
        if self.min_gap not in ("auto", 0):
            raise ElorError(f"min_gap needs thresholds, and {base!r} has none. Leave it out.")
        return Settings("external", seed=as_seed(self.random_state), **own)

    def _arguments(self) -> dict[str, Any]:
        ours = isinstance(self._base, ThresholdEstimator)
        arguments = self._base._arguments() if ours else {"levels": None}
        return arguments if self.levels is None else arguments | {"levels": self.levels}

    @property
    def _classifier(self) -> Any:
        return None if isinstance(self._base, ThresholdEstimator) else self.estimator

    def member_proba(self, X: Any) -> Any:
        """(rows, members, levels): each member's distribution over the levels, in rank order."""
        return self._map(Predictor.member_proba, X)

    def vcov(self) -> pd.DataFrame:
        """The covariance of all members' parameters, by `member` and `term` as in `summary()`."""
        from elor_dask.inference.across_members import joint_table

        return joint_table(self._model)

    def wald_test(
        self, term: str | Sequence[str] | None = None, *, hypothesis: str = "equal"
    ) -> pd.DataFrame:
        """Test that a term's coefficients are "equal" in all members, or "zero" in all.

        They are equal if one model of all the levels is right. `term` is a term of the formula, a
        column of X, or one coefficient. A list is tested jointly, and None gives a row for each
        term. A row with a `note` may have no test.

        Columns: `term`, `hypothesis`, `statistic`, `df`, `p_value` and `note`.
        """
        from elor_dask.inference.across_members import member_tests

        return member_tests(self._model, self._provenance.encoding, term, hypothesis)
