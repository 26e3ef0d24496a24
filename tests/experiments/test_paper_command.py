"""`elor experiment paper`: its inputs, its folder and its tables."""

import json

import numpy as np
import pandas as pd
import pytest

from elor_dask.experiments.paper.cost import estimate
from elor_dask.experiments.paper.methods import METHODS
from elor_dask.experiments.paper.protocol import PRESETS
from elor_dask.experiments.paper.published import PAPER_RANKS, PAPER_SETS
from elor_dask.experiments.paper.request import read_sets
from elor_dask.experiments.paper.running import plan, run_cells, stored
from elor_dask.experiments.paper.tables import comparisons, means_table, scores_table
from elor_dask.experiments.records import open_run, started
from tests.helpers import PAPER_DATA, elor, needs_paper_data, ordinal_data, refusal

TESTS = [list(range(first, 48, 4)) for first in range(3)]


def values(seed=0, levels=3):
    X, y = ordinal_data(n=48, levels=levels, seed=seed)
    return np.column_stack([X, y + 1])


def write_indexed(folder, name, rows):
    folder.mkdir(exist_ok=True)
    np.savetxt(folder / f"{name}.csv", rows, delimiter=",", header="a,b,c,y", comments="")
    (folder / f"{name}.splits.json").write_text(json.dumps({"test": TESTS}))


def write_pairs(folder, name, rows):
    folder.mkdir(parents=True)
    for number, test in enumerate(TESTS):
        np.savetxt(folder / f"train_{name}.{number}", np.delete(rows, test, 0), newline=" \r\n")
        np.savetxt(folder / f"test_{name}.{number}", rows[test], delimiter="\t")


def read(data, names=None, most=None, seed=0, **table):
    return read_sets(str(data), names, most, seed, table)


@pytest.fixture
def data(tmp_path):
    for seed, name in enumerate(["one", "two"]):
        write_indexed(tmp_path / "data", name, values(seed))
    return tmp_path / "data"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def paper(data, out):
    return "experiment", "paper", out, "--data", data


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("elor_dask.experiments.paper.charts._panels", lambda *_: b"")


def cell_times(out):
    return {path.name: path.stat().st_mtime_ns for path in (out / "cells").iterdir()}


def test_both_layouts_give_the_same_splits(data, tmp_path):
    write_pairs(tmp_path / "archive/ordinal/one/matlab", "one", values())
    write_pairs(tmp_path / "archive/ordinal/one/other", "one", values(5))
    ours, theirs = read(data)["one"], read(tmp_path / "archive")["one"]
    assert [split.digest for split in ours] == [split.digest for split in theirs]
    assert ours[1].X_test.tolist() == values()[TESTS[1], :3].tolist()
    assert ours[1].ranks.tolist() == (np.delete(values(), TESTS[1], 0)[:, 3] - 1).tolist()
    assert read(data / "one.csv")["one"][2].digest == ours[2].digest


def test_binned_sets_are_told_apart_and_the_papers_are_the_default(tmp_path):
    write_pairs(tmp_path / "5/pyrim", "pyrim", values(levels=5))
    write_pairs(tmp_path / "10/pyrim", "pyrim", values(levels=10))
    write_pairs(tmp_path / "wine", "wine", values())
    assert list(read(tmp_path)) == ["pyrim5", "pyrim10"]
    assert list(read(tmp_path / "10")) == ["pyrim10"]
    assert list(read(tmp_path, ["WINE"])) == ["wine"]
    shown = elor("experiment", "paper", tmp_path / "run", "--data", tmp_path, "--dry-run")
    assert "Missing from the paper's sets: 'squash-stored'" in shown.stderr
    (tmp_path / "5/pyrim/test_pyrim.0").write_text("damaged")
    assert list(read(tmp_path, ["pyrim10"])) == ["pyrim10"]


@needs_paper_data
def test_the_papers_sets_are_read_as_published():
    sets = read(PAPER_DATA)
    assert tuple(sets) == PAPER_SETS
    found = {name: (len(s), *s[0].X.shape, len(s[0].X_test)) for name, s in sets.items()}
    assert (found["car"], found["abalone10"]) == ((30, 1296, 21, 432), (20, 1000, 10, 3177))
    hours = [
        estimate(plan(read(PAPER_DATA, most=preset.splits), METHODS), preset.protocol) / 3600
        for preset in PRESETS.values()
    ]
    assert hours[0] < 0.1 < 20 < hours[2]
    assert hours[1] == pytest.approx(75 / 60, rel=0.1)  # the run that the rates fit


@pytest.fixture
def survey(tmp_path):
    X, y = ordinal_data(n=80, levels=4)
    table = pd.DataFrame({"size": X[:, 0], "kind": np.where(X[:, 2] > 0, "a", "b")})
    table["grade"] = np.array(["none", "low", "mid", "top"])[y]
    table.loc[3, "size"], table.loc[80] = np.nan, [0.5, "a", None]
    table.to_csv(tmp_path / "survey.csv", sep=";", decimal=",", index=False)
    return tmp_path / "survey.csv"


