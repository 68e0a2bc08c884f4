"""Settles obligations one by one: by a quick proof, by the solver, under a condition, or as an alarm."""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from raceproof.core.errors import UndecidedError
from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, equal, negate
from raceproof.smt.rewriting import Model, Substitution
from raceproof.smt.solving.cases import propagated
from raceproof.smt.solving.query import UNKNOWN, UNSAT, Answer
from raceproof.smt.solving.solver import Effort
from raceproof.smt.terms import FALSE, TRUE, Term, constant
from raceproof.static.alarms import Alarm
from raceproof.static.memory.enumeration import Enumerator
from raceproof.static.memory.excuses import Excuses
from raceproof.static.memory.inequalities import NO_NEEDS, Needs
from raceproof.static.memory.obligations import Obligation, Remedy
from raceproof.static.memory.reasoning import Leniency, Reasoner
from raceproof.static.memory.stipulations import Stipulations, element_needs, is_sayable
from raceproof.static.pairs import Pair
from raceproof.static.questions import Decision, Questions
from raceproof.static.violations import Violation

_MAX_TRIED_REMEDIES = 14
_MAX_REMEDIES = 40
_WORK_FOR_A_REMEDY = 12_000


class MemoryAlarm(NamedTuple):
    obligation: Obligation
    alarm: Alarm


@dataclass
class MemoryAnalysis:
    """With no alarms and nothing undecided, the kernel is safe under the conditions."""

    conditions: Stipulations = field(default_factory=Stipulations)
    alarms: list[MemoryAlarm] = field(default_factory=list)
    excused: list[MemoryAlarm] = field(default_factory=list)  # these show why a condition is needed
    undecided: list[UndecidedError] = field(default_factory=list)
    assumptions: dict[str, None] = field(default_factory=dict)
    open_arrays: list[str] = field(default_factory=list)  # those whose length is left to a condition
    unwritten_inputs: list[MemoryAlarm] = field(default_factory=list)
    needs_a_run: bool = False  # what is undecided is no sign of a fault
    bounds_proved: bool = False  # every access was looked at, and found inside its array under the conditions

    @property
    def proved(self) -> bool:
        return not (self.alarms or self.undecided)


