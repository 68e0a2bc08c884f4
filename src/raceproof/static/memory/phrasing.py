"""Writes a term over sizes and arguments as an expression that `--assume` would take, with exactly its value."""

from functools import reduce

from raceproof.core.expression import Expression, Item, Name, Number, Operation
from raceproof.smt.booleans import disjuncts
from raceproof.smt.terms import Term, combine, constant_part, factors, monomials

_MAX_SIZE = 60
_OPERATORS = {"//": "/", "/": "/", "mod": "%", "%": "%", "bitand": "&", "min": "min", "max": "max"}


class _UnspeakableError(Exception):
    pass


def phrased(term: Term) -> Expression | None:
    """None if it is too long to help a reader, or if C has no plain way to write it."""
    try:
        return _phrase(term) if term.size <= _MAX_SIZE else None
    except _UnspeakableError:
        return None


def _chain(op: str, parts: list[Expression]) -> Expression:
    return reduce(lambda left, right: Operation(op, (left, right)), parts)


def _phrase(term: Term) -> Expression:
    args = term.args
    match term.op:
        case "constant":
            return Number(term.low)
        case "variable" if term.symbol.role in ("size", "argument") and not term.symbol.is_float:
            return Name(term.symbol.name)
        case "apply" if term.symbol.role == "contents" and args[0].is_constant:
            array, loaded = term.symbol.subject
            index, rest = divmod(args[0].low, loaded.size)
            if not rest and array.element and [each.type for each in array.element.fields] == [loaded]:
                return Item(array.name, Number(index))
        case "sum" | "product":
            return _polynomial(term)
        case "group":
            return _phrase(args[0])
        case "//" | "mod" if args[0].low < 0:
            pass
        case op if op in _OPERATORS:
            return Operation(_OPERATORS[op], tuple(map(_phrase, args)))
        case "2**":
            return Operation("<<", (Number(1), _phrase(args[0])))
        case "choice":
            return Operation("?:", tuple(map(_phrase, args)))
        case "<=0" | "==0":
            return _comparison(args[0], term.op[:2])
        case "not" if args[0].op == "==0":
            return _comparison(args[0].args[0], "!=")
        case "not":
            return _chain("||", list(map(_phrase, disjuncts(term))))
        case "all":
            return _chain("&&", list(map(_phrase, args)))
    raise _UnspeakableError


def _polynomial(term: Term) -> Expression:
    summands: list[tuple[bool, Expression]] = []
    for monomial, scale in sorted(monomials(term), key=lambda part: -len(factors(part[0]))):
        # A quotient goes first, and its divisor next to it: `(n + 3) / 4 * 4 * rows`.
        parts = [_phrase(each) for each in sorted(factors(monomial), key=lambda each: each.op == "variable")]
        if abs(scale) > 1:
            parts.insert(1 if isinstance(parts[0], Operation) else 0, Number(abs(scale)))
        summands.append((scale < 0, _chain("*", parts)))
    if offset := constant_part(term):
        summands.append((offset < 0, Number(abs(offset))))
    (is_negative, result), *others = sorted(summands, key=lambda summand: summand[0])
    result = Operation("-", (result,)) if is_negative else result
    for is_negative, summand in others:
        result = Operation("-" if is_negative else "+", (result, summand))
    return result


def _comparison(difference: Term, relation: str) -> Expression:
    left = combine((monomial, scale) for monomial, scale in monomials(difference) if scale > 0)
    right = left - difference
    if left.is_constant:
        least = -constant_part(right)
        if relation == "<=" and least == 1:
            return Operation(">", (_phrase(right + least), Number(0)))
        return Operation(relation.replace("<", ">"), (_phrase(right + least), Number(least)))
    if relation == "<=" and constant_part(right) == -1 and not right.is_constant:
        return Operation("<", (_phrase(left), _phrase(right + 1)))
    return Operation(relation, (_phrase(left), _phrase(right)))
