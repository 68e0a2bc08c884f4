import os
import signal
import subprocess
import sys
import tempfile
import time

import psutil
import pytest

from raceproof.core import progress
from raceproof.core.errors import InputError, UndecidedError
from raceproof.core.source import Location
from raceproof.pipeline.workers import GIB, Failure, Job, Workers, run_isolated


def has_ended(pid):
    try:
        deadline = time.monotonic() + 20
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.02)
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def raising(problem):
    def work():
        raise problem

    return work


def test_a_large_answer_arrives_whole():
    assert run_isolated(lambda: b"ab" * 3_000_000, 60, GIB) == b"ab" * 3_000_000


def test_errors_are_told_apart():
    assert run_isolated(raising(InputError("no such n")), 60, GIB) == Failure("no such n", bad_input=True)
    undecided = run_isolated(raising(UndecidedError("recursion", Location("a.cu", 3))), 60, GIB)
    assert undecided == Failure("a.cu:3: recursion", repeatable=True)
    assert "internal error in test_workers.py" in run_isolated(raising(KeyError(1)), 60, GIB).message
    assert "internal error" in run_isolated(lambda: lambda: "cannot be pickled", 60, GIB).message
    assert "without an answer" in run_isolated(raising(SystemExit(0)), 60, GIB).message


def test_a_hang_or_a_death_costs_no_other_job():
    answers = {}
    jobs = {
        "hang": (lambda: time.sleep(600), 0.3),
        "killed": (lambda: os.kill(os.getpid(), signal.SIGKILL), 60),
        "fine": (lambda: 7, 60),
    }
    with Workers(3, GIB) as workers:
        for name, (work, seconds) in jobs.items():
            workers.start(Job(work, seconds, lambda answer, name=name: answers.update({name: answer})))
        while workers.busy:
            workers.wait()
    assert answers == {
        "hang": Failure("timeout: stopped after 0.3 s"),
        "killed": Failure("the worker process ended without an answer (Killed)"),
        "fine": 7,
    }


def test_a_worker_sets_its_own_deadline():
    assert run_isolated(lambda: (progress.allow(0.2), time.sleep(600)), 600, GIB).message.endswith("after 0.2 s")


def test_a_flood_of_memory_is_stopped():
    limit = psutil.Process().memory_info().rss + 50 * 2**20
    assert "memory limit" in run_isolated(lambda: (b"x" * (limit + 2**20), time.sleep(600)), 60, limit).message


@pytest.mark.parametrize("ending", [lambda: None, lambda: time.sleep(600), lambda: os._exit(3)])
def test_a_workers_children_and_temporary_files_end_with_it(tmp_path, ending):
    def work():
        child = os.fork()
        if child == 0:
            time.sleep(600)
        (tmp_path / "left").write_text(f"{child} {tempfile.mkdtemp()}")
        progress.allow(0.3)
        ending()

    run_isolated(work, 60, GIB)
    child, folder = (tmp_path / "left").read_text().split(" ", 1)
    assert has_ended(int(child))
    assert not os.path.exists(folder)


def test_nothing_outlives_a_parent_that_is_killed(tmp_path):
    script = """if True:
        import os, subprocess, time
        from raceproof.pipeline.workers import GIB, run_isolated

        def inner():
            print(os.getppid(), os.getpid(), subprocess.Popen(["sleep", "600"]).pid, flush=True)
            time.sleep(600)

        run_isolated(lambda: run_isolated(inner, 600, GIB), 600, GIB)
    """
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, env=environment) as parent:
        descendants = [int(pid) for pid in parent.stderr.readline().split()]
        parent.kill()
    assert [has_ended(pid) for pid in descendants] == [True] * 3
