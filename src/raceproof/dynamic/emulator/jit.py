"""Compiles the generated LLVM text to machine code, links it with the runtime, and loads it into this process."""

import ctypes
from functools import cache
from typing import Any, NamedTuple

from raceproof.dynamic.emulator import libraries
from raceproof.dynamic.emulator.codegen import Code
from raceproof.models.functions import LIBDEVICE_PREFIX


class Loaded(NamedTuple):
    address: int
    engine: object  # owns the code


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def resolve(code: Code) -> dict[str, int]:
    """The address of each symbol that the code needs. On a user's first run, this builds the libraries."""
    _llvm()
    addresses = {}
    for symbol in code.symbols:
        library = libraries.libdevice() if symbol.startswith(LIBDEVICE_PREFIX) else libraries.runtime()
        addresses[symbol] = ctypes.addressof(ctypes.c_char.in_dll(library, symbol))
    return addresses


def _machine(optimise: bool) -> Any:
    llvm = _llvm()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=int(optimise), jit=True
    )


def compile_code(code: Code, optimise: bool) -> bytes:
    module = _llvm().parse_assembly(code.text)
    module.verify()
    return bytes(_machine(optimise).emit_object(module))


def load(machine_code: bytes, symbols: dict[str, int]) -> Loaded:
    llvm = _llvm()
    for symbol, address in symbols.items():
        llvm.add_symbol(symbol, address)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(False))
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    return Loaded(engine.get_function_address("kernel"), engine)
