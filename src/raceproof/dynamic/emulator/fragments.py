"""Generates the calls into the C runtime for `mma`, `wmma`, `ldmatrix` and `stmatrix`."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from zlib import crc32

from raceproof.dynamic.emulator import abi
from raceproof.dynamic.emulator.writer import Writer, scalar_code
from raceproof.ir import instructions as ins
from raceproof.ir.fragments import ELEMENT_BYTES, FragmentLayout, FragmentPart, WarpProduct
from raceproof.ir.values import Type, Value


def placed(registers: Sequence[Value]) -> Iterator[tuple[int, Value]]:
    """Each with its offset in the fragment."""
    return zip(accumulate((each.type.size for each in registers), initial=0), registers, strict=False)


def _put(out: Writer, registers: Sequence[Value]) -> None:
    for offset, value in placed(registers):
        out.run("rp_put_fragment", offset, value.type.size, out.word(value))


def _packed(layout: FragmentLayout | None) -> str:
    """The runtime's `Layout`, or 0 if the values have no model."""
    if layout is None:
        return "i64 0"
    element = abi.Factor[layout.element.upper()], ELEMENT_BYTES[layout.element]
    fields = bytes([*element, layout.rows, layout.columns, layout.run, layout.size, layout.transposed])
    return f"i64 {int.from_bytes(fields, 'little')}"


def write_tile_access(out: Writer, tile: ins.TileAccess, site: int) -> None:
    if tile.fragment:
        _put(out, tile.values)
    if tile.matrices:
        form = tile.matrices, tile.layout == "trans", bool(tile.fragment)
        out.run("rp_matrix_rows", out.word(tile.address), *form, tile.writes, site)
    else:
        shape = tile.rows, f"i64 {tile.row_size}", out.word(tile.pitch), crc32(tile.layout.encode())
        out.run("rp_tile", out.word(tile.address), *shape, _packed(tile.fragment), tile.writes, site)


def write_meaning(out: Writer, value: ins.Arbitrary, result: Type, site: int) -> str:
    """The i64 that holds the result."""
    if isinstance(product := value.meaning, WarpProduct):
        _put(out, value.arguments)
        layouts = map(_packed, (product.left, product.right, product.addend, product.result))
        out.run("rp_warp_product", *layouts, product.saturates, site)
        return "0"
    assert isinstance(value.meaning, FragmentPart)
    return out.let(out.call("i64", "rp_get_fragment", value.meaning.offset, result.size, scalar_code(result)))
