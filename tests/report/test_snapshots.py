"""The whole text of a report, in each of its forms. `UPDATE_SNAPSHOTS=1 pytest` writes them anew, for review."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from made_reports import FILE, SOURCE, at, kernel, out_race, overrun, report, tile_race
from raceproof.core.source import Frame, Location
from raceproof.report import concise, text
from raceproof.report.issues import with_findings
from raceproof.report.layout import Style
from raceproof.report.sections import Shown
from raceproof.report.sources import Sources
from raceproof.report.spelling import as_in_source, short_name
from raceproof.results import Acceptance, Access, Circumstances, FileError, MemoryResult, NotChecked, Notice

SNAPSHOTS = Path(__file__).with_name("snapshots")
SAFE = MemoryResult("safe")
UNROLLED = "".join(f"    y[row * pitch + {k}] = v[{k}];\n" for k in range(4))
LONG = "gemm<cutlass::Tile<cutlass::Shape<128, 128, 32>, cutlass::Layout<cutlass::RowMajor, 8>>, 3>"


def made(name, verdict, findings=(), file=FILE, line=1, **more):
    return replace(kernel(verdict, findings, name, file, **{"memory": SAFE, **more}), location=Location(file, line))


def store_race(first, second):
    accesses = tuple(
        Access(at(UNROLLED, f"= v[{k}]", "rows.cu"), "write", (k, 0, 0), (0, 0, 0), {"row": k, "lane": 7})
        for k in (first, second)
    )
    needs = Circumstances(("pitch",), ("pitch",))
    return tile_race(
        accesses=accesses, array="y", element="y[1]", values={"pitch": 1, "alpha": 0.5}, circumstances=needs
    )


def project():
    """In the order of the files, which is not that of urgency."""
    by_data = replace(out_race(), circumstances=Circumstances((), (), ("in",)), approximation_class="CDDI")
    inner = Location(
        "third_party/cutlass/include/cute/copy.hpp",
        88,
        5,
        (Frame("cute::copy<A, B>", "x.hpp", 9), Frame(LONG, FILE, 5)),
    )
    in_library = tile_race(
        accesses=tuple(replace(each, in_library=inner) for each in tile_race().accesses[:1]) + tile_race().accesses[1:],
        array="smem",
        element="smem[0]",
        confirmed=False,
        replayed=False,
        approximated=("k",),
    )
    wrapped = "gridDim.x == (width + 15 < 0 ? width + 4294967311 : width + 15) / 16"
    needs_length = MemoryResult("conditional", ("length(x) >= n",))
    tail = MemoryResult("conditional", ("rounds <= 1",), findings=(overrun(),))
    missing = (
        "depends on TILE, which is not declared; supply config.h with -I, or define it with -D TILE=VALUE to check it"
    )
    kernels = [
        *(
            made(
                f"scale<{n}>",
                "race-free",
                line=20,
                launch=f"main.cu:{n}",
                memory=needs_length,
                assumptions=(wrapped, f"n == {n} * host.call"),
            )
            for n in (32, 64)
        ),
        *(
            made(name, "unknown", line=line, reason=f"{FILE}:{line}: it {missing}", memory=MemoryResult("unknown"))
            for name, line in (("blur", 30), ("sharpen", 40))
        ),
        made(
            "rows",
            "conditional",
            [store_race(0, 1), store_race(1, 2), store_race(2, 3)],
            "rows.cu",
            conditions=("pitch >= 4",),
        ),
        made(LONG, "possible-race", [in_library], line=50, notes=("a run was cut short",)),
        made("by_data", "race", [by_data], line=60),
        *(made(f"sweep<{n}>", "race", [tile_race()], launch=f"{FILE}:{n}") for n in (71, 72, 73, 74, 75)),
        made("too_wide", "race-free", line=80, memory=MemoryResult("fault", findings=(overrun(),))),
        made("stage", "race-free", line=90, memory=tail),
    ]
    notes = (FileError(FILE, "left out mpi.h"), Notice(FILE, f"{FILE}:3: unused suppression (old)"))
    whole = report(*kernels, notes=notes, not_checked=(NotChecked("a.hip", "HIP", "name it to check it"),))
    return replace(whole, sources={FILE: SOURCE.encode(), "rows.cu": UNROLLED.encode()})


def with_all_but_memory_accepted(given):
    known = Acceptance("baseline", "in the baseline")
    accept = lambda finding: replace(finding, accepted=known) if finding.kind == "race" else finding  # noqa: E731
    return replace(
        given,
        kernels=tuple(
            replace(with_findings(each, accept), accepted=known if each.verdict == "unknown" else None)
            for each in given.kernels
        ),
    )


def shown(given, **style):
    return text.render(given, Sources(given.sources), Style(**style))


FOLDER = replace(project(), of_folder=True)
PASSING = with_all_but_memory_accepted(FOLDER)
FORMS = {
    "files": lambda: shown(project()),
    "folder": lambda: shown(FOLDER),
    "folder_narrow": lambda: shown(FOLDER, width=70),
    "folder_verbose": lambda: shown(FOLDER, verbose=True),
    "folder_passing": lambda: shown(PASSING, fail_on=("race", "unknown")),
    "concise": lambda: concise.render(FOLDER, Sources(FOLDER.sources)),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_text_is_as_it_was_reviewed(name):
    path = SNAPSHOTS / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(FORMS[name]())
    assert FORMS[name]() == path.read_text()


@pytest.mark.parametrize("width", [70, 120])
def test_prose_and_source_keep_to_the_width(width):
    lines = shown(FOLDER, width=width, verbose=True).splitlines()[:-1]
    assert [line for line in lines if len(line) > width and not line.startswith((FILE, "rows.cu"))] == []


def test_a_passing_run_keeps_to_three_lines_however_many_notes_there_are():
    notes = tuple(Notice(FILE, f"{FILE}:{line}: unused suppression") for line in range(9))
    lines = shown(report(made("k", "race-free"), notes=notes, of_folder=True)).splitlines()
    assert lines == [
        "note: sweep.cu:0: unused suppression",
        "note: -v shows 8 more notes",
        "1 kernel: 1 race-free; memory: 1 safe",
    ]


def test_the_extra_that_would_check_a_file_is_named_without_being_asked():
    files = (NotChecked(name, "Triton", "run pip") for name in ("a.py", "b.py"))
    given = report(made("k", "race-free"), not_checked=(*files, NotChecked("c.cl", "OpenCL", "no")), of_folder=True)
    assert shown(given).splitlines()[:-1] == ["note: a.py and 1 more file: not checked (Triton): run pip"]
    assert "note: c.cl: not checked (OpenCL): no" in shown(replace(given, kernels=()))


def test_an_accepted_divergence_says_that_it_hides_races():
    finding = tile_race(kind="divergence", accepted=Acceptance("comment", "meant"))
    lines = shown(report(made("k", "divergence", [finding]), of_folder=True)).splitlines()
    assert lines[:-1] == ["note: sweep.cu:1: an accepted divergence hides any race in k"]


def test_many_kernels_that_are_unknown_for_one_reason_share_a_line():
    late = (made(f"k{line}", "unknown", line=line, reason=f"{FILE}:{line}: time ran out") for line in range(1, 12))
    given = report(*late, made("odd", "unknown", line=20, reason="it is odd"), of_folder=True)
    assert shown(given).splitlines()[:-1] == [
        "sweep.cu:20: odd: unknown (it is odd); memory: safe",
        "unknown: 11 kernels in 1 file, which -v lists: time ran out",
    ]
    assert "k11" in shown(given, verbose=True)


def test_a_launch_that_races_is_not_also_listed_as_unknown_until_the_race_is_accepted():
    doubt, known = made("k", "unknown", reason="may overlap"), Acceptance("comment", "meant")
    assert "may overlap" not in shown(report(made("k", "race", [tile_race()]), doubt, of_folder=True))
    assert "may overlap" in shown(report(made("k", "race", [tile_race(accepted=known)]), doubt, of_folder=True))


def test_launches_that_pass_one_limit_share_a_line_and_no_condition_is_cut():
    def refused(line):
        finding = overrun(kind="bad-launch", array=None, accesses=(Access(Location(FILE, line), "launch", (), ()),))
        memory = MemoryResult("conditional", ("n > 0", "gridDim.y <= 65535"), findings=(finding,))
        return made(f"k{line}", "race-free", line=line, memory=memory)

    long = f"rows * {' * '.join('abcdefghijklmnopqrstuvwxyz')} <= 32"
    tail = made("tail", "race-free", memory=MemoryResult("conditional", (long, "n > 0"), findings=(overrun(),)))
    assert shown(report(refused(2), refused(3), tail, of_folder=True)).splitlines()[:-1] == [
        "sweep.cu:2: k2: bad-launch unless gridDim.y <= 65535 (and 1 more kernel)",
        f"sweep.cu:5: tail: out-of-bounds in tile unless {long} and ...",
    ]


def test_a_proved_kernel_takes_one_line_however_long_its_conditions_are():
    memory = MemoryResult("conditional", tuple(f"length(array{k}) >= rows * columns" for k in range(9)))
    assert shown(report(made("k", "race-free", memory=memory))).splitlines()[:-1] == [
        "sweep.cu:1: k: race-free; memory: conditional"
    ]


def test_a_finding_that_was_printed_early_is_not_printed_again():
    early, sources = Shown(), Sources(FOLDER.sources)
    first = text.render_failing(replace(FOLDER, kernels=FOLDER.kernels[7:8]), sources, Style(), early)
    assert text.render_failing(replace(FOLDER, kernels=FOLDER.kernels[8:9]), sources, Style(), early) == ""
    rest = text.render_body(FOLDER, sources, Style(), early)
    assert (first + rest).count("race: write and read of tile[1]") == 1
    assert "sweep<...>: race (1 finding; 5 instances)" in rest


@pytest.mark.parametrize(
    ("exact", "spelled"),
    [
        ("gridDim.x == (width + 15 < 0 ? width + 4294967311 : width + 15) / 16", "gridDim.x == (width + 15) / 16"),
        ("n == (host.rows * 4 + 2147483648) % 4294967296 - 2147483648", "n == rows * 4"),
        ("gridDim.x == (host.size + 255) % 4294967296 / 256", "gridDim.x == (size + 255) / 256"),
        ("(n & n - 1) == 0", "(n & (n - 1)) == 0"),
        ("n == host.call2 * 4", "n == <host value 2> * 4"),
        ("m == (n < 0 ? n + 7 : n)", "m == (n < 0 ? n + 7 : n)"),
        ("is it launched at host.cu:3?", "is it launched at host.cu:3?"),
    ],
)
def test_expressions_are_spelled_as_the_source_does(exact, spelled):
    assert as_in_source(exact) == spelled


def test_template_names_are_folded_from_the_inside():
    assert [short_name(LONG, limit) for limit in (200, 70, 60, 0)] == [
        LONG,
        "gemm<cutlass::Tile<cutlass::Shape<...>, cutlass::Layout<...>>, 3>",
        "gemm<cutlass::Tile<...>, 3>",
        "gemm<...>",
    ]
