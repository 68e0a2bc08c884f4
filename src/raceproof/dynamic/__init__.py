"""The dynamic engine: runs kernels on the CPU, to confirm races and to turn a clean run into a proof.

`emulator` runs one launch and checks it for races. `runner` prepares such launches within the user's assumptions.
`amplify` decides when one clean run stands for all data, and `replay` searches for a run that races. `engine` joins
them for `raceproof check`, and `commands` for the commands that use no static engine. `memory_runner` and
`memory_engine` do the same for memory faults.
"""

from raceproof.dynamic.amplify.memory_proof import MemoryProof
from raceproof.dynamic.amplify.result import Amplification
from raceproof.dynamic.engine import DynamicEngine
from raceproof.dynamic.memory_engine import MemoryEngine
from raceproof.dynamic.outcome import ReplayOutcome

__all__ = ["Amplification", "DynamicEngine", "MemoryEngine", "MemoryProof", "ReplayOutcome"]
