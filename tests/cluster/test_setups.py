"""The set-ups in cluster/."""

import os
import runpy
import socket
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import dask
import jsonschema
import psutil
import pytest
import yaml
from click.testing import CliRunner
from distributed import Client

from elor_dask import __version__
from tests.cluster.support import (
    CLUSTER,
    PATIENCE,
    ROOT,
    assert_same_store,
    environment,
    free_port,
    isolated,
    program,
    server,
    slow,
    wait_until,
)
from tests.helpers import refusal

HERE = Path(__file__).parent
# Inside, the only network is a loopback of its own, and no process outlives the command.
ALONE = "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"


def run_main_job(launcher, job, folder, **variables):
    command = *launcher, CLUSTER / "job.sh", job.data, folder, "--fusion", "product"
    env, log = environment(**variables), folder / "output.txt"
    env["PATH"] += ":/usr/sbin"
    with (
        log.open("w") as file,
        server(*command, env=env, cwd=folder, stdout=file, stderr=file) as process,
    ):
        status = process.wait(3 * PATIENCE)
    assert status == 0, log.read_text()
    assert log.read_text().count("Dashboard: ") == 3  # so each command joined the cluster
    assert_same_store(folder / "predictions.zarr", job.predictions)


@slow
def test_the_main_job_on_a_laptop(small_job, tmp_path):
    ports = {"PORT": str(free_port()), "DASHBOARD": "127.0.0.1:0"}
    run_main_job([CLUSTER / "laptop.sh"], small_job, tmp_path, WORKERS="2", **ports)


@slow
def test_the_main_job_over_ssh(small_job, tmp_path):
    pytest.importorskip("asyncssh")
    program("sshd"), program("ip")
    launcher = sys.executable, CLUSTER / "ssh.py", "--host", "127.0.0.1", "--workers", 1, "--"
    run_main_job([*isolated(*ALONE), HERE / "with-sshd", tmp_path, *launcher], small_job, tmp_path)
    assert (tmp_path / "sshd.log").read_text().count("Accepted publickey") == 2


@slow
def test_the_main_job_through_slurm(job, tmp_path, tmp_path_factory):
    pytest.importorskip("dask_jobqueue")
    for name in ("slurmctld", "slurmd", "sbatch", "munged", "ip"):
        program(name)
    slurm = tmp_path_factory.mktemp("slurm")  # a short path, since it holds sockets
    size = "--jobs", 2, "--cores", 1, "--memory", "1GB", "--interface", "lo"
    launcher = sys.executable, CLUSTER / "slurm.py", *size, "--"
    run_main_job([*isolated(*ALONE), HERE / "with-slurm", slurm, *launcher], job, tmp_path)
    assert (slurm / "jobs.log").read_text().count("Name=elor") == 2


@slow
@pytest.mark.parametrize(
    ("launcher", "stop", "status"),
    [
        ((), os.kill, 143),
        ((), os.killpg, 143),
        ((), os.killpg, 130),
        ((CLUSTER / "laptop.sh",), os.kill, 143),
        ((CLUSTER / "laptop.sh",), os.killpg, 130),
    ],
)
def test_the_scripts_pass_on_a_request_to_stop(job, tmp_path, launcher, stop, status):
    log = tmp_path / "output.txt"
    env = environment(PORT=str(free_port()), DASHBOARD="127.0.0.1:0", WORKERS="1")
    command = *launcher, CLUSTER / "job.sh", job.data, tmp_path
    with log.open("w") as file, server(*command, env=env, stderr=file) as process:
        wait_until(lambda: list(tmp_path.glob("*.partial-*/stages/*")))
        family = psutil.Process(process.pid).children(recursive=True)
        stop(process.pid, status - 128)
        assert process.wait(PATIENCE) == status
        assert not [member for member in family if _is_elor(member)]
    assert "Stopped. The work so far is kept" in log.read_text()
    assert not (tmp_path / "model.zarr").exists() and not list(tmp_path.glob("*lock*"))


def _is_elor(process):
    return process.is_running() and process.name() == "elor"


