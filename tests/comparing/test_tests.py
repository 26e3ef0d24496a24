"""When there is a test, and what is said when there is none."""

import json

import numpy as np
import pandas as pd
import pytest

from elor_dask import ElorError, ElorWarning, OrdinalLogistic, compare
from tests.formulas.survey import survey, with_holes
from tests.helpers import elor, ordinal_data, refusal

ROWS = survey(500)


def fit(terms, rows=ROWS, weights=None, groups=None, **arguments):
    """A list of columns is fitted without a formula."""
    if isinstance(terms, list):
        return OrdinalLogistic(**arguments).fit(rows[terms], rows.y, weights, groups)
    return OrdinalLogistic(formula=f"y ~ {terms}", **arguments).fit(rows, None, weights, groups)


def withheld(note, cure, *models):
    with pytest.warns(ElorWarning, match=f"no likelihood-ratio test.*{cure}"):
        table = compare(*models)
    assert table["note"].iloc[1] == note
    assert table["p_value"].isna().all()
    return table


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        (["a"], ["g", "a"], 2),
        (["a", "g"], "a * g", 2),
        ("a + I(a^2)", "poly(a, 3)", 1),
        ("a", "ns(a, 3)", 2),
        ("k", "C(k)", 2),
        ("g + b", "g / b", 2),
        ("a + offset(b)", "a + b", 1),
        ("I(a + b)", "a + b", 1),
        ("weekday(t)", "weekday(t) + log(b)", 1),
        ("log(b - a + 5)", "log(b - a + 5) + h", 1),
    ],
)
def test_nested_models_are_tested(small, large, df):
    row = compare(fit(large), fit(small), names=["large", "small"]).iloc[1]
    assert (row["model"], row["df"], row["note"]) == ("large", df, "")
    assert 0 <= row["p_value"] <= 1


@pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
def test_references_missing_values_and_redundant_columns_do_not_hide_nesting():
    rows = with_holes(ROWS).assign(twice=2 * ROWS.b)
    small = fit(["a", "g", "flag", "b", "twice"], rows, reference={"g": "r"})
    row = compare(small, fit("a + g + flag + b + h", rows, reference={"g": "q"})).iloc[1]
    assert (row["df"], row["note"]) == (1, "")
    assert small.wald_test(["b", "twice"])["df"].item() == 1
    assert small.wald_test("twice")["note"].item() == "redundant"


@pytest.mark.parametrize(
    ("small", "large"),
    [("b", "a + g"), ("log(b)", "b + a"), ("ns(a, 2)", "ns(a, 5)"), ("a + offset(k)", "a + b")],
)
def test_others_are_not(small, large):
    assert withheld("not nested", "Use AIC", fit(small), fit(large))["aic"].notna().all()


def test_names_alone_do_not_make_models_nested():
    X, y = ordinal_data(d=4)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    models = (OrdinalLogistic().fit(columns, y) for columns in (X[:, 2:3], X[:, :2]))
    withheld("not nested", "Use AIC", *models)
    shuffled = ROWS.assign(h=ROWS.h.to_numpy()[::-1])
    withheld("not nested", "Use AIC", fit("h", shuffled), fit("h + a"))
    withheld("not nested", "same link", fit("h", link="probit"), fit("h + a"))
    withheld("same size", "Use AIC", fit("a + I(a^2)"), fit("poly(a, 2)"))


@pytest.mark.parametrize(
    ("note", "cure", "options"),
    [
        ("weights", "wald_test", {"weights": ROWS.k, "weight_type": "sampling"}),
        ("weights", "wald_test", {"class_weight": "balanced"}),
        ("weights", "wald_test", {"weights": ROWS.b, "cov_type": None}),
        ("clusters", "wald_test", {"groups": ROWS.index // 5}),
        ("clusters", "wald_test", {"groups": ROWS.index // 5, "cov_type": None}),
        ("penalised", "C=inf", {"C": 0.1}),
        ("penalised", "C=inf", {"l1_ratio": 1.0}),
    ],
)
def test_no_p_value_where_the_statistic_is_not_chi_squared(note, cure, options):
    table = withheld(note, cure, fit("a", **options), fit("a + g", **options))
    assert table["aic"].isna().all() == (note == "weights")


def test_nor_for_smooth_terms_or_separation():
    smooth = fit("s(a) + g")
    withheld("smooth", "Use AIC", fit("a + g"), smooth)
    assert list(smooth.wald_test()["term"]) == ["g"]
    with pytest.raises(ElorError, match="no Wald test"):
        smooth.wald_test("a")
    rows = ROWS.assign(top=(ROWS.y == 3) & (ROWS.k == 1))
    with pytest.warns(ElorWarning):
        separated = fit("a + top", rows)
    withheld("penalised", "C=inf", fit("a"), separated)
    row = separated.wald_test("top").iloc[0]
    assert np.isnan(row["p_value"]) and "separated" in row["note"]


def test_different_rows_are_refused():
    reverse = {name: ROWS[name].to_numpy()[::-1] for name in ("y", "k")}
    others = {
        "500 and 499 rows": fit("a + b", ROWS[1:], ROWS.k[1:]),
        "labels differ": fit("a + b", ROWS.assign(y=3 - ROWS.y), ROWS.k),
        "weights differ": fit("a + b"),
    }
    for reason, other in others.items():
        with pytest.raises(ElorError, match=f"different rows.*{reason}"):
            compare(fit("a", weights=ROWS.k), other)
    with pytest.raises(ElorError, match="other places"):
        compare(fit("a"), fit("a + b", ROWS.assign(y=reverse["y"])))


def test_wald_tests_use_the_models_own_covariance():
    model = fit(["a", "g"], groups=ROWS.index // 5)
    coef, covariance = model.coef_[1:], model.vcov().iloc[1:3, 1:3]
    assert model.wald_test("g")["statistic"].item() == pytest.approx(
        coef @ np.linalg.solve(covariance, coef)
    )
    first = model.summary().iloc[1]
    assert model.wald_test(first["term"])["p_value"].item() == pytest.approx(first["p_value"])
    with pytest.raises(ElorError, match="Its terms are 'a', 'g'"):
        model.wald_test("z")
    with pytest.raises(ElorError, match="without standard errors"):
        fit("a", cov_type=None).vcov()
    with pytest.warns(ElorWarning):
        few = fit("poly(a, 3)", groups=ROWS.index % 3)
    assert few.wald_test()["p_value"].isna().all()


def test_a_survey_design_gives_wald_tests_its_degrees_of_freedom():
    small, large = (
        OrdinalLogistic(formula=formula).fit(ROWS, strata=ROWS.index // 2)
        for formula in ("y ~ a", "y ~ a + h")
    )
    withheld("clusters", "wald_test", small, large)
    assert large.wald_test("h")["p_value"].item() == pytest.approx(large.summary()["p_value"][1])


def test_the_command(tmp_path):
    stores = [tmp_path / "small.zarr", tmp_path / "large.zarr"]
    for store, terms in zip(stores, ["a", "a + g"], strict=True):
        fit(terms).save(store)
    expected = compare(*stores)
    assert expected["p_value"].iloc[1] < 0.05
    found = pd.DataFrame(json.loads(elor("compare", *stores, "--json").stdout))
    pd.testing.assert_frame_equal(found, expected)
    assert f"{expected['statistic'].iloc[1]:.3f}" in elor("compare", *stores).stdout
    assert "two models or more" in refusal("compare", stores[0])
