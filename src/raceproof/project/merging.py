"""Reports a kernel in a header once, however many files include it."""

import os
from collections.abc import Hashable, Iterable

from raceproof.project.specialisations import join_specialisations
from raceproof.results import KernelResult

NOT_CHECKED = "not checked:"  # in the reason of a kernel of which the compiler made nothing
UNREAD_LAUNCH = "it may also be launched"  # begins the note on a check that stands for launches which were not read


def merge(results: Iterable[KernelResult]) -> list[KernelResult]:
    """Takes the results of all units, those of `Prepared.unchecked` included, and keeps their order.

    A file that includes a kernel and does not use it says nothing of the kernel that the files which do use it do not.
    """
    placed = [(result, (os.path.realpath(result.location.file), result.location.line)) for result in results]
    compiled = {place for result, place in placed if not is_absence(result)}
    launched = {(place, result.name) for result, place in placed if result.launch}
    kept: dict[Hashable, KernelResult] = {}
    for result, place in placed:
        is_open = not result.launch and not any(note.startswith(UNREAD_LAUNCH) for note in result.notes)
        is_header = not is_whole_source(place[0])
        if (is_absence(result) and place in compiled) or (is_header and is_open and (place, result.name) in launched):
            continue
        lines = tuple(sorted(line for finding in result.findings for _, line in finding.lines))
        outcome = (result.verdict, result.assumptions, result.conditions, lines, result.launch and result.notes)
        memory = result.memory and (
            result.memory.verdict,
            result.memory.conditions,
            tuple(sorted(line for finding in result.memory.findings for _, line in finding.lines)),
        )
        kept.setdefault((place, result.name, result.launch, outcome, memory), result)
    return join_specialisations(list(kept.values()))


def is_whole_source(file: str) -> bool:
    """Whether it is meant to be compiled on its own, as a header is not."""
    return file.lower().endswith((".cu", ".hip", ".py", ".ipynb"))


def is_absence(result: KernelResult) -> bool:
    """Whether it only says that the compiler made nothing of a kernel."""
    return result.verdict == "unknown" and f": {NOT_CHECKED} " in (result.reason or "")
