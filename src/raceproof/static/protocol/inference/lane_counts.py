"""Gives one form to the many ways of counting the lanes of a mask that lie below or above the thread's own.

    __popc(mask << (31 - lane)) - 1        __popc(mask & ~(~0u << lane))        __popc(mask >> lane)

For each of the 32 lanes, the counted number is simplified with the mask written as a sum of 32 bits. That shows
exactly which bits are counted. If they are always those below the lane, its own, those above it, or a union of these,
the count becomes a sum of the terms that `facts.lane_groups` knows.
"""

from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import I32
from raceproof.smt.arithmetic import modulo, power_of_two
from raceproof.smt.booleans import as_number
from raceproof.smt.rewriting import replacing
from raceproof.smt.terms import ONE, Symbol, Term, combine, constant, constant_part, monomials, subterms, variable
from raceproof.static.protocol.inference.thread import Thread
from raceproof.static.protocol.lane_masks import is_group

_MAX_SIZE = 120


def counted_lanes(thread: Thread, number: Term) -> Term | None:
    """The count of the 32-bit number's bits, if it has such a form."""
    lane, parts = thread.symbols.lane, list(subterms(number)) if number.size < _MAX_SIZE else []
    masks = [part for part in parts if is_group(part) or part in thread.own_votes]
    if len(masks) != 1 or number is masks[0] or lane.is_constant:
        return None
    (mask,) = masks
    lower_bits = modulo(mask, power_of_two(lane))
    sides = None if number is lower_bits else _counted_sides(number, mask, lane)
    if sides is None:
        return None
    below, whole = (thread.function(f"popc:{WARP_SIZE}", I32, [each], WARP_SIZE).term for each in (lower_bits, mask))
    own = ONE if is_group(mask) else as_number(thread.own_votes[mask])
    return combine((count, 1) for side, count in ((-1, below), (0, own), (1, whole - below - own)) if side in sides)


def _counted_sides(number: Term, mask: Term, lane: Term) -> set[int] | None:
    """-1 stands for the lanes below, 0 for the thread's own, and 1 for those above."""
    bits = [variable(Symbol("bit", "auxiliary", 0, 1)) for _ in range(WARP_SIZE)]
    spelled_out = combine((bit, 1 << place) for place, bit in enumerate(bits))
    # The mask depends on the thread's number too, so it must be out of the way before the lane is put in.
    plain = variable(Symbol("mask", "auxiliary", mask.low, mask.high))
    number, counted = replacing(number, {mask: plain}), dict[int, bool]()
    for own in range(lane.low, lane.high + 1):
        in_lane = modulo(replacing(number, {lane: constant(own)}), 1 << WARP_SIZE)
        value = replacing(in_lane, {plain: spelled_out})
        scales = dict(monomials(value))
        are_apart = len(set(scales.values())) == len(scales) and all(
            n > 0 and n.bit_count() == 1 for n in scales.values()
        )
        if constant_part(value) or not are_apart or not scales.keys() <= set(bits):
            return None
        for place, bit in enumerate(bits):
            if counted.setdefault((place > own) - (place < own), bit in scales) != (bit in scales):
                return None
    return {side for side, is_counted in counted.items() if is_counted}
