"""Shared, normalised terms: polynomials over atoms, each with an interval and a known divisor.

Equal terms are one object, so `is` compares them and they serve as cache keys. Booleans are terms from 0 to 1.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from math import gcd
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeVar, cast

Role = Literal[
    "thread",  # threadIdx
    "block",  # blockIdx
    "counter",  # the round of a loop
    "size",  # blockDim, gridDim
    "argument",  # a scalar argument or a host variable
    "address",  # where an allocation starts
    "contents",  # memory at the start of the launch, as a function of the offset
    "function",  # arithmetic that is left uninterpreted
    "opaque",  # any other approximated value
    "defined",  # known exactly through its definition
    "auxiliary",
]


class Definition(NamedTuple):
    """What holds of a function's result, for all values that its parameters can take."""

    parameters: tuple["Term", ...]  # variables
    fact: "Callable[[], Term]"  # built only when a query needs it


@dataclass(eq=False)
class Symbol:
    """A variable, or a function if it is applied. Functions are shared by all threads."""

    name: str
    role: Role
    low: int
    high: int
    stride: int = 1  # every value is a multiple of it
    open_size: bool = False  # it is, or runs up to, a size that the launch leaves open
    choices: tuple[int, ...] = ()  # all its values, if they are few
    ceiling: "Term | None" = None  # an upper bound that is tighter than `high`
    product_limits: list[tuple[frozenset["Term"], int]] = field(default_factory=list)
    definition: "Definition | None" = None
    subject: Any = None  # the allocation or instruction that it stands for
    variable: str | None = None  # the source variable that first holds it
    is_float: bool = False  # it is the bits of a floating-point argument, whose name means another number

    @property
    def approximated(self) -> bool:
        return self.role in ("contents", "function", "opaque")


class Term:
    __slots__ = (
        "args",
        "data",
        "depth",
        "has_applications",
        "high",
        "low",
        "negation",
        "op",
        "serial",
        "size",
        "stride",
        "variables",
    )

    def __init__(self, op: str, args: tuple["Term", ...], data: Any, low: int, high: int, stride: int) -> None:
        self.op = op
        self.args = args
        self.data = data
        self.low = low
        self.high = high
        self.stride = stride
        self.serial = next(_serials)
        self.negation: Term | None = None
        depth, size, variables = 0, 1, frozenset([self] if op == "variable" else ())
        for arg in args:
            depth = max(depth, arg.depth)
            size += arg.size
            variables = variables | arg.variables if variables else arg.variables
        self.depth: int = depth + 1
        self.size: int = min(size, _HUGE_SIZE)  # as a tree
        self.variables: frozenset[Term] = variables
        self.has_applications: bool = op == "apply" or any([arg.has_applications for arg in args])  # noqa: C419

    @property
    def symbol(self) -> Symbol:
        symbol: Symbol = self.data
        return symbol

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    def __add__(self, other: "Term | int") -> "Term":
        return combine([(self, 1), (lift(other), 1)])

    def __sub__(self, other: "Term | int") -> "Term":
        return combine([(self, 1), (lift(other), -1)])

    def __neg__(self) -> "Term":
        return combine([(self, -1)])

    def __mul__(self, other: "Term | int") -> "Term":
        return multiply(self, lift(other))


_Builder = TypeVar("_Builder", bound=Callable[..., Term])
_HUGE_SIZE = 1 << 20
_by_age = attrgetter("serial")
_serials = count()
_table: dict[tuple[str, tuple[Term, ...], Any], Term] = {}


def make(op: str, args: tuple[Term, ...], data: Any, low: int, high: int, stride: int = 1) -> Term:
    key = (op, args, data)
    term = _table.get(key)
    if term is None:
        term = _table[key] = Term(op, args, data, low, high, stride)
    return term


def constant(value: int) -> Term:
    return make("constant", (), value, value, value, abs(value))


ZERO = constant(0)
ONE = constant(1)
TRUE = make("true", (), None, 1, 1)
FALSE = make("false", (), None, 0, 0)
TRUE.negation, FALSE.negation = FALSE, TRUE
_permanent = dict(_table)


_forgetters: list[Callable[[], None]] = []


def remembered(build: _Builder) -> _Builder:
    """Keeps a builder's results for as long as terms are kept."""
    cached = cache(build)
    _forgetters.append(cached.cache_clear)
    return cast(_Builder, cached)


def forget_terms() -> None:
    """Frees all terms, and makes the next kernel's answer independent of those before it."""
    global _serials
    for forget in _forgetters:
        forget()
    _table.clear()
    _table.update(_permanent)
    _serials = count(len(_permanent))


def lift(value: Term | int) -> Term:
    return value if isinstance(value, Term) else constant(value)


def atom(op: str, args: tuple[Term, ...], data: Any, low: int, high: int, stride: int = 1) -> Term:
    return constant(low) if low == high else make(op, args, data, low, high, stride)


def variable(symbol: Symbol) -> Term:
    return atom("variable", (), symbol, symbol.low, symbol.high, symbol.stride)


def apply(symbol: Symbol, arguments: Iterable[Term]) -> Term:
    return atom("apply", tuple(arguments), symbol, symbol.low, symbol.high, symbol.stride)


