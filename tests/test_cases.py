"""The labelled cases, run through the command line. Their labels are model-labelled.

A case starts with `// expect:` (any of the verdicts will do), `// args:`, `// class:` and `// why:`. Some finding must
have both of its accesses, or calls that lead to them, on lines marked `// RACE`.
"""

import re
import shlex
from pathlib import Path

import pytest

from command import raceproof

CASES = Path(__file__).parent / "cases"
# Worst first: a file takes the verdict of its worst kernel.
EXIT_CODES = {"divergence": 1, "race": 1, "possible-race": 3, "unknown": 3, "conditional": 3, "race-free": 0}


def header(text, key):
    return " ".join(re.findall(rf"^// {key}:(.*)$", text, re.MULTILINE)).strip()


@pytest.mark.parametrize("case", sorted(CASES.rglob("*.cu")), ids=lambda case: f"{case.parent.name}/{case.stem}")
def test_case(case):
    text = case.read_text()
    done = raceproof(
        "check", case, "--format", "json", "--timeout", "120", "--audit", *shlex.split(header(text, "args"))
    )
    kernels = done.json["kernels"]
    verdict = min((kernel["verdict"] for kernel in kernels), key=list(EXIT_CODES).index)
    assert verdict in header(text, "expect").split()
    assert done.code == EXIT_CODES[verdict]
    assert "did not replay" not in done.out and "a bug in raceproof" not in done.out

    findings = [finding for kernel in kernels for finding in kernel["findings"]]
    if verdict in ("race", "divergence") and "--engine static" not in text:
        assert any(finding["replayed"] for finding in findings)
    if marks := {number for number, line in enumerate(text.splitlines(), 1) if line.endswith("// RACE")}:
        findings = [
            finding
            for finding in findings
            if all(marks & {place["line"] for place in [access, *access["stack"]]} for access in finding["accesses"])
        ]
        assert findings
    if wanted := header(text, "class"):
        assert wanted in [finding["class"] for finding in findings]
