"""Counts the phases of named barriers, of the mbarriers in one allocation, and of a `cuda::pipeline`.

    init(&bar, 128);  ...  token = bar.arrive();  ...  bar.wait(token);

Such barriers are called regular if no more threads use one than it counts, and none arrives again before the last
phase has ended. Phase n then holds the n-th arrival of each of those threads, so a thread's own count of arrivals says
which phase it is in. Barriers that are not shown to be regular order nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.scopes import Scope
from raceproof.models.pipelines import CONSUMER, PRODUCER, STAGE_OFFSETS
from raceproof.smt.arithmetic import bit_and, modulo
from raceproof.smt.booleans import all_of, any_of, as_condition, at_most, differ, equal, less, negate
from raceproof.smt.rewriting import Substitution, at
from raceproof.smt.terms import ONE, TRUE, ZERO, Symbol, Term, constant, variable
from raceproof.static.order.copies import Copies
from raceproof.static.pairs import Pair, Side
from raceproof.static.protocol.counts import EventCount
from raceproof.static.protocol.events import BarrierStep, Event, MemoryAccess
from raceproof.static.protocol.phases import Instance, Phases
from raceproof.static.protocol.summation import likely_period
from raceproof.static.questions import Questions
from raceproof.static.thread_points import ThreadPoint, another_thread


class Seen(NamedTuple):
    """If the condition holds, the thread has waited for that many phases of that barrier."""

    condition: Term
    which: Term
    ended: Term


class _Count:
    """How often a thread has taken some steps at each barrier."""

    def __init__(self, questions: Questions, barriers: dict[Event, Term]) -> None:
        self._which = variable(Symbol("barrier", "argument", -(1 << 64), 1 << 64))
        self._count = EventCount(
            questions.protocol, {step: equal(which, self._which) for step, which in barriers.items()}
        )

    def before(self, event: Event, which: Term, side: Side = lambda term: term) -> Term:
        return at(side(self._count.before(event)), self._which, which)

    def total(self, which: Term, side: Side) -> Term:
        return at(side(self._count.total()), self._which, which)


class CountingBarriers(ABC):
    def __init__(self, questions: Questions, arrivals: list[BarrierStep], waits: list[BarrierStep]) -> None:
        self._questions = questions
        self._symbols = questions.protocol.symbols
        self.arrivals = arrivals
        self.arrived = _Count(questions, {step: step.which for step in arrivals})
        self._waits = {step: Phases(questions.protocol, {step: _succeeds(step)}) for step in waits}
        self._endings: dict[BarrierStep, tuple[Term, Term]] = {}

    @abstractmethod
    def is_used_as_meant(self) -> bool:
        """All that regularity takes, but for the arrivals that `may_be_early` lists."""

    @abstractmethod
    def may_be_early(self) -> list[BarrierStep]: ...

    @abstractmethod
    def _ended(self, wait: BarrierStep) -> tuple[Term, Term]:
        """A condition, and the number of phases that have then ended once the wait is over."""

    @abstractmethod
    def _covering_copy(self, copy: MemoryAccess, side: Side, which: Term) -> Iterator[tuple[Term, Event]]:
        """Conditions, each with a point from which the thread's next arrival covers the asynchronous copy."""

    def seen(self, event: Event, whole_lap: bool) -> Iterator[Seen]:
        """From the latest time at each wait, or also from its times at the other barriers of a ring."""
        for wait, phases in self._waits.items():
            for latest in (each for each in phases.latest(event) if each.event):
                if wait not in self._endings:
                    self._endings[wait] = self._ended(wait)
                condition, ended = self._endings[wait]
                for each in [latest, *(_rest_of_lap(wait, latest) if whole_lap else ())]:
                    yield Seen(all_of(each.condition, each.value(condition)), each.value(wait.which), each.value(ended))

    def covers(self, touch: MemoryAccess, side: Side, which: Term, ended: Term) -> Term:
        """The access precedes one of its thread's arrivals in those phases."""
        points = self._covering_copy(touch, side, which) if touch.asynchronous else [(TRUE, touch)]
        phases = [(covered, self.arrived.before(point, which, side)) for covered, point in points]
        total = self.arrived.total(which, side)
        return any_of(*(all_of(covered, less(phase, ended), less(phase, total)) for covered, phase in phases))

    def _is_crowded(self, inits: list[BarrierStep], shift: int = 0) -> bool:
        """Whether two threads that use one barrier may be as far apart as it counts, or count differently.

        The barrier is set up `shift` bytes after the place that its arrivals name.
        """
        pair, setter = Pair(self._symbols, Scope.BLOCK), another_thread(same_block=True)
        # At a named barrier a warp counts as a full one, however few of its lanes are left.
        place = self._symbols.rank if inits else self._symbols.warp * self._symbols.target.warp_size
        spread = pair.first(place) - pair.second(place)

        def exceeded(count: Term) -> Term:
            return any_of(at_most(count, spread), at_most(count, -spread))

        for one, other in combinations_with_replacement(self.arrivals, 2):
            which, own, others = (
                pair.first(one.which),
                pair.first(one.argument or ONE),
                pair.second(other.argument or ONE),
            )
            crowded = [
                all_of(
                    setter(init.reached),
                    equal(setter(init.which), which + shift),
                    exceeded(setter(init.argument or ONE)),
                )
                for init in inits
            ] or [exceeded(own), differ(own, others)]
            meet = all_of(pair.first(one.reached), pair.second(other.reached), equal(which, pair.second(other.which)))
            if not self._questions.never(pair, meet, any_of(*crowded)):
                return True
        return False

    def _never(self, *conditions: Term) -> bool:
        return self._questions.never(Pair(self._symbols, Scope.THREAD), *conditions)


