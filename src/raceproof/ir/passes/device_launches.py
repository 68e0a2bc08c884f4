"""Removes a launch from device code where the new grid cannot disturb the kernel that launches it.

    data[threadIdx.x] = 0;                                // launched as one block
    __syncthreads();
    if (threadIdx.x == 0) child<<<4, 256>>>(data);        // the child has a verdict of its own

A child sees what happened before its launch, and runs beside everything else. So each access to an allocation that a
child uses, unless both only read it, must come before every such launch. That is so in a grid of one thread if no
launch leads to the access. It is so in a grid of one block if no barrier that opens a launch's phase leads to the
access, and the thread meets a barrier before it ends. A tail launch starts only when its parent has finished.

Atomic updates of one size do not race, but the child's change what the parent's return, so those results become open.
Any other launch stays in the kernel as `Unmodelled`. Children are launches of their own, and like any others are taken
not to run at the same time.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, with_defaults
from raceproof.ir.passes.placeholders import DeviceLaunch, Usage
from raceproof.ir.pointsto import LOADED, PointsTo, may_alias
from raceproof.ir.rewriting import rewritten
from raceproof.ir.scopes import Scope
from raceproof.ir.values import POINTER, Allocation, Constant

CHILDREN_APART = "the grids that it launches do not run at the same time as each other"
_TAIL_STREAM = Constant(POINTER, 3)  # cudaStreamTailLaunch


def variable_name(allocation: Allocation) -> str:
    """The same in every kernel that uses the variable."""
    return allocation.name.partition("#")[0]


def usages(instruction: ins.Instruction, pointers: PointsTo) -> Iterator[tuple[Allocation, Usage]]:
    """The global memory that the instruction's own accesses may reach."""
    for access in instruction.effects().memory:
        usage = Usage(access.writes)
        if isinstance(instruction, ins.Update) and instruction.atomicity.scope >= Scope.GRID:
            usage = Usage(True, instruction.value.type.size)
        for target in pointers.targets(access.address):
            if target.space == "global" and not target.immutable:
                yield target, usage


def without_harmless_launches(kernel: Kernel, launch: Launch) -> Kernel:
    starts = [each for each in kernel.instructions() if type(each) is DeviceLaunch]
    if not starts:
        return kernel
    parent = _Parent(kernel, with_defaults(launch, kernel)[0])
    changes: dict[ins.Instruction, ins.Instruction | None] = {}
    for start in starts:
        reason = parent.objection_to(start)
        changes[start] = ins.Unmodelled(reason, location=start.location) if reason else None
    bound = rewritten(kernel, changes)
    for block in bound.blocks:
        block.instructions = [
            part
            for each in block.instructions
            for part in (_with_open_result(each) if each in parent.disturbed else [each])
        ]
    return replace(bound, premises=(*kernel.premises, CHILDREN_APART))


def _with_open_result(update: ins.Instruction) -> list[ins.Instruction]:
    if update.result is None:
        return [update]
    unused = replace(update.result, name=f"{update.result.name}.unused")
    what = "the result of an atomic that a child grid also updates"
    return [replace(update, result=unused), ins.Arbitrary(what, location=update.location, result=update.result)]


class _Parent:
    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self._kernel = kernel
        self._launch = launch
        self._pointers = PointsTo(kernel, launch.aliases)
        self.disturbed: set[ins.Instruction] = set()  # updates that those of a child may come between
        self._next: dict[ins.Instruction, list[ins.Instruction]] = {}
        self._previous: dict[ins.Instruction, list[ins.Instruction]] = {each: [] for each in kernel.instructions()}
        for block in kernel.blocks:
            steps = block.instructions
            self._next.update((first, [second]) for first, second in pairwise(steps))
            self._next[steps[-1]] = [each.instructions[0] for each in block.successors]
        for source, targets in self._next.items():
            for target in targets:
                self._previous[target].append(source)

    def objection_to(self, start: DeviceLaunch) -> str | None:
        used = [(target, usage) for pointer, usage in start.pointers for target in self._pointers.targets(pointer)]
        if private := next((target for target, _ in used if target.space in ("shared", "local")), None):
            return f"{start.child} may be given a pointer to {private.space} memory, which CUDA forbids"
        if start.stream == _TAIL_STREAM:
            return None
        variables = [LOADED, *(each for each in self._kernel.allocations if not each.is_argument)]
        for name, usage in start.variables:
            # One that the parent does not name can still lie behind a pointer that it loads.
            named = [each for each in variables if variable_name(each) == name] or [Allocation(name, "global")]
            used += [(each, usage) for each in named]
        beside = self._not_before(start)
        for access in (each for each in self._kernel.instructions() if each in beside or each.effects().completion):
            for target, own in usages(access, self._pointers):
                theirs = {usage for other, usage in used if may_alias(target, other) and (own.writes or usage.writes)}
                if own.atomic_bytes and theirs == {own}:
                    self.disturbed.add(access)
                elif theirs:
                    return (
                        f"{start.child} may use {target.name} while line {access.location.line} does,"
                        " and which elements a child grid uses is not followed"
                    )
        return None

    def _not_before(self, start: DeviceLaunch) -> set[ins.Instruction]:
        """All that some thread may execute without happening before the launch."""
        everything = set(self._next)
        if self._launch.grid != (1, 1, 1):
            return everything
        if self._launch.block == (1, 1, 1):
            return _reached([start], self._next.__getitem__)
        phase = _reached([start], self._back_to_barriers)
        ends = [each for each in everything if type(each) is ins.Exit]
        return _reached(phase, self._next.__getitem__) | _reached(ends, self._back_to_barriers)

    def _back_to_barriers(self, instruction: ins.Instruction) -> list[ins.Instruction]:
        return [] if type(instruction) is ins.Barrier and not instruction.unaligned else self._previous[instruction]


def _reached(
    starts: Iterable[ins.Instruction], steps: Callable[[ins.Instruction], list[ins.Instruction]]
) -> set[ins.Instruction]:
    pending = list(starts)
    found = set(pending)
    while pending:
        new = set(steps(pending.pop())) - found
        found |= new
        pending += new
    return found
