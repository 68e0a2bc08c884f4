"""Renders a report as SARIF 2.1.0, within the part of it that GitHub's code scanning reads.

A finding is placed at its first access, and its message links to the second. Accepted findings are left out, because
GitHub ignores `suppressions` and would show them as open alerts.
"""

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from raceproof.core.notebook import split_cell_file
from raceproof.core.source import Location
from raceproof.core.version import __version__
from raceproof.report import phrases
from raceproof.report.annotations import message_lines
from raceproof.report.fingerprints import fingerprints
from raceproof.report.issues import Issue, issues_in
from raceproof.report.rules import RULE_TEXTS, RuleText
from raceproof.report.sources import Sources
from raceproof.report.spelling import short_name
from raceproof.results import Access, FileError, Finding, Report

_Object = dict[str, Any]

_PRECISIONS = {"error": "very-high", "warning": "medium", "note": "low"}
_LINK = re.compile("\0(\\d+)\0")


def render(report: Report, sources: Sources) -> str:
    notifications = [_notification(error, "error") for error in report.errors]
    notifications += [_notification(note, "note") for note in report.notes]
    notifications += [_notification(phrases.not_checked_note(each), "note") for each in report.not_checked]
    found = issues_in(report)
    results: dict[object, _Object] = {}
    for issue, first, second in zip(
        found, fingerprints(found, sources, 1), fingerprints(found, sources, 2), strict=True
    ):
        if not issue.accepted and issue.rule != "unproved-memory":
            prints = {"primaryLocationLineHash": f"{second}:1", "raceproof/v1": first, "raceproof/v2": second}
            # The launches of a kernel share an alert.
            results.setdefault((issue.rule, first), _result(issue, sources) | {"partialFingerprints": prints})
    rules = [_rule(name, text) for name, text in RULE_TEXTS.items()]
    run = {
        "tool": {"driver": {"name": "raceproof", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not report.errors, "toolExecutionNotifications": notifications}],
        "columnKind": "unicodeCodePoints",
        "results": list(results.values()),
    }
    schema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(name: str, text: RuleText) -> _Object:
    markdown = text.advice.replace("__", r"\_\_")
    return {
        "id": name,
        "name": name,
        "shortDescription": {"text": text.short},
        "fullDescription": {"text": f"{text.short} {text.full}"},
        "help": {"text": f"{text.advice}\n\n{text.change}", "markdown": f"{markdown}\n\n```diff\n{text.change}\n```"},
        "defaultConfiguration": {"level": text.level},
        "properties": {
            "tags": ["correctness"],
            "precision": _PRECISIONS[text.level],
            "problem.severity": "recommendation" if text.level == "note" else text.level,
        },
    }


def _result(issue: Issue, sources: Sources) -> _Object:
    kernel, finding, rule = issue.kernel, issue.finding, phrases.issue_label(issue)
    result: _Object = {
        "ruleId": rule,
        "ruleIndex": list(RULE_TEXTS).index(rule),
        "level": RULE_TEXTS[rule].level,
        "locations": [_location(kernel.location, sources)],
        "properties": {"kernel": kernel.name, "assumptions": kernel.assumptions, "conditions": issue.conditions},
    }
    related: list[Location] = []
    if finding:
        related = [each.location for each in finding.accesses[1:]] + [each.location for each in finding.labels]
        first, *others = (_access(access, finding, sources) for access in finding.accesses)
        others += [_location(at, sources, text) for at, text in finding.labels]
        result["locations"] = [first]
        result["relatedLocations"] = [{"id": number, **other} for number, other in enumerate(others, 1)]
        stacks = [_stack(access, finding, sources) for access in finding.accesses]
        result["stacks"] = stacks[:1] if stacks[0] == stacks[-1] else stacks
        result["properties"] |= {"class": finding.approximation_class, "replayed": finding.replayed}
    result["locations"][0]["logicalLocations"] = [{"fullyQualifiedName": kernel.name, "kind": "function"}]

    def marked(at: Location) -> str:
        return f"\0{related.index(at)}\0" if at in related else str(at)

    def link(found: re.Match[str]) -> str:
        text = re.sub(r"([\[\]])", r"\\\1", _message(str(related[int(found[1])]))["text"])
        return f"[{text}]({int(found[1]) + 1})"

    text = _message("\n".join(message_lines(issue, short_name(kernel.name), sources, marked)))["text"]
    return result | {"message": {"text": _LINK.sub(link, text) if related else text}}


def _access(access: Access, finding: Finding, sources: Sources) -> _Object:
    return _location(access.location, sources, phrases.access_label(access, finding))


def _stack(access: Access, finding: Finding, sources: Sources) -> _Object:
    calls = [_location(Location(call.file, call.line), sources, call.function) for call in access.location.stack]
    frames = [{"location": location} for location in [_access(access, finding, sources), *calls]]
    return {"message": _message(phrases.thread_name(access, finding)), "frames": frames}


def _location(where: Location, sources: Sources, message: str | None = None) -> _Object:
    file, number = sources.on_disk(where.file, max(where.line, 1))
    line = sources.line(where.file, where.line)
    start, end = sources.span(where)
    region: _Object = {"snippet": {"text": line[start:end]}} if end else {}
    if file != where.file:  # the columns of a cell are not those of its notebook
        start, end = sources.span(Location(file, number))
    region |= {"startLine": number, "startColumn": start + 1, "endLine": number, "endColumn": end + 1}
    physical = {"artifactLocation": _artifact(file), "region": region}
    return {"physicalLocation": physical} | ({"message": _message(message)} if message else {})


def _artifact(file: str) -> _Object:
    path = Path(os.path.abspath(split_cell_file(file)[0]))
    if path.is_relative_to(Path.cwd()):
        return {"uri": quote(os.fsencode(path.relative_to(Path.cwd()))), "uriBaseId": "%SRCROOT%"}
    return {"uri": path.as_uri()}


def _notification(message: FileError, level: str) -> _Object:
    locations = [{"physicalLocation": {"artifactLocation": _artifact(message.file)}}] if message.file else []
    return {"level": level, "message": _message(message.message), "locations": locations}


def _message(text: str) -> _Object:
    """In SARIF, braces are placeholders and `[text](target)` is a link."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}
