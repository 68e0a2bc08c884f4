"""Refuses the addresses whose meaning is lost in the IR, where each pointer is generic and no sum of offsets wraps.

    cvta.shared.u64 %rd1, tile;  st.global.u32 [%rd1], %r1;             // would pass for a store to `tile`
    add.u32 %r2, %r1, 0x80000000;  st.shared.u32 [%r2+0x80000000], 0;   // would seem to leave it

The access becomes `Unmodelled`, which proves nothing.
"""

from collections.abc import Iterator, Set

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.folding import constant, signed_value
from raceproof.ir.passes.placeholders import InSpace
from raceproof.ir.values import I64, Address, Constant, Value
from raceproof.models.ptx.parser import AddressOperand, NamedOperand
from raceproof.models.ptx.step import Step

_SPACES = {"global": "global", "const": "constant", "local": "local"}
_FAR_IN_SHARED, _FAR = 1 << 28, 1 << 60  # in bytes: a few such steps take an address all the way round
_MAX_STEPS = 100  # back from one address

_Summand = tuple[Value, int]  # with its factor


def mark_named_space(step: Step) -> None:
    """The passes keep a `Bind` up to date, and `refuse_lost_addresses` removes it."""
    is_access = step.opcode in ("ld", "ldu", "st", "atom", "red") or (step.opcode == "cp" and step.has("ca", "cg"))
    places = [each.terms for each in step.operands if type(each) is AddressOperand and each.terms]
    if is_access and places and (space := step.has(*_SPACES)) and type(base := places[-1][0]) is NamedOperand:
        step.builder.effect(ins.Bind, space, step.register(base.text), False)
    elif step.opcode == "cvta" and step.has("to") and step.is_shared and len(step.operands) == 2:
        step.builder.effect(ins.Bind, "shared", step.read(1, I64), False)


def refuse_lost_addresses(builder: Builder, blocks: list[ins.Block], parameters: Set[Value]) -> None:
    # After `isspacep`, a compiler names the space of a pointer that may lead to several.
    asks_for_spaces = any(type(each) is InSpace for block in blocks for each in block.instructions)
    for block in blocks:
        instructions, block.instructions = block.instructions, []
        for each in instructions:
            is_mark, problem = False, None
            match each:
                case ins.Bind(name, address) if name in _SPACES:
                    is_mark = True
                    summands = [] if asks_for_spaces else list(_summands(builder, address))
                    if _spaces(summands) - {_SPACES[name]}:
                        problem = f"a .{name} access to a variable in another state space is undefined"
                    elif name == "local" and _is_from_host(summands, parameters):
                        problem = "a .local access through a pointer that the host passes is undefined"
                case ins.Bind("shared", address):
                    is_mark = True
                    if not asks_for_spaces and _is_from_host(list(_summands(builder, address)), parameters):
                        problem = "a pointer that the host passes has no address in shared memory"
                case ins.Load(address) | ins.Store(address) | ins.Update(_, address):
                    problem = _problem(builder, address, writes=type(each) is not ins.Load)
            if problem:
                block.instructions.append(ins.Unmodelled(problem, location=each.location))
            if not is_mark:
                block.instructions.append(each)


def _problem(builder: Builder, address: Value, writes: bool) -> str | None:
    summands = list(_summands(builder, address))
    spaces = _spaces(summands)
    casts = {cast.op for each, _ in summands if isinstance(cast := builder.definition(each), ins.Cast)}
    if spaces == {"shared"} and casts == {"to_window"}:
        return "a shared address that is used as a generic one, without cvta, is not modelled"
    if writes and spaces == {"constant"}:
        return "a write to constant memory is undefined"
    far = _FAR_IN_SHARED if spaces == {"shared"} else _FAR
    if any(abs(factor) >= far for _, factor in summands):
        return "an address with a summand so large that the sum may wrap is not modelled"
    return None


def _is_from_host(summands: list[_Summand], parameters: Set[Value]) -> bool:
    """Whether nothing but a kernel's parameter can be the pointer in this sum."""
    bases = {each for each, factor in summands if factor == 1 and each.type.bits == 64 and type(each) is not Constant}
    return bool(bases) and bases <= parameters


def _spaces(summands: list[_Summand]) -> set[str]:
    """Of the variables that an address is an offset from. One that is subtracted again only gives a distance."""
    variables = [(each.allocation, factor) for each, factor in summands if type(each) is Address]
    subtracted = {allocation for allocation, factor in variables if factor < 0}
    return {allocation.space for allocation, _ in variables if allocation not in subtracted}


def _summands(builder: Builder, address: Value) -> Iterator[_Summand]:
    """Through sums, casts and each arm of a choice. A constant is all factor. Casts of the shared window are kept."""
    seen: set[_Summand] = set()
    joins: set[Value] = set()
    pending = [(address, 1)]
    while pending and len(seen) < _MAX_STEPS:
        if (summand := pending.pop()) in seen:
            continue
        seen.add(summand)
        value, factor = summand
        match builder.definition(value):
            case ins.Offset(base, indices, distance):
                pending += [(base, factor), (constant(I64, distance), factor)]
                pending += [(index, factor * scale) for index, scale in indices]
            case ins.Binary("add" | "sub" as op, left, right):
                pending += [(left, factor), (right, factor if op == "add" else -factor)]
            case ins.Binary("mul", left, Constant() as scale):
                pending.append((left, _product(scale, factor)))
            case ins.Cast(op, inner):
                if op in ("to_window", "from_window"):
                    yield summand
                pending.append((inner, factor))
            case ins.Phi(incoming) if value not in joins:  # once, or a stride that doubles would seem to have no end
                joins.add(value)
                pending += [(each, factor) for _, each in incoming]
            case ins.Select(_, if_true, if_false):
                pending += [(if_true, factor), (if_false, factor)]
            case None if type(value) is Constant:
                yield value, _product(value, factor)
            case None if type(value) is Address:
                yield from (summand, (constant(I64, value.offset), value.offset * factor))
            case _:
                yield summand


def _product(number: Constant, factor: int) -> int:
    """In the number's width, since compilers write `(k - 1) * 4` as `(k + 0x3fffffff) * 4`."""
    return signed_value(constant(number.type, number.bits * factor)) if number.type.bits >= 32 else number.bits * factor
