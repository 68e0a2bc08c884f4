"""Which writes can initialise what a read takes, and in which rounds.

    s[t] = 0;  __syncthreads();  x = s[63 - t];

A read that races with a write is that race, and no memory fault. So a write need not be ordered before the read: it
only must not be ordered after it. With block and warp barriers alone, a write that comes earlier in the program never
is. Another thread's write that follows a wait of any other kind counts only if a block barrier stands before the read.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AsyncOperation, AsyncStore, BulkCopy, TensorCoreCommit
from raceproof.ir.scopes import Scope
from raceproof.ir.values import Allocation
from raceproof.smt.booleans import all_of, any_of, at_most, equal, given
from raceproof.smt.terms import FALSE, TRUE, ZERO, Term
from raceproof.static.memory.exposure import Exposure
from raceproof.static.order.happens_before import HappensBefore
from raceproof.static.protocol.events import Event, Meeting, MemoryAccess, Protocol, Repeat

_MAX_STAGES = 4  # how many rounds back a ring of buffers may have been filled


class Chance(NamedTuple):
    """A write in given rounds of the loops that it shares with a read. Its other rounds are free."""

    write: MemoryAccess
    rounds: dict[Term, Term]
    exist: Term  # those rounds do
    by_others: Term  # it counts if another thread makes it
    by_itself: bool  # it counts if the reading thread makes it


def shared_loops(one: Event, other: Event) -> list[Repeat]:
    return [first for first, second in zip(one.loops, other.loops, strict=False) if first is second]


def _waits(event: Event, lanes_cross: bool) -> bool:
    match event.instruction:
        case ins.PhaseBarrier(op):
            return op.startswith("test")
        case AsyncOperation() | TensorCoreCommit():
            return False
        case ins.NamedBarrier(waits=waits):
            return waits
        case ins.Barrier(unaligned=unaligned):
            return unaligned
        case ins.WarpOperation(op):
            return op == "sync" and lanes_cross
    return event.instruction.effects().acquires


def _may_stand_between(barrier: Meeting, first: Event, second: Event) -> bool:
    """In one round of the loops that the two share."""
    depth = len(shared_loops(first, second))
    is_looped = any(len(shared_loops(barrier, each)) > depth for each in (first, second))
    return is_looped or first.position < barrier.position < second.position


def _is_exact(write: MemoryAccess) -> bool:
    """Whether it stores to all the bytes that it stands for, in its own block, whatever they held."""
    each = write.instruction
    is_bulk = (
        isinstance(each, BulkCopy | AsyncStore) and each.reduction is None and write.pointer == each.target.address
    )
    is_plain = isinstance(each, ins.Store | ins.Copy | ins.Fill | ins.TileAccess) or is_bulk
    return is_plain and write.certain and write.owner is None


class Writers:
    def __init__(self, protocol: Protocol, exposure: Exposure, order: HappensBefore) -> None:
        lanes_cross = bool(order.warp_matching.across_lines)
        self._lock_step = order.lock_step
        self._waits = [each for each in protocol.events if _waits(each, lanes_cross)]
        self._barriers = [each for each in protocol.meetings if each.orders]
        self._endless = [each for each in protocol.events if isinstance(each, Repeat) and each.may_be_endless]
        self._declarations = protocol.trail.declarations
        self._writes: dict[Allocation, list[MemoryAccess]] = {}
        self.written = set[Allocation]()
        self.filled_by_operations = set[Allocation]()  # or by other blocks
        read: set[object] = set()
        for touch in protocol.all_accesses:
            place = (touch.allocation, touch.offset, touch.size, touch.reached)
            if touch.writes:
                self.written.add(touch.allocation)
                self.filled_by_operations.update([touch.allocation] * (touch.is_operation or touch.owner is not None))
            elif touch.instruction in exposure.instructions:
                read.add(place)
            # What `s[t] += x` writes has to be initialised already.
            if touch.writes and _is_exact(touch) and place not in read:
                self._writes.setdefault(touch.allocation, []).append(touch)

    def chances(self, read: MemoryAccess) -> list[Chance]:
        """The likeliest first."""
        declared = self._declaration_before(read)
        writes = self._joined(read, declared.position if declared else -1) if read.owner is None else []
        found = [each for write in writes for each in self._chances(write, read, declared.loops if declared else ())]
        return sorted(found, key=lambda chance: (not chance.by_itself, chance.exist is not TRUE))

    def _declaration_before(self, read: MemoryAccess) -> Event | None:
        """Of a local that a loop makes anew. No write before it counts, nor one in an earlier round."""
        for event in reversed(self._declarations):
            each = event.instruction
            if isinstance(each, ins.Declare) and each.variable is read.allocation and event.position < read.position:
                return event
        return None

    def _joined(self, read: MemoryAccess, since: int) -> list[MemoryAccess]:
        """The writes from a position on, with those of both arms of a branch as one."""
        joined: dict[object, MemoryAccess] = {}
        for write in self._writes.get(read.allocation, []):
            if (
                write.position > since
                and write.offset.low < read.offset.high + read.size.high
                and read.offset.low < write.offset.high + write.size.high
            ):
                waited = sum(wait.position < write.position for wait in self._waits)
                key: tuple[object, ...] = (
                    write.offset,
                    write.size,
                    write.loops,
                    write.position < read.position,
                    waited,
                    write.atomicity,
                )
                other = joined.get(key) if write.position < read.position else None
                key = key if write.position < read.position else (*key, write)
                joined[key] = replace(write, guard=any_of(write.guard, other.guard)) if other else write
        return list(joined.values())

    def _chances(self, write: MemoryAccess, read: MemoryAccess, renewing: tuple[Repeat, ...]) -> Iterator[Chance]:
        loops = shared_loops(write, read)
        counters = [loop.counter for loop in loops]
        same = dict(zip(counters, counters, strict=True))
        if write.position < read.position:
            yield from self._chance(write, read, same, TRUE, len(loops))
        elif not self._lock_step and not any(_may_stand_between(each, read, write) for each in self._barriers):
            for chance in self._chance(write, read, same, TRUE, len(loops)):
                yield from [chance._replace(by_itself=False)] * (
                    chance.by_others is not FALSE and not write.asynchronous
                )
        for depth, counter in list(enumerate(counters))[len(renewing) :]:
            moves = counter in write.offset.variables
            first = [(ZERO, at_most(1, counter))]
            recent = [(counter - back, at_most(back, counter)) for back in range(1, _MAX_STAGES + 1 if moves else 2)]
            for number, exists in (*recent, *first):
                rounds = {each: each for each in counters[:depth]} | {counter: number}
                yield from self._chance(write, read, rounds, exists, depth + 1) if exists is not FALSE else ()

    def _chance(
        self, write: MemoryAccess, read: MemoryAccess, rounds: dict[Term, Term], exist: Term, fixed: int
    ) -> Iterator[Chance]:
        # The guard of a loop that is not exact lets more rounds run than really do.
        if not all(loop.exact for loop in write.loops[fixed:]):
            return
        in_step = all(loop.exact or loop.lanes_agree for loop in write.loops[:fixed])
        may_share = in_step and write.allocation.space != "local"
        may_share &= all(self._is_awaited(loop, read) for loop in self._endless if loop.may_hold_up(write))
        yield Chance(write, rounds, exist, self._not_after(write, read, rounds) if may_share else FALSE, True)

    def _is_awaited(self, loop: Repeat, read: MemoryAccess) -> bool:
        """If not, the writer may stay in the loop for ever while the reader goes on without it."""
        barriers = (each for each in self._barriers if each.scope > Scope.WARP or not loop.never_changes)
        return any(
            (loop.position < each.position or shared_loops(each, loop))
            and (each.position < read.position or shared_loops(each, read))
            for each in (*self._waits, *barriers)
        )

    def _not_after(self, write: MemoryAccess, read: MemoryAccess, rounds: dict[Term, Term]) -> Term:
        are_atomic = write.atomicity and read.atomicity  # they do not race, so either may come first
        if not (self._waits or are_atomic) or any(self._separates(each, write, read) for each in self._barriers):
            return TRUE
        if are_atomic or any(wait.position < write.position for wait in self._waits):
            return FALSE
        looped = {loop.counter for wait in self._waits for loop in shared_loops(wait, write)}
        if not looped <= rounds.keys():
            return FALSE
        return all_of(*(equal(number, 0) for counter, number in rounds.items() if counter in looped))

    @staticmethod
    def _separates(barrier: Meeting, write: MemoryAccess, read: MemoryAccess) -> bool:
        is_aligned = isinstance(barrier.instruction, ins.Barrier) and not barrier.instruction.unaligned
        return (
            is_aligned
            and barrier.scope >= Scope.BLOCK
            and write.position < barrier.position < read.position
            and barrier.loops == read.loops[: len(barrier.loops)]
            and given(barrier.reached, read.reached) is TRUE
        )
