"""Copies of a kernel with some of its barriers taken out, or put behind a switch. The original is never changed."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.rewriting import rewritten
from raceproof.ir.values import BOOL, Register


def is_plain_barrier(instruction: ins.Instruction) -> bool:
    """Whether it does nothing but order threads."""
    if isinstance(instruction, ins.WarpOperation):
        return instruction.op == "sync"
    return isinstance(instruction, ins.Barrier) and instruction.reduction is None


def without(kernel: Kernel, dropped: Collection[ins.Instruction]) -> Kernel:
    return rewritten(kernel, dict.fromkeys(dropped))


def switched(kernel: Kernel, switches: Mapping[ins.Instruction, str]) -> Kernel:
    """Each of these instructions runs only if a new boolean argument, with the name given for it, is true."""
    registers = {name: Register(name, BOOL) for name in switches.values()}
    last, blocks = {}, []
    for block in rewritten(kernel, {}).blocks:
        instructions, block.instructions = block.instructions, []
        blocks.append(block)
        for instruction in instructions:
            if instruction in switches:
                location, switch = instruction.location, registers[switches[instruction]]
                rest = ins.Block(f"rest.{len(blocks)}")
                taken = ins.Block(f"taken.{len(blocks)}", [instruction, ins.Jump(rest, location=location)])
                blocks[-1].instructions.append(ins.Branch(switch, taken, rest, location=location))
                blocks += [taken, rest]
            else:
                blocks[-1].instructions.append(instruction)
        last[block] = blocks[-1]
    for phi in (each for block in blocks for each in block.instructions if isinstance(each, ins.Phi)):
        phi.incoming = [(last[source], value) for source, value in phi.incoming]
    parameters = [*kernel.parameters, *(Parameter(*each) for each in registers.items())]
    return replace(kernel, parameters=parameters, blocks=blocks)
