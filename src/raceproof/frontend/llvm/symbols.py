"""Gives each variable that a kernel names an allocation, and each function an address.

An allocation gets its name and element type from the debug information, and its initial contents from the initialiser.
All `extern __shared__` arrays without a size start at the same address, so they share one allocation.
"""

from collections.abc import Callable, Collection, Iterator

from raceproof.core.source import Location
from raceproof.frontend.llvm.conventions import STORAGE_PREFIX
from raceproof.frontend.llvm.layout import (
    MAX_SCALARS,
    Aggregate,
    Array,
    LlvmType,
    scalar_count,
    scalars_of,
    size_of,
    used_scalars,
)
from raceproof.frontend.llvm.program import GlobalVariable, LlvmProgram
from raceproof.frontend.llvm.source_types import SourceTypes
from raceproof.frontend.llvm.syntax import Composite, Filled, Operand
from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.values import (
    F32,
    F64,
    I8,
    I64,
    MAX_ELEMENT_FIELDS,
    POINTER,
    Address,
    Allocation,
    Constant,
    Element,
    Field,
    Space,
    Type,
    Undefined,
    Value,
)

MAX_INITIALISER_BYTES = 64 << 20
_FIRST_FUNCTION = 0x1000  # functions have small addresses, which lie in no allocation
_SPACES: dict[int, Space] = {3: "shared", 4: "constant"}


