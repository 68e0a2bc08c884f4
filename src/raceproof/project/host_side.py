"""Compiles the host side of a unit and finds the launches of its kernels, if it has any."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from raceproof.frontend import CompileError, KernelEntry
from raceproof.frontend.cuda.toolchain import conventions
from raceproof.host.arguments import ArgumentPair
from raceproof.project.merging import UNREAD_LAUNCH
from raceproof.project.python_sites import PythonLaunch
from raceproof.project.recovery.compilation import Compilation
from raceproof.project.recovery.dependence import DoubtedNames
from raceproof.project.request import Unit
from raceproof.project.text.files import Edit, Files
from raceproof.project.unread_arguments import CallTexts
from raceproof.project.unseen_calls import LAUNCH, declared_for_other_files, unseen_calls, words_left_out

if TYPE_CHECKING:
    from raceproof.host.program import HostProgram
    from raceproof.host.sites import LaunchSite
    from raceproof.project.callers import Callers

MAX_SITES = 2000


class KernelLaunches(NamedTuple):
    """The sites of `host.kernel_sites.KernelSites`, each with where it is."""

    covering: tuple[tuple[str, "LaunchSite"], ...] = ()
    followed: tuple[tuple[str, "LaunchSite"], ...] = ()
    unread: str | None = None  # a note, if there may be others
    unread_may_share: bool = False
    from_python: tuple[PythonLaunch, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Unknowns can form a chain too long for pickle's recursion, unless it meets the oldest first."""
        sites = [site for _, site in (*self.covering, *self.followed)]
        if not sites:
            return KernelLaunches, tuple(self)
        from raceproof.host.walks import ancestry

        unknowns = ancestry(term for site in sites for term in (*site.sizes, *site.values(), *site.facts))
        return _unpickled, (unknowns, *self)


def _unpickled(_unknowns: object, *fields: Any) -> KernelLaunches:
    return KernelLaunches(*fields)


NO_LAUNCHES = KernelLaunches()


def base_name(name: str) -> str:
    """`reduce` for `ops::reduce<float, 256>`."""
    return name.partition("<")[0].rpartition("::")[2].strip()


class HostSide(NamedTuple):
    launches: Mapping[str, KernelLaunches] = {}  # by the kernel's symbol
    notes: tuple[str, ...] = ()  # on the whole file
    other_files: tuple[str, ...] = ()  # that bear on the launches, and are not part of the unit


def python_side(entries: list[KernelEntry], unit: Unit) -> HostSide:
    """For a string that CuPy or PyCUDA compiles, whose host code is the Python around it."""
    launches = {}
    for entry in entries:
        own = [each for each in unit.python_launches if entry.matches(each.kernel)]
        read = tuple(each for each in own if each.place)
        note = f"{UNREAD_LAUNCH} by Python code that was not followed, so this check leaves all open"
        launches[entry.symbol] = KernelLaunches(unread=note if 0 < len(read) < len(own) else None, from_python=read)
    return HostSide(launches)


