"""Where several threads hold copies of one element, keeps only the accesses that matter.

    x = tl.load(p + tl.arange(0, 16))        # 128 threads: eight of them read each element
    tl.store(p + tl.arange(0, 16), x + 1)    # only the thread with (tid & 112) == 0 writes it

The other seven reads would race with the store, but their values go nowhere. For each value, this finds the bits of the
thread's number that are 0 in every thread where it reaches a store, an atomic, an address or a branch. A load is then
confined to those threads, but only by bits that its address and mask do not depend on, so each byte is still read.

A reduction over such a tile has each group of copies write its result to one place in shared memory. Where the place,
the value and the mask all ignore some bits of the thread's number, they write the same bytes, so one does for all.
Their values could differ only through a race on one of the loads, and those stay.
"""

from collections import defaultdict
from functools import reduce
from itertools import groupby
from operator import or_

from raceproof.frontend.triton.layouts import ThreadBits
from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.flow import Graph
from raceproof.ir.kernel import Kernel
from raceproof.ir.operands import substitute
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.rewriting import rename_predecessor
from raceproof.ir.values import I32, Constant, Register, Value

_LANE_BITS = 31
_COMPUTATIONS = (ins.Binary, ins.Compare, ins.Cast, ins.Select, ins.Phi, ins.Offset, ins.Compute)


def drop_idle_copies(builder: Builder, kernel: Kernel, bits: ThreadBits) -> None:
    pointers, graph = PointsTo(kernel), Graph(kernel.blocks[0])
    # Arguments may be given one tensor, so a read of memory that the kernel seems not to write counts too.
    loads = [
        (block, each)
        for block in graph.order
        for each in block.instructions
        if isinstance(each, ins.Load) and not each.atomicity
        if all(target.space == "global" for target in pointers.targets(each.address))
    ]
    every_bit = (1 << (kernel.most_threads - 1).bit_length()) - 1
    uses = _ThreadBitUses(builder, graph, bits, every_bit)
    confined: dict[ins.Instruction, int] = {}
    for block, load in loads:
        deciding = (uses.varies_with[each] for each in (load.address, *uses.conditions(block)))
        if load.result and (idle := uses.zero_where_needed.get(load.result, 0) & ~reduce(or_, deciding)):
            confined[load] = idle
    for block, store in ((b, each) for b in graph.order for each in b.instructions if isinstance(each, ins.Store)):
        deciding = (uses.varies_with[each] for each in (*store.operands(), *uses.conditions(block)))
        is_shared = all(target.space == "shared" for target in pointers.targets(store.address))
        if is_shared and (idle := every_bit & ~reduce(or_, deciding, _LANE_BITS)):
            confined[store] = idle
    replacements: dict[Register, Value] = {}
    for block in graph.order:
        if any(each in confined for each in block.instructions):
            replacements |= _confine(builder, block, confined)
    joined = set(replacements.values())
    kernel.blocks = Graph(kernel.blocks[0]).order  # later passes must see the new blocks too
    for block in kernel.blocks if replacements else ():
        for instruction in block.instructions:
            if instruction.result not in joined:
                substitute(instruction, replacements)


