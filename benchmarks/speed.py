"""Times the whole `raceproof check` process, as ratios taken in one run.

python benchmarks/speed.py [--rounds N] [--only compile|cute|cache|jobs]

- compile: each case in tests/cases/core against `nvcc -ptx` on the same file, with the result cache off
- cute: a tiny CuTe kernel likewise, with CUTLASS's headers from the folder in the variable CUTLASS_INCLUDE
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
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

CASES = Path(__file__).parents[1] / "tests" / "cases"
CHECK = [str(Path(sys.executable).with_name("raceproof")), "check"]
CUTE_KERNEL = """// args: --block 128 --grid 1
#include <cute/tensor.hpp>
__global__ void doubled(float *data) {
  auto tile = cute::make_tensor(cute::make_gmem_ptr(data), cute::Shape<cute::_128, cute::_4>{});
  for (int column = 0; column < 4; column++) tile(threadIdx.x, column) *= 2;
}
"""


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


def compare_with_nvcc(name: str, cases: list[Path], rounds: int, flags: Sequence[str] = ()) -> None:
    if not shutil.which("nvcc"):
        print(f"{name}: skipped, because nvcc is not on PATH")
        return
    rows = []
    for case in cases:
        options = re.search(r"^// args:(.*)$", case.read_text(), re.MULTILINE)
        check = [*CHECK, str(case), *flags, *shlex.split(options[1] if options else "")]
        nvcc = ["nvcc", "-ptx", "-arch=sm_80", *flags, str(case), "-o", os.devnull]
        if not rows:
            measure(check)  # builds the precompiled header
        tries = [(measure(nvcc, (0,)), measure([*check, "--checks", "races"]), measure(check)) for _ in range(rounds)]
        rows.append([min(costs) for costs in zip(*tries, strict=True)])
        theirs, races, both = (each.cpu_seconds for each in rows[-1])
        print(f"  {case.name:32} CPU seconds: nvcc {theirs:.2f}, races {races:.2f}, both checks {both:.2f}")
    for column, checks in enumerate(("races", "both checks"), 1):
        wall = statistics.median(row[column].seconds / row[0].seconds for row in rows)
        cpu = statistics.median(row[column].cpu_seconds / row[0].cpu_seconds for row in rows)
        peak = max(row[column].megabytes for row in rows)
        print(f"{name}, {checks}: median of {len(rows)}, {wall:.2f} times nvcc ({cpu:.2f} in CPU time); {peak:.0f} MB")


def against_compiling(rounds: int) -> None:
    compare_with_nvcc("compile", sorted((CASES / "core").glob("*.cu")), rounds)


def with_cute(rounds: int) -> None:
    if not (headers := os.environ.get("CUTLASS_INCLUDE")):
        print("cute: skipped, because CUTLASS_INCLUDE is not set")
        return
    with tempfile.TemporaryDirectory() as folder:
        (case := Path(folder, "cute.cu")).write_text(CUTE_KERNEL)
        compare_with_nvcc("cute", [case], rounds, ["-I", headers])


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
    parts = {"compile": against_compiling, "cute": with_cute, "cache": with_cache, "jobs": with_jobs}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3, help="the fastest of these counts")
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    for name, part in parts.items():
        if options.only in (None, name):
            part(options.rounds)


if __name__ == "__main__":
    main()