def test_a_users_table_is_split_75_to_25_within_each_level(survey):
    options = {"target": "grade", "levels": ["none", "low", "mid", "top"]}
    splits = read(survey, **options)["survey"]
    assert len({split.digest for split in splits}) == 30
    for split in splits:
        assert np.bincount(split.ranks).tolist() == [15] * 4
        assert np.bincount(split.test_ranks).tolist() == [5] * 4
    assert read(survey, most=2, **options)["survey"][1].digest == splits[1].digest
    assert read(survey, most=2, seed=1, **options)["survey"][1].digest != splits[1].digest
    dropped = read(survey, most=1, missing="drop", **options)["survey"][0]
    assert len(dropped.X) + len(dropped.X_test) == 79


def test_a_users_table_ends_in_scores_and_a_plot(survey, out):
    command = "experiment", "paper", out, "--data", survey, "--methods", "pom,occ", "--splits", 2
    assert "--target" in refusal(*command)
    assert "lowest to highest" in refusal(*command, "--target", "grade")
    command = *command, "--target", "grade", "--levels", "none,low,mid,top"
    assert "no use for --weight" in refusal(*command, "--weight", "size")
    shown = elor(*command).stdout
    scores = pd.read_csv(out / "scores.csv").query("method == 'POM'")["mae"]
    assert f"{scores.mean():.3f} {scores.std():.3f}" in " ".join(shown.split())
    assert scores.mean() < 1
    assert (out / "splits.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_ends_in_ranks_of_its_own_scores(paper, out):
    shown = elor(*paper, "--methods", "POM,ELMOR,AdaBoost,KDO", "--splits", 2, "--control", "pom")
    assert "16 cells" in shown.stderr
    assert "\n* differs from POM" in shown.stdout
    scores, ranks = (pd.read_csv(out / name) for name in ("scores.csv", "ranks.csv"))
    assert len(scores) == 16
    for measure, ascending in [("mae", True), ("accuracy", False), ("rps", True)]:
        means = scores.pivot_table(measure, "set", "method").round(5)
        expected = means.rank(axis=1, ascending=ascending).mean().to_dict()
        assert ranks.set_index("method")[measure].dropna().to_dict() == expected
    assert set(scores.dropna(subset="rps")["method"]) == {"POM", "KDO"}
    assert set(pd.read_csv(out / "holm.csv")["method"]) == {"ELMOR", "AdaB", "KDO"}
    assert len(pd.read_csv(out / "friedman.csv")) == 7
    assert (out / "nemenyi-all-methods.png").read_bytes().startswith(b"\x89PNG")


def test_resuming_reuses_cells_for_other_sets_methods_and_splits(paper, out, no_plots):
    elor(*paper, "--methods", "POM", "--sets", "one")
    first = cell_times(out)
    assert "--resume" in refusal(*paper)
    wider = *paper, "--methods", "POM,AdaB", "--splits", 2
    assert "1 stored, 7 to run" in elor(*wider, "--resume", "--dry-run").stdout
    assert cell_times(out) == first
    elor(*wider, "--resume")
    second, resumed = cell_times(out), pd.read_csv(out / "means.csv")
    assert len(second) == 8
    assert first.items() < second.items()
    elor(*paper, "--methods", "AdaB", "--sets", "two", "--resume")
    assert cell_times(out) == second
    assert not (out / "ranks.csv").exists()
    elor(*wider, "--overwrite")
    pd.testing.assert_frame_equal(pd.read_csv(out / "means.csv"), resumed)


def test_resuming_refuses_other_grids_seeds_releases_and_rows(
    paper, data, out, no_plots, monkeypatch
):
    command = *paper, "--methods", "POM", "--resume"
    elor(*command)
    before = cell_times(out)
    assert "made with --preset quick" in refusal(*command, "--preset", "full")
    assert "seed (was 0, is 1)" in refusal(*command, "--seed", 1)
    with monkeypatch.context() as patch:
        patch.setattr("elor_dask.experiments.paper.protocol.__version__", "99")
        assert "release (was" in refusal(*command)
    write_indexed(data, "two", values(7))
    assert "rows of 'two' have changed" in refusal(*command)
    assert cell_times(out) == before
    elor(*command, "--overwrite")
    assert read(data)["two"][0].digest in [result["data"] for _, result in open_run(out).cells()]


def test_a_dry_run_writes_nothing(paper, out):
    assert "CPU time" in elor(*paper, "--preset", "full", "--dry-run").stdout
    assert not out.exists()


def test_a_method_that_fails_is_shown_and_ranks_last(paper, data, out, no_plots):
    write_indexed(data, "two", np.column_stack([np.ones((48, 3)), np.arange(48) // 24]))
    shown = elor(*paper, "--methods", "AdaB,OCC")  # AdaBoost gives up when a tree is no use
    assert "1 of 1 split(s) failed" in shown.stdout
    assert not (out / "holm.csv").exists()  # there is no control
    assert "worse than random" in shown.stdout
    means = pd.read_csv(out / "means.csv", index_col=["set", "method"])
    assert means.loc["two", "failed_splits"].to_dict() == {"OCC": 0, "AdaB": 1}
    assert means.loc[("two", "OCC"), "kendall_tau_b"] == 0
    on_one = means.loc["one", "mae"].rank()["AdaB"]
    assert pd.read_csv(out / "ranks.csv", index_col="method").loc["AdaB", "mae"] == (on_one + 2) / 2


def test_the_papers_ranks_stand_beside_ours_only_for_its_own_comparison():
    methods = list(PAPER_RANKS["Table II"])
    measures = ["accuracy", "mae", "amae", "mmae", "kendall_tau_b", "weighted_kappa", "rps"]
    index = pd.MultiIndex.from_product([PAPER_SETS, methods], names=["set", "method"])
    means = pd.DataFrame(np.random.default_rng(0).random((120, 7)), index, measures)
    table_ii, everything = comparisons(means, methods, "EPS")
    assert table_ii.rank_table.loc["EPS", "paper_average"] == pytest.approx(2.59)
    assert "paper_average" not in everything.rank_table
    assert "paper_average" not in comparisons(means[8:], methods, "EPS")[0].rank_table


def test_our_methods_are_ranked_apart_from_the_papers_tables():
    measures = ["accuracy", "mae", "amae", "mmae", "kendall_tau_b", "weighted_kappa", "rps"]
    index = pd.MultiIndex.from_product([PAPER_SETS, METHODS], names=["set", "method"])
    means = pd.DataFrame(np.random.default_rng(0).random((len(index), 7)), index, measures)
    ranked = {each.title: "ELA" in each.ranks.index for each in comparisons(means, METHODS, "EPS")}
    assert ranked == {"Table II": False, "Table III": False, "All methods": True}


def test_a_cluster_gives_the_same_cells(data, tmp_path, request):
    methods, tables = ["EPK", "ELK", "ELA", "OCC"], []
    cells = plan(read(data, most=2), methods)
    assert [cell.split.number for cell in cells] == [0] * 6 + [1] * 6
    for name in ("here", "cluster"):
        if name == "cluster":
            request.getfixturevalue("client")
        with started(tmp_path / name, "paper", {}, resume=False, overwrite=False) as folder:
            run_cells(folder, cells, PRESETS["quick"].protocol)
        tables.append(means_table(scores_table(stored(folder, cells), methods)))
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--methods", "EPS,XYZ"], "no method 'XYZ'. Choose from 'EPS'"),
        (["--methods", ""], "no method"),
        (["--sets", "three"], "no set 'three'. Choose from 'one', 'two'"),
        (["--methods", "POM", "--control", "EPS"], "Add it to --methods"),
        (["--bins", 3], "Name its --target"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(paper, out, arguments, message):
    assert message in refusal(*paper, *arguments)
    assert not out.exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("one.splits.json", '{"test": [[0, 48]]}', "rows from 0 to 47"),
        ("one.splits.json", '{"test": [[-1]]}', "rows from 0 to 47"),
        ("one.splits.json", '{"test": [[]]}', "0 test row"),
        ("one.splits.json", "[", "must hold"),
        ("one.csv", "a,y\n1,low\n", "must hold only numbers"),
        ("one.csv", "a,y\nnan,1\n", "must hold only numbers"),
        ("one.csv", "a,y\n", "must hold only numbers"),
        ("train_odd.0", "1 2\n", "test_odd.0 is missing"),
        ("three.splits.json", "{}", "three.csv is missing"),
    ],
)
def test_damaged_sets_are_named(paper, data, name, content, message):
    (data / name).write_text(content)
    assert message in refusal(*paper)


def test_a_missing_or_empty_folder_and_a_set_in_two_places_are_refused(paper, data, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "no file or folder nowhere" in refusal(*paper[:-1], "nowhere")
    assert "no train_NAME.0" in refusal(*paper[:-1], tmp_path / "empty")
    write_indexed(data / "copy", "one", values())
    assert "'one' is both in" in refusal(*paper)
    for copy in "ab":
        write_pairs(data / copy, "tae", values())
    assert "'tae' is both in" in refusal(*paper)


def test_a_large_table_is_refused_unread(tmp_path, out):
    with open(tmp_path / "large.csv", "wb") as file:
        file.truncate(2**30)
    command = "experiment", "paper", out, "--data", tmp_path / "large.csv", "--target", "y"
    assert "is for small data" in refusal(*command)
