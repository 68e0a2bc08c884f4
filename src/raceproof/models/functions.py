"""The names that a `Compute` can have, and how to compute each.

Operand and result types are those of the `Compute`. Half and bfloat16 values meet only `fpext` and `fptrunc`, from
and to f32: their arithmetic is done in f32.
"""

from typing import Literal, NamedTuple

LIBDEVICE_PREFIX = "__nv_"

FLOAT_PREDICATES = ("oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule", "une", "uno")


class Implementation(NamedTuple):
    """`symbol` is an LLVM opcode, a predicate of `fcmp`, an intrinsic without its type suffixes, or a function.

    An `intrinsic` is overloaded on its result, and a `conversion_intrinsic` on its result and then its operand.
    With `false_flag`, the intrinsic takes a last argument `i1 false`.
    """

    kind: Literal["instruction", "comparison", "conversion", "conversion_intrinsic", "intrinsic", "libdevice"]
    symbol: str
    false_flag: bool = False


_FLOAT_INTRINSICS = (
    "fma", "sqrt", "fabs", "floor", "ceil", "trunc", "rint", "round", "minnum", "maxnum", "copysign",
    "sin", "cos", "exp", "exp2", "log", "log2", "log10", "pow",
)  # fmt: skip

FUNCTIONS: dict[str, Implementation] = {
    **{name: Implementation("instruction", name) for name in ("fadd", "fsub", "fmul", "fdiv", "frem", "fneg")},
    **{f"fcmp.{predicate}": Implementation("comparison", predicate) for predicate in FLOAT_PREDICATES},
    **{name: Implementation("conversion", name) for name in ("sitofp", "uitofp", "fpext", "fptrunc")},
    # The hardware saturates, and turns NaN into 0.
    "fptosi": Implementation("conversion_intrinsic", "llvm.fptosi.sat"),
    "fptoui": Implementation("conversion_intrinsic", "llvm.fptoui.sat"),
    **{name: Implementation("intrinsic", f"llvm.{name}") for name in _FLOAT_INTRINSICS},
    # These return their operand's type. `clz` and `ctz` of 0 give the width.
    "popc": Implementation("intrinsic", "llvm.ctpop"),
    "clz": Implementation("intrinsic", "llvm.ctlz", false_flag=True),
    "ctz": Implementation("intrinsic", "llvm.cttz", false_flag=True),
    "brev": Implementation("intrinsic", "llvm.bitreverse"),
    "bswap": Implementation("intrinsic", "llvm.bswap"),
}


def implementation(function: str) -> Implementation:
    """Any libdevice function without pointer arguments goes by its own name, such as `__nv_expf`."""
    return Implementation("libdevice", function) if function.startswith(LIBDEVICE_PREFIX) else FUNCTIONS[function]
