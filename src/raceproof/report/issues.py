"""Lists what stands against a kernel, for races and for memory alike. Gates and formats all start from this list.

Each issue has a rule: the name that `--fail-on`, baselines, SARIF and `raceproof explain` know it by.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

from raceproof.core.source import Location
from raceproof.results import Acceptance, FaultKind, Finding, KernelResult, MemoryResult, Report

# Worst first.
Rule = Literal[
    "divergence",
    "race",
    "fault",
    "possible-race",
    "possible-fault",
    "unknown",
    "conditional",
    "conditional-fault",
    "unproved-memory",
]
RULES: tuple[Rule, ...] = get_args(Rule)
MEMORY_RULES: tuple[Rule, ...] = ("fault", "possible-fault", "conditional-fault", "unproved-memory")


class Issue(NamedTuple):
    """A finding, or a verdict short of a proof that no finding accounts for."""

    kernel: KernelResult
    finding: Finding | None
    rule: Rule

    @property
    def memory(self) -> MemoryResult | None:
        """The result that it belongs to, if it is about memory."""
        return self.kernel.memory if self.rule in MEMORY_RULES else None

    @property
    def subject(self) -> Finding | MemoryResult | KernelResult:
        """What carries its acceptance."""
        return self.finding or self.memory or self.kernel

    @property
    def accepted(self) -> Acceptance | None:
        return self.subject.accepted

    @property
    def conditions(self) -> tuple[str, ...]:
        return (self.memory or self.kernel).conditions

    @property
    def location(self) -> Location:
        return self.finding.accesses[0].location if self.finding else self.kernel.location

    @property
    def rank(self) -> int:
        return RULES.index(self.rule)


def is_fault(finding: Finding) -> bool:
    return finding.kind in get_args(FaultKind)


def rule_of(finding: Finding, kernel: KernelResult | None = None) -> Rule:
    """What this finding alone would make of its kernel."""
    if is_fault(finding):
        verdict = kernel.memory.verdict if kernel and kernel.memory else "fault"
        if verdict == "conditional":
            return "conditional-fault"
        return "fault" if finding.confirmed and verdict == "fault" else "possible-fault"
    if kernel and kernel.verdict == "conditional":
        return "conditional"
    if not finding.confirmed:
        return "possible-race"
    return "divergence" if finding.kind == "divergence" else "race"


def issues_in(report: Report) -> list[Issue]:
    return [issue for kernel in report.kernels for issue in issues_of(kernel)]


def issues_of(kernel: KernelResult) -> Iterator[Issue]:
    if kernel.races_checked and kernel.verdict != "race-free":
        yield from _with_verdict(kernel, kernel.findings, kernel.verdict)
    memory = kernel.memory
    if memory and memory.verdict != "safe":
        rule: Rule = "unproved-memory"
        if memory.verdict == "fault" or memory.verdict == "possible-fault":
            rule = memory.verdict
        elif memory.verdict == "conditional" and memory.findings:
            rule = "conditional-fault"
        yield from _with_verdict(kernel, memory.findings, rule)


def _with_verdict(kernel: KernelResult, findings: tuple[Finding, ...], verdict: Rule) -> list[Issue]:
    issues = [Issue(kernel, finding, rule_of(finding, kernel)) for finding in findings]
    # Accepting the findings must not hide that the rest of an `unknown` kernel is unchecked.
    return issues if any(issue.rule == verdict for issue in issues) else [*issues, Issue(kernel, None, verdict)]


def findings_of(kernel: KernelResult) -> tuple[Finding, ...]:
    return kernel.findings + (kernel.memory.findings if kernel.memory else ())


def with_causes_accepted(kernel: KernelResult) -> KernelResult:
    """A race that is reported as the cause of a divergence is accepted along with it."""
    divergences = [each.accepted for each in kernel.findings if each.kind == "divergence"]
    if kernel.verdict != "divergence" or not divergences or not all(divergences):
        return kernel
    return replace(kernel, findings=tuple(replace(f, accepted=f.accepted or divergences[0]) for f in kernel.findings))


def with_findings(kernel: KernelResult, change: Callable[[Finding], Finding]) -> KernelResult:
    """Applies `change` to the findings of both checks."""
    memory = kernel.memory and replace(kernel.memory, findings=tuple(map(change, kernel.memory.findings)))
    return replace(kernel, findings=tuple(map(change, kernel.findings)), memory=memory)