class BarrierObjects(CountingBarriers):
    def __init__(self, questions: Questions, steps: list[BarrierStep]) -> None:
        waits = _with(steps, "test", "test_parity", "sync", "wait")
        super().__init__(questions, _with(steps, "arrive", "sync"), waits)
        self._steps = steps

    def is_used_as_meant(self) -> bool:
        inits = _with(self._steps, "init")
        if not self.arrivals or _with(self._steps, "arrive_drop", "arrive_copies"):
            return False
        if isinstance(self._steps[0].instruction, ins.PhaseBarrier):
            start = min((step.loops[0] if step.loops else step).position for step in self.arrivals)
            if (
                not inits
                or inits[-1].position > start
                or any(step.argument not in (None, ONE) for step in self.arrivals)
            ):
                return False
        return not self._is_crowded(inits)

    def may_be_early(self) -> list[BarrierStep]:
        return self.arrivals if _with(self.arrivals, "arrive") else []

    def _ended(self, wait: BarrierStep) -> tuple[Term, Term]:
        arrivals = self.arrived.before(wait, wait.which)
        if wait.op in ("sync", "wait") or wait.argument is None:
            return TRUE, arrivals + int(wait.op == "sync")
        if wait.op == "test":
            return self._has_latest_token(wait, wait.argument), arrivals
        if wait in self._in_turn:
            return TRUE, self._in_turn[wait]
        return equal(modulo(wait.argument - arrivals + 1, 2), 0), arrivals

    def _has_latest_token(self, wait: BarrierStep, token: Term) -> Term:
        latest = Phases(self._questions.protocol, dict.fromkeys(self.arrivals, TRUE)).latest(wait)
        return any_of(
            *(
                all_of(each.condition, equal(each.value(step.result), token), equal(each.value(step.which), wait.which))
                for each in latest
                if isinstance(step := each.event, BarrierStep) and step.result
            )
        )

    @cached_property
    def _in_turn(self) -> dict[BarrierStep, Term]:
        """How many phases each wait by parity has seen, if each thread waits for every phase of a barrier in turn.

        Its first wait may be for the phase before the first, which counts as over.
        """
        tests = _with(self._steps, "test_parity")
        if not all(map(self._spins, tests)):
            return {}
        waited = _Count(self._questions, {test.loops[-1]: test.which for test in tests})
        phases, lagging = {}, []
        for test in tests:
            assert test.argument
            earlier = waited.before(test.loops[-1], test.which)
            odd = modulo(test.argument - earlier, 2)
            lag = next((lag for lag in (0, 1) if self._never(test.reached, differ(odd, lag))), None)
            if lag is None:
                return {}
            phases[test] = earlier + 1 - lag
            lagging += [test] * lag
        again = Pair(self._symbols, Scope.THREAD).second
        mixed = (
            all_of(one.reached, again(other.reached), equal(one.which, again(other.which)))
            for one, other in product(lagging, tests)
            if other not in lagging
        )
        return phases if all(map(self._never, mixed)) else {}

    def _spins(self, test: BarrierStep) -> bool:
        """Whether the loop around it repeats just this test until it succeeds."""
        if not (test.loops and test.result and test.argument):
            return False
        loop, succeeds = test.loops[-1], all_of(test.guard, _succeeds(test))
        is_alone = sum(step.loops == test.loops for step in self._steps) == 1
        is_steady = loop.counter not in test.which.variables | test.argument.variables
        return is_alone and is_steady and self._never(negate(loop.continues), negate(succeeds))

    def _covering_copy(self, copy: MemoryAccess, side: Side, which: Term) -> Iterator[tuple[Term, Event]]:
        copies = Copies(self._questions.protocol)
        for step in [*_with(self._steps, "track_copies"), *self.arrivals]:
            if step.position > copy.position and step.loops == copy.loops[: len(step.loops)]:
                point = ThreadPoint.at(copy, side).also(step)
                pending = copies.in_flight(copies.group(copy), copies.completed(step))
                is_done = TRUE if step.op == "track_copies" else negate(side(pending))
                yield all_of(point.reached, equal(point.value(step.which), which), is_done), step


