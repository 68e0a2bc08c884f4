import numpy as np
import pytest

from dynamic_support import engine, kernel_in, launch, line_with
from raceproof.core.errors import InputError
from raceproof.dynamic.amplify import summary
from raceproof.dynamic.commands import amplify_kernel
from raceproof.ir.launch import Rules

SOURCE = r"""
#define T threadIdx.x
__global__ void scale(const float *in, float *out, float factor, int n) { if (T < n) out[T] = in[T] * factor; }
__global__ void clamp(const float *in, float *out) {
  float x = in[T];
  while (x > 1) x /= 2;
  out[T] = x < 0 ? 0 : x;
}
__global__ void private_bins(const int *in, int *out) {
  int bins[8] = {};
  for (int k = 0; k < 4; k++) bins[in[4 * T + k] & 7]++;
  out[T] = bins[3];
}
__global__ void sparse_rows(const int *start, const int *column, const float *x, float *y) {
  float sum = 0;
  for (int k = start[T]; k < start[T + 1]; k++) sum += x[column[k]];
  y[T] = sum;
}
__global__ void histogram(const int *in, int *bins) { atomicAdd(&bins[in[T]], 1); }
__global__ void block_histogram(const int *in, int *bins) { atomicAdd_block(&bins[in[T]], 1); }
__global__ void table(const float *in, float *out) {
  __shared__ int order[64];
  order[T] = (T * 5 + 3) % 64;
  __syncthreads();
  out[order[63 - T]] = in[T];
}
__global__ void half_table(float *out) {
  __shared__ int order[64];
  if (T < 63) order[T] = T;
  __syncthreads();
  out[order[T]] = 1;
}
__global__ void untaken_store(const int *in, float *out) {
  __shared__ int order[64];
  order[T] = T;
  if (in[T] == 1234567 * in[T + 1] + 89) order[T] = 0;
  __syncthreads();
  out[order[T]] = T;
}
__global__ void swap(int *a) {
  int i = 2 * T, j = i + 1;
  if (a[i] > a[j] || a[i] == 7) { int kept = a[i]; a[i] = a[j]; a[j] = kept; }
}
__global__ void loop_in_side(const int *a, int *out) {
  if (a[T] < 0) return;
  for (int k = 0; k < 4; k++) { if (a[k] & 1) continue; out[4 * T + k] = a[k]; }
}
__global__ void sides_meet(const int *a, int *out) { if (a[T] > 3) out[T] = T; else out[T + 1] = T; }
__global__ void never_both(const int *a, int *out) { if (a[0] > 3) out[T] = T; else out[T + 1] = T; }
__global__ void flag(const int *a, int *found) { if (a[T] > 3) *found = 1; }
__global__ void equal_by_luck(const int *a, int *out) { *out = a[T] == 1234567 * a[T + 1] + 89; }
__global__ void barrier_on_data(const int *a, int *out) { if (a[0]) __syncthreads(); out[T] = 1; }
__global__ void loop_on_data(const int *a, int *out) { for (int k = 0; k < a[T]; k++) out[4 * T + k] = T; }
__global__ void after_loop_on_data(const int *a, int *out) {
  int k = 0;
  while (a[k] == 99) k++;
  out[T + k * (T & 1)] = T;
}
__global__ void scatter(const int *key, float *out) {
  int k = key[T];
  int slot = k * 2;
  out[slot] = T;
}
__global__ void counted(const int *count, float *out) { for (int k = 0; k < count[0]; k++) out[4 * T + k] = T; }
__global__ void ticket(int *next, int *out) { out[atomicAdd(next, 1)] = T; }
__global__ void handover(int *ready, int *data, int *out) {
  if (T == 0) { *data = 5; __threadfence(); atomicExch(ready, 1); }
  if (T == 32 && atomicAdd(ready, 0) == 1) { __threadfence(); *out = *data; }
}
__global__ void unchecked_handover(int *ready, int *data, int *out) {
  if (T == 0) { *data = 5; __threadfence(); atomicExch(ready, 1); }
  if (T == 32) { atomicAdd(ready, 0); __threadfence(); *out = *data; }
}
__global__ void timed(long long *out) { out[T] = clock64(); }
__global__ void stale(float *out) { __shared__ float s[64]; if (T) s[T] = 1; out[T] = s[T]; }
__global__ void stale_side(const int *a, float *out) { __shared__ float s[64]; if (a[T] == 99) out[T] = s[T]; }
__global__ void optional(const float *bias, float *out) { if (!bias) out[0] = T; else out[T] = bias[T]; }
__global__ void aligned(float *out) { out[(size_t)out % 16 ? 0 : T] = T; }
__global__ void distance(float *out) { float *p = out + T; out[p - out] = 1; }
__global__ void shuffled(const int *a, int *out) { out[T + __shfl_xor_sync(~0u, a[T] == 99, 1)] = T; }
__global__ void voted(const int *a, int *out) { out[__syncthreads_or(a[T] == 99) ? 0 : T] = T; }
__global__ void trapping(const int *a, int *out) { if (a[T] < 0) __trap(); __syncthreads(); out[T] = 1; }
__global__ void unset(int *out, int n) { int k; if (n > 0) k = T; out[k] = T; }
__global__ void shift(const float *in, float *out) { out[T] = in[T + 1]; }
__global__ void through(float **rows) { rows[T][0] = T; }
__global__ void divide(int *out, int n) { out[T] = 100 / n; }
__global__ void lock_step(const int *a, volatile int *s) {
  if (a[T] == 1234567 * a[T + 1] + 89) s[T] = 1; else s[T + 1] = 2;
}
__global__ void neighbours(volatile int *s) { s[T] = 1; s[T + 1] = 2; }
struct Pair { float x, y; };
__global__ void gather(const Pair *in, const int *at, Pair *out) { out[T] = in[at[T]]; }
__global__ void absent_lanes(const int *a) { if (T < 16) __shfl_sync(~0u, a[T], 0); __syncthreads(); }
__global__ void named_vote(const int *a) {
  if (T < 32) asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; bar.red.or.pred p, 1, p; }" :: "r"(a[T]));
  else __syncthreads();
}
__global__ void shuffle_on_data(const int *a) { if (a[T] == 99) __shfl_sync(~0u, T, 0); __syncthreads(); }
__global__ void mask_from_data(const int *a) { if (T < 16) __ballot_sync(a[0] | 0xffff, 1); __syncthreads(); }
__global__ void alike_shuffles(int *a) { if (a[T] > 3) a[T] = __shfl_sync(~0u, T, 0); }
__global__ void summed_lanes(int *a) { if (T < 40) a[T] += __shfl_down_sync(~0u, a[T], 1); else return; __syncwarp(); }
__global__ void window_tested(int *out) { __shared__ int s[4]; out[__cvta_generic_to_shared(s) < 99 ? T : 0] = T; }
__global__ void window_used() {
  __shared__ int s[64];
  asm volatile("st.shared.u32 [%0], 1;" :: "r"((unsigned)__cvta_generic_to_shared(s) + 4 * T));
}
"""


