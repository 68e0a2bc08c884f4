"""Tells at a glance that a barrier is sure to stand between two accesses, however many barriers the kernel has.

    if (n > 3) { s[t] = x;  __syncthreads(); }    if (n > 7) y = s[t ^ 1];

A thread that makes the write also meets the barrier, since the write's guard holds all of the barrier's. If every
barrier is met by all threads or by none, the reader meets it too. Inside a loop, another such barrier must stand
between the later access and the earlier one's next round.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from raceproof.smt.booleans import conjuncts
from raceproof.static.protocol.events import Event, Repeat


class _Horizon(NamedTuple):
    """The positions of the nearest barriers, in the same body, that are met whenever an event is."""

    before: int | None
    after: int | None


class Horizons:
    def __init__(self, barriers: Iterable[Event]) -> None:
        """They come in program order, and each is met by both threads or by neither."""
        self._bodies: dict[tuple[Repeat, ...], list[tuple[int, frozenset[object]]]] = defaultdict(list)
        for barrier in barriers:
            self._bodies[barrier.loops].append((barrier.position, frozenset(conjuncts(barrier.guard))))
        self._horizon = cache(self._find_horizon)

    def _find_horizon(self, event: Event) -> _Horizon:
        barriers, known = self._bodies[event.loops], set(conjuncts(event.guard))
        split = bisect(barriers, event.position, key=lambda each: each[0])
        sides = (reversed(barriers[:split]), barriers[split:])
        return _Horizon(*(next((position for position, guard in side if guard <= known), None) for side in sides))

    def end_of_reach(self, event: Event) -> int | None:
        """A position past which all events are apart from this one."""
        return self._horizon((*event.loops, event)[0]).after

    def are_apart(self, one: Event, other: Event) -> bool:
        early, late = (one, other) if one.position <= other.position else (other, one)
        depth = sum(first is second for first, second in zip(early.loops, late.loops, strict=False))
        # Each stands for itself, or for the loop around it that the other is not in.
        first, second = (self._horizon((*each.loops, each)[depth]) for each in (early, late))
        is_between = (first.after is not None and first.after < late.position) or (
            second.before is not None and second.before > early.position
        )
        return is_between and (not depth or first.before is not None or second.after is not None)
