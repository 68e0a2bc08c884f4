"""Runs the machine until every state that it reaches has been seen before.

Roles run until they wait, end, or are about to go round a long loop again. There they pause, so that all keep step, and
the state is compared with those before it. Then the roles in the innermost loops go on.
"""

import time
from collections import defaultdict, deque
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from raceproof.core.errors import UndecidedError
from raceproof.ir.scopes import Scope
from raceproof.models.operation_rules import Allowance
from raceproof.smt.booleans import all_of, negate
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.solving.solver import Effort
from raceproof.smt.terms import TRUE, Term
from raceproof.static.order.pipelines.actions import Action, actions_of, releases_for_its_warpgroup
from raceproof.static.order.pipelines.evaluation import ScriptEvaluator
from raceproof.static.order.pipelines.knowledge import Items
from raceproof.static.order.pipelines.laps import Laps
from raceproof.static.order.pipelines.machine import Machine, Unordered
from raceproof.static.order.pipelines.naming import Naming
from raceproof.static.order.pipelines.path import OpenTestError, OpenValueError, Path
from raceproof.static.order.pipelines.roles import Role, casts
from raceproof.static.order.pipelines.script import Script
from raceproof.static.order.pipelines.state import IrregularError, Moment
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import BarrierStep, Event
from raceproof.static.questions import Questions

_MAX_ACTIONS = 1_500_000
_MAX_PAUSES = 400  # on one path
_MAX_STALLS = 8
NEVER_ENDS = "this wait never ends: its arrivals or bytes do not all come"


class Stall(NamedTuple):
    """A step at which a run could not go on."""

    event: Event
    role: Role
    reason: str
    facts: Term  # they hold in every real run that this one stands for
    example: Term


class NoRepeatError(UndecidedError):
    def __init__(self, action: Action) -> None:
        reason = "the states of this pipeline do not repeat within the limit, so it is not proved for all trip counts"
        super().__init__(reason, action.event.instruction.location)


def explore(questions: Questions, lanes_meet_by_place: bool) -> "Exploration":
    """Raises UndecidedError for what the machine cannot follow. Each way of counting laps is sound on its own."""
    attempt = partial(Exploration, questions, lanes_meet_by_place)
    try:
        first = attempt(by_waits=False)
    except NoRepeatError:
        return attempt(by_waits=True)
    with suppress(NoRepeatError):
        if first.stalls and first.has_uneven_loops and not (second := attempt(by_waits=True)).stalls:
            return second
    return first


