"""The static engine's run over one kernel and one launch."""

import sys
import time
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, repeat

from raceproof.errors import InputError, UndecidedError
from raceproof.expression import Expression, show
from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.launch import Launch, Rules
from raceproof.results import FindingKey
from raceproof.smt.booleans import all_of, implies, negate
from raceproof.smt.rewriting import definitions
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.solving.query import UNSAT
from raceproof.smt.solving.solver import Effort, Solver
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.alarms import Alarm, Doubt
from raceproof.static.assumptions import Assumptions, narrowed
from raceproof.static.checks import divergence
from raceproof.static.checks.races import Races, same_value
from raceproof.static.facts.atomics import Atomics
from raceproof.static.facts.claims import Winners
from raceproof.static.facts.counters import Tickets
from raceproof.static.facts.lane_groups import group_facts
from raceproof.static.order.arrivals import Arrivals
from raceproof.static.order.barriers import Ordering
from raceproof.static.order.grid_barriers import GridBarriers
from raceproof.static.order.handoffs import Handoffs
from raceproof.static.order.locks import Locks
from raceproof.static.order.warp_matching import match_by_count
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import Protocol, Touch
from raceproof.static.protocol.inference.evaluation import infer
from raceproof.static.protocol.symbols import Domain, Symbols
from raceproof.static.questions import Conflict, Questions

MAX_ALARMS = 12
_ALARMS_UNDER_CONDITIONS = 3
_MAX_UNDECIDED = 3
_WORK_AFTER_A_RACE = 12_000
_WORK_AFTER_AN_ALARM = 30_000
_MAX_REFINEMENTS = 4


class ContradictionError(InputError):
    pass


def infer_protocol(kernel: Kernel, launch: Launch, rules: Rules, deadline: float) -> Protocol:
    """Inference is repeated while assumptions narrow a size or an argument, since constants simplify everything."""
    domains: dict[str, Domain] = {}

    def narrow(symbols: Symbols, stated: Term = TRUE) -> bool:
        found = narrowed(all_of(Assumptions(symbols, launch.assumed()).condition, stated))
        before = dict(domains)
        domains.update({name: domain for name, domain in found.items() if domain != _domain_of(symbols.named[name])})
        return domains != before

    for _ in range(_MAX_REFINEMENTS):
        if not (launch.assumptions and narrow(Symbols(kernel, launch, domains, with_defaults=False))):
            break
    for _ in range(_MAX_REFINEMENTS):
        protocol = infer(Symbols(kernel, launch, dict(domains)), rules, deadline)
        stated = [implies(fact.guard, fact.condition) for fact in protocol.facts if not (fact.implicit or fact.loops)]
        if not (stated and narrow(protocol.symbols, all_of(*stated))):
            break
    return protocol


def _with_more_assumed(protocol: Protocol, launch: Launch) -> Protocol | None:
    """The same protocol serves if the new assumptions narrow nothing."""
    symbols = copy(protocol.symbols)
    symbols.launch = launch
    found = narrowed(Assumptions(symbols, launch.assumed()).condition)
    unchanged = all(domain == _domain_of(symbols.named[name]) for name, domain in found.items())
    return replace(protocol, symbols=symbols) if unchanged else None


def _domain_of(term: Term) -> Domain:
    return Domain(term.low, term.high, term.stride, term.symbol.choices)


@dataclass
class Analysis:
    """With no alarms and nothing undecided, the kernel is proved."""

    alarms: list[Alarm] = field(default_factory=list)
    undecided: list[UndecidedError] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)  # those of `undecided` that the solver had no answer for
    unmodelled: bool = False  # a thread may reach an instruction that has no model
    stopped_early: bool = False  # there may be more alarms
    notes: list[str] = field(default_factory=list)
    protocol: Protocol | None = None

    @property
    def assumptions(self) -> list[str]:
        return [*self.protocol.symbols.defaults, *sorted(self.protocol.assumptions)] if self.protocol else []

    @property
    def proved(self) -> bool:
        return not (self.alarms or self.undecided)


def analyse(kernel: Kernel, launch: Launch, rules: Rules, solver: Solver, most_alarms: int = MAX_ALARMS) -> Analysis:
    """Raises ContradictionError if the launch's and the kernel's assumptions leave nothing to check."""
    infer_it = partial(infer_protocol, kernel, launch, rules, solver.deadline)
    return _analysis(kernel, infer_it, rules, solver, most_alarms, thorough=True)


