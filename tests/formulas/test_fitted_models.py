"""A formula with each of a model's options, and what can be done with it once it is fitted."""

import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, load, metrics, tune
from tests.cluster.support import slow
from tests.formulas.survey import survey, with_holes
from tests.helpers import assert_same_members

FRAME, NEW = survey(600), survey(2000, seed=1)
HOLED = with_holes(FRAME)
PARAMETRIC, SMOOTH = "y ~ ns(a, 4) + b * g + h + C(k)", "y ~ s(a) + te(b, g) + h + s(C(k))"
each_kind = pytest.mark.parametrize("formula", [PARAMETRIC, SMOOTH, "y ~ auto"])


@cache
def ensemble(formula):
    return ELOR(OrdinalLogistic(formula=formula)).fit(HOLED)


def rps(model):
    return metrics.rps(NEW.y, model.predict_level_proba(NEW))


@cache
def linear_rps():
    return rps(OrdinalLogistic().fit(FRAME[["a", "b", "g", "h"]], FRAME.y))


@each_kind
def test_save_pickle_and_clone(formula, tmp_path):
    model = ensemble(formula)
    model.save(tmp_path / "m.zarr")
    loaded = load(tmp_path / "m.zarr")
    for copy in (loaded, pickle.loads(pickle.dumps(model)), clone(loaded).fit(HOLED)):
        np.testing.assert_array_equal(copy.predict_proba(HOLED), model.predict_proba(HOLED))
        np.testing.assert_array_equal(copy.coef_se_, model.coef_se_)
        pd.testing.assert_frame_equal(copy.terms_, model.terms_)
        assert copy.formula_ == model.formula_
    store = xarray.open_zarr(tmp_path / "m.zarr", consolidated=False)
    assert set(store.term.values) == set(model.terms_.term)
    assert store.attrs["elor"]["format_version"] == 2  # release 0.2.0 reads only 1


