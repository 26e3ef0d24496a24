"""Intervals of rows' probabilities, and effects at chosen values and by subgroup."""

import json
from dataclasses import replace
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import elor_dask
from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, OrdinalSVM, plots
from tests.formulas.survey import survey, with_holes
from tests.helpers import emptied_middle, ordinal_data

FROM_R = json.loads(Path(__file__).with_name("profiles.json").read_text())
COLUMNS = ["hours", "noise", "area"]
NEW = pd.DataFrame({"hours": [10, 3, 25], "noise": [0, 1.5, -2], "area": [*"abc"]}, index=[*"pqr"])
MODELS = {
    "logit": {},
    "probit": {"link": "probit", "formula": "hours + noise + area"},
    "cloglog": {"link": "cloglog"},
    "varying": {"formula": "hours", "nominal": "area", "scale": "noise"},
}


@pytest.mark.parametrize("name", MODELS)
def test_intervals_match_clm(name, pupils):
    model = OrdinalLogistic(**MODELS[name]).fit(pupils[COLUMNS], pupils.y)
    table, expected = model.level_proba_interval(NEW, 0.9), pd.DataFrame(FROM_R["profiles"][name])
    assert table.row.tolist() == [*"ppppqqqqrrrr"]
    assert table.level.tolist() == [1, 2, 3, 4] * 3
    for columns, known in [
        (table.columns[2:6], table.level > 0),
        (table.columns[6:], table.level > 1),
    ]:
        difference = (table[columns] - expected[columns]).abs().max(axis=1)
        assert (difference < 0.01 * expected[columns[1]].astype(float))[known].all()
    assert (table[table.level == 1].iloc[:, 6:] == [1, 0, 1, 1]).all(axis=None)


def literal_errors(model, X):
    """Move each parameter in turn, and predict again."""
    covariance, fusion = model.whole_covariance, model.fusion
    members = np.hstack([model.coef, model.trained.thresholds])
    params = members.ravel()
    if len(covariance) > len(params):
        params = np.append(params, np.c_[fusion.weights, fusion.bias])

    def proba(params):
        own, rest = np.split(params, [members.size])
        coef, cuts = np.hsplit(own.reshape(members.shape), [model.coef.shape[1]])
        moved = replace(model, coef=coef, thresholds=cuts + (coef @ model.design.origin)[:, None])
        if len(rest):
            rest = rest.reshape(len(fusion.bias), -1)
            moved = replace(moved, fusion=replace(fusion, weights=rest[:, :-1], bias=rest[:, -1]))
        return moved.level_proba(X).ravel()

    slopes = np.array([proba(params + m) - proba(params - m) for m in 1e-6 * np.eye(len(params))])
    return np.sqrt(np.diag(slopes.T @ covariance @ slopes)) / 2e-6


@pytest.mark.parametrize(
    "model", [ELOR(), ELOR(fusion="mean"), OrdinalLogistic(formula="s(x0) + x1")], ids=repr
)
def test_a_loaded_model_has_the_delta_methods_errors_on_new_rows(model, tmp_path):
    X, y = emptied_middle(3_000)
    model.fit(X[5:], y[5:]).save(tmp_path / "m")
    table = elor_dask.load(tmp_path / "m").level_proba_interval(X[:5])
    pd.testing.assert_frame_equal(table, model.level_proba_interval(X[:5]))
    np.testing.assert_allclose(table.probability, model.predict_level_proba(X[:5]).ravel())
    np.testing.assert_allclose(table.se, literal_errors(model._model, X[:5]), rtol=1e-4)


