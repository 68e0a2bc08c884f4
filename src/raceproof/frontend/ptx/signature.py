"""Recovers names and argument types from a mangled C++ symbol, which is all that PTX keeps of them."""

import ctypes
import re
from functools import cache
from typing import NamedTuple

from raceproof.frontend.llvm.names import tidy
from raceproof.ir.values import BF16, F16, F32, F64, I8, I16, I32, I64, Element, Field, Type

_MAX_SYMBOL_LENGTH = 1024  # libstdc++ refuses longer ones
_INTEGERS = {"char": I8, "short": I16, "int": I32, "long": I64, "long long": I64}
_SCALARS: dict[str, tuple[Type, bool]] = {
    **{name: (kind, True) for name, kind in _INTEGERS.items()},
    **{f"unsigned {name}": (kind, False) for name, kind in _INTEGERS.items()},
    **{"signed char": (I8, True), "bool": (I8, False), "float": (F32, True), "double": (F64, True)},
    **{"__half": (F16, True), "__nv_bfloat16": (BF16, True)},
}


class SourceArgument(NamedTuple):
    is_pointer: bool = False
    signed: bool = True
    element: Element | None = None  # what it points to, if that is a number


class Signature(NamedTuple):
    name: str  # "reduce<float, 256>"
    arguments: tuple[SourceArgument, ...] = ()  # empty if the symbol does not say


@cache
def _runtime() -> ctypes.CDLL:
    """The C++ library, which Z3 and LLVM need too."""
    library = ctypes.CDLL("libstdc++.so.6")
    library["free"].argtypes = [ctypes.c_void_p]
    return library


def _demangled(symbol: str) -> str:
    if not symbol.startswith("_Z") or len(symbol) > _MAX_SYMBOL_LENGTH:
        return symbol
    demangle = _runtime()["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    address = demangle(symbol.encode(), None, None, None)
    text = ctypes.string_at(address).decode(errors="replace") if address else symbol
    _runtime().free(ctypes.c_void_p(address))
    return text.replace("(anonymous namespace)::", "")


def source_name(symbol: str) -> str:
    """Of a variable: `tile` for the symbol of `transpose(float*)::tile`."""
    found = re.search(r"[\w$]+$", _demangled(symbol))
    return found[0] if found else symbol


def signature_of(symbol: str) -> Signature:
    text = _demangled(symbol)
    # Find the bracket that opens the arguments, and the commas between them, from the end.
    depth, end, arguments = 0, len(text) - 1, list[str]()
    for position in range(len(text) - 1, 0, -1) if text.endswith(")") else ():
        depth += (text[position] in ")>") - (text[position] in "(<")
        if depth == 0 or (depth == 1 and text[position] == ","):
            arguments.insert(0, text[position + 1 : end].strip())
            end = position
        if depth == 0:
            return Signature(
                tidy(text[:position].removeprefix("void ")), tuple(map(_argument, filter(None, arguments)))
            )
    return Signature(text)


def _argument(spelling: str) -> SourceArgument:
    spelling = " ".join(re.sub(r"\b(const|volatile|restrict)\b", "", spelling).split())
    name = spelling.removesuffix("*").strip()
    kind, signed = _SCALARS.get(name, (None, True))
    element = kind and Element(name, kind.size, (Field("", 0, kind, signed),))
    return SourceArgument(spelling.endswith("*"), signed, element)
