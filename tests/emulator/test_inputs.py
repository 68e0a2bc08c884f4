"""Memory contents, aliases, probes, and what a run says about itself."""

import numpy as np
import pytest

from emulated import Kernels
from raceproof.dynamic.emulator import Buffer, Emulator, LogRequest, Pattern, Probe, Setup
from raceproof.dynamic.replay.findings import to_finding
from raceproof.ir.instructions import Store
from raceproof.ir.launch import Rules
from raceproof.ir.values import BOOL, Constant
from raceproof.results import Cell

KERNELS = Kernels(r"""
#define T threadIdx.x
__global__ void shift(const int *in, int *out, long long by) { if (in) out[T] = in[T + by]; }
__global__ void floats(const float *in, float *out) { out[T] = in[T]; }
struct Row { int length; float *values; };
__global__ void rows(Row *rows) { rows[T].values[1] = T; }
__global__ void where(unsigned *out) { out[0] = blockIdx.x; out[1] = blockIdx.y; out[2] = blockIdx.z; }
__global__ void stale(int *out, int n) {
  __shared__ int set[4], unset[4];
  int own[4];
  set[T] = T;
  __syncthreads();
  own[n] = 1;
  out[T] = set[3 - T];
  out[4 + T] = unset[T];
  out[8 + T] = own[T];
}
__global__ void timed(long long *out, int waits) {
  if (waits) for (long long start = clock64(); clock64() - start < 100000;) *out = 1;
}
__global__ void store(int *out) { out[T / 2] = 1; }
__device__ int counter = 5;
__global__ void count() { atomicAdd(&counter, 1); }
""")


def read(by=0, **setup):
    run = KERNELS.run("shift", 600, arguments={"by": by}, outputs=["out"], **setup)
    assert run.stop is None
    return np.frombuffer(run.outputs["out"].data, "i4").tolist()


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (Pattern("constant", -7), lambda i: -7),
        (Pattern("iota", 10, 17), lambda i: 10 + i % 7),
        (Pattern("ascending", 5, 100, 3), lambda i: min(max(5 + 3 * i, 5), 99)),
    ],
)
def test_patterns_reach_negative_offsets(pattern, expected):
    assert read(-300, pattern=pattern) == [expected(i) for i in range(-300, 300)]


def test_permutation():
    values = read(pattern=Pattern("permutation", 3, 603))
    assert values != sorted(values) == list(range(3, 603))


def test_random_contents_depend_on_seed_and_place_alone():
    far, pattern = 1 << 36, Pattern("random", -4, 4)
    assert set(read(far, pattern=pattern)) == set(range(-4, 4))
    assert read(far)[100:] == read(far + 100)[:500] != read(far + 100, seed=1)[:500]
    reals = np.frombuffer(KERNELS.run("floats", 600, outputs=["out"]).outputs["out"].data, "f4")
    assert -1 <= reals.min() < -0.9 < 0.9 < reals.max() < 1


def test_cells_lie_over_data_over_the_pattern():
    buffer = Buffer(np.full(512, 2, "i4").tobytes(), pattern=Pattern("constant", 1))
    cells = (Cell("in", -4, 4, 9), Cell("in", 5, 1, 1))
    assert read(-2, buffers={"in": buffer}, cells=cells) == [1, 9, 2, 258, *[2] * 510, *[1] * 86]


def test_the_touched_extent_is_returned():
    start, data = KERNELS.run("shift", 3, arguments={"by": -2}, outputs=["in"]).outputs["in"]
    assert (start, len(data)) == (-8, 12)


def test_aliased_and_null_arguments():
    assert not KERNELS.run("shift", 2, arguments={"by": 1}).races
    (race,) = KERNELS.run("shift", 2, arguments={"by": 1}, aliases=(("in", "out"),)).races
    assert (race.allocation.name, race.offset) == ("in", 4)
    assert KERNELS.run("shift", 2, arguments={"in": 0}).accesses == 0


def test_pointers_in_memory_are_apart_unless_they_alias():
    run = KERNELS.run("rows", 300)
    assert (run.stop, run.races, run.accesses) == (None, (), 600)
    (race,) = KERNELS.run("rows", 2, pattern=Pattern(pointers_alias=True)).races
    assert to_finding(race).element == "byte 4 of (*rows[0].values)"


def test_chosen_blocks_of_the_largest_grid():
    last = (2**31 - 2, 65534, 65534)
    run = KERNELS.run("where", 1, [size + 1 for size in last], blocks=((1, 2, 3), last), outputs=["out"])
    assert [(race.first.block, race.second.block) for race in run.races] == [((1, 2, 3), last)]
    assert tuple(np.frombuffer(run.outputs["out"].data, "u4")) == last


def test_uninitialised_memory_is_not_zero_and_is_noticed():
    run = KERNELS.run("stale", 4, outputs=["out"], track_uninitialised=True)
    assert run.uninitialised == {"unset", "own"}
    assert np.frombuffer(run.outputs["out"].data, "i4")[4:].all()


def test_an_initialiser_holds():
    assert KERNELS.run("count", 3, outputs=["counter"]).outputs["counter"].data == (8).to_bytes(4, "little")


def test_a_clock_is_invented_and_advances():
    runs = [KERNELS.run("timed", arguments={"waits": waits}) for waits in (0, 1)]
    assert [(run.stop, run.invented) for run in runs] == [(None, False), (None, True)]


def test_unchecked_runs_count_but_find_nothing():
    run = KERNELS.run("where", 2, 2, checked=False)
    assert (run.races, run.accesses) == ((), 12)


def test_log():
    log = KERNELS.run("stale", 4, log=LogRequest("set", 4, 12, limit=3)).log
    entries = [(entry.mode, entry.thread, entry.offset, entry.phase) for entry in log]
    assert entries == [("write", 1, 4, 0), ("write", 2, 8, 0), ("read", 1, 8, 1)]


@pytest.mark.parametrize("active", [0, 1])
def test_a_probe_conflicts_but_is_never_applied_or_out_of_bounds(active):
    kernel = KERNELS.kernel("store")
    for block in kernel.blocks:
        block.instructions[:] = [
            Probe(old.address, 4, True, Constant(BOOL, active), location=old.location)
            if isinstance(old, Store)
            else old
            for old in block.instructions
        ]
    setup = Setup((8, 1, 1), (1, 1, 1), buffers={"out": Buffer(bytes(4), 4)}, outputs=["out"])
    run = Emulator(kernel, Rules()).run(setup)
    assert (run.stop, run.same_value, run.outputs["out"].data) == (None, (), bytes(4))
    assert [(race.probed, to_finding(race).confirmed) for race in run.races] == [(True, False)] * active
