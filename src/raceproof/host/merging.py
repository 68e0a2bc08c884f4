"""Merges the states in which several paths of host code reach one block.

if (c) p = a; else p = b;       // afterwards p is `c ? a : b`
"""

from raceproof.host import build, terms
from raceproof.host.guards import RETURNED, without_returns
from raceproof.host.memory import HostMemory
from raceproof.host.states import Cells, HostState, gaps, size_of
from raceproof.host.terms import HostTerm


def merge(memory: HostMemory, states: list[HostState]) -> HostState:
    merged = states[-1]
    for other in reversed(states[:-1]):
        merged = _merge_two(memory, other, merged)
    return merged


def _merge_two(memory: HostMemory, first: HostState, second: HostState) -> HostState:
    """No two paths have the same facts, so those of one tell which was taken."""
    pairs = enumerate(zip(first.facts, second.facts, strict=False))
    shared = next((index for index, (a, b) in pairs if a is not b), min(len(first.facts), len(second.facts)))
    arms, guards = zip(*(without_returns(state.facts[shared:]) for state in (first, second)), strict=True)
    own, other = (terms.bounded(build.all_of(arm)) for arm in arms)
    is_split = all(arms) and arms[0][0] is build.negation(arms[1][0])
    took_first = arms[0][0] if is_split else terms.lost(1) if own.is_constant else own
    regions = {}
    for region in {**first.memory, **second.memory}:
        ours, theirs = first.memory.get(region, {}), second.memory.get(region, {})
        if ours is theirs:
            regions[region] = ours
            continue
        cells = {}
        for offset in {**ours, **theirs}:
            one, two = (_cell(memory, state, region, offset, ours, theirs) for state in (first, second))
            if one and two and one.bits == two.bits:
                cells[offset] = terms.bounded(build.choice(took_first, one, two))
            else:
                for cell in filter(None, (one, two)):
                    memory.forget(region, offset, cell)
        if cells:
            regions[region] = cells
    either = build.any_of([own, other])
    facts = first.facts[:shared] + (() if either is terms.TRUE else build.conjuncts(either))
    # If neither arm is sure to end, the branch that they are in is not either.
    return HostState(regions, facts + ((RETURNED,) if all(guards) else guards[0] + guards[1]))


def _cell(
    memory: HostMemory, state: HostState, region: HostTerm, offset: int, ours: Cells, theirs: Cells
) -> HostTerm | None:
    """What one path has in a cell. A pointer that only the other path stored is matched with an unknown."""
    cells = state.memory.get(region, {})
    if offset in cells:
        return cells[offset]
    stored = ours.get(offset) or theirs[offset]
    end = offset + size_of(stored)
    if region.op == "offset" or list(gaps(cells, offset, end)) != [(offset, end)]:
        return None
    if not memory.is_as_found(region, offset, stored):
        return memory.unknown(state, region, offset, 8, "", True) if stored.is_pointer else None
    # An input that one path read is what the other would have read, if nothing was ever written there.
    is_input = stored.op == "symbol" and not stored.is_lost
    return stored if is_input and not memory.unknown(state, region, offset, end - offset, "", False).is_lost else None
