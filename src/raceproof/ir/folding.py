"""Finds the value of an instruction from its operands alone.

Nothing here regroups arithmetic, since the rules for overflow speak of the sums and products in the source. Nothing
chooses a value for `Undefined`, and the only accesses that fold are reads of `const` objects.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol

from raceproof.core.division import c_quotient, c_remainder
from raceproof.ir import instructions as ins
from raceproof.ir.values import BOOL, I64, POINTER, Address, Constant, Type, Undefined, Value

TRUE, FALSE = Constant(BOOL, 1), Constant(BOOL, 0)
_MAX_DEPTH = 8
_LARGEST_ALIGNMENT = 4096


class Emitter(Protocol):
    """What folding needs of the `Builder`, which calls it: a fold may emit simpler instructions in place of one."""

    def definition(self, value: Value) -> ins.Instruction | None: ...
    def binary(self, op: str, left: Value | int, right: Value | int) -> Value: ...
    def negation(self, condition: Value) -> Value: ...
    def select(self, condition: Value, if_true: Value, if_false: Value | int) -> Value: ...
    def cast(self, op: str, value: Value, result: Type) -> Value: ...
    def resize(self, value: Value, result: Type, signed: bool = False) -> Value: ...
    def offset(self, base: Value, distance: int) -> Value: ...
    def index(self, base: Value, position: Value, scale: int) -> Value: ...


def constant(kind: Type, number: int) -> Constant:
    return Constant(kind, number & ((1 << kind.bits) - 1))


def signed_value(value: Constant) -> int:
    return value.bits - (value.bits >> (value.type.bits - 1) << value.type.bits)


_UNSIGNED: dict[str, Callable[[int, int], int]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "udiv": operator.floordiv, "urem": operator.mod,
    "and": operator.and_, "or": operator.or_, "xor": operator.xor, "umin": min, "umax": max,
    "shl": lambda left, right: left << min(right, 256), "lshr": lambda left, right: left >> min(right, 256),
}  # fmt: skip
_SIGNED: dict[str, Callable[[int, int], int]] = {
    "sdiv": c_quotient, "srem": c_remainder, "smin": min, "smax": max,
}  # fmt: skip
_COMMUTATIVE = ("add", "mul", "and", "or", "xor")
_RIGHT_IDENTITY = {
    "add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "lshr": 0, "ashr": 0, "mul": 1, "udiv": 1, "sdiv": 1,
}  # fmt: skip


def evaluate_binary(op: str, left: Constant, right: Constant) -> Constant | None:
    """None for a division by zero."""
    if op[1:] in ("div", "rem") and not right.bits:
        return None
    if op == "ashr":
        return constant(left.type, signed_value(left) >> min(right.bits, 256))
    if op in _SIGNED:
        return constant(left.type, _SIGNED[op](signed_value(left), signed_value(right)))
    return constant(left.type, _UNSIGNED[op](left.bits, right.bits))


def evaluate_comparison(op: str, left: Constant, right: Constant) -> Constant:
    numbers = (signed_value(left), signed_value(right)) if op[0] == "s" else (left.bits, right.bits)
    return TRUE if getattr(operator, op[-2:])(*numbers) else FALSE


def _known_bits(builder: Emitter, value: Value, depth: int = _MAX_DEPTH) -> tuple[int, int]:
    """The bits that are surely 0, and those that are surely 1. This sees through bit-fields."""
    every = (1 << value.type.bits) - 1
    if type(value) is Constant:
        return every & ~value.bits, value.bits
    definition = builder.definition(value)
    return _known_bits_of(builder, definition, every, depth - 1) if definition and depth else (0, 0)


def _known_bits_of(builder: Emitter, instruction: ins.Instruction, every: int, depth: int) -> tuple[int, int]:
    if type(instruction) is ins.Cast and instruction.op in ("zext", "trunc", "bitcast"):
        zeros, ones = _known_bits(builder, instruction.value, depth)
        return (zeros | -1 << instruction.value.type.bits) & every, ones & every
    if type(instruction) is ins.Binary and instruction.op in ("and", "or", "shl", "lshr"):
        op, right = instruction.op, instruction.right
        zeros, ones = _known_bits(builder, instruction.left, depth)
        if op in ("and", "or"):
            other_zeros, other_ones = _known_bits(builder, right, depth)
            return (zeros | other_zeros, ones & other_ones) if op == "and" else (zeros & other_zeros, ones | other_ones)
        if type(right) is Constant:
            shift = _UNSIGNED[op]
            return every & ~shift(every & ~zeros, right.bits), every & shift(ones, right.bits)
    return 0, 0


def _if_all_known(builder: Emitter, instruction: ins.Instruction, result: Type) -> Constant | None:
    every = (1 << result.bits) - 1
    zeros, ones = _known_bits_of(builder, instruction, every, _MAX_DEPTH)
    return Constant(result, ones) if zeros | ones == every else None


def _binary(builder: Emitter, instruction: ins.Binary, result: Type) -> Value | None:
    op, left, right = instruction.op, instruction.left, instruction.right
    if type(left) is Constant:
        if type(right) is Constant:
            return evaluate_binary(op, left, right)
        if op in _COMMUTATIVE:
            left, right = right, left
    if type(right) is not Constant:
        return None
    if _RIGHT_IDENTITY.get(op) == right.bits or (op == "and" and right == constant(result, -1)):
        return left
    if op == "mul" and not right.bits:
        return right
    inner = builder.definition(left)
    if op == "xor" and type(inner) is ins.Binary and inner.op == "xor" and inner.right == right:
        return inner.left
    if op in ("and", "or") and type(inner) is ins.Binary and type(inner.right) is Constant:
        # Setting one bit-field after another leaves a chain of masks.
        if inner.op == op:
            return builder.binary(op, inner.left, builder.binary(op, inner.right, right))
        if (inner.op, op) == ("or", "and"):
            return builder.binary("or", builder.binary("and", inner.left, right), inner.right.bits & right.bits)
    if op == "and" and type(inner) is ins.Binary and inner.op == "or":
        for masked_out, other in ((inner.left, inner.right), (inner.right, inner.left)):
            if not right.bits & ~_known_bits(builder, masked_out)[0]:
                return builder.binary("and", other, right)
    return _if_all_known(builder, instruction, result)


def _compare(builder: Emitter, instruction: ins.Compare, _: Type) -> Value | None:
    op, left, right = instruction.op, instruction.left, instruction.right
    if type(left) is Address and type(right) is Address and left.allocation is right.allocation:
        signed_op = op if op in ("eq", "ne") else "s" + op[1:]
        return evaluate_comparison(signed_op, constant(I64, left.offset), constant(I64, right.offset))
    if type(right) is not Constant:
        return None
    if type(left) is Constant:
        return evaluate_comparison(op, left, right)
    if op not in ("eq", "ne"):
        return None
    if type(left) is Address and not right.bits:
        return TRUE if op == "ne" else FALSE
    match builder.definition(left):
        case ins.Cast("zext", inner) if inner.type == BOOL and right.bits < 2:
            return inner if (op == "eq") == right.bits else builder.negation(inner)
        case ins.Select(condition, Constant() as if_true, Constant() as if_false):
            outcomes = evaluate_comparison(op, if_true, right), evaluate_comparison(op, if_false, right)
            return builder.select(condition, *outcomes)
    return None


def _cast(builder: Emitter, instruction: ins.Cast, result: Type) -> Value | None:
    op, value = instruction.op, instruction.value
    if op in ("to_window", "from_window"):
        return _pointer_behind(builder, value, "to_window") if op == "from_window" else None
    if value.type == result:
        return value
    if type(value) is Constant:
        return constant(result, signed_value(value) if op == "sext" else value.bits)
    if type(value) is Undefined and op in ("trunc", "bitcast"):
        return value._replace(type=result)
    inner = builder.definition(value)
    if type(inner) is ins.Cast:
        if inner.op == op or (inner.op, op) == ("zext", "sext"):
            return builder.cast(inner.op, inner.value, result)
        if op == "trunc" and inner.op in ("zext", "sext"):
            return builder.resize(inner.value, result, signed=inner.op == "sext")
    if result == POINTER:
        return _pointer_behind(builder, value, "bitcast")
    return _if_all_known(builder, instruction, result) if op == "trunc" else None


def _pointer_behind(builder: Emitter, number: Value, origin: str, depth: int = _MAX_DEPTH) -> Value | None:
    """Turns `(integer)p + n` back into `p + n`. A window address loses nothing when it is cut to 32 bits."""
    match builder.definition(number) if depth else None:
        case ins.Cast(op, inner) if op == origin and inner.type == POINTER:
            return inner
        case ins.Cast("zext" | "sext" | "trunc", inner) if origin == "to_window" and number.type.bits >= 32:
            return _pointer_behind(builder, inner, origin, depth - 1)
        case ins.Binary("and", left, Constant() as mask) if -_LARGEST_ALIGNMENT <= signed_value(mask) < 0:
            if (pointer := _pointer_behind(builder, left, origin, depth - 1)) is not None:
                return builder.index(pointer, builder.binary("and", left, ~mask.bits), -1)
        case ins.Binary("add" | "sub" as op, left, right):
            for base, distance in ((left, right), (right, left))[: 2 if op == "add" else 1]:
                if not _holds_address(builder, distance):
                    pointer = _pointer_behind(builder, base, origin, depth - 1)
                    if pointer is not None:
                        return builder.index(pointer, distance, 1 if op == "add" else -1)
    return None


def _holds_address(builder: Emitter, number: Value, depth: int = _MAX_DEPTH) -> bool:
    match builder.definition(number) if depth else None:
        case ins.Cast(_, inner):
            return inner.type == POINTER or _holds_address(builder, inner, depth - 1)
        case ins.Binary("add" | "sub", left, right):
            return _holds_address(builder, left, depth - 1) or _holds_address(builder, right, depth - 1)
    return False


def _select(builder: Emitter, instruction: ins.Select, _: Type) -> Value | None:
    condition, if_true, if_false = instruction.condition, instruction.if_true, instruction.if_false
    if type(condition) is Constant:
        return if_true if condition.bits else if_false
    if if_true == if_false:
        return if_true
    if (if_true, if_false) == (TRUE, FALSE):
        return condition
    return builder.negation(condition) if (if_true, if_false) == (FALSE, TRUE) else None


def _offset(builder: Emitter, instruction: ins.Offset, _: Type) -> Value | None:
    distance, indices = instruction.constant, []
    for index, scale in instruction.indices:
        if type(index) is Constant:
            distance += signed_value(index) * scale
        elif scale:
            indices.append((index, scale))
    distance = signed_value(constant(I64, distance))
    instruction.constant, instruction.indices = distance, indices
    base = instruction.base
    if indices:
        return None
    if not distance:
        return base
    if type(base) is Address:
        return Address(base.allocation, base.offset + distance)
    if type(base) is Constant:
        return constant(POINTER, base.bits + distance)
    inner = builder.definition(base)
    if type(inner) is ins.Offset and not inner.indices:
        return builder.offset(inner.base, inner.constant + distance)
    return None


def _load(_: Emitter, instruction: ins.Load, result: Type) -> Value | None:
    if type(instruction.address) is not Address:
        return None
    allocation, offset = instruction.address
    if offset % (instruction.alignment or result.size):
        return None  # it stays, so that the fault is found
    if allocation.immutable and allocation.initial is not None and 0 <= offset <= len(allocation.initial) - result.size:
        return constant(result, int.from_bytes(allocation.initial[offset : offset + result.size], "little"))
    return None


def _compute(_: Emitter, instruction: ins.Compute, result: Type) -> Value | None:
    match instruction.function, instruction.arguments:
        case "popc", [Constant(_, bits)]:
            return Constant(result, bits.bit_count())
        case "clz", [Constant(_, bits)]:
            return Constant(result, result.bits - bits.bit_length())
        case "ctz", [Constant(_, bits)]:
            return Constant(result, (bits & -bits).bit_length() - 1 if bits else result.bits)
        case "brev", [Constant(_, bits)]:
            return Constant(result, int(f"{bits:0{result.bits}b}"[::-1], 2))
    return None


_FOLDERS: dict[type[ins.Instruction], Callable[[Emitter, Any, Type], Value | None]] = {
    ins.Binary: _binary,
    ins.Compare: _compare,
    ins.Cast: _cast,
    ins.Select: _select,
    ins.Offset: _offset,
    ins.Load: _load,
    ins.Compute: _compute,
}


def fold(builder: Emitter, instruction: ins.Instruction) -> Value | None:
    """A value that can stand for the instruction's result. Simpler instructions may be added to compute it."""
    folder = _FOLDERS.get(type(instruction))
    return folder(builder, instruction, instruction.result.type) if folder and instruction.result else None
