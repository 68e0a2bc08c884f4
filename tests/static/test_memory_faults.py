"""Each rule of the static memory check, with a twin that really faults.

A row expects `safe`, the kind of a replayed fault, or the list of conditions. `a`, `b` and `in` are taken to be in
bounds unless the row has an assumption of its own.
"""

import pytest

from raceproof.checker.verdict import check_kernel
from raceproof.core.expression import Number, parse
from raceproof.ir.buffers import HostBuffer
from raceproof.ir.launch import Launch, Rules
from static_support import Kernels

FULL = "0xffffffff"
LENGTHS = {"assume": "length(a) == n && length(b) == m && length(in) == n", "block": None, "grid": None}
RANGED = "length(b) == m && length(in) == n && range(in, 0, "
OPEN = {"assume": "1", "block": None, "grid": None}
SIZES = {"block": None}
ROUNDED = {"block": 256, "grid": None, "assume": "gridDim.x == (n + 255) / 256 && length(a) == n && n < 1000000"}
MATRIX = {"block": (16, 16), "grid": None, "assume": "length(a) == n * m && n > 0 && m > 0 && n < 9999 && m < 9999"}
WHOLE_TILES = {"grid": None, "assume": "n == 64 * gridDim.x && in_bounds(a)"}
XY = "int r = blockIdx.y * 16 + threadIdx.y, c = blockIdx.x * 16 + threadIdx.x;"
RING = "for (int k = 1; k < n; k++) {{ s[k % 2 * 64 + t] = k; SYNC a[t] += s[(k - 1) % 2 * 64 + 63 - t]; SYNC }}"
STRIDED = "for (int j = t; j < n; j += blockDim.x) s[j] = 0; SYNC for (int j = t; j < n; j += blockDim.x) a[j] = s[%s];"
ARGMAX = "int at = 0; for (int j = 0; j < n; j++) if (in[j] % 2) at = j;"
SWIZZLE = "s[t / 8 * 8 + (t % 8 ^ t / 8)]"
TREE = "for (int d = blockDim.x / 2; d > 0; d /= 2) { if (t < d) s[t] += s[t + d]; SYNC } if (t == 0) a[0] = s[0];"
SHUFFLE = "int v = in[t]; for (int d = 16; d; d /= 2) { int o = __shfl_down_sync(~0u, v, d); %s v += o; } a[t] = v;"
STAGED = """if (m < 0 || m > 1000) return; for (int j = t; j < m; j += blockDim.x) s[j] = in[j];
    for (int j = t; j < %s; j += blockDim.x) a[j] = s[j];"""
ROW_SUM = "if (%s) atomicAdd(a, __shfl_xor_sync(~0u, t, %d));"
TILE = """__shared__ int v[128][2]; int r = threadIdx.y * blockDim.x + t; %s v[r / 2][r %% 2] = 1; SYNC
    for (int k = 0; k < 8; k++) atomicAdd(a, v[threadIdx.y * 8 + k][0] * v[t * 8 + k][1]);"""

