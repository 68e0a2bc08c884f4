"""Tells when a launch rests on something that the reader lost, so that a finding there would be a guess.

    if (log2f(n) > 5) return;       // the test is left out of the launch, and yet `n` cannot be 1000

Leaving it out is sound for a proof. It only keeps a fault, or a distance between two pointers, from being certain.
"""

from collections.abc import Iterable

from raceproof.host import terms, walks
from raceproof.host.terms import HostTerm


def lost_leaves(values: Iterable[HostTerm]) -> list[HostTerm]:
    """Not counting what a float gives outside the range in which it is exact."""
    found = list(dict.fromkeys(each for each in values if each.is_lost))
    seen = set(found)
    for term in found:
        is_rounded = term.op == "ite" and term.args[2].op == "of" and term.args[2].value.startswith(terms.FLOAT)
        inside = () if walks.is_leaf(term) else term.args[:2] if is_rounded else term.args
        fresh = dict.fromkeys(each for each in inside if each.is_lost and each not in seen)
        seen.update(fresh)
        found += fresh
    return list(filter(walks.is_leaf, found))


def has_unread_guard(values: Iterable[HostTerm], facts: Iterable[HostTerm]) -> bool:
    """Whether the way to a launch tests one of its values through a function that was not followed."""
    own = {leaf for each in values for leaf in walks.leaves(each)}
    pending = lost_leaves(facts) if own else []
    seen = set(pending)
    for term in pending:
        inside = term.value.operands if term.op == "symbol" else term.args
        if own.intersection(inside):
            return True
        fresh = dict.fromkeys(each for each in inside if each not in seen)
        seen.update(fresh)
        pending += fresh
    return False
