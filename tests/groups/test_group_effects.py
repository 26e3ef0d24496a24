"""Group effects on large data, in ensembles, in stores and in `auto`."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import elor_dask
from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, plots
from elor_dask.cli.main import main
from tests.groups.ratings import SDS, ratings

CROSSED = "y ~ x + age + re(rater) + re(item)"
MANY = {"n_rows": 30_000, "n_raters": 1000, "n_items": 750}  # both terms are wide


def kinds_of_notes(model):
    return set(model.summary()["note"])


def sds(model):
    return model.terms_.set_index("term")["sd"][["re(rater)", "re(item)"]].to_numpy()


@pytest.fixture(scope="module")
def many():
    rows = ratings(**MANY)
    return rows, OrdinalLogistic(formula=CROSSED).fit(rows)


def test_the_variances_are_recovered(many):
    np.testing.assert_allclose(sds(many[1]), list(SDS.values()), rtol=0.07)
    assert "approximate" not in kinds_of_notes(many[1])


def test_in_passes_the_errors_still_allow_for_the_groups(many, sample_rows):
    """Were the raters' effects taken as known, the error of `age` would be half as large."""
    rows, exact = many
    sample_rows(3000)
    X = rows[["x", "age", "rater", "item"]].to_numpy()
    first, second = (
        OrdinalLogistic(formula="x0 + x1 + re(x2) + re(x3)").fit(da.from_array(X, (n, -1)), rows.y)
        for n in (11_000, 30_000)
    )
    assert first.converged_ and "approximate" in kinds_of_notes(first)
    assert not hasattr(first, "loglik_")
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=1e-7)
    np.testing.assert_allclose(first.coef_, exact.coef_, rtol=0.05)
    np.testing.assert_allclose(first.coef_se_, exact.coef_se_, rtol=0.06)
    np.testing.assert_allclose(first.thresholds_se_, exact.thresholds_se_, rtol=0.06)
    np.testing.assert_allclose(np.sort(first.terms_["sd"].dropna())[::-1], sds(exact), rtol=0.06)


@pytest.mark.filterwarnings("ignore:This summary has thresholds only")
def test_without_coefficients_the_thresholds_errors_allow_for_the_groups(many):
    exact, rough = (
        OrdinalLogistic(formula="y ~ re(rater) + re(item)" + more).fit(many[0])
        for more in ("", " + s(kind)")
    )
    assert "approximate" in kinds_of_notes(rough)
    np.testing.assert_allclose(rough.thresholds_se_, exact.thresholds_se_, rtol=0.06)


def test_an_ensembles_errors_allow_for_the_groups(many):
    rows, exact = many
    model = ELOR(OrdinalLogistic(formula=CROSSED)).fit(rows)
    assert "approximate" in kinds_of_notes(model)
    ratios = model.coef_se_[:, 1] / exact.coef_se_[1]
    assert (ratios > 0.9).all() and (ratios < 1.2).all()


@pytest.mark.parametrize("term", ["re(rater)", "re(rater, item)"])
@pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
def test_an_unseen_group_gets_0(term):
    rows = ratings(n_items=3)
    model = OrdinalLogistic(formula=f"y ~ x + {term}").fit(rows)
    new = rows[:3].assign(rater=[-1, 80, 10**6])
    below = 1 / (1 + np.exp(model.coef_[0] * new[["x"]].to_numpy() - model.thresholds_))
    np.testing.assert_allclose(model.predict_proba(new).cumsum(axis=1)[:, :-1], below, atol=1e-6)


def test_groups_that_do_not_differ_leave_the_plain_model():
    rows = ratings().assign(g=np.arange(1500) % 2)
    rows = pd.concat([rows, rows.assign(g=1 - rows.g)])
    mixed, plain = (OrdinalLogistic(formula=f).fit(rows) for f in ("y ~ x + re(g)", "y ~ x"))
    assert mixed.converged_ and mixed.terms_["sd"].max() < 1e-3
    np.testing.assert_allclose(mixed.coef_se_, plain.coef_se_, rtol=1e-3)
    np.testing.assert_allclose(mixed.thresholds_se_, plain.thresholds_se_, rtol=1e-3)


def test_the_table_of_a_pair_has_only_the_combinations_that_occur():
    rows = ratings(300).assign(item=lambda rows: "item " + rows.item.astype(str))
    model = OrdinalLogistic(formula="y ~ re(rater, item)").fit(rows)
    table = model.term_effects("re(rater, item)")
    assert sorted(zip(table.rater, table.item, strict=True)) == sorted(
        set(zip(rows.rater.astype(str), rows.item, strict=True))
    )


def test_marginal_effects_and_plots_take_group_effects():
    rows = ratings()
    model = OrdinalLogistic(formula="y ~ x + re(rater) + re(rater, kind)").fit(rows)
    effects = model.marginal_effects(rows, rows.y)
    up, down = (model.predict_proba(rows.assign(x=rows.x + h)).mean(axis=0) for h in (1e-3, -1e-3))
    assert set(effects["feature"]) == {"x"} and (effects["se"] > 0).all()
    np.testing.assert_allclose(effects["effect"], (up - down) / 2e-3, rtol=1e-3)
    assert "of 80 categories" in plots.term(model, "re(rater)").get_xlabel()
    assert plots.term(model, "re(rater, kind)").collections


