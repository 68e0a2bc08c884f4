"""Finds values for a launch whose assumptions a plain guess does not meet."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import z3

from raceproof.dynamic.launch_values import LaunchConstraints, Valuation
from raceproof.expression import MAX_SHIFT, Expression, Item, Name, Number, Operation
from raceproof.launch import AXES, MAX_THREADS

QUERY_MILLISECONDS = 500
_ARITHMETIC = {
    "+": "__add__", "-": "__sub__", "*": "__mul__", "&": "__and__", "|": "__or__", "^": "__xor__",
    "<": "__lt__", "<=": "__le__", ">": "__gt__", ">=": "__ge__", "==": "__eq__", "!=": "__ne__",
}  # fmt: skip


class _Problem:
    def __init__(self, constraints: LaunchConstraints) -> None:
        self.solver = z3.Solver()
        self.solver.set(timeout=QUERY_MILLISECONDS)
        self.constraints = constraints
        self.names = {name: z3.Int(name) for name in constraints.bounds}
        self.items: list[tuple[str, Any, Any]] = []  # array, index, value

    def item(self, array: str, index: Any) -> Any:
        value = z3.Function(f"{array}[]", z3.IntSort(), z3.IntSort())(index)
        low, high = self.constraints.item_bounds[array]
        self.solver.add(low <= value, value <= high)
        self.items.append((array, index, value))
        return value

    def term(self, expression: Expression) -> Any:
        match expression:
            case Number(number):
                return z3.IntVal(number)
            case Name(name):
                return self.names[name]
            case Item(array, position):
                return self.item(array, self.term(position))
            case Operation(op, operands):
                result = _apply(op, [self.term(operand) for operand in operands])
                return z3.If(result, 1, 0) if z3.is_bool(result) else result
        raise ValueError("an array fact has no value")

    def add_facts(self) -> None:
        """Holds the elements that are spoken of to what is assumed of every element."""
        for fact in self.constraints.facts:
            bounds = [self.term(bound) for bound in fact.bounds]
            items = [(index, value) for array, index, value in self.items if array == fact.array]
            if fact.kind == "range":
                self.solver.add(bounds[0] < bounds[1], *(z3.And(bounds[0] <= v, v < bounds[1]) for _, v in items))
                continue
            for (i, first), (j, second) in combinations(items, 2):
                if fact.kind == "distinct":
                    self.solver.add(z3.Implies(i != j, first != second))
                else:
                    self.solver.add(z3.Implies(i < j, first <= second), z3.Implies(j < i, second <= first))


def _apply(op: str, operands: list[Any]) -> Any:
    match op, operands:
        case "?:", [condition, if_true, if_false]:
            return z3.If(condition != 0, if_true, if_false)
        case _, [only]:
            return {"-": -only, "!": only == 0, "~": -only - 1}[op]
        case (("&&" | "||"), _):
            return (z3.And if op == "&&" else z3.Or)([operand != 0 for operand in operands])
        case (("min" | "max"), [left, right]):
            return z3.If((left < right) == (op == "min"), left, right)
        case (("/" | "%"), [left, right]):
            quotient = z3.If(left >= 0, left / right, -(-left / right))
            return quotient if op == "/" else left - right * quotient
        case (("<<" | ">>"), [left, right]):
            power = z3.IntVal(1 << MAX_SHIFT)
            for count in reversed(range(MAX_SHIFT)):
                power = z3.If(right <= count, 1 << count, power)
            return left * z3.simplify(power) if op == "<<" else left / z3.simplify(power)
        case (("&" | "|" | "^"), [left, right]):
            return z3.BV2Int(getattr(z3.Int2BV(left, 64), _ARITHMETIC[op])(z3.Int2BV(right, 64)), True)
    return getattr(operands[0], _ARITHMETIC[op])(operands[1])


def _stated(constraints: LaunchConstraints, needed: Valuation) -> _Problem:
    problem = _Problem(constraints)
    solver, names = problem.solver, problem.names
    for name, (low, high) in constraints.bounds.items():
        solver.add(low <= names[name], names[name] <= high)
    solver.add([names[name] == value for name, value in needed.names.items()])
    solver.add([problem.item(array, z3.IntVal(index)) == value for (array, index), value in needed.items.items()])
    solver.add([problem.term(relation) != 0 for relation in constraints.relations])
    solver.add(
        z3.Product([names[f"blockDim.{axis}"] for axis in AXES]) <= (constraints.kernel.max_threads or MAX_THREADS)
    )
    problem.add_facts()
    return problem


def is_contradictory(constraints: LaunchConstraints) -> bool:
    return bool(_stated(constraints, Valuation({}, {})).solver.check() == z3.unsat)


def solve(
    constraints: LaunchConstraints, needed: Valuation, wished: Mapping[str, int], hints: tuple[Expression, ...]
) -> Valuation | None:
    problem = _stated(constraints, needed)
    solver, names = problem.solver, problem.names
    if solver.check() != z3.sat:
        return None
    model = solver.model()

    def prefer(*choices: Any) -> None:
        nonlocal model
        for choice in choices:
            if z3.is_true(model.eval(choice, model_completion=True)):
                solver.add(choice)
                return
            if solver.check(choice) == z3.sat:
                model = solver.model()
                solver.add(choice)
                return

    for hint in hints:
        prefer(problem.term(hint) != 0)
    # The grid usually follows from the arguments, so it comes last.
    for name in sorted(wished, key=lambda name: name.startswith("gridDim")):
        wish, term = wished[name], names[name]
        prefer(
            term == wish, *(z3.And(term >= low, term <= wish * scale) for low, scale in ((wish, 4), (1, 64), (0, 4096)))
        )
    for _, _, value in problem.items:
        prefer(z3.And(value >= 0, value < 64))

    def number(term: Any) -> int:
        return int(model.eval(term, model_completion=True).as_long())

    return Valuation(
        {name: number(term) for name, term in names.items()},
        {(array, number(index)): number(value) for array, index, value in problem.items},
    )