class _ThreadBitUses:
    def __init__(self, builder: Builder, graph: Graph, bits: ThreadBits, every_bit: int) -> None:
        self._builder, self._graph, self._bits, self._every_bit = builder, graph, bits, every_bit
        self.varies_with: dict[Value, int] = defaultdict(int)
        self.zero_where_needed: dict[Value, int] = {}
        while self._spread_variation():
            pass
        for block in graph.order:
            for instruction in block.instructions:
                self._add_demands(block, instruction)

    def conditions(self, block: ins.Block) -> list[Value]:
        """Those of the branches that choose whether the block runs, and perhaps of others before it."""
        lasts = [source.instructions[-1] for source in self._graph.predecessors[block]]
        above = self._graph.dominator[block]
        own = [last.condition for last in lasts if isinstance(last, ins.Branch)] if len(lasts) == 1 else []
        return own + (self.conditions(above) if own and above is not block else [])

    def _spread_variation(self) -> bool:
        before = sum(self.varies_with.values())
        for block in self._graph.order:
            for each in block.instructions:
                if each.result is None:
                    continue
                operands = each.operands()
                if isinstance(each, ins.Phi):
                    operands += [condition for source, _ in each.incoming for condition in self.conditions(source)]
                used = self._bits.used_by(each.result)
                if used is None:
                    is_function = isinstance(each, (*_COMPUTATIONS, ins.Load)) or _is_uniform(each)
                    own = 0 if is_function else _LANE_BITS if _is_shuffle(each) else self._every_bit
                    used = reduce(or_, (self.varies_with[v] for v in operands), own)
                self.varies_with[each.result] |= used
        return sum(self.varies_with.values()) != before

    def _zero_if(self, condition: Value) -> int:
        match self._builder.definition(condition):
            case ins.Binary("and", left, right):
                return self._zero_if(left) | self._zero_if(right)
            case ins.Compare("eq", value, Constant(_, 0)):
                return self._bits.zero_if_zero(value)
        return 0

    def _add_demands(self, block: ins.Block, instruction: ins.Instruction) -> None:
        if isinstance(instruction, (*_COMPUTATIONS, ins.Bind)) or _mixes_lanes(instruction):
            return
        zeros = self._zero_if(instruction.condition) if isinstance(instruction, ins.Branch) else 0
        match [source.instructions[-1] for source in self._graph.predecessors[block]]:
            case [ins.Branch(condition, if_true)] if if_true is block:
                zeros |= self._zero_if(condition)
        pending = [(operand, zeros) for operand in instruction.operands()]
        while pending:
            value, zeros = pending.pop()
            known = self.zero_where_needed.get(value, -1)
            if type(value) is Register and known & zeros != known:
                zeros = self.zero_where_needed[value] = known & zeros
                source = self._builder.definition(value)
                if source and _mixes_lanes(source):
                    pending += [(operand, zeros & ~self._lanes_crossed(source, zeros)) for operand in source.operands()]
                elif isinstance(source, ins.Select):
                    pending += [(source.condition, zeros), (source.if_false, zeros)]
                    pending.append((source.if_true, zeros | self._zero_if(source.condition)))
                elif isinstance(source, _COMPUTATIONS):
                    pending += [(operand, zeros) for operand in source.operands()]

    def _lanes_crossed(self, operation: ins.Instruction, zeros: int) -> int:
        """The bits that may be 1 in a lane from which those with these `zeros` read."""
        match operation:
            case ins.WarpOperation("shuffle_xor", _, [_, Constant(_, distance), _]):
                return distance
            case ins.WarpOperation("shuffle_up"):  # a scan reads only lower lanes
                return (1 << (_LANE_BITS & ~zeros).bit_length()) - 1
            case ins.WarpOperation("shuffle_idx", _, [_, lane, Constant(_, 31)]):
                return self._possible_ones(lane) & _LANE_BITS
        return _LANE_BITS

    def _possible_ones(self, value: Value) -> int:
        match value if isinstance(value, Constant) else self._builder.definition(value):
            case Constant(_, bits):
                return bits
            case ins.Binary("and", left, right):
                return self._possible_ones(left) & self._possible_ones(right)
            case ins.Binary("or" | "xor", left, right):
                return self._possible_ones(left) | self._possible_ones(right)
        known = self._bits.of(value)
        return -1 if known is None else sum(1 << n for n, bit in enumerate(known) if bit)


def _is_uniform(instruction: ins.Instruction) -> bool:
    return isinstance(instruction, ins.Geometry) and instruction.variable not in ("threadIdx", "linear")


def _is_shuffle(instruction: ins.Instruction) -> bool:
    return isinstance(instruction, ins.WarpOperation) and _mixes_lanes(instruction)


def _mixes_lanes(instruction: ins.Instruction) -> bool:
    """Whether it only computes, but perhaps from other lanes' operands, as a tensor core does."""
    if isinstance(instruction, ins.Arbitrary):
        return True
    return isinstance(instruction, ins.WarpOperation) and instruction.op not in ("sync", "activemask")


def _confine(builder: Builder, block: ins.Block, confined: dict[ins.Instruction, int]) -> dict[Register, Value]:
    """Puts each run of such accesses under a branch. Gives the values that stand for their results."""
    instructions, successors, replacements = block.instructions, block.successors, dict[Register, Value]()
    builder.block, block.instructions = block, []
    for idle, group in groupby(instructions, confined.get):
        run = list(group)
        if idle is None:
            builder.block.instructions += run
            continue
        builder.location = run[0].location
        copy = builder.binary("and", builder.value(I32, ins.Geometry, "threadIdx", 0), idle)
        reading, skipping = builder.branch(builder.compare("eq", copy, 0))
        reading.instructions += run
        results = [each.result for each in run if each.result]
        joined = builder.join([(reading, list(results)), (skipping, [Constant(each.type, 0) for each in results])])
        replacements.update(zip(results, joined, strict=True))
    for successor in successors:
        rename_predecessor(successor, block, builder.block)
    return replacements
