"""No value that nothing has written may reach a branch, an address or global memory.

    if (t < n) s[t] = x[t];  __syncthreads();  y[t] = s[t ^ 1];

Such a value starts at a read of shared or local memory, at a variable that was never assigned, or at a shuffle from an
absent lane. For each of these that is exposed, either some write or lane is sure to be there, or the value goes unused.
A value that is stored in shared or local memory is followed to its readers, so every write counts as initialising.
"""

from collections.abc import Iterator
from functools import cached_property
from math import gcd

from raceproof.ir import instructions as ins
from raceproof.ir.scopes import Scope
from raceproof.ir.values import Undefined
from raceproof.smt.arithmetic import floor_divide, modulo
from raceproof.smt.booleans import all_of, any_of, at_most, conjuncts, differ, equal, given, less, negate, within
from raceproof.smt.rewriting import Substitution, replacing
from raceproof.smt.terms import FALSE, TRUE, Symbol, Term, subterms, variable
from raceproof.static.memory.demand import RealUses, renaming
from raceproof.static.memory.enumeration import Enumerator
from raceproof.static.memory.exposure import Exposure, may_be_unwritten, needed_operands
from raceproof.static.memory.inequalities import NO_NEEDS, Needs
from raceproof.static.memory.inversion import covers_byte, covers_in_step
from raceproof.static.memory.obligations import Obligation, Remedy
from raceproof.static.memory.patches import Patch, Patches, holds_byte
from raceproof.static.memory.reasoning import Leniency, Reasoner
from raceproof.static.memory.usual_sizes import usual_sizes
from raceproof.static.memory.writers import Chance, Writers, shared_loops
from raceproof.static.order.happens_before import HappensBefore
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import Event, MemoryAccess, Protocol, Shuffle
from raceproof.static.protocol.lane_masks import has_lane, is_full, is_group
from raceproof.static.violations import Inexactness

_FIRST_GUESSES = 2
_MAX_GUESSES = 16


class Initialisation:
    """What the obligations of one protocol share."""

    def __init__(self, protocol: Protocol, enumerator: Enumerator, order: HappensBefore) -> None:
        self.protocol = protocol
        self.exposure = Exposure(protocol.symbols.kernel, protocol.symbols.pointers)
        self.writers = Writers(protocol, self.exposure, order)
        self.patches = Patches(enumerator)

    @cached_property
    def demand(self) -> RealUses:
        return RealUses(self.protocol, self.exposure)

    def exposed_reads(self) -> list[MemoryAccess]:
        reads = (
            each for each in self.protocol.all_accesses if not each.writes or isinstance(each.instruction, ins.Update)
        )
        return [each for each in reads if each.instruction in self.exposure.instructions]

    def obligations(self) -> Iterator[Obligation]:
        found: list[Obligation] = [
            Written(each, self) for each in self.exposed_reads() if may_be_unwritten(each.allocation)
        ]
        shuffles = self.protocol.trail.shuffles
        exposed = [each for each in shuffles if each.instruction in self.exposure.instructions]
        found += [kind(each, self) for each in exposed for kind in (SourceExists, SourcePresent)]
        unassigned = dict.fromkeys(
            value
            for each in self.protocol.symbols.kernel.instructions()
            for value in (each.operands() if each in self.exposure.instructions else needed_operands(each))
            if isinstance(value, Undefined) and value.variable
        )
        for value in unassigned:
            uses = self.demand.of_operand(value)
            found += [Assigned(visit, value, used) for visit, used in dict.fromkeys(uses)]
        yield from sorted(found, key=lambda each: each.event.position)


class _Defined(Obligation):
    kind = "uninitialised"
    inexact = frozenset([Inexactness.MAY_BE_WRITTEN_OR_UNUSED])

    def remedies(self, reasoner: Reasoner) -> Iterator[Remedy]:
        return usual_sizes(self.event, reasoner)


