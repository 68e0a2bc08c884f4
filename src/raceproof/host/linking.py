"""Joins the host sides of several files into one text, so that calls can be followed between them."""

import re
from collections.abc import Collection, Sequence

from raceproof.host.program import KERNEL_NAME, NAME

_TOKEN = re.compile(rf"[@%](?:{NAME})|!\d+")
_OWN = re.compile(rf"^define [^@\n]*(@(?:{NAME}))|^([@%](?:{NAME})) = (?:type|private|internal) ", re.MULTILINE)
_VARIABLE = re.compile(rf"^(@(?:{NAME})) = (?!external|extern_weak|linkonce)", re.MULTILINE)
_STRING = re.compile(r'^(@\.str[.\d]*) = private .* c"(\w+)\\00"', re.MULTILINE)
_LOOKS_UP = re.compile(r"@cu(ModuleGetFunction|LibraryGetKernel)\(")


def link(texts: Sequence[str], kernels: Collection[str]) -> str:
    """The first file's functions are the only ones that the others can call. Variables are shared."""
    linked, variables = [], set[str]()
    for number, text in enumerate(texts):
        names = {}
        defined = set(_VARIABLE.findall(text))
        if number:
            own = {function or other for function, other in _OWN.findall(text)} | (defined & variables)
            names = {name: re.sub(r'"?$', rf".in{number}\g<0>", name, count=1) for name in own}
            names |= {node: f"!{number}{node[1:]:0>9}" for node in re.findall(r"^!\d+", text, re.MULTILINE)}
        if _LOOKS_UP.search(text):
            names |= {string: f"@{KERNEL_NAME}{name}" for string, name in _STRING.findall(text) if name in kernels}
        variables |= defined
        linked.append(_renamed(text, names))
    return "\n".join(linked)


def _renamed(text: str, names: dict[str, str]) -> str:
    return _TOKEN.sub(lambda token: names.get(token[0], token[0]), text) if names else text
