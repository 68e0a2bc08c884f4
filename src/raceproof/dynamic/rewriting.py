"""Copies of a kernel in which some instructions differ."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace

from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel


def rewritten(kernel: Kernel, changes: Mapping[ins.Instruction, ins.Instruction | None]) -> Kernel:
    """None drops an instruction. Those that name no block and do not change are shared with the original."""
    blocks = {block: ins.Block(block.name) for block in kernel.blocks}
    for block, new in blocks.items():
        for instruction in block.instructions:
            changed = changes.get(instruction, instruction)
            if isinstance(changed, ins.Phi):
                changed = replace(changed, incoming=[(blocks[source], value) for source, value in changed.incoming])
            elif isinstance(changed, ins.Jump | ins.Branch):
                changed = copy(changed)
                vars(changed).update({k: blocks[to] for k, to in vars(changed).items() if isinstance(to, ins.Block)})
            if changed:
                new.instructions.append(changed)
    return replace(kernel, blocks=list(blocks.values()))