BOUNDS = {
    "guarded": ("safe", "if (i < n) a[i] = in[i];", LENGTHS),
    "off_by_one": ("out-of-bounds", "if (i <= n) a[i] = 0;", LENGTHS),
    "predecessor": ("safe", "unsigned j = i; if (j > 0 && i < n) a[j] = in[j - 1];", LENGTHS),
    "unsigned_below_zero": ("out-of-bounds", "unsigned j = i; if (i < n) a[j] = in[j - 1];", LENGTHS),
    "wrapping_guard": ("safe", "unsigned j = threadIdx.x - un; if (j < 1024) s[j] = 0;", SIZES),
    "clamped": ("safe", "if (i < n) a[i] = in[min(max(i - 1, 0), n - 1)] + in[min(i + 1, n - 1)];", LENGTHS),
    "clamped_too_high": ("out-of-bounds", "if (i < n) a[i] = in[min(i + 1, n)];", LENGTHS),
    "matrix": ("safe", XY + "if (r < n && c < m) a[r * m + c] = 0;", MATRIX),
    "matrix_row_too_many": ("out-of-bounds", XY + "if (r <= n && c < m) a[r * m + c] = 0;", MATRIX),
    "digits": ("safe", "if (i < n * m) a[i % m * n + i / m] = 0;", MATRIX),
    "digits_shifted": ("out-of-bounds", "if (i < n * m) a[i % m * n + i / m + 1] = 0;", MATRIX),
    "vector_tail": ("safe", "if (4 * i + 3 < n) ((int4 *)a)[i] = int4{};", ROUNDED),
    "vector_without_tail": ("out-of-bounds", "if (4 * i < n) ((int4 *)a)[i] = int4{};", ROUNDED),
    "rounded_rows": (
        "out-of-bounds",
        "if (t < 200) a[(blockIdx.x * 256 + t) * m] = 0;",
        ROUNDED | {"assume": "gridDim.x == (n + 255) / 256 && length(a) == n * m && n < 9999 && m > 0 && m < 99"},
    ),
    "no_tail_guard": ("out-of-bounds", "a[i] = 0;", ROUNDED),
    "stated_range": ("safe", "if (i < n) b[in[i]] = 0;", LENGTHS | {"assume": RANGED + "m)"}),
    "stated_range_too_wide": ("out-of-bounds", "if (i < n) b[in[i]] = 0;", LENGTHS | {"assume": RANGED + "m + 1)"}),
    "argmax": ("safe", ARGMAX + "if (n > 0) a[at] = 0;", LENGTHS),
    "argmax_successor": ("out-of-bounds", ARGMAX + "if (n > 0) a[at + 1] = 0;", LENGTHS),
    "swizzled": ("safe", "s[960 + (t ^ 21)] = 0;"),
    "swizzled_out": ("out-of-bounds", "s[960 + (t ^ 85)] = 0;"),
    "local": ("safe", "int v[4] = {}; v[un % 4] = 1; a[t] = v[t % 4];"),
    "local_out": ("out-of-bounds", "int v[4] = {}; v[t % 5] = 1; a[t] = v[t % 4];"),
    "constant": ("safe", "a[t] = table[t % 8];"),
    "constant_out": ("out-of-bounds", "a[t] = table[t % 9];"),
    "device_variable_out": ("out-of-bounds", "(&ticket)[t] = 0;"),
    "unused_read": ("out-of-bounds", "volatile int x = s[t + 1000];"),
    "forwarded": ("safe", "u[t] = t; SYNC s[u[t]] = 0;"),
    "aligned": ("safe", "((int2 *)(s + 2))[t] = int2{};"),
    "misaligned": ("misaligned", "((int2 *)(s + 1))[t] = int2{};"),
    "tested_address": ("safe", "int *p = a + t; if ((size_t)p % 16 == 0) *(int4 *)p = int4{};"),
    "tested_pointer": ("safe", "if ((size_t)a % 16 == 0) ((int4 *)a)[t] = int4{};"),
    "pointer_tested_too_little": ("safe", "if ((size_t)a % 8 == 0) ((int4 *)a)[t] = int4{};"),  # if from cudaMalloc
    "tested_too_little": ("misaligned", "int *p = a + t; if ((size_t)p % 8 == 0) *(int4 *)p = int4{};"),
    "mode_of_each_thread": ("out-of-bounds", "__shared__ int two[2]; two[n + t] = 0;"),
    "null": ("out-of-bounds", "b[t] = 0;", {"arguments": {"b": 0}}),
    "null_tested": ("safe", "if (b) b[t] = 0;", {"arguments": {"b": 0}}),
}
CONDITIONS = {
    "vector": (["length(a) >= n"], "for (int j = i; j < n; j += gridDim.x * blockDim.x) a[j] = 0;", OPEN),
    "rows": (["length(a) >= n * m"], "if (i < n) for (int c = 0; c < m; c++) a[i * m + c] = 0;", OPEN),
    "stencil": (["length(a) >= n + 1"], "if (i < n) a[i] = a[i + 1];", OPEN),
    "whole_grid": (["length(a) >= blockDim.x * gridDim.x"], "a[i] = 0;", OPEN),
    "gather": (["range(in, 0, length(a))", "length(in) >= n"], "if (i < n) a[in[i]] = 0;", OPEN),
    "gather_rows": (
        ["range(in, 0, length(a) / m)", "length(in) >= n"],
        "if (i < n) for (int c = 0; c < m; c++) a[in[i] * m + c] = 0;",
        OPEN,
    ),
    "gather_in_row": (
        ["length(a) >= n * m", "length(in) >= n", "range(in, 0, m)", "m >= 0"],
        "if (i < n) a[i * m + in[i]] = 0;",
        OPEN,
    ),
    "sparse_rows": (
        ["length(in) >= n + 1", "range(in, 0, length(a) + 1)"],
        "if (i < n) for (int j = in[i]; j < in[i + 1]; j++) a[j] = 0;",
        OPEN,
    ),
    "bitmap": (["range(in, 0, 32 * length(a))", "length(in) >= n"], "if (i < n) atomicOr(a + in[i] / 32, 1);", OPEN),
    "window": (["length(a) >= n", "m <= n"], "for (int j = n - m; j < n; j++) a[j] = 0;", OPEN),
    "mode": (["n >= 0", "n <= 1"], "__shared__ int two[2]; two[n] = 0;"),
    "halo": (["in_bounds(a)"], "if (i < n) a[i - 1] = 0;", OPEN),
    "block_limit": (["blockDim.x <= 256"], "s[4 * t] = 0;", SIZES),
    "pitch": (["m % 4 == 0"], "*(int4 *)(a + t * m) = int4{};"),
    "rows_of_whole_warps": (["blockDim.x % 32 == 0"], ROW_SUM % ("threadIdx.y < n", 16), SIZES),
    "halves_of_a_warp": (["blockDim.x % 32 == 0"], ROW_SUM % ("threadIdx.y * 2 + t % 32 / 16 < n", 8), SIZES),
    "across_the_halves": ("uninitialised", ROW_SUM % ("threadIdx.y * 2 + t % 32 / 16 < 3", 16), SIZES),
    "rows_of_half_warps": ("uninitialised", ROW_SUM % ("threadIdx.y < 3", 16), {"block": (16, 4)}),
    "whole_warps_leave": ("safe", ROW_SUM % ("t / 2 < n / 16 * 16", 16)),
    "half_a_warp_leaves": ("uninitialised", ROW_SUM % ("t / 2 < 8", 16)),
    "loops_in_step": ("safe", STAGED % "m", SIZES),
    "second_loop_is_longer": ("uninitialised", STAGED % "m + 1", SIZES),
    "one_size": (["blockDim.x == 64"], "__shared__ int v[64]; v[t] = 1; SYNC a[t] = v[63];", SIZES),
    "one_tile": (["blockDim.x == 16", "blockDim.y == 16"], TILE % "", SIZES),
    "tile_with_a_hole": ("uninitialised", TILE % "if (r != 77)", SIZES),
    "whole_warps": (["blockDim.x % 32 == 0"], SHUFFLE % "", SIZES),
    "dynamic_shared": (["length(arena) >= blockDim.x"], "extern __shared__ int arena[]; arena[t] = 0;", SIZES),
}
UNINITIALISED = {
    "reversed": ("safe", "s[t] = t; SYNC a[t] = s[63 - t];"),
    "one_past": ("uninitialised", "s[t] = t; SYNC a[t] = s[64 - t];"),
    "written_later": ("uninitialised", "a[t] = s[63 - t]; SYNC s[t] = t;"),
    "own_write_later": ("uninitialised", "a[t] = s[t]; s[t] = t;"),
    "a_race_instead": ("safe", "a[t] = s[63 - t]; s[t] = t;"),
    "written_in_a_later_round": (
        "uninitialised",
        "a[t] = s[127 - t]; for (int k = 0; k < 2; k++) { s[64 * k + t] = t; SYNC }",
    ),
    "both_arms": ("safe", "if (t < n) s[t] = in[t]; else s[t] = 0; SYNC a[t] = s[63 - t];"),
    "one_arm": ("uninitialised", "if (in[t] > 0) s[t] = 1; SYNC a[t] = s[63 - t];"),
    "tree": ("safe", "s[t] = in[t]; SYNC " + TREE, SIZES),
    "tree_of_half": ("uninitialised", "if (t % 2) s[t] = in[t]; SYNC " + TREE),
    "strided": ("safe", "for (int j = t; j < 1024; j += blockDim.x) s[j] = 0; SYNC a[t] = s[un % 1024];", SIZES),
    "strided_reversed": ("safe", STRIDED % "n - 1 - j", {"block": None, "assume": "n < 999 && in_bounds(a)"}),
    "strided_reversed_past": ("uninitialised", STRIDED % "n - j", {"assume": "n < 999 && in_bounds(a)"}),
    "strided_gaps": ("uninitialised", "for (int j = t; j < 1024; j += 128) s[j] = 0; SYNC a[t] = s[t + 64];"),
    "lane_zero": ("safe", "if (t % 32 == 0) s[t / 32] = t; SYNC a[t] = t < blockDim.x / 32 ? s[t] : 0;", SIZES),
    "lane_zero_all_read": ("uninitialised", "if (t % 32 == 0) s[t / 32] = t; SYNC a[t] = s[t % 32];"),
    "whole_tiles": ("safe", "if (i >= n) return; " + SWIZZLE + " = t; SYNC a[t] = s[t];", WHOLE_TILES),
    "partial_tile": (
        "uninitialised",
        "if (i >= n - 1) return; " + SWIZZLE + " = t; SYNC a[t] = s[63 - t];",
        WHOLE_TILES,
    ),
    "swizzle": ("safe", SWIZZLE + " = t; SYNC a[t] = s[t];"),
    "swizzle_half": ("uninitialised", "if (t % 2) " + SWIZZLE + " = t; SYNC a[t] = s[t];"),
    "ring": ("safe", "s[t] = 0; SYNC " + RING.format()),
    "ring_without_prologue": ("uninitialised", RING.format()),
    "counted_up": ("safe", "if (t == 0) s[0] = 0; SYNC atomicAdd(s, 1); SYNC a[t] = s[0];"),
    "counted_from_nothing": ("uninitialised", "atomicAdd(s, 1); SYNC a[t] = s[0];"),
    "half_an_element": ("uninitialised", "((short *)s)[2 * t] = 1; SYNC a[t] = s[t];"),
    "left_early": ("uninitialised", "if (in[t] > 0) return; s[t] = 1; SYNC a[t] = s[63 - t];"),
    "loop_broken": (
        "uninitialised",
        "for (int j = 0; j < 4; j++) { if (in[j] > 0) break; s[4 * t + j] = 1; } a[t] = s[4 * t + 3];",
    ),
    "signalled_first": (
        "uninitialised",
        'if (t < 32) { asm("bar.sync 1, 64;"); s[t] = 1; }'
        ' if (t >= 32) { a[t] = s[t - 32]; asm("bar.arrive 1, 64;"); }',
    ),
    "dropped": ("safe", "s[t] = t; SYNC int x = s[t + 1]; if (t < 63) a[t] = x;"),
    "dropped_too_few": ("uninitialised", "s[t] = t; SYNC int x = s[t + 2]; if (t < 63) a[t] = x;"),
    "copied": ("safe", "s[t] = t; SYNC u[t] = s[t + 1]; SYNC a[t] = u[t / 2];"),
    "copied_and_used": ("uninitialised", "s[t] = t; SYNC u[t] = s[t + 1]; SYNC a[t] = u[63 - t];"),
    "as_address": ("uninitialised", "u[s[t] & 63] = 0;"),
    "as_branch": ("uninitialised", "if (s[t]) u[t] = 0;"),
    "local_prefix": ("safe", "int v[8]; v[0] = 1; for (int j = 1; j < 8; j++) v[j] = v[j - 1] + t; a[t] = v[un % 8];"),
    "local_prefix_unseeded": (
        "uninitialised",
        "int v[8]; for (int j = 1; j < 8; j++) v[j] = v[j - 1] + t; a[t] = v[t % 7 + 1];",
    ),
    "same_test": ("safe", "int v; if (t < n) v = in[t]; SYNC if (t < n) a[t] = v;"),
    "other_test": ("uninitialised", "int v; if (t < 8) v = in[t]; SYNC if (t < 9) a[t] = v;"),
    "first_round": ("safe", "int v; for (int j = 0; j < n; j++) { if (j > 0) a[t] = v; v = in[j]; }"),
    "second_round": (
        "uninitialised",
        "int v; for (int j = 0; j < 99; j++) { if (j > 0) a[t] = v; if (j > 1) v = in[j]; }",
    ),
    "outer_round": (
        "uninitialised",
        "int v, w = 0; for (int k = 0; k < 99; k++) { for (int j = 0; j < 99; j++) { if (j) a[t] = w; } w = v; }",
    ),
    "broadcast": ("safe", f"int v; if (t % 32 == 0) v = in[t]; a[t] = __shfl_sync({FULL}, v, 0);"),
    "broadcast_other_lane": ("uninitialised", f"int v; if (t % 32 == 0) v = in[t]; a[t] = __shfl_sync({FULL}, v, 1);"),
    "warps_leave": ("safe", "if (t / 32 >= n) return; " + SHUFFLE % ""),
    "lanes_leave": ("uninitialised", "if (t >= 40) return; " + SHUFFLE % ""),
    "partial_warp": ("safe", SHUFFLE % "if (t + d < 24)", {"block": 24}),
    "partial_warp_unguarded": ("uninitialised", SHUFFLE % "if (t + d < 25)", {"block": 24}),
}
ROWS = BOUNDS | CONDITIONS | UNINITIALISED
RACY_INDEX = "u[t] = 0; if (t == 1) u[0] = 5000; s[u[t]] = 0;"
KERNELS = Kernels(ROWS | {"racy_index": ("", RACY_INDEX)}, "__constant__ int table[8];")


