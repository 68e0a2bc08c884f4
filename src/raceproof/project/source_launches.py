"""Turns the launch sites of a kernel into a short list of distinct launches that can happen."""

from collections import defaultdict
from dataclasses import replace

from raceproof.core.errors import InputError
from raceproof.core.expression import Name, Operation
from raceproof.host.launches import fixed_values, joined, keeping, names_in, overlaid, silent_on
from raceproof.host.relations import HostLaunch, host_launches
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.launch import DIMENSION_NAMES, Launch, validate
from raceproof.ir.values import I64, Register
from raceproof.project.consistency import is_consistent
from raceproof.project.prepared import Selected

MAX_LAUNCHES = 12
ONLY_THESE = "the launches read from the source are the only ones"


def source_launches(selected: Selected, kernel: Kernel, given: Launch) -> list[HostLaunch]:
    """`given` holds the options and settings. The list is never empty: with no launch to go by, all is open."""
    found: list[HostLaunch] = []
    for origin, site in selected.sites:
        for each in host_launches(site, kernel):
            if not any(_same(each, other) for other in found[-100:]):
                found.append(each._replace(launch=replace(each.launch, origin=origin)))
    usable: list[HostLaunch] = []
    notes = []
    for each in found:
        each = _without_spoken_pointers(each, given)
        try:
            validate(silent_on(each.launch, set(fixed_values(given))), _with_distances(kernel, each))
        except InputError as problem:
            notes.append(f"the launch at {each.launch.origin} is not checked: {problem}")
        else:
            usable.append(each)
    results: list[HostLaunch] = []
    for each in _few(usable, kernel):
        extended = _with_distances(kernel, each)
        if not is_consistent(extended, silent_on(each.launch, set(fixed_values(given)))):
            notes.append(f"the launch at {each.launch.origin} is not checked: its guards or sizes rule it out")
            continue
        launch, premises = _overridden(each.launch, given, extended), (*each.launch.premises, ONLY_THESE)
        each = each._replace(launch=replace(launch, premises=premises, doubt=each.launch.doubt))
        if not any(_same(each, other) for other in results):
            results.append(each)
    if selected.unread or not results:
        results.append(HostLaunch(given, (), (selected.unread,) if selected.unread else ()))
    results[-1] = results[-1]._replace(notes=(*results[-1].notes, *dict.fromkeys(notes)))
    return results


def _same(one: HostLaunch, other: HostLaunch) -> bool:
    return one.displacements == other.displacements and replace(one.launch, origin=other.launch.origin) == other.launch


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
    return HostLaunch(launch, tuple(each for each in host.displacements if each not in dropped), host.notes)


def _few(launches: list[HostLaunch], kernel: Kernel) -> list[HostLaunch]:
    """Joins first the launches of each site, then all, as far as they pass the same pointers."""
    pointers = {parameter.name for parameter in kernel.parameters if parameter.pointee}
    for by_site in (True, False):
        if len(launches) <= MAX_LAUNCHES:
            break
        groups = defaultdict(list)
        for launch, displacements, notes in launches:
            nulls = tuple(sorted(pointers & launch.arguments.keys()))
            sharing = (launch.aliases, nulls, launch.premises, launch.doubt)
            groups[displacements, notes, sharing, launch.origin if by_site else None].append(launch)
        launches = [HostLaunch(joined(group) if group[1:] else group[0], *key[:2]) for key, group in groups.items()]
    return launches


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
        if is_consistent(kernel, overlaid(candidate, given)):
            return overlaid(candidate, given)
    return replace(given, origin=launch.origin, aliases=launch.aliases)
