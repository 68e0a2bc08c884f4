"""Translates a `Setup` into the `Plan` structure that the C runtime reads, and refuses launches that are too large.

The plan also says how each allocation is checked for races: not at all, by the screen, or exactly.
"""

import ctypes
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from operator import floordiv, mod
from typing import Any

from raceproof.core.errors import InputError
from raceproof.dynamic.emulator import abi
from raceproof.dynamic.emulator.abi import Shadow
from raceproof.dynamic.emulator.codegen import ARGUMENT_BYTES
from raceproof.dynamic.emulator.inputs import AllocationExtent, Buffer, Pattern, Probe, Setup
from raceproof.dynamic.emulator.program import EmulatedProgram
from raceproof.dynamic.emulator.writer import scalar_code
from raceproof.ir import instructions as ins
from raceproof.ir.footprints import TENSOR_MEMORY, TensorBox
from raceproof.ir.kernel import Parameter
from raceproof.ir.launch import Rules, Triple, rank_of
from raceproof.ir.pointsto import LOADED
from raceproof.ir.target import NVIDIA
from raceproof.ir.values import Allocation, Type

MAX_BLOCKS = 1 << 26
MAX_LOCAL_BYTES = 512 << 10
MAX_MEMORY = 30 << 30  # the runtime names its objects by 32-bit multiples of 8
MAX_CLUSTER_SIZE = 16
OPEN_TENSOR_SIZE = 1 << 12
SHORT_RUN_STEPS = 1 << 25
_ALLOCATOR_ALIGNMENT = 256
_NEVER = (1 << 64) - 1


@dataclass(frozen=True)
class CheckingMode:
    """How one attempt at a run checks memory. If that turns out not to be enough, the attempt asks for another."""

    long: bool = False  # optimise the code, and screen instead of checking exactly
    exact: Mapping[Allocation, tuple[int, int]] = field(default_factory=dict)  # see Attempt.cleared
    all_exact: bool = False


def cluster_numbers(setup: Setup) -> list[int]:
    def in_clusters(blocks: Triple) -> Triple:
        x, y, z = map(floordiv, blocks, setup.cluster)
        return x, y, z

    return list(dict.fromkeys(rank_of(in_clusters(block), in_clusters(setup.grid)) for block in setup.blocks))


def block_count(setup: Setup) -> int:
    return len(cluster_numbers(setup)) * prod(setup.cluster) or prod(setup.grid)


def refusal(program: EmulatedProgram, setup: Setup) -> str | None:
    """Why the launch is not even started."""
    sizes = zip((*setup.block, *setup.grid), NVIDIA.max_sizes, strict=True)
    if not all(1 <= size <= limit for size, limit in sizes) or prod(setup.block) > NVIDIA.max_threads:
        return f"CUDA allows no launch with blocks of {setup.block} in a grid of {setup.grid}"
    if prod(setup.cluster) > MAX_CLUSTER_SIZE or any(map(mod, setup.grid, setup.cluster)):
        return f"CUDA allows no launch with clusters of {setup.cluster} in a grid of {setup.grid}"
    for chosen in setup.blocks:
        if not all(0 <= index < size for index, size in zip(chosen, setup.grid, strict=True)):
            return f"block {chosen} is outside the grid {setup.grid}"
    blocks = block_count(setup)
    threads = blocks * prod(setup.block)
    if threads > setup.limits.threads:
        return f"the launch has {threads:,} threads, and a run is limited to {setup.limits.threads:,}"
    if blocks > MAX_BLOCKS:
        return f"the launch has {blocks:,} blocks, and a run is limited to {MAX_BLOCKS:,}"
    local = sum(allocation.size or 0 for allocation in program.allocations if allocation.space == "local")
    if local > MAX_LOCAL_BYTES:
        return f"a thread has {local:,} bytes of local memory, and CUDA allows {MAX_LOCAL_BYTES:,}"
    shared = [allocation for allocation in program.allocations if allocation.space == "shared"]
    most = (1 << (abi.WINDOW_RANK_SHIFT if program.has_operations else 32) - abi.WINDOW_BITS) - 1
    if len(shared) > most:
        return f"the kernel has {len(shared)} shared variables, and a run is limited to {most}"
    return None


