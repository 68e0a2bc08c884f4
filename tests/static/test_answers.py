"""What the static engine says besides the verdict: conditions, witnesses, classes, protocols and errors."""

import pytest

from raceproof.checker.verdict import check_kernel
from raceproof.core.errors import InputError
from raceproof.ir.launch import Launch, Rules
from raceproof.static import classify, describe_protocol
from static_support import Kernels

ROWS = {
    "rows": ("", "if (t < m) a[blockIdx.x * n + t] = i;"),
    "small_tile": ("", "s[t % 256] = t;"),
    "quads": ("", "for (int c = 4 * t; c < n; c += 256) for (int k = 0; k < 4; k++) a[blockIdx.x * n + c + k] = i;"),
    "tiles": ("", "for (int r = 0; r < 8; r++) ((int4 *)a)[(r * n + blockIdx.x * 256) / 4 + t].x = t;"),
    "byte_pitch": ("", "if (i < m) ((int4 *)((char *)a + blockIdx.y * n))[i].w = t;"),
    "two_strides": ("", "if (i < un) a[blockIdx.y * n + i * m] = t;"),
    "square_tile": ("", "s[threadIdx.y * 16 + t] = t; SYNC a[0] = s[0];"),
    "short_product": ("", "if (i < n) a[__umul24(blockIdx.y, n) + i] = t;"),
    "segments": ("", "for (int k = in[i]; k < in[i + 1]; k++) a[k] = i;"),
    "neighbours": ("", "if (i < n) a[i] = a[i + 1];"),
    "refilled": ("", "for (int r = 0; r < n; r++) { s[t] = r; SYNC a[t] += s[0]; }"),
    "guarded": ("", "if (in[t] > 0) a[0] = t;"),
    "scattered": ("", "int at = in[t]; a[at] = t;"),
    "both": ("", "int at = in[t]; if (at > 0) a[at] = t;"),
    "gathered": ("", "a[t] = in[in[t]];"),
    "asserting": ("", "__builtin_assume(n > 10); a[t] = n;"),
}
KERNELS = Kernels(ROWS)


@pytest.mark.parametrize(
    ("name", "launch", "conditions"),
    [
        ("rows", {"grid": None}, ("n >= m",)),
        ("small_tile", {"block": None}, ("blockDim.x <= 256",)),
        ("quads", {"grid": None}, ("n % 4 == 0",)),
        ("tiles", {"grid": None, "assume": "gridDim.x == (n + 255) / 256"}, ("n % 256 == 0",)),
        ("byte_pitch", {"grid": (None, None)}, ("n >= m * 16",)),
        ("two_strides", {"grid": (None, None), "assume": "un < 9999"}, ("no_overlap(a, n, m)",)),
        ("square_tile", {"block": (None, None)}, ("blockDim.x <= 16",)),
        ("short_product", {"grid": (None, 16)}, ("n <= 16777216",)),
        ("segments", {}, ("sorted(in)",)),
        ("scattered", {}, ("distinct(in)",)),
    ],
)
def test_the_weakest_simple_condition_is_found(name, launch, conditions):
    result = KERNELS.check(name, **launch)
    assert (result.verdict, result.conditions) == ("conditional", conditions)
    assert result.findings[0].replayed


@pytest.mark.parametrize(("name", "block"), [("neighbours", None), ("refilled", 64), ("guarded", 64)])
def test_a_condition_that_only_idles_threads_or_rounds_is_none(name, block):
    assert KERNELS.check(name, block=block).verdict == "race"


def test_the_witness_is_the_smallest():
    (finding,) = KERNELS.check("neighbours", block=None, grid=None, engine="static", scope="block").findings
    assert (finding.witness.grid, finding.witness.block, finding.values) == ((1, 1, 1), (2, 1, 1), {"n": 2})
    assert [(access.mode, access.values["i"]) for access in finding.accesses] == [("write", 1), ("read", 0)]
    assert (finding.confirmed, finding.replayed, finding.element) == (True, False, "a[1]")


def test_an_alarm_that_rests_on_data_is_only_possible_until_replayed():
    result = KERNELS.check("guarded", engine="static")
    assert (result.verdict, result.findings[0].confirmed) == ("possible-race", False)


def test_approximated_variables_are_named_and_marked():
    (finding,) = KERNELS.check("scattered", engine="static").findings
    assert finding.approximated == ("at",)
    assert [access.approximated for access in finding.accesses] == [{"at"}, {"at"}]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("neighbours", "CIDI"), ("guarded", "CDDI"), ("scattered", "CIDD"), ("both", "CDDD"), ("gathered", "CIDI")],
)
def test_classes(name, expected):
    assert classify(KERNELS.file[name], Launch()) == expected


def test_the_protocol_uses_source_names():
    text = describe_protocol(KERNELS.file["refilled"], Launch())
    statements = [line.partition("//")[0].strip() for line in text.splitlines()]
    assert statements == [
        "for r = 0, 1, ... while r < n:",
        "write s[threadIdx.x]",
        "sync block",
        "read s[0]",
        "read a[threadIdx.x]",
        "write a[threadIdx.x]",
    ]


@pytest.mark.parametrize(
    ("name", "assume", "named"),
    [
        ("rows", "n > m && m > n", "'n > m' and 'm > n'"),
        ("rows", "blockDim.x == 3", "'blockDim.x == 3'"),
        ("rows", "range(in, 0, 4) && range(in, 8, 9)", "range"),
        ("asserting", "n < 5", "the assertions in asserting"),
    ],
)
def test_contradictory_assumptions_are_an_error(name, assume, named):
    with pytest.raises(InputError, match="contradictory") as raised:
        KERNELS.check(name, assume=assume)
    assert named in str(raised.value)


def test_running_out_of_time_is_unknown():
    result = check_kernel(KERNELS.file["gathered"], Launch(), Rules(timeout=0, engine="static"))
    assert result.verdict == "unknown"
    assert "ran out of time" in result.reason