class KernelSymbols:
    def __init__(
        self,
        program: LlvmProgram,
        builder: Builder,
        evaluate: Callable[[Operand], list[Value]],
        mutable: Collection[str],
    ) -> None:
        self._mutable = mutable
        self.constant_objects: dict[Allocation, str] = {}  # the symbol of each `const` variable that has members
        self._program = program
        self._builder = builder
        self._evaluate = evaluate
        self.types = SourceTypes(program.debug)
        self._addresses: dict[str, Value] = {}
        self._dynamic_shared: Allocation | None = None
        self.functions: dict[Value, str] = {}
        self.layouts: dict[Allocation, LlvmType] = {}  # of the local allocations
        self._declarations: dict[Allocation, str] = {}

    def address(self, symbol: str) -> Value:
        symbol = self._program.resolve_alias(symbol)
        if symbol in self._addresses:
            return self._addresses[symbol]
        variable = self._program.variable(symbol)
        if variable is None:
            address = self._addresses[symbol] = Constant(POINTER, _FIRST_FUNCTION + 16 * len(self.functions))
            self.functions[address] = symbol
        elif variable.space == 3 and variable.initialiser is None and not size_of(variable.type):
            # With a size, as in `extern __shared__ int count;`, nvcc makes it a variable of its own.
            self._addresses[symbol] = Address(self._extern_shared(symbol, variable))
        else:
            self._define(symbol, variable)
        return self._addresses[symbol]

    def _extern_shared(self, symbol: str, variable: GlobalVariable) -> Allocation:
        """These have no debug information, so their integers are taken to be signed."""
        if self._dynamic_shared is None:
            self._dynamic_shared = Allocation(plain_name(symbol), "shared")
            _describe_by_layout(self._dynamic_shared, variable.type)
        self._dynamic_shared.alignment = max(self._dynamic_shared.alignment, variable.alignment)
        return self._dynamic_shared

    def _define(self, symbol: str, variable: GlobalVariable) -> None:
        debug = self._program.debug
        declaration = debug.node(variable.debug).get("var")
        name, source_type = debug.name(declaration), debug.node(declaration).get("type")
        if name.startswith(STORAGE_PREFIX):
            name = name.removeprefix(STORAGE_PREFIX)
            source_type = debug.node(debug.items(debug.node(source_type)["elements"])[0])["baseType"]
        space = "global" if symbol in self._mutable else _SPACES.get(variable.space, "global")
        allocation = Allocation(name or plain_name(symbol), space, size_of(variable.type) or None, variable.alignment)
        allocation.symbol = symbol
        self._addresses[symbol] = Address(allocation)
        if name:
            self.describe(allocation, source_type)
            allocation.declared_at = self.place_of(declaration)
        else:
            _describe_by_layout(allocation, variable.type)
        if space == "shared" or variable.initialiser is None or size_of(variable.type) > MAX_INITIALISER_BYTES:
            return
        # LLVM calls every `__constant__` variable constant, though the host may write it.
        is_const = self.types.is_const(source_type)
        if not name or symbol.startswith("_ZT"):  # a literal, or a class's table of virtual functions
            is_const = "externally_initialized" not in variable.qualifiers
        is_const &= "constant" in variable.qualifiers
        if is_const and allocation.element and any(field.path for field in allocation.element.fields):
            self.constant_objects[allocation] = symbol
        is_const &= symbol not in self._mutable
        builder, setup = self._builder, ins.Block("")
        current, builder.block = builder.block, setup
        contents = dict(self._contents(variable.initialiser, 0))
        if all(isinstance(held, Constant | Undefined) for held in contents.values()):
            image = bytearray(size_of(variable.type))
            for offset, held in contents.items():
                if type(held) is Constant:
                    image[offset : offset + held.type.size] = held.bits.to_bytes(held.type.size, "little")
            allocation.initial, allocation.immutable = bytes(image), is_const
        elif is_const:
            # An image cannot hold addresses, so each thread fills in a copy of its own when it starts.
            allocation.space, self.layouts[allocation] = "local", variable.type
            builder.effect(ins.Fill, Address(allocation), Constant(I8, 0), Constant(I64, size_of(variable.type)))
            for offset, held in contents.items():
                builder.effect(ins.Store, Address(allocation, offset), held)
            builder.entry.instructions[:0] = setup.instructions
        builder.block = current

    def _contents(self, initialiser: Operand, start: int) -> Iterator[tuple[int, Value]]:
        """The scalars of an initialiser, but for aggregates that are all zero."""
        if type(initialiser) is Composite and isinstance(initialiser.type, Aggregate):
            for index, member in enumerate(initialiser.members):
                yield from self._contents(member, start + initialiser.type.member(index)[1])
        elif type(initialiser) is bytes:
            yield from ((start + index, Constant(I8, byte)) for index, byte in enumerate(initialiser))
        elif type(initialiser) is not Filled:
            yield start, self._evaluate(initialiser)[0]

    def describe(self, allocation: Allocation, source_type: str | None) -> None:
        allocation.shape, element = self.types.shape(source_type)
        allocation.element = self.types.element(element)

    def local(self, layout: LlvmType, alignment: int, declaration: str | None) -> Allocation:
        """A new local variable. Most become registers, so only the rest are given names, by `describe_local`."""
        allocation = Allocation("temporary", "local", size_of(layout), alignment)
        self.layouts[allocation] = layout
        if declaration:
            self._declarations[allocation] = declaration
        return allocation

    def describe_local(self, allocation: Allocation) -> None:
        declaration = self._declarations.get(allocation)
        if declaration:
            allocation.name = self._program.debug.name(declaration) or allocation.name
            self.describe(allocation, self._program.debug.node(declaration).get("type"))
            allocation.declared_at = self.place_of(declaration)

    def place_of(self, declaration: str | None) -> Location | None:
        """None for a declaration inside NVIDIA's headers."""
        debug = self._program.debug
        line = int(debug.node(declaration).get("line", 0))
        if not declaration or not line or debug.file(declaration).is_library:
            return None
        return Location(debug.file(declaration).name, line)

    def local_scalars(self, allocation: Allocation) -> list[tuple[int, Type]]:
        layout = self.layouts.get(allocation)  # none for what a pass has added
        return list(used_scalars(layout)) if layout and scalar_count(layout) <= MAX_SCALARS else []


def plain_name(symbol: str) -> str:
    """The last identifier of a mangled name, for what has no debug information."""
    symbol = symbol.strip('"')
    if not symbol.startswith("_Z"):
        return symbol.lstrip(".")
    name, position = symbol, 2
    while position < len(symbol) and symbol[position] in "NLKZ0123456789":
        digits = len(symbol) - position - len(symbol[position:].lstrip("0123456789"))
        length = int(symbol[position : position + digits] or 0)
        name = symbol[position + digits : position + digits + length] or name
        position += digits + length or 1
        if not symbol.startswith("_ZN") and digits:
            break
    return name


def _describe_by_layout(allocation: Allocation, layout: LlvmType) -> None:
    while isinstance(layout, Array):
        allocation.shape += (layout.count,)
        layout = layout.element
    if not 0 < scalar_count(layout) <= MAX_ELEMENT_FIELDS:
        return
    scalars = scalars_of(layout)
    fields = tuple(
        Field(f".member{number}" if len(scalars) > 1 else "", offset, scalar, True)
        for number, (offset, scalar) in enumerate(scalars)
    )
    name = "struct" if isinstance(layout, Aggregate) else {F32: "float", F64: "double"}.get(layout, str(layout))
    allocation.element = Element(name, size_of(layout), fields)