def read_host_side(
    compilation: Compilation, entries: list[KernelEntry], dependence: DoubtedNames, unit: Unit
) -> HostSide:
    if unit.python_launches:
        return python_side(entries, unit)
    files = compilation.files
    launches_here = any(LAUNCH.search(outline.text) for _, outline in files.originals())
    if not entries or not (launches_here or any(base_name(entry.name) in unit.mentions for entry in entries)):
        return HostSide()
    from raceproof.host.linking import link
    from raceproof.host.program import HostProgram
    from raceproof.project.callers import Callers
    from raceproof.project.declarations import ConstantParameters, enumerated_variables, lookalikes

    _keep_unused_wrappers(files)
    try:
        text = compilation.compile(host=True).text if launches_here or unit.launched_elsewhere else ""
    except CompileError as failure:
        first = next((line for line in str(failure).splitlines() if "error" in line), str(failure))
        texts = CallTexts((outline for _, outline in files.originals()), files.expanded)
        note = f"{UNREAD_LAUNCH} by host code that does not compile, so this check leaves all open"
        sharing = (entry.symbol for entry in entries if texts.sharing(base_name(entry.name)))
        unread = dict.fromkeys(sharing, KernelLaunches(unread=note, unread_may_share=True))
        return HostSide(unread, (f"launches were not read, as the host code does not compile: {first}",))
    kernels = {entry.symbol for entry in entries}
    callers = Callers(compilation, unit.mentions)

    def linked(*texts: str) -> HostProgram:
        module = link(texts, kernels, lookalikes(callers.compiled_outlines()))
        return HostProgram(module, kernels, conventions(compilation.options))

    program = linked(text)
    looked_up = [base_name(entry.name) for entry in entries if not callers.follow_lookups(entry.symbol)]
    followed, unfollowed = _follow_callers(callers, program, entries, unit.launched_elsewhere)
    others = [each for each in callers.read.values() if each]
    if others:
        program = linked(text, *(each.text for each in others))
    compiled = {program.source_name(name) for name in program.leading_to(program.stubs) if name in program.bodies}
    left_out = words_left_out(compilation, program.bodies)
    doubts = unseen_calls(compilation, dependence, compiled, left_out)
    exported = (declared_for_other_files(files) - followed) | unfollowed | callers.called_from_further_files()
    exported |= _offered_wrappers(program) - callers.sought()
    exported |= compiled if "dlsym" in program.users else set()
    spellings, dependences = files.spellings, [dependence]
    for other, _ in others:
        its_own = words_left_out(other, program.bodies)
        dependences.append(DoubtedNames(other.includes, other.mender.losses))
        doubts = unseen_calls(other, dependences[-1], compiled, its_own) | doubts
        left_out |= its_own
        exported |= declared_for_other_files(other.files)
        spellings = other.files.spellings | spellings
    exported |= {name for name in compiled if _outlined(name) in exported}
    doubts |= {name: "from another file" for name in unit.launched_elsewhere if name not in followed}
    doubts |= dict.fromkeys(looked_up, "by its name from another file")
    mentioning = (file for name in sorted({*compiled, *kernels, *followed}) for file in unit.mentions.get(name, ()))
    read = (file for other, _ in others for file, _ in other.files.originals())
    program.words_left_out = set(left_out)
    program.words_in_doubt = {word for each in dependences for word in each.words_under_doubtful_tests()}
    program.assigned_in_doubt = {name for each in dependences for name in each.assigned_unseen()}
    program.doubted_functions = {name for each in dependences for name in each.doubtful_host_functions()}
    program.named_elsewhere = unit.mentions.keys()
    program.enumerated = enumerated_variables(callers.compiled_outlines())
    program.spellings = spellings
    program.constant_parameters = ConstantParameters(callers.compiled_outlines())
    program.limited_elsewhere = {name for name in unfollowed if callers.may_limit_arguments(name)}
    joined = _given_one_buffer(callers, program, entries, doubts)
    launches = _launches(program, entries, doubts, exported, joined)
    return HostSide(launches, other_files=(*mentioning, *read, *callers.searched))


def _offered_wrappers(program: "HostProgram") -> set[str]:
    """Those that another file can call. One that has a `main` beside its kernels is taken to be all of its program."""
    is_whole = "main" in program.bodies
    symbols = (each for each in program.reaching if each in program.bodies and each not in program.stubs)
    return {program.source_name(each) for each in symbols if not is_whole and program.is_visible_outside(each)}


def _outlined(name: str) -> str:
    """A function's name as an outline has it, which tells neither operators apart, nor a destructor from its class."""
    return "operator" if re.match(r"operator\b", name) else name.removeprefix("~")


