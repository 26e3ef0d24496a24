"""Damaged stores are never read as whole, and an output is replaced only by a whole one."""

import os
import re
import shutil
import subprocess
from functools import partial
from threading import Event, Thread

import numpy as np
import pytest
import zarr
from filelock import SoftFileLease

from elor_dask import ELOR, ElorError, ElorWarning, evaluate, fit, load, predict, synth
from elor_dask.execution.jobs import Job
from elor_dask.store import locks
from elor_dask.store.dataset import open_dataset
from tests.cluster.support import (
    BLOCK,
    QUICK,
    At,
    Elor,
    assert_same_store,
    contents,
    die_at,
    die_on_rename,
    names_in,
    pause_at,
    program,
    wait_until,
)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


def edit_header(store, **changes):
    group = zarr.open_group(store)
    group.attrs["elor"] = group.attrs["elor"] | changes


@pytest.fixture
def model(small_job, tmp_path):
    return shutil.copytree(small_job.model, tmp_path / "model.zarr")


@pytest.mark.parametrize("damage", [os.remove, truncate, flip_a_bit])
def test_a_damaged_chunk_is_named_by_its_array_and_rows(job, tmp_path, damage):
    data = shutil.copytree(job.data, tmp_path / "data.zarr")
    damage(data / "X/c/2/0")
    rows = f"Rows {2 * BLOCK:,} to {3 * BLOCK - 1:,} of the array 'X'"
    with pytest.raises(ElorError, match=rows):
        predict(job.model, data, tmp_path / "out.zarr")
    assert names_in(tmp_path) == ["data.zarr"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda store: os.remove(store / "coef/c/0/0"), "Rows 0 to 2 of the array 'coef'"),
        (lambda store: flip_a_bit(store / "coef/c/0/0"), "Rows 0 to 2 of the array 'coef'"),
        (lambda store: shutil.rmtree(store / "thresholds"), "no readable array 'thresholds'"),
        (lambda store: truncate(store / "coef/zarr.json"), "no readable array 'coef'"),
        (lambda store: truncate(store / "zarr.json"), "its metadata is damaged"),
        (partial(edit_header, complete=False), "was never finished"),
        (partial(edit_header, format_version=None), "is damaged"),
        (partial(edit_header, format_version=7, written_by="9.0"), "version 7, .* elor-dask 9.0"),
    ],
)
def test_a_model_that_is_not_whole_is_refused(model, damage, message):
    damage(model)
    with pytest.raises(ElorError, match=message):
        load(model)


@pytest.mark.parametrize(
    ("options", "lost", "message"),
    [
        ({"zarr_format": 2}, ["1.0", "4.0"], "2 of the 10 chunks of 'X'"),
        ({"shards": (20, 2)}, ["c/3/0"], "1 of the 5 shards of 'X'"),
    ],
)
def test_absent_chunks_in_a_foreign_store_are_counted(tmp_path, options, lost, message):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=options.get("zarr_format"))
    group.create_array("X", data=np.ones((100, 2)), chunks=(10, 2), shards=options.get("shards"))
    for name in lost:
        os.remove(tmp_path / "X" / name)
    with pytest.warns(ElorWarning, match=message):
        assert open_dataset(tmp_path).shape == (100, 2)


def test_only_our_own_output_is_replaced_and_only_when_asked(small_job, model, tmp_path):
    (papers := tmp_path / "papers").mkdir()
    (papers / "thesis.txt").write_text("years of work")
    zarr.open_group(tmp_path / "theirs.zarr").create_array("coef", data=np.ones(3))
    data = shutil.copytree(small_job.data, tmp_path / "data.zarr")
    annotated, newer = (shutil.copytree(model, tmp_path / name) for name in ("noted", "newer"))
    (annotated / "notes.txt").write_text("mine")
    edit_header(newer, format_version=7)
    before = contents(tmp_path)
    for target, message in [
        (papers, "not an elor store"),
        (papers / "thesis.txt", "not an elor store"),
        (papers / "thesis.txt" / "model.zarr", "Cannot write to"),
        (tmp_path / "theirs.zarr", "not an elor store"),
        (data, "is a dataset store"),
        (annotated, "also holds 'notes.txt'"),
        (newer, "format version 7"),
    ]:
        with pytest.raises(ElorError, match=message):
            fit(data, target, overwrite=True)
    assert "--overwrite" in Elor("fit", data, model).refusal()
    assert contents(tmp_path) == before

    fit(data, model, ELOR(fusion="mean"), overwrite=True)
    assert load(model).fusion == "mean"


def test_a_failed_run_leaves_the_earlier_output_and_nothing_else(small_job, model, tmp_path):
    data = shutil.copytree(small_job.data, tmp_path / "data.zarr")
    zarr.open_array(data / "X", mode="r+")[1999, 1] = np.inf
    before = contents(tmp_path)
    with pytest.raises(ElorError, match="'x1' at row 1,999"):
        fit(data, model, overwrite=True)
    assert contents(tmp_path) == before
    assert names_in(tmp_path) == ["data.zarr", "model.zarr"]


