"""Writes the text for each group of checks: its heading, its remarks, and each finding that was not shown before."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from raceproof.report import phrases
from raceproof.report.excerpts import excerpt_lines
from raceproof.report.grouping import KernelGroup, SharedCause
from raceproof.report.headings import Heading, group_remarks
from raceproof.report.issues import Issue, Rule, rule_of
from raceproof.report.layout import Style
from raceproof.report.sources import Sources
from raceproof.report.spelling import short_name, template_arguments
from raceproof.results import Finding, KernelResult

MAX_PLACES = 8

_CONFIRMED_AS: dict[Rule, Rule] = {"possible-race": "race", "possible-fault": "fault"}
_AT_A_LINE = re.compile(r" \(line \d+\)")


class Shown:
    """What has been printed, so that a finding is shown in full only once."""

    def __init__(self) -> None:
        self.findings: dict[Hashable, KernelResult] = {}  # with the kernel that each stood under
        self.headings: set[str] = set()

    def kernel_with(self, issue: Issue) -> KernelResult | None:
        """The kernel under which it was shown. An alarm adds nothing to a finding that was confirmed there."""
        confirmed = issue._replace(rule=_CONFIRMED_AS.get(issue.rule, issue.rule))
        return self.findings.get(_identity(issue)) or self.findings.get(_identity(confirmed))

    def has_findings_of(self, group: KernelGroup) -> bool:
        return all(_identity(cause.example) in self.findings for cause in group.causes)


def _identity(issue: Issue) -> Hashable:
    """A finding that lies wholly within one call of a helper is the same in each kernel that makes such a call."""
    if issue.finding is None:
        return None
    calls = {access.location.stack[-1:] for access in issue.finding.accesses}
    is_helpers = len(calls) == 1 and len(issue.finding.accesses) > 1
    return issue.rule, issue.finding.key, issue.finding.array, None if is_helpers else issue.kernel.location


def finding_lines(
    finding: Finding, kernel: KernelResult | None, more: list[str], sources: Sources, style: Style
) -> list[str]:
    rule, label = rule_of(finding, kernel), phrases.finding_label(finding, kernel) + ":"
    first, *rest = (style.paint(line, "title") for line in style.wrapped(phrases.headline(finding), len(label) + 1))
    excerpt, width = excerpt_lines(finding, rule, sources, style)
    remarks = [*phrases.finding_remarks(finding, style.verbose), *more]
    return [
        f"{style.paint(label, rule)} {first}",
        *(f"  {line}" for line in rest),
        *excerpt,
        *(line for remark in remarks for line in style.paragraph(" " * width + " =", "margin", remark)),
    ]


class _Section(NamedTuple):
    heading: str
    remarks: tuple[str, ...]
    findings: list[str]

    @property
    def shareable(self) -> tuple[str, ...] | int:
        """Sections in a row that agree on this stand above one copy of their remarks."""
        return (
            tuple(_AT_A_LINE.sub("", each) for each in self.remarks) if self.remarks and not self.findings else id(self)
        )


@dataclass(frozen=True)
class SectionWriter:
    sources: Sources
    style: Style
    shown: Shown
    is_brief: bool = False  # the race that a condition rules out gets a remark, and no excerpt
    with_notes: bool = False

    def sections(self, groups: list[KernelGroup]) -> list[list[str]]:
        sections = []
        for shared, alike in groupby(list(filter(None, map(self._section, groups))), key=lambda each: each.shareable):
            first, *others = alike
            is_same = all(each.remarks == first.remarks for each in others)
            remarks = first.remarks if is_same or isinstance(shared, int) else shared
            lines = [line for remark in remarks for line in self.style.paragraph("  =", "margin", remark)]
            sections.append([first.heading, *(each.heading for each in others), *lines, *first.findings])
        return sections

    def _section(self, group: KernelGroup) -> _Section | None:
        """None if all of it was printed early."""
        findings, mentions = self._findings(group)
        heading, overflow = Heading(group, self.style, self.with_notes).fitted()
        if heading in self.shown.headings and mentions and not findings and not self.style.verbose:
            return None
        self.shown.headings.add(heading)
        remarks = group_remarks(group, self.style, bool(findings or mentions), self.with_notes)
        return _Section(heading, (*overflow, *remarks, *mentions), findings)

    def _findings(self, group: KernelGroup) -> tuple[list[str], list[str]]:
        """The lines of the findings that are shown in full, and a remark for each of the others."""
        lines, mentions, excused = [], [], []
        for cause in group.causes:
            issue, finding = cause.example, cause.example.finding
            if issue.accepted and self.style.verbose and (finding or not issue.memory):
                what = f": {finding.accesses[0].location}: {phrases.headline(finding)}" if finding else ""
                mentions.append(f"accepted ({issue.accepted.reason}){what}")
            if finding is None or issue.accepted:
                continue
            if self.is_brief and issue.rule == "conditional":
                excused.append(cause)
                continue
            if earlier := None if self.style.verbose else self.shown.kernel_with(issue):
                every = {line for each in (finding, *cause.other_findings) for line in each.lines}
                places = phrases.lines_text(every, issue.kernel.location.file, MAX_PLACES)
                where = f"in {short_name(earlier.name)}" if earlier.location != issue.kernel.location else "shown"
                mentions.append(f"{phrases.finding_label(finding, issue.kernel)} at {places}, as {where} above")
                continue
            self.shown.findings |= {_identity(each): issue.kernel for each in cause.issues}
            shown = [finding, *cause.other_findings] if self.style.verbose else [finding]
            for each in shown:
                lines += ["", *finding_lines(each, issue.kernel, self._more(cause, group), self.sources, self.style)]
        return lines, [*_without_conditions(excused), *mentions] if excused else mentions

    def _more(self, cause: SharedCause, group: KernelGroup) -> list[str]:
        issue, others = cause.example, cause.other_findings
        if self.style.verbose or issue.finding is None:
            return []
        remarks = [f"shown for {template_arguments(issue.kernel.name)}"] * (len(group.names) > 1)
        if others:
            remarks.append(phrases.likewise(issue.finding, others, issue.location.file, MAX_PLACES))
        return remarks


def _without_conditions(causes: list[SharedCause]) -> list[str]:
    """One example, and what a condition on the distance between two pointers is about."""
    issue, finding = causes[0].example, causes[0].example.finding
    assert finding is not None
    place = phrases.lines_text(finding.lines, issue.kernel.location.file, MAX_PLACES)
    others = sum(1 + len(cause.other_findings) for cause in causes) - 1
    more = f" (and {others} more)" * bool(others)
    on = f" on {finding.element or finding.array}" if finding.array else ""
    inputs = ", ".join(phrases.inputs_of(finding, verbose=False))
    example = f"otherwise a {finding.kind}{on} at {place}{more}" + f", as with {inputs}" * bool(inputs)
    return [example, *(each for each in finding.explanations if " aliased: " in each)]
