"""Puts questions about one or two threads to the solver.

This is the one place where facts enter a query: the launch's limits, the user's assumptions, the kernel's assertions,
the definitions of functions, and what `static.facts` knows. A proof is an unsatisfiable query, so a fact that is too
strong becomes a false proof. `--audit` evaluates them all on real runs.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from raceproof.smt.booleans import all_of, at_most, conjuncts, equal, implies
from raceproof.smt.rewriting import Substitution, approximations, at, definitions
from raceproof.smt.solving.cases import has_open_stride
from raceproof.smt.solving.query import UNKNOWN, UNSAT, Answer
from raceproof.smt.solving.solver import Effort, Solver
from raceproof.smt.terms import (
    FALSE,
    TRUE,
    Symbol,
    Term,
    combine,
    constant_part,
    monomials,
    subterms,
    variable,
)
from raceproof.static.assumptions import Assumptions
from raceproof.static.pairs import Pair
from raceproof.static.protocol.assertions import may_be_cut_off, reads_changing_memory, statement
from raceproof.static.protocol.events import Event, Fact, MemoryAccess, Protocol, Repeat
from raceproof.static.protocol.symbols import mentions_twin
from raceproof.static.violations import Inexactness, Violation

_MAX_EXACT_SIZE = 1200
_MAX_EXTRA_SIZE = 200
_MAX_TEST_SIZE = 100


class FactSource(ABC):
    """Knowledge about values that the protocol leaves open."""

    @abstractmethod
    def about(self, formula: Term) -> Term:
        """What holds in every run of the values that the formula mentions, for all values of its variables.

        The formula may speak of executions that do not happen, so each fact must be guarded by `ThreadPoint.reached`.
        """


class Decision(NamedTuple):
    """`formula` is what a model satisfies, and `violation` records all that was left out of it."""

    violation: Violation
    answer: Answer
    formula: Term


class Questions:
    def __init__(
        self, protocol: Protocol, solver: Solver, fact_sources: Callable[["Questions"], Sequence[FactSource]]
    ) -> None:
        """The sources ask questions of their own, so they are made from this object."""
        self.protocol = protocol
        self.assumptions = assumptions = Assumptions(protocol.symbols, protocol.symbols.launch.assumed())
        self.solver = solver
        self._definitions: dict[Term, Term] = {}
        self._slots: dict[tuple[int, int, int, int], Term] = {}
        stated = [fact for fact in protocol.facts if not fact.implicit]
        # These are sure to hold only once they have run.
        self._late = [fact for fact in stated if reads_changing_memory(fact) or may_be_cut_off(fact, protocol)]
        self._always = all_of(*(statement(fact) for fact in stated if fact not in self._late))
        self._implicit = [fact for fact in protocol.facts if fact.implicit]
        self._divisors = [fact for fact in protocol.facts if fact.of_divisor]
        self._loops = {each: each.invariant for each in protocol.events if isinstance(each, Repeat) and each.invariant}
        self.launch = all_of(
            *protocol.symbols.facts, assumptions.condition, *self._at_the_corners(stated), *self._enough_values()
        )
        self._fact_sources = fact_sources(self)

    def _at_the_corners(self, stated: list[Fact]) -> list[Term]:
        """The kernel's assertions for its first and last threads, which bounds the sizes that a witness may use."""
        corners = self.protocol.symbols.first_and_last_thread()
        statements = [_in_rounds_that_run(fact) for fact in stated if fact not in self._late]
        return [corner(each) for each in statements if not mentions_twin(each) for corner in corners]

    def _enough_values(self) -> list[Term]:
        """Where every thread reads its own element, distinct elements need as many values as there are threads."""
        symbols = self.protocol.symbols
        return [
            at_most(symbols.block_size[0], room)
            for array, room in self.assumptions.room_for_distinct()
            for touch in self.protocol.accesses
            if touch.allocation is array and touch.reached is TRUE and _steps_by_elements(touch, symbols.thread[0])
        ]

    def facts_about(self, formula: Term) -> Term:
        """All that the engine itself has concluded about the formula's functions. The audit checks this."""
        if formula not in self._definitions:
            self._definitions[formula] = definitions(formula)
        facts = self._definitions[formula]
        for source in self._fact_sources:
            facts = all_of(facts, source.about(all_of(formula, facts)))
        return facts

    def _closed(self, formula: Term) -> Term:
        if not formula.has_applications:
            return formula
        formula = all_of(formula, self.facts_about(formula))
        return all_of(formula, self.assumptions.about_elements(formula))

    def essential(self, pair: Pair, core: Term) -> Term:
        """Enough for most proofs."""
        if core is FALSE:
            return FALSE
        return self._closed(all_of(core, self.assumptions.condition, pair.both(self._always)))

    def complete(self, pair: Pair, core: Term, events: tuple[Event, ...]) -> Term:
        """Enough for a model to be a legal launch."""
        passed = _passed(self._late + self._implicit, pair, core, events)
        passed = all_of(passed, *self._invariants(pair, core, events))
        return self._closed(all_of(core, self.launch, pair.both(self._always), passed))

    def _invariants(self, pair: Pair, core: Term, events: tuple[Event, ...]) -> Iterator[Term]:
        """Of the loops that the two threads are in, or have left on their way, if the core has their values."""
        unknowns = set(approximations(core)) if self._loops else set()
        for side, event in zip((pair.first, pair.second), events, strict=False):
            for loop, invariant in self._loops.items():
                if _comes_before(loop, event) and not unknowns.isdisjoint(invariant.unknowns):
                    if loop in event.loops:
                        yield side(invariant.condition)
                    else:
                        yield side(implies(loop.reached, at(invariant.condition, loop.counter, loop.last_round)))

    def is_impossible(self, pair: Pair, core: Term, effort: Effort = Effort.PROOF) -> bool:
        """A quick attempt."""
        shares = core.has_applications and not any(term.op == "2**" for term in subterms(core))
        if shares and self.solver.refutes(self.essential(pair, self._without_data(core)), Effort.GLANCE):
            return True
        return self.solver.refutes(self.essential(pair, core), effort)

    def core(self, violation: Violation, extra: Term = TRUE) -> Term:
        core = all_of(violation.reached, violation.condition, violation.unordered, extra)
        return all_of(core, _passed(self._divisors, violation.pair, core, violation.events))

    def never(self, pair: Pair, *conditions: Term) -> bool:
        return self.is_impossible(pair, all_of(pair.exists, *conditions))

    def _without_data(self, core: Term) -> Term:
        """A weaker formula that many pairs share: equations keep only the bounds of their data, other tests go."""
        slots: dict[Term, Term] = {}

        def bounded(part: Term) -> Term:
            key = (len(slots), part.low, part.high, part.stride)
            self._slots.setdefault(key, variable(Symbol("data", "auxiliary", *key[1:])))
            return slots.setdefault(part, self._slots[key])

        kept = [part for part in conjuncts(core) if not part.has_applications]
        for part in conjuncts(core):
            if part.has_applications and part.op == "==0":
                summands = [
                    (bounded(each) if each.has_applications else each, scale) for each, scale in monomials(part.args[0])
                ]
                kept.append(equal(combine(summands, constant_part(part.args[0])), 0))
        return all_of(*kept)

    def with_plainer_launch(self, undecided: Decision) -> Decision:
        """Asks again without the launch's nonlinear relations, so a model may be a launch that cannot happen."""
        hard = {part for part in conjuncts(self.assumptions.condition) if any(map(has_open_stride, subterms(part)))}
        formula = all_of(*(part for part in conjuncts(undecided.formula) if part not in hard))
        violation = undecided.violation.weakened(Inexactness.LAUNCH_SIMPLIFIED)
        return Decision(violation, self.solver.decide(formula, Effort.WITNESS), formula)

    def decide(self, violation: Violation, effort: Effort, extra: Term = TRUE) -> Decision:
        core = self.core(violation, extra)
        size = _encoded_size(self.essential(violation.pair, core)) if core.has_applications else 0
        # Tests on data that are too large for the solver are left out, so a run has to tell whether they can pass.
        coarse = core
        if extra.has_applications and max(extra.size, _encoded_size(extra)) > _MAX_EXTRA_SIZE:
            coarse = self.core(violation)
        if size > _MAX_EXACT_SIZE:
            coarse = all_of(violation.condition, violation.unordered, wieldy(coarse))
        if (coarse is core or size < 2 * _MAX_EXACT_SIZE) and self.is_impossible(violation.pair, core, Effort.GLANCE):
            return Decision(violation, UNSAT, FALSE)
        if coarse is not core:
            violation, core = violation.weakened(Inexactness.LARGE_TEST_DROPPED), coarse
        complete = self.complete(violation.pair, core, violation.events)
        answer = self.solver.decide(complete, effort)
        if (
            answer is UNKNOWN
            and effort is Effort.ALL
            and self.solver.decide(self.essential(violation.pair, core)) is UNSAT
        ):
            return Decision(violation, UNSAT, FALSE)
        return Decision(violation, answer, complete)

    def preferring(self, decision: Decision, wish: Term) -> Decision:
        """The same answer, with a model that also meets the wish if there is one."""
        if decision.answer.model and wish is not TRUE:
            formula = self._closed(all_of(decision.formula, wish))
            if (answer := self.solver.decide(formula, Effort.WITNESS)).model:
                return Decision(decision.violation, answer, formula)
        return decision


