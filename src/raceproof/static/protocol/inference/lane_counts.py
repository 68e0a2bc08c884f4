"""Gives one form to the many ways of counting the lanes of a mask that lie below or above the thread's own.

    __popc(mask << (31 - lane)) - 1        __popc(mask & ~(~0u << lane))        __popc(~mask >> lane)

For each of the 32 lanes, the counted number is simplified with the mask written as a sum of 32 bits. That shows
exactly which bits are counted. If they are always those below the lane, its own, those above it, or a union of these,
the count becomes a sum of the terms that `facts.lane_groups` knows.
"""

from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import I32
from raceproof.smt.arithmetic import modulo, power_of_two
from raceproof.smt.booleans import as_number
from raceproof.smt.rewriting import replacing
from raceproof.smt.terms import ONE, Symbol, Term, combine, constant, monomials, subterms, variable
from raceproof.static.protocol.inference.thread import Thread
from raceproof.static.protocol.lane_masks import is_group, is_own_group

_MAX_SIZE = 120


def counted_lanes(thread: Thread, number: Term) -> Term | None:
    """The count of the 32-bit number's bits, if it has such a form."""
    lane, parts = thread.symbols.lane, list(subterms(number)) if number.size < _MAX_SIZE else []
    masks = [part for part in parts if is_own_group(part, thread.symbols) or part in thread.own_votes]
    if len(masks) != 1 or number is masks[0] or lane.is_constant:
        return None
    (mask,) = masks
    lower_bits = modulo(mask, power_of_two(lane))
    sides = None if number is lower_bits else _counted_sides(number, mask, lane)
    if sides is None:
        return None
    below, whole = (thread.function(f"popc:{WARP_SIZE}", I32, [each], WARP_SIZE).term for each in (lower_bits, mask))
    own = ONE if is_group(mask) else as_number(thread.own_votes[mask])
    ones = {-1: below, 0: own, 1: whole - below - own}
    lanes = {-1: lane, 0: ONE, 1: -lane + (WARP_SIZE - 1)}
    return combine((ones[side] if sign > 0 else lanes[side] - ones[side], 1) for side, sign in sides.items() if sign)


def _counted_sides(number: Term, mask: Term, lane: Term) -> dict[int, int] | None:
    """For the lanes below (-1), its own (0) and those above (1): 1 if set bits count, and -1 if clear ones do."""
    bits = [variable(Symbol("bit", "auxiliary", 0, 1)) for _ in range(WARP_SIZE)]
    spelled_out = combine((bit, 1 << place) for place, bit in enumerate(bits))
    # The mask depends on the thread's number too, so it must be out of the way before the lane is put in.
    plain = variable(Symbol("mask", "auxiliary", mask.low, mask.high))
    number, counted = replacing(number, {mask: plain}), dict[int, int]()
    for own in range(lane.low, lane.high + 1):
        in_lane = modulo(replacing(number, {lane: constant(own)}), 1 << WARP_SIZE)
        value = replacing(in_lane, {plain: spelled_out})
        scales = dict(monomials(value))
        places = {abs(scale) for scale in scales.values() if scale.bit_count() == 1}
        if value.low or len(places) < len(scales) or not scales.keys() <= set(bits):
            return None
        for place, bit in enumerate(bits):
            sign = _sign(scales.get(bit, 0))
            if counted.setdefault(_sign(place - own), sign) != sign:
                return None
    return counted


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)
