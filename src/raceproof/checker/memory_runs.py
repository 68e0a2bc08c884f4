"""Puts what the static memory check found, or left open, to the emulator."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import chain, islice
from typing import TYPE_CHECKING

from raceproof.core.expression import ArrayFact, Expression, Name, Operation, measured_array
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.lengths import stated_lengths
from raceproof.results import Finding
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.static.memory.reports import FaultReport

if TYPE_CHECKING:
    from raceproof.dynamic import MemoryEngine
    from raceproof.dynamic.amplify.memory_proof import MemoryProof

OVERRULED = "a run overrules the proof of memory safety, which is a bug in raceproof"
AUDIT_SECONDS = 20  # beside `--timeout`
_MAX_WITNESSES = 3  # for one alarm


def _unchecked(arrays: Iterable[str]) -> list[Expression]:
    return [ArrayFact("in_bounds", name) for name in arrays]


class MemoryRuns:
    def __init__(self, kernel: Kernel, launch: Launch, rules: Rules, deadline: float) -> None:
        self._kernel, self._launch, self._rules, self._deadline = kernel, launch, rules, deadline
        self._engines: dict[tuple[Expression, ...], MemoryEngine] = {}

    @property
    def interrupted(self) -> bool:
        return any(engine.shortfalls.interruptions for engine in self._engines.values())

    def _engine(self, assumed: Iterable[Expression]) -> "MemoryEngine":
        # The emulator is slow to import, and most proofs do without it.
        from raceproof.dynamic import MemoryEngine

        key = tuple(dict.fromkeys(assumed))
        if key not in self._engines:
            launch = self._launch.with_sizes()
            launch = replace(launch, assumptions=(*launch.assumptions, *key))
            self._engines[key] = MemoryEngine(self._kernel, launch, self._rules, self._deadline)
        return self._engines[key]

    def confirmed(self, report: FaultReport, open_arrays: list[str]) -> Finding:
        """The alarm as a replay shows it, or else as it is. A run that finished clean outweighs an exact alarm."""
        if self._rules.engine == "static":
            return report.finding
        own = report.finding.array
        engine, ran_clean = self._engine(_unchecked(name for name in open_arrays if name != own)), False
        with suppress(OutOfTimeError):
            for candidate in islice(chain([report.finding], report.other_findings()), _MAX_WITNESSES):
                assert candidate.witness
                outcome = engine.replay(candidate.witness, candidate.lines)
                # A fault of another array may be one that a condition rules out.
                alike = [each for each in outcome.findings if report.may_show_as(each)]
                if alike:
                    found = next((each for each in alike if each.key == candidate.key), alike[0])
                    return replace(
                        found, approximation_class=report.approximation_class, approximated=report.approximated
                    )
                ran_clean |= outcome.voided or not (outcome.stopped or outcome.findings or outcome.alarms)
                if report.exact and not ran_clean:
                    break
        return replace(report.finding, confirmed=report.exact and not ran_clean)

    def are_contradictory(self, conditions: list[Expression]) -> bool:
        """A condition on every element may clash with what an assumption says of one."""
        if not any(isinstance(each, ArrayFact) and each.kind != "in_bounds" for each in conditions):
            return False
        from raceproof.dynamic.solving import is_contradictory

        return is_contradictory(self._engine(conditions).runner.constraints)

    def amplify(self, conditions: list[Expression], proved_arrays: list[str] | None) -> "MemoryProof":
        """`proved_arrays` are in bounds under the conditions."""
        return self._engine([*conditions, *_unchecked(proved_arrays or ())]).amplify()

    def search(self, conditions: list[Expression], open_arrays: list[str], briefly: bool) -> tuple[Finding, ...]:
        engine = self._engine([*conditions, *_unchecked(open_arrays)])
        return (engine.spot_check() if briefly else engine.search()).findings

    def audit(self, conditions: list[Expression]) -> Finding | None:
        """A fault in a run that meets the conditions, with each array no longer than they ask."""
        self._deadline = max(self._deadline, time.monotonic() + AUDIT_SECONDS)
        demands: dict[Name, list[Expression]] = {}
        stated = stated_lengths(self._kernel, self._launch.with_sizes())
        for condition in conditions:
            match condition:
                case Operation(">=", (Name(name) as length, least)) if measured_array(name) and name not in stated:
                    demands.setdefault(length, []).append(least)
        tight = (
            Operation("==", (length, reduce(lambda one, other: Operation("max", (one, other)), least)))
            for length, least in demands.items()
            if measured_array(length.name) not in self._launch.buffers
        )
        return next(iter(self._engine([*conditions, *tight]).spot_check().findings), None)
