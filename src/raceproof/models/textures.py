"""Models of textures and surfaces.

A texture fetch gives an open value and is no access, since nothing in the kernel says which memory lies behind a
texture. A result lists that as an assumption. A surface is memory that can race, and its reads are non-coherent. Its
size is not known, so it is laid out with room for the largest that CUDA allows.
"""

from collections.abc import Callable
from functools import partial

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.folding import TRUE
from raceproof.ir.kernel import Kernel
from raceproof.ir.pointsto import points_to
from raceproof.ir.values import I64, POINTER, Address, Constant, Type, Value
from raceproof.models.call import Call, NoModelError, external
from raceproof.models.memory import load_non_coherently

TEXEL = "a texture fetch"

# By the number of coordinates: the most bytes in a row, rows in a plane, and planes.
_EXTENTS = {1: (1 << 31,), 2: (1 << 21, 1 << 16), 3: (1 << 19, 1 << 15, 1 << 14)}


def texture_assumptions(kernel: Kernel) -> list[str]:
    """A fetch would race with a write to the memory behind its texture, as any non-coherent read does."""
    fetches = any(isinstance(each, ins.Arbitrary) and each.what == TEXEL for each in kernel.instructions())
    writes = fetches and any(each.space == "global" for each in points_to(kernel, ()).written)
    return ["the launch does not write the memory behind its textures"] if writes else []


def _access(
    builder: Builder,
    surface: Value,
    position: list[Value],
    clamps: bool,
    kinds: list[Type],
    access: Callable[[Value], list[Value]],
) -> list[Value]:
    """Past the limits, a write is dropped and a read gives zeros, unless the launch ends there."""
    inside: Value = TRUE
    indices, pitch = [], 1
    for coordinate, extent in zip(position, _EXTENTS[len(position)], strict=True):
        if clamps:
            coordinate = builder.binary("smax", coordinate, 0)
        inside = builder.binary("and", inside, builder.compare("ult", coordinate, extent))
        indices.append((coordinate, pitch))
        pitch *= extent
    builder.block, outside = builder.branch(inside)
    values = access(builder.value(POINTER, ins.Offset, surface, indices))
    return builder.join([(builder.block, values), (outside, [Constant(kind, 0) for kind in kinds])])


def read_surface(
    builder: Builder, surface: Value, position: list[Value], clamps: bool, kinds: list[Type]
) -> list[Value]:
    return _access(builder, surface, position, clamps, kinds, partial(load_non_coherently, builder, kinds=kinds))


def write_surface(builder: Builder, surface: Value, position: list[Value], clamps: bool, values: list[Value]) -> None:
    def store(address: Value) -> list[Value]:
        for number, value in enumerate(values):
            builder.effect(ins.Store, builder.offset(address, number * value.type.size), value)
        return []

    _access(builder, surface, position, clamps, [], store)


@external(r"llvm\.nvvm\.texsurf\.handle.*")
def _handle(call: Call) -> Value:
    """A texture or surface reference stands for memory of its own, under its name."""
    reference = call.arguments[-1]
    if not isinstance(reference, Address):
        raise NoModelError("a texture or surface reference that is not a variable is not modelled")
    image = reference.allocation
    image.size, image.element, image.initial = None, None, None
    return call.builder.resize(reference, I64)


@external(r"_Z17__raceproof_texelI.*")
@external(r"llvm\.nvvm\.(?:tex|tld4|txq|suq)\..*")
def _fetch(call: Call) -> list[Value]:
    return call.arbitrary(TEXEL)
