"""Every labelled case at one concrete launch, in both orders: the lines marked RACE, and no others."""

import re
from pathlib import Path

import pytest

from emulated import triple
from raceproof.dynamic.emulator import ZEROS, Buffer, Emulator, Pattern, Schedule, Setup
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.launch import Rules

CASES = Path(__file__).parents[1] / "cases"
FILES = sorted(path for folder in ("core", "dynamic", "reported", "modern") for path in (CASES / folder).glob("*.cu"))

# Scalars are 64 unless given here or in the case.
ARGUMENTS = {
    "barrier_loop_may_not_run": {"rounds": 0},
    "negative_offset": {"lag": -3},
    "shared_regions_overlap": {"words": 16},
    "wide_store_overlaps_neighbour": {"head": 13},
    "atomic_scope_too_small": {"n": 256},
}
SETUPS = {
    "atomic_scope_too_small": {"pattern": Pattern("constant", -1)},
    "guarded_by_data": {"pattern": Pattern("constant", 0x5EED1234)},
    "one_run_proves_nothing": {"pattern": Pattern("iota", 987654320, 987654322)},
    "scatter_distinct": {"pattern": Pattern("permutation", 0, 64)},
    "continue_skips_barrier": {"buffers": {"live": Buffer(pattern=ZEROS)}},
    "block_offset_wraps": {"blocks": ((0, 0, 0), (4194304, 0, 0))},
}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_case(path):
    text, family = path.read_text(), re.sub("_(racy|fixed)$", "", path.stem)
    expected = re.search(r"// expect: (\S+)", text)[1]

    def size(option, default):
        given = re.search(rf"--{option} ([\d,]+)", text)
        return triple(tuple(map(int, given[1].split(","))) if given else default)

    instances = re.findall(r"--kernel '(.*?)'", text)
    module = compile_source(Source(str(path)), CompileOptions(), instances)
    kernel = module.load(next(entry for entry in module.kernels if all(map(entry.matches, instances))))
    arguments = {parameter.name: 64 for parameter in kernel.parameters if not parameter.pointee}
    arguments |= {name: float(value) for name, value in re.findall(r"--arg (\w+)=(\S+)", text)}
    arguments |= ARGUMENTS.get(family, {})
    emulator = Emulator(kernel, Rules("block" if "--scope block" in text else "grid", "--warp-sync" in text))
    marked = {number for number, line in enumerate(text.splitlines(), 1) if "// RACE" in line}
    for order in ("forward", "reverse"):
        setup = Setup(size("block", 64), size("grid", 2), arguments, schedule=Schedule(order), **SETUPS.get(family, {}))
        run = emulator.run(setup)
        assert (run.stop and run.stop.kind) == {"divergence": "divergence", "unknown": "unmodelled"}.get(expected)
        found = [run.divergence] if run.divergence else run.races
        lines = {side.instruction.location.line for pair in found for side in (pair.first, pair.second)}
        assert bool(run.races) == (expected in ("race", "conditional"))
        assert lines == marked or not marked
