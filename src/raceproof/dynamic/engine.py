"""The dynamic engine's three services for one kernel and one launch."""

from raceproof.dynamic.outcome import Amplification, Outcome
from raceproof.ir.kernel import Kernel
from raceproof.launch import Launch, Rules
from raceproof.results import Witness


class DynamicEngine:
    def __init__(self, kernel: Kernel, launch: Launch, rules: Rules, deadline: float) -> None:
        self.kernel, self.launch, self.rules, self.deadline = kernel, launch, rules, deadline

    def replay(self, witness: Witness, lines: frozenset[tuple[str, int]] | None = None) -> Outcome:
        """Runs a witness, with other fills and schedules until a finding at `lines` (or any, if None) shows."""
        return Outcome(stopped="the emulator is not available")

    def amplify(self) -> Amplification:
        """Returns at once, with `ran` false and a reason, if no run could be a proof."""
        return Amplification(reason="the emulator is not available")

    def search(self) -> Outcome:
        """Tries a few small launches and contents that honour the launch."""
        return Outcome(stopped="the emulator is not available")
