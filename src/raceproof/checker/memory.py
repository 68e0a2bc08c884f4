"""The verdict on memory faults for one kernel and one launch."""

from raceproof.ir.kernel import Kernel
from raceproof.results import MemoryResult


def check_memory(kernel: Kernel) -> MemoryResult:
    return MemoryResult("unknown", reason=f"{kernel.location}: memory faults are not checked yet")
