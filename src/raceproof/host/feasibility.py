"""Whether host code can take a path, and whether anything satisfies a launch.

    k<<<...>>>(buffers[i % 2], buffers[(i + 1) % 2]);       // i % 2 == (i + 1) % 2 has no solution: never one buffer

A path is dropped only if its facts provably contradict each other. It counts as taken only if concrete values of the
inputs are found, and the host's own arithmetic then makes each fact true.
"""

import time
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Literal

from raceproof.core.errors import InputError, UndecidedError
from raceproof.core.expression import Expression, show
from raceproof.host import build, terms, walks
from raceproof.host.guards import is_tested_unread
from raceproof.host.terms import HostTerm
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch
from raceproof.smt import arithmetic, booleans
from raceproof.smt import terms as smt
from raceproof.smt.expressions import as_term
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.solving.solver import Effort, Solver
from raceproof.static.assumptions import Assumptions
from raceproof.static.protocol.symbols import Symbols

MAX_SECONDS = 1.0
MAX_TERMS = 1500
_LIKELY_VALUES = (0, 1, 4)  # tried for all unknowns at once, before the solver is

Feasibility = Literal["impossible", "undecided", "taken"]


def is_consistent(kernel: Kernel, launch: Launch) -> bool:
    """False only if its assumptions provably contradict each other or CUDA's limits."""
    try:
        symbols = Symbols(kernel, launch, {})
        with Solver(time.monotonic() + MAX_SECONDS) as solver:
            return not solver.refutes(booleans.all_of(Assumptions(symbols, launch.assumed()).condition, *symbols.facts))
    except (UndecidedError, OutOfTimeError):
        return True
    except InputError:
        return False


def example(claims: list[Expression], variables: Mapping[str, tuple[int, int]]) -> tuple[Feasibility, dict[str, int]]:
    """Values within their bounds for which all the claims hold."""
    return _example(tuple(claims), tuple(variables.items()))


@lru_cache(maxsize=256)  # the rounds of an unrolled loop mostly ask the same
def _example(
    claims: tuple[Expression, ...], variables: tuple[tuple[str, tuple[int, int]], ...]
) -> tuple[Feasibility, dict[str, int]]:
    names = {name: smt.variable(smt.Symbol(name, "argument", *ends, open_size=True)) for name, ends in variables}
    try:
        conditions = (booleans.as_condition(as_term(each, lambda part: names[show(part)])) for each in claims)
        with Solver(time.monotonic() + MAX_SECONDS) as solver:
            answer = solver.decide(booleans.all_of(*conditions), Effort.WITNESS)
    except (UndecidedError, OutOfTimeError):
        return "undecided", {}
    if not answer.model:
        return "impossible" if answer.status == "unsat" else "undecided", {}
    return "taken", {name: answer.model.value(term) for name, term in names.items()}


def feasibility(choices: Iterable[HostTerm], path: Iterable[HostTerm], whole_path: bool = False) -> Feasibility:
    """Of some choices, on a path. Facts that share no unknown with them count only if the whole path is asked about.

    A choice that depends on a lost value, or that unread code may rule out, is never taken for certain. A fact of the
    path that is lost is only the way to the launch, so it is enough that nothing refutes it.
    """
    chosen = dict.fromkeys(part for each in choices for part in build.conjuncts(each))
    path = list(path)
    verdict: Feasibility = "undecided" if is_tested_unread(chosen, path) else "taken"
    for group in walks.independent([*chosen, *(fact for fact in path if fact not in chosen)]):
        is_chosen = any(fact in chosen for fact in group)
        if is_chosen or whole_path:
            answer = _solve(group)
            if answer == "impossible":
                return answer
            is_lost = any(fact.is_lost for fact in group)
            if (is_chosen and is_lost) or (answer == "undecided" and not is_lost):
                verdict = "undecided"
    return verdict