def test_a_row_has_the_error_of_a_curve_through_it_in_a_mixture():
    X, y = emptied_middle(600)
    model = ELOR().fit(X, y)
    assert len(model._model.mixture) == 2
    curve = model.effect_curves(X[:1], columns="x0")
    np.testing.assert_allclose(model.level_proba_interval(X[:1]).se, curve.se, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
@pytest.mark.parametrize("kind", [OrdinalLogistic, ELOR])
def test_empty_levels_and_far_rows_have_orderly_intervals(kind):
    X, y = ordinal_data()
    new = np.r_[X[:3], 1e3 * X[:3]]
    table = kind(levels=[0, 1, 9, 2, 3]).fit(X, y).level_proba_interval(new)
    expected = kind().fit(X, y).level_proba_interval(new)
    np.testing.assert_allclose(table[table.level != 9], expected, rtol=1e-4, atol=1e-9)
    assert (table[table.level == 9].ci_high == 0).all()
    assert table.probability.between(table.ci_low - 1e-15, table.ci_high + 1e-15).all()


def test_lazy_rows_give_a_lazy_table(pupils):
    labels = pupils.y.map(dict(enumerate(["low", "fair", "good", "top"], 1)))
    model = ELOR(levels=["low", "fair", "good", "top"]).fit(pupils[COLUMNS], labels)
    lazy = dd.from_pandas(pupils.reset_index(), npartitions=3)
    found = model.level_proba_interval(lazy[lazy["index"] > 250][COLUMNS])
    expected = model.level_proba_interval(pupils[251:][COLUMNS])
    pd.testing.assert_frame_equal(found.compute().reset_index(drop=True), expected)
    X, y = ordinal_data()
    model = OrdinalLogistic().fit(X, y)
    found = model.level_proba_interval(da.from_array(X, (170, 2))).compute()
    pd.testing.assert_frame_equal(found.reset_index(drop=True), model.level_proba_interval(X))
    assert model.level_proba_interval(X[:0]).empty


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (OrdinalSVM(), "Only logistic models without a kernel"),
        (OrdinalLogistic(l1_ratio=1.0), "l1_ratio"),
        (ELOR(OrdinalLogistic(cov_type=None), "simple"), "without standard errors"),
        (ELOR(OrdinalLogistic(formula="s(x0)"), "simple"), "smooth terms"),
        (ELOR(OrdinalLogistic(solver="incremental"), "simple"), "newton solver"),
    ],
)
@pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
def test_a_model_without_intervals_says_why(model, cause):
    X, y = ordinal_data(200)
    with pytest.raises(ElorError, match=cause):
        model.fit(X, y).level_proba_interval(X)


def test_intervals_that_rest_on_a_penalty_come_with_a_warning():
    X, y = ordinal_data(200)
    with pytest.warns(ElorWarning, match="no interval for .*'x0'"):
        OrdinalLogistic(C=1e-3).fit(X, y).level_proba_interval(X)


@pytest.mark.parametrize("formula", [None, "a * g + log(b) + C(k) + flag + t"])
def test_effects_at_values_and_by_subgroup_are_those_of_edited_rows(formula, treat_as_large):
    frame = with_holes(survey(500)).drop(columns=["h", "odd name"])
    X, y, w = frame.drop(columns="y"), frame.y, 1 + frame.index.to_numpy() % 3
    model = ELOR(OrdinalLogistic(formula=formula)).fit(X, y)
    treat_as_large(200, 180)
    at = {"a": [-1, 0.5], "t": "2024-02-01", "k": 2.0, "flag": True}
    table = model.marginal_effects(X, None, w, at=at, by="g")
    assert table.columns[:6].tolist() == ["g", "a", "t", "k", "flag", "feature"]
    assert set(table.g) == {*"pqr", "(missing)"}
    treat_as_large(200_000, 1_000)
    for g, a in [("q", -1), ("(missing)", 0.5)]:
        own = (X.g.fillna("(missing)") == g).to_numpy()
        edited = X[own].assign(a=a, t=pd.Timestamp("2024-02-01"), k=2, flag=True)
        found = table[(table.g == g) & (table.a == a)].iloc[:, 5:].reset_index(drop=True)
        pd.testing.assert_frame_equal(
            found, model.marginal_effects(edited, None, w[own]), rtol=1e-3
        )


