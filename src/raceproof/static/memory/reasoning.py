"""Gathers what is known at one access, in the form that `inequalities` can use.

    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;  if (i > 0 && i < n) x = a[min(i - 1, last)];

The launch's equations are put in, so that `gridDim.x` becomes `(n + 255) / 256`. Each choice, `min` and `max` in the
address is split into its two cases. A sum that could wrap gives way to its mathematical value once that is shown to fit
its type. The default that an index fits is used only at the far ends: an unsigned `i - 1` must be shown not to fall
below zero.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from raceproof.core.expression import measured_array
from raceproof.ir.launch import array_names
from raceproof.ir.values import Allocation
from raceproof.smt.booleans import all_of, at_most, conjuncts, given, less, negate, within
from raceproof.smt.rewriting import Substitution, replacing
from raceproof.smt.terms import FALSE, TRUE, Symbol, Term, in_order, monomials, subterms, variable
from raceproof.static.memory.enumeration import Enumerator
from raceproof.static.memory.indices import is_fixed
from raceproof.static.memory.inequalities import NO_NEEDS, Inequalities, Needs
from raceproof.static.memory.phrasing import phrased
from raceproof.static.protocol.assertions import may_be_cut_off
from raceproof.static.protocol.events import Event, MemoryAccess
from raceproof.static.protocol.inference.words import index_wraps, recombined
from raceproof.static.questions import Questions

_MAX_SPLITS = 5
_MAX_WRAP_ROUNDS = 4
_MAX_GUARD_SIZE = 300


class Leniency(IntEnum):
    """What a proof may need, beyond what is known."""

    NONE = 0
    SIGNS = 1  # that sizes are positive, and that the elements of an index array lie in a range
    FITTING = 2  # and that sizes are small enough for no sum to wrap


class View(NamedTuple):
    """An access in one case."""

    facts: Inequalities
    offset: Term
    size: Term
    needs: Needs
    has_wraps: bool


def _outside_functions(*roots: Term) -> list[Term]:
    """The subterms that are no part of a loaded value's address, operands first."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in found:
            for arg in () if term.op == "apply" else term.args:
                visit(arg)
            found[term] = None

    for root in roots:
        visit(root)
    return list(found)


def _comparisons(condition: Term) -> Term:
    return all_of(*(each for each in conjuncts(condition) if each.op in ("<=0", "==0") and each.size < _MAX_GUARD_SIZE))


