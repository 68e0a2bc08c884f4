"""Reduces a protocol to its synchronisation, with the accesses between as sites.

    while (!try_wait(full[s], phase)) {}      // one step that blocks
    for (i = t; i < n; i += 128) a[i] = 0;    // no synchronisation inside, so one site for all its rounds

A site may be taken to execute where its accesses do not, which only adds accesses. A fence, a commit or a wait for a
group whose guard differs from thread to thread is left out, which only takes order away. A warp operation of that kind
becomes `blind`: it still holds lanes up, but orders nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import ProxyFence, TensorCoreFence, TensorCoreOperation
from raceproof.ir.clusters import ClusterBarrier
from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, conjuncts
from raceproof.smt.rewriting import Substitution, replacing
from raceproof.smt.terms import FALSE, ONE, TRUE, ZERO, Term, combine, constant, monomials
from raceproof.static.order.pipelines.naming import Naming
from raceproof.static.protocol.events import (
    BarrierStep,
    Event,
    Marker,
    Meeting,
    MemoryAccess,
    Repeat,
    flattened,
    with_their_steps,
)
from raceproof.static.protocol.lane_masks import ALL_LANES

_MAX_STAGES = 64
_OPTIONAL = ProxyFence | TensorCoreFence | ins.CommitCopies | ins.WaitCopies


@dataclass(eq=False)
class Site:
    """Like accesses with no synchronisation between them."""

    members: list[MemoryAccess]
    guard: Term  # holds whenever one of them executes
    is_certain: bool  # and one does execute whenever it holds
    stage: Term  # the part of their offsets that goes round a ring, in the protocol's terms
    owner: Term | None  # the rank of the block whose memory they touch; None: any
    barrier: BarrierStep | None  # the step on an mbarrier that they are part of


class ScriptStep(NamedTuple):
    event: Event
    guard: Term
    operands: tuple[Term, ...] = ()  # an mbarrier's block, offset and argument; a number and a count; or a mask
    is_blind: bool = False
    is_probe: bool = False  # a test of an mbarrier that is made once
    probe: Event | None = None  # a wait is skipped if this has succeeded


@dataclass(eq=False)
class ScriptLoop:
    event: Repeat
    guard: Term
    continues: Term
    body: list["Site | ScriptStep | ScriptLoop"]
    state: list[tuple[Term, Term, Term]] = field(default_factory=list)  # a variable, its first value and its next

    @cached_property
    def inner_names(self) -> frozenset[Term]:
        """The variables of the loops inside it."""
        loops = [line for line in self.body if isinstance(line, ScriptLoop)]
        return frozenset(name for loop in loops for name in (*loop.inner_names, *(each[0] for each in loop.state)))


Line = Site | ScriptStep | ScriptLoop


def is_warp_meeting(event: Event) -> bool:
    """The lanes' wait for each other at a named barrier does not count: the barrier itself takes them all."""
    return isinstance(event, Meeting) and event.scope is Scope.WARP and not event.operands


def _is_essential(event: Event) -> bool:
    if isinstance(event, Meeting):
        return event.scope > Scope.WARP
    if isinstance(event.instruction, ins.PipelineStep):
        return False
    return isinstance(event, BarrierStep) or isinstance(event.instruction, ClusterBarrier)


def _is_optional(event: Event) -> bool:
    return is_warp_meeting(event) or (isinstance(event, Marker) and isinstance(event.instruction, _OPTIONAL))


def is_test(event: Event) -> bool:
    return isinstance(event, BarrierStep) and event.op in ("test", "test_parity")


def _changing(term: Term) -> set[Term]:
    return {each for each in term.variables if each.symbol.role not in ("argument", "size", "block")}


