"""Bounds the integer that a clamped float converts to.

    bins[(int)fminf(fmaxf(x, 0.f), 255.f)]++;

Floats are not interpreted, but `fminf` and `fmaxf` give their constant for a NaN, and conversion rounds toward zero and
saturates. So whatever `x` is, this index lies between 0 and 255.
"""

import struct
from collections.abc import Mapping
from math import inf, isfinite

from raceproof.ir import instructions as ins
from raceproof.ir.values import Constant, Register, Value
from raceproof.static.protocol.symbols import FLOAT_FORMATS

_MAX_DEPTH = 4


def _number(value: Value) -> float | None:
    if type(value) is not Constant or value.type not in FLOAT_FORMATS:
        return None
    (number,) = struct.unpack(FLOAT_FORMATS[value.type], value.bits.to_bytes(value.type.size, "little"))
    return number if isfinite(number) else None


def _ends(value: Value, definitions: Mapping[Register, ins.Instruction], depth: int) -> tuple[float, float]:
    """If either end is finite, the value is no NaN."""
    match definitions.get(value) if type(value) is Register and depth else None:
        case ins.Compute("minnum" | "maxnum" as function, [left, right]):
            for other, limit in ((left, _number(right)), (right, _number(left))):
                if limit is not None:
                    low, high = _ends(other, definitions, depth - 1)
                    pick = min if function == "minnum" else max
                    return pick(low, limit), pick(high, limit)
    return -inf, inf


def clamped_range(conversion: ins.Compute, definitions: Mapping[Register, ins.Instruction]) -> tuple[int, int] | None:
    """None unless the float has both ends, and the conversion saturates at neither."""
    if conversion.function not in ("fptosi", "fptoui") or not conversion.result:
        return None
    low, high = _ends(conversion.arguments[0], definitions, _MAX_DEPTH)
    limit = 1 << conversion.result.type.bits - 1
    least = -limit if conversion.function == "fptosi" else 0
    return (int(low), int(high)) if least <= low and high < limit else None