def amplified(name, start=None, **rules):
    return engine(kernel_in(SOURCE, name), start or launch(64, 1), **rules).amplify(determinism=True)


@pytest.mark.parametrize(
    "name",
    ["clamp", "private_bins", "sparse_rows", "histogram", "table", "swap", "loop_in_side", "flag", "distance",
     "trapping", "gather", "alike_shuffles", "summed_lanes", "window_used"],
)  # fmt: skip
def test_one_run_proves_it_for_all_data(name):
    result = amplified(name)
    assert (result.proved, result.invariant, result.configuration) == (True, True, ()), result.reason


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("untaken_store", "in[]"),
        ("barrier_on_data", "a[0]"),
        ("loop_on_data", "a[]"),
        ("after_loop_on_data", "a[]"),
        ("scatter", "key[]"),
        ("ticket", "the order of atomics"),
        ("aligned", "the address of out"),
        ("shuffled", "a[]"),
        ("voted", "a[]"),
        ("unset", "an uninitialised variable"),
        ("through", "rows[]"),
        ("shuffle_on_data", "a[]"),
        ("mask_from_data", "a[0]"),
        ("window_tested", "the address of s"),
    ],
)
def test_no_run_is_made_when_none_could_be_a_proof(name, source):
    result = amplified(name)
    assert (result.proved, result.invariant, result.ran) == (False, False, False)
    assert source in [chain.input for chain in result.chains]


def test_a_meeting_that_exchanges_data_still_waits_for_its_threads():
    assert amplified("absent_lanes").verdict == "divergence"
    result = amplified("named_vote")
    assert (result.ran, result.proved) == (True, False)


def test_the_configuration_is_only_what_reaches_an_address_or_a_branch():
    result = amplified("scale", launch(64, 1, n=40, factor=2.0))
    assert (result.proved, result.configuration, result.free) == (True, ("n",), ("factor", "in[]"))
    assert "race-free for every value of: factor, in[]" in summary.describe(result)


@pytest.mark.parametrize(("start", "missing"), [(launch(64, 1), "n"), (launch(64, n=3), "gridDim.x")])
def test_an_open_size_or_argument_leaves_it_invariant_but_unproved(start, missing):
    result = amplified("scale", start)
    assert (result.invariant, result.ran, result.proved) == (True, False, False)
    assert result.reason.endswith(f"leaves open: {missing}")


def test_equations_fix_sizes_arguments_and_single_elements():
    assert amplified("scale", launch(grid=1, assume=["n == blockDim.x - 2", "blockDim.x == 48"])).proved
    result = amplified("counted", launch(64, 1, assume=["count[0] == 4"]))
    assert (result.proved, result.configuration) == (True, ("count[0]",))
    assert amplified("counted", launch(64, 1, assume=["count[0] == 5"])).verdict == "race"
    assert not amplified("counted", launch(64, 1, assume=["count[0] <= 5"])).proved


