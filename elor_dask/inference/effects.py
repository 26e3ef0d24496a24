"""Average marginal effects and effect curves of the fused probabilities.

Standard errors are by the delta method. They cover the members' parameters, a learned fusion's, and
the noise of averaging over a sample. The rows' features count as fixed.
"""

import operator
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.sampling import Sample
from elor_dask.core.variables import DATE
from elor_dask.fitting.first_pass import on_selection
from elor_dask.inference.averages import effect_sums
from elor_dask.inference.derivatives import moving_margins
from elor_dask.inference.derived import derived_factors, factor_tree
from elor_dask.inference.flags import STEPS_ONLY, effect_flags
from elor_dask.inference.joint import joint_covariance, why_no_joint
from elor_dask.inference.kinds import has_formula, why_no_coefficients
from elor_dask.inference.mixtures import mixture_variance
from elor_dask.inference.observed import Observed, weighted_quantiles
from elor_dask.inference.residuals import missed_effects
from elor_dask.inference.response import LinearResponse, prediction_cost, respond, through_scores
from elor_dask.inference.second_step import fusion_size
from elor_dask.inference.summary import as_notes, is_untestable
from elor_dask.inference.variables import Covariate, covariates_of, slopes_of
from elor_dask.inference.wald import CONFIDENCE, against_zero, interval
from elor_dask.model.model import Model

STEEP = "too steep"
_CLEAR = 1.5  # standard errors from 0, beyond which a missed effect is taken for real
_BUDGET = 2.5e9  # nanoseconds, by `prediction_cost`, for each computation on a sample
_FEWEST_ROWS = 1_000
_CURVE_ROWS = 20_000  # also enough for gradients, which only scale the standard errors
_CURVE_POINTS = 21
_CURVE_RANGE = (0.01, 0.99)

_OfPart = Callable[["Effects"], np.ndarray]  # of one part of a mixture


