"""The estimators' methods that explain a fitted model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, warn
from elor_dask.core.hashing import Holdout
from elor_dask.estimators.inputs import as_vector
from elor_dask.estimators.pairing import check_pairing
from elor_dask.estimators.scoring import encoded
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import rows_from_arrays, with_known_length
from elor_dask.execution.threads import one_blas_thread
from elor_dask.fitting.selection import label_digest
from elor_dask.inference import brant
from elor_dask.inference.effects import Effects
from elor_dask.inference.kinds import require_coefficients, why_no_coefficients, why_no_errors
from elor_dask.inference.observed import Observed
from elor_dask.inference.summary import summarise
from elor_dask.inference.wald import CONFIDENCE, critical_value
from elor_dask.model.model import Predictor
from elor_dask.store.model import Provenance


def rows_for(
    model: Predictor, provenance: Provenance, X: Any, y: Any, weight: Any, group: Any = None
) -> Rows:
    """The user's data in the model's features. Without y, all rows get the lowest level."""
    check_pairing(X=X, y=y, sample_weight=weight, groups=group)
    matrix, layout = encoded(X, model.feature_names, provenance, "the model", y, counted=True)
    if y is None:
        matrix = with_known_length(matrix)
        y = np.broadcast_to(np.int8(0), matrix.shape[:1])
        layout = replace(layout, coded_levels=model.levels)
    given = {"y": y, "weight": weight, "group": group}
    vectors = {name: as_vector(vector, name) for name, vector in given.items()}
    return rows_from_arrays(matrix, layout, **vectors)


def as_in_training(rows: Rows, provenance: Provenance) -> Rows:
    """Leave out rows with a missing feature, if the fit did."""
    return rows.with_layout(drop_missing=provenance.missing == "drop")


def observe(
    model: Predictor, provenance: Provenance, X: Any, y: Any, weight: Any, group: Any = None
) -> Observed:
    """Given the whole data set of a fit that held rows out, this keeps to the training rows."""
    rows = as_in_training(rows_for(model, provenance, X, y, weight, group), provenance)
    fit = provenance.training or {}
    if y is not None and fit.get("holdout") and label_digest(rows, model.levels) == fit["labels"]:
        rows = rows.with_layout(split=Holdout.training(fit["holdout"], fit["seed"]))
    return Observed.of(model, rows, labelled=y is not None)


class Interpretable(ABC):
    """Data arguments take all that `fit` takes, and are read block by block."""

    _provenance: Provenance

    @property
    @abstractmethod
    def _model(self) -> Predictor: ...

    def summary(self, *, confidence: float = CONFIDENCE) -> pd.DataFrame:
        """One row for each coefficient and each finite threshold of each member.

        The sign is R's: P(group <= j | x) = F(threshold_j - x . coef). A positive coefficient in
        member k favours "above k" over "k" over "below k". It does not mean more of level k;
        `marginal_effects` answers that. A separated or penalised row has no test or interval.

        Columns: `member`, `term`, `kind`, `coef`, `se`, `z`, `p_value`, `ci_low`, `ci_high`,
        `coef_std` (per standard deviation), `odds_ratio`, `odds_ratio_low`, `odds_ratio_high`
        (logit link only), and `note` (separated, penalised, redundant or not converged).
        """
        table = summarise(self._model, confidence)
        if reason := why_no_coefficients(self._model):
            warn(f"This summary has thresholds only. {reason}")
        return table

    def marginal_effects(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        confidence: float = CONFIDENCE,
    ) -> pd.DataFrame:
        """How each feature changes each level's probability, averaged over the rows of X.

        A number's effect is a slope, per unit. A category's is the discrete change from its
        reference. Effects sum to 0 over the levels.

        An ensemble's standard errors need its training rows with their `y`, weights and groups.
        They allow for learning the fusion, except on few rows, where they treat it as known.

        Columns: `feature`, `level`, `change`, `effect`, `se`, `z`, `p_value`, `ci_low`, `ci_high`,
        `effect_std` (per standard deviation) and `note`.
        """
        with one_blas_thread():
            table = self._effects(confidence, X, y, sample_weight, groups).averages(confidence)
        for note in self._model.record.notes:
            if note.kind == "collinear":
                warn(note.message)
        return table

    def effect_curves(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        columns: Sequence[str] | str | None = None,
        confidence: float = CONFIDENCE,
    ) -> pd.DataFrame:
        """Each level's mean probability with one of `columns` set to each of a range of values.

        The other columns stay as they are. The mean is over a sample of up to 20,000 rows.
        Standard errors are as in `marginal_effects`.

        Columns: `column`, `value`, `level`, `probability`, `se`, `ci_low` and `ci_high`.
        """
        with one_blas_thread():
            effects = self._effects(confidence, X, y, sample_weight, groups)
            return effects.curves(effects.named(columns), confidence)

    def parallel_slopes(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> pd.DataFrame:
        """Brant's test of whether one direction suits every cut of the scale.

        It fits an unpenalised binary model at each cut, with this model's link and features. The
        first row tests all features together. With many rows every difference is significant, so
        read `spread_std`: the largest slope minus the smallest, per standard deviation.

        Columns: `feature`, `statistic`, `df`, `p_value`, `spread`, `spread_std`, the slope at each
        cut as `coef_low|high`, and `note`, which says why a feature was not tested.
        """
        model = require_coefficients(self._model)
        if y is None:
            raise ElorError("The test of parallel slopes needs the labels. Pass y.")
        with one_blas_thread():
            return brant.parallel_slopes(
                observe(model, self._provenance, X, y, sample_weight, groups)
            )

    def _effects(self, confidence: float, *data: Any) -> Effects:
        model = self._model
        critical_value(confidence)  # refuses a bad one before any pass
        effects = Effects(observe(model, self._provenance, *data), self._provenance.encoding)
        if effects.why_no_errors and not why_no_errors(model):
            warn(f"These effects have no standard errors. {effects.why_no_errors}")
        return effects
