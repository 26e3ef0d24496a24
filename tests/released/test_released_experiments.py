"""Experiments as each format version wrote them must still be read, resumed and drawn."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from matplotlib import pyplot

from elor_dask import load_experiment, plot_scaling
from elor_dask.experiments.records import FORMAT_VERSION, started


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def folder(request, tmp_path):
    archive = Path(__file__).with_name(f"experiments-{request.param}.tar.xz")
    shutil.unpack_archive(archive, tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("kind", ["paper", "scaling"])
def test_a_resumed_run_finds_its_old_cells(folder, kind):
    table = load_experiment(folder / kind)
    assert len(table) == len(list((folder / kind / "cells").iterdir())) > 0
    with started(folder / kind, kind, table.attrs["settings"], resume=True, overwrite=False) as run:
        assert sum(run.has(cell) for cell, _ in run.cells()) == len(table)


def test_an_old_scaling_run_gives_its_old_table_and_is_drawn_from_it(folder):
    then = pd.read_csv(folder / "scaling/cells.csv")
    now = load_experiment(folder / "scaling")
    pd.testing.assert_frame_equal(now.select_dtypes("number"), then.select_dtypes("number"))
    figure = plot_scaling(folder / "scaling")
    drawn = figure.subfigs[0].axes[0].get_lines()[0].get_xydata()
    pyplot.close(figure)
    expected = then.query("sweep == 'rows' and method == 'elor'")[["rows", "fit_seconds"]]
    assert drawn == pytest.approx(expected.to_numpy(), rel=1e-5)
