"""The control-flow graph of a kernel: the order of its blocks, their dominators, and its loops.

The passes and both engines share it. `rewriting` has the edits to its edges.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from raceproof.core.errors import UndecidedError
from raceproof.ir.instructions import Block
from raceproof.ir.kernel import Kernel

Node = TypeVar("Node", bound=Hashable)


def reverse_postorder(root: Node, successors: Callable[[Node], Sequence[Node]]) -> list[Node]:
    """An order in which every edge but a back edge runs forward, and first successors come first."""
    seen, order = {root}, []
    stack = [(root, reversed(successors(root)))]
    while stack:
        node, rest = stack[-1]
        for successor in rest:
            if successor not in seen:
                seen.add(successor)
                stack.append((successor, reversed(successors(successor))))
                break
        else:
            order.append(node)
            stack.pop()
    return order[::-1]


def immediate_dominators(order: Sequence[Node], predecessors: Callable[[Node], Iterable[Node]]) -> dict[Node, Node]:
    """Each node's nearest dominator, given a reverse postorder. The root is its own."""
    rank = {node: index for index, node in enumerate(order)}
    parent = {order[0]: order[0]}
    changed = True
    while changed:
        changed = False
        for node in order[1:]:
            common, *others = (source for source in predecessors(node) if source in parent)
            for other in others:
                while common != other:
                    if rank[common] > rank[other]:
                        common = parent[common]
                    else:
                        other = parent[other]
            if node not in parent or parent[node] != common:
                parent[node] = common
                changed = True
    return parent


def loop_body(header: Node, latches: Iterable[Node], predecessors: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """The header, and the nodes from which a latch can be reached without passing it."""
    body, pending = {header}, list(latches)
    while pending:
        node = pending.pop()
        if node not in body:
            body.add(node)
            pending += predecessors(node)
    return body


@dataclass(eq=False)
class Loop:
    header: Block
    blocks: set[Block] = field(repr=False)  # those of inner loops included
    parent: "Loop | None" = None


class Graph:
    """The blocks that the entry reaches, and the edges between them, as they are when it is made."""

    def __init__(self, entry: Block) -> None:
        self.order = reverse_postorder(entry, lambda block: block.successors)
        self.rank = {block: index for index, block in enumerate(self.order)}
        self.predecessors: dict[Block, list[Block]] = {block: [] for block in self.order}
        for block in self.order:
            for successor in block.successors:
                self.predecessors[successor].append(block)

    @cached_property
    def dominator(self) -> dict[Block, Block]:
        """For each block, the last one that lies on every path to it. The entry is its own."""
        return immediate_dominators(self.order, self.predecessors.__getitem__)

    def dominates(self, first: Block, second: Block) -> bool:
        while self.rank[second] > self.rank[first]:
            second = self.dominator[second]
        return second is first

    def latches(self, header: Block) -> list[Block]:
        """The blocks that jump back to this one. There are some only if it starts a loop."""
        return [source for source in self.predecessors[header] if self.rank[source] >= self.rank[header]]


class Flow(Graph):
    """A kernel's graph with its loops. Raises UndecidedError for a loop that has two ways in."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.blocks[0])
        self.loops: list[Loop] = []  # outer before inner
        self.innermost: dict[Block, Loop] = {}
        for header in self.order:
            if latches := self.latches(header):
                self._add_loop(header, latches)

    def _add_loop(self, header: Block, latches: list[Block]) -> None:
        if not all(self.dominates(header, latch) for latch in latches):
            raise UndecidedError("a goto or switch jumps into the middle of a loop", header.instructions[-1].location)
        loop = Loop(header, loop_body(header, latches, self.predecessors.__getitem__), self.innermost.get(header))
        self.loops.append(loop)
        self.innermost.update(dict.fromkeys(loop.blocks, loop))

    def loops_around(self, block: Block) -> Iterator[Loop]:
        """Innermost first."""
        loop = self.innermost.get(block)
        while loop:
            yield loop
            loop = loop.parent

    @cached_property
    def post_dominator(self) -> dict[Block | None, Block | None]:
        """Where the paths from each block meet again. None is the kernel's end; endless loops have no entry."""
        ends = [block for block in self.order if not block.successors]

        def backwards(block: Block | None) -> Sequence[Block | None]:
            return self.predecessors[block] if block else ends

        order = reverse_postorder(None, backwards)
        return immediate_dominators(order, lambda block: (block.successors if block else []) or [None])
