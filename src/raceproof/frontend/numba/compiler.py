"""Runs Numba as far as LLVM text. This is the only module of the front end that imports Numba."""

import os
import re
import warnings
from collections.abc import Sequence
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

from raceproof.core.errors import UndecidedError
from raceproof.core.source import Location
from raceproof.frontend.python.functions import DeviceFunction, Rebuilder, Unreadable

_DATA_LAYOUT = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-f32:32:32-f64:64:64-n16:32:64"


class NumbaArgument(NamedTuple):
    name: str
    dtype: str
    rank: int | None = None  # None for a scalar
    layout: str = "C"


class DeclaredArray(NamedTuple):
    """A `cuda.shared.array`."""

    shape: tuple[int, ...]
    dtype: str
    file: str
    line: int


class CompiledNumba(NamedTuple):
    text: str
    symbol: str
    arrays: dict[str, DeclaredArray]  # by symbol


def compile_kernel(function: DeviceFunction, arguments: Sequence[NumbaArgument], capability: int) -> CompiledNumba:
    """Raises UndecidedError, with the line, if Numba refuses the kernel."""
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]  # such as the simulator's switch, under which nothing is compiled
    with warnings.catch_warnings(action="ignore"):
        try:
            return _compile(function, arguments, divmod(capability, 10))
        except UndecidedError as problem:
            raise UndecidedError(problem.reason, problem.location or function.location) from problem
        except Exception as problem:  # Numba raises all kinds for a kernel that it cannot compile
            raise _refusal(problem, function) from problem


def _compile(
    function: DeviceFunction, arguments: Sequence[NumbaArgument], capability: tuple[int, int]
) -> CompiledNumba:
    from numba import cuda, types
    from numba.cuda import compiler, cudaimpl, dispatcher
    from numba.cuda.cudadrv import nvvm

    def decorate(plain: FunctionType, _: DeviceFunction) -> Any:
        return cuda.jit(device=True, lineinfo=True)(plain)

    def typed(argument: NumbaArgument) -> Any:
        element = getattr(types, "boolean" if argument.dtype == "bool" else argument.dtype)
        return element if argument.rank is None else types.Array(element, argument.rank, argument.layout)

    arrays: dict[str, DeclaredArray] = {}
    make_array = cudaimpl._generic_array

    def declare(context: Any, builder: Any, shape: Any, dtype: Any, symbol_name: str, **rest: Any) -> Any:
        place = dict(builder.debug_metadata.operands)
        file = dict(dict(place["scope"].operands)["file"].operands)
        path = os.path.join(file["directory"], file["filename"])
        arrays[symbol_name] = DeclaredArray(tuple(shape), str(dtype), path, place["line"])
        return make_array(context, builder, shape, dtype, symbol_name, **rest)

    library = SimpleNamespace(data_layout=_DATA_LAYOUT, get_ir_version=lambda: (2, 0, 3, 2))
    with (
        mock.patch.object(nvvm, "NVVM", lambda: library),
        mock.patch.object(dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=capability)),
        mock.patch.object(cudaimpl, "_generic_array", declare),
    ):
        plain = Rebuilder(("numba", "numpy", "math", "cmath", "operator"), decorate).value(function).py_func
        made = compiler.compile_cuda(plain, types.void, tuple(map(typed, arguments)), lineinfo=True, cc=capability)
    return CompiledNumba(_linked(made.library.llvm_strs), made.fndesc.llvm_func_name, arrays)


def _linked(modules: Sequence[str]) -> str:
    """One module in today's syntax. LLVM would drop debug information of NVVM's version, and rewrite its intrinsics."""
    from llvmlite import binding

    def parsed(text: str) -> Any:
        text = re.sub(r'(!"Debug Info Version", i32 )\d+', r"\g<1>3", text).replace("linkonce_odr ", "weak_odr ")
        return binding.parse_assembly(re.sub(r'@"llvm\.nvvm\.(atomic|shfl\.sync|vote\.sync)', r'@"numba.\1', text))

    whole, *others = map(parsed, dict.fromkeys(modules))
    for module in others:
        whole.link_in(module)
    return str(whole)


def _refusal(problem: Exception, kernel: DeviceFunction) -> UndecidedError:
    functions, text = kernel.with_callees(), re.sub(r"\x1b\[\d*m", "", str(problem))
    place = re.search(r'File "([^"]+)", line (\d+)', text)
    files = {os.path.abspath(each.location.file): each.location.file for each in functions}
    file = place and files.get(os.path.abspath(place[1]))
    location = Location(file, int(place[2])) if place and file else kernel.location
    for name in (name for each in functions for name, value in each.names.items() if value == Unreadable()):
        if f"name '{name}' is not defined" in text:
            return UndecidedError(f"only running the program would tell what {name} is", location)
    lines = [line.strip() for line in text.split("\n") if line.strip() and not line.startswith("Failed in ")]
    return UndecidedError(f"Numba does not compile it: {' '.join(lines[:2])[:300]}", location)
