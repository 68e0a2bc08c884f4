"""From terms, which wrap, to the expressions of assumptions, which do not.

Each value carries bounds. Where they show that an operation cannot wrap it is written plainly, and elsewhere the wrap
is spelled out. Whatever has no spelling becomes a host variable.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from raceproof.core.expression import Expression, Name, Number, Operation, chain
from raceproof.host import build, terms, walks
from raceproof.host.terms import HostTerm

MAX_SIZE = 48
MAX_FREE_DIVISOR = 1024  # a quotient by more is too small to pass for any value

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_MIRRORED = {"<": ">", "<=": ">="}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_NEVER_NEGATIVE = ("size", "stride", "dim", "numel")


class Bounded(NamedTuple):
    expression: Expression
    low: int
    high: int


def limits(bits: int, signed: bool) -> tuple[int, int]:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if signed and bits > 1 else (0, (1 << bits) - 1)


def _number(value: int) -> Bounded:
    return Bounded(Number(value), value, value)


def _sum(left: Expression, right: Expression, sign: int = 1) -> Expression:
    if not isinstance(right, Number):
        return Operation("+" if sign > 0 else "-", (left, right))
    amount = sign * right.value
    if isinstance(left, Operation) and left.op in "+-" and isinstance(last := left.operands[-1], Number):
        amount += last.value if left.op == "+" else -last.value
        left = left.operands[0]
    return Operation("+" if amount > 0 else "-", (left, Number(abs(amount)))) if amount else left


def wrapped(value: Bounded, bits: int, signed: bool) -> Bounded:
    low, high = limits(bits, signed)
    modulus, result = 1 << bits, value.expression
    if low <= value.low and value.high <= high:
        return value
    if isinstance(result, Number):
        return _number((result.value - low) % modulus + low)
    if low - modulus <= value.low and value.high <= high:
        result = Operation("?:", (Operation("<", (result, Number(low))), _sum(result, Number(modulus)), result))
    else:
        lift = max(0, -((value.low - low) // modulus)) * modulus - low
        result = _sum(Operation("%", (_sum(result, Number(lift)), Number(modulus))), Number(low))
    return Bounded(result, low, high)


def tree_size(term: HostTerm, sizes: dict[HostTerm, int]) -> int:
    if term not in sizes:
        sizes[term] = 1 if term.op == "of" else 1 + sum(tree_size(arg, sizes) for arg in term.args)
    return sizes[term]


def as_leaves(values: list[HostTerm]) -> dict[HostTerm, int]:
    """The sizes to start from: an argument or a dimension is spelled by its name, however it was computed."""
    return dict.fromkeys([*values, *(each.args[0] for each in values if each.op in ("zext", "sext"))], 1)


class Translator:
    def __init__(self, values: list[HostTerm], facts: list[HostTerm], taken: Collection[str]) -> None:
        self.named: dict[HostTerm, Bounded] = {}
        self.host_variables: dict[str, tuple[int, int]] = {}
        self.unspelled: set[HostTerm] = set()  # the values and facts that were too long to say
        self.premises: list[str] = []  # that its relations rest on
        self._taken = taken
        self._sizes = as_leaves(values)
        everything = walks.subterms([*values, *facts], stop=lambda term: term.op == "of")
        self._uses = Counter([*values, *(arg for term in everything if term.op != "of" for arg in term.args)])
        self._bounds = bounds_in(facts)

    def spells(self, values: Iterable[HostTerm]) -> bool:
        """Whether what it has said of these values leaves them no freer than the host code does."""
        return self.unspelled.isdisjoint(walks.subterms(values, walks.is_leaf)) if self.unspelled else True

    def value(self, term: HostTerm, signed: bool) -> Bounded:
        value = wrapped(self.congruent(term, signed), term.bits, signed)
        return self._narrowed(term, value, signed)

    def _narrowed(self, term: HostTerm, value: Bounded, signed: bool) -> Bounded:
        low, high = self._bounds.get((term, signed), value[1:])
        return Bounded(value.expression, max(low, value.low), min(high, value.high))

    def congruent(self, term: HostTerm, signed: bool) -> Bounded:
        """A value that equals the term modulo its width."""
        if term not in self.named:
            if value := self.definition(term, signed):
                low, high = limits(term.bits, True)
                return self._narrowed(term, value, True) if low <= value.low and value.high <= high else value
            self.named[term] = self._variable(term, signed)
        value = self.named[term]
        return self._narrowed(term, value, value.low < 0 or (signed and value.high < 1 << term.bits - 1))

    def condition(self, term: HostTerm) -> Expression:
        if term not in self.named and (spelled := self._spell_condition(term)):
            return spelled
        if term in self.named and isinstance(test := self.named[term].expression, Operation):
            return test
        return Operation("!=", (self.congruent(term, False).expression, Number(0)))

    def _spell_condition(self, term: HostTerm) -> Expression | None:
        if term.op == "not" and term.args[0].op == "all":
            return chain("||", (self.condition(build.negation(arg)) for arg in term.args[0].args))
        if term.op == "not":
            return Operation("!", (self.condition(term.args[0]),))
        if term.op == "all":
            return chain("&&", map(self.condition, term.args))
        if term.op not in build.COMPARISONS or _uses_pointer(term):
            return None
        op, (left, right) = _COMPARISONS[term.op[-2:]], term.args
        if left.is_constant:
            op, left, right = _MIRRORED.get(op, op), right, left
        signed = term.op[0] == "s" or (term.op[0] != "u" and self._prefers_signed(left))
        return Operation(op, (self.value(left, signed).expression, self.value(right, signed).expression))

    def _prefers_signed(self, term: HostTerm) -> bool:
        return self.congruent(term, term.op not in ("udiv", "urem", "lshr")).high < 1 << term.bits - 1

    def definition(self, term: HostTerm, signed: bool) -> Bounded | None:
        """The term spelled through its operands. None if that would say nothing."""
        if term.is_constant:
            return _number(term.signed if term.bits > 1 else term.value)
        if _uses_pointer(term) or self._is_free(term):
            return None
        if term.op == "concat" or sum(tree_size(arg, self._sizes) for arg in term.args) >= MAX_SIZE:
            self.unspelled.add(term)
            return None
        if term.op in ("zext", "sext"):
            inner = term.args[0]
            return self.value(inner, term.op == "sext") if inner.bits > 1 or term.op == "zext" else None
        if term.op == "trunc":
            return (
                wrapped(self.congruent(term.args[0], signed), 1, False)
                if term.bits == 1
                else self.congruent(term.args[0], signed)
            )
        if term.bits == 1:
            spelled = self._spell_condition(term)
            return Bounded(spelled, 0, 1) if spelled else None
        if term.op == "ite":
            return self._choice(term, signed)
        return self._arithmetic(term, signed) if term.op.removesuffix(".nsw") in build.ARITHMETIC else None

    def _is_free(self, term: HostTerm) -> bool:
        """Whether the term can take any value, through an unknown that nothing else mentions."""
        if term.op in ("symbol", "of"):
            return True
        operands: tuple[HostTerm, ...] = ()
        if term.op.removesuffix(".nsw") in ("add", "sub", "trunc"):
            operands = term.args
        elif term.op in ("sdiv", "udiv") and term.args[1].is_constant and term.args[1].value <= MAX_FREE_DIVISOR:
            operands = term.args[:1]
        return any(self._uses[each] == 1 and each not in self.named and self._is_free(each) for each in operands)

    def _choice(self, term: HostTerm, signed: bool) -> Bounded:
        test, first, second = term.args
        if test.op[-2:] in ("lt", "le") and {first, second} == set(test.args):
            left, right = (self.value(arm, test.op[0] == "s") for arm in (first, second))
            pick = min if first is test.args[0] else max
            spelled = Operation(pick.__name__, (left.expression, right.expression))
            return Bounded(spelled, pick(left.low, right.low), pick(left.high, right.high))
        left, right = self.congruent(first, signed), self.congruent(second, signed)
        spelled = Operation("?:", (self.condition(test), left.expression, right.expression))
        return Bounded(spelled, min(left.low, right.low), max(left.high, right.high))

    def _arithmetic(self, term: HostTerm, signed: bool) -> Bounded | None:
        op, bits, is_exact = term.op.removesuffix(".nsw"), term.bits, term.op.endswith(".nsw")
        first, second = term.args
        if op in ("add", "sub", "mul", "shl"):
            left, right = (self.value(arg, True) if is_exact else self.congruent(arg, signed) for arg in term.args)
            if op == "shl":
                count = self.value(second, False)
                power = Operation("<<", (Number(1), count.expression))
                right = (
                    _number(1 << second.value) if second.is_constant else Bounded(power, 1, 1 << min(count.high, bits))
                )
            value = _ring_operation(op, left, right)
            low, high = limits(bits, True) if is_exact else value[1:]
            return Bounded(value.expression, max(low, value.low), min(high, value.high))
        if op in _BITWISE:
            return self._bitwise(op, first, second)
        left, right = (self.value(arg, op in ("sdiv", "srem", "ashr")) for arg in term.args)
        least, reach = min(left.low, 0), max(-left.low, left.high)
        if op in ("lshr", "ashr"):
            shift = max(right.low, 0)
            return Bounded(
                Operation(">>", (left.expression, right.expression)), least >> shift, max(left.high, 0) >> shift
            )
        spelled = Operation("/" if "div" in op else "%", (left.expression, right.expression))
        if "rem" in op:
            greatest = max(-right.low, right.high) - 1
            return Bounded(spelled, max(least, -greatest), min(max(left.high, 0), greatest))
        if right.low < 0:
            return Bounded(spelled, -reach, min(reach, limits(bits, True)[1]))
        return Bounded(spelled, -(-least // max(right.low, 1)), max(left.high, 0) // max(right.low, 1))

    def _bitwise(self, op: str, first: HostTerm, second: HostTerm) -> Bounded:
        left = self.value(first, self._prefers_signed(first))
        if op == "and" and second.is_constant and second.signed < 0 and (step := -second.signed) & step - 1 == 0:
            shifted = Operation(">>", (left.expression, Number(step.bit_length() - 1)))
            return Bounded(Operation("*", (shifted, Number(step))), left.low // step * step, left.high)
        # The low bits of the result depend only on the low bits of the operands.
        right = self.congruent(second, left.low < 0)
        spelled = Operation(_BITWISE[op], (left.expression, right.expression))
        if op == "and" and max(left.low, right.low) >= 0:
            return Bounded(spelled, 0, min(each.high for each in (left, right) if each.low >= 0))
        reach = 1 << max(left.high, right.high, -left.low - 1, -right.low - 1).bit_length()
        return Bounded(spelled, 0 if min(left.low, right.low) >= 0 else -reach, reach - 1)

    def _variable(self, term: HostTerm, signed: bool) -> Bounded:
        low, high = limits(term.bits, signed)
        if term.op == "of" and term.value in _NEVER_NEGATIVE:
            low, high = 0, limits(term.bits, True)[1]
        leaf = next((each for each in walks.subterms([term]) if each.op in ("symbol", "of")), term)
        hint = (
            leaf.value.name if leaf.op == "symbol" else leaf.value.removeprefix(terms.FLOAT) if leaf.op == "of" else ""
        )
        word = re.match(r"[A-Za-z]\w*", hint)
        stem = name = f"host.{word[0] if word else 'value'}"
        for number in range(2, len(self.host_variables) + len(self._taken) + 3):
            name = f"{stem}{number}" if name in self.host_variables or name in self._taken else name
        self.host_variables[name] = (low, high)
        return Bounded(Name(name), low, high)


def _uses_pointer(term: HostTerm) -> bool:
    """`end - begin` has no spelling, and becomes a variable. What is computed from it then has one."""
    return term.is_pointer or any(arg.is_pointer for arg in term.args)


def _ring_operation(op: str, left: Bounded, right: Bounded) -> Bounded:
    if op == "add":
        return Bounded(_sum(left.expression, right.expression), left.low + right.low, left.high + right.high)
    if op == "sub":
        return Bounded(_sum(left.expression, right.expression, -1), left.low - right.high, left.high - right.low)
    corners = [one * other for one in left[1:] for other in right[1:]]
    return Bounded(Operation("*", (left.expression, right.expression)), min(corners), max(corners))


def bounds_in(facts: list[HostTerm]) -> dict[tuple[HostTerm, bool], tuple[int, int]]:
    """What comparisons with constants say of a term, read as signed or unsigned."""
    bounds: dict[tuple[HostTerm, bool], tuple[int, int]] = {}
    for fact in facts:
        if fact.op in ("slt", "sle", "ult", "ule") and any(arg.is_constant for arg in fact.args):
            signed, gap, is_lower = fact.op[0] == "s", fact.op.endswith("lt"), fact.args[0].is_constant
            limit, term = fact.args if is_lower else fact.args[::-1]
            number = limit.signed if signed else limit.value
            low, high = bounds.get((term, signed), limits(term.bits, signed))
            bounds[term, signed] = (max(low, number + gap), high) if is_lower else (low, min(high, number - gap))
    for (term, signed), (low, high) in list(bounds.items()):
        if not signed and high < 1 << term.bits - 1:
            least, greatest = bounds.get((term, True), (low, high))
            bounds[term, True] = max(low, least), min(high, greatest)
    return bounds
