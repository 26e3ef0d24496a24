"""What the commands print about a model with a formula."""

import json

import numpy as np
import pandas as pd
import pytest

import elor_dask
from tests.commands.test_printing import CODES, assert_escaped
from tests.helpers import elor, ordinal_data


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    X, y = ordinal_data(300, levels=3)
    frame = pd.DataFrame({"a b": X[:, 0], "kind": np.where(X[:, 2] > 0, "p", "q"), "y": y})
    frame.to_parquet(path := tmp_path_factory.mktemp("formula") / "t.parquet")
    return path


def formula_in(printed):
    (line,) = [line for line in printed.splitlines() if line.startswith("Formula: ")]
    return line.removeprefix("Formula: ")


def test_fit_and_show_print_the_terms_and_a_formula_that_can_be_passed_back(table, tmp_path):
    path, again = tmp_path / "m", tmp_path / "again"
    fitted = elor("fit", table, path, "--target", "y", "--formula", "auto").stdout
    model, shown = elor_dask.load(path), elor("show", path).stdout
    for printed in (fitted, shown):
        assert formula_in(printed) == model.formula_ == "s(`a b`) + s(kind)"
        for term, edf, importance in model.terms_[["term", "edf", "importance"]].to_numpy():
            assert f"{term} {edf:.1f} {importance:.3g}" in " ".join(printed.split())
        assert "--formula auto" not in printed and "ridge" not in printed
    document = json.loads(elor("show", path, "--json").stdout)
    assert document["formula"] == model.formula_
    pd.testing.assert_frame_equal(pd.DataFrame(document["terms"]), model.terms_)

    elor("fit", table, again, "--target", "y", "--formula", formula_in(shown))
    elor("predict", again, table, tmp_path / "out.parquet")
    frame = pd.read_parquet(table)
    proba = model.predict_level_proba(frame.drop(columns="y"))
    written = pd.read_parquet(tmp_path / "out.parquet").select_dtypes("floating")
    np.testing.assert_allclose(written, proba, atol=1e-6)
    scored = json.loads(elor("evaluate", path, table, "--json").stdout)
    assert scored["rps"] == pytest.approx(elor_dask.metrics.rps(frame.y, proba), rel=1e-6)


@pytest.mark.parametrize(("options", "hint"), [((), True), (("--base", "discriminant"), False)])
def test_a_linear_fit_mentions_formula_auto_where_it_applies(table, tmp_path, options, hint):
    printed = elor("fit", table, tmp_path / "m", "--target", "y", *options).stdout
    assert ("--formula auto" in printed) == hint and "Formula" not in printed
    assert json.loads(elor("show", tmp_path / "m", "--json").stdout)["formula"] is None


def test_control_characters_in_a_formula_are_written_out(table, tmp_path):
    pd.read_parquet(table).rename(columns={"kind": f"k{CODES}k"}).to_parquet(tmp_path / "t.parquet")
    path = tmp_path / "m"
    fitted = elor("fit", tmp_path / "t.parquet", path, "--target", "y", "--formula", "auto")
    assert_escaped(fitted.stdout)
    assert_escaped(elor("show", path).stdout)
    elor("report", path, tmp_path / "r.html")
    assert_escaped((tmp_path / "r.html").read_text(encoding="utf-8"))
