"""Builds a kernel's skeleton: a copy without its data, so that one run of it stands for all data.

The fixed inputs are "kept", and values that depend only on them are computed as before. All other values are dropped,
but their accesses are still checked. A branch on dropped values becomes both of its sides, one after the other.
That does for any such branch what Figure 6 of the Test Amplification paper does by hand:

    if (a[i] > a[j]) { t = a[i]; a[i] = a[j]; a[j] = t; }        read a[i], a[j]; probe a[i], a[j] for writing

So the skeleton makes every access that can race in the kernel, under the same barriers. It has no fences and its
atomics are relaxed, since the order that they give may hold in one schedule only.
"""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from raceproof.core.errors import UndecidedError
from raceproof.dynamic.amplify.invariance import Invariance
from raceproof.dynamic.control_regions import ControlRegion
from raceproof.dynamic.emulator import Probe
from raceproof.dynamic.rounding import tolerances
from raceproof.dynamic.taint import Inputs
from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AsyncOperation, AsyncStore, ProxyFence, RegisterConflict, WarpgroupProduct
from raceproof.ir.clusters import ClusterBarrier
from raceproof.ir.effects import OnBarrier
from raceproof.ir.flow import reverse_postorder
from raceproof.ir.folding import FALSE
from raceproof.ir.footprints import Shape
from raceproof.ir.values import BOOL, I8, Allocation, Constant, Register, Value

# `a || b || c` shares its body between the sides of several branches, so counting both sides repeats code.
MAX_GROWTH = 20_000


@dataclass(eq=False)
class _CodeCopy:
    """One copy of the code up to `end`: the whole kernel, or one side of a branch on data."""

    end: ins.Block | None
    parent: "_CodeCopy | None" = None
    after: ins.Block | None = None  # where a side goes on
    registers: dict[Register, Register] = field(default_factory=dict)

    def value(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self.value, value))
        if type(value) in (*get_args(Shape), OnBarrier):
            return value._make(map(self.value, value))
        if not isinstance(value, Register):
            return value
        return self.registers.get(value) or (self.parent.value(value) if self.parent else value)


