"""The model of a wide sparse X: one slope for each column, under a ridge, with no square matrix."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elor_dask.core.losses import Targets
from elor_dask.core.stats import DataStats
from elor_dask.design.bags import SparseSlopes, UsedColumns
from elor_dask.design.datafit import DataFit
from elor_dask.design.design import Design
from elor_dask.design.priors import Priors
from elor_dask.design.smooth import Prior
from elor_dask.design.smooth_objective import SmoothObjective
from elor_dask.execution.rows import Rows
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.smooth import IN_MEMORY, ROWS_PER_GAIN, Smoother, SmoothProblem, per_weight
from elor_dask.fitting.sparse_lasso import SparseLasso
from elor_dask.fitting.training import fit_model
from elor_dask.model.model import Model
from elor_dask.model.record import Note
from elor_dask.model.settings import Settings
from elor_dask.solvers.smoothing import Stopping

_FEW_ROWS = 20_000  # so few are fitted closely, since that costs next to nothing
_FIRST_STRENGTH = 1.0  # the columns then move the score by about 1
_RARE = 10  # rows


def train_sparse(rows: Rows, levels: np.ndarray, settings: Settings) -> Model:
    parts = SparseParts.around(Parts.of(replace(settings, cov_type=None)))
    model, _, data = fit_model(rows, levels, parts)
    counts = data.stats.bags[0].n_rows
    if parts.strength and settings.standardize:
        model = replace(model, record=model.record.with_notes(_rare_columns_note(counts)))
    return _with_every_column(model, settings, len(counts))


@dataclass(frozen=True)
class SparseParts(Parts):
    @classmethod
    def around(cls, linear: Parts) -> "SparseParts":
        settings = linear.settings
        options = settings.tol, settings.max_passes, settings.standardize, settings.seed
        solver = (
            SparseLasso(*options, settings.l1_ratio) if settings.l1_ratio else _Solver(*options)
        )
        return cls(settings, [], linear.relabelling, linear.loss, linear.strength, solver)

    def design(self, data: TrainingData) -> Design:
        options = {"standardize": self.settings.standardize, "stated": self.strength is not None}
        term = UsedColumns.learn(np.zeros(1, int), data.stats, **options)
        return Design(data.stats.features, (term,))

    def _objective(self, datafit: DataFit, stats: DataStats) -> Any:
        if self.strength is None:
            return _Problem(datafit, None, None)
        # The solver scales the loss by what a unit of weight is worth, and C must keep its meaning.
        return _Problem(datafit, None, self.strength * per_weight(datafit, stats))


@dataclass(frozen=True)
class _Problem(SmoothProblem):
    """`strength` is the ridge's, or None if the solver is to choose it."""

    strength: float | None

    def priors(self) -> Priors:
        priors = super().priors()
        if self.strength is None:
            return priors
        ridge = priors.precision(np.full((len(priors.free), 1), self.strength))
        return replace(priors, terms=[Prior(None, priors.terms[0].penalties[:0])], ridge=ridge)

    def start(self, objective: SmoothObjective, stats: DataStats) -> tuple[np.ndarray, np.ndarray]:
        params, strengths = super().start(objective, stats)
        return params, np.full_like(strengths, _FIRST_STRENGTH)

    def on_sample(self, stats: DataStats, map: Any) -> SmoothObjective:
        """As in passes, the diagonal comes with the gradient, and one batch tells the rest."""
        whole = super().on_sample(stats, map)
        ranks, weights, meat_weights = whole.held[0].targets
        copies = sum(batch.targets.weights.sum() for batch in whole.held) / weights.sum()
        first = whole.held[0]._replace(targets=Targets(ranks, weights * copies, meat_weights))
        return replace(whole, held=[first], one_pass=whole.summed, per_row=whole.per_row / copies)


@dataclass(frozen=True)
class _Solver(Smoother):
    def in_memory(self, stats: DataStats) -> Stopping:
        if stats.n_rows <= _FEW_ROWS:
            return replace(IN_MEMORY, tol=self.tol / 100, gain=0.01)
        return replace(IN_MEMORY, tol=5 * self.tol, gain=len(stats.sample) / ROWS_PER_GAIN)

    def _polished(self, objective: SmoothObjective, start: Any, *others: Any, **named: Any) -> Any:
        """A sample may show no signal at all, and from so strong a ridge the way back is flat."""
        start = replace(start, strengths=np.minimum(start.strengths, _FIRST_STRENGTH))
        return super()._polished(objective, start, *others, **named)


def _rare_columns_note(rows_of_columns: np.ndarray) -> list[Note]:
    if np.median(rows_of_columns[rows_of_columns > 0]) >= _RARE:
        return []
    message = (
        f"Most columns of X are in under {_RARE} rows. C applies to standardised columns, and so "
        "hardly holds those back. Pass standardize=False, or leave C and l1_ratio unset."
    )
    return [Note("rare columns", message)]


def _with_every_column(model: Model, settings: Settings, width: int) -> Model:
    """Columns that did not vary get a slope of 0. The thresholds already allow for centring."""
    term: Any = model.terms[0]
    coef = np.zeros((len(model.coef), width))
    coef[:, term.kept] = model.coef
    if single := model.mixed_with:
        alone = _with_every_column(single.model, replace(settings, single=True), width)
        single = replace(single, model=alone)
    terms = (SparseSlopes.of_width(width),)
    return replace(
        model, settings=settings, terms=terms, coef=coef, mixed_with=single, likelihood=None
    )
