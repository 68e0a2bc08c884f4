"""`--warp-sync`: the lanes of a warp run in lock-step, as they did before Volta.

    if (t < 32) { s[t] += s[t + 32];  s[t] += s[t + 16]; }

Two lanes' accesses are ordered unless they are one execution of one store, or lie in opposite arms of one branch,
whose order the hardware does not fix. This is sound only as the model that the user asked for.
"""

from itertools import permutations

from raceproof.ir.flow import Flow, reverse_postorder
from raceproof.ir.instructions import Block
from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, equal, implies
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.order.rule import AccessPair, OrderingRule
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import MemoryAccess, Protocol
from raceproof.static.protocol.inference.regions import Region, regions


class LockStep(OrderingRule):
    def __init__(self, protocol: Protocol) -> None:
        self._flow = Flow(protocol.symbols.kernel)
        self._top = regions(self._flow)
        self._branches: dict[Region, list[list[set[Block]]]] = {}

    def unordered(self, accesses: AccessPair) -> Term:
        pair, one, other, _ = accesses
        if pair.scope is not Scope.BLOCK or one.asynchronous or other.asynchronous:
            return TRUE
        return implies(pair.agree(pair.symbols.warp), self._lanes_unordered(pair, one, other))

    def _lanes_unordered(self, pair: Pair, one: MemoryAccess, other: MemoryAccess) -> Term:
        assert one.block and other.block
        region, depth = self._top, 0
        first, second = self._node(region, one.block), self._node(region, other.block)
        while first is second and first in region.inner:
            region, depth = region.inner[first], depth + 1
            first, second = self._node(region, one.block), self._node(region, other.block)
        together = all_of(
            *(
                equal(pair.first(a), pair.second(b))
                for a, b in zip(one.rounds[:depth], other.rounds[:depth], strict=True)
            )
        )
        if one.instruction is other.instruction and one.writes and other.writes:
            return together
        if self._in_opposite_arms(region, first, second):
            return together
        if self._on_way_out(region, first, second) or self._on_way_out(region, second, first):
            return together
        return FALSE

    def _node(self, region: Region, block: Block) -> Block:
        return next((loop.header for loop in self._flow.loops_around(block) if loop.parent is region.loop), block)

    def _arms(self, region: Region, branch: Block) -> list[set[Block]]:
        """What each side of the branch reaches before the sides meet again."""
        end = region.rejoins[branch]

        def onwards(node: Block) -> list[Block]:
            return [each for each in region.successors[node] if each and each is not end]

        return [set(reverse_postorder(start, onwards)) for start in onwards(branch)]

    def _in_opposite_arms(self, region: Region, first: Block, second: Block) -> bool:
        if region not in self._branches:
            self._branches[region] = [self._arms(region, node) for node in region.nodes if region.successors[node][1:]]
        return any(
            first in one and second in other and not (first in other and second in one)
            for arms in self._branches[region]
            for one, other in permutations(arms, 2)
        )

    def _on_way_out(self, region: Region, header: Block, node: Block) -> bool:
        """Whether the node is in the arm of a `break` or `return`, while other lanes stay in the loop."""
        loop = region.inner[header].loop if header in region.inner else None
        if loop is None or len(region.successors[header]) < 2:
            return False
        exits = [
            (block, target)
            for block in sorted(loop.blocks, key=self._flow.rank.__getitem__)
            for target in block.successors
            if target not in loop.blocks
        ]
        return any(
            len(self._flow.predecessors[target]) == 1 and self._flow.dominates(target, node)
            for block, target in exits
            if block is not header
        )
