"""Tests on the 32-bit masks that name lanes of a warp."""

from collections.abc import Iterator
from itertools import combinations, pairwise

from raceproof.ir import instructions as ins
from raceproof.ir.target import WARP_SIZE
from raceproof.smt.arithmetic import bit_and, bit_or, bit_xor, floor_divide, modulo, power_of_two, unwrapped
from raceproof.smt.booleans import differ
from raceproof.smt.rewriting import replacing
from raceproof.smt.terms import TRUE, ZERO, Symbol, Term, constant, constant_part, in_order, monomials, subterms
from raceproof.static.protocol.symbols import Symbols

_MAX_MASK_SIZE = 2000
ALL_LANES = (1 << WARP_SIZE) - 1
ELECTED_LANE = Symbol("the elected lane", "opaque", 0, WARP_SIZE - 1)  # a function of the warp, the mask and the block


def is_full(mask: Term) -> bool:
    return mask.low == ALL_LANES


def has_lane(mask: Term, lane: Term) -> Term:
    return TRUE if is_full(mask) else differ(modulo(floor_divide(mask, power_of_two(lane)), 2), 0)


def is_group(mask: Term) -> bool:
    """Whether the scheduler chose its lanes, as for `__activemask`."""
    subject = mask.symbol.subject if mask.op == "apply" else None
    return isinstance(subject, ins.WarpOperation) and subject.op in ("activemask", "match_any")


def is_from_the_warp(term: Term) -> bool:
    """Whether a vote, a shuffle or the scheduler has a say in it. Little is known of such a mask's bits."""
    return any(each.op == "apply" and isinstance(each.symbol.subject, ins.WarpOperation) for each in subterms(term))


def is_own_group(mask: Term, symbols: Symbols) -> bool:
    """A shuffle or shared memory can bring another thread's group, which need not have this thread's lane."""
    indices = symbols.thread_variables
    return is_group(mask) and mask.args[: len(indices)] == indices


def lies_within(mask: Term, sets: set[Term], shift: int = 0) -> bool:
    """Whether its form shows that the mask, moved up by `shift`, names only lanes which are in one of those masks."""
    mask = unwrapped(mask, WARP_SIZE - shift)
    if mask is ZERO or (mask in sets and not shift):
        return True
    if mask.size > _MAX_MASK_SIZE:
        return False
    divisor = mask.args[1] if mask.op in ("//", "mod") else ZERO
    is_power = divisor.is_constant and divisor.low.bit_count() == 1
    if mask.op == "//" and is_power and (bits := divisor.low.bit_length() - 1) <= shift:
        return lies_within(mask.args[0], sets, shift - bits)
    if (mask.op == "mod" and (is_power or divisor.op == "2**")) or (mask.op == "wrap" and mask.low == 0):
        return lies_within(mask.args[0], sets, shift)
    if mask.op == "bitand":
        return any(lies_within(each, sets, shift) for each in mask.args)
    if fields := _fields(mask):
        return all(shift + low < WARP_SIZE and lies_within(each, sets, shift + low) for each, low in fields)
    if choice := next((part for part, scale in monomials(mask) if part.op == "choice" and scale == 1), None):
        return all(lies_within(mask - choice + arm, sets, shift) for arm in choice.args[1:])
    return not shift and mask in _combinations(mask, in_order(sets.intersection(subterms(mask))))


def _fields(mask: Term) -> list[tuple[Term, int]]:
    """Its summands, each with its lowest bit, if they share none. A copy of a struct may take a mask apart so."""
    parts = sorted(monomials(mask), key=lambda part: part[1])
    are_apart = all(part.low >= 0 and part.high * scale < above for (part, scale), (_, above) in pairwise(parts))
    are_shifted = all(scale > 0 and scale.bit_count() == 1 for _, scale in parts)
    is_made_so = mask.op == "sum" and not constant_part(mask) and are_apart and are_shifted
    return [(part, scale.bit_length() - 1) for part, scale in parts] if is_made_so else []


def _combinations(mask: Term, sets: tuple[Term, ...]) -> Iterator[Term]:
    """Terms that the mask may be: two of the sets joined, or one with some bits cleared."""
    yield from (join(*two) for two in combinations(sets, 2) for join in (bit_or, bit_xor))
    yield from (bit_and(one, replacing(mask, {one: constant(ALL_LANES)}) - (1 << WARP_SIZE)) for one in sets)
