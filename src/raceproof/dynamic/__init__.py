"""The dynamic engine: runs kernels on the CPU, replays alarms, and amplifies a clean run into a proof."""

from raceproof.dynamic.amplify.result import Amplification
from raceproof.dynamic.engine import DynamicEngine
from raceproof.dynamic.outcome import ReplayOutcome

__all__ = ["Amplification", "DynamicEngine", "ReplayOutcome"]
