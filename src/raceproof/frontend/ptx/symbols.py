"""Gives each PTX register and variable an allocation.

A register may be assigned many times, so it starts as a local variable, which the passes then turn into SSA form.
"""

import re
import struct
from collections.abc import Iterator, MutableMapping

from raceproof.frontend.ptx.declarations import PtxVariable
from raceproof.frontend.ptx.signature import source_name
from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.folding import constant
from raceproof.ir.values import BOOL, I64, Address, Allocation, Constant, Space, Type, Value
from raceproof.models.ptx.integer_arithmetic import CARRY
from raceproof.models.ptx.parser import Operand

_MAX_INITIALISER_BYTES = 64 << 20
_SPACES: dict[str, Space] = {"shared": "shared", "const": "constant", "global": "global", "tex": "global"}
_STRING_LITERAL = re.compile(r"(_\$_|\$)str[_$\d]*")  # as compilers name them
_CARRY_FLAG = PtxVariable(CARRY, "reg", "pred")


class ModuleMemory:
    """The variables that all threads of a block, or of the launch, share. Each has one allocation in a kernel."""

    def __init__(self) -> None:
        self._allocations: dict[tuple[PtxVariable, str] | None, Allocation] = {}
        self.unread: set[Allocation] = set()  # those whose initialiser is not a plain list of numbers

    def allocation(self, variable: PtxVariable, name: str) -> Allocation:
        is_dynamic = variable.space == "shared" and not variable.size
        key = None if is_dynamic else (variable, name)  # `v<2>` declares two
        if key not in self._allocations:
            self._allocations[key] = Allocation(name, _SPACES[variable.space], variable.size or None)
            if variable.space != "shared" and not variable.is_extern:
                self._allocations[key].initial = _image(variable)
                if variable.initial is None:
                    self.unread.add(self._allocations[key])
                self._allocations[key].immutable = bool(_STRING_LITERAL.fullmatch(variable.name) and variable.initial)
        allocation = self._allocations[key]
        allocation.alignment = max(allocation.alignment, variable.alignment or variable.type.size)
        return allocation


def _image(variable: PtxVariable) -> bytes | None:
    if variable.initial is None or variable.size > _MAX_INITIALISER_BYTES:
        return None
    parts = [_bytes_of(each, variable.type) for each in variable.initial]
    return None if b"" in parts else b"".join(parts).ljust(variable.size, b"\0")[: variable.size]


def _bytes_of(number: Operand, kind: Type) -> bytes:
    """Empty if the number does not suit the type."""
    if isinstance(number, int) and kind.kind == "int":
        return constant(kind, number).bits.to_bytes(kind.size, "little")
    if type(number) is Constant and number.type.bits == kind.bits:
        return number.bits.to_bytes(kind.size, "little")
    if isinstance(number, int | float) and kind.kind == "float" and kind.bits >= 32 and abs(number) < 1e38:
        return struct.pack("<d" if kind.bits == 64 else "<f", number)
    return b""


class FunctionNames(MutableMapping[str, Value]):
    """What the names in one call of a function stand for. Reading or writing a register emits a load or a store."""

    def __init__(
        self, builder: Builder, own: dict[str, PtxVariable], of_module: dict[str, PtxVariable], memory: ModuleMemory
    ) -> None:
        self._builder = builder
        self._variables = {**own, CARRY: _CARRY_FLAG}
        self._of_module = of_module
        self._memory = memory
        self._private: dict[str, Allocation] = {}
        self.types = {name: each.type for name, each in own.items() if each.space == "reg" and not each.shape}
        self.types[CARRY] = BOOL

    def variable(self, name: str) -> PtxVariable | None:
        found = self._variables.get(name) or self._of_module.get(name)
        return None if found and found.space == "reg" and name not in self.types else found

    def private(self, name: str, variable: PtxVariable) -> Address:
        """Where a register, parameter or local variable lives."""
        if name not in self._private:
            alignment = max(variable.alignment or 1, variable.type.size)
            self._private[name] = Allocation(name.partition("#")[0], "local", variable.size, alignment)
            # Compilers put several variables in one frame, and copy padding from registers that they never assign.
            self._private[name].may_hide_padding = True
        return Address(self._private[name])

    def __getitem__(self, name: str) -> Value:
        variable = self.variable(name)
        if variable is None:
            raise KeyError(name)
        if variable.space == "reg":
            return self._builder.value(variable.type, ins.Load, self.private(name, variable))
        if variable.space not in _SPACES:
            return self.private(name, variable)
        address = Address(self._memory.allocation(variable, source_name(name.partition("#")[0])))
        return self._builder.cast("to_window", address, I64) if variable.space == "shared" else address

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.variable(name) is not None

    def __setitem__(self, name: str, value: Value) -> None:
        place = self.private(name, self._variables[name])
        self._builder.effect(ins.Store, place, self._builder.resize(value, self.types[name]))

    def __delitem__(self, name: str) -> None:
        raise TypeError("a register cannot be undeclared")

    def __iter__(self) -> Iterator[str]:
        return iter(self.types)

    def __len__(self) -> int:
        return len(self.types)
