"""Times the whole `raceproof check` process, as ratios taken in one run.

python benchmarks/speed.py [--rounds N] [--only compile|cache|jobs]

- compile: each case in tests/cases/core against `nvcc -ptx` on the same file, with the result cache off
- cache: all labelled cases in one command, against the same command repeated
- jobs: the core and reported cases in one command, with one job against two
"""

import argparse
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

CASES = Path(__file__).parents[1] / "tests" / "cases"
CHECK = [str(Path(sys.executable).with_name("raceproof")), "check"]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of the largest process


def measure(command: list[str], good_codes: tuple[int, ...] = (0, 1, 3), cached: bool = False) -> Cost:
    environment = os.environ | {"RACEPROOF_NO_CACHE": "" if cached else "1", "PYTHONDONTWRITEBYTECODE": ""}
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in good_codes:
        sys.exit(f"exit code {process.returncode} from {shlex.join(command)}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def against_compiling(rounds: int) -> None:
    if not shutil.which("nvcc"):
        print("compile: skipped, because nvcc is not on PATH")
        return
    rows = []
    for case in sorted((CASES / "core").glob("*.cu")):
        options = re.search(r"^// args:(.*)$", case.read_text(), re.MULTILINE)
        check = [*CHECK, str(case), *shlex.split(options[1] if options else "")]
        nvcc = ["nvcc", "-ptx", "-arch=sm_80", str(case), "-o", os.devnull]
        if not rows:
            measure(check)  # builds the precompiled header
        pairs = [(measure(check), measure(nvcc, (0,))) for _ in range(rounds)]
        ours, theirs = (min(costs) for costs in zip(*pairs, strict=True))
        rows.append((ours, theirs))
        print(f"  {case.name:32} {ours.seconds:5.2f} s, nvcc {theirs.seconds:5.2f} s, {ours.megabytes:4.0f} MB")
    wall = statistics.median(ours.seconds / theirs.seconds for ours, theirs in rows)
    cpu = statistics.median(ours.cpu_seconds / theirs.cpu_seconds for ours, theirs in rows)
    peak = max(ours.megabytes for ours, _ in rows)
    print(f"compile: median of {len(rows)} files, {wall:.2f} times nvcc ({cpu:.2f} in CPU time); peak {peak:.0f} MB")


def with_cache(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # A new copy has new paths, so nothing about it is cached yet.
        command = [*CHECK, str(shutil.copytree(CASES, Path(folder, "cases")))]
        first = measure(command, cached=True).seconds
        again = min(measure(command, cached=True).seconds for _ in range(rounds))
    print(f"cache: {first:.2f} s, then {again:.2f} s: {first / again:.0f} times as fast")


def with_jobs(rounds: int) -> None:
    pairs = [
        [
            measure([*CHECK, *(str(CASES / name) for name in ("core", "reported")), "--jobs", jobs]).seconds
            for jobs in "12"
        ]
        for _ in range(rounds)
    ]
    one, two = map(min, zip(*pairs, strict=True))
    print(f"jobs: {one:.2f} s with one, {two:.2f} s with two: {one / two:.2f} times as fast")


def main() -> None:
    parts = {"compile": against_compiling, "cache": with_cache, "jobs": with_jobs}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3, help="the fastest of these counts")
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    for name, part in parts.items():
        if options.only in (None, name):
            part(options.rounds)


if __name__ == "__main__":
    main()
