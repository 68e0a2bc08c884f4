"""An index of the host side's LLVM text. A function is parsed when it is first run."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property

from raceproof.core.errors import UndecidedError
from raceproof.frontend.llvm.conventions import Conventions
from raceproof.frontend.llvm.program import LlvmProgram
from raceproof.frontend.llvm.syntax import UnreadableError
from raceproof.host import terms
from raceproof.host.routines import Lowering, NotFollowedError, Routine
from raceproof.host.terms import Term

NAME = r'"[^"]+"|[-\w.$]+'
_SYMBOL = re.compile(f"@({NAME})")
_FUNCTION = re.compile(rf"^define [^@\n]*@({NAME})[^\n]*\n(?:[^}}][^\n]*\n|\n)*", re.MULTILINE)
_GLOBAL = re.compile(rf"^@({NAME}) = (.*)", re.MULTILINE)
# The digits before the length of a name may be the end of its namespace.
_STUB = re.compile(r"(1[6-9]|[2-9]\d|10\d|11[0-5])?__device_stub__")
_UNBOUNDED = 1 << 30
KERNEL_NAME = "kernel.name."  # begins the symbol of a string by which the driver looks a kernel up


def kernel_of(stub: str) -> str | None:
    """The symbol of the kernel that a host function starts and stands for."""
    if stub.startswith(KERNEL_NAME):
        return stub.removeprefix(KERNEL_NAME)
    found = "__device_stub__" in stub and _STUB.search(stub)
    if not found:
        return None
    length = str(int(found[1]) - len("__device_stub__")) if found[1] else ""
    return stub[: found.start()] + length + stub[found.end() :]


class HostProgram:
    def __init__(self, text: str, kernels: Collection[str], conventions: Conventions) -> None:
        """The launches of these kernels are the ones that matter."""
        self.text = text
        self.bodies = {found[1]: found[0] for found in _FUNCTION.finditer(text)}
        self._module = LlvmProgram(text, "", conventions)
        self.globals = {name: rest for name, rest in _GLOBAL.findall(text) if not re.match(r"llvm.*\.used", name)}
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
        self._functions: dict[str, Routine | None] = {}
        self._lowering = Lowering(lambda name: name, self.reaching.__contains__)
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

    def function(self, name: str) -> Routine | None:
        """None if it cannot be followed."""
        if name not in self._functions:
            try:
                self._functions[name] = self._lowering.routine(self._module.function(name))
            except (NotFollowedError, UnreadableError, UndecidedError):
                self._functions[name] = None
        return self._functions[name]

    def fixed_contents(self, name: str) -> dict[int, Term] | None:
        """Of a global that is constant, or that no code can write."""
        if name not in self._contents:
            self._contents[name] = None
            with suppress(NotFollowedError, UnreadableError):
                variable = self._module.variable(name)
                is_unwritten = variable and "internal" in variable.qualifiers and name not in self._maybe_written
                if (
                    variable
                    and variable.initialiser is not None
                    and ("constant" in variable.qualifiers or is_unwritten)
                ):
                    self._contents[name] = dict(terms.pieces(self._lowering.constant(variable.initialiser)))
        return self._contents[name]

    @cached_property
    def _maybe_written(self) -> Collection[str]:
        """The globals that are used other than by a load. Code that was left out may have used any."""
        if "__raceproof_" in self.text:
            return self.globals
        return set(_SYMBOL.findall(re.sub(r"= load \w+, ptr @|\n@", "", self.text)))

    def place(self, position: str) -> tuple[str, int] | None:
        """The absolute path and the line of a debug location in the user's code."""
        file, line, _ = self._module.debug.position(position) if position else (None, 0, 0)
        return (os.path.abspath(file.name), line) if file and not file.is_library else None

    def source_name(self, name: str) -> str:
        """A function's name without its scope and template arguments."""
        return (self._module.debug.name(self._module.subprogram(name)) or name).partition("<")[0]
