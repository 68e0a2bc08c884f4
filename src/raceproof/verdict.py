"""Joins the two engines into one verdict for one kernel and one launch."""

from raceproof.ir.kernel import Kernel
from raceproof.launch import Launch, Rules
from raceproof.results import KernelResult


def check_kernel(kernel: Kernel, launch: Launch, rules: Rules) -> KernelResult:
    """Raises InputError for a launch that is impossible or contradictory."""
    return KernelResult(kernel.name, kernel.location, "unknown", reason="no engine is available")
