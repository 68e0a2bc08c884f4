"""The kernel, and each loop's round, as an acyclic graph in which an inner loop is one node.

Evaluation walks these graphs in order, so it meets each block once and each loop as a whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from raceproof.ir import instructions as ins
from raceproof.ir.flow import Flow, Loop, immediate_dominators, reverse_postorder
from raceproof.ir.values import Register


@dataclass(eq=False)
class Region:
    loop: Loop | None
    nodes: list[ins.Block] = field(default_factory=list)  # in program order; an inner loop is named by its header
    inner: dict[ins.Block, "Region"] = field(default_factory=dict)
    successors: dict[ins.Block, list[ins.Block | None]] = field(default_factory=dict)  # None: out, or round again
    same_guard: dict[ins.Block, ins.Block] = field(default_factory=dict)  # an earlier node that runs just as often
    rejoins: dict[ins.Block | None, ins.Block | None] = field(default_factory=dict)  # where the paths from a node meet
    live_out: list[Register] = field(default_factory=list)
    size: int = 0


def regions(flow: Flow) -> Region:
    """The outermost region, which holds the others."""
    by_loop: dict[Loop | None, Region] = {loop: Region(loop) for loop in [None, *flow.loops]}
    home = {each.result: block for block in flow.order for each in block.instructions if each.result}
    for block in flow.order:
        loop = flow.innermost.get(block)
        by_loop[loop].nodes.append(block)
        if loop and loop.header is block:
            by_loop[loop.parent].nodes.append(block)
            by_loop[loop.parent].inner[block] = by_loop[loop]
        for around in flow.loops_around(block):
            by_loop[around].size += len(block.instructions)
        for value in (value for instruction in block.instructions for value in instruction.operands()):
            if isinstance(value, Register) and value in home:
                for around in flow.loops_around(home[value]):
                    if block not in around.blocks and value not in by_loop[around].live_out:
                        by_loop[around].live_out.append(value)
    for region in by_loop.values():
        _connect(region, flow)
    return by_loop[None]


def _connect(region: Region, flow: Flow) -> None:
    members = set(region.nodes[1:])
    predecessors: dict[ins.Block | None, list[ins.Block]] = {node: [] for node in [None, *region.nodes]}
    for node in region.nodes:
        loop = region.inner[node].loop if node in region.inner else None
        blocks = sorted(loop.blocks, key=flow.rank.__getitem__) if loop else [node]
        targets = [target for block in blocks for target in block.successors if not loop or target not in loop.blocks]
        region.successors[node] = list(dict.fromkeys(target if target in members else None for target in targets)) or [
            None
        ]
        for successor in region.successors[node]:
            predecessors[successor].append(node)

    def backwards(node: ins.Block | None) -> Sequence[ins.Block | None]:
        return predecessors[node]

    before = immediate_dominators(region.nodes, predecessors.__getitem__)
    after = immediate_dominators(
        reverse_postorder(None, backwards), lambda node: region.successors[node] if node else []
    )
    region.rejoins = after
    region.same_guard = {node: before[node] for node in members if after[before[node]] is node}
