"""Models of the special registers: `threadIdx` and its kin, lane and warp numbers, lane masks and clocks."""

import re

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import I32, I64, Constant, Value
from raceproof.models.call import Call, external
from raceproof.models.clusters import cluster_register
from raceproof.models.integers import low_mask

_VARIABLES = {"tid": "threadIdx", "ntid": "blockDim", "ctaid": "blockIdx", "nctaid": "gridDim"}
_UNPREDICTABLE = r"clock(64|_hi)?|globaltimer(_lo|_hi)?|n?smid|nwarpid|gridid|pm\d(_64)?|envreg\d+|\w+_smem_\w+"


def lane(builder: Builder) -> Value:
    return builder.binary("urem", builder.value(I32, ins.Geometry, "linear", 0), WARP_SIZE)


def special_register(builder: Builder, name: str) -> Value | None:
    """None if there is no register of that name."""
    variable, _, axis = name.partition(".")
    if variable in _VARIABLES and axis in ("x", "y", "z"):
        return builder.value(I32, ins.Geometry, _VARIABLES[variable], "xyz".index(axis))
    if name == "warpsize":
        return Constant(I32, WARP_SIZE)
    if name == "laneid":
        return lane(builder)
    if name == "warpid":
        return builder.binary("udiv", builder.value(I32, ins.Geometry, "linear", 0), WARP_SIZE)
    if found := re.fullmatch(r"lanemask[._](eq|lt|le|gt|ge)", name):
        if found[1] == "eq":
            return builder.binary("shl", 1, lane(builder))
        below = low_mask(builder, builder.binary("add", lane(builder), int(found[1] in ("le", "gt"))))
        return below if found[1][0] == "l" else builder.binary("xor", below, -1)
    if "cluster" in name:
        return cluster_register(builder, name)
    if re.fullmatch(_UNPREDICTABLE, name):
        is_wide = name.endswith("64") or name in ("globaltimer", "gridid")
        return builder.arbitrary(
            "a clock" if name.startswith(("clock", "globalt")) else f"%{name}", I64 if is_wide else I32
        )
    return None


@external(r"llvm\.nvvm\.read\.ptx\.sreg\.(.*)")
def _read(call: Call, name: str) -> list[Value]:
    value = special_register(call.builder, name)
    return call.arbitrary(f"%{name}") if value is None else [call.builder.resize(value, call.result)]


@external(r"llvm\.read(?:cycle|steady)counter")
def _clock(call: Call) -> list[Value]:
    return call.arbitrary("a clock")
