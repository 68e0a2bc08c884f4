"""The message of an issue for the formats that pin it to a line and show no source: SARIF and GitHub's annotations."""

from collections.abc import Callable

from raceproof.core.source import Location
from raceproof.report import phrases
from raceproof.report.excerpts import with_telling_values
from raceproof.report.issues import Issue
from raceproof.report.sources import Sources


def message_lines(issue: Issue, name: str, sources: Sources, place: Callable[[Location], str] = str) -> list[str]:
    """The first line stands alone where there is little room. `place` spells each location."""
    kernel, finding = issue.kernel, issue.finding
    outcome = phrases.memory_outcome(issue.memory, kernel) if issue.memory else phrases.kernel_outcome(kernel)
    launch = [f"launched at {kernel.launch}"] if kernel.launch else []
    if finding is None:
        subject = f"The memory of {name} is" if issue.memory else f"{name} is {kernel.verdict}:"
        return [f"{subject} {outcome}", *launch]
    lines = [f"In {name}: {phrases.headline(finding)}."]
    for access in finding.accesses:
        label = phrases.access_label(with_telling_values(access, finding, sources), finding)
        lines.append(", ".join([f"{place(access.location)}: {label}", *phrases.call_lines(access)]))
    lines += [f"{place(label.location)}: {label.text}" for label in finding.labels]
    conditions = [outcome] if issue.rule in ("conditional", "conditional-fault") else []
    return [*dict.fromkeys(lines), *phrases.finding_remarks(finding, verbose=False), *conditions, *launch]
