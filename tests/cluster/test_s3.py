"""Stores on a real S3-compatible server, which the workers read and write themselves."""

import subprocess
from functools import partial
from urllib.request import ProxyHandler, build_opener

import pandas as pd
import pytest
import zarr

from elor_dask.execution.progress import Listener
from elor_dask.store import locks
from tests.cluster.support import (
    BLOCK,
    QUICK,
    ROWS,
    Elor,
    assert_same_store,
    die,
    die_after_tasks,
    die_at,
    environment,
    free_port,
    pause_at,
    program,
    server,
    slow,
    wait_until,
)

KEY, SECRET = "test-key", "test-secret"


def with_brief_locks(before):
    """A killed run's lock must lapse before the next run can start."""
    locks.RENEW_SECONDS, locks.LAPSE_SECONDS = 0.2, 2
    return before()


class Bucket:
    def __init__(self, endpoint):
        s3fs = pytest.importorskip("s3fs")
        self.options = {"endpoint_url": endpoint, "key": KEY, "secret": SECRET}
        self.fs = s3fs.S3FileSystem(**self.options, use_listings_cache=False)
        self.env = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }

    def elor(self, *arguments, env=None, before=Listener):
        return Elor(
            *arguments, env=self.env | (env or {}), before=partial(with_brief_locks, before)
        )

    def assert_same(self, url, expected):
        assert_same_store(url, expected, storage_options=self.options)

    def names_in(self, folder):
        return sorted({name.split("/")[2] for name in self.fs.find(folder)})


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    address, folder = f"127.0.0.1:{free_port()}", tmp_path_factory.mktemp("s3")
    env = environment(
        MINIO_ROOT_USER=KEY, MINIO_ROOT_PASSWORD=SECRET, MINIO_BROWSER="off", MINIO_UPDATE="off"
    )
    command = program("minio"), "server", folder / "data", "--certs-dir", folder / "certificates"

    def is_ready():
        try:
            return build_opener(ProxyHandler({})).open(f"http://{address}/minio/health/cluster")
        except OSError:
            return None

    with server(*command, "--address", address, env=env, stdout=subprocess.DEVNULL):
        wait_until(is_ready)
        bucket = Bucket(f"http://{address}")
        bucket.fs.mkdir("elor")
        yield bucket


@slow
def test_the_main_job_runs_and_resumes_on_s3(s3, job):
    data, model, out = (f"s3://elor/main/{name}.zarr" for name in ("data", "model", "out"))
    s3.elor("synth", data, "--rows", ROWS, "--features", 2, "--levels", 3).succeeds()
    s3.elor("fit", data, model, *QUICK, before=partial(die_at, "pass 2")).is_killed()
    resumed = s3.elor("fit", data, model, *QUICK, "--resume", "--workers", 1).succeeds()
    assert "pass 1: from the checkpoint" in resumed.stderr
    s3.assert_same(model, job.model)

    s3.elor("predict", model, data, out, before=partial(die_after_tasks, "predict", 2)).is_killed()
    resumed = s3.elor("predict", model, data, out, "--resume", "--workers", 1).succeeds()
    assert "2 of 4 chunks were finished" in resumed.stderr
    s3.assert_same(out, job.predictions)
    assert s3.names_in("elor/main") == ["data.zarr", "model.zarr", "out.zarr"]

    s3.fs.rm("elor/main/data.zarr/X/c/1/0")
    assert (
        f"Rows {BLOCK:,} to {2 * BLOCK - 1:,} of the array 'X'"
        in s3.elor("evaluate", model, data).refusal()
    )


def die_while_copying_to(folder):
    from s3fs import S3FileSystem

    copy = S3FileSystem._cp_file

    async def copy_and_die(self, source, target, **options):
        await copy(self, source, target, **options)
        if folder in target:
            die()

    S3FileSystem._cp_file = copy_and_die
    return Listener()


