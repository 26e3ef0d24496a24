"""How much of each marginal effect a model has missed, as its residuals tell."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from elor_dask.core.sampling import Labelled
from elor_dask.design.datafit import Weighting
from elor_dask.execution.threads import one_blas_thread
from elor_dask.inference.derived import with_derived
from elor_dask.inference.joint import why_no_joint
from elor_dask.inference.kinds import has_formula
from elor_dask.inference.observed import Observed
from elor_dask.inference.second_step import fusion_rows
from elor_dask.inference.variables import Covariate, covariates_of
from elor_dask.model.model import Model


def with_missed_effects(observed: Observed, encoding: dict[str, Any] | None) -> Model:
    """After a fit. A model whose effects have errors without its training rows needs these too."""
    model = observed.model
    if not _may_lean(observed) or why_no_joint(model):
        return model
    with one_blas_thread(), np.errstate(all="ignore"):
        missed = missed_effects(observed, covariates_of(model, encoding))
    return replace(model, missed_effects=missed)


def missed_effects(observed: Observed, covariates: Sequence[Covariate]) -> np.ndarray | None:
    """As the model has kept them, or else from its training rows. None if it leans on nothing."""
    model = observed.model
    if model.missed_effects is not None:
        return model.missed_effects
    if not (_may_lean(observed) and covariates and observed.is_training):
        return None
    rows = fusion_rows(observed)
    if rows.are_many or len(rows.sample) < observed.stats.n_rows:
        return None
    return np.array(_residual_slopes(model, covariates, rows.sample, rows.weighting))


def _may_lean(observed: Observed) -> bool:
    """Only a fusion that was learned from few rows leans on anything."""
    fusion = observed.model.fusion
    return bool(fusion and fusion.rule == "learned" and observed.stats.is_whole)


def _residual_slopes(
    model: Model, covariates: Sequence[Covariate], rows: Labelled, weighting: Weighting
) -> tuple[np.ndarray, np.ndarray]:
    """(effects, levels) slopes of the residuals on the features, and their sandwich errors.

    A residual is whether a row has the level, less the model's probability of that.
    """
    _, weights, meat_weights = weighting(rows)
    scales = np.concatenate([covariate.scales for covariate in covariates])
    if has_formula(model):
        X = with_derived(model, rows.X)
        Z = np.hstack([_decoded(covariate, X) for covariate in covariates])
    else:
        Z = model.features.centred(rows.X)
    Z = np.pad(Z / scales, ((0, 0), (0, 1)), constant_values=1)
    residuals = (rows.ranks[:, None] == np.arange(len(model.levels))) - model.level_proba(rows.X)
    influence = np.linalg.pinv((Z.T * weights) @ Z, hermitian=True)[:-1] @ Z.T
    influence /= scales[:, None]
    return (influence * weights) @ residuals, np.sqrt((influence**2 * meat_weights) @ residuals**2)


def _decoded(covariate: Covariate, X: np.ndarray) -> np.ndarray:
    """A formula's variable as a linear model has it, with a centred column for each effect."""
    values, states = X[:, covariate.features], covariate.states[:, 0]
    dummies = (values == states) | (np.isnan(values) & np.isnan(states))
    columns = dummies[:, 1:].astype(np.float64)
    if not covariate.labels:
        return np.hstack([np.nan_to_num(values - states[0]), columns - columns.mean(axis=0)])
    columns[~dummies.any(axis=1)] = columns.mean(axis=0)  # an unseen category
    return columns - columns.mean(axis=0)
