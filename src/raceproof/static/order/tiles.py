"""Tensor-core loads and stores, in which the lanes of a warp share out the bytes.

    wmma::store_matrix_sync(c, fragment, 16, mem_row_major);
    wmma::load_matrix_sync(fragment, c, 16, mem_row_major);

The protocol lets every lane touch the whole tile. But one layout at one place gives each byte to the same lane every
time, so two such accesses by one warp are in program order and cannot race.
"""

from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, any_of, equal, negate
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.order.rule import AccessPair, OrderingRule
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.protocol.phases import identical, instance_of


def has_row(*touches: MemoryAccess) -> bool:
    return any(touch.is_row for touch in touches)


def dealt_alike(pair: Pair, one: MemoryAccess, other: MemoryAccess) -> Term:
    """If two threads of a warp make these accesses, each byte is touched by the same lanes in both."""
    if not (one.tile and other.tile and one.tile.layout == other.tile.layout):
        return FALSE
    agree = all_of(*map(equal, map(pair.first, one.tile.place), map(pair.second, other.tile.place)))
    at_once = identical(instance_of(one).rewritten(pair.first), instance_of(other).rewritten(pair.second))
    return agree if one.tile.own_row else any_of(agree, at_once)


class SameLanes(OrderingRule):
    def unordered(self, accesses: AccessPair) -> Term:
        pair, one, other, _ = accesses
        if pair.scope is not Scope.BLOCK or not (one.tile or other.tile):
            return TRUE
        return negate(all_of(pair.agree(pair.symbols.warp), dealt_alike(pair, one, other)))
