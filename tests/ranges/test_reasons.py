"""`explain`, against coefficients, predictions, a slow integral and exact Shapley values."""

import subprocess
import sys
from itertools import permutations

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse, special
from sklearn.naive_bayes import GaussianNB

from elor_dask import ELOR, ElorError, OrdinalDiscriminant, OrdinalLogistic, OrdinalSVM, plots
from elor_dask.inference.reasons import BASELINE, strongest
from tests.formulas.survey import survey, with_holes
from tests.helpers import ordinal_data

pytestmark = pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")

X, y = ordinal_data(2000)
FRAME = with_holes(survey(700)).set_index(np.arange(700)[::-1] * 2)
FRAME["note"] = np.where(FRAME.y + FRAME.k > 4, "very good", "not good")
COLUMNS = ["a", "g", "b", "flag", "t", "h"]
EVERY_KIND = "y ~ g * h + offset(b) + s(a) + te(b, h) + re(k) + text(note)"


@pytest.fixture(scope="module")
def ensemble():
    return ELOR().fit(FRAME[COLUMNS], FRAME.y)


def expected_level(model, X):
    return model.predict_level_proba(X) @ np.arange(len(model.levels_))


def assert_sums_to_the_expected_level(model, X, ranks):
    parts = model.explain(X)
    np.testing.assert_allclose(parts.sum(axis=1), expected_level(model, X), rtol=0, atol=1e-9)
    np.testing.assert_allclose(parts[BASELINE], np.mean(ranks))


def assert_sums_to_the_score(parts, thresholds, lowest_proba):
    score = parts.sum(axis=1)
    np.testing.assert_allclose(special.expit(thresholds - score), lowest_proba, rtol=1e-7)


def test_one_models_parts_are_its_coefficients_times_the_centred_columns():
    model = OrdinalLogistic().fit(X + 5, y)
    parts = model.explain(X + 5)
    assert list(parts) == ["x0", "x1", "x2", BASELINE]
    np.testing.assert_allclose(parts.iloc[:, :3], (X - X.mean(axis=0)) * model.coef_, atol=1e-12)
    np.testing.assert_allclose(parts.sum(axis=1), (X + 5) @ model.coef_)


def test_a_factors_dummies_are_one_term():
    frame = FRAME[COLUMNS].assign(same="x").rename(columns={"b": BASELINE})
    model = OrdinalLogistic().fit(frame, FRAME.y)
    parts = model.explain(frame)
    assert list(parts) == ["a", "g", BASELINE, "flag", "t", "h", BASELINE + "_"]
    assert parts.index.equals(frame.index)
    np.testing.assert_allclose(parts.iloc[:, :-1].mean(), 0, atol=1e-9)
    of_g, coef = parts.g.groupby(frame.g).mean(), pd.Series(model.coef_, model.encoded_features_)
    reference = next(label for label in "pqr" if f"g={label}" not in coef)
    for label in set("pqr") - {reference}:
        assert of_g[label] - of_g[reference] == pytest.approx(coef[f"g={label}"])
    assert_sums_to_the_score(parts, model.thresholds_[0], model.predict_level_proba(frame)[:, 0])


@pytest.mark.parametrize("formula", [EVERY_KIND, "y ~ s(a) + re(k)"])
def test_a_formulas_parts_are_its_terms_effects(formula):
    model = OrdinalLogistic(formula=formula).fit(FRAME)
    new = FRAME.assign(k=FRAME.k.replace(4, 9))
    parts = model.explain(new)
    assert set(parts) == {*model.terms_.term, BASELINE}
    curve, known = model.term_effects("s(a)").dropna(subset="a"), FRAME.a.notna()
    expected = np.interp(FRAME.a[known], curve.a, curve.effect)
    np.testing.assert_allclose(parts["s(a)"][known], expected, atol=1e-9)
    effects = np.append(model.term_effects("re(k)").effect[:3], 0)
    np.testing.assert_allclose(parts["re(k)"], effects[FRAME.k - 1], atol=1e-12)
    assert_sums_to_the_score(parts, model.thresholds_[0], model.predict_level_proba(new)[:, 0])