def _steps_by_elements(touch: MemoryAccess, index: Term) -> bool:
    """Whether each value of the index leads to another element."""
    step, element = dict(monomials(touch.offset)).get(index, 0), touch.allocation.element
    is_linear = index not in (touch.offset - index * step).variables and not touch.offset.has_applications
    return is_linear and element is not None and abs(step) >= element.size


def _encoded_size(formula: Term) -> int:
    """Each two uses of one unknown need a fact that relates them."""
    terms = list(subterms(formula))
    uses = Counter(term.symbol for term in terms if term.op == "apply" and term.symbol.role != "function")
    arithmetic = sum(term.op == "apply" and term.symbol.role == "function" for term in terms)
    return len(terms) + 4 * arithmetic + sum(2 * count * (count - 1) for count in uses.values())


def wieldy(condition: Term) -> Term:
    """A weaker condition, without its large tests on data."""
    return all_of(*(part for part in conjuncts(condition) if not _is_unwieldy(part)))


def _is_unwieldy(test: Term) -> bool:
    guessed = [symbol for symbol in approximations(test) if symbol.role == "opaque"]
    return bool(guessed) and (test.size > _MAX_TEST_SIZE or any(symbol.definition for symbol in guessed))


def _in_rounds_that_run(fact: Fact) -> Term:
    """Of a loop that is not exact, only the first round is sure to run wherever its guard holds."""
    return Substitution({loop.counter: 0 for loop in fact.loops if not loop.exact})(statement(fact))


def _passed(facts: list[Fact], pair: Pair, core: Term, events: tuple[Event, ...]) -> Term:
    """Those that the two threads have run on their way."""
    return all_of(
        *(
            side(statement(fact))
            for side, event in zip((pair.first, pair.second), events, strict=False)
            for fact in facts
            if _comes_before(fact, event) and (not fact.implicit or _bears_on(side(fact.condition), core))
        )
    )


def _comes_before(earlier: Event, event: Event) -> bool:
    return earlier.position < event.position and earlier.loops == event.loops[: len(earlier.loops)]


def _bears_on(condition: Term, core: Term) -> bool:
    return condition.variables <= core.variables and not set(approximations(condition)) - set(approximations(core))
