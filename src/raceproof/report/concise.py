"""Renders a report with one line for each finding, in the form that editors and `grep` know from compilers."""

from raceproof.report import phrases
from raceproof.report.exit_codes import fails
from raceproof.report.grouping import SharedCause, distinct_issues
from raceproof.report.issues import Issue
from raceproof.report.layout import Style
from raceproof.report.sources import Sources, printable
from raceproof.report.spelling import short_name
from raceproof.report.summary import summary_line
from raceproof.results import Report

_STYLE = Style()


def render(report: Report, sources: Sources) -> str:
    errors = "".join(f"error: {printable(_gist(phrases.located(each).splitlines()))}\n" for each in report.errors)
    return render_body(report) + errors + summary_line(report) + "\n"


def _gist(lines: list[str]) -> str:
    """Of a compiler's message, which may start with the way that a header was included."""
    return next((line for line in lines if "error: " in line), "".join(lines[:1]))


def render_body(report: Report, style: Style = _STYLE) -> str:
    """Instances and launches share a line. Findings with one cause do not, so that each place can be jumped to."""
    return "".join(
        f"{issue_line(issue, phrases.names_text(names), style)}\n"
        for issue, names in distinct_issues(report.kernels)
        if not issue.accepted and (issue.rule != "unproved-memory" or fails(issue, style.fail_on))
    )


def issue_line(issue: Issue, name: str, style: Style, more: str = "", fit: bool = False) -> str:
    """`fit` cuts the description where the line would pass the style's width."""
    label = phrases.issue_label(issue)
    lead = printable(f"{issue.location}: {name}")
    text = printable(phrases.one_sentence(issue).split("\n")[0])
    room = max(style.width - len(f"{lead}: {label}: {more}"), 40)
    if fit and issue.finding and issue.rule == "conditional-fault":
        text = printable(phrases.fault_and_conditions(issue.finding, issue.conditions))
    elif fit and issue.finding and len(text) > room:
        text = printable(phrases.headline(issue.finding))
    if fit and len(text) > room:
        text = text[: room - 3].rpartition(" ")[0].rstrip(",;") + "..."
    return f"{lead}: {style.paint(label, issue.rule)}: {text}{more}"


def cause_line(cause: SharedCause, style: Style) -> str:
    others = len(cause.other_findings)
    name = phrases.names_text([issue.kernel.name for issue in cause.issues])
    return issue_line(cause.example, short_name(name, 40), style, f" (+{others})" * bool(others), fit=True)