@slow
def test_workers_are_as_many_as_the_cores_that_they_may_use():
    address = f"tcp://127.0.0.1:{free_port()}"
    one_core = program("taskset"), "--cpu-list", min(os.sched_getaffinity(0))
    with (
        server(CLUSTER / "scheduler.sh", address, env=environment(DASHBOARD="127.0.0.1:0")),
        server(*one_core, CLUSTER / "worker.sh", address, "--host", "127.0.0.1") as nanny,
        Client(address, timeout=PATIENCE, set_as_default=False) as client,
    ):
        client.wait_for_workers(1, PATIENCE)
        children = psutil.Process(nanny.pid).children()
        assert sum("spawn_main" in " ".join(child.cmdline()) for child in children) == 1
    code = (
        "from elor_dask.execution.cluster import local_cluster\n"
        "with local_cluster(dashboard='0') as client: print(len(client.nthreads()))"
    )
    assert subprocess.check_output([*map(str, one_core), sys.executable, "-c", code]) == b"1\n"


def test_a_laptop_cluster_never_joins_whoever_has_its_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        command = [CLUSTER / "laptop.sh", "touch", tmp_path / "ran"]
        env = environment(PORT=str(port), DASHBOARD="127.0.0.1:0")
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1 and f"Port {port} is in use" in result.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("script", "library", "options"),
    [("ssh.py", "asyncssh", "--host 127.0.0.1"), ("slurm.py", "dask_jobqueue", "--interface lo")],
)
def test_a_mistyped_command_is_refused_before_a_cluster_starts(
    script, library, options, monkeypatch
):
    pytest.importorskip(library)
    monkeypatch.syspath_prepend(CLUSTER)
    main = runpy.run_path(str(CLUSTER / script))["main"]
    result = CliRunner().invoke(main, [*options.split(), "--", "cluster/jbo.sh"])
    assert result.exit_code == 2 and "Cannot run cluster/jbo.sh" in result.stderr


def test_a_launcher_reports_a_killed_command_as_a_shell_does():
    code = "import launch; print(launch.run_on('', ['sh', '-c', 'kill -KILL $$']))"
    assert subprocess.check_output([sys.executable, "-B", "-c", code], cwd=CLUSTER) == b"137\n"


@pytest.mark.parametrize("setting", ["soon", "10 parsecs", "", -1, None])
def test_a_bad_wait_is_refused_by_name(setting):
    address = f"tcp://127.0.0.1:{free_port()}"
    with dask.config.set({"elor.wait": setting}):
        message = refusal("synth", "unused.zarr", "--scheduler", address)
    assert message.startswith("Error: The setting elor.wait (DASK_ELOR__WAIT) must be a time")


def strict(schema):
    """The schema, refusing the unknown keys that Kubernetes would silently drop."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {key: strict(part) for key, part in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    if "items" in schema:
        schema["items"] = strict(schema["items"])
    return schema


@pytest.fixture(scope="module")
def cluster_schema():
    try:
        files = distribution("dask-kubernetes").files
    except PackageNotFoundError:
        pytest.skip("dask-kubernetes is not installed; .ci/install-services installs it")
    (file,) = (file for file in files if file.match("crds/daskcluster.yaml"))
    definition = yaml.load(file.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    (version,) = definition["versions"]
    schema = version["schema"]["openAPIV3Schema"]
    schema["properties"] |= {
        "apiVersion": {"enum": [f"{definition['group']}/{version['name']}"]},
        "kind": {"enum": [definition["names"]["kind"]]},
        "metadata": {"properties": {"name": {"type": "string"}}},
    }
    return strict(schema)


def manifest(name):
    return yaml.safe_load((CLUSTER / "kubernetes" / name).read_text())


def test_the_kubernetes_manifests_follow_the_operators_schema(cluster_schema):
    validate = jsonschema.Draft4Validator(cluster_schema).validate
    validate(cluster := manifest("cluster.yaml"))
    # The job's pod is held to the schema that the operator has for a worker's.
    pod = cluster["spec"]["worker"]["spec"] = manifest("job.yaml")["spec"]["template"]["spec"]
    validate(cluster)
    pod["containers"][0]["resourses"] = {}
    with pytest.raises(jsonschema.ValidationError, match="resourses"):
        validate(cluster)


def test_the_image_is_made_of_files_that_exist_and_named_for_this_release():
    lines = (CLUSTER / "kubernetes/Dockerfile").read_text().splitlines()
    copied = [name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]]
    assert "elor_dask" in copied and all((ROOT / name).exists() for name in copied)
    spec = manifest("cluster.yaml")["spec"]
    pods = spec["worker"], spec["scheduler"], manifest("job.yaml")["spec"]["template"]
    assert {pod["spec"]["containers"][0]["image"] for pod in pods} == {f"elor-dask:{__version__}"}
