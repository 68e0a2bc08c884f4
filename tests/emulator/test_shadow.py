"""Random programs: the pairs of lines that the emulator reports must be those that a full log of accesses gives."""

import itertools
import os
import random
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

from emulated import Kernels
from raceproof.dynamic.emulator import LogRequest, Schedule, emulator
from raceproof.ir.launch import Rules

KERNELS = Kernels("""
struct Step { int op, at; unsigned value; };
__device__ void interpret(const Step *script, int steps, char *memory, int *sink) {
  int rank = blockIdx.x * blockDim.x + threadIdx.x, sum = 0;
  for (int number = 0; number < steps; number++) {
    Step step = script[rank * steps + number];
    char *p = memory + step.at;
    if (step.op == 1) sum += *(int *)p; // read
    if (step.op == 2) sum += *(int *)p; // reread
    if (step.op == 3) sum += *p; // read_byte
    if (step.op == 4) *(int *)p = step.value; // write
    if (step.op == 5) *(int *)p = step.value; // rewrite
    if (step.op == 6) *(short *)p = step.value; // write_short
    if (step.op == 7) *(long long *)p = step.value; // write_long
    if (step.op == 8) atomicAdd((int *)p, 1); // add
    if (step.op == 9) atomicAdd_block((int *)p, 1); // add_block
    if (step.op == 10) __syncthreads();
    if (step.op == 11) __syncwarp(step.value);
    if (step.op == 12) __threadfence();
    if (step.op == 13) __threadfence_block();
    if (step.op == 14) return;
  }
  sink[rank] = sum;
}
__global__ void in_global(const Step *script, int steps, char *memory, int *sink) {
  interpret(script, steps, memory, sink);
}
__global__ void in_shared(const Step *script, int steps, int *sink) {
  __shared__ __align__(8) char memory[64];
  interpret(script, steps, memory, sink);
}
""")
OPS = [
    "nothing", "read", "reread", "read_byte", "write", "rewrite", "write_short", "write_long", "add", "add_block",
    "barrier", "syncwarp", "fence", "fence_block", "exit",
]  # fmt: skip
SIZES = dict(zip(OPS[1:10], (4, 4, 1, 4, 4, 2, 8, 4, 4), strict=True))
THREADS, BLOCKS, STEPS, FLAG = 36, 3, 14, 32
ACTIVE = (0, 1, 2, 33)
SEEDS = range(int(os.environ.get("RACEPROOF_TEST_SEEDS", 15)))


class Event(NamedTuple):
    block: int
    thread: int
    step: int


def random_script(seed):
    """Few accesses race, so that a missed one is not covered by another on the same lines."""
    rng = random.Random(seed)
    script = np.zeros((BLOCKS, THREADS, STEPS, 3), np.uint32)
    ops, density = rng.sample(sorted(SIZES), rng.randint(1, 4)), rng.choice([0.1, 0.3, 0.8])

    def access():
        op = rng.choice(ops)
        return OPS.index(op), rng.randrange(0, 8, SIZES[op]), rng.choice([0, 0, 0, 1, 0x10000])

    for block in range(BLOCKS):
        own = script[block]
        for step in range(STEPS):
            kind = rng.choices(["few", "crowd", "barrier", "syncwarp", "chain", "exit"], [6, 1, 5, 2, 3, 0.5])[0]
            if own[:, step].any():
                continue
            if kind == "few" and rng.random() < density:
                own[rng.choice(ACTIVE), step] = access()
            elif kind == "crowd" and rng.random() < density:
                own[:, step] = access()
                own[rng.randrange(THREADS), step, 2] = rng.choice([0, 1])
            elif kind == "barrier":
                own[:, step, 0] = OPS.index("barrier")
            elif kind == "syncwarp":
                lanes = rng.choice([[0, 1], [1, 2], [0, 2], list(range(32))])
                own[lanes, step] = OPS.index("syncwarp"), 0, sum(1 << lane for lane in lanes)
            elif kind == "chain" and step + 3 <= STEPS:
                for thread in rng.sample(ACTIVE, rng.randint(1, 3)):
                    fences = rng.choices(["fence", "fence_block", "nothing"], [6, 1, 1], k=2)
                    chain = [fences[0], "add", fences[1]]
                    own[thread, step : step + 3] = [(OPS.index(op), FLAG, 0) for op in chain]
            elif kind == "exit":
                own[rng.randrange(THREADS) if rng.random() < 0.5 else rng.choice(ACTIVE), step, 0] = OPS.index("exit")
    return script


