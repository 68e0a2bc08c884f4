"""An index of the host side's LLVM text: who refers to whom, and what can be said of a function without running it.

A file that includes the standard library has thousands of functions, of which a launch needs a few. So the index is
made by searching the text, and a function is parsed when it is first run.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from raceproof.core.errors import UndecidedError
from raceproof.frontend.llvm.conventions import Conventions
from raceproof.frontend.llvm.layout import size_of
from raceproof.frontend.llvm.program import LlvmProgram
from raceproof.frontend.llvm.syntax import UnreadableError
from raceproof.host import layouts, terms
from raceproof.host.externals import LAUNCH_FUNCTION, NVTX, PRINTS, Promise, promise_of
from raceproof.host.origins import NOWHERE, Origin, Origins, at_any_offset
from raceproof.host.routines import Lowering, NotFollowedError, Routine
from raceproof.host.terms import HostTerm

NAME = r'"[^"]+"|[-\w.$]+'
KERNEL_NAME = "kernel.name."  # begins the symbol of a string by which the driver looks a kernel up
MAP_ENCODER = "cuTensorMapEncodeTiled"
ATTRIBUTE_SETTERS = ("cudaFuncSetAttribute", "cuFuncSetAttribute")
PUSH_CONFIGURATION = "__cudaPushCallConfiguration"

_SYMBOL = re.compile(f"@({NAME})")
_FUNCTION = re.compile(rf"^define [^@\n]*@({NAME})[^\n]*\n(?:[^}}][^\n]*\n|\n)*", re.MULTILINE)
_GLOBAL = re.compile(rf"^@({NAME}) = (.*)", re.MULTILINE)
_BOOKKEEPING = re.compile(r"llvm.*\.used|\.offloading\.")  # the compiler's lists of kernels, which launch none
_ALIAS = re.compile(rf"(?:\w+ )*alias .*@({NAME})")
# The digits before the length of a name may be the end of its namespace.
_STUB = re.compile(r"(1[6-9]|[2-9]\d|10\d|11[0-5])?__device_stub__")
_STUB_CALL = re.compile(r"@[\w.$]*__device_stub__[\w.$]*\(")
_INDIRECT_CALL = re.compile(r"\b(?:call|invoke) [^@\n]* %[\w.]+\(")
_ENCODING_CALL = re.compile(r"i32 %[\w.]+\(ptr [^,]+(, i32 [^,]+){2}(, ptr [^,]+){5}(, i32 [^,)]+){4}\)")
# A load, or the source of a copy, with the text that may stand between that and a global.
_READ = re.compile(
    r"(?:= load [^,\n]+, ptr |@llvm\.memcpy[\w.]+\([^,\n]+, ptr (?:align \d+ )?|byval\([^)\n]+\) align \d+ )"
    r"(?:getelementptr [\w ]*\([^@\n]*)?@"
)
_COUNTING_FORMAT = re.compile(r' c"[^"\n]*%[\d$]*[hljzt]*n')
_STANDARD = ("_ZSt", "_ZNSt", "_ZNKSt")
_LIBRARY_VARIABLE = re.compile(r"_Z(GV|T[VIS])?Z?N?K?(St|6thrust|3cub|4cuda|10__cxx)|std(in|out|err)$|__dso_handle")
_UNBOUNDED = 1 << 30


class FunctionReach(NamedTuple):
    """What a function, with all that it calls, can reach without being given it."""

    read: tuple[str, ...]  # the user's global variables
    written: tuple[str, ...]  # those of them that it does more with than read
    calls_unseen_code: bool


def kernel_of(stub: str) -> str | None:
    """The symbol of the kernel that a host function starts and stands for."""
    if stub.startswith(KERNEL_NAME):
        return stub.removeprefix(KERNEL_NAME)
    found = "__device_stub__" in stub and _STUB.search(stub)
    if not found:
        return None
    length = str(int(found[1]) - len("__device_stub__")) if found[1] else ""
    return stub[: found.start()] + length + stub[found.end() :]


def is_standard(name: str) -> bool:
    return name.startswith(_STANDARD)


class HostProgram:
    def __init__(self, text: str, kernels: Collection[str], conventions: Conventions) -> None:
        """The launches of these kernels are the ones that matter."""
        self.kernels = kernels
        self._module = LlvmProgram(text, "", conventions)
        bodies = {found[1]: found[0] for found in _FUNCTION.finditer(text)}
        # NVTX's inline functions call a profiler through pointers, which would pass for code that may change anything.
        self.bodies = {name: body for name, body in bodies.items() if not (NVTX.match(name) and self.is_library(name))}
        definitions = {name: rest for name, rest in _GLOBAL.findall(text) if not _BOOKKEEPING.match(name)}
        self._aliases = {name: found[1] for name, rest in definitions.items() if (found := _ALIAS.match(rest))}
        self.globals = {
            name: rest.partition(' c"')[0] for name, rest in definitions.items() if name not in self._aliases
        }
        self.references: dict[str, list[str]] = {}
        self.users: dict[str, list[str]] = defaultdict(list)
        for name, definition in (self.bodies | self.globals).items():
            used = _SYMBOL.findall(definition)[name in self.bodies :]
            self.references[name] = list(dict.fromkeys(map(self._aliases.get, used, used)))
            for each in self.references[name]:
                self.users[each].append(name)
        self.stubs = {name: kernel for name in self.users if (kernel := kernel_of(name))}
        self.launching_by_pointer = list(self._launching_by_pointer())
        own_stubs = (stub for stub, kernel in self.stubs.items() if kernel in kernels)
        self.reaching = self.leading_to([*own_stubs, *self.launching_by_pointer])
        self.setting_attributes = self.leading_to(filter(self.users.get, ATTRIBUTE_SETTERS))
        self.encoding_maps = self.leading_to(self._encoders()) if "cuTensorMap" in text else set()
        self.counts_printed = bool(_COUNTING_FORMAT.search(text))  # with `%n`, through which `printf` writes
        self._addresses: dict[str, HostTerm] = {}
        self._lowering = Lowering(self.address_of, self.reaching.__contains__)
        self._routines: dict[str, Routine | None] = {}
        self._inspectors: dict[str, bool] = {}
        self._printers: dict[str, bool] = {}
        self._weights: dict[str, int] = {}
        self._footprints: dict[str, FunctionReach] = {}
        self._modified: dict[str, set[str]] = {}
        self._fixed: dict[str, dict[int, HostTerm] | None] = {}
        self._named: dict[str, Origins] = {}
        self.words_left_out: Collection[str] = ()  # the names in code that did not compile
        self.spellings: Mapping[str, str] = {}  # how results name each file, by its absolute path

    def _encoders(self) -> Iterator[str]:
        """The driver's functions that write a tensor map, and those that may call one through a pointer."""
        yield from (name for name in self.users if name.startswith("cuTensorMap"))
        yield from (name for name, body in self.bodies.items() if _ENCODING_CALL.search(body))

    def _launching_by_pointer(self) -> Iterator[str]:
        """The user's functions that may launch a kernel which they do not name."""
        callers = [user for name in list(self.users) if LAUNCH_FUNCTION.fullmatch(name) for user in self.users[name]]
        for name in callers:
            if name not in self.bodies or name in self.stubs:
                continue
            if not self.is_library(name):
                yield name
            elif "cudaLaunch" in name:
                callers += [user for user in self.users[name] if user not in callers]
        for name in self.users[PUSH_CONFIGURATION]:
            body = self.bodies[name]
            if body.count(f"@{PUSH_CONFIGURATION}(") > len(_STUB_CALL.findall(body)) and not self.is_library(name):
                yield name

    def leading_to(self, symbols: Iterable[str]) -> set[str]:
        """The symbols, and all from which one of them can be reached."""
        return set(_closure(symbols, self.users))

    def reached_from(self, symbol: str) -> list[str]:
        return _closure([symbol], self.references)

    # Functions

    def routine(self, name: str) -> Routine | None:
        """None if it cannot be followed."""
        if name not in self._routines:
            self._routines[name] = None
            if not any("setjmp" in used for used in self.references[name]):
                with suppress(NotFollowedError, UnreadableError, UndecidedError):
                    self._routines[name] = self._lowering.routine(self._module.function(name))
        return self._routines[name]

    def is_library(self, name: str) -> bool:
        """Whether a function is defined in one of NVIDIA's, the standard library's or our headers."""
        subprogram = self._module.subprogram(name)
        return subprogram is not None and self._module.debug.file(subprogram).is_library

    def is_stand_in(self, name: str) -> bool:
        """Whether a function is from one of the headers that are written for this reader."""
        subprogram = (
            self._module.subprogram(name) if name.startswith(("_ZN2at", "_ZNK2at", "_ZN3c10", "_ZNK3c10")) else None
        )
        return subprogram is not None and self._module.debug.file(subprogram).name.endswith("torch_host.h")

    def is_visible_outside(self, name: str) -> bool:
        definition = self.globals[name] if name in self.globals else self.bodies[name][len("define ") : 40]
        return not definition.startswith(("internal", "linkonce", "private", "appending"))

    def has_address_taken(self, name: str) -> bool:
        use = re.compile(rf"@{re.escape(name)}(?![-\w.$(])")
        return any(user in self.globals or use.search(self.bodies[user]) for user in self.users[name])

    def takes_numbers(self, name: str) -> bool:
        """Whether a function has an integer among its parameters, as it has for a `dim3`."""
        return bool(re.search(r"[( ]i\d+ [^,]*%", self.bodies[name].partition("\n")[0].partition("@")[2]))

    def result_position(self, name: str) -> int | None:
        """Of the parameter that points to where a function is to build its result."""
        before, found, _ = self.bodies[name].partition("\n")[0].partition(" sret(")
        return before.partition("@")[2].count(", ") if found else None

    def largest_parameter(self, name: str) -> int:
        """A bound on the size in bytes of each of the parameters that the source gives a function."""
        sizes = (
            size_of(each.by_value) if each.by_value else 16 if ".coerce" in each.name else size_of(each.type)
            for each in self._module.function(name).arguments
        )
        return max(sizes, default=1)

    def only_inspects(self, name: str) -> bool:
        """Whether a function tests one pointer, launches nothing, and writes only its own static variables."""
        if name not in self._inspectors:
            is_test = re.match(r"define [^@]* i1 @[^(]*\(ptr [^,\n]*\n", self.bodies[name])
            reached = self.reached_from(name) if is_test else []
            shared = (each for each in reached if " global " in self.globals.get(each, ""))
            self._inspectors[name] = (
                bool(reached)
                and not any(re.search(r"Launch|CallConfiguration|KernelNode|__raceproof_", each) for each in reached)
                and all(each.startswith(("_ZZ", "_ZGVZ", "_ZTV", "__dso_handle", "std")) for each in shared)
            )
        return self._inspectors[name]

    def only_prints(self, name: str) -> bool:
        """Whether it is one of the standard library's functions on output streams, and leads to none of the user's."""
        if name not in self._printers:
            reached = self.reached_from(name) if PRINTS.match(name) else []
            self._printers[name] = bool(reached) and all(
                self.is_library(each) for each in reached if each in self.bodies
            )
        return self._printers[name]

    def weight(self, name: str, depth: int = 0) -> int:
        """The lines in a function and in all that it calls. Recursion weighs without limit."""
        if name not in self._weights:
            self._weights[name] = _UNBOUNDED
            if name not in self.bodies:
                self._weights[name] = 0
            elif depth < 20:
                inner = sum(self.weight(each, depth + 1) for each in self.references[name])
                self._weights[name] = self.bodies[name].count("\n") + inner
        return self._weights[name]

    def footprint(self, name: str) -> FunctionReach:
        if name not in self._footprints:
            reached = self.reached_from(name)
            read = tuple(each for each in reached if self.is_users_variable(each))
            users = set(reached)
            written = (
                each for each in read if any(self._may_modify(user, each) for user in users & {*self.users[each]})
            )
            self._footprints[name] = FunctionReach(read, tuple(written), any(map(self._runs_unseen_code, reached)))
        return self._footprints[name]

    def may_stop(self, name: str) -> bool:
        """Whether one of the user's functions may end the program or throw."""
        return name in self._stopping and not self.is_library(name)

    @cached_property
    def _stopping(self) -> set[str]:
        return self.leading_to(("exit", "abort", "__assert_fail", "__cxa_throw", "__raceproof_fail"))

    def _runs_unseen_code(self, name: str) -> bool:
        if name not in self.references:
            return promise_of(name) is Promise.NONE
        return name in self.bodies and not is_standard(name) and self._calls_by_pointer(name)

    def _calls_by_pointer(self, name: str) -> bool:
        """A library can call the user's code only if it is handed a function or a table of them."""
        return not self.is_library(name) and bool(_INDIRECT_CALL.search(self.bodies[name]))

    @cached_property
    def has_integer_pointers(self) -> bool:
        """Whether a buffer may be held in an integer, as the driver's are."""
        casts = (name for name, body in self.bodies.items() if "inttoptr i64 %" in body and not is_standard(name))
        return any(re.match(r"cu[A-Z]", name) for name in self.users) or not all(map(self.is_library, casts))

    @cached_property
    def initialisers(self) -> list[str]:
        """The functions that construct global variables, in the order in which they run."""
        tables = (name for name in self.globals if name.startswith("llvm.global_ctors"))
        return [name for table in tables for name in self.references[table] if name in self.bodies]

    def place(self, position: str) -> tuple[str, int, int] | None:
        """The file, the line and the column of a debug location in the user's code."""
        file, line, column = self._module.debug.position(position) if position else (None, 0, 0)
        if not file or file.is_library:
            return None
        return self.spellings.get(path := os.path.abspath(file.name), path), line, column

    def source_name(self, name: str) -> str:
        """A function's name without its scope and template arguments."""
        return (self._module.debug.name(self._module.subprogram(name)) or name).partition("<")[0]

    # Global variables

    def address_of(self, name: str) -> HostTerm:
        """The host has a variable with no value for each one of the device, whose address stands for it."""
        name = self._aliases.get(name, name)
        if name not in self._addresses:
            definition = self.globals.get(name, "")
            self._addresses[name] = terms.global_object(
                name, " undef, " in definition and " constant " not in definition
            )
        return self._addresses[name]

    @cached_property
    def device_pointers(self) -> list[Origin]:
        """The `__device__` and `__managed__` variables in which the host may leave a pointer for a kernel."""
        origins = (self.address_of(name).value.origin for name in self.globals if self.may_hold_pointers(name))
        return [each for each in origins if each.kind == "device"]

    def is_users_variable(self, name: str) -> bool:
        return " global " in f" {self.globals.get(name, '')}" and not _LIBRARY_VARIABLE.match(name)

    def may_hold_pointers(self, name: str) -> bool:
        kinds = r"\bptr\b|%|\bi64\b" if self.has_integer_pointers else r"\bptr\b|%(?!struct\.dim3)"
        return self.is_users_variable(name) and bool(re.search(kinds, self.globals[name]))

    def functions_using(self, record: str) -> list[str]:
        """Those that take the address of a field of a struct, or have one as a variable."""
        use = re.compile(rf'%"?{re.escape(record[1:])}(\.in\d+)?"?, (ptr|align)')
        return [name for name, body in self.bodies.items() if record[1:] in body and use.search(body)]

    def is_constant(self, origin: Origin) -> bool:
        """Whether nothing can write there, as in a function or a string."""
        if origin.kind != "global" or origin.is_foreign:
            return False
        name = str(origin.name)
        return " global " not in f" {self.globals.get(name, '')}" or self.fixed_contents(name) is not None

    def is_text(self, origin: Origin) -> bool:
        return origin.kind == "global" and str(origin.name).startswith((".str", "__PRETTY_FUNCTION__", "__func__"))

    def named_by_initialiser(self, origin: Origin) -> Origins:
        """What a global variable points to from the start, as a table of functions does."""
        if origin.kind != "global" or origin.is_foreign or origin.name not in self.globals:
            return NOWHERE
        name = str(origin.name)
        if name not in self._named:
            self._named[name] = at_any_offset(self.address_of(each).value.origin for each in self.references[name])
        return self._named[name]

    def initial_contents(self, name: str) -> dict[int, HostTerm] | None:
        """Before any constructor runs. None if the file does not say, or the variable is large."""
        with suppress(NotFollowedError, UnreadableError):
            variable = self._module.variable(name)
            if variable and variable.initialiser is not None and self.address_of(name).value.origin.kind == "global":
                return dict(layouts.pieces(self._lowering.constant(variable.initialiser)))
        return None

    def fixed_contents(self, name: str) -> dict[int, HostTerm] | None:
        """Of a global that is constant, or that no code can write once it is constructed."""
        if name not in self._fixed:
            is_constant = re.match(r"(?:\w+ )*constant ", self.globals.get(name, ""))
            self._fixed[name] = self.initial_contents(name) if is_constant or self.writers(name) == [] else None
        return self._fixed[name]

    def fix(self, name: str, contents: dict[int, HostTerm]) -> None:
        """Records what its constructor leaves in a global that nothing else can write."""
        self._fixed[name] = contents

    def writers(self, name: str) -> list[str] | None:
        """The users of a global that do more than read it. None if code that is not in the text may write it."""
        if name not in self.globals or self.is_visible_outside(name) or self.globals[name].startswith("linkonce"):
            return None
        if any(name == word or f"{len(word)}{word}" in name for word in self.words_left_out):
            return None
        return [user for user in self.users[name] if self._may_modify(user, name)]

    def _may_modify(self, user: str, variable: str) -> bool:
        if user in self.bodies and user not in self._modified:
            self._modified[user] = set(_SYMBOL.findall(_READ.sub("", self.bodies[user])))
        return user in self.globals or variable in self._modified[user]


def _closure(start: Iterable[str], edges: dict[str, list[str]]) -> list[str]:
    found = list(dict.fromkeys(start))
    seen = set(found)
    for name in found:
        for each in edges.get(name, ()):
            if each not in seen:
                seen.add(each)
                found.append(each)
    return found