def check(name, **rules):
    _, _, *options = KERNELS.rows[name]
    given = {"assume": "in_bounds(a) && in_bounds(b) && in_bounds(in)", "checks": ("memory",), "audit": False}
    return KERNELS.check(name, **(given | (options[0] if options else {}) | rules))


@pytest.mark.parametrize("name", ROWS)
def test_verdict(name):
    expected, proved = ROWS[name][0], check(name, engine="static").memory
    if isinstance(expected, list):
        assert (proved.verdict, sorted(proved.conditions)) == ("conditional", sorted(expected))
    elif expected == "safe":
        assert proved.verdict == "safe", proved
    else:
        assert proved.verdict not in ("safe", "conditional"), proved
        found = check(name).memory
        assert found.verdict == "fault", found
        assert (found.findings[0].kind, found.findings[0].replayed) == (expected, True)


def test_only_a_condition_that_a_launch_could_well_break_has_a_finding():
    assert not check("rows").memory.findings
    (finding,) = check("block_limit").memory.findings
    assert finding.explanations[0] == "thread 256 writes s[1024]; s has 1024 ints"
    assert finding.labels[0].text == "s is declared here"


def test_an_index_that_races_is_not_taken_to_be_the_threads_own():
    assert check("racy_index", engine="static").memory.verdict not in ("safe", "conditional")


