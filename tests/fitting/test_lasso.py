"""`l1_ratio`, against scikit-learn and against the conditions for an optimum."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import elor_dask
from elor_dask import ELOR, ElorError, OrdinalLogistic
from elor_dask.fitting import any_width
from tests.helpers import chunked, elor, plain_store, refusal


def few_that_matter(n, d, levels=4, seed=0):
    """Correlated columns in different units, of which the first three matter."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d)) + 0.7 * random.normal(size=(n, 1))
    latent = X[:, :3] @ [1.5, -1, 0.7] + random.logistic(size=n)
    y = np.searchsorted(np.quantile(latent, np.arange(1, levels) / levels), latent)
    return X * random.uniform(0.5, 2, d) + 1, y


def violation(X, segments, coef, thresholds, C, l1_ratio):
    """How far a cumulative logit's gradient is from what the penalty allows at an optimum."""
    edges, scores = np.r_[-np.inf, thresholds, np.inf], X @ coef
    low, high = expit(edges[segments] - scores), expit(edges[segments + 1] - scores)
    standardised = coef * X.std(axis=0)
    slope = C * (1 - low - high) @ scale(X) + (1 - l1_ratio) * standardised
    beyond = np.where(coef == 0, np.abs(slope) - l1_ratio, np.abs(slope + l1_ratio * np.sign(coef)))
    return beyond.max()


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("columns", [20, 420])
def test_with_two_levels_it_is_scikit_learns(either_path, l1_ratio, columns):
    X, y = few_that_matter(500, columns, levels=2)
    weights = np.random.default_rng(1).integers(1, 3, len(y))
    options = {"C": 0.03, "l1_ratio": l1_ratio}
    ours = OrdinalLogistic(**options, standardize=False, tol=1e-3).fit(X, y, weights)
    center = X.mean(axis=0)
    theirs = LogisticRegression(**options, solver="saga", tol=1e-6, max_iter=5000, random_state=0)
    theirs.fit(np.repeat(X - center, weights, axis=0), np.repeat(y, weights))
    assert 3 <= np.count_nonzero(ours.coef_) < columns
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_[0] == 0)
    np.testing.assert_allclose(ours.coef_, theirs.coef_[0], atol=1e-4)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X - center), atol=1e-4)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_every_member_is_at_its_optimum(either_path, l1_ratio):
    X, y = few_that_matter(600, 15)
    model = ELOR(OrdinalLogistic(C=0.03, l1_ratio=l1_ratio)).fit(*chunked(X, y, 250))
    assert (model.coef_ == 0).any(axis=1).all()
    for level, (coef, thresholds) in enumerate(zip(model.coef_, model.thresholds_, strict=True)):
        assert violation(X, np.sign(y - level) + 1, coef, thresholds, 0.03, l1_ratio) < 1e-3


@pytest.mark.parametrize("wide_from", [400, 10])
def test_awkward_correlations_converge_in_passes(sample_rows, monkeypatch, wide_from):
    X, y = few_that_matter(2000, 60)
    X = X @ np.random.default_rng(2).normal(size=(60, 60))
    sample_rows(200)
    monkeypatch.setattr("elor_dask.design.datafit._WIDE", wide_from)
    model = OrdinalLogistic(l1_ratio=1.0, C=10).fit(X, y)
    assert model.converged_
    assert model.n_passes_ <= (8 if wide_from == 400 else 50)
    assert violation(X, y, model.coef_, model.thresholds_, 10, 1) < 1e-3


def test_more_columns_than_rows_with_a_copy_and_a_constant():
    X, y = few_that_matter(60, 150)
    X[:, -1] = X[:, 0]
    with pytest.warns(UserWarning, match="Redundant.*x150"):
        model = OrdinalLogistic(l1_ratio=1.0).fit(np.c_[X, np.ones(60)], y)
    assert model.coef_[-1] == 0
    assert violation(X, y, model.coef_[:-1], model.thresholds_, 1, 1) < 1e-3


def test_a_penalty_that_removes_every_column_says_so():
    X, y = few_that_matter(200, 5)
    with pytest.warns(UserWarning, match="keeps 0 of 5 columns.*Raise C"):
        model = ELOR(OrdinalLogistic(l1_ratio=1.0, C=1e-4)).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), 0.25, atol=0.01)


