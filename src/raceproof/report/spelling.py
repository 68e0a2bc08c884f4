"""Spells names and expressions as the source does, for people. JSON keeps them whole and exact."""

import re

from raceproof.core.errors import InputError
from raceproof.core.expression import Expression, Number, Operation, parse, show

MAX_NAME = 60

_HOST_VARIABLE = re.compile(r"(?<![\w./])host\.([A-Za-z]\w*)(?![\w:])")
# What the compiler calls a value that has no name in the source.
_NAMELESS = re.compile(
    r"(call|value|conv|add|sub|mul|div|rem|cond|arrayidx|ref|tmp|agg|retval|this|shl|shr|and|or|(?:size|dim|stride|numel)(?=\d))(\d*)"
)
_POWER_OF_TWO = re.compile(r"\(([\w.]+) & \1 - 1\)")  # which is right as it is, but few would trust it
_MODULI = (1 << 32, 1 << 64)


def short_name(name: str, limit: int = MAX_NAME) -> str:
    """Folds template arguments, the innermost first, until a name fits: `gemm<Tile<...>, 128>`."""
    depths, depth = [], 0
    for character in name:
        depth -= character == ">" and depth > 0
        depths.append(depth)
        depth += character == "<"
    shown = name
    for level in range(max(depths, default=0) - 1, -1, -1):
        if len(shown) > limit:
            shown = re.sub("\0+", "...", "".join(c if d <= level else "\0" for c, d in zip(name, depths, strict=True)))
    return shown


def function_name(name: str) -> str:
    """`reduce<...>` for every instance of `reduce`."""
    return short_name(name, 0)


def template_arguments(name: str) -> str:
    """`<float, 256>`, for a reader who knows which function is meant."""
    return short_name("<" + name.partition("<")[2])


def as_in_source(text: str) -> str:
    """A condition or an assumption, without the wrapping that C leaves unsaid, and with the host's own names."""
    if any(mark in text for mark in ("?", *map(str, _MODULI))):
        try:
            text = show(_unwrapped(parse(text)))
        except InputError:
            return with_host_names(text)  # it is a sentence
    return with_host_names(_POWER_OF_TWO.sub(r"(\1 & (\1 - 1))", text))


def with_host_names(text: str) -> str:
    def named(found: re.Match[str]) -> str:
        if found[1] in ("cu", "cuh", "h", "c", "cc", "cpp", "hpp", "py"):  # a file that is called `host`
            return found[0]
        nameless = _NAMELESS.fullmatch(found[1])
        return f"<host value{' ' * bool(nameless[2])}{nameless[2]}>" if nameless else found[1]

    return _HOST_VARIABLE.sub(named, text) if "host." in text else text


def _unwrapped(expression: Expression) -> Expression:
    """Undoes the two forms in which a host value is brought into the range of its type."""
    match expression:
        case Operation("?:", (Operation("<", (value, _)), raised, same)) if same == value:
            (base, amount), (own_base, own_amount) = _split(raised), _split(value)
            if base == own_base and amount - own_amount in _MODULI:
                return _unwrapped(value)
    remainder, low = _split(expression)
    match remainder:
        case Operation("%", (lifted, Number(modulus))) if modulus in _MODULI and low in (0, -modulus // 2):
            base, amount = _split(lifted)
            amount = (amount + low + modulus // 2) % modulus - modulus // 2
            inner = _unwrapped(base)
            return Operation("+" if amount > 0 else "-", (inner, Number(abs(amount)))) if amount else inner
    if isinstance(expression, Operation):
        return Operation(expression.op, tuple(map(_unwrapped, expression.operands)))
    return expression


def _split(expression: Expression) -> tuple[Expression, int]:
    """Into a term and the constant that is added to it."""
    match expression:
        case Operation("+" | "-" as op, (base, Number(amount))):
            return base, amount if op == "+" else -amount
    return expression, 0
