"""Comments that accept one finding each:

    // raceproof-ignore: any thread's value will do
    *winner = threadIdx.x;

A comment stands on, or among the comments directly above, the line of either access or of a call that leads to it.
In Triton and Numba it starts with `#`.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from raceproof.report.issues import findings_of, is_fault, with_causes_accepted, with_findings
from raceproof.report.sources import Sources
from raceproof.results import Acceptance, Finding, Notice, Report

MARKER = "raceproof-ignore"
_OUTSIDE_STRINGS = r"""(?>'\\?"'|"(?:\\.|[^"\\])*"|[^"])*?"""
_COMMENT = re.compile(rf"{_OUTSIDE_STRINGS}(?://|/\*|#)\s*{MARKER}(?![\w-]):?(?P<reason>.*?)(?:\*/|$)")
_ONLY_COMMENT = re.compile(r"\s*(?://.*|#.*|/\*(?:(?!\*/).)*\*/\s*)")  # a directive holds no access either

# A comment accepts a race on a pair of lines or a memory fault on one. A line with both needs two comments.
_Lines = tuple[bool, frozenset[tuple[str, int]]]


class _Comment(NamedTuple):
    file: str
    line: int
    target: int  # the line that it speaks of
    reason: str


def apply(report: Report, sources: Sources, complete: bool = True) -> Report:
    """Only a `complete` check, of every kernel in its files, can tell that a comment is unused."""
    findings = [finding for kernel in report.kernels for finding in findings_of(kernel)]
    files = {file for finding in findings for file, _ in _places(finding)}
    files |= {part for file in report.files for part in sources.parts(file)}
    spelling = {os.path.abspath(file): file for file in sorted(files)}
    comments = [comment for file in spelling.values() for comment in _comments(file, sources)]
    if not comments:
        return report
    owners = _assign([comment for comment in comments if comment.reason], findings)
    reasons = {lines: Acceptance("comment", comment.reason) for comment, lines in owners.items()}
    kernels = tuple(
        with_causes_accepted(with_findings(kernel, lambda found: replace(found, accepted=reasons.get(_lines(found)))))
        for kernel in report.kernels
    )
    notes = list(report.notes)
    for comment in comments:
        where = f"{comment.file}:{comment.line}"
        if not comment.reason:
            notes.append(Notice(comment.file, f"{where}: this suppression has no effect: write '{MARKER}: REASON'"))
        elif complete and comment not in owners:
            notes.append(Notice(comment.file, f"{where}: unused suppression ({comment.reason})"))
    return replace(report, kernels=kernels, notes=tuple(notes))


def _comments(file: str, sources: Sources) -> Iterator[_Comment]:
    if MARKER.encode() not in sources.content(file):
        return
    lines = sources.lines(file)
    for index, line in enumerate(lines):
        if match := _COMMENT.match(line):
            target = next((at for at in range(index, len(lines)) if not _ONLY_COMMENT.fullmatch(lines[at])), index)
            yield _Comment(file, index + 1, target + 1, match["reason"].strip())


def _lines(finding: Finding) -> _Lines:
    return is_fault(finding), finding.lines


def _places(finding: Finding) -> set[tuple[str, int]]:
    calls = {(call.file, call.line) for access in finding.accesses for call in access.location.stack}
    inner = [access.in_library for access in finding.accesses if access.in_library]
    return calls | finding.lines | {(each.file, each.line) for each in inner}


def _assign(comments: list[_Comment], findings: list[Finding]) -> dict[_Comment, _Lines]:
    """Pairs as many findings as possible with a comment of their own. Instances and launches share one."""
    at_line = defaultdict(list)
    for comment in comments:
        at_line[os.path.abspath(comment.file), comment.target].append(comment)
    candidates: dict[_Lines, list[_Comment]] = defaultdict(list)
    # Races come first, so that a comment written for one is not taken by a memory fault on the same line.
    for finding in sorted(findings, key=is_fault):
        for file, line in sorted(_places(finding)):
            candidates[_lines(finding)] += at_line[os.path.abspath(file), line]
    owners: dict[_Comment, _Lines] = {}

    def claim(lines: _Lines, tried: set[_Comment]) -> bool:
        for comment in candidates[lines]:
            if comment not in tried:
                tried.add(comment)
                if comment not in owners or claim(owners[comment], tried):
                    owners[comment] = lines
                    return True
        return False

    for lines in candidates:
        claim(lines, set())
    return owners
