"""Makes the rounds of long loops recur, by counting them from an unknown lap.

    for (k = 0; k < tiles; ++k) wait(full[k % 2], k / 2 & 1);

Once the tests on `k` alone have settled, round 2 becomes `4 * lap + 2`, which it is for lap 0. Four rounds later it is
`4 * lap + 6`, which is `4 * lap + 2` again for the next lap. The loops that roles are in at one depth share their lap,
so their distance stays known. Of the facts about the lap, those that decide the loops' tests in nearby rounds are
restated for the new lap, and the others are forgotten.
"""

from collections import defaultdict
from math import lcm
from typing import NamedTuple

from raceproof.smt.rewriting import at
from raceproof.smt.terms import Term, constant, constant_part
from raceproof.static.order.pipelines.actions import Action, LongLoop
from raceproof.static.order.pipelines.evaluation import ScriptEvaluator, lap_variable
from raceproof.static.order.pipelines.path import Path
from raceproof.static.order.pipelines.roles import Role
from raceproof.static.order.pipelines.state import Moment

_ROUNDS_AHEAD = 8  # another role may have tested so many more, and then have left its loop
_PATIENCE = 12  # rounds for which a role may stand still before the others go on without it


class _Runner(NamedTuple):
    role: Role
    loop: LongLoop
    round: Term
    is_innermost: bool

    @property
    def number(self) -> int:
        return constant_part(self.round)

    @property
    def stride(self) -> int:
        """The rounds of one lap, or 0 before the first."""
        return (self.round - self.number).stride


class Laps:
    def __init__(self, evaluator: ScriptEvaluator, actions: dict[Role, list[Action]], by_waits: bool) -> None:
        """`by_waits` takes a loop that waits half as often in a round as another to make twice as many rounds."""
        self._evaluator = evaluator
        self._actions = actions
        self._by_waits = by_waits
        self._variables: list[Term] = []

    def renumber(self, moment: Moment, depth: int) -> None:
        """For the loops that have so many long ones around them."""
        groups: dict[Term | None, list[_Runner]] = defaultdict(list)
        for role, place in moment.places.items():
            if len(around := self._actions[role][place].around) > depth:
                current = moment.values[role][around[depth].counter]
                runner = _Runner(role, around[depth], current, len(around) == depth + 1)
                groups[next(iter(current.variables), None)].append(runner)
        self._forget_ended(moment)
        for lap, runners in groups.items():
            period, margin = lcm(*(each.loop.period for each in runners)), max(each.loop.margin for each in runners)
            is_overdue = any(each.number >= margin + period + _PATIENCE + each.stride for each in runners)
            if is_overdue or all(each.is_innermost for each in runners):
                if lap and all(each.number >= margin + each.stride for each in runners):
                    self._next_lap(moment, runners, lap)
                elif not lap and (is_overdue or all(each.number >= margin for each in runners)):
                    self._first_lap(moment, [each for each in runners if each.number >= margin], period)

    def _first_lap(self, moment: Moment, runners: list[_Runner], period: int) -> None:
        lap = self._unused(moment)
        waits = [max(each.loop.waits.values(), default=1) or 1 if self._by_waits else 1 for each in runners]
        moment.laps = {**moment.laps, lap: 0}
        self._move(moment, moment.path, runners, [lap * (period * lcm(*waits) // own) for own in waits])

    def _next_lap(self, moment: Moment, runners: list[_Runner], lap: Term) -> None:
        moment.laps = {**moment.laps, lap: moment.laps[lap] + 1}
        self._move(moment, moment.path.without(lap), runners, [constant(-each.stride) for each in runners])
        for place, phase in moment.phases.items():
            moment.phases[place] = phase._replace(bytes_due=at(phase.bytes_due, lap, lap - 1))

    def _move(self, moment: Moment, path: Path, runners: list[_Runner], changes: list[Term]) -> None:
        """Adds the changes to the runners' rounds, which keep their values as the lap takes on its new meaning."""
        given, numbers = self._evaluator.given, [each.number for each in runners]
        for (role, loop, current, _), change in zip(runners, changes, strict=True):
            for number in range(min(numbers) - 1, max(numbers) + _ROUNDS_AHEAD):
                before = {**moment.values[role], loop.counter: current - constant_part(current) + number}
                after = {**before, loop.counter: before[loop.counter] + change}
                for test in loop.tests if after[loop.counter].low >= 0 else ():
                    holds = moment.path.known(given(before, test))
                    if holds is not None and (restated := given(after, test)).op in ("<=0", "==0"):
                        path = path.also(restated, holds)
            moment.values[role] = {**moment.values[role], loop.counter: current + change}
        moment.path = path

    def _forget_ended(self, moment: Moment) -> None:
        running = {lap for values in moment.values.values() for value in values.values() for lap in value.variables}
        for lap in moment.laps.keys() - running:
            moment.forget(lap)
            moment.laps = {each: made for each, made in moment.laps.items() if each is not lap}

    def _unused(self, moment: Moment) -> Term:
        if all(lap in moment.laps for lap in self._variables):
            self._variables.append(lap_variable())
        return next(lap for lap in self._variables if lap not in moment.laps)