def analyse_under(
    conditions: list[Expression], protocol: Protocol, rules: Rules, solver: Solver, thorough: bool
) -> Analysis:
    """Analyses a kernel again, with more assumed. Unless `thorough`, hard pairs are left undecided."""
    kernel, launch = protocol.symbols.kernel, protocol.symbols.launch
    launch = replace(launch, assumptions=(*launch.assumptions, *conditions))

    def infer_it() -> Protocol:
        return _with_more_assumed(protocol, launch) or infer_protocol(kernel, launch, rules, solver.deadline)

    return _analysis(kernel, infer_it, rules, solver, _ALARMS_UNDER_CONDITIONS, thorough)


def _analysis(
    kernel: Kernel, infer_it: Callable[[], Protocol], rules: Rules, solver: Solver, most_alarms: int, thorough: bool
) -> Analysis:
    analysis = Analysis()
    try:
        _Analyser(infer_it(), rules, solver, analysis).run(most_alarms, thorough)
    except UndecidedError as problem:
        analysis.undecided.append(problem)
    except RecursionError:
        analysis.undecided.append(UndecidedError("an expression is nested too deeply", kernel.location))
    except OutOfTimeError:
        analysis.undecided.append(
            UndecidedError("the static engine ran out of time; try a larger --timeout", kernel.location)
        )
    return analysis


