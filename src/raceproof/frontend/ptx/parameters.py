"""Makes the IR's parameters from those of a PTX kernel.

A struct arrives as an array of bytes. It is cut where the kernel's loads begin and end, and each piece becomes a
parameter named by its offset, such as `param_0.at8`.
"""

from itertools import pairwise

from raceproof.frontend.ptx.body import Body
from raceproof.frontend.ptx.declarations import PtxVariable
from raceproof.frontend.ptx.outline import PtxFunction
from raceproof.frontend.ptx.signature import SourceArgument
from raceproof.ir.kernel import Parameter
from raceproof.ir.values import I64, POINTER, Allocation, Register, Type
from raceproof.models.ptx.parser import TYPES, AddressOperand, NamedOperand, PtxInstruction

MAX_PARAMETER_BYTES = 32764  # CUDA's limit


def parameters_of(function: PtxFunction, position: int, body: Body, argument: SourceArgument) -> list[Parameter]:
    variable = function.parameters[position]
    # Under a mangled name, the prefix that repeats the kernel's is only noise.
    name = variable.name.removeprefix(f"{function.symbol}_" if function.symbol.startswith("_Z") else "")
    if variable.shape:
        pieces = _pieces(variable, body).items()
        return [
            Parameter(f"{name}.at{offset}", Register(f"{name}.at{offset}", kind), True, None, position, offset)
            for offset, kind in pieces
        ]
    is_pointer = variable.type == I64 and (variable.is_pointer or argument.is_pointer)
    parameter = Parameter(
        name, Register(name, POINTER if is_pointer else variable.type), argument.signed, None, position
    )
    if is_pointer:
        parameter.pointee = Allocation(name, "global", element=argument.element, is_argument=True)
    return [parameter]


def _pieces(variable: PtxVariable, body: Body) -> dict[int, Type]:
    loads: dict[tuple[int, int], Type] = {}
    address_is_taken = False
    for statement in body.statements:
        match statement.step:
            case PtxInstruction(text, [_, AddressOperand([NamedOperand(variable.name)], offset)]) if text[:3] == "ld.":
                words = text.split(".")
                kind = TYPES.get(words[-1], I64)
                count = next((int(word[1]) for word in words if word in ("v2", "v4", "v8")), 1)
                starts = range(offset, offset + count * kind.size, kind.size)
                loads.update({(at, at + kind.size): kind for at in starts if 0 <= at <= variable.size - kind.size})
            case PtxInstruction(_, operands):
                address_is_taken |= NamedOperand(variable.name) in operands or any(
                    type(each) is AddressOperand and NamedOperand(variable.name) in each.terms for each in operands
                )
    loaded = {byte for start, end in loads for byte in range(start, end)}
    pieces = {}
    for start, end in pairwise(sorted({0, variable.size, *(bound for extent in loads for bound in extent)})):
        if (start, end) in loads:
            pieces[start] = loads[start, end]
        elif address_is_taken or start in loaded:
            while start < end:
                size = next(size for size in (8, 4, 2, 1) if start % size == 0 and start + size <= end)
                pieces[start] = Type("int", size * 8)
                start += size
    return pieces
