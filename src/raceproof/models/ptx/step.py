"""One PTX instruction as its model sees it: modifiers, operands to read, and registers to write."""

import struct
from collections.abc import Callable, Iterable, Mapping, MutableMapping

from raceproof.ir.builder import Builder
from raceproof.ir.folding import constant, signed_value
from raceproof.ir.instructions import Unmodelled
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import BOOL, F32, F64, I32, I64, POINTER, Address, Constant, Type, Value
from raceproof.models import floats
from raceproof.models.call import NoModelError
from raceproof.models.geometry import special_register
from raceproof.models.ptx.parser import TYPES, AddressOperand, NamedOperand, Operand, PtxInstruction

SINK = "_"
SHARED_SPACES = ("shared", "shared::cta", "shared::cluster")
SHORT_ADDRESS = "32-bit addresses of memory other than shared memory are not modelled"
RESERVED_SHARED_BYTES = 288


class Step:
    def __init__(
        self,
        builder: Builder,
        instruction: PtxInstruction,
        registers: MutableMapping[str, Value],
        types: Mapping[str, Type],
    ) -> None:
        self.builder = builder
        self.text = instruction.text
        self.opcode, *self.modifiers = instruction.text.split(".")
        self.operands = instruction.operands
        self.type_names = [modifier for modifier in self.modifiers if modifier in TYPES]
        self.registers = registers
        self._types = types

    @property
    def type(self) -> Type:
        return TYPES[self.type_names[-1]]

    @property
    def signed(self) -> bool:
        return self.type_names[-1][0] == "s"

    @property
    def is_float(self) -> bool:
        return bool(self.type_names) and self.type_names[-1].startswith(("f", "bf"))

    def has(self, *modifiers: str) -> str | None:
        """The first of these that the instruction has."""
        return next((modifier for modifier in self.modifiers if modifier in modifiers), None)

    def refuse(self) -> NoModelError:
        return NoModelError(f"the PTX instruction {self.text} is not modelled")

    def refuse_if(self, condition: Value, what: str) -> None:
        """For a form that shows only in an operand's value, which may not be known before the passes have run."""
        builder = self.builder
        builder.block, otherwise = builder.branch(condition)
        builder.effect(Unmodelled, f"{what} is not modelled")
        builder.join([(builder.block, []), (otherwise, [])])

    def read(self, position: int, kind: Type | None = None) -> Value:
        return self.value(self.operands[position], kind or self.type)

    def sources(self) -> list[Value]:
        """Every operand but the first, at the instruction's type."""
        return [self.value(operand, self.type) for operand in self.operands[1:]]

    def elements(self, position: int) -> list[Operand]:
        operand = self.operands[position]
        return operand if type(operand) is list else [operand]

    def value(self, operand: Operand, kind: Type) -> Value:
        builder = self.builder
        if type(operand) is NamedOperand:
            value = self.register(operand.text)
            if kind == BOOL:
                return builder.negation(builder.truth(value)) if operand.negated else builder.truth(value)
            return builder.resize(value, kind, signed=type(value) is Constant and value.type != BOOL)
        if type(operand) is list:
            part = Type("int", kind.bits // len(operand))
            return builder.concatenate([self.value(each, part) for each in operand], kind)
        if type(operand) is Constant:
            return builder.resize(operand, kind) if kind.kind == "int" else floats.convert(builder, operand, kind)
        if isinstance(operand, int) and kind.kind == "int":
            return constant(kind, bool(operand) if kind == BOOL else operand)
        if isinstance(operand, int | float):
            wide = F64 if kind.bits == 64 else F32
            return self.value(Constant(wide, int.from_bytes(struct.pack(">d" if wide == F64 else ">f", operand))), kind)
        raise self.refuse()

    def register(self, name: str) -> Value:
        if name in self.registers:
            return self.registers[name]
        if name == "WARP_SZ":
            return Constant(I64, WARP_SIZE)
        if name == "%reserved_smem_offset_1":
            # Where cooperative groups keep what the warps of a large tile exchange.
            scratch = self.builder.implicit_allocation("group scratch", "shared", RESERVED_SHARED_BYTES)
            return self.builder.cast("to_window", Address(scratch), I64)
        value = special_register(self.builder, name[1:]) if name.startswith("%") else None
        if value is None:
            raise NoModelError(f"PTX that uses {name}, which it does not declare, is not modelled")
        return value

    def memory(self, position: int) -> AddressOperand:
        operand = self.operands[position]
        if type(operand) is not AddressOperand or not operand.terms:
            raise self.refuse()
        return operand

    def address(self, position: int, shared: bool | None = None) -> Value:
        """By default the address is in the space that the instruction names."""
        terms, distance, _ = self.memory(position)
        base, *rest = (self.register(term.text) if type(term) is NamedOperand else None for term in terms)
        if base is None or self.has("param", "param::entry", "param::func"):
            raise self.refuse()
        for term in rest:
            if type(term) is not Constant:
                raise self.refuse()
            distance += signed_value(term)
        shared = self.is_shared if shared is None else shared
        distance = signed_value(constant(I32, distance)) if shared else distance
        return self.builder.offset(self.pointer(base, shared), distance)

    @property
    def is_shared(self) -> bool:
        return bool(self.has(*SHARED_SPACES))

    def pointer(self, number: Value, shared: bool) -> Value:
        if shared and number.type != POINTER:
            return self.builder.cast("from_window", self.builder.bits_of(number), POINTER)
        if self.has("global") and number.type.bits < POINTER.bits:
            raise NoModelError(SHORT_ADDRESS)
        return self.builder.resize(number, POINTER)

    def write(self, value: Value, signed: bool = False) -> None:
        """To the first operand. A vector of registers gets the value's parts."""
        targets = self.elements(0)
        part = Type("int", value.type.bits // len(targets)) if len(targets) > 1 else value.type
        self.write_each((self.builder.extract(value, n * part.bits, part) for n in range(len(targets))), signed)

    def write_each(self, values: Iterable[Value], signed: bool = False) -> None:
        for target, value in zip(self.elements(0), list(values), strict=False):
            if type(target) is not NamedOperand or (target.text != SINK and target.text not in self._types):
                raise NoModelError(f"the PTX instruction {self.text} writes a register that it does not declare")
            if target.text != SINK:
                kind = self._types[target.text]
                self.registers[target.text] = (
                    value if value.type.bits == kind.bits else self.builder.resize(value, kind, signed)
                )

    def declared_types(self, position: int) -> list[Type]:
        """Of the registers of one operand."""
        elements = self.elements(position)
        return [self._types.get(each.text, BOOL) if type(each) is NamedOperand else BOOL for each in elements]

    def fragment(self, position: int) -> list[Value]:
        """The registers of a tensor core's operand, which have 32 bits unless it holds doubles."""
        elements = self.elements(position)
        kinds = (F64 if self.has("f64") else I32 if isinstance(each, NamedOperand | int) else F32 for each in elements)
        return list(map(self.value, elements, kinds))

    def write_arbitrary(self, what: str | None = None) -> None:
        """The result keeps its operands, so that an unwritten one is not lost."""
        what, sources = what or f"the result of {self.text}", list(self._registers_in(self.operands[1:]))
        self.write_each(self.builder.arbitrary(what, kind, *sources) for kind in self.declared_types(0))

    def _registers_in(self, operands: list[Operand]) -> Iterable[Value]:
        for operand in operands:
            if type(operand) is NamedOperand and operand.text in self._types:
                yield self.register(operand.text)
            elif type(operand) is list:
                yield from self._registers_in(operand)
            elif type(operand) is AddressOperand and operand.coordinates:
                yield from self._registers_in([*operand.terms, *operand.coordinates])


StepModel = Callable[[Step], None]


class StepModels(dict[str, StepModel]):
    def __call__(self, *opcodes: str) -> Callable[[StepModel], StepModel]:
        def register(model: StepModel) -> StepModel:
            self.update(dict.fromkeys(opcodes, model))
            return model

        return register
