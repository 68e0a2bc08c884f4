"""Reads one kernel of a module into the kernel IR: makes its parameters, inlines its calls and runs the passes.

Each scalar of a struct argument becomes a parameter of its own, such as `p.width`, so that options and launches can
name it. Each pointer among them gets an allocation to point to.
"""

from contextlib import suppress

from raceproof.core.errors import UndecidedError
from raceproof.core.source import Location
from raceproof.frontend.llvm.children import Children
from raceproof.frontend.llvm.inliner import Inliner
from raceproof.frontend.llvm.layout import alignment_of, scalars_of
from raceproof.frontend.llvm.program import Argument, LlvmProgram
from raceproof.frontend.llvm.source_types import Member
from raceproof.frontend.llvm.symbols import KernelSymbols
from raceproof.frontend.llvm.syntax import UnreadableError
from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.naming import name_parts, unique_name
from raceproof.ir.passes.indirect_calls import settle_open_calls
from raceproof.ir.passes.simplify import simplify
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.values import I64, POINTER, Address, Allocation, Field, Register, Value


def read_kernel(
    program: LlvmProgram, symbol: str, name: str, location: Location, children: Children | None = None
) -> Kernel:
    """Reads of `const` objects are folded to their initialisers, which is wrong for one with a `mutable` member.

    The debug information does not mark those. So if the kernel turns out to write such an object, it is read again
    with that object as ordinary memory.
    """
    mutable: set[str] = set()
    children = children or Children(program, lambda child, known: read_kernel(program, child, child, location, known))
    while True:
        kernel, constants = _read(program, symbol, name, location, children, mutable)
        written = _written(kernel, {each: held for each, held in constants.items() if each.immutable})
        # An object that holds addresses is copied to local memory, where a write to it is optimised away.
        # To see such writes, the kernel is read once with those objects in global memory.
        if copied := {held for each, held in constants.items() if each.space == "local"}:
            written |= copied & _written(*_read(program, symbol, name, location, children, mutable | copied))
        if not written:
            return kernel
        mutable |= written


def callees_of(program: LlvmProgram, symbol: str, location: Location) -> set[str]:
    """The symbols and the inline assembly that a kernel calls, without those that its constants rule out."""
    builder = Builder(location)
    inliner = Inliner(program, builder)
    with suppress(UnreadableError, UndecidedError):  # `read_kernel` reports these
        inliner.inline_kernel(symbol, symbol, _ParameterReader(program, builder, inliner.symbols).read(symbol))
    return inliner.callees


def _written(kernel: Kernel, objects: dict[Allocation, str]) -> set[str]:
    return {objects[each] for each in objects.keys() & PointsTo(kernel).written} if objects else set()


def _read(
    program: LlvmProgram, symbol: str, name: str, location: Location, children: Children, mutable: set[str]
) -> tuple[Kernel, dict[Allocation, str]]:
    """Also gives the symbols of the objects that are declared `const`."""
    builder = Builder(location)
    inliner = Inliner(program, builder, mutable, children)
    signature = _ParameterReader(program, builder, inliner.symbols)
    try:
        inliner.inline_kernel(symbol, name, signature.read(symbol))
    except UnreadableError as problem:
        raise UndecidedError(f"{problem} is not modelled", builder.location) from problem
    except UndecidedError as problem:
        raise UndecidedError(problem.reason, problem.location or builder.location) from problem
    registers = {parameter.register for parameter in signature.parameters}
    blocks = simplify(builder, inliner.symbols.local_scalars, inliner.variables, registers)
    kernel = Kernel(name, location, signature.parameters, [], blocks, program.max_threads(symbol))
    kernel.cluster = program.cluster(symbol)
    name_parts(kernel, inliner.symbols.describe_local)
    settle_open_calls(kernel)
    return kernel, inliner.symbols.constant_objects


class _ParameterReader:
    """Makes a parameter of each scalar that the kernel is given."""

    def __init__(self, program: LlvmProgram, builder: Builder, symbols: KernelSymbols) -> None:
        self._program = program
        self._builder = builder
        self._symbols = symbols
        self.parameters: list[Parameter] = []

    def read(self, symbol: str) -> list[list[Value]]:
        debug, function = self._program.debug, self._program.function(symbol)
        declarations = {debug.node(each).get("arg"): each for each in function.variables.values()}
        arguments, taken = [], set[str]()
        for number, argument in enumerate(function.arguments):
            declaration = declarations.get(str(number + 1))
            name = unique_name(debug.name(declaration) or f"arg{number}", taken, "_")
            first = len(self.parameters)
            arguments.append(self._argument(argument, name, declaration))
            for parameter in self.parameters[first:]:
                parameter.position = number
                if parameter.pointee:
                    parameter.pointee.declared_at = self._symbols.place_of(declaration)
        return arguments

    def _argument(self, argument: Argument, name: str, declaration: str | None) -> list[Value]:
        source_type = self._program.debug.node(declaration).get("type")
        scalars = scalars_of(argument.type if argument.by_value is None else argument.by_value)
        members = list(self._symbols.types.members(source_type))
        if argument.by_value is None and len(members) == len(scalars):
            # A `bool` is one bit here, and a byte in memory.
            members = [
                member._replace(field=member.field._replace(type=kind)) if kind.bits == 1 else member
                for member, (_, kind) in zip(members, scalars, strict=True)
            ]
        elif argument.by_value is None or source_type is None:
            members = [
                Member(Field(f".byte{offset}" if len(scalars) > 1 else "", offset, kind, True))
                for offset, kind in scalars
            ]
        values: list[Value] = [self._parameter(name, member) for member in members]
        if argument.by_value is None:
            return [self._builder.resize(value, kind) for value, (_, kind) in zip(values, scalars, strict=True)]
        copy = self._symbols.local(argument.by_value, alignment_of(argument.by_value), declaration)
        for member, value in zip(members, values, strict=True):
            self._builder.effect(ins.Store, Address(copy, member.field.offset), value)
        return [Address(copy)]

    def _parameter(self, argument: str, member: Member) -> Value:
        name = argument + member.field.path
        if "." in name:  # a base class and its heir may have members of one name
            name = unique_name(name, {parameter.name for parameter in self.parameters[-64:]}, "_")
        # A pointer to a function leads to no allocation, and is only ever compared.
        kind = I64 if self._symbols.types.is_function(member.pointee) else member.field.type
        parameter = Parameter(name, Register(name, kind), member.field.signed, offset=member.field.offset)
        if kind == POINTER:
            pointee = parameter.pointee = Allocation(name, "global", is_argument=True)
            self._symbols.describe(pointee, member.pointee)
            pointee.shape = (0, *pointee.shape) if pointee.shape else ()
            fields = pointee.element.fields if pointee.element else ()
            pointee.alignment = max((field.type.size for field in fields), default=1)
        self.parameters.append(parameter)
        return self._builder.resize(parameter.register, member.field.type)
