"""Findings and conditions are held against the sizes and arguments that the host code can pass."""

from dataclasses import replace

import pytest

from projects import checks, prepared, write
from raceproof.checker.verdict import check_kernel
from raceproof.core.expression import parse

PRELUDE = """
#include <cmath>
#define t ((int)threadIdx.x)
#define RACE out[0] = t;
#define GROUPS for (int k = 0; k < n; k++) out[t * 8 + k] = t;
#define ROWS for (int k = 0; k < n; k++) out[t * m + k] = t;
#define TILE __shared__ int s[64]; s[t] = t; __syncthreads(); out[t] = s[n];
"""
# The verdict, the kernel and its host code, where RUN(n, m) launches one block of 64 threads.
RACES = {
    "dropped_relation": ("race-free", "if (blockIdx.x > n) RACE", "K<<<z / 64 + 1, 64>>>(out, (int)(z / 64), m);"),
    "dropped_relation_met": ("race", "if (blockIdx.x == n) RACE", "K<<<z / 64 + 1, 64>>>(out, (int)(z / 64), m);"),
    "dropped_guard": ("race-free", "if (n % 32) RACE", "if (n == 32 * m) RUN(n, 0)"),
    "dropped_guard_met": ("race", "if (n > 70) RACE", "if (n == 32 * m) RUN(n, 0)"),
    "overflow_in_an_arm_not_taken": (
        "race",
        "if (n == 0 && m > 1 << 30) RACE",
        "if (m == 32 * n) RUN(m > 99 ? 0 : (((((m * 3 + 1) * 3 + 1) * 3 + 1) * 3 + 1) * 3 + 1) * 3 + 1, m)",
    ),
    "quotient": ("race-free", "if (n < 0) RACE", "RUN((unsigned)m / 2, 0)"),
    "table": ("race-free", "if (n == 3) RACE", "static const int sizes[] = {1, 2, 4, 8}; RUN(sizes[m & 3], 0)"),
    "table_met": ("race", "if (n == 3) RACE", "static const int sizes[] = {1, 2, 4, 3}; RUN(sizes[m & 3], 0)"),
    "table_changed": ("race", "if (n == 3) RACE", "int sizes[] = {1, 2}; sizes[n & 1] = m; RUN(sizes[n & 1], 0)"),
    "loop": ("possible-race", "if (n % 2 == 0) RACE", "for (int s = 1; s < n; s *= 3) RUN(s, 0)"),
    "loop_met": ("race", "if (n == 27) RACE", "for (int s = 1; s < n; s *= 3) RUN(s, 0)"),
    "loop_from_an_input": ("race", "if (n == 65) RACE", "for (; n > 1; n = (n + 63) / 64) RUN(n, 0)"),
    "loop_from_a_limited_input": (
        "possible-race",
        "if (n > 100) RACE",
        "if (m < 99) for (; m > 0; m = m * 2 / 3) RUN(m, 0)",
    ),
    "two_counters": ("possible-race", "if (n + m != 9) RACE", "for (int i = 0, j = 9; i < n; i++, j--) RUN(i, j)"),
    "arm_within_a_sum": ("race", "GROUPS", "RUN((m ? 12 : n) + 1, 0)"),
    "rounded_up_by_a_test": (
        "conditional",
        "for (int row = 0; row < 2; row++) out[row * n + blockIdx.x * 64 + t] = t;",
        "K<<<n % 64 != 0 ? n / 64 + 1 : n / 64, 64>>>(out, n, m);",
    ),
    "clamp": ("race", "GROUPS", "RUN(n < 100 ? n : 100, 0)"),
    "root": ("possible-race", "if (n < 0) RACE", "RUN(sqrtf(m), 0)"),
    "root_of_no_account": ("race", "if (t < n) RACE", "RUN(sqrtf(m), 0)"),
    "one_arm": ("race", "GROUPS", "RUN(m ? 12 : n, 0)"),
    "one_harmless_arm": ("conditional", "GROUPS", "RUN(m ? 4 : n, 0)"),
    "shifted": ("race", "GROUPS", "RUN(4 << (m & 3), 0)"),
    "accepted_values": ("race", "GROUPS", "if (n == 4 || n == 12) RUN(n, 0)"),
    "accepted_range": ("conditional", "GROUPS", "if (n > 0 && n < 12) RUN(n, 0)"),
    "two_choices": ("race", "ROWS", "RUN(z ? 12 : 4, m ? 16 : 8)"),
    "never_met": ("race", "for (int k = 0; k < 8; k++) out[t * m + k] = t;", "RUN(0, (int)(z * n % 8))"),
    "last_round": ("race", "out[t * n] = t;", "for (int k = m; k >= 0; k--) RUN(k, 0)"),
    "halved_to_one": ("race", "for (int k = 0; k < 8; k++) out[t * n + k] = t;", "for (; m > 0; m /= 2) RUN(m, 0)"),
    "no_round": ("race", "for (int k = 0; k < 8; k++) out[t * n + k] = t;", "n = 1; while (n < m) n *= 2; RUN(n, 0)"),
    "tied_strides": ("race", "out[t * n + blockIdx.x * m] = t;", "K<<<4, 64>>>(out, (int)z, (int)(z + z));"),
    "last_block": ("race", "out[t % 64] = t;", "for (; m <= 128; m++) K<<<1, m>>>(out, n, 0);"),
    "countdown": ("race", "out[t * n] = t;", "while (m--) RUN(m, 0)"),
    "clamped_round": ("race", "for (int k = 0; k < n; k++) if (k == t) out[k > 5 ? 5 : k] = t;", "RUN(n, 0)"),
}
MEMORY = {
    "index_of_one_harmless_arm": ("conditional", "TILE", "RUN(m ? 63 : n, 0)"),
    "unreached": ("conditional", "if (n % 32) { TILE out[t] = s[t + 64]; }", "if (n == 32 * m) RUN(n, 0)"),
    "index_of_one_arm": ("fault", "TILE", "RUN(m ? 64 : n, 0)"),
}


