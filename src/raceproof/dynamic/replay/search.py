"""Runs a witness again and again, with other contents and schedules, until a finding shows.

The static engine's witness fixes only what its formula mentions, so the rest is guessed. Budgets are counted in steps
and not in seconds, so that the search ends at the same point on every machine.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from math import prod

from raceproof.core.errors import UndecidedError
from raceproof.dynamic.emulator import STEPS_PER_SECOND, Divergence, ObservedConflict, RunRecord
from raceproof.dynamic.initial_memory import BrokenAssumptionError
from raceproof.dynamic.outcome import ReplayOutcome
from raceproof.dynamic.replay import guesses
from raceproof.dynamic.replay.findings import Judge, describe
from raceproof.dynamic.runner import PreparedRun, Runner
from raceproof.ir import instructions as ins
from raceproof.results import Filling, Finding, Witness

Lines = frozenset[tuple[str, int]]

SMALL_LAUNCH = 1 << 14  # threads
# A guess may send the kernel into a very long loop, so it gets fewer steps than a witness as it was given.
WITNESS_STEPS = 5 * STEPS_PER_SECOND
GUESS_STEPS = STEPS_PER_SECOND // 2
SEARCH_STEPS = 3 * STEPS_PER_SECOND  # for all guesses at one witness
_LONG_SHARE = 0.5  # of the time limit
_SPOT_CHECK_BLOCKS = 4


class RunSearch(ABC):
    def __init__(self, runner: Runner, judge: Callable[[PreparedRun, RunRecord], ReplayOutcome]) -> None:
        self.runner = runner
        self._judge = judge

    @cached_property
    def _fillings(self) -> list[tuple[Filling, ...]]:
        return guesses.fillings(self.runner.taint, self.runner.arrays.inventable())

    def replay(self, witness: Witness, lines: Lines | None = None) -> ReplayOutcome:
        """Runs a witness, with other fills and schedules until a finding at `lines` (or any, if None) shows."""
        return self._try(self._variants(witness), lines, WITNESS_STEPS)

    def run_once(self, witness: Witness) -> ReplayOutcome:
        return self._try([witness], None, GUESS_STEPS)

    def replay_at_length(self, witness: Witness, lines: Lines) -> ReplayOutcome:
        """One run with steps in proportion to the time limit, for a finding that comes late in a long launch."""
        whole = prod(witness.grid) <= SMALL_LAUNCH // prod(witness.block)
        run = replace(witness, fillings=witness.fillings or self._fillings[0], blocks=() if whole else witness.blocks)
        return self._try(
            [run], lines, max(int(min(_LONG_SHARE * self.runner.rules.timeout, 1e6) * STEPS_PER_SECOND), WITNESS_STEPS)
        )

    def search(self) -> ReplayOutcome:
        """Tries a few small launches and contents that honour the launch."""
        return self._try(self._small_launches(), None, GUESS_STEPS)

    def spot_check(self) -> ReplayOutcome:
        """One run of a few blocks, which costs little beside a proof."""
        first = islice(self._small_launches(), 1)
        few = (replace(each, blocks=guesses.sample_of_blocks(each.grid, _SPOT_CHECK_BLOCKS)) for each in first)
        return self._try(few, None, GUESS_STEPS)

    @abstractmethod
    def _variants(self, witness: Witness) -> Iterator[Witness]:
        """The witness itself, and then others like it."""

    @abstractmethod
    def _wishes(self) -> Iterator[dict[str, int]]:
        """Values to try for the sizes and integer arguments."""

    def _small_launches(self) -> Iterator[Witness]:
        chosen: list[Witness] = []
        for index, wished in enumerate(self._wishes()):
            witness = self.runner.choose(wished, 0.5 if index % 2 else 1.0)
            if witness:
                blocks = guesses.sample_of_blocks(witness.grid, SMALL_LAUNCH // prod(witness.block))
                witness = replace(witness, blocks=blocks, fillings=self._fillings[0])
                if witness not in chosen:
                    chosen.append(witness)
                    yield witness
        for witness in chosen[:2]:
            yield from self._variants(witness)

    def _try(self, witnesses: Iterable[Witness], lines: Lines | None, first_steps: int) -> ReplayOutcome:
        findings: dict[object, Finding] = {}
        alarms: dict[object, Finding] = {}
        notes: dict[str, None] = {}
        stopped: str | None = "no launch was found that meets the assumptions"
        tried: list[Witness] = []
        steps_left, voided, too_long = SEARCH_STEPS, False, False
        try:
            for witness in witnesses:
                if steps_left <= 0 or self.runner.is_out_of_time():
                    stopped = stopped if tried else "the time limit was reached"
                    break
                if witness in tried:
                    continue
                prepared = self.runner.prepare(witness)
                run = self.runner.run(prepared, steps=GUESS_STEPS if tried else first_steps, sought=lines or ())
                outcome = self._judge(prepared, run)
                if tried:
                    steps_left -= run.steps
                else:
                    stopped = outcome.stopped
                    voided = run.stop is not None and run.stop.kind == "assumption"
                tried.append(witness)
                too_long |= run.stop is not None and run.stop.kind == "steps"
                stopped = stopped if outcome.stopped else None
                if any(each.key not in findings for each in outcome.findings):
                    notes |= dict.fromkeys(outcome.notes)
                for kept, found in ((findings, outcome.findings), (alarms, outcome.alarms)):
                    for finding in found:
                        kept.setdefault(finding.key, finding)
                if any(lines in (None, each.lines) or each.kind == "divergence" for each in outcome.findings):
                    break
        except BrokenAssumptionError as problem:
            stopped = stopped if tried else f"the witness was not run: {problem}"
            voided |= not tried
        except UndecidedError as problem:
            stopped = str(problem)
        open_alarms = tuple(alarm for key, alarm in alarms.items() if key not in findings)
        return ReplayOutcome(tuple(findings.values()), tuple(notes), stopped, open_alarms, voided, too_long)


class RaceSearch(RunSearch):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner, Judge(runner).outcome)

    def confirm(self, conflicts: Sequence[ObservedConflict | Divergence], prepared: PreparedRun) -> ReplayOutcome:
        """Looks in the kernel itself for what a run of its skeleton showed. What does not show stays an alarm."""
        blocks = tuple(dict.fromkeys(side.block for each in conflicts for side in (each.first, each.second)))
        outcome = self.replay(replace(prepared.witness, blocks=blocks))
        if outcome.findings:
            return outcome
        alarms: dict[object, Finding] = {}
        for each in conflicts:
            alarm = describe(self.runner, each, prepared)
            alarms.setdefault(alarm.key, replace(alarm, confirmed=False, replayed=False))
        return replace(outcome, alarms=tuple(alarms.values()))

    def _variants(self, witness: Witness) -> Iterator[Witness]:
        first = witness if witness.fillings else replace(witness, fillings=self._fillings[0])
        whole = witness.blocks and len(witness.blocks) < prod(witness.grid) <= SMALL_LAUNCH // prod(witness.block)
        yield first
        if whole:
            yield replace(first, blocks=())  # at once, since the chosen blocks may be waiting for the others
        yield replace(first, order="reverse")
        shuffled = replace(first, order="shuffled", blocks=() if whole else first.blocks)
        if any(isinstance(each, ins.PhaseBarrier | ins.NamedBarrier) for each in self.runner.kernel.instructions()):
            yield shuffled  # at counting barriers the schedule matters more than the data
        for index, fillings in enumerate(self._fillings[1:]):
            yield replace(witness, fillings=fillings, order="reverse" if index % 3 == 2 else "forward")
        yield shuffled
        if whole:
            yield from (replace(first, blocks=(), fillings=fillings) for fillings in self._fillings[:3])

    def _wishes(self) -> Iterator[dict[str, int]]:
        return guesses.launches(self.runner.kernel, self.runner.fixed.names)
