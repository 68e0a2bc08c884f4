"""A launch as host code makes it, and the calls of CUDA that make one.

`k<<<grid, block>>>(a, n)` pushes its sizes, and calls a stub that the compiler wrote for `k`. The stub pops the sizes,
and passes `cudaLaunchKernel` its own address and an array of pointers to the arguments. So every launch ends in one of
a few functions, whatever macros and templates lead there.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

from raceproof.core.source import Location
from raceproof.host import build, layouts, terms
from raceproof.host.aliasing import may_share_buffer
from raceproof.host.attributes import NO_CLUSTERS, NOT_RAISED, cluster_of
from raceproof.host.buffer_log import KnownBuffers
from raceproof.host.encoded_maps import FoundMap
from raceproof.host.host_call import HostCall
from raceproof.host.library import plain_name
from raceproof.host.memory import HostMemory
from raceproof.host.origins import Origin, at_any_offset
from raceproof.host.program import PUSH_CONFIGURATION
from raceproof.host.states import Cells, HostState, locate
from raceproof.host.terms import HostTerm
from raceproof.host.unseen import UnseenEffects
from raceproof.ir.buffers import BufferContents

MAX_ARGUMENTS = 256
MAX_ARGUMENT_BYTES = 4096
UNSIZED_ARGUMENT_BYTES = 64  # how much is read where neither the kernel nor the variable says how large one is

_NODE_BYTES = 56  # of `cudaKernelNodeParams`
_NODE_ARGUMENTS = 40  # the offset of its `kernelParams`

ArgumentPlace = tuple[int, int]  # an argument's position, and an offset in its bytes


class LaunchSite(NamedTuple):
    kernel: HostTerm
    sizes: tuple[HostTerm, ...]  # of the block, then of the grid
    shared_bytes: HostTerm
    arguments: tuple[Cells, ...]  # the bytes of each, as far as they were read
    unread: HostTerm  # what a pointer may be in the bytes that were not
    facts: tuple[HostTerm, ...]
    location: Location | None
    is_in_widened_loop: bool
    cluster: tuple[HostTerm, ...]  # its three sizes, or none if they are not known
    shared_limit: HostTerm = NOT_RAISED  # the kernel's attribute
    buffers: KnownBuffers = KnownBuffers()
    contents: Mapping[ArgumentPlace, BufferContents] = {}
    tensor_maps: Mapping[ArgumentPlace, FoundMap] = {}
    maps_in_variables: Mapping[Origin, FoundMap] = {}
    behind_textures: tuple[HostTerm, ...] = ()  # the memory of the texture objects among the arguments

    def values(self) -> list[HostTerm]:
        return [cell for cells in self.arguments for cell in cells.values()]

    def sharing_pairs(self) -> Iterator[tuple[HostTerm, HostTerm]]:
        """The arguments that may be pointers into one buffer, two by two."""
        pointers = [build.as_pointer(each) for each in self.values() if each.bits == 64 and each.origins]
        if self.unread.origins:
            yield self.unread, terms.forgotten(self.unread)
        yield from (pair for pair in combinations(pointers, 2) if may_share_buffer(*pair))


class LaunchCalls:
    def __init__(self, memory: HostMemory, unseen: UnseenEffects) -> None:
        self._memory = memory
        self._unseen = unseen
        self._pushed = terms.new_object("configurations", Origin("variable", "configurations"))

    def is_configured(self, state: HostState) -> bool:
        """Whether a `<<<...>>>` waits for its kernel."""
        return bool(state.memory.get(self._pushed))

    def pop(self, state: HostState) -> HostTerm:
        pushed = dict(state.memory.pop(self._pushed, {}))
        sizes = pushed.pop(max(pushed), None) if pushed else None
        if pushed:
            state.memory[self._pushed] = pushed
        return sizes or terms.lost(256)

    def configure(self, call: HostCall) -> bool:
        """Whether the call was one that only prepares a launch."""
        memory, state, arguments = self._memory, call.state, call.arguments
        if call.name == PUSH_CONFIGURATION:
            pushed = state.memory.get(self._pushed, {})
            state.memory[self._pushed] = {**pushed, max(pushed, default=0) + 32: layouts.concatenation(arguments[:5])}
        elif call.name == "__cudaPopCallConfiguration":
            sizes = self.pop(state)
            for pointer, offset, size in zip(arguments, (0, 12, 24), (12, 12, 8), strict=False):
                memory.store(state, pointer, layouts.bytes_of({0: sizes}, offset, size))
        elif call.name == "cudaGraphKernelNodeGetParams":
            memory.store(state, arguments[1], memory.load(state, arguments[0], _NODE_BYTES))
        else:
            return False
        return True

    def site(self, call: HostCall) -> LaunchSite | None:
        """None if the function launches nothing, or is not known here."""
        name, state = plain_name(call.name), call.state

        def field(record: HostTerm, offset: int, size: int) -> HostTerm:
            return self._memory.load(state, build.moved(record, terms.constant(64, offset)), size)

        extra = terms.ZERO  # the driver's other way to pass arguments
        cluster = () if "Graph" in name else NO_CLUSTERS
        match name, call.arguments:
            case "cudaLaunchKernel" | "cudaLaunchCooperativeKernel", [kernel, g_xy, g_z, xy, z, array, shared, _]:
                grid, block = {0: g_xy, 8: g_z}, {0: xy, 8: z}
            case "cuLaunchKernel" | "cuLaunchCooperativeKernel", [kernel, gx, gy, gz, x, y, z, shared, _, array, *rest]:
                grid, block, extra = {0: gx, 4: gy, 8: gz}, {0: x, 4: y, 8: z}, rest[0] if rest else extra
            case "cudaLaunchKernelExC" | "cuLaunchKernelEx", [record, kernel, array, *rest]:
                grid, block = {0: field(record, 0, 12)}, {0: field(record, 12, 12)}
                shared, extra = field(record, 24, 4 if rest else 8), rest[0] if rest else extra
                cluster = cluster_of(record, field)
            case "cudaGraphAddKernelNode" | "cudaGraphKernelNodeSetParams" | "cudaGraphExecKernelNodeSetParams", [
                *_,
                record,
            ]:
                kernel, shared, array = field(record, 0, 8), field(record, 32, 4), field(record, _NODE_ARGUMENTS, 8)
                grid, block, extra = {0: field(record, 8, 12)}, {0: field(record, 20, 12)}, field(record, 48, 8)
            case _:
                return None
        sizes = tuple(
            layouts.scalar(layouts.bytes_of(cells, offset, 4)) for cells in (block, grid) for offset in (0, 4, 8)
        )
        arguments, unread = self._arguments(state, kernel, layouts.scalar(array), layouts.scalar(extra))
        where = state.facts, call.locate(), call.repeats
        site = LaunchSite(layouts.scalar(kernel), sizes, layouts.scalar(shared), arguments, unread, *where, cluster)
        if name in ("cudaGraphAddKernelNode", "cudaGraphKernelNodeSetParams"):
            self._keep_node(call, field(call.arguments[-1], 0, _NODE_BYTES), arguments)
        return site

    def _arguments(
        self, state: HostState, kernel: HostTerm, array: HostTerm, extra: HostTerm
    ) -> tuple[tuple[Cells, ...], HostTerm]:
        memory, program = self._memory, self._memory.program
        stub = kernel.value.name if kernel.op == "object" and kernel.value.name in program.bodies else None
        region, start = locate(array)
        known = memory.cells(state, region)
        found: list[Cells] = []
        unread: list[HostTerm] = [extra]
        while len(found) < MAX_ARGUMENTS and (pointer := known.get(start + 8 * len(found))) and pointer.origins:
            holder, offset = locate(pointer)
            room = holder.value.size if holder.op == "object" else None
            sizes = [room.value - offset] if room and room.is_constant else []
            sizes += [program.largest_parameter(stub) or MAX_ARGUMENT_BYTES] if stub else []
            size = max(1, min([*sizes, MAX_ARGUMENT_BYTES])) if sizes else UNSIZED_ARGUMENT_BYTES
            found.append(dict(layouts.pieces(memory.load(state, pointer, size))))
            unread += [pointer] if not sizes or size == MAX_ARGUMENT_BYTES else []
        # A stub's own array, and a short one of the user's, has no slot but those that were read.
        room = region.value.size if region.op == "object" else None
        is_whole = (
            room
            and room.is_constant
            and not any(
                each.origins
                for each in memory.contents(state, array.origins, region)
                if each.at.start >= 8 * len(found) or each.at.step
            )
        )
        unread += [] if is_whole and not memory.is_exposed(array.origins) else [array]
        reached = self._unseen.reachable(state, [origin for each in unread for origin in each.origins])
        return tuple(found), terms.lost(64, "", at_any_offset(each for each in reached if each.is_buffer), True)

    def _keep_node(self, call: HostCall, record: HostTerm, arguments: tuple[Cells, ...]) -> None:
        """A graph's node holds a copy of its launch, which the program may ask for, change and set again."""
        memory, state = self._memory, call.state
        if call.name == "cudaGraphAddKernelNode":
            node = terms.new_object("node", call.origin("handle"))
            memory.store(state, call.arguments[0], node)
        else:
            node = call.arguments[0]
        if "cudaGraphKernelNodeGetParams" not in memory.program.users:
            return
        array = terms.new_object("arguments", Origin("variable", call.site), terms.constant(64, 8 * len(arguments)))
        for position, cells in enumerate(arguments):
            value = layouts.concatenation(list(cells.values()))
            size = terms.constant(64, value.bits // 8)
            copy = terms.new_object("argument", Origin("variable", (call.site, position)), size)
            memory.store(state, copy, value)
            memory.store(state, build.moved(array, terms.constant(64, 8 * position)), copy)
        memory.store(state, node, record)
        if arguments:
            memory.store(state, build.moved(node, terms.constant(64, _NODE_ARGUMENTS)), array)
