"""What a formula means, and what is said of one that means nothing."""

import dask
import dask.dataframe as dd
import numpy as np
import pytest

from elor_dask import ELOR, ElorError, OrdinalDiscriminant, OrdinalLogistic, OrdinalSVM, fit
from elor_dask.formula.calls import quoted
from tests.formulas.survey import survey
from tests.helpers import refusal

FRAME = survey(300)
# A formula, the part of it that is at fault, and some words of the message.
FAULTS = [
    ("a + s(kk)", "s(kk)", "no column 'kk' to predict from. Did you mean 'k'?"),
    ("a - zz", "zz", "no column 'zz'"),
    ("a + lg(b)", "lg(b)", "Did you mean log()?"),
    ("factor(k)", "factor(k)", "Did you mean C()?"),
    ("b + hour(a)", "hour(a)", "needs a date, and 'a' is a number"),
    ("log(g)", "log(g)", "needs a number, and 'g' is a category"),
    ("a + re(g, h, k)", "re(g, h, k)", "Write re() as in"),
    ("a + (a|g)", "|", "Random slopes are not supported"),
    ("a + (1 + a|g)", "|", "Random slopes are not supported"),
    ("a + (1||g)", "||", "A random intercept is written"),
    ("a + 1|g", "|", "A random intercept is written"),
    ("a:re(g)", "re(g)", "cannot be in an interaction"),
    ("text(g, 2)", "text(g, 2)", "as in text"),
    ("tags(g)", "tags(g)", "separator in quotes"),
    ("b + a^2", "a", "I(x^2)"),
    ("2*a", "2", "inside I()"),
    ("(a + b)^0", "0", "from 1 to 99"),
    ("a + 'odd name'", "'odd name'", "backticks"),
    ("g * s(a)", "s(a)", "te(x, group)"),
    ("s(a, b)", "s(a, b)", "te(a, b)"),
    ("te(a, a)", "te(a, a)", "two different"),
    ("poly(a, 2.5)", "poly(a, 2.5)", "whole number"),
    ("log(s(a))", "log(s(a))", "cannot go inside"),
    ("I(a > 0)", "I(a > 0)", "only columns, numbers"),
    ("I(a # b\n)", "I(a # b )", "not a call"),
    (f"I({'-' * 200}a)", f"I({'-' * 200}a)", "at most 100 operations"),
    ("a + (b", "(", "bracket"),
    ("auto + a", "auto", "auto alone"),
    ("a + y", "y", "is the target"),
    ("a ~ b", "a ~ b", "Missing operator"),
]


def terms(formula, frame=FRAME):
    model = OrdinalLogistic(formula=formula).fit(frame.drop(columns="y"), frame.y)
    return list(model.encoded_features_)


@pytest.mark.parametrize(("formula", "fault", "words"), FAULTS)
def test_a_fault_is_pointed_at_before_any_row_is_read(formula, fault, words):
    unreadable = dask.delayed(pytest.fail)("A row was read.")
    frame = dd.from_delayed([unreadable], FRAME.astype({"g": "category"})[:0])
    with pytest.raises(ElorError) as error:
        OrdinalLogistic(formula=f"y ~ {formula}").fit(frame)
    problem, shown, marks = str(error.value).split("\n")
    assert words in problem
    assert shown[marks.index("^") : len(marks)] == fault


def test_the_command_checks_names_by_the_header_alone(tmp_path):
    (tmp_path / "d.csv").write_text("a,y\n" + "1,2\n" * 5000 + "1,2,3,4\n")
    message = refusal("fit", tmp_path / "d.csv", tmp_path / "m.zarr", "--formula", "y ~ s(aa)")
    assert "Did you mean 'a'?" in message
    assert "^^^^^" in message


def test_the_command_checks_kinds_by_a_parquet_files_schema(tmp_path):
    FRAME.assign(a=np.inf).to_parquet(table := tmp_path / "d.parquet")  # its rows would be refused
    message = refusal("fit", table, tmp_path / "m.zarr", "--formula", "y ~ a + hour(k)")
    assert "hour() needs a date" in message


