"""onnxruntime against Python."""

import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from elor_dask import ELOR, ElorError, OrdinalDiscriminant, OrdinalLogistic, OrdinalSVM, load
from elor_dask.core.links import LINKS
from elor_dask.design.expression import DATE_PARTS, FUNCTIONS, OPERATORS, Expression
from elor_dask.onnx_export.columns import Columns
from elor_dask.onnx_export.expressions import value_of
from elor_dask.onnx_export.graph import Graph
from elor_dask.onnx_export.links import log_interval
from elor_dask.tables.encoding import Encoding
from tests.deploying.tables import (
    ADDITIVE,
    LEVELS,
    SPELLINGS,
    ensemble,
    fitted,
    from_file,
    new_rows,
    quietly,
    table,
)
from tests.helpers import elor, ordinal_data, refusal


def session_of(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(source, options)


def run(session, frame):
    feed = {}
    for given in session.get_inputs():
        column = frame[given.name]
        if given.type == "tensor(string)":
            cells = column.astype(object).fillna("").map(str).to_numpy(object)
        elif column.dtype.kind == "M":
            cells = ((column - pd.Timestamp(0).as_unit("s")) / pd.Timedelta(days=1)).to_numpy()
        else:
            cells = column.to_numpy(float, na_value=np.nan)
        feed[given.name] = cells[:, None]
    return session.run(["proba"], feed)[0]


@pytest.fixture
def exported(tmp_path):
    def export(model):
        model.export(tmp_path / "model.onnx", overwrite=True)
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        return session_of(tmp_path / "model.onnx")

    return export


def assert_agree(session, model, rows):
    expected = quietly(model.predict_level_proba, rows)
    assert expected.std(axis=0).max() > 0.01
    np.testing.assert_allclose(run(session, rows), expected, rtol=0, atol=1e-8, equal_nan=False)
    np.testing.assert_allclose(run(session, rows[:1]), expected[:1], rtol=0, atol=1e-8)
    assert run(session, rows[:0]).shape == (0, len(model.levels_))


PARAMETRIC = (
    "poly(age, 3) + ns(income, 4) + plan * member + C(kids) + month(when) + age:income:plan"
    " + I(kids / (1 + income)^2) + offset(log1p(income))"
)
KERNEL = {"kernel": "rbf", "n_components": 30}
MODELS = {
    "default": ELOR(),
    "one model": OrdinalLogistic(),
    "pooled": OrdinalLogistic(max_categories=4),
    "dropped": OrdinalLogistic(missing="drop"),
    "lasso": OrdinalLogistic(l1_ratio=1.0, C=0.1),
    "mean": ELOR(OrdinalLogistic(link="probit"), "mean", "frequency"),
    "product": ELOR(OrdinalLogistic(link="cloglog"), "product", "inverse", min_gap=3),
    "simple": ELOR(OrdinalLogistic(link="cauchit"), "simple"),
    "svm": ELOR(OrdinalSVM()),
    "one svm": OrdinalSVM(),
    "discriminant": ELOR(OrdinalDiscriminant(), "product"),
    "kernel": ELOR(OrdinalLogistic(**KERNEL)),
    "kernel discriminant": OrdinalDiscriminant(**KERNEL),
    "narrow kernel": OrdinalLogistic(**KERNEL, gamma=1e-2, standardize=False),
    "parametric": OrdinalLogistic(formula=PARAMETRIC, link="loglog"),
    "additive": ELOR(OrdinalLogistic(formula=ADDITIVE)),
    "factors": OrdinalLogistic(formula="te(plan, town) + s(C(kids)) + s(hour(when + 9/24))"),
    "two knots": OrdinalLogistic(formula="s(age, k=2)"),
    "many knots": OrdinalLogistic(formula="s(when, k=300) + s(kids)"),
    "ids": OrdinalLogistic(formula="re(judge) + re(kids) + re(plan, town)"),
    "varying": OrdinalLogistic(formula="age + town", nominal="income + plan", scale="kids"),
    "varying probit": OrdinalLogistic(formula="age", nominal="income", link="probit"),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_agrees_on_rows_with_missing_and_unseen_values(name, exported):
    model = fitted(MODELS[name])
    assert_agree(exported(model), model, new_rows())
    if "knots" in name:  # training rows lie on them
        assert_agree(exported(model), model, table()[0])
    if name == "varying":
        rows = new_rows().assign(income=np.linspace(-300, 300, 200))
        assert quietly(model.thresholds_cross, rows).any()
        assert_agree(exported(model), model, rows)


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_the_file_and_single_rows_follow_an_update(first, exported):
    model = OrdinalLogistic(formula="s(age) + plan + re(judge) + re(judge, kids)", levels=LEVELS)
    rows, (X, y) = new_rows(), table(200, seed=3)
    X["judge"] = X["judge"].replace({"j1": "j99", "j2": None})
    quietly(getattr(model, first), *table())
    before = quietly(model.predict_level_proba, records := rows[:16].to_dict("records"))
    quietly(model.partial_fit, X, y)
    assert_agree(exported(model), model, rows)
    after = quietly(model.predict_level_proba, records)
    np.testing.assert_allclose(after, quietly(model.predict_level_proba, rows)[:16], rtol=1e-10)
    assert np.abs(after - before).max() > 0.01


def test_a_mixture_with_a_level_that_has_no_rows(exported):
    X, y = ordinal_data(150)
    model = quietly(ELOR(levels=[-1, 0, 1, 1.5, 2, 3]).fit, X, y)
    single = replace(model._model.mixed_with, share=0.3)
    model._fitted = replace(model._model, mixed_with=single)
    assert_agree(exported(model), model, pd.DataFrame(5 * X, columns=["x0", "x1", "x2"]))


def test_a_kernel_keeps_its_digits_far_from_the_centre(exported):
    X, y = ordinal_data(80)
    X[::2, 2] += 1e7
    model = quietly(OrdinalLogistic(**KERNEL, gamma=1.0, standardize=False).fit, X, y)
    assert_agree(exported(model), model, pd.DataFrame(X, columns=["x0", "x1", "x2"]))


def test_a_stream_of_two_levels_with_odd_column_names(exported):
    X, y = ordinal_data(levels=2)
    X = pd.DataFrame(X, columns=["_0", "a b/ü", "_2"])
    model = ELOR().partial_fit(X, y, classes=[0, 1])
    assert_agree(exported(model), model, X)


@pytest.mark.parametrize("link", LINKS)
def test_links_are_accurate_in_the_tails(link):
    sizes = np.geomspace(1e-3, 200, 60)
    ends = np.array([-np.inf, *-sizes[::-1], 0, *sizes, np.inf])
    lower, upper = (ends[at, None] for at in np.triu_indices(len(ends), 1))
    inside, graph = -np.expm1(lower - upper), Graph([])
    a, b, log_inside = (graph.input(name, False, "") for name in "abc")
    graph.refuse(a > b)
    found = graph.finish("out", log_interval(link, a, b, lambda: log_inside), 1, "")
    feed = {"a": lower, "b": upper, "c": np.log(inside)}
    np.testing.assert_allclose(
        session_of(found.SerializeToString()).run(None, feed)[0],
        LINKS[link].log_interval(lower, upper, inside),
        rtol=1e-9,
        atol=1e-8,
    )


@pytest.mark.parametrize("operation", [*OPERATORS, *FUNCTIONS, *DATE_PARTS])
def test_every_operation_of_a_formula(operation):
    X = np.random.default_rng(0).uniform([1e-9, -3], [1e-8, 3], (2000, 2))
    X[1000:, 0] *= 1e9
    if operation in DATE_PARTS:  # whole hours of eight centuries, and the days of five years
        X[:, 0] = np.random.default_rng(0).integers(-3.5e6, 3.5e6, 2000) / 24
        X[:1826, 1] = np.arange(1826)
        X = np.vstack([X, X[:, ::-1]])
    X[:2] = [np.nan, 0], [1, np.nan]
    arity = getattr(OPERATORS.get(operation), "nin", 1)
    expression = Expression("", [operation, *(["variable", i] for i in range(arity))])
    columns = Columns(Graph([]), Encoding.of_numbers("ab"))
    found = columns.graph.finish("proba", value_of(expression, columns), 1, "")
    values = run(session_of(found.SerializeToString()), pd.DataFrame(X, columns=["a", "b"]))
    np.testing.assert_allclose(values[:, 0], expression(X), rtol=1e-12)


def with_cells(name, cells):
    rows = table()[0].dropna()[:1].astype({"plan": object, "member": float})
    return pd.concat([rows] * len(cells), ignore_index=True).assign(**{name: cells})


@pytest.mark.parametrize("kind", ["linear", "additive", "file"])
def test_a_spelling_gets_pythons_answer_or_none(kind, exported, tmp_path):
    model = from_file(tmp_path) if kind == "file" else ensemble({"additive": ADDITIVE}.get(kind))
    session = exported(model)
    for name in ("town", "plan", "judge"):
        rows = with_cells(name, SPELLINGS)
        found, expected = run(session, rows), quietly(model.predict_level_proba, rows)
        answered = ~np.isnan(found).all(axis=1)
        np.testing.assert_allclose(found[answered], expected[answered], rtol=0, atol=1e-8)
        plain = {"", "NA", "LYON", "Gießen", "東京", "None", "j3", "j99", "Oslo", "Zürich", "大阪"}
        assert plain | {"7.0" if name == "town" else ""} <= {*rows[name][answered]}, name
    if kind == "file":
        rows = new_rows()
        rows.loc[::3, "age"], rows.loc[1::3, "when"] = -99, pd.Timestamp("1900-01-01")
        assert_agree(session, model, rows)


DAYS = [pd.Timestamp("2024-05-01"), pd.Timestamp("2024-05-01 13:00")]


@pytest.mark.parametrize(
    ("values", "labels", "unseen", "formula"),
    [
        ([False, True], ["false", "true"], "maybe", "re(g)"),
        (DAYS, ["2024-05-01", "2024-05-01 13:00:00"], "2024-05-02 13:00:00", "re(g)"),
        (DAYS, ["2024-05-01", "2024-05-01 13:00:00"], "2024-05-02", None),
        ([1e-5, 0.5], ["0.00001", "0.5"], "0.25", "re(g)"),
    ],
)
def test_a_value_that_became_a_label_is_never_taken_for_an_unseen_one(
    values, labels, unseen, formula, exported
):
    X, y = pd.DataFrame({"g": values * 60}), np.arange(120) % 2 + (np.arange(120) % 3 > 0)
    estimator = OrdinalLogistic(formula=formula, categorical=None if formula else ["g"])
    session = exported(model := quietly(estimator.fit, X, y))
    expected = model.predict_level_proba(X[:2])
    assert np.abs(expected[0] - expected[1]).max() > 0.1
    np.testing.assert_allclose(run(session, pd.DataFrame({"g": labels})), expected, atol=1e-8)
    assert np.isfinite(run(session, pd.DataFrame({"g": [unseen]}))).all()
    for write in (str, lambda value: getattr(value, "isoformat", value.__repr__)()):
        found = run(session, pd.DataFrame({"g": list(map(write, values))}))
        assert np.isnan(found[0]).all()
        assert np.isnan(found[1]).all() or np.allclose(found[1], expected[1], atol=1e-8)


def test_the_patterns_of_very_many_categories_load(exported):
    labels = [f"a rather long label of a product, number {n}" for n in range(1500)]
    X = pd.DataFrame({"item": pd.Categorical(labels * 2)})
    estimator = OrdinalLogistic(formula="s(item)", max_categories=2000)
    model = quietly(estimator.fit, X, np.arange(3000) % 3)
    rows = pd.DataFrame({"item": [labels[0], "new", f" {labels[0]}", f"{labels[999]}."]})
    assert np.isnan(run(exported(model), rows)[:, 0]).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("formula", "missing", "name", "cell"),
    [
        (None, "impute", "age", np.inf),
        (ADDITIVE, "impute", "age", -np.inf),
        (ADDITIVE, "impute", "income", 0),
        (ADDITIVE, "impute", "income", -1),
        ("poly(age, 3)", "impute", "age", 1e60),
        (None, "error", "age", np.nan),
        (None, "error", "member", np.nan),
        (None, "error", "town", "Oslo"),
        (None, "error", "town", ""),
        ("C(kids)", "error", "kids", 6),
    ],
)
def test_a_row_that_python_refuses_gets_nan(formula, missing, name, cell, exported):
    model, rows = (
        ensemble(formula, missing),
        with_cells(name, [cell, table()[0].dropna()[name].iloc[0]]),
    )
    with pytest.raises(ElorError):
        quietly(model.predict, rows[:1])
    found = run(exported(model), rows)
    assert np.isnan(found[0]).all()
    np.testing.assert_allclose(found[1:], model.predict_level_proba(rows[1:]), atol=1e-8)


@pytest.mark.parametrize(("name", "cell"), [("when", 1.7e9), ("member", 2)])
def test_a_date_in_seconds_and_a_boolean_of_2_get_nan(name, cell, exported):
    assert np.isnan(run(exported(ensemble()), with_cells(name, [cell]))).all()


def test_a_model_of_an_array_refuses_nan_as_python_does(exported):
    session = exported(OrdinalLogistic().fit(*ordinal_data(d=1)))
    assert np.isnan(run(session, pd.DataFrame({"x0": [np.nan, 1]}))[:, 0]).tolist() == [True, False]


def test_what_cannot_be_exported_is_refused_by_name(tmp_path):
    X, y = ordinal_data(200)
    wide = sparse.random_array((200, 20_000), density=0.002, format="csr", random_state=0)
    words = pd.DataFrame({"note": np.array(["bad", "so so", "fine", "very fine"])[y]})
    cases = {
        "library's classifier": (ELOR(LogisticRegression(), "product"), X),
        "sparse matrix": (OrdinalLogistic(C=1.0), wide),
        r"text\(note\)": (OrdinalLogistic(formula="text(note)"), words),
        "named 'proba'": (OrdinalLogistic(), pd.DataFrame({"proba": X[:, 0]})),
        r"C\(exp\(x0\)\)": (OrdinalLogistic(formula="C(exp(x0))"), np.sign(X)),
    }
    for message, (estimator, data) in cases.items():
        with pytest.raises(ElorError, match=f"{message}.* cannot be exported"):
            quietly(estimator.fit, data, y).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_command_writes_a_plain_file_and_replaces_only_its_own(tmp_path):
    store, out = tmp_path / "model.zarr", tmp_path / "new" / "model.onnx"
    ensemble(ADDITIVE).save(store)
    elor("export", store, out)
    assert_agree(session_of(out), load(store), new_rows())
    proto = onnx.load(out)
    assert {node.domain for node in proto.graph.node} == {"", "ai.onnx.ml"}
    facts = {item.key: json.loads(item.value) for item in proto.metadata_props}
    assert facts == {"levels": LEVELS, "decision": "mode"}
    inputs = {given.name: (given.type, given.shape) for given in session_of(out).get_inputs()}
    assert inputs == {
        name: (
            f"tensor({'string' if name in ('town', 'plan', 'judge') else 'double'})",
            ["rows", 1],
        )
        for name in table()[0]
    }
    assert "--overwrite" in refusal("export", store, out)
    elor("export", store, out, "--overwrite")
    out.write_text("somebody else's")
    assert "never replaced" in refusal("export", store, out, "--overwrite")
    assert out.read_text() == "somebody else's"
    assert "must end in .onnx" in refusal("export", store, tmp_path / "model.csv")
    assert "inside the input" in refusal("export", store, store / "model.onnx")


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ElorError, match="pip install onnx"):
        ensemble().export(tmp_path / "model.onnx")
