"""The skeleton must make every access that the kernel makes for any data: tested on random control flow."""

import os
import random
from dataclasses import replace

import pytest

from dynamic_support import engine, kernel_in, launch
from raceproof.dynamic.amplify.invariance import Invariance
from raceproof.dynamic.amplify.skeleton import Skeleton
from raceproof.dynamic.emulator import Emulator, LogRequest, Probe
from raceproof.ir.instructions import Load, Store
from raceproof.ir.values import I32, Constant, Register
from raceproof.results import Filling, Witness

KERNELS = int(os.environ.get("RACEPROOF_RANDOM_KERNELS", 30))


def condition(choose, depth=0):
    if depth < 2 and choose.random() < 0.3:
        return f"({condition(choose, depth + 1)} {choose.choice(['&&', '||'])} {condition(choose, depth + 1)})"
    k = choose.randrange(4)
    return choose.choice([f"a[t + {k}]", f"!a[{k}]", f"t < {k}", "v & 1", "(i + t) % 2", f"s[{k}] > 1"])


def statements(choose, depth, in_loop):
    def statement():
        k = choose.randrange(8)
        inner = lambda loop=in_loop: statements(choose, depth + 1, loop)  # noqa: E731
        simple = [
            lambda: f"out[64 * t + i % 8 + {k}] = v;",
            lambda: f"v += out[64 * t + {k}];",
            lambda: f"out[64 * t + s[t] % 8] = {k};",
            lambda: f"v = a[t] + {k};",
            lambda: f"i += {k};" if choose.random() < 0.4 else f"out[64 * t + {k}] = 1;",
            lambda: f"if ({condition(choose)}) {choose.choice(['continue', 'break']) if in_loop else 'return'};",
        ]
        nested = [
            lambda: f"if ({condition(choose)}) {{ {inner()} }}",
            lambda: f"if ({condition(choose)}) {{ {inner()} }} else {{ {inner()} }}",
            lambda: f"for (int i = 0; i < {k % 3 + 1}; i++) {{ {inner(True)} }}",
            lambda: f"switch ({choose.choice(['a[t]', 't'])}) {{ case 0: {inner()} case 1: {inner()} break; }}",
        ]
        return choose.choice(simple + nested * (3 - depth))()

    return " ".join(statement() for _ in range(choose.randint(1, 2 + (depth == 0))))


SOURCE = "\n".join(
    f"__global__ void k{n}(const int *a, int *out) {{ __shared__ int s[4]; int t = threadIdx.x, v = 0, i = 0;"
    f" out[64 * t + 63] = s[t] = 3 - t; __syncthreads(); {statements(random.Random(n), 0, False)} }}"
    for n in range(KERNELS)
)


def logged(probe):
    """The log leaves probes out."""
    if probe.writes:
        return Store(probe.address, Constant(I32, 0), location=probe.location)
    return Load(probe.address, result=Register("probed", I32), location=probe.location)


def accesses(runner, witness, emulator=None):
    run = runner.run(runner.prepare(witness), emulator, log=LogRequest("out"), variables=False)
    assert run.stop is None
    return {(each.thread, each.offset, each.mode, each.phase) for each in run.log}


@pytest.mark.parametrize("number", range(KERNELS))
def test_the_skeleton_covers_every_run_that_agrees_on_the_required_inputs(number):
    runner = engine(kernel_in(SOURCE, f"k{number}"), launch(4, 1)).runner
    invariance = Invariance(runner.taint)
    witness = Witness((4, 1, 1), (1, 1, 1), fillings=(Filling("a", "random", 0, 2),))
    skeleton = Skeleton(invariance, invariance.required).kernel
    for block in skeleton.blocks:
        block.instructions = [logged(each) if isinstance(each, Probe) else each for each in block.instructions]
    covered = accesses(runner, witness, Emulator(skeleton, runner.rules))
    depends_on_data = any(each.kind == "contents" for each in invariance.required)
    for seed in [0] if depends_on_data else range(6):
        assert accesses(runner, replace(witness, seed=seed)) <= covered, SOURCE.splitlines()[number]