class Effects:
    """The effects of one model on some rows. `why_no_errors` is None if they have intervals."""

    def __init__(self, observed: Observed, encoding: dict[str, Any] | None) -> None:
        self.observed, self.model, self.features = observed, observed.model, observed.model.features
        self.encoding = encoding
        self.variables = covariates_of(self.model, encoding)
        self.names = [name for variable in self.variables for name in variable.effects]
        self.why_no_errors = why_no_joint(self.model, observed)
        self._missed = None if self.why_no_errors else missed_effects(observed, self.variables)
        self.numeric, self._numeric_features = slopes_of(self.variables)
        self.discrete = [variable for variable in self.variables if len(variable.changes)]
        self._n_states = sum(len(variable.changes) + 1 for variable in self.discrete)
        self._stand_in: Sample | None = None
        self._covariances: dict[bool, np.ndarray] = {}  # by whether it is a single model's

    def on(self, sample: Sample) -> "Effects":
        """With gradients taken on other rows, such as a subgroup's. The covariance is shared."""
        other = copy(self)
        other._stand_in = sample
        return other

    def _sample(self, n_predictions: float, most: float) -> Sample:
        """As many rows as can each be predicted so many times within the budget."""
        if self._stand_in is not None:
            return self._stand_in
        affordable = _BUDGET / (max(1, n_predictions) * prediction_cost(self.model))
        return self.observed.sample(min(max(affordable, _FEWEST_ROWS), most))

    def affordable_sample(self) -> Sample:
        """As many rows as a few seconds' work can give the effects of."""
        n_slopes = len(self.numeric)
        if not has_formula(self.model) and not why_no_coefficients(self.model):
            n_slopes = min(n_slopes, len(self.model.levels))
        return self._sample(2 * n_slopes + self._n_states, np.inf)

    def averages(self, confidence: float = CONFIDENCE, over: Sample | None = None) -> pd.DataFrame:
        """Each feature's mean effect on each level: over all rows in one pass, or a sample."""
        model, rows, total = self.model, self.observed.rows, self.observed.stats.totals.sum()
        if over is None:
            summarise = partial(effect_sums, model, self.variables)
            on_block = partial(on_selection, summarise, rows.layout, model.levels)
            effect = rows.reduce("effects", on_block, operator.add)[0] / total
            variance = np.zeros_like(effect)
        else:
            weights = over.weights / over.weights.sum()
            effect, weighted, squares = effect_sums(
                model, self.variables, replace(over, weights=weights)
            )
            spread = squares - 2 * effect * weighted + effect**2 * (weights @ weights)
            variance = spread.clip(0) * self._unsampled(over)
        return self.table(effect, variance, confidence)

    def table(self, effect: np.ndarray, variance: Any, confidence: float) -> pd.DataFrame:
        """Of (effects, levels) means. `variance` is what sampling their rows has added."""
        model = self.model
        se = np.sqrt(variance + self._from_parameters(Effects._effect_variances, Effects._means))
        scales = np.concatenate([np.empty(0), *(variable.scales for variable in self.variables)])
        effect_std, flags = effect * scales[:, None], effect_flags(self.observed, self.variables)
        if has_formula(model):  # these effects of 0 are conventions and not findings
            se[flags["redundant"] | flags[STEPS_ONLY]] = np.nan
        flags["undefined"] = np.isnan(effect).any(axis=1)
        # A slope holds only nearby. Carried a whole deviation, it may move a probability by over 1.
        flags[STEEP] = steep = (np.abs(effect_std) > 1).any(axis=1)
        effect_std[steep] = np.nan
        tested = np.where(is_untestable(flags)[:, None], np.nan, se).ravel()
        change = np.full(len(effect), "discrete", object)
        change[self.numeric] = "slope" if isinstance(model, Model) else "secant"
        each_level = partial(np.repeat, repeats=len(model.levels))
        table = pd.DataFrame(
            {
                "feature": each_level(np.array(self.names, object)),
                "level": np.tile(model.levels, len(effect)),
                "change": each_level(change),
                "effect": effect.ravel(),
                "se": se.ravel(),
                **against_zero(effect.ravel(), tested, model.record.design_df),
                **interval(effect.ravel(), tested, confidence, model.record.design_df),
                "effect_std": effect_std.ravel(),
                "note": each_level(np.array(as_notes(flags), object)),
            }
        )
        return self._widened(table, confidence)

    def _widened(self, table: pd.DataFrame, confidence: float) -> pd.DataFrame:
        """On few rows a learned fusion leans on one model, which can hide part of an effect.

        Where its training residuals show that, the interval takes in the effect that they imply.
        """
        if self._missed is None:
            return table
        missed, se = self._missed.reshape(2, -1)
        shrunk = (np.abs(missed) > _CLEAR * se) & table["ci_low"].notna()
        shrunk &= np.resize(self.model.present, len(table))
        implied = interval(table["effect"] + missed, se, confidence, self.model.record.design_df)
        return table.assign(
            ci_low=table["ci_low"].mask(shrunk, np.minimum(table["ci_low"], implied["ci_low"])),
            ci_high=table["ci_high"].mask(shrunk, np.maximum(table["ci_high"], implied["ci_high"])),
            note=table["note"].mask(shrunk, (table["note"] + ", shrunk").str.removeprefix(", ")),
        )

    def _from_parameters(self, variances: _OfPart, means: _OfPart) -> np.ndarray | float:
        """The variances that come from the model's parameters, or NaN if they are not known."""
        if self.why_no_errors:
            return np.nan
        parts = []
        for share, model in self.model.mixture:
            part = copy(self)
            part.model, part.observed = model, replace(self.observed, model=model)
            parts.append((share, means(part) if share < 1 else 0.0, variances(part)))
        return mixture_variance(parts)

    def _unsampled(self, sample: Sample) -> float:
        """The finite population correction, which is 0 for a sample of all the rows."""
        return 1 - len(sample) / self.observed.stats.n_rows

    @property
    def _covariance(self) -> np.ndarray:
        if (kind := self.model.settings.single) not in self._covariances:
            self._covariances[kind] = joint_covariance(self.observed)
        return self._covariances[kind]

    @property
    def fusion_varies(self) -> bool:
        """Whether the standard errors allow for learning the fusion."""
        return not self.why_no_errors and fusion_size(self.observed) > 0

    def _variances(self, gradients: np.ndarray) -> np.ndarray:
        """From (..., parameters) gradients."""
        flat = gradients.reshape(-1, gradients.shape[-1])
        variances = ((flat @ self._covariance) * flat).sum(axis=1)
        return variances.clip(0).reshape(gradients.shape[:-1])

    def _differentiable(self, n_gradients: int) -> tuple[LinearResponse, np.ndarray]:
        """Rows to take gradients on, and their weights, which sum to 1."""
        sample = self._sample(n_gradients * 3 * len(self.model.levels), _CURVE_ROWS)
        response = through_scores(self.model, sample.X, self.fusion_varies)
        return response, sample.weights / sample.weights.sum()

    def _means(self) -> np.ndarray:
        sample = self._sample(2 * len(self.numeric) + self._n_states, _CURVE_ROWS)
        return effect_sums(self.model, self.variables, sample)[0] / sample.weights.sum()

    def _effect_variances(self) -> np.ndarray:
        model, slopes = self.model, self.numeric
        variances = np.full((len(self.names), len(model.levels)), np.nan)
        if len(slopes):  # their gradients are second derivatives, and need a larger sample
            response, weights = self._differentiable(2 * len(model.levels))
            gradients = response.gradient_of_slopes(weights, self._numeric_features)
            variances[slopes] = self._variances(gradients)
        if self.discrete:
            response, weights = self._differentiable(self._n_states)
        for variable in self.discrete:
            at = [
                response.gradient_at(weights, variable.features, state) for state in variable.states
            ]
            variances[variable.changes] = self._variances(np.array(at[1:]) - at[0])
        if has_formula(model):
            return variances
        # A redundant feature's effect of 0 is a convention and not a finding, so it has no error.
        of_members = np.diagonal(model.trained.covariance, axis1=1, axis2=2)
        variances[np.isnan(of_members[:, : len(variances)]).any(axis=0)] = np.nan
        return variances

    def named(self, names: Sequence[str] | str | None) -> list[Covariate]:
        by_name = {variable.name: variable for variable in self.variables}
        names = [names] if isinstance(names, str) else list(by_name if names is None else names)
        if not by_name:
            raise ElorError("This model has only group effects or tokens. See term_effects.")
        if (unknown := [name for name in names if name not in by_name]) or not names:
            raise ElorError(
                f"columns must name some of the model's columns ({listing(by_name)}), "
                f"but it has {listing(unknown) or 'none'}. A category goes by its column's name."
            )
        return [by_name[name] for name in dict.fromkeys(names)]

    def curves(
        self, variables: Sequence[Covariate], confidence: float = CONFIDENCE
    ) -> pd.DataFrame:
        """The mean probabilities with one variable set, in every row, to each of some values."""
        pilot = self.observed.sample(_CURVE_ROWS)
        points = [(v, *point) for v in variables for point in self._points(v, pilot)]
        sample = self._sample(len(points), _CURVE_ROWS)
        response = respond(self.model, sample.X)
        weights = sample.weights / sample.weights.sum()
        proba, variance = np.empty((2, len(points), len(self.model.levels)))
        for index, (variable, _, state) in enumerate(points):
            by_row = response.at(variable.features, state)
            proba[index] = by_row @ weights
            variance[index] = (by_row - proba[index, :, None]) ** 2 @ weights**2
        variance *= self._unsampled(sample)
        variance += self._from_parameters(
            lambda part: part._curve_variances(points), lambda part: part._curve_means(points)
        )
        se, levels = np.sqrt(variance.ravel()), self.model.levels
        bounds = interval(proba.ravel(), se, confidence, self.model.record.design_df)
        table = pd.DataFrame(
            {
                "column": [variable.name for variable, _, _ in points for _ in levels],
                "value": [value for _, value, _ in points for _ in levels],
                "level": np.tile(levels, len(points)),
                "probability": proba.ravel(),
                "se": se,
                **{name: bound.clip(0, 1) for name, bound in bounds.items()},
            }
        )
        columns = self.encoding["columns"] if self.encoding else []
        # Their values are days since 1970, which a chart names as dates.
        table.attrs["dates"] = [column["name"] for column in columns if column["kind"] == DATE]
        return table

    def _curve_means(self, points: list[tuple[Covariate, Any, np.ndarray]]) -> np.ndarray:
        linear, weights = self._differentiable(len(points))
        return np.array([linear.at(v.features, state) @ weights for v, _, state in points])

    def _curve_variances(self, points: list[tuple[Covariate, Any, np.ndarray]]) -> np.ndarray:
        linear, weights = self._differentiable(len(points))
        at = [linear.gradient_at(weights, v.features, state) for v, _, state in points]
        return self._variances(np.array(at))

    def _points(self, variable: Covariate, sample: Sample) -> list[tuple[Any, np.ndarray]]:
        """Each value on a variable's curve, and the state of its features there."""
        if variable.labels:
            return list(zip(variable.labels, variable.states, strict=True))
        values = sample.X[:, variable.features[0]].astype(np.float64)
        known = ~np.isnan(values)
        grid = (
            np.unique(values[known]) if known.any() else self.features.center[variable.features[:1]]
        )
        if len(grid) > _CURVE_POINTS:
            low, high = weighted_quantiles(values[known], sample.weights[known], _CURVE_RANGE)
            if low == high:  # nearly all rows have one value
                low, high = grid[0], grid[-1]
            grid = self._grid(variable.features[0], low, high)
        flag = np.zeros(len(variable.features) - 1)
        return [(value, np.append(value, flag)) for value in grid.tolist()]

    def _grid(self, feature: int, low: float, high: float) -> np.ndarray:
        """A date's trend is taken whole weeks or days apart, or its parts would make it zigzag."""
        step = (high - low) / (_CURVE_POINTS - 1)
        if has_formula(self.model) and step >= 1 and _has_trend_and_cycle(self.model, feature):
            period = 7 if step >= 7 else 1
            step = period * np.ceil(step / period)
            return low + step * np.arange((high - low) // step + 1)
        return np.linspace(low, high, _CURVE_POINTS)


def _has_trend_and_cycle(model: Any, feature: int) -> bool:
    parts = [
        factor_tree(m) or ()
        for m in derived_factors(model).values()
        if feature in m.expression.inputs
    ]
    has_cycle = any(tree[0] in ("hour", "weekday") for tree in parts)
    return has_cycle and any(moving_margins(term, feature) for term in model.terms)
