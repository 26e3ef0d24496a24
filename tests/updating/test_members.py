"""An update of a saved model comes close to a fit to all the rows."""

import numpy as np
import pytest
import zarr
from scipy import optimize, special
from sklearn.base import clone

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
from tests.helpers import assert_same_members, chunked, emptied_middle, ordinal_data

X, Y = ordinal_data(6000)
OLD, NEW = slice(3000), slice(3000, None)


@pytest.fixture
def reloaded(tmp_path):
    def through_a_store(model):
        model.save(tmp_path / "model.zarr", overwrite=True)
        return load(tmp_path / "model.zarr")

    return through_a_store


def test_it_minimises_the_new_rows_loss_plus_the_old_rows_quadratic(reloaded):
    """The sandwich is far from the inverse curvature here, as each weight is squared in it."""
    x, y, weights = X[:900, 0], 1 * (Y[:900] > 1), np.random.default_rng(0).exponential(size=900)
    model = OrdinalLogistic(np.inf, weight_type="sampling").fit(
        x[:500, None], y[:500], weights[:500]
    )
    Z, start = np.column_stack([x, -np.ones(900)]), np.append(model.coef_, model.thresholds_)

    def curvature(rows, params):
        p = special.expit(Z[rows] @ params)
        return (Z[rows].T * weights[rows] * p * (1 - p)) @ Z[rows]

    def meat(rows, params):
        scores = Z[rows].T * weights[rows] * (special.expit(Z[rows] @ params) - y[rows])
        return scores @ scores.T

    old, new = slice(500), slice(500, None)

    def gradient(params):
        of_new = Z[new].T @ (weights[new] * (special.expit(Z[new] @ params) - y[new]))
        return of_new + curvature(old, start) @ (params - start)

    expected = optimize.root(gradient, start, tol=1e-12).x
    bread = np.linalg.inv(curvature(old, start) + curvature(new, expected))
    errors = np.sqrt(np.diag(bread @ (meat(old, start) + meat(new, expected)) @ bread))
    model = reloaded(model).partial_fit(x[new, None], y[new], sample_weight=weights[new])
    np.testing.assert_allclose(np.append(model.coef_, model.thresholds_), expected, atol=1e-6)
    np.testing.assert_allclose(np.append(model.coef_se_, model.thresholds_se_), errors, rtol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "estimator",
    [
        ELOR(),
        OrdinalLogistic(0.01, link="probit", class_weight={0: 2}),
        ELOR(OrdinalLogistic(formula="x0 * x1 + offset(x2 / 9)"), fusion="product"),
    ],
    ids=["default", "penalised", "formula"],
)
def test_updates_of_updates_give_the_estimates_and_errors_of_one_fit(estimator, reloaded):
    model, whole = clone(estimator).fit(X[OLD], Y[OLD]), clone(estimator).fit(X, Y)
    rest = 3000 + np.arange(3000)
    lacks_top = (Y[4500:] < 3) & (rest[1500:] % 10 == 0)
    for rows in (rest[:1], rest[1:1500], rest[1500:][lacks_top], rest[1500:][~lacks_top]):
        model = reloaded(model).partial_fit(X[rows], Y[rows])
    assert model.converged_
    np.testing.assert_array_equal(model._model.level_counts, np.bincount(Y))
    np.testing.assert_allclose(model._model.features.scale, X.std(axis=0))
    assert_same_members(model, whole, share=0.1)


def test_sorted_rows_in_passes_give_what_they_give_in_memory(sample_rows, client):
    found, expected = (ELOR(fusion="mean").fit(X[OLD], Y[OLD]) for _ in "ab")
    expected.partial_fit(X[NEW], Y[NEW])
    sample_rows(300)
    order = 3000 + np.argsort(Y[NEW])
    found.partial_fit(*chunked(X[order], Y[order], 700))
    assert 1 < found.n_passes_ <= 5
    assert_same_members(found, expected)


def test_a_count_is_as_so_many_rows():
    counts = np.random.default_rng(0).integers(0, 4, 300)
    found, expected = (OrdinalLogistic().fit(X[NEW], Y[NEW]) for _ in "ab")
    found.partial_fit(X[:300], Y[:300], sample_weight=counts)
    expected.partial_fit(X[:300].repeat(counts, axis=0), Y[:300].repeat(counts))
    assert_same_members(found, expected, share=1e-4)
    with pytest.warns(ElorWarning, match="The new rows have no weights"):
        found.partial_fit(X[300:310], Y[300:310])


@pytest.mark.parametrize(
    "base",
    [OrdinalLogistic(kernel="rbf", n_components=20), OrdinalSVM(), OrdinalDiscriminant()],
    ids=["kernel", "svm", "discriminant"],
)
@pytest.mark.filterwarnings("error")
def test_other_base_models(base, reloaded):
    model = reloaded(clone(base).fit(X[:150], Y[:150]))
    before = model.predict_proba(X)
    after = reloaded(model.partial_fit(X[150:3000], Y[150:3000])).predict_proba(X)
    whole = clone(base).fit(X[OLD], Y[OLD]).predict_proba(X)
    assert model.converged_
    np.testing.assert_allclose(after, model.predict_proba(X), atol=1e-9)
    assert metrics.rps(Y[NEW], after[NEW]) < 1.01 * metrics.rps(Y[NEW], whole[NEW])
    if isinstance(base, OrdinalDiscriminant):
        np.testing.assert_allclose(after, whole, atol=1e-9)
    else:
        assert metrics.rps(Y[NEW], after[NEW]) < metrics.rps(Y[NEW], before[NEW])


