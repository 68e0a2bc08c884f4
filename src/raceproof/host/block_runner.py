"""Runs the blocks of a host function in order, and decides how to run each of its loops.

    for (int i = 0; i < 4; i++) ...     // unrolled: each round is run with its own values
    for (int i = 0; i < n; i++) ...     // widened: one round stands for all, as `loops` describes

A run that only shows launches follows the second kind round by round too, and drops the paths that it has no time for.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable

from raceproof.host import terms
from raceproof.host.frames import CallFrame, Thoroughness, anything
from raceproof.host.guards import loop_guard
from raceproof.host.loops import Widening
from raceproof.host.memory import HostMemory
from raceproof.host.merging import merge
from raceproof.host.program import HostProgram
from raceproof.host.routines import NotFollowedError
from raceproof.host.sites import LaunchSite
from raceproof.host.states import HostState
from raceproof.host.terms import HostTerm

LAVISH_STEPS = 60_000  # after these, what does not lead to a launch is read in less detail
MAX_UNROLLED_ROUNDS = 16
MAX_PASSES = 16
KEPT_EXITS = 4  # the rounds of a followed loop after which it may also end


class BlockRunner(ABC):
    def __init__(self, program: HostProgram, thoroughness: Thoroughness) -> None:
        self.program = program
        self.memory = HostMemory(program)
        self.sites: list[LaunchSite] = []
        self.steps = 0
        self.took_shortcuts = False  # which a more thorough run would not take
        self.has_more_rounds = False  # of a loop or a recursion, which a longer run would follow
        self._thoroughness = thoroughness
        self._trails: dict[Hashable, int] = {}
        self._widening_depth = 0
        self._varied: dict[tuple[str, str], set[tuple[str, int]]] = {}  # by function and loop: variables and offsets

    @abstractmethod
    def _run_block(self, frame: CallFrame, label: str, state: HostState) -> None:
        """Leaves the states in which its successors start in the frame."""

    def _trail(self, *step: Hashable) -> int:
        return self._trails.setdefault(step, len(self._trails))

    def _run_blocks(self, frame: CallFrame, order: list[str], header: str | None) -> None:
        for label in order:
            if states := frame.pending.pop(label, None):
                state = merge(self.memory, states)
                if label in frame.routine.loops and label != header:
                    self._run_loop(frame, label, state)
                else:
                    self._run_block(frame, label, state)

    def _run_round(self, frame: CallFrame, header: str, state: HostState, number: int = -1) -> HostState | None:
        """Gives the state in which the next round starts, if there is one."""
        trail, frame.trail = frame.trail, self._trail(frame.trail, header, number)
        frame.pending[header] = [HostState(dict(state.memory), state.facts)]
        self._run_blocks(frame, frame.routine.loops[header], header)
        frame.trail = trail
        states = frame.pending.pop(header, None)
        return merge(self.memory, states) if states else None

    def _run_loop(self, frame: CallFrame, header: str, entry: HostState) -> None:
        members = frame.routine.loops[header]
        is_aside = not self._may_launch(frame, members)
        is_nest = any(label in frame.routine.loops for label in members[1:])
        is_rough = self.steps > LAVISH_STEPS or (is_aside and is_nest and not self._thoroughness.enters_all)
        self.took_shortcuts |= is_rough
        site_count, pending = len(self.sites), frame.copy_of_pending()
        rest: HostState | None = entry
        if self._thoroughness.followed_rounds and not (is_aside and is_rough):
            rest = self._follow(frame, header, entry, is_aside)
        elif not is_rough and self._unroll(frame, header, entry):
            rest = None
        else:
            del self.sites[site_count:]
            frame.pending = pending
        if rest:
            self._widen(frame, header, rest, is_aside, is_rough)
        if rest is not entry:
            self._drop_registers(frame, members)

    def _exit_test(self, frame: CallFrame, header: str) -> str:
        """The first block from which the loop can be left."""
        members = frame.routine.loops[header]
        exits = (each for each in members if not set(frame.routine.blocks[each][-1].targets) <= set(members))
        return next(exits, header)

    def _unroll(self, frame: CallFrame, header: str, state: HostState) -> bool:
        test, gaps = self._exit_test(frame, header), []
        for number in range(MAX_UNROLLED_ROUNDS + 1):
            frame.tests.pop(test, None)
            frame.gap = None
            if (following := self._run_round(frame, header, state, number)) is None:
                return True
            if test not in frame.tests or not frame.tests[test].is_constant:
                return False
            state = following
            gaps.append(frame.gap or 0)
            if len(gaps) == 3 and 0 < gaps[0] - gaps[1] == gaps[1] - gaps[2] < gaps[0] / MAX_UNROLLED_ROUNDS:
                return False
        return False

    def _follow(self, frame: CallFrame, header: str, state: HostState, is_aside: bool) -> HostState | None:
        """Runs rounds one by one, on the condition that the loop goes on. Gives the state for the remaining ones."""
        test, moves_pointers = self._exit_test(frame, header), False
        for number in range(max(self._thoroughness.followed_rounds, MAX_UNROLLED_ROUNDS + 1)):
            frame.tests.pop(test, None)
            pending = frame.copy_of_pending()
            if (following := self._run_round(frame, header, state, number)) is None:
                return None
            is_open = test not in frame.tests or not frame.tests[test].is_constant
            if is_open and number >= KEPT_EXITS:
                frame.pending = pending
            moves_pointers = moves_pointers or _changes_a_pointer(state, following)
            if is_aside and is_open and not moves_pointers:
                frame.pending = pending
                return state
            state = following
            if (
                is_aside
                and number >= (KEPT_EXITS if is_open else MAX_UNROLLED_ROUNDS)
                and not (moves_pointers > is_open)
            ):
                return state
            if is_open and number >= self._thoroughness.followed_rounds:
                break
        self.has_more_rounds = True
        return state

    def _widen(self, frame: CallFrame, header: str, entry: HostState, is_aside: bool, is_rough: bool) -> None:
        memory, site_count, pending = self.memory, len(self.sites), frame.copy_of_pending()
        # What varied when the loop was last run is taken to vary now, which saves a pass at each level of a nest.
        varied = self._varied.setdefault((frame.name, header), set())
        likely = [
            (variable, offset)
            for variable in (frame.variables if is_aside or is_rough else ())
            for offset, cell in entry.memory.get(variable, {}).items()
            if (variable.value.name, offset) in varied and cell.bits < 64
        ]
        serial = terms.next_serial()
        widening, outer_start = Widening(memory, entry, likely), memory.loop_start
        self._widening_depth += 1
        try:
            for _ in range(MAX_PASSES):
                del self.sites[site_count:]
                frame.pending = pending
                pending = frame.copy_of_pending()
                memory.loop_start, growth = terms.next_serial(), memory.growth
                memory.epoch += 1
                start = widening.start()
                end = self._run_round(frame, header, start)
                is_weakened = end is not None and widening.absorb(end, wants_facts=not (is_aside and is_rough))
                varied.update((each.value.name, offset) for each, offset in widening.changes if each in frame.variables)
                if end is None or not (is_weakened or growth != memory.growth):
                    if end:
                        widening.note_operands(end, frame.tests.get(self._exit_test(frame, header), terms.TRUE))
                    guard = loop_guard(end.facts[len(start.facts) :], serial) if end else ()
                    for label, states in frame.pending.items() if guard else ():
                        old = len(pending.get(label, ()))
                        states[old:] = [HostState(each.memory, each.facts + guard) for each in states[old:]]
                    return
            raise NotFollowedError
        except NotFollowedError:
            del self.sites[site_count:]
            raise
        finally:
            memory.loop_start = outer_start
            self._widening_depth -= 1

    def _may_launch(self, frame: CallFrame, labels: list[str]) -> bool:
        """Whether some blocks may, by themselves or through a call."""
        instructions = (each for label in labels for each in frame.routine.blocks[label])
        callees = (each.operands[0] for each in instructions if each.op in ("call", "invoke"))
        return any(not isinstance(each, HostTerm) or self._is_launcher(each) for each in callees)

    def _is_launcher(self, value: HostTerm) -> bool:
        name = value.value.name if value.op == "object" else ""
        return name in self.program.reaching or "Launch" in name or "KernelNode" in name

    def _drop_registers(self, frame: CallFrame, labels: list[str]) -> None:
        """Each way out of a loop whose rounds were run one by one may have left a different value."""
        for each in (each for label in labels for each in frame.routine.blocks[label]):
            if each.op != "alloca" and (value := frame.registers.get(each.result)):
                frame.registers[each.result] = anything(value.bits)


def _changes_a_pointer(before: HostState, after: HostState) -> bool:
    return any(
        cell.is_pointer and before.memory.get(region, {}).get(offset) is not cell
        for region, cells in after.memory.items()
        if cells is not before.memory.get(region)
        for offset, cell in cells.items()
    )
