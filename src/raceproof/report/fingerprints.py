"""Gives each finding an identity that survives edits elsewhere in its file, for baselines and SARIF.

It is a digest of the file, the kernel, the conditions and the text of the two lines, without comments and spaces. Line
numbers are left out. Saved baselines hold these digests, so the way that they are made must not change.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from raceproof.report.phrases import finding_verdict
from raceproof.report.sources import Sources
from raceproof.results import Finding, KernelResult, Report, Verdict

_NOT_CODE = re.compile(r"//.*|/\*.*?\*/|\s+")


class Issue(NamedTuple):
    """A finding, or a verdict other than `race-free` that no finding accounts for."""

    kernel: KernelResult
    finding: Finding | None
    verdict: Verdict
    fingerprint: str


def issues_of(kernel: KernelResult) -> Iterator[tuple[Finding | None, Verdict]]:
    if kernel.verdict == "race-free":
        return
    verdicts = [finding_verdict(finding, kernel) for finding in kernel.findings]
    yield from zip(kernel.findings, verdicts, strict=True)
    # Accepting the findings must not hide that the rest of an `unknown` kernel is unchecked.
    if kernel.verdict not in verdicts:
        yield None, kernel.verdict


def issues(report: Report, sources: Sources, root: str = os.curdir) -> list[Issue]:
    """Paths count from `root`. Findings on lines with equal text are told apart by their order in the file."""
    described = []
    places = defaultdict(set)
    for kernel in report.kernels:
        for finding, verdict in issues_of(kernel):
            description = json.dumps(_description(kernel, finding, sources, root))
            place = tuple(sorted(finding.lines)) if finding else (kernel.location[:2],)
            places[description].add(place)
            described.append((kernel, finding, verdict, description, place))
    return [
        Issue(kernel, finding, verdict, _digest(f"{description}{sorted(places[description]).index(place)}"))
        for kernel, finding, verdict, description, place in described
    ]


def _description(kernel: KernelResult, finding: Finding | None, sources: Sources, root: str) -> list[object]:
    description: list[object] = [os.path.relpath(kernel.location.file or root, root), kernel.name]
    if finding:
        code = [_NOT_CODE.sub("", sources.line(*access.location[:2])) for access in finding.accesses]
        description += [finding.kind, sorted(code)]
    return description + sorted(kernel.conditions)


def _digest(text: str) -> str:
    import hashlib  # every check imports this module, and few need a fingerprint

    return hashlib.sha256(text.encode()).hexdigest()[:32]