@pytest.mark.parametrize("formula", [None, "x0 + I(x1**2)", "s(x0) + x1"])
def test_a_stream_that_was_saved_carries_on(formula, reloaded):
    estimator = ELOR(OrdinalLogistic(formula=formula))
    stream = clone(estimator).partial_fit(X[:300], Y[:300]).partial_fit(X[300:600], Y[300:600])
    model = reloaded(stream).partial_fit(X[600:1500], Y[600:1500])
    # Not the thresholds, since a curve is centred on the first rows.
    whole = estimator.fit(X[:1500], Y[:1500])
    assert np.abs((model.coef_ - whole.coef_) / whole.coef_se_).max() < 0.5
    assert np.abs(model.coef_se_ / whole.coef_se_ - 1).mean() < 0.05


def test_the_fusion_does_not_follow_a_drift_a_second_time():
    """Later rows have higher levels. A fit to all rows predicts the shares of all rows."""
    random = np.random.default_rng(0)
    x = random.normal(size=(12_000, 2))
    latent = x @ [1, -0.5] + random.logistic(size=12_000) + (np.arange(12_000) >= 9000)
    y = np.searchsorted([-1, 1], latent)
    model = ELOR().fit(x[:9000], y[:9000])
    earlier = model._model.fusion.weights
    model.partial_fit(x[9000:], y[9000:])
    assert not np.allclose(model._model.fusion.weights, earlier, atol=1e-3)
    np.testing.assert_allclose(
        model.predict_proba(x).mean(axis=0), np.bincount(y) / 12_000, atol=0.005
    )


@pytest.mark.filterwarnings("ignore:The level shares")
@pytest.mark.parametrize("by", ["label", "treatment"])
def test_the_fusion_does_not_run_away_on_sorted_batches(by):
    x, y = emptied_middle(9000)
    model = ELOR().fit(x[:4000], y[:4000])
    order = 4000 + np.argsort((y if by == "label" else x[:, 0])[4000:], kind="stable")
    for rows in np.split(order, 25):
        model.partial_fit(x[rows], y[rows])
    scores = [metrics.rps(y, m.predict_proba(x)) for m in (model, ELOR().fit(x, y))]
    assert scores[0] < 1.005 * scores[1]


