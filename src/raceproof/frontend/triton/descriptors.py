"""Reads Triton's tensor descriptors on Hopper as the tensor maps of a launch.

One from the host is a map that is passed by value. One from `tl.make_tensor_descriptor` is built field by field with
`tensormap.replace`, and copied to scratch memory; if its fields are made of the kernel's arguments, it is read as if
the host had passed it.
"""

import re
from typing import Any

from raceproof.core.expression import Expression, Name, Number, Operation
from raceproof.core.source import Location
from raceproof.frontend.llvm.expressions import Scalars
from raceproof.frontend.llvm.inliner import Activation
from raceproof.frontend.llvm.program import LlvmProgram
from raceproof.frontend.llvm.syntax import Assembly
from raceproof.frontend.python.functions import DeviceFunction
from raceproof.frontend.python.reading import KernelReader, element_of
from raceproof.ir import instructions as ins
from raceproof.ir.buffers import TensorMap
from raceproof.ir.folding import signed_value
from raceproof.ir.values import I32, I64, Address, Constant, Type, Value

_FIELD = re.compile(r"tensormap\.replace\.tile\.(\w+)\..*?\], (?:(0x\d), )?(\$1|0x\w+);")
_SWIZZLES = (0, 32, 64, 128)
_OPERATORS = {"add": "+", "sub": "-", "mul": "*"}
ELECTS_FIRST_LANE = "elect.sync in Triton's code picks lane 0"
INIT_IS_FENCED = "each mbarrier.init is fenced before TMA uses it, though Triton emits no fence.mbarrier_init"


class OpenDescriptorError(Exception):
    """A descriptor differs from program to program."""


class TritonReader(KernelReader):
    def __init__(self, program: LlvmProgram, function: DeviceFunction) -> None:
        super().__init__(program, function)
        self.tensor_maps: dict[str, TensorMap] = {}
        self.premises: dict[str, None] = {}
        self._fields: dict[Location, dict[str, dict[int, Value | int]]] = {}  # of the map that each call builds
        self._built: dict[str, Location] = {}
        self._copies: dict[Value, Value] = {}  # for each address in scratch memory, the map that stands for it

    def passed_map(self, name: str, dtype: str, rank: int, described: dict[str, Any]) -> Value:
        """`described` is Triton's metadata."""
        self.pointer(name, dtype)
        size = Number(element_of(dtype).size)
        sizes = [Name(f"{name}.shape_{axis}") for axis in reversed(range(rank))]
        strides = [Operation("*", (Name(f"{name}.stride_{axis}"), size)) for axis in reversed(range(rank - 1))]
        self._describe(f"{name}.map", name, sizes, strides, described["block_size"][::-1], described["swizzle"])
        return self._map(f"{name}.map")

    def _describe(
        self, name: str, tensor: str, sizes: list[Any], strides: list[Any], box: list[int], swizzle: int
    ) -> None:
        pointee = self.parameters[tensor].pointee
        assert pointee and pointee.element
        dtype, size = pointee.element.name, pointee.element.size
        kind = dtype.upper() if size > 1 else "UINT8"
        self.tensor_maps[name] = TensorMap(
            kind, size, tuple(sizes), tuple(strides), tuple(box), (1,) * len(box), 0, _SWIZZLES[swizzle], buffer=tensor
        )

    def _map(self, name: str) -> Value:
        copy = Address(self.symbols.local(I64, 8, None))
        self.builder.effect(ins.Store, copy, self.scalar(f"{name}.bytes[0]", I64))
        return copy

    def _call_known(
        self, activation: Activation, callee: str | Assembly, arguments: list[Scalars], results: list[Type], *more: Any
    ) -> Scalars:
        if callee == "llvm.nvvm.elect.sync":
            # The ISA elects the same lane each time, and Triton's code treats all lanes alike.
            self.premises[ELECTS_FIRST_LANE] = None
            return [
                Constant(I32, 0),
                self.builder.compare(
                    "eq", self.builder.binary("and", self.builder.value(I32, ins.Geometry, "threadIdx", 0), 31), 0
                ),
            ]
        text = callee.text if isinstance(callee, Assembly) else ""
        if found := _FIELD.match(text):
            value = arguments[1][0] if found[3] == "$1" else int(found[3], 16)
            self._fields.setdefault(self.builder.location, {}).setdefault(found[1], {})[int(found[2] or "0", 16)] = (
                value
            )
            return []
        if "tensormap.cp_fenceproxy" in text:
            name = f"descriptor{len(self._built)}"
            self._built[name], self._copies[arguments[0][0]] = self.builder.location, self._map(name)
            return []
        if isinstance(callee, Assembly) and text.startswith("@$0 mbarrier.init"):
            # Triton leaves out the fence that the ISA asks for here, and no kernel's source could add it.
            self.premises[INIT_IS_FENCED] = None
            callee = callee._replace(text=f"{text} @$0 fence.mbarrier_init.release.cluster;")
        if "bulk.tensor" in text:
            arguments = [[self._copies.get(value, value) for value in each] for each in arguments]
            if not any(isinstance(each[0], Address) and each[0].allocation.space == "local" for each in arguments):
                raise OpenDescriptorError
        return super()._call_known(activation, callee, arguments, results, *more)

    def describe_built_maps(self) -> None:
        """After the whole kernel is read, since its blocks are read in any order."""
        if len(set(self._built.values())) < len(self._built):
            raise OpenDescriptorError
        for name, location in self._built.items():
            self._describe_built(name, self._fields[location])

    def _describe_built(self, name: str, fields: dict[str, dict[int, Value | int]]) -> None:
        def listed(field: str) -> list[Any]:
            return [self._expression(value) for _, value in sorted(fields.get(field, {}).items())]

        (tensor,), box = listed("global_address"), [each.value for each in listed("box_dim")]
        if not isinstance(tensor, Name) or not self.parameters[tensor.name].pointee:
            raise OpenDescriptorError
        swizzle = listed("swizzle_mode") or [Number(0)]
        self._describe(name, tensor.name, listed("global_dim"), listed("global_stride"), box, swizzle[0].value)

    def _expression(self, value: Value | int) -> Expression:
        if isinstance(value, int | Constant):
            return Number(value if isinstance(value, int) else signed_value(value))
        if name := next((name for name, each in self.parameters.items() if each.register is value), None):
            return Name(name)
        match self.builder.definition(value):
            case ins.Cast("sext", inner):
                return self._expression(inner)
            case ins.Binary(op, left, right) if op in _OPERATORS:
                return Operation(_OPERATORS[op], (self._expression(left), self._expression(right)))
        raise OpenDescriptorError