def test_a_formula_is_its_columns_and_an_offset_is_not_shrunk(either_path):
    X, y = few_that_matter(500, 6)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    options = {"l1_ratio": 1.0, "C": 0.05}
    model = OrdinalLogistic(formula="a * b + d + e", **options).fit(frame, y)
    by_hand = OrdinalLogistic(**options).fit(np.c_[X[:, [0, 1, 3, 4]], X[:, 0] * X[:, 1]], y)
    np.testing.assert_allclose(model.coef_, by_hand.coef_, atol=1e-4)
    assert model.terms_["edf"].sum() == np.count_nonzero(by_hand.coef_) < 5
    with pytest.warns(UserWarning, match="keeps 0 of 1"):
        shifted = OrdinalLogistic(formula="d + offset(a)", l1_ratio=1, C=1e-4).fit(frame, y)
    alone = expit(shifted.thresholds_[0] - X[:, 0])
    np.testing.assert_allclose(shifted.predict_proba(frame)[:, 0], alone, atol=1e-6)


def test_it_is_saved_and_shows_no_errors(tmp_path):
    X, y = few_that_matter(400, 8)
    data, path = plain_store(tmp_path / "data.zarr", X=X, y=y), tmp_path / "model.zarr"
    model = ELOR(OrdinalLogistic(l1_ratio=1.0, C=0.05)).fit(X, y)
    model.save(path)
    loaded = elor_dask.load(path)
    assert loaded.estimator.l1_ratio == 1
    np.testing.assert_array_equal(loaded.coef_, model.coef_)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.summary()[["se", "p_value", "ci_low"]].isna().all(axis=None)
    assert loaded.marginal_effects(X)["se"].isna().all()
    printed = " ".join(elor("show", path).stdout.split())
    assert "l1_ratio has no standard errors" in printed
    assert "ridge" not in printed
    assert "--l1-ratio" in refusal("fit", data, tmp_path / "b", "--base", "svm", "--l1-ratio", 1)


def test_tuning_follows_a_path_that_changes_no_score_and_saves_steps(tmp_path, monkeypatch):
    X, y = few_that_matter(300, 40)
    data = plain_store(tmp_path / "data.zarr", X=X, y=y)
    steps, descend = [], any_width.fit_by_descent

    def counted(objective, *arguments, **options):
        members = descend(objective, *arguments, **options)
        if objective.penalty.strength.max() == 1 / 10:
            steps.append(len(members.history))
        return members

    def tuned(name, values):
        model = OrdinalLogistic(l1_ratio=1.0)
        return elor_dask.tune(data, tmp_path / name, model, grid={"C": values}, folds=2)

    monkeypatch.setattr(any_width, "fit_by_descent", counted)
    best = tuned("path", None)
    assert 0.03 <= best.C <= 0.3
    assert best.coef_[:3].all()
    assert not best.coef_.all()
    on_path, steps[:] = steps[0] + steps[1], []  # of the two folds
    scores = pd.DataFrame(best.candidates_).set_index("C")["rps"]
    cold = pd.DataFrame(tuned("cold", [10.0]).candidates_)["rps"].item()
    assert scores[10.0] == pytest.approx(cold, abs=1e-5)
    assert on_path < steps[0] + steps[1]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"kernel": "rbf"}, "a kernel"),
        ({"formula": "auto"}, "formula='auto'"),
        ({"formula": "s(x0)"}, r"s\(\)"),
        ({"solver": "incremental"}, "incremental solver"),
        ({"cov_type": "sandwich"}, "standard errors"),
        ({"C": np.inf}, "C=inf"),
        ({"l1_ratio": 1.5}, "from 0 to 1"),
        ({"l1_ratio": "1"}, "from 0 to 1"),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, named):
    with pytest.raises(ElorError, match=f"l1_ratio.*{named}"):
        ELOR(OrdinalLogistic(**{"l1_ratio": 1.0} | options)).fit(*few_that_matter(50, 3))


def test_a_stream_is_refused_before_and_after_a_fit():
    X, y = few_that_matter(100, 3)
    for model in OrdinalLogistic(l1_ratio=1.0), OrdinalLogistic(l1_ratio=1.0).fit(X, y):
        with pytest.raises(ElorError, match="partial_fit cannot fit a model with l1_ratio"):
            model.partial_fit(X, y, classes=[0, 1, 2, 3])


def test_an_ensemble_predicts_from_no_column_that_it_has_removed():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 12))
    y = np.searchsorted([-1, 0, 1], X[:, :6] @ np.linspace(1, 0.3, 6) + random.logistic(size=300))
    model = ELOR(OrdinalLogistic(l1_ratio=1, C=0.04)).fit(X, y)
    kept = model.coef_.any(axis=0)
    assert not kept.all()
    np.testing.assert_allclose(model.predict_proba(X * kept), model.predict_proba(X), atol=1e-12)
