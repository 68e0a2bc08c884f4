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
from raceproof.static.order.pipelines.evaluation import Evaluator, lap_variable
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


class Laps:
    def __init__(self, evaluator: Evaluator, actions: dict[Role, list[Action]]) -> None:
        self._evaluator = evaluator
        self._actions = actions
        self._variables: list[Term] = []

    def renumber(self, moment: Moment, depth: int) -> None:
        """For the loops that have so many long ones around them."""
        groups: dict[Term, list[_Runner]] = defaultdict(list)
        for role, place in moment.places.items():
            if len(around := self._actions[role][place].around) > depth:
                runner = _Runner(
                    role, around[depth], moment.values[role][around[depth].counter], len(around) == depth + 1
                )
                groups[runner.round - runner.number].append(runner)
        self._forget_ended(moment)
        for start, runners in groups.items():
            period, margin = lcm(*(each.loop.period for each in runners)), max(each.loop.margin for each in runners)
            is_overdue = max(each.number for each in runners) >= margin + period + _PATIENCE
            if start.is_constant and is_overdue:
                runners = [each for each in runners if each.number >= margin]
            least = min(each.number for each in runners)
            if not (is_overdue or all(each.is_innermost for each in runners)):
                continue
            if start.is_constant and least >= margin:
                lap = self._unused(moment)
                moment.laps = {**moment.laps, lap: 0}
                self._move(moment, runners, None, lap * period)
            elif not start.is_constant and least >= margin + start.stride:
                (lap,) = start.variables
                moment.laps = {**moment.laps, lap: moment.laps[lap] + 1}
                self._move(moment, runners, lap, constant(-start.stride))

    def _move(self, moment: Moment, runners: list[_Runner], old_lap: Term | None, change: Term) -> None:
        """Adds `change` to the runners' rounds, which keep their values as the lap takes on its new meaning."""
        old, given = moment.path, self._evaluator.given
        path = old.without(old_lap) if old_lap else old
        numbers = [each.number for each in runners]
        for role, loop, current, _ in runners:
            for number in range(min(numbers) - 1, max(numbers) + _ROUNDS_AHEAD):
                before = {**moment.values[role], loop.counter: current - constant_part(current) + number}
                after = {**before, loop.counter: before[loop.counter] + change}
                for test in loop.tests:
                    restated = given(after, test)
                    if restated.op in ("<=0", "==0") and (holds := old.known(given(before, test))) is not None:
                        path = path.also(restated, holds)
        moment.path = path
        for role, loop, current, _ in runners:
            moment.values[role] = {**moment.values[role], loop.counter: current + change}
        if old_lap:
            for place, phase in moment.phases.items():
                moment.phases[place] = phase._replace(bytes_due=at(phase.bytes_due, old_lap, old_lap - 1))

    def _forget_ended(self, moment: Moment) -> None:
        running = {lap for values in moment.values.values() for value in values.values() for lap in value.variables}
        for lap in moment.laps.keys() - running:
            moment.forget(lap)
            moment.laps = {each: made for each, made in moment.laps.items() if each is not lap}

    def _unused(self, moment: Moment) -> Term:
        if all(lap in moment.laps for lap in self._variables):
            self._variables.append(lap_variable())
        return next(lap for lap in self._variables if lap not in moment.laps)
