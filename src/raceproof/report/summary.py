"""The one line that ends a report: how many kernels have each verdict, and what was accepted or not checked."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from raceproof.report.issues import findings_of
from raceproof.report.layout import DEFAULT_WIDTH
from raceproof.report.phrases import VERDICTS, counted
from raceproof.results import MemoryVerdict, Report


def summary_line(report: Report, width: int = DEFAULT_WIDTH) -> str:
    """A kernel with several launches counts once, with its worst verdict."""
    whole = _summary(report, get_args(MemoryVerdict))
    return whole if len(whole) <= width else _summary(report, ("fault", "unproved", "safe"))


def _summary(report: Report, on_memory: Sequence[str]) -> str:
    races: dict[object, list[str]] = {}
    memory: dict[object, list[str]] = {}
    accepted = set[object]()
    for kernel in report.kernels:
        subject = (kernel.name, kernel.location)
        races.setdefault(subject, []).extend([kernel.verdict] * kernel.races_checked)
        memory.setdefault(subject, []).extend([kernel.memory.verdict] if kernel.memory else [])
        accepted |= {(subject, finding.key) for finding in findings_of(kernel) if finding.accepted}
        accepted |= {subject} if kernel.accepted else set()
    parts = [_tally(races.values(), VERDICTS)]
    if tally := _tally(
        ([each if each in on_memory else "unproved" for each in own] for own in memory.values()), on_memory
    ):
        parts.append("memory: " * bool(parts[0]) + tally)
    parts += [f"{len(accepted)} accepted"] if accepted else []
    parts += [counted(len(report.errors), "error")] if report.errors else []
    if kinds := Counter(each.kind for each in report.not_checked):
        parts.append("not checked: " + ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())))
    rest = "; ".join(filter(None, parts))
    return counted(len(races), "kernel") + ((": " if races else "; ") + rest if rest else "")


def _tally(verdicts: Iterable[list[str]], order: Sequence[str]) -> str:
    worst = Counter(min(own, key=order.index) for own in verdicts if own)
    return ", ".join(f"{worst[verdict]} {verdict}" for verdict in order if worst[verdict])