def _given_one_buffer(
    callers: "Callers", program: "HostProgram", entries: list[KernelEntry], doubts: Collection[str]
) -> dict[str, set[ArgumentPair]]:
    """The kernels, wrappers and setters that a call which was not compiled may give one buffer twice, and where."""
    wrappers = {program.source_name(each) for each in program.reaching if each in program.bodies}
    setters = (
        program.source_name(each)
        for each in program.called_by_other_files
        if any(map(program.variables.may_hold_pointers, program.footprint(each).written))
    )
    names = wrappers.union(setters) | {base_name(entry.name) for entry in entries}
    own = callers.compiled_texts()
    found = {
        name: callers.passing_one_buffer(name) | (own.sharing(name) if name in doubts else set()) for name in names
    }
    return {name: pairs for name, pairs in found.items() if pairs}


def _launches(
    program: "HostProgram",
    entries: list[KernelEntry],
    doubts: Mapping[str, str],
    exported: set[str],
    joined: Mapping[str, set[ArgumentPair]],
) -> dict[str, KernelLaunches]:
    from raceproof.host.reader import read_launches

    launches = read_launches(program, doubts.keys() | exported | joined.keys(), joined)
    found = {}
    for entry in entries:
        sites = launches[entry.symbol]
        # A macro may paste a kernel's name together.
        how = doubts.get(base_name(entry.name)) or (doubts.get("##") if "<<<" in doubts else None)
        if sites.has_unread or len(sites.covering) > MAX_SITES:
            how = how or "through a pointer, or from code that was not followed"
        covering, followed = (
            tuple((_origin(site) or entry.location.file, site) for site in each[:MAX_SITES])
            for each in (sites.covering, sites.followed)
        )
        may_share = sites.unread_may_share or any(any(site.sharing_pairs()) for site in sites.covering[MAX_SITES:])
        may_share = may_share or bool(how and base_name(entry.name) in joined)
        note = how and f"{UNREAD_LAUNCH} {how}, so this check leaves all open"
        found[entry.symbol] = KernelLaunches(covering, followed, note, may_share)
    return found


def _follow_callers(
    callers: "Callers", program: "HostProgram", entries: list[KernelEntry], launched_elsewhere: Collection[str]
) -> tuple[set[str], set[str]]:
    """The names of the functions whose calls in other files will be read, and of the wrappers whose calls will not."""
    symbols = defaultdict(list)
    for symbol in program.bodies:
        if symbol in program.reaching and program.is_visible_outside(symbol) and symbol not in program.stubs:
            symbols[program.source_name(symbol)].append(symbol)
    worthwhile = {
        name: own
        for name, own in symbols.items()
        if callers.is_used_by_programs(name)
        # Two files with a `main` are two programs, and the other mostly has its own function of that name.
        if not ("main" in program.bodies and callers.has_user_with_main(name))
    }
    for entry in entries:
        if (name := base_name(entry.name)) in launched_elsewhere:
            worthwhile.setdefault(name, []).extend(stub for stub, of in program.stubs.items() if of == entry.symbol)
    followed = {name for name, own in worthwhile.items() if callers.follow(name, own)}
    return followed, {name for name in symbols.keys() - followed if callers.users(name)}


def _origin(site: "LaunchSite") -> str:
    where = site.location
    places = [str(where), *(f"{each.file}:{each.line}" for each in where.stack)] if where else [""]
    return places[0] if places[0] == places[-1] else f"{places[0]}, called from {places[-1]}"


def _keep_unused_wrappers(files: Files) -> None:
    """Clang would not compile a static or inline function that nothing calls."""
    outline = files.current(files.path)
    starts = [
        outline.tokens[each.span.start].start
        for each in outline.declarations
        if files.is_host_function(outline, each)
        and not each.is_template
        and outline.at(each.head) not in ("extern", "[")
        if any(map(LAUNCH.match, files.expanded(outline.words_in(each.span))))
    ]
    if starts:
        files.edit(files.path, [Edit(start, start, "__attribute__((used)) ") for start in starts])
