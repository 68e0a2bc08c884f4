"""The verdicts on memory for Indigo's graph kernels and for Compute Sanitizer's samples."""

import re
from collections import Counter
from hashlib import sha256
from pathlib import Path
from typing import Any

from tables import indigo
from tables.runner import Result, Runner, assuming, present, print_table

SANITIZER_MARKER = "Memcheck"
# The sizes that Indigo's host code allocates, for a graph with at least one vertex and one edge. As in Indigo's own
# inputs, there are fewer vertices than threads.
_LENGTHS = (
    "numv >= 1", "length(nindex) == numv + 1", "length(nlist) == nindex[numv]", "length(nlist) >= 1",
    "numv <= 1 << 16", "length(nlist) <= 1 << 30", "range(nindex, 0, length(nlist) + 1)",
    "length(data1) == max(numv, length(nlist))", "length(data2) == max(numv, length(nlist))",
)  # fmt: skip


def _memory(kernel: dict[str, Any]) -> dict[str, Any]:
    return kernel.get("memory") or {"verdict": "unknown", "reason": kernel["reason"], "conditions": [], "findings": []}


def _verdict(result: Result) -> str:
    return str(_memory(result.kernels[0])["verdict"]) if result.kernels else "error"


def _remark(kernel: dict[str, Any]) -> str:
    memory = _memory(kernel)
    found = [f"{each['kind']}, line {each['accesses'][0]['line']}" for each in memory["findings"]]
    return re.sub(r"\S*/", "", " && ".join(memory["conditions"]) or "; ".join(found) or memory["reason"] or "")[:160]


def indigo_table(checkout: Path, runner: Runner) -> None:
    """Kernels with a race are left out, since a race may change which elements they touch."""
    options = ["-I", str(checkout / "indigo/indigo_include"), "--no-launches", "--block", "256", "--grid", "1024"]
    options += ["--checks", "memory", *assuming(*indigo.GUARANTEES, *_LENGTHS)]
    paths = sorted((checkout / indigo.MARKER).rglob("*.cu"), key=lambda path: sha256(path.name.encode()).digest())
    results = present(runner.run(path.stem, path, options) for path in paths if not indigo.RACY.search(path.stem))
    rows, differing = [], []
    for label, expected, is_buggy in (("boundsBug", "fault", True), ("clean", "safe", False)):
        group = [result for result in results if ("boundsBug" in result.name) == is_buggy]
        counts = Counter(map(_verdict, group)).most_common()
        rows.append((label, len(group), "; ".join(f"{count} {verdict}" for verdict, count in counts)))
        differing += [result for result in group if _verdict(result) != expected]
    print_table(["Label", "Kernels", "Verdicts on memory"], rows)
    print_table(
        ["Differs from its label", "Verdict", "Remark"],
        sorted((each.name, _verdict(each), "".join(map(_remark, each.kernels))) for each in differing),
    )


def sanitizer_table(checkout: Path, runner: Runner) -> None:
    """Each program, under the launches in its own host code, has what the tool that its folder names reports."""
    paths = sorted(checkout.glob("*check/*.cu"))
    results = present(runner.run(f"{path.parent.name}/{path.stem}", path) for path in paths)
    print_table(
        ["Program", "Kernel", "Races", "Memory", "Remark"],
        [
            (result.name, kernel["name"], kernel["verdict"], _memory(kernel)["verdict"], _remark(kernel))
            for result in results
            for kernel in result.kernels
        ],
    )
