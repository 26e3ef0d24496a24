"""ELOR over another library's classifier: one copy for each member, fitted as Dask tasks."""

import operator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from elor_dask.core.errors import ElorError, warn
from elor_dask.core.features import Features
from elor_dask.core.hashing import Purpose, uniform
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sampling import Sample
from elor_dask.core.stats import DataStats
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.cluster import describe_memory, memory_per_task
from elor_dask.execution.on_demand import format_bytes
from elor_dask.execution.rows import Rows
from elor_dask.fitting.fusion import Contender, FusionRows, learned_or_simple, paper_fusion
from elor_dask.fitting.notes import empty_level_note
from elor_dask.fitting.selection import level_tally, select_rows, weighting_of
from elor_dask.fitting.training import read_for_training
from elor_dask.fitting.visit import shares_differ
from elor_dask.model.model import Predictor
from elor_dask.model.record import FitRecord
from elor_dask.model.settings import Settings

_FLOOR = 1e-6  # trees and neighbours give exact zeros, and one would veto a level in the product
_COPIES = 4  # the blocks, their concatenation, and the classifier's own copy in float64


@dataclass(frozen=True, eq=False)
class ExternalModel(Predictor):
    classifiers: list[Any]

    def log_proba(self, X: np.ndarray) -> np.ndarray:
        return _log_proba(self.classifiers, self.features, X)

    def _batches(self, n_rows: int) -> Any:
        return (slice(start, start + 2**15) for start in range(0, n_rows, 2**15))


def _filled(features: Features, X: np.ndarray) -> np.ndarray:
    missing = np.isnan(X)
    return np.where(missing, features.center.astype(X.dtype), X) if missing.any() else X


def _log_proba(classifiers: list[Any], features: Features, X: np.ndarray) -> np.ndarray:
    X = _filled(features, X)
    proba = np.vstack([classifier.predict_proba(X).T for classifier in classifiers], dtype=float)
    if len(proba) != 3 * len(classifiers) - 2 or not np.isfinite(proba).all():
        raise ElorError(
            f"{type(classifiers[0]).__name__} did not give a finite probability for every class. "
            "Scale the features, or choose another classifier."
        )
    return np.log(np.maximum(proba, _FLOOR))


@dataclass(frozen=True)
class _Trainer:
    """Relabels rows for one member, and fits that member's classifier to them."""

    layout: Layout
    levels: np.ndarray
    present: np.ndarray
    features: Features
    weighted: bool

    def __call__(self, streaming: bool, task: tuple[int, Any, Sample | Block]) -> Any:
        member, classifier, rows = task
        data = select_rows(rows, self.layout, self.levels) if isinstance(rows, Block) else rows
        segments = Relabelling.ensemble(int(self.present.sum())).segments[member]
        y, X = segments[(np.cumsum(self.present) - 1)[data.ranks]], _filled(self.features, data.X)
        options = {"sample_weight": data.weights} if self.weighted else {}
        classifier = deepcopy(classifier)  # a task must not change its argument
        if not streaming:
            return classifier.fit(X, y, **options)
        return (
            classifier.partial_fit(X, y, classes=np.unique(segments), **options)
            if len(y)
            else classifier
        )


def fit_external(rows: Rows, levels: np.ndarray, settings: Settings, base: Any) -> ExternalModel:
    _check(rows, base)
    stats = read_for_training(rows, levels, settings.seed).stats
    features, n_members = stats.features, int(stats.present.sum())
    train = _Trainer(rows.layout, levels, stats.present, features, rows.weighted)
    fresh = [_seeded(base, settings.seed)] * n_members

    def fit_all(name: str, classifiers: list[Any], data: Any, streaming: bool = False) -> list[Any]:
        tasks = rows.sharing(data, [(m, classifier) for m, classifier in enumerate(classifiers)])
        return rows.job.run_stage(
            name, partial(train, streaming), tasks, None, in_process=rows.in_process
        )

    if stats.is_whole:
        classifiers = fit_all("members", fresh, stats.sample)
    elif not hasattr(base, "partial_fit"):
        classifiers = fit_all("members", fresh, rows.gathered())
    else:
        # One block at a time: dask-ml's Incremental would read ahead until the workers spill.
        _warn_if_sorted(rows, levels, stats)
        classifiers = fresh
        draws = uniform(np.arange(len(rows.blocks)), settings.seed, Purpose.FOLD)
        for done, block in enumerate(np.argsort(draws).tolist(), 1):
            data = rows.subset([block]).gathered()
            classifiers = fit_all(f"block {done} of {len(draws)}", classifiers, data, True)

    def refit(training: Sample, X: np.ndarray) -> np.ndarray:
        return _log_proba(fit_all("fold", fresh, training), features, X)

    notes = empty_level_note(levels, stats.present)
    if settings.fusion == "learned":
        # There is no telling how much such a classifier overfits, so it is judged out of fold.
        members = Contender(partial(_log_proba, classifiers, features), refit)
        sample = FusionRows.of(stats, weighting_of(settings, levels, stats), np.inf)
        fusion, fallback = learned_or_simple(members, sample, stats, settings.seed)
    else:
        fusion, fallback = paper_fusion(settings, stats.totals[stats.present]), []
    notes += fallback
    record = FitRecord(2 - stats.is_whole, True, None, [], notes, dict(stats.left_out))
    names = rows.layout.feature_names
    return ExternalModel(
        settings, levels, stats.counts, stats.totals, names, features, fusion, record, classifiers
    )


def _check(rows: Rows, base: Any) -> None:
    name = type(base).__name__
    if rows.weighted and not has_fit_parameter(base, "sample_weight"):
        raise ElorError(
            f"{name} takes no sample_weight. Leave the weights out, or use another base."
        )
    needed = _COPIES * rows.n_rows * rows.n_features * rows.dtype.itemsize
    if not hasattr(base, "partial_fit") and not rows.in_process and needed > memory_per_task():
        raise ElorError(
            f"{name} has no partial_fit, so each member needs all rows in one worker: about "
            f"{format_bytes(needed)}, but {describe_memory()}. Use a classifier with partial_fit, "
            "one of this package's base models, or larger workers."
        )


def _seeded(base: Any, seed: int) -> Any:
    """A copy with the ensemble's seed wherever it takes one."""
    seeds = [name for name in base.get_params() if name.split("__")[-1] == "random_state"]
    return clone(base).set_params(**dict.fromkeys(seeds, seed % 2**32))


def _warn_if_sorted(rows: Rows, levels: np.ndarray, stats: DataStats) -> None:
    counts = rows.reduce_labels("count", partial(_counts, rows.layout, levels), operator.add)
    if any(shares_differ(block, stats.counts - block) for block in counts if block.any()):
        warn(
            "The rows seem to be sorted by label, and a classifier that learns block by block "
            "needs them shuffled. Shuffle them, or use one of this package's base models."
        )


def _counts(layout: Layout, levels: np.ndarray, block: Block) -> list[np.ndarray]:
    return [level_tally(layout, levels, block)[0]]
