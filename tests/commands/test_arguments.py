"""Repeated options, several inputs, and outputs that overlap an input."""

import json
import shutil

import click
import numpy as np
import pandas as pd
import pytest

from elor_dask import OrdinalLogistic, fit, load, synth
from elor_dask.cli.main import main
from tests.helpers import elor, ordinal_data, refusal

X, Y = ordinal_data(200)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(y=Y)


def options(group=main, words=()):
    for word, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from options(command, (*words, word))
        else:
            yield from (((*words, word), o) for o in command.params if isinstance(o, click.Option))


def test_no_option_of_any_command_drops_a_value(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    single = [(words, o) for words, o in options() if not (o.multiple or o.is_flag)]
    single = [(words, o) for words, o in single if len(getattr(o.type, "choices", "23")) > 1]
    assert len(single) > 100
    for words, option in single:
        name, (one, other) = option.opts[0], getattr(option.type, "choices", "23")[-2:]
        assert f"{name} takes one value" in refusal(*words, name, one, "path", name, other)
    cure = refusal("fit", "a", "b", "--group", "region", "--group", "village")
    assert "--strata" in cure and "--group2" in cure
    assert "Choose one" in refusal("fit", "a", "b", "--standardize", "--no-standardize")
    assert "two categories" in refusal("fit", "a", "b", "--reference=k=u", "--reference=k=v")


def test_lists_add_up_and_the_same_value_twice_is_harmless(tmp_path):
    FRAME.to_csv(table := tmp_path / "t.csv", index=False)
    twice = "--target", "y", "--levels", "0,1,2,3", "--single"
    elor("fit", table, tmp_path / "m", *twice, *twice, "-C1", "-C", "1.0", "--drop=a", "--drop=b")
    assert load(tmp_path / "m").encoded_features_.tolist() == ["c"]


def test_several_tables_are_one(tmp_path):
    files, model = [tmp_path / "a.parquet", tmp_path / "b.parquet"], tmp_path / "m"
    FRAME[:80].to_parquet(files[0], index=False)
    FRAME[80:].to_parquet(files[1], index=False)
    expected = OrdinalLogistic(C=1).fit(X, Y)
    for command, more in [("fit", ("-C", 1)), ("tune", ("--grid", "C=1,1e-9", "--folds", 2))]:
        elor(command, *files, model, "--target", "y", "--single", "--overwrite", *more)
        np.testing.assert_allclose(load(model).coef_, expected.coef_, rtol=1e-4)
    elor("predict", model, *files, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["predicted"].tolist() == expected.predict(X).tolist()
    assert json.loads(elor("evaluate", model, *files, "--json").stdout)["n_rows"] == 200
    assert "never replaced" in refusal("fit", *files, "--target", "y", "--overwrite")
    assert "never replaced" in refusal("predict", model, *files, "--overwrite")
    assert "is a table" in refusal("fit", *files, tmp_path / "other", "--y", "y")


def test_an_output_and_an_input_may_not_hold_each_other(tmp_path):
    data, model, link = tmp_path / "data", tmp_path / "model", tmp_path / "link"
    synth(data, rows=100)
    fit(data, model, OrdinalLogistic())
    link.symlink_to(data)
    inner = shutil.copytree(data, model / "coef" / "data")
    FRAME.to_csv(table := data / "X" / "t.csv")
    before = sorted(tmp_path.rglob("*"))
    for command in [
        ("fit", data, data / "model"),
        ("tune", link, data / "X" / "model"),
        ("predict", model, data, link / "out.csv"),
        ("predict", model, data, model / "out"),
        ("report", model, model / "r.html"),
        ("report", model, data / "r.html", "--data", data),
        ("experiment", "scaling", data / "out", "--data", data),
        ("fit", inner, model),
        ("ingest", table, data, "--target", "y"),
    ]:
        assert " is inside the " in refusal(*command, "--overwrite"), command
    assert sorted(tmp_path.rglob("*")) == before


@pytest.fixture
def tables(tmp_path):
    (tmp_path / "in").mkdir()
    FRAME.to_csv(tmp_path / "in/t.csv", index=False)
    return tmp_path / "in"


@pytest.mark.parametrize("command", ["fit", "tune", "ingest"])
def test_a_store_is_not_named_like_one_more_table(tables, command):
    last = tables / "t2.csv"
    assert "named like a table" in refusal(command, tables / "t.csv", last, "--target", "y")
    assert not last.exists()


def test_predictions_do_not_join_the_input_tables(tables):
    model = tables.parent / "model.dat"
    elor("fit", tables, model, "--target", "y", "--single")
    for data, out in [("", "p.csv"), ("", "new/p.parquet"), ("*.csv", "p.csv")]:
        assert "be read with them" in refusal("predict", model, tables / data, tables / out)
    elor("predict", model, tables / "*.csv", tables / "new/p.csv")
    elor("predict", model, tables / "t.csv", tables / "p.csv")
