"""Turns the bit arithmetic with which Triton lays a tile out on threads into sums, and merges equal values.

    ((tid & 127) % 32 | tid / 32 << 5) << 2 ^ 3        becomes        (tid << 2) + 3

Each bit of such a value is an exclusive or of some bits of the thread's number, and perhaps of 1. That is tracked
exactly, so the new form has the old value in every thread. A value that is no sum of bit fields stays as it is.
"""

from collections.abc import Hashable
from functools import reduce
from operator import or_

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.flow import Graph
from raceproof.ir.kernel import Kernel
from raceproof.ir.operands import substitute
from raceproof.ir.values import I32, Constant, Register, Value

# For each bit of a value, least first: the bits of the thread's number that it is the exclusive or of, and _ONE.
Bits = tuple[int, ...]
_ONE = 1 << 30


class ThreadBits:
    def __init__(self, builder: Builder, threads: int) -> None:
        self._builder = builder
        self._width = (threads - 1).bit_length()
        self._bits: dict[Value, Bits] = {}
        self._made: dict[Hashable, Value] = {}
        self._tests: dict[Value, int] = {}
        self._start = ins.Block("")

    def of(self, value: Value) -> Bits | None:
        if type(value) is Constant and value.type == I32:
            return tuple(_ONE * (value.bits >> bit & 1) for bit in range(32))
        return self._bits.get(value)

    def used_by(self, value: Value) -> int | None:
        """The bits of the thread's number that the value depends on, if it depends on nothing else."""
        bits = self.of(value)
        return None if bits is None else reduce(or_, bits) & ~_ONE

    def zero_if_zero(self, value: Value) -> int:
        """Bits of the thread's number that are 0 wherever the value is."""
        return reduce(or_, (bit for bit in self.of(value) or () if bit.bit_count() == 1), 0) & ~_ONE

    def rewrite(self, kernel: Kernel) -> None:
        graph, replacements = Graph(kernel.blocks[0]), dict[Register, Value]()
        seen: dict[Hashable, list[tuple[ins.Block, Register]]] = {}
        for block in graph.order:
            for instruction in block.instructions:
                substitute(instruction, replacements)
                if (result := instruction.result) is None:
                    continue
                if bits := self._derive(instruction):
                    self._bits[result] = bits
                    if (plain := self._as_sum(bits)) is not None:
                        replacements[result] = plain
                        continue
                if tested := self._zero_test(instruction):
                    replacements[result] = self._are_zero(tested)
                    continue
                if key := _identity(instruction):
                    earlier = seen.setdefault(key, [])
                    if same := next((each for home, each in earlier[-4:] if graph.dominates(home, block)), None):
                        replacements[result] = same
                    else:
                        earlier.append((block, result))
        for phi in (phi for block in graph.order for phi in block.phis()):
            substitute(phi, replacements)
        kernel.blocks[0].instructions[:0] = self._start.instructions

    def _zero_test(self, instruction: ins.Instruction) -> int:
        """The bits, if it tests only that some bits of the thread's number are 0."""
        match instruction:
            case ins.Compare("eq", value, Constant(_, 0)) if all(bit.bit_count() < 2 for bit in self.of(value) or [3]):
                return 0 if _ONE in (self.of(value) or ()) else self.zero_if_zero(value)
            case ins.Binary("and", left, right) if left in self._tests and right in self._tests:
                return self._tests[left] | self._tests[right]
        return 0

    def _are_zero(self, tested: int) -> Value:
        """`lane == 0 && warp == 0` becomes `tid == 0`, which the engines know as one thread."""
        if tested not in self._made:
            masked = self._as_sum(tuple(tested & 1 << bit for bit in range(32)))
            assert masked is not None
            self._builder.block = self._start
            self._made[tested] = self._builder.compare("eq", masked, 0)
            self._tests[self._made[tested]] = tested
        return self._made[tested]

    def _derive(self, instruction: ins.Instruction) -> Bits | None:
        match instruction:
            case ins.Geometry("threadIdx", 0) | ins.Geometry("linear"):
                return tuple(1 << bit if bit < self._width else 0 for bit in range(32))
            case ins.Binary(op, left, right):
                first, second = self.of(left), self.of(right)
                return _combined(op, first, second, right) if first and second else None
            case ins.Select(condition, Constant() as if_true, Constant() as if_false) if if_true.type == I32:
                # `(tid & 8) == 0 ? 0 : 72` is how Triton moves one bit to several places.
                match self._builder.definition(condition):
                    case ins.Compare("eq", tested, Constant(_, 0)) if len(set(self.of(tested) or ()) - {0}) == 1:
                        bit, differing = max(self.of(tested) or ()), if_true.bits ^ if_false.bits
                        return tuple(_ONE * (if_true.bits >> n & 1) ^ bit * (differing >> n & 1) for n in range(32))
            case ins.WarpOperation("shuffle_idx", Constant(_, 0xFFFFFFFF), [value, Constant(), Constant(_, 31)]):
                # Triton shuffles the warp's number, only to tell ptxas that all lanes agree on it.
                used = self.used_by(value)
                return self.of(value) if used is not None and not used & 31 else None
        return None

    def _as_sum(self, bits: Bits) -> Value | None:
        if any(bit.bit_count() > 1 for bit in bits):
            return None
        if bits not in self._made:
            builder, number = self._builder, sum(1 << n for n, bit in enumerate(bits) if bit == _ONE)
            builder.block = self._start
            varying = tuple(bit & ~_ONE for bit in bits)
            if not any(varying):
                return Constant(I32, number)
            made = builder.binary("add", self._as_sum(varying) or 0, number) if number else self._fields(bits)
            self._made[bits], self._bits[made] = made, bits
        return self._made[bits]

    def _fields(self, bits: Bits) -> Value:
        builder = self._builder
        if "thread" not in self._made:
            self._made["thread"] = builder.value(I32, ins.Geometry, "threadIdx", 0)
        total: Value = Constant(I32, 0)
        for start, bit in enumerate(bits):
            if bit and not (start and bits[start - 1] * 2 == bit):
                length = next(n for n in range(1, 33) if start + n == 32 or bits[start + n] != bit << n)
                field = builder.binary("lshr", self._made["thread"], bit.bit_length() - 1)
                if bit << length < 1 << self._width:
                    field = builder.binary("and", field, (1 << length) - 1)
                total = builder.binary("add", total, builder.binary("shl", field, start))
        return total