def source(name, kernel, host):
    host = host.replace("K<", f"{name}<")
    return f"""
#define RUN(n, m) {name}<<<1, 64>>>(out, n, m);
__global__ void {name}(int *out, int n, int m) {{ {kernel} }}
void run_{name}(int *out, int n, int m, size_t z) {{ {host} }}
#undef RUN
"""


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    text = PRELUDE + "".join(source(name, *row[1:]) for name, row in (RACES | MEMORY).items())
    return checks(prepared(write(tmp_path_factory.mktemp("values"), {"a.cu": text})))


def checked(planned, name, check):
    ((kernel, launch, rules, _),) = planned[name]
    return check_kernel(kernel, launch, rules._replace(checks=(check,), timeout=120))


@pytest.mark.parametrize("name", RACES)
def test_races(planned, name):
    assert checked(planned, name, "races").verdict == RACES[name][0]


@pytest.mark.parametrize("name", MEMORY)
def test_memory(planned, name):
    assert checked(planned, name, "memory").memory.verdict == MEMORY[name][0]


def test_a_witness_meets_a_guard_that_was_left_out(planned):
    assert checked(planned, "dropped_guard_met", "races").findings[0].witness.arguments["n"] % 32 == 0


def test_a_narrower_launch_that_is_refused_is_no_error_of_the_users(planned):
    ((kernel, launch, rules, _),) = planned["one_harmless_arm"]
    example = replace(launch, arguments={"n": 9, "m": 0})
    dividing = replace(launch, arguments={}, assumptions=(parse("n / m < 99"),), examples=(example,))
    result = check_kernel(kernel, dividing, rules._replace(checks=("races",), timeout=120))
    assert result.verdict == "unknown"
    assert "divides by zero" in result.reason
