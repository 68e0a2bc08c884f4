"""The rules for Hopper's asynchronous operations that have names of their own, in the words that both engines use."""

from enum import Enum


class Allowance(Enum):
    """What CUTLASS relies on and the ISA does not promise. A verdict that needs one has it as a note."""

    UNFENCED_READ = (
        "no proxy fence is asked for after an ordinary read, as CUTLASS has none; the ISA does not promise this"
    )
    PRODUCT_WAIT = (
        "one thread's wgmma wait is taken to free its warpgroup's shared operands, as CUTLASS takes it;"
        " the ISA does not promise this"
    )
    REMOTE_ARRIVAL = (
        "an arrival of block scope at another block's mbarrier is taken to order reads before an asynchronous refill,"
        " as CUTLASS takes it; the ISA does not promise this"
    )


class Hazard(Enum):
    """Why two accesses race although something lies between them."""

    PROXY_FENCE = "the write is ordered before the operation, but no proxy fence lies between them"
    TENSOR_FENCE = "the threads synchronise, but without the fences of tcgen05 around that"
    SCOPE = "the arrival or the wait between them has block scope, which does not cover the other block"
    TOO_FEW_BYTES = "a phase of the copy's mbarrier expects fewer bytes than arrive"
