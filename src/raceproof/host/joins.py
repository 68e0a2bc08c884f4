"""Which inputs of a function may share a buffer, because of what code in sight did before it was called.

    void setup() { cudaMalloc(&in, bytes); out = in; }
    void step()  { k<<<...>>>(in, out); }

Reading starts at `step` too, with `in` and `out` unknown. Inputs count as separate arrays, so each run reports the
pairs that it may leave in one buffer: in globals, in structs that it is given, and in the arguments of a call that it
does not follow. A run that starts with such a pair gives both inputs one more origin, which they have in common.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import combinations

from raceproof.host import build, terms
from raceproof.host.aliasing import may_share_buffer, possible_distance
from raceproof.host.arguments import ArgumentPair
from raceproof.host.memory import HostMemory
from raceproof.host.origins import (
    ALL_JOINED,
    ANY_OFFSET,
    ANYWHERE,
    MAX_PATH,
    NOWHERE,
    START,
    Offsets,
    Origin,
    Origins,
    at_any_offset,
    shifted,
    union,
)
from raceproof.host.program import HostProgram
from raceproof.host.states import HostState, locate
from raceproof.host.terms import HostTerm
from raceproof.host.unseen import UnseenEffects

MAX_POINTERS = 200
MAX_PAIRS = 40
MAX_COMPARED_DEPTH = 12
MAX_EXACT_ORIGINS = 4  # of a pointer whose target is read field by field

_IDLE_KINDS = ("joined", "replaced", "handle")  # of origins that show no buffer to have been stored in a cell
_ADDED_KINDS = (*_IDLE_KINDS, "anywhere")  # of those that a pointer may have beside its own

# Inputs are named by origins. The value is how far the second may be after the first.
Joins = Mapping[tuple[Origin, Origin], Offsets]
EVERYTHING_JOINED: Joins = {(ALL_JOINED, ALL_JOINED): ANY_OFFSET}


def with_joins(known: Joins, more: Joins) -> Joins:
    return {**known, **{pair: known.get(pair, offsets).joined(offsets) for pair, offsets in more.items()}}


def joins_of_arguments(program: HostProgram, function: str, pairs: Collection[ArgumentPair]) -> Joins:
    """For a call that is known by its text, which does not show the object of a method, or what globals hold."""
    positions = program.source_positions(function)
    if any(pair.out_of != len(set(positions) - {None}) for pair in pairs):
        return EVERYTHING_JOINED
    shared = {None, *(pair.first for pair in pairs), *(pair.second for pair in pairs)}
    names = [Origin("input", number) for number, position in enumerate(positions) if position in shared]
    variables = filter(program.variables.may_hold_pointers, program.reached_from(function))
    names += [Origin("global", name).beyond() for name in variables]
    return {(ALL_JOINED, name): ANY_OFFSET for name in names}


def concern_the_host(joins: Joins) -> bool:
    """Whether they say more than that the memory which kernels were given may hold any pointer."""
    return any(first != ANYWHERE or not second.last for first, second in joins)


def coarse(joins: Joins) -> Joins:
    """Fewer pairs that say more: all that are named may be in one buffer."""
    kept = {pair: offsets for pair, offsets in joins.items() if _is_common(pair[0])}
    names = (name for pair in joins if pair not in kept for name in pair)
    return kept | {_with_all(name): ANY_OFFSET for name in names}


def _with_all(name: Origin) -> tuple[Origin, Origin]:
    """A pointer in a field is told from those that it leads to, which are not told from each other."""
    return ALL_JOINED, Origin(name.kind, name.name, name.path[:1]).beyond() if name.path[1:] or name.last else name


def _is_common(name: Origin) -> bool:
    """Whether the first of a pair is no input, but the origin that the second gets."""
    return name.kind == "device" or name in (ALL_JOINED, ANYWHERE)


def find_joins(
    unseen: UnseenEffects, state: HostState, values: Iterable[tuple[Origin, HostTerm]], reported: Joins | None = None
) -> Joins:
    """Among some values and all that they lead to. Each comes with the name by which another run will know it.

    With `reported`, the pairs are for other entry points. Those that add nothing to it may then be left out, and so
    may two cells that hold what they did at the start: whatever joined them reports that itself.
    """
    changed: set[Origin] | None = None if reported is None else set()
    memory, reported = unseen.memory, reported or {}
    found: list[tuple[Origin, HostTerm, tuple[Origins, ...]]] = [(name, each, ()) for name, each in values]
    joins: dict[tuple[Origin, Origin], Offsets] = {}
    heaps: dict[frozenset[Origin], Origins] = {}
    for name, pointer, way in found:
        if len(found) > MAX_POINTERS:
            return EVERYTHING_JOINED
        origins = pointer.origins
        if name.last or not origins or origins in way:
            continue
        fields: Iterable[tuple[Origin, HostTerm, bool]]
        if len(origins) <= MAX_EXACT_ORIGINS and len(name.path) < MAX_PATH and ANY_OFFSET not in origins.values():
            fields = ((name.field(at), value, repeats) for at, value, repeats in _fields(memory, state, pointer))
        else:
            # What a vague pointer leads to is taken as one heap.
            key = frozenset(origins)
            if key not in heaps:
                held = unseen.reachable(state, memory.pointers_in(state, list(origins), set()))
                heaps[key] = at_any_offset(each for each in held if each.is_buffer)
            buffers = heaps[key]
            fields = [(name.beyond(), terms.lost(64, "", buffers, True), True)] if buffers else []
        for field, value, may_repeat in fields:
            found.append((field, value, (*way, origins)))
            if changed is not None and (name in changed or not _is_as_found(memory, value, origins, field)):
                changed.add(field)
            is_news = changed is None or field in changed
            if may_repeat and is_news and any(each.is_buffer for each in _beyond_anywhere(value).origins):
                joins[field, field] = ANY_OFFSET
    inputs = [(name, value) for name, value, _ in found if name.kind == "input" or name.is_foreign]
    inputs += _unlisted_sources(inputs, changed or ())
    # No kernel writes a string or a function, so it does not matter if one is named twice.
    pointers = [
        (name, value) for name, value in inputs if not all(map(memory.program.variables.is_constant, value.origins))
    ]
    # What a kernel has written may point anywhere. To say that once saves a pair with every other pointer.
    wild = {name: None for name, value in pointers if ANYWHERE in value.origins}
    joins |= {(ANYWHERE, name): ANY_OFFSET for name in wild if changed is None or name in changed}
    pointers = [(name, _beyond_anywhere(value)) for name, value in pointers]
    memory.work += len(pointers) * sum(len(value.origins) for _, value in pointers) // 2
    wide = {name: _with_all(name) for name, _ in pointers}
    settled = {pair for pair in wide.values() if pair in reported}
    for (name, value), (other_name, other) in combinations(pointers, 2):
        known = reported.get((name, other_name))
        if (name in wild and other_name in wild) or (changed is not None and changed.isdisjoint((name, other_name))):
            continue
        if known == ANY_OFFSET or (wide[name] in settled and wide[other_name] in settled):
            continue
        if (apart := possible_distance(value, other)) and not (known and known.joined(apart) == known):
            # Comparing two long chains of choices costs more than it may save.
            is_tangled = min(value.depth, other.depth) > MAX_COMPARED_DEPTH
            memory.work += 0 if is_tangled else 4 * value.depth * other.depth
            if is_tangled or may_share_buffer(value, other):
                joins[name, other_name] = joins.get((name, other_name), apart).joined(apart)
                if len(joins) > MAX_PAIRS:
                    settled.update((wide[name], wide[other_name]))
    for name, value in pointers:
        joins |= {(origin, name): ANY_OFFSET for origin in value.origins if origin.kind == "device"}
    return joins if len(joins) <= MAX_PAIRS else coarse(joins)


def _unlisted_sources(
    cells: list[tuple[Origin, HostTerm]], changed: Collection[Origin]
) -> list[tuple[Origin, HostTerm]]:
    """After `if (flag) out = in;`, the state may have no cell for the global `in`, which is as it was found."""
    listed = {name[:2] for name, _ in cells if name.last} | {name for name, _ in cells}
    held = (origin for name, value in cells if name in changed for origin in value.origins)
    sources = dict.fromkeys(each for each in held if each.kind == "global" and each.is_foreign)
    return [(each, terms.lost(64, "", {each: START}, True)) for each in sources if listed.isdisjoint((each, each[:2]))]


def _beyond_anywhere(value: HostTerm) -> HostTerm:
    """What is left to say of a pointer, once it is known whether it may be in any buffer."""
    if ANYWHERE not in value.origins:
        return value
    return terms.lost(64, "", at_any_offset(each for each in value.origins if not each.is_buffer), True)


def _is_as_found(memory: HostMemory, value: HostTerm, holder: Origins, name: Origin) -> bool:
    """Whether a cell has no more than its first contents, and what the joins at the start added to them."""
    # A kernel that is given a joined input may reach any struct. What it really reaches shows in the run without joins.
    is_exact = memory.all_inputs_joined or ALL_JOINED not in memory.on_device
    is_on_device = is_exact and ANYWHERE in memory.first_contents(holder)
    holder = {origin: at for origin, at in holder.items() if origin.kind not in _ADDED_KINDS} or holder
    if is_on_device or not all(each.is_foreign or each.kind == "global" for each in holder):
        return False
    if memory.rearranged.isdisjoint(origin[:2] for origin in holder):
        return True
    if name.last or name.path[-1].step:
        return False  # `table[i] = table[j]` leaves the table with the origins that it had
    # `out += 64` changes its distance from a pointer that it was joined to.
    own = {origin.field(at.plus(name.path[-1])): START for origin, at in holder.items()}
    return own == {origin: at for origin, at in value.origins.items() if origin.kind not in _IDLE_KINDS}


def _fields(memory: HostMemory, state: HostState, pointer: HostTerm) -> Iterator[tuple[Offsets, HostTerm, bool]]:
    region, start = locate(pointer)
    known = {Offsets(at - start): cell for at, cell in memory.cells(state, region).items()}
    yield from ((at, build.as_pointer(cell), False) for at, cell in known.items() if cell.bits == 64 and cell.origins)
    others: dict[Offsets, tuple[Origins, bool]] = {}
    for each in memory.contents(state, pointer.origins, region):
        at = each.at if each.size == 8 else ANY_OFFSET
        if each.size >= 8 and at not in known:
            origins, may_repeat = others.get(at) or (memory.first_contents(shifted(pointer.origins, at)), False)
            is_second = bool(
                at.step and possible_distance(terms.lost(64, "", origins), terms.lost(64, "", each.origins))
            )
            others[at] = union(origins, each.origins), may_repeat or each.may_repeat or is_second
    yield from (
        (at, terms.lost(64, "", origins, True), repeats) for at, (origins, repeats) in others.items() if origins
    )


def apply_joins(memory: HostMemory, joins: Joins, root: Origin, pointer: Origins) -> Origins:
    """Joins the inputs that are named from one root, to which a pointer points. Gives the pointer's further origins."""
    further: Origins = NOWHERE
    for pair, apart in joins.items():
        common = pair[0] if _is_common(pair[0]) else Origin("joined", pair)
        for name, offsets in zip(pair, (START, apart), strict=True):
            if name[:2] != root[:2]:
                continue
            if name == root:
                further = union(further, {common: offsets})
                continue
            holder = pointer
            for step in name.path if name.last else name.path[:-1]:
                holder = {origin.field(at.plus(step)): START for origin, at in holder.items()}
            if name.last:
                holder = {each: ANY_OFFSET for origin in holder for each in (origin, origin.beyond())}
            memory.remember(shifted(holder, name.last or name.path[-1]), 8, {common: offsets}, may_repeat=True)
    return further


def joined_behind_globals(memory: HostMemory, state: HostState, joins: Joins) -> Iterator[Origin]:
    """After `current = &pair`, a callback that joins `current->in` and `current->out` joins those of `pair`."""
    for region, cells in state.memory.items():
        for cell in cells.values() if region.op == "object" and region.value.origin.kind == "global" else ():
            if cell.op == "object" and sum(each.is_pointer for each in state.memory.get(cell, {}).values()) > 1:
                memory.roots_read.add(root := region.value.origin[:2])
                if any(each[:2] == root and each.path[1:] for pair in joins for each in pair):
                    yield cell.value.origin
