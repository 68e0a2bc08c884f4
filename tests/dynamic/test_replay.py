from dataclasses import replace

import numpy as np
import pytest

from dynamic_support import engine, kernel_in, launch, line_with
from raceproof.core.errors import InputError
from raceproof.core.expression import parse
from raceproof.dynamic.arrays import save_arrays
from raceproof.dynamic.commands import run_kernel
from raceproof.dynamic.replay.findings import Judge
from raceproof.ir.launch import Rules
from raceproof.results import Cell, Witness

SOURCE = r"""
#include <cassert>
#define T threadIdx.x
#define I (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void rare(const int *a, int *where) { if (a[T] * 3 == 3703701 + a[99]) *where = T; }
__global__ void wraps(int *out) { out[I & 0xfffffff] = blockIdx.x; }
__global__ void scatter(const int *key, int *out) { out[key[I]] = I; }
__global__ void rows(const int *start, int *out) { for (int k = start[T]; k < start[T + 1]; k++) out[k] = T; }
__global__ void marked(const int *a, int *where) { if (a[T] == 0x5eed1234) *where = T; }
__global__ void negative(const float *a, int *where) { if (a[T] < 0) *where = T; }
__global__ void pitched(int *out, int width, int pitch) { if (T < width) out[blockIdx.x * pitch + T] = blockIdx.x; }
__global__ void asserted(int *out, int step) { assert(step >= 1000 && step % 7 == 0); out[T * step / 1000] = T; }
__global__ void asserted_racy(int *out, int n) { assert(n > 700 && n % 7 == 0); out[T / 2] = T; }
__global__ void asserted_data(const int *key, int *out) { assert(key[T] == T); out[key[T]] = T; }
__global__ void __launch_bounds__(16) narrow(int *out) { out[T % 16 + 16 * blockIdx.x] = T; }
__global__ void clocked(int *out) { out[clock() & 1] = T; }
__global__ void fetched(cudaTextureObject_t t, int *out) { out[tex1Dfetch<int>(t, T)] = T; }
__global__ void fetched_twice(cudaTextureObject_t t, int *out) {
  if (tex1Dfetch<int>(t, 0) != tex1Dfetch<int>(t, 0)) *out = T;
}
__global__ void unset_pointer() { __shared__ int *p; p[T / 2] = T; }
__global__ void clock_value(int *out) { out[0] = clock() + T; }
__device__ int tickets = 0;
__global__ void ticketed(int *out) { out[atomicAdd(&tickets, 1) < 1000 ? I : 0] = I; }
__constant__ int stride = 1;
__global__ void strided(int *out) { out[T * stride] = T; }
__global__ void saxpy(float a, const float *x, float *y, int n) { if (I < n) y[I] += a * x[I]; }
struct View { float2 *points; int count; };
struct Mixed { double weight; char tag; };
__global__ void structs(View view, Mixed *mixed) {
  if (T < view.count) { view.points[T] = make_float2(T, -1); mixed[T].weight = T; mixed[T].tag = 7; }
}
__global__ void endless(int *out) { for (;;) out[T]++; }
"""
ONE_BLOCK = Witness((64, 1, 1), (1, 1, 1))


def on(name, start=None, **rules):
    return engine(kernel_in(SOURCE, name), start or launch(), **rules)


def cells(array, values):
    return tuple(Cell(array, 4 * index, 4, value) for index, value in values.items())


def test_the_cells_of_a_witness_overlay_the_fill():
    assert not on("rare").replay(ONE_BLOCK).findings
    (finding,) = on("rare").replay(replace(ONE_BLOCK, cells=cells("a", {3: 1234567, 9: 1234567, 99: 0}))).findings
    assert {access.thread[0] for access in finding.accesses} == {3, 9}
    assert finding.values == {"a[3]": 1234567, "a[9]": 1234567, "a[99]": 0}


def test_only_the_blocks_of_a_witness_run():
    witness = Witness((256, 1, 1), (1 << 22, 1, 1), blocks=((0, 0, 0), (1 << 20, 0, 0)))
    (finding,) = on("wraps").replay(witness).findings
    assert {access.block[0] for access in finding.accesses} == {0, 1 << 20}


def test_the_fill_that_worked_is_recorded_and_shows_it_in_one_run():
    (finding,) = on("marked").replay(ONE_BLOCK).findings
    runner = on("marked").runner
    trial = runner.prepare(finding.witness)
    assert Judge(runner).outcome(trial, runner.run(trial)).findings == (finding,)


@pytest.mark.parametrize(
    "name", ["scatter", "rows", "marked", "negative", "strided", "asserted_racy", "clock_value", "unset_pointer"]
)
def test_a_search_finds_the_race(name):
    assert on(name).search().verdict == "race"


@pytest.mark.parametrize(
    ("name", "assume"),
    [
        ("scatter", ["distinct(key)"]),
        ("scatter", ["distinct(key)", "range(key, 0, 40)"]),
        ("scatter", ["distinct(key)", "key[3] == 7", "key[5] == key[3] + 2"]),
        ("scatter", ["distinct(key)", "sorted(key)", "key[3] == 70"]),
        ("rows", ["sorted(start)"]),
        ("rows", ["sorted(start)", "start[9] == 3", "range(start, 0, 50)"]),
        ("marked", ["range(a, 0, 100)"]),
        ("pitched", ["pitch >= width"]),
        ("strided", ["stride == 2", "gridDim.x == 1"]),
        ("asserted", ["gridDim.x == 1"]),
        ("asserted_data", ["gridDim.x == 1"]),
        ("narrow", []),
        ("ticketed", ["blockDim.x * gridDim.x <= 1000"]),
    ],
)
def test_a_search_keeps_to_the_assumptions(name, assume):
    one_block = ["gridDim.x == 1"] if name in ("rows", "marked") else []
    outcome = on(name, launch(assume=assume + one_block)).search()
    assert (outcome.findings, outcome.alarms, outcome.stopped) == ((), (), None)