def test_each_member_has_parts_that_sum_to_its_score(ensemble):
    proba = ensemble.member_proba(FRAME)
    for member in (1, 2, 3):
        parts, below = ensemble.explain(FRAME, member=member), proba[:, member, :member].sum(axis=1)
        assert_sums_to_the_score(parts, ensemble.thresholds_[member, 0], below)


@pytest.mark.parametrize(
    "model",
    [
        ELOR(),
        ELOR(fusion="mean"),
        ELOR(OrdinalLogistic(link="probit"), fusion="product"),
        ELOR(OrdinalSVM(), fusion="simple"),
        ELOR(OrdinalDiscriminant(), levels=[-1, 0, 1, 1.5, 2, 3]),
        OrdinalLogistic(formula="x0 + x2", nominal="x1", scale="I(x2 + 40)"),
    ],
    ids=str,
)
def test_parts_of_the_expected_level_are_integrated_gradients(model):
    model.fit(X, y)
    ranks = np.searchsorted(model.levels_, y)
    assert_sums_to_the_expected_level(model, np.vstack([X, X[:9] * 30, X.mean(axis=0)]), ranks)
    rows, center = X[:12], X.mean(axis=0)
    path = center + (rows - center)[:, None] * ((np.arange(400) + 0.5) / 400)[:, None]

    def slope(step):
        low, high = (expected_level(model, (path + s * step).reshape(-1, 3)) for s in (-1, 1))
        return (high - low).reshape(len(rows), -1).mean(axis=1) / 2e-5

    expected = (rows - center) * np.column_stack([slope(step) for step in 1e-5 * np.eye(3)])
    parts = (model.explain(rows) - model.explain(center[None]).iloc[0]).iloc[:, :-1]
    found = np.column_stack([parts.filter(like=f"x{j}").sum(axis=1) for j in range(3)])
    np.testing.assert_allclose(found, expected, atol=3e-3)


def test_they_are_near_shapley_values_for_independent_terms():
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 3))
    y = np.searchsorted([1.5, 2.5, 3.5], X @ [0.9, 0.4, 0] + random.logistic(size=4000))
    model, rows = ELOR().fit(X, y), X[:8]

    def knowing(columns):
        known = np.isin(range(3), columns)
        return np.array([expected_level(model, np.where(known, row, X)).mean() for row in rows])

    shapley = np.zeros((len(rows), 3))
    for order in permutations(range(3)):
        shapley[:, order] += np.diff([knowing(order[:n]) for n in range(4)], axis=0).T / 6
    gap = y.mean() - expected_level(model, X.mean(axis=0)[None])[0]
    assert gap > 0.07
    assert np.abs(model.explain(rows).iloc[:, :3] - shapley).mean(axis=None) < gap / 5


def test_ensembles_of_any_terms_sum_to_the_expected_level(ensemble):
    assert_sums_to_the_expected_level(ensemble, FRAME, FRAME.y)
    assert_sums_to_the_expected_level(
        ELOR(OrdinalLogistic(formula=EVERY_KIND)).fit(FRAME), FRAME, FRAME.y
    )
    mixed = ELOR().fit(X[:120], y[:120])
    assert mixed._model.mixed_with
    assert_sums_to_the_expected_level(mixed, X, y[:120])