def allocations_by_name(program: EmulatedProgram, setup: Setup) -> dict[str, Allocation]:
    """The allocation that each name stands for, once aliases are joined."""
    named = {allocation.name: allocation for allocation in program.allocations}
    spoken_of = [*setup.buffers, *setup.outputs, *(name for group in setup.aliases for name in group)]
    for name in [*spoken_of, *([setup.log.array] if setup.log else [])]:
        if name not in named:
            raise InputError(f"{program.kernel.name} has no array {name}")
    for group in setup.aliases:
        named.update(dict.fromkeys(group, named[group[0]]))
    return named


def size_of(allocation: Allocation, setup: Setup) -> int | None:
    given = setup.buffers.get(allocation.name)
    if allocation.size is not None:
        return allocation.size
    if given and given.size is not None:
        return given.size
    if allocation.space == "shared":
        return NVIDIA.max_shared_bytes if setup.shared_bytes is None else setup.shared_bytes
    return 0 if allocation.space == "local" else None


def skew_of(allocation: Allocation, setup: Setup) -> int:
    """How far from an aligned address its pointer lies. Offsets in the runtime count from that address."""
    return (setup.extents.get(allocation.name, AllocationExtent()).before or 0) % _ALLOCATOR_ALIGNMENT


def argument_bits(value: int | float, type: Type) -> int:
    if type.kind not in ("float", "bfloat"):
        return int(value) % (1 << type.bits)
    code = "d" if type.bits == 64 else "e" if type == ("float", 16) else "f"
    try:
        bits = int.from_bytes(struct.pack(f"<{code}", value), "little")
    except OverflowError:
        return argument_bits(float("inf" if value > 0 else "-inf"), type)
    return bits + 0x7FFF + (bits >> 16 & 1) >> 16 if type.kind == "bfloat" else bits


