"""The C expressions that assumptions are written in. They compute with mathematical integers.

`/` and `%` truncate as in C. Names are arguments (`n`, `p.width`), `blockDim.x` and its kin, or host variables.
`length(p)` is a name too: that of the number of elements of `p`.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

from raceproof.core.division import c_quotient, c_remainder
from raceproof.core.errors import InputError

ARRAY_FACTS = {"distinct": 1, "sorted": 1, "range": 3, "in_bounds": 1}
MAX_LENGTH = 4000
MAX_SHIFT = 64


class Number(NamedTuple):
    value: int


class Name(NamedTuple):
    name: str


class Item(NamedTuple):
    """An element of an array at the start of the launch."""

    array: str
    position: "Expression"


class Operation(NamedTuple):
    """A C operator (`?:` has three operands; `-`, `!` and `~` may have one), `min` or `max`."""

    op: str
    operands: tuple["Expression", ...]


class ArrayFact(NamedTuple):
    """`distinct(p)`, `sorted(p)`, `range(p, low, high)`, `in_bounds(p)` or `no_overlap(p, stride, ...)`.

    It stands alone, or in a chain of `&&`.
    """

    kind: str
    array: str
    bounds: tuple["Expression", ...] = ()

    @property
    def is_about_contents(self) -> bool:
        return self.kind not in ("in_bounds", "no_overlap")


Expression = Number | Name | Item | Operation | ArrayFact


def length_of(array: str) -> Name:
    return Name(f"length({array})")


def measured_array(name: str) -> str | None:
    """`p`, for the name `length(p)`."""
    return name[len("length(") : -1] if name.startswith("length(") and name.endswith(")") else None


# Operator, precedence and meaning.
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "*": (10, operator.mul),
    "/": (10, c_quotient),
    "%": (10, c_remainder),
    "+": (9, operator.add),
    "-": (9, operator.sub),
    "<<": (8, lambda left, right: left << min(max(right, 0), MAX_SHIFT)),
    ">>": (8, lambda left, right: left >> min(max(right, 0), MAX_SHIFT)),
    "<": (7, operator.lt),
    "<=": (7, operator.le),
    ">": (7, operator.gt),
    ">=": (7, operator.ge),
    "==": (6, operator.eq),
    "!=": (6, operator.ne),
    "&": (5, operator.and_),
    "^": (4, operator.xor),
    "|": (3, operator.or_),
    "&&": (2, lambda left, right: bool(left and right)),
    "||": (1, lambda left, right: bool(left or right)),
}
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "!": operator.not_, "~": operator.invert}


def parse(text: str) -> Expression:
    from pycparser import c_parser

    if len(text) > MAX_LENGTH:
        raise InputError(f"an assumption is longer than {MAX_LENGTH} characters")
    try:
        declarations = c_parser.CParser().parse(f"int assumption = ({text}\n);").ext
        if len(declarations) != 1:
            raise ValueError("it is not one expression")
        expression = _convert(declarations[0].init)
        for part in conjuncts(expression):
            if any(isinstance(inner, ArrayFact) and inner is not part for inner in walk(part)):
                raise ValueError("distinct, sorted, range, in_bounds and no_overlap can only be joined with &&")
    except c_parser.ParseError as problem:
        raise InputError(f"cannot read the assumption {text!r}: it is not a C expression") from problem
    except (ValueError, RecursionError) as problem:
        cause = "it is nested too deeply" if isinstance(problem, RecursionError) else problem
        raise InputError(f"cannot read the assumption {text!r}: {cause}") from problem
    return expression


def _convert(node: Any) -> Expression:
    match type(node).__name__:
        case "Constant" if "int" in node.type and not node.value.startswith("'"):
            digits = node.value.rstrip("uUlL")
            number = int(digits, 8 if digits.isdigit() and digits.startswith("0") else 0)
            if number >> 64:
                raise ValueError("a number does not fit 64 bits")
            return Number(number)
        case "ID" if node.name in ("true", "false", "nullptr", "NULL"):
            return Number(int(node.name == "true"))
        case "ID" | "StructRef":
            return Name(_path(node))
        case "ArrayRef":
            return Item(_path(node.name), _convert(node.subscript))
        case "UnaryOp" if node.op == "*":
            return Item(_path(node.expr), Number(0))
        case "UnaryOp" if node.op == "+":
            return _convert(node.expr)
        case "UnaryOp" if node.op in _UNARY:
            return Operation(node.op, (_convert(node.expr),))
        case "BinaryOp":
            return Operation(node.op, (_convert(node.left), _convert(node.right)))
        case "TernaryOp":
            return Operation("?:", (_convert(node.cond), _convert(node.iftrue), _convert(node.iffalse)))
        case "FuncCall":
            function, arguments = _path(node.name), node.args.exprs if node.args else []
            if function in ("min", "max") and len(arguments) == 2:
                return Operation(function, tuple(map(_convert, arguments)))
            if function == "length" and len(arguments) == 1:
                return length_of(_path(arguments[0]))
            if function == "no_overlap" and len(arguments) > 1:
                return ArrayFact(function, _path(arguments[0]), tuple(Name(_path(each)) for each in arguments[1:]))
            if ARRAY_FACTS.get(function) == len(arguments):
                return ArrayFact(function, _path(arguments[0]), tuple(map(_convert, arguments[1:])))
            raise ValueError(
                "the functions are min(a, b), max(a, b), length(p), in_bounds(p), distinct(p), sorted(p),"
                " range(p, low, high) and no_overlap(p, stride, ...)"
            )
        case "Assignment":
            raise ValueError("it assigns; write == to compare")
    raise ValueError("only integers, names, array elements and C's arithmetic and logical operators are allowed")


def _path(node: Any) -> str:
    match type(node).__name__:
        case "ID":
            return str(node.name)
        case "StructRef" if node.type == ".":
            return f"{_path(node.name)}.{node.field.name}"
        case "ArrayRef":
            return f"{_path(node.name)}[{show(_convert(node.subscript))}]"
    raise ValueError("a name is expected")


def walk(expression: Expression) -> Iterator[Expression]:
    yield expression
    match expression:
        case Item(_, position):
            yield from walk(position)
        case Operation(_, inner) | ArrayFact(_, _, inner):
            for operand in inner:
                yield from walk(operand)


def variables_in(*expressions: Expression) -> set[str]:
    return {part.name for each in expressions for part in walk(each) if isinstance(part, Name)}


def conjuncts(expression: Expression) -> list[Expression]:
    if isinstance(expression, Operation) and expression.op == "&&":
        return [part for operand in expression.operands for part in conjuncts(operand)]
    return [expression]


def chain(op: str, operands: Iterable[Expression]) -> Expression:
    """`a && b && c`. There must be at least one."""
    return reduce(lambda left, right: Operation(op, (left, right)), operands)


def renamed(expression: Expression, names: Mapping[str, str]) -> Expression:
    match expression:
        case Name(name):
            return Name(names.get(name, name))
        case Number():
            return expression
        case Item(array, position):
            return Item(array, renamed(position, names))
        case Operation(op, operands):
            return Operation(op, tuple(renamed(operand, names) for operand in operands))
        case ArrayFact(kind, array, bounds):
            return ArrayFact(kind, array, tuple(renamed(bound, names) for bound in bounds))


def evaluate(expression: Expression, name: Callable[[str], int], item: Callable[[str, int], int]) -> int:
    """The value for given names and array elements. Raises ZeroDivisionError as C would fault."""

    def value(part: Expression) -> int:
        match part:
            case Number(number):
                return number
            case Name(identifier):
                return name(identifier)
            case Item(array, position):
                return item(array, value(position))
            case Operation("?:", (condition, if_true, if_false)):
                return value(if_true if value(condition) else if_false)
            case Operation("&&" | "||" as op, operands):
                return int((all if op == "&&" else any)(map(value, operands)))
            case Operation("min" | "max" as op, operands):
                return (min if op == "min" else max)(map(value, operands))
            case Operation(op, (operand,)):
                return int(_UNARY[op](value(operand)))
            case Operation(op, (left, right)):
                return int(_BINARY[op][1](value(left), value(right)))
        raise ValueError(f"{show(part)} has no single value")

    return value(expression)


def show(expression: Expression, context: int = 0) -> str:
    match expression:
        case Number(number):
            return str(number)
        case Name(name):
            return name
        case Item(array, position):
            return f"{array}[{show(position)}]"
        case ArrayFact(kind, array, bounds):
            return f"{kind}({', '.join([array, *map(show, bounds)])})"
        case Operation("min" | "max" as op, operands):
            return f"{op}({', '.join(map(show, operands))})"
        case Operation(op, (operand,)):
            text, precedence = op + show(operand, 12), 11
        case Operation(op, (left, right)):
            precedence = _BINARY[op][0]
            text = f"{show(left, precedence)} {op} {show(right, precedence + 1)}"
        case Operation(_, operands):
            text, precedence = "{} ? {} : {}".format(*(show(operand, 1) for operand in operands)), 0
    return f"({text})" if precedence < context else text
