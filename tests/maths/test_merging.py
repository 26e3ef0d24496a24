"""Summaries of parts must merge into the summary of the whole."""

import operator
from functools import reduce

import numpy as np
import pytest

from elor_dask.core.hashing import Holdout, Purpose, uniform
from elor_dask.core.moments import Moments
from elor_dask.core.sampling import Sample, SamplePlan, deal_folds


def awkward_rows(seed, n=3000):
    random = np.random.default_rng(seed)
    X = np.column_stack(
        [
            1e9 + random.normal(size=n),
            random.random(n) < 0.01,
            np.arange(n) > n - 40,
            random.integers(0, 3, n),
            np.where(random.random(n) < 0.5, np.nan, random.normal(size=n)),
        ]
    )
    parts = np.split(np.arange(n), np.sort(random.integers(0, n, 12).repeat([2] + [1] * 11)))
    return X, random.choice(3, n, p=[0.005, 0.5, 0.495]), random.random(n), parts


@pytest.mark.parametrize("seed", range(5))
def test_moments(seed):
    X, _, weights, parts = awkward_rows(seed)
    merged = reduce(operator.add, (Moments.of(X[rows], weights[rows]) for rows in parts))
    known = np.ma.masked_invalid(X)
    mean = np.ma.average(known, axis=0, weights=weights)
    np.testing.assert_allclose(merged.mean, mean, rtol=1e-12)
    np.testing.assert_allclose(merged.squares, weights @ ((known - mean) ** 2).filled(0), rtol=1e-6)
    assert merged.two_valued.tolist() == [False, True, True, False, False]


@pytest.mark.parametrize("seed", range(5))
def test_the_sample_ignores_chunking_and_keeps_what_is_rare(seed):
    X, ranks, weights, parts = awkward_rows(seed)
    draw = uniform(np.arange(len(X)), seed, Purpose.SAMPLE)
    whole, plan = Sample(X, ranks, weights, draw, 0 * ranks), SamplePlan(0.05, 32, 8)
    thinned = (whole[rows].thinned(plan) for rows in parts)
    merged = reduce(lambda left, right: (left + right).thinned(plan), thinned)
    np.testing.assert_array_equal(merged.draw, whole.thinned(plan).draw)
    assert len(merged) < 400
    assert (merged.ranks == 0).sum() == (ranks == 0).sum()
    for dummy in (1, 2):
        assert set(merged.ranks[merged.X[:, dummy] == 1]) == set(ranks[X[:, dummy] == 1])
    totals = np.bincount(ranks, weights)
    weighted = merged.standing_for(totals, plan)
    np.testing.assert_allclose(np.bincount(weighted.ranks, weighted.weights), totals)


def test_folds_deal_counted_rows_like_repeated_ones():
    random = np.random.default_rng(0)
    ranks, draw, copies = random.integers(0, 3, 30), random.random(30), random.integers(1, 9, 30)
    repeated = deal_folds(ranks.repeat(copies), draw.repeat(copies), np.ones(copies.sum()), 5)
    by_row = np.add.reduceat(repeated, np.cumsum(copies) - copies, axis=1)
    np.testing.assert_allclose(deal_folds(ranks, draw, copies, 5) * copies, by_row)


def test_held_out_rows_are_a_fair_share_and_independent_of_the_sample():
    rows = np.arange(100_000)
    held = Holdout.held_out(0.2, 7).mask(rows)
    assert held.mean() == pytest.approx(0.2, abs=0.005)
    assert (held != Holdout.training(0.2, 7).mask(rows)).all()
    assert uniform(rows, 7, Purpose.SAMPLE)[held].mean() == pytest.approx(0.5, abs=0.01)
    assert Holdout.held_out(0.2, 8).mask(rows)[held].mean() == pytest.approx(0.2, abs=0.01)
