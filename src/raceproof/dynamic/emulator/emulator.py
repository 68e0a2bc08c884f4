"""Compiles a kernel once, and runs it many times."""

from collections.abc import Callable

from raceproof.dynamic.emulator.inputs import Setup
from raceproof.dynamic.emulator.outcome import Progress, Run
from raceproof.ir.kernel import Kernel
from raceproof.launch import Rules


class Emulator:
    """Of `rules`, only `scope` and `warp_sync` matter. Nothing is compiled before the first run."""

    def __init__(self, kernel: Kernel, rules: Rules) -> None:
        self.kernel = kernel
        self.rules = rules

    def run(self, setup: Setup, progress: Callable[[Progress], None] | None = None) -> Run:
        """Whatever the kernel does ends in a Run. `progress` is called a few times a second during a long one."""
        raise NotImplementedError
