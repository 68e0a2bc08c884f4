"""A real Dask scheduler and workers, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from command import COMMAND, EXAMPLES, raceproof
from raceproof.core.errors import InputError
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.launch import Launch, Rules
from raceproof.pipeline import cluster
from raceproof.pipeline.tasks import Subject
from raceproof.project import Unit

# Loaded into a worker: the first kernel that it takes never ends, and a file says that it has one.
STALL = """
import pathlib, time
import raceproof.checker.verdict

def stall(*_):
    pathlib.Path("stalled").touch()
    time.sleep(600)

raceproof.checker.verdict.check_kernel = stall
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def start(tmp_path):
    """Starts each process in a folder of its own, where the user's relative paths name nothing."""
    processes = []

    def start(name, command):
        (tmp_path / name).mkdir(exist_ok=True)
        environment = os.environ | {"TMPDIR": str(tmp_path / name)}
        with (tmp_path / name / "log").open("w") as log:
            processes.append(subprocess.Popen(command, cwd=tmp_path / name, stdout=log, stderr=log, env=environment))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_a_cluster_gives_the_same_verdicts_though_a_worker_is_killed(tmp_path, start):
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address_file = tmp_path / "scheduler.json"
    dask = [sys.executable, "-m", "dask"]
    scheduler = start("scheduler", [*dask, "scheduler", *loopback, "--port", "0", "--scheduler-file", address_file])
    wait_for(lambda: address_file.exists() and address_file.read_text().endswith("}"))
    address = json.loads(address_file.read_text())["address"]
    worker = [*dask, "worker", address, *loopback, "--no-nanny", "--nthreads", "2"]
    (tmp_path / "stall.py").write_text(STALL)
    stalled = tmp_path / "doomed" / "stalled"
    doomed = start("doomed", [*worker, "--preload", tmp_path / "stall.py"])

    np.save(tmp_path / "target.npy", np.zeros(64, np.int32))
    for name in ("scale.cu", "scatter.cu", "sweep.cu"):
        (tmp_path / name).write_bytes((EXAMPLES / name).read_bytes())
    arguments = ["check", "scale.cu", "scatter.cu", "sweep.cu", "--arg", "target=target.npy", "--format", "json"]
    with subprocess.Popen(
        [*COMMAND, *arguments, "--scheduler", address], cwd=tmp_path, stdout=subprocess.PIPE
    ) as client:
        try:
            wait_for(lambda: stalled.exists() or client.poll() is not None)
            assert stalled.exists(), client.communicate()
            start("healthy", worker)
            doomed.kill()
            spread = json.loads(client.communicate(timeout=120)[0])
        finally:
            client.kill()
    local = raceproof(*arguments, cwd=tmp_path)
    assert {kernel["name"]: kernel["verdict"] for kernel in spread["kernels"]} == local.verdicts
    assert (client.returncode, local.verdicts["scale"], local.verdicts["sweep"]) == (1, "race-free", "race")

    # With the scheduler gone, what is left is unknown.
    stalled.unlink()
    start("doomed", [*worker, "--preload", tmp_path / "stall.py"])
    (tmp_path / "many.cu").write_text("".join(f"__global__ void k{number}() {{}}\n" for number in range(40)))
    wait_for(lambda: "Registered to" in (tmp_path / "doomed" / "log").read_text())
    command = [*COMMAND, "check", "many.cu", "--format", "json", "--scheduler", address]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as client:
        try:
            wait_for(lambda: stalled.exists() or client.poll() is not None)
            assert stalled.exists(), client.communicate()
            scheduler.kill()
            out, err = client.communicate(timeout=120)
        finally:
            client.kill()
    assert (client.returncode, len(json.loads(out)["kernels"]), err) == (3, 40, b"")


def test_a_scheduler_that_does_not_answer_is_an_error(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot reach the Dask scheduler"):
            cluster.Cluster(f"tcp://127.0.0.1:{unlistening.getsockname()[1]}", len, 1)


def describe(subject):
    jumps = [subject.kernel.blocks.index(target) for block in subject.kernel.blocks for target in block.successors]
    return jumps, subject.launch.arrays["a"].tolist()


def test_a_long_kernel_travels_whole_with_its_arrays(tmp_path):
    body = "".join(f"if (a[{number}]) a[{number + 1}] = 1;\n" for number in range(400))
    source = Source("long.cu", f"__global__ void k(int *a) {{ {body} }}".encode())
    module = compile_source(source, CompileOptions())
    np.save(tmp_path / "a.npy", np.arange(3, dtype=np.int32))
    launch = Launch(arrays={"a": Path(tmp_path / "a.npy")})
    subject = Subject(Unit(source), CompileOptions(), module.load(module.kernels[0]), launch, Rules())
    packed = cluster._pack(describe, subject)
    (tmp_path / "a.npy").unlink()
    here = describe(subject._replace(launch=Launch(arrays={"a": np.arange(3)})))
    assert cluster._unpack_and_run(packed) == here
