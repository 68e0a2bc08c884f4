"""The script as one role reads it: a flat list of actions, without those that the role never takes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import dropwhile, takewhile
from math import prod
from typing import Literal

from raceproof.ir import instructions as ins
from raceproof.ir.clusters import ClusterBarrier
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.order.pipelines.roles import WARPGROUP_SIZE, Role, commits_products
from raceproof.static.order.pipelines.script import Line, ScriptLoop, ScriptStep, Site, is_test, is_warp_meeting
from raceproof.static.order.pipelines.terms import comparisons, margin_in, period_in
from raceproof.static.protocol.events import BarrierStep, Event, Meeting

# Loops are run round by round as long as their nest has no more rounds than this.
_MAX_SHORT_ROUNDS = 40
_MAX_SHORT_NEST = 200

Kind = Literal["touch", "step", "arrive", "leave", "enter", "pause", "repeat"]


@dataclass(eq=False)
class Action:
    kind: Kind
    line: Line
    guard: Term = TRUE
    operands: tuple[Term, ...] = ()
    target: int = 0  # where a loop is left, or goes round again
    around: tuple["LongLoop", ...] = ()

    @property
    def event(self) -> Event:
        return self.line.members[0] if isinstance(self.line, Site) else self.line.event


@dataclass(eq=False)
class LongLoop:
    """One that may have too many rounds to run them all."""

    counter: Term
    terms: list[Term] = field(default_factory=list)  # all that its actions evaluate
    waits: Counter[object] = field(default_factory=Counter)  # in one round, on the mbarriers of each allocation

    @cached_property
    def period(self) -> int:
        return period_in(self.terms, self.counter)

    @cached_property
    def margin(self) -> int:
        return margin_in(self.terms, self.counter, self.period)

    @cached_property
    def tests(self) -> list[Term]:
        return [test for test in comparisons(self.terms) if self.counter in test.variables]


def actions_of(role: Role, lines: list[Line]) -> list[Action]:
    actions: list[Action] = []
    _flatten(role, lines, actions, (), 1)
    for action in actions:
        for loop in action.around:
            loop.terms += [action.guard, *action.operands]
    return actions


def releases_for_its_warpgroup(actions: dict[Role, list[Action]]) -> bool:
    """Whether some threads that wait for products then arrive at an mbarrier, and others of their warpgroup do not."""
    arrivals: dict[tuple[int, int], set[frozenset[Event]]] = defaultdict(set)
    for role, own in actions.items():
        later = list(dropwhile(lambda event: not commits_products(event), (action.event for action in own)))
        if later:
            found = frozenset(each for each in later if isinstance(each, BarrierStep) and each.op == "arrive")
            arrivals[role.block, role.first_thread // WARPGROUP_SIZE].add(found)
    return any(len(kinds) > 1 for kinds in arrivals.values())


def _flatten(role: Role, lines: list[Line], actions: list[Action], around: tuple[LongLoop, ...], nest: int) -> None:
    for line in lines:
        if (guard := role.reading(line.guard)) is FALSE:
            continue
        if isinstance(line, Site):
            actions.append(Action("touch", line, guard, tuple(_site_operands(role, line)), around=around))
        elif isinstance(line, ScriptStep):
            operands = tuple(map(role.reading, line.operands))
            if around and isinstance(line.event, BarrierStep) and is_test(line.event) and not line.is_probe:
                inner = takewhile(lambda loop: loop.counter is not around[-1].counter, reversed(line.event.loops[:-1]))
                around[-1].waits[line.event.allocation] += prod(
                    min(loop.counter.high, _MAX_SHORT_ROUNDS) for loop in inner
                )
            actions += [Action(kind, line, guard, operands, around=around) for kind in _kinds(role, line.event)]
        else:
            _flatten_loop(role, line, actions, around, nest)


def _flatten_loop(role: Role, loop: ScriptLoop, actions: list[Action], around: tuple[LongLoop, ...], nest: int) -> None:
    rounds = loop.event.counter.high + 1
    is_short = rounds <= _MAX_SHORT_ROUNDS and nest * rounds <= _MAX_SHORT_NEST
    inside = around if is_short else (*around, LongLoop(loop.event.counter))
    firsts, followings = (tuple(role.reading(each[side]) for each in loop.state) for side in (1, 2))
    enter = Action("enter", loop, role.reading(loop.guard), firsts, around=around)
    actions.append(enter)
    start = len(actions)
    # The first round skips the pause, and a short loop passes it at once.
    actions.append(Action("pause", loop, FALSE if is_short else TRUE, around=inside))
    _flatten(role, loop.body, actions, inside, nest * rounds if is_short else 1)
    actions.append(Action("repeat", loop, role.reading(loop.continues), followings, start, inside))
    enter.target = len(actions)


def _site_operands(role: Role, site: Site) -> Iterator[Term]:
    """Its stage, then its owner if that is known, and then its mbarrier's block and offset if it has one."""
    naming = role.naming
    terms = [site.stage, *filter(None, [site.owner])]
    terms += [site.barrier.owner or naming.protocol.symbols.cluster_rank, site.barrier.which] if site.barrier else []
    return (role.reading(naming(term)) for term in terms)


def _kinds(role: Role, event: Event) -> tuple[Kind, ...]:
    instruction = event.instruction
    if is_warp_meeting(event) and role.has_whole_warps:
        return ()
    if isinstance(instruction, ClusterBarrier):
        return ("arrive",) if instruction.op == "arrive" else ("leave",)
    if isinstance(event, BarrierStep) and isinstance(instruction, ins.NamedBarrier):
        return ("arrive", "leave") if event.op == "sync" else ("arrive",) if event.op == "arrive" else ("leave",)
    return ("arrive", "leave") if isinstance(event, Meeting) or commits_products(event) else ("step",)
