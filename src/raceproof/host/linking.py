"""Joins the host sides of several files into one module of LLVM text, so that calls can be followed between them.

The first file is the one with the kernels. The others may call its functions and share its variables. Whatever else
they define gets the suffix `.in1`, `.in2` and so on, so that two `static int size()` stay two functions.
"""

import re
from collections.abc import Collection, Sequence

from raceproof.host.program import KERNEL_NAME
from raceproof.host.symbol_index import NAME

_TOKEN = re.compile(rf"[@%](?:{NAME})|!\d+")
_OWN = re.compile(rf"^define [^@\n]*(@(?:{NAME}))|^([@%](?:{NAME})) = (?:type|private|internal) ", re.MULTILINE)
_VARIABLE = re.compile(rf"^(@(?:{NAME})) = (?!external|extern_weak|linkonce)", re.MULTILINE)
_STRING = re.compile(r'^(@\.str[.\d]*) = private .* c"(\w+)\\00"', re.MULTILINE)
_LOOKS_UP = re.compile(r"@cu(ModuleGetFunction|LibraryGetKernel)\(")
_FUNCTIONS_START = re.compile(r"\ndefine |\n!0 = |\Z")


def link(texts: Sequence[str], kernels: Collection[str], lookalikes: Collection[str]) -> str:
    """A string that names one of the kernels to the driver becomes a symbol that stands for that kernel.

    The lookalikes are the user's functions with names like CUDA's. Those with no body get names that promise nothing.
    """
    declared = (name for name in lookalikes if re.search(rf"\ndeclare [^@\n]*@{name}\(", texts[0]))
    disguised = {f"@{name}": f"@_Z{len(name)}{name}" for name in declared}
    heads, functions, metadata = [], [], []
    variables, node_count = set[str](), 0
    for number, text in enumerate(texts):
        names = dict(disguised)
        defined = set(_VARIABLE.findall(text))
        start = _FUNCTIONS_START.search(text).start()  # type: ignore[union-attr]
        code, first_node, nodes = text[start:].partition("\n!0 = ")
        own_nodes = (first_node + nodes).rstrip("\n").count("\n")
        if number:
            own = {function or other for function, other in _OWN.findall(text)} | (defined & variables)
            names |= {name: re.sub(r'"?$', rf".in{number}\g<0>", name, count=1) for name in own}
            names |= {f"!{node}": f"!{node_count + node}" for node in range(own_nodes)}
        if _LOOKS_UP.search(text):
            names |= {string: f"@{KERNEL_NAME}{name}" for string, name in _STRING.findall(text) if name in kernels}
        variables |= defined
        node_count += own_nodes
        heads.append(_renamed(text[:start], names))
        functions.append(_renamed(code, names))
        metadata.append(_renamed(first_node + nodes, names).rstrip("\n"))
    # One file may define what another declares, and the later line counts.
    lines = sorted("\n".join(heads).split("\n"), key=lambda line: " = extern" not in line)
    return "\n".join(["", *lines]) + "".join([*functions, *metadata])


def _renamed(text: str, names: dict[str, str]) -> str:
    return _TOKEN.sub(lambda token: names.get(token[0], token[0]), text) if names else text
