"""Finds the inputs that decide which accesses and barriers a kernel executes. A proof by one run needs them fixed.

    if (in[i] > 0) out[i] = 1;        // `in` may stay open: both sides of the branch can be checked
    out[in[i]] = 1;                   // `in` must be fixed

An input is required if it reaches the address of an access that can race, or a branch that controls such an access or
any synchronisation. A branch on data is excused if the skeleton can run both of its sides instead, which it can unless
the branch bounds a loop or controls synchronisation. A branch on integer arguments alone is never excused, since they
are part of the launch and counting both sides would only add false conflicts.
"""

from collections.abc import Hashable, Iterator
from typing import Literal, NamedTuple

from raceproof.core.expression import Number
from raceproof.dynamic.amplify.result import Chain
from raceproof.dynamic.control_regions import ControlRegion
from raceproof.dynamic.taint import TIMING, Input, Inputs, Taint
from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import (
    AllocateTensorMemory,
    AsyncOperation,
    AsyncStore,
    BulkCopy,
    RegisterConflict,
    TensorCoreCommit,
)
from raceproof.ir.clusters import Elect
from raceproof.ir.footprints import TensorBox

TENSOR_SIZES = Input("arbitrary", "a mapped tensor's size")


class Demand(NamedTuple):
    """A place that needs the inputs which reach `nodes` to be fixed."""

    reaches: Literal["address", "branch"]
    instruction: ins.Instruction
    nodes: tuple[Hashable, ...]
    inputs: Inputs


class Invariance:
    def __init__(self, taint: Taint) -> None:
        self.taint = taint
        blocks = taint.kernel.blocks
        mattering = {block for block in blocks if any(map(taint.contention.matters, block.instructions))}
        self._synchronising = {block for block in blocks if any(map(taint.contention.must_meet, block.instructions))}
        # The branches that control an access that can race, or synchronisation.
        self.guards = {head: region for head, region in taint.regions.items() if region.blocks & mattering}
        self.demands = [demand for demand in self._demands() if demand.inputs]
        self.required: Inputs = frozenset().union(*(demand.inputs for demand in self.demands))

    def _demands(self) -> Iterator[Demand]:
        taint = self.taint
        for instruction in taint.block_of:
            nodes: list[Hashable] = [
                operand
                for touch in instruction.effects().memory
                if taint.contention.can_race(touch)
                or (touch.writes and instruction.effects().synchronises)
                or isinstance(instruction, AsyncOperation)
                for operand in touch.operands
            ]
            if instruction in taint.followed_barriers or isinstance(instruction, BulkCopy | AsyncStore):
                nodes += instruction.effects().partners
                nodes += [instruction.multicast] if isinstance(instruction, BulkCopy) and instruction.multicast else []
            if _pairs_up_by_timing(instruction) and instruction not in taint.followed_barriers:
                yield Demand("branch", instruction, (TIMING,), frozenset([TIMING]))
            elif _has_open_tensor(instruction):
                yield Demand("address", instruction, (TENSOR_SIZES,), frozenset([TENSOR_SIZES]))
            elif isinstance(instruction, RegisterConflict):
                yield Demand("branch", instruction, (instruction.happens,), taint.of(instruction.happens))
            elif nodes:
                yield Demand("address", instruction, tuple(nodes), taint.of(*nodes))
            elif isinstance(instruction, ins.WarpOperation) and taint.contention.must_meet(instruction):
                yield Demand("branch", instruction, (instruction.mask,), taint.of(instruction.mask))
            elif isinstance(instruction, ins.NamedBarrier):
                yield Demand("branch", instruction, (instruction.number,), taint.of(instruction.number))
        for region in self.guards.values():
            inputs = taint.of(region.branch)
            if not self._has_two_countable_sides(region) or all(each.kind == "integer" for each in inputs):
                yield Demand("branch", region.branch, (region.branch,), inputs)

    def _has_two_countable_sides(self, region: ControlRegion) -> bool:
        return not region.is_loop and region.blocks.isdisjoint(self._synchronising)

    def chain(self, source: Input) -> Chain:
        """The shortest way from a required input to an address, or else to a branch."""
        demands = [demand for demand in self.demands if source in demand.inputs]
        demand = min(demands, key=lambda each: each.reaches != "address")
        places = [*self.taint.path(source, demand.nodes), demand.instruction.location]
        steps = [
            place
            for place, following in zip(places, [*places[1:], None], strict=True)
            if following is None or place[:2] != following[:2]
        ]
        return Chain(source.name, demand.reaches, tuple(steps))


def _pairs_up_by_timing(instruction: ins.Instruction) -> bool:
    """Whether the schedule may decide which threads this orders."""
    match instruction:
        case ins.NamedBarrier():
            return instruction.count is not None or not instruction.waits
        case ins.WarpOperation("sync", None) | ins.PhaseBarrier() | Elect():
            return True
        case TensorCoreCommit() | AllocateTensorMemory():
            return True
    return False


def _has_open_tensor(instruction: ins.Instruction) -> bool:
    boxes = [each.shape for each in instruction.footprints()] if isinstance(instruction, AsyncOperation) else []
    layouts = (each.layout for each in boxes if isinstance(each, TensorBox))
    return not all(isinstance(number, Number) for each in layouts for number in (*each.sizes, *each.strides))
