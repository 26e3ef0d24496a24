"""Kernel features, and the SVM and discriminant members."""

import dask.array as da
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, ndtri
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler, scale
from skordinal.classifiers import SVOR

from benchmarks.quality import paper_splits
from elor_dask import (
    ELOR,
    ElorError,
    ElorWarning,
    OrdinalDiscriminant,
    OrdinalLogistic,
    OrdinalSVM,
    load,
    metrics,
)
from elor_dask.core.hinge import HingeLoss
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sums import Order
from elor_dask.core.synthetic import Generator
from tests.helpers import PAPER_DATA, chunked, loss_sums, needs_paper_data, ordinal_data
from tests.reference.exact_svm import exact_svm

bases = pytest.mark.parametrize("base", [OrdinalLogistic, OrdinalSVM, OrdinalDiscriminant])
UNSCALED = {"kernel": "rbf", "standardize": False}


def curved(n, index=0):
    X, y = Generator.of(3, 4, 0, nonlinear=True).block(index, n)
    return X.astype(float), y


@needs_paper_data
@pytest.mark.parametrize(
    ("model", "published"),
    [
        (ELOR(OrdinalSVM(C=10, gamma=10, **UNSCALED), fusion="product"), 69),
        (OrdinalSVM(C=10, gamma=1, decision="median", **UNSCALED), 67),
        (OrdinalDiscriminant(C=10, gamma=0.1, u=0.001, decision="median", **UNSCALED), 64),
    ],
)
def test_the_authors_results_on_toy(model, published):
    X, X_test, y, y_test = next(paper_splits(PAPER_DATA, "toy"))
    assert abs((model.fit(X, y).predict(X_test) == y_test).sum() - published) <= 1


def our_svm(X, y, X_test, C, gamma):
    model = OrdinalSVM(C, gamma=gamma, decision="median", **UNSCALED).fit(X, y)
    assert model.converged_
    return model.predict(X_test)


def chu_and_keerthi(X, y, X_test, C, gamma):
    return SVOR(C=C, gamma=gamma, tol=1e-5).fit(X, y).predict(X_test)


@pytest.mark.parametrize("C", [0.1, 100])
def test_the_svm_agrees_with_an_exact_solver(C):
    problem = (*curved(150), curved(500, 1)[0], C, 0.5)
    assert np.mean(our_svm(*problem) == exact_svm(*problem)) >= 0.98


@needs_paper_data
@pytest.mark.parametrize(
    ("oracle", "C", "gamma"),
    # At C=100 skordinal itself departs from the exact solution, on up to 8% of rows.
    [(exact_svm, 1, 0.1), (exact_svm, 100, 0.01), (chu_and_keerthi, 1, 0.1)],
)
def test_the_svm_agrees_with_exact_solvers_on_the_papers_data(oracle, C, gamma):
    same = []
    for name in ["tae", "newthyroid", "automobile", "machine10", "pyrim5", "housing5"]:
        for X, X_test, y, _ in list(paper_splits(PAPER_DATA, name))[:2]:
            scaler = StandardScaler().fit(X)
            problem = scaler.transform(X), y, scaler.transform(X_test), C, gamma
            same += list(our_svm(*problem) == oracle(*problem))
    assert np.mean(same) >= 0.98


@pytest.mark.parametrize("relabelling", [Relabelling.single(4), Relabelling.ensemble(4)])
def test_hinge_derivatives_match_finite_differences(relabelling):
    random, loss = np.random.default_rng(0), HingeLoss(relabelling)
    rows = random.normal(size=(40, 3)), random.integers(0, 4, 40), random.random(40)
    params = random.normal(size=(relabelling.n_members, 3 + relabelling.width))
    sums = loss_sums(loss, *rows, params, Order.HESSIAN)
    for index, step in enumerate(1e-6 * np.eye(params.shape[1])):
        up, down = (
            loss_sums(loss, *rows, params + sign * step, Order.GRADIENT) for sign in (1, -1)
        )
        np.testing.assert_allclose(
            sums.gradient[:, index], (up.value - down.value) / 2e-6, atol=1e-6
        )
        np.testing.assert_allclose(
            sums.hessian[:, index], (up.gradient - down.gradient) / 2e-6, atol=1e-6
        )


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_discriminant_matches_a_literal_solution(kernel):
    X, y = ordinal_data(80)
    model = OrdinalDiscriminant(C=2, u=0.1, kernel=kernel, gamma=0.3).fit(X, y)
    Z = scale(X) if kernel == "linear" else rbf_kernel(scale(X), gamma=0.3)
    means = np.array([Z[y == k].mean(axis=0) for k in range(4)])
    H = (Z - means[y]).T @ (Z - means[y]) + 0.1 * np.eye(Z.shape[1])
    pulls = np.linalg.solve(H, np.diff(means, axis=0).T)
    Q = np.diff(means, axis=0) @ pulls
    total = {"type": "eq", "fun": lambda a: a.sum() - 2}
    a = minimize(
        lambda a: a @ Q @ a / Q.max(),
        np.ones(3),
        bounds=[(0, None)] * 3,
        constraints=total,
        tol=1e-14,
    ).x
    projected = means @ pulls @ a / 2
    expected = (projected[1:] + projected[:-1]) / 2 - (Z @ pulls @ a / 2)[:, None]
    cumulative = np.cumsum(model.predict_proba(X), axis=1)[:, :-1]
    np.testing.assert_allclose(ndtri(cumulative), expected, atol=1e-6)


