"""Finds every launch of every kernel in the host side of a file.

Reading starts at each function that may be called from elsewhere, and again at each one whose call was not followed,
until no run leaves anything new. That gives sites which *cover* all launches, and so can carry a proof.

Where pointers of a site may share a buffer only as far as the reader knows, it reads again, entering more functions.
If the doubt remains, `following` looks for launches that certainly happen.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from raceproof.host.arguments import ArgumentPair
from raceproof.host.following import follow
from raceproof.host.frames import Thoroughness
from raceproof.host.global_cells import GlobalCells
from raceproof.host.interpreter import EntryPoint, Interpreter
from raceproof.host.joins import EVERYTHING_JOINED, Joins, coarse, joins_of_arguments, with_joins
from raceproof.host.kernel_sites import KernelSites, by_kernel
from raceproof.host.origins import ALL_JOINED, ANY_OFFSET, ANYWHERE, Origin, Origins
from raceproof.host.program import HostProgram, kernel_of
from raceproof.host.routines import NotFollowedError
from raceproof.host.sites import LaunchSite
from raceproof.host.symbol_index import is_named_among

MAX_ROOTS = 2000
MAX_FILE_STEPS = 600_000
MAX_STEPS_TO_REREAD = 300_000
MAX_EXTRA_STEPS = 400_000  # for reading a file again
MAX_LATE_STEPS = 3000
LONG_RUN_STEPS = 10_000
MAX_CALLER_STEPS = 40_000  # for a root that calls an entry point with such a run
MAX_RERUNS = 5  # of one entry point, after which all its inputs are joined; a short one gets more
MAX_JOINS = 80  # pairs that an entry point tells apart
THOROUGH = Thoroughness(max_steps=150_000, enters_all=True, recursions=3)

SharedArguments = Mapping[str, Collection[ArgumentPair]]  # by the function's name in the source


def read_launches(
    program: HostProgram, called_elsewhere: Collection[str], given_one_buffer: SharedArguments
) -> dict[str, KernelSites]:
    """By the kernel's symbol. A function is also run on unknown arguments if it is among those called elsewhere.

    Those of its arguments in which it may be given one buffer twice are then joined.
    """
    _fix_constructed_globals(program)
    quick = _Reading(program, called_elsewhere, given_one_buffer, Thoroughness())
    found = quick.read()
    if quick.steps > MAX_STEPS_TO_REREAD:
        return found  # a closer look would cost much and seldom get far, so doubts stay unconfirmed
    if quick.took_shortcuts() and any(sites.doubts() for sites in found.values()):
        for kernel, sites in quick.thorough(found).read().items():
            if found[kernel].doubts() and not sites.doubts() and sites.has_unread <= found[kernel].has_unread:
                found[kernel] = sites
    follow(program, quick.outermost(), found)
    return found


def _fix_constructed_globals(program: HostProgram) -> None:
    """`static dim3 block(threads)` holds what its constructor leaves, if nothing else writes it or gets its address."""
    writers = {
        name: program.variables.writers(name) for name in program.globals if program.variables.is_users_variable(name)
    }
    names = [name for name, own in writers.items() if own and all(map(_is_initialiser, own))]
    if not any(user in program.reaching for name in names for user in program.leading_to([name])):
        return
    interpreter = Interpreter(program, Thoroughness())
    with suppress(NotFollowedError, RecursionError):
        state = interpreter.construct_globals()
        contents = {name: state.memory.get(program.variables.address_of(name), {}) for name in names}
        interpreter.calls.unseen.clobber(state)
        for name, cells in contents.items():
            is_private = program.variables.address_of(name).value.origin not in interpreter.memory.exposed
            if is_private and cells and all(cell.is_constant for cell in cells.values()):
                program.variables.fix(name, dict(cells))


def _joins_in_missing_code(program: HostProgram) -> Joins:
    """A pointer that is assigned in code which did not compile, or under a doubtful `#if`, may be any."""
    variables = (name for name in program.globals if is_named_among(name, program.assigned_in_doubt))
    holders = [Origin("global", name) for name in variables if program.variables.may_hold_pointers(name)]
    holders += [Origin("record", name) for name in sorted(program.records_with_fields(program.assigned_in_doubt))]
    return {(ANYWHERE, each.beyond()): ANY_OFFSET for each in holders}


def _is_main(function: str) -> bool:
    """Also of a file that was linked in. It runs once, and never in one program with another."""
    return function.partition(".")[0] == "main"


def _is_initialiser(function: str) -> bool:
    return function.startswith("__cxx_global_var_init")


@dataclass
class _Root:
    """A function at which reading starts."""

    only: list[str] | None  # the kernels whose launches count, if not all do
    joins: Joins = field(default_factory=dict)
    has_skipped_callers: bool = False
    runs: int = 0
    last_entry: EntryPoint | None = None
    interpreter: Interpreter | None = None  # of its last run; None if that failed


class _Reading:
    def __init__(
        self,
        program: HostProgram,
        called_elsewhere: Collection[str],
        given_one_buffer: SharedArguments,
        thoroughness: Thoroughness,
    ) -> None:
        self._given_one_buffer = given_one_buffer
        self._program = program
        self._called_elsewhere = called_elsewhere
        self._thoroughness = thoroughness
        self._roots: dict[str, _Root] = {}
        self._unread: dict[str, bool] = {}  # by kernel: whether its pointers may share a buffer
        self._shared: dict[str, Joins] = {}  # what each root leaves in globals and structs
        self._shared[""] = _joins_in_missing_code(program)
        self._cells = GlobalCells(set(), set())
        self._by_pointer: dict[int, Joins] = {}
        self._entered: set[str] = set()
        self._long: set[str] = set()  # entry points that their callers do not read again
        self.steps = 0
        self._reusable: dict[str, _Root] = {}  # runs of an earlier reading that this one would not improve

    def took_shortcuts(self) -> bool:
        return any(root.interpreter and root.interpreter.took_shortcuts for root in self._roots.values())

    def thorough(self, found: dict[str, KernelSites]) -> "_Reading":
        """A reading that takes more care with the roots that may have caused the doubts."""
        program = self._program
        leading = program.leading_to(
            stub for stub, kernel in program.stubs.items() if kernel in found and found[kernel].doubts()
        )
        again = _Reading(program, self._called_elsewhere, self._given_one_buffer, THOROUGH)
        for name, root in self._roots.items():
            may_improve = (name in leading or self._shared.get(name)) and not self._calls_long(name)
            if root.interpreter and not (root.interpreter.took_shortcuts and may_improve):
                again._reusable[name] = root
        return again

    def outermost(self) -> list[EntryPoint]:
        roots = (name for name, root in self._roots.items() if self._is_outer(name, root))
        wanted = (name for name in roots if name in self._program.reaching and not self._calls_long(name))
        return [EntryPoint(name, {}, self._has_callers_in_sight(name)) for name in wanted]

    def _calls_long(self, name: str) -> bool:
        """Such a root would use up the steps of a more thorough run before that told anything new."""
        return bool(self._long) and not self._long.isdisjoint(self._program.reached_from(name)[1:])

    def _is_outer(self, name: str, root: _Root) -> bool:
        return not root.has_skipped_callers or self._is_entry_point(name)

    def _has_callers_in_sight(self, name: str) -> bool:
        """Whether its arguments are what other code passes, as in any function of a whole program, and no inputs."""
        program = self._program
        if program.limited_elsewhere and program.source_name(name) in program.limited_elsewhere:
            return True
        if not any(user != name for user in program.users[name]):
            return False
        if "main" in program.bodies:
            return True
        if program.has_address_taken(name):  # what it is then given comes from this file, or from a library
            is_private = (
                not program.is_visible_outside(name) and program.source_name(name) not in self._called_elsewhere
            )
            return is_private and not program.is_bound_to_python(name)
        return not self._is_entry_point(name)

    def _is_entry_point(self, name: str) -> bool:
        program = self._program
        users = [user for user in program.users[name] if user != name]
        is_listed = any(user in program.globals for user in users)
        return not users or is_listed or program.source_name(name) in self._called_elsewhere

    def read(self) -> dict[str, KernelSites]:
        program = self._program
        functions = [name for name in program.bodies if name in program.reaching and not kernel_of(name)]
        for name in filter(self._is_entry_point, functions):
            self._start_at(name)
        for table in (
            name for name in program.globals if name in program.reaching and program.is_visible_outside(name)
        ):
            self._start_at(table)
        self._settle()
        for name, root in self._roots.items():
            root.joins = with_joins(root.joins, self._joins_by_text(name))
        self._settle()
        for name in functions:
            if name not in self._entered and program.is_visible_outside(name):
                self._start_at(name)
                self._settle()
        # A launch on a branch that is never taken still shows how its kernel is meant to be started.
        launched = {kernel for kernel, _ in self._sites()}
        for name in functions:
            kernels = [kernel for used in program.references[name] if (kernel := kernel_of(used))]
            if missing := [kernel for kernel in kernels if kernel not in launched and kernel in program.kernels]:
                self._start_at(name, only=missing)
                self._settle()
                launched = {kernel for kernel, _ in self._sites()}
        while writers := [name for name in self._other_writers() if name not in self._roots]:
            self._roots |= {name: _Root([], self._joins_by_text(name)) for name in writers}
            self._settle()
        found = {kernel: KernelSites() for kernel in program.kernels}
        for kernel, site in self._sites():
            found[kernel].covering.append(site)
        for kernel in self._unread.keys() & found.keys():
            found[kernel].has_unread, found[kernel].unread_may_share = True, self._unread[kernel]
        return found

    def _joins_by_text(self, name: str) -> Joins:
        pairs = self._given_one_buffer.get(self._program.source_name(name)) if self._given_one_buffer else None
        return joins_of_arguments(self._program, name, pairs) if pairs else {}

    def _sites(self) -> Iterator[tuple[str, LaunchSite]]:
        for root in self._roots.values():
            for site in (
                each for whole in (root.interpreter.sites if root.interpreter else ()) for each in by_kernel(whole)
            ):
                kernel = kernel_of(site.kernel.value.name) if site.kernel.op == "object" else None
                if kernel and kernel in self._program.kernels and (root.only is None or kernel in root.only):
                    yield kernel, site

    def _other_writers(self) -> list[str]:
        """Entry points that launch nothing, and may join pointers which a launch takes from a global or a struct."""
        program, wanted, users_of_records = self._program, set[str](), set[str]()
        # A kernel may also name a variable of the device that its one pointer leads to.
        least = 1 if any("GetSymbolAddress" in name or "GetGlobal" in name for name in program.users) else 2
        for root in self._roots.values():
            if (run := root.interpreter) and any(
                sum(bool(each.origins) for each in site.values()) >= least for site in run.sites
            ):
                variables = (str(name) for kind, name in run.memory.roots_read if kind == "global")
                wanted.update(
                    user
                    for name in variables
                    if program.variables.may_hold_pointers(name)
                    for user in program.users[name]
                )
                records = {
                    record for pointer, record in run.calls.records.items() if run.memory.is_exposed(pointer.origins)
                }
                users_of_records.update(name for record in records for name in program.functions_using(record))
        # A pointer may reach those by way of other globals.
        joined = (each for shared in self._shared.values() for pair in shared for each in pair if each.kind == "global")
        wanted.update(user for each in joined if wanted for user in program.users[str(each.name)])
        leading = program.leading_to(wanted | users_of_records) - program.reaching
        # A caller that skips one of them need not know the type of the struct, and then reports nothing of it.
        runs = (root.interpreter for root in self._roots.values() if root.interpreter)
        skipped = {name for run in runs for name in run.calls.passed_over & leading}
        passed_over = users_of_records.intersection(each for name in skipped for each in program.reached_from(name))
        return [
            name
            for name in program.bodies
            if name in leading and not program.is_library(name)
            if self._is_entry_point(name)
            or program.has_address_taken(name)
            or name in program.called_by_other_files
            or name in passed_over
            or all(map(program.is_library, program.users[name]))  # as the lambda in a `std::function` is
        ]

    def _start_at(self, name: str, joins: Joins | None = None, only: list[str] | None = None) -> None:
        """With joins, it has a caller in sight that was not followed."""
        program = self._program
        if kernel := kernel_of(name):
            self._unread[kernel] = self._unread.get(kernel, False) or bool(joins)
        elif name in program.reaching and name in program.globals:
            for each in program.reached_from(name):
                if each not in program.globals and any(user in program.globals for user in program.users[each]):
                    self._start_at(each, joins)
        elif name in program.reaching:
            root = self._roots.setdefault(name, _Root(only))
            root.only = root.only and only and [*root.only, *only]
            root.joins = with_joins(root.joins, joins or {})
            root.has_skipped_callers |= joins is not None

    def _settle(self) -> None:
        while stale := [(name, entry) for name in list(self._roots) if (entry := self._stale_entry(name))]:
            for name, _ in stale:
                if entry := self._stale_entry(name):
                    self._run(self._roots[name], entry)

    def _stale_entry(self, name: str) -> EntryPoint | None:
        """What a root must be run with, if its last run did not cover that."""
        root, program = self._roots[name], self._program
        if root.runs and not root.interpreter:
            return None
        joins = root.joins
        routine = program.routine(name) if self._by_pointer and program.has_address_taken(name) else None
        joins = with_joins(joins, self._by_pointer.get(len(routine.parameters), {})) if routine else joins
        named = set(program.reached_from(name)) if any(self._shared.values()) else ()
        for shared in (shared for writer, shared in self._shared.items() if not (_is_main(writer) and _is_main(name))):
            used = (
                pair for pair in shared if pair[1].kind != "global" or pair[1].name in named or pair[0].name in named
            )
            joins = with_joins(joins, {pair: shared[pair] for pair in used})
        joins = with_joins(joins, self._cells.joins_by_kernels(root.interpreter.memory)) if root.interpreter else joins
        joins = coarse(joins) if len(joins) > MAX_JOINS else joins
        has_callers = root.has_skipped_callers or self._has_callers_in_sight(name)
        entry = EntryPoint(name, joins, has_callers, self._exchanged(name))
        if not root.interpreter or not root.last_entry:
            return entry
        memory, last = root.interpreter.memory, root.last_entry
        read = {*memory.roots_read, *(("record", each) for each in root.interpreter.calls.records.values())}
        is_news = any(
            last.joins.get(pair) != offsets and any(each[:2] in read or each.kind == "input" for each in pair)
            for pair, offsets in joins.items()
        )
        is_news = (is_news or (ALL_JOINED, ALL_JOINED) in joins) and not memory.all_inputs_joined
        is_news |= entry.exchanged != last.exchanged
        if not is_news and entry.has_skipped_callers == last.has_skipped_callers:
            return None
        most_runs = MAX_RERUNS * (1 if root.interpreter.steps > MAX_LATE_STEPS else 3)
        is_unbounded = root.runs >= most_runs or memory.all_inputs_joined
        return entry._replace(joins=with_joins(joins, EVERYTHING_JOINED)) if is_unbounded else entry

    def _exchanged(self, name: str) -> tuple[tuple[Origin, ...], ...]:
        """The pointers in globals among which a callback may move buffers while a launching root runs."""
        program = self._program
        if not (self._cells.moves and name in program.reaching and program.footprint(name).calls_unseen_code):
            return ()
        return self._cells.exchanged(program.footprint(name).read)

    def _run(self, root: _Root, entry: EntryPoint) -> None:
        root.runs, root.last_entry, root.interpreter = root.runs + 1, entry, None
        earlier = self._reusable.get(entry.name)
        interpreter = earlier.interpreter if earlier and earlier.last_entry == entry else self._interpreted(entry)
        if interpreter is None:
            self._give_up_on(entry.name)
            return
        root.interpreter, ends = interpreter, interpreter.calls.ends
        self._entered |= interpreter.entered
        self._shared[entry.name] = with_joins(self._shared.get(entry.name, {}), ends.shared)
        self._cells.on_device.update(ends.cells.on_device)
        self._cells.moves.update(ends.cells.moves if not _is_main(entry.name) else ())
        for count, joins in ends.by_pointer.items():
            self._by_pointer[count] = with_joins(self._by_pointer.get(count, {}), joins)
        for name, joins in ends.skipped.items():
            self._start_at(name, joins)
        for origin in interpreter.memory.exposed:
            if origin.kind == "global":
                self._start_at(str(origin.name))
        for origins, may_share in ends.unknown_kernels:
            self._reopen(origins, may_share)
        for site in (each for whole in interpreter.sites for each in by_kernel(whole)):
            if site.kernel.op != "object":
                self._reopen(site.kernel.origins, any(site.sharing_pairs()))

    def _interpreted(self, entry: EntryPoint) -> Interpreter | None:
        most = MAX_EXTRA_STEPS if self._thoroughness.enters_all else MAX_FILE_STEPS
        if len(self._roots) > MAX_ROOTS or self.steps > most * 1.1:
            return None
        # The last tenth is kept for short functions, as the wrappers around launches are.
        room = max(most - self.steps, MAX_LATE_STEPS)
        max_steps = min(self._thoroughness.max_steps, room, MAX_CALLER_STEPS if self._calls_long(entry.name) else room)
        thoroughness = self._thoroughness._replace(max_steps=max_steps, read_apart=frozenset(self._long))
        interpreter = Interpreter(self._program, thoroughness, self._shared_variables(entry))
        try:
            interpreter.run(entry)
        except (NotFollowedError, RecursionError):
            return None
        finally:
            self.steps += interpreter.steps
            is_general = self._is_entry_point(entry.name) and not thoroughness.enters_all
            self._long.update([entry.name] * (is_general and interpreter.steps > LONG_RUN_STEPS))
        return interpreter

    def _shared_variables(self, entry: EntryPoint) -> list[str]:
        """The globals with pointers that a root uses, and that a launch may find as it leaves them."""
        program, root = self._program, entry.name
        variables = list(filter(program.variables.may_hold_pointers, program.reached_from(root)))
        if not _is_main(root):
            # If it copies or moves a pointer that is joined to another, that concerns the other too.
            written = program.footprint(root).written
            may_move = any(map(program.variables.may_hold_pointers, written)) and entry.joins
            partners = (str(each.name) for pair in entry.joins for each in pair if each.kind == "global")
            return list(dict.fromkeys([*variables, *(partners if may_move else ())]))
        entries = (name for name in program.bodies if name in program.reaching and name != root and not kernel_of(name))
        others = (name for name in entries if self._is_entry_point(name) or program.has_address_taken(name))
        used = {each for name in others for each in program.reached_from(name)}
        return [name for name in variables if name in used]

    def _reopen(self, kernel: Origins, may_share: bool) -> None:
        """For a launch whose kernel is not known: any that it may be."""
        names = (kernel_of(str(origin.name)) for origin in kernel if origin.kind == "global")
        for each in self._program.kernels if any(origin.is_foreign for origin in kernel) else filter(None, names):
            self._unread[each] = self._unread.get(each, False) or may_share

    def _give_up_on(self, name: str) -> None:
        """It may call all that it names with any arguments, and leave any pointers joined."""
        program = self._program
        for each in program.references[name]:
            self._start_at(each, EVERYTHING_JOINED)
        if name in program.launching_by_pointer:
            self._reopen({ALL_JOINED: ANY_OFFSET}, may_share=True)
        holders = [Origin("global", each) for each in program.footprint(name).read]
        holders += [Origin("record", each) for each in program.records_used_by(name)] * (not _is_main(name))
        self._shared[name] = {(ALL_JOINED, each.beyond()): ANY_OFFSET for each in holders}
        self._by_pointer |= dict.fromkeys(program.counts_by_pointer(name), EVERYTHING_JOINED)
