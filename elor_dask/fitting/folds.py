"""Rows for cross-validation: a fair sample, how many observations it is, and its folds."""

from dataclasses import replace

import numpy as np

from elor_dask.core.hashing import Purpose, content_ids, uniform
from elor_dask.core.linalg import redundant_columns
from elor_dask.core.sampling import Sample, SamplePlan, deal_folds
from elor_dask.core.sparse_rows import bags_of, dense_part, with_bags
from elor_dask.core.stats import DataStats
from elor_dask.design.datafit import Weighting
from elor_dask.design.design import Design, TermSpec
from elor_dask.fitting.columns import gram
from elor_dask.fitting.width import WIDEST_CHECKED

_SLOPES = [TermSpec("linear", None, {"standardize": True})]
_MOST_COPIES = 5  # more equal rows than this are no longer one observation written several times


def fair_sample(stats: DataStats, size: int) -> Sample:
    """About `size` rows, with the levels' true shares and the weight of as many ordinary rows."""
    size = size if stats.is_whole else min(size, int(stats.n_rows * stats.plan.rate))
    plan = SamplePlan.of(size, stats.n_rows, int(stats.present.sum()), weighted=True)
    if plan.rate == 1:
        return stats.sample
    sample = stats.weighted_sample(plan)
    return replace(sample, weights=sample.weights * len(sample) / stats.n_rows)


def _kinds(sample: Sample, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """One row of each kind (features and level), each row's kind, and whether it is a count table.

    In a count table the same features come with several levels, and so equal rows are separate
    observations. Elsewhere they are copies, like a weight that only says a row is important.
    """
    pattern = np.unique(ids, return_inverse=True)[1]
    codes = pattern * (sample.ranks.max() + 1) + sample.ranks
    _, first, kind = np.unique(codes, return_index=True, return_inverse=True)
    mixed = np.bincount(pattern[first])[pattern] > 1
    return first, kind, bool(sample.weights[mixed].sum() > sample.weights.sum() / 2)


def _counts(sample: Sample, stats: DataStats, sampling: bool, n_kinds: int) -> np.ndarray:
    """How many observations each row of a count table stands for.

    Whole weights are counts if the table has about one row of each kind. On a row for each person
    they are survey weights, whatever they were declared to be.
    """
    tallied = sample is stats.sample and len(sample) <= _MOST_COPIES * n_kinds
    if tallied and not sampling and not (sample.weights % 1).any():
        return sample.weights
    return np.ones(len(sample))


def effective_rows(sample: Sample, stats: DataStats, weighting: Weighting) -> float:
    """How many equally weighted, separate observations would tell as much (Kish's formula)."""
    weights = weighting(sample).weights
    first, kind, is_table = _kinds(sample, content_ids(sample.X))
    if is_table:
        counts = _counts(sample, stats, weighting.sampling, len(first))
    else:
        copies = np.bincount(kind)
        weights, counts = np.bincount(kind, weights), np.maximum(1, copies / _MOST_COPIES)
    return float(weights.sum() ** 2 / (weights**2 / counts).sum())


def weights_left_out(sample: Sample, stats: DataStats, sampling: bool) -> np.ndarray:
    """The training weight that goes when each row is left out: one observation, with its copies."""
    order = np.argsort(stats.sample.draw)
    own = stats.sample.weights[order[np.searchsorted(stats.sample.draw[order], sample.draw)]]
    first, kind, is_table = _kinds(sample, content_ids(sample.X))
    if is_table:
        return own / _counts(sample, stats, sampling, len(first))
    copies = np.bincount(kind)
    return (np.bincount(kind, own) / np.maximum(1, copies / _MOST_COPIES))[kind]


def folds_of(
    sample: Sample, stats: DataStats, sampling: bool, seed: int, n_folds: int
) -> np.ndarray:
    """(folds, rows) shares, which follow the rows' values. Groups and copies stay together."""
    groups, group = np.unique(sample.group, return_inverse=True)
    if len(groups) >= n_folds:
        order = np.argsort(uniform(groups, seed, Purpose.FOLD))
        return 1.0 * (np.argsort(order)[group] % n_folds == np.arange(n_folds)[:, None])
    # Columns that add nothing to the model must not change its folds either.
    redundant = stats.moments.constant
    if len(redundant) <= WIDEST_CHECKED:
        redundant = redundant_columns(gram(Design.learn(_SLOPES, stats), sample))[1:]
    X = sample.X[:, ~redundant] if redundant.any() else dense_part(sample.X)
    ids = content_ids(with_bags(X, bags_of(sample.X)))
    draw, (first, kind, is_table) = uniform(ids, seed, Purpose.FOLD), _kinds(sample, ids)
    if is_table:
        counts = _counts(sample, stats, sampling, len(first))
        # Single rows of one kind are dealt in the order of their weights, not that of the file.
        return deal_folds(sample.ranks, draw, counts, n_folds, ties=sample.weights)
    return deal_folds(sample.ranks[first], draw[first], np.ones(len(first)), n_folds)[:, kind]


def one_fold_each(sample: Sample, folds: np.ndarray) -> tuple[Sample, np.ndarray]:
    """Repeat any row that is shared between folds, so that each is in just one."""
    fold, row = np.nonzero(folds)
    split = replace(sample[row], weights=sample.weights[row] * folds[fold, row])
    return split, 1.0 * (fold == np.arange(len(folds))[:, None])
