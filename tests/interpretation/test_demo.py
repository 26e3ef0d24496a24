from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import elor_dask
from elor_dask.cli import demo as command
from elor_dask.execution.jobs import Job
from elor_dask.workflows import demo
from tests.helpers import elor


def timetable(rows=600):
    """A small table like the flights, in which the destination all but fixes the distance."""
    rng = np.random.default_rng(0)
    hour, far = rng.integers(5, 23, rows), rng.random(rows) < 0.5
    delay = 4 * (hour - 12) + 20 * rng.logistic(size=rows)
    return pd.DataFrame(
        {
            "month": rng.integers(1, 3, rows),
            "hour": hour,
            "distance": np.where(far, 2_475, 733) + rng.integers(0, 20, rows),
            "carrier": rng.choice(["AA", "UA"], rows),
            "origin": rng.choice(["EWR", "JFK"], rows),
            "dest": np.where(far, "LAX", "ORD"),
            "arr_delay": np.where(np.arange(rows) % 50 == 0, np.nan, delay),
        }
    )


@pytest.mark.filterwarnings("ignore:Left out 12 of the 600 rows")
def test_the_demo_leads_with_formula_auto_and_leaves_out_the_distance(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "flights", timetable)
    monkeypatch.setattr(command, "connected", lambda cluster: nullcontext(Job()))
    monkeypatch.setattr("elor_dask.report.document.write_report", lambda *args, **kwargs: None)
    printed = elor("demo", tmp_path)
    auto = elor_dask.load(tmp_path / "auto.zarr")
    assert f"Formula: {auto.formula_}\n" in printed.stdout
    assert auto.terms_.term[0] == "s(hour)" and "distance" not in auto.formula_
    assert "distance" not in set(elor_dask.load(tmp_path / "model.zarr").summary().term)
    scored = [
        elor_dask.evaluate(tmp_path / f"{name}.zarr", tmp_path / "data.zarr")
        for name in ("auto", "model", "single")
    ]
    assert f"Scored {scored[1]['n_rows']} rows that were held out" in printed.stdout
    rps = ["rps", "lower", *(f"{result['rps']:.4f}" for result in scored)]
    rps.append(f"{scored[0]['baseline']['rps']:.4f}")
    assert rps in [line.split() for line in printed.stdout.splitlines()]
    stores = {f"{name}.zarr" for name in ("data", "auto", "model", "single", "predictions")}
    assert {path.name for path in tmp_path.iterdir()} == stores
