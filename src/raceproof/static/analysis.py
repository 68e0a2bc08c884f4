"""Runs the static engine on one kernel and one launch: infers the protocol, and decides each check's violations.

Whatever goes wrong on the way, a timeout included, is recorded as undecided, and only an analysis with nothing
undecided is a proof.
"""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, repeat

from raceproof.core.errors import UndecidedError
from raceproof.core.expression import Expression
from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.scopes import Scope
from raceproof.results import FindingKey
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.solving.query import UNKNOWN, UNSAT
from raceproof.smt.solving.solver import Effort, Solver
from raceproof.static.alarms import Alarm, Suspicion
from raceproof.static.checks.check import Check
from raceproof.static.checks.divergence import DivergenceCheck, MatchByNumberError, with_barriers_by_number
from raceproof.static.checks.forbidden_barriers import ForbiddenBarrierCheck
from raceproof.static.checks.pipelines import PipelineCheck
from raceproof.static.checks.races import RaceCheck
from raceproof.static.consistency import require_a_covered_launch, require_consistency
from raceproof.static.facts.sources import fact_sources
from raceproof.static.order.happens_before import HappensBefore
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import MemoryAccess, Protocol
from raceproof.static.questions import Decision, Questions
from raceproof.static.refinement import infer_protocol, with_more_assumed
from raceproof.static.strided import likely_layout
from raceproof.static.violations import Inexactness, Violation

MAX_ALARMS = 12
_ALARMS_UNDER_CONDITIONS = 3
_MAX_UNDECIDED = 3
_WORK_AFTER_A_RACE = 12_000
_WORK_AFTER_AN_ALARM = 30_000


@dataclass
class Analysis:
    """With no alarms and nothing undecided, the kernel is proved."""

    alarms: list[Alarm] = field(default_factory=list)
    undecided: list[UndecidedError] = field(default_factory=list)
    suspicions: list[Suspicion] = field(default_factory=list)  # those of `undecided` that the solver had no answer for
    unmodelled: bool = False  # a thread may reach an instruction that has no model
    stopped_early: bool = False  # there may be more alarms
    passed_over: list[Violation] = field(default_factory=list)  # not decided, since their lines have a finding
    prover: "Prover | None" = None  # None if no protocol could be inferred

    @property
    def protocol(self) -> Protocol | None:
        return self.prover.protocol if self.prover else None

    @property
    def notes(self) -> list[str]:
        return list(self.protocol.notes) if self.protocol else []

    @property
    def assumptions(self) -> list[str]:
        return [*self.protocol.symbols.defaults, *sorted(self.protocol.assumptions)] if self.protocol else []

    @property
    def proved(self) -> bool:
        return not (self.alarms or self.undecided)


def analyse(kernel: Kernel, launch: Launch, rules: Rules, solver: Solver, most_alarms: int = MAX_ALARMS) -> Analysis:
    """Raises ContradictionError if the launch's and the kernel's assumptions leave nothing to check."""
    infer_it = partial(infer_protocol, kernel, launch, rules, solver.deadline)
    analysis = _analysis(kernel, infer_it, rules, solver, most_alarms, thorough=True)
    if any(isinstance(problem, MatchByNumberError) for problem in analysis.undecided):
        return analyse(with_barriers_by_number(kernel), launch, rules, solver, most_alarms)
    return analysis


def analyse_under(
    conditions: list[Expression], protocol: Protocol, rules: Rules, solver: Solver, thorough: bool
) -> Analysis:
    """Analyses a kernel again, with more assumed. Unless `thorough`, hard pairs are left undecided."""
    kernel, launch = protocol.symbols.kernel, protocol.symbols.launch
    launch = replace(launch, assumptions=(*launch.assumptions, *conditions))

    def infer_it() -> Protocol:
        return with_more_assumed(protocol, launch) or infer_protocol(kernel, launch, rules, solver.deadline)

    return _analysis(kernel, infer_it, rules, solver, _ALARMS_UNDER_CONDITIONS, thorough)


def _analysis(
    kernel: Kernel, infer_it: Callable[[], Protocol], rules: Rules, solver: Solver, most_alarms: int, thorough: bool
) -> Analysis:
    analysis = Analysis()
    try:
        Prover(infer_it(), rules, solver).run(analysis, most_alarms, thorough)
    except UndecidedError as problem:
        analysis.undecided.append(problem)
    except RecursionError:
        analysis.undecided.append(UndecidedError("an expression is nested too deeply", kernel.location))
    except OutOfTimeError:
        analysis.undecided.append(
            UndecidedError("the static engine ran out of time; try a larger --timeout", kernel.location)
        )
    return analysis


