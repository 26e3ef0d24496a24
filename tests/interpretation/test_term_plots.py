"""The plots of a formula's terms, against `term_effects` and the truth behind the data."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.figure import Figure

from elor_dask import ELOR, ElorError, OrdinalLogistic, plots

pytestmark = pytest.mark.filterwarnings("ignore:These effects have no standard errors")

LEVELS = ["_low", "$1 to $5", "high"]
ODD = r"$\bad{$"
FORMULA = "s(age) + s(when) + s(shop) + s(size) + te(sex, age) + te(when, shop)"
SHOPS = {"z1": 3.0, "z2": -3.0}  # the two of 40 that differ


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def data():
    random, n = np.random.default_rng(0), 2_000
    X = pd.DataFrame(
        {
            "age": random.uniform(20, 80, n),
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 700, n), "D"),
            "shop": random.choice([*SHOPS, *(f"s{i}" for i in range(38))], n),
            "sex": random.choice([ODD, "m"], n),
            "size": np.append(1e6, random.random(n - 1)),
        }
    )
    latent = np.sin(X.age / 10) * np.where(X.sex == "m", 3, 1) + X.shop.map(SHOPS).fillna(0)
    y = np.array(LEVELS, object)[np.digitize(latent + random.logistic(size=n), [-1, 1])]
    X.loc[::10, "age"] = np.nan
    return X, y


@pytest.fixture(scope="module")
def model(data):
    return ELOR(OrdinalLogistic(formula=FORMULA), levels=LEVELS, fusion="simple").fit(*data)


@pytest.fixture(scope="module")
def parametric(data):
    return OrdinalLogistic(formula="sex * size * when + poly(age, 2)", levels=LEVELS).fit(
        data[0][1:], data[1][1:]
    )


def texts(labels):
    return [label.get_text() for label in labels]


def test_the_ranking_is_that_of_the_table(model, ax):
    assert plots.terms(model, 3, ax=ax) is ax
    top = model.terms_[:3]
    assert texts(ax.get_yticklabels()) == list(top.term)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], top.importance)
    np.testing.assert_allclose(np.mean([dots.get_xdata() for dots in ax.lines], 0), top.importance)
    assert texts(ax.get_legend().get_texts()) == LEVELS
    plots.terms(model, ["size", "s( age )"], ax=ax)
    assert texts(ax.get_yticklabels()) == ["s(size)", "s(age)"]


def test_a_curve_has_a_band_for_each_member_and_its_missing_values_apart(model, ax):
    plots.term(model, "s(age)", ax=ax)
    for place, (_, own) in enumerate(model.term_effects("s(age)").groupby("member", sort=False)):
        known, missing = own[:-1], own.iloc[-1]
        np.testing.assert_allclose(ax.lines[place].get_xydata(), known[["age", "effect"]])
        band = ax.collections[place].get_paths()[0].vertices[:, 1]
        assert set(band) == {*known.ci_low, *known.ci_high}
        (x, effect), *_ = ax.lines[3 + place].get_xydata()
        assert x > 84 and effect == missing.effect
    assert texts(ax.get_xticklabels(minor=True)) == ["(missing)"]
    assert max(ax.get_xticks()) <= 80
    assert texts(ax.get_legend().get_texts()) == LEVELS


def test_one_member_of_a_store_keeps_its_colour(model, ax, tmp_path):
    model.save(tmp_path / "m")
    every = plots.term(model, "s(when)", ax=Figure().add_subplot()).lines[2]
    (line, _zero) = plots.term(tmp_path / "m", "s(when)", member="high", ax=ax).lines
    np.testing.assert_array_equal(line.get_xydata(), every.get_xydata())
    np.testing.assert_array_equal(line.get_color(), every.get_color())


def test_dates_are_drawn_as_dates(model, parametric, data):
    axes = Figure().subplots(3)
    plots.term(model, "s(when)", ax=axes[0])
    plots.term(parametric, "when", ax=axes[1])
    plots.effect_curve(model.effect_curves(data[0][:200], columns="when"), "when", ax=axes[2])
    for ax in axes:
        assert "2021" in texts(ax.get_xticklabels())
        assert dates.num2date(ax.lines[0].get_xdata()[0]).strftime("%Y-%m") == "2020-01"


def test_an_outlier_does_not_squeeze_the_curve(model, ax):
    plots.term(model, "s(size)", ax=ax)
    assert ax.get_xlim()[1] < 1.1 and "outliers not shown" in ax.get_xlabel()


def test_a_wide_factor_shows_the_categories_that_differ(model, data, ax):
    plots.term(model, "s(shop)", ax=ax)
    names = texts(ax.get_xticklabels())
    assert ax.get_xlabel() == "shop (24 of 40 categories)" and set(SHOPS) <= set(names)
    own = model.term_effects("s(shop)").query("member == 'high'").set_index("shop").loc[names]
    np.testing.assert_allclose(ax.lines[2].get_ydata(), own.effect)
    bars = np.array(ax.collections[2].get_segments())[..., 1]
    np.testing.assert_allclose(bars, own[["ci_low", "ci_high"]])
    curves = model.effect_curves(data[0][:200], columns="shop")
    assert set(SHOPS) <= set(texts(plots.effect_curve(curves, "shop", ax=ax).get_xticklabels()))


def test_a_pair_is_a_heat_map_with_its_factor_in_rows(model, ax):
    plots.term(model, "te(sex, age)", member=LEVELS[1], ax=ax)
    assert ax.get_title() == f"te(sex, age), member {LEVELS[1]}"
    rows, cells = texts(ax.get_yticklabels()), ax.collections[0].get_array()
    table = model.term_effects("te(sex, age)").query("member == @LEVELS[1]")
    for sex, row in zip(rows, cells, strict=True):
        np.testing.assert_allclose(row.compressed(), table.effect[table.sex == sex])
    assert cells.mask[:, -2].all() and texts(ax.get_xticklabels())[-1] == "(missing)"
    ages = table.age.unique()[ax.get_xticks()[:-1].astype(int)]
    np.testing.assert_allclose(list(map(float, texts(ax.get_xticklabels())[:-1])), ages, atol=0.05)
    ax.figure.draw_without_rendering()  # a name that was read as a formula would fail here


def test_a_pair_of_a_date_and_a_wide_factor(model, ax):
    plots.term(model, "te(when, shop)", ax=ax)
    member = ax.get_title().partition(", member ")[2]
    table = model.term_effects("te(when, shop)")
    grid = table[table.member == member].pivot(index="shop", columns="when", values="effect")
    shown = grid.loc[texts(ax.get_yticklabels())]
    assert len(shown) == 24
    np.testing.assert_allclose(ax.collections[0].get_array(), shown)
    assert texts(ax.get_xticklabels())[0] == f"{table.when.min():%Y-%m-%d}"


def test_parametric_terms_are_their_coefficients(parametric, ax):
    coef = parametric.summary().set_index("term").coef
    x, effect = plots.term(parametric, "size", ax=ax).lines[0].get_data()
    np.testing.assert_allclose(np.diff(effect) / np.diff(x), coef["size"])
    effect = plots.term(parametric, "sex", ax=Figure().add_subplot()).lines[0].get_ydata()
    np.testing.assert_allclose(np.diff(effect), coef["sex=m"])


def test_the_other_plots_take_formulas(model, parametric, data):
    (X, y), axes = data, iter(Figure().subplots(12))
    X, y = X[1:300], y[1:300]
    for fitted, member in ((model, "high"), (parametric, None)):
        assert plots.projection(fitted, X, y, member=member, ax=next(axes)).has_data()
        assert plots.reliability(fitted, X, y, ax=next(axes)).has_data()
        assert plots.confusion(fitted, X, y, ax=next(axes)).has_data()
        assert plots.convergence(fitted, ax=next(axes)).has_data()
        ax = plots.heatmap(fitted.marginal_effects(X), ["age", "sex=m"], ax=next(axes))
        assert np.isfinite(ax.collections[0].get_array()).all()
    dots = plots.coefficients(parametric, ["size"], ax=next(axes)).lines[0].get_xdata()
    slope = parametric.summary().set_index("term").coef["size"]
    np.testing.assert_allclose(dots, slope * data[0]["size"][1:].std(ddof=0), rtol=1e-6)


def test_refusals(model, parametric, data, ax):
    linear = OrdinalLogistic(levels=LEVELS).fit(data[0][["size"]][1:], data[1][1:])
    for message, plot, arguments in [
        ("no formula", plots.terms, [linear]),
        ("no formula", plots.term, [linear, "size"]),
        ("no term 'height'", plots.term, [model, "height"]),
        ("no term 'height'", plots.terms, [model, ["height"]]),
        ("has 3 variables", plots.term, [parametric, "sex:size:when"]),
        ("no coefficients", plots.coefficients, [model]),
        ("no coefficients", plots.heatmap, [model]),
    ]:
        with pytest.raises(ElorError, match=message):
            plot(*arguments, ax=ax)
    with pytest.raises(ElorError, match="member must be one of '_low'"):
        plots.term(model, "s(age)", member="top", ax=ax)
    assert not ax.has_data()