class Reasoner:
    """Holds for one launch, with `more` assumed of it. `placed` gives the addresses of some arrays."""

    def __init__(
        self, questions: Questions, enumerator: Enumerator, placed: dict[Term, Term], more: Term = TRUE
    ) -> None:
        self.questions = questions
        self.enumerator = enumerator
        self.more = more
        self.symbols = symbols = questions.protocol.symbols
        self.limits: dict[Allocation, Term] = {}  # for each index array, an unknown that its elements stay below
        self._parameters = {symbols.named[each.name] for each in symbols.kernel.parameters}
        self._sizes = {*symbols.block_size, *symbols.grid_size}
        self._asserted = [fact for fact in questions.protocol.facts if not fact.implicit]
        self._foreseen = {
            fact
            for fact in self._asserted
            if not (fact.condition.has_applications or may_be_cut_off(fact, questions.protocol))
        }
        self._equations = dict(placed)
        self._launch = self._solved(Substitution(placed)(all_of(*symbols.facts, questions.assumptions.condition, more)))
        self.settled = Substitution(self._equations)
        self._contexts: dict[tuple[Term, frozenset[Term], bool], Inequalities] = {}
        self._views: dict[tuple[Term, Term, Term, Leniency], list[View]] = {}

    def _solved(self, launch: Term) -> Term:
        """Replaces the sizes, lengths and host variables that an equation gives, and keeps their bounds."""
        while True:
            equations = (part.args[0] for part in conjuncts(launch) if part.op == "==0")
            found = [pair for equation in equations for pair in self._solutions(equation)]
            if not found:
                return launch
            unknown, value = min(found, key=lambda pair: (pair[0].symbol.role == "size", pair[1].size))
            rewrite = Substitution({unknown: value})
            self._equations = {old: rewrite(new) for old, new in self._equations.items()} | {unknown: value}
            launch = all_of(rewrite(launch), within(value, unknown.low, unknown.high))

    def _solutions(self, equation: Term) -> Iterator[tuple[Term, Term]]:
        for each, scale in monomials(equation):
            value = (each * scale - equation) * scale
            if each.op == "variable" and abs(scale) == 1 and each not in value.variables and is_fixed(value):
                is_named = each in self._parameters or each.symbol.role == "address"
                # Conditions should speak of what the kernel knows, wherever they can.
                foreign = [other.symbol.name for other in value.variables - self._parameters - self._sizes]
                obscures = foreign and (each in self._sizes or any(map(measured_array, foreign)))
                yield from [(each, value)] * (not is_named and not obscures)

    def everywhere(self, leniency: Leniency) -> Inequalities:
        """What holds of the launch, with no guard."""
        return self._context(TRUE, leniency)

    def at(self, event: Event) -> Inequalities:
        return self._context(_comparisons(self.settled(self._known_at(event))), Leniency.NONE)

    def _known_at(self, event: Event) -> Term:
        passed = (
            fact.condition
            for fact in self._asserted
            if fact.loops == event.loops[: len(fact.loops)]
            and (fact.position < event.position or fact in self._foreseen)
            and given(fact.reached, event.reached) is TRUE
        )
        return all_of(event.reached, *passed)

    def views(self, touch: MemoryAccess, leniency: Leniency) -> list[View]:
        """The cases of an access. They cover every execution of it that touches any byte."""
        offset, known = touch.wrapped_offset or touch.offset, all_of(self._known_at(touch), less(0, touch.size))
        key = (known, offset, touch.size, leniency)
        if key not in self._views:
            known = all_of(known, self.questions.assumptions.about_elements(all_of(known, at_most(0, offset))))
            cases = self._cases(self.settled(known), self.settled(offset), self.settled(touch.size), _MAX_SPLITS)
            self._views[key] = [self._without_wraps(*case, leniency) for case in cases]
        return self._views[key]

    def _cases(self, known: Term, offset: Term, size: Term, splits: int) -> Iterator[tuple[Term, Term, Term]]:
        forks = [
            each
            for each in _outside_functions(offset, size)
            if each.op == "choice" or (each.op in ("min", "max") and not is_fixed(each))
        ]
        if known is FALSE:
            return
        if not forks or not splits:
            yield _comparisons(known), offset, size
            return
        fork = forks[-1]
        first, second = fork.args[-2:]
        test = {"choice": fork.args[0], "min": at_most(first, second), "max": at_most(second, first)}[fork.op]
        for holds, arm in ((test, first), (negate(test), second)):
            if given(holds, known) is not FALSE:
                there, *place = (replacing(each, {fork: arm}) for each in (known, offset, size))
                yield from self._cases(all_of(there, holds), place[0], place[1], splits - 1)

    def _without_wraps(self, known: Term, offset: Term, size: Term, leniency: Leniency) -> View:
        needs, kept = NO_NEEDS, set[Term]()
        for _ in range(_MAX_WRAP_ROUNDS):
            bearing = (test for test in conjuncts(known) if not test.variables.isdisjoint(offset.variables))
            wraps = [each for each in _outside_functions(offset, size, *bearing) if each.op == "wrap"]
            wraps = [each for each in wraps if each not in kept]
            inner = [each for each in wraps if set(_outside_functions(each.args[0])).isdisjoint(wraps)]
            if not inner:
                break
            facts, indices = self._context(known, leniency, offset), index_wraps(offset)
            fitting = {each: self._fits(each, each in indices, facts, leniency) for each in inner}
            kept.update(each for each, more in fitting.items() if more is None)
            needs = needs.union(*filter(None, fitting.values()))
            plain = {each: each.args[0] for each in inner if each not in kept}
            known, offset, size = (replacing(each, plain) for each in (known, offset, size))
        return View(self._context(known, leniency, offset), recombined(offset), size, needs, bool(kept))

    def _fits(self, wrap: Term, is_index: bool, facts: Inequalities, leniency: Leniency) -> Needs | None:
        value, needs = wrap.args[0], NO_NEEDS
        for excess, is_far in ((-value + wrap.low, wrap.low < 0), (value - wrap.high, True)):
            more = NO_NEEDS if is_index and is_far else facts.not_positive(excess)
            if more is None and is_far and leniency is Leniency.FITTING:
                bounds = (each for each in facts.ceilings(excess) if each.term.low <= 0 and phrased(each.term))
                bounds = (each for each in bounds if each.term.variables.isdisjoint(self.limits.values()))
                more = next((each.needs | {at_most(each.term, 0)} for each in bounds), None)
            if more is None:
                return None
            needs |= more
        return needs

    def _context(self, known: Term, leniency: Leniency, offset: Term = TRUE) -> Inequalities:
        loaded = subterms(known, offset) if leniency and (known.has_applications or offset.has_applications) else ()
        elements = frozenset(filter(self._is_element, loaded))
        key = (known, elements, leniency > Leniency.NONE)
        if key not in self._contexts:
            optional = dict(self._optional(elements)) if leniency else {}
            self._contexts[key] = Inequalities(all_of(known, self._launch), optional, self.enumerator, self.settled)
        return self._contexts[key]

    def _is_element(self, term: Term) -> bool:
        """Whether it is an element of an input array of which `range` can speak."""
        if term.op != "apply" or term.symbol.role != "contents":
            return False
        array, loaded = term.symbol.subject
        is_plain = array.element and [each.type for each in array.element.fields] == [loaded] and loaded.kind == "int"
        return bool(is_plain) and array.name in array_names(self.symbols.kernel)

    def _optional(self, elements: frozenset[Term]) -> Iterator[tuple[Term, Needs]]:
        sizes = list(in_order(self._parameters))
        sizes = [each for each in sizes if each.op == "variable" and each.symbol.role == "argument" and each.high > 1]
        conditions = [
            at_most(least, each) for each in (*sizes, *filter(is_fixed, in_order(elements))) for least in (0, 1)
        ]
        for element in (each for each in in_order(elements) if not is_fixed(each)):
            array = element.symbol.subject[0]
            limit = self.limits.setdefault(array, variable(Symbol(f"limit of {array.name}", "argument", 1, 1 << 80)))
            conditions.append(at_most(0, element))
            yield less(element, limit), NO_NEEDS
        yield from ((condition, frozenset([condition])) for condition in conditions if condition is not TRUE)