class _Analyser:
    def __init__(self, protocol: Protocol, rules: Rules, solver: Solver, analysis: Analysis) -> None:
        self.protocol = protocol
        self.rules = rules
        self.analysis = analysis
        solver.strides |= protocol.strides
        self.assumptions = Assumptions(protocol.symbols, protocol.symbols.launch.assumed())
        self.questions = Questions(protocol, self.assumptions, solver)
        self.ordering = Ordering(protocol, rules)
        self.thread = Pair(protocol.symbols, "same thread")
        self.atomics = Atomics(protocol, self.questions)
        if self.atomics.reads:
            self.questions.axioms += [Tickets(self.atomics).facts, Winners(self.atomics).facts, group_facts]
        self._hard: list[Conflict] = []
        self.settled: set[FindingKey] = set()
        # Ordering that the queries leave out can only remove races, so proofs stand but alarms need a replay.
        self.orders_more = (
            rules.warp_sync
            or self.ordering.may_chain_warp_barriers
            or bool(protocol.markers(ins.Fence, ins.NamedBarrier, ins.PhaseBarrier, ins.WarpOperation))
            or any(
                touch.asynchronous or touch.is_row or (touch.atomicity and touch.atomicity.order != "relaxed")
                for touch in protocol.touches
            )
        )

    def run(self, most_alarms: int, thorough: bool) -> None:
        self.analysis.protocol = self.protocol
        self._require_consistency()
        self._find_unmodelled()
        if self.analysis.unmodelled:
            return
        solver, limit = self.questions.solver, sys.maxsize
        # Hard pairs wait until the end, so that they do not use up the time in which an easy one shows a race.
        for conflict, effort in chain(
            zip(self._conflicts(), repeat(Effort.WITNESS)), zip(self._hard, repeat(Effort.ALL))
        ):
            if effort is Effort.ALL and self.analysis.alarms:
                self.analysis.stopped_early |= conflict.key not in self.settled
            elif conflict.key not in self.settled and (formula := self._examine(conflict, effort)):
                if thorough and effort < Effort.ALL:
                    self._hard.append(conflict)
                else:
                    self._give_up(conflict, formula)
            if time.monotonic() > solver.deadline:
                raise OutOfTimeError
            # Once there is an alarm, more findings are worth only a little more work.
            if alarms := self.analysis.alarms:
                limit = min(limit, solver.work + (_WORK_AFTER_A_RACE if alarms[-1].exact else _WORK_AFTER_AN_ALARM))
            enough = len(alarms) >= most_alarms or solver.work > limit
            if enough or len(self.analysis.undecided) >= _MAX_UNDECIDED:
                self.analysis.stopped_early = True
                return

    def _require_consistency(self) -> None:
        solver, launch, kernel = self.questions.solver, self.questions.launch, self.protocol.symbols.kernel
        if launch is all_of(*self.protocol.symbols.facts) and not self.assumptions.stated:
            return
        answer = solver.decide(self._with_elements(launch))
        if answer is UNSAT:
            stated = [f"'{show(part)}'" for part in self.assumptions.stated]
            alone = (
                stated
                and solver.decide(self._with_elements(all_of(*self.protocol.symbols.facts, self.assumptions.condition)))
                is UNSAT
            )
            parties = stated + ([] if alone or not self.protocol.facts else [f"the assertions in {kernel.name}"])
            raise ContradictionError(
                f"contradictory assumptions: no launch that is left open satisfies {' and '.join(parties)}"
            )
        if answer.model is None:
            raise UndecidedError(
                "the solver could not tell whether the assumptions contradict each other", kernel.location
            )

    def _with_elements(self, condition: Term) -> Term:
        condition = all_of(condition, definitions(condition), self.assumptions.first_elements)
        return all_of(condition, self.assumptions.about_elements(condition))

    def _find_unmodelled(self) -> None:
        for event in self.protocol.markers(ins.Unmodelled):
            assert isinstance(event.instruction, ins.Unmodelled)
            if not self.questions.is_impossible(self.thread, all_of(self.thread.exists, event.reached)):
                self.analysis.unmodelled = True
                self.analysis.undecided.append(UndecidedError(event.instruction.reason, event.instruction.location))
                return

    def _conflicts(self) -> Iterator[Conflict]:
        yield from divergence.barrier_conflicts(self.ordering)
        yield from self._warp_conflicts()
        if any(alarm.exact for alarm in self.analysis.alarms):
            return  # races beyond a divergence mean nothing
        self.orders_more |= bool(self.analysis.alarms or self._hard)
        yield from Races(self.protocol, self.rules, self.ordering, self.questions).conflicts()

    def _warp_conflicts(self) -> Iterator[Conflict]:
        conflicts = {each: divergence.meet_across_lines(each) for each in divergence.warp_conflicts(self.ordering)}
        for conflict, matching in conflicts.items():
            if not self.questions.is_impossible(conflict.pair, all_of(conflict.reached, conflict.clash, matching)):
                self.orders_more = True
                if match_by_count(self.ordering, self.questions):
                    self.ordering.lanes_meet = "by count"
                    return
                self.ordering.lanes_meet = "unknown"
                reason = "lanes may meet at different warp operations, which only a run can follow"
                self.analysis.undecided.append(UndecidedError(reason, conflict.events[0].instruction.location))
                break
        for conflict, matching in conflicts.items():
            conflict.clash = all_of(conflict.clash, negate(matching))
            yield conflict

    def _examine(self, conflict: Conflict, effort: Effort) -> Term | None:
        """The formula that has no answer, unless the conflict was ruled out or became an alarm."""
        one, other = conflict.events
        conflict.exact &= not self.orders_more
        answer, formula = self.questions.decide(conflict, effort)
        if answer is not UNSAT and isinstance(one, Touch) and isinstance(other, Touch):
            if self.orders_more and (unordered := self._unordered(conflict, one, other)) is not TRUE:
                conflict.unordered = unordered
                answer, formula = self.questions.decide(conflict, effort)
            benign = same_value(conflict.pair, one, other)
            if one.mode == other.mode == "write":
                # Values that were not compared may still agree on the bytes that the stores share.
                conflict.exact &= one.size is other.size and None not in (one.value, other.value)
            if answer is not UNSAT and benign is not FALSE:
                happens = answer.model is not None
                answer, formula = self.questions.decide(conflict, effort, negate(benign))
                if answer is UNSAT and happens:
                    self._note_benign(one, other)
        if answer.model:
            self.settled.add(conflict.key)
            self.analysis.alarms.append(Alarm(conflict, formula, self.questions, answer.model))
        return None if answer is UNSAT or answer.model else formula

    def _give_up(self, conflict: Conflict, formula: Term) -> None:
        one, other = conflict.events
        what = f"the accesses to {one.allocation.name}" if isinstance(one, Touch) else "the barriers"
        reason = f"the solver could not decide whether {what} here and at {other.instruction.location} conflict"
        self.settled.add(conflict.key)
        self.analysis.doubts.append(Doubt(conflict, formula, self.questions))
        self.analysis.undecided.append(UndecidedError(reason, one.instruction.location))

    @cached_property
    def _atomic_orders(self) -> tuple[Locks, GridBarriers, Handoffs]:
        return Locks(self.atomics), GridBarriers(self.atomics), Handoffs(self.atomics)

    @cached_property
    def _arrivals(self) -> Arrivals:
        return Arrivals(self.protocol, self.questions)

    def _unordered(self, conflict: Conflict, one: Touch, other: Touch) -> Term:
        """The costlier kinds of order, which are brought in only when barriers leave a conflict."""
        # A copy may still be in flight when its thread releases, and other lanes may still be moving its row.
        are_own = not any(touch.asynchronous or touch.is_row for touch in (one, other))
        atomic_orders = self._atomic_orders if self.atomics.reads and are_own else ()
        unordered = self._arrivals.leave_unordered(conflict)
        for rule in atomic_orders:
            if unordered is not TRUE and self.questions.never(
                conflict.pair, conflict.reached, conflict.clash, unordered
            ):
                break
            unordered = all_of(unordered, rule.leave_unordered(conflict))
        return unordered

    def _note_benign(self, one: Touch, other: Touch) -> None:
        places = " and ".join(dict.fromkeys(str(touch.instruction.location) for touch in (one, other)))
        note = f"benign: threads may write the same value to the same element of {one.allocation.name} at {places}"
        if note not in self.analysis.notes:
            self.analysis.notes.append(note)
