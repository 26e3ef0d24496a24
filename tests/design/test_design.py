"""Terms, the design, the penalty and the objective, on rows in memory."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel

from elor_dask import ELOR, OrdinalLogistic, load
from elor_dask.core.sums import Order
from elor_dask.design.design import TERMS, Design, TermSpec
from elor_dask.design.matrix import DesignMatrix
from elor_dask.design.penalty import Penalty
from elor_dask.design.term import Coefficients, Term
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.training import train
from elor_dask.model.settings import Settings
from elor_dask.store.model import Provenance
from tests.helpers import as_rows, assert_same_members, first_pass, ordinal_data

KERNEL = {"gamma": 0.3, "n_components": 12, "landmark_method": "uniform", "whitened": True}
SLOPES = TermSpec("linear", [2, 0], {"standardize": True})
CURVE = TermSpec("nystroem", [1], KERNEL | {"standardize": False})


@pytest.fixture(scope="module")
def data():
    X, y = ordinal_data(300)
    return first_pass(X * [1, 2, 30] + [0, 5, 1e4], y, np.random.default_rng(0).random(300))


def test_a_score_is_the_sum_of_its_terms(data):
    X, design = data.stats.sample.X, Design.learn([SLOPES, CURVE], data.stats)
    coef = np.random.default_rng(0).normal(size=(2, design.width))
    landmarks = design.kernel.landmarks + design.features.center[1]
    by_hand = X[:, [2, 0]] @ coef[:, :2].T + rbf_kernel(X[:, [1]], landmarks, 0.3) @ coef[:, 2:].T
    found = design.scores(coef, X).T + coef @ design.origin
    np.testing.assert_allclose(found, by_hand, atol=1e-9)
    assert design.names(["a", "b", "c"]) == ["c", "a"] and not design.is_linear


def test_a_missing_value_counts_as_the_mean(data):
    design = Design.learn([SLOPES], data.stats)
    X = np.array([[np.nan, 0, design.features.center[2] + 1]])
    np.testing.assert_allclose(design.matrix(X).columns, [[1, 0]])


def test_whitened_columns_are_scikit_learns_nystroem_features(data):
    spec = CURVE._replace(inputs=None, options=KERNEL | {"standardize": True})
    design, X = Design.learn([spec], data.stats), data.stats.sample.X
    term, Z = design.kernel, design.features.centred(X) / design.features.scale
    ours = (design.matrix(X).columns + term.origin) @ term.coefficients(np.ones(3)).basis
    theirs = Nystroem(gamma=0.3, n_components=12).fit(term.landmarks / term.unit).transform(Z)
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-9)


@pytest.mark.parametrize("spec", [SLOPES, CURVE])
def test_a_term_saves_itself(data, spec):
    (term,) = Design.learn([spec], data.stats).terms
    again, rows = TERMS[spec.kind].from_json(term.to_json()), np.ones((3, len(spec.inputs)))
    np.testing.assert_array_equal(again.columns(rows), term.columns(rows))
    assert again.to_json() == term.to_json()


@pytest.mark.parametrize("share_of_zeros", [0, 0.9, 1])
def test_the_three_products(share_of_zeros):
    random = np.random.default_rng(0)
    Z, coef, weights = (random.normal(size=shape) for shape in [(50, 4), (3, 4), (3, 50)])
    weights[0] = np.abs(weights[0])
    weights *= random.random((3, 50)) >= share_of_zeros
    matrix = DesignMatrix(Z)
    np.testing.assert_allclose(matrix.scores(coef), np.einsum("mp,np->mn", coef, Z))
    np.testing.assert_allclose(matrix.gradient(weights), np.einsum("mn,np->mp", weights, Z))
    by_hand = np.einsum("mn,np,nq->mpq", weights, Z, Z)
    np.testing.assert_allclose(matrix.cross_products(weights), by_hand, atol=1e-12)


def test_a_penalty_spares_thresholds_and_unchosen_coefficients():
    penalty = Penalty(np.diag([4.0, 9.0]), np.ones((2, 2))).only_on(np.eye(2, dtype=bool))
    matrices = penalty.at_least(0.5).quadratic(1).matrix
    np.testing.assert_allclose(matrices, [np.diag([4, 4.5, 0]), np.diag([2, 9, 0])])


@pytest.mark.parametrize("base", ["logistic", "svm"])
@pytest.mark.parametrize("single", [True, False])
def test_the_objective_in_memory_in_passes_and_by_finite_differences(data, base, single):
    parts = replace(Parts.of(Settings(base, single, C=0.3)), terms=[SLOPES, CURVE])
    objective, sample = parts.objective(data.stats, data.levels), data.stats.sample
    in_memory = objective.in_memory(sample)
    halves = objective.in_passes(
        lambda fit, *at: fit.sums(sample[:99], *at) + fit.sums(sample[99:], *at)
    )
    noise = np.random.default_rng(1).normal(size=objective.free.shape) * objective.free
    params, members = in_memory.start() + 0.01 * noise, np.arange(len(noise))
    sums, again = (each(members, params, Order.HESSIAN) for each in (in_memory, halves))
    np.testing.assert_allclose(again.gradient, sums.gradient, atol=1e-5)
    np.testing.assert_allclose(again.hessian, sums.hessian, atol=1e-3)
    for index, step in enumerate(1e-6 * np.eye(params.shape[1])):
        up, down = (in_memory(members, params + s * step, Order.GRADIENT) for s in (1, -1))
        np.testing.assert_allclose(
            sums.gradient[:, index], (up.value - down.value) / 2e-6, atol=1e-4
        )


@dataclass(frozen=True, eq=False)
class Parabola(Term):
    """Two columns from one feature, written as the guide to the architecture says."""

    strength: float

    @classmethod
    def learn(cls, inputs, stats, **options):
        return cls(inputs, np.zeros(2), options["strength"])

    def coefficients(self, extent):
        return Coefficients(np.diag([0.0, 1.0]), np.append(extent, extent**2), self.strength)

    def columns(self, centred):
        return np.hstack([centred, centred**2])

    def names(self, feature_names):
        return ["x", "x^2"]


@pytest.mark.parametrize("estimator", [OrdinalLogistic(), ELOR(fusion="simple")])
def test_a_new_term_with_columns_of_its_own(estimator, either_path, monkeypatch, tmp_path):
    monkeypatch.setitem(TERMS, "parabola", Parabola)
    X, y = ordinal_data(2000, d=2)
    y = np.minimum(y + (np.abs(X[:, 1]) > 1), 3)

    def fitted(strength):
        terms = [SLOPES._replace(inputs=[0]), TermSpec("parabola", [1], {"strength": strength})]
        parts = replace(Parts.of(estimator._settings()), terms=terms)
        return clone(estimator)._adopt(train(as_rows(X, y), np.arange(4), parts)[0], Provenance())

    centred = X[:, 1] - X[:, 1].mean()
    by_hand = clone(estimator).fit(np.column_stack([X[:, 0], centred, centred**2]), y)
    model = fitted(strength=0.0)
    assert_same_members(model, by_hand)
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(load(tmp_path / "model").summary(), model.summary())
    assert (
        np.abs(fitted(strength=1e9).coef_[..., 2]).max() < 1e-4 < np.abs(model.coef_[..., 2]).min()
    )
