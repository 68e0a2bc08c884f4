"""Says a launch in host code in the kernel's own terms: its sizes, its arguments, and how they are related.

    k<<<(n + 255) / 256, 256>>>(a, a + n, n);

gives `blockDim.x == 256`, `gridDim.x == (n + 255) / 256`, and a second pointer that is `4 * n` bytes after the first.
A relation that cannot be said is left out, which only leaves more open. If it was the distance between two pointers,
or if they only may share a buffer, the launch gets a doubt, and a second one has those pointers apart.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import gcd
from typing import NamedTuple

from raceproof.core.expression import Name, Operation
from raceproof.host import terms, walks
from raceproof.host.cases import LaunchCase, SplitCase, Splitter
from raceproof.host.equations import OpenArgument, integer_subjects, quotients, relate
from raceproof.host.guards import has_unread_guard
from raceproof.host.launch_limits import LimitCheck
from raceproof.host.launches import keeping, names_in, silent_on
from raceproof.host.lengths import SiteLengths
from raceproof.host.omissions import with_omissions
from raceproof.host.pruning import connected, is_unwieldy, without_loose_bounds
from raceproof.host.routines import float_value
from raceproof.host.sharing import Displacement, guesses, is_unread, share_buffer, variable_named
from raceproof.host.sites import LaunchSite
from raceproof.host.tensor_maps import SiteMaps
from raceproof.host.terms import HostTerm
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.ir.target import NVIDIA

MAX_NAMED_POINTERS = 8


class HostLaunch(NamedTuple):
    launch: Launch
    displacements: tuple[Displacement, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def shares_buffers(self) -> bool:
        return bool(self.launch.aliases or self.displacements)


class MemoryRequest(NamedTuple):
    """Asks for what only the memory check needs of a launch."""

    given: Launch  # the options and settings
    most_shared_bytes: int  # for a block of the architecture


class _Described(NamedTuple):
    host: HostLaunch
    unsure: list[tuple[str, str]]  # the pairs of its pointers whose distance is not known for certain
    subjects: list[OpenArgument]
    dropped_relations: bool


def covering_launches(site: LaunchSite, splitter: Splitter, memory: MemoryRequest | None) -> Iterator[HostLaunch]:
    """Launches that together allow all that the site can do."""
    for case in splitter.cases(site):
        described = plain, unsure, _, _ = _describe(case.values, splitter)
        if plain.shares_buffers and case.choices and not _is_taken(case, site):
            unsure = _pairs(plain)
        pointers = splitter.pointers(case.values)
        alignments = {base: _alignment(splitter.kernel, names) for base, names in pointers.items()}
        guessed = [_describe(case.values.where(guess), splitter).host for guess in guesses(alignments, case.unsure)]
        sure = [pair for pair in _pairs(plain) if pair not in unsure]
        doubted = [each for each in [plain] * bool(unsure) + guessed if _may_matter(each, splitter)]
        open_pairs = [pair for each in doubted for pair in _pairs(each) if pair not in sure]
        apart = _completed(
            described._replace(host=_apart(plain, unsure, open_pairs)), site, case.values, splitter, memory
        )
        yield apart
        for each in (_doubted(each, [pair for pair in _pairs(each) if pair not in sure]) for each in doubted):
            yield each._replace(launch=replace(each.launch, tensor_maps=apart.launch.tensor_maps))


def followed_launches(
    site: LaunchSite, splitter: Splitter, must_share: bool, memory: MemoryRequest | None
) -> Iterator[HostLaunch]:
    """The launches that certainly happen at a site which was followed round by round.

    Those that need not share a buffer serve as examples, and say no more than their constants.
    """
    used = set(walks.subterms([*site.sizes, *site.values()]))
    groups = walks.independent(site.facts) if must_share else []
    bearing = {fact for group in groups if any(walks.leaves(fact) & used for fact in group) for fact in group}
    for case in splitter.cases(site._replace(facts=tuple(fact for fact in site.facts if fact in bearing))):
        described = plain, unsure, _, _ = _describe(case.values, splitter)
        if not unsure and plain.shares_buffers >= must_share and _is_taken(case, site, whole_path=True):
            yield _completed(described, site, case.values, splitter, memory) if must_share else plain


def _completed(
    described: _Described, site: LaunchSite, case: LaunchCase, splitter: Splitter, memory: MemoryRequest | None
) -> HostLaunch:
    """With its tensor maps, its lengths, the limits that it may pass, and what it leaves out."""
    host, _, subjects, dropped_relations = described
    kernel, distances = splitter.kernel, {each.argument for each in host.displacements}
    subjects = [each for each in subjects if each.name in distances or kernel.parameter(each.name)]
    maps = SiteMaps(site, case, subjects, splitter)
    launch = replace(maps.added_to(host.launch), behind_textures=_written_behind_textures(site, case, splitter))
    if memory:
        lengths = SiteLengths(site, case, subjects, splitter, maps.tensors)
        launch = lengths.added_to(launch, {each.pointer for each in host.displacements})
        launch = LimitCheck(site, case, kernel, *memory).added_to(launch)
    return host._replace(launch=with_omissions(launch, case, kernel, dropped_relations))


def _written_behind_textures(site: LaunchSite, case: LaunchCase, splitter: Splitter) -> tuple[str, ...]:
    bases = {terms.split_pointer(case.resolve(each))[0] for each in site.behind_textures}
    pointers = splitter.pointers(case) if bases else {}
    return tuple(
        name for base, names in pointers.items() if base in bases for name in names if splitter.is_written(name)
    )


def overlapping_launch(launch: Launch, splitter: Splitter) -> HostLaunch | None:
    """With all pointers in one buffer, at any distances. None if that cannot matter."""
    kernel = splitter.kernel
    names = [each.name for each in kernel.parameters if each.pointee and each.name not in launch.arguments]
    shifted = tuple(Displacement(name, names[0], 0, _alignment(kernel, [name, names[0]])) for name in names[1:])
    host = HostLaunch(launch, shifted)
    return _doubted(host, _pairs(host)) if _may_matter(host, splitter) else None


def _is_taken(case: SplitCase, site: LaunchSite, whole_path: bool = False) -> bool:
    from raceproof.host.feasibility import feasibility

    is_lost = any(choice.is_lost for choice in case.choices)
    return not is_lost and feasibility(case.choices, site.facts, whole_path) == "taken"


def _alignment(kernel: Kernel, names: list[str]) -> int:
    """The size of the smallest scalar that these pointers lead to."""
    elements = [each.element for each in kernel.allocations if each.name in names]
    return gcd(*(field.type.size for each in elements for field in each.fields)) or 1 if all(elements) else 1  # type: ignore[union-attr]


def _pairs(host: HostLaunch) -> list[tuple[str, str]]:
    """Each pointer that lies in another's buffer, with that other."""
    same = [(name, group[0]) for group in host.launch.aliases for name in group[1:]]
    return same + [(each.pointer, each.anchor) for each in host.displacements]


