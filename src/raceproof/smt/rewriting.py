"""Substitution, evaluation, and functions that are known through a definition."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, reduce

from raceproof.smt import arithmetic, booleans
from raceproof.smt.terms import (
    FALSE,
    ONE,
    TRUE,
    Definition,
    Symbol,
    Term,
    apply,
    combine,
    constant_part,
    group,
    in_order,
    lift,
    multiply,
    subterms,
)

_BUILDERS: dict[str, Callable[..., Term]] = {
    "group": group,
    "not": booleans.negate,
    "all": booleans.all_of,
    "choice": booleans.choose,
    "min": booleans.minimum,
    "max": booleans.maximum,
    "//": arithmetic.floor_divide,
    "mod": arithmetic.modulo,
    "/": arithmetic.quotient,
    "%": arithmetic.remainder,
    "2**": arithmetic.power_of_two,
    "bitand": arithmetic.bit_and,
}


def rebuild(term: Term, args: list[Term]) -> Term:
    if term.op == "sum":
        return combine(zip(args, term.data[0], strict=True), constant_part(term))
    if term.op == "apply":
        return apply(term.symbol, args)
    if term.op == "product":
        return reduce(multiply, args)
    if term.op in ("<=0", "==0"):
        return (booleans.at_most if term.op == "<=0" else booleans.equal)(args[0], 0)
    if term.op in ("//", "mod"):
        # The divisor was positive, though the interval of what replaces it may not show that.
        args = [args[0], booleans.maximum(args[1], ONE)]
    if term.op == "wrap":
        return arithmetic.wrap(args[0], *term.data)
    return _BUILDERS[term.op](*args)


class Substitution:
    """Replaces variables all at once, and simplifies. A replacement is taken to lie in its variable's interval."""

    def __init__(self, replacements: Mapping[Term, Term | int]) -> None:
        self._done: dict[Term, Term] = {}
        self._replaced: set[Term] = set()
        self.extend(replacements)

    def extend(self, replacements: Mapping[Term, Term | int]) -> None:
        """Adds variables that no term so far has held."""
        for old, new in replacements.items():
            if old.op == "variable" and old is not new:
                self._done[old] = lift(new)
                self._replaced.add(old)

    def __call__(self, term: Term) -> Term:
        done = self._done
        stack = [term]
        while stack:
            top = stack[-1]
            if top in done:
                stack.pop()
            elif top.variables.isdisjoint(self._replaced):
                done[top] = top
            elif missing := [arg for arg in top.args if arg not in done]:
                stack += missing
            else:
                done[top] = rebuild(top, [done[arg] for arg in top.args])
        return done[term]


def at(term: Term, old: Term, new: Term | int) -> Term:
    return Substitution({old: new})(term)


def assuming(term: Term, condition: Term, truth: Term) -> Term:
    """The term where the condition is TRUE, or FALSE."""
    return replacing(term, {condition: truth, booleans.negate(condition): booleans.negate(truth)})


def replacing(term: Term, parts: Mapping[Term, Term]) -> Term:
    done = dict(parts)
    for part in subterms(term, known=set(done)):
        args = [done[arg] for arg in part.args]
        done[part] = part if tuple(args) == part.args else rebuild(part, args)
    return done[term]


def in_domain(variable: Term, value: Term) -> Term:
    """Whether the variable can take the value.

    Terms are simplified by their variables' bounds, so one that is moved to round -1 or to thread 256 of 256 means
    nothing. Whatever is asserted of such a term must be guarded by this.
    """
    symbol = variable.symbol
    if value is variable and symbol.ceiling is None:
        return TRUE
    return booleans.all_of(
        booleans.within(value, symbol.low, symbol.high),
        booleans.at_most(value, symbol.ceiling or symbol.high),
        booleans.equal(arithmetic.modulo(value, symbol.stride), 0),
        booleans.any_of(*(booleans.equal(value, choice) for choice in symbol.choices)) if symbol.choices else TRUE,
    )


def define(symbol: Symbol, parameters: Iterable[Term], fact: Callable[[Term], Term]) -> Term:
    """Applies a new function to the variables, and records what holds of its result for all their values."""
    variables = in_order(parameters)
    result = apply(symbol, variables)
    symbol.definition = Definition(variables, cache(lambda: fact(result)))
    return result


def _instance(definition: Definition, arguments: tuple[Term, ...]) -> Term:
    replacements = dict(zip(definition.parameters, arguments, strict=True))
    applies = booleans.all_of(*(in_domain(parameter, argument) for parameter, argument in replacements.items()))
    return TRUE if applies is FALSE else booleans.implies(applies, Substitution(replacements)(definition.fact()))


def definitions(*roots: Term, depth: int = 3) -> Term:
    """What is known of the functions in the terms. This is the only way in which a definition enters a query.

    Definitions can recur, and leaving some out is sound.
    """
    known: set[Term] = set()
    found = TRUE
    for _ in range(depth):
        applications = [term for term in subterms(*roots, known=known) if term.op == "apply"]
        roots = tuple(_instance(term.symbol.definition, term.args) for term in applications if term.symbol.definition)
        found = booleans.all_of(found, *roots)
    return found


def approximations(*roots: Term) -> list[Symbol]:
    """The approximated symbols in the terms, each once."""
    symbols = (term.symbol for term in subterms(*roots) if term.op == "apply")
    return list(dict.fromkeys(symbol for symbol in symbols if symbol.approximated))


def nearest_zero(term: Term) -> int:
    return min(max(term.low, 0), term.high)


@dataclass
class Model:
    """Values for variables, and a table for each function. What it does not list is as near to zero as may be."""

    variables: dict[Term, int] = field(default_factory=dict)
    functions: dict[tuple[Symbol, tuple[int, ...]], int] = field(default_factory=dict)
    exceptions: dict[Term, int] = field(default_factory=dict)  # where uninterpreted arithmetic is no function

    def value(self, root: Term, suggested: Mapping[Term, int] | None = None) -> int:
        """Applications that have no value yet take the `suggested` one."""
        values: dict[Term, int] = {}
        for term in subterms(root):
            operands = [values[arg] for arg in term.args]
            if term.op == "variable":
                values[term] = self.variables.get(term, nearest_zero(term))
            elif term.op == "apply":
                key = (term.symbol, tuple(operands))
                if (
                    suggested
                    and term in suggested
                    and self.functions.setdefault(key, suggested[term]) != suggested[term]
                    and term.symbol.role == "function"
                ):
                    self.exceptions[term] = suggested[term]
                values[term] = self.exceptions.get(term, self.functions.get(key, nearest_zero(term)))
            else:
                values[term] = arithmetic.compute(term, operands)
        return values[root]

    def outside(self, replacements: Mapping[Term, Term]) -> "Model":
        """From a model of a formula with these replacements, one of the formula itself."""
        model = Model({**self.variables, **{old: self.value(new) for old, new in replacements.items()}}, self.functions)
        for term, value in self.exceptions.items():
            model.exceptions[Substitution({new: old for old, new in replacements.items()})(term)] = value
        return model

    def determines(self, root: Term) -> bool:
        return all(
            (term.symbol, tuple(map(self.value, term.args))) in self.functions
            for term in subterms(root)
            if term.op == "apply"
        )
