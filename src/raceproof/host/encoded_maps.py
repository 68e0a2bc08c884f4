"""Follows tensor maps from `cuTensorMapEncodeTiled` to the launches that are given them.

    static CUtensorMap map;
    if (first) cuTensorMapEncodeTiled(&map, ...);
    k<<<...>>>(map);

A map's first eight bytes are modelled as a pointer to what was encoded. So, like any pointer, it keeps its origins
through copies, globals, loops and device memory, and those say which calls may have encoded it. If code out of sight
could also have put a map there, the launch lists as an assumption that it did not.
"""

from collections.abc import Iterable
from typing import NamedTuple

from raceproof.core.source import Location
from raceproof.host import build, layouts, terms
from raceproof.host.host_call import HostCall
from raceproof.host.memory import HostMemory
from raceproof.host.origins import START, Origin, Origins, union
from raceproof.host.program import MAP_ENCODER
from raceproof.host.states import HostState
from raceproof.host.terms import HostTerm, Unknown
from raceproof.ir.buffers import MAX_MAP_RANK

MAP_BYTES = 128

_ENCODER_POINTERS = (True, False, False, *[True] * 5, *[False] * 4)  # which of its arguments are


class EncodedMap(NamedTuple):
    address: HostTerm
    format: tuple[HostTerm, ...]  # the element type, the interleave, the swizzle and the fill
    sizes: tuple[HostTerm, ...]
    strides: tuple[HostTerm, ...]
    box: tuple[HostTerm, ...]
    element_strides: tuple[HostTerm, ...]
    location: Location | None
    repeats: bool  # it is encoded in a loop that is not unrolled, so its terms may stand for another round's values


class FoundMap(NamedTuple):
    candidates: tuple[EncodedMap, ...]
    is_certain: bool  # it is one of the candidates, as this run encoded it


class TensorMapCalls:
    def __init__(self, memory: HostMemory) -> None:
        self._memory = memory
        self._by_handle: dict[HostTerm, EncodedMap | None] = {}  # None for one that is not understood
        self._by_origin: dict[Origin, list[EncodedMap | None]] = {}
        self._in_variables: dict[Origin, Origins] = {}

    def call(self, call: HostCall) -> bool:
        """Whether the call was one that writes a map. One through a pointer is known by its signature."""
        memory, state = self._memory, call.state
        has_signature = call.instruction.detail.is_pointer == _ENCODER_POINTERS and call.instruction.bits == 32
        if has_signature and call.name in (MAP_ENCODER, "") and memory.program.encoding_maps:
            self._write(call, self._encoded(call))
        elif call.name == "cuTensorMapReplaceAddress":
            old = self._by_handle.get(memory.load(state, call.arguments[0], 8))
            self._write(call, old and old._replace(address=call.arguments[1], repeats=old.repeats or call.repeats))
        elif call.name.startswith("cuTensorMapEncode"):
            self._write(call, None)
        else:
            if self._by_origin and call.name.startswith("cudaMemcpyToSymbol"):
                self._copy_to_variable(state, *call.arguments[:4])
            return False
        return True

    def _encoded(self, call: HostCall) -> EncodedMap | None:
        _, kind, rank, address, sizes, strides, box, steps, interleave, swizzle, _, fill = call.arguments
        if not rank.is_constant or not 1 <= rank.value <= MAX_MAP_RANK:
            return None

        def entries(array: HostTerm, size: int, count: int = rank.value) -> tuple[HostTerm, ...]:
            places = (build.moved(array, terms.constant(64, size * at)) for at in range(count))
            return tuple(layouts.scalar(self._memory.load(call.state, each, size, "", False)) for each in places)

        lists = entries(sizes, 8), entries(strides, 8, rank.value - 1), entries(box, 4), entries(steps, 4)
        return EncodedMap(address, (kind, interleave, swizzle, fill), *lists, call.locate(), call.repeats)

    def _write(self, call: HostCall, encoded: EncodedMap | None) -> None:
        handle = terms.new_object("tensor map", call.origin("handle"))
        self._by_handle[handle] = encoded
        self._by_origin.setdefault(handle.value.origin, []).append(encoded)
        rest = (terms.symbol(64, Unknown(is_lost=False)) for _ in range(8, MAP_BYTES, 8))
        self._memory.store(call.state, call.arguments[0], layouts.concatenation([handle, *rest]))

    def _copy_to_variable(
        self, state: HostState, variable: HostTerm, source: HostTerm, _: HostTerm, offset: HostTerm
    ) -> None:
        for origin in variable.origins if offset is terms.ZERO else ():
            self._in_variables[origin] = union(self._in_variables.get(origin, {}), self._held(state, source.origins))

    def _held(self, state: HostState, pointer: Origins) -> Origins:
        held = (each for each in self._memory.contents(state, pointer) if START.overlaps(8, each.at, each.size))
        return {origin: START for each in held for origin in each.origins}

    def in_argument(self, state: HostState, value: HostTerm) -> FoundMap | None:
        """The map that starts with these eight bytes, or else the one that they point to."""
        if not self._by_origin or value.bits != 64:
            return None
        if encoded := self._by_handle.get(value):
            return FoundMap((encoded._replace(repeats=False),), True)
        if any(origin in self._by_origin for origin in value.origins):
            return self._among(value.origins, [])
        return self._among(self._held(state, value.origins), value.origins)

    def in_variables(self) -> dict[Origin, FoundMap]:
        found = {variable: self._among(origins, []) for variable, origins in self._in_variables.items()}
        return {variable: each for variable, each in found.items() if each}

    def _among(self, origins: Origins, holders: Iterable[Origin]) -> FoundMap | None:
        candidates = [each for origin in origins for each in self._by_origin.get(origin, ())]
        if not candidates or None in candidates:
            return None
        is_certain = all(origin in self._by_origin for origin in origins) and not self._memory.is_exposed(holders)
        return FoundMap(tuple(dict.fromkeys(filter(None, candidates))), is_certain)
