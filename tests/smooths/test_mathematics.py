"""The products, derivatives and shortcuts of smooth terms, against slow literal versions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from elor_dask.core.information import Information
from elor_dask.core.sampling import Labelled
from elor_dask.core.synthetic import Generator
from elor_dask.design import priors
from elor_dask.design.sampled_curvature import SampledCurvature
from elor_dask.design.smooth_objective import block_slope
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.rows import Rows
from elor_dask.fitting.assembly import names_of
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.parts import Parts
from elor_dask.model.settings import Settings
from elor_dask.solvers.evidence import dispensable
from elor_dask.solvers.smoothing import Stopping, minimise_and_smooth
from tests.smooths.tables import draw

NARROW = "z + s(a, k=9) + s(b, k=6) + te(a, b, k=4)"
WITH_WIDE = NARROW + " + te(a, c, k=30)"


def prepared(formula, n_rows=300, **settings):
    X, y = draw(n_rows)
    return prepared_on(X.drop(columns="g").to_numpy(), y, formula, **settings)


def prepared_on(X, y, formula, **settings):
    block = Block(0, X, y, None, None)
    rows = Rows([block], [block], len(X), X.dtype, Layout(tuple("abcz"), np.ones(4, bool)))
    data = TrainingData.read(replace(rows, in_process=True), np.arange(4), 0)
    parts = Parts.of(Settings(formula=formula, **settings))
    return parts, data, parts.objective(data.stats, data.levels, parts.design(data))


def somewhere(problem, data):
    objective = problem.on_sample(data.stats, map)
    params, strengths = problem.start(objective, data.stats)
    params += 0.05 * np.random.default_rng(0).normal(size=params.shape) * objective.priors.free
    return objective, params, strengths


@pytest.mark.parametrize("single", [False, True])
def test_compiled_code_sums_as_numpy_does(single):
    _, data, problem = prepared(WITH_WIDE, single=single)
    objective, params, _ = somewhere(problem, data)
    rows = data.stats.sample
    rows = replace(rows, X=1.2 * rows.X, weights=1 + rows.draw)  # some lie beyond the knots
    plain, compiled = (
        block_slope(replace(problem.datafit, compile=on), objective.on_columns(params), True, rows)
        for on in (False, True)
    )
    for name in ("value", "gradient", "diagonal"):
        np.testing.assert_allclose(getattr(compiled, name), getattr(plain, name), atol=1e-10)


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_gradient_and_curvature_are_the_finite_differences(link):
    _, data, problem = prepared(WITH_WIDE, link=link)
    objective, params, strengths = somewhere(problem, data)
    information = objective.information(params, objective.priors.precision(strengths), None)
    index, free, random = information.index, objective.priors.free, np.random.default_rng(1)
    along = np.zeros_like(params)
    along[:, index] = random.normal(size=along[:, index].shape) * free[:, index]
    up, down = objective(params + 1e-6 * along), objective(params - 1e-6 * along)
    slope = (objective(params).gradient * along).sum(axis=1)
    np.testing.assert_allclose(slope, (up.value - down.value) / 2e-6, rtol=1e-5)
    bend = (up.gradient - down.gradient) / 2e-6
    np.testing.assert_allclose(
        (information.times(along) * free)[:, index], bend[:, index], atol=1e-4
    )


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_the_whole_curvature_is_the_finite_differences(link):
    _, data, problem = prepared(WITH_WIDE, link=link)
    objective, params, _ = somewhere(problem, data)
    along = np.random.default_rng(1).normal(size=params.shape) * objective.priors.free
    exact = objective.summed(objective.on_columns(params), True).diagonal
    product = SampledCurvature.at(objective, params, exact).times(along)
    up, down = objective(params + 1e-6 * along), objective(params - 1e-6 * along)
    np.testing.assert_allclose(product, (up.gradient - down.gradient) / 2e-6, atol=1e-4)


@pytest.mark.parametrize("n_members", [1, 5, 9])
def test_compiled_products_of_pairs_are_those_of_their_columns(n_members):
    """The compiled code has a branch for each of these numbers of members."""
    _, data, problem = prepared(NARROW)
    design, X, random = problem.datafit.design, data.stats.sample.X, np.random.default_rng(0)
    columns, matrix = design.scores(np.eye(design.width), X), design.matrix(X, compiled=True)
    coef, on_scores = (random.normal(size=(n_members, n)) for n in columns.shape)
    np.testing.assert_allclose(matrix.scores(coef), coef @ columns, atol=1e-12)
    np.testing.assert_allclose(matrix.gradient(on_scores), on_scores @ columns.T, atol=1e-11)


def test_few_passes_reach_the_optimum_when_the_modes_outgrow_the_block(sample_rows, monkeypatch):
    """Overlapping pairs of correlated columns, with a block as short of modes as on 40M rows."""
    monkeypatch.setattr(priors, "_LARGEST_BLOCK", 30)
    sample_rows(6000)
    X, y = Generator.of(4, 4, seed=0, nonlinear=True).block(0, 120_000)
    pairs = "te(a, b) + te(b, c) + te(c, z) + te(a, c)"
    parts, data, problem = prepared_on(X, y, f"s(a) + s(b) + s(c) + s(z) + {pairs}")
    names = names_of(parts.settings, problem.datafit.design, data)
    members = parts.solver.fit(problem, data, names, None)
    assert members.converged and data.n_passes <= 10

    monkeypatch.undo()
    targets = problem.datafit.weighting(Labelled(X, y, np.ones(len(y))))
    whole = members.objective.holding(X, targets)
    stopping = Stopping(tol=1e-3, gain=0, max_updates=0, max_evaluations=50)
    best = minimise_and_smooth(whole, members.params, members.strengths, stopping)
    assert best.distance.max() <= stopping.tol
    # Twice the fall that was left is the squared distance in standard errors.
    left = best.steps[0].value - best.steps[-1].value
    assert np.sqrt(2 * left / members.edf.sum(axis=1)).max() < 0.1


def test_left_out_scores_are_close_to_those_of_refits():
    parts, data, problem = prepared(NARROW)
    names = names_of(parts.settings, problem.datafit.design, data)
    members, rows = parts.solver.fit(problem, data, names, None), data.stats.sample
    objective, design = members.objective, problem.datafit.design
    used = problem.datafit.loss.relabelling.used

    def level(params):
        return (params[:, -used.shape[1] :] * used).sum(axis=1) / used.sum(axis=1)

    def score(params, row):
        coef = objective.on_columns(params)[:, : design.width]
        return design.scores(coef, rows.X[[row]])[:, 0] - level(params)

    def refitted_without(row):
        others = Labelled(rows.X, rows.ranks, 1.0 * (np.arange(len(rows)) != row))
        held = objective.holding(rows.X, objective.datafit.weighting(others))
        stopping = Stopping(tol=1e-6, gain=0, max_updates=0, max_evaluations=50)
        return minimise_and_smooth(held, members.params, members.strengths, stopping).params

    some = range(25)
    exact = np.array([score(refitted_without(row), row) for row in some])
    own = np.array([score(members.params, row) for row in some])
    quick = members.left_out_scores(rows, rows.weights).T[some] - level(members.params)
    assert np.abs(quick - exact).mean() < 0.1 * np.abs(own - exact).mean()


def test_a_terms_gain_is_the_change_in_a_normal_models_marginal_likelihood():
    random = np.random.default_rng(0)
    Z, precision = random.normal(size=(40, 9)), random.uniform(1, 4, 9)
    Z[:, 6:] = Z[:, 3:6] + 0.05 * Z[:, 6:]  # the last two terms are nearly the same
    y = Z[:, :6].sum(axis=1) + random.normal(size=40)

    def evidence(kept):
        covariance = np.eye(40) + Z[:, kept] / precision[kept] @ Z[:, kept].T
        return stats.multivariate_normal.logpdf(y, cov=covariance)

    information = Information(np.arange(9), (Z.T @ Z)[None], np.square(Z).sum(axis=0)[None])
    posterior = information.posterior(0, precision, np.ones(9, bool))
    fit = posterior.times(Z.T @ y)[None], [posterior], precision[None]
    gain = evidence(np.r_[:9]) - evidence(np.r_[3:9])
    assert dispensable(*fit, [slice(0, 3)], gain - 1e-6) == []
    assert dispensable(*fit, [slice(0, 3)], gain + 1e-6) == [0]
    assert len(dispensable(*fit, [slice(3, 6), slice(6, 9)], 5.0)) == 1