class ObligationSearch:
    def __init__(self, questions: Questions, analysis: MemoryAnalysis, placed: dict[Term, Term]) -> None:
        self.questions = questions
        self.analysis = analysis
        self.reasoner = Reasoner(questions, Enumerator(), placed)
        self._placed = placed
        self._conditions = analysis.conditions
        self._excuses = Excuses(questions)
        self._pair = Pair(questions.protocol.symbols, Scope.THREAD)
        self._reported: set[object] = set()

    def quickly(self, obligation: Obligation, reasoner: Reasoner, least: Leniency = Leniency.NONE) -> Needs | None:
        proofs = (obligation.shown(reasoner, leniency) for leniency in Leniency if leniency >= least)
        return next((needs for needs in proofs if needs is not None), None)

    def accept(self, needs: Needs) -> bool:
        """Takes on the conditions, unless they are known to hold or a launch in the source breaks them."""
        solver, before = self.questions.solver, self._conditions.condition
        tests = self._conditions.new_tests(needs)
        if not all(map(is_sayable, tests)) or any(self._excuses.breaking_launch(before, each) for each in tests):
            return False
        launch = self.questions.launch
        given = {
            each
            for each in tests
            if each.variables <= launch.variables and solver.refutes(all_of(launch, negate(each)), Effort.GLANCE)
        }
        self._conditions.add(needs - given)
        return True

    def decide(self, obligation: Obligation, effort: Effort, more: Term = TRUE) -> Decision:
        """Only the last of its breaches is searched for a model."""
        assumed = all_of(self._conditions.condition, more, *map(equal, self._placed, self._placed.values()))
        breaches = obligation.breaches()
        for breach in breaches if more is TRUE else list(breaches)[-1:]:
            condition = all_of(breach, assumed)
            violation = Violation(obligation.kind, self._pair, (obligation.event,), condition, TRUE, obligation.inexact)
            if self._is_impossible(violation):
                return Decision(violation, UNSAT, FALSE)
        if (narrower := all_of(condition, obligation.harm)) is not condition:
            violation = replace(violation, condition=narrower)
            if found := self._in_smallest_block(violation, assumed):
                return found
            if self._is_impossible(violation):
                return Decision(violation, UNSAT, FALSE)
        if effort <= Effort.PROOF and more is not TRUE:
            return Decision(violation, UNKNOWN, TRUE)
        return self.questions.decide(violation, effort)

    def _is_impossible(self, violation: Violation) -> bool:
        return self.questions.is_impossible(self._pair, self.questions.core(violation))

    def _in_smallest_block(self, violation: Violation, assumed: Term) -> Decision | None:
        """Too few threads are the usual cause of an unwritten value, and a model is far cheaper at a known size."""
        sizes = [each for each in self.questions.protocol.symbols.block_size if each.op == "variable"]
        allowed = all_of(self.questions.launch, assumed)
        blocks = ({size: constant(1 if size is not sizes[0] else 1 << shift) for size in sizes} for shift in range(11))
        block = next((each for each in blocks if Substitution(each)(allowed) is not FALSE), None)
        if not block:
            return None
        core = all_of(self.questions.core(violation), *map(equal, block, block.values()))
        formula = self.questions.complete(self._pair, core, violation.events)
        inside = propagated(Substitution(block)(formula))
        model = self.questions.solver.decide(inside, Effort.PROOF).model
        model = model and model.outside(block)
        is_real = model and model.value(formula)
        return Decision(violation, Answer("sat", model), propagated(formula)) if is_real else None

    def settle(self, obligation: Obligation) -> None:
        location = obligation.event.instruction.location
        key = (obligation.kind, location.file, location.line)
        if key in self._reported:
            return
        needs = self.quickly(obligation, self.reasoner)
        is_quiet = needs is not None and not element_needs(needs)
        # The solver might do without the conditions, which matters only while there are none.
        if needs is not None and (not needs or (is_quiet and self._conditions)) and self.accept(needs):
            return
        if obligation.is_beyond_the_rules and self.decide(obligation, Effort.GLANCE).answer is not UNSAT:
            self.analysis.needs_a_run = True
            raise UndecidedError(f"no static rule shows that {obligation.claim()}", location)
        decision = self.decide(obligation, Effort.WITNESS)
        if decision.answer is UNSAT or (needs is not None and is_quiet and self.accept(needs)):
            return
        remedy = Remedy((), (), needs) if needs is not None and self.accept(needs) else None
        remedy = remedy or self._remedy(obligation, decision.answer.model)
        if not remedy and not decision.answer.model:
            decision = self.decide(obligation, Effort.ALL)
        if decision.answer is UNSAT:
            return
        model = decision.answer.model
        alarm = model and MemoryAlarm(obligation, Alarm(decision.violation, decision.formula, self.questions, model))
        if remedy:
            self.analysis.excused += [alarm] if alarm and not remedy.is_quiet else []
            return
        self._reported.add(key)
        if alarm:
            self.analysis.alarms.append(alarm)
        else:
            reason = f"the solver could not decide whether {obligation.claim()}"
            self.analysis.undecided.append(UndecidedError(reason, location))

    def is_remedied(self, obligation: Obligation) -> bool:
        """For a claim whose breach would be no finding, such as that an index into an open array is not negative."""
        return self._remedy(obligation, self.decide(obligation, Effort.WITNESS).answer.model) is not None

    def _remedy(self, obligation: Obligation, model: Model | None) -> Remedy | None:
        """Takes on the first that gives a proof and is no excuse."""
        hopeful = (
            each
            for each in islice(obligation.remedies(self.reasoner), _MAX_REMEDIES)
            if each.statements
            or each.is_probe
            or (FALSE not in each.tests and not (model and model.value(all_of(*each.tests))))
        )
        most_work = self.questions.solver.work + _WORK_FOR_A_REMEDY
        for remedy in islice(hopeful, _MAX_TRIED_REMEDIES):
            if self.questions.solver.work > most_work:
                break
            found = remedy if remedy.statements else self._confirmed(obligation, remedy, model)
            if remedy.is_probe:
                if found is None:
                    break
                continue
            tests, before = all_of(*found.tests) if found else TRUE, self._conditions.condition
            if found is None or (tests is not TRUE and self._is_refused(obligation, before, tests)):
                continue
            if self.accept(found.needs):
                self._conditions.statements.update(dict.fromkeys(found.statements))
                self._conditions.tests.update(dict.fromkeys(found.tests, bool(found.statements)))
                self.reasoner = self._assuming(tests)
                return found
        return None

    def _is_refused(self, obligation: Obligation, before: Term, tests: Term) -> bool:
        return bool(self._excuses.breaking_launch(before, tests)) or self._excuses.is_excuse(obligation, before, tests)

    def _assuming(self, tests: Term) -> Reasoner:
        reasoner = self.reasoner
        return (
            Reasoner(self.questions, reasoner.enumerator, self._placed, all_of(reasoner.more, tests))
            if tests is not TRUE
            else reasoner
        )

    def _confirmed(self, obligation: Obligation, remedy: Remedy, model: Model | None) -> Remedy | None:
        """The remedy without the tests that it does not need, if it suffices."""
        before = self._conditions.condition
        tests = [each for each in dict.fromkeys(remedy.tests) if each is not TRUE and is_sayable(each)]
        tests = [each for each in tests if not self._excuses.hides_tail(obligation, each)]
        tests = [each for each in tests if not self._excuses.breaking_launch(before, each)]
        if model and model.value(all_of(*tests)):
            return None
        if not tests or self.questions.solver.refutes(all_of(self.questions.launch, before, *tests)):
            return remedy if remedy.is_probe and tests else None
        needs = self._proof(obligation, tests)
        if needs is None:
            return None
        for test in list(tests) if len(tests) > 1 and not remedy.is_probe else ():
            fewer = [each for each in tests if each is not test]
            if fewer and (other := self._proof(obligation, fewer)) is not None:
                tests, needs = fewer, other
        return remedy._replace(tests=tuple(tests), needs=needs)

    def _proof(self, obligation: Obligation, tests: list[Term]) -> Needs | None:
        needs = self.quickly(obligation, self._assuming(all_of(*tests)))
        if needs is None and self.decide(obligation, Effort.PROOF, all_of(*tests)).answer is UNSAT:
            return NO_NEEDS
        return needs