def test_an_output_that_a_killed_run_had_moved_aside_comes_back(small_job, model, tmp_path):
    before, dying = contents(model), partial(die_on_rename, "/store", 0)
    Elor("fit", small_job.data, model, "--single", "--overwrite", before=dying).is_killed()
    assert not model.exists()
    with pytest.warns(ElorWarning, match="checkpoint"), pytest.raises(ElorError, match="exists"):
        fit(small_job.data, model)
    assert contents(model) == before


def test_what_a_killed_run_left_is_cleared_by_the_next(tmp_path):
    Elor("synth", tmp_path / "data.zarr", before=partial(die_at, "synth")).is_killed()
    assert len(names_in(tmp_path)) == 2
    synth(tmp_path / "data.zarr", rows=10)
    assert names_in(tmp_path) == ["data.zarr"]


def test_a_second_run_at_one_output_is_refused(small_job, tmp_path):
    model, gate = tmp_path / "model.zarr", tmp_path / "gate"
    first = Elor("fit", small_job.data, model, *QUICK, before=partial(pause_at, "pass 1", gate))
    wait_until(gate.exists)
    for options in ({}, {"overwrite": True}, {"resume": True}):
        with pytest.raises(ElorError, match=f"Another run is writing .*process {first.pid}"):
            fit(small_job.data, model, ELOR(fusion="mean"), **options)
    gate.unlink()
    first.succeeds()
    assert_same_store(model, small_job.model)
    assert names_in(tmp_path) == ["model.zarr"]


def lock_of_another_host(path):
    """As filelock writes one, for a process that this machine cannot look up."""
    with SoftFileLease(own := path.with_name("own"), lease_duration=locks.LAPSE_SECONDS):
        text = re.sub("host=.*", "host=node7", own.read_text())
    path.write_text(re.sub("pid=.*", "pid=1", text))


def test_a_run_on_another_host_holds_the_output_while_it_renews(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LAPSE_SECONDS", 1.5)
    lock, stopped = tmp_path / "data.zarr.elor-lock", Event()
    lock_of_another_host(lock)

    def renew():
        while not stopped.wait(0.05):
            os.utime(lock)

    (renewer := Thread(target=renew)).start()
    try:
        with pytest.raises(ElorError, match="process 1 on node7"):
            synth(tmp_path / "data.zarr", rows=10)
    finally:
        stopped.set()
        renewer.join()
    synth(tmp_path / "data.zarr", rows=10)
    assert names_in(tmp_path) == ["data.zarr"]


@pytest.mark.parametrize("content", ["", '{"id": "0", "host": "node7", "pid": 1}'])
def test_an_empty_lock_and_one_of_an_older_release_lapse(tmp_path, monkeypatch, content):
    monkeypatch.setattr(locks, "LAPSE_SECONDS", 1.1)
    (tmp_path / "data.zarr.elor-lock").write_text(content)
    synth(tmp_path / "data.zarr", rows=10)
    assert names_in(tmp_path) == ["data.zarr"]


def test_a_run_that_has_lost_its_lock_publishes_nothing(tmp_path):
    lock = tmp_path / "data.zarr.elor-lock"
    take_over = At("synth", lambda: (lock.unlink(), lock_of_another_host(lock)))
    with pytest.raises(ElorError, match="Another run has taken over"):
        synth(tmp_path / "data.zarr", rows=10, _job=Job(take_over))
    assert names_in(tmp_path) == [lock.name]


@pytest.fixture
def disk(tmp_path):
    """A real file system, and a function that sets its size."""
    mount = [program("mount"), "-t", "tmpfs", "tmpfs", tmp_path, "-o"]
    if subprocess.run([*mount, "size=1m"], capture_output=True).returncode:
        pytest.skip("this test mounts a small file system, which needs root on Linux")
    yield lambda size: subprocess.run([*mount, f"remount,size={size}"], check=True)
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_leaves_the_earlier_output_and_a_checkpoint(job, small_job, tmp_path, disk):
    out = shutil.copytree(small_job.predictions, tmp_path / "out.zarr")
    model = shutil.copytree(small_job.model, tmp_path / "model.zarr")
    before = contents(tmp_path)
    message = Elor("fit", job.data, model, "--overwrite").refusal()
    assert f"no space left to write {model}" in message
    room = sum(map(len, contents(job.predictions).values()))
    disk(room * 3 // 4)
    message = Elor("predict", job.model, job.data, out, "--overwrite").refusal()
    assert f"no space left to write {out}" in message and "--resume" in message
    with pytest.raises(OSError, match="No space"):
        (tmp_path / "filler").write_bytes(bytes(room))
    with pytest.raises(ElorError, match="no space left"):
        synth(tmp_path / "data.zarr", rows=10)
    assert contents(out) | contents(model) == before
    assert evaluate(model, small_job.data)["rows"] == "holdout"

    disk(3 * room)
    predict(job.model, job.data, out, overwrite=True, resume=True)
    assert_same_store(out, job.predictions)
