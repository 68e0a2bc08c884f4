"""Tells for each barrier of a kernel whether it is needed, by checking the kernel without it.

A barrier is removable if the kernel is still proved, under no new condition, and needed if a race is then confirmed.
Two barriers that can each go may not both be removable, so those groups are reported too.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import combinations
from typing import Literal, NamedTuple

from raceproof.core.source import Location
from raceproof.ir.instructions import Instruction
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.repair.checking import check
from raceproof.repair.kernel_edits import is_plain_barrier, without
from raceproof.results import PROVED, Finding, KernelResult

Status = Literal["needed", "undecided", "removable"]
MAX_PAIRS = 120


class Judgement(NamedTuple):
    location: Location
    status: Status
    finding: Finding | None = None  # what happens without it
    reason: str | None = None  # for `undecided`


class Review(NamedTuple):
    result: KernelResult  # of the kernel as it is
    barriers: tuple[Judgement, ...] = ()
    exclusive: tuple[tuple[Location, ...], ...] = ()  # groups of removable barriers that are not proved to go together


def review(kernel: Kernel, launch: Launch, rules: Rules, text_from: Callable[[Location], str]) -> Review:
    """`text_from` gives the source from a location to the end of its line.

    A barrier is a place in the source, however often it is inlined. Those inside library calls are not judged.
    """
    result = check(kernel, launch, rules)
    sites: dict[Location, set[Instruction]] = defaultdict(set)
    for instruction in filter(is_plain_barrier, kernel.instructions()):
        if re.search(r"(?i)sync|bar|^asm|^__asm|^$", text_from(instruction.location).partition("(")[0]):
            sites[instruction.location._replace(stack=())].add(instruction)
    if result.verdict not in PROVED:
        reason = f"the kernel is {result.verdict} as it is"
        return Review(result, tuple(Judgement(place, "undecided", reason=reason) for place in sites))

    def after_removing(*places: Location) -> KernelResult:
        return check(without(kernel, set().union(*(sites[place] for place in places))), launch, rules)

    def still_proved(after: KernelResult) -> bool:
        return after.verdict in PROVED and set(after.conditions) <= set(result.conditions)

    def judge(place: Location) -> Judgement:
        after = after_removing(place)
        if still_proved(after):
            return Judgement(place, "removable")
        known = {each.lines for each in result.findings}
        if finding := next((each for each in after.findings if each.confirmed and each.lines not in known), None):
            return Judgement(place, "needed", finding)
        return Judgement(place, "undecided", reason=after.reason or f"without it the verdict is {after.verdict}")

    judgements = tuple(map(judge, sorted(sites)))
    removable = tuple(each.location for each in judgements if each.status == "removable")
    if len(removable) < 2 or still_proved(after_removing(*removable)):
        return Review(result, judgements)
    pairs = list(combinations(removable, 2))
    if not 1 < len(pairs) <= MAX_PAIRS:
        return Review(result, judgements, (removable,))
    exclusive: list[tuple[Location, ...]] = [pair for pair in pairs if not still_proved(after_removing(*pair))]
    # Keeping one of each such pair may still not be enough.
    spare = [place for place in removable if all(place != pair[0] for pair in exclusive)]
    if not exclusive or not still_proved(after_removing(*spare)):
        exclusive.append(tuple(spare))
    return Review(result, judgements, tuple(exclusive))
