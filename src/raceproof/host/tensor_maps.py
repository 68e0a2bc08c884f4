"""Says the tensor maps of a launch in the kernel's own terms.

A map that several calls may have encoded is described by what they all say. If they differ in the box or the format, or
its tensor may overlap another at an unknown distance, it is left out, and a kernel that uses it gets `unknown`.
"""

from collections.abc import Iterator
from dataclasses import replace

from raceproof.core.expression import Expression
from raceproof.host.aliasing import may_share_buffer
from raceproof.host.cases import LaunchCase, Splitter
from raceproof.host.encoded_maps import FoundMap
from raceproof.host.equations import OpenArgument, relate
from raceproof.host.launches import names_in
from raceproof.host.sharing import variable_named
from raceproof.host.sites import LaunchSite
from raceproof.host.terms import HostTerm
from raceproof.ir.asynchronous import BulkCopy
from raceproof.ir.buffers import MAP_ELEMENTS, TensorMap, tensor_name
from raceproof.ir.footprints import TensorBox
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch
from raceproof.ir.passes.launch_binding import bind_launch, map_argument

_INTERLEAVES, _SWIZZLES = (0, 16, 32), (0, 32, 64, 128)  # by the driver's enumerators


class SiteMaps:
    """The maps of one case of a launch site."""

    def __init__(self, site: LaunchSite, case: LaunchCase, subjects: list[OpenArgument], splitter: Splitter) -> None:
        self._case, self._subjects, self._splitter = case, subjects, splitter
        self._found = dict(_named(site, splitter.kernel))
        self._addresses = {
            name: list(dict.fromkeys(case.resolve(each.address) for each in found.candidates))
            for name, found in self._found.items()
        }
        self.tensors: dict[str, HostTerm] = {}  # the address of each tensor that is no argument of the kernel

    def added_to(self, launch: Launch) -> Launch:
        if not self._found:
            return launch
        maps = {name: layout for name, found in self._found.items() if (layout := self._layout(found))}
        maps = {name: layout._replace(buffer=self._buffer(name)) for name, layout in maps.items()}
        lost = {name for pair in self._overlapping(maps) for name in pair}
        maps = {name: layout for name, layout in maps.items() if layout.buffer not in lost}
        places = {name: {str(each.location) for each in self._found[name].candidates} for name in maps}
        encoded = [
            f"the tensor map {name} is one that is encoded at {' or '.join(sorted(places[name]))}"
            for name in maps
            if not self._found[name].is_certain
        ]
        return replace(launch, tensor_maps=maps, premises=(*launch.premises, *encoded))

    def _layout(self, found: FoundMap) -> TensorMap | None:
        formats = {
            tuple(tuple(map(self._case.resolve, part)) for part in (each.format, each.box, each.element_strides))
            for each in found.candidates
        }
        parts = formats.pop()
        if formats or not all(term.is_constant for part in parts for term in part):
            return None
        (kind, interleave, swizzle, fill), box, steps = (tuple(term.value for term in part) for part in parts)
        if kind >= len(MAP_ELEMENTS) or interleave >= len(_INTERLEAVES) or swizzle >= len(_SWIZZLES):
            return None
        if not all((*box, *steps)):
            return None
        is_current = found.is_certain and not any(each.repeats for each in found.candidates)
        columns = zip(*(map(self._case.resolve, each.sizes + each.strides) for each in found.candidates), strict=True)
        common = [
            first if {first} == {first, *rest} and (is_current or first.is_constant) else None
            for first, *rest in columns
        ]
        numbers = self._spelled(common)
        name, size = list(MAP_ELEMENTS.items())[kind]
        rank, interleave, swizzle = len(box), _INTERLEAVES[interleave], _SWIZZLES[swizzle]
        return TensorMap(name, size, numbers[:rank], numbers[rank:], box, steps, interleave, swizzle, bool(fill))

    def _spelled(self, values: list[HostTerm | None]) -> tuple[Expression | None, ...]:
        """The driver refuses a size or a stride above 2^40, so one that it accepts has not wrapped."""
        case, kernel = self._case, self._splitter.kernel
        translator = relate(self._subjects, {}, case.facts, kernel, list(filter(None, values)))[1]
        spelled = [each and translator.congruent(each, True).expression for each in values]
        return tuple(
            each if each and names_in(each).isdisjoint(translator.host_variables) else None for each in spelled
        )

    def _buffer(self, name: str) -> str:
        """The first pointer argument that has the tensor's address, or else the first map that has."""
        addresses, kernel = self._addresses[name], self._splitter.kernel
        for parameter, value in zip(kernel.parameters, self._case.arguments, strict=True):
            if parameter.pointee and [value] == addresses:
                return parameter.name
        first = next(other for other, theirs in self._addresses.items() if theirs == addresses)
        found = self._found[first]
        if found.is_certain and not addresses[1:] and not found.candidates[0].repeats:
            self.tensors[tensor_name(first)] = addresses[0]
        return tensor_name(first)

    def _overlapping(self, maps: dict[str, TensorMap]) -> Iterator[tuple[str, str]]:
        """The pairs of buffers that may be one while the kernel writes either."""
        kernel = self._splitter.kernel
        tensors = {layout.buffer: self._addresses[name] for name, layout in maps.items()}
        arguments = zip(kernel.parameters, self._case.arguments, strict=True)
        buffers = {each.name: [value] for each, value in arguments if each.pointee} | tensors
        copies = (each for each in bind_launch(kernel, Launch(tensor_maps=maps, cluster=(1, 1, 1))).instructions())
        targets = [each.target for each in copies if isinstance(each, BulkCopy)]
        written = {each.layout.buffer for each in targets if isinstance(each, TensorBox)}
        written.update(filter(self._splitter.is_written, buffers))
        for one, other in {tuple(sorted((one, other))): None for one in tensors for other in buffers if one != other}:
            pairs = [(ours, theirs) for ours in buffers[one] for theirs in buffers[other]]
            if (
                written & {one, other}
                and buffers[one] != buffers[other]
                and any(may_share_buffer(*each) for each in pairs)
            ):
                yield one, other


def _named(site: LaunchSite, kernel: Kernel) -> Iterator[tuple[str, FoundMap]]:
    for parameter in kernel.parameters:
        if found := site.tensor_maps.get((parameter.position, parameter.offset)):
            yield parameter.name if parameter.pointee else map_argument(parameter.name), found
    for origin, found in site.maps_in_variables.items():
        if name := variable_named(origin, kernel):
            yield name, found
