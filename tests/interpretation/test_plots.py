import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

from elor_dask import ELOR, ElorError, OrdinalLogistic, plots
from tests.helpers import chunked, ordinal_data

NAMES = [r"$\bad{$", "_b", "c"]
LEVELS = ["_low", "$1 to $5", "high"]


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def fitted():
    X, y = ordinal_data(2_000, levels=3)
    X, y = pd.DataFrame(X * [10, 1, 1] + 7, columns=NAMES), np.array(LEVELS, object)[y]
    return ELOR(levels=LEVELS).fit(X, y), X, y


def texts(labels):
    return [label.get_text() for label in labels]


def test_coefficients_are_standardised_sorted_and_named_literally(fitted, ax):
    model, X, _ = fitted
    assert plots.coefficients(model, 2, ax=ax) is ax
    assert texts(ax.get_yticklabels()) == [NAMES[0], "c"]
    assert texts(ax.get_legend().get_texts()) == LEVELS
    scale = X.std(ddof=0).to_numpy()[[0, 2]]
    for member, (dots, bars) in enumerate(zip(ax.lines[:3], ax.collections, strict=True)):
        np.testing.assert_allclose(dots.get_xdata(), model.coef_[member, [0, 2]] * scale)
        widths = np.ptp(np.array(bars.get_segments())[..., 0], axis=1)
        np.testing.assert_allclose(widths, 3.92 * model.coef_se_[member, [0, 2]] * scale, 1e-3)
    ax.figure.draw_without_rendering()  # a name that was read as a formula would fail here


def test_heat_maps_hold_coefficients_or_effects(fitted, ax):
    model, X, y = fitted
    scale = X.std(ddof=0).to_numpy()[:, None]
    plots.heatmap(model, NAMES, ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_array(), model.coef_.T * scale)
    assert texts(ax.get_xticklabels()) == LEVELS
    effects = model.marginal_effects(X, y)
    plots.heatmap(effects, NAMES, ax=ax)
    expected = 100 * effects.effect.to_numpy().reshape(3, 3) * scale
    np.testing.assert_allclose(ax.collections[1].get_array(), expected)


def test_boolean_levels_are_labels_and_not_a_mask(ax):
    X, y = ordinal_data()
    effects = OrdinalLogistic().fit(X, y > 1).marginal_effects(X)
    plots.heatmap(effects, ["x0"], ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_array(), [100 * effects.effect_std[:2]])


def test_a_projection_shows_scores_against_the_members_thresholds(fitted, ax):
    model, X, y = fitted
    plots.projection(model, X, y, member=LEVELS[1], ax=ax)
    np.testing.assert_allclose([line.get_xdata()[0] for line in ax.lines], model.thresholds_[1])
    quartiles = (X @ model.coef_[1]).groupby(y).quantile(0.25, interpolation="nearest")
    np.testing.assert_allclose([box.get_x() for box in ax.patches], quartiles[LEVELS], atol=0.02)


def test_an_effect_curve_draws_its_table(fitted, ax):
    model, X, y = fitted
    curves = model.effect_curves(X, y)
    plots.effect_curve(curves, "c", ax=ax)
    top = curves[(curves.column == "c") & (curves.level == "high")]
    np.testing.assert_allclose(ax.lines[2].get_xydata(), top[["value", "probability"]])


def test_reliability_and_confusion_match_scikit_learn(ax):
    X, y = ordinal_data(3_000, levels=3)
    model, weights = OrdinalLogistic().fit(X, y), 1 + np.arange(len(y)) % 3
    plots.reliability(model, *chunked(X, y, 700), ax=ax)
    observed, predicted = calibration_curve(y == 0, model.predict_proba(X)[:, 0], n_bins=10)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), np.c_[predicted, observed])
    plots.confusion(model, X, y, weights, ax=ax)
    expected = confusion_matrix(y, model.predict(X), sample_weight=weights, normalize="true")
    np.testing.assert_allclose(ax.collections[0].get_array(), expected)


def test_convergence_of_a_store_on_a_new_figure(fitted, tmp_path):
    model = fitted[0]
    model.save(tmp_path / "model.zarr")
    ax = plots.convergence(tmp_path / "model.zarr")
    pyplot.close(ax.figure)
    steps = [step["decrement"] for step in model.history_ if step["member"] == LEVELS[0]]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), steps)


def test_refusals(fitted, ax):
    model, X, y = fitted
    with pytest.raises(ElorError, match="Cannot plot 'age'"):
        plots.coefficients(model, ["age"], ax=ax)
    with pytest.raises(ElorError, match="member must be one of '_low'"):
        plots.projection(model, X, y, ax=ax)
    with pytest.raises(ElorError, match=r"effect_curves\(X\)"):
        plots.effect_curve(model, "c", ax=ax)
    with pytest.raises(ElorError, match=r"marginal_effects\(X\)"):
        plots.heatmap(model.summary(), ax=ax)
    with pytest.raises(ElorError, match="needs the labels"):
        plots.confusion(model, X, None, ax=ax)
