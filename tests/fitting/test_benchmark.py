"""The benchmark's peers fit what it says they do, and its distance is a true one."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from benchmarks import optimum, ours, peers
from benchmarks.problems import Problem
from elor_dask import OrdinalLogistic, metrics


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return Problem.kept_in(tmp_path_factory.mktemp("bench"), 3000, 4, 5)


@pytest.mark.parametrize(("curvature_rows", "error"), [(3000, 0.01), (1000, 0.1)])
def test_a_known_step_from_the_optimum_is_its_distance(problem, monkeypatch, curvature_rows, error):
    monkeypatch.setattr(optimum, "CURVATURE_ROWS", curvature_rows)
    X, ranks = problem.X64, problem.ranks
    model = OrdinalLogistic(C=np.inf).fit(X, ranks == 4)
    covariance = model._model.covariance[0]
    step = 0.5 * covariance[0] / np.sqrt(covariance[0, 0])  # half a standard error
    coef = model.coef_ + step[:4]
    threshold = model.thresholds_ + step[4] + step[:4] @ X.mean(axis=0)

    groups = np.array([[0, 0, 0, 0, 1]])
    found = optimum.threshold_distance(X, ranks, coef[None], threshold[None], groups)
    assert found == pytest.approx(0.5, rel=error)
    halves = np.outer([-0.5, 0.5], coef), np.array([0.5, -0.5]) * threshold
    found = optimum.multinomial_distance(X, groups[0, ranks], *halves, np.inf)
    assert found == pytest.approx(0.5, rel=error)


def test_penalised_optima_are_at_no_distance(problem):
    for method in (ours.PAPER, ours.SINGLE):
        assert method.run(problem).distance(problem) < 1e-3
    X, ranks = problem.X64, problem.ranks
    model = LogisticRegression(C=0.01, solver="newton-cholesky", tol=1e-7).fit(X, ranks)
    assert optimum.multinomial_distance(X, ranks, model.coef_, model.intercept_, 0.01) < 1e-3
    assert optimum.multinomial_distance(X, ranks, model.coef_, model.intercept_, 1) > 1


@pytest.mark.parametrize(
    ("method", "farthest", "excess"),
    [
        (peers.SKORDINAL, 0.5, 0.002),
        (peers.SKORDINAL_MEMBERS, 0.5, None),
        (peers.CLM, 1e-4, 0.001),
        (peers.STATSMODELS, 0.1, 0.001),
        (peers.MULTINOMIAL, 0.1, 0.03),
        (peers.PER_CUT, None, 0.03),
        (peers.INCREMENTAL, None, 0.15),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_peer_fits_the_problem(problem, method, farthest, excess):
    if method is peers.CLM and not peers.has_clm():
        pytest.skip("needs Rscript, with the package ordinal")
    fit = method.run(problem)
    assert fit.converged
    if farthest:
        assert fit.distance(problem) < farthest
    if excess:
        X, ranks = problem.held_out
        single = OrdinalLogistic().fit(problem.X, problem.ranks)
        expected = metrics.rps(ranks, single.predict_proba(X))
        assert problem.rps(fit.predict_proba) == pytest.approx(expected, rel=excess)
