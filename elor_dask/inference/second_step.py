"""The learned fusion as the second step of a two-step estimator.

It is fitted to the members' outputs, so it makes up for much of their error, and has an error of
its own. Holding it fixed can make a fused effect's standard error twice too large. On large
data it would make it too small instead, since the fusion sees only a sample of the rows.

The fusion's parameters are (levels, evidence and an intercept), flattened.
"""

from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np
from scipy import linalg

from elor_dask.core.features import pieces
from elor_dask.core.losses import CumulativeLoss
from elor_dask.core.sums import weighted_grams
from elor_dask.fitting.ensemble import FusionRows
from elor_dask.fitting.problem import Problem
from elor_dask.inference.observed import Observed
from elor_dask.inference.response import LinearResponse, fusion_inputs
from elor_dask.model.model import Model
from elor_dask.model.record import FALLBACK
from elor_dask.solvers.combiner import RIDGE_ON_MANY_ROWS


def fusion_size(observed: Observed) -> int:
    """How many of the fusion's parameters get an error: all, or none if it counts as fixed.

    On few rows its ridge was chosen by cross-validation, which no formula follows. But the error
    of a fusion that saw only a sample is too large to leave out, so the usual ridge stands in.
    """
    model, survey = observed.model, observed.survey
    if model.fusion is None or model.fusion.rule != "learned":
        return 0
    if any(note.kind == FALLBACK for note in model.record.notes):
        return 0
    rows = _fusion_rows(observed)
    varies = rows.are_many(len(model.feature_names) + 2) or len(rows.sample) < survey.n_rows
    return model.fusion.weights.size + model.fusion.bias.size if varies else 0


def _fusion_rows(observed: Observed) -> FusionRows:
    return FusionRows.of(observed.survey, observed.model.settings, observed.factors)


def _fusion_gradients(
    model: Model, ranks: np.ndarray, scores: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """(parameters, rows): of each row's log-loss."""
    design, proba = fusion_inputs(model, scores, thresholds)
    residuals = proba - (ranks == np.arange(len(proba))[:, None])
    return (residuals[:, None] * design).reshape(len(proba) * len(design), -1)


class _BothLosses(CumulativeLoss):
    def __init__(self, members: CumulativeLoss, model: Model) -> None:
        super().__init__(members.relabelling, members.link)
        self.model = model

    def row_gradients(self, Z: np.ndarray, ranks: np.ndarray, params: np.ndarray) -> np.ndarray:
        """(rows, 1, parameters): the members' and then the fusion's, at the model's own."""
        coef, thresholds = self.model._active
        of_members = super().row_gradients(Z, ranks, member_params(self.model))
        of_fusion = _fusion_gradients(self.model, ranks, coef @ Z.T, thresholds)
        return np.hstack([of_members.reshape(len(Z), -1), of_fusion.T])[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class BothSteps(Problem):
    """A problem whose rows' gradients run over both steps, for their joint meat."""

    model: Model

    @classmethod
    def of(cls, problem: Problem, model: Model) -> "BothSteps":
        return cls(model=model, **{f.name: getattr(problem, f.name) for f in fields(problem)})

    @cached_property
    def loss(self) -> CumulativeLoss:
        members = super().loss
        assert isinstance(members, CumulativeLoss)
        return _BothLosses(members, self.model)


def member_params(model: Model) -> np.ndarray:
    """As a solver holds them, with 0 for an open end."""
    return np.nan_to_num(np.hstack(model._active), posinf=0, neginf=0)


def take_second_step(joint: np.ndarray, problem: Problem, observed: Observed) -> None:
    """Turn the last rows and columns of `joint` from the fusion's gradient into its parameters."""
    survey = observed.survey
    rows = _fusion_rows(observed)
    hessian, meat, on_members = _fusion_sums(problem, observed, rows)
    bread = np.linalg.inv(hessian + RIDGE_ON_MANY_ROWS * np.eye(len(hessian)))
    share = rows.seen / (survey.totals @ observed.factors)
    carry, own = np.hstack([-bread @ on_members, share * bread]), slice(-len(bread), None)
    joint[own] = carry @ joint
    joint[:, own] = joint @ carry.T
    # The sample is drawn by row number, so its noise is independent of the rest, and of clusters.
    joint[own, own] += bread @ meat @ bread * (1 - len(rows.sample) / survey.n_rows)


def _fusion_sums(problem: Problem, observed: Observed, rows: FusionRows) -> list[np.ndarray]:
    """The fusion's Hessian and meat, and its gradient's derivative by the members' parameters."""
    model, sums = observed.model, [np.zeros(())] * 3
    sample, weights, ranks = rows.sample, rows.weights, problem.compact(rows.sample.ranks)
    for piece in pieces(len(sample), model.fusion.weights.size):
        response, w = LinearResponse(model, observed.columns, sample.X[piece]), weights[piece]
        design, proba = fusion_inputs(model, response.scores, response.thresholds)
        gradients = partial(_fusion_gradients, model, ranks[piece])
        on_members = response.on_members(gradients, w, response.scores)[0]
        found = [_information(design, proba, w), _information(design, proba, w**2)]
        found.append(on_members.reshape(len(on_members), -1))
        sums = [total + part for total, part in zip(sums, found, strict=True)]
    return sums


def _information(design: np.ndarray, proba: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A softmax regression's: the weighted sum of (diag(p) - p p') x (d d')."""
    spread = (proba[:, None] * design * np.sqrt(weights)).reshape(-1, len(weights))
    return linalg.block_diag(*weighted_grams(design.T, proba * weights)) - spread @ spread.T
