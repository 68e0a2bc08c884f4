"""Narrows a call through a pointer to the functions that the pointer can name.

    const Op ops[] = {add, multiply};
    ops[i & 1](x);         // inlined as: if (p == add) ... else if (p == multiply) ... else if (p == other) ... else ?

The reader tests the pointer against every function of that signature whose address is taken. This pass traces the
pointer back through phis, selects and `const` tables. If every source is a constant, the tests for other functions are
false and the final `else` is unreachable. That is sound because the trace gives up at any other source.

    __device__ Op table[2];        // which the host fills

Unless device code is linked, an argument or a variable can hold only a function whose address this file takes, and a
call of anything else aborts the launch. So an `else` that remains is a trap, and the result lists the functions. It is
`Unmodelled` where the reader cannot vouch for its list.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.folding import FALSE, TRUE
from raceproof.ir.kernel import Kernel
from raceproof.ir.passes.placeholders import UnknownCallee
from raceproof.ir.pointsto import LOADED, PointsTo
from raceproof.ir.values import POINTER, Address, Constant, Register, Value


def _possible_values(builder: Builder, pointer: Value) -> set[Value] | None:
    found, seen, pending = set[Value](), set(), [pointer]
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        match builder.definition(value):
            case None if type(value) is Constant:
                found.add(value)
            case ins.Phi(incoming):
                pending += [each for _, each in incoming]
            case ins.Select(_, if_true, if_false):
                pending += [if_true, if_false]
            case ins.Load(address) if (entries := _table_entries(builder, address)) is not None:
                pending += entries
            case _:
                return None
    return found


def _table_entries(builder: Builder, address: Value) -> list[Value] | None:
    """All that a load can find in a `const` array of pointers."""
    match builder.definition(address):
        case ins.Offset(Address(table, start), [(_, scale)], distance) if (
            table.immutable and table.initial and scale > 0
        ):
            offsets = range((start + distance) % scale, len(table.initial) - 7, scale)
            return [Constant(POINTER, int.from_bytes(table.initial[at : at + 8], "little")) for at in offsets]
    return None


def prune_callees(builder: Builder, blocks: list[ins.Block]) -> bool:
    """Decides the tests whose outcome follows from the pointer's possible values. Returns whether there was one."""
    changed = False
    for block in blocks:
        test = block.instructions[-1]
        if type(test) is not ins.Branch:
            continue
        match builder.definition(test.condition):
            case ins.Compare("eq", pointer, Constant() as function) if function.type == POINTER and function.bits:
                possible = _possible_values(builder, pointer)
                if possible is None:
                    continue
                end = test.if_false.instructions[0]
                if function not in possible:
                    test.condition, changed = FALSE, True
                elif type(end) is UnknownCallee and end.pointer is pointer and possible <= end.candidates:
                    test.condition, changed = TRUE, True
    return changed


def settle_open_calls(kernel: Kernel) -> None:
    ends = [(block, end) for block in kernel.blocks for end in block.instructions if type(end) is UnknownCallee]
    if not ends:
        return
    pointers = PointsTo(kernel)
    for block, end in ends:
        position = block.instructions.index(end)
        # The tests of a pointer to data are false for another reason than that it names no function.
        if end.names and type(end.pointer) is Register and pointers.targets(end.pointer) == {LOADED}:
            del block.instructions[position]
            premise = f"the pointer that is called at line {end.location.line} names {' or '.join(end.names)}"
            kernel.premises = tuple(dict.fromkeys((*kernel.premises, premise)))
        else:
            reason = "a call through a pointer that may name any function is not modelled"
            block.instructions[position] = ins.Unmodelled(reason, location=end.location)