def test_a_search_solves_relations_through_host_variables():
    start = replace(launch(assume=["width == 3 * n + 100", "pitch == width - 1"]), host_variables={"n": (0, 1 << 30)})
    start = replace(start, assumptions=(*start.assumptions, parse("blockDim.x == width")))
    (finding,) = on("pitched", start).search().findings
    assert finding.values["width"] % 3 == 1
    assert finding.values["pitch"] + 1 == finding.values["width"] == finding.witness.block[0]


@pytest.mark.parametrize(
    ("name", "assume", "witness"),
    [
        ("scatter", "distinct(key)", replace(ONE_BLOCK, cells=cells("key", {1: 5, 2: 5}))),
        ("scatter", "range(key, 0, 5)", replace(ONE_BLOCK, cells=cells("key", {1: 5}))),
        ("rows", "sorted(start)", replace(ONE_BLOCK, cells=cells("start", {1: 9, 2: 5}))),
        ("pitched", "pitch >= width", Witness((64, 1, 1), (2, 1, 1), {"width": 9, "pitch": 2})),
    ],
)
def test_a_witness_that_breaks_an_assumption_is_not_run(name, assume, witness):
    outcome = on(name, launch(assume=[assume])).replay(witness)
    assert not outcome.findings
    assert "break an assumption" in outcome.stopped


def test_a_witness_that_makes_a_divisor_of_the_launch_zero_is_not_run():
    start = replace(launch(assume=["width == n / pitch"]), host_variables={"n": (0, 1 << 30)})
    outcome = on("pitched", start).replay(Witness((64, 1, 1), (2, 1, 1), {"width": 9, "pitch": 0}))
    assert "break an assumption" in outcome.stopped


def test_cells_in_a_distinct_array_repeat_no_value_of_the_fill():
    witness = replace(ONE_BLOCK, cells=cells("key", {1: 5, 5: 9, 20: 1000}))
    outcome = on("scatter", launch(assume=["distinct(key)"])).replay(witness)
    assert (outcome.findings, outcome.stopped) == ((), None)


def test_a_race_that_a_made_up_value_steers_is_only_an_alarm():
    outcome = on("clocked").search()
    assert (outcome.verdict, [alarm.confirmed for alarm in outcome.alarms]) == ("possible-race", [False])


def test_a_texture_that_steers_holds_contents_that_a_real_one_can():
    outcome = on("fetched").search()
    assert (outcome.verdict, outcome.notes) == ("race", ("the run filled every texture with zeros",))
    assert on("fetched_twice").search().verdict == "unknown"


def test_a_run_computes_results_and_proves_nothing(tmp_path):
    x, y = np.arange(12, dtype=">f4").reshape(3, 4), np.ones((3, 4), np.float32)
    np.save(tmp_path / "x.npy", x)
    start = launch(8, 2, arrays={"x": tmp_path / "x.npy", "y": y}, a=2.0, n=12)
    result, arrays, *_ = run_kernel(kernel_in(SOURCE, "saxpy"), start, Rules())
    assert (result.verdict, result.method) == ("unknown", "run")
    (path,) = save_arrays(arrays, tmp_path / "out")
    assert path.name == "y.npy"
    np.testing.assert_array_equal(np.load(path), 2 * x + 1)


def test_a_run_fills_pointers_inside_structs_and_says_what_it_chose():
    result, arrays, *_ = run_kernel(kernel_in(SOURCE, "structs"), launch(3, 1), Rules())
    assert arrays["view.points"].tolist() == [[0, -1], [1, -1], [2, -1]]
    assert arrays["mixed"].tolist() == [(0, 7), (1, 7), (2, 7)]
    assert "the run used view.count = 3, since no value was given" in result.notes


def test_a_counter_that_is_not_restored_gets_a_note():
    result, arrays, *_ = run_kernel(kernel_in(SOURCE, "ticketed"), launch(8, 1), Rules())
    assert arrays["tickets"].tolist() == [8]
    assert any("does not restore" in note for note in result.notes)


def test_an_endless_run_ends_at_the_time_limit():
    result, arrays, *_ = run_kernel(kernel_in(SOURCE, "endless"), launch(8, 1), Rules(timeout=0.5))
    assert (result.verdict, arrays) == ("unknown", {})
    assert result.reason.startswith(f"k.cu:{line_with(SOURCE, 'endless')}: ")


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (launch(8), "needs gridDim.x: give --grid"),
        (launch(8, 1, arrays={"key": np.zeros(8)}), "give it int32, not float64"),
        (launch(8, 1, arrays={"key": np.array(["a"])}), "not numbers"),
        (launch(8, 1, ["distinct(key)"], {"key": np.zeros(8, np.int32)}), "breaks the assumption distinct"),
        (launch(8, 1, ["key[0] == 1"], {"key": np.zeros(8, np.int32)}), "meet the assumptions"),
    ],
)
def test_bad_input_for_a_run_is_named(start, message):
    with pytest.raises(InputError, match=message):
        run_kernel(kernel_in(SOURCE, "scatter"), start, Rules())


@pytest.mark.parametrize("content", [None, b"", b"not an array", b"\x93NUMPY\x01\x00\x08\x00{'a':1 \n"])
def test_a_file_that_is_no_array_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "key.npy").write_bytes(content)
    with pytest.raises(InputError, match=r"cannot read .*key\.npy"):
        run_kernel(kernel_in(SOURCE, "scatter"), launch(8, 1, arrays={"key": tmp_path / "key.npy"}), Rules())
