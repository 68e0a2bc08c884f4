"""Terms as C-like text, for people."""

from collections.abc import Mapping

from raceproof.smt.booleans import disjuncts
from raceproof.smt.terms import Term, combine, constant_part, monomials

_MAX_DEPTH = 12
_INFIX = {"//": "/", "mod": "%", "/": "/", "%": "%"}
_CHOICE, _OR, _AND, _BITWISE, _COMPARE, _SUM, _PRODUCT, _TIGHT = range(8)


def show(term: Term, names: Mapping[Term, str] | None = None, context: int = _CHOICE, depth: int = 0) -> str:
    """Terms in `names` are shown by their name."""
    if names and term in names:
        return names[term]
    if depth > _MAX_DEPTH and term.args:
        return "..."

    def inner(part: Term, precedence: int = _CHOICE) -> str:
        return show(part, names, precedence, depth + 1)

    def compared(difference: Term, relation: str) -> str:
        left = combine([(monomial, scale) for monomial, scale in monomials(difference) if scale > 0])
        right = left - difference
        if left.is_constant:
            offset = constant_part(right)
            return f"{inner(right - offset, _SUM)} {relation.replace('<', '>')} {-offset}"
        if relation == "<=" and (right.is_constant or constant_part(right) == -1):
            right, relation = right + 1, "<"
        return f"{inner(left, _SUM)} {relation} {inner(right, _SUM)}"

    args = term.args
    match term.op:
        case "constant":
            return str(term.low)
        case "true" | "false":
            return term.op
        case "variable":
            return term.symbol.name
        case "apply" if term.symbol.role == "function":
            return f"{term.symbol.name}({', '.join(map(inner, args))})"
        case "apply":
            return ("?" if term.symbol.approximated else "") + (term.symbol.variable or term.symbol.name)
        case "min" | "max":
            return f"{term.op}({inner(args[0])}, {inner(args[1])})"
        case "wrap":
            return f"{'' if term.data[0].signed else 'u'}int{term.data[0].bits}({inner(args[0])})"
        case "group":
            return inner(args[0], context)
        case "2**":
            return f"(1 << {inner(args[0], _TIGHT)})"
        case "sum":
            parts = [
                (scale, inner(monomial, _PRODUCT) + ("" if abs(scale) == 1 else f" * {abs(scale)}"))
                for monomial, scale in sorted(monomials(term), key=lambda part: part[1] < 0)
            ]
            if offset := constant_part(term):
                parts.insert(0 if parts[0][0] < 0 < offset else len(parts), (offset, str(abs(offset))))
            text = "".join(f" {'-' if scale < 0 else '+'} {part}" for scale, part in parts)
            text, precedence = ("-" if parts[0][0] < 0 else "") + text[3:], _SUM
        case "product":
            text, precedence = " * ".join(inner(factor, _TIGHT) for factor in args), _PRODUCT
        case "bitand":
            text, precedence = f"{inner(args[0], _PRODUCT)} & {inner(args[1], _PRODUCT)}", _BITWISE
        case "choice":
            text, precedence = f"{inner(args[0], _OR)} ? {inner(args[1], _OR)} : {inner(args[2])}", _CHOICE
        case "<=0" | "==0":
            text, precedence = compared(args[0], term.op[:2]), _COMPARE
        case "not" if args[0].op == "==0":
            text, precedence = compared(args[0].args[0], "!="), _COMPARE
        case "not":
            text, precedence = " || ".join(inner(part, _BITWISE) for part in disjuncts(term)), _OR
        case "all":
            text, precedence = " && ".join(inner(part, _AND) for part in args), _AND
        case _:
            text, precedence = f"{inner(args[0], _TIGHT)} {_INFIX[term.op]} {inner(args[1], _TIGHT)}", _PRODUCT
    return f"({text})" if precedence < context else text
