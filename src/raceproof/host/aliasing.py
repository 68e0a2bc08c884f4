"""Whether two pointers of host code may be in one buffer.

    k<<<...>>>(buffers[i & 1], buffers[1]);     // they are if (i & 1) == 1

The answer is a condition, which is true whenever they are. Pointers are apart if their origins do not meet, and in
five cases in which they do:

- two particular objects are different ones;
- an allocation is not what a value pointed to before the allocation was made;
- they come from two globals that hold only their own allocations (see `owners`);
- a loop has been shown to keep them apart, as when it swaps them;
- they come from different slots of an array in which no buffer occurs twice.
"""

from collections.abc import Iterator
from functools import lru_cache

from raceproof.host import build, terms
from raceproof.host.origins import ANY_OFFSET, ANYWHERE, REPLACED, Offsets, Origins, distance
from raceproof.host.terms import HostTerm

MAX_ALTERNATIVES = 20


def sharing_condition(first: HostTerm, second: HostTerm) -> HostTerm:
    return build.any_of(_ways_to_share(first, second))


def _ways_to_share(first: HostTerm, second: HostTerm) -> Iterator[HostTerm]:
    return (
        build.all_of([our_case, their_case, shared])
        for our_case, ours in (buffers_of(first) if possible_distance(first, second) else ())
        for their_case, other in buffers_of(second)
        if (shared := _bases_share(ours, other)) is not terms.FALSE
    )


@lru_cache(maxsize=4096)
def possible_distance(first: HostTerm, second: HostTerm) -> Offsets | None:
    """By their origins alone: how far the second may be after the first. None if they are in different buffers."""
    (base, offset), (other_base, other_offset) = terms.split_pointer(first), terms.split_pointer(second)
    if base.is_constant or other_base.is_constant:
        return None
    if base is other_base:
        return terms.offsets_of(build.total(build.difference(other_offset, offset)))
    ours, theirs = first.origins, second.origins
    if any(ANYWHERE in one and _has_buffer(other) for one, other in ((ours, theirs), (theirs, ours))):
        return ANY_OFFSET
    found = distance(ours, theirs)
    return ANY_OFFSET if found and (REPLACED in ours or REPLACED in theirs) else found


def _has_buffer(origins: Origins) -> bool:
    return any(origin.is_buffer for origin in origins)


@lru_cache(maxsize=1024)
def buffers_of(pointer: HostTerm) -> tuple[tuple[HostTerm, HostTerm], ...]:
    """The bases that a pointer may have, each after the condition under which it does."""
    found: list[tuple[HostTerm, HostTerm]] = []
    for case, each in build.alternatives(pointer, MAX_ALTERNATIVES) or [(terms.TRUE, pointer)]:
        base = terms.split_pointer(each)[0]
        if base.op == "symbol" and base.value.former:
            found += ((build.all_of([case, inner]), former) for inner, former in buffers_of(base.value.former))
        else:
            found.append((case, base))
    return tuple(found)


def _bases_share(first: HostTerm, second: HostTerm) -> HostTerm:
    if possible_distance(first, second) is None:
        return terms.FALSE
    if first is second:
        return terms.TRUE
    owners = [each.value.owner if each.op in ("object", "symbol") else None for each in (first, second)]
    if None not in owners and owners[0] != owners[1]:
        return terms.FALSE
    first, second = (second, first) if second.op == "object" else (first, second)
    if first.op == "object":
        is_older = second.op == "symbol" and second.value.serial < first.value.serial
        return terms.constant(1, second.op != "object" and not is_older)
    if first.op != "symbol" or second.op != "symbol":
        return terms.TRUE
    ours, theirs = first.value.carried, second.value.carried
    if ours and theirs and ours[1] is theirs[1] and (min(ours[0], theirs[0]), max(ours[0], theirs[0])) in ours[1]:
        return terms.FALSE
    return same_slot(first, second) or terms.TRUE


def same_slot(first: HostTerm, second: HostTerm) -> HostTerm | None:
    """For two pointers from an array of distinct buffers, the condition that they are one and the same."""
    ours, theirs = (each.value.slot if each.op == "symbol" else None for each in (first, second))
    if not ours or not theirs or ours.array != theirs.array:
        return None
    both = terms.offsets_of(ours.offset).joined(terms.offsets_of(theirs.offset))
    if not any(slot.is_unique and terms.offsets_of(slot.offset) == both for slot in (ours, theirs)):
        return None
    return build.compare("eq", build.total(build.difference(ours.offset, theirs.offset)), terms.ZERO)


@lru_cache(maxsize=1024)
def usable_origins(pointer: HostTerm) -> Origins:
    """To a kernel. A variable of the host counts if it was assigned, and not if a call merely could have stored it."""
    # What a call that is not followed gives may always be a buffer of its own, which is no plain input.
    is_from_call = any(each.is_foreign and (each.kind != "input" or each.path or each.last) for each in pointer.origins)
    is_named = terms.split_pointer(pointer)[0].op == "object"
    return {
        origin: at
        for origin, at in pointer.origins.items()
        if origin.is_buffer or is_named or (origin.kind != "handle" and not (is_from_call and at == ANY_OFFSET))
    }


def may_share_buffer(first: HostTerm, second: HostTerm) -> bool:
    """As far as a kernel is concerned."""
    if not any(terms.split_pointer(each)[0].op == "object" for each in (first, second)):
        ours, theirs = usable_origins(first), usable_origins(second)
        is_same = terms.split_pointer(first)[0] is terms.split_pointer(second)[0]
        if not (is_same or ANYWHERE in ours or ANYWHERE in theirs or distance(ours, theirs)):
            return False
    return any(way is not terms.FALSE for way in _ways_to_share(first, second))