def _may_matter(host: HostLaunch, splitter: Splitter) -> bool:
    return any(splitter.is_written(name) for pair in _pairs(host) for name in pair)


def _apart(host: HostLaunch, unsure: list[tuple[str, str]], open_pairs: Iterable[tuple[str, str]]) -> HostLaunch:
    gone = [each for each in host.displacements if (each.pointer, each.anchor) in unsure]
    launch = silent_on(host.launch, {each.argument for each in gone})
    aliases = tuple(group for group in launch.aliases if (group[1], group[0]) not in unsure)
    premises = (*launch.premises, *(f"{names} do not overlap" for names in _groups(open_pairs)))
    kept = tuple(each for each in host.displacements if each not in gone)
    return HostLaunch(replace(launch, aliases=aliases, premises=premises), kept)


def _groups(pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    """`b, c and a`, for the pointers that are paired with `a`."""
    groups: dict[str, list[str]] = defaultdict(list)
    for pointer, anchor in dict.fromkeys(pairs):
        groups[anchor].append(pointer)
    for anchor, names in groups.items():
        if len(names) > MAX_NAMED_POINTERS:
            yield f"{anchor}, {names[0]} and {len(names) - 1} more pointers"
        else:
            yield f"{', '.join(names)} and {anchor}"


def _doubted(host: HostLaunch, pairs: list[tuple[str, str]]) -> HostLaunch:
    names = ", and ".join(_groups(pairs or _pairs(host)))
    doubt = f"{names} may lie in one buffer, as far as the host code was followed, and may race if they overlap"
    return host._replace(launch=replace(host.launch, doubt=doubt))


def _describe(values: LaunchCase, splitter: Splitter) -> _Described:
    kernel = splitter.kernel
    fixed: dict[str, int | float] = {}
    unknowns = integer_subjects(values, kernel)
    buffers: dict[HostTerm, list[tuple[Parameter, HostTerm]]] = defaultdict(list)
    for parameter, value in zip(kernel.parameters, values.arguments, strict=True):
        kind = parameter.register.type.kind
        if kind == "pointer" and value is terms.ZERO:
            fixed[parameter.name] = 0
        elif kind == "pointer":
            base, offset = terms.split_pointer(value)
            is_number = base.is_constant
            buffers[terms.ZERO if is_number else base].append((parameter, value if value.is_constant else offset))
        elif kind == "int" and value.is_constant:
            fixed[parameter.name] = value.signed if parameter.signed and value.bits > 1 else value.value
        elif kind == "float" and (number := float_value(value)) is not None and number - number == 0:
            fixed[parameter.name] = number
    aliases: list[tuple[str, ...]] = []
    distances: dict[Displacement, HostTerm] = {}
    for buffer, pointers in buffers.items():
        variable = variable_named(buffer.value.origin, kernel) if buffer.op == "object" else None
        groups, shifted = share_buffer(pointers, variable)
        aliases += groups
        distances |= dict(shifted)
    unknowns += [OpenArgument(each.argument, distance, True) for each, distance in distances.items() if each.scale]
    open_sizes = {name: size for name, size in zip(DIMENSION_NAMES, values.sizes, strict=True) if not size.is_constant}
    tested = [
        (parameter.name, test)
        for parameter, value in zip(kernel.parameters, values.arguments, strict=True)
        if parameter.pointee and splitter.steering.is_compared(parameter) and not value.is_constant
        if all(each.pointer != parameter.name for each in distances)
        for test in values.not_null(value)
    ]
    relations, translator = relate(unknowns, open_sizes, values.facts, kernel, not_null=tested)
    host_variables = translator.host_variables
    unwieldy = [each for each in relations if is_unwieldy(each, host_variables)]
    undefined = [each.operands[0] for each in unwieldy if isinstance(each, Operation) and each.op == "=="]
    unread = {each.argument for each, distance in distances.items() if is_unread(distance)}
    unsure = [
        each
        for each, distance in distances.items()
        if distance.is_lost
        or Name(each.argument) in undefined
        or not translator.spells([distance])
        or has_unread_guard([distance], values.facts)
    ]
    kept = [each for each in relations if each not in unwieldy and not names_in(each) & unread]
    bx, by, bz, gx, gy, gz = (size.value if size.is_constant else None for size in values.sizes)
    cluster = [size.value for size in values.cluster if size.is_constant and size.value]
    launch = Launch(
        (bx, by, bz),
        (gx, gy, gz),
        values.shared_bytes.value if values.shared_bytes.is_constant else None,
        fixed,
        host_variables=host_variables,
        premises=tuple(translator.premises),
        aliases=tuple(aliases),
        not_defaulted=frozenset(name for name in open_sizes if name[-1] != "x"),
        cluster=(cluster[0], cluster[1], cluster[2]) if len(cluster) == 3 else None,
        unstated=splitter.steering.unstated(values.arguments, values.facts),
        switches=splitter.steering.switches(values.arguments, values.facts),
    )
    wide = [name for name, (_, greatest) in host_variables.items() if greatest >= NVIDIA.max_grid[0]]
    launch = keeping(launch, connected(without_loose_bounds(kept, wide), host_variables))
    numbers = [each.term for each in unknowns]
    unbounded = any(walks.leaves(each).isdisjoint(translator.named) for each in quotients(numbers))
    dropped = bool(unwieldy) or unbounded or not translator.spells([*numbers, *open_sizes.values()])
    pairs = [(each.pointer, each.anchor) for each in unsure]
    return _Described(HostLaunch(launch, tuple(distances)), pairs, unknowns, dropped)