@pytest.mark.parametrize("size", [20, 200])
def test_batches_that_are_sorted_by_label_draw_one_warning_and_a_lasting_note(size, reloaded):
    model = OrdinalLogistic().fit(X[OLD], Y[OLD])
    with pytest.warns(ElorWarning, match="sorted by label") as caught:
        for rows in np.split(3000 + np.argsort(Y[NEW])[:400], 400 // size):
            (model := model if size < 100 else reloaded(model)).partial_fit(X[rows], Y[rows])
    assert len(caught) == 1
    (note,) = reloaded(model).partial_fit(X[5000:], Y[5000:])._model.record.notes
    assert note.message.startswith("Before the update: The level shares")


def test_small_updates_of_an_svm_converge():
    model = ELOR(OrdinalSVM()).fit(X[:200], Y[:200])
    for rows in np.split(np.arange(200, 2200), 10):
        assert model.partial_fit(X[rows], Y[rows]).converged_


def test_the_mixture_goes_to_the_model_that_the_new_rows_bear_out(reloaded):
    (x, y), (x_test, y_test) = emptied_middle(4000), emptied_middle(5000, seed=1)
    model = ELOR().fit(x[:60], y[:60])
    before = model._model.mixed_with.share
    for rows in np.split(np.arange(60, 4000), 4):
        model = reloaded(model).partial_fit(x[rows], y[rows])
    mixed, single = model._model.mixed_with, OrdinalLogistic().fit(x, y)
    assert mixed.share < 0.1 < before
    np.testing.assert_allclose(mixed.model.coef[0], single.coef_, atol=0.02)
    scores = [metrics.rps(y_test, m.predict_proba(x_test)) for m in (model, ELOR().fit(x, y))]
    assert scores[0] < 1.005 * scores[1]


def test_what_is_no_longer_known_is_withheld(reloaded):
    model = reloaded(OrdinalLogistic().fit(X[OLD], Y[OLD])).partial_fit(X[NEW], Y[NEW])
    with pytest.raises((ElorError, AttributeError), match="no likelihood"):
        model.loglik_  # noqa: B018
    model = OrdinalLogistic(weight_type="sampling").fit(X[OLD], Y[OLD])
    with pytest.warns(ElorWarning, match="cannot update classical errors"):
        model.partial_fit(X[NEW], Y[NEW], sample_weight=1 + Y[NEW])
    model = reloaded(OrdinalLogistic().fit(X[OLD], Y[OLD], groups=np.arange(3000) % 50))
    with pytest.warns(ElorWarning, match="cannot update cluster-robust errors"):
        model.partial_fit(X[NEW], Y[NEW])
    model = reloaded(model).partial_fit(X[:5], Y[:5])
    assert np.isnan(model.coef_se_).all()
    with pytest.raises(ElorError, match="cannot update cluster-robust errors"):
        model.vcov()


@pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
@pytest.mark.parametrize("formula", [None, "x0 + x1 + x2 + x3"])
def test_a_note_lasts_as_long_as_it_holds(formula, reloaded):
    row = np.arange(6000)
    top = np.where(row < 4000, (Y == 3) & (row % 20 == 0), row % 3 == 0)
    x = np.column_stack([X[:, 0], top, X[:, 2] * (row >= 4000), 2 * X[:, 0]])

    def notes(model):
        return model.summary()["note"].tolist()[:4]

    model = OrdinalLogistic(formula=formula).fit(x[OLD], Y[OLD])
    model = reloaded(model).partial_fit(x[3000:4000], Y[3000:4000])
    assert notes(model) == ["", "separated", "redundant", "redundant"]
    model = reloaded(model).partial_fit(x[4000:], Y[4000:])
    assert notes(model) == ["", "", "", "redundant"]


@pytest.mark.filterwarnings("ignore:Redundant columns")
@pytest.mark.parametrize("formula", [None, "x0 + x1 + s(x2) + x3 + x4"])
def test_a_redundant_column_is_fitted_only_once_the_rows_tell_it_apart(
    formula, either_path, reloaded
):
    """Without errors, a fit in passes ends with a curvature that is only approximate."""
    late = (np.arange(6000) >= 3000) * (Y + np.random.default_rng(0).normal(size=6000) > 2)
    x, base = np.column_stack([X, X[:, 0] + 2 * X[:, 1], late]), OrdinalLogistic(cov_type=None)
    model = base.set_params(formula=formula).fit(x[OLD], Y[OLD])
    assert not model.coef_[-2:].any()
    model = reloaded(model).partial_fit(x[NEW], Y[NEW])
    assert model.coef_[-2] == 0
    assert model.coef_[-1] == pytest.approx(base.fit(x, Y).coef_[-1], rel=0.03)
    assert [note.columns for note in model._model.record.of_kind("redundant")] == [("x3",)]


@pytest.mark.filterwarnings("ignore:Redundant columns")
def test_an_approximate_curvature_stays_flat_along_a_redundant_column(sample_rows):
    sample_rows(300)
    model = OrdinalLogistic(cov_type=None).fit(np.column_stack([X, X[:, 0] + 2 * X[:, 1]]), Y)
    (hessian,) = model._provenance.past_rows.members.hessian.block
    assert np.abs(hessian @ [1, 2, 0, -1, 0, 0, 0]).max() < 1e-6 * hessian.max()


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_no_run_of_the_batches_that_were_learned_from_can_calibrate(start, reloaded):
    model = getattr(OrdinalLogistic(levels=range(4)), start)(X[:500], Y[:500])
    model.partial_fit(X[500:1000], Y[500:1000]).partial_fit(X[1000:1300], Y[1000:1300])
    for each in (model, reloaded(model)):
        for first, stop in [(0, 500), (500, 1000), (1000, 1300), (500, 1300), (0, 1300)]:
            rows = np.random.default_rng(0).permutation(np.arange(first, stop))
            with pytest.raises(ElorError, match="rows that the model was fitted on"):
                each.calibrate(np.float32(X[rows]), Y[rows])
    assert model.calibrate(X[-500:], Y[:500]).predict_interval(X[:1]).shape == (1, 2)


def test_a_refused_batch_changes_nothing_and_neither_does_an_unlabelled_one(reloaded):
    with pytest.warns(ElorWarning, match="No training row"):
        model = reloaded(ELOR(levels=range(5)).fit(X[:500], Y[:500]))
    before = model.predict_proba(X)
    with pytest.raises(ElorError, match=r"has the level 4.*Fit again"):
        model.partial_fit(X[:2], [1, 4])
    with pytest.raises(ElorError, match="label 7, which is not among the levels"):
        model.partial_fit(X[:2], [1, 7])
    with pytest.warns(ElorWarning, match="Left out 2 of the 2 rows"):
        model.partial_fit(X[:2], [np.nan, np.nan])
    np.testing.assert_array_equal(model.predict_proba(X), before)
    assert model.partial_fit(X[500:600], Y[500:600]).predict_proba(X)[:, 4].max() < 1e-100


def test_a_store_whose_coefficients_were_edited_is_refused(tmp_path):
    OrdinalLogistic().fit(X[:500], Y[:500]).save(tmp_path / "m.zarr")
    zarr.open_array(tmp_path / "m.zarr/coef", mode="r+")[0, 1] = 0
    with pytest.raises(ElorError, match="has been edited"):
        load(tmp_path / "m.zarr").partial_fit(X[NEW], Y[NEW])
