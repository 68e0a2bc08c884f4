"""Runs a kernel on the CPU, in a child process, and checks each access for races as it happens.

run = Emulator(kernel, rules).run(Setup(block=(64, 1, 1), grid=(2, 1, 1), arguments={"n": 100}))
findings = [to_finding(race) for race in run.races]
"""

from raceproof.dynamic.emulator.emulator import Emulator
from raceproof.dynamic.emulator.findings import to_finding
from raceproof.dynamic.emulator.inputs import ZEROS, Buffer, Limits, LogRequest, Pattern, Probe, Schedule, Setup
from raceproof.dynamic.emulator.outcome import Conflict, Contents, Divergence, LoggedAccess, Progress, Run, Side, Stop

__all__ = [
    "ZEROS", "Buffer", "Conflict", "Contents", "Divergence", "Emulator", "Limits", "LogRequest", "LoggedAccess",
    "Pattern", "Probe", "Progress", "Run", "Schedule", "Setup", "Side", "Stop", "to_finding",
]  # fmt: skip
