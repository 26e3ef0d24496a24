"""The folder of an experiment keeps what was finished, and loses nothing that is not its own."""

import json
import math

import numpy as np
import pytest

from elor_dask import ElorError, ElorWarning, load_experiment
from elor_dask.experiments.records import open_run, started

SETTINGS = {"folds": 5, "grid": (0.1, math.inf)}


def start(path, kind="trial", settings=SETTINGS, resume=False, overwrite=False):
    return started(path, kind, settings, resume=resume, overwrite=overwrite)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(tmp_path):
    with start(tmp_path / "run") as folder:
        folder.put({"set": "a", "split": 10}, {"mae": 0.5, "chosen": {"C": 2}})
        folder.put({"set": "a", "split": 9}, {"mae": math.nan, "chosen": {"C": math.inf}})
        folder.write("plots/ranks.png", b"old")
    return tmp_path / "run"


def test_files_are_strict_json_and_read_back_as_they_were(run):
    for path in run.rglob("*.json"):
        json.loads(path.read_text(), parse_constant=lambda text: pytest.fail(f"holds {text}"))
    table = load_experiment(run)
    assert list(table) == ["set", "split", "mae", "chosen.C"]
    np.testing.assert_equal(table.iloc[:, 1:].to_numpy(), [[9, np.nan, np.inf], [10, 0.5, 2]])
    assert table.attrs == {"kind": "trial", "settings": {"folds": 5, "grid": [0.1, math.inf]}}


def test_resuming_finds_cells_whatever_their_order_or_number_type(run):
    with start(run, resume=True) as folder:
        assert folder.has({"split": np.int64(9), "set": "a"})
        assert not folder.has({"set": "b", "split": 9})
    assert (run / "plots/ranks.png").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--resume, replace it with --overwrite"),
        (
            {"resume": True, "settings": SETTINGS | {"folds": 3}},
            r"changed: folds \(was 5, is 3\)\.",
        ),
        ({"overwrite": True, "kind": "other"}, "holds a trial experiment"),
    ],
)
def test_a_refused_start_changes_nothing(run, options, message):
    before = contents(run)
    with pytest.raises(ElorError, match=message), start(run, **options):
        pass
    assert contents(run) == before


def test_overwriting_removes_cells_and_their_plots_but_no_other_file(run):
    foreign = {run / name: b"mine" for name in ("notes.txt", "cells/notes.json", "plots/mine.png")}
    for path, content in foreign.items():
        path.write_bytes(content)
    with start(run, settings={"folds": 3}, overwrite=True) as folder:
        assert folder.cells() == []
    left = contents(run)
    assert json.loads(left.pop(run / "experiment.json"))["settings"] == {"folds": 3}
    assert left == foreign


def test_a_header_cannot_have_files_elsewhere_removed(run):
    (outside := run.parent / "outside.txt").write_text("mine")
    header = json.loads((run / "experiment.json").read_text())
    (run / "experiment.json").write_text(json.dumps(header | {"outputs": ["../outside.txt"]}))
    with start(run, overwrite=True):
        assert outside.exists()


@pytest.mark.parametrize("name", ["run", "run/thesis.tex", "run/experiment.json"])
def test_what_is_not_a_run_is_never_written_to(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    before = contents(tmp_path)
    with pytest.raises(ElorError, match="another path"), start(tmp_path / "run", overwrite=True):
        pass
    assert contents(tmp_path) == before


def test_a_run_that_finished_nothing_is_no_obstacle(tmp_path):
    with start(tmp_path):
        pass
    with start(tmp_path, settings={"folds": 3}):
        assert open_run(tmp_path).settings == {"folds": 3}


@pytest.mark.parametrize("damage", [b"", b'{"cell": {"set"', b"[]", b'{"cell": {}, "result": {}}'])
def test_a_damaged_cell_is_named_and_counts_as_not_done(run, damage):
    cell = {"set": "a", "split": 10}
    path = next(
        path for path in run.glob("cells/*") if json.loads(path.read_text())["cell"] == cell
    )
    path.write_bytes(damage)
    with pytest.warns(ElorWarning, match=path.name):
        assert load_experiment(run)["split"].tolist() == [9]
    with start(run, resume=True) as folder:
        assert not folder.has(cell)
        folder.put(cell, {"mae": 0.25})
        assert len(folder.cells()) == 2


def test_a_newer_format_is_neither_read_nor_replaced(run):
    (run / "experiment.json").write_text('{"format_version": 99, "written_by": "9.0"}')
    with pytest.raises(ElorError, match=r"version 99, written by elor-dask 9\.0"):
        load_experiment(run)
    with pytest.raises(ElorError, match="Upgrade"), start(run, overwrite=True):
        pass


def test_only_one_run_writes_a_folder_and_anyone_may_read_it(run):
    with start(run, resume=True):
        with pytest.raises(ElorError, match="Another run is writing"), start(run, overwrite=True):
            pass
        assert len(load_experiment(run)) == 2
    assert not list(run.parent.rglob("*.elor-lock"))


def test_an_interrupted_run_says_how_to_go_on(run):
    with pytest.raises(KeyboardInterrupt) as stop, start(run, resume=True):
        raise KeyboardInterrupt
    assert "--resume" in stop.value.__notes__[0]


def test_a_run_may_be_at_a_url(tmp_path):
    url = f"memory://{tmp_path.name}/run"
    for split in (0, 1):
        with start(url, overwrite=True) as folder:
            assert load_experiment(url).empty
            folder.put({"split": split}, {"mae": 1})
    assert load_experiment(url)["split"].tolist() == [1]
