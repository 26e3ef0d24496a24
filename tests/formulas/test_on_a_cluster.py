"""Formulas in passes over a store, on worker processes and from checkpoints."""

import numpy as np
import pytest
import zarr

from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, fit, ingest, load, predict
from elor_dask.execution.jobs import Job
from tests.cluster.support import assert_same_store, slow, wait_until
from tests.cluster.test_dashboard import latest_job
from tests.cluster.test_resume import Stages, stop_at
from tests.formulas.survey import survey, with_holes

FRAME = with_holes(survey(2000))
each_kind = pytest.mark.parametrize(
    "formula",
    ["ns(a, 3) + b * g + C(k)", "s(a) + te(b, g) + h + s(C(k))", pytest.param("auto", marks=slow)],
)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    FRAME.to_parquet(folder / "d.parquet")
    ingest(folder / "d.parquet", folder / "d.zarr", target="y")
    return folder / "d.zarr"


def estimator(formula):
    return ELOR(OrdinalLogistic(formula=formula), "product")


@slow
@each_kind
def test_workers_give_the_model_of_one_process(formula, store, client, sample_rows, tmp_path):
    sample_rows(800)
    model = fit(store, tmp_path / "m.zarr", estimator(formula))
    wait_until(lambda: client.run_on_scheduler(latest_job).outcome == "finished")
    status = client.run_on_scheduler(latest_job)
    assert status.n_passes == model.n_passes_ > 2
    assert len(status.distances) == 4  # the dashboard's chart has a line for each member
    predict(tmp_path / "m.zarr", store, tmp_path / "p.zarr")
    expected = estimator(f"y ~ {formula}").fit(FRAME).predict_proba(FRAME)
    np.testing.assert_allclose(zarr.open_array(tmp_path / "p.zarr/proba")[:], expected, atol=1e-4)


@slow
def test_a_worker_tells_the_user_of_an_unseen_value(store, client, tmp_path):
    model = OrdinalLogistic(formula="y ~ C(k)").fit(FRAME[FRAME.k < 4])
    with pytest.warns(ElorWarning, match="not seen in training, such as 4") as heard:
        predict(model, store, tmp_path / "p.zarr")
        wait_until(lambda: len(heard))


@each_kind
@pytest.mark.parametrize("name", ["d.zarr", pytest.param("d.parquet", marks=slow)])
def test_a_resumed_fit_repeats_no_pass(formula, name, store, sample_rows, tmp_path):
    sample_rows(800)
    data, options = store.with_name(name), {"target": "y"} if name == "d.parquet" else {}
    whole = fit(data, tmp_path / "whole.zarr", estimator(formula), **options)
    arguments = data, tmp_path / "m.zarr", estimator(formula)
    stop_at(f"pass {whole.n_passes_}", fit, *arguments, **options)
    with pytest.raises(ElorError, match="since its checkpoint: formula"):
        fit(*arguments[:2], estimator("a"), resume=True, **options)
    fit(*arguments, resume=True, _job=Job(stages := Stages()), **options)
    assert stages.computed == [f"pass {whole.n_passes_}"]
    assert_same_store(tmp_path / "m.zarr", tmp_path / "whole.zarr")
    assert load(tmp_path / "m.zarr").formula_ == whole.formula_
