import math

import numpy as np
import pytest
from scipy.special import expit

from elor_dask import ELOR, OrdinalLogistic
from elor_dask.core.decisions import decide
from tests.helpers import ordinal_data


def clusters(i, K):
    return [list(range(i)), [i], list(range(i + 1, K))]


def literal_gamma(rule, i, k, counts):
    """Section III-B, with the third rule normalised inside its cluster."""
    cluster = next(c for c in clusters(i, len(counts)) if k in c)
    if len(cluster) == 1:
        return 1.0
    total = sum(counts[j] for j in cluster)
    if rule == "equal":
        return 1 / len(cluster)
    if rule == "frequency":
        return counts[k] / total
    return (1 - counts[k] / total) / sum(1 - counts[j] / total for j in cluster)


def literal_matrix(model, x, rule, counts, min_gap=0):
    """Eq. 4 for one row, from the published coefficients and thresholds."""
    K = len(counts)
    P = [[0.0] * K for _ in range(K)]
    for i in range(K):
        score, (low, high) = model.coef_[i] @ x, model.thresholds_[i]
        stretch = min_gap / (high - low) if high - low < min_gap else 1
        below, not_above = expit(stretch * (low - score)), expit(stretch * (high - score))
        for cluster, p in zip(
            clusters(i, K), [below, not_above - below, 1 - not_above], strict=True
        ):
            for k in cluster:
                P[i][k] = p * literal_gamma(rule, i, k, counts)
    return P


def literal_fusion(P, fusion, rule, counts):
    K, fused = len(P), []
    for k in range(K):
        column = [P[i][k] for i in range(K)]
        mu = sum(column) / K if fusion == "mean" else math.prod(column)  # eqs. 5 and 6
        weighted = mu / sum(literal_gamma(rule, i, k, counts) for i in range(K))  # eq. 7
        fused.append(P[k][k] if fusion == "simple" else weighted)
    return [value / sum(fused) for value in fused]


@pytest.mark.parametrize("min_gap", [0, 4])
@pytest.mark.parametrize("rule", ["equal", "frequency", "inverse"])
@pytest.mark.parametrize("fusion", ["product", "mean", "simple"])
@pytest.mark.parametrize("levels", [2, 3, 6])
def test_rules_match_a_literal_reading_of_the_paper(levels, fusion, rule, min_gap):
    X, y = ordinal_data(300, levels=levels)
    keep = np.random.default_rng(0).random(300) < (y + 1) / levels  # unequal level counts
    X, y = X[keep], y[keep]
    model = ELOR(fusion=fusion, distribution=rule, min_gap=min_gap).fit(X, y)
    counts = np.bincount(y)
    matrices = [literal_matrix(model, x, rule, counts, min_gap) for x in X[:10]]
    np.testing.assert_allclose(model.member_proba(X[:10]), matrices, atol=1e-12)
    fused = [literal_fusion(P, fusion, rule, counts) for P in matrices]
    np.testing.assert_allclose(model.predict_level_proba(X[:10]), fused, atol=1e-9)


def test_the_product_survives_many_levels():
    X, y = ordinal_data(3000, levels=150)
    proba = ELOR(fusion="product", levels=range(150)).fit(X, y).predict_level_proba(3 * X[:50])
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    assert np.corrcoef(proba.argmax(axis=1), X[:50] @ [1.5, 0.25, -1])[0, 1] > 0.85


def test_learned_fusion_of_ignorant_members_gives_the_level_shares():
    X, y = np.random.default_rng(0).normal(size=(1000, 2)), np.repeat([0, 1, 2], [100, 700, 200])
    proba = ELOR(OrdinalLogistic(C=1e-12)).fit(X, y).predict_level_proba(X[:5])
    np.testing.assert_allclose(proba, np.tile([0.1, 0.7, 0.2], (5, 1)), atol=1e-6)


def test_decisions():
    proba = np.array([[0.40, 0.25, 0.35]])
    assert decide(proba, "mode") == 0
    assert decide(proba, "median") == 1
    missing_the_top_is_dear = np.array([[0, 1, 1], [1, 0, 1], [9, 9, 0]])
    assert decide(proba, missing_the_top_is_dear) == 2


def test_absolute_costs_choose_the_median_and_the_median_is_the_threshold_rule():
    X, y = ordinal_data()
    median = OrdinalLogistic(decision="median").fit(X, y)
    by_cost = OrdinalLogistic(decision=np.abs(np.arange(4) - np.arange(4)[:, None])).fit(X, y)
    np.testing.assert_array_equal(median.predict(X), by_cost.predict(X))
    np.testing.assert_array_equal(
        median.predict(X), np.searchsorted(median.thresholds_, X @ median.coef_)
    )
