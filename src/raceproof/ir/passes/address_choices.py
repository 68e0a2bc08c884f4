"""Turns a read through a choice of local addresses into a choice of values.

    int low = std::min(a, b);        // chooses &a or &b, and then loads
    float *p = buffers[round & 1];   // a local array, read at a computed index

While its address is in use, a variable must stay in memory, where the static engine cannot follow its value. After
these passes every read names one variable, which `promotion` can then put in a register. They are sound because a read
either moves to just before where it was, or is repeated in local memory, which no other thread can see.
"""

from collections import Counter
from dataclasses import replace
from typing import cast

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.flow import Graph
from raceproof.ir.operands import substitute
from raceproof.ir.passes.cleanup import PURE, REMARKS
from raceproof.ir.passes.slices import Layouts, find_tables
from raceproof.ir.rewriting import insert_on_edge
from raceproof.ir.values import I32, Address, Constant, Register, Value

MAX_CHOICES = 32
MAX_TABLE_LENGTH = 4


def sink_address_choices(builder: Builder, graph: Graph) -> bool:
    """Rewrites `*(c ? &a : p)` as `c ? a : *p`, by moving the read to the end of each arm.

    It happens exactly when it did before, since no other effect lies between the arms and the read.
    """
    changed, choices = False, set[Register]()
    for block in graph.order:
        merged = {phi.result: dict(phi.incoming) for phi in block.phis() if phi.result}
        for register, incoming in merged.items():
            if any(value in choices or _is_local(value) for value in incoming.values()):
                choices.add(register)
        if choices.isdisjoint(merged) or graph.latches(block):
            continue
        sources = graph.predecessors[block]
        defined = {each.result for each in block.instructions[len(merged) :]}
        for position, read in enumerate(block.instructions):
            if type(read) in PURE or type(read) in REMARKS:
                continue
            address = read.address if type(read) is ins.Load else read.source if type(read) is ins.Copy else None
            if address in merged and address in choices and defined.isdisjoint(read.operands()):
                copies = []
                for source in sources:
                    copy = replace(read, result=Register("", read.result.type) if read.result else None)
                    substitute(copy, {register: incoming[source] for register, incoming in merged.items()})
                    if copy.result:
                        builder.definitions[copy.result] = copy
                    copies.append((insert_on_edge(source, block, copy), copy.result))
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


def spread_local_reads(builder: Builder, blocks: list[ins.Block]) -> bool:
    """For a pointer that is chosen far from its use, among local variables only: reads them all, and picks a value."""
    changed, numbered = False, dict[Value, int]()
    number_of: dict[Value, Value] = {}  # for each address or phi of addresses, a number that says which it is
    new_phis: dict[ins.Instruction, ins.Phi] = {}
    replacements: dict[Register, Value] = {}
    for block in blocks:
        builder.block, instructions, block.instructions = block, block.instructions, []
        for read in instructions:
            found = _local_choice(builder, read.address) if type(read) is ins.Load else None
            if not found or type(read) is not ins.Load or read.result is None or not _are_readable(found[1], read):
                block.instructions.append(read)
                continue
            choices, addresses = found
            for address in addresses:
                number_of[address] = Constant(I32, numbered.setdefault(address, len(numbered)))
            fresh = {phi: Register("", I32) for phi in choices if phi.result not in number_of}
            number_of.update((cast(Value, phi.result), register) for phi, register in fresh.items())
            for phi, register in fresh.items():
                incoming = [(source, number_of[value]) for source, value in phi.incoming]
                new_phis[phi] = builder.definitions[register] = ins.Phi(
                    incoming, location=phi.location, result=register
                )
            builder.location, changed = read.location, True
            value = builder.value(read.result.type, ins.Load, addresses[0])
            for address in addresses[1:]:
                is_chosen = builder.compare("eq", number_of[read.address], number_of[address])
                value = builder.select(is_chosen, builder.value(read.result.type, ins.Load, address), value)
            replacements[read.result] = value
    for block in blocks if changed else ():
        block.instructions[:0] = [new_phis[phi] for phi in block.phis() if phi in new_phis]
        for instruction in block.instructions:
            substitute(instruction, replacements)
    return changed


def select_from_tables(builder: Builder, blocks: list[ins.Block], uses: Counter[Register], layouts: Layouts) -> bool:
    """Reads a short local array of integers or pointers, such as `buffers[round & 1]`, by choosing among its elements.

    The read itself stays, unused, so that a run still notices an index that is out of range.
    """
    tables, replacements = find_tables(blocks), dict[Register, Value]()
    for block in blocks if tables else ():
        builder.block, instructions, block.instructions = block, block.instructions, []
        for read in instructions:
            block.instructions.append(read)
            if type(read) is not ins.Load or not read.result or read.result not in uses:
                continue
            match builder.definition(read.address):
                case ins.Offset(Address(table, start), [(index, scale)], distance) if table in tables and scale > 0:
                    kind, first = read.result.type, start + distance
                    offsets = range(first % scale, table.size or 0, scale)
                    if kind.kind not in ("int", "pointer") or not 0 < len(offsets) <= MAX_TABLE_LENGTH:
                        continue
                    if not {(offset, kind) for offset in offsets} <= set(layouts(table)):
                        continue
                    builder.location = read.location
                    value = builder.value(kind, ins.Load, Address(table, offsets[0]))
                    for offset in offsets[1:]:
                        is_chosen = builder.compare("eq", index, (offset - first) // scale)
                        value = builder.select(is_chosen, builder.value(kind, ins.Load, Address(table, offset)), value)
                    replacements[read.result] = value
    for block in blocks if replacements else ():
        for instruction in block.instructions:
            substitute(instruction, replacements)
    return bool(replacements)


def _local_choice(builder: Builder, address: Value) -> tuple[list[ins.Phi], list[Value]] | None:
    """The phis that an address passes through, and the local addresses at their ends, if there is nothing else."""
    choices, addresses, pending = list[ins.Phi](), list[Value](), [address]
    for value in pending:
        if type(phi := builder.definition(value)) is ins.Phi and len(pending) <= MAX_CHOICES:
            choices.append(phi)
            pending += [each for each in dict.fromkeys(each for _, each in phi.incoming) if each not in pending]
        elif _is_local(value):
            addresses.append(value)
        else:
            return None
    return (choices, addresses) if choices and addresses else None


def _are_readable(addresses: list[Value], read: ins.Load) -> bool:
    """An address that the kernel never follows may be no place to read, as the end of an array is not."""
    size = read.result.type.size if read.result else 1
    return all(
        0 <= offset <= (variable.size or 0) - size and offset % (read.alignment or size) == 0
        for variable, offset in cast(list[Address], addresses)
    )


def _is_local(value: Value) -> bool:
    return type(value) is Address and value.allocation.space == "local"
