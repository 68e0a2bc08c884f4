"""Renders a report as workflow commands, which GitHub Actions shows as annotations on a pull request.

Messages quote the user's code, so they are escaped: a line of source must not become a command.
"""

import os

from raceproof.report import phrases
from raceproof.report.issues import issues_in
from raceproof.report.sources import Sources, printable
from raceproof.results import Report

_LEVELS = {"race": "error", "divergence": "error", "fault": "error", "unknown": "notice"}


def render(report: Report, sources: Sources) -> str:
    commands = []
    for issue in issues_in(report):
        if not issue.accepted and issue.rule != "unproved-memory":
            where = issue.finding.accesses[0].location if issue.finding else issue.kernel.location
            message = "\n".join(phrases.issue_lines(issue))
            level = _LEVELS.get(issue.rule, "warning")
            commands.append(_command(level, message, where.file, line=where.line, title=f"raceproof: {issue.rule}"))
    commands += [_command("notice", note.message, note.file, title="raceproof") for note in report.notes]
    commands += [_command("error", error.message, error.file, title="raceproof") for error in report.errors]
    return "".join(dict.fromkeys(commands)) + phrases.summary(report) + "\n"


def _command(level: str, message: str, file: str, **properties: object) -> str:
    if file:
        properties = {"file": os.path.relpath(file), **properties}
    listed = ",".join(
        f"{name}={_escape(str(value)).replace(':', '%3A').replace(',', '%2C')}" for name, value in properties.items()
    )
    return f"::{level} {listed}::{_escape(message)}\n"


def _escape(text: str) -> str:
    return "%0A".join(printable(line) for line in text.replace("%", "%25").split("\n"))
