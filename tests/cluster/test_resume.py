"""A client that is killed loses no finished work, and a resumed run gives the same result."""

import os
import re
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import zarr

from elor_dask import (
    ELOR,
    ElorError,
    ElorWarning,
    OrdinalDiscriminant,
    OrdinalLogistic,
    OrdinalSVM,
    fit,
    load,
    predict,
    tune,
)
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from tests.cluster.support import (
    QUICK,
    At,
    Elor,
    assert_same_store,
    contents,
    die_after_tasks,
    die_at,
    die_on_rename,
    names_in,
)


class Stages(Listener):
    def __init__(self):
        self.computed, self.recalled = [], []

    def started(self, stage, n_tasks, n_rows):
        self.computed.append(stage)

    def replayed(self, stage):
        self.recalled.append(stage)


def recalled(command):
    return re.findall(r"^(.+): from the checkpoint$", command.stderr, re.MULTILINE)


def interrupt():
    raise KeyboardInterrupt


def stop_at(stage, call, *arguments, **options):
    with pytest.raises(KeyboardInterrupt):
        call(*arguments, _job=Job(At(stage, interrupt)), **options)


def test_a_fit_killed_again_and_again_repeats_no_pass(job, tmp_path):
    model = tmp_path / "model.zarr"
    command = partial(Elor, "fit", job.data, model, *QUICK, "--resume")
    first = command(before=partial(die_after_tasks, "pass 1", 2)).is_killed()
    assert "has no checkpoint" in first.stderr
    assert recalled(command(before=partial(die_at, "pass 2")).is_killed()) == ["labels"]
    third = command(before=partial(die_after_tasks, "pass 3", 1)).is_killed()
    assert recalled(third) == ["labels", "pass 1"]
    fourth = command(before=partial(die_on_rename, "model.zarr", 1)).is_killed()
    assert recalled(fourth) == ["labels", "pass 1", "pass 2"]
    assert not model.exists()

    fitted = fit(
        job.data,
        model,
        ELOR(fusion="product"),
        holdout=0.2,
        resume=True,
        _job=Job(stages := Stages()),
    )
    assert stages.computed == []
    assert fitted.n_passes_ == load(job.model).n_passes_
    assert_same_store(model, job.model)
    assert names_in(tmp_path) == ["model.zarr"]

    before = contents(model)
    assert "is already finished" in command().succeeds().stderr
    assert contents(model) == before
    assert "has changed since: C." in command("-C", "2").refusal()


def test_a_killed_prediction_writes_only_the_chunks_that_it_lacks(job, tmp_path):
    out = tmp_path / "predictions.zarr"
    command = partial(Elor, "predict", job.model, job.data, out, "--resume")
    command(before=partial(die_after_tasks, "predict", 1)).is_killed()
    second = command(before=partial(die_after_tasks, "predict", 2)).is_killed()
    assert "1 of 4 chunks were finished" in second.stderr
    assert not out.exists()
    (draft,) = tmp_path.glob("*.partial-*/store")
    cut, *whole = sorted(draft.glob("proba/c/*/0"))
    cut.write_bytes(cut.read_bytes()[:-5])  # as after a power cut
    (cut.parent / "0.0123.partial").write_bytes(b"half")
    written = {path.relative_to(draft): path.stat().st_mtime_ns for path in whole}

    counts = predict(job.model, job.data, out, resume=True)
    assert_same_store(out, job.predictions)
    assert len(written) == 2
    assert {name: (out / name).stat().st_mtime_ns for name in written} == written
    assert list(counts.values()) == np.bincount(zarr.open_array(out / "level_index")[:]).tolist()
    assert not list(tmp_path.rglob("*partial*"))
    assert predict(job.model, job.data, out, resume=True) == counts


