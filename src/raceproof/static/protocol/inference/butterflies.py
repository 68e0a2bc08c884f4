"""Butterfly reductions leave the lanes of a warp with one value.

    for (d = 16; d > 0; d /= 2) v = max(v, __shfl_xor_sync(~0u, v, d));

After one step, two lanes that differ only in bit `d` have combined the same two values by a commutative operation, so
they agree. After all five the whole warp does. This is asserted only where all 32 lanes take part.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import Constant, Register, Value
from raceproof.smt.arithmetic import Width, bit_and
from raceproof.smt.booleans import all_of, at_most, equal, implies
from raceproof.smt.rewriting import Substitution, at, define
from raceproof.smt.terms import FALSE, Symbol, Term, apply, constant
from raceproof.static.protocol.events import Event, Repeat
from raceproof.static.protocol.inference.thread import Thread, natural_width
from raceproof.static.protocol.inference.words import Word, word
from raceproof.static.protocol.lane_masks import is_full
from raceproof.static.protocol.symbols import Symbols

_COMMUTATIVE = {"add", "mul", "and", "or", "xor", "smin", "smax", "umin", "umax", "fadd", "fmul", "minnum", "maxnum"}
_WORD_BITS = 32
_MAX_PRESENCE_SIZE = 1000


def after_step(thread: Thread, instruction: ins.Instruction, value: Word) -> Word:
    """The result of an instruction, which may be one step."""
    step = _step(thread, instruction) if value.term.has_applications else None
    if step is None or instruction.result is None:
        return value
    source, shuffle = step
    bit = _bit(thread, shuffle, thread.value(shuffle.arguments[1]).term)
    return _agreed(thread, instruction, thread.value(source), [bit], thread.guard) or value


def after_loop(thread: Thread, loop: Repeat, first_values: dict[Register, Word]) -> dict[Register, Word]:
    """The last values of those that take one step in each round. The registers must still hold a round's values."""
    found = {}
    for register, first in first_values.items() if loop.last_round.high < WARP_SIZE else ():
        phi = thread.relevance.definitions[register]
        assert isinstance(phi, ins.Phi)
        steps = [_step(thread, _definition(thread, value)) for _, value in phi.incoming]
        own = [shuffle for source, shuffle in filter(None, steps) if source is register]
        if len(own) == len(steps) - 1 == 1 and loop.last_round.is_constant:
            distance = thread.value(own[0].arguments[1]).term
            bits = [_bit(thread, own[0], at(distance, loop.counter, number)) for number in range(loop.last_round.low)]
            if last := _agreed(thread, phi, first, bits, loop.guard):
                found[register] = last
    return found


def _step(thread: Thread, instruction: ins.Instruction | None) -> tuple[Value, ins.WarpOperation] | None:
    """The value that is combined with its own shuffle."""
    match instruction:
        case ins.Binary(op, left, right) | ins.Compute(op, [left, right]) if op in _COMMUTATIVE:
            for own, other in ((left, right), (right, left)):
                if shuffle := _exchange_of(thread, own, other):
                    return own, shuffle
    return None


def _exchange_of(thread: Thread, own: Value, other: Value) -> ins.WarpOperation | None:
    """The shuffle by which `other` is another lane's `own`. A 64-bit value moves in two halves."""
    halves = [(other, 0)]
    match _definition(thread, _as_stored(thread, other)):
        case ins.Binary("or", low, high) if own.type.bits == 2 * _WORD_BITS:
            match _definition(thread, high):
                case ins.Binary("shl", shifted, Constant(_, bits)) if bits == _WORD_BITS:
                    halves = [(_before(thread, low, "zext"), 0), (_before(thread, shifted, "zext"), bits)]
    shuffles = []
    for half, first_bit in halves:
        shuffle = _definition(thread, _as_stored(thread, half))
        if not isinstance(shuffle, ins.WarpOperation) or shuffle.op != "shuffle_xor":
            return None
        sent = _before(thread, shuffle.arguments[0], "trunc") if halves[1:] else shuffle.arguments[0]
        if first_bit:
            shift = _definition(thread, sent)
            if not isinstance(shift, ins.Binary) or (shift.op, shift.right) != ("lshr", Constant(sent.type, first_bit)):
                return None
            sent = shift.left
        if _as_stored(thread, sent) is not _as_stored(thread, own):
            return None
        shuffles.append(shuffle)
    routes = {(shuffle.mask, *shuffle.arguments[1:]) for shuffle in shuffles}
    return shuffles[0] if len(routes) == 1 else None


def _before(thread: Thread, value: Value, op: str) -> Value:
    """What a cast of that kind made the value from, or else the value."""
    cast = _definition(thread, value)
    return cast.value if isinstance(cast, ins.Cast) and cast.op == op else value


def _as_stored(thread: Thread, value: Value) -> Value:
    return _before(thread, value, "bitcast")


def _definition(thread: Thread, value: Value) -> ins.Instruction | None:
    return thread.relevance.definitions.get(value) if isinstance(value, Register) else None


def _bit(thread: Thread, shuffle: ins.WarpOperation, distance: Term) -> int:
    """The one bit in which each lane differs from its partner, or 0."""
    mask = shuffle.mask and thread.value(shuffle.mask).read(Width(32, False), of_index=False).term
    packed, lanes = thread.value(shuffle.arguments[2]).term, WARP_SIZE - 1
    if not (mask and is_full(mask) and distance.is_constant and packed.is_constant):
        return 0
    bit = distance.low & lanes
    return bit if bit.bit_count() == 1 and packed.low & lanes == lanes and not packed.low >> 8 & bit else 0


def _agreed(thread: Thread, instruction: ins.Instruction, source: Word, steps: list[int], guard: Term) -> Word | None:
    if not steps or not all(steps) or thread.probing:
        return None
    assert instruction.result
    symbols, width = thread.symbols, natural_width(instruction.result.type)
    bits = thread.agreeing_lanes.get(source.term, 0) | sum(set(steps))
    here = Event(instruction=instruction, guard=guard, loops=thread.loops)
    shared = [term for term in (*symbols.block, *here.counters) if not term.is_constant]
    common = Symbol("a warp's reduction", "opaque", width.low, width.high)
    group = [symbols.warp, bit_and(symbols.lane, constant(WARP_SIZE - 1 - bits))]

    def fact(result: Term) -> Term:
        # What a shuffle takes from a lane that is not there is undefined.
        all_come = _for_whole_warp(symbols, here.reached) if here.is_known_for_others else FALSE
        return implies(all_come, equal(result, apply(common, [*group, *shared])))

    own = [*symbols.thread_variables, *shared]
    result = define(Symbol(common.name, "opaque", width.low, width.high), own, fact)
    thread.agreeing_lanes[result] = bits
    return word(result)


def _for_whole_warp(symbols: Symbols, condition: Term) -> Term:
    if not symbols.thread_of_rank(symbols.rank):
        return FALSE
    present = at_most((symbols.warp + 1) * WARP_SIZE, symbols.block_threads)
    for rank in (symbols.warp * WARP_SIZE + lane for lane in range(WARP_SIZE)):
        present = all_of(present, Substitution(symbols.thread_of_rank(rank))(condition))
        if present.size > _MAX_PRESENCE_SIZE:
            return FALSE
    return present
