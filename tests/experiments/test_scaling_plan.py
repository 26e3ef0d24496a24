"""What a scaling experiment sets out to measure, what it refuses, and how it sums up."""

import pandas as pd
import pytest

from elor_dask import ElorError, plot_scaling
from elor_dask.experiments.scaling.curves import COLUMNS, curves_of, text_table
from elor_dask.experiments.scaling.plan import SweepRequest
from elor_dask.experiments.scaling.presets import METHODS, SWEEPS
from elor_dask.experiments.scaling.schedule import batches
from tests.helpers import plain_store, refusal

STORE = {"rows": 80_000, "features": 7, "levels": 3}


def sizes(plan, sweep):
    return sorted({(point.rows, point.workers) for point in plan if sweep in plan[point]})


def test_the_default_has_every_sweep_and_every_quick_method():
    plan = SweepRequest().plan(6)
    assert {sweep for sweeps in plan.values() for sweep in sweeps} == set(SWEEPS)
    assert {point.method for point in plan} == set(METHODS) - {"additive"}
    assert [workers for _, workers in sizes(plan, "workers")] == [1, 2, 4, 6]
    assert len({rows for rows, _ in sizes(plan, "workers")}) == 1
    assert len({rows / workers for rows, workers in sizes(plan, "weak")}) == 1


def test_additive_members_are_in_every_sweep_but_that_of_landmarks():
    plan = SweepRequest(methods=["additive"]).plan(2)
    assert {sweep for sweeps in plan.values() for sweep in sweeps} == set(SWEEPS) - {"landmarks"}


def test_on_a_store_the_presets_keep_within_it():
    plan = SweepRequest(store=STORE).plan(4)
    assert sizes(plan, "rows") == [(10_000, 4), (20_000, 4), (40_000, 4), (80_000, 4)]
    assert sizes(plan, "weak") == [(20_000, 1), (40_000, 2), (80_000, 4)]
    assert {(point.features, point.levels) for point in plan} == {(7, 3)}


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"sweeps": {"workers": [1, 3]}}, "needs 3 workers, and the cluster has 2"),
        ({"sweeps": {"rows": [90_000]}, "store": STORE}, "the store has 80,000"),
        ({"at": {"rows": 50_000}, "store": STORE}, "Weak scaling to 2 workers needs 100,000"),
        ({"sweeps": {"features": [3]}, "store": STORE}, "features of a store cannot be changed"),
    ],
)
def test_sweeps_that_the_cluster_or_the_store_cannot_serve(asked, message):
    with pytest.raises(ElorError, match=message):
        SweepRequest(**asked).plan(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--sweep rows", "NAME=A,B"),
        ("--sweep rows=1M,lots", "'lots' is not a whole number"),
        ("--sweep rows=1.0005k", "not a whole number"),
        ("--sweep columns=3", "'features'"),
        ("--sweep levels=1", "2 or more"),
        ("--at rows=1M,2M", "one value"),
        ("--sweep rows=1M --at rows=2M", "both swept and fixed"),
        ("--methods elor,svm", "not 'svm'"),
        ("--methods dask-ml --at landmarks=5", "no kernel"),
        ("--methods additive,dask-ml --sweep landmarks=5", "additive has no kernel"),
        ("--data absent.zarr", "does not exist"),
        ("--data uneven.zarr --scratch here", "for synthetic data"),
        ("--data table.csv", "elor ingest"),
        ("--data uneven.zarr", "one value for each of the 2 rows"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.csv").write_text("x,y\n1,2\n")
    plain_store(tmp_path / "uneven.zarr", X=[[1.0], [2.0]], y=[0, 1, 1])
    said = refusal("experiment", "scaling", "out", *arguments.split())
    assert message in said
    assert "Dashboard" not in said
    assert not list(tmp_path.glob("out*"))


def test_the_peer_comes_after_all_cells_whose_memory_it_would_raise():
    order = [point.method for batch in batches(SweepRequest().plan(2)) for point in batch]
    assert set(order[order.index("dask-ml") :]) == {"dask-ml"}


def test_curves_take_medians_and_keep_unlike_cells_apart():
    plain = dict.fromkeys(COLUMNS, 1) | {"sweep": "workers", "method": "elor", "restarts": 0}
    cells = [
        *({"workers": 1, "fit_seconds": seconds} for seconds in (9, 10, 50)),
        {"workers": 2, "fit_seconds": 5, "worker_mb": 300},
        {"workers": 2, "fit_seconds": 3, "worker_mb": 500, "converged": False},
        {"workers": 2, "fit_seconds": 99, "rows": 2},
    ]
    first, other = curves_of(pd.DataFrame([plain | cell for cell in cells]))
    assert first.table["speed-up"].tolist() == [1, 2.5]
    assert first.table["worker_mb"].tolist() == [1, 500]
    assert [row[-1] for row in text_table(first)[1]] == ["", "not converged"]
    assert other.table["fit_seconds"].tolist() == [99]


def test_only_a_scaling_run_is_plotted(tmp_path):
    with pytest.raises(ElorError, match="not the folder of an experiment"):
        plot_scaling(tmp_path)
    with pytest.raises(ElorError, match="no cells of a scaling experiment"):
        plot_scaling(pd.DataFrame({"mae": [0.5]}))