def test_the_discriminant_has_unit_variance_within_levels_by_default():
    X, y = ordinal_data()
    score = X @ OrdinalDiscriminant().fit(X, y).coef_
    assert np.mean([score[y == k].var() for k in range(4)]) == pytest.approx(1, abs=1e-4)


def test_a_discriminant_with_no_direction_gives_the_level_shares():
    y = np.repeat([0, 1, 2], [20, 30, 50])
    X = (y == 1)[:, None] + np.random.default_rng(0).normal(0, 0.1, (100, 1))
    with pytest.warns(ElorWarning, match="No direction"):
        model = OrdinalDiscriminant().fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X[:1]), [[0.2, 0.3, 0.5]])


def test_with_a_landmark_for_each_row_the_kernel_model_is_exact():
    (X, y), X_test = curved(120), curved(50, 1)[0]
    model = OrdinalLogistic(C=5, **UNSCALED).fit(X, y)
    assert model.gamma_ == pytest.approx(1 / (3 * X.var()))
    exact = Nystroem(gamma=model.gamma_, n_components=120).fit(X)
    linear = OrdinalLogistic(C=5, standardize=False).fit(exact.transform(X), y)
    np.testing.assert_allclose(
        model.predict_proba(X_test), linear.predict_proba(exact.transform(X_test)), atol=1e-5
    )
    score = rbf_kernel(X_test, model.landmarks_, gamma=model.gamma_) @ model.landmark_coef_
    np.testing.assert_allclose(
        expit(model.thresholds_[0] - score), model.predict_proba(X_test)[:, 0], atol=1e-7
    )


@bases
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_passes_give_the_fit_in_memory(base, dtype, sample_rows):
    (X, y), (X_test, y_test) = curved(8000), curved(3000, 1)
    X, options = X.astype(dtype), {"kernel": "rbf", "n_components": 30, "gamma": 1.0}
    whole = ELOR(base(**options), fusion="product").fit(X, y)
    sample_rows(2000)
    model = ELOR(base(**options), fusion="product").fit(*chunked(X, y, 1100))
    assert model.converged_
    assert 1 < model.n_passes_ <= (3 if base is OrdinalDiscriminant else 25)
    np.testing.assert_allclose(model.landmarks_, whole.landmarks_, atol=1e-6)
    if base is OrdinalSVM:  # its hinge stays smoother in passes
        errors = [metrics.mae(y_test, m.predict(X_test)) for m in (model, whole)]
        assert errors[0] < 1.02 * errors[1]
    else:
        np.testing.assert_allclose(
            model.predict_proba(X_test), whole.predict_proba(X_test), atol=2e-3
        )


@bases
@pytest.mark.parametrize("landmarks", ["uniform", "kmeans"])
def test_kernels_beat_lines_and_survive_a_store(base, landmarks, tmp_path):
    (X, y), (X_test, y_test) = curved(3000), curved(2000, 1)
    model = ELOR(base(kernel="rbf", n_components=40, landmark_method=landmarks)).fit(X, y)
    proba = model.predict_proba(X_test)
    linear = ELOR(base()).fit(X, y).predict_proba(X_test)
    assert metrics.rps(y_test, proba) < 0.95 * metrics.rps(y_test, linear)
    assert not hasattr(model, "coef_")
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.estimator.get_params() == model.estimator.get_params()
    np.testing.assert_array_equal(loaded.predict_proba(X_test), proba)


