"""A replay ends at the same point on every machine, and a result says what else cut it short."""

import os
import resource
import subprocess
import time
from pathlib import Path

import pytest

from command import COMMAND, ROOT
from raceproof.dynamic.emulator import child, libraries
from raceproof.dynamic.replay import search
from static_support import Kernels

RACE = "if (in[t] * 0.5f > 3) a[0] = t;"
SPIN = "unsigned x = t; for (unsigned k = 0; k < un; k++) x = x * x + 1; b[t] = x;"
KERNELS = Kernels(
    {
        "guarded": ("", RACE),
        "late": ("", f"{SPIN} {RACE}"),
        "hungry": ("", f"for (long long k = 0; k < un; k++) b[(k * 64 + t) * 256] = 1; SYNC {RACE}"),
    }
)


def in_child(monkeypatch, act):
    run = child._run
    monkeypatch.setattr(child, "_run", lambda *given: (act(), run(*given))[1])


def test_a_slow_machine_gives_the_same_result(monkeypatch):
    quick = KERNELS.check("guarded")
    in_child(monkeypatch, lambda: time.sleep(0.6))
    slow = KERNELS.check("guarded")
    assert (slow.verdict, slow.findings, slow.notes, slow.interrupted) == ("race", quick.findings, quick.notes, False)


def test_a_limit_in_steps_is_named_and_is_no_interruption(monkeypatch):
    for budget in ("WITNESS_STEPS", "GUESS_STEPS", "SEARCH_STEPS"):
        monkeypatch.setattr(search, budget, 100_000)
    monkeypatch.setattr(search, "STEPS_PER_SECOND", 1)
    result = KERNELS.check("late", assume="un > 1000000000")
    assert (result.verdict, result.interrupted) == ("possible-race", False)
    assert "a run was cut short: the run passed its limit of 100,000 steps" in " ".join(result.notes)


@pytest.mark.parametrize("engine", ["auto", "dynamic"])
def test_a_crash_is_named(monkeypatch, engine):
    in_child(monkeypatch, os.abort)
    result = KERNELS.check("guarded", engine=engine)
    assert result.interrupted
    assert "the emulator failed: Aborted" in " ".join([result.reason or "", *result.notes])


def test_a_runtime_that_cannot_be_loaded_is_named(monkeypatch):
    def refuse():
        raise libraries.UnavailableError("no room")

    monkeypatch.setattr(libraries, "runtime", refuse)
    result = KERNELS.check("guarded")
    assert (result.verdict, result.interrupted) == ("possible-race", True)
    assert "a run was cut short: the emulator could not start: no room" in result.notes


def test_memory_that_the_system_refuses_is_named(monkeypatch):
    def limit():
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (48 << 20),) * 2)

    in_child(monkeypatch, limit)
    monkeypatch.setattr(search, "SEARCH_STEPS", 1)
    assert KERNELS.check("guarded").verdict == "race"
    result = KERNELS.check("hungry", arguments={"un": 1000}, engine="dynamic")
    assert result.interrupted
    assert "the system refused" in " ".join([result.reason or "", *result.notes])


def test_a_race_is_replayed_within_two_gigabytes_of_addresses():
    case = ROOT / "tests/cases/dynamic/scatter_by_data.cu"
    limited = ["sh", "-c", 'ulimit -v 2000000 && exec "$@"', "sh", *COMMAND, "check", case]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert (done.returncode, "confirmed by replay" in done.stdout) == (1, True), done