def test_a_replacement_cut_short_never_shows_a_mixture(s3, small_job):
    model = "s3://elor/replace/model.zarr"
    s3.elor("fit", small_job.data, model, *QUICK).succeeds()
    other, dying = (
        ("fit", small_job.data, model, "--single"),
        partial(die_while_copying_to, "model.zarr/"),
    )
    s3.elor(*other, "--overwrite", before=dying).is_killed()
    assert "never finished" in s3.elor("show", model).refusal()
    assert "already exists" in s3.elor(*other).refusal()
    s3.assert_same(model, small_job.model)

    s3.elor(*other, "--overwrite", "--resume").succeeds()
    group = zarr.open_group(model, mode="r", storage_options=s3.options)
    assert group["member"][:].tolist() == ["all"] and "fusion_weights" not in group
    assert s3.names_in("elor/replace") == ["model.zarr"]


def test_a_second_run_at_one_output_is_refused(s3, small_job, tmp_path):
    command, gate = ("fit", small_job.data, "s3://elor/twice/model.zarr"), tmp_path / "gate"
    first = s3.elor(*command, *QUICK, before=partial(pause_at, "pass 1", gate))
    wait_until(gate.exists)
    second = s3.elor(*command, "--overwrite").wait()
    gate.unlink()
    first.succeeds()
    assert f"Another run is writing {command[2]} (process {first.pid} on" in second.refusal()
    s3.assert_same(command[2], small_job.model)


def test_wrong_keys_and_a_missing_bucket_are_explained(s3, small_job, tmp_path):
    wrong = {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert "credentials" in s3.elor("show", "s3://elor/model.zarr", env=wrong).refusal()
    refusal = s3.elor("fit", "s3://elor/data.zarr", tmp_path / "new.zarr", env=wrong).refusal()
    assert "Cannot reach s3://elor/data.zarr: " in refusal and ". Check the credentials" in refusal
    assert ".." not in refusal
    assert "bucket" in s3.elor("fit", small_job.data, "s3://absent/model.zarr").refusal()
    assert "whole bucket" in s3.elor("synth", "s3://absent").refusal()


@slow
def test_a_path_is_never_taken_for_a_pattern(s3, tmp_path):
    (table := tmp_path / "t.csv").write_text("a,y\n" + "1,0\n2,1\n3,0\n4,1\n" * 5)
    folder, bystander = "s3://elor/odd/r[1]*?", "elor/odd/r1xy/m.zarr/coef/c/0/0"
    s3.fs.pipe_file(bystander, b"kept")
    for options in (["--fusion", "mean"], ["--single", "--overwrite"]):
        s3.elor("fit", table, f"{folder}/m.zarr", "--target", "y", *options).succeeds()
    s3.elor("predict", f"{folder}/m.zarr", table, f"{folder}/out.csv").succeeds()
    s3.elor("ingest", table, f"{folder}/d.zarr", "--target", "y").succeeds()
    names = [name.split("/")[3:] for name in s3.fs.find(folder)]
    assert {name[0] for name in names} == {"d.zarr", "m.zarr", "out.csv"}
    assert not {"spool", "fusion_weights"} & {part for name in names for part in name}
    assert s3.fs.cat_file(bystander) == b"kept"


@slow
def test_workers_write_a_folder_that_is_never_seen_in_part(s3, tmp_path):
    keys = ["a/b", "..", "r[1]*?", "50%"] * 5
    frame = pd.DataFrame({"a": range(20), "y": [0, 1] * 10, "key": keys})
    frame.to_csv(table := tmp_path / "t.csv", index=False)
    Elor("fit", table, model := tmp_path / "m", "--target", "y", "--drop", "key").succeeds()
    out = "s3://elor/folder/out"
    command = partial(s3.elor, "predict", model, table, out)
    read = partial(pd.read_parquet, out.removeprefix("s3://"), filesystem=s3.fs)
    command("--partition-by", "key", "--workers", 1).succeeds()
    assert read().sort_values("row")["key"].tolist() == keys

    command("--folder", "--overwrite", before=partial(die_while_copying_to, "/out/")).is_killed()
    with pytest.raises(ValueError, match="UNFINISHED"):
        read()
    assert "already exists" in command("--folder").refusal()
    assert read().sort_values("row")["key"].tolist() == keys
    command("--folder", "--overwrite", "--resume").succeeds()
    assert len(s3.fs.find("elor/folder")) == 2 and read()["row"].tolist() == list(range(20))