class Planner:
    """Makes the plan for each attempt. A plan points into buffers that the planner owns, so keep it for the run."""

    def __init__(self, program: EmulatedProgram, setup: Setup, rules: Rules) -> None:
        self._program = program
        self._setup = setup
        self._rules = rules
        self._by_name = allocations_by_name(program, setup)
        self._kept: list[object] = []

    def _address(self, content: bytes) -> int:
        self._kept.append(content)
        return ctypes.cast(ctypes.c_char_p(content), ctypes.c_void_p).value or 0

    def _words(self, words: Sequence[int], code: str = "Q") -> int:
        return self._address(struct.pack(f"<{len(words)}{code}", *words)) if words else 0

    def _structures(self, structures: Iterable[ctypes.Structure]) -> int:
        return self._address(b"".join(map(bytes, structures)))

    def _region(self, name: str) -> int:
        return self._program.region[self._by_name[name]]

    def _pointer(self, name: str, offset: int = 0) -> int:
        return abi.pointer(self._region(name), skew_of(self._by_name[name], self._setup) + offset)

    def _argument(self, parameter: Parameter) -> bytes:
        given = self._setup.arguments.get(parameter.name)
        if parameter.pointee and given != 0:
            bits = self._pointer(parameter.pointee.name)
        else:
            bits = argument_bits(given or 0, parameter.register.type)
        return bits.to_bytes(ARGUMENT_BYTES, "little")

    def _shadow(self, members: list[Allocation], mode: CheckingMode) -> Shadow:
        home = members[0]
        # A block's end writes its shared memory, which an operation or another block may still be reading.
        doubted = mode.all_exact or home in mode.exact or (home.space == "shared" and self._program.has_operations)
        if home.immutable or home.space == "constant":
            return Shadow.READ_ONLY
        if home.space == "local":
            return Shadow.NONE
        if not doubted and self._program.written.isdisjoint(members):
            return Shadow.READ_ONLY
        if not self._setup.checked:
            return Shadow.NONE
        return Shadow.SCREEN if mode.long and not (doubted or self._program.has_operations) else Shadow.EXACT

    def _region_plan(self, allocation: Allocation, members: list[Allocation], mode: CheckingMode) -> ctypes.Structure:
        setup, element = self._setup, allocation.element
        given = None if allocation.immutable else setup.buffers.get(allocation.name)
        buffer = given or Buffer(allocation.initial or b"", pattern=setup.pattern)
        is_private = allocation.space in ("shared", "local")
        pattern = Pattern() if is_private and not given else buffer.pattern
        fields = element.fields if element and element.size else ()
        size = size_of(allocation, setup)
        cleared_block, cleared_phases = (0, 0) if mode.all_exact else mode.exact.get(allocation, (0, 0))
        (before, length), skew = setup.extents.get(allocation.name, AllocationExtent()), skew_of(allocation, setup)
        return abi.RegionPlan(
            is_tensor_memory=allocation.name == TENSOR_MEMORY,
            window_start=self._program.window_starts.get(allocation, 0),
            first_byte=-abi.BIAS if before is None else max(skew - before, -abi.BIAS),
            end=abi.BIAS if length is None else min(skew + length, abi.BIAS),
            skew=skew,
            pads=bool(element and element.has_padding),
            cleared_block=cleared_block,
            cleared_phases=cleared_phases,
            space=abi.Space[allocation.space.upper()],
            size=abi.UNKNOWN_SIZE if size is None else size,
            immutable=allocation.immutable or allocation.space == "constant",
            shadow=self._shadow([allocation, *members], mode),
            granule_bits=min(self._program.granule[member] for member in [allocation, *members]).bit_length() - 1,
            wanted=not is_private and any(member.name in setup.outputs for member in members),
            data=self._address(bytes(buffer.data)),
            data_size=len(buffer.data),
            salt=zlib.crc32(allocation.name.encode(errors="replace")) << 32 ^ setup.seed,
            element_size=element.size if element else 0,
            fields=self._structures(abi.FieldPlan(f.offset, f.type.size, scalar_code(f.type)) for f in fields),
            field_count=len(fields),
            filling=abi.Filling["NOISE" if is_private and not given else pattern.kind.upper()],
            low=pattern.low,
            span=min(max(pattern.high - pattern.low, 1), (1 << 63) - 1),
            step=pattern.step,
            pointers_alias=pattern.pointers_alias,
        )

    def _tensor_plan(self, box: TensorBox) -> ctypes.Structure:
        layout, axes = box.layout, []
        given, dense = self._setup.tensors.get(box.name, ((None, None),) * layout.rank), layout.element_bytes
        for (size, stride), count, step in zip(given, box.counts, layout.element_strides, strict=True):
            size, stride = OPEN_TENSOR_SIZE if size is None else max(size, 0), dense if stride is None else stride
            axes.append(abi.AxisPlan(size, stride, count, step))
            dense = min(size * stride, abi.BIAS)
        return abi.TensorPlan(layout.rank, self._structures(axes), layout.swizzle, 0xFF * layout.fills_with_nan)

    def _cell_words(self) -> list[int]:
        words = []
        for cell in self._setup.cells:
            if cell.array in self._by_name and not self._by_name[cell.array].immutable:
                for byte in range(cell.size):
                    words += [self._pointer(cell.array, cell.offset + byte), cell.bits >> 8 * byte & 0xFF]
        return words

    def _is_followed(self, site: ins.Instruction) -> bool:
        """Whether the instrumented code, or the instruction's own model, follows the unwritten bytes that it moves."""
        if isinstance(site, ins.TileAccess):
            return self._setup.tensor_values and site.fragment is not None
        return isinstance(site, ins.Load | ins.Store | ins.Update | ins.Copy | ins.Fill | ins.Print | Probe)

    def _nudges(self) -> list[int]:
        up = self._setup.nudges
        return [(1 if up[site] else -1) if site in up else 0 for site in self._program.sites] if up else []

    def _only_threads(self) -> list[int]:
        setup = self._setup
        numbers = [
            rank_of(block, setup.grid) * NVIDIA.max_threads + rank_of(thread, setup.block)
            for block, thread in setup.only_threads
        ]
        return numbers[:1] + numbers[-1:]

    def plan(self, mode: CheckingMode, deadline: float, watches: Sequence[int] = (), last_finding: int = 0) -> Any:
        """All but the code and the progress counters. With `last_finding`, the run ends at that many conflicts."""
        program, setup, log = self._program, self._setup, self._setup.log
        members: dict[Allocation, list[Allocation]] = {allocation: [] for allocation in program.allocations}
        for allocation in program.allocations:
            members[self._by_name[allocation.name]].append(allocation)
        regions = [self._region_plan(allocation, members[allocation], mode) for allocation in program.allocations]
        cells, traced = self._cell_words(), set(setup.trace.threads if setup.trace else ())
        inspection = program.inspection
        return abi.Plan(
            arguments=self._address(b"".join(map(self._argument, program.kernel.parameters))),
            lines=self._words(program.lines, "I"),
            regions=self._structures([abi.RegionPlan(), *regions]),
            region_count=len(regions) + 1,
            cells=self._words(cells),
            cell_count=len(cells) // 2,
            loaded_shadow=self._shadow([LOADED], mode),
            **dict(zip(("block_x", "block_y", "block_z"), setup.block, strict=True)),
            **dict(zip(("grid_x", "grid_y", "grid_z"), setup.grid, strict=True)),
            chosen=self._words(cluster_numbers(setup)),
            **dict(zip(("cluster_x", "cluster_y", "cluster_z"), setup.cluster, strict=True)),
            cluster_size=prod(setup.cluster),
            has_operations=program.has_operations,
            traits=self._address(program.traits),
            tensor_maps=self._structures(map(self._tensor_plan, program.tensor_boxes.values())),
            start_site=len(program.sites) - 2,
            end_site=len(program.sites) - 1,
            block_count=block_count(setup),
            turns=abi.Turns[setup.schedule.order.upper()],
            schedule_seed=setup.schedule.seed,
            seed=setup.seed,
            block_scope=self._rules.scope == "block",
            lock_step=self._rules.warp_sync,
            variable_count=len(program.variables),
            group_count=program.group_count,
            max_steps=min(setup.limits.steps, _NEVER),
            max_memory=min(setup.limits.memory + sum(len(given.data) for given in setup.buffers.values()), MAX_MEMORY),
            deadline_ns=int(min(deadline, 1e10) * 1e9),
            patience=_NEVER if mode.long or setup.trace else SHORT_RUN_STEPS,
            sample_lanes=mode.long and not mode.all_exact and program.orders_whole_warps,
            has_stale_reads=program.has_stale_reads,
            sought=program.race_key(setup.sought),
            track_uninitialised=setup.track_uninitialised,
            log_region=self._region(log.array) if log else 0,
            log_low=log.low if log else 0,
            log_high=log.high if log else 0,
            log_limit=log.limit if log else 0,
            trace_limit=setup.trace.steps_each if setup.trace else 0,
            traced_threads=self._address(bytes(rank in traced for rank in range(prod(setup.block)))) if traced else 0,
            traced_thread_count=len(traced),
            watches=self._words(watches),
            watch_count=len(watches),
            last_finding=last_finding,
            thread_steps=program.steps_per_round[None],
            site_count=len(program.sites),
            nudges=self._words(self._nudges(), "b"),
            followed=self._address(bytes(map(self._is_followed, program.sites))) if inspection else 0,
            tensor_values=setup.tensor_values,
            unset_variable_count=len(inspection.variables) if inspection else 0,
            only_threads=self._words(self._only_threads()),
        )
