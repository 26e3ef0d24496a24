"""The solvers alone, against general-purpose optimisers and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from elor_dask.core.fusion import covering, own_segments, softmax
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sums import Order
from elor_dask.design.penalty import Quadratic
from elor_dask.fitting.parts import Parts
from elor_dask.model.settings import Settings
from elor_dask.solvers.discriminant import Scatter, discriminate
from elor_dask.solvers.fusion import fusion_information, learn_fusion
from elor_dask.solvers.newton import minimise, minimise_exactly
from tests.helpers import first_pass, ordinal_data


def objective_of(**settings):
    data = first_pass(*ordinal_data(400))
    objective = Parts.of(Settings(**settings)).objective(data.stats, data.levels)
    return objective.in_memory(data.stats.sample)


@pytest.mark.parametrize("settings", [{}, {"link": "cauchit"}, {"base": "svm"}, {"C": 1e-3}])
def test_newton_finds_what_a_derivative_free_method_finds(settings):
    objective = objective_of(single=True, **settings)

    def value(params):
        feasible = objective.is_feasible(0, params)
        return objective(np.array([0]), params[None], Order.GRADIENT).value[0] if feasible else 1e9

    best = optimize.minimize(value, objective.start()[0], method="Powell", tol=1e-10)
    found = minimise_exactly(objective).params[0]
    assert value(found) <= best.fun + 1e-3
    np.testing.assert_allclose(found, best.x, atol=5e-3)


def test_a_good_approximate_hessian_saves_all_exact_ones_but_the_last():
    objective = objective_of()
    exact = minimise_exactly(objective)
    start = exact.params + 0.03 * objective.free
    found = minimise(objective, start, tol=0.01, max_evaluations=20, hessian=1.05 * exact.hessian)
    assert [step.exact for step in found.steps] == [False] * (len(found.steps) - 1) + [True]
    assert found.exact.all() and (found.decrement <= 0.01).all()
    np.testing.assert_allclose(found.params, exact.params, atol=2e-3)


def test_a_corrected_first_step_leaves_the_cube_of_the_distance_and_a_plain_one_its_square():
    objective = objective_of()
    exact = minimise_exactly(objective)

    def left(distance, **options):
        start = exact.params + distance * objective.free
        return minimise(objective, start, tol=0, max_evaluations=2, **options).steps[1].decrement

    np.testing.assert_allclose(left(0.004) / left(0.002), 4, rtol=0.05)
    options = {"hessian": 2 * exact.hessian, "sample": objective}
    np.testing.assert_allclose(left(0.004, **options) / left(0.002, **options), 8, rtol=0.05)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("wrong_sample", [False, True])
def test_a_wild_start_and_a_wrong_hessian_never_go_uphill(seed, wrong_sample):
    objective, random = objective_of(), np.random.default_rng(seed)
    exact, start = minimise_exactly(objective), objective.start()
    start[:, :3] = random.normal(scale=8, size=(4, 3))
    hessian = exact.hessian * 10 ** random.uniform(-3, 3)
    sample = objective_of(link="cauchit") if wrong_sample else None
    found = minimise(
        objective, start, tol=1e-4, max_evaluations=200, hessian=hessian, sample=sample
    )
    values = np.array([step.value for step in found.steps])
    assert not (np.diff(values, axis=0) > 1e-9).any()
    np.testing.assert_allclose(found.params, exact.params, atol=1e-4)


def test_coefficients_that_are_not_fitted_stay_and_a_firm_prior_holds():
    objective = objective_of(single=True)
    held = replace(
        objective, fitted=np.array([True, False, True]), fixed=np.array([np.nan, 0.7, np.nan])
    )
    assert minimise_exactly(held).params[0, 1] == 0.7
    prior = Quadratic(objective.start() + 0.1, 1e12 * np.eye(6)[None])
    np.testing.assert_allclose(
        minimise_exactly(replace(objective, prior=prior)).params, prior.center, atol=1e-8
    )


def test_running_out_of_evaluations_is_reported():
    objective = objective_of()
    found = minimise(objective, objective.start(), tol=1e-6, max_evaluations=2)
    assert len(found.steps) == 2 and (found.decrement > 1e-6).all()


def test_the_discriminant_of_two_levels_is_fishers():
    X, y = ordinal_data(levels=2)
    scatter = Scatter.of(X, y, np.ones(len(y)), 2)
    direction = discriminate(scatter, Relabelling.single(2), np.ones(3), 0.0, None)[0, :3]
    fisher = LinearDiscriminantAnalysis().fit(X, y).coef_[0]
    np.testing.assert_allclose(direction / direction[0], fisher / fisher[0], rtol=1e-6)


def test_the_learned_fusion_calibrates_members_that_are_too_sure():
    random = np.random.default_rng(0)
    logits = random.normal(size=(3, 20_000))
    truth, too_sure = softmax(logits), softmax(2 * logits)
    ranks = (random.random(20_000) > truth.cumsum(axis=0)[:-1]).sum(axis=0)
    log_proba, folds = np.log(covering(3) @ too_sure), np.tile(np.eye(5), 4000)
    safe = softmax(own_segments(3) @ log_proba)
    fusion, contest = learn_fusion(log_proba, ranks, np.ones(20_000), folds, safe, many_rows=True)
    assert contest.is_won
    assert np.abs(fusion(log_proba) - truth).mean() < 0.01 < np.abs(safe - truth).mean() / 5


def test_a_fusion_of_many_levels_is_at_the_optimum_along_every_segment():
    """The solver leaves out faint components of the members' log-probabilities, which are most."""
    random, n, n_levels = np.random.default_rng(0), 1500, 20
    score, cuts = random.normal(size=n), np.linspace(-3, 3, n_levels - 1)
    ranks = np.digitize(score + random.logistic(size=n) * np.exp(score / 2), cuts)
    proba = np.diff(1 / (1 + np.exp(score - cuts[:, None])), axis=0, prepend=0, append=1)
    log_proba, weights = np.log(covering(n_levels) @ proba), random.uniform(0.5, 1.5, n)
    fusion, _ = learn_fusion(log_proba, ranks, weights, np.tile(np.eye(5), n // 5), proba, True)

    shares = np.bincount(ranks, weights) / weights.sum()
    relative = log_proba - np.log(covering(n_levels) @ shares)[:, None]
    gradient = (fusion(log_proba) - np.eye(n_levels)[:, ranks]) * weights @ relative.T
    # At the optimum, the departure is -gradient / ridge, and the rest is a blend of the two rules.
    blend = (fusion.weights + gradient / fusion.ridge).ravel()
    rules = np.column_stack([covering(n_levels).T.ravel(), own_segments(n_levels).ravel()])
    left = blend - rules @ np.linalg.lstsq(rules, blend)[0]
    hessian = fusion_information(relative, fusion(log_proba), weights) + np.eye(len(left))
    assert np.sqrt(left @ np.linalg.solve(hessian, left)) < 0.02  # standard errors, in all
