"""Models of tensor cores' loads, stores and products.

Races depend only on which bytes move, so the values in a fragment are `Arbitrary`. Each also has a `meaning`, from
which a run can compute it. Sparse and scaled products, and those of 4-bit or 1-bit elements, have none.
"""

import re
from collections.abc import Sequence
from itertools import accumulate

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.fragments import ELEMENT_BYTES, MAX_FRAGMENT_BYTES, FragmentLayout, FragmentPart, WarpProduct
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import I32, I64, Constant, Type, Value
from raceproof.models.call import Call, external

FRAGMENT = "a tensor core's fragment"
ROW_BYTES = 16
_WMMA_HALF_FACTOR_BYTES = 32  # whatever its shape
_TYPE_NAME = re.compile(r"(?:[fsub]|bf|tf)\d+|u?e\dm\d")
_ACCUMULATOR_OF = {"bf16": "f32", "tf32": "f32", "f64": "f64", "s8": "s32", "u8": "s32"}


def _shape(words: Sequence[str]) -> tuple[int, int, int]:
    m, n, k = map(int, re.findall(r"\.m(\d+)n(\d+)k(\d+)\.", f".{'.'.join(words)}.")[0])
    return m, n, k


def _is_real(words: Sequence[str]) -> bool:
    """No assembler has checked inline PTX, and a run has room only for the shapes that exist."""
    m, n, k = _shape(words)
    return (m, n) in ((8, 8), (16, 8), (16, 16), (8, 32), (32, 8)) and k in (4, 8, 16, 32)


def _layout(element: str, use: str, words: Sequence[str], is_wmma: bool, transposed: bool = False) -> FragmentLayout:
    (m, n, k), size = _shape(words), ELEMENT_BYTES[element]
    rows, columns = {"a": (m, k), "b": (n, k), "c": (m, n)}[use]
    repeats = is_wmma and element == "f16" and use != "c"
    share = _WMMA_HALF_FACTOR_BYTES if repeats else rows * columns * size // WARP_SIZE
    return FragmentLayout(element, rows, columns, 2 if use == "c" else max(4 // size, 1), share, transposed)


def _parts(builder: Builder, kinds: Sequence[Type], arguments: list[Value], has_meaning: bool) -> list[Value]:
    offsets = accumulate((kind.size for kind in kinds), initial=0)
    return [
        builder.value(kind, ins.Arbitrary, FRAGMENT, list(arguments), meaning=FragmentPart(at) if has_meaning else None)
        for kind, at in zip(kinds, offsets, strict=False)
    ]


def _size(kinds: Sequence[Type]) -> int:
    return sum(kind.size for kind in kinds)


def access_tile(
    builder: Builder, words: list[str], address: Value, stride: Value | None, values: list[Value], results: list[Type]
) -> list[Value]:
    """A `wmma` load or store, described by the words of its name. `stride` counts elements."""
    m, n, k = _shape(words)
    element = next(filter(_TYPE_NAME.fullmatch, words), "")
    bits = int(re.findall(r"\d+", element)[0])
    rows, columns = (m, k) if "a" in words else (k, n) if "b" in words else (m, n)
    if "col" in words:
        rows, columns = columns, rows
    elements = builder.resize(Constant(I32, columns) if stride is None else stride, I64)
    pitch = builder.binary("mul", elements, bits // 8) if bits >= 8 else builder.binary("udiv", elements, 8 // bits)
    use = next((word for word in words if word in ("a", "b")), "c")
    name = f"m{m}n{n}k{k}.{use}.{'col' if 'col' in words else 'row'}.{bits}"
    layout = _layout(element, use, words, True, ("col" in words) != (use == "b")) if element in ELEMENT_BYTES else None
    moved = _size([*results, *(each.type for each in values)])
    if layout and not (layout.size == moved <= MAX_FRAGMENT_BYTES and _is_real(words)):
        layout = None
    shape = rows, columns * bits // 8, pitch, name
    builder.effect(ins.TileAccess, "store" in words, address, *shape, values=values, fragment=layout)
    return _parts(builder, results, [], layout is not None)


def access_rows(
    builder: Builder, words: list[str], address: Value, values: list[Value], results: list[Type]
) -> list[Value]:
    """`ldmatrix` or `stmatrix`, described by the words of its name."""
    matrices = {"x1": 1, "x2": 2, "x4": 4}["".join(word for word in words if word.startswith("x"))]
    shape = 1, ROW_BYTES, Constant(I64, 0), "trans" if "trans" in words else "rows", matrices
    fits = _size([*results, *(each.type for each in values)]) == 4 * matrices
    layout = FragmentLayout("f16", 8, 8 * matrices, 2, 4 * matrices) if fits else None
    builder.effect(ins.TileAccess, "stmatrix" in words, address, *shape, values=values, fragment=layout)
    return _parts(builder, results, [], fits)


def _product(words: list[str]) -> WarpProduct | None:
    """A name gives all four types, or only those of the accumulators, or only those of the factors."""
    types, is_wmma = list(filter(_TYPE_NAME.fullmatch, words)), "wmma" in words
    if len(types) == 2 and set(types) <= {"f16", "f32"}:
        types = [types[0], "f16", "f16", types[1]]
    elif len(types) in (1, 2) and (accumulator := _ACCUMULATOR_OF.get(types[0])):
        types = [accumulator, types[0], types[-1], accumulator]
    is_plain = not any(word.startswith(("sp", "block_scale", "kind::")) for word in words)
    if len(types) != 4 or not ELEMENT_BYTES.keys() >= set(types) or not is_plain:
        return None
    if (_shape(words) == (8, 8, 4) and types[1] != "f64") or not _is_real(words):
        return None
    result, left, right, addend = (_layout(each, use, words, is_wmma) for each, use in zip(types, "cabc", strict=True))
    return WarpProduct(left, right, addend, result, "satfinite" in words)


def multiply(builder: Builder, words: list[str], operands: list[Value], results: list[Type]) -> list[Value]:
    """`mma` or `wmma.mma`."""
    product = _product(words) if any(re.fullmatch(r"m\d+n\d+k\d+", word) for word in words) else None
    if product:
        *sizes, result = (each.size for each in (product.left, product.right, product.addend, product.result))
        fits = (sum(sizes), result) == (_size([each.type for each in operands]), _size(results))
        if not fits or max(*sizes, result) > MAX_FRAGMENT_BYTES:
            product = None
    whole = builder.value(I32, ins.Arbitrary, FRAGMENT, operands, meaning=product)
    return _parts(builder, results, [whole], product is not None)


@external(r"llvm\.nvvm\.wmma\.(m\w+\.(?:load|store)\..*)")
def _tile(call: Call, name: str) -> list[Value]:
    address, *values = call.arguments
    stride = values.pop() if ".stride" in name else None
    return access_tile(call.builder, name.split("."), address, stride, values, call.results)


@external(r"llvm\.nvvm\.(?:ld|st)matrix\.sync\.aligned\.m8n8\.x[124]\..*")
def _rows(call: Call) -> list[Value]:
    return access_rows(call.builder, call.name.split("."), call.arguments[0], call.arguments[1:], call.results)


@external(r"llvm\.nvvm\.(?:wmma\.m\w+\.)?mma\..*")
def _multiply(call: Call) -> list[Value]:
    return multiply(call.builder, call.name.split("."), call.arguments, call.results)
