"""The estimators' methods that explain a model or its predictions. Those with passes load Dask."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.estimators.survey import Sampled
from elor_dask.execution.blocks import is_in_memory
from elor_dask.execution.threads import one_blas_thread
from elor_dask.inference.kinds import require_parametric, why_no_coefficients, why_no_errors
from elor_dask.inference.ranges import Ranges
from elor_dask.inference.reasons import Reasons
from elor_dask.inference.summary import summarise
from elor_dask.inference.terms import require_formula, term_effects
from elor_dask.inference.wald import CONFIDENCE, critical_value
from elor_dask.model.model import Predictor
from elor_dask.store.model import Provenance

if TYPE_CHECKING:
    from elor_dask.inference.effects import Effects


class Interpretable(ABC):
    """Data arguments take all that `fit` takes, and are read block by block."""

    _provenance: Provenance

    @property
    @abstractmethod
    def _model(self) -> Predictor: ...

    @abstractmethod
    def _map(self, function: Any, X: Any) -> Any: ...

    def summary(self, *, confidence: float = CONFIDENCE) -> pd.DataFrame:
        """One row for each coefficient and each finite threshold of each member.

        The sign is R's: P(segment <= j | x) = F(threshold_j - x . coef). A positive coefficient
        in member k favours "above k" over "k" over "below k". It does not mean more of level k;
        `marginal_effects` answers that. A row with a `note` may have no test or interval.

        Columns: `member`, `term`, `kind`, `coef`, `se`, `z`, `p_value`, `ci_low`, `ci_high`,
        `coef_std` (per standard deviation), `odds_ratio`, `odds_ratio_low`, `odds_ratio_high`
        (logit link only), and `note` (separated, penalised, few cases, redundant or not converged).
        """
        table = summarise(self._model, confidence)
        if reason := why_no_coefficients(self._model):
            warn(f"This summary has thresholds only. {reason}")
        return table

    def term_effects(self, term: str, *, confidence: float = CONFIDENCE) -> pd.DataFrame:
        """What one term of the formula adds to each member's score, with errors.

        A curve or a pair has a row for each knot or category, and is straight between knots. NaN
        stands for a missing number. A parametric term has a row for each category, or for each of
        50 values over the training range. Effects average to 0 over the training rows. `text()` and
        `tags()` have a row for each token, from the strongest down.

        Columns: `member`, one for each of the term's variables, `effect`, `se`, `ci_low` and
        `ci_high`.
        """
        return term_effects(
            require_formula(self._model), term, confidence, self._provenance.encoding
        )

    def marginal_effects(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        strata: Any = None,
        fpc: Any = None,
        at: Mapping[str, Any] | None = None,
        by: Sequence[str] | str | None = None,
        confidence: float = CONFIDENCE,
    ) -> pd.DataFrame:
        """How each feature changes each level's probability, averaged over the rows of X.

        A number's effect is a slope, per unit. A category's is the discrete change from its
        reference. Effects sum to 0 over the levels. With a formula, a variable acts through every
        term that uses it, and a part such as `weekday(t)` also has discrete changes of its own.

        `at={"age": [30, 60]}` sets columns to each combination of values in all rows, and `by`
        names columns whose subgroups are averaged apart. Each gives the table a column in front.

        Rows count by the `sample_weight` given here, so pass that of the fit again. Given `y`, rows
        without a label are left out.

        Standard errors allow for learning the fusion. Those of an ensemble that is too large to
        keep its joint covariance need its training rows, with their `y`, weights and groups.

        Columns: `feature`, `level`, `change`, `effect`, `se`, `z`, `p_value`, `ci_low`, `ci_high`,
        `effect_std` (per standard deviation) and `note`.
        """
        from elor_dask.inference.scenarios import effects_within

        groups = Sampled(groups, strata, fpc)
        with one_blas_thread():
            effects = self._effects(confidence, X, y, sample_weight, groups)
            if at is None and by is None:
                table = effects.averages(confidence)
            else:
                table = effects_within(effects, at, by, confidence)
        # A formula's effects go through all of a variable's columns, however alike those are.
        if table["note"].str.contains("collinear").any():
            for note in self._model.record.of_kind("collinear"):
                warn(note.message)
        return table

    def effect_curves(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        strata: Any = None,
        fpc: Any = None,
        columns: Sequence[str] | str | None = None,
        confidence: float = CONFIDENCE,
    ) -> pd.DataFrame:
        """Each level's mean probability with one of `columns` set to each of a range of values.

        The other columns stay as they are. The mean is over a sample of up to 20,000 rows.
        Standard errors are as in `marginal_effects`.

        Columns: `column`, `value`, `level`, `probability`, `se`, `ci_low` and `ci_high`.
        """
        groups = Sampled(groups, strata, fpc)
        with one_blas_thread():
            effects = self._effects(confidence, X, y, sample_weight, groups)
            return effects.curves(effects.named(columns), confidence)

    def level_proba_interval(self, X: Any, confidence: float = CONFIDENCE) -> Any:
        """Each row's probability of each level, and of at least that level, with intervals.

        The DataFrame has a row for each row of X and each level. `row` is a frame's index, or an
        array's row number. Lazy input gives a Dask DataFrame.

        Columns: `row`, `level`, `probability`, `se`, `ci_low`, `ci_high`, `at_least`,
        `at_least_se`, `at_least_low` and `at_least_high`.
        """
        from elor_dask.inference.joint import why_no_joint
        from elor_dask.inference.profiles import interval_table, row_intervals

        model = self._model
        critical = critical_value(confidence, model.record.design_df)
        if reason := why_no_joint(model):
            raise ElorError(f"These probabilities have no intervals. {reason}")
        if doubts := model.record.of_kind("separated", "penalised", "few cases"):
            columns = dict.fromkeys(column for note in doubts for column in note.columns)
            warn(
                f"summary() gives no interval for {listing(columns)}, and says why. Do not trust "
                "the interval of a row whose probabilities rest on those."
            )
        values = self._map(partial(row_intervals, critical), X)
        return _as_table(partial(interval_table, levels=model.levels), values, X)

    def calibrate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, by_level: bool = False
    ) -> Self:
        """Prepare `predict_interval`, in one pass over rows that the model was not fitted on.

        One calibration serves every coverage. With `by_level`, ranges keep their coverage among
        the rows of each true level, and are wider. `save` keeps it, and any further fit drops it.
        """
        from elor_dask.estimators.calibrating import calibration_on

        found = calibration_on(self._model, self._provenance, X, y, sample_weight, by_level)
        self._provenance = replace(self._provenance, calibration=found.to_json())
        return self

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """(rows, 2): the lowest and highest label of each row's conformal range.

        Over rows like those given to `calibrate`, at least the share `coverage` have their true
        level in their range. Lazy input gives a Dask array.
        """
        return self._map(Ranges.of(self._model, self._provenance.calibration, coverage).labels, X)

    def explain(self, X: Any, *, member: Any = None) -> Any:
        """What each term adds to each row's prediction, as a DataFrame with a column for each.

        Without a formula, the terms are the columns of X. With the last column, "(baseline)", a
        row sums to the score of one model, or of the ensemble's `member`, which is a level.

        For a whole ensemble, and with nominal or scale terms, it sums to the expected level,
        counted from 0. The baseline is the training average, or after an update, the expected
        level of the first fit's average row. Lazy input gives a Dask DataFrame.
        """
        reasons = Reasons.of(self._model, self._provenance, member)
        return _as_table(reasons.table, self._map(reasons.parts, X), X)

    def surrogate_residuals(self, X: Any, y: Any, *, random_state: int = 0) -> Any:
        """For each row, a draw of its latent noise given its level.

        It is NaN where there is no label, or a missing value that the fit would drop.
        If the model is right, they have the link's distribution, centred, whatever the features.
        Draws follow `random_state` and the row's number. Lazy input gives a Dask array.
        """
        from elor_dask.estimators.by_row import residuals_of

        return residuals_of(self._model, self._provenance, X, y, random_state)

    def parallel_slopes(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        strata: Any = None,
        fpc: Any = None,
    ) -> pd.DataFrame:
        """Brant's test of whether one direction suits every cut of the scale.

        It fits an unpenalised binary model at each cut, with this model's link and features. The
        first row tests all features together. With many rows every difference is significant, so
        read `spread_std`: the largest slope minus the smallest, per standard deviation.

        Columns: `feature`, `statistic`, `df`, `p_value`, `spread`, `spread_std`, the slope at each
        cut as `coef_low|high`, and `note`, which says why a feature was not tested.
        `attrs["nominal"]` has the terms that fail, as text for `nominal=`, or None.
        """
        from elor_dask.estimators.rows import observe
        from elor_dask.inference import brant

        model = require_parametric(self._model)
        if y is None:
            raise ElorError("The test of parallel slopes needs the labels. Pass y.")
        groups = Sampled(groups, strata, fpc)
        with one_blas_thread():
            return brant.parallel_slopes(
                observe(model, self._provenance, X, y, sample_weight, groups),
                self._provenance.encoding,
            )

    def _effects(self, confidence: float, *data: Any) -> "Effects":
        from elor_dask.estimators.rows import observe
        from elor_dask.inference.effects import Effects

        model = self._model
        critical_value(confidence)  # refuses a bad one before any pass
        effects = Effects(observe(model, self._provenance, *data), self._provenance.encoding)
        if effects.why_no_errors and not why_no_errors(model):
            warn(f"These effects have no standard errors. {effects.why_no_errors}")
        return effects


def _as_table(table: Callable[[Any, Any], pd.DataFrame], values: Any, X: Any) -> Any:
    """`table(values, rows)`, where rows are a frame's index or an array's row numbers."""
    if is_in_memory(values):
        return table(values, X.index if isinstance(X, pd.DataFrame) else range(len(values)))
    from elor_dask.estimators.by_row import lazy_table

    return lazy_table(table, values, X)
