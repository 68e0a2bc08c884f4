"""Global pointers that hold nothing but their own allocations.

    float *field;                                       // is only read, set to null, and given to `cudaMalloc`
    void init() { cudaMalloc(&field, bytes); }
    void display() { k<<<...>>>(field, other); }        // a callback, after any amount of code that was not followed

Each allocation is stored in one place, so two such variables never share a buffer, whatever the rest of the program
does. Their values carry the variable's name as their *owner*. Only a use of the variable's address could break this,
and the index shows every use.
"""

import re
from dataclasses import replace
from functools import cache

from raceproof.host import build, terms
from raceproof.host.externals import ALLOCATES
from raceproof.host.symbol_index import SymbolIndex
from raceproof.host.terms import HostTerm

GRAPHICS = "graphics library"  # the owner of every buffer that is mapped from one

_ALLOCATOR = re.compile(f"{ALLOCATES.pattern}|cudaMallocPitch")
_ALLOCATING_CALL = rf"@(?P<call>(?:_ZL?\d+)?(?:{_ALLOCATOR.pattern})[\w.]*)\(ptr (?:noundef )?"
_HARMLESS_USE = re.compile(rf"(?:= load ptr, ptr |store ptr null, ptr |{_ALLOCATING_CALL})@")


class Owners:
    def __init__(self, index: SymbolIndex) -> None:
        self._index = index
        self._is_owner = cache(self._has_only_harmless_uses)
        self._marked = cache(self._mark)

    def at(self, place: HostTerm) -> str | None:
        """The name of the variable at an address, if it is an owner."""
        is_global = place.op == "object" and place.value.origin.kind == "global"
        return place.value.name if is_global and self._is_owner(place.value.name) else None

    def loaded(self, place: HostTerm, value: HostTerm) -> HostTerm:
        owner = self.at(place)
        return self._marked(value, owner) if owner else value

    def _mark(self, value: HostTerm, owner: str) -> HostTerm:
        if value.op == "ite":
            return build.choice(value.args[0], *(self._marked(each, owner) for each in value.args[1:]))
        return terms.symbol(value.bits, replace(value.value, owner=owner)) if value.op == "symbol" else value

    def _has_only_harmless_uses(self, name: str) -> bool:
        index = self._index
        if " global ptr null" not in f" {index.globals.get(name, '')}" or index.is_named_by_left_out_code(name):
            return False
        use = re.compile(rf"@{re.escape(name)}(?![-\w.$])")
        return all(
            user in index.bodies and not use.search(_HARMLESS_USE.sub(self._without_use, index.bodies[user]))
            for user in index.users[name]
        )

    def _without_use(self, found: re.Match[str]) -> str:
        """One of the user's functions may have a name that begins like an allocator's."""
        function = found["call"]
        is_allocator = function and (
            self._index.is_library(function) if function in self._index.bodies else _ALLOCATOR.fullmatch(function)
        )
        return found[0] if function and not is_allocator else ""