@lru_cache(maxsize=1024)
def _solve(facts: tuple[HostTerm, ...]) -> Feasibility:
    if terms.FALSE in facts:
        return "impossible"
    parts = sorted(walks.subterms(facts, walks.is_leaf), key=lambda term: term.depth)
    if len(parts) > MAX_TERMS:
        return "undecided"
    leaves = list(filter(walks.is_leaf, parts))
    if any(_all_hold(facts, dict.fromkeys(leaves, number)) for number in _LIKELY_VALUES):
        return "taken"
    values: dict[HostTerm, smt.Term] = {}
    try:
        for part in parts:
            values[part] = _integer(part, [] if walks.is_leaf(part) else [values[arg] for arg in part.args])
        formula = booleans.all_of(*(booleans.as_condition(values[each]) for each in facts))
        with Solver(time.monotonic() + MAX_SECONDS) as solver:
            answer = solver.decide(formula, Effort.WITNESS)
    except (UndecidedError, OutOfTimeError):
        return "undecided"
    if not answer.model:
        return "impossible" if answer.status == "unsat" else "undecided"
    return "taken" if _all_hold(facts, {leaf: answer.model.value(values[leaf]) for leaf in leaves}) else "undecided"


def _all_hold(facts: Iterable[HostTerm], values: Mapping[HostTerm, int]) -> bool:
    inputs = {leaf: terms.constant(leaf.bits, number) for leaf, number in values.items()}
    return all(walks.substitute(fact, inputs) is terms.TRUE for fact in facts)


def _integer(term: HostTerm, operands: list[smt.Term]) -> smt.Term:
    """A term's value, read as signed; a truth value is 0 or 1."""
    width = arithmetic.Width(term.bits, term.bits > 1)
    op = term.op.removesuffix(".nsw")
    if term.is_constant:
        return smt.constant(term.signed if term.bits > 1 else term.value)
    if op in ("ult", "ule", "udiv", "urem", "lshr", "zext"):
        operands = [arithmetic.wrap(each, arithmetic.Width(term.args[0].bits, False)) for each in operands]
    is_by_constant = len(operands) == 2 and operands[1].is_constant
    match op, operands:
        case (("eq" | "ne" | "slt" | "sle" | "ult" | "ule"), [left, right]) if term.args[0].bits > 1 or op[0] != "s":
            tests = {"eq": booleans.equal, "ne": booleans.differ, "lt": booleans.less, "le": booleans.at_most}
            return booleans.as_number(tests[op[-2:]](left, right))
        case "not", [value]:
            return smt.constant(1) - value
        case "all", _:
            return booleans.as_number(booleans.all_of(*map(booleans.as_condition, operands)))
        case "ite", [test, if_true, if_false]:
            return booleans.choose(booleans.as_condition(test), if_true, if_false)
        case "zext" | "sext" | "trunc", [value]:
            result = -value if op == "sext" and term.args[0].bits == 1 else value
        case "add" | "sub" | "mul", [left, right]:
            result = left + right if op == "add" else left - right if op == "sub" else left * right
            if op != term.op:
                return result  # signed arithmetic that executes does not overflow
        case "sdiv" | "udiv", [left, right] if is_by_constant:
            result = arithmetic.quotient(left, right)
        case "srem" | "urem", [left, right] if is_by_constant:
            result = arithmetic.remainder(left, right)
        case "shl", [left, right] if is_by_constant:
            result = left * arithmetic.power_of_two(right)
        case "lshr" | "ashr", [left, right] if is_by_constant:
            result = arithmetic.floor_divide(left, arithmetic.power_of_two(right))
        case "and" | "or" | "xor", [left, right]:
            result = {"and": arithmetic.bit_and, "or": arithmetic.bit_or, "xor": arithmetic.bit_xor}[op](left, right)
        case _:
            return smt.variable(smt.Symbol(f"host.{terms.next_serial()}", "argument", width.low, width.high))
    return arithmetic.wrap(result, width)
