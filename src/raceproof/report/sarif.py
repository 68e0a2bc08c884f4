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
from raceproof.report.fingerprints import Issue, issues
from raceproof.report.sources import Sources
from raceproof.results import Access, FileError, Finding, Report

_Object = dict[str, Any]

_RULES = {
    "race": ("error", "Two threads access the same bytes, one of them writes, and nothing orders them."),
    "divergence": ("error", "Two threads of one block wait at different barriers."),
    "possible-race": ("warning", "An alarm that rests on an approximation and was not reproduced."),
    "conditional": ("warning", "The kernel is race-free only under conditions on its launch or its input."),
    "unknown": ("note", "The kernel was neither proved race-free nor shown to race."),
}


def render(report: Report, sources: Sources) -> str:
    rules = [
        {"id": name, "shortDescription": {"text": text}, "defaultConfiguration": {"level": level}}
        for name, (level, text) in _RULES.items()
    ]
    notifications = [_notification(error, "error") for error in report.errors]
    notifications += [_notification(note, "note") for note in report.notes]
    run = {
        "tool": {"driver": {"name": "raceproof", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not report.errors, "toolExecutionNotifications": notifications}],
        "columnKind": "unicodeCodePoints",
        "results": [_result(issue, sources) for issue in issues(report, sources)],
    }
    schema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _result(issue: Issue, sources: Sources) -> _Object:
    kernel, finding = issue.kernel, issue.finding
    result: _Object = {
        "ruleId": issue.verdict,
        "ruleIndex": list(_RULES).index(issue.verdict),
        "level": _RULES[issue.verdict][0],
        "message": _message("\n".join(phrases.issue_lines(kernel, finding))),
        "locations": [{"physicalLocation": _line(kernel.location)}],
        "partialFingerprints": {"raceproof/v1": issue.fingerprint},
        "properties": {"kernel": kernel.name, "assumptions": kernel.assumptions, "conditions": kernel.conditions},
    }
    if finding:
        first, second = (_access(access, finding, sources) for access in finding.accesses)
        result["locations"] = [first]
        result["relatedLocations"] = [{"id": 1, **second}]
        stacks = [_stack(access, finding, sources) for access in finding.accesses]
        result["stacks"] = stacks[:1] if stacks[0] == stacks[1] else stacks
        result["properties"] |= {"class": finding.approximation_class, "replayed": finding.replayed}
    result["locations"][0]["logicalLocations"] = [{"fullyQualifiedName": kernel.name, "kind": "function"}]
    if accepted := (finding or kernel).accepted:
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