@pytest.fixture
def foreign(tmp_path, small_sample):
    """Somebody else's store, in format 2, on which a fit takes several passes."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 2))
    group = zarr.open_group(tmp_path / "data.zarr", mode="w", zarr_format=2)
    group.create_array("X", data=X, chunks=(1000, 1), compressors=None)
    group.create_array("y", data=np.digitize(X[:, 0] + rng.logistic(size=len(X)), [-1, 1]))
    return tmp_path / "data.zarr"


@pytest.mark.parametrize("large", [False, True])
def test_one_changed_value_of_x_is_noticed(foreign, tmp_path, monkeypatch, large):
    if large:
        monkeypatch.setattr("elor_dask.store.digests._READ_WHOLE", 0)
    model = tmp_path / "model.zarr"
    stop_at("pass 3", fit, foreign, model, OrdinalLogistic())
    stop_at("pass 3", fit, foreign, model, OrdinalLogistic(), resume=True)
    before = (chunk := foreign / "X" / "7.1").stat()
    zarr.open_array(foreign / "X", mode="r+")[7500, 1] += 1
    os.utime(chunk, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert chunk.stat().st_size == before.st_size
    with pytest.raises(ElorError, match=r"changed since its checkpoint: the data\."):
        fit(foreign, model, OrdinalLogistic(), resume=True)


def test_changed_settings_are_named_and_the_checkpoint_survives(foreign, tmp_path):
    model = tmp_path / "model.zarr"
    stop_at("pass 3", fit, foreign, model, OrdinalLogistic())
    with pytest.raises(ElorError, match=r"checkpoint: C, link, holdout\."):
        fit(foreign, model, OrdinalLogistic(C=2, link="probit"), holdout=0.1, resume=True)
    with pytest.warns(ElorWarning, match="--resume would continue"):
        stop_at("pass 2", fit, foreign, model, OrdinalLogistic())  # --resume was forgotten
    fit(foreign, model, OrdinalLogistic(), resume=True, _job=Job(stages := Stages()))
    assert stages.recalled[-1] == "pass 2" and stages.computed[0] == "pass 3"
    assert names_in(tmp_path) == ["data.zarr", "model.zarr"]


def test_a_damaged_checkpoint_is_computed_again(foreign, tmp_path):
    fit(foreign, tmp_path / "expected.zarr", OrdinalLogistic())
    stop_at("pass 3", fit, foreign, tmp_path / "model.zarr", OrdinalLogistic())
    survey = max(tmp_path.glob("*/stages/*"), key=lambda path: path.stat().st_size)
    content = bytearray(survey.read_bytes())
    content[len(content) // 2] ^= 1
    survey.write_bytes(content)
    with pytest.warns(ElorWarning, match="'pass 1' is damaged"):
        fit(foreign, tmp_path / "model.zarr", OrdinalLogistic(), resume=True)
    assert_same_store(tmp_path / "model.zarr", tmp_path / "expected.zarr")


def test_data_that_change_during_a_fit_give_no_model(foreign, tmp_path):
    lose_a_chunk = At("pass 2", (foreign / "X" / "3.0").unlink)
    with pytest.raises(ElorError, match="changed while it was being read"):
        fit(foreign, tmp_path / "model.zarr", OrdinalLogistic(), _job=Job(lose_a_chunk))
    assert names_in(tmp_path) == ["data.zarr"]


@pytest.mark.parametrize(
    "estimator",
    [
        ELOR(),
        OrdinalLogistic(solver="incremental"),
        OrdinalLogistic(cov_type="cluster"),
        OrdinalSVM(kernel="rbf", n_components=10),
        OrdinalDiscriminant(kernel="rbf", n_components=10),
    ],
    ids=repr,
)
def test_every_stage_of_a_fit_can_be_replayed(foreign, tmp_path, estimator, recwarn):
    if estimator.get_params().get("cov_type") == "cluster":
        zarr.open_group(foreign).create_array("group", data=np.arange(8000) // 20)
    fit(foreign, tmp_path / "expected.zarr", estimator, _job=Job(undisturbed := Stages()))
    *earlier, last = undisturbed.computed
    stop_at(last, fit, foreign, tmp_path / "model.zarr", estimator)
    fit(foreign, tmp_path / "model.zarr", estimator, resume=True, _job=Job(stages := Stages()))
    assert (stages.recalled, stages.computed) == (earlier, [last])
    assert_same_store(tmp_path / "model.zarr", tmp_path / "expected.zarr")
    assert not [warning for warning in recwarn if "checkpoint" in str(warning.message)]


def test_a_search_resumes_only_with_its_grid(foreign, tmp_path):
    search = partial(tune, foreign, estimator=OrdinalLogistic(), grid={"C": [1e-3, 1]}, folds=2)
    expected = search(tmp_path / "expected.zarr", _job=Job(undisturbed := Stages()))
    model = tmp_path / "model.zarr"
    stop_at(undisturbed.computed[-1], search, model)
    with pytest.raises(ElorError, match=r"checkpoint: grid\."):
        search(model, grid={"C": [1e-3, 2]}, resume=True)
    resumed = search(model, resume=True, _job=Job(stages := Stages()))
    assert stages.recalled and stages.recalled + stages.computed == undisturbed.computed
    assert stages.computed[0] == undisturbed.computed[-1]
    pd.testing.assert_frame_equal(resumed.candidates_, expected.candidates_)
    assert_same_store(model, tmp_path / "expected.zarr")
    assert search(model, resume=True).C == expected.C


def test_an_input_inside_the_output_is_not_overwritten(small_job, tmp_path):
    model = shutil.copytree(small_job.model, tmp_path / "model.zarr")
    out = shutil.copytree(small_job.predictions, tmp_path / "out.zarr")
    data = shutil.copytree(small_job.data, model / "data.zarr")
    inner_model = shutil.copytree(small_job.model, out / "model.zarr")
    (table := model / "rows.csv").write_text("x,y\n1,0\n2,1\n")
    before = contents(tmp_path)
    for call in (
        partial(fit, data, model),
        partial(fit, table, model, target="y"),
        partial(tune, data, model),
        partial(predict, inner_model, data, out),
    ):
        with pytest.raises(ElorError, match="is inside the output"):
            call(overwrite=True)
    assert contents(tmp_path) == before


def test_a_table_is_not_read_twice_and_an_edit_is_noticed(foreign, tmp_path):
    group, table, model = zarr.open_group(foreign), tmp_path / "rows.csv", tmp_path / "model.zarr"
    pd.DataFrame(group["X"][:], columns=["a", "b"]).assign(y=group["y"][:]).to_csv(
        table, index=False
    )
    fit_table = partial(fit, table, estimator=OrdinalLogistic(), target="y")
    fit_table(tmp_path / "expected.zarr")
    stop_at("pass 2", fit_table, model)
    text = table.read_text()
    table.write_text(text.replace("0.1", "0.2", 1))
    with pytest.raises(ElorError, match=r"checkpoint: the data\."):
        fit_table(model, resume=True)
    table.write_text(text)
    with pytest.raises(ElorError, match=r"checkpoint: the table option drop\."):
        fit_table(model, resume=True, drop=["b"])
    fit_table(model, resume=True, _job=Job(stages := Stages()))
    assert stages.computed[0] == "pass 2"
    assert_same_store(model, tmp_path / "expected.zarr")


def test_a_prediction_resumes_only_with_its_model_and_options(small_job, tmp_path):
    model, out = shutil.copytree(small_job.model, tmp_path / "model.zarr"), tmp_path / "out.zarr"
    dying = partial(die_on_rename, "out.zarr", 1)
    Elor("predict", model, small_job.data, out, before=dying).is_killed()
    with pytest.raises(ElorError, match=r"checkpoint: members\."):
        predict(model, small_job.data, out, members=True, resume=True)
    fit(small_job.data, model, ELOR(fusion="mean"), overwrite=True)
    with pytest.raises(ElorError, match=r"checkpoint: the model\."):
        predict(model, small_job.data, out, resume=True)
    predict(small_job.model, small_job.data, out, resume=True, _job=Job(stages := Stages()))
    assert "predict" not in stages.computed
    assert_same_store(out, small_job.predictions)


def test_a_prediction_to_a_table_resumes(small_job, tmp_path):
    out = tmp_path / "scores.csv"
    dying = partial(die_on_rename, "scores.csv", 1)
    Elor("predict", small_job.model, small_job.data, out, before=dying).is_killed()
    predict(small_job.model, small_job.data, out, resume=True, _job=Job(stages := Stages()))
    assert "predict" not in stages.computed
    written = pd.read_csv(out).filter(like="proba_").to_numpy(np.float32)
    np.testing.assert_array_equal(written, zarr.open_array(small_job.predictions / "proba")[:])
    assert names_in(tmp_path) == ["scores.csv"]


def test_a_table_fit_shows_what_was_read_and_keeps_the_weight_type(tmp_path):
    rng, table = np.random.default_rng(0), tmp_path / "rows.csv"
    columns = {"x": rng.normal(size=60), "w": rng.uniform(1, 9, 60), "y": np.arange(60) % 3}
    pd.DataFrame(columns).to_csv(table, index=False)
    command = Elor("fit", table, tmp_path / "a.zarr", "--target", "y", "--single").succeeds()
    assert "Read 60 rows" in command.stderr

    summaries, listener = [], Listener()
    listener.ingested = summaries.append
    estimator = OrdinalLogistic(weight_type="sampling")
    fit(table, tmp_path / "b.zarr", estimator, target="y", weight="w", _job=Job(listener))
    assert "sampling" in repr(summaries)
