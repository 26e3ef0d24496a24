"""The whole job, with the scheduler, each worker, the client and S3 on hosts of their own."""

import pickle
import re
import sys
import time

import pandas as pd
import pytest

from tests.cluster.hosts import network
from tests.cluster.support import (
    BLOCK,
    CLUSTER,
    PATIENCE,
    assert_same_store,
    program,
    slow,
    wait_until,
)
from tests.helpers import elor, ordinal_data

# From the range that is set aside for examples.
ADDRESSES = {
    host: f"192.0.2.{number}"
    for number, host in enumerate(["s3", "scheduler", "client", "steady", "unlucky"], 1)
}
S3, SCHEDULER = f"{ADDRESSES['s3']}:9000", f"tcp://{ADDRESSES['scheduler']}:8786"
KEY, SECRET = "test-key", "test-secret"
VARIABLES = {
    "AWS_ENDPOINT_URL": f"http://{S3}",
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "MINIO_ROOT_USER": KEY,
    "MINIO_ROOT_PASSWORD": SECRET,
    "MINIO_BROWSER": "off",
    "MINIO_UPDATE": "off",
    "DASK_SCHEDULER_ADDRESS": SCHEDULER,
    "WORKERS": "1",
}
N_BLOCKS = 5
DELAY = 3  # milliseconds each way, of which wirefilter may round off up to 1
UPLOAD = """
import s3fs, sys
fs = s3fs.S3FileSystem(endpoint_url=sys.argv[1])
fs.mkdir("elor")
fs.pipe_file("elor/table.csv", sys.stdin.buffer.read())
"""
DOWNLOAD = """
import pickle, s3fs, sys
fs = s3fs.S3FileSystem(endpoint_url=sys.argv[1])
pickle.dump(fs.cat(fs.find("elor")), sys.stdout.buffer)
"""
RESULTS = ["data.zarr", "model.zarr", "predictions.zarr", "report.html"]
INGEST = "--target", "y"


def a_table():
    X, y = ordinal_data(N_BLOCKS * BLOCK - 1000, 2, 3)
    return pd.DataFrame({"a": X[:, 0].round(3), "b": X[:, 1].round(3), "y": y}).to_csv(index=False)


def on_this_machine(folder):
    """The job with no cluster, no network and no fault. Returns the scores as they are printed."""
    data, model, predictions, report = (folder / name for name in RESULTS)
    elor("ingest", folder / "table.csv", data, *INGEST)
    elor("fit", data, model, "--holdout", 0.2)
    elor("predict", model, data, predictions)
    elor("report", model, report, "--data", data)
    return elor("evaluate", model, data).stdout


def start_cluster(hosts, minio):
    hosts.start("s3", minio, "server", "data", "--address", S3)
    hosts.start("scheduler", CLUSTER / "scheduler.sh", SCHEDULER)
    for host in ("steady", "unlucky"):
        hosts.start(host, CLUSTER / "worker.sh", SCHEDULER, "--name", host, "--memory-limit", "1GB")


def cut_in_the_first_pass(hosts, job, block_bytes):
    """Cut a worker off when it holds one block, and is fetching the next."""
    wait_until(lambda: "fetched once" in hosts.log("client") or job.poll() is not None)
    enough, deadline = hosts.traffic("unlucky")[1] + 1.2 * block_bytes, time.monotonic() + PATIENCE
    while hosts.traffic("unlucky")[1] < enough:
        assert job.poll() is None and time.monotonic() < deadline, hosts.log("client")
        time.sleep(0.005)
    hosts.cut("unlucky")


def download(hosts, folder):
    files = hosts.run("client", sys.executable, "-c", DOWNLOAD, f"http://{S3}")
    for name, content in pickle.loads(files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / "elor"


@slow
def test_the_job_across_hosts_gives_the_local_answer_though_a_link_is_cut(tmp_path):
    pytest.importorskip("s3fs")
    minio, here = program("minio"), tmp_path / "here"
    data, model, _, report = (f"s3://elor/{name}" for name in RESULTS)
    with network(tmp_path, ADDRESSES, **VARIABLES) as hosts:
        start_cluster(hosts, minio)
        here.mkdir()
        (here / "table.csv").write_text(table := a_table())
        scores = on_this_machine(here)
        block_bytes = (here / "data.zarr/X/c/0/0").stat().st_size

        # No host sees another's files, or can write where another would look.
        hosts.run("client", "sh", "-c", '! ls data && ! touch "$0/file"', here)
        assert b"default" not in hosts.run("client", "ip", "route")
        wait_until(lambda: hosts.log("scheduler").count("Register worker") == 2)
        wait_until(lambda: "API: " in hosts.log("s3"))
        hosts.run("client", sys.executable, "-c", UPLOAD, f"http://{S3}", input=table.encode())
        for host in ("client", "steady", "unlucky"):
            before = hosts.round_trip(host, S3)
            hosts.cap(host, "400mbit")
            hosts.delay(host, DELAY)
            assert before < 2 * (DELAY - 1) < hosts.round_trip(host, S3)

        hosts.run("client", "elor", "ingest", "s3://elor/table.csv", data, *INGEST)
        hosts.cap("unlucky", "40mbit")  # which leaves time to cut it
        job = hosts.start("client", CLUSTER / "job.sh", data, "s3://elor")
        cut_in_the_first_pass(hosts, job, block_bytes)
        assert "pass 1: " not in hosts.log("client")
        assert job.wait(PATIENCE) == 0, hosts.log("client")
        assert re.search(r"Remove worker.*unlucky", hosts.log("scheduler"))

        before = hosts.traffic("s3")[0]
        hosts.run("client", "elor", "report", model, report, "--data", data)
        fetched = hosts.traffic("s3")[0] - before
        there = download(hosts, tmp_path)

    assert sorted(path.name for path in there.iterdir()) == [*RESULTS, "table.csv"]
    for name in RESULTS[:3]:
        assert_same_store(there / name, here / name)
    assert f"ssh -L 8787:127.0.0.1:8787 {ADDRESSES['scheduler']}" in hosts.log("client")
    assert scores in hosts.log("client")
    stored = sum(path.stat().st_size for path in here.glob("data.zarr/[Xy]/c/**/0"))
    assert stored < fetched < 1.5 * stored  # though a report makes several passes
    assert (there / "report.html").read_text() == (here / "report.html").read_text()
