from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from made_reports import SOURCE, at, kernel, report, tile_race
from raceproof.core.source import Frame
from raceproof.report import render
from raceproof.report.spans import access_span
from raceproof.results import Access, FileError

EXPECTED = """\
sweep.cu:1: sweep: race (1 finding)

race: write and read of tile[1] with no barrier between them
  --> sweep.cu:5:9
   |
 5 |         tile[threadIdx.x] = in[r * 32 + threadIdx.x];
   |         ^^^^^^^^^^^^^^^^^ thread 1 writes, when r = 1
 7 |         for (int k = 0; k < 32; k++) sum += tile[k];
   |                                             ^^^^^^^ thread 0 reads, when r = 0, k = 1
   |
   = confirmed by replay with <<<1, 32>>>, rounds = 2

1 kernel: 1 race
"""


def text_of(source):
    return render(report(kernel(findings=[tile_race(source)], assumptions=("blockDim.y == 1",)), source=source))


@pytest.mark.parametrize(
    "source",
    [
        SOURCE,
        SOURCE.replace("\n", "\r\n"),
        SOURCE.replace("\n", "\r"),
        SOURCE.replace("    ", "\t"),
        "\ufeff" + SOURCE,
        SOURCE.replace("sum = 0;", "sum = 0; // caf\xe9 \f \x85").encode("latin-1"),
    ],
)
def test_a_race_reads_like_a_compiler_error(source):
    assert text_of(source).replace(":5:3", ":5:9") == EXPECTED


def test_carets_allow_for_wide_characters():
    lines = text_of(SOURCE.replace("tile[threadIdx.x]", "/* 行é */ tile[threadIdx.x]")).splitlines()
    assert lines[6].index("^") == lines[5].index("tile") + 1


def test_a_long_line_is_cut_around_the_access():
    lines = text_of(SOURCE.replace("tile[threadIdx.x]", "f();" * 5000 + "tile[threadIdx.x]")).splitlines()
    assert len(lines[5]) <= 120
    assert lines[6].index("^") == lines[5].index("tile")


def test_control_characters_are_spelled_out():
    source = SOURCE.replace("tile[k];", "tile[k]; // \x1b[2J\u202e")
    racy = kernel(findings=[tile_race(source)], name="a\x07\nb", notes=("\x9b31m",))
    text = render(report(racy, source=source, errors=(FileError("x\x1b.cu", "bad\x00"),)))
    assert all(line.isprintable() for line in text.split("\n"))
    assert r"// \x1b[2J\u202e" in text
    assert r"a\x07\nb" in text


def test_an_alarm_shows_its_approximations_calls_and_blocks():
    where = at(SOURCE, "tile[k]", stack=(Frame("outer", "main.cu", 31),))
    accesses = (
        Access(where, "read", (0, 2, 0), (0, 0, 0), {"k": 3, "r": 0}, frozenset({"k"})),
        Access(at(SOURCE, "= in["), "write", (1, 0, 0), (1, 0, 0)),
    )
    alarm = tile_race(accesses=accesses, confirmed=False, replayed=False, approximated=("k",))
    text = render(report(kernel("possible-race", [replace(alarm, approximation_class="CIDD")])))
    assert "possible-race: read and write of tile[1] by different blocks" in text
    assert "thread (0, 2) of block 0 reads, when k = 3 (approximated), r = 0" in text
    assert "called from outer at main.cu:31" in text
    assert "not reproduced" in text
    assert "approximated: k" in text


def test_each_verdict_says_why_and_the_summary_counts_them():
    text = render(
        report(
            kernel("race-free", name="a", method="amplification"),
            kernel("conditional", [tile_race()], name="b", conditions=("pitch >= width",)),
            kernel("unknown", name="c", reason="sweep.cu:3: inline PTX"),
        )
    )
    assert "a: race-free\n" in text
    assert "b: conditional (race-free if pitch >= width)" in text
    assert "race unless the conditions hold: write and read" in text
    assert "c: unknown (line 3: inline PTX)" in text
    assert text.endswith("3 kernels: 1 unknown, 1 conditional, 1 race-free\n")


def test_a_finding_in_a_file_that_is_gone_is_still_shown():
    assert "thread 1 writes" in render(report(kernel(findings=[tile_race(file="gone.cu")])))


@pytest.mark.parametrize(
    ("line", "column_at", "expected"),
    [
        ("a[i] = b[j];", "=", "a[i]"),
        ("a[i] = b[j];", "b", "b[j]"),
        ("if (c) p[f(i, j)].x += 1;", "+=", "p[f(i, j)].x"),
        ("if (c) *p = 1;", "=", "*p"),
        ("if (c) (*p)++;", "++", "(*p)"),
        ("x = a * q->v[2];", "q", "q->v[2]"),
        ("x = p[i].mass + 1;", "mass", "p[i].mass"),
        ("x = 2 * *(p + i);", "*(", "*(p + i)"),
        ("++count[0];", "++", "++count[0]"),
        ("else t[y][x] <<= 1;", "<<=", "t[y][x]"),
        ("n = atomicAdd(&c[0], 1) + 1;", "atomicAdd", "atomicAdd(&c[0], 1)"),
        ("block.sync();", "sync", "block.sync()"),
        ("v = reinterpret_cast<float4 *>(p)[i];", "reinterpret", "reinterpret_cast<float4 *>(p)[i]"),
        ("reinterpret_cast<float4 *>(p)[i] = v;", "=", "reinterpret_cast<float4 *>(p)[i]"),
        ("*(int *)p = 1;", "=", "*(int *)p"),
        ("x = tile[i +", "tile", "tile[i +"),
    ],
)
def test_a_column_is_widened_to_the_access(line, column_at, expected):
    start, end = access_span(line, line.index(column_at))
    assert line[start:end] == expected


@given(st.lists(st.sampled_from([*"()[]<>*.=, a", "->", "++", "if", "x_cast"])).map("".join), st.integers(0, 40))
def test_any_line_has_a_span_within_it(line, index):
    start, end = access_span(line, index)
    assert 0 <= start <= end <= len(line)
