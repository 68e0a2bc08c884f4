"""Formats a kernel's `printf` from the pieces that runtime/printing.c fetched."""

import re
import struct
from collections.abc import Iterator

from raceproof.ir.folding import constant, signed_value
from raceproof.ir.values import Type

MAX_WIDTH = 4096
_CONVERSION = re.compile(r"%([-+ #0-9.*hlLjzt]*)(.)", re.DOTALL)
_LAYOUT = re.compile(r"([-+ #0]*)(-?)(\d{0,9})(?:\.(\d{0,9})|\.-\d+)?([hlLjzt]*)")


def formatted(format: bytes, *arguments: bytes) -> str:
    """A string argument comes as it is, and any other as hexadecimal bits. What is malformed is left as written."""
    remaining = iter(arguments[:-1])

    def replace(conversion: re.Match[str]) -> str:
        try:
            return _convert(conversion[1], conversion[2], remaining)
        except (StopIteration, ValueError):
            return conversion[0]

    return _CONVERSION.sub(replace, format.decode(errors="replace"))


def _signed(bits: int, width: int) -> int:
    return signed_value(constant(Type("int", width), bits))


def _convert(modifiers: str, letter: str, arguments: Iterator[bytes]) -> str:
    while "*" in modifiers:
        modifiers = modifiers.replace("*", str(_signed(int(next(arguments), 16), 32)), 1)
    if letter == "%":
        return "%"
    argument, layout = next(arguments), _LAYOUT.fullmatch(modifiers)
    if not layout:
        raise ValueError(modifiers)
    flags, minus, width, precision, length = layout.groups()
    field = f"%{flags}{minus}{min(int(width), MAX_WIDTH) if width else ''}"
    spec = field if precision is None else f"{field}.{min(int(precision or 0), MAX_WIDTH)}"
    if letter == "s":
        return f"{spec}s" % argument.decode(errors="replace")
    bits, size = int(argument, 16), {"": 32, "h": 16, "hh": 8}.get(length, 64)
    if letter in "aAeEfFgG":
        (real,) = struct.unpack("<d", bits.to_bytes(8, "little"))
        return str(f"{field}s" % real.hex() if letter in "aA" else f"{spec}{letter}" % real)
    if letter in "di":
        return f"{spec}d" % _signed(bits, size)
    if letter in "ouxX":
        return (f"{spec}{letter}" % (bits % (1 << size))).replace("0o", "0")
    if letter in "cp":
        return f"{field}s" % (chr(bits & 0xFF) if letter == "c" else hex(bits))
    raise ValueError(letter)
