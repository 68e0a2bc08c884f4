"""What checking costs in the emulator: against the same code unchecked, against Oclgrind, and as runs grow.

    python benchmarks/emulator.py [--accesses N] [--repeats N] [--kernel NAME]

Times are CPU seconds of the run alone. Each ratio is the median over runs made back to back, so that other load on the
machine weighs on both sides. Memory is what the runtime counts as allocated. Oclgrind (Debian's `oclgrind`) is used if
it is on PATH; it runs the same kernels in OpenCL on one thread, and its time for one block is subtracted.
The exit code is 1 if a target is missed.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

from raceproof.dynamic.emulator import Buffer, Emulator, Limits, RunRecord, Setup
from raceproof.dynamic.emulator.instrumentation import instrumented
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.launch import Rules, Triple

KERNELS = """
KERNEL product(GLOBAL const float *a, GLOBAL const float *b, GLOBAL float *c, int n) {
  SHARED float left[16][16], right[16][16];
  int x = THREAD(0, x), y = THREAD(1, y), row = BLOCK(1, y) * 16 + y, column = BLOCK(0, x) * 16 + x;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    left[y][x] = a[row * n + start + x];
    right[y][x] = b[(start + y) * n + column];
    BARRIER;
    for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
    BARRIER;
  }
  c[row * n + column] = sum;
}

KERNEL reduction(GLOBAL const float *a, GLOBAL float *c) {
  SHARED float partial[256];
  int t = THREAD(0, x);
  partial[t] = a[BLOCK(0, x) * 256 + t];
  BARRIER;
  for (int half_width = 128; half_width > 0; half_width >>= 1) {
    if (t < half_width) partial[t] += partial[t + half_width];
    BARRIER;
  }
  if (t == 0) c[BLOCK(0, x)] = partial[0];
}