def in_order(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Sets iterate by address, so whatever builds terms goes through this to give the same answer in every run."""
    return tuple(sorted(terms, key=_by_age))


def monomials(term: Term) -> Iterator[tuple[Term, int]]:
    """Each non-constant summand, with its coefficient."""
    if term.op == "sum":
        return zip(term.args, term.data[0], strict=True)
    return iter(() if term.op == "constant" else [(term, 1)])


def constant_part(term: Term) -> int:
    value: int = term.data[1] if term.op == "sum" else term.data if term.op == "constant" else 0
    return value


def factors(monomial: Term) -> tuple[Term, ...]:
    return monomial.args if monomial.op == "product" else () if monomial is ONE else (monomial,)


def combine(parts: Iterable[tuple[Term, int]], offset: int = 0) -> Term:
    """The sum of `offset` and each term times its coefficient."""
    coefficients: dict[Term, int] = {}
    for term, scale in parts:
        if term.op == "sum":
            offset += scale * term.data[1]
            for monomial, coefficient in zip(term.args, term.data[0], strict=True):
                coefficients[monomial] = coefficients.get(monomial, 0) + scale * coefficient
        elif term.op == "constant":
            offset += scale * term.data
        else:
            coefficients[term] = coefficients.get(term, 0) + scale
    args = in_order([monomial for monomial, coefficient in coefficients.items() if coefficient])
    if not args:
        return constant(offset)
    scales = tuple([coefficients[monomial] for monomial in args])
    if scales == (1,) and not offset:
        return args[0]
    if known := _table.get(("sum", args, (scales, offset))):
        return known
    low = high = stride = offset
    for monomial, scale in zip(args, scales, strict=True):
        low += scale * (monomial.low if scale > 0 else monomial.high)
        high += scale * (monomial.high if scale > 0 else monomial.low)
        stride = gcd(stride, scale * monomial.stride)
    return make("sum", args, (scales, offset), low, high, stride)


def product(atoms: Iterable[Term]) -> Term:
    args = in_order(atoms)
    if len(args) < 2:
        return args[0] if args else ONE
    low = high = stride = 1
    for factor in args:
        corners = (low * factor.low, low * factor.high, high * factor.low, high * factor.high)
        low, high, stride = min(corners), max(corners), stride * factor.stride
    return make("product", args, None, low, _limited(args, high), stride)


def _limited(args: tuple[Term, ...], high: int) -> int:
    """A tighter bound for a product, if some of its factors are sizes whose product has a limit."""
    for factor in args if all(factor.low >= 0 for factor in args) else ():
        for limited, limit in factor.symbol.product_limits if factor.op == "variable" else ():
            rest = list(args)
            for member in limited.intersection(args):
                rest.remove(member)
            high = min(high, limit * product(rest).high)
    return high


# Expanding products of long sums grows exponentially, so past this size the operands stay whole.
_MAX_EXPANSION = 200
_MAX_DEGREE = 8


@remembered
def multiply(left: Term, right: Term) -> Term:
    if left.op == "constant":
        left, right = right, left
    if right.op == "constant":
        return combine([(left, right.data)])
    lefts = [*monomials(left), (ONE, constant_part(left))]
    rights = [*monomials(right), (ONE, constant_part(right))]
    degree = sum(max(len(factors(monomial)) for monomial, _ in side) for side in (lefts, rights))
    if len(lefts) * len(rights) > _MAX_EXPANSION or degree > _MAX_DEGREE:
        return product(map(group, (left, right)))
    return combine(
        (product(factors(first) + factors(second)), scale * other)
        for first, scale in lefts
        for second, other in rights
        if scale and other
    )


def group(term: Term) -> Term:
    """The same value as one atom."""
    return atom("group", (term,), None, term.low, term.high, term.stride)


def candidates(term: Term) -> range:
    """The multiples of its stride that lie in its interval. The interval's own ends need not be among them."""
    step = term.stride or 1
    return range(term.low + -term.low % step, term.high + 1, step)


def upper_bound(term: Term) -> int:
    """Like `term.high`, but knowing that an index stays below its size."""

    def raised(monomial: Term, coefficient: int) -> Term:
        if coefficient < 0 or any(factor.low < 0 for factor in factors(monomial)):
            return monomial
        result = ONE
        for factor in factors(monomial):
            result *= (factor.op == "variable" and factor.symbol.ceiling) or factor
        return result

    bound = combine([(raised(monomial, scale), scale) for monomial, scale in monomials(term)], constant_part(term))
    # The product that states a limit is older than the limit, so its interval does not show it.
    products = [(each, scale) for each, scale in monomials(bound) if each.op == "product" and scale > 0]
    excess = sum(scale * (each.high - _limited(each.args, each.high)) for each, scale in products)
    return min(term.high, bound.high - excess)


def lower_bound(term: Term) -> int:
    return -upper_bound(-term)


def subterms(*roots: Term, known: set[Term] | None = None) -> Iterator[Term]:
    """Every term under the roots once, operands first. Those in `known` are passed over, and the rest join it."""
    seen = set() if known is None else known
    stack: list[tuple[Term | None, Iterator[Term]]] = [(None, iter(roots))]
    while stack:
        for arg in stack[-1][1]:
            if arg not in seen:
                seen.add(arg)
                if arg.args:
                    stack.append((arg, iter(arg.args)))
                    break
                yield arg
        else:
            if (term := stack.pop()[0]) is not None:
                yield term