class Skeleton:
    def __init__(self, invariance: Invariance, kept: Inputs) -> None:
        """`kept` must hold every required input."""
        self._invariance, self._taint, self._kept = invariance, invariance.taint, kept
        self.original: dict[ins.Instruction, ins.Instruction] = {}
        self.valueless: set[ins.Instruction] = set()  # writes that do not store the kernel's value
        self.untracked: set[Allocation] = set()  # where a run of the skeleton may miss an uninitialised read
        self.both_sides: dict[ControlRegion, None] = {}
        self._budget = len(self._taint.block_of) + MAX_GROWTH
        kernel = self._taint.kernel
        entry = self._emit(kernel.blocks[0], _CodeCopy(None), None)
        self.kernel = replace(kernel, blocks=reverse_postorder(entry, lambda block: block.successors))
        for index, block in enumerate(self.kernel.blocks):
            block.name += f".{index}"
        # What can be fused is decided in the kernel, where no sum has been dropped.
        allowed = tolerances(kernel, self.original.values())
        self.tolerances = {clone: allowed[each] for clone, each in self.original.items() if each in allowed}

    def _is_kept(self, *values: Value | ins.Instruction) -> bool:
        return self._taint.of(*values) <= self._kept

    def _dropped_branch(self, block: ins.Block) -> ControlRegion | None:
        region = self._taint.regions.get(block)
        return region if region and not self._is_kept(region.branch) else None

    def _emit(self, start: ins.Block, scope: _CodeCopy, head: ins.Block | None) -> ins.Block:
        """Copies the code from `start` to the scope's end. If it is one side of a branch, `head` holds that branch."""

        def onward(block: ins.Block) -> list[ins.Block]:
            region = self._dropped_branch(block)
            following = [region.end] if region else [*block.successors]
            return [after for after in following if after and after is not scope.end]

        order = reverse_postorder(start, onward)
        copies = {block: ins.Block(block.name) for block in order}
        for block in order:
            self._budget -= len(block.instructions)
            scope.registers.update(
                (each.result, Register(each.result.name + f".{self._budget}", each.result.type))
                for each in block.instructions
                if each.result
            )
        if self._budget < 0:
            raise UndecidedError("too many nested branches depend on data", start.instructions[-1].location)
        edges: dict[ins.Block, list[tuple[ins.Block, ins.Block]]] = {block: [] for block in order}
        first = copies[start]
        if head:
            first = ins.Block("side", [ins.Jump(first, location=start.instructions[-1].location)])
            edges[start].append((head, first))
        for block in order:
            for instruction in block.instructions[:-1]:
                if not isinstance(instruction, ins.Phi):
                    copies[block].instructions += self._translate(instruction, scope)
            tail = self._finish(block, scope, copies)
            for after in onward(block):
                edges[after].append((block, tail))
        for block in order:
            copies[block].instructions[:0] = [
                self._phi(phi, edges[block], scope)
                for phi in block.instructions
                if isinstance(phi, ins.Phi) and phi.result and self._is_kept(phi.result)
            ]
        return first

    def _phi(self, phi: ins.Phi, edges: list[tuple[ins.Block, ins.Block]], scope: _CodeCopy) -> ins.Phi:
        incoming = []
        for source, tail in edges:
            region = self._dropped_branch(source)
            if region and region.end and phi in region.end.instructions:
                (value,) = region.values_into(phi)  # a phi that is kept takes one value from the whole region
            else:
                value = dict(phi.incoming)[source]
            incoming.append((tail, scope.value(value)))
        return ins.Phi(incoming, location=phi.location, result=scope.value(phi.result))

    def _finish(self, block: ins.Block, scope: _CodeCopy, copies: dict[ins.Block, ins.Block]) -> ins.Block:
        """Ends the copy of `block`, and returns the block from which control leaves it."""
        last, tail = block.instructions[-1], copies[block]
        location = last.location

        def target(after: ins.Block | None) -> ins.Block:
            if after in copies:
                return copies[after]
            leave = ins.Jump(scope.after, location=location) if scope.after else ins.Exit(location=location)
            return ins.Block("end", [leave])

        if region := self._dropped_branch(block):
            if block in self._invariance.guards:
                self.both_sides[region] = None
                for side in block.successors:
                    if side in region.blocks:
                        after = ins.Block("after")
                        entry = self._emit(side, _CodeCopy(region.end, scope, after), block)
                        tail.instructions.append(ins.Jump(entry, location=location))
                        tail = after
            else:
                skipped = (each for inner in region.blocks for each in inner.instructions)
                for address in (address for each in skipped for address in each.effects().reads):
                    self.untracked |= self._taint.points_to.targets(address)
            tail.instructions.append(ins.Jump(target(region.end), location=location))
        elif isinstance(last, ins.Branch):
            condition = scope.value(last.condition)
            tail.instructions.append(
                ins.Branch(condition, target(last.if_true), target(last.if_false), location=location)
            )
        elif isinstance(last, ins.Jump):
            tail.instructions.append(ins.Jump(target(last.target), location=location))
        else:
            tail.instructions.append(ins.Jump(scope.after, location=location) if scope.after else copy(last))
        return tail

    def _translate(self, instruction: ins.Instruction, scope: _CodeCopy) -> list[ins.Instruction]:
        speculative = scope.parent is not None  # on a side that the kernel may not take
        made = []
        for stand_in in self._stand_ins(instruction, speculative):
            clone = copy(stand_in)
            vars(clone).update({name: scope.value(held) for name, held in vars(stand_in).items()})
            self.original[clone] = instruction
            if self._loses_value(instruction):
                self.valueless.add(clone)
            made.append(clone)
        return made

    def _loses_value(self, instruction: ins.Instruction) -> bool:
        if isinstance(instruction, ins.Store | ins.Fill):
            return not self._is_kept(*instruction.operands())
        return isinstance(instruction, ins.Copy | ins.TileAccess | AsyncOperation)

    def _stand_ins(self, instruction: ins.Instruction, speculative: bool) -> list[ins.Instruction]:
        match instruction:  # `Invariance` demands all that places these
            case AsyncStore(value=value):
                return [replace(instruction, value=self._or_zero(value))]
            case WarpgroupProduct(left, _, accumulator):
                left = list(map(self._or_zero, left)) if isinstance(left, list) else left
                return [
                    replace(
                        instruction,
                        left=left,
                        accumulator=list(map(self._or_zero, accumulator)),
                        accumulates=FALSE,
                        negated=FALSE,
                    )
                ]
            case (
                AsyncOperation()
                | RegisterConflict()
                | ProxyFence()
                | ClusterBarrier()
                | ins.CommitCopies()
                | ins.WaitCopies()
            ):
                return [instruction]
        if instruction.effects().memory and not isinstance(instruction, ins.Print):
            return self._accesses(instruction, speculative)
        match instruction:
            case ins.Fence() | ins.Print() | ins.OtherThread():
                return []
            case ins.Assume() if speculative:
                return []
            case ins.Barrier(vote=vote) | ins.NamedBarrier(vote=vote) if vote is not None:
                return [replace(instruction, vote=self._or_zero(vote))]
            case ins.WarpOperation() if self._taint.contention.must_meet(instruction):
                return [replace(instruction, arguments=list(map(self._or_zero, instruction.arguments)))]
            case ins.Unmodelled():
                return [ins.Unmodelled(instruction.reason, location=instruction.location)]
        result = [instruction.result] if instruction.result else []
        return [instruction] if self._is_kept(*instruction.operands(), *result) else []

    def _or_zero(self, value: Value) -> Value:
        return value if self._is_kept(value) else Constant(value.type, 0)

    def _accesses(self, access: ins.Instruction, speculative: bool) -> list[ins.Instruction]:
        placed = [touch for touch in access.effects().memory if self._is_kept(*touch.operands)]
        for touch in access.effects().memory:
            if touch not in placed and not touch.writes:
                self.untracked |= self._taint.points_to.targets(touch.address)
        if not placed:
            return []
        location, alignment, always = access.location, placed[0].alignment, Constant(BOOL, 1)
        stand_in = self._access(access, placed[0].address, placed[0].writes, len(placed) == 2)
        atomicity = stand_in.effects().atomicity
        if atomicity and isinstance(stand_in, ins.Load | ins.Store | ins.Update):
            stand_in = replace(stand_in, atomicity=atomicity._replace(order="relaxed"))
        elif speculative and isinstance(access, ins.Store) and not self._is_kept(access.value):
            return [Probe(access.address, access.value.type.size, True, always, False, alignment, location=location)]
        elif speculative and isinstance(access, ins.Load) and access.result and not self._is_kept(access.result):
            size = access.result.type.size
            return [Probe(access.address, size, False, always, access.non_coherent, alignment, location=location)]
        if speculative and placed[0].writes:
            self.untracked |= self._taint.points_to.targets(placed[0].address)
        return [stand_in]

    def _access(self, access: ins.Instruction, address: Value, writes: bool, whole: bool) -> ins.Instruction:
        """The access with zeros for dropped values. A copy loses its source or target if that address is dropped."""
        match access:
            case ins.Store():
                return replace(access, value=self._or_zero(access.value))
            case ins.Update():
                expected = access.expected and self._or_zero(access.expected)
                return replace(access, value=self._or_zero(access.value), expected=expected)
            case ins.TileAccess():
                return replace(access, values=[], fragment=None)
            case ins.Fill():
                return replace(access, byte=self._or_zero(access.byte))
            case ins.Copy() if not whole and not writes:
                # Nobody else sees the target, but the read can race.
                return self._read_alone(access)
            case ins.Copy() if not whole and access.effects().synchronises:
                return replace(access, source=address, source_size=Constant(access.size.type, 0))
            case ins.Copy() if not whole:
                return ins.Fill(address, Constant(I8, 0), access.size, location=access.location)
        return access

    def _read_alone(self, access: ins.Copy) -> ins.Instruction:
        size = access.source_size or access.size
        if not isinstance(size, Constant):
            raise UndecidedError("data decides where a copy of variable size goes", access.location)
        return Probe(access.source, size.bits, False, Constant(BOOL, 1), location=access.location)
