"""Collects the lines of the generated LLVM function, and spells the kernel's values in it.

Pointers are i64 there, since they are not host addresses (see `abi`). Half and bfloat16 are i16.
"""

from raceproof.dynamic.emulator import abi
from raceproof.dynamic.emulator.liveness import outliving_barriers
from raceproof.dynamic.emulator.program import EmulatedProgram
from raceproof.ir.values import Address, Constant, Register, Type, Value


def llvm_type(type: Type) -> str:
    if type.kind == "float" and type.bits > 16:
        return "float" if type.bits == 32 else "double"
    return f"i{type.bits}"


def scalar_code(type: Type) -> int:
    if type.kind == "float":
        return abi.Scalar[{16: "HALF", 32: "FLOAT"}.get(type.bits, "DOUBLE")]
    return abi.Scalar["BOOL" if type.bits == 1 else type.kind.upper()]


class Writer:
    def __init__(self, program: EmulatedProgram) -> None:
        self.program = program
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.slot_count = len(program.variables)
        self._names: dict[Register, str] = {}
        self._saved = {register: self.new_slot(register.type.size) for register in outliving_barriers(program)}

    def new_slot(self, size: int = 8) -> int:
        slot = self.slot_count
        self.slot_count += (size + 7) // 8
        return slot

    def in_frame(self, offset: int) -> str:
        return f"ptr {self.let(f'getelementptr i8, ptr %frame, i64 {offset}')}, align 4"

    def in_slot(self, slot: int) -> str:
        return self.in_frame(abi.FRAME_SLOTS + 8 * slot)

    def save(self, register: Register) -> None:
        if register in self._saved:
            self.emit(f"store {llvm_type(register.type)} {self.name(register)}, {self.in_slot(self._saved[register])}")

    def emit(self, line: str) -> None:
        self.lines.append(line)

    def let(self, expression: str) -> str:
        name = f"%t{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def name(self, register: Register) -> str:
        return self._names.setdefault(register, f"%r{len(self._names)}")

    def define(self, register: Register, expression: str) -> None:
        self.lines.append(f"{self.name(register)} = {expression}")
        self.save(register)

    def call(self, returned: str, function: str, *arguments: str | int) -> str:
        """The text of a call. A number stands for an i32, and text is a type and a value."""
        typed = [argument if isinstance(argument, str) else f"i32 {int(argument)}" for argument in arguments]
        if function not in self.declarations:
            types = ", ".join(argument.partition(" ")[0] for argument in typed)
            self.declarations[function] = f"declare {returned} @{function}({types})"
        return f"call {returned} @{function}({', '.join(typed)})"

    def run(self, function: str, *arguments: str | int) -> None:
        self.emit(self.call("void", function, *arguments))

    def value(self, value: Value) -> str:
        if isinstance(value, Register):
            if value in self._saved:
                return self.let(f"load {llvm_type(value.type)}, {self.in_slot(self._saved[value])}")
            return self.name(value)
        if isinstance(value, Address):
            return str(abi.pointer(self.program.region[value.allocation], value.offset))
        if isinstance(value, Constant):
            written = llvm_type(value.type)
            return str(value.bits) if written[0] == "i" else f"bitcast (i{value.type.bits} {value.bits} to {written})"
        return self.let(self.from_bits(self.invent(value.type), 64, value.type))

    def invent(self, type: Type) -> str:
        return self.let(self.call("i64", "rp_invent", scalar_code(type)))

    def typed(self, value: Value) -> str:
        return f"{llvm_type(value.type)} {self.value(value)}"

    def resize(self, integer: str, bits: int, wanted: int, extension: str = "zext") -> str:
        if bits == wanted:
            return integer
        return self.let(f"{extension if bits < wanted else 'trunc'} i{bits} {integer} to i{wanted}")

    def bits(self, value: Value | None, width: int = 64, extension: str = "zext") -> str:
        """The value's bit pattern as an integer of that width; 0 if there is none."""
        if value is None:
            return "0"
        integer = self.value(value)
        if llvm_type(value.type)[0] != "i":
            integer = self.let(f"bitcast {llvm_type(value.type)} {integer} to i{value.type.bits}")
        return self.resize(integer, value.type.bits, width, extension)

    def word(self, value: Value | None, width: int = 64) -> str:
        """The same as an argument of a call."""
        return f"i{width} {self.bits(value, width)}"

    def from_bits(self, integer: str, width: int, type: Type) -> str:
        """An expression for the value of `type` in the low bits."""
        written = llvm_type(type)
        if written[0] == "i" and width != type.bits:
            return f"{'trunc' if width > type.bits else 'zext'} i{width} {integer} to {written}"
        return f"bitcast i{type.bits} {self.resize(integer, width, type.bits)} to {written}"
