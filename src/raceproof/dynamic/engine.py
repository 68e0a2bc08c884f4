"""The dynamic engine for one kernel and one launch: replay a witness, search for a race, or prove by amplification."""

from dataclasses import replace
from functools import cached_property

from raceproof.core.errors import UndecidedError
from raceproof.dynamic.amplify.proof import Amplifier
from raceproof.dynamic.amplify.result import Amplification
from raceproof.dynamic.emulator import LoggedAccess, LogRequest
from raceproof.dynamic.initial_memory import BrokenAssumptionError
from raceproof.dynamic.outcome import ReplayOutcome
from raceproof.dynamic.replay.launch_hints import launch_hints
from raceproof.dynamic.replay.search import Lines, RaceSearch
from raceproof.dynamic.runner import CUT_SHORT, Runner, Shortfalls
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.results import KernelResult, Witness

_MAX_CAVEATS = 2


class DynamicEngine:
    """`launch` has its defaults applied, and `deadline` is in `time.monotonic()` seconds.

    Compiles on first use, once. Limits and unmodelled constructs are reported in the result, not raised.
    """

    def __init__(self, kernel: Kernel, launch: Launch, rules: Rules, deadline: float) -> None:
        self.kernel, self.launch, self.rules, self.deadline = kernel, launch, rules, deadline
        self.shortfalls = Shortfalls()

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.kernel, self.launch, self.rules, self.deadline, launch_hints(self.kernel), self.shortfalls)

    @cached_property
    def _search(self) -> RaceSearch:
        return RaceSearch(self.runner)

    def replay(self, witness: Witness, lines: Lines | None = None) -> ReplayOutcome:
        return self._search.replay(witness, lines)

    def replay_at_length(self, witness: Witness, lines: Lines) -> ReplayOutcome:
        return self._search.replay_at_length(witness, lines)

    def run_once(self, witness: Witness) -> ReplayOutcome:
        return self._search.run_once(witness)

    def search(self) -> ReplayOutcome:
        return self._search.search()

    def spot_check(self) -> ReplayOutcome:
        return self._search.spot_check()

    def annotated(self, result: KernelResult) -> KernelResult:
        """The result with notes on what kept runs from showing more: always for an interruption, else if it is open."""
        interruptions, caveats = list(self.shortfalls.interruptions), list(self.shortfalls.caveats)
        is_open = result.verdict in ("possible-race", "unknown")
        notes = [*interruptions[:1], *(caveats[:_MAX_CAVEATS] if is_open else [])]
        new = [note for note in notes if note.removeprefix(CUT_SHORT) not in (result.reason or "")]
        return replace(result, notes=(*result.notes, *new), interrupted=bool(interruptions))

    def amplify(self, determinism: bool = False) -> Amplification:
        """Returns at once, with `ran` false and a reason, if no run could be a proof.

        Deciding `determinism` too makes the run slower, since it must notice each read of unwritten shared memory.
        """
        try:
            return Amplifier(self.runner, determinism).amplify(self._search.confirm)
        except UndecidedError as problem:
            return Amplification(reason=str(problem))

    def trace(self, witness: Witness, array: str) -> tuple[LoggedAccess, ...]:
        """The accesses to one array in a run of exactly this witness."""
        try:
            return self.runner.run(self.runner.prepare(witness), log=LogRequest(array), variables=False).log
        except (BrokenAssumptionError, UndecidedError):
            return ()
