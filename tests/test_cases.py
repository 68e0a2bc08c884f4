"""The labelled cases, run through the command line. Their labels are model-labelled.

A case is a .cu, .ptx or .py file that starts with comments: `expect:` (the verdict on races; any of several will do),
`memory:` (the verdict on memory, or the kind of a confirmed fault), `args:`, `class:` and `why:`. Some finding must
have all of its accesses, or calls that lead to them, on lines marked `RACE`; some memory finding likewise for `FAULT`.
"""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import pytest

from command import raceproof
from raceproof.results import MemoryVerdict

CASES = Path(__file__).parent / "cases"
# Worst first: a file takes the verdict of its worst kernel.
EXIT_CODES = {"divergence": 1, "race": 1, "possible-race": 3, "unknown": 3, "conditional": 3, "race-free": 0}


def header(text, key):
    return " ".join(re.findall(rf"^(?://|#) {key}:(.*)$", text, re.MULTILINE)).strip()


def on_marked_lines(findings, text, word):
    marks = {number for number, line in enumerate(text.splitlines(), 1) if line.endswith((f"// {word}", f"# {word}"))}
    if marks:
        findings = [
            finding
            for finding in findings
            if all(marks & {place["line"] for place in [access, *access["stack"]]} for access in finding["accesses"])
        ]
        assert findings, f"no finding on the lines marked {word}"
    return findings


def check_races(text, kernels, verdict):
    assert verdict in header(text, "expect").split()
    findings = [finding for kernel in kernels for finding in kernel["findings"]]
    if verdict in ("race", "divergence") and "--engine static" not in text:
        assert any(finding["replayed"] for finding in findings)
    findings = on_marked_lines(findings, text, "RACE")
    if wanted := header(text, "class"):
        assert wanted in [finding["class"] for finding in findings]


def check_memory(text, results):
    expected = header(text, "memory").split()
    verdict = min((result["verdict"] for result in results), key=get_args(MemoryVerdict).index)
    if verdict != "fault":
        assert verdict in expected
        return
    findings = [finding for result in results for finding in result["findings"] if finding["confirmed"]]
    assert on_marked_lines([finding for finding in findings if finding["kind"] in expected], text, "FAULT")


@pytest.mark.parametrize(
    "case",
    sorted(case for case in CASES.rglob("*") if case.suffix in (".cu", ".ptx", ".py")),
    ids=lambda case: f"{case.parent.name}/{case.stem}",
)
def test_case(case):
    text = case.read_text()
    for package in re.findall(r"^(?:import|from) (triton|numba)\b", text, re.MULTILINE):
        if not find_spec(package):
            pytest.skip(f"needs the extra raceproof[{package}]")
    done = raceproof(
        "check", case, "--format", "json", "--timeout", "120", "--audit", *shlex.split(header(text, "args"))
    )
    kernels = done.json["kernels"]
    verdict = min((kernel["verdict"] for kernel in kernels), key=list(EXIT_CODES).index)
    memory = [kernel["memory"] for kernel in kernels if kernel.get("memory")]
    faulty = any(result["verdict"] == "fault" for result in memory)
    assert done.code == (1 if faulty else EXIT_CODES[verdict])
    assert "did not replay" not in done.out and "a bug in raceproof" not in done.out

    assert header(text, "expect") or header(text, "memory")
    if header(text, "expect"):
        check_races(text, kernels, verdict)
    if header(text, "memory"):
        check_memory(text, memory)
    else:
        assert not (faulty and header(text, "expect") == "race-free")
