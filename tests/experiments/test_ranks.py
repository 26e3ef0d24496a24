"""The rank statistics, against SciPy, statsmodels and the paper's own figures."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from elor_dask.experiments.paper.published import PAPER_RANKS
from elor_dask.experiments.paper.ranks import (
    cliques,
    critical_difference,
    friedman,
    holm,
    rank_rows,
)


def paper_ranks(title):
    """(measures, methods)."""
    return np.array(list(PAPER_RANKS[title].values())).T


@pytest.mark.parametrize(
    ("title", "critical", "values"),
    [
        ("Table II", 2.10, [7.95, 9.30, 7.65, 2.47, 8.11, 10.22]),
        ("Table III", 2.02, [12.33, 9.52, 7.08, 6.91, 11.24, 11.63]),
    ],
)
def test_the_papers_ranks_give_its_f_values(title, critical, values):
    tests = [friedman(ranks, 15) for ranks in paper_ranks(title)]
    assert [test["f"] for test in tests] == pytest.approx(values, abs=0.1)
    assert tests[0]["critical"] == pytest.approx(critical, abs=0.005)
    assert all(test["p"] < 0.05 for test in tests)


@pytest.mark.parametrize("title", PAPER_RANKS)
def test_the_papers_ranks_are_copied_whole(title):
    k = len(PAPER_RANKS[title])
    assert paper_ranks(title).sum(axis=1) == pytest.approx([k * (k + 1) / 2] * 6, abs=0.025)


def test_friedman_is_scipys_chi_square_in_its_f_form():
    losses = np.random.default_rng(0).normal(size=(12, 5)) + np.arange(5) / 3
    chi2 = stats.friedmanchisquare(*losses.T).statistic
    found = friedman(rank_rows(losses).mean(axis=0), 12)
    assert found["f"] == pytest.approx(11 * chi2 / (12 * 4 - chi2))
    assert found["p"] == pytest.approx(stats.f.sf(found["f"], 4, 44))


def test_friedman_at_full_agreement_and_at_none():
    assert friedman(np.array([1.0, 2, 3]), 4)["f"] == np.inf
    assert friedman(np.array([1.0, 2, 3]), 4)["p"] == pytest.approx(1 / 216)
    assert friedman(np.array([1.0, 2]), 2)["p"] == pytest.approx(0.5)
    assert friedman(np.full(3, 2.0), 4)["p"] == 1


def test_ties_survive_rounding_and_failures_come_last():
    losses = np.array([[0.1 + 0.2, 0.3, np.nan, 0.2, np.nan]])
    assert rank_rows(losses).tolist() == [[2.5, 2.5, 4.5, 1, 4.5]]


def test_two_methods_differ_critically_where_the_normal_test_says_so():
    assert critical_difference(2, 9) == pytest.approx(stats.norm.isf(0.025) / 3)


def test_alike_methods_exceed_the_critical_difference_one_time_in_twenty():
    ranks = np.random.default_rng(0).random((8000, 15, 8)).argsort(axis=2).mean(axis=1)
    assert (np.ptp(ranks, axis=1) > critical_difference(8, 15)).mean() == pytest.approx(
        0.05, abs=0.012
    )


def test_cliques_are_the_longest_runs():
    ranks = np.array([1, 1.5, 1.9, 2.6, 5, 7, 7.5])
    assert cliques(ranks, 1.0) == [(0, 2), (2, 3), (5, 6)]
    assert cliques(ranks, 0.1) == []


def test_holm_agrees_with_statsmodels_and_with_the_papers_findings():
    differing = []
    for ranks in paper_ranks("Table III"):
        named = pd.Series(ranks, list(PAPER_RANKS["Table III"]))
        z, p, adjusted = holm(named, "EPS", 15).to_numpy().T
        assert z == pytest.approx(ranks[1:] - ranks[0])  # with 9 methods on 15 sets, the error is 1
        assert adjusted == pytest.approx(multipletests(p, method="holm")[1])
        differing.append(
            dict(zip(list(PAPER_RANKS["Table III"])[1:], adjusted < 0.05, strict=True))
        )
    assert [found["OCCW"] for found in differing] == [False, False, False, True, False, False]
    assert [found["SVM1"] for found in differing] == [False, True, True, True, True, True]
