"""What can be said of the host side's functions without running them: which lead to launches, and what each touches."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

from raceproof.core.errors import UndecidedError
from raceproof.frontend.llvm.conventions import Conventions
from raceproof.frontend.llvm.syntax import UnreadableError
from raceproof.host.externals import ALLOCATES, BINDS_TO_PYTHON, FREES, LAUNCH_FUNCTION, PRINTS, Promise, promise_of
from raceproof.host.global_variables import GlobalVariables
from raceproof.host.owners import Owners
from raceproof.host.routines import Lowering, NotFollowedError, Routine
from raceproof.host.symbol_index import SymbolIndex, is_standard

KERNEL_NAME = "kernel.name."  # begins the symbol of a string by which the driver looks a kernel up
MAP_ENCODER = "cuTensorMapEncodeTiled"
ATTRIBUTE_SETTERS = ("cudaFuncSetAttribute", "cuFuncSetAttribute")
PUSH_CONFIGURATION = "__cudaPushCallConfiguration"
MIN_DISPATCHED_KERNELS = 32

# The digits before the length of a name may be the end of its namespace.
_STUB = re.compile(r"(1[6-9]|[2-9]\d|10\d|11[0-5])?__device_stub__")
_STUB_CALL = re.compile(r"@[\w.$]*__device_stub__[\w.$]*\(")
_INDIRECT_CALL = re.compile(r"\b(?:call|invoke) [^@\n]* %[\w.]+\((.*)")
_KEEPS_TO_ITSELF = re.compile(r"basic_(i|o|str|file)|stream|locale|facet|ctype|codecvt|regex|error|exception|variant")
_MEETS_A_THREAD = re.compile(r"= (load (atomic|volatile) (?!i8, ptr @_ZGV)|atomicrmw |cmpxchg )")
_RETURNS_POINTER = re.compile(r"define [^@\n]* ptr @[^(\n]*\((.*)")
_SHARES_MEMORY = re.compile(r"cuda(Malloc(Managed|Host)|Host(Alloc|Register))|cuMem(Alloc(Managed|Host)|Host)")
_ENCODING_CALL = re.compile(r"i32 %[\w.]+\(ptr [^,]+(, i32 [^,]+){2}(, ptr [^,]+){5}(, i32 [^,)]+){4}\)")
_COUNTING_FORMAT = re.compile(r' c"[^"\n]*%[\d$]*[hljzt]*n')
_RESHAPES_IN_PLACE = re.compile(r"(resize(_as)?|set|t|transpose|(un)?squeeze|as_strided)_|resize_output|set_data")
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


class HostProgram(SymbolIndex):
    def __init__(self, text: str, kernels: Collection[str], conventions: Conventions) -> None:
        """The launches of these kernels are the ones that matter."""
        super().__init__(text, conventions)
        self.kernels = kernels
        self.variables = GlobalVariables(self)
        self.owners = Owners(self)
        self.stubs = {name: kernel for name in self.users if (kernel := kernel_of(name))}
        self.launching_by_pointer = list(self._launching_by_pointer())
        own_stubs = (stub for stub, kernel in self.stubs.items() if kernel in kernels)
        self.read_by_getters = cache(self._read_by_getters)
        self.movers_of_globals = cache(self._movers_of_globals)
        self.counts_by_pointer = cache(self._counts_passed_by_pointer)
        self.reaching = self._with_callers_by_pointer(self.leading_to([*own_stubs, *self.launching_by_pointer]))
        self.setting_attributes = self.leading_to(filter(self.users.get, ATTRIBUTE_SETTERS))
        self.encoding_maps = self.leading_to(self._encoders()) if "cuTensorMap" in text else set()
        self.counts_printed = bool(_COUNTING_FORMAT.search(text))  # with `%n`, through which `printf` writes
        self._lowering = Lowering(self.variables.value_of, self.reaching.__contains__)
        self._routines: dict[str, Routine | None] = {}
        self._inspectors: dict[str, bool] = {}
        self._printers: dict[str, bool] = {}
        self._weights: dict[str, int] = {}
        self._footprints: dict[str, FunctionReach] = {}

    @cached_property
    def allocating(self) -> set[str]:
        return self.leading_to([name for name in self.users if ALLOCATES.match(name)])

    @cached_property
    def freeing(self) -> set[str]:
        """The functions that lead to a `cudaFree` in the user's code. A library frees only what it allocated."""
        callers = [user for name, users in self.users.items() if FREES.fullmatch(name) for user in users]
        return self.leading_to(each for each in callers if each in self.bodies and not self.is_library(each))

    @cached_property
    def shares_memory(self) -> bool:
        """Whether the program makes memory that both the host and kernels can touch."""
        return any(_SHARES_MEMORY.match(name) for name, users in self.users.items() if users)

    def is_shared_with_kernels(self, record: str) -> bool:
        """Whether a kernel may have set the pointers in a struct of this type that the host reads."""
        name = re.split("[.:]", record)[-1]
        parameter = re.compile(rf"[PR](N\w*)?{len(name)}{re.escape(name)}")
        return self.shares_memory and any(map(parameter.search, self.stubs))

    def _with_callers_by_pointer(self, reaching: set[str]) -> set[str]:
        """A call through a pointer may lead to a launch too, and matters if it can pass that one buffer twice."""
        counts: set[int] = set()
        while fresh := {self._pointer_signature(name) for name in reaching if name in self.bodies} - counts - {0}:
            counts |= fresh
            callers = [name for name in self.bodies if not fresh.isdisjoint(self.counts_by_pointer(name))]
            reaching = self.leading_to([*reaching, *callers])
        return reaching

    def _pointer_signature(self, name: str) -> int:
        """The number of a function's parameters, if its address is taken and one is a pointer. Otherwise 0."""
        parameters = self.bodies[name].partition("\n")[0].partition(f"{name}(")[2]
        is_callback = name not in self.stubs and "ptr " in parameters and self.has_address_taken(name)
        return _length_of(parameters) if is_callback else 0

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

    def routine(self, name: str) -> Routine | None:
        """None if it cannot be followed."""
        if name not in self._routines:
            self._routines[name] = None
            if not any("setjmp" in used for used in self.references[name]):
                with suppress(NotFollowedError, UnreadableError, UndecidedError):
                    self._routines[name] = self._lowering.routine(self.module.function(name))
        return self._routines[name]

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

    def is_bound_to_python(self, name: str) -> bool:
        return any(BINDS_TO_PYTHON.match(each) for user in self.users[name] for each in self.references[user])

    def namesakes(self, name: str) -> list[str]:
        """The bodies that the files which were linked in have for a function that the first only declares."""
        return self._linked_bodies.get(name, [])

    @cached_property
    def _linked_bodies(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in (name for name in self.bodies if ".in" in name and self.is_visible_outside(name)):
            found.setdefault(name.rpartition(".in")[0], []).append(name)
        return found

    def is_dispatcher(self, name: str) -> bool:
        """Whether a function picks among many kernels, as a `switch` over the instances of a template does."""
        return sum(each in self.stubs for each in self.references[name]) >= MIN_DISPATCHED_KERNELS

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
            read = tuple(each for each in reached if self.variables.is_users_variable(each))
            users = set(reached)
            written = (
                each
                for each in read
                if any(self.variables.may_modify(user, each) for user in users & {*self.users[each]})
            )
            self._footprints[name] = FunctionReach(read, tuple(written), any(map(self._runs_unseen_code, reached)))
        return self._footprints[name]

    def read_by_callbacks(self, count: int) -> list[str]:
        """The globals with pointers that a launching function may read, if it is called through a pointer."""
        callbacks = (name for name, parameters in self._launching_callbacks.items() if parameters == count)
        read = dict.fromkeys(each for name in callbacks for each in self.footprint(name).read)
        return list(filter(self.variables.may_hold_pointers, read))

    def _counts_passed_by_pointer(self, name: str) -> set[int]:
        """How many arguments each call through a pointer has, if it may be one of the user's code."""
        calls = _INDIRECT_CALL.findall(self.bodies[name])
        return set(map(_length_of, calls)) if calls and self._may_call_back(name) else set()

    def _may_call_back(self, name: str) -> bool:
        """A stream, a locale or an error of the standard library calls only the library's own code that way."""
        return not self.is_library(name) or (is_standard(name) and not _KEEPS_TO_ITSELF.search(name))

    def may_differ(self, name: str) -> bool:
        """Whether the program may have another body for a function: it is weak, or a missing header has a say."""
        is_doubted = self.doubted_functions and self.source_name(name) in self.doubted_functions
        return self.bodies[name].startswith("define weak ") or bool(is_doubted and not self.is_library(name))

    def may_be_set_early(self, variable: str) -> bool:
        """Whether a global's constructor in another file may call a function that writes this one, before `main`."""
        return any(variable in self.footprint(name).written for name in self.called_by_other_files)

    @cached_property
    def called_by_other_files(self) -> list[str]:
        offered = (name for name in self.bodies if self.named_elsewhere and self.is_visible_outside(name))
        return [name for name in offered if self.source_name(name) in self.named_elsewhere]

    def _read_by_getters(self, count: int) -> list[str]:
        """The globals from which a call through an unknown pointer, with so many arguments, may take its result."""
        headers = ((name, _RETURNS_POINTER.match(body)) for name, body in self.bodies.items())
        getters = (name for name, found in headers if found and _length_of(found[1]) == count and not is_standard(name))
        read = (each for name in getters if self.has_address_taken(name) for each in self.footprint(name).read)
        return list(filter(self.variables.may_hold_pointers, dict.fromkeys(read)))

    def _movers_of_globals(self, count: int) -> list[str]:
        """What a call through an unknown pointer may be, if that can copy an argument from or to a global."""
        own = (name for name in self.bodies if not is_standard(name) and self._pointer_signature(name) == count)
        users = (name for name in own if not self.is_library(name))
        return [name for name in users if any(map(self.variables.may_hold_pointers, self.footprint(name).read))]

    @cached_property
    def _launching_callbacks(self) -> dict[str, int]:
        """Each with the number of its parameters."""
        names = (name for name in self.bodies if name in self.reaching and name not in self.stubs)
        routines = ((name, self.routine(name)) for name in names if self.has_address_taken(name))
        return {name: len(routine.parameters) for name, routine in routines if routine}

    @cached_property
    def reshapes_tensors(self) -> bool:
        """In code that was left out. Copies of a tensor are handles to one object, so that changes all of them."""
        return any(map(_RESHAPES_IN_PLACE.fullmatch, self.words_left_out))

    def may_stop(self, name: str) -> bool:
        """Whether one of the user's functions may end the program or throw, or a container may refuse an index."""
        return name in self._stopping and (not self.is_library(name) or name in self._checking_ranges)

    @cached_property
    def _checking_ranges(self) -> set[str]:
        return self.leading_to([name for name in self.users if "out_of_range" in name])

    @cached_property
    def _stopping(self) -> set[str]:
        return self.leading_to(("exit", "abort", "__assert_fail", "__cxa_throw", "__raceproof_fail"))

    def _runs_unseen_code(self, name: str) -> bool:
        if name not in self.references:
            return promise_of(name) is Promise.NONE or "GraphLaunch" in name
        if name not in self.bodies:
            return False
        waits = ("cxx_atomic" in name or not self.is_library(name)) and _MEETS_A_THREAD.search(self.bodies[name])
        return bool(waits or self.counts_by_pointer(name)) or self.may_differ(name)


def _length_of(values: str) -> int:
    """Of the list of arguments or parameters with which some text begins."""
    listed = re.sub(r'"[^"]*"|\([^()]*\)|\{[^{}]*\}', "", values).partition(")")[0]
    return listed.count(",") + bool(listed)
