"""A wide sparse X is fitted as it is."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sparse import COO

import elor_dask
from benchmarks.sparse_text import documents
from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, OrdinalSVM, metrics
from elor_dask.design.compiled import sparse as compiled
from elor_dask.design.sparse import CompressedBlock, in_lanes
from elor_dask.estimators.rows import rows_for
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.sparse import SparseParts
from elor_dask.fitting.training import fit_model


@pytest.fixture(scope="module")
def text():
    return documents(1200, 2500)


def in_blocks(X, heights, kind=sparse.csr_matrix):
    return da.from_array(X.toarray(), chunks=heights).map_blocks(kind)


def test_two_levels_match_scikit_learn(text):
    X, y = text[0], text[1] > 2
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y))
    ours = OrdinalLogistic(C=2, standardize=False).fit(X, y, weights)
    theirs = LogisticRegression(C=2, solver="newton-cg", tol=1e-10).fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_[0], atol=2e-3)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=2e-4)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_stated_penalty_means_what_it_does_for_dense_rows(link):
    X, y = documents(600, 420)
    amount = np.random.default_rng(0).normal(500, 20, len(y)) + 5 * y
    X = sparse.hstack([X, np.column_stack([amount, np.ones(len(y)), 0 * y])])
    model = OrdinalLogistic(C=0.01, link=link, cov_type=None, tol=1e-3)
    found = model.fit(X, y).coef_, model.predict_proba(X)
    with pytest.warns(ElorWarning, match="Redundant"):
        model.fit(X.toarray(), y)
    np.testing.assert_allclose(found[0], model.coef_, atol=1e-3)
    np.testing.assert_allclose(found[1], model.predict_proba(X), atol=1e-4)


def test_the_chosen_ridge_is_about_as_good_as_the_best():
    X, y = documents(6000, 8000)

    def rps(**arguments):
        model = OrdinalLogistic(**arguments).fit(X[:2000], y[:2000])
        return metrics.rps(y[2000:], model.predict_proba(X[2000:]))

    assert rps() < 1.005 * min(rps(C=C, standardize=False) for C in (0.5, 1, 2, 4, 8))


def test_left_out_scores_match_refits(text):
    X, y = text
    model = OrdinalLogistic(C=4, standardize=False).fit(X, y)
    parts = SparseParts.around(Parts.of(model.set_params(cov_type=None)._settings()))
    rows = rows_for(model._model, model._provenance, X, y, None)
    _, members, data = fit_model(rows, model.levels_, parts)
    found = members.left_out_scores(data.stats.sample, np.ones(len(y)))[0, :8]
    found = found + (members.params[0, :-4] @ members.objective.datafit.design.origin)
    fitted, exact = X[:8] @ model.coef_, []
    for row in range(8):
        exact.append((X[[row]] @ model.fit(X, y, np.arange(len(y)) != row).coef_).item())
    assert np.linalg.norm(found - exact) < 0.1 * np.linalg.norm(fitted - exact)


def test_the_ensemble_is_not_fooled_by_rows_that_it_can_memorise():
    X, y = documents(3000, 6000)
    X = sparse.hstack([X, sparse.eye_array(3000)], "csr")
    ours, theirs = (
        metrics.rps(y[1500:], model.fit(X[:1500], y[:1500]).predict_proba(X[1500:]))
        for model in (ELOR(), LogisticRegression())
    )
    assert ours < theirs


@pytest.mark.parametrize(("kind", "chunks"), [(sparse.csr_matrix, (500, -1)), (COO, (700, 1500))])
def test_dask_blocks_give_the_same_model(text, kind, chunks):
    X, y = text
    lazy = in_blocks(X, chunks, kind)
    found, expected = ELOR().fit(lazy, da.from_array(y, 333)), ELOR().fit(X, y)
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-6)
    np.testing.assert_allclose(found.predict_proba(lazy), expected.predict_proba(X), atol=1e-5)


def test_passes_on_a_cluster_find_the_same_optimum(text, client, sample_rows):
    X, y = text
    expected = OrdinalLogistic(C=1, standardize=False).fit(X, y)
    sample_rows(300)
    halves = X[:600], X[600:]
    lazy = da.vstack([da.from_delayed(dask.delayed(h), h.shape, meta=h[:0, :0]) for h in halves])
    found = OrdinalLogistic(C=1, standardize=False, tol=1e-4).fit(lazy, y)
    assert found.converged_ and found.n_passes_ > 3
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=2e-3)


def test_passes_choose_about_the_same_ridge(text, sample_rows):
    X, y = text
    expected = ELOR().fit(X, y)
    sample_rows(400)
    found = ELOR().fit(X, y)
    assert found.converged_
    assert np.linalg.norm(found.coef_ - expected.coef_) < 0.2 * np.linalg.norm(expected.coef_)


def test_nothing_is_made_dense_and_the_model_is_stored(text, tmp_path):
    X, y = text
    X = sparse.csr_array((X.data, X.indices * 40, X.indptr), (len(y), 100_000))
    OrdinalLogistic().fit(*text)  # loads the compiled code
    tracemalloc.start()
    OrdinalLogistic().fit(X, y).predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(X.shape) / 20
    model = ELOR().fit(X, y)
    proba = model.predict_proba(X)
    assert model.coef_.shape == (5, 100_000) and model.n_features_in_ == 100_000
    assert not model.coef_[:, 1::40].any()
    model.save(tmp_path / "model.zarr")
    loaded = elor_dask.load(tmp_path / "model.zarr")
    np.testing.assert_array_equal(loaded.predict_proba(X), proba)
    np.testing.assert_allclose(loaded.predict_proba(X[:3].toarray()), proba[:3])
    zarr.save_group(tmp_path / "data.zarr", X=np.ones((3, 2)))
    with pytest.raises(ElorError, match="fitted on a sparse matrix"):
        elor_dask.predict(loaded, tmp_path / "data.zarr", tmp_path / "out.zarr")


def test_pipelines():
    random = np.random.default_rng(0)
    ids, effects = random.integers(0, 500, (5000, 2)), random.normal(size=(500, 2))
    y = np.digitize(effects[ids, [0, 1]].sum(axis=1) + random.logistic(size=5000), [-1, 1])
    sentences = [f"user{user} on item{item}" for user, item in ids]
    for step, X in (OneHotEncoder(), ids), (TfidfVectorizer(), sentences):
        pipeline = make_pipeline(step, OrdinalLogistic()).fit(X, y)
        coef = pd.Series(pipeline[-1].coef_, step.get_feature_names_out())
        users = coef[[f"{'x0_' if X is ids else 'user'}{user}" for user in range(500)]]
        assert np.corrcoef(users, effects[:, 0])[0, 1] > 0.8
        assert pipeline.score(X, y) > 0.6


def test_compiled_products_match_scipy(text):
    X, random = sparse.csr_array(text[0]), np.random.default_rng(0)
    coef, slopes = (random.normal(size=(5, size)) for size in X.shape[::-1])
    np.testing.assert_allclose(compiled.scores([CompressedBlock.of(X)], coef), coef @ X.T)
    total = np.zeros((X.shape[1], 8))
    compiled.add_gradient([CompressedBlock.of(X)], in_lanes(slopes), total)
    np.testing.assert_allclose(total.T[:5], slopes @ X)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (OrdinalSVM(), "OrdinalSVM"),
        (ELOR(LogisticRegression()), "Another library's classifier"),
        (OrdinalLogistic(kernel="rbf"), "kernel='rbf'"),
        (OrdinalLogistic(formula="auto"), "A formula"),
        (OrdinalLogistic(cov_type="sandwich"), "cov_type='sandwich'"),
        (OrdinalLogistic(solver="incremental"), "solver='incremental'"),
    ],
)
def test_what_needs_dense_rows_is_refused_by_name(text, model, name):
    with pytest.raises(ElorError, match=f"{name} needs dense rows"):
        model.fit(*text)


def test_other_refusals_and_warnings(text):
    X, y = text
    model, broken = OrdinalLogistic().fit(X, y), X.tolil()
    broken[7, 11] = np.nan
    for call, message in [
        (lambda: model.predict(broken), "NaN in column 'x11' at row 7"),
        (lambda: ELOR().fit(broken, y), "NaN in column 'x11' at row 7"),
        (lambda: model.predict(X[:, :-1]), "expecting 2500 features"),
        (lambda: model.marginal_effects(X), "need dense rows"),
        (lambda: model.parallel_slopes(X, y), "need dense rows"),
        (lambda: model.partial_fit(X, y), "partial_fit cannot"),
        (lambda: ELOR().partial_fit(X, y), "partial_fit needs dense rows"),
        (lambda: ELOR().fit(0 * X, y), "No column of X varies"),
        (lambda: ELOR().fit(sparse.csr_array((len(y), 2**24)), y), "the limit for a sparse"),
    ]:
        with pytest.raises(ElorError, match=message):
            call()
    assert model.summary()["se"].isna().all()
    with pytest.warns(ElorWarning, match="Pass standardize=False"):
        OrdinalLogistic(C=1e-3).fit(X[:200], y[:200])


@pytest.mark.parametrize(("l1_ratio", "standardize"), [(1, False), (0.5, False), (1, True)])
def test_the_lasso_on_two_levels_meets_the_conditions_of_its_optimum(text, l1_ratio, standardize):
    X, y = text[0], text[1] > 2
    C, unit = (0.06, X.toarray().std(axis=0)) if standardize else (3, 1)
    model = OrdinalLogistic(C=C, l1_ratio=l1_ratio, standardize=standardize, tol=1e-3).fit(X, y)
    residuals, coef = y - model.predict_proba(X)[:, 1], model.coef_ * unit
    pull = C * (residuals @ X) / np.maximum(unit, 1e-9) - (1 - l1_ratio) * coef
    assert 20 < np.count_nonzero(coef) < len(coef) / 2 and abs(residuals.sum()) < 0.01
    np.testing.assert_allclose(pull[coef != 0], l1_ratio * np.sign(coef[coef != 0]), atol=2e-3)
    assert np.abs(pull[coef == 0]).max() <= l1_ratio + 2e-3


def test_a_lasso_ensemble_in_memory_and_in_passes(sample_rows):
    X, y = documents(2000, 600)
    model = ELOR(OrdinalLogistic(C=1, l1_ratio=1, standardize=False, max_passes=200))
    coef, proba = model.fit(X[:1000], y[:1000]).coef_, model.predict_proba(X[1000:])
    peer = LogisticRegression().fit(X[:1000], y[:1000]).predict_proba(X[1000:])
    assert metrics.rps(y[1000:], proba) < metrics.rps(y[1000:], peer)
    sample_rows(300)
    assert model.fit(X[:1000], y[:1000]).converged_
    assert (coef == 0).mean() > 0.8
    np.testing.assert_allclose(model.coef_, coef, atol=0.1)


def test_a_wide_matrix_must_have_a_penalty(text):
    with pytest.raises(ElorError, match="C=inf needs dense rows"):
        OrdinalLogistic(C=np.inf).fit(*text)
