"""Tests on the 32-bit masks that name lanes of a warp."""

from raceproof.ir import instructions as ins
from raceproof.ir.target import WARP_SIZE
from raceproof.smt.arithmetic import floor_divide, modulo, power_of_two
from raceproof.smt.booleans import differ
from raceproof.smt.terms import TRUE, Symbol, Term, subterms
from raceproof.static.protocol.symbols import Symbols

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
