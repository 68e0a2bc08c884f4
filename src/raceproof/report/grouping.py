"""Gathers what a reader should see once: the checks of a function that share a result, and findings with one cause."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple, get_args

from raceproof.report.issues import RULES, Issue, is_fault, issues_of
from raceproof.results import Finding, KernelResult, MemoryVerdict

NEAR = 2  # lines of an unrolled loop are no further apart


class SharedCause(NamedTuple):
    """Issues that one change would probably mend. The first makes the best example."""

    issues: tuple[Issue, ...]

    @property
    def example(self) -> Issue:
        return self.issues[0]

    @property
    def other_findings(self) -> list[Finding]:
        """One for each place but the example's."""
        found = {each.finding.lines: each.finding for each in reversed(self.issues) if each.finding}
        example = self.example.finding
        return [found[lines] for lines in sorted(found, key=sorted) if example and lines != example.lines]


class KernelGroup(NamedTuple):
    """The instances and launches of one function that have the same verdicts."""

    kernels: tuple[KernelResult, ...]
    causes: tuple[SharedCause, ...]  # worst first, and accepted ones last
    has_other_launches: bool = False  # one of its kernels is in another group too

    @property
    def memory_verdict(self) -> str:
        """Empty if memory was not checked. Verdicts that are short of a proof and have no finding share a group."""
        verdicts = (kernel.memory.verdict for kernel in self.kernels if kernel.memory)
        return min(verdicts, key=get_args(MemoryVerdict).index, default="")

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(kernel.name for kernel in self.kernels))


def grouped(kernels: Iterable[KernelResult]) -> list[KernelGroup]:
    """In the order of their first kernels."""
    alike: dict[Hashable, list[KernelResult]] = defaultdict(list)
    for kernel in kernels:
        function, memory = (kernel.location[:2], kernel.name.partition("<")[0]), kernel.memory
        is_unproved = memory and memory.verdict in ("conditional", "unknown") and not memory.findings
        alike[function, kernel.verdict, memory and ("unproved" if is_unproved else memory.verdict)].append(kernel)
    groups_of = Counter(each for own in alike.values() for each in {(kernel.name, kernel.location) for kernel in own})
    return [
        KernelGroup(
            tuple(own),
            causes_of(issue for kernel in own for issue in issues_of(kernel)),
            any(groups_of[kernel.name, kernel.location] > 1 for kernel in own),
        )
        for own in alike.values()
    ]


def distinct_issues(kernels: Iterable[KernelResult]) -> list[tuple[Issue, list[str]]]:
    """Worst first, each with the names of the instances that have it. Launches and instances share an issue."""
    found: dict[Hashable, tuple[Issue, list[str]]] = {}
    for issue in sorted((issue for kernel in kernels for issue in issues_of(kernel)), key=urgency):
        subject = issue.finding.key if issue.finding else (issue.memory or issue.kernel).reason
        function = (issue.kernel.location, issue.kernel.name.partition("<")[0])
        found.setdefault((function, issue.rule, subject, issue.accepted), (issue, []))[1].append(issue.kernel.name)
    return list(found.values())


def urgency(issue: Issue) -> tuple[int, ...]:
    """Lower is more urgent. First comes what happens on any input, then what needs invented sizes, then contents."""
    needs = issue.finding and issue.finding.circumstances
    invented = 2 if needs and needs.invented_contents else 1 if needs and needs.invented_sizes else 0
    tier = max(issue.rank, RULES.index("fault"))  # confirmed findings are one tier
    return bool(issue.accepted), tier, invented, issue.rank, not (issue.finding and issue.finding.replayed)


def causes_of(issues: Iterable[Issue]) -> tuple[SharedCause, ...]:
    clusters: dict[Hashable, list[list[Issue]]] = defaultdict(list)
    for issue in issues:
        own = clusters[_kind(issue)]
        joined = [cluster for cluster in own if any(_are_close(issue, other) for other in cluster)]
        own[:] = [cluster for cluster in own if not any(cluster is each for each in joined)]
        own.append([*(other for cluster in joined for other in cluster), issue])
    causes = [SharedCause(tuple(sorted(cluster, key=urgency))) for own in clusters.values() for cluster in own]
    return tuple(sorted(causes, key=lambda cause: (urgency(cause.example), _first_line(cause.example))))


def _first_line(issue: Issue) -> tuple[str, int]:
    return min(issue.finding.lines) if issue.finding else ("", 0)


def _kind(issue: Issue) -> Hashable:
    finding = issue.finding
    if finding is None:
        return issue.rule, issue.accepted, (issue.memory or issue.kernel).reason
    if is_fault(finding) or issue.rule == "conditional":
        return issue.rule, issue.accepted, finding.kind
    # An alarm beside a race that a run has shown is most likely the same mistake.
    reasons = tuple(re.sub(r"\d+", "", each) for each in finding.explanations)
    return issue.accepted, finding.kind, reasons, len({access.block for access in finding.accesses})


def _are_close(one: Issue, other: Issue) -> bool:
    """For two issues of one kind."""
    first, second = one.finding, other.finding
    # Sizes that break a condition overrun each array alike.
    if not (first and second) or one.rule == "conditional-fault":
        return True
    near = [any(a[0] == b[0] and abs(a[1] - b[1]) <= NEAR for b in second.lines) for a in first.lines]
    if first.array != second.array:
        return all(near) and (is_fault(first) or len(near) > 1) and first.circumstances == second.circumstances
    return any(near) or is_fault(first) or one.rule == "conditional"
