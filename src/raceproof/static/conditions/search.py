"""Looks for the conditions, alarm by alarm, and confirms them by a whole new analysis.

It first assumes all that usual launches meet. A race that survives that is a real one, and costs few questions.
Otherwise it takes away what is not needed, and weakens the rest.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from raceproof.core.expression import ArrayFact, Expression, Name, walk
from raceproof.ir.launch import Rules
from raceproof.smt.booleans import all_of
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.solving.query import UNSAT
from raceproof.smt.solving.solver import Effort, Solver
from raceproof.smt.terms import Term
from raceproof.static.alarms import Alarm, Suspicion
from raceproof.static.analysis import Analysis, analyse_under
from raceproof.static.assumptions import Assumptions
from raceproof.static.conditions.candidates import LEAST_ARGUMENT, Candidates
from raceproof.static.conditions.examples import breaks, picks_among_listed_values
from raceproof.static.conditions.ladders import Ladder, bounds_for_multiples, joined
from raceproof.static.conditions.meaning import Meaning
from raceproof.static.consistency import ContradictionError
from raceproof.static.premises import bounds, broken_by_every_launch
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.questions import Questions
from raceproof.static.strided import likely_layout, may_hold

MAX_CONDITIONS = 8
_MAX_QUESTIONS = 200
_QUESTIONS_AFTER_SUCCESS = 90  # a hard first alarm must leave some for the next
_WORK_FOR_A_PLAINER_ONE = 25_000
_COST_OF_NO_ANSWER = 20
_COST_OF_NO_PROOF = 6
_MAX_EXCUSES = 5
_MAX_RIVALS = 4  # single conditions that are tried once several are known to suffice


Conditional = tuple[list[Expression], Analysis]  # the conditions, and the analysis that proves the kernel under them


def find_conditions(analysis: Analysis, rules: Rules, solver: Solver) -> Conditional | None:
    """Raises OutOfTimeError."""
    layouts = _layouts(analysis)
    with_layouts = _searched(analysis, rules, solver, _ConditionSearch(layouts)) if layouts else None
    if with_layouts is None:
        return _searched(analysis, rules, solver, _ConditionSearch([]))
    if any(each.bounds[1:] for each in layouts):
        return with_layouts
    # For a single stride there is often a plainer way to say it, such as `pitch >= width`.
    with suppress(OutOfTimeError):
        return (
            _searched(analysis, rules, solver, _ConditionSearch([], solver.work + _WORK_FOR_A_PLAINER_ONE))
            or with_layouts
        )
    return with_layouts


def _layouts(analysis: Analysis) -> list[ArrayFact]:
    """That the strided arrays of the alarms do not overlap themselves."""
    alarms: Sequence[Suspicion] = analysis.alarms or analysis.suspicions
    alarms = alarms if all(alarm.violation.kind == "race" for alarm in alarms) else []
    touches = {
        touch.allocation: (alarm.questions, touch)
        for alarm in reversed(alarms)
        if isinstance(touch := alarm.violation.events[0], MemoryAccess)
    }
    return [
        layout
        for questions, touch in reversed(touches.values())
        if (layout := likely_layout(questions.protocol, touch)) and may_hold(layout, questions)
    ]


def _searched(analysis: Analysis, rules: Rules, solver: Solver, search: "_ConditionSearch") -> Conditional | None:
    given, protocol = analysis, analysis.protocol

    def under(conditions: list[Expression], thorough: bool) -> Analysis:
        assert protocol
        return analyse_under(conditions, protocol, rules, solver, thorough)

    try:
        analysis = under(search.conditions, thorough=False) if search.conditions else analysis
        while not analysis.proved:
            # A condition needs a finding that shows why, but later ones may just make the proof easier.
            before = list(search.conditions)
            suspicions: Sequence[Suspicion] = analysis.alarms or (analysis.suspicions if before else [])
            layouts = [each for each in _layouts(analysis) if before and each not in before and each.bounds[1:]]
            if layouts:  # of a further tensor
                search.take_as_given(layouts)
                analysis = under(search.conditions, thorough=False)
            elif (
                suspicions
                and all(suspicion.violation.kind == "race" for suspicion in suspicions)
                and search.excuse(suspicions)
            ):
                analysis = under(search.conditions, thorough=False)
            elif before and analysis.suspicions and not analysis.alarms and (analysis := under(before, True)).proved:
                search.conditions = before
            else:
                return None
    except ContradictionError:
        return None
    with suppress(OutOfTimeError, ContradictionError):
        for plainer in search.merge_into_bounds(partial(under, thorough=False)):
            analysis = plainer
    assert given.prover and analysis.prover
    if _leaves_an_array(analysis.prover.questions) and not _leaves_an_array(given.prover.questions):
        return None
    return joined(search.conditions), analysis


def _leaves_an_array(questions: Questions) -> bool:
    """Accesses outside their arrays count for nothing, so a condition must not work by moving them there."""
    return broken_by_every_launch(questions, list(bounds(questions.protocol))) is not None


class _ConditionSearch:
    def __init__(self, given: Sequence[Expression], work_limit: int = sys.maxsize) -> None:
        self.conditions: list[Expression] = []
        self.questions_left = _MAX_QUESTIONS
        self.work_limit = work_limit
        self.cases: list[_Case] = []
        self._dropped: set[Expression] = set()
        self.take_as_given(given)

    def take_as_given(self, conditions: Sequence[Expression]) -> None:
        """No alarm that is seen from here on shows why these are needed, so they are never dropped."""
        self.conditions += conditions
        self._dropped.update(conditions)

    def excuse(self, suspicions: Sequence[Suspicion]) -> bool:
        """Adds conditions that rule these alarms out."""
        before, self.questions_left = list(self.conditions), _MAX_QUESTIONS
        for suspicion in suspicions:
            self.cases.append(case := _Case(suspicion, self))
            if self.conditions == before or not case.is_excluded_by(self.conditions):
                found = case.conditions()
                if not found:
                    return False
                self.conditions += found
                self.questions_left = max(self.questions_left, _QUESTIONS_AFTER_SUCCESS)
                self._drop_needless(len(self.conditions) - len(found))
        return (
            len(self.conditions) <= MAX_CONDITIONS and self.conditions != before and self.keeps_meaning(self.conditions)
        )

    def merge_into_bounds(self, analysed: Callable[[list[Expression]], Analysis]) -> Iterator[Analysis]:
        """Where `s % 256 == 0` and `s >= 77` give a proof, `s >= 256` may too. Yields each proof under plainer ones.

        It comes last, since a bound that is not enough leaves far harder questions than the multiple does.
        """
        for subject, ladder in bounds_for_multiples(joined(self.conditions)):
            others = [
                each
                for each in self.conditions
                if isinstance(each, ArrayFact) or {p for p in walk(each) if isinstance(p, Name)} != {subject}
            ]
            if self._excludes_all([*others, ladder.strongest]):
                for bound in dict.fromkeys([ladder.strongest, _weakest(ladder, others, self._excludes_all)]):
                    if not (proof := analysed([*others, bound])).proved:
                        break
                    self.conditions = [*others, bound]
                    yield proof

    def _excludes_all(self, conditions: list[Expression]) -> bool:
        return all(case.is_excluded_by(conditions) for case in self.cases)

    def _drop_needless(self, older: int) -> None:
        for condition in self.conditions[:older]:
            rest = [other for other in self.conditions if other is not condition]
            # One that comes back stays.
            if condition not in self._dropped and self._excludes_all(rest):
                self.conditions = rest
                self._dropped.add(condition)

    def keeps_meaning(self, conditions: list[Expression]) -> bool:
        return all(case.meaning.survives(conditions) for case in reversed(self.cases))


def _strongest(ladders: list[Ladder]) -> list[Expression]:
    return [ladder.strongest for ladder in ladders]


def _needed(kept: list[Ladder], rest: list[Ladder], suffice: Callable[[list[Expression]], bool]) -> list[Ladder]:
    """The earliest of `rest` that suffice with `kept`, found by halving (Junker's QuickXplain)."""
    if kept and suffice(_strongest(kept)):
        return []
    if len(rest) < 2:
        return rest
    early, late = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    of_late = _needed(kept + early, late, suffice)
    return _needed(kept + of_late, early, suffice) + of_late


class _Case:
    """One alarm, and what rules it out."""

    def __init__(self, suspicion: Suspicion, search: _ConditionSearch) -> None:
        self._suspicion = suspicion
        self._search = search
        self._launch = suspicion.questions.protocol.symbols.launch
        self._candidates = Candidates(suspicion)
        self._models = [suspicion.model] if isinstance(suspicion, Alarm) else []
        self._terms: dict[Expression, Term] = {}
        self._enough: list[set[Expression]] = []
        self.meaning = Meaning(suspicion, list(self._candidates.ignored_axes()))

    def _term(self, condition: Expression) -> Term:
        if condition not in self._terms:
            assumptions = Assumptions(self._suspicion.questions.protocol.symbols, [condition])
            self._terms[condition] = all_of(assumptions.condition, assumptions.about_elements(self._suspicion.formula))
        return self._terms[condition]

    def _is_known_to_pass(self, conditions: list[Expression]) -> bool:
        terms = list(map(self._term, reversed(conditions)))
        return any(all(map(model.value, terms)) for model in self._models)

    def is_excluded_by(self, conditions: list[Expression]) -> bool:
        if any(enough.issubset(conditions) for enough in self._enough):
            return True
        if self._is_known_to_pass(conditions) or self._search.questions_left <= 0:
            return False
        if self._suspicion.questions.solver.work > self._search.work_limit:
            raise OutOfTimeError
        formula = all_of(self._suspicion.formula, *map(self._term, conditions))
        # Where the solver found no model before, it is only asked for proofs.
        answer = self._suspicion.questions.solver.decide(formula, Effort.WITNESS if self._models else Effort.GLANCE)
        cost = _COST_OF_NO_ANSWER if self._models else _COST_OF_NO_PROOF
        self._search.questions_left -= 1 if answer.model or answer is UNSAT else cost
        self._models += [answer.model] if answer.model else []
        self._enough += [set(conditions)] * (answer is UNSAT)
        return answer is UNSAT

    def _suffices(self, more: list[Expression]) -> bool:
        return self.is_excluded_by([*self._search.conditions, *more])

    def conditions(self) -> list[Expression] | None:
        if found := next(self._reaches(), None):
            return found
        ladders = list(filter(self._may_be_added, self._candidates))
        examples = self._launch.examples
        met = [each for each in ladders if not any(breaks(example, each.at(each.rungs[0])) for example in examples)]
        # One that an example breaks helps only if that example is then found clean by itself.
        return (self._among(met) if len(met) < len(ladders) else None) or self._among(ladders)

    def _may_be_added(self, ladder: Ladder) -> bool:
        condition = ladder.strongest
        return condition not in self._search.conditions and not picks_among_listed_values(condition, self._launch)

    def _reaches(self) -> Iterator[list[Expression]]:
        """Small limits, such as `radius <= 16`. The general search finds those that may be larger."""
        for *sign, limit in self._candidates.reaches():
            if picks_among_listed_values(limit.strongest, self._launch):
                continue
            signs = _strongest(sign)
            may_be_larger = limit.rungs[0] == LEAST_ARGUMENT
            if self._suffices([*signs, limit.strongest]) and not (
                may_be_larger and self._suffices([*signs, limit.at(LEAST_ARGUMENT)])
            ):
                found = self._weakened([*_needed([limit], sign, self._suffices), limit])
                if self._search.keeps_meaning([*self._search.conditions, *found]):
                    yield found

    def _among(self, ladders: list[Ladder]) -> list[Expression] | None:
        for _ in range(_MAX_EXCUSES):
            chosen = next(self._choices(ladders), None)
            if not chosen or len(chosen) > MAX_CONDITIONS:
                break
            found = self._weakened(chosen)
            if self._search.keeps_meaning([*self._search.conditions, *found]):
                return found
            blamed = (each for each, one in zip(chosen, found, strict=True) if not self.meaning.survives([one]))
            ladders.remove(next(blamed, chosen[-1]) if chosen[1:] else chosen[0])
        return None

    def _choices(self, ladders: list[Ladder]) -> Iterator[list[Ladder]]:
        """Sets that rule the alarm out at their strongest, and have nothing to spare."""
        usual = self._allowed([ladder for ladder in ladders if ladder.use == "usual"])
        for extra in [None, *(ladder for ladder in ladders if ladder.use == "extra")]:
            tried = [each for each in usual if not (extra and extra.raises and extra.raises == each.limits)]
            tried = [each for each in ladders if each is extra or each in tried]
            hopeful = tried and not self._is_known_to_pass([*self._search.conditions, *_strongest(tried)])
            if hopeful and not self._breaks_launch(_strongest(tried)) and self._suffices(_strongest(tried)):
                needed = _needed([], tried, self._suffices)
                yield from self._alone(ladders if needed[1:] else ladders[: ladders.index(needed[0])], _MAX_RIVALS)
                yield needed
        yield from self._alone(ladders, len(ladders))

    def _alone(self, ladders: list[Ladder], most: int) -> Iterator[list[Ladder]]:
        hopeful = (each for each in ladders if not self._is_known_to_pass([*self._search.conditions, each.strongest]))
        return ([ladder] for ladder in islice(hopeful, most) if self._suffices([ladder.strongest]))

    def _breaks_launch(self, more: list[Expression]) -> bool:
        questions, conditions = self._suspicion.questions, [*self._search.conditions, *more]
        scalars = [self._term(each) for each in conditions if not isinstance(each, ArrayFact)]
        return questions.solver.refutes(all_of(questions.launch, *scalars), Effort.GLANCE)

    def _allowed(self, ladders: list[Ladder]) -> list[Ladder]:
        """As many of them as the launch allows together."""
        while ladders and self._breaks_launch(_strongest(ladders)):
            ladders.remove(_needed([], ladders, self._breaks_launch)[-1])
        return ladders

    def _weakened(self, ladders: list[Ladder]) -> list[Expression]:
        found = _strongest(ladders)
        for position, ladder in enumerate(ladders):
            found[position] = _weakest(ladder, found[:position] + found[position + 1 :], self._suffices)
        return found


def _weakest(ladder: Ladder, others: list[Expression], suffice: Callable[[list[Expression]], bool]) -> Expression:
    rungs = ladder.rungs
    bad, good, just_fell = -1, len(rungs) - 1, False
    while good - bad > 1:
        # Limits are mostly round numbers, so those go first, each followed by its neighbour.
        guess = good - 1 if just_fell else _roundest(rungs, bad + 1, good)
        if suffice([*others, ladder.at(rungs[guess])]):
            good, just_fell = guess, not just_fell
        else:
            bad, just_fell = guess, False
    return ladder.at(rungs[good])


def _roundest(rungs: Sequence[int], start: int, end: int) -> int:
    """The position, from `start` and before `end`, of a middling power of two, or else of the middle."""
    between = rungs[start:end]
    powers = [1 << exponent for exponent in range(64) if 1 << exponent in between]
    return start + between.index(powers[len(powers) // 2]) if powers else (start + end) // 2
