"""The blocks that can be reached from the entry, and edits to the edges between them."""

from collections.abc import Iterator

from raceproof.ir import instructions as ins
from raceproof.ir.flow import reverse_postorder


def successors(block: ins.Block) -> tuple[ins.Block, ...]:
    last = block.instructions[-1]
    if type(last) is ins.Jump:
        return (last.target,)
    return (last.if_true, last.if_false) if type(last) is ins.Branch else ()


def phis(block: ins.Block) -> Iterator[ins.Phi]:
    for instruction in block.instructions:
        if type(instruction) is not ins.Phi:
            return
        yield instruction


def redirect(source: ins.Block, old: ins.Block, new: ins.Block) -> None:
    last = source.instructions[-1]
    for name in ("target", "if_true", "if_false"):
        if getattr(last, name, None) is old:
            setattr(last, name, new)


class Graph:
    """Building it drops what phis say of edges that are gone."""

    def __init__(self, entry: ins.Block) -> None:
        self.order = reverse_postorder(entry, successors)
        self.rank = {block: index for index, block in enumerate(self.order)}
        self.predecessors: dict[ins.Block, list[ins.Block]] = {block: [] for block in self.order}
        for block in self.order:
            for successor in successors(block):
                self.predecessors[successor].append(block)
        for block, sources in self.predecessors.items():
            for phi in phis(block):
                if len(phi.incoming) != len(sources):
                    phi.incoming = [pair for pair in phi.incoming if pair[0] in sources]

    def is_loop_header(self, block: ins.Block) -> bool:
        return any(self.rank[source] >= self.rank[block] for source in self.predecessors[block])

    def bypass(self, source: ins.Block, middle: ins.Block, target: ins.Block) -> None:
        """Leads the edge from `source` to `middle` straight to `target`, a successor of `middle`."""
        redirect(source, middle, target)
        for phi in phis(target):
            phi.incoming.append((source, dict(phi.incoming)[middle]))
        for phi in phis(middle):
            phi.incoming = [pair for pair in phi.incoming if pair[0] is not source]
        self.predecessors[middle].remove(source)
        self.predecessors[target].append(source)
