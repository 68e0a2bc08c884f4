"""The ordering rule that an exploration gives: two accesses are unordered only in the roles and stages where it saw so.

    copy(ring[k % 2], ...);      x = ring[k % 2][t];

If only the copy to stage 1 and the read of stage 0 were ever unordered, and the reverse, then the race check finds that
their bytes differ. The rule knows nothing of threads in different clusters, and presumes that no run stalled.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, any_of, equal, implies, negate
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.order.pipelines.exploration import Exploration
from raceproof.static.order.pipelines.knowledge import TrackedItem
from raceproof.static.order.pipelines.roles import Role
from raceproof.static.order.rule import AccessPair, OrderingRule
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.protocol.phases import identical, instance_of

Numbered = tuple[TrackedItem, int]  # with its bit


class Pipelines(OrderingRule):
    def __init__(self, exploration: Exploration) -> None:
        self.exploration = exploration
        self._found = exploration.unordered
        # By position, which an access that stands for a group of like ones has from the first of them.
        self._items: dict[int, list[Numbered]] = defaultdict(list)
        for item, bit in exploration.items.bits.items():
            if isinstance(item, TrackedItem):
                for touch in item.site.members:
                    self._items[touch.position].append((item, bit))

    def items_of(self, touch: MemoryAccess) -> list[Numbered]:
        return self._items[touch.position]

    def treats_alike(self, touches: list[MemoryAccess]) -> bool:
        return all(self.items_of(touch) == self.items_of(touches[0]) for touch in touches)

    def unordered(self, accesses: AccessPair) -> Term:
        pair, one, other, _ = accesses
        if pair.scope > Scope.BLOCK and pair.symbols.cluster_blocks == 1:
            return TRUE
        stages: dict[tuple[Role, Role], list[Term]] = defaultdict(list)
        for (first, _), (second, _) in self._unordered_items(accesses):
            both = all_of(pair.first(_at_stage(first)), pair.second(_at_stage(second)))
            stages[first.role, second.role].append(both)
        roles: dict[Term, list[Term]] = defaultdict(list)
        for (first_role, second_role), cases in stages.items():
            both = all_of(pair.first(_membership(first_role, one)), pair.second(_membership(second_role, other)))
            roles[any_of(*cases)].append(both)
        seen = any_of(*(all_of(cases, any_of(*who)) for cases, who in roles.items()))
        seen = all_of(seen, negate(_are_pipelined(accesses)), negate(_are_one_access(accesses)))
        return implies(pair.in_one_cluster, seen) if pair.scope > Scope.BLOCK else seen

    def _unordered_items(self, accesses: AccessPair) -> Iterator[tuple[Numbered, Numbered]]:
        pair, one, other, _ = accesses
        # Any lane of the warp may move a tile's bytes.
        is_alone = pair.scope is Scope.THREAD and not (one.tile or other.tile)
        table = self._found.in_one_thread if is_alone else self._found.between_threads
        for first, second in product(self.items_of(one), self.items_of(other)):
            is_in_scope = (first[0].role.block != second[0].role.block) == (pair.scope > Scope.BLOCK)
            if is_in_scope and (table[first[1]] & second[1] or table[second[1]] & first[1]):
                yield first, second

    def examples(self, accesses: AccessPair) -> Term:
        """Sizes with which the two were seen unordered. They serve only for witnesses."""
        found: list[Term] = []
        for (first, one), (second, other) in self._unordered_items(accesses):
            for later, earlier in ((one, other), (other, one)):
                sizes = [example for new, example in self._found.examples[later] if new & earlier]
                stages = all_of(accesses.pair.first(_at_stage(first)), accesses.pair.second(_at_stage(second)))
                found += [all_of(each, stages) for each in sizes]
        return any_of(*dict.fromkeys(found))


def _at_stage(item: TrackedItem) -> Term:
    return TRUE if item.stage is None else equal(item.site.stage, item.stage)


def _membership(role: Role, touch: MemoryAccess) -> Term:
    return TRUE if touch.tile else role.membership


def _are_one_access(accesses: AccessPair) -> Term:
    pair, one, other, _ = accesses
    if pair.scope is not Scope.THREAD or one.tile:
        return FALSE
    return identical(instance_of(one).rewritten(pair.first), instance_of(other).rewritten(pair.second))


def _are_pipelined(accesses: AccessPair) -> Term:
    """One thread's multiplications into one accumulator, of one shape, take effect in order."""
    pair, one, other, _ = accesses
    if not (one.accumulator and other.accumulator and pair.scope is Scope.THREAD):
        return FALSE
    return all_of(*map(equal, map(pair.first, one.accumulator), map(pair.second, other.accumulator)))
