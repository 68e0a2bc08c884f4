"""Edits to a kernel's instructions and edges that keep its phis in step, and edited copies of a whole kernel."""

from collections.abc import Mapping
from dataclasses import replace

from raceproof.ir import instructions as ins
from raceproof.ir.flow import Graph
from raceproof.ir.folding import TRUE
from raceproof.ir.kernel import Kernel
from raceproof.ir.values import Value


def pruned_graph(entry: ins.Block) -> Graph:
    """The graph after edges have been cut. Each phi loses its values for the edges that are gone."""
    graph = Graph(entry)
    for block, sources in graph.predecessors.items():
        for phi in block.phis():
            if len(phi.incoming) != len(sources):
                phi.incoming = [pair for pair in phi.incoming if pair[0] in sources]
    return graph


def _with_blocks(instruction: ins.Instruction, new: Mapping[ins.Block, ins.Block]) -> ins.Instruction:
    """A copy that names the new blocks in place of the old, or the instruction itself if it names no block."""
    if isinstance(instruction, ins.Phi):
        return replace(instruction, incoming=[(new.get(block, block), value) for block, value in instruction.incoming])
    if isinstance(instruction, ins.Jump):
        return replace(instruction, target=new.get(instruction.target, instruction.target))
    if isinstance(instruction, ins.Branch):
        if_true, if_false = (new.get(block, block) for block in (instruction.if_true, instruction.if_false))
        return replace(instruction, if_true=if_true, if_false=if_false)
    return instruction


def as_value(instruction: ins.Instruction, value: Value) -> ins.Select:
    """Takes the instruction's place, and gives its result that value. Folding later puts the value in for each use."""
    return ins.Select(TRUE, value, value, location=instruction.location, result=instruction.result)


def _redirect(source: ins.Block, old: ins.Block, new: ins.Block) -> None:
    source.instructions[-1] = _with_blocks(source.instructions[-1], {old: new})


def rename_predecessor(block: ins.Block, old: ins.Block, new: ins.Block) -> None:
    """Tells the block's phis that the edge which came from `old` now comes from `new`."""
    for phi in block.phis():
        phi.incoming = [(new if source is old else source, value) for source, value in phi.incoming]


def bypass(graph: Graph, source: ins.Block, middle: ins.Block, target: ins.Block) -> None:
    """Leads the edge from `source` to `middle` straight to `target`, a successor of `middle`."""
    _redirect(source, middle, target)
    for phi in target.phis():
        phi.incoming.append((source, dict(phi.incoming)[middle]))
    for phi in middle.phis():
        phi.incoming = [pair for pair in phi.incoming if pair[0] is not source]
    graph.predecessors[middle].remove(source)
    graph.predecessors[target].append(source)


def insert_on_edge(source: ins.Block, target: ins.Block, instruction: ins.Instruction) -> ins.Block:
    """Puts the instruction in a new block between the two, and returns that block."""
    middle = ins.Block("", [instruction, ins.Jump(target, location=instruction.location)])
    _redirect(source, target, middle)
    rename_predecessor(target, source, middle)
    return middle


def rewritten(kernel: Kernel, changes: Mapping[ins.Instruction, ins.Instruction | None]) -> Kernel:
    """A copy of the kernel with some instructions replaced, or dropped where `changes` gives None.

    Instructions that name no block and do not change are shared with the original.
    """
    blocks = {block: ins.Block(block.name) for block in kernel.blocks}
    for block, new in blocks.items():
        kept = (changes.get(instruction, instruction) for instruction in block.instructions)
        new.instructions = [_with_blocks(instruction, blocks) for instruction in kept if instruction]
    return replace(kernel, blocks=list(blocks.values()))
