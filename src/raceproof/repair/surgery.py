"""Copies of a kernel with some of its barriers taken out, or put behind a switch."""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.values import BOOL, Register


def is_plain_barrier(instruction: ins.Instruction) -> bool:
    """Whether it does nothing but order threads."""
    if isinstance(instruction, ins.WarpOperation):
        return instruction.op == "sync"
    return isinstance(instruction, ins.Barrier) and instruction.reduction is None


def without(kernel: Kernel, dropped: Collection[ins.Instruction]) -> Kernel:
    return _rebuild(kernel, dropped, {})


def switched(kernel: Kernel, switches: Mapping[ins.Instruction, str]) -> Kernel:
    """Each of these instructions runs only if a new boolean argument, with the name given for it, is true."""
    registers = {name: Register(name, BOOL) for name in switches.values()}
    rebuilt = _rebuild(kernel, (), {instruction: registers[name] for instruction, name in switches.items()})
    return replace(rebuilt, parameters=[*kernel.parameters, *(Parameter(*each) for each in registers.items())])


def _rebuild(
    kernel: Kernel, dropped: Collection[ins.Instruction], switches: Mapping[ins.Instruction, Register]
) -> Kernel:
    """Instructions that name no block are shared with the original."""
    first = {block: ins.Block(block.name) for block in kernel.blocks}
    last, blocks = {}, []
    for block in kernel.blocks:
        blocks.append(first[block])
        for instruction in block.instructions:
            location = instruction.location
            if instruction in switches:
                rest = ins.Block(f"rest.{len(blocks)}")
                taken = ins.Block(f"taken.{len(blocks)}", [instruction, ins.Jump(rest, location=location)])
                blocks[-1].instructions.append(ins.Branch(switches[instruction], taken, rest, location=location))
                blocks += [taken, rest]
            elif isinstance(instruction, ins.Phi | ins.Jump | ins.Branch):
                clone: Any = copy(instruction)
                vars(clone).update({name: first[to] for name, to in vars(clone).items() if isinstance(to, ins.Block)})
                blocks[-1].instructions.append(clone)
            elif instruction not in dropped:
                blocks[-1].instructions.append(instruction)
        last[block] = blocks[-1]
    for phi in (each for block in blocks for each in block.instructions if isinstance(each, ins.Phi)):
        phi.incoming = [(last[source], value) for source, value in phi.incoming]
    return replace(kernel, blocks=blocks)