def test_a_store_keeps_many_groups_out_of_its_header(tmp_path, capsys):
    rows = ratings(20_000, 8000, 5).assign(rater=lambda rows: "r" + rows.rater.astype(str))
    model = OrdinalLogistic(formula=CROSSED).fit(rows.astype({"rater": "category"}))
    model.save(path := tmp_path / "model.zarr")
    loaded = elor_dask.load(path)
    assert "r7999" not in json.dumps(json.loads((path / "zarr.json").read_text()))
    assert loaded.loglik_ == model.loglik_
    np.testing.assert_array_equal(loaded.predict_proba(rows), model.predict_proba(rows))
    pd.testing.assert_frame_equal(loaded.terms_, model.terms_)
    pd.testing.assert_frame_equal(loaded.term_effects("rater"), model.term_effects("rater"))
    main(["show", str(path)], standalone_mode=False)
    assert f"log-likelihood is {model.loglik_:,.3f}" in capsys.readouterr().out


@pytest.mark.parametrize("term", ["re(x0)", "re(C(x0))", "C(x0)"])
def test_ids_that_float32_cannot_tell_apart_are_refused(term):
    rows = ratings()
    X = (rows[["rater"]].to_numpy() + 2**24).astype(np.float32)
    with pytest.raises(ElorError, match="too large for float32"):
        OrdinalLogistic(formula=term).fit(X, rows.y)


def test_auto_writes_group_effects_for_many_categories_and_wide_pairs():
    rows, random = ratings(15_000, 260, 5), np.random.default_rng(1)
    score = rows.y + random.normal(size=(260, 5))[rows.rater, rows.item]
    X, y = rows[["rater", "item"]].astype("category"), np.searchsorted([0.5, 2.5], score)
    model = OrdinalLogistic(formula="auto").fit(X, y)
    assert model.formula_ == "re(rater) + s(item) + re(rater, item)"


def test_a_stream_says_that_it_is_approximate_and_cannot_learn_new_groups():
    rows, model = ratings(), OrdinalLogistic(formula="x0 + re(x1)")
    X, early = rows[["x", "rater"]].to_numpy(), rows.rater < 40
    model.partial_fit(X[early], rows.y[early], classes=range(4))
    assert "approximate" in kinds_of_notes(model)
    with pytest.warns(ElorWarning, match="groups that the first batch lacked"):
        model.partial_fit(X[~early], rows.y[~early])


def test_a_factor_with_a_group_effect_keeps_the_effects_of_its_other_terms():
    rows = ratings().assign(kind=lambda rows: rows.kind.map(dict(enumerate("abc"))))
    model = OrdinalLogistic(formula="y ~ x + x:kind + (1|kind)").fit(rows)
    assert set(model.marginal_effects(rows, rows.y)["feature"]) == {"x", "kind=b", "kind=c"}
    assert list(model.term_effects("(1 | kind)")["kind"]) == list("abc")


def test_fractional_weights_draw_a_warning_and_leave_C_its_meaning():
    rows, formula = ratings(), "y ~ x + re(kind)"
    with pytest.warns(ElorWarning, match="not taken as counts"):
        light = OrdinalLogistic(formula=formula, C=1).fit(rows, sample_weight=np.full(1500, 0.01))
    whole = OrdinalLogistic(formula=formula, C=0.01).fit(rows)
    np.testing.assert_allclose(light.coef_, whole.coef_, rtol=0.01)


@pytest.mark.parametrize("other", ["re(rater)", "s(age)"])
def test_a_coefficient_that_the_penalty_moves_has_no_test(other):
    for C, note in [(0.001, "penalised"), (None, "")]:
        row = OrdinalLogistic(formula=f"y ~ x + {other}", C=C).fit(ratings()).summary().iloc[0]
        assert row["note"] == note and np.isnan(row["p_value"]) == bool(note)


@pytest.mark.parametrize(
    ("formula", "fitted"),
    [
        (". + s(age) + re(rater)", "x + s(age) + re(rater)"),
        ("x * age + s(x)", "age + x:age + s(x)"),
        ("age + te(x, age) + te(age, x) + re(x, rater) - re(rater, x)", "age + te(x, age)"),
    ],
)
def test_no_effect_is_fitted_twice(formula, fitted):
    rows = ratings(400)
    model = OrdinalLogistic(formula=formula).fit(rows[["x", "age", "rater"]], rows.y)
    assert set(model.terms_["term"]) == set(fitted.split(" + "))


@pytest.mark.parametrize("seed", range(4))
def test_passes_find_variances_that_the_sample_cannot_show(many, sample_rows, seed):
    rows, exact = many
    sample_rows(100)
    model = OrdinalLogistic(formula=CROSSED, cov_type=None, random_state=seed).fit(rows)
    np.testing.assert_allclose(sds(model), sds(exact), rtol=0.06)
