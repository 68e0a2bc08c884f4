"""Order through flags: what precedes a release is ordered before what follows an acquire that read it.

    writer:  data = 1;  __threadfence();  atomicExch(&flag, 1);
    reader:  while (!atomicAdd(&flag, 0));  __threadfence();  x = data;

No shape of code is matched. An atomic read returns the location's first value or some thread's write. For the two
accesses to be unordered, each acquire before the later one must have read a first value, or a write that did not
release the earlier one. A thread that reads the full count of an arrival counter has seen every arrival.
"""

from collections.abc import Iterator
from functools import partial

from raceproof.ir import instructions as ins
from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, any_of, equal, implies, negate
from raceproof.smt.terms import FALSE, TRUE, Term, subterms
from raceproof.static.facts.atomics import Atomics, acquires_if, atomicity_of, observes, operation, same_word
from raceproof.static.order.rule import AccessPair, OrderingRule
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.protocol.phases import identical, precedes
from raceproof.static.thread_points import ThreadPoint, another_thread, instantiated

_MAX_CHAIN = 3
_MAX_THREADS = 40


class Handoffs(OrderingRule):
    def __init__(self, atomics: Atomics) -> None:
        self._atomics = atomics
        self._protocol = atomics.protocol
        self._symbols = atomics.protocol.symbols
        self._fences = self._protocol.markers(ins.Fence)
        self._barriers = [meeting for meeting in self._protocol.meetings if meeting.scope > Scope.WARP]
        self._threads_made = 0
        # A read that decides nothing may as well have seen the first value.
        used = {
            value
            for each in self._symbols.kernel.instructions()
            if not isinstance(each, ins.Bind)
            for value in each.operands()
        }
        self._signals = [read for read in atomics.reads if observes(read) and read.instruction.result in used]

    def unordered(self, accesses: AccessPair) -> Term:
        # An alarm's formula is asked about many times, so the large one is used only if it gives a proof.
        never = partial(self._atomics.questions.never, accesses.pair, accesses.reached, accesses.premise)
        directly = self._unordered(accesses, 1)
        if directly is TRUE or never(directly):
            return directly
        return FALSE if never(self._unordered(accesses, _MAX_CHAIN)) else directly

    def _unordered(self, accesses: AccessPair, links: int) -> Term:
        pair, self._threads_made = accesses.pair, 0
        one, other = ThreadPoint.at(accesses.one, pair.first), ThreadPoint.at(accesses.other, pair.second)
        return all_of(self._not_acquired(one, other, links), self._not_acquired(other, one, links))

    def _same(self, indices: list[Term], one: ThreadPoint, other: ThreadPoint) -> Term:
        return all_of(*(equal(one.side(index), other.side(index)) for index in indices))

    def _in_scope(self, one: ThreadPoint, other: ThreadPoint) -> Term:
        scope = min(atomicity_of(point.event).scope for point in (one, other))
        if scope < Scope.BLOCK:
            return FALSE
        return TRUE if scope >= Scope.GRID else self._same(self._symbols.block, one, other)

    def _directly_before(self, early: ThreadPoint, late: ThreadPoint) -> Term:
        """By program order, or through one barrier."""
        ways = [all_of(self._same(self._symbols.thread, early, late), precedes(early.instance, late.instance))]
        for barrier in self._barriers:
            if early.event.position < barrier.position < late.event.position:
                first, second = early.also(barrier), late.also(barrier)
                ways.append(all_of(first.reached, second.reached, identical(first.instance, second.instance)))
        return all_of(self._same(self._symbols.block, early, late), any_of(*ways))

    def _releases(self, write: ThreadPoint) -> list[ThreadPoint]:
        fences = [each for each in self._fences if each.position < write.event.position and atomicity_of(each).releases]
        return [write] * atomicity_of(write.event).releases + [write.also(fence) for fence in fences]

    def _acquires(self, read: ThreadPoint, late: ThreadPoint) -> list[ThreadPoint]:
        between = [each for each in self._fences if read.event.position < each.position <= late.event.position]
        return [read] * atomicity_of(read.event).acquires + [
            late._replace(side=read.side).also(fence) for fence in between if atomicity_of(fence).acquires
        ]

    def _reads_before(self, late: ThreadPoint) -> Iterator[ThreadPoint]:
        """The thread's own atomic reads, those made for its block, and those whose results it branches on."""
        results = [term for term in subterms(late.reached) if term.op == "apply"]
        for touch in self._signals:
            if touch.position < late.event.position:
                side = self._atomics.acting_for(touch, late) if late.event.is_known_for_others else late.side
                yield late._replace(side=side).also(touch)
                for result in results:
                    if touch.loaded and result.symbol is touch.loaded.symbol and not touch.loops:
                        yield instantiated(touch, result)

    def _not_acquired(self, access: ThreadPoint, late: ThreadPoint, links: int) -> Term:
        """No atomic read before `late` brings `access` along."""
        parts = []
        for read in self._reads_before(late) if links else ():
            for acquire in self._acquires(read, late):
                before = (
                    self._same(self._symbols.block + self._symbols.thread, acquire, late)
                    if acquire.event is late.event
                    else self._directly_before(acquire, late)
                )
                counts = all_of(read.reached, acquire.reached, acquire.value(acquires_if(acquire.event)), before)
                if counts is not FALSE:
                    missed = all_of(
                        negate(self._counted(access, read, acquire)), self._other_source(access, read, acquire, links)
                    )
                    parts.append(implies(counts, missed))
        return all_of(*parts)

    def _counted(self, access: ThreadPoint, read: ThreadPoint, acquire: ThreadPoint) -> Term:
        """The read saw every arrival, and one of them released the access."""
        assert isinstance(read.event, MemoryAccess)
        counter = self._atomics.counter(read.event)
        if counter is None:
            return FALSE
        resets = set(self._atomics.writers(read.event) or ()) - set(self._atomics.initialisers(read.event))
        if read.event is not counter.arrival and any(operation(each) == "store" for each in resets):
            return FALSE  # a store passes no release on, and its value may look like the full count
        ways = []
        arrival = ThreadPoint.at(counter.arrival, self._atomics.acting_for(counter.arrival, access))
        for release in self._releases(arrival):
            released = all_of(release.reached, self._in_scope(release, acquire), self._directly_before(access, release))
            ways.append(all_of(arrival.reached, same_word(arrival, read), released))
        return all_of(self._atomics.sees_all(counter, read), any_of(*ways))

    def _other_source(self, access: ThreadPoint, read: ThreadPoint, acquire: ThreadPoint, links: int) -> Term:
        """The value read is the first one, or comes from a write that does not release the access."""
        assert isinstance(read.event, MemoryAccess) and read.event.loaded
        writers = self._atomics.writers(read.event)
        if writers is None or self._threads_made > _MAX_THREADS:
            return TRUE
        if writers == [read.event] and self._atomics.written(read.event) is None and not self._releases(read):
            return TRUE  # a counter that only hands out tickets
        value, size = read.value(read.event.loaded), read.event.size.low
        first = self._atomics.first_value(read)
        sources = [TRUE if first is None else self._atomics.equal_words(value, first, size)]
        for touch in writers:
            self._threads_made += 1
            write = ThreadPoint.at(touch, another_thread())
            written = self._atomics.written(touch)
            unreleased = (
                implies(
                    all_of(release.reached, self._in_scope(release, acquire)),
                    all_of(
                        negate(self._directly_before(access, release)), self._not_acquired(access, release, links - 1)
                    ),
                )
                for release in (self._releases(write) if touch.atomicity else ())
            )
            matches = TRUE if written is None else self._atomics.equal_words(value, write.value(written), size)
            sources.append(
                all_of(write.side(self._symbols.inside), write.reached, same_word(write, read), matches, *unreleased)
            )
        return any_of(*sources)
