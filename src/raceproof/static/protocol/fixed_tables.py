"""Finds the loads from shared memory that is written only before a barrier of the whole block.

    if (t < 128) tiles[t] = schedule[t];  __syncthreads();  for (k = 0; tiles[k] >= 0; ++k) { wait(full, ...); ... }

A wait lets a thread see any store, so later loads would be unknown, and differ between threads. But every write that
may reach these bytes stands before a barrier that all threads pass before the load. So the bytes have their last value
for all who read them, and inference can be repeated with that.
"""

from collections.abc import Container

from raceproof.ir import instructions as ins
from raceproof.ir.clusters import ClusterBarrier
from raceproof.smt.booleans import all_of, less
from raceproof.smt.solving.solver import Effort, Solver
from raceproof.smt.terms import FALSE, TRUE
from raceproof.static.protocol.events import Meeting, MemoryAccess, Protocol

Tables = dict[ins.Instruction, ins.Instruction | None]  # each load, with the one store that fills its bytes, if any


def fixed_tables(protocol: Protocol, wanted: Container[object], solver: Solver) -> Tables:
    """Of the loads whose results are wanted."""
    barriers = _barriers(protocol)
    writes = [touch for touch in protocol.accesses if touch.writes and touch.allocation.space == "shared"]
    found: dict[ins.Instruction, set[ins.Instruction | None]] = {}
    unfixed = set()
    loads = (touch for touch in protocol.accesses if isinstance(touch.instruction, ins.Load))
    for load in (touch for touch in loads if touch.instruction.result in wanted):
        sources = [each for each in writes if each.allocation is load.allocation and _may_reach(each, load, solver)]
        latest = max((write.position for write in sources), default=-1)
        is_fixed = all(map(_is_plain, (load, *sources))) and any(
            latest < start and end < load.position for start, end in barriers
        )
        if not (is_fixed and sources and load.mode == "read"):
            unfixed.add(load.instruction)
        only = sources[0].instruction if len(sources) == 1 and not sources[0].rounds else None
        found.setdefault(load.instruction, set()).add(only if isinstance(only, ins.Store) else None)
    return {load: stores.pop() if len(stores) == 1 else None for load, stores in found.items() if load not in unfixed}


def _barriers(protocol: Protocol) -> list[tuple[int, int]]:
    """Where every thread arrives at one, and where it has then passed it."""
    found, arrival = [], None
    for event in (each for each in protocol.body if each.guard is TRUE):
        if isinstance(event, Meeting) and isinstance(event.instruction, ins.Barrier):
            found += [] if event.instruction.unaligned else [(event.position, event.position)]
        elif isinstance(event.instruction, ClusterBarrier) and event.instruction.op == "arrive":
            arrival = None if event.instruction.relaxed else event.position
        elif isinstance(event.instruction, ClusterBarrier) and arrival is not None:
            found.append((arrival, event.position))
    return found


def _is_plain(touch: MemoryAccess) -> bool:
    return touch.owner is None and touch.certain and not (touch.asynchronous or touch.non_coherent)


def _may_reach(write: MemoryAccess, load: MemoryAccess, solver: Solver) -> bool:
    start, end = load.offset.low, load.offset.high + load.size.high
    guards = (each.guard for each in (write, *write.loops))
    hits = all_of(*guards, less(write.offset, end), less(start, write.offset + write.size))
    return hits is not FALSE and not solver.refutes(hits, Effort.GLANCE)
