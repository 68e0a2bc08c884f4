"""Runs a kernel on the CPU, in a child process, and checks each access for races as it happens.

    record = Emulator(kernel, rules).run(Setup(block=(64, 1, 1), grid=(2, 1, 1), arguments={"n": 100}))

`codegen` turns the kernel into LLVM text that calls the C runtime in `runtime/` for every access and barrier.
`instrumentation` adds the checks for memory faults to a kernel, for the runs that want them.
`planning` describes the launch to that runtime, `child` runs it, and `events` reads what it found. Proofs by
amplification rest on this code: a race that it misses is a false `race-free`.
"""

from raceproof.dynamic.emulator.emulator import Emulator
from raceproof.dynamic.emulator.inputs import (
    STEPS_PER_SECOND,
    ZEROS,
    AllocationExtent,
    Buffer,
    Limits,
    LogRequest,
    Pattern,
    Probe,
    Schedule,
    Setup,
    Tolerance,
)
from raceproof.dynamic.emulator.outcome import (
    Contents,
    Divergence,
    LoggedAccess,
    ObservedAccess,
    ObservedConflict,
    ObservedFault,
    Progress,
    RunRecord,
    RunStop,
)

__all__ = [
    "STEPS_PER_SECOND",
    "ZEROS",
    "AllocationExtent",
    "Buffer",
    "Contents",
    "Divergence",
    "Emulator",
    "Limits",
    "LogRequest",
    "LoggedAccess",
    "ObservedAccess",
    "ObservedConflict",
    "ObservedFault",
    "Pattern",
    "Probe",
    "Progress",
    "RunRecord",
    "RunStop",
    "Schedule",
    "Setup",
    "Tolerance",
]  # fmt: skip
