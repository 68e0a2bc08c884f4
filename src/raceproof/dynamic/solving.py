"""Finds values for a launch whose assumptions a plain guess does not meet."""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce

from raceproof.core.errors import InputError
from raceproof.core.expression import Expression, Item, Name
from raceproof.dynamic.launch_values import LaunchConstraints, Valuation
from raceproof.ir.launch import AXES
from raceproof.smt.booleans import all_of, as_condition, at_most, equal, less, within
from raceproof.smt.expressions import array_fact_instances, as_term
from raceproof.smt.rewriting import Model, Substitution
from raceproof.smt.solving.query import UNKNOWN, UNSAT
from raceproof.smt.solving.solver import Effort, Solver
from raceproof.smt.terms import FALSE, Symbol, Term, apply, constant, multiply, variable

_SECONDS = 3600  # the solver's own limits, which count steps, come long before
_SMALL_ELEMENT = 63
_MAX_UNDECIDED = 4  # wishes, each of which costs seconds; a kernel may have dozens of arguments


class _LaunchFormula:
    def __init__(self, constraints: LaunchConstraints, needed: Valuation) -> None:
        self._arrays = {name: Symbol(name, "contents", *bounds) for name, bounds in constraints.item_bounds.items()}
        self.elements: dict[Term, None] = {}
        self.names = {
            name: variable(Symbol(name, "size" if "Dim." in name else "argument", low, high))
            for name, (low, high) in constraints.bounds.items()
        }
        parts = [equal(self.names[name], value) for name, value in needed.names.items()]
        self.names |= {name: constant(value) for name, value in needed.names.items()}
        parts += [equal(self._element(array, constant(index)), value) for (array, index), value in needed.items.items()]
        parts += map(self.holds, constraints.relations)
        threads = reduce(multiply, (self.names[f"blockDim.{axis}"] for axis in AXES))
        if not constraints.any_size:
            parts.append(at_most(threads, constraints.kernel.most_threads))
        for fact in constraints.facts:
            bounds = [as_term(bound, self._leaf) for bound in fact.bounds]
            elements = [each for each in self.elements if each.symbol.name == fact.array]
            parts += [*array_fact_instances(fact, bounds, elements), *([less(*bounds)] if bounds else [])]
        self.formula = all_of(*parts)

    def holds(self, expression: Expression) -> Term:
        return as_condition(as_term(expression, self._leaf))

    def _leaf(self, part: Name | Item) -> Term:
        if isinstance(part, Name):
            return self.names[part.name]
        return self._element(part.array, as_term(part.position, self._leaf))

    def _element(self, array: str, index: Term) -> Term:
        element = apply(self._arrays[array], [index])
        self.elements[element] = None
        return element


def is_contradictory(constraints: LaunchConstraints) -> bool:
    with Solver(time.monotonic() + _SECONDS) as solver:
        return solver.decide(_LaunchFormula(constraints, Valuation({}, {})).formula) is UNSAT


class _Preferences:
    """A model, which moves to grant one wish after another. A name that gets its value leaves the formula."""

    def __init__(self, solver: Solver, formula: Term, model: Model) -> None:
        self._solver, self._formula, self.model = solver, formula, model
        self._fixed: dict[Term, Term] = {}
        self._undecided = 0

    def prefer(self, *choices: Term) -> bool:
        """Keeps the first choice that can be had."""
        for choice in choices:
            wanted = Substitution(self._fixed)(all_of(self._formula, choice))
            if not self.model.value(choice):
                found = self._model_of(wanted)
                if found is None:
                    continue
                self.model = found.outside(self._fixed)
            self._formula = wanted
            return True
        return False

    def _model_of(self, wanted: Term) -> Model | None:
        if wanted is FALSE or self._undecided >= _MAX_UNDECIDED:
            return None
        answer = self._solver.decide(wanted, Effort.WITNESS)
        self._undecided += answer is UNKNOWN
        return answer.model

    def prefer_near(self, name: Term, wish: int) -> None:
        if self.prefer(equal(name, wish)):
            self._fixed[name] = constant(wish)
        else:
            self.prefer(*(within(name, low, wish * scale) for low, scale in ((wish, 4), (1, 64), (0, 4096))))


def solve(
    constraints: LaunchConstraints, needed: Valuation, wished: Mapping[str, int], hints: tuple[Expression, ...]
) -> Valuation | None:
    try:
        launch = _LaunchFormula(constraints, needed)
    except InputError:  # a needed value makes a divisor zero, so no launch has it
        return None
    with Solver(time.monotonic() + _SECONDS) as solver:
        if (model := solver.decide(launch.formula).model) is None:
            return None
        chosen = _Preferences(solver, launch.formula, model)
        for hint in hints:
            with suppress(InputError):
                chosen.prefer(launch.holds(hint))
        # The grid usually follows from the arguments, so it comes last.
        for name in sorted(wished, key=lambda name: name.startswith("gridDim")):
            if not launch.names[name].is_constant:
                chosen.prefer_near(launch.names[name], wished[name])
        for element in launch.elements:
            chosen.prefer(within(element, 0, _SMALL_ELEMENT))
    value = chosen.model.value
    return Valuation(
        {name: value(term) for name, term in launch.names.items()},
        {(each.symbol.name, value(each.args[0])): value(each) for each in launch.elements},
    )