def test_a_subgroup_of_one_row_has_its_own_errors(treat_as_large):
    X, y = ordinal_data(3_000)
    model = OrdinalLogistic().fit(X, y)
    X[:, 2] = np.arange(len(X)) == 1_234
    treat_as_large(100, 1_000)
    table = model.marginal_effects(da.from_array(X, (1_000, -1)), by=["x2"])
    expected = model.marginal_effects(X[[1_234]])
    np.testing.assert_allclose(table[table.x2 == 1][["effect", "se"]], expected[["effect", "se"]])
    with pytest.raises(ElorError, match="several subgroups"):
        plots.heatmap(table)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"at": ["a"]}, "must be a dict"),
        ({"at": {"age": 1}}, "it has 'age'"),
        ({"at": {"a": np.nan}}, "a finite number"),
        ({"at": {"a": []}}, "no value"),
        ({"at": {"g": "z"}}, "one of 'p', 'q', 'r'"),
        ({"at": {"t": 2024}}, "a date"),
        ({"at": {"a": range(11), "b": range(10)}}, "110 combinations"),
        ({"at": {"g": "p"}, "by": "g"}, "both have 'g'"),
        ({"by": "a"}, "more than 100 subgroups"),
        ({"by": np.zeros(150)}, "pass its rows alone"),
    ],
)
def test_bad_values_and_subgroups_are_refused(request_, cause):
    frame = survey(150)
    X = frame[[*"abgt"]]
    with pytest.raises(ElorError, match=cause):
        OrdinalLogistic().fit(X, frame.y).marginal_effects(X, **request_)


def test_a_nominal_variable_far_from_zero_has_the_errors_of_a_centred_one():
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"x": random.normal(size=2_000), "c": random.uniform(-10, 10, 2_000)})
    latent, spread = frame.x + random.logistic(size=2_000), 1 + 0.08 * frame.c
    frame = frame.assign(year=frame.c + 2010, y=1 * (latent > -spread) + (latent > spread))
    far, near = (OrdinalLogistic(formula="y ~ x", nominal=v).fit(frame) for v in ("year", "c"))
    assert np.diff(far.thresholds_) < 0
    np.testing.assert_allclose(*(m.level_proba_interval(frame[:3]).se for m in (far, near)), 1e-3)


@pytest.mark.parametrize("types", [("f8", "f4"), ("f4", "f8")])
def test_a_factors_numbers_are_known_in_either_precision(types):
    X, y = ordinal_data(300)
    frame = pd.DataFrame({"x": X[:, 0], "k": np.resize([0.1, 0.2, 0.3], 300)})
    trained, given = (frame.astype(kind) for kind in types)
    model = OrdinalLogistic(formula="x + C(k)").fit(trained, y)
    found, expected = (model.marginal_effects(rows, by="k") for rows in (given, trained))
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(given), model.predict_proba(trained), 1e-5)
    with pytest.warns(ElorWarning, match="not seen in training, such as 0.15"):
        model.marginal_effects(given.assign(k=0.15), by="k")


@pytest.mark.filterwarnings("ignore:.*ids not seen")
def test_a_profile_without_its_group_is_told_how_to_get_a_typical_one(pupils):
    model = OrdinalLogistic(formula="hours + (1|school)").fit(pupils, pupils.y)
    with pytest.raises(ElorError, match="typical group, give an id that training lacked"):
        model.level_proba_interval(NEW)
    found = model.level_proba_interval(NEW.assign(school=-1)).probability
    effects = model.term_effects("school").effect
    assert np.abs(effects.mean()) < 0.01 < effects.std()
    each = [model.predict_level_proba(NEW.assign(school=s)) for s in pupils.school.unique()]
    np.testing.assert_allclose(found, np.median(each, axis=0).ravel(), atol=0.05)


@pytest.mark.parametrize("weights", ["unequal", "subpopulation"])
def test_training_rows_without_their_weights_draw_a_warning(weights, recwarn):
    X, y = ordinal_data(300)
    w = 1 + np.arange(300) % 3 if weights == "unequal" else 1 * (X[:, 0] > 0)
    model = OrdinalLogistic().fit(X, y, w)
    methods = [model.marginal_effects, model.effect_curves]
    for method in methods + [model.parallel_slopes] * (weights != "unequal"):  # which it refuses
        with pytest.warns(ElorWarning, match="Pass sample_weight"):
            method(X, y)
    for data in [(X, None, w), (X, None, np.ones(300)), (X[:5],)]:
        model.marginal_effects(*data)
    OrdinalLogistic(class_weight="balanced").fit(X, y).marginal_effects(X)
    assert not [each for each in recwarn if each.category is ElorWarning]
