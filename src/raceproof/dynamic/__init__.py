"""The dynamic engine: runs kernels on the CPU, replays alarms, and amplifies a clean run into a proof."""

from raceproof.dynamic.engine import DynamicEngine
from raceproof.dynamic.outcome import Amplification, Outcome

__all__ = ["Amplification", "DynamicEngine", "Outcome"]
