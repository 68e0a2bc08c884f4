"""What is known of a wrapper's open integers on one path: their bounds, and the facts that relate them."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from random import Random

from raceproof.core.errors import InputError
from raceproof.core.expression import Expression, Name, Number, Operation, conjuncts, variables_in, walk
from raceproof.project.python.formulas import (
    ONE,
    TESTS,
    Interval,
    chain,
    in_c,
    interval,
    negation,
    operation,
    value_at,
)

INT32: Interval = (-(2**31), 2**31 - 1)
SIZES: Interval = (1, 2**31 - 1)
POWERS: Interval = (1, 2**31)
_GUESSES = 40
_SOLVER_SECONDS = 5.0
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "==": "==", "!=": "!="}


@dataclass
class PathKnowledge:
    bounds: dict[str, Interval] = field(default_factory=dict)
    facts: list[Expression] = field(default_factory=list)
    powers: dict[str, Expression] = field(default_factory=dict)  # each is `next_power_of_2` of its expression
    preferred: dict[str, int] = field(default_factory=dict)  # a parameter's default, for when one value is needed
    guessed: dict[str, str] = field(default_factory=dict)  # each follows from others by a step that was not read
    extents: set[str] = field(default_factory=set)  # the sizes of the wrapper's input tensors
    hardware: set[str] = field(default_factory=set)  # properties of the GPU, such as its number of multiprocessors

    def copy(self) -> "PathKnowledge":
        tables = {name: dict(getattr(self, name)) for name in ("bounds", "powers", "guessed")}
        return replace(self, facts=list(self.facts), **tables)  # type: ignore[arg-type]

    def truth(self, condition: Expression) -> bool | None:
        """As far as a glance tells."""
        low, high = interval(condition, self.bounds)
        if low > 0 or high < 0 or condition in self.facts:
            return True
        if isinstance(condition, Operation) and condition.op in TESTS:
            for name, least in self.powers.items():
                enough = (Operation(">=", (Name(name), least)), Operation("<=", (least, Name(name))))
                if condition in enough or negation(condition) in enough:
                    return condition in enough
        return False if low == high == 0 or negation(condition) in self.facts else None

    def add(self, condition: Expression) -> bool:
        """False if it plainly contradicts the rest."""
        for part in conjuncts(condition):
            if (known := self.truth(part)) is False:
                return False
            if known is None and not self._narrow(part):
                self.facts.append(part)
        return all(low <= high for low, high in self.bounds.values())

    def _narrow(self, fact: Expression) -> bool:
        """Says whether the bounds now hold all that the fact says."""
        match fact:
            case Operation(op, (Number() as limit, other)) if op in TESTS:
                return self._narrow(Operation(_MIRRORED[op], (other, limit)))
            case Operation(">=" | ">", (Operation("+" | "-" as op, (inner, Number(step))), Number(limit))):
                return self._narrow(Operation(fact.op, (inner, Number(limit - step if op == "+" else limit + step))))
            case Operation(">=", (Operation("//", (inner, Number(divisor))), Number(limit))) if divisor > 0:
                return self._narrow(Operation(">=", (inner, Number(limit * divisor))))
            case Operation(">=", (Operation("min", parts), Number() as least)):
                return self._add_all(*(operation(">=", each, least) for each in parts))
            case Operation(">=", (Operation("*", factors), Number(1))) if all(map(self._is_natural, factors)):
                return self._add_all(*(operation(">=", each, ONE) for each in factors))
            case Operation("==", (Operation("min" | "max" as op, (one, other)), Number(value) as wanted)):
                for cap, inner in ((one, other), (other, one)):
                    if isinstance(cap, Number) and (value <= cap.value if op == "min" else value >= cap.value):
                        test = "==" if cap != wanted else ">=" if op == "min" else "<="
                        return self._add_all(operation(test, inner, wanted))
            case Operation(op, (Name(name), Number(limit))) if op in TESTS:
                low, high = self.bounds[name]
                if op == "!=":
                    self.bounds[name] = low + (low == limit), high - (high == limit)
                    return limit in (low, high)
                low = low if op[0] == "<" else max(low, limit + (op == ">"))
                self.bounds[name] = low, high if op[0] == ">" else min(high, limit - (op == "<"))
                if name in self.powers:
                    low, high = self.bounds[name]
                    self.bounds[name] = 1 << (low - 1).bit_length(), 1 << high.bit_length() - 1 if high > 0 else 0
                return self.bounds[name][0] <= self.bounds[name][1]
        return False

    def _is_natural(self, expression: Expression) -> bool:
        return interval(expression, self.bounds)[0] >= 0

    def _add_all(self, *facts: Expression) -> bool:
        self.facts += [fact for fact in facts if not self.add(fact)]
        return True

    def about(self, names: Iterable[str]) -> "PathKnowledge":
        """The part that bears on these variables."""
        names, size = set(names), -1
        mentions = [(fact, variables_in(fact)) for fact in self.facts]
        while size != len(names):
            size = len(names)
            names.update(*(each for _, each in mentions if each & names))
            for name, least in self.powers.items():
                # A power that nothing else speaks of says nothing of its argument.
                is_limited = self.bounds[name] != POWERS or any(name in each for _, each in mentions)
                if name in names or (is_limited and variables_in(least) & names):
                    names |= {name, *variables_in(least)}
        return replace(
            self,
            bounds={name: each for name, each in self.bounds.items() if name in names},
            facts=[fact for fact, each in mentions if each & names],
            powers={name: each for name, each in self.powers.items() if name in names},
        )

    def spelled_out(self, exactly: bool = True) -> list[Expression]:
        """The facts, with those that define the powers. It is quicker to solve if they may be any number in range."""
        facts = list(self.facts)
        for name, least in self.powers.items():
            (low, high), power = self.bounds[name], Name(name)
            values = [Number(1 << n) for n in range(32) if low <= 1 << n <= high]
            if exactly or len(values) < 2:
                facts.append(chain("||", (operation("==", power, each) for each in values)))
            known = values[0] if len(values) == 1 else power
            facts += [operation("<=", least, known), operation(">", least, operation("//", known, Number(2)))]
        return facts

    def allows(self, condition: Expression = ONE) -> bool:
        """False only if it provably cannot hold."""
        return self.example(condition) is not None

    def example(self, condition: Expression = ONE) -> dict[str, int] | None:
        """Values under which the condition holds. None if there are none, and empty if the solver cannot tell."""
        part = (self.about(variables_in(condition)) if condition != ONE else self).copy()
        if not part.add(condition) or any(low > high for low, high in part.bounds.values()):
            return None
        return _solve(tuple(part.spelled_out(False)), tuple(part.bounds.items()), tuple(part.powers.items()))


def _guess(
    facts: tuple[Expression, ...], bounds: dict[str, Interval], powers: tuple[tuple[str, Expression], ...]
) -> dict[str, int] | None:
    """Most questions have an answer among a few plain values, which saves starting the solver."""
    random = Random(0)
    numbers = [part.value for fact in facts for part in walk(fact) if isinstance(part, Number)]
    pool = [1, 2, 3, 16, 17, 256, *numbers, *numbers, *(each + 1 for each in numbers)]
    equations = [
        fact.operands[::way] for fact in facts if isinstance(fact, Operation) and fact.op == "==" for way in (1, -1)
    ]
    for _ in range(_GUESSES):
        values = {name: min(max(random.choice(pool), low), high) for name, (low, high) in bounds.items()}
        for one, other in random.sample(equations, len(equations)):
            if isinstance(one, Name):
                values[one.name] = value_at(other, values)
        values |= {name: 1 << (value_at(least, values) - 1).bit_length() for name, least in powers}
        is_inside = all(low <= values[name] <= high for name, (low, high) in bounds.items())
        if is_inside and all(value_at(fact, values) for fact in facts):
            return values
    return None


@lru_cache(maxsize=4096)
def _solve(
    facts: tuple[Expression, ...], bounds: tuple[tuple[str, Interval], ...], powers: tuple[tuple[str, Expression], ...]
) -> dict[str, int] | None:
    known = PathKnowledge(dict(bounds))
    if not all(map(known.add, facts)):
        return None
    if (found := _guess(facts, known.bounds, powers)) is not None:
        return found
    from raceproof.smt.booleans import all_of, as_condition
    from raceproof.smt.expressions import as_term
    from raceproof.smt.solving.backend import OutOfTimeError
    from raceproof.smt.solving.solver import Effort, Solver
    from raceproof.smt.terms import Symbol, variable

    terms = {name: variable(Symbol(name, "argument", *ends, open_size=True)) for name, ends in bounds}
    try:
        formula = all_of(
            *(as_condition(as_term(in_c(each, dict(bounds)), lambda leaf: terms[leaf[0]])) for each in facts)
        )
        with Solver(time.monotonic() + _SOLVER_SECONDS) as solver:
            status, model = solver.decide(formula, Effort.WITNESS)
    except OutOfTimeError:
        return {}
    except InputError:  # a division by zero
        return None
    return None if status == "unsat" else {name: model.value(term) for name, term in terms.items()} if model else {}