def test_a_given_array_is_fixed_and_the_proof_says_so():
    result = amplified("scatter", launch(64, 1, arrays={"key": np.arange(64, dtype=np.int32)[::-1]}))
    assert (result.proved, result.assumptions) == (True, ("key holds the given array",))
    assert amplified("scatter", launch(64, 1, arrays={"key": np.arange(64, dtype=np.int32) // 2})).verdict == "race"


def test_a_given_array_is_relied_on_only_if_counting_both_sides_fails():
    given = {"a": np.full(128, 9, np.int32)}
    assert amplified("swap", launch(64, 1, arrays=given)).configuration == ()
    result = amplified("sides_meet", launch(64, 1, arrays=given))
    assert (result.proved, result.configuration) == (True, ("a[]",))


def test_the_chain_lists_the_lines_from_the_input_to_the_address():
    (chain,) = amplified("scatter").chains
    lines = [line_with(SOURCE, part) for part in ("int k = key[T]", "int slot", "out[slot]")]
    assert (chain.reaches, [step.line for step in chain.steps]) == ("address", lines)


def test_shared_memory_that_the_run_reads_unwritten_is_an_input():
    result = amplified("half_table")
    assert (result.proved, result.invariant) == (False, False)
    assert "uninitialised order" in result.reason


def test_a_conflict_between_sides_is_a_race_only_with_data_that_shows_it():
    (finding,) = amplified("sides_meet").outcome.findings
    assert (finding.replayed, finding.approximation_class, finding.approximated) == (True, "CDDI", ("a",))
    result = amplified("never_both")
    assert result.verdict == "possible-race"
    assert [alarm.confirmed for alarm in result.outcome.alarms] == [False]


def test_equal_writes_are_benign_only_if_no_input_reaches_them():
    assert "benign" in amplified("flag").outcome.notes[0]
    assert amplified("equal_by_luck").verdict == "possible-race"


def test_atomics_of_block_scope_excuse_nothing_across_blocks():
    assert not amplified("block_histogram", launch(64, 2)).proved
    assert amplified("block_histogram", launch(64, 2), scope="block").proved


def test_order_that_rests_on_a_flag_is_never_proved():
    assert amplified("handover", launch(64, 1, ["ready[0] == 0"])).verdict == "unknown"
    assert amplified("unchecked_handover").verdict == "race"


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("table", ()),
        ("swap", ()),
        ("histogram", ("the order of atomics",)),
        ("stale", ("uninitialised s",)),
        ("stale_side", ("uninitialised s",)),
    ],
)
def test_determinism(name, causes):
    result = amplified(name)
    assert (result.proved, result.deterministic, result.nondeterminism) == (True, not causes, causes)


def test_a_clock_in_an_output_is_race_free_but_not_deterministic():
    result = amplified("timed")
    assert (result.proved, result.deterministic) == (True, False)


def test_a_pointer_that_is_tested_may_be_null():
    assert not amplified("optional").proved
    assert amplified("optional", launch(64, 1, assume=["bias != 0"])).proved
    assert amplified("optional", launch(64, 1, bias=0)).verdict == "race"


def test_aliased_arguments_are_one_array():
    assert amplified("shift").proved
    assert amplified("shift", launch(64, 1, aliases=(("in", "out"),))).verdict == "race"


def test_lock_step_orders_statements_but_not_the_sides_of_a_branch():
    assert amplified("neighbours", launch(32, 1), warp_sync=True).proved
    assert not amplified("lock_step", launch(32, 1), warp_sync=True).proved


def test_unwritten_indices_are_noticed_when_determinism_is_not_asked_for():
    assert not engine(kernel_in(SOURCE, "half_table"), launch(64, 1)).amplify().proved


def test_a_launch_too_large_to_run_is_still_searched():
    result, amplification = amplify_kernel(kernel_in(SOURCE, "sides_meet"), launch(1024, 1 << 30), Rules())
    assert (result.verdict, amplification.proved) == ("race", False)


@pytest.mark.parametrize("assume", ["n > 3 && n < 2", "blockDim.x == 5"])
def test_contradictory_assumptions_are_an_error(assume):
    with pytest.raises(InputError, match="contradict"):
        amplify_kernel(kernel_in(SOURCE, "scale"), launch(64, 1, [assume]), Rules())


def test_a_run_that_faults_is_unknown_with_its_line():
    result, _ = amplify_kernel(kernel_in(SOURCE, "divide"), launch(64, 1, n=0), Rules())
    assert (result.verdict, result.method) == ("unknown", "run")
    assert result.reason.startswith(f"k.cu:{line_with(SOURCE, '100 / n')}: ") and "zero" in result.reason