KERNEL stream(GLOBAL const float *a, GLOBAL float *c) {
  int i = BLOCK(0, x) * 256 + THREAD(0, x);
  c[i] += 2 * a[i];
}
"""
CUDA = """
#define KERNEL __global__ void
#define GLOBAL
#define SHARED __shared__
#define THREAD(number, axis) threadIdx.axis
#define BLOCK(number, axis) blockIdx.axis
#define BARRIER __syncthreads()
"""
OPENCL = """
#define KERNEL __kernel void
#define GLOBAL __global
#define SHARED __local
#define THREAD(number, axis) get_local_id(number)
#define BLOCK(number, axis) get_group_id(number)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
"""
OCLGRIND_ACCESSES = 700_000


class Workload(NamedTuple):
    block: Triple
    grid: Triple
    floats: dict[str, int]
    arguments: dict[str, int]


def product(accesses: float) -> Workload:
    tiles = max(1, round((accesses / (256 * 36)) ** (1 / 3)))
    return Workload((16, 16, 1), (tiles, tiles, 1), dict.fromkeys("abc", 256 * tiles**2), {"n": 16 * tiles})


def reduction(accesses: float) -> Workload:
    blocks = max(1, round(accesses / (256 * 5)))
    return Workload((256, 1, 1), (blocks, 1, 1), {"a": 256 * blocks, "c": blocks}, {})


def stream(accesses: float) -> Workload:
    blocks = max(1, round(accesses / (256 * 3)))
    return Workload((256, 1, 1), (blocks, 1, 1), dict.fromkeys("ac", 256 * blocks), {})


def emulate(emulator: Emulator, work: Workload, checked: bool = True) -> RunRecord:
    buffers = {name: Buffer(b"\0\0\x80\x3f" * count, 4 * count) for name, count in work.floats.items()}
    setup = Setup(work.block, work.grid, work.arguments, buffers, checked=checked, limits=Limits(seconds=3600))
    run = emulator.run(setup)
    if run.stop or run.races:
        sys.exit(f"{emulator.kernel.name} did not run cleanly: {run}")
    return run


def rate(*runs: RunRecord) -> float:
    return sum(run.accesses for run in runs) / sum(run.cpu_seconds for run in runs)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def oclgrind_seconds(name: str, work: Workload) -> float:
    lines = ["kernels.cl", name, " ".join(str(b * g) for b, g in zip(work.block, work.grid, strict=True))]
    lines.append(" ".join(map(str, work.block)))
    lines += [f"<size={4 * count} fill=1 float>" for count in work.floats.values()]
    lines += [f"<size=4 int> {value}" for value in work.arguments.values()]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cl").write_text(OPENCL + KERNELS)
        Path(folder, "run.sim").write_text("\n".join(lines) + "\n")
        before = children_seconds()
        command = ["oclgrind-kernel", "--data-races", "--num-threads", "1", "run.sim"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    if done.stderr.strip():
        sys.exit(f"Oclgrind complains: {done.stderr}")
    return children_seconds() - before


def oclgrind_rate(emulator: Emulator, sized: Callable[[float], Workload]) -> float:
    works = sized(1), sized(OCLGRIND_ACCESSES)
    few, many = (emulate(emulator, work).accesses for work in works)
    start, whole = (oclgrind_seconds(emulator.kernel.name, work) for work in works)
    return (many - few) / (whole - start)


def measure(emulator: Emulator, sized: Callable[[float], Workload], accesses: float, repeats: int) -> bool:
    verdicts = []

    def show(text: str, met: bool = True) -> None:
        verdicts.append(met)
        print(f"  {text}{'' if met else '   MISSED'}", flush=True)

    print(emulator.kernel.name)
    for which, used in (("compiled afresh", Emulator(emulator.kernel, Rules())), ("again", emulator)):
        began = time.process_time() + children_seconds()
        emulate(used, sized(1))
        show(f"one block, {which}: {1000 * (time.process_time() + children_seconds() - began):.0f} ms in all")

    short, full = sized(accesses / 10), sized(accesses * 1.01)
    ours, slowdowns, leads, with_memory = [], [], [], []
    inspecting = Emulator(instrumented(emulator.kernel), Rules())
    for _ in range(repeats):
        unchecked = rate(emulate(emulator, short, checked=False))
        ours.append(rate(emulate(emulator, short)))
        slowdowns.append(unchecked / ours[-1])
        with_memory.append(ours[-1] / rate(emulate(inspecting, short)))
        if shutil.which("oclgrind-kernel"):
            leads.append(ours[-1] / oclgrind_rate(emulator, sized))
    show(f"{median(ours) / 1e6:.0f} M checked accesses a second")
    show(f"{median(slowdowns):.2f} times the unchecked run (target: at most 5)", median(slowdowns) <= 5)
    show(f"{median(with_memory):.1f} times as long with the checks for memory faults")
    if leads:
        lead = f"{median(leads):.0f} times Oclgrind's speed, from {min(leads):.0f} to {max(leads):.0f}"
        # The target is set for the product and the reduction. The stream is here for its use of memory.
        show(lead) if sized is stream else show(f"{lead} (target: at least 200)", median(leads) >= 200)

    before = [emulate(emulator, short) for _ in range(repeats)]
    long = emulate(emulator, full)
    growth = 10 * rate(*before, *(emulate(emulator, short) for _ in range(repeats))) / rate(long)
    show(f"{long.accesses:,} accesses in {long.cpu_seconds:.1f} s")
    show(f"ten times the accesses take {growth:.1f} times as long (target: at most 12)", growth <= 12)
    # The run has its own copy of the array that it writes.
    extra = long.peak_memory - 4 * full.floats["c"]
    show(f"{extra / 2**20:.0f} MB beyond its buffers (target: under 1024)", extra < 2**30)
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--accesses", type=float, default=1e9, help="in the longest run")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--kernel", choices=["product", "reduction", "stream"], help="only this one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cu").write_text(CUDA + KERNELS)
        module = compile_source(Source(f"{folder}/kernels.cu"), CompileOptions())
    met = []
    for entry, sized in zip(module.kernels, (product, reduction, stream), strict=True):
        if options.kernel not in (None, entry.name):
            continue
        emulator = Emulator(module.load(entry), Rules())
        emulate(emulator, sized(1))
        met.append(measure(emulator, sized, options.accesses, options.repeats))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
