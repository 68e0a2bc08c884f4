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

LEAST_ROOM = 48  # for the description on a line that a long path has filled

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


def issue_line(issue: Issue, name: str, style: Style) -> str:
    label, text = phrases.issue_label(issue), phrases.one_sentence(issue).split("\n")[0]
    return f"{printable(f'{issue.location}: {name}')}: {style.paint(label, issue.rule)}: {printable(text)}"


def cause_line(cause: SharedCause, style: Style) -> str:
    """The shortest account of some memory findings, cut where it would pass the style's width."""
    issue, finding = cause.example, cause.example.finding
    assert finding is not None
    name = short_name(phrases.names_text([each.kernel.name for each in cause.issues]), 40)
    lead, more = (
        printable(f"{issue.location}: {name}: "),
        f" (+{len(cause.other_findings)})" * bool(cause.other_findings),
    )
    label, text = phrases.issue_label(issue), f": {phrases.headline(finding)}"
    if issue.rule == "conditional-fault":
        label, text = finding.kind, phrases.array_and_conditions(finding, issue.conditions)
    text, room = printable(text), max(style.width - len(lead + label + more), LEAST_ROOM)
    if len(text) > room:
        text = text[: room - 3].rpartition(" ")[0].rstrip(",;") + "..."
    return lead + style.paint(label, issue.rule) + text + more
