"""Turn a solver's parameters into a Model on the whole scale, in the user's units."""

from typing import Any

import numpy as np

from elor_dask.core.fusion import Fusion
from elor_dask.core.links import LINKS
from elor_dask.fitting.first_pass import Survey
from elor_dask.fitting.problem import Problem
from elor_dask.model.model import Model, member_names
from elor_dask.model.record import FitRecord
from elor_dask.solvers.newton import Step


def active_names(problem: Problem) -> list[str]:
    return member_names(problem.settings, problem.levels[problem.present])


def history_of(problem: Problem, stage: str, steps: list[Step]) -> list[dict[str, Any]]:
    return [
        {
            "stage": stage,
            "step": number,
            "member": name,
            "objective": float(step.value[member]),
            "decrement": float(step.decrement[member]),
            "exact_hessian": bool(step.exact),
            "seconds": step.seconds,
        }
        for number, step in enumerate(steps, 1)
        for member, name in enumerate(active_names(problem))
        if np.isfinite(step.value[member])
    ]


def assemble(
    problem: Problem,
    survey: Survey,
    params: np.ndarray,
    covariance: np.ndarray | None,
    fusion: Fusion | None,
    record: FitRecord,
) -> Model:
    settings, present, p = problem.settings, problem.present, problem.features.width
    weights, below = survey.totals * problem.factors, np.cumsum(present)
    params = problem.on_columns(params)
    coef = params[:, :p]
    edges = (
        problem.loss.relabelling.edges(params[:, p:]) + (coef @ problem.features.origin)[:, None]
    )
    if settings.single:
        # A level without rows has two equal thresholds.
        thresholds = edges[:, below[:-1]]
        if covariance is not None:
            source = np.append(np.arange(p), p + below[:-1] - 1)
            source[p:][np.isinf(thresholds[0])] = -1
            padded = np.pad(covariance, ((0, 0), (0, 1), (0, 1)), constant_values=np.nan)
            covariance = padded[:, source[:, None], source]
    else:
        # The member of a level without rows has no direction, and no room between its thresholds.
        with np.errstate(divide="ignore"):
            cut = LINKS[settings.link].quantile(np.cumsum(weights) / np.cumsum(weights)[-1])
        thresholds = np.column_stack([cut, cut])
        thresholds[present] = edges[:, 1:-1]
        thresholds[0, 0], thresholds[-1, 1] = -np.inf, np.inf
        coef = _on_all_levels(coef, present, 0)
        covariance = None if covariance is None else _on_all_levels(covariance, present, np.nan)
    return Model(
        settings,
        problem.levels,
        survey.counts,
        weights,
        problem.layout.feature_names,
        problem.features,
        fusion,
        record,
        coef,
        thresholds,
        covariance,
    )


def _on_all_levels(values: np.ndarray, present: np.ndarray, fill: float) -> np.ndarray:
    whole = np.full((len(present), *values.shape[1:]), fill, np.float64)
    whole[present] = values
    return whole
