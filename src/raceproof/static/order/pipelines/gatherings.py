"""The barriers at which roles meet with no parity: of a warp, a block or a cluster, and named barriers.

    barrier.cluster.arrive;  ...  barrier.cluster.wait;

A role arrives, and later waits until it is dismissed with all that the arrivals released. Most of these barriers take
each thread that has not ended, so every schedule gives them the same phases. A named barrier takes any threads up to
its count, so each arrival must be ordered after the end of the phase before.
"""

from collections.abc import Hashable
from typing import Literal, NamedTuple

from raceproof.static.order.pipelines.knowledge import Items
from raceproof.static.order.pipelines.roles import Cast, Role
from raceproof.static.order.pipelines.state import IrregularError, Moment


class Gathering(NamedTuple):
    kind: Literal["all", "named"]
    name: Hashable
    roles: frozenset[Role] = frozenset()  # those that it takes, unless they have ended
    threads: int = 0  # how many must come: those that a named barrier counts, or a whole warpgroup


class Gatherings:
    def __init__(self, items: Items, cast: Cast) -> None:
        self._items = items
        self._cast = cast

    def arrive(self, moment: Moment, role: Role, gathering: Gathering, released: int) -> None:
        knowledge = moment.knowledge
        if gathering.kind == "named":
            self._check_turn(moment, role, gathering)
        elif (role, gathering) in moment.dismissed or role in moment.gathered.get(gathering, ()):
            raise IrregularError("a thread arrives at this barrier again without having waited")
        moment.dismissed -= {(role, gathering)}
        knowledge.take((role, gathering))
        moment.gathered[gathering] = moment.gathered.get(gathering, frozenset()) | {role}
        knowledge.add(gathering, released)
        self._end_if_full(moment, gathering)

    def _check_turn(self, moment: Moment, role: Role, gathering: Gathering) -> None:
        if moment.knowledge.lacks(moment.knowledge[role, "all"], self._items.mark("end of phase", gathering.name)):
            raise IrregularError("this may reach the barrier before its previous phase has ended")
        for other, arrived in moment.gathered.items():
            is_same_barrier = isinstance(other, Gathering) and other.name == gathering.name
            if is_same_barrier and (other != gathering or role in arrived):
                raise IrregularError("this barrier is used twice by one thread, or with two counts, in one phase")
        if sum(self._cast[each] for each in (role, *moment.gathered.get(gathering, ()))) > gathering.threads:
            raise IrregularError("more threads may arrive here than the barrier counts")

    def after_end(self, moment: Moment) -> None:
        """A role has ended, and holds nobody up any more."""
        for gathering in list(moment.gathered):
            assert isinstance(gathering, Gathering)
            self._end_if_full(moment, gathering)

    def _end_if_full(self, moment: Moment, gathering: Gathering) -> None:
        arrived, knowledge = moment.gathered[gathering], moment.knowledge
        if sum(self._cast[role] for role in arrived) < gathering.threads:
            return
        if gathering.kind == "named":
            knowledge.renew(end := self._items.mark("end of phase", gathering.name))
            knowledge.add(gathering, end)
        elif any(role in moment.places for role in gathering.roles - arrived):
            return
        del moment.gathered[gathering]
        released = knowledge.take(gathering)
        moment.dismissed |= {(role, gathering) for role in arrived}
        for role in arrived:
            knowledge.add((role, gathering), released)

    def leave(self, moment: Moment, role: Role, gathering: Gathering) -> int | None:
        """What the role learns, or None if it has to wait."""
        if (role, gathering) not in moment.dismissed:
            return None
        moment.dismissed -= {(role, gathering)}
        return moment.knowledge.take((role, gathering))
