"""The estimators' methods that explain a fitted model. Those that read rows load Dask."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from elor_dask.core.errors import ElorError, warn
from elor_dask.estimators.survey import Sampled
from elor_dask.execution.threads import one_blas_thread
from elor_dask.inference.kinds import require_parametric, why_no_coefficients, why_no_errors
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
        confidence: float = CONFIDENCE,
    ) -> pd.DataFrame:
        """How each feature changes each level's probability, averaged over the rows of X.

        A number's effect is a slope, per unit. A category's is the discrete change from its
        reference. Effects sum to 0 over the levels. With a formula, a variable acts through every
        term that uses it, and a part such as `weekday(t)` also has discrete changes of its own.

        An ensemble's standard errors need its training rows with their `y`, weights and groups.
        They allow for learning the fusion, except on few rows, where they treat it as known.

        Columns: `feature`, `level`, `change`, `effect`, `se`, `z`, `p_value`, `ci_low`, `ci_high`,
        `effect_std` (per standard deviation) and `note`.
        """
        groups = Sampled(groups, strata, fpc)
        with one_blas_thread():
            table = self._effects(confidence, X, y, sample_weight, groups).averages(confidence)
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
