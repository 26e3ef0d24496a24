"""This package's own models: the base models alone, and ELOR under each fusion rule."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from elor_dask.core.fusion import Fusion, segment_log_proba, softmax, spread
from elor_dask.core.sampling import Sample
from elor_dask.design.matrix import DesignMatrix
from elor_dask.design.objective import Objective
from elor_dask.execution.blocks import Layout, default_feature_names
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import rows_from_arrays
from elor_dask.experiments.paper.fitter import Candidate, Fitter, Fold, Prediction
from elor_dask.fitting.discriminant import Discriminant, scatter_of
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.training import check_memory, read_for_training, train
from elor_dask.model.settings import Settings
from elor_dask.solvers.newton import minimise_exactly

# Of the hinge, while a candidate is judged. The exact hinge takes about three times as long.
TRIAL_SMOOTHING = 0.05
_DOUBTS = {
    "not converged": "It did not converge.",
    "no direction": "A discriminant found no direction.",
    "separated": "The levels are separated, so there is no maximum likelihood.",
}


def _doubts(kinds: set[str]) -> list[str]:
    return [doubt for kind, doubt in _DOUBTS.items() if kind in kinds]


def _rows(fold: Fold) -> Rows:
    layout = Layout(default_feature_names(fold.X.shape[1]))
    return rows_from_arrays(fold.X, layout, y=fold.ranks)


def _parts(fold: Fold, model: Settings, candidate: Candidate) -> Parts:
    landmarks = fold.protocol.landmarks or len(fold.X)
    return Parts.of(replace(model, n_components=landmarks, seed=fold.protocol.seed, **candidate))


@dataclass(frozen=True, eq=False)
class SharedKernel:
    """The kernel at one gamma, with its landmarks, which all candidates at that gamma share."""

    gamma: float
    sample: Sample
    objective: Objective
    new_rows: DesignMatrix

    @classmethod
    def of(cls, fold: Fold, model: Settings, gamma: float) -> "SharedKernel":
        parts, levels = _parts(fold, model, {"gamma": gamma}), np.arange(fold.n_levels)
        stats = read_for_training(_rows(fold), levels, fold.protocol.seed, parts.n_landmarks).stats
        objective = parts.objective(stats, levels)
        return cls(gamma, stats.sample, objective, objective.datafit.design.matrix(fold.X_new))


class OwnModels(Fitter):
    """A base model alone, which decides by its thresholds, or an ensemble under some `rules`."""

    def __init__(self, model: Settings, rules: tuple[str, ...], fold: Fold) -> None:
        super().__init__(fold)
        self.model, self.decision = model, "median" if model.single else "mode"
        gamma = spread(model.distribution, np.bincount(fold.ranks).astype(float))
        self.fusions = [Fusion.from_paper(rule, gamma) for rule in rules]

    def check_memory(self) -> None:
        check_memory(_rows(self.fold), _parts(self.fold, self.model, {}), self.fold.n_levels, None)

    def trial(self, candidate: Candidate) -> list[Prediction]:
        return self.final(candidate, learned=False)

    def final(self, candidate: Candidate, learned: bool) -> list[Prediction]:
        fold, fusion = self.fold, "learned" if learned else "product"
        parts = _parts(fold, replace(self.model, cov_type=None), candidate | {"fusion": fusion})
        model = train(_rows(fold), np.arange(fold.n_levels), parts)[0]
        kinds = {note.kind for note in model.record.notes}
        if parts.strength:  # a penalty gives separated levels an optimum too
            kinds.discard("separated")
        self.notes = _doubts(kinds)
        models = [replace(model, fusion=fusion, mixed_with=None) for fusion in self.fusions]
        models += [model] * (learned or self.model.single)
        return [Prediction.of(each.level_proba(fold.X_new), self.decision) for each in models]


class AdditiveMembers(Fitter):
    """ELOR with `formula="auto"`, which chooses its own terms and penalties, and has no grid."""

    def trial(self, candidate: Candidate) -> list[Prediction]:
        fold = self.fold
        settings = Settings(C=None, formula="auto", cov_type=None, seed=fold.protocol.seed)
        model = train(_rows(fold), np.arange(fold.n_levels), Parts.of(settings))[0]
        self.notes = _doubts({note.kind for note in model.record.notes})
        return [Prediction.of(model.level_proba(fold.X_new))]


class _KernelMembers(OwnModels):
    def __init__(self, model: Settings, rules: tuple[str, ...], fold: Fold) -> None:
        super().__init__(model, rules, fold)
        self._kernel: SharedKernel | None = None
        self._known: dict[float | None, np.ndarray] = {}  # parameters, at this gamma

    def trial(self, candidate: Candidate) -> list[Prediction]:
        model, gamma = self.model, candidate["gamma"]
        if self._kernel is None or self._kernel.gamma != gamma:
            self._kernel, self._known = SharedKernel.of(self.fold, model, gamma), {}
        kernel, relabelling = self._kernel, self._kernel.objective.datafit.loss.relabelling
        params = kernel.objective.on_columns(self._params(kernel, candidate))
        coef, thresholds = np.hsplit(params, [-relabelling.width])
        scores = kernel.new_rows.scores(coef)
        log_proba = segment_log_proba(scores, thresholds, relabelling, model.link, model.gap)
        fused = [fuse(log_proba) for fuse in self.fusions] or [softmax(log_proba)]
        return [Prediction.of(proba.T, self.decision) for proba in fused]

    @abstractmethod
    def _params(self, kernel: SharedKernel, candidate: Candidate) -> np.ndarray: ...


class SVMMembers(_KernelMembers):
    def _params(self, kernel: SharedKernel, candidate: Candidate) -> np.ndarray:
        """Each C starts from the optimum of the one before."""
        penalty = kernel.objective.penalty
        penalty = replace(penalty, strength=np.full_like(penalty.strength, 1 / candidate["C"]))
        objective = replace(kernel.objective, penalty=penalty).smoothed(TRIAL_SMOOTHING)
        found = minimise_exactly(objective.in_memory(kernel.sample), start=self._known.get(None))
        self._known[None] = found.params
        return found.params


class DiscriminantMembers(_KernelMembers):
    def _params(self, kernel: SharedKernel, candidate: Candidate) -> np.ndarray:
        """C only scales the members that have a direction, so one fit serves every C."""
        u, objective = candidate["u"], kernel.objective
        if u not in self._known:
            solver = Discriminant(u, None if self.model.single else 1.0)
            self._known[u] = solver.solve(objective, scatter_of(objective.datafit, kernel.sample))
        directed = self._known[u][:, : len(objective.fitted)].any(axis=1, keepdims=True)
        return self._known[u] * np.where(directed, candidate.get("C", 1.0), 1.0)
