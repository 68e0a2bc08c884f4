"""Joins the two engines into one verdict for one kernel and one launch.

Prove statically; replay each alarm; if the kernel is still open, amplify one run or search small launches for a race;
and where a race needs unusual inputs, look for the condition that rules them out.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from raceproof.explanations import explained
from raceproof.expression import show
from raceproof.ir.kernel import Kernel
from raceproof.launch import Launch, Rules, validate, with_defaults
from raceproof.results import Finding, KernelResult, Verdict
from raceproof.static.alarms import Alarm
from raceproof.static.analysis import Analysis, ContradictionError, analyse
from raceproof.static.conditions import find_conditions
from raceproof.static.logic.terms import forget_terms
from raceproof.static.solving.backend import OutOfTimeError
from raceproof.static.solving.solver import Solver

if TYPE_CHECKING:
    from raceproof.dynamic import DynamicEngine

# The rest of the time is kept for replays, so that a slow proof does not cost a race that a run would show.
_STATIC_SHARE = 0.7


def check_kernel(kernel: Kernel, launch: Launch, rules: Rules) -> KernelResult:
    """Raises InputError for a launch that is impossible or contradictory."""
    started = time.monotonic()
    validate(launch, kernel)
    if rules.engine == "dynamic":
        from raceproof.dynamic.runs import check_dynamically

        result = check_dynamically(kernel, launch, rules)
    else:
        forget_terms()
        with Solver(started + rules.timeout * (_STATIC_SHARE if rules.engine == "auto" else 1)) as solver:
            result = _Check(kernel, launch, rules, solver, started + rules.timeout).result()
    return replace(result, seconds=time.monotonic() - started, launch=launch.origin)


def _worst(findings: Iterable[Finding]) -> Verdict | None:
    kinds = {finding.kind for finding in findings if finding.confirmed}
    return "divergence" if "divergence" in kinds else "race" if kinds else None


class _Check:
    def __init__(self, kernel: Kernel, launch: Launch, rules: Rules, solver: Solver, deadline: float) -> None:
        self.kernel = kernel
        self.launch, self.defaults = with_defaults(launch, kernel)
        self.rules = rules
        self.solver = solver
        self.deadline = deadline
        self.findings: dict[object, Finding] = {}
        self.notes: list[str] = []

    @cached_property
    def engine(self) -> "DynamicEngine":
        from raceproof.dynamic import DynamicEngine

        return DynamicEngine(self.kernel, self.launch, self.rules, self.deadline)

    def result(self) -> KernelResult:
        try:
            analysis = analyse(self.kernel, self.launch, self.rules, self.solver)
        except ContradictionError as contradiction:
            if self.launch.origin is None:
                raise
            return KernelResult(
                self.kernel.name, self.kernel.location, "unknown", reason=f"{self.launch.origin}: {contradiction}"
            )
        self.solver.deadline = self.deadline
        self.notes += analysis.notes
        assumptions = (*map(show, self.launch.assumptions), *self.defaults, *analysis.assumptions)
        result = KernelResult(self.kernel.name, self.kernel.location, "race-free", assumptions=assumptions)
        if not analysis.proved:
            result = self._settle(analysis, result)
        return replace(result, notes=tuple(dict.fromkeys(self.notes)))

    def _add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            known = self.findings.get((finding.kind, finding.lines))
            if known is None or (finding.replayed, finding.confirmed) > (known.replayed, known.confirmed):
                self.findings[finding.kind, finding.lines] = finding

    def _settle(self, analysis: Analysis, proved: KernelResult) -> KernelResult:
        result = proved
        for alarm in analysis.alarms:
            if self.rules.engine == "static":
                self._add([alarm.finding])
            elif not ((known := self.findings.get((alarm.conflict.kind, alarm.conflict.lines))) and known.replayed):
                self._add(self._replayed(alarm))
        if self.rules.engine == "auto" and not _worst(self.findings.values()):
            amplification = self.engine.amplify()
            if amplification.proved:
                self.notes += amplification.outcome.notes
                return replace(
                    proved, method="amplification", assumptions=proved.assumptions + amplification.assumptions
                )
            self._add(amplification.outcome.findings or self.engine.search().findings)
            result = replace(result, method="run" if _worst(self.findings.values()) else "static")
        findings = [explained(finding, self.kernel) for finding in self.findings.values()]
        findings.sort(key=lambda finding: not finding.confirmed)
        verdict = _worst(findings)
        if verdict == "divergence":
            return replace(result, verdict=verdict, findings=tuple(each for each in findings if each.kind == verdict))
        result = replace(result, findings=tuple(findings))
        if verdict is None and not findings:
            return replace(result, verdict="unknown", reason=str(analysis.undecided[0]))
        if found := find_conditions(self.kernel, self.launch, self.rules, self.solver, analysis):
            conditions, proof = found
            self.notes += proof.notes
            assumptions = tuple(dict.fromkeys((*proved.assumptions, *proof.assumptions)))
            return replace(
                result,
                verdict="conditional",
                method="static",
                assumptions=assumptions,
                conditions=tuple(map(show, conditions)),
            )
        self.notes += [f"not everything was checked: {problem}" for problem in analysis.undecided[:1]]
        self.notes += ["the search stopped at these findings; there may be more"] * analysis.stopped_early
        return replace(result, verdict=verdict or "possible-race")

    def _replayed(self, alarm: Alarm) -> list[Finding]:
        """What runs of the alarm's witnesses show, and the alarm itself if it is not among that."""
        first, found, finished = alarm.finding, list[Finding](), False
        with suppress(OutOfTimeError):
            for candidate in chain([first], () if _worst(self.findings.values()) else alarm.other_findings()):
                assert candidate.witness
                outcome = self.engine.replay(candidate.witness, lines=candidate.lines)
                self.notes += outcome.notes if outcome.findings else ()
                finished |= outcome.stopped is None
                for finding in outcome.findings:
                    same = (finding.kind, finding.lines) == (candidate.kind, candidate.lines)
                    described = replace(
                        finding, approximation_class=first.approximation_class, approximated=first.approximated
                    )
                    found.insert(0 if same else len(found), described if same else finding)
                if any((each.kind, each.lines) == (first.kind, first.lines) for each in found):
                    return found
        if first.confirmed and finished and not found:
            self.notes.append(
                f"the alarm at {first.accesses[0].location} rests on no approximation, yet did not replay"
            )
        return [*found, replace(first, confirmed=first.confirmed and not finished)]
