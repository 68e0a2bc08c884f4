"""Reads through a choice of local addresses."""

from dataclasses import replace
from typing import cast

from raceproof.frontend.passes.cleanup import PURE
from raceproof.frontend.passes.graph import Graph, phis, redirect
from raceproof.frontend.passes.operands import operands, substitute
from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.values import Address, Register, Value


def sink_address_choices(builder: Builder, graph: Graph) -> bool:
    """`c ? a : b` and `std::min` choose an address and then read it, which would keep `a` and `b` in memory.

    The read moves to the end of each arm. It happens exactly when it did, since nothing else lies between.
    """
    changed, choices = False, set[Register]()
    for block in graph.order:
        merged = {phi.result: dict(phi.incoming) for phi in phis(block) if phi.result}
        for register, incoming in merged.items():
            if any(value in choices or _is_local(value) for value in incoming.values()):
                choices.add(register)
        if choices.isdisjoint(merged) or graph.is_loop_header(block):
            continue
        sources = graph.predecessors[block]
        defined = {each.result for each in block.instructions[len(merged) :]}
        for position, read in enumerate(block.instructions):
            if type(read) in PURE or type(read) is ins.Bind:
                continue
            address = read.address if type(read) is ins.Load else read.source if type(read) is ins.Copy else None
            if address in merged and address in choices and defined.isdisjoint(operands(read)):
                copies = []
                for source in sources:
                    copy = replace(read, result=Register("", read.result.type) if read.result else None)
                    substitute(copy, {register: incoming[source] for register, incoming in merged.items()})
                    if copy.result:
                        builder.definitions[copy.result] = copy
                    copies.append((_on_edge(source, block, copy), copy.result))
                del block.instructions[position]
                if read.result:
                    phi = ins.Phi(
                        cast(list[tuple[ins.Block, Value]], copies), location=read.location, result=read.result
                    )
                    builder.definitions[read.result] = phi
                    block.instructions.insert(0, phi)
                changed = True
            break
    return changed


def _is_local(value: Value) -> bool:
    return type(value) is Address and value.allocation.space == "local"


def _on_edge(source: ins.Block, target: ins.Block, instruction: ins.Instruction) -> ins.Block:
    """Puts the instruction in a new block between the two, and returns that block."""
    middle = ins.Block("", [instruction, ins.Jump(target, location=instruction.location)])
    redirect(source, target, middle)
    for phi in phis(target):
        phi.incoming = [(middle if block is source else block, value) for block, value in phi.incoming]
    return middle
