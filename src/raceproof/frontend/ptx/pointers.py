"""Finds which 64-bit parameters and loads are pointers, since PTX declares them all as integers.

    ld.param.u64 %rd1, [data];  mul.wide.u32 %rd2, %r1, 4;  add.s64 %rd3, %rd1, %rd2;  st.global.f32 [%rd3], %f1;

The address is a sum, of which only `data` can be the pointer. Where two summands could be, and `cvta` marks neither,
both stay integers. The address then counts as a pointer of unknown origin, which may lead into any global memory.
"""

from collections import defaultdict
from collections.abc import Iterable

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.values import I64, POINTER, Constant, Register, Value

_MARK = "an address"


def mark_as_address(builder: Builder, value: Value) -> None:
    """The passes keep a `Bind` up to date, and `values_used_as_pointers` removes it."""
    builder.effect(ins.Bind, _MARK, value, False)


def _shift(instruction: ins.Instruction | None) -> int:
    """By how many bits it shifts to the left, or 0."""
    match instruction:
        case ins.Binary("shl" | "lshr" | "ashr" as op, _, Constant(_, amount)):
            return amount if op == "shl" else -amount
        case ins.Binary("mul", _, Constant(_, factor)) if factor.bit_count() == 1:
            return factor.bit_length() - 1
    return 0


def _carriers(builder: Builder, instruction: ins.Instruction | None) -> list[Value] | None:
    """The operands that the result may be an offset from. None if the result is a value in its own right."""
    match instruction:
        case ins.Binary("add" | "and" | "or" | "xor" | "umin" | "umax" | "smin" | "smax", left, right):
            return [left, right]
        case ins.Binary(_, shifted) if 0 < abs(distance := _shift(instruction)) < 32:
            # Shifting there and back rounds a pointer down, or takes a tag off it.
            inner = builder.definition(shifted)
            return [inner.left] if isinstance(inner, ins.Binary) and _shift(inner) == -distance else None
        case ins.Binary("sub", left):
            return [left]
        case ins.Phi(incoming):
            return [value for _, value in incoming]
        case ins.Select(_, if_true, if_false):
            return [if_true, if_false]
    return None


def _is_a_number(instruction: ins.Instruction | None) -> bool:
    """Products, quotients and what is widened from 32 bits hold no address of global memory. A high half may."""
    if _shift(instruction) >= 32:
        return False
    return isinstance(instruction, ins.Binary) or (isinstance(instruction, ins.Cast) and instruction.op[1:] == "ext")


def _reached_from(sources: Iterable[Value], users: dict[Value, list[Value]]) -> set[Value]:
    reached, pending = set(sources), list(sources)
    while pending:
        new = set(users[pending.pop()]) - reached
        reached |= new
        pending += new
    return reached


def values_used_as_pointers(builder: Builder, blocks: list[ins.Block], parameters: list[Register]) -> set[Value]:
    """The integers from which addresses are computed by offsets and choices."""
    users: dict[Value, list[Value]] = defaultdict(list)
    dependents: dict[Value, list[Value]] = defaultdict(list)
    addresses: list[Value] = []
    marked: list[Value] = []
    opaque: list[Value] = [each for each in parameters if each.type == I64]
    for block in blocks:
        marked += [each.value for each in block.instructions if type(each) is ins.Bind]
        block.instructions = [each for each in block.instructions if type(each) is not ins.Bind]
        for each in block.instructions:
            if type(each) is ins.Cast and each.op == "from_window":
                continue  # an address in shared memory is an offset, and has no allocation of its own
            if type(each) is ins.Cast and each.result and POINTER in (each.value.type, each.result.type):
                (addresses if each.result.type == POINTER else marked).append(
                    each.value if each.result.type == POINTER else each.result
                )
            elif each.result and each.result.type == I64:
                carriers = _carriers(builder, each)
                opaque += [each.result] if carriers is None and not _is_a_number(each) else []
                for carrier in carriers or ():
                    users[carrier].append(each.result)
                for operand in each.operands() if carriers is not None or type(each) is ins.Binary else ():
                    dependents[operand].append(each.result)
    surely, possibly = _reached_from(marked, users), _reached_from([*marked, *opaque], users)
    found = _traced(builder, [*addresses, *marked], surely, possibly)
    # Whatever is computed from a pointer may be one, as `p >> 4 << 4` is.
    possibly |= _reached_from(found, dependents)
    return _traced(builder, [*addresses, *marked], surely, possibly)


def _traced(builder: Builder, addresses: list[Value], surely: set[Value], possibly: set[Value]) -> set[Value]:
    found: set[Value] = set()
    pending = [each for each in addresses if each.type == I64]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            definition = builder.definition(value)
            carriers = _carriers(builder, definition) or []
            if isinstance(definition, ins.Binary):
                carriers = [each for each in carriers if each in surely] or [c for c in carriers if c in possibly]
                carriers = carriers if len(carriers) == 1 else []
            pending += carriers
    return found


def retype_as_pointer(builder: Builder, number: Register, location_of: ins.Instruction) -> tuple[Register, ins.Cast]:
    """A pointer to take the integer's place, and the cast that from now on defines the integer."""
    pointer = Register(number.name, POINTER)
    cast = builder.definitions[number] = ins.Cast("bitcast", pointer, location=location_of.location, result=number)
    return pointer, cast


def retype_loads(builder: Builder, blocks: list[ins.Block], pointers: set[Value]) -> None:
    for block in blocks:
        instructions, block.instructions = block.instructions, []
        for each in instructions:
            block.instructions.append(each)
            if type(each) is ins.Load and each.result and each.result in pointers:
                each.result, cast = retype_as_pointer(builder, each.result, each)
                builder.definitions[each.result] = each
                block.instructions.append(cast)
