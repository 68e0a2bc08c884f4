"""Gives the parameters of Triton's LLVM their Python names and types, reads it, and runs the passes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

from raceproof.core.errors import UndecidedError
from raceproof.frontend.llvm.program import Argument
from raceproof.frontend.python.reading import program_of
from raceproof.frontend.triton.compiler import compile_variant
from raceproof.frontend.triton.descriptors import OpenDescriptorError, TritonReader
from raceproof.frontend.triton.exchanges import (
    WITHOUT_VECTORS,
    has_lost_address,
    is_indifferent_to_layout,
    without_vectors,
)
from raceproof.frontend.triton.layouts import ThreadBits
from raceproof.frontend.triton.replicas import drop_idle_copies
from raceproof.frontend.triton.spins import spin_in_one_thread
from raceproof.frontend.triton.staging import remove_staging
from raceproof.frontend.triton.variants import TritonArgument, TritonVariant
from raceproof.ir.buffers import TensorMap
from raceproof.ir.kernel import Kernel
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import POINTER, Constant, Type, Value

OWN_SHARED_MEMORY = "Triton's compiler orders the shared memory through which it feeds tensor cores or swizzles tiles"
WITHOUT_TMA = "TMA does what masked loads and stores would: a descriptor differs between programs, so those are checked"


class LoadedTriton(NamedTuple):
    kernel: Kernel
    threads: int
    shared_bytes: int
    premises: tuple[str, ...]
    tensor_maps: dict[str, TensorMap]


def load_variant(variant: TritonVariant, name: str, are_apart: bool = False) -> LoadedTriton:
    """`are_apart` says that no two arguments share memory."""
    loaded, plain = _load_descriptors(variant, name), without_vectors(variant)
    if are_apart and plain.arguments != variant.arguments and has_lost_address(loaded.kernel):
        other = _load_descriptors(plain, name)
        if is_indifferent_to_layout(other.kernel):
            return other._replace(premises=(*other.premises, WITHOUT_VECTORS))
    return loaded


def _load_descriptors(variant: TritonVariant, name: str) -> LoadedTriton:
    try:
        return _load(variant, name, uses_tma=True)
    except OpenDescriptorError:
        loaded = _load(variant, name, uses_tma=False)
        return loaded._replace(premises=(*loaded.premises, WITHOUT_TMA))


def _load(variant: TritonVariant, name: str, uses_tma: bool) -> LoadedTriton:
    text, metadata = compile_variant(variant, uses_tma)
    if variant.options.get("num_ctas", 1) != 1:
        raise UndecidedError("a program of several blocks (num_ctas) is not modelled", variant.function.location)
    program = program_of(text.replace("@llvm.nvvm.div.full(", "@__nv_fast_fdividef("), variant.function, ())
    ((symbol, _),) = program.kernels()
    reader, threads = TritonReader(program, variant.function), metadata["num_warps"] * WARP_SIZE
    slots = iter(program.function(symbol).arguments)
    arguments = [
        [value] for value in _parameters(reader, variant.arguments, slots, iter(metadata["tensordesc_meta"] or ()))
    ]
    reader.inline(symbol, arguments + [[Constant(POINTER, 0)] for _ in slots])  # the rest is scratch memory
    reader.describe_built_maps()
    kernel = reader.draft(threads)
    bits = ThreadBits(reader.builder, threads)
    bits.rewrite(kernel)
    if spin_in_one_thread(reader.builder, kernel, {each.name for each in variant.arguments if each.is_zeroed}):
        kernel = reader.draft(threads)
    drop_idle_copies(reader.builder, kernel, bits)  # first, while a value that feeds the tensor cores still has its use
    is_staged = remove_staging(reader.builder, kernel)
    kernel = reader.kernel(name, threads)
    kernel.language = "Triton"
    for allocation in kernel.allocations:
        allocation.name = allocation.name.replace("global_smem", "triton_shared")
    shared_bytes = 0 if is_staged else metadata["shared"]
    premises = (OWN_SHARED_MEMORY,) * is_staged + tuple(reader.premises)
    return LoadedTriton(kernel, threads, shared_bytes, premises, reader.tensor_maps)


def _parameters(
    reader: TritonReader, arguments: Iterable[TritonArgument], slots: Iterator[Argument], maps: Iterator[dict[str, Any]]
) -> Iterator[Value]:
    def scalar(name: str, signed: bool = True) -> Value:
        return reader.scalar(name, cast(Type, next(slots).type), signed)

    for argument in arguments:
        name = argument.name
        match argument.kind:
            case "scalar":
                yield scalar(name, argument.dtype.startswith("int"))
            case "pointer":
                next(slots)
                yield reader.pointer(name, argument.dtype)
            case "tuple":
                yield from _parameters(reader, argument.value, slots, maps)
            case "descriptor":
                sizes = [f"{name}.{part}_{axis}" for part in ("shape", "stride") for axis in range(len(argument.value))]
                if next(slots).by_value is not None:
                    yield reader.passed_map(name, argument.dtype, len(argument.value), next(maps))
                    yield from map(scalar, sizes)
                    continue
                # Before Hopper it is a pointer with a shape and strides, which are passed twice.
                yield reader.pointer(name, argument.dtype)
                yield from map(scalar, sizes)
                yield from (scalar(f"{name}.{flag}", False) for flag in ("pads_with_nan", "rounds_to_tf32"))
                yield from map(scalar, sizes)