def test_landmarks_come_from_all_of_a_sorted_file(small_sample):
    X, y = ordinal_data(10_000)
    order = np.argsort(X[:, 0])
    model = OrdinalDiscriminant(kernel="rbf", n_components=100).fit(
        *chunked(X[order], y[order], 500)
    )
    assert 0.35 < np.mean(model.landmarks_[:, 0] > 0) < 0.65


@bases
def test_more_landmarks_than_distinct_rows(base):
    X, y = ordinal_data(d=2)
    model = ELOR(base(kernel="rbf")).fit(1.0 * (X > 0), y)
    assert model.effective_rank_ == len(model.landmarks_) == 4
    proba = model.predict_proba(np.vstack([X, 1e200 * X]))
    np.testing.assert_allclose(proba.sum(axis=1), 1)


def test_huge_unscaled_values_keep_their_distances():
    X, y = curved(100)
    X[:30, 0] += 2e9
    model = OrdinalLogistic(gamma=1.0, **UNSCALED).fit(X, y)
    X[:30, 0] -= 2e9 - 100  # just as far, for this kernel
    near = OrdinalLogistic(gamma=1.0, **UNSCALED).fit(X, y)
    np.testing.assert_allclose(model.thresholds_, near.thresholds_, atol=1e-4)


@pytest.mark.parametrize("min_gap", ["auto", 0])
def test_svm_members_whose_thresholds_coincide(min_gap):
    X, y = np.random.default_rng(0).normal(size=(201, 2)), np.repeat([0, 1, 2], [100, 1, 100])
    X[:, 0] += 3 * y
    X[100] = 0
    model = ELOR(OrdinalSVM(C=1000), fusion="product", min_gap=min_gap).fit(X, y)
    np.testing.assert_allclose(model.member_proba(X).sum(axis=2), 1)
    assert model.score(X, y) > 0.95


@bases
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_partial_fit(base, kernel, small_sample):
    (X, y), (X_test, y_test) = curved(6000), curved(3000, 1)
    streamed, exact = (ELOR(base(kernel=kernel, n_components=30), levels=range(4)) for _ in "ab")
    for rows in np.split(np.arange(6000), 6):
        streamed.partial_fit(X[rows], y[rows])
    scores = [metrics.rps(y_test, m.predict_proba(X_test)) for m in (streamed, exact.fit(X, y))]
    assert scores[0] < 1.01 * scores[1]


def test_too_many_landmarks_are_refused_before_any_row_is_read(client):
    def unreadable(block):
        raise AssertionError

    X = da.zeros((100_000, 3), chunks=(10_000, 3))
    X = X.map_blocks(unreadable, meta=X._meta)
    with pytest.raises(ElorError, match=r"20,000 landmarks.*need about \d.*GiB.*a task has 0\.9"):
        ELOR(OrdinalSVM(kernel="rbf", n_components=20_000)).fit(X, da.arange(100_000) % 5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (OrdinalSVM(C=np.inf), "finite"),
        (OrdinalLogistic(kernel="rbf", C=np.inf), "finite"),
        (OrdinalLogistic(kernel="rbf", cov_type="sandwich"), "no standard errors"),
        (OrdinalLogistic(kernel="poly"), "kernel must be"),
        (OrdinalDiscriminant(gamma="auto"), "gamma must be"),
    ],
)
def test_settings_that_cannot_work(model, message):
    with pytest.raises(ElorError, match=message):
        model.fit(*ordinal_data())


@pytest.mark.parametrize("link", ["probit", "cloglog", "loglog", "cauchit"])
@pytest.mark.parametrize("solver", ["newton", "incremental"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_every_link_with_every_variant(link, solver, kernel):
    X, y = ordinal_data(1500)
    model = ELOR(OrdinalLogistic(1, link, solver, kernel=kernel, n_components=15))
    assert model.fit(*chunked(X, y, 400)).score(X, y) > 0.42


@pytest.mark.parametrize("weight", [5, 1000])
def test_whole_number_weights_do_not_leak_between_folds(weight):
    (X, y), (X_test, y_test) = curved(150), curved(2000, 1)
    model = ELOR(OrdinalDiscriminant(kernel="rbf", gamma=2.0)).fit(X, y, np.full(150, weight))
    guessing = metrics.rps(y_test, np.full((2000, 4), 0.25))
    assert metrics.rps(y_test, model.predict_proba(X_test)) < 1.02 * guessing
