"""What can be known of the values in locations that threads update atomically: first values and counts."""

from functools import cache, reduce
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.pointsto import LOADED, may_alias
from raceproof.ir.values import Allocation, Type
from raceproof.smt.arithmetic import Width, modulo, wrap
from raceproof.smt.booleans import all_of, any_of, at_most, equal, less, negate
from raceproof.smt.rewriting import Substitution, in_domain
from raceproof.smt.terms import FALSE, ONE, TRUE, ZERO, Term, constant, multiply, subterms
from raceproof.static.pairs import Pair, Side
from raceproof.static.protocol.events import Event, Protocol, Touch
from raceproof.static.protocol.phases import Instance
from raceproof.static.questions import Questions


class Stop(NamedTuple):
    """Some thread at an event, in given rounds."""

    event: Event
    side: Side
    rounds: tuple[Term, ...]  # in the protocol's terms

    @staticmethod
    def at(event: Event, side: Side) -> "Stop":
        return Stop(event, side, event.counters)

    def value(self, term: Term) -> Term:
        return self.side(Instance(TRUE, self.event, self.rounds).value(term))

    @property
    def reached(self) -> Term:
        """This execution happens: its thread and rounds exist, and they pass the guards."""
        variables = (each for each in self.event.variables if not each.is_constant)
        return all_of(self.value(self.event.reached), *(in_domain(each, self.value(each)) for each in variables))

    @property
    def instance(self) -> Instance:
        return Instance(TRUE, self.event, tuple(map(self.side, self.rounds)))

    def also(self, event: Event) -> "Stop":
        """The same thread at another event: in this round of the loops around both, and the last round of others."""
        rounds: dict[Term, Term] = {}
        for depth, loop in enumerate(event.loops):
            rounds[loop.counter] = (
                self.rounds[depth] if loop in self.event.loops else Substitution(rounds)(loop.last_round)
            )
        return Stop(event, self.side, tuple(rounds.get(counter, counter) for counter in event.counters))


def instantiated(touch: Touch, result: Term) -> Stop:
    """The execution of the atomic that gave this result."""
    assert touch.loaded
    return Stop.at(touch, Substitution(dict(zip(touch.loaded.args, result.args, strict=True))))


def atomicity_of(event: Event) -> ins.Atomicity:
    atomicity = (
        event.instruction.atomicity if isinstance(event.instruction, ins.Fence) else getattr(event, "atomicity", None)
    )
    return atomicity or ins.Atomicity("thread", "relaxed")


def operation(touch: Touch) -> str:
    return touch.instruction.op if isinstance(touch.instruction, ins.Update) else "store"


def observes(read: Touch) -> bool:
    """Whether a later fence acquires what it read."""
    return not (isinstance(read.instruction, ins.Update) and read.instruction.blind)


def acquires_if(read: Event) -> Term:
    """What must hold besides for an acquiring atomic or fence to acquire."""
    if not (
        isinstance(read, Touch) and isinstance(read.instruction, ins.Update) and read.instruction.relaxed_on_failure
    ):
        return TRUE
    assert read.loaded and read.expected
    return Atomics.equal_words(read.loaded, read.expected, read.size.low)


def same_word(one: Stop, other: Stop) -> Term:
    assert isinstance(one.event, Touch) and isinstance(other.event, Touch)
    return all_of(
        equal(one.value(one.event.offset), other.value(other.event.offset)),
        *(equal(one.side(index), other.side(index)) for index in one.event.copy_of),
    )


class Counter(NamedTuple):
    """A location to which at most `most` threads add 1, once each."""

    arrival: Touch
    most: Term


