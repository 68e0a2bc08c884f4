"""What the host side's global variables hold at the start, and which of them nothing can change."""

import re
from contextlib import suppress
from functools import cache, cached_property

from raceproof.frontend.llvm.syntax import UnreadableError
from raceproof.host import build, layouts, terms
from raceproof.host.origins import NOWHERE, Origin, Origins, at_any_offset
from raceproof.host.routines import Lowering, NotFollowedError
from raceproof.host.symbol_index import SYMBOL, SymbolIndex, is_named_among
from raceproof.host.terms import HostTerm

# A load, or the source of a copy, with the text that may stand between that and a global. The group holds the
# copy's target, which is written.
_READ = re.compile(
    r"(?:= load [^,\n]+, ptr |(@llvm\.memcpy[\w.]+\((?:[^,(\n]|\([^()\n]*\))+), ptr (?:align \d+ )?"
    r"|byval\([^)\n]+\) align \d+ )(?:getelementptr [\w ]*\([^@\n]*)?@"
)
_STORE = re.compile(r"(?<=store )(?:i\d+|float|double) [^,\n]+, ptr (?:getelementptr [\w ]*\([^@\n]*)?@")
_RAW_STORAGE = re.compile(r"global (i64 |\[\d+ x i8\] zeroinitializer, align (8|\d\d))")  # for a copy or a `new`
_WIDE = re.compile(r"\b(ptr|i64)\b|%")  # a type with room for a pointer
_IN_CUDA = re.compile(r"_Z(GV|T[VIS])?Z?N?K?4cuda")
_LIBRARY_VARIABLE = re.compile(r"_Z(GV|T[VIS])?Z?N?K?(St|6thrust|3cub|10__cxx)|std(in|out|err)$|__dso_handle")


class GlobalVariables:
    def __init__(self, index: SymbolIndex) -> None:
        self._index = index
        self._lowering = Lowering(self.address_of, lambda _: False)
        self._addresses: dict[str, HostTerm] = {}
        self._modified: dict[str, set[str]] = {}
        self._fixed: dict[str, dict[int, HostTerm] | None] = {}
        self._named: dict[str, Origins] = {}
        self.is_pointed_to = cache(self._is_pointed_to)

    def address_of(self, name: str) -> HostTerm:
        """The host has a variable with no value for each one of the device, whose address stands for it."""
        name = self._index.aliases.get(name, name)
        if name not in self._addresses:
            definition = self._index.globals.get(name, "")
            self._addresses[name] = terms.global_object(
                name, " undef, " in definition and " constant " not in definition
            )
        return self._addresses[name]

    def value_of(self, name: str) -> HostTerm:
        """Of a symbol in an instruction."""
        address = self.address_of(name)
        return build.choice(terms.lost(1), address, terms.ZERO) if name in self._index.weakly_declared else address

    @cached_property
    def device_pointers(self) -> list[Origin]:
        """The `__device__` and `__managed__` variables in which the host may leave a pointer for a kernel."""
        origins = (
            self.address_of(name).value.origin for name, text in self._index.globals.items() if _WIDE.search(text)
        )
        return [each for each in origins if each.kind == "device"]

    def is_users_variable(self, name: str) -> bool:
        if " global " not in f" {self._index.globals.get(name, '')}" or _LIBRARY_VARIABLE.match(name):
            return False
        # A program may have a `namespace cuda` of its own.
        return not _IN_CUDA.match(name) or not all(map(self._index.is_library, self._index.users[name]))

    def may_hold_pointers(self, name: str) -> bool:
        kinds = r"\bptr\b|%|\bi64\b" if self._index.has_integer_pointers else r"\bptr\b|%(?!struct\.dim3)"
        if not self.is_users_variable(name):
            return False
        definition = self._index.globals[name]
        return bool(re.search(kinds, definition) or (_RAW_STORAGE.search(definition) and self.is_pointed_to(name)))

    def is_constant(self, origin: Origin) -> bool:
        """Whether nothing can write there, as in a function or a string."""
        if origin.kind != "global" or origin.is_foreign:
            return False
        name = str(origin.name)
        return " global " not in f" {self._index.globals.get(name, '')}" or self.fixed_contents(name) is not None

    def is_text(self, origin: Origin) -> bool:
        return origin.kind == "global" and str(origin.name).startswith((".str", "__PRETTY_FUNCTION__", "__func__"))

    def named_by_initialiser(self, origin: Origin) -> Origins:
        """What a global variable points to from the start, as a table of functions does."""
        if origin.kind != "global" or origin.is_foreign or origin.name not in self._index.globals:
            return NOWHERE
        name = str(origin.name)
        if name not in self._named:
            self._named[name] = at_any_offset(
                self.address_of(each).value.origin for each in self._index.references[name]
            )
        return self._named[name]

    def initial_contents(self, name: str) -> dict[int, HostTerm] | None:
        """Before any constructor runs. None if the file does not say, another may, or the variable is large."""
        if self._index.globals.get(name, "").startswith("weak "):
            return None
        with suppress(NotFollowedError, UnreadableError):
            variable = self._index.module.variable(name)
            if variable and variable.initialiser is not None and self.address_of(name).value.origin.kind == "global":
                return dict(layouts.pieces(self._lowering.constant(variable.initialiser)))
        return None

    def fixed_contents(self, name: str) -> dict[int, HostTerm] | None:
        """Of a global that is constant, or that no code can write once it is constructed."""
        if name not in self._fixed:
            is_constant = re.match(r"(?:\w+ )*constant ", self._index.globals.get(name, ""))
            self._fixed[name] = self.initial_contents(name) if is_constant or self.writers(name) == [] else None
        return self._fixed[name]

    def fix(self, name: str, contents: dict[int, HostTerm]) -> None:
        """Records what its constructor leaves in a global that nothing else can write."""
        self._fixed[name] = contents

    def writers(self, name: str) -> list[str] | None:
        """The users of a global that do more than read it. None if code that is not in the text may write it."""
        if (
            name not in self._index.globals
            or self._index.is_visible_outside(name)
            or self._index.globals[name].startswith("linkonce")
        ):
            return None
        if self._index.is_named_by_left_out_code(name) or name in self._index.aliases.values():
            return None
        if is_named_among(name, self._index.words_in_doubt):
            return None
        return [user for user in self._index.users[name] if self.may_modify(user, name)]

    def struct_pointed_to(self, name: str) -> str | None:
        """The type of a struct whose address some code keeps or returns, so that it may be used through a pointer."""
        index, found = self._index, re.search(r"global (%\S+)", self._index.globals.get(name, ""))
        kept = re.compile(rf"(store|ret) ptr @{re.escape(name)}(?![-\w.$])")
        is_kept = found and any(user in index.globals or kept.search(index.bodies[user]) for user in index.users[name])
        return found[1] if found and is_kept else None

    def _is_pointed_to(self, name: str) -> bool:
        """Whether some code does more with a variable's address than load and store there."""
        index = self._index
        use = re.compile(rf"@{re.escape(name)}(?![-\w.$])")
        return any(
            user in index.globals or use.search(_STORE.sub("", _READ.sub(r"\1 ", line)))
            for user in index.users[name]
            for line in index.bodies.get(user, name).split("\n")
            if name in line
        )

    def may_modify(self, user: str, variable: str) -> bool:
        if user in self._index.bodies and user not in self._modified:
            self._modified[user] = set(SYMBOL.findall(_READ.sub(r"\1 ", self._index.bodies[user])))
        return user in self._index.globals or variable in self._modified[user]
