"""Numbers a kernel's instructions and allocations for the runtime, and derives the facts that the emulator needs.

The runtime knows an instruction only by its number, its "site", and an allocation by its number, its "region". The code
generator, the planner and the decoder of events share this one numbering.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from raceproof.core.source import Frame, Location
from raceproof.dynamic.emulator.abi import Trait
from raceproof.dynamic.emulator.inputs import Inspection, Probe, Tolerance
from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import (
    AllocateTensorMemory,
    AsyncOperation,
    AsyncStore,
    BulkCopy,
    FreeTensorMemory,
    TensorCoreCommit,
    TensorCoreFence,
    WarpgroupProduct,
)
from raceproof.ir.clusters import BlockLifetime
from raceproof.ir.effects import Queue
from raceproof.ir.flow import Flow, Loop
from raceproof.ir.footprints import TENSOR_MEMORY, TensorBox
from raceproof.ir.kernel import Kernel
from raceproof.ir.pointsto import points_to
from raceproof.ir.scopes import Scope
from raceproof.ir.values import Allocation, Register, Type, Undefined, Value
from raceproof.models.functions import LIBDEVICE_PREFIX
from raceproof.models.synchronisation import FULL_MASK

_TENSOR_MEMORY_CONTROL = AllocateTensorMemory | FreeTensorMemory | TensorCoreCommit | TensorCoreFence
_SWIZZLE_PERIOD = 1024
_THREAD_STEPS = 32
_LIBDEVICE_STEPS = 48
_RUNTIME_CALL_STEPS = 6


class Variable(NamedTuple):
    name: str
    stack: tuple[Frame, ...]
    type: Type
    signed: bool


def _steps(instruction: ins.Instruction) -> int:
    if isinstance(instruction, ins.Compute) and instruction.function.startswith(LIBDEVICE_PREFIX):
        return _LIBDEVICE_STEPS
    if isinstance(instruction, ins.Barrier | Inspection) or any(instruction.effects().addresses):
        return _RUNTIME_CALL_STEPS
    return int(not isinstance(instruction, ins.Bind | ins.Phi))


def _is_operation(instruction: ins.Instruction) -> bool:
    """Whether it needs the runtime's support for Hopper."""
    match instruction:
        case ins.PhaseBarrier():
            return instruction.needs_hopper
        case ins.CommitCopies(queue=queue) | ins.WaitCopies(queue=queue):
            return queue is not Queue.COPIES
    return isinstance(instruction, AsyncOperation | _TENSOR_MEMORY_CONTROL)


def _traits(instruction: ins.Instruction) -> int:
    atomicity = instruction.effects().atomicity
    return (
        Trait.ASYNC_PROXY * (isinstance(instruction, AsyncOperation) and not isinstance(instruction, AsyncStore))
        | Trait.INIT * (isinstance(instruction, ins.PhaseBarrier) and instruction.op == "init")
        | Trait.PRODUCT * isinstance(instruction, WarpgroupProduct)
        | Trait.CLUSTER_SCOPE * bool(atomicity and atomicity.scope is Scope.CLUSTER)
    )


def _changes_state(instruction: ins.Instruction) -> bool:
    if isinstance(instruction, ins.PhaseBarrier):
        return not instruction.op.startswith("test")
    return bool(instruction.effects().writes) or isinstance(instruction, ins.Arbitrary)


