"""Collects the accesses around a race, for the picture in the HTML report.

The witness is run once more with logging on, and the accesses of the nearby threads in the same phase are kept.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from raceproof.dynamic import DynamicEngine
from raceproof.dynamic.emulator.outcome import LoggedAccess
from raceproof.ir.launch import coordinates, with_defaults
from raceproof.pipeline.tasks import Subject
from raceproof.results import Access, Finding, KernelResult, Picture, Touch, Witness

NEIGHBOURS = 9  # threads shown around each of the two
MAX_TOUCHES = 2000


def with_pictures(subject: Subject, result: KernelResult) -> KernelResult:
    launch, _ = with_defaults(subject.launch, subject.kernel)
    engine = DynamicEngine(subject.kernel, launch, subject.rules, time.monotonic() + subject.rules.timeout)
    sizes = {each.name: each.element.size for each in subject.kernel.allocations if each.element}

    def picture(finding: Finding) -> Picture | None:
        if not (finding.kind == "race" and finding.replayed and finding.witness and finding.array):
            return None
        log = engine.trace(finding.witness, finding.array)
        return picture_of(finding, finding.witness, log, sizes.get(finding.array) or 1)

    return replace(result, findings=tuple(replace(finding, picture=picture(finding)) for finding in result.findings))


def picture_of(finding: Finding, witness: Witness, log: Sequence[LoggedAccess], element_size: int) -> Picture | None:
    conflict = _conflict(*(_entries_of(access, witness, log) for access in finding.accesses))
    if conflict is None:
        return None
    shown: list[LoggedAccess] = []
    for side in conflict:
        in_phase = [entry for entry in log if (entry.block, entry.phase) == (side.block, side.phase)]
        threads = sorted({entry.thread for entry in in_phase}, key=lambda thread: (abs(thread - side.thread), thread))
        shown += [entry for entry in in_phase if entry.thread in threads[:NEIGHBOURS]]
    shown.sort(key=lambda entry: abs(entry.offset - conflict[0].offset))

    def touch(entry: LoggedAccess) -> Touch:
        block, thread = coordinates(entry.block, witness.grid), coordinates(entry.thread, witness.block)
        return Touch(block, thread, entry.offset, entry.size, entry.mode, entry.instruction.location.line)

    touches = tuple(dict.fromkeys(map(touch, [*conflict, *shown])))
    return Picture(touches[:MAX_TOUCHES], (touch(conflict[0]), touch(conflict[1])), element_size)


def _entries_of(access: Access, witness: Witness, log: Sequence[LoggedAccess]) -> list[LoggedAccess]:
    return [
        entry
        for entry in log
        if (entry.mode, entry.instruction.location[:2]) == (access.mode, access.location[:2])
        and coordinates(entry.thread, witness.block) == access.thread
        and coordinates(entry.block, witness.grid) == access.block
    ]


def _conflict(firsts: list[LoggedAccess], seconds: list[LoggedAccess]) -> tuple[LoggedAccess, LoggedAccess] | None:
    """Two that overlap: in one phase if there are such, since a thread that has exited races with later phases too."""
    by_byte = defaultdict(list)
    for second in seconds:
        for byte in range(second.offset, second.offset + min(second.size, 64)):
            by_byte[byte].append(second)
    best = None
    for first in firsts:
        for byte in range(first.offset, first.offset + min(first.size, 64)):
            for second in by_byte[byte]:
                if first.phase == second.phase or first.block != second.block:
                    return first, second
                best = best or (first, second)
    return best
