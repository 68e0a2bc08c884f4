"""An index of the host side's LLVM text. A function is parsed when it is first run."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from raceproof.host import terms
from raceproof.host.syntax import Instruction, Line, Type, UnreadableError
from raceproof.host.terms import Term

NAME = r'"[^"]+"|[-\w.$]+'
_SYMBOL = re.compile(f"@({NAME})")
_FUNCTION = re.compile(rf"^define [^@\n]*@({NAME})[^\n]*\n(?:[^}}][^\n]*\n|\n)*", re.MULTILINE)
_GLOBAL = re.compile(rf"^@({NAME}) = (.*)", re.MULTILINE)
# The digits before the length of a name may be the end of its namespace.
_STUB = re.compile(r"(1[6-9]|[2-9]\d|10\d|11[0-5])?__device_stub__")
_CONTINUATION = re.compile(r"\n(?= {4}|  \])")
_UNBOUNDED = 1 << 30
KERNEL_NAME = "kernel.name."  # begins the symbol of a string by which the driver looks a kernel up


class Function(NamedTuple):
    parameters: list[tuple[str, int]]
    blocks: dict[str, list[Instruction]]
    order: list[str]  # reverse postorder
    loops: dict[str, list[str]]  # by header, in that order


def kernel_of(stub: str) -> str | None:
    """The symbol of the kernel that a host function starts and stands for."""
    if stub.startswith(KERNEL_NAME):
        return stub.removeprefix(KERNEL_NAME)
    found = "__device_stub__" in stub and _STUB.search(stub)
    if not found:
        return None
    length = str(int(found[1]) - len("__device_stub__")) if found[1] else ""
    return stub[: found.start()] + length + stub[found.end() :]


class Program:
    def __init__(self, text: str, kernels: Collection[str]) -> None:
        """The launches of these kernels are the ones that matter."""
        self.text = text
        self.bodies = {found[1]: found[0] for found in _FUNCTION.finditer(text)}
        # One file may define what another declares.
        variables = sorted(_GLOBAL.findall(text), key=lambda each: not each[1].startswith("extern"))
        self.globals = {name: rest for name, rest in variables if not re.match(r"llvm.*\.used", name)}
        self.references = {
            name: list(dict.fromkeys(_SYMBOL.findall(definition)[name in self.bodies :]))
            for name, definition in (self.bodies | self.globals).items()
        }
        self.users: dict[str, list[str]] = defaultdict(list)
        for name, used in self.references.items():
            for each in used:
                self.users[each].append(name)
        self.stubs = {name: kernel for name in self.users if (kernel := kernel_of(name))}
        self.reaching = self.leading_to(stub for stub, kernel in self.stubs.items() if kernel in kernels)
        self._functions: dict[str, Function | None] = {}
        self._types: dict[str, Type] = {}
        self._inspectors: dict[str, bool] = {}
        self._weights: dict[str, int] = {}
        self._contents: dict[str, dict[int, Term] | None] = {}

    def leading_to(self, symbols: Iterable[str]) -> set[str]:
        """The symbols, and all from which one of them can be reached."""
        pending = list(symbols)
        found = set(pending)
        for name in pending:
            pending += [user for user in self.users[name] if user not in found]
            found.update(self.users[name])
        return found

    def takes_numbers(self, name: str) -> bool:
        """Whether a function has an integer among its parameters, as it has for a `dim3`."""
        return bool(re.search(r"[( ]i\d+ [^,]*%", self.bodies[name].partition("\n")[0].partition("@")[2]))

    def only_inspects(self, name: str) -> bool:
        """Whether a function tests one pointer, launches nothing, and writes only its own static variables."""
        if name not in self._inspectors:
            reached = [name] if re.match(r"define [^@]* i1 @[^(]*\(ptr [^,\n]*\n", self.bodies[name]) else []
            for each in reached:
                reached += [used for used in self.references.get(each, ()) if used not in reached]
            shared = (each for each in reached if " global " in self.globals.get(each, "").partition('c"')[0])
            self._inspectors[name] = (
                bool(reached)
                and not any(re.search(r"Launch|CallConfiguration|KernelNode|__raceproof_", each) for each in reached)
                and all(each.startswith(("_ZZ", "_ZGVZ", "_ZTV", "__dso_handle", "std")) for each in shared)
            )
        return self._inspectors[name]

    def is_visible_outside(self, name: str) -> bool:
        return not self.bodies[name].startswith(("define internal", "define linkonce", "define private"))

    def weight(self, name: str, depth: int = 0) -> int:
        """The lines in a function and in all that it calls."""
        if name not in self._weights:
            self._weights[name] = _UNBOUNDED
            if name not in self.bodies:
                self._weights[name] = 0
            elif depth < 20:
                inner = sum(self.weight(each, depth + 1) for each in self.references[name])
                self._weights[name] = self.bodies[name].count("\n") + inner
        return self._weights[name]

    def function(self, name: str) -> Function | None:
        """None if it cannot be followed."""
        if name not in self._functions:
            try:
                self._functions[name] = self._parse(self.bodies[name])
            except (UnreadableError, LookupError, ValueError):
                self._functions[name] = None
        return self._functions[name]

    def fixed_contents(self, name: str) -> dict[int, Term] | None:
        """Of a global that is constant, or that no code can write."""
        if name not in self._contents:
            self._contents[name] = None
            definition = self.globals.get(name, "")
            found = re.match(r"(?!external|extern_weak)((?:\w+ )*)(constant|global) (.*)", definition)
            if found and (found[2] == "constant" or ("internal" in found[1] and name not in self._maybe_written)):
                try:
                    value = Line(found[3], self._named_type).operand()
                    self._contents[name] = dict(terms.pieces(value)) if isinstance(value, Term) else None
                except (UnreadableError, LookupError, ValueError):
                    pass
        return self._contents[name]

    @cached_property
    def _maybe_written(self) -> Collection[str]:
        """The globals that are used other than by a load. Code that was left out may have used any."""
        if "__raceproof_" in self.text:
            return self.globals
        return set(_SYMBOL.findall(re.sub(r"= load \w+, ptr @|\n@", "", self.text)))

    @cached_property
    def _type_definitions(self) -> dict[str, str]:
        return dict(re.findall(rf"^(%(?:{NAME})) = type (.*)", self.text, re.MULTILINE))

    def _named_type(self, name: str) -> Type:
        if name not in self._types:
            self._types[name] = Line(self._type_definitions[name], self._named_type).type()
        return self._types[name]

    def _parse(self, body: str) -> Function:
        header, *lines = _CONTINUATION.sub(" ", body).split("\n")
        current: list[Instruction] = []
        blocks = {"": current} if lines[0].startswith("  ") else {}
        for line in lines:
            if line.startswith("  "):
                current.append(Line(line, self._named_type).instruction())
            elif line:
                current = blocks["%" + line.partition(":")[0]] = []
        for block in blocks.values():
            # Unwinding that only cleans up leaves the function.
            if block[-1].op == "invoke" and not _may_recover(blocks[block[-1].targets[1]]):
                block[-1] = block[-1]._replace(targets=block[-1].targets[:1])
        order = _reverse_postorder(blocks)
        return Function(Line(header, self._named_type).parameters(), blocks, order, _loops(blocks, order))

    @cached_property
    def _metadata(self) -> dict[str, str]:
        return dict(re.findall(r"^(!\d+) = (.*)", self.text, re.MULTILINE))

    def _field(self, node: str | None, name: str) -> str | None:
        found = re.search(rf'\b{name}: (?:"([^"]*)"|([!\w]+))', self._metadata.get(node or "", ""))
        return (found[2] or found[1]) if found else None

    def place(self, location: str | None) -> tuple[str, int] | None:
        """The absolute path and the line of a debug location."""
        file = self._field(self._field(location, "scope"), "file")
        if file is None:
            return None
        path = os.path.join(self._field(file, "directory") or "", self._field(file, "filename") or "")
        raw = re.sub(r"\\(\\|[0-9A-F]{2})", lambda code: chr(int(code[1], 16)) if code[1] != "\\" else "\\", path)
        return os.path.abspath(os.fsdecode(raw.encode("latin-1"))), int(self._field(location, "line") or 0)

    def source_name(self, name: str) -> str:
        """A function's name without its scope and template arguments."""
        found = re.search(r"!dbg (!\d+)", self.bodies[name].partition("\n")[0])
        return (self._field(found and found[1], "name") or name).partition("<")[0]


