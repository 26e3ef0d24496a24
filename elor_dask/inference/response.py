"""How the fused probabilities of some rows respond to their features and to the parameters.

Probabilities are (levels, rows) here. Derivatives are finite differences of the model's own
predictions, so they hold for every link, fusion rule and stretch.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.design.design import Design
from elor_dask.design.matrix import DesignMatrix
from elor_dask.design.varying import LOG_SCALE
from elor_dask.inference.derivatives import derivatives
from elor_dask.inference.derived import readers, with_derived
from elor_dask.inference.kinds import has_formula, why_no_coefficients
from elor_dask.model.model import Model, fusion_inputs
from elor_dask.model.varying import VaryingModel

_STEP = 1e-5  # in a score, or in standard deviations of a feature
_PARAMETER_STEP = 1e-6
_OUTER_STEP = 1e-3  # for a difference of differences, which must stay clear of rounding
_SECANT = 0.5  # standard deviations to each side


class Response:
    """Works on any model, at one prediction for each change."""

    def __init__(self, model: Any, X: np.ndarray) -> None:
        self.model, self.features = model, model.features
        self.X = np.where(np.isnan(X), model.features.center, X)

    def at(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The probabilities with some features set to other values."""
        before = self.X[:, features]
        self.X[:, features] = values
        proba = self.model.level_proba(self.X).T
        self.X[:, features] = before
        return proba

    def slopes(self, features: np.ndarray) -> np.ndarray:
        """(features, levels, rows)."""
        # Another library's classifier may be a tree, whose derivative is 0 almost everywhere.
        steps = self.features.scale * (_STEP if isinstance(self.model, Model) else _SECANT)
        slopes = np.empty((len(features), len(self.model.levels), len(self.X)))
        for slope, feature in zip(slopes, features[:, None], strict=True):
            low, high = (self.X[:, feature] + sign * steps[feature] for sign in (-1, 1))
            slope[:] = (self.at(feature, high) - self.at(feature, low)) / (high - low).T
        return slopes


