"""The calls that are not entered: launches, library functions, and code that is out of sight or too costly to run.

    descend(b, b, depth - 1);       // recursion: `descend` is read again on its own, with both pointers joined

Whatever such a call can reach may change. If it can reach a function that leads to a launch, that function is
reported, so that the reader starts there too.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import product

from raceproof.core.source import Location
from raceproof.host import build, terms
from raceproof.host.attributes import KernelAttributes
from raceproof.host.buffer_log import BufferLog
from raceproof.host.call_results import CallResults
from raceproof.host.encoded_maps import TensorMapCalls
from raceproof.host.externals import (
    BINDS_TO_PYTHON,
    COPIES_ELEMENTS,
    GIVES_STREAM_MEMORY,
    LAUNCH_FUNCTION,
    Promise,
    promise_of,
)
from raceproof.host.global_cells import GlobalCells, kept_addresses
from raceproof.host.host_call import HostCall
from raceproof.host.joins import (
    EVERYTHING_JOINED,
    Joins,
    concern_the_host,
    find_joins,
    joined_behind_globals,
    with_joins,
)
from raceproof.host.library import LibraryModels
from raceproof.host.memory import HostMemory
from raceproof.host.origins import ANY_OFFSET, NOWHERE, Origin, Origins, at_any_offset, union
from raceproof.host.program import ATTRIBUTE_SETTERS
from raceproof.host.sites import ArgumentPlace, LaunchCalls, LaunchSite
from raceproof.host.states import HostState
from raceproof.host.terms import HostTerm
from raceproof.host.unread_tests import UnreadTests
from raceproof.host.unseen import UnseenEffects
from raceproof.host.vectors import may_hold_pointers
from raceproof.ir.buffers import BufferContents


@dataclass
class LooseEnds:
    """What a run leaves for other runs to read."""

    skipped: dict[str, Joins] = field(default_factory=dict)  # functions and kernels that were called, with their inputs
    by_pointer: dict[int, Joins] = field(default_factory=dict)  # the inputs of unknown functions, by their number
    shared: Joins = field(default_factory=dict)  # in globals and structs, as other entry points may find them
    cells: GlobalCells = field(default_factory=lambda: GlobalCells(set(), set()))
    unknown_kernels: list[tuple[Origins, bool]] = field(default_factory=list)  # each with whether pointers may share

    def skip(self, name: str, joins: Joins) -> None:
        self.skipped[name] = with_joins(self.skipped.get(name, {}), joins)


class OpaqueCalls:
    def __init__(self, memory: HostMemory, shared_variables: Iterable[str], covers: bool) -> None:
        """The shared variables are the globals in which other entry points may find pointers.

        No other run starts from the loose ends of one that does not cover its function.
        """
        self._covers = covers
        self._shared = [
            (each.value.origin, each) for each in map(memory.program.variables.address_of, shared_variables)
        ]
        self.ends = LooseEnds()
        self.passed_over: set[str] = set()  # the functions with a body whose calls were not entered
        self.joins: Joins = {}  # of the entry point's inputs
        self.records: dict[HostTerm, str] = {}  # the type of each struct, off the stack, whose fields were used
        self.unseen = UnseenEffects(memory)
        self._memory = memory
        self._program = memory.program
        self.buffers = BufferLog(memory)
        self.attributes = KernelAttributes(memory)
        self._results = CallResults(memory)
        self._library = LibraryModels(memory, self.unseen, self.buffers, self._results)
        self._launches = LaunchCalls(memory, self.unseen)
        self._maps = TensorMapCalls(memory)
        self._tests = UnreadTests(memory)
        self._unwritten: set[tuple[Location | None, ArgumentPlace]] = set()  # arguments that were once so
        # How the names begin in each library that holds the user's code or memory.
        self._calling_back: tuple[str, ...] = ()
        self._callback_data: list[Origin] = []  # what it may pass that code
        self._passed: set[Origin] = set()  # to kernels, and not merely among all that a lost pointer may be
        self._writes_reported = 0
        # Callbacks that lead to launches, with all that each was given, and the count of writes at that time.
        self._kept: dict[tuple[str, Origin], int] = {}

    def launch(self, call: HostCall) -> LaunchSite | None:
        site, state = self._launches.site(call), call.state
        if not site:
            return None
        cells = {(position, at): cell for position, own in enumerate(site.arguments) for at, cell in own.items()}
        pointers = {place: cell for place, cell in cells.items() if cell.origins}
        maps = {place: found for place, cell in pointers.items() if (found := self._maps.in_argument(state, cell))}
        tensors = [each.address for found in maps.values() for each in found.candidates]
        site = site._replace(
            cluster=() if self.attributes.requires_clusters else site.cluster,
            shared_limit=self.attributes.shared_limit(state, site.kernel),
            buffers=self.buffers.known(state, [*pointers.values(), *tensors]),
            contents={place: self._contents(call, site, place, cell) for place, cell in pointers.items()},
            tensor_maps=maps,
            maps_in_variables=self._maps.in_variables(),
            behind_textures=tuple(filter(None, map(self.buffers.textures.get, cells.values()))),
        )
        self.buffers.touch(state, [origin for each in tensors for origin in each.origins])
        self._give_to_device(state, [*site.values(), site.unread])
        return site

    def _contents(self, call: HostCall, site: LaunchSite, place: ArgumentPlace, pointer: HostTerm) -> BufferContents:
        """A loop that is not unrolled stands for its first round too."""
        if "Graph" in call.name or self._program.captures_streams:
            return "any"  # it may run later, and many times
        contents = self.buffers.contents(call.state, pointer)
        if contents == "unwritten":
            self._unwritten.add((site.location, place))
        return "unwritten" if call.repeats and (site.location, place) in self._unwritten else contents

    def _give_to_device(self, state: HostState, values: list[HostTerm]) -> None:
        self._passed.update(origin for each in values for origin, at in each.origins.items() if at != ANY_OFFSET)
        self.buffers.touch(state, self.unseen.give_to_device(state, values))
        self.buffers.forget_zeros(state)

    def external(self, call: HostCall) -> HostTerm:
        """A call of a function that has no body here."""
        self._results.note_text(call)
        if self._launches.configure(call):
            return terms.constant(32, 0)
        if self._maps.call(call):
            return self._results.of(call)
        self._tests.note_external(call)
        if call.name in ATTRIBUTE_SETTERS:
            self.attributes.set(call.state, *call.arguments)
        if call.name in ("__raceproof_left_out", "exit", "abort", "__cxa_throw", "__raceproof_fail"):
            self.report_globals(call.state)
        if "GraphLaunch" in call.name and any(origin.is_foreign for origin in call.arguments[0].origins):
            self._expect_callbacks("cu")  # a graph from elsewhere may hold any kernel, copy or host function
        if call.name.startswith(self._calling_back) and not call.name.startswith(("llvm.", "__")):
            self.run_unseen_code(call.state)
        if GIVES_STREAM_MEMORY.fullmatch(call.name) and not (
            call.name.startswith("set") and call.arguments[1].is_constant
        ):
            self._expect_callbacks("")
        if call.name in self._program.stubs:
            return self._launch_unread(call, self._program.variables.address_of(call.name))
        if (result := self._library.call(call)) is not None:
            return result
        self._tests.note_filling(call)
        bodies = self._program.namesakes(call.name)
        for name in bodies:
            self._note_skipped(call, name)
        pool = self.effects(call, bodies)
        return self._results.of(
            call, pool, call.name if call.name.isidentifier() and call.name[0] != "_" else "", bool(bodies)
        )

    def skipped(self, call: HostCall) -> HostTerm:
        """A call of a function that has a body, which is not run."""
        self._note_skipped(call, call.name)
        self.passed_over.add(call.name)
        self._results.note_text(call)
        self._tests.note_skipped(call)
        pool = self.effects(call, [call.name])
        return self._results.of(call, pool, self._program.source_name(call.name), is_lost=True)

    def through_pointer(self, call: HostCall, callee: HostTerm) -> HostTerm:
        if not call.instruction.bits and self._launches.is_configured(call.state):
            return self._launch_unread(call, callee)
        if self._maps.call(call):
            return self._results.of(call)
        candidates = self._functions_among(callee.origins)
        self._tests.note_indirect(call)
        for name in candidates:
            self._note_skipped(call, name)
        count = len(call.arguments)
        joins = self._input_joins(call, self._program.read_by_callbacks(count) if call.handed() else ())
        self.ends.by_pointer[count] = with_joins(self.ends.by_pointer.get(count, {}), joins)
        is_unknown = any(each.is_foreign for each in callee.origins)
        movers = self._program.movers_of_globals(count) if is_unknown and call.handed() else []
        pool = self.effects(call, [*candidates, *movers])
        if call.instruction.gives_pointer and is_unknown:
            held = (
                self._program.variables.address_of(name).value.origin for name in self._program.read_by_getters(count)
            )
            pool = union(pool, at_any_offset(self.unseen.reachable(call.state, held)))
        return self._results.of(call, pool, is_lost=bool(candidates))

    def _launch_unread(self, call: HostCall, kernel: HostTerm) -> HostTerm:
        self._launches.pop(call.state)
        self.ends.unknown_kernels.append((kernel.origins, bool(self._input_joins(call))))
        self._give_to_device(call.state, call.arguments)
        return self._results.of(call)

    def _note_skipped(self, call: HostCall, name: str) -> None:
        if self._covers and name in self._program.reaching:
            joins = self._input_joins(call, self._program.footprint(name).read)
            routine = self._program.routine(name) if joins else None
            is_variadic = routine and len(routine.parameters) < len(call.arguments)
            self.ends.skip(name, EVERYTHING_JOINED if is_variadic else joins)

    def _input_joins(self, call: HostCall, variables: Iterable[str] = ()) -> Joins:
        values = [(Origin("input", at), build.as_pointer(each)) for at, each in enumerate(call.arguments)]
        values += [(each.value.origin, each) for each in map(self._program.variables.address_of, variables)]
        return find_joins(self.unseen, call.state, values)

    def _functions_among(self, origins: Iterable[Origin]) -> list[str]:
        names = (str(each.name) for each in origins if each.kind == "global" and not each.is_foreign)
        return [name for name in names if name in self._program.bodies or name in self._program.stubs]

    def effects(self, call: HostCall, callees: list[str]) -> Origins:
        """Applies all that a call may do to memory, and gives the origins of the pointers that it may produce."""
        program, state = self._program, call.state
        if COPIES_ELEMENTS.fullmatch(call.name) and not may_hold_pointers(call.name, program.plain_records):
            pools = [self.unseen.hand_over(state, each.origins) for each in call.pointers()]
            return pools[0] if pools else NOWHERE
        callbacks = self._functions_among(self.unseen.reachable(state, call.handed()))
        launchers = [name for name in callbacks if name in program.reaching]
        if launchers and self._covers and not BINDS_TO_PYTHON.match(call.name):
            # It may call them with anything that it was given, in any order, now or later.
            for name in launchers if concern_the_host(self._input_joins(call)) else ():
                self.ends.skip(name, EVERYTHING_JOINED)
            if call.name not in program.bodies and not LAUNCH_FUNCTION.fullmatch(call.name):
                for pair in product(launchers, self.unseen.reachable(state, call.handed())):
                    self._kept.setdefault(pair, self._memory.pointer_writes)
        in_sight = [name for name in (*callees, *callbacks) if name in program.bodies and name not in program.stubs]
        if not program.setting_attributes.isdisjoint(in_sight):
            self.attributes.forget(state)
        footprints = list(map(program.footprint, in_sight))
        written = [program.variables.address_of(name).value.origin for each in footprints for name in each.written]
        read = [program.variables.address_of(name).value.origin for each in footprints for name in each.read]
        is_users = not all(map(program.is_library, callees))
        made = call.origin("allocation") if is_users else None
        if made and not (
            call.instruction.bits >= 64 or written or any(each.kind == "variable" for each in call.handed())
        ):
            made = Origin("allocation", call.name)  # one for all calls, which keeps the sets of origins small
        is_unseen = call.name not in program.bodies and promise_of(call.name) is Promise.NONE
        # A function with no body is only taken to keep the callbacks: their own runs report what they join.
        is_direct = call.name in program.bodies or bool(callees)
        changed, inspected = self._split_by_constness(call) if is_unseen and not callbacks else (call.handed(), [])
        pool = self.unseen.hand_over(state, [*changed, *written * is_direct], read * is_direct, made, inspected)
        if not program.freeing.isdisjoint(callees):
            self.buffers.freed(state, terms.lost(64, "", pool, True))
        if call.name.startswith("cu") and callbacks:
            self._expect_callbacks("cu")
        if is_users or any(each.is_foreign and each.kind != "input" for each in changed):
            self.unseen.change_aliases(state, pool)
        if is_unseen or any(each.calls_unseen_code for each in footprints) or (written and not is_direct):
            self.run_unseen_code(state)
        if is_unseen or in_sight:
            self.unseen.synchronise(state)
        if is_unseen and not all(map(program.is_library, in_sight)) and not BINDS_TO_PYTHON.match(call.name):
            self._keep_for_callbacks(changed)
        # A function with no body may hand back what a callback returns.
        return (
            union(pool, at_any_offset(self.unseen.reachable(state, read))) if call.instruction.gives_pointer else pool
        )

    def _keep_for_callbacks(self, data: list[Origin]) -> None:
        fresh = [each for each in data if each.kind in ("variable", "allocation") and each not in self._callback_data]
        self._memory.growth += bool(fresh)
        self._callback_data += fresh

    def _expect_callbacks(self, prefix: str) -> None:
        if prefix not in self._calling_back:
            self._memory.growth += 1
            self._calling_back += (prefix,)

    def _split_by_constness(self, call: HostCall) -> tuple[list[Origin], list[Origin]]:
        """Where the other arguments may point, and where those do that the declaration makes `const`."""
        constants = self._program.constant_parameters(call.name)
        if len(constants) != len(call.arguments) or call.instruction.detail.copied:
            return call.handed(), []
        own = (
            [each for each, is_constant in zip(call.arguments, constants, strict=True) if is_constant == wanted]
            for wanted in (False, True)
        )
        changed, inspected = (replace(call, arguments=arguments).handed() for arguments in own)
        return changed, inspected

    def run_unseen_code(self, state: HostState) -> None:
        """Code out of sight runs, and may call any entry point of this file."""
        self.report_globals(state)
        if data := [*self._callback_data, *joined_behind_globals(self._memory, state, self.joins)]:
            self.unseen.hand_over(state, data)
        self.unseen.clobber(state)

    def report_globals(self, state: HostState) -> None:
        """Notes what other entry points may find, if control now leaves this one."""
        memory, earlier = self._memory, self._writes_reported
        if earlier == memory.pointer_writes:
            return
        self._writes_reported = memory.pointer_writes
        self._report(state, self._shared)
        self.ends.shared = with_joins(self.ends.shared, kept_addresses(memory, state))
        self.ends.cells.note(state, self._passed)
        for pointer, record in self.records.items() if self._covers else ():
            if any(memory.last_stores.get(each, 0) > max(earlier, 0) and each.is_foreign for each in pointer.origins):
                self._report(state, [(Origin("record", record), pointer), *self._shared])
        for (name, origin), count in self._kept.items():
            if name not in self._program.stubs and memory.last_stores.get(origin, 0) > count:
                self.ends.skip(name, EVERYTHING_JOINED)

    def report_at_return(self, state: HostState) -> None:
        self._writes_reported = -1
        self.report_globals(state)
        for pointer, record in self.records.items() if self._covers else ():
            if self._memory.pointer_writes or pointer.op == "object":
                self._report(state, [(Origin("record", record), pointer)])
        self.unseen.clobber(state)

    def _report(self, state: HostState, values: list[tuple[Origin, HostTerm]]) -> None:
        self.ends.shared = with_joins(self.ends.shared, find_joins(self.unseen, state, values, self.ends.shared))