def test_loading_and_predicting_import_nothing_heavy(tmp_path):
    for name, formula in (("p", PARAMETRIC), ("s", SMOOTH)):
        ensemble(formula).save(tmp_path / name)
    HOLED.to_parquet(tmp_path / "rows")
    program = """
import sys, pandas, elor_dask
for name in "ps":
    elor_dask.load(name).predict(pandas.read_parquet("rows"))
print(*{"dask", "distributed", "numba", "matplotlib", "formulaic"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).split() == []


@pytest.mark.parametrize(
    "tree", [["eval", ["variable", 0]], ["variable", 99], ["variable", -1], ["log"], "1 + 1", []]
)
def test_a_store_with_an_unknown_expression_is_refused(tree, tmp_path):
    ensemble(SMOOTH).save(tmp_path / "m.zarr")
    group = zarr.open_group(tmp_path / "m.zarr")
    header = group.attrs["elor"]
    header["terms"][0][1]["margins"][0]["tree"] = tree
    group.attrs["elor"] = header
    with pytest.raises(ElorError, match=r"terms .* are damaged"):
        load(tmp_path / "m.zarr")


def test_missing_values_are_treated_as_without_a_formula():
    X = HOLED[["a", "b", "g", "flag"]]
    found, expected = (OrdinalLogistic(formula=f).fit(X, HOLED.y) for f in (".", None))
    assert list(found.encoded_features_) == list(expected.encoded_features_)
    assert_same_members(found, expected)
    new = X.assign(b=X.b.mask(X.b > 3), g=X.g.replace({"q": "new"}))
    with pytest.warns(ElorWarning, match="not seen in training"):
        np.testing.assert_allclose(found.predict_proba(new), expected.predict_proba(new), atol=1e-6)


def scores(model, rows):
    """Less the first threshold."""
    lowest = model.predict_level_proba(rows)[:, 0]
    return np.log((1 - lowest) / lowest)


@pytest.mark.filterwarnings("ignore:.*not seen in training")
@pytest.mark.parametrize(
    "formula", ["a + g + C(k)", "s(a) + s(g) + s(C(k))", "poly(a, 2) + g*C(k)"]
)
def test_what_training_lacked_gets_the_average_effect(formula):
    model = OrdinalLogistic(formula=f"y ~ {formula}").fit(FRAME)
    row = FRAME.iloc[[0] * len(FRAME)]
    for name, values in {"a": [np.nan], "g": [None, "new"], "k": [np.nan, 2.5, 9]}.items():
        average = scores(model, row.assign(**{name: FRAME[name].to_numpy()})).mean()
        found = scores(model, row[: len(values)].assign(**{name: values}))
        np.testing.assert_allclose(found, average, atol=1e-8)


@pytest.mark.filterwarnings("ignore:.*not seen in training")
@pytest.mark.parametrize("term", ["C(k)", "s(C(k))"])
def test_an_unseen_value_is_not_taken_for_a_missing_one(term):
    frame = FRAME.assign(k=FRAME.k.mask((FRAME.y > 1) & (FRAME.k > 2)))
    model = OrdinalLogistic(formula=f"y ~ {term}").fit(frame)
    missing, unseen = scores(model, pd.DataFrame({"k": [np.nan, 9]}))
    assert unseen == pytest.approx(scores(model, frame).mean())
    assert missing > unseen + 1


def test_an_unseen_value_of_a_made_factor_is_reported():
    model = OrdinalLogistic(formula="y ~ C(k) + s(month(t))").fit(FRAME)
    with pytest.warns(ElorWarning, match=r"C\(k\) has .* not seen in training.* such as 9"):
        model.predict(FRAME.assign(k=9))
    strict = clone(model).set_params(missing="error").fit(FRAME)
    with pytest.raises(ElorError, match=r"month\(t\) .* not seen in training"):
        strict.predict(FRAME.assign(t=pd.Timestamp("2024-08-01")))


def test_beyond_the_range_a_curve_is_flat_and_a_natural_spline_straight():
    rows = pd.DataFrame({"a": FRAME.a.max() + np.arange(3)})
    flat, straight = (
        np.diff(scores(OrdinalLogistic(formula=f"y ~ {term}").fit(FRAME), rows))
        for term in ("s(a)", "ns(a, 3)")
    )
    assert not flat.any()
    assert straight[0] == pytest.approx(straight[1])
    assert abs(straight[0]) > 0.01


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "loglog", "cauchit"])
def test_curves_beat_lines_under_every_link(link):
    assert rps(OrdinalLogistic(formula=SMOOTH, link=link).fit(FRAME)) < 0.97 * linear_rps()


@pytest.mark.parametrize("fusion", ["learned", "product", "mean", "simple"])
def test_curves_beat_lines_under_every_fusion(fusion):
    found = ELOR(OrdinalLogistic(formula=SMOOTH), fusion).fit(FRAME)
    assert rps(found) < rps(ELOR(fusion=fusion).fit(FRAME[["a", "b", "g", "h"]], FRAME.y))


@pytest.mark.parametrize(
    "formula", ["y ~ a * g + C(k)", SMOOTH, pytest.param("y ~ auto", marks=slow)]
)
def test_frequencies_are_repeated_rows(formula):
    weighted = OrdinalLogistic(formula=formula).fit(FRAME, sample_weight=FRAME.k.to_numpy())
    repeated = OrdinalLogistic(formula=formula).fit(FRAME.loc[FRAME.index.repeat(FRAME.k)])
    np.testing.assert_allclose(weighted.predict_proba(NEW), repeated.predict_proba(NEW), atol=2e-3)


@each_kind
def test_class_weights_are_sampling_weights_by_level(formula):
    factors = {0: 3.0, 1: 1.0, 2: 0.5, 3: 1.0}
    by_class = OrdinalLogistic(formula=formula, class_weight=factors).fit(FRAME)
    by_row = OrdinalLogistic(formula=formula, weight_type="sampling")
    by_row.fit(FRAME, sample_weight=FRAME.y.map(factors))
    gap = by_class.predict_proba(NEW) - by_row.predict_proba(NEW)
    assert np.abs(gap).mean() < 0.01  # knots follow the rows' weights, but not the classes'


@pytest.mark.parametrize("cov_type", ["classical", "sandwich", "cluster"])
def test_errors_are_those_of_the_same_columns_without_a_formula(cov_type, either_path):
    options, groups = {"cov_type": cov_type, "weight_type": "sampling"}, FRAME.index // 6
    X = FRAME[["a", "g"]].assign(ab=FRAME.a * FRAME.b)
    found = ELOR(OrdinalLogistic(formula="y ~ a + g + a:b", **options), "product")
    expected = ELOR(OrdinalLogistic(**options), "product").fit(X, FRAME.y, FRAME.k, groups)
    assert_same_members(found.fit(FRAME, None, FRAME.k, groups), expected)


def test_robust_errors_beside_a_curve():
    """Four copies of each row halve the errors, unless they are known to be one cluster."""
    model = OrdinalLogistic(formula="y ~ h + s(a, k=6)", cov_type="sandwich")
    once, copies = clone(model).fit(FRAME).coef_se_, pd.concat([FRAME] * 4)
    assert clone(model).fit(copies).coef_se_ == pytest.approx(once / 2, rel=0.03)
    clustered = model.set_params(cov_type="cluster").fit(copies, groups=copies.index)
    assert clustered.coef_se_ == pytest.approx(once, rel=0.03)
    assert np.isnan(model.set_params(cov_type=None).fit(FRAME).coef_se_).all()


@pytest.mark.parametrize(
    "formula", ["y ~ a + g + offset(b)", SMOOTH, pytest.param("y ~ auto", marks=slow)]
)
def test_tune(formula, tmp_path):
    FRAME.to_parquet(table := tmp_path / "d.parquet")
    estimator, grid = ELOR(OrdinalLogistic(formula=formula)), {"fusion": ["product", "simple"]}
    tuned = tune(table, tmp_path / "m.zarr", estimator, grid=grid, folds=2)
    assert tuned.fusion == tuned.candidates_.sort_values("rps").fusion.iloc[0]
    expected = estimator.set_params(fusion=tuned.fusion).fit(FRAME)
    np.testing.assert_allclose(tuned.predict_proba(NEW), expected.predict_proba(NEW), atol=1e-5)


def test_a_grid_search_chooses_among_formulas():
    grid, scoring = {"formula": ["a", "s(a)"]}, metrics.get_scorer("neg_rps")
    search = GridSearchCV(OrdinalLogistic(), grid, scoring=scoring, cv=2).fit(NEW[["a"]], NEW.y)
    assert search.best_params_ == {"formula": "s(a)"}