class PipelineHalf(CountingBarriers):
    """The stages that are filled, or those that are free again. Each stage counts as a phase."""

    def __init__(self, questions: Questions, steps: list[BarrierStep], role: int) -> None:
        own, others = ("commit", "release") if role == PRODUCER else ("release", "commit")
        super().__init__(questions, _with(steps, own), _with(steps, "wait" if role == PRODUCER else "acquire"))
        self._steps, self._role = steps, role
        self._others = _Count(questions, {step: step.which for step in _with(steps, others)})

    def is_used_as_meant(self) -> bool:
        joins = _with(self._steps, "join")
        if len(joins) != 1 or joins[0].loops or not joins[0].allocation or joins[0].allocation.space != "shared":
            return False
        in_turn = all(self._has_waited(step, "acquire") for step in _with(self._steps, "commit")) and all(
            self._has_waited(step, "wait") for step in _with(self._steps, "release")
        )
        if joins[0].argument is not ZERO:
            return in_turn and all(self._has_joined(step, joins[0]) for step in self.arrivals)
        inits = _with(self._steps, "init")
        return in_turn and bool(inits) and not self._is_crowded(inits, STAGE_OFFSETS[self._role])

    def _has_joined(self, step: BarrierStep, join: BarrierStep) -> bool:
        assert join.argument
        has_role = differ(bit_and(join.argument, constant(self._role)), 0)
        return self._never(step.reached, negate(all_of(join.reached, equal(join.which, step.which), has_role)))

    def _has_waited(self, step: BarrierStep, opening: str) -> bool:
        chosen: dict[Event, Term] = dict.fromkeys(_with(self._steps, step.op, opening), TRUE)
        opened = (
            all_of(each.condition, equal(each.value(each.event.which), step.which))
            for each in Phases(self._questions.protocol, chosen).latest(step)
            if isinstance(each.event, BarrierStep) and each.event.op == opening
        )
        return self._never(step.reached, negate(any_of(*opened)))

    def may_be_early(self) -> list[BarrierStep]:
        return []

    def _ended(self, wait: BarrierStep) -> tuple[Term, Term]:
        join = _with(self._steps, "join")[0].instruction
        assert isinstance(join, ins.PipelineStep) and join.stages
        return TRUE, self._others.before(wait, wait.which) + 1 - (join.stages if self._role == CONSUMER else 0)

    def _covering_copy(self, copy: MemoryAccess, side: Side, which: Term) -> Iterator[tuple[Term, Event]]:
        if self._role == PRODUCER:
            yield TRUE, copy


def _with(steps: list[BarrierStep], *ops: str) -> list[BarrierStep]:
    return [step for step in steps if step.op in ops]


def _succeeds(wait: BarrierStep) -> Term:
    return as_condition(wait.result) if wait.result else TRUE


def _rest_of_lap(wait: BarrierStep, latest: Instance) -> Iterator[Instance]:
    """The same wait in the rounds before, as far back as the barriers differ."""
    for depth, ring in enumerate(wait.loops):
        for back in range(1, likely_period(wait.which, ring.counter)):
            rounds = dict(zip(wait.counters, (*latest.rounds[:depth], latest.rounds[depth] - back), strict=False))
            for inner in wait.loops[depth + 1 :]:
                rounds[inner.counter] = Substitution(rounds)(inner.last_round)
            made = Substitution(rounds)(
                all_of(*(each.guard for each in (*wait.loops[depth + 1 :], wait)), _succeeds(wait))
            )
            exists = all_of(latest.condition, at_most(back, latest.rounds[depth]), made)
            yield Instance(exists, wait, tuple(rounds.values()))
