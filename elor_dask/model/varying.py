"""A fitted model with nominal or scale terms. `design/varying.py` says what those are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.fusion import FINITE_FLOOR
from elor_dask.core.links import LINKS
from elor_dask.design.design import Design
from elor_dask.design.varying import SCORE, crossed, feeds, in_order, inverse_scale, row_thresholds
from elor_dask.model.model import Model, Predictor
from elor_dask.model.settings import Settings

NO_ONE_SCORE = (
    "This needs one score for each row and one set of thresholds, which a model with nominal= or "
    "scale= does not have. Fit it without them, or read its marginal effects."
)


class _WithoutOneScore(Design):
    """Code that takes all the columns for one score is refused, and does not go wrong."""

    def scores(self, *arguments: Any, **options: Any) -> np.ndarray:
        raise ElorError(NO_ONE_SCORE)


@dataclass(frozen=True, eq=False)
class VaryingModel(Model):
    """`coef` has the coefficients of all terms. Nominal and scale terms have an origin of 0."""

    @property
    def design(self) -> Design:
        return _WithoutOneScore(self.features, self.terms)

    @cached_property
    def feeds(self) -> np.ndarray:
        return feeds(self.terms, self.relabelling.width)

    def predictors(self, X: np.ndarray) -> np.ndarray:
        """(predictors, rows)."""
        return super().design.scores(self.feeds * self.coef, X)

    def log_proba(self, X: np.ndarray) -> np.ndarray:
        return self.log_proba_at(self.predictors(X), self.trained.thresholds)

    def log_proba_at(self, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """`scores` are the rows' predictors."""
        if len(scores) != len(self.feeds):
            raise ElorError(NO_ONE_SCORE)
        ends = in_order(row_thresholds(scores, thresholds)) - scores[SCORE]
        edges = np.pad(
            ends * inverse_scale(scores), ((1, 1), (0, 0)), constant_values=(-np.inf, np.inf)
        )
        lower, upper = edges[:-1], edges[1:]
        log_proba = LINKS[self.settings.link].log_interval(lower, upper, -np.expm1(lower - upper))
        return np.maximum(log_proba, FINITE_FLOOR)


def kind_of_model(settings: Settings) -> type[Model]:
    return VaryingModel if settings.varying else Model


def thresholds_cross(model: Predictor, X: np.ndarray) -> np.ndarray:
    """For each row. Only nominal terms can make them."""
    if not isinstance(model, VaryingModel):
        return np.zeros(len(X), bool)
    return crossed(row_thresholds(model.predictors(X), model.trained.thresholds))
