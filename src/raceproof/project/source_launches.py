"""Turns the launch sites of a kernel into a short list of distinct launches to check.

The sites that cover the host code give the launches that a proof needs. Those that were followed round by round add
what certainly happens: a launch whose pointers do share a buffer, where the others only say that they may, and values
that a loop really passes, which a condition must not rule out.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from raceproof.core.errors import InputError
from raceproof.core.expression import Name, Operation, measured_array
from raceproof.host.cases import Splitter
from raceproof.host.launches import (
    fixed_values,
    join_exactly,
    joined,
    keeping,
    merged_lengths,
    names_in,
    overlaid,
    silent_on,
    with_lengths_of,
)
from raceproof.host.lengths import with_lower_bounds
from raceproof.host.relations import HostLaunch, MemoryRequest, covering_launches, followed_launches, overlapping_launch
from raceproof.host.sharing import Displacement
from raceproof.host.sites import LaunchSite
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.launch import DIMENSION_NAMES, Launch, validate
from raceproof.ir.refusals import Refusal
from raceproof.ir.values import I64, Register
from raceproof.project.host_side import KernelLaunches
from raceproof.project.python_launches import python_launches

MAX_LAUNCHES = 12
MAX_DOUBTED = 2
MAX_CONFIRMING = 6  # launches that are added because their pointers certainly share a buffer
MAX_COSTLY_SITES = 4  # of those that were followed
MAX_PLAIN_DEPTH = 10
ONLY_THESE = "the launches read from the source are the only ones"


def source_launches(sites: KernelLaunches, kernel: Kernel, given: Launch, most_shared: int | None) -> list[HostLaunch]:
    """`given` holds the options and settings. The list is never empty: with no launch to go by, all is open.

    `most_shared` is the architecture's limit on a block's shared memory, or None if memory is not checked.
    """
    memory = None if most_shared is None else MemoryRequest(given, most_shared)
    splitter, notes = Splitter(kernel), list[str]()
    read = [_at(origin, each) for origin, site in sites.covering for each in covering_launches(site, splitter, memory)]
    read += [each for site in sites.from_python for each in python_launches(site, kernel, memory)]
    found = _distinct(read)
    overlapping = overlapping_launch(Launch(), splitter) if sites.unread_may_share else None
    has_doubts = bool(overlapping) or any(each.launch.doubt for each in found)
    confirming = _closest(_followed(sites, splitter, True, memory)) if has_doubts else []
    followed = _followed(sites, splitter, False, None)
    examples = _valid([each for each in (*followed, *found) if not each.launch.doubt], kernel, given, [])
    results: list[HostLaunch] = []
    for each in _distinct([*_few(_valid(found, kernel, given, notes), kernel), *_valid(confirming, kernel, given, [])]):
        extended = _with_distances(kernel, each)
        if not _is_consistent(extended, silent_on(each.launch, set(fixed_values(given)))):
            notes.append(f"the launch at {each.launch.origin} is not checked: its guards or sizes rule it out")
            continue
        launch, premises = _overridden(each.launch, given, extended), (*each.launch.premises, ONLY_THESE)
        launch = replace(launch, premises=premises, doubt=each.launch.doubt, examples=_examples(each, examples, given))
        results.append(
            each._replace(launch=with_lengths_of(launch, _kept_lengths(each.launch, launch, given, extended)))
        )
    results = _distinct(results)
    if sites.unread or not results:
        results.append(HostLaunch(given, (), (sites.unread,) if sites.unread else ()))
    for each in _valid([overlapping] if overlapping else [], kernel, given, []):
        if each.displacements:
            results.append(HostLaunch(replace(given, doubt=each.launch.doubt), each.displacements, results[-1].notes))
    results[-1] = results[-1]._replace(notes=(*results[-1].notes, *dict.fromkeys(notes)))
    return _with_refusals(results, read)


def with_options(read: Launch, given: Launch, kernel: Kernel) -> Launch:
    """For a launch that was read from Python."""
    launch = replace(_overridden(read, given, kernel), premises=read.premises, doubt=read.doubt, computed=read.computed)
    return with_lengths_of(launch, _kept_lengths(read, launch, given, kernel))


def _with_refusals(results: list[HostLaunch], read: list[HostLaunch]) -> list[HostLaunch]:
    """Each goes to the first check of its own launch. One that is not checked for races goes to the first of all."""
    firsts = {each.launch.origin: number for number, each in reversed(list(enumerate(results)))}
    own: list[dict[object, Refusal]] = [{} for _ in results]
    for launch in (each.launch for each in read):
        for each in launch.refusals:
            own[firsts.get(launch.origin, 0)].setdefault((each.location[:2], each.condition, each.is_certain), each)
    return [
        each._replace(launch=replace(each.launch, refusals=tuple(refusals.values())))
        for each, refusals in zip(results, own, strict=True)
    ]


def _kept_lengths(read: Launch, overridden: Launch, given: Launch, kernel: Kernel) -> Launch:
    """An option that changes an argument asks about a launch for which the host would have allocated otherwise."""
    if given == Launch():
        return read
    stated = {*given.arrays, *(measured_array(name) for each in given.assumptions for name in names_in(each))}
    kept = replace(
        read,
        buffers={name: each for name, each in read.buffers.items() if name not in stated},
        shared_size=read.shared_size if given.shared_bytes is None else None,
    )
    is_same = all(overridden.arguments.get(name) == value for name, value in read.arguments.items())
    is_same = is_same and not any(
        measured_array(name) in stated - {None} for each in read.size_assumptions for name in names_in(each)
    )
    return kept if is_same and _is_consistent(kernel, with_lengths_of(overridden, kept).with_sizes()) else Launch()


def _followed(
    sites: KernelLaunches, splitter: Splitter, must_share: bool, memory: MemoryRequest | None
) -> list[HostLaunch]:
    # Rounds that pass the same values add nothing to the first of them.
    firsts: dict[object, tuple[str, LaunchSite]] = {}
    for origin, site in sites.followed:
        firsts.setdefault((site.sizes, *site.values()), (origin, site))
    wanted = [(origin, site) for origin, site in firsts.values() if not must_share or splitter.may_share(site)]
    # Each that rests on long formulas takes the solver, so the first and the last of them stand for the rest.
    costly = [number for number, (_, site) in enumerate(wanted) if _is_costly(site)]
    left_out = set(costly[MAX_COSTLY_SITES // 2 : -MAX_COSTLY_SITES // 2])
    return _distinct(
        _at(origin, each)
        for number, (origin, site) in enumerate(wanted)
        if number not in left_out
        for each in followed_launches(site, splitter, must_share, memory)
    )


def _is_costly(site: LaunchSite) -> bool:
    return any(each.depth > MAX_PLAIN_DEPTH for each in (*site.sizes, *site.values()))


def _at(origin: str, host: HostLaunch) -> HostLaunch:
    return host._replace(launch=replace(host.launch, origin=origin))


def _distinct(launches: Iterable[HostLaunch]) -> list[HostLaunch]:
    """Of those that allow the same, the first that has no doubt."""
    found: dict[str, list[HostLaunch]] = defaultdict(list)
    for each in launches:
        plain = replace(each.launch, origin=None, premises=(), doubt=None, examples=(), refusals=())
        alike = found[repr((each.displacements, with_lengths_of(plain, Launch())))]
        if alike and each.launch.doubt:
            continue
        alike[:] = [other for other in alike if not other.launch.doubt]
        for number, other in enumerate(alike):
            if launch := merged_lengths(other.launch, each.launch):
                alike[number] = other._replace(launch=launch)
                break
        else:
            alike.append(each)
    return [each for alike in found.values() for each in alike]


def _closest(launches: list[HostLaunch]) -> list[HostLaunch]:
    """The first and the last launch with each way of sharing. Pointers that are close are the likeliest to race."""
    ways: dict[object, list[HostLaunch]] = defaultdict(list)
    for each in launches:
        ways[each.launch.aliases, each.displacements].append(each)
    ranked = sorted(
        ways.values(), key=lambda way: min((abs(each.constant) for each in way[0].displacements), default=0)
    )
    firsts, lasts = ([way[end] for way in ranked[:MAX_CONFIRMING]] for end in (0, -1))
    differing = [
        last
        for first, last in zip(firsts, lasts, strict=True)
        if fixed_values(first.launch) != fixed_values(last.launch)
    ]
    return [*firsts, *differing][:MAX_CONFIRMING]


def _examples(host: HostLaunch, launches: list[HostLaunch], given: Launch) -> tuple[Launch, ...]:
    """The launches that fix more than this one, and agree with it."""
    fixed = fixed_values(host.launch).items()
    alike = (
        each.launch
        for each in launches
        if (each.launch.aliases, each.displacements) == (host.launch.aliases, host.displacements)
    )
    is_plain = given == Launch() and not host.launch.doubt
    narrower = (each for each in alike if is_plain and fixed < fixed_values(each).items())
    own = host.launch.examples if is_plain else ()
    return (*(Launch(each.block, each.grid, arguments=each.arguments) for each in narrower), *own)


def _valid(launches: list[HostLaunch], kernel: Kernel, given: Launch, notes: list[str]) -> list[HostLaunch]:
    valid = []
    for each in (_without_spoken_pointers(each, given) for each in launches):
        try:
            validate(silent_on(each.launch, set(fixed_values(given))), _with_distances(kernel, each))
        except InputError as problem:
            notes.append(f"the launch at {each.launch.origin} is not checked: {problem}")
        else:
            valid.append(each)
    return valid


def _is_consistent(kernel: Kernel, launch: Launch) -> bool:
    if not launch.assumptions:
        return True
    # The solver is slow to import.
    from raceproof.host.feasibility import is_consistent

    return is_consistent(kernel, launch)


def _with_distances(kernel: Kernel, host: HostLaunch) -> Kernel:
    """A kernel that has every argument which the launch speaks of."""
    names = [each.argument for each in host.displacements if each.scale]
    return replace(
        kernel, parameters=kernel.parameters + [Parameter(name, Register(name, I64), True) for name in names]
    )


def _without_spoken_pointers(host: HostLaunch, given: Launch) -> HostLaunch:
    """A pointer whose contents or value an option gives has a buffer of its own."""
    own = {*given.arrays, *given.arguments}
    spoken_of = own | {name for each in given.assumptions for name in names_in(each)}
    dropped = [each for each in host.displacements if each.pointer in spoken_of or each.anchor in given.arguments]
    groups = (tuple(name for name in group if name not in given.arguments) for group in host.launch.aliases)
    launch = silent_on(host.launch, {each.argument for each in dropped})
    launch = replace(launch, aliases=tuple(group for group in groups if len(group) > 1))
    launch = with_lengths_of(launch, Launch()) if dropped else launch
    return HostLaunch(launch, tuple(each for each in host.displacements if each not in dropped), host.notes)


def _few(launches: list[HostLaunch], kernel: Kernel) -> list[HostLaunch]:
    """Joins first the launches of each site, then all, as far as they pass the same pointers.

    Those with a doubt seldom end in a proof and never in a finding, so fewer of them are worth a check each.
    """
    plain, doubted = ([each for each in launches if bool(each.launch.doubt) == wanted] for wanted in (False, True))
    if len(doubted) > MAX_DOUBTED:
        launches = plain + _joined_down(doubted, kernel, MAX_DOUBTED)
    return _joined_down(launches, kernel, MAX_LAUNCHES)


def _joined_down(launches: list[HostLaunch], kernel: Kernel, most: int) -> list[HostLaunch]:
    pointers = {parameter.name for parameter in kernel.parameters if parameter.pointee}
    for by_site in (True, False):
        if len(launches) <= most:
            break
        groups = defaultdict(list)
        for launch, displacements, notes in launches:
            nulls = tuple(sorted(pointers & launch.arguments.keys()))
            sharing = (
                launch.aliases,
                nulls,
                launch.premises,
                launch.doubt,
                launch.cluster,
                *launch.tensor_maps.items(),
            )
            groups[displacements, notes, sharing, launch.origin if by_site else None].append(launch)
        launches = [HostLaunch(_as_one(group, kernel, key[0]), *key[:2]) for key, group in groups.items()]
    return launches


def _as_one(launches: list[Launch], kernel: Kernel, displacements: tuple[Displacement, ...]) -> Launch:
    if len(launches) == 1:
        return launches[0]
    launch = joined(launches)
    return (
        launch
        if join_exactly(launches)
        else with_lower_bounds(launch, kernel, [each.pointer for each in displacements])
    )


def _overridden(launch: Launch, given: Launch, kernel: Kernel) -> Launch:
    """A size that the launch computes from a given argument stays so computed, unless the options rule that out."""
    if given == Launch():
        return launch
    fixed = set(fixed_values(given))
    sizes = [Name(name) for name in DIMENSION_NAMES if name not in fixed]
    computed = [
        each
        for each in launch.assumptions
        if isinstance(each, Operation) and each.op == "==" and each.operands[0] in sizes
        if not names_in(each) & fixed.intersection(DIMENSION_NAMES)
    ]
    rest = silent_on(launch, fixed)
    assumed = {name for each in given.assumptions for name in names_in(each)}
    for candidate in (
        keeping(replace(rest, host_variables=launch.host_variables), dict.fromkeys([*computed, *rest.assumptions])),
        rest,
        silent_on(rest, assumed.difference(DIMENSION_NAMES)),
        silent_on(rest, assumed),
    ):
        if _is_consistent(kernel, overlaid(candidate, given)):
            return overlaid(candidate, given)
    rest = Launch(aliases=launch.aliases, origin=launch.origin, cluster=launch.cluster, tensor_maps=launch.tensor_maps)
    return overlaid(replace(rest, behind_textures=launch.behind_textures), given)
