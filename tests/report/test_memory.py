"""Memory findings in the gates and in every format."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from made_reports import SOURCE, kernel, out_race, overrun, report, tile_race
from raceproof.core.errors import InputError
from raceproof.pipeline.versions import join_versions
from raceproof.report import baseline, render, suppressions
from raceproof.report.exit_codes import FAILING, exit_code
from raceproof.report.sources import Sources
from raceproof.results import MemoryResult

FAULT = MemoryResult("fault", findings=(overrun(),))
ALARM = MemoryResult("possible-fault", findings=(overrun(confirmed=False, replayed=False),))
AT_SOME_SIZES = MemoryResult("conditional", ("rounds <= 1",), findings=(overrun(),))
IF_LONG_ENOUGH = MemoryResult("conditional", ("length(in) >= 32",))
FIRST_RELEASE = Path(__file__).with_name("first_release_baseline.json")


def with_memory(memory, source=SOURCE):
    return report(kernel("race-free", memory=memory), source=source)


@pytest.mark.parametrize(
    ("memory", "codes"),
    [
        (MemoryResult("safe"), [0, 0, 0, 0, 0]),
        (FAULT, [1, 0, 0, 0, 1]),
        (ALARM, [0, 0, 3, 0, 3]),
        (AT_SOME_SIZES, [0, 0, 0, 3, 3]),
        (IF_LONG_ENOUGH, [0, 0, 0, 0, 3]),
        (MemoryResult("unknown", reason="timeout"), [0, 0, 0, 0, 3]),
    ],
)
def test_only_a_fault_fails_unless_more_is_asked_for(memory, codes):
    choices = (FAILING, ["race"], ["possible-fault"], ["conditional-fault"], ["unproved-memory"])
    assert [exit_code(with_memory(memory), each) for each in choices] == codes


def test_every_format_shows_the_fault_and_its_label():
    given = with_memory(FAULT)
    (own,) = json.loads(render(given, "json"))["kernels"]
    (finding,) = own["memory"]["findings"]
    assert (own["verdict"], own["findings"], own["memory"]["verdict"]) == ("race-free", [], "fault")
    assert (finding["kind"], len(finding["accesses"])) == ("out-of-bounds", 1)
    assert finding["labels"] == [{"file": "sweep.cu", "line": 2, "text": "tile is declared here"}]
    for name in ("text", "concise", "sarif", "github", "html"):
        shown = render(given, name)
        assert "thread 32 writes tile[32]; tile has 32 floats" in shown
        assert name == "concise" or "tile is declared here" in shown
    (result,) = json.loads(render(given, "sarif"))["runs"][0]["results"]
    assert (result["ruleId"], result["level"]) == ("out-of-bounds", "error")
    assert "[sweep.cu:2](1)" in result["message"]["text"]


def against(path, new):
    return baseline.apply(new, Sources(new.sources), baseline.load(str(path)))


def test_a_baseline_accepts_a_known_fault_but_not_an_alarm_that_became_one(tmp_path):
    path = tmp_path / "b.json"
    for old, code in ((FAULT, 0), (ALARM, 1), (MemoryResult("safe"), 1)):
        path.write_text(baseline.render(with_memory(old), Sources(with_memory(old).sources), str(path)))
        assert baseline.load(str(path)).knows_memory
        assert exit_code(against(path, with_memory(FAULT))) == code


def test_a_first_release_baseline_accepts_reworded_conditions_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "b.json"
    path.write_bytes(FIRST_RELEASE.read_bytes())

    def code(*findings):
        return exit_code(against(path, report(kernel("conditional", findings, conditions=("rounds < 2",)))))

    assert [code(tile_race()), code(tile_race(element="tile[7]")), code(out_race())] == [0, 0, 3]
    elsewhere = tile_race(accesses=(tile_race().accesses[0], replace(out_race().accesses[0], mode="read")))
    assert code(tile_race(), elsewhere) == 3
    assert "written before memory was checked" in against(path, with_memory(FAULT)).notes[-1].message


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"kernel": "other",', '"kernel": "other"', "b.json:8: the baseline is damaged: expecting ',' delimiter"),
        ('      "kernel": "other"', '<<<<<<< HEAD\n"kernel": "other"', "b.json:7: .* a merge conflict is not resolved"),
        ('"conditional"', '"fine"', """b.json:12: .* this entry's verdict is "fine\""""),
        ("  ]\n}", "", "b.json:20: .* it ends too early"),
    ],
)
def test_a_damaged_baseline_names_the_line_and_the_cause(tmp_path, old, new, message):
    (tmp_path / "b.json").write_text(FIRST_RELEASE.read_text().replace(old, new))
    with pytest.raises(InputError, match=message) as raised:
        baseline.load(str(tmp_path / "b.json"))
    assert "--write-baseline" not in str(raised.value)


def test_a_line_with_a_race_and_a_fault_needs_a_comment_for_each():
    def code(comments):
        source = SOURCE.replace("        tile[thr", "// raceproof-ignore: meant\n" * comments + "tile[thr")
        memory = MemoryResult("fault", findings=(overrun(source),))
        given = report(kernel(findings=[tile_race(source)], memory=memory), source=source)
        accepted = suppressions.apply(given, Sources(given.sources))
        return exit_code(accepted, ["race"]), exit_code(accepted, ["fault"])

    assert [code(0), code(1), code(2)] == [(1, 1), (0, 1), (0, 0)]


@pytest.mark.parametrize("other", ["race-free", "unknown"])
def test_the_worst_verdict_on_memory_counts_among_architectures(other):
    versions = {0: kernel(other, memory=MemoryResult("safe")), 1: kernel("race-free", memory=FAULT)}
    joined = join_versions(versions, {0: "sm_80", 1: "sm_90"}, [])
    assert list(joined) == ([1] if other == "race-free" else [0, 1])
