"""Explains why no added barrier removes a finding, and what kind of change would.

The cases are told apart by the finding alone: two blocks, a copy in flight, one statement, or no room between them.
"""

from raceproof.repair.search import crosses_blocks
from raceproof.results import Finding
from raceproof.wording.races import NON_COHERENT


def advise(finding: Finding, has_room: bool, is_asynchronous: bool = False) -> str:
    """`has_room` tells whether a statement boundary lies between the two accesses."""
    first, second = finding.accesses
    places = " and ".join(dict.fromkeys(map(str, sorted((first.location, second.location)))))
    if finding.endless:
        return f"the wait at {places} never ends, which no barrier can mend: `raceproof check` says what it lacks"
    if finding.forbidden:
        return f"PTX forbids the barrier at {places}, which another barrier cannot mend: {finding.explanations[0]}"
    if finding.kind == "divergence":
        return (
            f"threads of one block wait at different barriers ({places}), which another barrier cannot mend: move the"
            " barrier out of the branch or loop that differs between threads"
        )
    subject = f"the race on {finding.array} at {places}"
    modes = {first.mode, second.mode}
    if NON_COHERENT in finding.explanations:
        return f"{subject} has a non-coherent read, which no barrier orders after a write: use a plain load there"
    if crosses_blocks(finding):
        return (
            f"{subject} is between blocks, which no __syncthreads orders: give each block its own elements, use atomics"
            " of device scope on both sides, put a fence on each side of the flag or lock that orders them, or split"
            " the kernel into two launches"
        )
    if is_asynchronous:
        return (
            f"{subject} is with an asynchronous copy that is still in flight, and no barrier waits for one: commit the"
            " copy's group and wait for it, before the barrier that precedes the access"
        )
    if first.location[:2] == second.location[:2] and first.location.stack == second.location.stack:
        if "read" not in modes:
            return (
                f"{subject} has two writers in one statement: give each thread its own element, let one thread write,"
                " or use an atomic"
            )
        return (
            f"{subject} is between a read and a write in one statement: if threads update one element, use an atomic;"
            " if not, read into a local variable, synchronise, and then write"
        )
    if not has_room:
        return (
            f"{subject} has no statement boundary between its accesses, as in the two sides of a branch or in one"
            " macro: move one of them behind a barrier that all threads reach"
        )
    return (
        f"{subject} stays, or threads diverge, with a barrier at any statement between its accesses: split the branch"
        " or loop so that all threads reach one barrier between them, or use atomics on both sides"
    )