class Script:
    def __init__(self, naming: Naming) -> None:
        self._named = naming
        self._protocol = protocol = naming.protocol
        self._spins = {each for each in protocol.events if isinstance(each, Repeat) and self._is_spin(each)}
        self.waits = frozenset(each for loop in self._spins for each in loop.body if is_test(each))
        self._followed: set[Repeat] = set()
        self._choose_loops(protocol.body)
        self.counters = frozenset(loop.counter for loop in self._followed if not loop.counter.is_constant)
        steps = [each for each in protocol.events if self._is_step(each) and not is_warp_meeting(each)]
        guards = [*(each.guard for each in (*steps, *self._followed)), *(self._entry(each)[0] for each in self._spins)]
        self._tests = {test for guard in guards for test in conjuncts(naming(guard))}
        barriers = [each for each in steps if isinstance(each, BarrierStep)]
        self.state = naming.state_behind(
            [*self._tests, *(naming(loop.continues) for loop in self._followed)]
            + [naming(each.guard) for each in protocol.meetings if self._is_step(each)]
            + [name for each in protocol.accesses for name in self._stages_in(each)]
            + [term for each in barriers for term in self._operands(each)]
        )
        self._steps_of = dict(with_their_steps(protocol.events))
        self.has_blind_meetings = False
        self.lines = self._lines(protocol.body)

    def _stages_in(self, touch: MemoryAccess) -> list[Term]:
        """The loop state of few values in a shared address."""
        names = self._named(touch.offset).variables & self._named.names if touch.allocation.space == "shared" else ()
        return [name for name in names if name.high - name.low < _MAX_STAGES]

    def _is_spin(self, loop: Repeat) -> bool:
        """Whether it repeats one test of an mbarrier until that succeeds, and does no other synchronisation."""
        inside = [each for each in flattened(loop.body) if _is_essential(each) or _is_optional(each)]
        tests = [each for each in inside if isinstance(each, BarrierStep) and is_test(each) and each in loop.body]
        if not tests or len(tests) < len(inside) or not (result := tests[0].result):
            return False
        operands = [term for test in tests for term in (test.guard, test.which, test.argument or ZERO)]
        return (
            all(test.result is result for test in tests)
            and all(loop.counter not in term.variables for term in operands)
            and (len(tests) > 1 or tests[0].guard is TRUE)
            and replacing(loop.continues, {result: ONE}) is FALSE
            and replacing(loop.continues, {result: ZERO}) is TRUE
        )

    def _entry(self, loop: Repeat) -> tuple[Term, Event | None]:
        """When a thread spins, and the probe whose success lets it skip that. The machine takes each probe to fail."""
        for probe in self._protocol.markers(ins.PhaseBarrier) if loop.guard.has_applications else ():
            result = probe.result if isinstance(probe, BarrierStep) and is_test(probe) else None
            if result and replacing(loop.guard, {result: ONE}) is FALSE:
                return replacing(loop.guard, {result: ZERO}), probe
        return loop.guard, None

    def _choose_loops(self, events: list[Event]) -> None:
        for loop in (each for each in events if isinstance(each, Repeat) and each not in self._spins):
            inside = list(flattened(loop.body))
            orders = any(_is_optional(each) and (not isinstance(each, Meeting) or each.orders) for each in inside)
            if any(map(_is_essential, inside)) or (orders and self._named.is_coarse(loop.guard, loop.continues)):
                self._followed.add(loop)
                self._choose_loops(loop.body)

    def _is_step(self, event: Event) -> bool:
        if _is_essential(event):
            return True
        mask = event.mask if isinstance(event, Meeting) else None
        is_followed = self._followed.issuperset(event.loops)
        return _is_optional(event) and is_followed and self._named.is_coarse(event.guard, mask or ZERO)

    def _operands(self, event: Event) -> tuple[Term, ...]:
        if isinstance(event, Meeting):
            return (self._named(event.mask),) if event.mask else ()
        if not isinstance(event, BarrierStep):
            return ()
        owner = event.owner or self._protocol.symbols.cluster_rank
        return tuple(map(self._named, (owner, event.which, event.argument or ONE)))

    def _lines(self, events: list[Event]) -> list[Line]:
        lines: list[Line] = []
        sites: dict[object, Site] = {}
        for event in events:
            if isinstance(event, MemoryAccess):
                lines += self._site(event, event.guard, sites)
            elif isinstance(event, Repeat) and event not in self._followed:
                lines += self._whole_loop(event)
                sites = {}
            elif isinstance(event, Repeat):
                lines.append(self._loop(event))
                sites = {}
            elif is_test(event):
                lines.append(ScriptStep(event, self._named(event.guard), self._operands(event), is_probe=True))
                sites = {}
            elif self._is_step(event):
                lines.append(ScriptStep(event, self._named(event.guard), self._operands(event)))
                sites = {}
            elif is_warp_meeting(event):
                lines.append(self._blind(event, event.guard))
        return lines

    def _loop(self, loop: Repeat) -> ScriptLoop:
        named = self._named
        state = [(named(each.value), named(each.first), named(each.following)) for each in loop.state]
        wanted = [each for each in state if each[0] in self.state]
        return ScriptLoop(loop, named(loop.guard), named(loop.continues), self._lines(loop.body), wanted)

    def _whole_loop(self, loop: Repeat) -> Iterator[Line]:
        inside, sites = list(flattened(loop.body)), dict[object, Site]()
        touches = [each for each in inside if isinstance(each, MemoryAccess)]
        entry, probe = self._entry(loop) if loop in self._spins else (loop.guard, None)
        found = []
        for touch in touches:
            around = touch.loops[len(loop.loops) + 1 :]
            found += self._site(touch, all_of(entry, touch.guard, *(each.guard for each in around)), sites)
        yield from found
        # An operation that one round starts is in flight at the next round's accesses.
        yield from found if any(touch.asynchronous for touch in touches) else ()
        masks = {each.mask: each for each in inside if isinstance(each, Meeting) and is_warp_meeting(each)}
        yield from (self._blind(each, loop.guard) for each in masks.values())
        for test in filter(is_test, inside):
            yield ScriptStep(test, self._named(all_of(entry, test.guard)), self._operands(test), probe=probe)

    def _blind(self, meeting: Event, guard: Term) -> ScriptStep:
        assert isinstance(meeting, Meeting)
        self.has_blind_meetings = True
        mask = meeting.mask if meeting.mask and meeting.mask.is_constant else constant(ALL_LANES)
        return ScriptStep(
            meeting, all_of(*self._tests.intersection(conjuncts(self._named(guard)))), (mask,), is_blind=True
        )

    def _site(self, touch: MemoryAccess, guard: Term, sites: dict[object, Site]) -> list[Site]:
        """The access's site, unless it has joined one of those given."""
        if touch.allocation.space != "shared" and self._protocol.symbols.pointers.is_read_only(touch.allocation):
            return []
        tests = conjuncts(self._named(touch.tile.guard if touch.tile and guard is touch.guard else guard))
        kept = all_of(*(test for test in tests if self._follows(test, touch)))
        first_round = Substitution({loop.counter: 0 for loop in touch.loops if loop not in self._followed})
        is_certain = all(test in conjuncts(kept) or first_round(test) is TRUE for test in tests)
        barrier, owner = self._steps_of.get(touch), touch.owner or self._protocol.symbols.cluster_rank
        if not (barrier and owner is (barrier.owner or self._protocol.symbols.cluster_rank)):
            is_known = self._named(owner).variables <= {*self._protocol.symbols.block} and not owner.has_applications
            owner = owner if is_known else None  # type: ignore[assignment]
        stage = self._stage(touch)
        kind = (touch.allocation, touch.mode, touch.writes, touch.completion, type(touch.instruction))
        key = (kind, bool(touch.tile), touch.owner, kept, stage, barrier, touch.is_operation and touch.instruction)
        # An access must not join a site from before an operation, where it would seem to precede that.
        for earlier in [name for name, site in sites.items() if _may_pass(touch, site.members[0])]:
            del sites[earlier]
        if key in sites:
            sites[key].members.append(touch)
            return []
        sites[key] = Site([touch], kept, is_certain, stage, owner, barrier)
        return [sites[key]]

    def _follows(self, test: Term, touch: MemoryAccess) -> bool:
        """Whether the machine decides the test. Any other one is left to the race check."""
        if test in self._tests:
            return not touch.tile or test.variables.isdisjoint(self._named.thread) or self._named.is_of_warps(test)
        is_known = bool(changing := _changing(test)) and changing <= self.counters | self.state
        return is_known and touch.allocation.space == "shared" and not test.has_applications

    def _stage(self, touch: MemoryAccess) -> Term:
        def goes_round(part: Term) -> bool:
            named = self._named(part)
            changing = _changing(named) - self._named.thread
            if not changing or not changing <= self.counters | self.state or not self._named.is_of_roles(named):
                return False
            if named.has_applications:
                return False
            return (named.high - named.low) // max(named.stride, 1) < _MAX_STAGES or changing <= self.state

        return combine((part, scale) for part, scale in monomials(touch.offset) if goes_round(part))


def _may_pass(touch: MemoryAccess, earlier: MemoryAccess) -> bool:
    """Whether the access is asynchronous, and yet may be ordered after the earlier one by coming later."""
    one, other = touch.instruction, earlier.instruction
    if isinstance(one, TensorCoreOperation) and isinstance(other, TensorCoreOperation):
        return one.op != other.op
    return touch.asynchronous and not earlier.asynchronous
