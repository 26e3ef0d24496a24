"""Choose settings by cross-validation, racing the candidates on growing samples.

One pass draws the sample. Each round cross-validates the surviving candidates on some of its rows,
keeps the best third, and triples the rows. Candidates that differ only in their fusion rule share
their members' fits. Under a lasso, those that differ only in C form a path, from the strongest
penalty to the weakest, on which each fit starts from the one before.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, product
from numbers import Integral
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError, check_choice, check_number, listing
from elor_dask.core.fusion import FUSIONS
from elor_dask.core.measures import MeasureSums
from elor_dask.core.sampling import Sample
from elor_dask.design.nystroem import scale_gamma
from elor_dask.execution.blocks import Layout
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import rows_from_arrays
from elor_dask.fitting.descent import DescendedMembers
from elor_dask.fitting.folds import fair_sample, folds_of
from elor_dask.fitting.fusion import paper_fusion
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.training import check_memory, read_for_training, train
from elor_dask.formula.syntax import Formula
from elor_dask.model.model import Model
from elor_dask.model.settings import Settings

SCORINGS = ("rps", "mae")
_GROWTH = 3
_FIRST_ROWS = 2000
_ROWS_PER_COEFFICIENT = 8  # in the first round; fewer would favour the smoothest candidates
_WIDTHS = (1 / 16, 1 / 4, 1, 4)  # times gamma="scale"
_PATH = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # of C, under a lasso
_L1_RATIOS = (0.1, 0.5, 1.0)  # tuned only on request

Grid = Mapping[str, Sequence[Any] | None]


def tunable(settings: Settings) -> dict[str, Sequence[Any]]:
    """The settings that can be tuned in this kind of model, and their default candidates."""
    grid: dict[str, Sequence[Any]] = {"C": (0.01, 0.1, 1.0, 10.0, 100.0)}
    if settings.base == "discriminant":
        grid = {"C": (settings.C,), "u": (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)}
    elif settings.kernel == "rbf":
        grid = {"C": (0.1, 1.0, 10.0, 100.0, 1000.0)}
    elif settings.l1_ratio:
        grid = {"C": _PATH}
    elif settings.formula is not None and Formula.parse(settings.formula).is_smooth:
        grid = {"C": (settings.C,)}  # the fit chooses the smoothness, and C is for other terms
    if settings.kernel == "rbf":
        grid["gamma"] = ("scale",)  # stands for the _WIDTHS, which need the data
    return grid if settings.single else grid | {"fusion": FUSIONS}


@dataclass(frozen=True)
class Search:
    """A checked request. `grid` maps a setting to its candidates, or to None for the defaults."""

    settings: Settings
    grid: Grid | None
    scoring: str
    n_folds: int

    def __post_init__(self) -> None:
        check_choice("scoring", self.scoring, SCORINGS)
        check_number("folds", self.n_folds, "2 or more", lambda n: n >= 2, Integral)
        if self.settings.varying:
            raise self.settings.refusal("tune. Use fit, or scikit-learn's GridSearchCV")
        if self.settings.base == "external":
            raise ElorError("Only this package's base models can be tuned. Use GridSearchCV.")
        allowed = [*tunable(self.settings), *["l1_ratio"] * self.settings.has_errors]
        for name, values in (self.grid or {}).items():
            if name not in allowed:
                raise ElorError(f"This model can tune {listing(allowed)}, but not {name!r}.")
            if values is not None and (np.ndim(values) != 1 or not len(values)):
                raise ElorError(f"The grid needs a list of candidates for {name}, not {values!r}.")
        for candidate in self._candidates(1.0):
            replace(self.settings, **candidate)

    def _candidates(self, gamma: float) -> list[dict[str, Any]]:
        defaults = tunable(self.settings)
        if "gamma" in defaults:
            defaults["gamma"] = [gamma * width for width in _WIDTHS]
        grid = dict.fromkeys(defaults) if self.grid is None else self.grid
        if "l1_ratio" in grid:
            defaults |= {"C": _PATH, "l1_ratio": _L1_RATIOS}
        values = (defaults[name] if given is None else given for name, given in grid.items())
        return [dict(zip(grid, chosen, strict=True)) for chosen in product(*values)]

    def run(self, rows: Rows, levels: np.ndarray) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The winning settings, and the table of all candidates from best to worst."""
        settings, parts = self.settings, Parts.of(self.settings)
        check_memory(rows, parts, len(levels), None)
        stats = read_for_training(rows, levels, settings.seed, parts.n_landmarks).stats
        candidates = self._candidates(scale_gamma(stats, settings.standardize))
        table: list[dict[str, Any]] = [dict(candidate) for candidate in candidates]
        layout = replace(
            rows.layout, coded_levels=levels, drop_missing=False, split=None, convert=None
        )
        width = parts.n_landmarks or rows.n_features
        alive, size = list(range(len(table))), max(_FIRST_ROWS, _ROWS_PER_COEFFICIENT * width)
        while True:
            sample = fair_sample(stats, size)
            folds = folds_of(
                sample, stats, settings.weight_type == "sampling", settings.seed, self.n_folds
            )
            scores = self._round([candidates[i] for i in alive], rows, layout, sample, folds)
            for index, found in zip(alive, scores, strict=True):
                table[index] |= {"rows": len(sample), **found}
            alive.sort(key=lambda index: table[index][self.scoring])
            alive = alive[: -(-len(alive) // _GROWTH)]
            fits = {repr(_without_fusion(candidates[index])) for index in alive}
            if len(fits) == 1 or size >= stats.n_rows * stats.plan.rate:
                break
            size *= _GROWTH
        table.sort(key=lambda row: (-row["rows"], row[self.scoring]))
        return candidates[alive[0]], [{"rank": rank, **row} for rank, row in enumerate(table, 1)]

    def _round(
        self,
        candidates: list[dict[str, Any]],
        rows: Rows,
        layout: Layout,
        sample: Sample,
        folds: np.ndarray,
    ) -> list[dict[str, float]]:
        families: dict[str, list[int]] = {}
        for index, candidate in enumerate(candidates):
            families.setdefault(repr(_without_fusion(candidate)), []).append(index)
        exact = replace(self.settings, solver="newton", cov_type=None)
        each = [replace(exact, **candidate) for candidate in candidates]
        paths: dict[Any, list[list[int]]] = {}
        for key, family in families.items():
            paths.setdefault(each[family[0]].l1_ratio or key, []).append(family)
        jobs = [
            (sorted(path, key=lambda family: each[family[0]].C or 1), fold)
            for path in paths.values()
            for fold in range(len(folds))
            if folds[fold].any()
        ]
        tasks = [([[each[i] for i in family] for family in path], fold) for path, fold in jobs]
        name = f"{len(candidates)} candidates on {len(sample):,} rows"
        results = rows.job.run_stage(
            name,
            partial(_judge, layout),
            rows.sharing((sample, folds), tasks),
            None,
            in_process=rows.in_process,
        )
        sums: dict[int, MeasureSums] = {}
        for (path, _), found in zip(jobs, results, strict=True):
            for index, own in zip(chain(*path), found, strict=True):
                sums[index] = sums[index] + own if index in sums else own
        measures = (sums[index].measures() for index in range(len(candidates)))
        return [{name: found[name] for name in SCORINGS} for found in measures]


def _without_fusion(candidate: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in candidate.items() if name != "fusion"}


def _judge(
    layout: Layout, task: tuple[list[list[Settings]], int, tuple[Sample, np.ndarray]]
) -> list[MeasureSums]:
    """Fit each family's members without one fold, and score each fusion of them on that fold."""
    path, fold, (sample, folds) = task
    assert layout.coded_levels is not None
    held = folds[fold] > 0
    # A level that lies wholly in this fold stays in training, so that there is a model to judge.
    share = np.where(np.isin(sample.ranks, sample.ranks[folds[fold] < 1]), 1 - folds[fold], 1)
    rows = rows_from_arrays(
        sample.X, layout, y=sample.ranks, weight=sample.weights * share, group=sample.group
    )
    sums, start, weights = [], None, (sample.weights * folds[fold])[held]
    for family in path:
        settings = next((each for each in family if each.fusion == "learned"), family[0])
        parts = Parts.of(settings).starting_from(start)
        model, members, _ = train(rows, layout.coded_levels, parts)
        start = members.params if isinstance(members, DescendedMembers) else None
        for each in family:
            proba = _fused_as(model, each).level_proba(sample.X[held])
            sums.append(MeasureSums.of(sample.ranks[held], model.decide(proba), proba, weights))
    return sums


def _fused_as(model: Model, settings: Settings) -> Model:
    if settings.fusion == model.settings.fusion:
        return model
    fusion = paper_fusion(settings, model.level_weights[model.present])
    return replace(model, fusion=fusion, mixed_with=None)
