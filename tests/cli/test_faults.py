"""Interrupts, closed pipes, full disks and faulty engines: no traceback, hang, stray process or damaged file."""

import os
import pty
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from command import COMMAND, EXAMPLES, Done, raceproof

SCALE = str(EXAMPLES / "scale.cu")
# The command, with an engine that does what each kernel's name says.
FAULTY = """
import os, signal, sys, time
import raceproof.checker.verdict
from raceproof.cli import main
from raceproof.results import KernelResult

def check_kernel(kernel, launch, rules):
    if kernel.name == "hangs":
        print("hanging", os.getpid(), file=sys.stderr, flush=True)
        time.sleep(600)
    if kernel.name == "slow":
        time.sleep(1.5)
    if kernel.name == "dies" or launch.block[0] == 13:
        os.kill(os.getpid(), signal.SIGKILL)
    if kernel.name == "raises":
        print("stray output")
        raise ZeroDivisionError("oops")
    return KernelResult(kernel.name, kernel.location, "race-free")

raceproof.checker.verdict.check_kernel = check_kernel
main()
"""


@pytest.fixture
def faulty(tmp_path):
    def command(*names, host=""):
        kernels = "".join(f"__global__ void {name}(int *a) {{ a[threadIdx.x] = 1; }}\n" for name in names)
        (tmp_path / "k.cu").write_text(kernels + host)
        return [sys.executable, "-c", FAULTY, "check", str(tmp_path / "k.cu")]

    return command


def finished(command):
    done = subprocess.run([*command, "--format", "json"], capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr
    return Done(done.returncode, done.stdout, done.stderr)


def test_a_fault_in_one_kernel_leaves_the_others_whole(faulty):
    done = finished([*faulty("hangs", "dies", "raises", "fine"), "--timeout", "0.1"])
    assert done.verdicts == {"hangs": "unknown", "dies": "unknown", "raises": "unknown", "fine": "race-free"}
    reasons = [kernel["reason"] for kernel in done.json["kernels"]]
    assert "k.cu:1: timeout" in reasons[0]
    assert "k.cu:2: the worker process ended" in reasons[1]
    assert "ZeroDivisionError: oops" in reasons[2]
    assert done.code == 3


def test_a_fault_under_one_launch_leaves_the_other_whole(faulty):
    done = finished(
        faulty("fine", host="void f(int *a) { fine<<<1, 13>>>(a); }\nvoid g(int *a) { fine<<<1, 32>>>(a); }")
    )
    assert [kernel["verdict"] for kernel in done.json["kernels"]] == ["unknown", "race-free"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_everything_quietly(faulty, tmp_path, number):
    (tmp_path / "report.txt").write_text("as it was")
    (tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [*faulty("hangs"), "--output", tmp_path / "report.txt"],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path / "scratch")},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        worker = int(process.stderr.readline().split()[1])
        process.send_signal(number)
        summary = process.stderr.read()
        assert (process.wait(), summary.count("\n")) == (-number, number == signal.SIGINT)
    assert not psutil.pid_exists(worker)
    report = (tmp_path / "report.txt").read_text()
    assert "the command was interrupted" in report if number == signal.SIGINT else report == "as it was"
    assert not list((tmp_path / "scratch").iterdir())


def test_at_the_time_limit_the_rest_is_unknown(faulty, tmp_path):
    (tmp_path / "later.cu").write_text("__global__ void unreached() {}")
    limited = [*faulty("fine", "hangs", "waits"), tmp_path / "later.cu", "--jobs", "1", "--time-limit", "8"]
    done = finished([*limited, "--write-baseline", tmp_path / "known.json"])
    reasons = {kernel["name"]: kernel["reason"] for kernel in done.json["kernels"]}
    assert all("the time limit of 8 s" in reasons[name] for name in ("hangs", "waits"))
    assert [kernel["verdict"] for kernel in done.json["kernels"]] == ["race-free", "unknown", "unknown", "unknown"]
    assert not (tmp_path / "known.json").exists()


def test_a_closed_pipe_is_no_error_message():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "check", SCALE], stdout=writing, stderr=subprocess.PIPE, timeout=120)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_full_disk_is_reported():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "check", SCALE], stdout=full, stderr=subprocess.PIPE, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (2, "error: cannot write the report: No space left on device\n")


def test_a_write_that_fails_midway_leaves_the_old_file(tmp_path):
    (tmp_path / "report.json").write_text("as it was")
    done = subprocess.run(
        [*COMMAND, "check", "gone.cu", "--format", "sarif", "--output", "report.json"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (done.returncode, "cannot write report.json" in done.stderr) == (2, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"report.json": "as it was"}


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").write_text("")
    done = raceproof("check", SCALE, env={"RACEPROOF_CACHE_DIR": str(tmp_path / "file"), "RACEPROOF_NO_CACHE": ""})
    assert (done.code, done.err) == (0, "")


def test_a_terminal_gets_a_progress_bar_and_colour(faulty):
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    with subprocess.Popen(faulty("slow"), stdout=theirs, stderr=theirs, env=environment), open(ours, "rb", 0) as screen:
        os.close(theirs)
        shown = b""
        while b"1 race-free" not in shown:
            shown += screen.read(4096)
    assert b"0%" in shown
    assert b"\x1b[32m\x1b[1mrace-free" in shown
    assert shown.rindex(b"\x1b[?25h") < shown.index(b"k.cu:1")  # the cursor is back before the report
