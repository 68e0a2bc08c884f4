"""Finds the code that each branch controls: the blocks from the branch to the point where its sides meet again.

`taint` uses it to follow control dependence, and the skeleton to replace a branch on data by both of its sides.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from raceproof.ir import instructions as ins
from raceproof.ir.flow import Flow, immediate_dominators, reverse_postorder
from raceproof.ir.kernel import Kernel
from raceproof.ir.values import Value


@dataclass(eq=False)
class ControlRegion:
    head: ins.Block
    branch: ins.Branch
    end: ins.Block | None  # None: the sides meet only at the kernel's end
    blocks: set[ins.Block]  # those between the branch and `end`
    joins: set[ins.Block]  # those that are entered along different edges, depending on the branch

    @property
    def is_loop(self) -> bool:
        """Whether the branch decides how often it runs itself."""
        return self.head in self.blocks

    def values_into(self, phi: ins.Phi) -> set[Value]:
        return {value for source, value in phi.incoming if source is self.head or source in self.blocks}


def find_regions(kernel: Kernel, matters: Callable[[ins.Instruction], bool]) -> dict[ins.Block, ControlRegion]:
    """The region of each block that ends in a branch.

    A side that only aborts the launch, as a failed `assert` does, is ignored. Otherwise every assertion would control
    all the code after it. It is not ignored if something in it `matters`.
    """
    flow = Flow(kernel)
    aborting: set[ins.Block] = set()
    for block in reversed(flow.order):
        ends = isinstance(block.instructions[-1], ins.Exit)
        if not ends and aborting.issuperset(block.successors) and not any(map(matters, block.instructions)):
            aborting.add(block)
    successors = {block: [after for after in block.successors if after not in aborting] for block in flow.order}
    last = [block for block in flow.order if not successors[block]]

    def backwards(block: ins.Block | None) -> Sequence[ins.Block | None]:
        return flow.predecessors[block] if block else last

    meeting = immediate_dominators(
        reverse_postorder(None, backwards), lambda block: (successors[block] if block else []) or [None]
    )
    regions = {}
    for head in flow.order:
        branch = head.instructions[-1]
        if isinstance(branch, ins.Branch):
            end = successors[head][0] if len(successors[head]) == 1 else meeting.get(head)
            inside: set[ins.Block] = set()
            pending = list(successors[head])
            while pending:
                block = pending.pop()
                if block is not end and block not in inside:
                    inside.add(block)
                    pending += successors[block]
            region = regions[head] = ControlRegion(head, branch, end, inside, {end} if end else set())
            region.joins |= inside if region.is_loop else _joins(region, flow)
    return regions


def _joins(region: ControlRegion, flow: Flow) -> set[ins.Block]:
    """The blocks that can be entered from both sides of the branch, so that their phis depend on it.

    Each block is labelled with the side, or the latest join, that it comes from. Two labels that arrive make a join.
    """
    if any(flow.rank[block] < flow.rank[region.head] for block in region.blocks):
        return region.blocks  # a side goes round an outer loop, so no single pass can label it
    label: dict[ins.Block, ins.Block | tuple[ins.Block]] = {}
    joins = set()
    for block in sorted(region.blocks, key=flow.rank.__getitem__):
        arriving = {label[source] for source in flow.predecessors[block] if source in label}
        if block in region.head.successors:
            arriving.add((block,))
        if len(arriving) == 1:
            label[block] = arriving.pop()
        else:
            label[block] = block
            joins.add(block)
    return joins
