"""Findings under a launch in the source, whose witnesses should be inputs that the program can pass."""

import pytest

from projects import checks, prepared, write
from raceproof.checker.verdict import check_kernel
from raceproof.core.expression import show

SOURCE = """
#define K(name) __global__ void name(int *out, const int *p, const int *q)
#define RUN(name) void run_##name(int *out, int *p, int *q) { name<<<2, 8>>>(out, p, q); }
#define T int t = threadIdx.x, b = blockIdx.x;
__device__ int rank_in(const int *sorted, int key) {
  int at = 0;
  for (int step = sorted[16] & 7; step > 0; step >>= 1) if (sorted[at + step - 1] < key) at += step;
  return at;
}
K(packed) { T if (t < q[b]) out[p[b] + q[b] + t] = t; }
K(packed_with_no_place) { T out[p[b] + q[b]] = t; }
K(row_of_every_thread) { T for (unsigned k = 0; k < q[b]; k++) out[p[b] + k] = t; }
K(row_of_every_block) { T if (t < q[0]) out[p[0] + q[0] + t] = b; }
K(rows_of_every_thread) { T for (int r = 0; r < q[0]; r++) out[p[r] + q[r + 1]] = t; }
K(row_of_odd_threads) { T for (int k = 0; k < q[t & 1]; k++) out[p[t & 1] + k] = t; }
K(counted) { T if (t < q[b]) out[p[b] + q[b] + t] += t; }
K(scattered) { T if (q[t]) out[p[t] % 4] = t; }
K(merged) { T out[b * 8 + t + rank_in(q, p[t] + q[t])] = t; }
K(last) { T __shared__ int s[8]; s[t] = t; __syncthreads(); out[b * 8 + t] = s[p[b] * q[b]]; }
K(past_the_last) { T __shared__ int s[8]; s[t] = t; __syncthreads(); out[b * 8 + t] = s[p[b] * q[b] + 8]; }
K(loop_past_the_last) { T __shared__ int s[8]; for (int k = 0; k < (q[0] & 3); k++) s[8 + k + (p[0] & 3)] = 1; }
K(never_launched) { T if (t < q[b]) out[p[b] + q[b] + t] = t; }
RUN(packed) RUN(packed_with_no_place) RUN(counted) RUN(scattered) RUN(merged) RUN(last) RUN(past_the_last)
RUN(row_of_every_thread) RUN(row_of_every_block) RUN(rows_of_every_thread) RUN(row_of_odd_threads)
RUN(loop_past_the_last)

__global__ void groups(int *out, int n) { for (int k = 0; k < n; k++) out[threadIdx.x * 8 + k] = threadIdx.x; }
void run_groups(int *out, int wide) { groups<<<1, 8>>>(out, wide ? 12 : 4); }
__global__ void rows(int *out, long n) { out[blockIdx.x] = n; }
void run_rows(int *out, long n) { rows<<<n / 320, 1>>>(out, n); }
__global__ void late(int *out, int n) { if (threadIdx.x >= 256 + n) out[threadIdx.x - 256] = out[threadIdx.x % 2]; }
void run_late(int *out, int n, int threads) { late<<<1, threads>>>(out, n); }
__global__ void bytes(char *out, int pitch, int n) { if (n % 2) ((int *)(out + blockIdx.x * pitch))[n / 2] = 0; }
void run_bytes(char *out, int pitch, int n) { bytes<<<4, 1>>>(out, pitch, n); }
"""


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    return checks(prepared(write(tmp_path_factory.mktemp("inputs"), {"a.cu": SOURCE})))


def checked(planned, name, check):
    ((kernel, launch, rules, _),) = planned[name]
    return check_kernel(kernel, launch, rules._replace(checks=(check,), timeout=120))


@pytest.mark.parametrize("name", ["packed", "merged"])
def test_arrays_that_must_agree_confirm_no_race(planned, name):
    result = checked(planned, name, "races")
    assert result.verdict == "possible-race"
    assert not result.findings[0].confirmed
    assert "what the program puts in" in result.findings[0].explanations[-1]


@pytest.mark.parametrize(
    "name",
    [
        "packed_with_no_place",
        "row_of_every_thread",
        "row_of_every_block",
        "rows_of_every_thread",
        "row_of_odd_threads",
        "counted",
        "scattered",
        "never_launched",
    ],
)
def test_other_races_on_contents_stay_confirmed(planned, name):
    assert checked(planned, name, "races").verdict == "race"


@pytest.mark.parametrize(
    ("name", "verdict"), [("last", "possible-fault"), ("past_the_last", "fault"), ("loop_past_the_last", "fault")]
)
def test_a_fault_stays_confirmed_if_plain_contents_give_it(planned, name, verdict):
    assert checked(planned, name, "memory").memory.verdict == verdict


def test_what_a_listed_value_breaks_is_no_condition(planned):
    assert checked(planned, "groups", "races").verdict == "race"


def test_a_wide_size_is_taken_to_fit_a_dim3(planned):
    launch = planned["rows"][0].launch
    assert list(map(show, launch.assumptions)) == ["gridDim.x == n / 320"]
    assert "the 64-bit value of gridDim.x fits a dim3" in launch.premises


def test_a_witness_has_whole_warps_and_positive_sizes(planned):
    witness = checked(planned, "late", "races").findings[0].witness
    assert witness.block[0] % 32 == 0
    assert witness.arguments["n"] > 0


def test_only_sizes_that_misalign_must_be_multiples(planned):
    memory = checked(planned, "bytes", "memory").memory
    assert memory.verdict == "conditional"
    assert "pitch % 4 == 0" in memory.conditions