class EmulatedProgram:
    """`sites` and `allocations` list them in order, and `site` and `region` give their numbers."""

    def __init__(self, kernel: Kernel, tolerances: Mapping[ins.Instruction, Tolerance]) -> None:
        self.kernel = kernel
        self.tolerances = tolerances
        self.flow = Flow(kernel)
        self.points_to = points_to(kernel, ())
        self.sites = [instruction for block in self.flow.order for instruction in block.instructions]
        self.has_operations = kernel.cluster is not None or any(map(_is_operation, self.sites))
        if self.has_operations:
            last = next((each for each in self.sites if isinstance(each, ins.Exit)), kernel)
            self.sites += [
                BlockLifetime("start", location=kernel.location),
                BlockLifetime("end", location=last.location),
            ]
        self.site = {instruction: number for number, instruction in enumerate(self.sites)}
        # Shared memory comes first, since a 32-bit address has little room for the region.
        self.allocations = sorted(kernel.allocations, key=lambda allocation: allocation.space != "shared")
        self.region = {allocation: number for number, allocation in enumerate(self.allocations, 1)}
        self.variables: dict[Variable, int] = {}
        self.slot: dict[ins.Bind, int] = {}
        self._number_variables()

    def _number_variables(self) -> None:
        parameters = {(parameter.name, parameter.register) for parameter in self.kernel.parameters}
        binds = {
            bind: Variable(bind.name, bind.location.stack, bind.value.type, bind.signed)
            for bind in self.sites
            if isinstance(bind, ins.Bind)
            and not isinstance(bind.value, Undefined)
            and bind.value.type.kind != "pointer"
            and bind.value.type.bits <= 64
        }
        # An argument that is never assigned is the same for all threads, so no thread needs a slot for it.
        own = {variable for bind, variable in binds.items() if (bind.name, bind.value) not in parameters}
        for bind, variable in binds.items():
            if variable in own:
                self.slot[bind] = self.variables.setdefault(variable, len(self.variables))

    @cached_property
    def block_of(self) -> dict[ins.Instruction, ins.Block]:
        return {instruction: block for block in self.flow.order for instruction in block.instructions}

    @cached_property
    def definitions(self) -> dict[Value, ins.Instruction]:
        return {site.result: site for site in self.sites if site.result}

    @cached_property
    def lines(self) -> list[int]:
        """A number for each site's line."""
        return [self._line_numbers[instruction.location[:2]] for instruction in self.sites]

    @cached_property
    def _line_numbers(self) -> dict[tuple[str, int], int]:
        places = dict.fromkeys(instruction.location[:2] for instruction in self.sites)
        return {place: number for number, place in enumerate(places, 1)}

    def race_key(self, lines: Collection[tuple[str, int]]) -> int:
        """What the runtime knows a race between these lines by. No race has the key 0."""
        numbers = [self._line_numbers.get(line, 0) for line in lines] or [0]
        return min(numbers) << 32 | max(numbers)

    @cached_property
    def inspection(self) -> Inspection | None:
        """Any one, if the kernel is instrumented."""
        return next((site for site in self.sites if isinstance(site, Inspection)), None)

    @cached_property
    def written(self) -> set[Allocation]:
        """A guess: the runtime notices a write to any other."""
        return {
            target
            for site in self.sites
            for address in site.effects().writes
            for target in self.points_to.targets(address)
        }

    @cached_property
    def traits(self) -> bytes:
        return bytes(map(_traits, self.sites))

    @cached_property
    def product_sites(self) -> dict[Location, int]:
        return {each.location: self.site[each] for each in self.sites if isinstance(each, WarpgroupProduct)}

    @cached_property
    def tensor_boxes(self) -> dict[str, TensorBox]:
        """One for each tensor map, by its name."""
        sides = (side for each in self.sites if isinstance(each, BulkCopy) for side in (each.target, each.source))
        return {side.name: side for side in sides if isinstance(side, TensorBox)}

    @cached_property
    def window_starts(self) -> dict[Allocation, int]:
        """Where each shared variable starts among the 18 bits of an address that a matrix descriptor keeps."""
        starts, end = {}, 0
        for each in sorted(self.allocations, key=lambda each: each.size is None) if self.has_operations else ():
            if each.space == "shared" and each.name != TENSOR_MEMORY:
                starts[each] = end
                end -= (each.size or 0) // -_SWIZZLE_PERIOD * _SWIZZLE_PERIOD
        return starts

    @cached_property
    def has_stale_reads(self) -> bool:
        """Whether the kernel has a non-coherent read, which a write that is ordered before it still races with."""
        return any(isinstance(site, ins.Load | Probe) and site.non_coherent for site in self.sites)

    @cached_property
    def granule(self) -> dict[Allocation, int]:
        """The narrowest scalar access to each allocation, up to four bytes."""
        sizes: dict[Allocation, int] = defaultdict(lambda: 4)
        for site in self.sites:
            if isinstance(site, ins.Load | ins.Store | ins.Update):
                moved = site.result if isinstance(site, ins.Load) else site.value
                assert moved
                for target in self.points_to.targets(site.address):
                    sizes[target] = min(sizes[target], moved.type.size & -moved.type.size)
        return sizes

    @cached_property
    def extended_from(self) -> dict[Value, int]:
        """The width that each widened integer had before."""
        casts = (site for site in self.sites if isinstance(site, ins.Cast) and site.op in ("zext", "sext"))
        return {cast.result: cast.value.type.bits for cast in casts if cast.result}

    @cached_property
    def steps_per_round(self) -> dict[Loop | None, int]:
        """What a round of each loop counts for, without its inner loops. None stands for the code outside all loops."""
        steps: dict[Loop | None, int] = defaultdict(int, {None: _THREAD_STEPS})
        for block in self.flow.order:
            steps[self.flow.innermost.get(block)] += sum(map(_steps, block.instructions))
        return steps

    @cached_property
    def group_count(self) -> int:
        """How many groups of asynchronous copies a thread must remember."""
        return 1 + max((wait.pending for wait in self.sites if isinstance(wait, ins.WaitCopies)), default=0)

    @cached_property
    def _users(self) -> dict[Register, list[ins.Instruction]]:
        users = defaultdict(list)
        for site in self.sites:
            if not isinstance(site, ins.Bind):
                for operand in site.operands():
                    if isinstance(operand, Register):
                        users[operand].append(site)
        return users

    def loops_around(self, kinds: type | tuple[type, ...]) -> set[Loop]:
        holders = (block for block in self.flow.order if any(isinstance(held, kinds) for held in block.instructions))
        return {loop for block in holders for loop in self.flow.loops_around(block)}

    @cached_property
    def polling_loops(self) -> set[Loop]:
        """The loops that may be waiting for another thread's atomic or volatile write."""
        polls = (site for site in self.sites if self._polls(site))
        return {loop for site in polls for loop in self.flow.loops_around(self.block_of[site])}

    def _polls(self, site: ins.Instruction) -> bool:
        looks = isinstance(site, ins.Update | ins.PhaseBarrier) or (
            isinstance(site, ins.Load) and (site.volatile or site.atomicity is not None)
        )
        return looks and site.result in self._users

    @cached_property
    def orders_whole_warps(self) -> bool:
        """Whether all synchronisation treats the live lanes of a warp alike, so that two lanes can stand for all."""
        return not self.has_operations and not any(
            isinstance(site, ins.PhaseBarrier)
            or site.effects().orders_by_memory
            or (isinstance(site, ins.WarpOperation) and site.op == "sync" and site.mask != FULL_MASK)
            for site in self.sites
        )

    @cached_property
    def stateless_loops(self) -> set[Loop]:
        """The loops that change nothing, so that only another thread can end them."""
        changing = filter(_changes_state, self.sites)
        without_effects = set(self.flow.loops) - {
            loop for site in changing for loop in self.flow.loops_around(self.block_of[site])
        }
        return {loop for loop in without_effects if not any(isinstance(i, ins.Phi) for i in loop.header.instructions)}

    @cached_property
    def skipped_assumptions(self) -> set[ins.Instruction]:
        """The assumptions that depend on `__other_int`. They speak of two threads, so a run cannot check them."""
        reached: set[ins.Instruction] = set()
        work: list[ins.Instruction] = [site for site in self.sites if isinstance(site, ins.OtherThread)]
        while work:
            site = work.pop()
            if site not in reached:
                reached.add(site)
                work += self._users.get(site.result, ()) if site.result else ()
                if isinstance(site, ins.Branch):
                    work += self._controlled_by(self.block_of[site])
        return {site for site in reached if isinstance(site, ins.Assume)}

    def _controlled_by(self, branching: ins.Block) -> Iterator[ins.Instruction]:
        join = self.flow.post_dominator.get(branching)
        seen, work = set(), branching.successors
        while work:
            block = work.pop()
            if block not in seen:
                seen.add(block)
                yield from (site for site in block.instructions if block is not join or isinstance(site, ins.Phi))
                work += block.successors if block is not join else ()

    @cached_property
    def positions(self) -> dict[ins.Instruction | Loop, int]:
        """Even numbers in program order, with each loop in one piece and followed by a number of its own.

        Lanes reconverge when those with the lowest position always go first.
        """
        rank, last = self.flow.rank, len(self.flow.order)

        def nesting(block: ins.Block) -> list[int]:
            return [rank[loop.header] for loop in self.flow.loops_around(block)][::-1]

        keys: dict[ins.Block | Loop, list[int]] = {block: [*nesting(block), rank[block]] for block in self.flow.order}
        keys.update({loop: [*nesting(loop.header), last] for loop in self.flow.loops})
        positions: dict[ins.Instruction | Loop, int] = {}
        for part in sorted(keys, key=keys.__getitem__):
            members: list[Loop] | list[ins.Instruction] = [part] if isinstance(part, Loop) else part.instructions
            for member in members:
                positions[member] = 2 * len(positions) + 2
        return positions
