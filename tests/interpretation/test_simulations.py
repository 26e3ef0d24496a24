"""Short runs of the studies in benchmarks/coverage.py, judged by their own binomial noise."""

import pytest
from scipy import stats

from benchmarks import coverage


def plausible(share, replicates):
    low, high = stats.binom.interval(0.999, replicates, share)
    return pytest.approx((low + high) / 2 / replicates, abs=(high - low) / 2 / replicates + 1e-9)


@pytest.mark.parametrize(("study", "replicates"), [("single", 100), ("members", 40)])
def test_intervals_cover_and_the_test_keeps_its_size(study, replicates):
    for name, shares in coverage.rates(coverage.STUDIES[study], replicates).items():
        nominal = 0.05 if "rejects" in name else 0.95
        assert shares.tolist() == [plausible(nominal, replicates)] * len(shares), name
        if len(shares) > 5:  # pooled over the parameters, the noise is far less
            assert 0.93 <= shares.mean() <= 0.97, name


@pytest.mark.parametrize("study", ["squared", "interaction", "redundant"])
def test_default_intervals_cover_on_awkward_columns(study):
    for name, shares in coverage.rates(coverage.STUDIES[study], 40).items():
        assert shares.tolist() == [plausible(0.95, 40)] * len(shares), name


def test_a_planted_feature_is_found():
    found = coverage.rates(coverage.planted, 15)
    assert found["overall test rejects"] >= 0.9
    assert found["the planted feature has the least p"] >= 0.9
