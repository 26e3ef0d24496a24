"""What commands print: users' text, progress, and the weights' sum."""

import io
import json
import re
import sys

import click
import numpy as np
import pandas as pd
import pytest

from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, write_report
from elor_dask.cli import terminal
from elor_dask.cli.streams import printable_streams
from elor_dask.core.errors import printable, warn
from elor_dask.report.text import print_table
from tests.helpers import elor, ordinal_data, refusal

# Sets the window's title, rings, clears the screen by a one-byte code, and reverses the text.
CODES, ESCAPED = "\x1b]0;x\x07\x9b2J\u202e", r"\x1b]0;x\x07\x9b2J\u202e"


def assert_escaped(text):
    assert ESCAPED in text
    assert not set(text) & set("\x1b\x07\x9b\u202e")


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    """A table with codes in its path, names, categories and labels, its model, and the fit."""
    folder = tmp_path_factory.mktemp("coded")
    X, y = ordinal_data(200, levels=3)
    levels = [f"low{CODES}a", "medium", "high"]
    table, model = folder / f"t{CODES}.parquet", folder / "model.zarr"
    columns = {f"a{CODES}a": X[:, 0], f"b{CODES}b": 2 * X[:, 0], "y": np.array(levels)[y]}
    kind = np.where(X[:, 1] > 0, f"p{CODES}p", f"q{CODES}q")
    with open(table, "wb") as file:
        pd.DataFrame(columns | {"kind": kind}).to_parquet(file)
    fitted = elor("fit", table, model, "--target", "y", "--levels", ",".join(levels))
    return table, model, fitted


def test_commands_write_out_the_control_characters_of_users_text(coded, tmp_path):
    table, model, fitted = coded
    assert "Warning" in fitted.stderr
    assert_escaped(fitted.output)
    assert_escaped(elor("show", model).output)
    assert_escaped(elor("show", model, "--csv").output)
    assert_escaped(elor("evaluate", model, table).output)
    assert_escaped(elor("predict", model, table, tmp_path / "out.csv").output)
    resumed = elor("predict", model, table, tmp_path / f"{CODES}.zarr", "--resume")
    assert_escaped(resumed.stderr)
    assert_escaped(resumed.stdout.splitlines()[-1])  # where it was written
    assert_escaped(refusal("show", model, CODES))
    assert_escaped(refusal("show", tmp_path / CODES))
    assert f"a{CODES}a" in json.loads(elor("show", model, "--json").stdout)["features"]


def test_so_does_the_report(coded, tmp_path):
    write_report(coded[1], tmp_path / "report.html", coded[0])
    assert_escaped((tmp_path / "report.html").read_text(encoding="utf-8"))


def test_so_do_errors_and_warnings():
    assert_escaped(str(ElorError(CODES)))
    with pytest.warns(ElorWarning, match=re.escape(ESCAPED)):
        warn(CODES)


def test_a_cell_keeps_to_its_row_and_ordinary_text_is_untouched(capsys):
    print_table(["name"], [["two\nlines\r"]])
    assert capsys.readouterr().out.split()[-1] == r"two\nlines\r"
    ordinary = "Genève\u00a0! 東京\u3000می\u200cشد 👩\u200d🔬 C:\\new"
    assert printable(ordinary) == ordinary


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_terminal_gets_our_styles_and_none_of_the_users(monkeypatch, encoding):
    class Terminal(io.TextIOWrapper):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", screen := Terminal(io.BytesIO(), encoding))
    with printable_streams():
        click.echo(CODES)
        print_table(["name"], [[CODES]], "title")
    screen.seek(0)
    shown = screen.read()
    assert "\x1b[1mtitle" in shown and shown.count(ESCAPED) == 2
    assert_escaped(re.sub("\x1b\\[[01]m", "", shown))


def test_progress_lines_are_labelled_and_only_long_stages_repeat(capsys, monkeypatch):
    display, clock = terminal.ProgressDisplay(), [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    def stage(name, seconds):
        display.started(name, 1, 5000)
        clock[0] += seconds
        display.advanced()
        display.finished()

    for seconds in (1, 2, 30):
        stage("pass 1", seconds)
    with display.step("Fitting"):
        stage("pass 2", 1)
        stage("pass 3", 20)
    assert capsys.readouterr().err.splitlines() == [
        "pass 1: 5,000 rows in 1.0 s",
        "pass 1: 5,000 rows in 30.0 s",
        "Fitting, pass 3: 5,000 rows in 20.0 s",
        "Fitting: 21.0 s",
    ]


def test_the_weights_sum_stands_beside_the_rows(tmp_path):
    X, y = ordinal_data(200, levels=3)
    table, model, page = (tmp_path / name for name in ("t.csv", "m.zarr", "r.html"))
    pd.DataFrame({"a": X[:, 0], "y": y, "n": [10, 20] * 100}).to_csv(table, index=False)
    expected = "200 rows (their weights sum to 3,000) and"
    assert expected in elor("fit", table, model, "--target=y", "--weight=n", "--single").stdout
    assert expected in elor("show", model).stdout
    write_report(model, page)
    assert expected in page.read_text(encoding="utf-8").partition("</header>")[0]


@pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
@pytest.mark.parametrize(
    ("settings", "weights", "expected"),
    [
        ({}, None, ""),
        ({"class_weight": "balanced"}, None, ""),
        ({"class_weight": {0: 3}}, None, ""),
        ({"weight_type": "sampling"}, None, ""),
        ({"solver": "incremental"}, None, ""),
        ({"solver": "incremental"}, [2, 3, 4], " (their weights sum to 600)"),
        ({"class_weight": "balanced"}, [0.5, 1, 0.25], " (their weights sum to 116.25)"),
        ({"class_weight": {0: 3}}, [2, 2, 2], " (their weights sum to 668 with the class weights)"),
        ({"weight_type": "sampling"}, [1, 5, 9], " (their sampling weights sum to 1,000)"),
    ],
)
def test_only_rows_that_have_weights_get_a_sum(tmp_path, settings, weights, expected):
    X, y = ordinal_data(200, levels=3)  # the levels have 67, 66 and 67 rows
    model = ELOR(OrdinalLogistic(**settings), "simple")
    model.fit(X, y, weights and np.array(weights)[y]).save(tmp_path / "m.zarr")
    assert f"200 rows{expected} and 3 features" in elor("show", tmp_path / "m.zarr").stdout


def test_one_row_or_feature_is_not_plural(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = ordinal_data(200, levels=3)
    table = pd.DataFrame({"a": X[:, 0], "y": y})
    table.to_csv("all.csv", index=False)
    table.head(1).to_csv("one.csv", index=False)
    ingested = elor("ingest", "all.csv", "data.zarr", "--target", "y")
    assert "200 rows and 1 feature." in ingested.output
    assert "200 rows and 1 feature." in elor("fit", "data.zarr", "model.zarr").output
    assert "out.csv: 1 row." in elor("predict", "model.zarr", "one.csv", "out.csv").output
    assert "100 rows, 1 feature," in elor("synth", "s.zarr", "--rows", 100, "--features", 1).output