class Written(_Defined):
    def __init__(self, read: MemoryAccess, shared: Initialisation) -> None:
        super().__init__(read)
        self.read = read
        self._shared = shared

    @cached_property
    def _chances(self) -> list[Chance]:
        return self._shared.writers.chances(self.read)

    @cached_property
    def _patches(self) -> list[Patch]:
        return self._shared.patches.of(self._chances, self.read)

    @cached_property
    def _listed(self) -> Term:
        kept = {loop.counter for chance in self._chances for loop in shared_loops(chance.write, self.read)}
        covered = self._shared.patches.cover(self._patches, self.read, set())
        if covered is not TRUE and kept:
            covered = any_of(covered, self._shared.patches.cover(self._patches, self.read, kept))
        return given(covered, self.read.reached)

    @cached_property
    def _part(self) -> tuple[Term, Term]:
        """The offset of any one piece of the read, which no write covers only in part, and that it is no padding."""
        read, element = self.read, self.read.allocation.element
        touches = [read, *(chance.write for chance in self._chances)]
        is_padded = element and element.has_padding and read.allocation.size and isinstance(read.instruction, ins.Copy)
        unit = 1 if is_padded else gcd(*(term.stride for each in touches for term in (each.offset, each.size))) or 1
        within_read = variable(Symbol("piece", "auxiliary", 0, max(read.size.high // unit - 1, 0))) * unit
        byte, exists = read.offset + within_read, less(within_read, read.size)
        if element and is_padded:
            place = modulo(byte, element.size)
            in_field = (within(place, each.offset, each.offset + each.type.size - 1) for each in element.fields)
            exists = all_of(exists, any_of(*in_field))
        return byte, exists

    @property
    def byte(self) -> Term:
        return self._part[0]

    @property
    def has_writers(self) -> bool:
        return self.read.allocation in self._shared.writers.written

    @property
    def is_beyond_the_rules(self) -> bool:
        filled_after_waits = all(chance.by_others is FALSE for chance in self._chances if chance.write.is_operation)
        is_filled = self.read.allocation in self._shared.writers.filled_by_operations
        return self.read.is_operation or self.read.owner is not None or (filled_after_waits and is_filled)

    def _guessed(self, count: int) -> Term:
        threads = self._shared.protocol.symbols.thread
        found = FALSE
        for chance in self._chances[:count]:
            for shares in (False, True):
                if found is not TRUE:
                    found = any_of(found, given(covers_byte(chance, self.byte, threads, shares), self.read.reached))
        return found

    def shown(self, reasoner: Reasoner, leniency: Leniency) -> Needs | None:
        return NO_NEEDS if self._listed is TRUE or self._guessed(1) is TRUE else None

    def breaches(self) -> Iterator[Term]:
        # An access outside its array is a fault of another kind.
        capacity = self._shared.protocol.symbols.capacity(self.read.allocation)
        inside = all_of(self._part[1], at_most(0, self.byte), less(self.byte, capacity) if capacity else TRUE)
        if (in_step := any_of(*(covers_in_step(each, self.read) for each in self._chances))) is not FALSE:
            yield negate(in_step)
        if self._listed is not FALSE:
            yield negate(self._listed)
        unlisted = all_of(
            inside, negate(self._listed), *(negate(holds_byte(each, self.byte)) for each in self._patches)
        )
        if self._patches:
            yield unlisted
        for count in (_FIRST_GUESSES, _MAX_GUESSES):
            yield all_of(unlisted, negate(self._guessed(count)))

    @cached_property
    def harm(self) -> Term:
        return self._shared.demand.of_event(self.read)

    def claim(self) -> str:
        return f"what is read from {self.read.allocation.name} here has been written"


class SourcePresent(_Defined):
    """The lane that a shuffle reads, if it exists, is in the mask and comes to the same shuffle in the same rounds."""

    def __init__(self, shuffle: Shuffle, shared: Initialisation) -> None:
        super().__init__(shuffle)
        self.shuffle = shuffle
        self._shared = shared

    @cached_property
    def _absent(self) -> Term:
        return self._absence(in_one_row=False)

    @cached_property
    def _absent_from_a_row(self) -> Term:
        """The same, if each row of the block is whole warps. Their lanes then differ only in `threadIdx.x`."""
        return self._absence(in_one_row=True)

    def _absence(self, in_one_row: bool) -> Term:
        shuffle, symbols = self.shuffle, self._shared.protocol.symbols
        mask, lanes = shuffle.mask, symbols.target.warp_size
        if mask and any(map(is_group, subterms(mask))):
            # The scheduler chose the lanes, of which the lowest is there unless a test has parted them.
            if not shuffle.is_whole_group:
                return differ(shuffle.source, symbols.lane)
            leaders = (each for each in subterms(shuffle.source) if each.op == "apply" and each.symbol.name == "ctz")
            is_leader = (equal(shuffle.source, modulo(each, lanes)) for each in leaders if each.args == (mask,))
            return negate(any_of(equal(shuffle.source, symbols.lane), *is_leader))
        place = symbols.thread[0] if in_one_row else symbols.rank
        other = renaming([place] if in_one_row else symbols.thread, "thread")
        is_source = equal(other(place), floor_divide(place, lanes) * lanes + shuffle.source)
        stays_away = all_of(other(symbols.inside), is_source, any_of(*self._partings(other)))
        absent = any_of(negate(has_lane(mask, shuffle.source)) if mask else FALSE, stays_away)
        return replacing(absent, {symbols.lane: modulo(place, lanes)}) if in_one_row else absent

    def _partings(self, other: Substitution) -> Iterator[Term]:
        """The ways in which another lane fails a test that this one passes on its way here."""
        symbols = self._shared.protocol.symbols
        same_warp = {other(symbols.warp): symbols.warp} if symbols.warp.op == "//" else {}

        def fails(test: Term) -> Term:
            return negate(given(replacing(other(test), same_warp), test))

        for event in (*self.shuffle.loops, self.shuffle):
            yield fails(event.guard)
        for loop in self.shuffle.loops:
            earlier = renaming([loop.counter], "counter")
            yield all_of(
                less(earlier(loop.counter), loop.counter), earlier(all_of(loop.continues, fails(loop.continues)))
            )

    def shown(self, reasoner: Reasoner, leniency: Leniency) -> Needs | None:
        if self._absent is FALSE:
            return NO_NEEDS
        symbols, shuffle, questions = reasoner.symbols, self.shuffle, reasoner.questions
        pair = Pair(symbols, Scope.THREAD)
        if symbols.rank is not symbols.thread[0]:
            in_rows = _is_whole(symbols.block_size[0], reasoner, Leniency.NONE)
            return NO_NEEDS if in_rows and questions.never(pair, shuffle.reached, self._absent_from_a_row) else None
        if not (shuffle.mask and is_full(shuffle.mask)):
            return None
        return NO_NEEDS if questions.never(pair, self._splits_the_warp) else None

    @cached_property
    def _splits_the_warp(self) -> Term:
        """That any lane at all stays away. This is the same for all steps of a reduction, and has no bit operators."""
        symbols = self._shared.protocol.symbols
        other = renaming(symbols.thread, "thread")
        parted = any_of(*self._partings(other))
        tests = (each for each in conjuncts(self.shuffle.reached) if not each.variables.isdisjoint(parted.variables))
        return all_of(*tests, other(symbols.inside), equal(other(symbols.warp), symbols.warp), parted)

    def breaches(self) -> Iterator[Term]:
        yield self._absent

    @cached_property
    def harm(self) -> Term:
        return self._shared.demand.of_event(self.shuffle)

    def claim(self) -> str:
        return "the lane that this shuffle reads takes part in it"


class SourceExists(SourcePresent):
    """The block has the lane that a shuffle reads. That depends on other sizes, so it finds its own condition."""

    @cached_property
    def _absent(self) -> Term:
        symbols, mask = self._shared.protocol.symbols, self.shuffle.mask
        if mask and any(map(is_group, subterms(mask))):
            return FALSE
        return at_most(symbols.block_threads, symbols.warp * symbols.target.warp_size + self.shuffle.source)

    def shown(self, reasoner: Reasoner, leniency: Leniency) -> Needs | None:
        threads = self._shared.protocol.symbols.block_threads
        return NO_NEEDS if _is_whole(threads, reasoner, leniency) or self._absent is FALSE else None


def _is_whole(threads: Term, reasoner: Reasoner, leniency: Leniency) -> bool:
    """Whether so many threads fill their warps."""
    lanes = reasoner.symbols.target.warp_size
    return threads.stride % lanes == 0 or reasoner.everywhere(leniency).stride(reasoner.settled(threads)) % lanes == 0


class Assigned(_Defined):
    """A variable in registers is used only after it has been given a value."""

    def __init__(self, visit: Event, value: Undefined, used: Term) -> None:
        super().__init__(visit)
        assert value.variable
        self.variable = value.variable
        self._used = used

    def shown(self, reasoner: Reasoner, leniency: Leniency) -> Needs | None:
        return None

    def breaches(self) -> Iterator[Term]:
        yield self._used

    def claim(self) -> str:
        return f"{self.variable.name} is assigned before it is used"
