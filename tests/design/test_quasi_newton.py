"""The solver without square matrices, on problems that have nothing to do with this package."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import ElasticNet, LogisticRegression

from elor_dask.solvers.quasi_newton import Point, Problem, descend


def logistic(X, y, ridge):
    def evaluate(members, params):
        for coef in params:
            scores = X @ coef
            p = expit(scores)
            value = np.logaddexp(0, scores).sum() - y @ scores + ridge * coef @ coef / 2
            diagonal = (p * (1 - p)) @ X.power(2) + ridge + 1e-9
            yield Point(value, (p - y) @ X + ridge * coef, diagonal)

    return lambda members, params: list(evaluate(members, params))


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_a_sparse_logistic_regression_is_liblinears(l1_ratio):
    random = np.random.default_rng(0)
    X = sparse.csr_array((random.random((600, 900)) < 2 / np.arange(3, 903) ** 0.8) * 1.0)
    y = 1 * (X @ random.normal(size=900) + random.logistic(size=600) > 0)
    problem = Problem(
        logistic(X, y, 1 - l1_ratio), np.ones((1, 900), bool), np.full((1, 900), l1_ratio)
    )
    found = descend(problem, np.zeros((1, 900)), tol=1e-4, max_evaluations=300)
    theirs = LogisticRegression(
        l1_ratio=l1_ratio, solver="liblinear", fit_intercept=False, tol=1e-9, random_state=0
    )
    expected = theirs.fit(X.toarray(), y).coef_
    assert found.decrement <= 1e-4
    np.testing.assert_allclose(X @ found.params[0], X @ expected[0], atol=1e-3)
    assert ((found.params == 0).mean() > 0.5) == bool(l1_ratio)


def test_each_member_has_its_own_weights_and_exact_zeros_on_correlated_columns():
    random = np.random.default_rng(1)
    X = random.normal(size=(80, 200)) + 2 * random.normal(size=(80, 1))
    y = X[:, :5] @ [3, -2, 2, 1, -1] + random.normal(size=80)

    def evaluate(members, params):
        residuals = params @ X.T - y
        return [
            Point((r @ r + coef @ coef) / 2, r @ X + coef, np.square(X).sum(axis=0) + 1)
            for r, coef in zip(residuals, params, strict=True)
        ]

    weights = np.array([3.0, 30.0, 1e5])
    problem = Problem(evaluate, np.ones((3, 200), bool), np.outer(weights, np.ones(200)))
    found = descend(problem, np.zeros((3, 200)), tol=1e-5, max_evaluations=1000)
    for coef, l1 in zip(found.params, weights, strict=True):
        theirs = ElasticNet(
            (l1 + 1) / 80, l1_ratio=l1 / (l1 + 1), fit_intercept=False, tol=1e-12, max_iter=10**5
        )
        np.testing.assert_allclose(coef, theirs.fit(X, y).coef_, atol=1e-5)
        np.testing.assert_array_equal(coef == 0, theirs.coef_ == 0)
