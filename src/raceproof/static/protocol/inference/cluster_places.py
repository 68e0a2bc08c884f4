"""Pointers into the shared memory of another block of the cluster.

    float *theirs = cluster.map_shared_rank(tile, rank ^ 1);

Such a pointer is the block's own, plus an unknown distance that is a function of both blocks. That summand survives
offsets and casts, so an access can tell whose memory it touches. A pointer whose term is lost may lead to any block.
"""

from raceproof.core.errors import UndecidedError
from raceproof.ir.clusters import MapShared
from raceproof.smt.terms import Symbol, Term, apply, monomials
from raceproof.static.protocol.inference.thread import Thread
from raceproof.static.protocol.inference.words import Word, word
from raceproof.static.protocol.symbols import Domain

_DISTANCE = Symbol("the distance to another block", "opaque", 0, 3 << 30, 1 << 24)  # of a rank, seen from a block


def _is_distance(term: Term) -> bool:
    return term.op == "apply" and term.symbol is _DISTANCE


def split_owner(thread: Thread, address: Term) -> tuple[Term, Term | None]:
    """The address in the block's own memory, and the rank of the block that it leads to, if it was mapped."""
    distances = [part for part, scale in monomials(address) if scale == 1 and _is_distance(part)]
    own = address - distances[0] if distances else address
    if any(map(holds_a_distance, (part for part, _ in monomials(own)))):
        raise UndecidedError("arithmetic on the address of another block's memory", thread.instruction.location)
    return own, distances[0].args[0] if distances else None


def holds_a_distance(term: Term) -> bool:
    """A value that was loaded from another block holds none, so the arguments of functions do not count."""
    pending, seen = [term], {term}  # terms share their parts, so plain recursion would take exponential time
    while pending:
        if _is_distance(part := pending.pop()):
            return True
        if part.op != "apply" and part.has_applications:
            pending += set(part.args) - seen
            seen.update(part.args)
    return False


def any_block(thread: Thread) -> Term:
    return thread.private("the block that a pointer leads to", Domain(0, thread.symbols.cluster_blocks - 1)).term


def map_shared(thread: Thread, instruction: MapShared) -> Word:
    own, _ = split_owner(thread, thread.value(instruction.address).term)
    return word(own + apply(_DISTANCE, [thread.number(instruction.rank, signed=False), *thread.symbols.block]))
