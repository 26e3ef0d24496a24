"""Surrogate residuals and their plots."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

from elor_dask import ELOR, ElorError, OrdinalLogistic, plots
from elor_dask.estimators import by_row
from tests.formulas.survey import survey, with_holes
from tests.helpers import chunked, emptied_middle, ordinal_data

NOISE = {
    "logit": stats.logistic,
    "probit": stats.norm,
    "cloglog": stats.gumbel_l,
    "loglog": stats.gumbel_r,
    "cauchit": stats.cauchy,
}


def axes():
    return Figure().subplots()


@pytest.mark.parametrize("link", NOISE)
def test_a_residual_is_the_links_noise_within_the_rows_level(link):
    random, noise = np.random.default_rng(0), NOISE[link]
    X = random.normal(size=(2_000, 1))
    y = np.digitize(X[:, 0] + noise.rvs(size=len(X), random_state=random), [-1, 0, 1.5])
    model = OrdinalLogistic(link=link).fit(X, y)
    drawn = model.surrogate_residuals(X, y) + np.nan_to_num(noise.mean(), posinf=0)
    assert (np.digitize(drawn + X @ model.coef_, model.thresholds_) == y).all()
    for half in (X[:, 0] > 0, X[:, 0] < 0):
        assert stats.kstest(drawn[half], noise.cdf).pvalue > 0.01


def test_residuals_show_the_spread_that_one_model_misses_and_the_ensemble_learns():
    X, y = emptied_middle(3_000)
    upper = X[:, 0] > X[:, 0].mean()
    single, ensemble = (
        stats.ks_2samp(found[upper], found[~upper]).pvalue
        for found in (m.fit(X, y).surrogate_residuals(X, y) for m in (OrdinalLogistic(), ELOR()))
    )
    assert single < 1e-6
    assert ensemble > 0.01


def test_draws_follow_the_seed_and_not_the_blocks():
    X, y = ordinal_data()
    model, y = OrdinalLogistic().fit(X, y), np.where(np.arange(len(y)) == 7, np.nan, y)
    expected, (lazy_X, lazy_y) = model.surrogate_residuals(X, y), chunked(X, y, 170)
    assert np.flatnonzero(np.isnan(expected)).tolist() == [7]
    frame = dd.from_pandas(pd.DataFrame(X).assign(y=y), npartitions=3)
    for data in [(lazy_X, y), (X, lazy_y), (frame.drop(columns="y"), frame.y)]:
        np.testing.assert_allclose(model.surrogate_residuals(*data), expected)
    assert (model.surrogate_residuals(X, y, random_state=1) != expected).all()
    for labels, cause in [(None, "Pass y"), (y[1:], "one value for each"), (y + 9, "level")]:
        with pytest.raises(ElorError, match=cause):
            model.surrogate_residuals(X, labels)


def test_a_plot_shows_a_square_that_the_model_lacks(monkeypatch):
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (4_000, 2))
    y = np.digitize(X[:, 0] + X[:, 1] ** 2 + random.logistic(size=len(X)), [0, 1, 2.5])
    monkeypatch.setattr(by_row, "_PLOTTED", 3_000)
    for formula, least, most in [("x0 + x1", 2, 5), ("x0 + I(x1^2)", 0, 1)]:
        model = OrdinalLogistic(formula=formula).fit(X, y)
        ax = plots.residuals(model, *chunked(X, y, 1_500), against="x1", ax=axes())
        assert least < np.ptp(ax.lines[3].get_ydata()) < most  # the medians


def test_counts_are_plotted_as_so_many_rows():
    X, y, counts = np.repeat([[0.0], [1.0]], 3, 0), [0, 1, 2] * 2, [731, 222, 47, 500, 381, 119]
    model = OrdinalLogistic().fit(X, y, counts)
    expected, found = plots.residual_qq(model, X, y, counts, ax=axes()).lines[0].get_data()
    assert len(found) == sum(counts)
    np.testing.assert_allclose(found[100:-100], expected[100:-100], atol=0.2)


def test_any_column_can_be_plotted_against():
    frame = with_holes(survey(300)).rename(columns={"g": r"$\g"})
    model = OrdinalLogistic(formula="b").fit(frame, frame.y)
    for against in [None, "a", "t", "flag", frame.k, r"$\g"]:
        ax = plots.residuals(model, frame, frame.y, against=against, ax=axes())
        assert np.isfinite(ax.lines[3].get_ydata()).sum() >= 2
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_xticklabels()] == [*"pqr"]
    with pytest.raises(ElorError, match="no column 'age'"):
        plots.residuals(model, frame, frame.y, against="age")


def test_ordered_categories_keep_their_order():
    X, y = ordinal_data(300)
    model, order = OrdinalLogistic().fit(X, y), ["low", "mid", "high"]
    against = pd.Series(pd.Categorical(order * 100, [*order, "unused"], ordered=True))
    for values in (against, dd.from_pandas(against, npartitions=2)):
        ax = plots.residuals(model, X, y, against=values, ax=axes())
        assert [label.get_text() for label in ax.get_xticklabels()] == order


def test_sampling_weights_are_plotted_as_their_effective_number():
    X, y = ordinal_data(200)
    w = np.resize([1_000, 3_000], 200)
    model = OrdinalLogistic(weight_type="sampling").fit(X, y, w)
    assert len(plots.residual_qq(model, X, y, w, ax=axes()).lines[0].get_xdata()) == 160


@pytest.mark.filterwarnings("ignore:Left out")
def test_rows_that_the_fit_drops_have_no_residual():
    frame = with_holes(survey(300))
    model = OrdinalLogistic(formula="a + g", missing="drop").fit(frame, frame.y)
    dropped = frame[["a", "g", "y"]].isna().any(axis=1)
    assert dropped.any()
    for rows in (frame, dd.from_pandas(frame, npartitions=2)):
        assert (np.isnan(np.asarray(model.surrogate_residuals(rows, rows.y))) == dropped).all()
