"""Reads LLVM's debug information, the only place where the source's names, files and lines survive.

There is far more of it than one kernel needs, so a node is parsed when it is first asked for.
"""

import os
import re
from typing import NamedTuple

from raceproof.frontend.llvm.conventions import Conventions
from raceproof.frontend.llvm.names import tidy
from raceproof.frontend.llvm.syntax import unescape

_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,)]+)')

Node = dict[str, str]  # its fields, with its class, such as "DIFile", under "kind"


class File(NamedTuple):
    name: str
    is_library: bool


class Position(NamedTuple):
    file: File
    line: int
    column: int


class DebugInfo:
    """A node is named by its reference in the text, such as "!12"."""

    def __init__(self, text: str, main_path: str, conventions: Conventions) -> None:
        self._lines = text.split("\n")[1:]  # clang numbers the nodes in order
        self._main_path = main_path
        self._conventions = conventions
        self._nodes: dict[str, Node] = {}
        self._files: dict[str, File] = {}
        self._positions: dict[str, Position] = {}

    def _text(self, reference: str) -> str:
        return self._lines[int(reference[1:])].partition(" = ")[2].removeprefix("distinct ")

    def node(self, reference: str | None) -> Node:
        if reference is None or reference == "null":
            return {}
        if reference not in self._nodes:
            kind, _, fields = self._text(reference).partition("(")
            self._nodes[reference] = {**dict(_FIELD.findall(fields)), "kind": kind[1:]}
        return self._nodes[reference]

    def items(self, reference: str | None) -> list[str]:
        """The members of a list."""
        return re.findall(r"!\d+|null", self._text(reference)) if reference and reference != "null" else []

    def retained_types(self) -> list[str]:
        """Among them is the type of every explicit cast."""
        units = (f"!{number}" for number, line in enumerate(self._lines) if " = distinct !DICompileUnit(" in line)
        return [each for unit in units for each in self.items(self.node(unit).get("retainedTypes"))]

    def name(self, reference: str | None, field: str = "name") -> str:
        return os.fsdecode(unescape(self.node(reference).get(field, '""')))

    def file(self, scope: str) -> File:
        reference = self.node(scope).get("file", "null")
        if reference not in self._files:
            name = self.name(reference, "filename")
            if os.path.abspath(name) == os.path.abspath(self._main_path):
                name = self._main_path
            elif os.path.realpath(os.path.normpath(name)) == os.path.realpath(name):
                name = os.path.normpath(name)
            self._files[reference] = File(name, self._conventions.is_library_file(name))
        return self._files[reference]

    def position(self, reference: str) -> Position:
        if reference not in self._positions:
            node = self.node(reference)
            file = self.file(node["scope"])
            self._positions[reference] = Position(file, int(node.get("line", 0)), int(node.get("column", 0)))
        return self._positions[reference]

    def qualified_name(self, reference: str) -> str:
        """With its classes and namespaces, except anonymous and inline namespaces, which a user would not write."""
        names = [self._with_enumerators(reference)]
        scope = self.node(reference).get("scope")
        while (node := self.node(scope)).get("kind") in ("DINamespace", "DICompositeType"):
            if "name" in node and node.get("exportSymbols") != "true":
                names.append(self.name(scope))
            scope = node.get("scope")
        return tidy("::".join(reversed(names)).replace("(anonymous namespace)::", ""))

    def _with_enumerators(self, reference: str) -> str:
        """Clang writes the template argument `Kind::sum` as `(Kind)1`."""
        name = self.name(reference)
        for parameter in self.items(self.node(reference).get("templateParams")) if "(" in name else ():
            enumeration = self.node(self.node(parameter).get("type"))
            if enumeration.get("tag") == "DW_TAG_enumeration_type":
                scoped = "DIFlagEnumClass" in enumeration.get("flags", "")
                own = self.name(self.node(parameter)["type"])
                for enumerator in self.items(enumeration.get("elements")):
                    number = self.node(enumerator)["value"]
                    spelling = f"{own}::{self.name(enumerator)}" if scoped else self.name(enumerator)
                    name = re.sub(rf"\(((?:\w+::)*){re.escape(own)}\){number}\b", rf"\g<1>{spelling}", name)
        return name
