"""Tells whether two compilations of a file give a kernel the same code, apart from the insides of libraries.

A kernel is checked again for a later architecture only if the project's own code for it differs there. So this
collects the text of all that the kernel can reach: the project's functions, and the variables and types that they name.
A library's function counts only by its mangled name, unless it is instantiated with one of the project's classes,
whose constants it may have read.

Equal results must mean equal code. Text that differs for no good reason costs only a second check.
"""

import re
from collections.abc import Callable
from functools import cache

from raceproof.frontend.llvm.program import NAME, LlvmProgram

# Numbers that depend on the rest of the module: those of metadata and of attribute groups.
_NUMBERED = re.compile(r'("[^"\n]*")|\n +#dbg_.*|(?<=[!#])\d+')
_REFERENCE = re.compile(rf'@{NAME}|%"?(?:struct|class|union)\.(?:(?<=")[^"]*"|[^"\s,()]*)|%"[^"]*"')
_SERIAL = re.compile(r'\.\d+(?="?$)')  # as in `@.str.3` and `%struct.Tile.12`


class OwnCode:
    def __init__(self, program: LlvmProgram, is_own_file: Callable[[str], bool]) -> None:
        self._program = program
        self._is_own_file = cache(is_own_file)
        self._mentions_own_class = cache(self._find_own_class)
        self._references = cache(lambda name: tuple(dict.fromkeys(_REFERENCE.findall(program.text_of(name)))))
        self._digests: dict[str, int] = {}

    def of_kernel(self, symbol: str) -> tuple[int | None, frozenset[int]]:
        """Comparable within one process."""
        reached = {f"@{symbol}"}
        pending = list(reached)
        while pending:
            fresh = set(self._references(pending.pop())) - reached
            reached |= fresh
            pending += fresh
        own = (name for name in reached if self._program.defines(name[1:]) and self._is_own_function(name[1:]))
        return self._program.max_threads(symbol), frozenset(map(self._digest, own))

    def _digest(self, name: str) -> int:
        """Of a definition, with each variable and type that it names replaced by a digest of that one's."""
        if name not in self._digests:
            self._digests[name] = hash(_SERIAL.sub("", name))  # for a variable that holds its own address
            text = _NUMBERED.sub(lambda found: found[1] or "", self._program.text_of(name))
            self._digests[name] = hash((_SERIAL.sub("", name), _REFERENCE.sub(self._spelling, text)))
        return self._digests[name]

    def _spelling(self, reference: re.Match[str]) -> str:
        return reference[0] if self._program.defines(reference[0][1:]) else str(self._digest(reference[0]))

    def _is_own_function(self, symbol: str) -> bool:
        subprogram = self._program.subprogram(symbol)
        return subprogram is not None and self._mentions_own_class(subprogram)

    def _find_own_class(self, reference: str) -> bool:
        """Whether the project declares this function or type, or one among its template arguments or its class's."""
        debug = self._program.debug
        node = debug.node(reference)
        if node.get("kind") in ("DISubprogram", "DICompositeType") and "file" in node:
            if self._is_own_file(debug.file(reference).name):
                return True
            related = [node.get("scope"), *debug.items(node.get("templateParams"))]
        elif node.get("tag") == "DW_TAG_GNU_template_parameter_pack":
            related = [*debug.items(node.get("value"))]
        else:
            related = [node.get("baseType"), node.get("type")]
        return any(self._mentions_own_class(each) for each in related if each and each != "null")
