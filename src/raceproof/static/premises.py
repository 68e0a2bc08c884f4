"""What a proof takes for granted of every thread and round, and whether any launch can grant it.

    int h = t * 134217728;  s[h >> 27] = t;        with 64 threads

A query takes signed arithmetic not to overflow, so it leaves out threads 16 to 63. That is meant to narrow the inputs,
but here no input helps, and the proof would cover no run at all. Assertions and the other defaults can go the same way.
So a launch is sought in which no thread breaks one: each launch that fails shows a thread and round to avoid next time.
A search that meets only such launches gives no proof either. Premises that depend on data are asked only of the first
and last threads and rounds.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from raceproof.smt.booleans import all_of, any_of, at_most, implies, negate, within
from raceproof.smt.rewriting import Substitution, approximations, at, definitions
from raceproof.smt.solving.query import UNSAT
from raceproof.smt.solving.solver import Effort
from raceproof.smt.terms import TRUE, Term, in_order
from raceproof.static.protocol.events import Event, Protocol, Repeat
from raceproof.static.protocol.symbols import Symbols, mentions_twin
from raceproof.static.questions import Questions

_MAX_LAUNCHES = 24
_SMALL = 32  # a block or grid size
_SCALES = ((1, 4), (1025, 4096), (32, 64), (-4, 0), (1 << 20, 1 << 21))  # of arguments
_MAX_SIZE = 120  # of a premise on data
_OWN_ROLES = ("thread", "block", "counter", "auxiliary")


class Premise(NamedTuple):
    event: Event
    condition: Term  # it holds whenever the event is reached
    breach: str  # in words
    is_certain: bool = True  # of one that is blamed: no launch is left, and not only none of those that were tried

    @property
    def statement(self) -> Term:
        return implies(self.event.reached, self.condition)


def assertions(protocol: Protocol) -> list[Premise]:
    return [Premise(fact, fact.condition, "an assertion fails") for fact in protocol.facts if not fact.implicit]


def defaults(protocol: Protocol) -> Iterator[Premise]:
    for fact in protocol.facts:
        if fact.implicit:
            yield Premise(
                fact, fact.condition, "a divisor is zero" if fact.of_divisor else "signed arithmetic overflows"
            )
    for touch in (*protocol.accesses, *protocol.trail.private):
        if touch.fits is not TRUE:
            yield Premise(touch, touch.fits, "an index does not fit its type")
    for loop in protocol.events:
        if isinstance(loop, Repeat) and loop.ends_if_it_wraps is not TRUE:
            a_round = Event(instruction=loop.instruction, guard=loop.continues, loops=(*loop.loops, loop))
            yield Premise(a_round, loop.ends_if_it_wraps, "a loop goes on with a wrapped counter")


def bounds(protocol: Protocol) -> Iterator[Premise]:
    for touch in protocol.accesses:
        if touch.certain and (capacity := protocol.symbols.capacity(touch.allocation)):
            yield Premise(touch, within(touch.offset, 0, -touch.size + capacity), "an access leaves its array")


def broken_by_every_launch(questions: Questions, premises: Sequence[Premise], among: Term = TRUE) -> Premise | None:
    """The last of those that leave no launch, or none among those that were tried. None if a launch is found."""
    solver, launch = questions.solver, all_of(questions.launch, among)
    if blamed := _broken_for_any_data(questions, premises, launch):
        return blamed
    breaches = {negate(each.statement): each for each in premises if each.statement is not TRUE and _is_exact(each)}
    any_breach = any_of(*breaches)
    any_breach = all_of(any_breach, questions.protocol.symbols.inside, definitions(any_breach))
    own = {each for each in any_breach.variables if each.symbol.role in _OWN_ROLES}
    wishes = _unlike_launches(any_breach.variables - own)
    for _ in range(_MAX_LAUNCHES if breaches else 0):
        left = all_of(launch, definitions(launch))
        if not (answer := solver.decide(left, Effort.WITNESS)).model:
            return blamed and blamed._replace(is_certain=answer is UNSAT)
        if blamed:
            wished = (solver.decide(all_of(left, wish), Effort.PROOF) for wish in wishes)
            answer = next((each for each in wished if each.model), answer)
        assert answer.model
        chosen = Substitution({each: answer.model.value(each) for each in any_breach.variables - own})
        if not (thread := solver.decide(chosen(any_breach), Effort.WITNESS).model):
            return None
        there = Substitution({each: thread.value(each) for each in own})
        found = {breach: each for breach, each in breaches.items() if thread.value(chosen(breach))}
        blamed = next(iter(found.values()), blamed)
        launch = all_of(launch, negate(there(all_of(questions.protocol.symbols.inside, any_of(*found)))))
    return blamed and blamed._replace(is_certain=False)


def _unlike_launches(open_values: Iterable[Term]) -> Iterator[Term]:
    """Left to itself, the solver steps through neighbouring launches, which tend to fail alike."""
    values = in_order(open_values)
    arguments = [each for each in values if each.symbol.role == "argument"]
    sizes = all_of(*(at_most(each, max(each.low, _SMALL)) for each in values if each not in arguments))
    for low, high in _SCALES:
        yield all_of(sizes, *(within(each, low, high) for each in arguments if low <= each.high and each.low <= high))


def _broken_for_any_data(questions: Questions, premises: Sequence[Premise], launch: Term) -> Premise | None:
    on_data = (each for each in premises if not (_is_exact(each) or mentions_twin(each.statement)))
    instances = {
        instance: each
        for each in on_data
        if each.statement.size < _MAX_SIZE
        for instance in _at_the_ends(each, questions.protocol.symbols)
    }

    def are_broken(*statements: Term) -> bool:
        formula = all_of(launch, *statements)
        formula = all_of(formula, definitions(formula), questions.assumptions.about_elements(formula))
        return all_of(*statements) is not TRUE and questions.solver.refutes(formula, Effort.GLANCE)

    if not are_broken(*instances):
        return None
    return next((each for instance, each in instances.items() if are_broken(instance)), next(iter(instances.values())))


def _at_the_ends(premise: Premise, symbols: Symbols) -> Iterator[Term]:
    """For the first and the last thread, in the first rounds and, where their number is known, the last whole ones."""
    first = late = premise.statement
    for loop in reversed(premise.event.loops):
        first = at(first, loop.counter, 0)
        is_known = loop.exact and loop.last_round.is_constant
        late = at(late, loop.counter, max(loop.last_round.low - 1, 0) if is_known else 0)
    for thread in symbols.first_and_last_thread():
        yield from map(thread, (first, late))


def _is_exact(premise: Premise) -> bool:
    """Whether a model of its breach is a real one."""
    is_counted = all(loop.exact for loop in premise.event.loops)
    return is_counted and not (mentions_twin(premise.statement) or approximations(premise.statement))
