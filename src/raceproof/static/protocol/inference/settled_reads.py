"""Finds the loads that every path reaches from a block barrier, with no acquire or other synchronisation between.

    if (t == 0) s = atomicCAS(...) with acquire;  __syncthreads();  if (s) ...

An acquire can show one thread a store that another has not seen. After a barrier that can no longer be: a store between
two threads' loads would be ordered before neither, and so would race. The threads of a block read one value.
"""

from functools import lru_cache

from raceproof.ir import instructions as ins
from raceproof.ir.effects import Synchronisation
from raceproof.ir.flow import Graph
from raceproof.ir.kernel import Kernel

_ORDERS_NOTHING = (Synchronisation.NONE, Synchronisation.LANES_MEET)


@lru_cache(maxsize=2)
def settled_reads(kernel: Kernel) -> set[ins.Instruction]:
    graph = Graph(kernel.blocks[0])
    unsettled_ends: set[ins.Block] = set()
    while True:
        found, before = set[ins.Instruction](), len(unsettled_ends)
        for block in graph.order:
            sources = graph.predecessors[block]
            is_settled = bool(sources) and unsettled_ends.isdisjoint(sources)
            for each in block.instructions:
                effects = each.effects()
                if isinstance(each, ins.Barrier):
                    is_settled = not each.unaligned
                elif effects.atomicity or effects.unknown or effects.synchronisation not in _ORDERS_NOTHING:
                    is_settled = False
                elif is_settled and isinstance(each, ins.Load):
                    found.add(each)
            if not is_settled:
                unsettled_ends.add(block)
        if len(unsettled_ends) == before:
            return found
