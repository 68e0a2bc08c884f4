"""Reads and writes the file of findings that a project already knows, so that only new ones fail its build.

Entries are matched by fingerprint, and a known finding fails again if its verdict has become worse. Memory has a list
of its own, so a file without that list is known to have been written with no check of memory.
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from raceproof.core.errors import InputError
from raceproof.report.fingerprints import file_from, fingerprints
from raceproof.report.issues import MEMORY_RULES, RULES, Issue, Rule, issues_in, with_causes_accepted, with_findings
from raceproof.report.phrases import counted, headline
from raceproof.report.sources import Sources
from raceproof.results import Acceptance, Finding, KernelResult, Notice, Report

FORMAT = "raceproof-baseline"
VERSION = 1
_KNOWN = Acceptance("baseline", "in the baseline")
_NO_MEMORY = "was written before memory was checked, so memory faults do not fail this run"


class BaselineEntry(NamedTuple):
    file: str
    kernel: str
    rule: Rule
    about: str
    fingerprint: str
    fingerprint2: str | None  # None in the files of the first release


class Baseline(NamedTuple):
    path: str
    entries: tuple[BaselineEntry, ...]
    knows_memory: bool


def render(report: Report, sources: Sources, path: str) -> str:
    """The baseline to be kept at `path`. It holds no line number, so it changes only when the findings do."""
    root = _root(path)
    found = sorted(_identified(report, sources, root), key=lambda each: each[0].rank, reverse=True)
    entries = {
        first: {
            "file": file_from(root, issue.kernel),
            "kernel": issue.kernel.name,
            "verdict": issue.rule,
            "about": headline(issue.finding) if issue.finding else None,
            "fingerprint": first,
            "fingerprint2": second,
        }
        for issue, first, second in found
        if not (issue.accepted and issue.accepted.by == "comment")
    }
    listed = sorted(entries.values(), key=lambda entry: (entry["file"], entry["kernel"], entry["fingerprint"]))
    content = {
        "format": FORMAT,
        "version": VERSION,
        "findings": [e for e in listed if e["verdict"] not in MEMORY_RULES],
    }
    if any(kernel.memory for kernel in report.kernels) or not report.kernels:
        content["memory"] = [entry for entry in listed if entry["verdict"] in MEMORY_RULES]
    return json.dumps(content, indent=2) + "\n"


def load(path: str) -> Baseline:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read()
    except OSError as problem:
        raise InputError(f"cannot read the baseline {path}: {problem.strerror}") from problem
    content = _parse(path, text)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f'{path} is not a raceproof baseline: it has no "format": "{FORMAT}"')
    if content.get("version") != VERSION:
        raise InputError(f"{path} is a baseline of version {content.get('version')!r}; this release reads {VERSION}")
    keys = ("findings", "memory") if "memory" in content else ("findings",)
    return Baseline(path, tuple(entry for key in keys for entry in _entries(path, text, content, key)), len(keys) > 1)


def _damaged(path: str, text: str, offset: int, cause: str) -> InputError:
    line = text.count("\n", 0, offset) + 1
    return InputError(f"{path}:{line}: the baseline is damaged: {cause}")


def _parse(path: str, text: str) -> Any:
    if marker := re.search(r"^<{7}", text, re.MULTILINE):
        raise _damaged(path, text, marker.start(), "a merge conflict is not resolved")
    try:
        return json.loads(text)
    except json.JSONDecodeError as problem:
        cause = problem.msg[0].lower() + problem.msg[1:].removesuffix(" at").removesuffix(" starting")
        if not text[problem.pos :].strip():
            cause = "it ends too early" if text.strip() else "it is empty"
        raise _damaged(path, text, problem.pos, cause) from problem
    except (ValueError, RecursionError) as problem:
        raise _damaged(path, text, 0, "a number is too long, or lists are nested too deeply") from problem


def _entries(path: str, text: str, content: dict[str, Any], key: str) -> Iterator[BaselineEntry]:
    opening = re.search(rf'"{key}"\s*:\s*\[?\s*', text)
    offset = opening.end() if opening else 0
    if not isinstance(content.get(key), list):
        raise _damaged(path, text, offset, f'"{key}" must be a list')
    for number, entry in enumerate(content[key]):
        if not isinstance(entry, dict) or not isinstance(entry.get("fingerprint"), str):
            raise _damaged(path, text, _item_offset(text, offset, number), 'this entry has no "fingerprint"')
        if entry.get("verdict") not in RULES:
            cause = f"this entry's verdict is {json.dumps(entry.get('verdict'))[:40]}, which raceproof never gives"
            raise _damaged(path, text, _item_offset(text, offset, number), cause)
        file, kernel, about, second = (
            str(entry.get(name) or "") for name in ("file", "kernel", "about", "fingerprint2")
        )
        yield BaselineEntry(file, kernel, entry["verdict"], about, entry["fingerprint"], second or None)


def _item_offset(text: str, offset: int, number: int) -> int:
    """Where an item starts, in the list whose first item is at `offset`."""
    for _ in range(number):
        try:
            end = json.JSONDecoder().raw_decode(text, offset)[1]
        except ValueError:
            break
        offset = len(text) - len(text[end:].lstrip(", \t\n"))
    return offset


def apply(report: Report, sources: Sources, baseline: Baseline, complete: bool = True) -> Report:
    """Accepts what the baseline knows, unless it has grown worse. Only a `complete` check can miss an entry."""
    root = _root(baseline.path)
    found = _identified(report, sources, root)
    matches = _matches(found, baseline, root)
    known = {id(issue.subject) for issue, entry in matches if issue.rank >= RULES.index(entry.rule)}

    def accept_finding(finding: Finding) -> Finding:
        return replace(finding, accepted=finding.accepted or _KNOWN) if id(finding) in known else finding

    def accept(kernel: KernelResult) -> KernelResult:
        changed = with_causes_accepted(with_findings(kernel, accept_finding))
        if changed.memory and id(kernel.memory) in known:
            changed = replace(changed, memory=replace(changed.memory, accepted=_KNOWN))
        return replace(changed, accepted=_KNOWN if id(kernel) in known else None)

    notes = report.notes
    checked = {False: any(k.races_checked for k in report.kernels), True: any(k.memory for k in report.kernels)}
    missed = set(baseline.entries) - {entry for _, entry in matches}
    read = {os.path.relpath(file, root) for file in report.files}
    gone = [
        entry
        for entry in missed
        if entry.rule != "unproved-memory" and checked[entry.rule in MEMORY_RULES]
        if entry.file in read or not os.path.exists(os.path.join(root, entry.file))
    ]
    if gone and complete:
        notes += (Notice(baseline.path, f"this check did not find {counted(len(gone), 'finding')} of the baseline"),)
    if not baseline.knows_memory and any(issue.rule == "fault" and not issue.accepted for issue, _, _ in found):
        notes += (Notice(baseline.path, f"{baseline.path} {_NO_MEMORY}"),)
    return replace(report, kernels=tuple(map(accept, report.kernels)), notes=notes)


def _identified(report: Report, sources: Sources, root: str) -> list[tuple[Issue, str, str]]:
    found = issues_in(report)
    return list(zip(found, fingerprints(found, sources, 1, root), fingerprints(found, sources, 2, root), strict=True))


def _matches(found: list[tuple[Issue, str, str]], baseline: Baseline, root: str) -> list[tuple[Issue, BaselineEntry]]:
    by_print: dict[str | None, list[BaselineEntry]] = {}
    for entry in baseline.entries:
        for fingerprint in {entry.fingerprint, entry.fingerprint2}:
            by_print.setdefault(fingerprint, []).append(entry)
    matches = [(issue, entry) for issue, *prints in found for each in prints for entry in by_print.get(each, ())]
    # An entry of the first release has only the digest that covers its conditions. Once they are reworded, it stands
    # for one conditional finding of the same kernel, with the same accesses of the same array.
    matched = {id(issue.subject) for issue, _ in matches}
    used = {entry for _, entry in matches}
    spare = [e for e in baseline.entries if e.rule == "conditional" and not e.fingerprint2 and e not in used]
    given: dict[str, BaselineEntry] = {}  # launches of one kernel share an entry
    for issue, _, second in found:
        if issue.rule == "conditional" and id(issue.subject) not in matched:
            file = file_from(root, issue.kernel)
            wanted = (file, issue.kernel.name, _gist(headline(issue.finding) if issue.finding else ""))
            like = next((entry for entry in spare if (entry.file, entry.kernel, _gist(entry.about)) == wanted), None)
            if like and second not in given:
                spare.remove(like)
                given[second] = like
            matches += [(issue, given[second])] if second in given else []
    return matches


def _gist(about: str) -> frozenset[str]:
    """The modes and the array of a headline. Their order, the element and the rest depend on the witness."""
    race = re.match(r"(.*?) of (\w+)", about)
    return frozenset([*race[1].split(), f"of {race[2]}"] if race and "barrier" not in race[1] else about.split()[:2])


def _root(path: str) -> str:
    return os.path.dirname(os.path.abspath(path))