def expected_pairs(script, log, shared, scope):
    """Builds the whole happens-before graph, and compares every access with every other."""
    steps = {}
    for block, thread in itertools.product(range(BLOCKS), range(THREADS)):
        for step, (op, at, value) in enumerate(script[block, thread].tolist()):
            if OPS[op] == "exit":
                break
            steps[Event(block, thread, step)] = OPS[op], at, value
    accesses = [event for event, (op, _, _) in steps.items() if op in SIZES]
    unlogged = defaultdict(list)
    for event in accesses:
        unlogged[event[:2]].append(event)
    in_order = [unlogged[entry.block, entry.thread].pop(0) for entry in log]
    assert not any(unlogged.values())

    sources, meetings = defaultdict(set), defaultdict(list)
    for event, (op, _, _) in steps.items():
        if event.step:
            sources[event].add(event._replace(step=event.step - 1))
        if op in ("barrier", "syncwarp"):
            meetings[event.block, event.step].append(event._replace(step=event.step - 1))
    for event, (op, _, _) in steps.items():
        if op in ("barrier", "syncwarp") and event.step:
            sources[event].update(meetings[event.block, event.step])

    def fences(event, span, local):
        events = (event._replace(step=step) for step in span)
        return [fence for fence in events if steps.get(fence, "-")[0] in ("fence", local and "fence_block")]

    updates = [event for event in in_order if steps[event][0].startswith("add")]
    for write, read in itertools.combinations(updates, 2):
        local = write.block == read.block
        covered = local or (not shared and steps[write][0] == steps[read][0] == "add")
        if covered and steps[write][1] == steps[read][1]:
            for acquire in fences(read, range(read.step, STEPS), local):
                sources[acquire].update(fences(write, range(write.step), local))

    bit = {event: 1 << number for number, event in enumerate(accesses)}

    @cache
    def past(event):
        known = bit.get(event, 0)
        for source in sources[event]:
            known |= past(source)
        return known

    races, equal = set(), set()
    for first, second in itertools.combinations(in_order, 2):
        (op, at, value), (other_op, other_at, other_value) = steps[first], steps[second]
        common = range(max(at, other_at), min(at + SIZES[op], other_at + SIZES[other_op]))
        apart = first.block != second.block
        if not common or ("read" in op and "read" in other_op) or (apart and (shared or scope == "block")):
            continue
        if "add" in op and "add" in other_op and (not apart or op == other_op == "add"):
            continue
        if not past(second) & bit[first]:
            same = "write" in op and "write" in other_op
            same = same and all((value >> 8 * (b - at) ^ other_value >> 8 * (b - other_at)) % 256 == 0 for b in common)
            (equal if same else races).add(tuple(sorted((op, other_op))))
    return races, equal - races


@pytest.mark.parametrize("order", ["forward", "reverse", "shuffled"])
@pytest.mark.parametrize(("name", "scope"), [("in_global", "grid"), ("in_global", "block"), ("in_shared", "grid")])
def test_shadow_agrees_with_a_full_log(order, name, scope, monkeypatch):
    clean = 0
    for seed in SEEDS:
        script = random_script(f"{order}{name}{scope}{seed}")
        options = {"arrays": {"script": script}, "arguments": {"steps": STEPS}, "schedule": Schedule(order, seed)}
        monkeypatch.undo()
        exact = KERNELS.run(name, THREADS, BLOCKS, Rules(scope), log=LogRequest("memory"), **options)
        monkeypatch.setattr(emulator, "SHORT_RUN_THREADS", 0)
        screened = KERNELS.run(name, THREADS, BLOCKS, Rules(scope), **options)
        expected = expected_pairs(script, exact.log, name == "in_shared", scope)
        for run in (exact, screened):
            assert run.stop is None
            found = [{tuple(KERNELS.marked(pair)) for pair in pairs} for pairs in (run.races, run.same_value)]
            assert tuple(found) == expected, f"seed {seed}"
        clean += not expected[0]
    assert 0 < clean < len(SEEDS)
