"""Renders a report as SARIF 2.1.0, for code-scanning services and editors.

Each verdict is a rule. A finding is placed at its first access, with the second as a related location.
"""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from raceproof.core.source import Frame, Location
from raceproof.core.version import __version__
from raceproof.report import phrases
from raceproof.report.fingerprints import fingerprints
from raceproof.report.issues import Issue, issues_in
from raceproof.report.sources import Sources
from raceproof.results import Access, FileError, Finding, Report

_Object = dict[str, Any]

_RULES = {
    "race": ("error", "Two threads access the same bytes, one of them writes, and nothing orders them."),
    "divergence": ("error", "Two threads of one block wait at different barriers."),
    "possible-race": ("warning", "An alarm that rests on an approximation and was not reproduced."),
    "conditional": ("warning", "The kernel is race-free only under conditions on its launch or its input."),
    "unknown": ("note", "The kernel was neither proved race-free nor shown to race."),
    "fault": ("error", "A memory fault that happens."),
    "possible-fault": ("warning", "A memory fault that was not reproduced."),
    "conditional-fault": ("warning", "A memory fault at sizes that the host code accepts."),
}


def render(report: Report, sources: Sources) -> str:
    rules = [
        {"id": name, "shortDescription": {"text": text}, "defaultConfiguration": {"level": level}}
        for name, (level, text) in _RULES.items()
    ]
    notifications = [_notification(error, "error") for error in report.errors]
    notifications += [_notification(note, "note") for note in report.notes]
    found = [issue for issue in issues_in(report) if issue.rule != "unproved-memory"]
    run = {
        "tool": {"driver": {"name": "raceproof", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not report.errors, "toolExecutionNotifications": notifications}],
        "columnKind": "unicodeCodePoints",
        "results": [_result(*each, sources) for each in zip(found, fingerprints(found, sources, 1), strict=True)],
    }
    schema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _result(issue: Issue, fingerprint: str, sources: Sources) -> _Object:
    kernel, finding = issue.kernel, issue.finding
    result: _Object = {
        "ruleId": issue.rule,
        "ruleIndex": list(_RULES).index(issue.rule),
        "level": _RULES[issue.rule][0],
        "message": _message("\n".join(phrases.issue_lines(issue))),
        "locations": [{"physicalLocation": _line(kernel.location)}],
        "partialFingerprints": {"raceproof/v1": fingerprint},
        "properties": {"kernel": kernel.name, "assumptions": kernel.assumptions, "conditions": kernel.conditions},
    }
    if finding:
        first, *others = (_access(access, finding, sources) for access in finding.accesses)
        result["locations"] = [first]
        others += [{"physicalLocation": _line(at), "message": _message(text)} for at, text in finding.labels]
        result["relatedLocations"] = [{"id": number, **other} for number, other in enumerate(others, 1)]
        stacks = [_stack(access, finding, sources) for access in finding.accesses]
        result["stacks"] = stacks[:1] if stacks[0] == stacks[-1] else stacks
        result["properties"] |= {"class": finding.approximation_class, "replayed": finding.replayed}
    result["locations"][0]["logicalLocations"] = [{"fullyQualifiedName": kernel.name, "kind": "function"}]
    if accepted := issue.accepted:
        kind = "inSource" if accepted.by == "comment" else "external"
        result["suppressions"] = [{"kind": kind, "justification": accepted.reason}]
    return result


def _access(access: Access, finding: Finding, sources: Sources) -> _Object:
    where = access.location
    physical = _line(where)
    line = sources.line(where.file, where.line)
    if line.strip() and where.column:
        start, end = sources.span(where)
        physical["region"] |= {"startColumn": start + 1, "endColumn": end + 1, "snippet": {"text": line[start:end]}}
    return {"physicalLocation": physical, "message": _message(phrases.access_label(access, finding))}


def _stack(access: Access, finding: Finding, sources: Sources) -> _Object:
    calls = [{"physicalLocation": _line(call), "message": _message(call.function)} for call in access.location.stack]
    frames = [{"location": location} for location in [_access(access, finding, sources), *calls]]
    return {"message": _message(phrases.thread_name(access, finding)), "frames": frames}


def _line(where: Location | Frame) -> _Object:
    return {"artifactLocation": _artifact(where.file), "region": {"startLine": max(where.line, 1)}}


def _artifact(file: str) -> _Object:
    path = Path(os.path.abspath(file))
    if path.is_relative_to(Path.cwd()):
        return {"uri": quote(os.fsencode(path.relative_to(Path.cwd()))), "uriBaseId": "%SRCROOT%"}
    return {"uri": path.as_uri()}


def _notification(message: FileError, level: str) -> _Object:
    locations = [{"physicalLocation": {"artifactLocation": _artifact(message.file)}}] if message.file else []
    return {"level": level, "message": _message(message.message), "locations": locations}


def _message(text: str) -> _Object:
    """In SARIF, braces are placeholders and `[text](target)` is a link."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}