class LinearResponse(Response):
    """Features act through the members' few scores, so a change costs no product with the rows.

    Gradients are of weighted sums of probabilities, over each member's coefficients and centred
    thresholds, and then, `with_fusion`, over the learned fusion's weights.
    """

    def __init__(self, model: Model, X: np.ndarray, with_fusion: bool = False) -> None:
        self.model, self.features, self.with_fusion = model, model.features, with_fusion
        self.coef, self.thresholds, _ = model.trained
        self.matrix = model.design.matrix(X)
        self.scores = self.matrix.scores(self.coef)

    def _proba(self, scores: np.ndarray, thresholds: np.ndarray | None = None) -> np.ndarray:
        model, present = self.model, self.model.present
        thresholds = self.thresholds if thresholds is None else thresholds
        proba = np.zeros((len(present), scores.shape[1]))
        proba[present] = model.fuse(model.log_proba_at(scores, thresholds))
        return proba

    def _scores_at(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        moved = values - self.features.center[features] - self.matrix.columns[:, features]
        return self.scores + self.coef[:, features] @ moved.T

    def _along(
        self, features: np.ndarray, function: Callable[[np.ndarray], np.ndarray], step: float
    ) -> np.ndarray:
        """The derivative of a function of the scores along each feature, by the chain rule."""
        moves = step * np.eye(len(self.coef))[..., None]
        changes = [function(self.scores + move) - function(self.scores - move) for move in moves]
        return np.tensordot(self.coef[:, features].T / (2 * step), np.array(changes), 1)

    def at(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self._proba(self._scores_at(features, values))

    def slopes(self, features: np.ndarray) -> np.ndarray:
        return self._along(features, self._proba, _STEP)

    def on_members(
        self, function: Callable[..., np.ndarray], weights: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of `function(scores, thresholds) @ weights`.

        It is (outputs, members, parameters), and then (outputs, members, rows) along the scores.
        """
        base, (n_members, p) = function(scores, self.thresholds), self.coef.shape
        gradient = np.zeros((len(base), n_members, p + self.thresholds.shape[1]))
        along = np.empty((len(base), *scores.shape))
        for member, move in enumerate(_PARAMETER_STEP * np.eye(n_members)[..., None]):
            slope = (function(scores + move, self.thresholds) - base) * (weights / _PARAMETER_STEP)
            gradient[:, member, :p], along[:, member] = self.matrix.gradient(slope), slope
        # A rare level's thresholds are close together, and must not cross.
        step = min(_PARAMETER_STEP, 1e-3 * np.abs(np.diff(self.thresholds)).min(initial=np.inf))
        for member, cut in np.argwhere(np.isfinite(self.thresholds)):
            moved = self.thresholds.copy()
            moved[member, cut] += step
            gradient[:, member, p + cut] = (function(scores, moved) - base) @ weights / step
        return gradient, along

    def of_each_row(self) -> tuple[np.ndarray, np.ndarray]:
        """(rows, levels) probabilities, and the (rows, levels, parameters) gradient of each."""
        scores, thresholds, present = self.scores, self.thresholds, self.model.present
        proba, (n_members, p) = self._proba(scores).T, self.coef.shape
        gradient = np.zeros((*proba.shape, n_members, p + thresholds.shape[1]))
        columns = self.matrix.columns
        if columns.shape[1] < p:  # smooth terms have sparse columns
            columns = self.matrix.scores(np.eye(p)).T
        for member, move in enumerate(_STEP * np.eye(n_members)[..., None]):
            slope = (self._proba(scores + move) - self._proba(scores - move)).T / (2 * _STEP)
            gradient[:, :, member, :p] = slope[..., None] * columns[:, None]
        step = min(_STEP, 1e-3 * np.abs(np.diff(thresholds)).min(initial=np.inf))
        for member, cut in np.argwhere(np.isfinite(thresholds)):
            move = np.zeros_like(thresholds)
            move[member, cut] = step
            change = self._proba(scores, thresholds + move) - self._proba(scores, thresholds - move)
            gradient[:, :, member, p + cut] = change.T / (2 * step)
        on_fusion = np.empty((*proba.shape, 0))
        if self.with_fusion:
            design = fusion_inputs(self.model, scores, thresholds)[0].T
            slopes = proba[..., None] * (np.eye(len(present)) - proba[:, None])[..., present]
            on_fusion = (slopes[..., None] * design[:, None, None]).reshape(*proba.shape, -1)
        return proba, _side_by_side(gradient, on_fusion)

    def _on_fusion(self, weights: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """(levels, the fusion's parameters), or no columns if those count as fixed."""
        present = self.model.present
        if not self.with_fusion:
            return np.empty((len(present), 0))
        design, proba = fusion_inputs(self.model, scores, self.thresholds)
        softmax_slopes = proba[:, None] * (np.eye(len(proba))[..., None] - proba)
        gradient = np.zeros((len(present), len(proba) * len(design)))
        gradient[present] = (softmax_slopes @ (design * weights).T).reshape(len(proba), -1)
        return gradient

    def gradient_at(
        self, weights: np.ndarray, features: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """(levels, parameters): the gradient of `at(features, values) @ weights`."""
        scores = self._scores_at(features, values)
        gradient, along = self.on_members(self._proba, weights, scores)
        moved = values - self.features.center[features]
        gradient[..., features] = along.sum(axis=2, keepdims=True) * moved
        return _side_by_side(gradient, self._on_fusion(weights, scores))

    def gradient_of_slopes(self, weights: np.ndarray, features: np.ndarray) -> np.ndarray:
        """(features, levels, parameters): the gradient of `slopes(features) @ weights`."""
        on_members = partial(self.on_members, self._proba, weights)
        gradient = self._along(features, lambda scores: on_members(scores)[0], _OUTER_STEP)
        gradient[np.arange(len(features)), :, :, features] += on_members(self.scores)[1].sum(axis=2)
        on_fusion = self._along(features, partial(self._on_fusion, weights), _OUTER_STEP)
        return _side_by_side(gradient, on_fusion)


class FormulaResponse(LinearResponse):
    """A change in a variable computes again only the terms that read it."""

    def __init__(self, model: Model, X: np.ndarray, with_fusion: bool = False) -> None:
        super().__init__(model, X, with_fusion)
        self.X = with_derived(model, X)
        self._others: dict[int, np.ndarray] = {}

    def _reading(self, feature: int) -> list[tuple[slice, DesignMatrix]]:
        """The terms that read the feature. One that is alike in all rows has a single row."""
        is_constant = (self.X[:, feature] == self.X[:1, feature]).all()
        found = []
        for term, span in readers(self.model, feature):
            X = self.X[:1] if is_constant and len(term.inputs) == 1 else self.X
            found.append((span, Design(self.features, (term,)).matrix(X)))
        return found

    def _added(self, matrices: list[tuple[slice, DesignMatrix]]) -> np.ndarray:
        each = (matrix.scores(self.coef[:, span]) for span, matrix in matrices)
        return sum(each, np.zeros_like(self.scores))

    def _set(
        self, feature: int, value: float
    ) -> tuple[np.ndarray, list[tuple[slice, DesignMatrix]]]:
        """The scores with the feature at this value in all rows, and the terms that read it.

        They are NaN if that leaves some row outside the formula's domain, as it may in log(a - b).
        """
        if feature not in self._others:
            self._others = {feature: self.scores - self._added(self._reading(feature))}
        before = self.X[:, feature].copy()
        self.X[:, feature] = value
        try:
            matrices = self._reading(feature)
        except ElorError:
            return np.full_like(self.scores, np.nan), []
        finally:
            self.X[:, feature] = before
        return self._others[feature] + self._added(matrices), matrices

    def _derivatives(self, feature: int) -> list[tuple[slice, DesignMatrix]]:
        """A row whose number is missing keeps its scores, and takes the slopes at the mean."""
        X = self.X.copy(order="F")
        X[np.isnan(X[:, feature]), feature] = self.features.center[feature]
        terms = readers(self.model, feature)
        return [(span, m) for term, span in terms for m in derivatives(term, X, feature)]

    def at(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self._proba(self._set(features[0], values[0])[0])

    def slopes(self, features: np.ndarray) -> np.ndarray:
        moves = _STEP * np.eye(len(self.coef))[..., None]
        changes = [self._proba(self.scores + m) - self._proba(self.scores - m) for m in moves]
        rates = np.array([self._added(self._derivatives(feature)) for feature in features])
        return np.einsum("fmr,mlr->flr", rates, np.array(changes) / (2 * _STEP))

    def gradient_at(
        self, weights: np.ndarray, features: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        scores, matrices = self._set(features[0], values[0])
        gradient, along = self.on_members(self._proba, weights, scores)
        for span, matrix in matrices:
            is_shared = len(matrix.columns) == 1
            gradient[..., span] = matrix.gradient(
                along.sum(2, keepdims=True) if is_shared else along
            )
        return _side_by_side(gradient, self._on_fusion(weights, scores))

    def gradient_of_slopes(self, weights: np.ndarray, features: np.ndarray) -> np.ndarray:
        along, found = self.on_members(self._proba, weights, self.scores)[1], []
        for feature in features:
            matrices = self._derivatives(feature)
            rates = self._added(matrices)
            # Each row's scores move equally far, and its weight makes up for its own rate.
            sizes = np.abs(rates).max(axis=0)
            move = _OUTER_STEP * rates / np.where(sizes > 0, sizes, 1)
            own, ends = (
                weights * sizes / (2 * _OUTER_STEP),
                (self.scores + move, self.scores - move),
            )
            gradient = np.subtract(*(self.on_members(self._proba, own, end)[0] for end in ends))
            for span, matrix in matrices:
                gradient[..., span] += matrix.gradient(along)
            on_fusion = np.subtract(*(self._on_fusion(own, end) for end in ends))
            found.append(_side_by_side(gradient, on_fusion))
        return np.array(found)


class VaryingResponse(FormulaResponse):
    """With nominal or scale terms, a row's predictors take the place of the members' scores.

    They are held in units of the rows' typical scale, so that a small step in them is small.
    """

    def __init__(self, model: VaryingModel, X: np.ndarray) -> None:
        super().__init__(model, X)
        self.feeds, self.coef = model.feeds, model.feeds * self.coef
        self.scores = self.matrix.scores(self.coef)
        typical = np.median(self.scores[LOG_SCALE]) if len(X) else 0.0
        per_unit = np.exp(-typical)
        self.coef[:LOG_SCALE] *= per_unit
        self.scores[:LOG_SCALE] *= per_unit
        self.scores[LOG_SCALE] -= typical
        self.thresholds = self.thresholds * per_unit
        on_cuts = np.outer(np.arange(len(self.feeds)) == 0, np.ones(self.thresholds.size))
        self._own = np.hstack([self.feeds, on_cuts])
        self._own[:LOG_SCALE] *= per_unit

    def of_each_row(self) -> tuple[np.ndarray, np.ndarray]:
        proba, gradient = super().of_each_row()
        return proba, self._of_parameters(gradient)

    def _of_parameters(self, gradient: np.ndarray) -> np.ndarray:
        """From one over (predictor, parameter), in which each parameter has one predictor."""
        return (gradient.reshape(*gradient.shape[:-1], *self._own.shape) * self._own).sum(axis=-2)

    def gradient_at(
        self, weights: np.ndarray, features: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        return self._of_parameters(super().gradient_at(weights, features, values))

    def gradient_of_slopes(self, weights: np.ndarray, features: np.ndarray) -> np.ndarray:
        return self._of_parameters(super().gradient_of_slopes(weights, features))


def through_scores(model: Model, X: np.ndarray, with_fusion: bool = False) -> LinearResponse:
    """The response of a linear model or of one with a formula."""
    if isinstance(model, VaryingModel):
        return VaryingResponse(model, X)
    return (FormulaResponse if has_formula(model) else LinearResponse)(model, X, with_fusion)


def _side_by_side(on_members: np.ndarray, on_fusion: np.ndarray) -> np.ndarray:
    return np.concatenate([on_members.reshape(*on_fusion.shape[:-1], -1), on_fusion], axis=-1)


class MixedResponse(Response):
    """Of a model whose probabilities are a mixture of other models'."""

    def __init__(self, model: Model, X: np.ndarray) -> None:
        self.parts = [(share, through_scores(part, X)) for share, part in model.mixture]

    def at(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.sum([share * part.at(features, values) for share, part in self.parts], axis=0)

    def slopes(self, features: np.ndarray) -> np.ndarray:
        return np.sum([share * part.slopes(features) for share, part in self.parts], axis=0)


def respond(model: Any, X: np.ndarray) -> Response:
    if not isinstance(model, Model) or not (model.design.is_linear or has_formula(model)):
        return Response(model, X)
    return MixedResponse(model, X) if model.mixed_with else through_scores(model, X)


def prediction_cost(model: Any) -> float:
    """Roughly the nanoseconds that one changed row takes, for sizing samples."""
    fusing = 250.0 * len(model.levels)
    if has_formula(model) or not why_no_coefficients(model):
        return fusing
    return fusing + (10.0 * model.coef.shape[1] if isinstance(model, Model) else 10_000.0)
