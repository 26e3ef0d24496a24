"""What release 0.2.0 stored opens whole, and a program written against it keeps working."""

import inspect
import json
import os
import shutil
import tarfile

import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot

import elor_dask
from tests.released import program_0_2_0 as program
from tests.released import write_0_2_0 as release
from tests.released.recording import differences, plain

with tarfile.open(release.ARCHIVE) as archive:
    THEN = json.load(archive.extractfile("./record.json"))

# Relative tolerances: for what is only read, and for what is fitted again.
READ, REFITTED = 1e-6, 1e-4

pytestmark = pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")


def assert_as_recorded(now, then, tolerance):
    found = list(differences(plain(now), then, tolerance))
    assert not found, "\n".join(found)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(release.ARCHIVE, folder, filter="data")
    return folder


@pytest.fixture
def among_the_stores(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)


@pytest.mark.usefixtures("among_the_stores")
class TestStores:
    @pytest.mark.parametrize("name", THEN["models"])
    def test_a_model_gives_its_old_answers(self, name):
        now = release.model_answers(name, THEN["tables"][name])
        assert_as_recorded(now, THEN["models"][name], READ)

    @pytest.mark.parametrize("name", ["separated", "tuned", "kernel"])
    def test_a_model_that_is_saved_again_loses_nothing(self, name, tmp_path, monkeypatch):
        table = THEN["tables"][name]
        elor_dask.load(f"{name}.zarr").save(tmp_path / f"{name}.zarr")
        shutil.copy(f"{table}.csv", tmp_path)
        monkeypatch.chdir(tmp_path)
        assert_as_recorded(release.model_answers(name, table), THEN["models"][name], READ)

    @pytest.mark.parametrize("name", THEN["datasets"])
    def test_a_dataset_gives_its_old_fit(self, name):
        assert_as_recorded(release.dataset_answers(name), THEN["datasets"][name], REFITTED)

    @pytest.mark.parametrize(
        ("out", "model", "data", "options"),
        [
            ("members.zarr", "default.zarr", "survey.zarr", {"members": True}),
            ("predictions.zarr", "fractions.zarr", "survey.csv", {}),
        ],
    )
    def test_old_predictions_are_replaced_by_the_same(self, out, model, data, options):
        then = xr.open_zarr(out, consolidated=False).load()
        elor_dask.predict(model, data, out, overwrite=True, **options)
        now = xr.open_zarr(out, consolidated=False)
        xr.testing.assert_allclose(now[list(then)], then, atol=1e-6)

    def test_an_old_table_of_predictions_is_replaced_by_the_same(self):
        out = "predictions.csv"
        then = pd.read_csv(out)
        elor_dask.predict("default.zarr", "survey.csv", out, keep=["school"], overwrite=True)
        pd.testing.assert_frame_equal(pd.read_csv(out), then, atol=1e-6)

    @pytest.mark.parametrize(("name", "data"), [("separated", "survey.csv"), ("default", None)])
    def test_a_model_is_reported_in_place_of_an_old_report(self, name, data, tmp_path):
        page = shutil.copy("report.html", tmp_path)
        elor_dask.write_report(f"{name}.zarr", page, data, overwrite=True)
        assert program.mentions(page, f"{name}.zarr")

    @pytest.mark.parametrize("kind", THEN["experiments"])
    def test_an_experiment_gives_its_old_table(self, kind):
        assert_as_recorded(release.experiment_answers(kind), THEN["experiments"][kind], READ)

    def test_a_scaling_run_is_drawn(self):
        figure = elor_dask.plot_scaling("scaling")
        pyplot.close(figure)
        assert any(ax.has_data() for ax in figure.axes)


@pytest.mark.parametrize("part", program.PARTS, ids=lambda part: part.__name__)
def test_the_program_gives_its_old_results(part, tmp_path, monkeypatch):
    if part is program.demo and not os.environ.get("ELOR_SLOW_TESTS"):
        pytest.skip("slow; set ELOR_SLOW_TESTS=1 to run it")
    monkeypatch.chdir(tmp_path)
    assert_as_recorded(program.run(part), THEN["program"][part.__name__], REFITTED)


def test_every_command_keeps_its_flags_and_their_choices():
    assert_as_recorded(release.flags(), THEN["flags"], 0)


def test_every_old_call_still_binds_to_the_same_parameters():
    required, signatures = repr(inspect.Parameter.empty), release.signatures()
    for name, then in THEN["signatures"].items():
        now = signatures[name]
        positional = [p[:2] for p in then if p[1] == "POSITIONAL_OR_KEYWORD"]
        assert [p[:2] for p in now[: len(positional)]] == positional, name
        defaults = {p[0]: p[2] for p in now if not p[1].startswith("VAR_")}
        takes_any = now[-1][1] == "VAR_KEYWORD"
        for parameter, kind, default in then:
            if kind == "VAR_KEYWORD" or parameter not in defaults:
                assert takes_any, (name, parameter)
            elif (name, parameter) == ("OrdinalLogistic", "C"):
                assert defaults.pop(parameter) in (default, "None")  # None lets the data choose
            else:
                assert default in (defaults.pop(parameter), required), (name, parameter)
        assert required not in defaults.values(), name


@pytest.mark.parametrize(
    ("now", "then"),
    [
        ({"coef": 1.001}, {"coef": 1.0}),
        ({}, {"coef": 1.0}),
        ([1.0], [1.0, 2.0]),
        ({"p_value": float("nan"), "note": ""}, {"p_value": 0.5, "note": ""}),
        ({"se": float("nan"), "note": "penalised"}, {"se": 0.5, "note": ""}),
        ({"note": ""}, {"note": "separated"}),
        ({"about": 1.2, "within": 9}, {"about": 1.0, "within": 0.1}),
    ],
)
def test_a_departure_from_the_record_is_seen(now, then):
    assert len(list(differences(now, then, REFITTED))) == 1