def test_a_race_proof_lists_its_assumption_unless_memory_proves_it():
    both = {"checks": ("races", "memory"), "engine": "static"}
    assert "accesses stay in bounds" not in check("guarded", **both).assumptions
    assert "accesses stay in bounds" in check("off_by_one", **both).assumptions
    assert "accesses stay in bounds" in check("guarded", checks=("races",)).assumptions


def test_the_audit_overrules_a_wrong_proof(monkeypatch):
    monkeypatch.setattr("raceproof.static.memory.search.ObligationSearch.settle", lambda *_: None)
    assert check("swizzled_out").memory.verdict == "safe"
    assert "a bug in raceproof" in check("swizzled_out", audit=True).memory.reason


def on_host(name, **launch):
    return check_kernel(KERNELS.file[name], Launch((64, 1, 1), (1, 1, 1), **launch), Rules(timeout=120)).memory


def buffer(size, offset=0, contents="any"):
    return HostBuffer(Number(size), Number(offset), contents=contents)


def test_a_pointer_into_an_allocation_may_look_back_and_has_the_alignment_of_its_offset():
    assert on_host("halo", buffers={"a": buffer(252, offset=4)}).verdict == "safe"
    assert on_host("halo", buffers={"a": buffer(256)}).verdict == "fault"
    assert on_host("pitch", arguments={"m": 4}, buffers={"a": buffer(1024, offset=16)}).verdict == "safe"
    (finding,) = on_host("pitch", arguments={"m": 4}, buffers={"a": buffer(1024, offset=8)}).findings
    assert finding.kind == "misaligned"


def test_a_kernel_may_test_the_alignment_of_a_pointer_with_an_unknown_offset():
    anywhere = {"a": HostBuffer(Number(4096), alignment=4)}
    assert on_host("tested_pointer", buffers=anywhere).verdict == "safe"
    assert [each.kind for each in on_host("pointer_tested_too_little", buffers=anywhere).findings] == ["misaligned"]


def test_reading_what_the_host_never_filled_is_only_a_possible_fault():
    fresh = {"a": buffer(260, contents="unwritten")}
    assert on_host("stencil", buffers=fresh).verdict == "possible-fault"
    assert on_host("whole_grid", buffers=fresh).verdict == "safe"


def test_a_condition_is_no_excuse_for_a_launch_of_the_source_that_breaks_it():
    def with_example(pitch):
        example = Launch((64, 1, 1), (1, 1, 1), arguments={"m": pitch})
        return on_host("pitch", assumptions=(parse("in_bounds(a)"),), examples=(example,)).verdict

    assert (with_example(8), with_example(6)) == ("conditional", "fault")
