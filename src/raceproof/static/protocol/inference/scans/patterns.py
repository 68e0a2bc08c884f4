"""Finds the one formula, in the thread's number, for the sums that all threads hold in a register.

Thread 0 holds `P(1) - P(0)`, thread 1 `P(2) - P(0)`, and thread 37 `P(38) - P(32)`: that is the sum from the start of
the thread's warp up to and including itself. A formula is guessed from one thread, and tested on every other.
"""

from collections import Counter
from itertools import islice, product
from typing import NamedTuple

from raceproof.static.protocol.inference.scans.values import Content, Data, as_total

_SEGMENTS = [1 << bits for bits in range(10)]
_MAX_GUESSES = 500


class End(NamedTuple):
    """The start of the thread's own segment, or of the next. With a `segment` of 0, the fixed place `step`."""

    segment: int
    step: int

    def at(self, unit: int) -> int:
        return self.segment * (unit // self.segment + self.step) if self.segment else self.step


class ScanPattern(NamedTuple):
    ends: dict[Data, dict[End, int]]  # with their coefficients
    constant: int


def pattern_of(contents: dict[int, Content]) -> ScanPattern | None:
    """None if there is none, or if no thread holds more than single values."""
    sums: dict[Data, dict[int, dict[int, int]]] = {}
    constants = set()
    for thread, total in ((thread, as_total(contents[thread])) for thread in sorted(contents)):
        if total is None:
            return None
        constants.add(total.constant)
        for (data, end), coefficient in total.ends:
            if data not in sums:
                sums[data] = {each: {} for each in sorted(contents)}
            sums[data][thread][end] = coefficient
    spans = (max(ends) - min(ends) for by_thread in sums.values() for ends in by_thread.values() if ends)
    if len(constants) > 1 or all(span == 1 for span in spans):
        return None
    found = {data: _ends(data, sums[data]) for data in sorted(sums, key=lambda data: data.origin.name)}
    return ScanPattern(found, constants.pop()) if all(found.values()) else None


def _ends(data: Data, by_thread: dict[int, dict[int, int]]) -> dict[End, int]:
    most = max(map(len, by_thread.values()))
    fullest = [thread for thread, ends in by_thread.items() if len(ends) == most]
    sample = fullest[len(fullest) * 5 // 7]  # far from the edges of segments, where different ends coincide
    shown, unit = sorted(by_thread[sample].items()), data.spread.unit_of(sample)
    moving = [End(segment, step) for segment in _SEGMENTS for step in (0, 1)]
    options = [[End(0, place), *(end for end in moving if end.at(unit) == place)] for place, _ in shown]
    for ends in islice(product(*options), _MAX_GUESSES):
        guess = {end: coefficient for end, (_, coefficient) in zip(ends, shown, strict=True)}
        if all(_applied(guess, data.spread.unit_of(thread)) == held for thread, held in by_thread.items()):
            return guess
    return {}


def _applied(guess: dict[End, int], unit: int) -> dict[int, int]:
    ends = Counter[int]()
    for end, coefficient in guess.items():
        ends[end.at(unit)] += coefficient
    return {place: coefficient for place, coefficient in ends.items() if coefficient}
