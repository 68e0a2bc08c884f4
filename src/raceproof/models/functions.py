"""The functions that a `Compute` can name: how the emulator computes each, and how far a GPU's result may lie from it.

Operand and result types are those of the `Compute`. Half and bfloat16 values meet only `fpext`, to f32, and `fptrunc`,
from f32 or f64.
"""

import re
import struct
from typing import Literal, NamedTuple

from raceproof.ir.instructions import Compute
from raceproof.ir.values import F32, F64, Constant

LIBDEVICE_PREFIX = "__nv_"

FLOAT_PREDICATES = ("oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule", "une", "uno")


class Implementation(NamedTuple):
    """`symbol` is an LLVM opcode, a predicate of `fcmp`, an intrinsic without its type suffixes, or a function.

    An `intrinsic` is overloaded on its result, and a `conversion_intrinsic` on its result and then its operand.
    With `false_flag`, the intrinsic takes a last argument `i1 false`.
    """

    kind: Literal["instruction", "comparison", "conversion", "conversion_intrinsic", "intrinsic", "library", "identity"]
    symbol: str
    false_flag: bool = False


_FLOAT_INTRINSICS = (
    "fma", "sqrt", "fabs", "floor", "ceil", "trunc", "rint", "round", "copysign",
    "sin", "cos", "exp", "exp2", "log", "log2", "log10", "pow",
)  # fmt: skip

FUNCTIONS: dict[str, Implementation] = {
    **{name: Implementation("instruction", name) for name in ("fadd", "fsub", "fmul", "fdiv", "frem", "fneg")},
    **{f"fcmp.{predicate}": Implementation("comparison", predicate) for predicate in FLOAT_PREDICATES},
    **{name: Implementation("conversion", name) for name in ("sitofp", "uitofp", "fpext", "fptrunc")},
    # They saturate. NaN gives 0 from f32 to 32 bits, and otherwise only the highest bit.
    "fptosi": Implementation("conversion_intrinsic", "llvm.fptosi.sat"),
    "fptoui": Implementation("conversion_intrinsic", "llvm.fptoui.sat"),
    **{name: Implementation("intrinsic", f"llvm.{name}") for name in _FLOAT_INTRINSICS},
    # They ignore a NaN, and take -0 to be less than +0.
    "minnum": Implementation("intrinsic", "llvm.minimumnum"),
    "maxnum": Implementation("intrinsic", "llvm.maximumnum"),
    # From three f32 to an f64 whose last bit is set if it is inexact, so that it can be rounded again without harm.
    "fma.to_odd": Implementation("library", "rp_fma_to_odd"),
    # Its first argument, which the hardware computes only to within the relative error in its second.
    "approximate": Implementation("identity", ""),
    # These return their operand's type. `clz` and `ctz` of 0 give the width.
    "popc": Implementation("intrinsic", "llvm.ctpop"),
    "clz": Implementation("intrinsic", "llvm.ctlz", false_flag=True),
    "ctz": Implementation("intrinsic", "llvm.cttz", false_flag=True),
    "brev": Implementation("intrinsic", "llvm.bitreverse"),
    "bswap": Implementation("intrinsic", "llvm.bswap"),
}


def implementation(function: str) -> Implementation:
    """Any libdevice function without pointer arguments goes by its own name, such as `__nv_expf`."""
    return Implementation("library", function) if function.startswith(LIBDEVICE_PREFIX) else FUNCTIONS[function]


class ErrorBound(NamedTuple):
    """A GPU's result differs from the emulator's `x` by at most `relative * abs(x) + absolute`."""

    relative: float = 0.0
    absolute: float = 0.0


# The functions of libdevice that have only one right result.
_EXACT_IN_LIBDEVICE = re.compile(
    r"\w+_r[nzud]|(?:fmod|remainder|ldexp|scalbn|i?logb|nextafter|fdim|saturate|llrint|llround|half2float)f?"
    r"|(?:is\w+|finite|signbit)[fd]"
)
_APPROXIMATED = ("sin", "cos", "exp", "exp2", "log", "log2", "log10", "pow")
# Near their zeros, these have an absolute error.
_WITH_ZEROS = re.compile(r"(?:fast_)?(?:sin|cos|tan|log|log2|log10|lgamma|[jy][01n])f?")


def error_bound(compute: Compute) -> ErrorBound:
    """Generous bounds, which also cover what `--use_fast_math` puts in a function's place."""
    name, kind = compute.function.removeprefix(LIBDEVICE_PREFIX), compute.result.type if compute.result else None
    match name, compute.arguments:
        case "approximate", [_, Constant(_, bits)]:
            return ErrorBound(struct.unpack(">f", bits.to_bytes(F32.size))[0])
        case "fdiv", [_, Constant(_, bits)] if kind == F32 and bits % (1 << 23) == 0 and 1 < bits >> 23 & 0xFF < 253:
            return ErrorBound()  # by a power of two
        case "fdiv" | "sqrt", _:
            return ErrorBound(2.0**-21 if kind == F32 else 0.0)
        case "rcp64h" | "tanhf" | "fast_tanhf", _:
            return ErrorBound(2.0**-10)
    in_libdevice = compute.function.startswith(LIBDEVICE_PREFIX)
    if not (name in _APPROXIMATED or (in_libdevice and not _EXACT_IN_LIBDEVICE.fullmatch(name))):
        return ErrorBound()
    error = 2.0**-44 if kind == F64 else 2.0**-14
    return ErrorBound(error, error if _WITH_ZEROS.fullmatch(name) else 0.0)
