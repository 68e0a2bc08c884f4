"""Combines launches: one over another, and many into few."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce

from raceproof.core.expression import ArrayFact, Expression, Item, Name, Number, Operation, chain, show, walk
from raceproof.ir.buffers import HostBuffer
from raceproof.ir.launch import DIMENSION_NAMES, Launch

MAX_ALTERNATIVES = 64
WIDEST_ACCESS = 32  # pointers that are a multiple of so many bytes apart are aligned alike


def names_in(expression: Expression) -> set[str]:
    names = {part.name for part in walk(expression) if isinstance(part, Name)}
    names.update(show(part) for part in walk(expression) if isinstance(part, Item))
    return names | {part.array for part in walk(expression) if isinstance(part, Item | ArrayFact)}


def fixed_values(launch: Launch) -> dict[str, int | float]:
    sizes = zip(DIMENSION_NAMES, (*launch.block, *launch.grid), strict=True)
    return {name: size for name, size in sizes if size is not None} | dict(launch.arguments)


def with_values(launch: Launch, values: Mapping[str, int | float]) -> Launch:
    """The launch with just these sizes and arguments fixed."""
    bx, by, bz, gx, gy, gz = (int(values[name]) if name in values else None for name in DIMENSION_NAMES)
    arguments = {name: value for name, value in values.items() if name not in DIMENSION_NAMES}
    return replace(launch, block=(bx, by, bz), grid=(gx, gy, gz), arguments=arguments)


def overlaid(base: Launch, top: Launch) -> Launch:
    """What the top fixes replaces what the base does. Assumptions add up."""
    values = {name: value for name, value in fixed_values(base).items() if name not in top.arrays}
    spoken_of = {*fixed_values(top), *(name for each in top.assumptions for name in names_in(each))}
    return replace(
        with_values(base, values | fixed_values(top)),
        shared_bytes=base.shared_bytes if top.shared_bytes is None else top.shared_bytes,
        arrays={**base.arrays, **top.arrays},
        words={**base.words, **top.words},
        assumptions=tuple(dict.fromkeys(base.assumptions + top.assumptions)),
        host_variables={**base.host_variables, **top.host_variables},
        aliases=base.aliases + top.aliases,
        not_defaulted=base.not_defaulted | top.not_defaulted,
        any_size=base.any_size or top.any_size,
        cluster=top.cluster or base.cluster,
        tensor_maps={**base.tensor_maps, **top.tensor_maps},
        unabridged=() if spoken_of else base.unabridged,
        first_rounds=() if spoken_of else base.first_rounds,
        unfollowed=tuple(name for name in base.unfollowed if name not in spoken_of),
    )


def keeping(launch: Launch, assumptions: Iterable[Expression]) -> Launch:
    """The launch with just these assumptions, and the host variables that they use."""
    kept = tuple(assumptions)
    used = {name for assumption in kept for name in names_in(assumption)}
    variables = {name: bounds for name, bounds in launch.host_variables.items() if name in used}
    return replace(launch, assumptions=kept, host_variables=variables)


def silent_on(launch: Launch, names: set[str]) -> Launch:
    """The launch without anything that it says of the names."""
    values = {name: value for name, value in fixed_values(launch).items() if name not in names}
    opened = {name for name in names if name in DIMENSION_NAMES and launch.size(name) != 1}
    launch = replace(with_values(launch, values), not_defaulted=launch.not_defaulted | opened)
    launch = replace(launch, unstated=tuple(name for name in launch.unstated if name not in names))
    launch = replace(launch, switches=tuple(each for each in launch.switches if each.argument not in names))
    return keeping(launch, (each for each in launch.assumptions if not names_in(each) & names))


def joined(launches: list[Launch]) -> Launch:
    """One launch that covers several with the same aliases: exactly if they are few, else by what they all say."""
    values = [fixed_values(launch) for launch in launches]
    common = {name: value for name, value in values[0].items() if all(each.get(name) == value for each in values)}
    shared = [each for each in launches[0].assumptions if all(each in other.assumptions for other in launches)]
    bounds: dict[str, list[int]] = defaultdict(list)
    alternatives: list[Expression] = []
    for launch, fixed in zip(launches, values, strict=True):
        own: list[Expression] = [
            Operation("==", (Name(name), Number(value)))
            for name, value in fixed.items()
            if name not in common and isinstance(value, int)
        ]
        own += [each for each in launch.assumptions if each not in shared]
        alternatives += [chain("&&", own)] if own else []
        for name, ends in launch.host_variables.items():
            bounds[name] += ends
    if len(alternatives) == len(launches) <= MAX_ALTERNATIVES:
        shared.append(chain("||", alternatives))
    else:
        for name in (name for name in values[0] if name not in common):
            taken = [value for each in values if isinstance(value := each.get(name), int)]
            limits = ((">=", min(taken)), ("<=", max(taken))) if len(taken) == len(values) else ()
            shared += [Operation(op, (Name(name), Number(end))) for op, end in limits]
    origins = list(dict.fromkeys(launch.origin or "" for launch in launches))
    result = replace(
        with_values(launches[0], common),
        shared_bytes=launches[0].shared_bytes if len({launch.shared_bytes for launch in launches}) == 1 else None,
        host_variables={name: (min(ends), max(ends)) for name, ends in bounds.items()},
        not_defaulted=frozenset(name for name in DIMENSION_NAMES if name[-1] != "x" and name not in common),
        unstated=tuple(dict.fromkeys(name for launch in launches for name in launch.unstated)),
        unabridged=_unabridged(launches),
        unfollowed=tuple(dict.fromkeys(name for launch in launches for name in launch.unfollowed)),
        behind_textures=tuple(dict.fromkeys(name for launch in launches for name in launch.behind_textures)),
        switches=tuple(dict.fromkeys(each for launch in launches for each in launch.switches)),
        origin=origins[0] + (f" and {len(origins) - 1} more" if len(origins) > 1 else ""),
    )
    return with_lengths_of(keeping(result, shared), _common_lengths(launches))


def _unabridged(launches: list[Launch]) -> tuple[Launch, ...]:
    sites = tuple(site for each in launches for site in each.unabridged or (each,))
    return sites if any(each.unabridged for each in launches) and len(sites) <= MAX_ALTERNATIVES else ()


def join_exactly(launches: list[Launch]) -> bool:
    """Whether `joined` allows no integers that none of them does."""
    return len(launches) <= MAX_ALTERNATIVES and not any(each.size_variables for each in launches)


def with_lengths_of(launch: Launch, other: Launch) -> Launch:
    return replace(
        launch,
        buffers=other.buffers,
        shared_size=other.shared_size,
        size_variables=other.size_variables,
        size_assumptions=other.size_assumptions,
        size_premises=other.size_premises,
        is_guessed=other.is_guessed,
    )


def merged_lengths(first: Launch, second: Launch) -> Launch | None:
    """Of two launches that differ in their buffers alone, one that has the faults of both, if there is one."""
    if replace(with_lengths_of(second, first), buffers={}) != replace(second, buffers={}):
        return None
    buffers = {}
    for name in {**first.buffers, **second.buffers}:
        ours, theirs = (each.buffers.get(name, HostBuffer(offset=Number(0))) for each in (first, second))
        if ours[:2] != theirs[:2]:
            if not all(isinstance(each, Number) for each in (*ours[:2], *theirs[:2])):
                return None
            if (
                len({each.offset.value % WIDEST_ACCESS for each in (ours, theirs) if isinstance(each.offset, Number)})
                > 1
            ):
                return None
            shorter = min(ours, theirs, key=lambda each: each.remaining or ())
            ours = ours._replace(remaining=shorter.remaining, allocated_at=shorter.allocated_at)
            ours = ours._replace(offset=min(ours.offset or Number(0), theirs.offset or Number(0)))
        buffers[name] = _either(ours, theirs)
    return replace(first, buffers=buffers, unabridged=_unabridged([first, second]))


def _either(first: HostBuffer, second: HostBuffer) -> HostBuffer:
    """The first, with what holds of the contents and the alignment of both."""
    contents = {first.contents, second.contents}
    return first._replace(
        contents="unwritten" if "unwritten" in contents else "any" if "any" in contents else "zero",
        alignment=min(first.alignment, second.alignment),
    )


def _common_lengths(launches: list[Launch]) -> Launch:
    """What they all say of their buffers without host variables, which mean something else in each."""
    private = {name for each in launches for name in each.size_variables}

    def common(values: Iterable[Expression | None]) -> Expression | None:
        first, *rest = set(values)
        return None if rest or (first and names_in(first) & private) else first

    buffers = {}
    for name in {name: None for each in launches for name in each.buffers}:
        own = [each.buffers.get(name, HostBuffer(offset=Number(0))) for each in launches]
        remaining, offset = common(each.remaining for each in own), common(each.offset for each in own)
        buffers[name] = reduce(_either, own)._replace(remaining=remaining, offset=offset)
    stated = (each for each in launches[0].size_assumptions if names_in(each).isdisjoint(private))
    return Launch(
        buffers=buffers,
        shared_size=common(each.shared_size for each in launches),
        size_assumptions=tuple(each for each in stated if all(each in other.size_assumptions for other in launches)),
        size_premises=tuple(dict.fromkeys(premise for each in launches for premise in each.size_premises)),
        is_guessed=any(each.is_guessed for each in launches),
    )