class Exploration:
    def __init__(self, questions: Questions, lanes_meet_by_place: bool, by_waits: bool) -> None:
        self._questions = questions
        symbols = questions.protocol.symbols
        self._thread = Pair(symbols, Scope.THREAD)
        naming = Naming(questions.protocol)
        script = Script(naming)
        if script.has_blind_meetings and not lanes_meet_by_place:
            raise UndecidedError("lanes of a pipeline may meet at different warp operations", symbols.kernel.location)
        self.waits = script.waits  # the tests that a thread is taken to repeat until they succeed
        self.items = Items(symbols.cluster_blocks)
        self.unordered = Unordered()
        self.stalls: list[Stall] = []
        self.is_whole = True  # every path was followed to its end, or to a stall
        self.states = self._actions_taken = 0
        self._evaluator = ScriptEvaluator(naming, script)
        every_cast = casts(naming, script.lines)
        self._actions = {role: actions_of(role, script.lines) for cast in every_cast for role in cast}
        for actions in self._actions.values():
            self._evaluator.learn(actions)
        self._laps = Laps(self._evaluator, self._actions, by_waits)
        for cast in every_cast:
            self._explore(Machine(self._evaluator, self.items, cast, self.unordered))
        self.unordered.allowances.update([Allowance.PRODUCT_WAIT] * releases_for_its_warpgroup(self._actions))

    @property
    def has_uneven_loops(self) -> bool:
        loops = {loop for actions in self._actions.values() for action in actions for loop in action.around}
        return len({max(loop.waits.values()) for loop in loops if loop.waits}) > 1

    def _explore(self, machine: Machine) -> None:
        seen: dict[Hashable, list[Path]] = defaultdict(list)
        pending, has_ended = deque([(machine.start(), 0)]), False
        while pending and len(self.stalls) < _MAX_STALLS:
            moment, pauses = pending.popleft()
            if time.monotonic() > self._questions.solver.deadline:
                raise OutOfTimeError
            try:
                if not self._run(machine, moment):
                    continue
            except OpenTestError as fork:
                pending.extendleft((each, pauses) for each in self._sides(moment, fork.test))
                continue
            paused = {role: action for role, action in self._next_actions(moment) if action.kind == "pause"}
            if not moment.places:
                machine.finish(moment)
                has_ended = True
            elif not paused:
                self._stall_at_a_wait(moment)
            elif self._goes_on(moment, paused, seen, pauses):
                pending.append((moment, pauses + 1))
        self.is_whole &= not pending
        if not (has_ended or self.stalls):
            raise UndecidedError("the kernel never ends", self._questions.protocol.symbols.kernel.location)

    def _next_actions(self, moment: Moment) -> list[tuple[Role, Action]]:
        return [(role, self._actions[role][place]) for role, place in moment.places.items()]

    def _goes_on(
        self, moment: Moment, paused: dict[Role, Action], seen: dict[Hashable, list[Path]], pauses: int
    ) -> bool:
        deepest = max(paused.values(), key=lambda action: len(action.around))
        try:
            self._laps.renumber(moment, len(deepest.around) - 1)
        except OpenValueError:
            raise NoRepeatError(deepest) from None
        earlier = seen[moment.form()]
        if any(map(moment.path.implies, earlier)):
            return False
        if pauses > _MAX_PAUSES or self._actions_taken > _MAX_ACTIONS:
            raise NoRepeatError(deepest)
        earlier.append(moment.path)
        self.states += 1
        for role, action in paused.items():
            moment.places[role] += len(action.around) == len(deepest.around)
        return True

    def _sides(self, moment: Moment, test: Term) -> list[Moment]:
        known, sides = moment.path.bearing_on(test), []
        for holds, side in ((True, test), (False, negate(test))):
            formula = all_of(self._thread.exists, known, side)
            if not self._questions.is_impossible(self._thread, formula, Effort.GLANCE):
                sides.append(moment.copy())
                sides[-1].path = moment.path.also(test, holds)
        return sides

    def _run(self, machine: Machine, moment: Moment) -> bool:
        """Until no role can go on. False after a stall."""
        has_moved = True
        while has_moved:
            before = self._actions_taken
            for role in list(moment.places):
                actions = self._actions[role]
                while (place := moment.places[role]) < len(actions):
                    try:
                        following = self._take(machine, moment, role, actions[place], place)
                    except IrregularError as problem:
                        self._stall(moment, role, actions[place], str(problem))
                        return False
                    except OpenValueError:
                        reason = "which barrier or phase this uses is not known round by round"
                        raise UndecidedError(reason, actions[place].event.instruction.location) from None
                    if following == place:
                        break
                    moment.places[role] = following
                    self._actions_taken += 1
                else:
                    machine.end(moment, role)
                    self._actions_taken += 1
            has_moved = self._actions_taken > before
        return True

    def _take(self, machine: Machine, moment: Moment, role: Role, action: Action, place: int) -> int:
        """The place of the role's next action."""
        evaluator = self._evaluator
        is_taken = action.guard is TRUE or evaluator.holds(moment, role, action)
        if action.kind == "pause":
            return place + (not is_taken)
        if action.kind not in ("enter", "repeat"):
            return place + (not is_taken or machine.take(moment, role, action))
        (evaluator.go_round if is_taken else evaluator.leave)(moment, role, action)
        if action.kind == "enter":
            return place + 2 if is_taken else action.target
        return action.target if is_taken else place + 1

    def _stall_at_a_wait(self, moment: Moment) -> None:
        role, action = min(self._next_actions(moment), key=lambda each: not isinstance(each[1].event, BarrierStep))
        self._stall(moment, role, action, NEVER_ENDS)

    def _stall(self, moment: Moment, role: Role, action: Action, reason: str) -> None:
        self.stalls.append(Stall(action.event, role, reason, all_of(*moment.path.facts()), moment.example()))
