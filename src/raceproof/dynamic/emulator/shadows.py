"""How unwritten bits pass through the instructions that touch only registers, as in MemorySanitizer.

    int word = s[i];              // nothing has written s[i], so all 32 bits are unwritten
    word = word & ~0xff | 7;      // now the low 8 are written
    x = ok ? word : 0;            // none are unwritten if `ok` is false
    y = word + 1;                 // arithmetic makes all of them unwritten

A value's shadow is code that computes, beside it, which of its bits are unwritten and which read they came from.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from raceproof.dynamic.emulator import abi
from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.folding import constant
from raceproof.ir.values import I32, Constant, Type, Undefined, Value

WRITTEN = Constant(I32, abi.WRITTEN)


class ValueShadow(NamedTuple):
    origin: Value = WRITTEN  # the runtime's number for the read; WRITTEN exactly if no bit is unwritten
    bits: Value | None = None  # None: all bits or none, which costs less


CLEAN = ValueShadow()


def integer_type(value: Value) -> Type:
    return Type("int", value.type.bits)


class Propagation:
    """An operand that `varies` has other values in other runs, so no bit counts as written on its account."""

    def __init__(
        self, builder: Builder, shadow_of: Callable[[Value], ValueShadow], varies: Callable[[Value], bool]
    ) -> None:
        self._builder, self._shadow_of, self._varies = builder, shadow_of, varies

    def bits(self, shadow: ValueShadow, kind: Type) -> Value:
        if shadow.bits is not None:
            return shadow.bits
        return self._builder.resize(self._builder.compare("ne", shadow.origin, WRITTEN), kind, signed=True)

    def earliest(self, *shadows: ValueShadow) -> Value:
        origins = dict.fromkeys(each.origin for each in shadows if each.origin != WRITTEN)
        return reduce(lambda one, other: self._builder.binary("umin", one, other), origins or [WRITTEN])

    def spread(self, values: list[Value]) -> ValueShadow:
        """Every bit of the result depends on every bit of these."""
        return ValueShadow(self.earliest(*map(self._shadow_of, values)))

    def result(self, instruction: ins.Instruction, kind: Type) -> ValueShadow:
        match instruction:
            case ins.Binary("and" | "or" | "xor"):
                return self._bitwise(instruction, kind)
            case ins.Binary("shl" | "lshr" | "ashr" as op, left, right) if not self._varies(right):
                shadow = self._shadow_of(left)
                moved = self._exact(shadow.origin, self._builder.binary(op, self.bits(shadow, kind), _number(right)))
                return self.spoilt(moved, self._shadow_of(right), kind)
            case ins.Binary("mul", left, Constant(_, factor) as right) if factor.bit_count() == 1:
                shadow = self._shadow_of(left)  # a left shift, which the PTX front end writes as a product
                return self._exact(shadow.origin, self._builder.binary("mul", self.bits(shadow, kind), right))
            case ins.Cast("bitcast", value):
                return self._shadow_of(value)
            case ins.Cast("zext" | "sext" | "trunc" as op, value):
                shadow = self._shadow_of(value)
                if shadow.bits is None and op != "zext":
                    return shadow
                bits = self._builder.resize(self.bits(shadow, value.type), kind, signed=op == "sext")
                return self._exact(shadow.origin, bits) if op == "trunc" else ValueShadow(shadow.origin, bits)
            case ins.Select():
                return self._select(instruction, kind)
        return self.spread(instruction.operands())

    def _exact(self, origin: Value, bits: Value) -> ValueShadow:
        return ValueShadow(self._builder.select(self._builder.truth(bits), origin, WRITTEN), bits)

    def spoilt(self, shadow: ValueShadow, by: ValueShadow, kind: Type) -> ValueShadow:
        """With all bits unwritten if any of `by` are."""
        if by.origin == WRITTEN:
            return shadow
        if shadow.bits is None:
            return ValueShadow(self.earliest(shadow, by))
        bits = self._builder.binary("or", shadow.bits, self.bits(ValueShadow(by.origin), kind))
        return ValueShadow(self.earliest(shadow, by), bits)

    def _bitwise(self, instruction: ins.Binary, kind: Type) -> ValueShadow:
        """A written 0 decides an `and`, and a written 1 an `or`."""
        builder, operands = self._builder, (instruction.left, instruction.right)
        shadows = [self._shadow_of(each) for each in operands]
        unwritten = [self.bits(each, kind) for each in shadows]
        bits = builder.binary("or", *unwritten)
        for operand, own in zip(operands, unwritten, strict=True):
            if instruction.op != "xor" and not self._varies(operand):
                undecided = builder.binary("xor", _number(operand), -1 if instruction.op == "or" else 0)
                bits = builder.binary("and", bits, builder.binary("or", undecided, own))
        return self._exact(self.earliest(*shadows), bits)

    def _select(self, select: ins.Select, kind: Type) -> ValueShadow:
        builder, condition = self._builder, _number(select.condition)
        one, other = self._shadow_of(select.if_true), self._shadow_of(select.if_false)
        if self._varies(select.condition):
            return self.spread(select.operands())
        whole = one.bits is None and other.bits is None
        bits = None if whole else builder.select(condition, self.bits(one, kind), self.bits(other, kind))
        chosen = ValueShadow(builder.select(condition, one.origin, other.origin), bits)
        return self.spoilt(chosen, self._shadow_of(select.condition), kind)


def _number(value: Value) -> Value:
    """No shadow depends on the value of an unwritten bit, so any will do."""
    return constant(value.type, 0) if type(value) is Undefined else value
