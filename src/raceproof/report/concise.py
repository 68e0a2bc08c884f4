"""Renders a report with one line for each finding, in the form that editors and `grep` know from compilers."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from raceproof.report import phrases
from raceproof.report.exit_codes import fails
from raceproof.report.grouping import SharedCause, distinct_issues, urgency
from raceproof.report.issues import Issue
from raceproof.report.layout import Style
from raceproof.report.sources import Sources, printable
from raceproof.report.spelling import short_name
from raceproof.report.summary import summary_line
from raceproof.results import Report

LEAST_ROOM = 48  # for the conditions on a line that a long path has filled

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


def cause_lines(causes: Iterable[SharedCause], style: Style) -> list[str]:
    """The shortest account of memory findings. Kernels share a line if they pass one limit, or fail in one helper."""
    alike: dict[Hashable, list[SharedCause]] = defaultdict(list)
    for cause in sorted(causes, key=lambda cause: urgency(cause.example)):
        label, what, conditions = _gist_of(cause.example)
        alike[label, what, tuple(conditions), label == "bad-launch" or cause.example.location[:2]].append(cause)
    return [_cause_line(own, style) for own in alike.values()]


def _gist_of(issue: Issue) -> tuple[str, str, list[str]]:
    """Its label, what follows that, and its conditions."""
    finding = issue.finding
    assert finding is not None
    where = f" in {finding.array}" if finding.array else ""
    if issue.rule == "conditional-fault":
        return finding.kind, where, phrases.own_conditions(finding, issue.conditions)
    return phrases.finding_label(finding, issue.kernel), where or f": {phrases.headline(finding)}", []


def _cause_line(causes: list[SharedCause], style: Style) -> str:
    issue = causes[0].example
    name = short_name(phrases.names_text([each.kernel.name for each in causes[0].issues]), 40)
    lead, (label, what, conditions) = printable(f"{issue.location}: {name}: "), _gist_of(issue)
    others = len({each.example.kernel.location for each in causes}) - 1
    places = len(causes[0].other_findings)
    more = f" (and {phrases.counted(others, 'more kernel')})" if others else f" (+{places})" * bool(places)
    room = max(style.width - len(lead + label + what + more), LEAST_ROOM)
    # Part of a condition would say nothing, so the first is kept whole and the others go if they do not fit.
    spellings = [" and ".join([*conditions[:kept], "..."]) for kept in range(len(conditions) - 1, 0, -1)]
    spellings = [f" unless {each}" for each in (" and ".join(conditions), *spellings) if each] or [""]
    unless = next((each for each in spellings if len(each) <= room), spellings[-1])
    return lead + style.paint(label, issue.rule) + printable(what + unless) + more
