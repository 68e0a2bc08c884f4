"""The dynamic engine for memory faults: replay a witness, search for a fault, or prove by amplification."""

from functools import cached_property

from raceproof.core.errors import UndecidedError
from raceproof.dynamic.amplify.memory_proof import MemoryAmplifier, MemoryProof
from raceproof.dynamic.memory_runner import MemoryRunner, with_size_names
from raceproof.dynamic.outcome import ReplayOutcome
from raceproof.dynamic.replay.faults import FaultSearch
from raceproof.dynamic.replay.launch_hints import launch_hints
from raceproof.dynamic.replay.search import Lines
from raceproof.dynamic.runner import Shortfalls
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.results import Witness


class MemoryEngine:
    """Takes what `DynamicEngine` takes. The findings of its outcomes are memory faults, and never races."""

    def __init__(self, kernel: Kernel, launch: Launch, rules: Rules, deadline: float) -> None:
        self.kernel, self.launch, self.rules, self.deadline = kernel, launch, rules, deadline
        self.shortfalls = Shortfalls()

    @cached_property
    def runner(self) -> MemoryRunner:
        launch, hints = with_size_names(self.launch, self.kernel), launch_hints(self.kernel)
        return MemoryRunner(self.kernel, launch, self.rules, self.deadline, hints, self.shortfalls)

    @cached_property
    def _search(self) -> FaultSearch:
        return FaultSearch(self.runner)

    def replay(self, witness: Witness, lines: Lines | None = None) -> ReplayOutcome:
        return self._search.replay(witness, lines)

    def run_once(self, witness: Witness) -> ReplayOutcome:
        return self._search.run_once(witness)

    def search(self) -> ReplayOutcome:
        return self._search.search()

    def spot_check(self) -> ReplayOutcome:
        return self._search.spot_check()

    def amplify(self) -> MemoryProof:
        """Returns at once, with a reason, if no run could be a proof."""
        try:
            return MemoryAmplifier(self.runner).amplify(self.replay)
        except UndecidedError as problem:
            return MemoryProof(reason=str(problem))