def test_a_long_sum():
    found, expected = (
        OrdinalLogistic(formula=f"y ~ I({text})").fit(FRAME).coef_
        for text in ("+".join("a" * 90), "90 * a")
    )
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("call", ["hour(t + 9/24)", "hour(9/24 + t)"])
def test_a_date_in_text_is_moved_to_another_zone(call):
    found = OrdinalLogistic(formula=f"y ~ {call}").fit(FRAME.astype({"t": str}))
    local = FRAME.assign(t=FRAME.t.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").dt.hour)
    np.testing.assert_allclose(found.coef_, OrdinalLogistic(formula="y ~ C(t)").fit(local).coef_)


@pytest.mark.parametrize("formula", ["", "y ~", "1", "a - a"])
def test_a_formula_needs_a_term(formula):
    with pytest.raises(ElorError, match=r"Add a term|no terms"):
        terms(formula)


@pytest.mark.parametrize(
    "template", ["{0}", "{{{0}}}", "I({0})", "s(a, k={0})", "`{0}`", "{0} ~ .", "a + [{0}]"]
)
def test_text_is_never_run(template, tmp_path):
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    with pytest.raises(ElorError):
        OrdinalLogistic(formula=template.format(code)).fit(FRAME)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name",
    ["a.b", "if", "2x", "x`y", "x\\", "a~b", "é", "_1", "it's", "p(x)", "a^b", "auto", ".", "0"],
)
def test_odd_names_mean_their_columns(name):
    frame, spelled = FRAME[["a", "y"]].rename(columns={"a": name}), quoted(name)
    found = OrdinalLogistic(formula=f"y ~ {spelled} + I({spelled}^2)").fit(frame)
    expected = OrdinalLogistic().fit(np.c_[FRAME.a, FRAME.a**2], FRAME.y)
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-4)


def test_a_name_that_differs_only_in_case_is_another_column():
    frame = FRAME[["a", "b", "k", "y"]].rename(columns={"b": "A"})
    assert terms("A", frame) == ["A"]
    assert terms(". - A", frame) == ["a", "k"]
    assert terms("K", frame) == ["k"]


def test_the_thresholds_stand_for_the_intercept():
    assert terms("0 + g") == terms("g - 1") == terms("1 + g") == ["g=q", "g=r"]


def test_a_date_as_a_factor_has_dates_for_labels():
    frame = FRAME.assign(t=FRAME.t.dt.to_period("M").dt.to_timestamp())
    assert terms("C(t)", frame) == [f"C(t)=2024-0{month}-01" for month in (2, 3, 4)]


def test_too_many_terms_are_refused_before_they_are_listed():
    with pytest.raises(ElorError, match="over 10,000 terms"):
        OrdinalLogistic(formula=".^9").fit(np.eye(40), np.arange(40) % 2)


def test_a_value_outside_a_functions_domain_is_refused():
    with pytest.raises(ElorError, match=r"log\(a\) is undefined"):
        terms("log(a)")
    with pytest.raises(ElorError, match=r"log\(b\) is undefined or too large at the value 0"):
        OrdinalLogistic(formula="y ~ log(b)").fit(FRAME).predict(FRAME.assign(b=0))
    with pytest.raises(ElorError, match=r"1e\+200 of a is too large"):
        OrdinalLogistic(formula="y ~ poly(a, 3)").fit(FRAME).predict(FRAME.assign(a=1e200))


def test_models_that_take_no_formula_say_so(tmp_path):
    for base in (OrdinalSVM, OrdinalDiscriminant):
        with pytest.raises(TypeError, match="formula"):
            base(formula="a")
    with pytest.raises(ElorError, match=r"ELOR\(OrdinalLogistic\(formula='a'\)\)"):
        ELOR(formula="a")
    with pytest.raises(ElorError, match="a formula or a kernel"):
        OrdinalLogistic(formula="y ~ a", kernel="rbf").fit(FRAME)
    with pytest.raises(ElorError, match="Use the newton solver"):
        OrdinalLogistic(formula="y ~ a", solver="incremental").fit(FRAME)
    FRAME.to_csv(table := tmp_path / "d.csv", index=False)
    assert "--formula" in refusal("fit", table, tmp_path / "m", "--formula", "y~a", "--base", "svm")
    with pytest.raises(ElorError, match="predicts 'y', but the target is 'k'"):
        fit(table, tmp_path / "m", OrdinalLogistic(formula="y ~ a"), target="k")


def test_a_number_may_have_underscores():
    X, y = np.arange(40.0)[:, None] % 7, np.arange(40) % 3
    model = OrdinalLogistic(formula="I(x0 * 1_0)").fit(X, y)
    assert model.summary()["term"][0] == "I(x0 * 1_0)"
