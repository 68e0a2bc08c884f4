"""Appends instructions to a block, unless their value is known without them."""

from typing import Any, cast

from raceproof.core.source import Location
from raceproof.ir import instructions as ins
from raceproof.ir.effects import needed_alignment
from raceproof.ir.folding import constant, fold
from raceproof.ir.values import BOOL, POINTER, Allocation, Constant, Register, Space, Type, Undefined, Value


class Builder:
    """Where a method takes an `int` for a value, it is a constant of the other operand's type."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.entry = self.block = ins.Block("")
        self.definitions: dict[Register, ins.Instruction] = {}
        self._implicit: dict[str, Allocation] = {}

    def implicit_allocation(self, name: str, space: Space, size: int) -> Allocation:
        """Memory that no source declares. The kernel has one of each name."""
        return self._implicit.setdefault(name, Allocation(name, space, size, alignment=8))

    def effect(self, kind: type[ins.Instruction], *fields: Any, **named: Any) -> None:
        """Adds an instruction that has no result."""
        self.block.instructions.append(kind(*fields, **named, location=self.location))

    def value(self, result: Type, kind: type[ins.Instruction], *fields: Any, **named: Any) -> Value:
        return self.place(kind(*fields, **named, location=self.location, result=Register("", result)))

    def place(self, instruction: ins.Instruction) -> Value:
        """Adds an instruction that has a result, and returns what stands for it."""
        known = fold(self, instruction)
        if known is not None:
            return known
        result = cast(Register, instruction.result)
        self.block.instructions.append(instruction)
        self.definitions[result] = instruction
        return result

    def definition(self, value: Value) -> ins.Instruction | None:
        return self.definitions.get(value) if type(value) is Register else None

    def binary(self, op: str, left: Value | int, right: Value | int) -> Value:
        if isinstance(left, int):
            left = constant(cast(Value, right).type, left)
        return self.value(left.type, ins.Binary, op, left, _like(left, right))

    def compare(self, op: str, left: Value, right: Value | int) -> Value:
        return self.value(BOOL, ins.Compare, op, left, _like(left, right))

    def negation(self, condition: Value) -> Value:
        return self.binary("xor", condition, 1)

    def truth(self, value: Value) -> Value:
        return value if value.type == BOOL else self.compare("ne", value, 0)

    def select(self, condition: Value, if_true: Value, if_false: Value | int) -> Value:
        return self.value(if_true.type, ins.Select, condition, if_true, _like(if_true, if_false))

    def cast(self, op: str, value: Value, result: Type) -> Value:
        return self.value(result, ins.Cast, op, value)

    def bits_of(self, value: Value) -> Value:
        return value if value.type.kind == "int" else self.cast("bitcast", value, Type("int", value.type.bits))

    def resize(self, value: Value, result: Type, signed: bool = False) -> Value:
        """The value's bits as another type: cut, or extended."""
        if value.type == result:
            return value
        if type(value) is Undefined and result.bits <= value.type.bits:
            return value._replace(type=result)
        if value.type.bits != result.bits:
            op = "trunc" if result.bits < value.type.bits else "sext" if signed else "zext"
            value = self.cast(op, self.bits_of(value), Type("int", result.bits))
        return value if value.type == result else self.cast("bitcast", value, result)

    def extract(self, whole: Value, first_bit: int, result: Type) -> Value:
        if first_bit and type(whole) is not Undefined:
            whole = self.binary("lshr", self.bits_of(whole), first_bit)
        return self.resize(whole, result)

    def concatenate(self, parts: list[Value], result: Type) -> Value:
        """The least significant part comes first."""
        if len(parts) == 1:
            return self.resize(parts[0], result)
        if type(parts[0]) is Undefined and all(type(part) is Undefined for part in parts):
            return parts[0]._replace(type=result)
        wide = Type("int", sum(part.type.bits for part in parts))
        whole: Value = Constant(wide, 0)
        position, origins = 0, set()
        for part in parts:
            origin, first_bit = self._origin(part)
            origins.add((origin, first_bit - position))
            position += part.type.bits
        if len(origins) == 1:
            origin, first_bit = origins.pop()
            if origin.type.bits >= first_bit + wide.bits:
                return self.extract(origin, first_bit, result)
        position = 0
        for part in parts:
            whole = self.binary("or", whole, self.binary("shl", self.resize(part, wide), position))
            position += part.type.bits
        return self.resize(whole, result)

    def _origin(self, part: Value) -> tuple[Value, int]:
        """Undoes `extract`."""
        first_bit = 0
        while True:
            match self.definition(part):
                case ins.Cast("bitcast" | "trunc", inner):
                    part = inner
                case ins.Binary("lshr", inner, Constant(_, shift)) if not first_bit:
                    part, first_bit = inner, shift
                case _:
                    return part, first_bit

    def offset(self, base: Value, distance: int) -> Value:
        return self.value(POINTER, ins.Offset, base, [], distance) if distance else base

    def load_vector(
        self, address: Value, scalars: list[tuple[int, Type]], promised: int | None, *manner: Any, **named: Any
    ) -> list[Value]:
        """One access to the scalars at these offsets, from an address that the source promises is aligned."""
        alignments = _alignments(scalars, promised)
        return [
            self.value(kind, ins.Load, self.offset(address, offset), *manner, **named, alignment=alignment)
            for (offset, kind), alignment in zip(scalars, alignments, strict=True)
        ]

    def store_vector(self, address: Value, values: list[tuple[int, Value]], promised: int | None, *manner: Any) -> None:
        alignments = _alignments([(offset, value.type) for offset, value in values], promised)
        for (offset, value), alignment in zip(values, alignments, strict=True):
            self.effect(ins.Store, self.offset(address, offset), value, *manner, alignment=alignment)

    def index(self, base: Value, position: Value, scale: int) -> Value:
        return self.value(POINTER, ins.Offset, base, [(position, scale)])

    def compute(self, function: str, result: Type, *arguments: Value) -> Value:
        return self.value(result, ins.Compute, function, list(arguments))

    def arbitrary(self, what: str, result: Type, *arguments: Value) -> Value:
        return self.value(result, ins.Arbitrary, what, list(arguments))

    def branch(self, condition: Value) -> tuple[ins.Block, ins.Block]:
        """Ends the block, and returns the two new ones that it leads to."""
        if_true, if_false = ins.Block(""), ins.Block("")
        self.effect(ins.Branch, condition, if_true, if_false)
        return if_true, if_false

    def join(self, ends: list[tuple[ins.Block, list[Value]]]) -> list[Value]:
        """Goes on where some unfinished blocks meet, each with its values."""
        if len(ends) == 1:
            self.block = ends[0][0]
            return ends[0][1]
        meeting = self.block = ins.Block("")
        for block, _ in ends:
            block.instructions.append(ins.Jump(meeting, location=self.location))
        blocks = [block for block, _ in ends]
        return [
            self.value(column[0].type, ins.Phi, list(zip(blocks, column, strict=True)))
            for column in zip(*(values for _, values in ends), strict=True)
        ]


def _alignments(scalars: list[tuple[int, Type]], promised: int | None) -> list[int]:
    """The first scalar needs the alignment of the whole, which settles that of the others.

    With no promise, the access is one PTX instruction, which needs its whole size.
    """
    size = max((offset + kind.size for offset, kind in scalars), default=0)
    whole = size if promised is None else needed_alignment(size, promised)
    return [1 if offset else whole for offset, _ in scalars]


def _like(model: Value, value: Value | int) -> Value:
    return constant(model.type, value) if isinstance(value, int) else value
