"""Models of tensor cores' loads, stores and products.

Races depend only on which bytes move, so those are modelled. The values in a fragment are left open.
"""

import re

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.values import I32, I64, Constant, Value
from raceproof.models.call import Call, external

FRAGMENT = "a tensor core's fragment"
ROW_BYTES = 16


def access_tile(builder: Builder, words: list[str], address: Value, stride: Value | None) -> None:
    """A `wmma` load or store, described by the words of its name. `stride` counts elements."""
    name = "." + ".".join(words) + "."
    m, n, k = map(int, re.findall(r"\.m(\d+)n(\d+)k(\d+)\.", name)[0])
    bits = int(re.findall(r"\.(?:[fsub]|bf|tf)(\d+)\.", name)[0])
    rows, columns = (m, k) if "a" in words else (k, n) if "b" in words else (m, n)
    if "col" in words:
        rows, columns = columns, rows
    elements = builder.resize(Constant(I32, columns) if stride is None else stride, I64)
    pitch = builder.binary("mul", elements, bits // 8) if bits >= 8 else builder.binary("udiv", elements, 8 // bits)
    use = next((word for word in words if word in ("a", "b")), "c")
    layout = f"m{m}n{n}k{k}.{use}.{'col' if 'col' in words else 'row'}.{bits}"
    builder.effect(ins.TileAccess, "store" in words, address, rows, columns * bits // 8, pitch, layout)


def access_rows(builder: Builder, words: list[str], address: Value) -> None:
    """`ldmatrix` or `stmatrix`, described by the words of its name."""
    matrices = {"x1": 1, "x2": 2, "x4": 4}["".join(word for word in words if word.startswith("x"))]
    layout = "trans" if "trans" in words else "rows"
    builder.effect(ins.TileAccess, "stmatrix" in words, address, 1, ROW_BYTES, Constant(I64, 0), layout, matrices)


def _fragment(call: Call) -> list[Value]:
    return [call.builder.arbitrary(FRAGMENT, kind) for kind in call.results]


@external(r"llvm\.nvvm\.wmma\.(m\w+\.(?:load|store)\..*)")
def _tile(call: Call, name: str) -> list[Value]:
    access_tile(call.builder, name.split("."), call.arguments[0], call.arguments[-1] if ".stride" in name else None)
    return _fragment(call)


@external(r"llvm\.nvvm\.(?:ld|st)matrix\.sync\.aligned\.m8n8\.x[124]\..*")
def _rows(call: Call) -> list[Value]:
    access_rows(call.builder, call.name.split("."), call.arguments[0])
    return _fragment(call)


external(r"llvm\.nvvm\.(?:wmma\.m\w+\.)?mma\..*")(_fragment)
