"""GPUVerify's CUDA tests. Line 1 of each says whether it passes; only some of those that fail say why."""

import re
from pathlib import Path

from tables.runner import Result, Runner, described, present, print_table, tally

MARKER = "testsuite/CUDA"
_NO_SUCH_FAULT = re.compile(r"null pointer|constant memory|loop invariant|0-sized|^//assert", re.MULTILINE)
# These fail on a null pointer or an assertion too, with no comment that says so.
_SILENT_FAILURES = (
    "function_pointers/pass_struct/call",
    "memset/null_dst",
    "param_values/value_in_assert",
    "warpsync/equality_abstraction_issue",
)
_PASS, _RACE, _DIVERGENCE, _OTHER = "passes", "race", "divergence", "fails for another reason"


def _expectation(name: str, text: str) -> str:
    first = text.partition("\n")[0].lower()
    if first.startswith("//pass"):
        return _PASS
    if "not_all_verified" not in first or name in _SILENT_FAILURES or _NO_SUCH_FAULT.search(text):
        return _OTHER
    return _DIVERGENCE if "divergence" in name else _RACE


def table(checkout: Path, runner: Runner) -> None:
    root = checkout / MARKER
    groups: dict[str, list[Result]] = {_PASS: [], _RACE: [], _DIVERGENCE: [], _OTHER: []}
    for test in sorted(root.rglob("*.cu")):
        name = str(test.parent.relative_to(root))
        groups[_expectation(name, test.read_text("latin-1"))] += present([runner.run(name, test, ["--gpuverify"])])
    print_table(["GPUVerify", "Tests", "Verdicts"], [(key, len(group), tally(group)) for key, group in groups.items()])
    agreeing = {_PASS: "race-free", _RACE: "race", _DIVERGENCE: "divergence"}
    print_table(
        ["Differs", "GPUVerify", "Verdict"],
        [
            (result.name, key, described(result))
            for key, outcome in agreeing.items()
            for result in groups[key]
            if result.outcome != outcome
        ],
    )
