"""The address that `tcgen05.alloc` leaves in shared memory.

    if (warp == 0) tcgen05_alloc(&slot, 64);  __syncthreads();  accumulator = slot + stage * 32;

After a barrier of the whole block, each thread that loads the slot gets one and the same column, whatever it has waited
for since. That holds if nothing else writes the slot, which `checks.pipelines` proves.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AllocateTensorMemory
from raceproof.ir.clusters import ClusterBarrier
from raceproof.ir.footprints import TENSOR_COLUMNS
from raceproof.ir.values import Allocation
from raceproof.smt.terms import TRUE, Symbol, Term, apply
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.protocol.inference.thread import Thread
from raceproof.static.protocol.inference.words import Word, word
from raceproof.static.protocol.symbols import Domain

_LEAST_COLUMNS = 32


def allocate(thread: Thread, instruction: AllocateTensorMemory) -> Word:
    columns = min(max(thread.number(instruction.columns, signed=False).low, _LEAST_COLUMNS), TENSOR_COLUMNS)
    # Never a constant, since a slot is known by what is stored in it.
    first = Domain(0, max(TENSOR_COLUMNS - columns, 1), _LEAST_COLUMNS)
    thread.allocates_tensor_memory = True
    return thread.private("tensor memory's address", first, instruction)


def from_slot(thread: Thread, allocation: Allocation, offset: Term) -> Word | None:
    if not (thread.allocates_tensor_memory and offset.is_constant):
        return None
    slot = None
    for event in thread.outermost:
        if isinstance(event, MemoryAccess) and event.allocation is allocation and event.offset is offset:
            slot = event if _stores_an_address(event) else slot
        elif (
            slot and slot.value and event.guard is TRUE and isinstance(event.instruction, ins.Barrier | ClusterBarrier)
        ):
            if isinstance(event.instruction, ClusterBarrier) and event.instruction.op == "arrive":
                continue
            high = slot.value.high // _LEAST_COLUMNS * _LEAST_COLUMNS
            symbol = Symbol("tensor memory's address", "opaque", 0, high, _LEAST_COLUMNS)
            return word(apply(thread.slots.setdefault(slot, symbol), thread.symbols.block))
    return None


def _stores_an_address(touch: MemoryAccess) -> bool:
    value = touch.value
    is_address = value and value.op == "apply" and isinstance(value.symbol.subject, AllocateTensorMemory)
    return bool(is_address) and touch.owner is None and touch.certain