def _combined(op: str, left: Bits, right: Bits, operand: Value) -> Bits | None:
    pairs = list(zip(left, right, strict=True))
    if op == "xor" or (op in ("or", "add") and not any(a and b for a, b in pairs)):
        return tuple(a ^ b for a, b in pairs)
    if op == "and" and all(not a or not b or _ONE in (a, b) for a, b in pairs):
        return tuple(a and b and (b if a == _ONE else a) for a, b in pairs)
    if type(operand) is not Constant or (op in ("sdiv", "srem", "ashr") and left[-1]):
        return None
    shift = operand.bits
    if op in ("mul", "udiv", "sdiv", "urem", "srem"):
        if shift.bit_count() != 1 or shift >> 31:
            return None
        shift = shift.bit_length() - 1
    zeros = (0,) * min(shift, 32)
    if op in ("shl", "mul"):
        return (zeros + left)[:32]
    if op in ("lshr", "ashr", "udiv", "sdiv"):
        return (left + zeros)[-32:]
    return left[:shift] + (0,) * (32 - shift) if op in ("urem", "srem") else None


def _identity(instruction: ins.Instruction) -> Hashable:
    """Equal for two instructions that give one value."""
    match instruction:
        case ins.Binary(op, left, right, no_signed_wrap):
            return op, left, right, no_signed_wrap
        case ins.Compare(op, left, right):
            return op, left, right
        case ins.Cast(op, value) if instruction.result:
            return op, value, instruction.result.type
        case ins.Offset(base, indices, constant):
            return "offset", base, tuple(indices), constant
    return None
