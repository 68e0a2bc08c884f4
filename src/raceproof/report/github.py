"""Renders a report as workflow commands, which GitHub Actions shows as annotations on a pull request.

Messages quote the user's code, so they are escaped: a line of source must not become a command.
"""

import os

from raceproof.core.notebook import split_cell_file
from raceproof.report import phrases
from raceproof.report.annotations import message_lines
from raceproof.report.grouping import distinct_issues
from raceproof.report.notices import notes_to_show
from raceproof.report.rules import RULE_TEXTS
from raceproof.report.sources import Sources, printable
from raceproof.report.summary import summary_line
from raceproof.results import Report


def render(report: Report, sources: Sources) -> str:
    """GitHub shows only the first few annotations of a step, so the worst come first and instances share one."""
    commands = []
    for issue, names in distinct_issues(report.kernels):
        if not issue.accepted and issue.rule != "unproved-memory":
            file, line = sources.on_disk(*issue.location[:2])
            message = "\n".join(message_lines(issue, phrases.names_text(names), sources))
            rule = phrases.issue_label(issue)
            level = RULE_TEXTS[rule].level.replace("note", "notice")
            commands.append(_command(level, message, file, line=line, title=f"raceproof: {rule}"))
    notices = notes_to_show(report, verbose=False)
    commands += [_command("notice", note.message, note.file, title="raceproof") for note in notices]
    commands += [_command("error", error.message, error.file, title="raceproof") for error in report.errors]
    return "".join(dict.fromkeys(commands)) + summary_line(report) + "\n"


def _command(level: str, message: str, file: str, **properties: object) -> str:
    if file:
        properties = {"file": os.path.relpath(split_cell_file(file)[0]), **properties}
    listed = ",".join(
        f"{name}={_escape(str(value)).replace(':', '%3A').replace(',', '%2C')}" for name, value in properties.items()
    )
    return f"::{level} {listed}::{_escape(message)}\n"


def _escape(text: str) -> str:
    return "%0A".join(printable(line) for line in text.replace("%", "%25").split("\n"))
