"""This package's own models: the base models alone, and ELOR under each fusion rule."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elor_dask.core.fusion import Fusion, softmax, spread
from elor_dask.execution.blocks import Layout, default_feature_names
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import rows_from_arrays
from elor_dask.experiments.paper.fitter import Candidate, Fitter, Fold, Prediction
from elor_dask.fitting.first_pass import Survey, training_survey
from elor_dask.fitting.posing import pose
from elor_dask.fitting.problem import Problem
from elor_dask.fitting.training import check_memory, fit_members
from elor_dask.model.model import evidence_from
from elor_dask.model.settings import Settings

# Of the hinge, while a point is judged. The exact hinge takes about three times as long.
TRIAL_SMOOTHING = 0.05
_DOUBTS = {
    "not converged": "It did not converge.",
    "no direction": "A discriminant found no direction.",
    "separated": "The levels are separated, so there is no maximum likelihood.",
}


def _rows(fold: Fold) -> Rows:
    layout = Layout(default_feature_names(fold.X.shape[1]))
    return rows_from_arrays(fold.X, layout, y=fold.ranks)


def _settings(fold: Fold, model: Settings, point: Candidate) -> Settings:
    protocol = fold.protocol
    landmarks = protocol.landmarks or len(fold.X)
    return replace(model, n_components=landmarks, seed=protocol.seed, **point)


@dataclass(frozen=True, eq=False)
class Width:
    """The kernel at one gamma, with its landmarks, which all points at that gamma share."""

    fold: Fold
    survey: Survey
    problem: Problem

    @classmethod
    def of(cls, fold: Fold, model: Settings, gamma: float) -> "Width":
        settings, rows = _settings(fold, model, {"gamma": gamma}), _rows(fold)
        levels = np.arange(fold.n_levels)
        survey, _ = training_survey(rows, levels, settings)
        return cls(fold, survey, pose(settings, rows.layout, levels, survey))

    @cached_property
    def new_columns(self) -> np.ndarray:
        return self.problem.expand(self.fold.X_new)

    def at(self, point: Candidate) -> Problem:
        return replace(self.problem, settings=replace(self.problem.settings, **point))


class Members(Fitter):
    """A base model alone, which decides by its thresholds, or an ensemble under some `rules`."""

    def __init__(self, model: Settings, rules: tuple[str, ...], fold: Fold) -> None:
        super().__init__(fold)
        self.model, self.decision = model, "median" if model.single else "mode"
        gamma = spread(model.distribution, np.bincount(fold.ranks).astype(float))
        self.fusions = [Fusion.from_paper(rule, gamma) for rule in rules]

    def check_memory(self) -> None:
        fold = self.fold
        check_memory(_rows(fold), _settings(fold, self.model, {}), fold.n_levels, None)

    def trial(self, point: Candidate) -> list[Prediction]:
        return self.final(point, learned=False)

    def final(self, point: Candidate, learned: bool) -> list[Prediction]:
        fold, fusion = self.fold, "learned" if learned else "product"
        settings = _settings(fold, self.model, point | {"fusion": fusion})
        model = fit_members(_rows(fold), np.arange(fold.n_levels), settings, None)[0]
        kinds = {note.kind for note in model.record.notes}
        if settings.C != np.inf:  # a penalty gives separated levels an optimum too
            kinds.discard("separated")
        self.notes = [doubt for kind, doubt in _DOUBTS.items() if kind in kinds]
        models = [replace(model, fusion=fusion, single=None) for fusion in self.fusions]
        models += [model] * (learned or self.model.single)
        return [Prediction.of(each.level_proba(fold.X_new), self.decision) for each in models]


class _KernelMembers(Members):
    def __init__(self, model: Settings, rules: tuple[str, ...], fold: Fold) -> None:
        super().__init__(model, rules, fold)
        self._width: Width | None = None
        self._known: dict[float | None, np.ndarray] = {}  # parameters, at this width

    def trial(self, point: Candidate) -> list[Prediction]:
        if self._width is None or self._width.problem.settings.gamma != point["gamma"]:
            self._width, self._known = Width.of(self.fold, self.model, point["gamma"]), {}
        width, p = self._width, self._width.problem.features.width
        params = width.problem.on_columns(self._params(width, point))
        scores = params[:, :p] @ width.new_columns.T
        evidence = evidence_from(self.model, self.fold.n_levels, scores, params[:, p:])
        fused = [fuse(evidence) for fuse in self.fusions] or [softmax(evidence)]
        return [Prediction.of(proba.T, self.decision) for proba in fused]

    @abstractmethod
    def _params(self, width: Width, point: Candidate) -> np.ndarray: ...


class SVMMembers(_KernelMembers):
    def _params(self, width: Width, point: Candidate) -> np.ndarray:
        """Each C starts from the optimum of the one before."""
        problem = replace(width.at(point), smoothing=TRIAL_SMOOTHING)
        self._known[None] = problem.solve(width.survey.sample, start=self._known.get(None)).params
        return self._known[None]


class DiscriminantMembers(_KernelMembers):
    def _params(self, width: Width, point: Candidate) -> np.ndarray:
        """C only scales the members that have a direction, so one fit serves every C."""
        if point["u"] not in self._known:
            problem = width.at(point | {"C": None if self.model.single else 1.0})
            self._known[point["u"]] = problem.discriminate(problem.scatter(width.survey.sample))
        params = self._known[point["u"]]
        directed = params[:, : width.problem.features.width].any(axis=1, keepdims=True)
        return params * np.where(directed, point.get("C", 1.0), 1.0)
