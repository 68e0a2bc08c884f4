"""The exit code of a report: a confirmed finding outranks bad input, which outranks an unsettled kernel.

Findings that a comment or the baseline accepts do not count.
"""

from collections.abc import Collection

from raceproof.report.issues import MEMORY_RULES, Issue, Rule, issues_in
from raceproof.results import Report

RACE_RULES: tuple[Rule, ...] = ("divergence", "race", "possible-race", "unknown", "conditional")
FAILING: tuple[Rule, ...] = (*RACE_RULES, "fault")
CONFIRMED, BAD_INPUT, UNSETTLED = 1, 2, 3


def fails(issue: Issue, fail_on: Collection[Rule] = FAILING) -> bool:
    named = issue.rule in fail_on or (issue.rule in MEMORY_RULES and "unproved-memory" in fail_on)
    return named and not issue.accepted


def exit_code(report: Report, fail_on: Collection[Rule] = FAILING) -> int:
    failing = {issue.rule for issue in issues_in(report) if fails(issue, fail_on)}
    if failing & {"race", "divergence", "fault"}:
        return CONFIRMED
    if report.errors:
        return BAD_INPUT
    return UNSETTLED if failing else 0
