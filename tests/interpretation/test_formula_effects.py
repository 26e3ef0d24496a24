"""Reading models with a formula, checked against predictions on changed frames."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from elor_dask import ELOR, ElorError, OrdinalLogistic, load, write_report
from elor_dask.inference.effects import Effects

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PARAMETRIC = "age + I(age^2) + country * smokes + log(pay) + C(kids) + offset(age / 100)"
SMOOTH = "s(age, k=8) + te(age, country, k=4) + log(pay) + smokes + s(C(kids))"


def people(n=600):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, n),
            "country": rng.choice(["Chile", "India", "USA"], n, p=[0.5, 0.3, 0.2]),
            "smokes": rng.random(n) < 0.4,
            "pay": rng.lognormal(0, 1, n),
            "kids": rng.integers(0, 3, n),
        }
    )
    score = ((X.age - 45) / 20) ** 2 + (X.country == "USA") + np.log(X.pay) / 2 + X.kids / 3
    return X, np.digitize(score + rng.logistic(size=n), [0.5, 2])


def column(table, feature, name="effect"):
    return table[table.feature == feature][name].to_numpy()


def brute_force(model, X):
    def mean(**changed):
        return model.predict_level_proba(X.assign(**changed)).mean(axis=0)

    return {
        "age": (mean(age=X.age + 1e-3) - mean(age=X.age - 1e-3)) / 2e-3,
        "country=USA": mean(country="USA") - mean(country="Chile"),
        "smokes": mean(smokes=True) - mean(smokes=False),
        "kids=2": mean(kids=2) - mean(kids=0),
    }


@pytest.mark.parametrize("formula", [PARAMETRIC, SMOOTH])
@pytest.mark.parametrize("wrap", [lambda base: base, ELOR])
def test_effects_are_those_of_changed_frames(formula, wrap, tmp_path):
    X, y = people()
    X.loc[::20, "pay"] = np.nan
    wrap(OrdinalLogistic(formula=formula)).fit(X, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    table = model.marginal_effects(X, y)
    for name, expected in brute_force(model, X).items():
        assert_allclose(column(table, name), expected, atol=5e-5 if name == "age" else 1e-6)
    assert (formula, wrap) == (SMOOTH, ELOR) or (table.se > 0).all()
    assert "pay=(missing)" in set(table.feature)
    curve = model.effect_curves(X, y, columns="age").tail(3)
    expected = model.predict_level_proba(X.assign(age=curve.value.iloc[0])).mean(axis=0)
    assert_allclose(curve.probability, expected, atol=1e-6)


@pytest.mark.parametrize("formula", [PARAMETRIC, SMOOTH])
def test_errors_are_those_of_a_numerical_delta_method(formula):
    X, y = people(300)
    estimator = OrdinalLogistic(formula=formula).fit(X, y)
    table, model = estimator.marginal_effects(X), estimator._model
    codes = X.assign(country=X.country.map({"Chile": 0, "India": 1, "USA": 2}))
    codes = codes.to_numpy(np.float32).astype(float)
    ages, p = codes[:, 0], model.coef.shape[1]

    def effects(step):
        cuts = model.thresholds + step[p:] + step[:p] @ model.design.origin
        moved = replace(model, coef=model.coef + step[:p], thresholds=cuts)

        def mean(feature, values):
            changed = codes.copy()
            changed[:, feature] = values
            return moved.level_proba(changed).mean(axis=0)

        slope = (mean(0, ages + 1e-4) - mean(0, ages - 1e-4)) / 2e-4
        return np.append(slope, mean(1, 2) - mean(1, 0))

    gradient = np.array([effects(s) - effects(-s) for s in 1e-5 * np.eye(p + 2)]).T / 2e-5
    expected = np.sqrt(np.diag(gradient @ np.nan_to_num(model.covariance[0]) @ gradient.T))
    assert_allclose(column(table, "country=USA", "se"), expected[3:], rtol=1e-3)
    # The reference's central difference halves the slopes of the rows at a curve's outer knots.
    assert_allclose(
        column(table, "age", "se"), expected[:3], rtol=0.05 if "s(" in formula else 1e-3
    )


@pytest.mark.parametrize("wrap, n", [(lambda base: base, 600), (ELOR, 600), (ELOR, 1500)])
def test_a_dot_gives_the_linear_models_tables(wrap, n):
    X, y = people(n)
    X.loc[::15, "age"], X.loc[::17, "country"] = np.nan, None
    linear, formula = (wrap(OrdinalLogistic(formula=f)).fit(X, y) for f in (None, "."))
    for method in ("marginal_effects", "effect_curves", "parallel_slopes"):
        tables = (getattr(model, method)(X, y) for model in (linear, formula))
        pd.testing.assert_frame_equal(*tables, rtol=2e-3, atol=1e-5)
    pd.testing.assert_frame_equal(linear.summary(), formula.summary(), rtol=2e-3, atol=1e-5)


def test_slopes_at_outer_knots_near_zero_and_through_date_parts():
    X, y = people()
    days = pd.to_timedelta(np.arange(len(X)), unit="D")
    X = X.assign(kids=X.kids.clip(0, 1), day=pd.Timestamp("2020-01-01") + days)
    X.loc[0, "pay"] = 1e-7
    model = OrdinalLogistic(formula="s(kids) + log(pay) + day + weekday(day)").fit(X, y)
    table = model.marginal_effects(X).query("level == 2").set_index("feature").effect
    top, coef = model.predict_level_proba(X)[:, 2], model.summary().set_index("term").coef
    density, rise = top * (1 - top), np.diff(model.term_effects("kids").effect).item()
    assert list(table.index[:4]) == ["pay", "kids", "day", "weekday(day)=Tue"]
    expected = [
        (density / X.pay).mean() * coef["log(pay)"],
        *density.mean() * np.r_[rise, coef.day],
    ]
    assert_allclose(table[:3], expected, rtol=1e-4)
    with pytest.raises(ElorError, match="smooth terms"):
        model.parallel_slopes(X, y)
    assert model.term_effects("day").day.iloc[0] == pd.Timestamp("2020-01-01")
    assert model.term_effects("weekday(day)")["weekday(day)"].iloc[0] == "Mon"


def test_parametric_terms_and_brants_test_are_those_of_their_columns():
    X, y = people()
    model = OrdinalLogistic(formula="log(pay) + country * smokes", standardize=False).fit(X, y)
    row, curve = model.summary().set_index("term").loc["log(pay)"], model.term_effects("pay")
    centred = np.log(curve.pay) - np.log(X.pay).mean()
    assert_allclose(curve.pay.iloc[[0, -1]], [X.pay.min(), X.pay.max()], rtol=1e-6)
    assert_allclose(curve[["effect", "se"]].T, [row.coef * centred, row.se * abs(centred)], 1e-4)
    assert_allclose(row.coef_std, row.coef * np.log(X.pay).std(ddof=0), rtol=1e-5)
    assert len(model.term_effects("smokes:country")) == 6
    dummies = [X.country == "India", X.country == "USA"]
    Z = np.column_stack([np.log(X.pay), *dummies, X.smokes, *(d & X.smokes for d in dummies)])
    expected = OrdinalLogistic().fit(Z, y).parallel_slopes(Z, y)
    assert_allclose(model.parallel_slopes(X, y).statistic, expected.statistic, rtol=1e-3)


def test_arrays_offsets_and_names_of_pairs():
    X, y = people()
    Z = X[["age", "pay", "kids"]].to_numpy()
    model = OrdinalLogistic(formula="te(x0, x2, k=4)").fit(Z, y)
    assert model.marginal_effects(Z).feature.unique().tolist() == ["x0", "x2"]
    assert model.term_effects("te(x2, x0)").equals(model.term_effects("te(x0, x2)"))
    with pytest.warns(UserWarning, match="term_effects"):
        model.summary()
    test = OrdinalLogistic(formula="x0 + offset(x2)").fit(Z, y).parallel_slopes(Z, y)
    expected = OrdinalLogistic(formula="x0 + offset(x2)").fit(Z, y > 0).summary().coef[0]
    assert list(test.feature) == ["(overall)", "x0"]
    assert_allclose(test["coef_0|1"][1], expected, rtol=1e-3)


def dated(n=600):
    X, y = people(n)
    return X.assign(day=pd.Timestamp("2020-01-06") + pd.to_timedelta(np.arange(n), unit="D")), y


@pytest.mark.parametrize("formula", ["weekday(day) * smokes + age", "te(weekday(day), age, k=4)"])
def test_a_date_part_has_the_effects_of_the_same_category(formula):
    X, y = dated()
    model = OrdinalLogistic(formula=formula).fit(X, y)
    table = model.marginal_effects(X)
    monday, sunday = (
        model.predict_level_proba(X.assign(day=pd.Timestamp(day))).mean(axis=0)
        for day in ("2020-01-06", "2020-01-12")
    )
    assert_allclose(column(table, "weekday(day)=Sun"), sunday - monday, atol=1e-7)
    assert set(column(table, "day", "note")) == {"steps only"}
    curve = model.effect_curves(X, columns="weekday(day)")
    assert_allclose(curve.probability[curve.value == "Sun"], sunday, atol=1e-7)

    X["weekday"] = X.day.dt.day_of_week.astype(str) + "th"
    twin = OrdinalLogistic(formula=formula.replace("weekday(day)", "weekday")).fit(X, y)
    expected = column(twin.marginal_effects(X), "weekday=6th", "se")
    assert_allclose(column(table, "weekday(day)=Sun", "se"), expected, rtol=1e-3)


def test_a_dates_trend_is_drawn_on_one_weekday():
    X, y = dated()
    model = OrdinalLogistic(formula="day + weekday(day)").fit(X, y)
    curve = model.effect_curves(X, columns="day").query("level == 0")
    days = pd.to_datetime(curve.value, unit="D")
    assert len(days) > 10 and days.dt.day_of_week.nunique() == 1
    expected = model.predict_level_proba(X.assign(day=days.iloc[-1]))[:, 0].mean()
    assert_allclose(curve.probability.iloc[-1], expected, atol=1e-7)


def test_a_number_that_is_also_a_factor_changes_in_both_terms():
    X, y = people()
    model = OrdinalLogistic(formula="C(kids) + kids:age").fit(X, y)
    two, none = (model.predict_level_proba(X.assign(kids=k)).mean(axis=0) for k in (2, 0))
    assert_allclose(column(model.marginal_effects(X), "kids=2"), two - none, atol=1e-7)


def test_values_outside_the_formulas_domain_give_no_number():
    X, y = people()
    X["end"] = (X.age + 1 + X.pay).mask(X.index < 20)
    model = OrdinalLogistic(formula="log(end - age)").fit(X, y)
    surface = model.term_effects("log(end-age)")
    assert surface.effect.isna().equals(surface.end <= surface.age)
    curve = model.effect_curves(X, columns="end")
    assert curve.probability.isna().equals(curve.value <= X.age.max())
    assert set(column(model.marginal_effects(X), "end=(missing)", "note")) == {"undefined"}


def test_a_slope_at_a_common_value_is_marked():
    X, y = people()
    X["pay"] = X.pay.where(y > 0, 0)
    table = OrdinalLogistic(formula="s(pay) + s(age)").fit(X, y).marginal_effects(X)
    assert "jump" in column(table, "pay", "note")[0] and not column(table, "age", "note")[0]


def test_standardised_coefficients_rest_on_all_rows(sample_rows):
    sample_rows(500)
    X, y = people(4000)
    spreads = {"pay": X.pay.std(ddof=0), "I(pay^2)": (X.pay**2).std(ddof=0)}
    for formula, name in (("pay + I(pay^2)", "I(pay^2)"), ("pay + s(age, k=5)", "pay")):
        row = OrdinalLogistic(formula=formula).fit(X, y).summary().set_index("term").loc[name]
        assert_allclose(row.coef_std, row.coef * spreads[name], rtol=1e-5)


def test_an_unknown_term_gets_the_list_and_an_ensemble_says_why_it_has_no_errors():
    X, y = people()
    model = ELOR(OrdinalLogistic(formula="s(age, k=5) + country"), fusion="simple").fit(X, y)
    assert model.term_effects("s( age )").equals(model.term_effects("s(age, k=5)"))
    with pytest.raises(ElorError, match=r"no term 's\(pay\)'.*'country', 's\(age"):
        model.term_effects("s(pay)")
    with pytest.warns(UserWarning, match="no standard errors.*term_effects"):
        assert model.marginal_effects(X, y).se.isna().all()


def test_an_ensemble_that_is_all_one_smooth_model_has_its_errors():
    X, y = people(300)
    base = OrdinalLogistic(formula="s(age, k=5) + country", cov_type="sandwich")
    ensemble = ELOR(base).fit(X, y)
    model = ensemble._model
    ensemble._fitted = replace(model, mixed_with=replace(model.mixed_with, share=1.0))
    expected = base.fit(X, y).marginal_effects(X)[["effect", "se"]]
    assert_allclose(ensemble.marginal_effects(X, y)[["effect", "se"]], expected, rtol=1e-3)


def test_missing_cells_of_an_array_have_an_effect():
    xr = pytest.importorskip("xarray")
    X, y = people()
    Z = X[["age", "pay"]].assign(age=X.age.mask(X.index < 50)).to_numpy()
    model = OrdinalLogistic(formula="x0 + x1").fit(xr.DataArray(Z), y)
    missing, mean = (
        model.predict_level_proba(xr.DataArray(np.where([True, False], value, Z))).mean(axis=0)
        for value in (np.nan, np.nanmean(Z[:, 0]))
    )
    table = model.marginal_effects(xr.DataArray(Z))
    assert_allclose(column(table, "x0=(missing)"), missing - mean, atol=1e-6)


def test_the_report_draws_a_curve_whose_mean_slope_is_zero(tmp_path, monkeypatch):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(400, 7)), columns=[*"abcdef", "bent"])
    X = pd.concat([X, X.assign(bent=-X.bent)], ignore_index=True)
    score = X[list("abcdef")].sum(axis=1) / 2 + X.bent**2 + np.tile(rng.logistic(size=400), 2)
    X.assign(y=(y := np.digitize(score, [0, 2]))).to_csv(tmp_path / "data.csv", index=False)
    model = OrdinalLogistic(formula=". + I(bent^2)").fit(X, y)
    drawn, curves = [], Effects.curves
    monkeypatch.setattr(Effects, "curves", lambda e, v: drawn.extend(v) or curves(e, v))
    write_report(model, tmp_path / "report.html", tmp_path / "data.csv", target="y")
    assert drawn[0].name == "bent"


def test_an_offset_that_a_slope_absorbs_changes_no_effect_of_an_ensemble():
    X, y = people(1500)
    plain, offset = (
        ELOR(OrdinalLogistic(formula=formula)).fit(X, y).marginal_effects(X, y)
        for formula in ("age * country", "age * country + offset(age / 20)")
    )
    assert (plain.se > 0).all()
    pd.testing.assert_frame_equal(plain, offset, rtol=2e-3, atol=1e-5)