class Atomics:
    def __init__(self, protocol: Protocol, questions: Questions) -> None:
        self.protocol = protocol
        self.questions = questions
        self.reads = [
            touch for touch in protocol.touches if touch.atomicity and touch.loaded and touch.loaded.op == "apply"
        ]
        self.thread = Pair(protocol.symbols, "same thread")
        self.counter = cache(self._counter)
        self.checking: set[Allocation] = set()  # facts about these are being derived, so they cannot be used yet

    def writers(self, read: Touch) -> list[Touch] | None:
        """All that may change the location, or None if some may cover only a part of it."""
        touches = [
            touch for touch in self.protocol.touches if touch.writes and may_alias(touch.allocation, read.allocation)
        ]
        size = read.size.low
        if read.allocation is LOADED or any(
            touch.allocation is LOADED or touch.size is not read.size or touch.offset.stride % size
            for touch in [read, *touches]
        ):
            return None
        return [
            touch for touch in touches if not (operation(touch) in ("add", "sub", "or", "xor") and touch.value is ZERO)
        ]

    @staticmethod
    def written(touch: Touch) -> Term | None:
        return touch.value if operation(touch) in ("exch", "cas") or isinstance(touch.instruction, ins.Store) else None

    @staticmethod
    def equal_words(one: Term, other: Term, size: int) -> Term:
        gap, modulus = one - other, 1 << 8 * size
        return equal(gap if max(gap.high, -gap.low) < modulus else modulo(gap, modulus), 0)

    def may_follow_an_acquire(self, store: Touch) -> bool:
        """If so, a lock or flag can put this plain store between other threads' atomics without a race."""
        acquires = [*self.protocol.markers(ins.Fence, ins.NamedBarrier, ins.PhaseBarrier)]
        acquires += [read for read in self.reads if atomicity_of(read).acquires]
        return any(each.position < store.position or not set(each.loops).isdisjoint(store.loops) for each in acquires)

    def initialisers(self, read: Touch) -> list[Touch]:
        start = min(
            each.position for each in self.protocol.touches if each.atomicity and each.allocation is read.allocation
        )
        return [
            touch
            for touch in self.writers(read) or ()
            if touch.position < start and not touch.loops and not self.may_follow_an_acquire(touch)
        ]

    def first_value(self, read: Stop) -> Term | None:
        """What the location holds before any atomic acts on it."""
        touch, symbols = read.event, self.protocol.symbols
        assert isinstance(touch, Touch) and touch.loaded
        allocation, offset = touch.allocation, read.value(touch.offset)
        width = Width(8 * touch.size.low, touch.loaded.low < 0)
        if stores := self.initialisers(touch):
            # A store that no barrier orders before the atomics races with them, and is reported as that.
            corner = Substitution(
                dict.fromkeys(symbols.thread + ([] if allocation.space == "shared" else symbols.block), 0)
            )
            values = {self.written(store) for store in stores}
            value = values.pop()
            if values or value is None or not value.is_constant:
                return None
            sure = any(corner(store.guard) is TRUE and corner(store.offset) is offset for store in stores)
            return wrap(value, width) if sure else None
        if allocation.space == "shared":
            return None
        updated = any(
            each.atomicity and each.writes and each.allocation is allocation for each in self.protocol.touches
        )
        if updated and allocation.initial is not None and (offset.is_constant or not any(allocation.initial)):
            start = offset.low if offset.is_constant else 0
            self.protocol.assumptions.add(f"{allocation.name} starts at its initialiser")
            first = constant(
                width.wrapped(int.from_bytes(allocation.initial[start : start + touch.size.low], "little"))
            )
            if not any(self.written(each) is first or operation(each) == "inc" for each in self.writers(touch) or ()):
                self.protocol.notes[
                    f"the kernel does not restore {allocation.name}: reset it before the next launch"
                ] = None
            return first
        return symbols.contents(allocation, offset, Type("int", width.bits))

    def _counter(self, allocation: Allocation) -> Counter | None:
        read = next(touch for touch in self.reads if touch.allocation is allocation)
        writers = [each for each in self.writers(read) or () if each not in self.initialisers(read)]
        arrival = writers[0] if writers else None
        if not arrival or arrival.loops or not arrival.value or allocation in self.checking:
            return None
        if not (operation(arrival) == "inc" or (operation(arrival) == "add" and arrival.value is ONE)):
            return None
        self.checking.add(allocation)
        counter = Counter(arrival, self._most_arrivals(arrival))
        here = Stop.at(arrival, self.thread.first)
        first = self.first_value(here)
        wraps = operation(arrival) == "inc" and (
            first is None
            or not self.questions.never(
                self.thread, here.reached, less(wrap(arrival.value, Width(32, False)), first + counter.most - 1)
            )
        )
        resets_early = any(not self._after_all_arrivals(counter, reset) for reset in writers[1:])
        self.checking.remove(allocation)
        return None if wraps or resets_early or first is None else counter

    def _most_arrivals(self, arrival: Touch) -> Term:
        symbols, sizes = self.protocol.symbols, [ONE]
        for pair, indices, extents in (
            (Pair(symbols, "same block"), symbols.thread, symbols.block_size),
            (Pair(symbols, "other block"), symbols.block, symbols.grid_size),
        ):
            both = all_of(
                pair.both(arrival.reached), same_word(Stop.at(arrival, pair.first), Stop.at(arrival, pair.second))
            )
            sizes += [
                size
                for index, size in zip(indices, extents, strict=True)
                if not self.questions.never(pair, both, negate(pair.agree(index)))
            ]
        return reduce(multiply, sizes)

    def _after_all_arrivals(self, counter: Counter, reset: Touch) -> bool:
        arrival, here = counter.arrival, Stop.at(reset, self.thread.first)
        assert arrival.loaded
        reads = [
            instantiated(arrival, term)
            for term in subterms(here.reached)
            if term.op == "apply" and term.symbol is arrival.loaded.symbol
        ]
        complete = any_of(
            *(all_of(read.reached, self.sees_all(counter, read), same_word(read, here)) for read in reads)
        )
        return self.questions.never(self.thread, here.reached, negate(complete))

    def sees_all(self, counter: Counter, read: Stop) -> Term:
        assert isinstance(read.event, Touch) and read.event.loaded
        first = self.first_value(read)
        if first is None:
            return FALSE
        return at_most(first + counter.most - int(read.event is counter.arrival), read.value(read.event.loaded))

    def acting_for(self, atomic: Touch, stop: Stop) -> Side:
        """The thread of that one's block that makes the atomic: the one that its guard names, or else that one."""
        pinned = self.protocol.symbols.pinned_thread(atomic.reached)
        return (lambda term: stop.side(pinned(term))) if pinned else stop.side