class Prover:
    """One protocol, with all that is derived from it. Its checks share facts, ordering and the solver's answers."""

    def __init__(self, protocol: Protocol, rules: Rules, solver: Solver) -> None:
        solver.strides |= protocol.strides
        self.protocol = protocol
        self.questions = Questions(protocol, solver, fact_sources)
        self.order = HappensBefore(self.questions, rules)
        self.races = RaceCheck(self.questions, self.order, rules)

    def run(self, analysis: Analysis, most_alarms: int, thorough: bool) -> None:
        analysis.prover = self
        require_consistency(self.questions)
        if unmodelled := self.reachable_unmodelled():
            analysis.unmodelled = True
            raise UndecidedError(unmodelled.reason, unmodelled.location)
        checks = [
            PipelineCheck(self.questions, self.order),
            ForbiddenBarrierCheck(self.questions, self.order),
            DivergenceCheck(self.questions, self.order),
            self.races,
        ]
        _Search(self.questions, analysis, thorough).run(checks, most_alarms)
        if analysis.proved:
            require_a_covered_launch(self.questions)

    def reachable_unmodelled(self) -> ins.Unmodelled | None:
        thread = Pair(self.protocol.symbols, Scope.THREAD)
        for event in self.protocol.markers(ins.Unmodelled):
            assert isinstance(event.instruction, ins.Unmodelled)
            if not self.questions.never(thread, event.reached):
                return event.instruction
        return None


class _Search:
    """Decides the violations of some checks, and stops early once more findings are not worth their cost."""

    def __init__(self, questions: Questions, analysis: Analysis, thorough: bool) -> None:
        self._questions = questions
        self._analysis = analysis
        self._thorough = thorough
        self._hard: list[tuple[Check, Violation]] = []
        self._settled: set[FindingKey] = set()

    def run(self, checks: list[Check], most_alarms: int) -> None:
        analysis, solver, limit = self._analysis, self._questions.solver, sys.maxsize
        # Hard ones wait until the end, so that they do not use up the time in which an easy one shows a fault.
        for (check, violation), effort in chain(
            zip(self._violations(checks), repeat(Effort.WITNESS)), zip(self._hard, repeat(Effort.ALL))
        ):
            if violation.key in self._settled:
                analysis.passed_over.append(violation)
            elif effort is Effort.ALL and analysis.alarms:
                analysis.stopped_early = True
            else:
                self._decide(check, violation, effort)
            if time.monotonic() > solver.deadline:
                raise OutOfTimeError
            if alarms := analysis.alarms:
                limit = min(limit, solver.work + (_WORK_AFTER_A_RACE if alarms[-1].exact else _WORK_AFTER_AN_ALARM))
            if (first := (alarms or analysis.suspicions)[:1]) and self._is_about_a_tensor(first[0].violation):
                limit = 0
            if len(alarms) >= most_alarms or solver.work > limit or len(analysis.undecided) >= _MAX_UNDECIDED:
                analysis.stopped_early = True
                return

    def _is_about_a_tensor(self, violation: Violation) -> bool:
        """With open strides every access of the array races, and one finding says that well enough."""
        touch, protocol = violation.events[0], self._questions.protocol
        layout = (
            likely_layout(protocol, touch) if violation.kind == "race" and isinstance(touch, MemoryAccess) else None
        )
        return layout is not None and len(layout.bounds) > 1 and layout not in protocol.symbols.launch.assumptions

    def _violations(self, checks: list[Check]) -> Iterator[tuple[Check, Violation]]:
        for check in checks:
            alarms = self._analysis.alarms if check.presumes_earlier_checks else []
            if any(alarm.exact for alarm in alarms):
                continue
            in_doubt = check.presumes_earlier_checks and bool(alarms or self._hard)
            for each in check.violations():
                if isinstance(each, UndecidedError):
                    self._analysis.undecided.append(each)
                else:
                    yield check, each.weakened(Inexactness.AFTER_OTHER_FAULT) if in_doubt else each

    def _decide(self, check: Check, violation: Violation, effort: Effort) -> None:
        violation, answer, formula = check.decide(violation, effort)
        if answer is UNKNOWN and self._is_about_a_tensor(violation):
            violation, answer, formula = self._questions.with_plainer_launch(Decision(violation, answer, formula))
        if answer is UNSAT:
            return
        if answer.model:
            self._analysis.alarms.append(Alarm(violation, formula, self._questions, answer.model))
        elif self._thorough and effort < Effort.ALL and not self._is_about_a_tensor(violation):
            self._hard.append((check, violation))
            return
        else:
            reason = f"the solver could not decide whether {check.undecided(violation)}"
            self._analysis.suspicions.append(Suspicion(violation, formula, self._questions))
            self._analysis.undecided.append(UndecidedError(reason, violation.events[0].instruction.location))
        self._settled.add(violation.key)
