"""Compares conditions with the sizes and arguments that the source is seen to pass."""

from collections.abc import Iterator
from itertools import islice, product

from raceproof.core.errors import InputError, UndecidedError
from raceproof.core.expression import ArrayFact, Expression, Name, Number, Operation, evaluate, show, walk
from raceproof.ir.launch import Launch
from raceproof.smt.expressions import as_term
from raceproof.smt.terms import Symbol, Term, variable
from raceproof.static.launch_space import values_of
from raceproof.static.strided import NO_OVERLAP

_MAX_LISTED = 32
_ANY = (-(1 << 63), 1 << 64)


def breaks(launch: Launch, condition: Expression) -> bool:
    values = values_of(launch)
    if isinstance(condition, ArrayFact) and condition.kind == NO_OVERLAP:
        return any(show(stride) in values for stride in condition.bounds)  # only a check can tell
    try:
        return not evaluate(condition, values.__getitem__, lambda array, position: values[f"{array}[{position}]"])
    except (KeyError, ValueError, ZeroDivisionError):
        return False  # it speaks of what the launch leaves open


def picks_among_listed_values(condition: Expression, launch: Launch) -> bool:
    """It speaks only of an `n` that the source sets to `wide ? 16 : 2`, so it could only drop one of those."""
    names = {each for each in walk(condition) if isinstance(each, Name)}
    is_scalar = launch.origin is not None and not isinstance(condition, ArrayFact)
    return is_scalar and any(names == {name} and _listed(value, launch) for name, value in _definitions(launch))


def spelled_cases(launch: Launch) -> list[Expression]:
    """What the source itself chooses among: `n == 12` for `wide ? 12 : n`, `4 << (mode & 3)` or `n == 4 || n == 12`.

    One range that a guard accepts is no such choice. The launch may rule some of the cases out.
    """
    cases = [case for name, value in _definitions(launch) for case in _choices(name, value, launch)]
    for assumption in launch.assumed():
        options = list(_disjuncts(assumption))
        is_one_value = len({each for each in walk(assumption) if isinstance(each, Name)}) == 1
        cases += options if options[1:] and (is_one_value or any(map(_fixes_a_value, options))) else []
    return list(dict.fromkeys(cases)) if launch.origin else []


def _definitions(launch: Launch) -> Iterator[tuple[Name, Expression]]:
    for assumption in launch.assumed():
        match assumption:
            case Operation("==", (Name() as name, value)):
                yield name, value


def _choices(name: Name, value: Expression, launch: Launch) -> list[Expression]:
    variants = list(islice(_variants(value), _MAX_LISTED))
    if values := _listed(value, launch):
        variants = list(map(Number, sorted(values)))
    return [Operation("==", (name, each)) for each in variants if each != value]


def _variants(value: Expression) -> Iterator[Expression]:
    """With one arm in the place of each choice."""
    if not isinstance(value, Operation):
        yield value
    elif value.op in ("min", "max") or (value.op == "?:" and not _is_arithmetic(value)):
        yield from (each for arm in value.operands[-2:] for each in _variants(arm))
    else:
        options = (list(islice(_variants(each), _MAX_LISTED)) for each in value.operands)
        yield from (Operation(value.op, operands) for operands in product(*options))


def _is_arithmetic(choice: Operation) -> bool:
    """It only spells a conversion, `n < 0 ? n + 4294967296 : n`, or rounds up: `n % 16 ? n / 16 + 1 : n / 16`."""
    match choice.operands:
        case (Operation(_, (Operation("%", divided), Number(0))), *arms) if Operation("/", divided) in arms:
            return True
        case (Operation("<", (tested, Number())), Operation("+" | "-", (_, Number(step))), kept):
            return tested == kept and step >= 128
    return False


def _listed(value: Expression, launch: Launch) -> set[int]:
    """All that it can be, if that is a few values whatever the inputs are. Otherwise nothing."""
    match value:
        case Number(number):
            return {number}
        case Operation("?:", (_, if_true, if_false)):
            first, second = _listed(if_true, launch), _listed(if_false, launch)
            found = first | second if first and second else set()
        case Operation(op, operands):
            cases = (each for each in product(*(_listed(one, launch) for one in operands)) if op not in "/%" or each[1])
            found = {evaluate(Operation(op, tuple(map(Number, each))), int, lambda *_: 0) for each in cases}
        case _:
            found = set()
    return found if 0 < len(found) <= _MAX_LISTED else _short_range(value, launch)


def _short_range(value: Expression, launch: Launch) -> set[int]:
    """That of a comparison, a mask or a remainder."""
    names = {each: launch.host_variables.get(each.name, _ANY) for each in walk(value) if isinstance(each, Name)}
    variables: dict[Expression, Term] = {each: variable(Symbol(each.name, "argument", *names[each])) for each in names}
    try:
        term = as_term(value, variables.__getitem__)
    except (InputError, UndecidedError, KeyError):
        return set()
    return set(range(term.low, term.high + 1)) if term.high - term.low < _MAX_LISTED else set()


def _disjuncts(test: Expression) -> Iterator[Expression]:
    if isinstance(test, Operation) and test.op == "||":
        for operand in test.operands:
            yield from _disjuncts(operand)
    else:
        yield test


def _fixes_a_value(test: Expression) -> bool:
    match test:
        case Operation("&&" | "||", operands):
            return any(map(_fixes_a_value, operands))
        case Operation("==", (Name(), Number())):
            return True
    return False
