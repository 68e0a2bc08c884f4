"""Runs Triton's compiler as far as unoptimised LLVM. This is the only module of the front end that imports Triton.

LLVM's optimiser is left out, since it may delete the very accesses that race. Nothing is written to Triton's cache.
"""

import io
import os
import warnings
from contextlib import redirect_stdout
from types import FunctionType
from typing import Any, NamedTuple
from unittest import mock

from raceproof.core.errors import UndecidedError
from raceproof.core.source import Location
from raceproof.frontend.python.functions import DeviceFunction, Rebuilder, Unreadable
from raceproof.frontend.triton.variants import TritonArgument, TritonVariant

_PTX_VERSION = 87  # or Triton would start ptxas to ask
_TYPE_NAMES = {
    "bool": "u1", "float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64",
    "float8_e5m2": "fp8e5", "float8_e4m3fn": "fp8e4nv",
}  # fmt: skip
# Others choose nothing that the check sees, or would bring in code from outside.
_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "launch_cooperative_grid", "launch_pdl", "clc")


class CompiledTriton(NamedTuple):
    text: str
    metadata: dict[str, Any]


def compile_variant(variant: TritonVariant, uses_tma: bool = True) -> CompiledTriton:
    """Raises UndecidedError, with the line, if Triton refuses the kernel."""
    for name in [name for name in os.environ if name.startswith(("TRITON_", "MLIR_", "LLVM_IR_", "USE_IR_LOC"))]:
        del os.environ[name]  # the verdict must not depend on switches for debugging
    # Triton prints the whole of a module that it refuses.
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        try:
            return _compile(variant, uses_tma)
        except UndecidedError as problem:
            raise UndecidedError(problem.reason, problem.location or variant.function.location) from problem
        except Exception as problem:  # Triton raises all kinds for a kernel that it cannot compile
            raise _refusal(problem, variant.function) from problem


def _compile(variant: TritonVariant, uses_tma: bool) -> CompiledTriton:
    import triton
    from triton._C.libtriton import ir, llvm
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.compiler import CUDABackend
    from triton.compiler import ASTSource

    def decorate(function: FunctionType, described: DeviceFunction) -> Any:
        return triton.JITFunction(function, noinline=described.options.get("noinline"))

    rebuilder = Rebuilder(("triton", "math"), decorate, triton.language.constexpr)
    constants: dict[tuple[int, ...], Any] = {}
    multiples: dict[tuple[int, ...], Any] = {}

    def declared(argument: TritonArgument, path: tuple[int, ...]) -> Any:
        element = _TYPE_NAMES.get(argument.dtype, argument.dtype.replace("uint", "u").replace("int", "i"))
        if argument.is_multiple_of_16:
            multiples[path] = [["tt.divisibility", 16]]
        match argument.kind:
            case "constexpr":
                constants[path] = rebuilder.value(argument.value)
                return "constexpr"
            case "tuple":
                return tuple(declared(each, (*path, number)) for number, each in enumerate(argument.value))
            case "descriptor":
                return f"tensordesc<{element}{list(argument.value)}>"
        return "*" * (argument.kind == "pointer") + element

    signature = {each.name: declared(each, (number,)) for number, each in enumerate(variant.arguments)}
    source = ASTSource(rebuilder.value(variant.function), signature, constants, multiples)
    target = GPUTarget("cuda", variant.capability, 32)
    backend, context = CUDABackend(target), ir.context()
    given = {name: value for name, value in variant.options.items() if name in _OPTIONS}
    options = backend.parse_options({**given, "ptx_version": _PTX_VERSION, "sanitize_overflow": False})
    ir.load_dialects(context)
    backend.load_dialects(context)
    helpers = backend.get_codegen_implementation(options), backend.get_module_map()
    module = source.make_ir(target, options, *helpers, context)
    metadata: dict[str, Any] = {"num_warps": options.num_warps}
    # For an older GPU, this stage turns descriptors into pointers.
    module = backend.make_ttir(module, metadata, options, variant.capability if uses_tma else 80)
    with mock.patch.object(llvm, "optimize_module"), mock.patch.object(llvm, "link_extern_libs"):
        for stage in (backend.make_ttgir, backend.make_llir):
            module = stage(module, metadata, options, variant.capability)
    return CompiledTriton(module, metadata)


def _refusal(problem: BaseException, kernel: DeviceFunction) -> UndecidedError:
    """Triton chains one error for each call, which holds that function's text and a node of it."""
    location, functions = kernel.location, kernel.with_callees()
    while True:
        text, node = getattr(problem, "src", None) or "", getattr(problem, "node", None)
        for function in functions:
            if text.startswith(f"def {function.name}(") and hasattr(node, "lineno"):
                location = Location(function.location.file, function.location.line + getattr(node, "lineno", 1) - 1)
        if problem.__cause__ is None:
            break
        problem = problem.__cause__
    own = getattr(problem, "error_message", None)
    if type(problem).__name__ == "CompileTimeAssertionFailure":
        own = f"{own or 'a static_assert fails'}; give other constants with --arg"
    message = str(own or problem).strip().split("\n")[0] or type(problem).__name__
    for name in (name for each in functions for name, value in each.names.items() if value == Unreadable()):
        if f"'{name} is not defined" in message:
            return UndecidedError(f"only running the program would tell what {name} is", location)
    return UndecidedError(f"Triton does not compile it: {message[:300]}", location)
