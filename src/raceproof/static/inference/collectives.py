"""Barriers and warp operations."""

from raceproof.errors import UndecidedError
from raceproof.ir import instructions as ins
from raceproof.ir.values import Type
from raceproof.launch import WARP_SIZE
from raceproof.static.inference.thread import Thread, natural_width
from raceproof.static.inference.words import Word, select, word
from raceproof.static.logic.arithmetic import Width, bit_and, bit_xor, floor_divide, modulo, power_of_two
from raceproof.static.logic.booleans import all_of, at_most, choose, differ, less
from raceproof.static.logic.rewriting import Substitution
from raceproof.static.logic.terms import TRUE, Symbol, Term, apply, constant, subterms
from raceproof.static.protocol import BarrierStep, Marker, Meeting

FULL_MASK = constant(2**WARP_SIZE - 1)


def has_lane(mask: Term, lane: Term) -> Term:
    return TRUE if mask is FULL_MASK else differ(modulo(floor_divide(mask, power_of_two(lane)), 2), 0)


def barrier(thread: Thread, instruction: ins.Barrier) -> Word | None:
    thread.emit(Meeting(instruction=instruction, scope=instruction.scope))
    in_step = all(loop.lanes_agree for loop in thread.loops)
    thread.memory.end_phase(
        thread.relevance.allocations if in_step else set(), all_of(*(loop.guard for loop in thread.loops))
    )
    if instruction.reduction is None:
        return None
    symbol = Symbol(
        "a barrier's vote", "opaque", 0, thread.symbols.most_threads if instruction.reduction == "count" else 1
    )
    return word(apply(symbol, [*thread.symbols.block, *(loop.counter for loop in thread.loops)]))


def named_barrier(thread: Thread, instruction: ins.NamedBarrier) -> None:
    number = thread.number(instruction.number, signed=False)
    if number.low == 0 and any(isinstance(other, ins.Barrier) for other in thread.symbols.kernel.instructions()):
        raise UndecidedError(
            "a named barrier that may be barrier 0, which __syncthreads uses too", instruction.location
        )
    width, height, depth = thread.symbols.block_size
    count = thread.number(instruction.count, signed=False) if instruction.count else width * height * depth
    op = "sync" if instruction.waits else "arrive"
    thread.emit(BarrierStep(instruction=instruction, op=op, allocation=None, which=number, argument=count))
    thread.acquire()


def _comes_from_active_lanes(mask: Term) -> bool:
    return any(
        isinstance(subject := term.symbol.subject, ins.WarpOperation) and subject.op in ("activemask", "match_any")
        for term in subterms(mask)
        if term.op == "apply"
    )


def warp_operation(thread: Thread, instruction: ins.WarpOperation, result: Type | None) -> Word | None:
    mask = thread.value(instruction.mask).read(Width(32, False), of_index=False).term if instruction.mask else None
    if mask is None or _comes_from_active_lanes(mask):
        # These lanes are here by construction, but which they are is up to the scheduler, so nothing is concluded.
        mask = None
        thread.emit(Marker(instruction=instruction))
    else:
        thread.emit(Meeting(instruction=instruction, scope="warp", mask=mask, orders=instruction.op == "sync"))
    if instruction.op == "sync":
        thread.memory.see_other_threads()
    if result is None:
        return None
    name, width = f"a warp's {instruction.op.replace('_', ' ')}", natural_width(result)
    if mask is None or instruction.op == "match_any":
        return thread.private(name, width, instruction)
    if instruction.op.startswith("shuffle") and instruction.result in thread.relevance.registers:
        return _shuffle(thread, instruction, mask, name, width)
    if instruction.op.startswith("shuffle"):
        return thread.private(name, width, instruction)
    return thread.opaque(name, width, [thread.symbols.warp, mask, *thread.symbols.block], instruction)


def _source_lane(thread: Thread, instruction: ins.WarpOperation) -> Term:
    lane = thread.symbols.lane
    distance, packed = (thread.value(argument).term for argument in instruction.arguments[1:])
    distance, segment = modulo(distance, WARP_SIZE), modulo(floor_divide(packed, 256), WARP_SIZE)
    first = bit_and(lane, segment)
    limit = first + bit_and(modulo(packed, WARP_SIZE), -segment - 1)
    source = {
        "shuffle_idx": first + bit_and(distance, -segment - 1),
        "shuffle_up": lane - distance,
        "shuffle_down": lane + distance,
        "shuffle_xor": bit_xor(lane, distance),
    }[instruction.op]
    return choose(at_most(limit, source) if instruction.op == "shuffle_up" else at_most(source, limit), source, lane)


def _shuffle(thread: Thread, instruction: ins.WarpOperation, mask: Term, name: str, width: Width) -> Word:
    """The value as the source lane computes it, where that lane is sure to take part."""
    symbols, source = thread.symbols, _source_lane(thread, instruction)
    unknown = thread.opaque(name, width, [symbols.warp, source, mask, *symbols.block], instruction)
    value = thread.value(instruction.arguments[0])
    guard = all_of(thread.guard, *(loop.guard for loop in thread.loops))
    in_step = all(loop.lanes_agree for loop in thread.loops)
    if symbols.rank is not symbols.thread[0] or value.term.depth > 12 or not in_step:
        return unknown
    rank = symbols.warp * WARP_SIZE + source
    there = Substitution({symbols.rank: rank})
    present = all_of(less(rank, symbols.block_size[0]), there(guard), has_lane(mask, source))
    return select(present, word(there(value.term)), unknown)
