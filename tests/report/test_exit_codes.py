import json
from dataclasses import replace

import pytest

from made_reports import SOURCE, at, kernel, out_race, report, tile_race
from raceproof.core.errors import InputError
from raceproof.core.source import Frame
from raceproof.report import baseline, suppressions
from raceproof.report.exit_codes import exit_code
from raceproof.report.sources import Sources
from raceproof.results import FileError

ERROR = (FileError("a.cu", "does not compile"),)


@pytest.mark.parametrize(
    ("verdicts", "errors", "code"),
    [
        (["race-free"], (), 0),
        (["race-free", "unknown"], (), 3),
        (["conditional"], (), 3),
        (["possible-race"], (), 3),
        (["unknown"], ERROR, 2),
        (["race-free"], ERROR, 2),
        (["unknown", "race"], ERROR, 1),
        (["divergence"], (), 1),
    ],
)
def test_exit_codes_rank_1_2_3_0(verdicts, errors, code):
    assert exit_code(report(*map(kernel, verdicts), errors=errors)) == code


def test_fail_on_picks_verdicts_but_never_hides_an_error():
    kernels = kernel("race", [tile_race()]), kernel("unknown")
    assert exit_code(report(*kernels), ["unknown"]) == 3
    assert exit_code(report(*kernels), ["divergence"]) == 0
    assert exit_code(report(*kernels, errors=ERROR), []) == 2


@pytest.fixture
def against(tmp_path):
    def compare(old, new):
        path = tmp_path / "baseline.json"
        path.write_text(baseline.render(old, Sources(old.sources), str(path)))
        return baseline.apply(new, Sources(new.sources), baseline.load(str(path)))

    return compare


def racy(source, *makers):
    return report(kernel(findings=[make(source) for make in makers or [tile_race]]), source=source)


def test_a_baseline_survives_moved_and_reformatted_lines(against):
    moved = "// new\r\n\r\n" + SOURCE.replace("    ", "\t").replace("+= tile[k];", "+=  tile[k]; // sum")
    assert exit_code(against(racy(SOURCE), racy(moved))) == 0


def test_a_new_finding_fails_and_the_old_one_stays_accepted(against):
    result = against(racy(SOURCE), racy(SOURCE, tile_race, out_race))
    assert [bool(finding.accepted) for finding in result.kernels[0].findings] == [True, False]
    assert exit_code(result) == 1


def test_a_copy_of_a_known_line_is_new(against):
    source = SOURCE.replace("    out[0] = sum;\n", "    out[0] = sum;\n" * 2)
    first = out_race(source)
    copy = replace(first, accesses=tuple(replace(a, location=a.location._replace(line=10)) for a in first.accesses))
    assert exit_code(against(racy(SOURCE, out_race), report(kernel(findings=[first, copy]), source=source))) == 1


def test_an_alarm_that_becomes_confirmed_is_new(against):
    alarm = report(kernel("possible-race", [tile_race(confirmed=False)]))
    assert exit_code(against(alarm, racy(SOURCE))) == 1
    assert exit_code(against(racy(SOURCE), alarm)) == 0


def test_a_known_unknown_passes_and_a_new_one_fails(against):
    known = report(kernel("unknown", reason="sweep.cu:3: timeout"))
    assert exit_code(against(known, known)) == 0
    assert exit_code(against(known, report(*known.kernels, kernel("unknown", name="other")))) == 3
    assert exit_code(against(racy(SOURCE), known)) == 3


def test_entries_that_are_gone_are_noted(against):
    assert "did not find 1 finding" in against(racy(SOURCE), report(kernel("race-free"))).notes[0].message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "b.json:1: the baseline is damaged: it is empty"),
        ("[1]", "not a raceproof baseline"),
        ('{"schema": 1}', "not a raceproof baseline"),
        (json.dumps({"format": "raceproof-baseline", "version": 1, "findings": [3]}), "this entry has no"),
        (json.dumps({"format": "raceproof-baseline", "version": 2}), "version 2"),
    ],
)
def test_a_bad_baseline_is_refused(tmp_path, content, cause):
    (tmp_path / "b.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        baseline.load(str(tmp_path / "b.json"))


def suppressed(given):
    return suppressions.apply(given, Sources(given.sources))


@pytest.mark.parametrize(
    "replacement",
    [
        "out[0] = sum; // raceproof-ignore: any will do",
        "# raceproof-ignore: any will do\n    # as in Triton\n    out[0] = sum;",
        "/* raceproof-ignore: any will do */ out[0] = sum;",
        """out[0] = sum; printf("%c", '"'); // raceproof-ignore: any will do""",
        "// raceproof-ignore: any will do\n    // (they are close)\n    out[0] = sum;",
    ],
)
def test_a_comment_accepts_its_finding_and_no_other(replacement):
    result = suppressed(racy(SOURCE.replace("out[0] = sum;", replacement), tile_race, out_race))
    assert [finding.accepted for finding in result.kernels[0].findings] == [None, ("comment", "any will do")]
    assert (exit_code(result), result.notes) == (1, ())


def test_a_string_is_no_comment():
    source = SOURCE.replace("tile[k];", r'tile[k]; puts("write \"// raceproof-ignore: why\"");')
    assert exit_code(suppressed(racy(source))) == 1


def test_one_comment_accepts_one_pair_of_lines_in_every_instance():
    source = SOURCE.replace("tile[k];", "tile[k]; // raceproof-ignore: meant")
    first = tile_race(source)
    second = replace(first, accesses=(first.accesses[1], out_race(source).accesses[0]))
    instances = [kernel(findings=[first], name=name) for name in ("sweep<1>", "sweep<2>")]
    assert exit_code(suppressed(report(*instances, source=source))) == 0
    assert exit_code(suppressed(report(kernel(findings=[first, second]), source=source))) == 1
    source = source.replace("threadIdx.x];", "threadIdx.x]; // raceproof-ignore: meant too")
    assert exit_code(suppressed(report(kernel(findings=[first, second]), source=source))) == 0


def test_a_comment_may_stand_at_a_call():
    source = SOURCE + "helper(); // raceproof-ignore: meant\n"
    first, second = tile_race().accesses
    called = replace(first, location=at(SOURCE, "= in[", stack=(Frame("sweep", "sweep.cu", 11),)))
    assert exit_code(suppressed(report(kernel(findings=[tile_race(accesses=(called, second))]), source=source))) == 0


def test_unused_comments_and_those_with_no_reason_are_reported():
    source = SOURCE.replace("sum = 0;", "sum = 0; // raceproof-ignore: old")
    result = suppressed(racy(source.replace("tile[k];", "tile[k]; // raceproof-ignore")))
    assert exit_code(result) == 1
    assert [note.message for note in result.notes] == [
        "sweep.cu:3: unused suppression (old)",
        "sweep.cu:7: this suppression has no effect: write 'raceproof-ignore: REASON'",
    ]