@pytest.mark.parametrize("formula", [None, "s(x0) + x1 + x2"])
def test_a_drift_in_one_column_is_not_laid_at_the_others(formula):
    """Were the parts made to sum from the new average level, all terms would share its rise."""
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 3)) + np.outer(np.arange(3000) >= 1000, [2, 0, 0])
    y = np.searchsorted([-1, 1, 3], X @ [1, 1, 0] + random.logistic(size=3000))
    model = ELOR(OrdinalLogistic(formula=formula), "product").fit(X[:1000], y[:1000])
    rows = X[::100].copy()
    rows[:, 1] = X[:1000, 1].mean()
    parts = model.partial_fit(X[1000:], y[1000:]).explain(rows)
    np.testing.assert_allclose(parts["x1"], 0, atol=1e-6)
    np.testing.assert_allclose(parts.sum(axis=1), expected_level(model, rows), rtol=0, atol=1e-9)
    if not formula:
        first_average = X[:1000].mean(axis=0, keepdims=True)
        np.testing.assert_allclose(parts[BASELINE], expected_level(model, first_average)[0])


def test_lazy_input_gives_the_same_lazily(ensemble, client):
    frame = FRAME.sort_index()
    lazy = ensemble.explain(dd.from_pandas(frame, npartitions=3))
    assert lazy.npartitions == 3
    pd.testing.assert_frame_equal(lazy.compute(), ensemble.explain(frame), atol=1e-8)
    assert ensemble.explain(frame[:0]).shape == (0, 7)
    model = OrdinalLogistic().fit(X, y)
    pd.testing.assert_frame_equal(
        model.explain(da.from_array(X, (700, 2))).compute(), model.explain(X)
    )


def test_the_strongest_are_by_size_and_never_the_baseline():
    terms, values = strongest(np.array([[1.0, -3, 2, 9]]), 5)
    assert (terms.tolist(), values.tolist()) == ([[1, 2, 0]], [[-3, 2, 1]])


def test_what_has_no_terms_is_refused_by_name(ensemble):
    wide = sparse.hstack([sparse.csr_array(X), sparse.eye_array(2000, 500)], "csr")
    for model, rows, member, message in [
        (OrdinalLogistic(kernel="rbf", n_components=10).fit(X, y), X, None, "A kernel model"),
        (ELOR(GaussianNB()).fit(X, y), X, None, "another library's"),
        (OrdinalLogistic().fit(wide, y), wide, None, "wide sparse X"),
        (OrdinalLogistic().fit(X, y), X, 1, "no members"),
        (ensemble, FRAME, "top", "member must be one of 0, 1, 2, 3"),
    ]:
        with pytest.raises(ElorError, match=message):
            model.explain(rows, member=member)


def test_the_plot_runs_from_the_baseline_to_the_prediction(tmp_path):
    frame, levels = pd.DataFrame(X, columns=["a", r"$\bad{$", "c"]), ["_a", "$1 to $5", "c", "d"]
    model = ELOR(levels=levels).fit(frame, np.array(levels)[y])
    model.save(tmp_path / "m")
    row = frame.iloc[[7]].assign(**{r"$\bad{$": 9.0})
    ax = plots.reasons(tmp_path / "m", row, 2, ax=Figure().add_subplot())
    ax.figure.savefig(tmp_path / "plot.png")
    largest = model.explain(row).iloc[0, :3].abs().nlargest(2).index
    assert [label.get_text() for label in ax.get_yticklabels()] == [*largest, "(1 more)"]
    first, *_, last = ax.patches
    assert first.get_x() == pytest.approx(y.mean())
    assert last.get_x() + last.get_width() == pytest.approx(expected_level(model, row)[0])
    ax = plots.reasons(model, row, member="c", ax=Figure().add_subplot())
    assert ax.get_xlabel().startswith("score of member c")
    with pytest.raises(ElorError, match="of one row"):
        plots.reasons(model, frame)


def test_ranges_and_reasons_in_memory_import_nothing_heavy(tmp_path):
    ELOR().fit(X[:900], y[:900]).calibrate(X[900:], y[900:]).save(tmp_path / "m")
    program = """
import sys, elor_dask
model = elor_dask.load("m")
print(model.predict_interval([[0, 0, 0]]).shape, model.explain([[0, 0, 0]]).shape)
print(*{"dask", "numba", "matplotlib"} & sys.modules.keys())
"""
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert said.strip() == "(1, 2) (1, 4)"
