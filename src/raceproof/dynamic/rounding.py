"""Finds the float arithmetic that a GPU may compute differently from the emulator, and by how much.

    int cell = (int)(x * 0.01f - 64.0f);

nvcc fuses this product and difference into one operation with one rounding, and the emulator rounds twice, so the two
can choose different cells. A GPU also differs in its approximate instructions, in its version of libdevice and in the
bits of a NaN. `--use_fast_math` makes f32 division and square roots approximate and flushes subnormals. It defines no
macro and may be set where we cannot see it, so it is always taken to be possible.
"""

from collections import defaultdict
from collections.abc import Iterable

from raceproof.dynamic.emulator import Tolerance
from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.values import Value
from raceproof.models.functions import error_bound

# These need their operand rounded, so a product cannot be fused with anything beyond them.
_ROUNDING_USES = ("fptosi", "fptoui", "floor", "ceil", "trunc", "rint", "round", "sqrt")


def is_float_arithmetic(instruction: ins.Instruction) -> bool:
    """Whether it computes with floats. A conversion from an integer does not count, since it is the same everywhere."""
    return isinstance(instruction, ins.Compute) and any(each.type.kind != "int" for each in instruction.arguments)


def tolerances(kernel: Kernel, wanted: Iterable[ins.Instruction]) -> dict[ins.Instruction, Tolerance]:
    """For each float computation among `wanted`."""
    fusable = _reaching_a_sum(kernel)
    return {
        each: Tolerance(*error_bound(each), fusable=each.function == "fmul" and each.result in fusable)
        for each in wanted
        if isinstance(each, ins.Compute) and is_float_arithmetic(each)
    }


def _reaching_a_sum(kernel: Kernel) -> set[Value]:
    """The values that an optimiser could bring to an addition. It may forward a store, so memory counts as one."""
    sources: dict[Value | None, list[Value]] = defaultdict(list)
    pending: list[Value] = []
    for each in kernel.instructions():
        function = each.function if isinstance(each, ins.Compute) else ""
        if isinstance(each, ins.Store) or function in ("fadd", "fsub"):
            pending += each.operands()
        elif not (function in _ROUNDING_USES or function.startswith("fcmp")):
            sources[each.result] += each.operands()
    found: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += sources.get(value, ())
    return found
