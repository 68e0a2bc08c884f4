"""Builds and simplifies the expressions that describe a wrapper's integers.

Two operators are Python's own: `//` and `mod` round down. `in_c` spells them in C once the signs are known.
"""

from collections.abc import Iterable, Mapping
from functools import reduce

from raceproof.core.expression import Expression, Name, Number, Operation, evaluate, variables_in

Interval = tuple[int, int]
TESTS = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}  # each with its opposite
ZERO, ONE = Number(0), Number(1)
_ANY: Interval = (-(1 << 126), 1 << 126)
_IDENTITIES = {"+": ZERO, "-": ZERO, "*": ONE, "/": ONE, "//": ONE}


def operation(op: str, *operands: Expression) -> Expression:
    match op, operands:
        case "//" | "mod" | "/" | "%", (_, Number(0)):
            return ZERO  # a fact beside it says that the divisor is not 0
        case "//" | "mod", (Number(left), Number(right)):
            return Number(left // right if op == "//" else left % right)
        case _ if all(isinstance(each, Number) for each in operands):
            return Number(evaluate(Operation(op, operands), int, lambda *_: 0))
        case "+" | "*", (Number() as left, right):
            return operation(op, right, left)
        case _, (left, right) if _IDENTITIES.get(op) == right:
            return left
        case "*", (_, Number(0)):
            return ZERO
        case "mod" | "%", (_, Number(1)):
            return ZERO
        case "+" | "-", (Operation("+" | "-" as inner, (left, Number(first))), Number(second)):
            total = (first if inner == "+" else -first) + (second if op == "+" else -second)
            return operation("+" if total >= 0 else "-", left, Number(abs(total)))
        case "-" | "!=" | "<" | ">", (left, right) if left == right:
            return ZERO
        case "==" | "<=" | ">=", (left, right) if left == right:
            return ONE
        case "//" | "mod", (left, right) if (quotient := exact_quotient(left, right)) is not None:
            return quotient if op == "//" else ZERO
        case "?:", (Number(test), if_true, if_false):
            return if_true if test else if_false
        case "&&" | "||", (Number(known), other) | (other, Number(known)):
            return other if bool(known) == (op == "&&") else Number(int(op == "||"))
    return Operation(op, operands)


def negation(condition: Expression) -> Expression:
    match condition:
        case Operation(op, operands) if op in TESTS:
            return Operation(TESTS[op], operands)
        case Operation("&&" | "||" as op, operands):
            return operation("||" if op == "&&" else "&&", *map(negation, operands))
    return operation("==", condition, ZERO)


def chain(op: str, operands: Iterable[Expression]) -> Expression:
    neutral: Expression = ONE if op in ("*", "&&") else ZERO
    return reduce(lambda left, right: operation(op, left, right), operands, neutral)


def _factors(product: Expression) -> list[Expression]:
    is_product = isinstance(product, Operation) and product.op == "*"
    return [each for part in product[1] for each in _factors(part)] if is_product else [product]  # type: ignore


def exact_quotient(dividend: Expression, divisor: Expression) -> Expression | None:
    """`a * b * 8` by `b * 2` is `a * 4`. None unless the factors cancel."""
    rest = [each for each in _factors(dividend) if not isinstance(each, Number)]
    top, bottom = (
        reduce(int.__mul__, (each.value for each in _factors(side) if isinstance(each, Number)), 1)
        for side in (dividend, divisor)
    )
    for factor in (each for each in _factors(divisor) if not isinstance(each, Number)):
        if factor not in rest:
            return None
        rest.remove(factor)
    return chain("*", [*rest, Number(top // bottom)]) if bottom and top % bottom == 0 else None


def substituted(expression: Expression, values: Mapping[str, Expression]) -> Expression:
    if isinstance(expression, Operation):
        return operation(expression.op, *(substituted(each, values) for each in expression.operands))
    return values.get(expression.name, expression) if isinstance(expression, Name) else expression


def value_at(expression: Expression, values: Mapping[str, int]) -> int:
    return interval(substituted(expression, {name: Number(values[name]) for name in variables_in(expression)}), {})[0]


def interval(expression: Expression, bounds: Mapping[str, Interval]) -> Interval:
    if isinstance(expression, Number):
        return expression.value, expression.value
    if not isinstance(expression, Operation):
        return bounds.get(expression.name, _ANY) if isinstance(expression, Name) else _ANY
    op, parts = expression.op, [interval(each, bounds) for each in expression.operands]
    (a, b), (c, d) = parts[-2:] if len(parts) > 1 else (parts[0], parts[0])
    if op in (">", ">="):
        op, (a, b), (c, d) = op.replace(">", "<"), (c, d), (a, b)
    match op:
        case "+":
            return a + c, b + d
        case "-" if len(parts) == 2:
            return a - d, b - c
        case "*":
            return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
        case "//" | "/" if c > 0 and (a >= 0 or op == "//"):
            return min(a // c, a // d), max(b // c, b // d)
        case "mod" | "%" if c > 0 and (a >= 0 or op == "mod"):
            return 0, d - 1
        case "&" if max(a, c) >= 0:
            return 0, min(high for low, high in parts if low >= 0)
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "?:":
            return (c, d) if parts[0] == (0, 0) else (a, b) if parts[0] == (1, 1) else (min(a, c), max(b, d))
        case "<":
            return int(b < c), int(a < d)
        case "<=":
            return int(b <= c), int(a <= d)
        case "==":
            return int(a == b == c == d), int(a <= d and c <= b)
        case "!=":
            return int(b < c or d < a), int(not a == b == c == d)
        case "&&":
            return int(a > 0 and c > 0), int((a, b) != (0, 0) != (c, d))
        case "||":
            return int(a > 0 or c > 0), int(not a == b == c == d == 0)
    return _ANY


def in_c(expression: Expression, bounds: Mapping[str, Interval]) -> Expression:
    """Also drops the tests and the arms of `min` and `max` that the bounds decide."""
    if not isinstance(expression, Operation):
        return expression
    low, high = interval(expression, bounds)
    if low == high:
        return Number(low)
    op, operands = expression.op, [in_c(each, bounds) for each in expression.operands]
    if op not in ("//", "mod", "min", "max"):
        return operation(op, *operands)
    left, right = operands
    (a, b), (c, d) = (interval(each, bounds) for each in expression.operands)
    if op in ("min", "max"):
        return operation(op, left, right) if c < b and a < d else left if (b <= c) == (op == "min") else right
    if a >= 0 and c >= 0:
        return operation("/" if op == "//" else "%", left, right)
    remainder = operation("%", operation("+", operation("%", left, right), right), right)
    return operation("/", operation("-", left, remainder), right) if op == "//" else remainder
