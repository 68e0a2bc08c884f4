"""The exception to every ordering rule: nothing orders a non-coherent read after another thread's write.

    a[t] = t;  __syncthreads();  x = __ldg(a + (t ^ 32));

Barriers that match by place order two accesses as they stand in the program. So where they order such a pair, it still
races exactly if the write stands first. A write that follows the read is ordered as usual.
"""

from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.order.rule import AccessPair
from raceproof.static.order.warp_matching import LanesMeet
from raceproof.static.protocol.phases import instance_of, precedes


def may_be_stale(accesses: AccessPair, lanes_meet: LanesMeet) -> Term:
    """One access is a non-coherent read, and the other may come before it."""
    pair, one, other, _ = accesses
    if not (one.non_coherent or other.non_coherent):
        return FALSE
    if lanes_meet == "by count":
        return TRUE
    first, second = instance_of(one).rewritten(pair.first), instance_of(other).rewritten(pair.second)
    return precedes(second, first) if one.non_coherent else precedes(first, second)