def _may_recover(handler: list[Instruction]) -> bool:
    return handler[-1].op != "unreachable" and any(each.op == "landingpad" and each.detail for each in handler)


def _reverse_postorder(blocks: dict[str, list[Instruction]]) -> list[str]:
    entry = next(iter(blocks))
    order, seen, stack = [], {entry}, [(entry, list(blocks[entry][-1].targets))]
    while stack:
        targets = stack[-1][1]
        if not targets:
            order.append(stack.pop()[0])
        elif (target := targets.pop()) not in seen:
            seen.add(target)
            stack.append((target, list(blocks[target][-1].targets)))
    return order[::-1]


def _loops(blocks: dict[str, list[Instruction]], order: list[str]) -> dict[str, list[str]]:
    rank = {label: index for index, label in enumerate(order)}
    sources = defaultdict(list)
    for label in order:
        for target in blocks[label][-1].targets:
            sources[target].append(label)
    loops = {}
    for header in order:
        pending = [source for source in sources[header] if rank[source] >= rank[header]]
        members = {header} if pending else set()
        while pending:
            label = pending.pop()
            if rank[label] < rank[header]:
                raise UnreadableError  # a jump into the middle of a loop
            if label not in members:
                members.add(label)
                pending += sources[label]
        if members:
            loops[header] = sorted(members, key=rank.__getitem__)
    return loops
