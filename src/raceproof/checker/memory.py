"""The verdict on memory faults for one kernel and one launch.

Prove statically, on the protocol of the race check; replay each alarm; and if the kernel is still open, amplify one run
or search small launches for a fault.
"""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from raceproof.checker.memory_runs import AUDIT_SECONDS, OVERRULED, MemoryRuns
from raceproof.core import progress
from raceproof.core.errors import UndecidedError
from raceproof.core.expression import Number, show
from raceproof.ir.buffers import HostBuffer
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules, with_defaults
from raceproof.models.heap import uses_the_heap
from raceproof.results import Finding, MemoryResult
from raceproof.smt.solving.solver import Solver
from raceproof.static.analysis import Analysis
from raceproof.static.consistency import ContradictionError
from raceproof.static.memory.analysis import analyse_memory
from raceproof.static.memory.reports import FaultReport
from raceproof.static.memory.search import MemoryAnalysis

_STATIC_SHARE = 0.7
_MAX_SHOWN = 3  # findings that show why conditions are needed


class MemoryOutcome(NamedTuple):
    result: MemoryResult
    in_bounds: bool = False  # every access is proved to stay in its allocation, with no condition
    interrupted: bool = False


def check_memory(kernel: Kernel, launch: Launch, rules: Rules, solver: Solver, races: Analysis | None) -> MemoryOutcome:
    """`races` is the static analysis of races, if there was one. Memory has the whole timeout to itself."""
    if uses_the_heap(kernel):
        reason = f"{kernel.location}: the bounds and lifetimes of objects on the device's heap are not followed"
        return MemoryOutcome(MemoryResult("unknown", reason=reason))
    progress.allow(progress.time_allowed(rules.timeout) + AUDIT_SECONDS)
    check = _MemoryCheck(kernel, launch, rules, solver)
    try:
        result = check.result(races)
    except ContradictionError as contradiction:
        if launch.origin is None:
            raise
        result = MemoryResult("unknown", reason=f"{launch.origin}: {contradiction}")
    if result.findings and (doubt := launch.doubt_about(each.approximation_class for each in result.findings)):
        unknown = MemoryResult("unknown", reason=f"{launch.origin or kernel.location}: {doubt}")
        result = replace(result, findings=()) if result.verdict == "conditional" else unknown
    if launch.is_guessed and result.verdict == "fault":
        findings = tuple(replace(each, confirmed=False) for each in result.findings)
        result = replace(result, verdict="possible-fault", findings=findings)
    elif launch.is_guessed and result.verdict == "conditional":
        result = replace(result, findings=())
    analysis = check.analysis
    in_bounds = result.verdict == "safe" or (analysis.bounds_proved and not analysis.conditions)
    return MemoryOutcome(result, in_bounds, check.runs.interrupted)


def _with_given_arrays(launch: Launch, kernel: Kernel) -> Launch:
    """The user's own data has the length that it has."""
    if not launch.arrays:
        return launch
    from raceproof.dynamic.arrays import load_array

    arrays = (each for each in kernel.allocations if each.is_argument and each.name in launch.arrays)
    sizes = {each.name: load_array(launch.arrays[each.name], each).nbytes for each in arrays}
    given = {name: HostBuffer(Number(size), Number(0)) for name, size in sizes.items()}
    return replace(launch, buffers={**launch.buffers, **given})


class _MemoryCheck:
    def __init__(self, kernel: Kernel, launch: Launch, rules: Rules, solver: Solver) -> None:
        self.kernel = kernel
        self.launch, self.defaults = with_defaults(launch, kernel)
        self.rules = rules
        self.solver = solver
        self.started = time.monotonic()
        self.analysis = MemoryAnalysis()
        self.runs = MemoryRuns(kernel, self.launch, rules, self.started + rules.timeout)

    def result(self, races: Analysis | None) -> MemoryResult:
        rules = self.rules
        if rules.engine == "dynamic":
            return self._by_runs([], "a run found no fault, and could not be extended to all inputs")
        self.solver.deadline = self.started + rules.timeout * (_STATIC_SHARE if rules.engine == "auto" else 1)
        self.analysis = analysis = analyse_memory(
            self.kernel, _with_given_arrays(self.launch, self.kernel), rules, self.solver, races
        )
        self.solver.deadline = self.started + rules.timeout
        if analysis.proved:
            return self._proved()
        is_vacuous = self.runs.are_contradictory(analysis.conditions.expressions())
        reports = list(map(FaultReport, [*analysis.alarms, *(analysis.excused if is_vacuous else ())]))
        findings = [self.runs.confirmed(report, analysis.open_arrays) for report in reports]
        if any(each.confirmed for each in findings):
            return self._faulty(findings)
        # For an uninitialised value, a model often shows only that no writer was found.
        alarms = [each for report, each in zip(reports, findings, strict=True) if report.is_plain]
        unproved = [
            UndecidedError(f"could not prove that {report.obligation.claim()}", finding.accesses[0].location)
            for report, finding in zip(reports, findings, strict=True)
        ]
        return self._by_runs(alarms, str([*analysis.undecided, *unproved][0]))

    def _by_runs(self, alarms: list[Finding], reason: str) -> MemoryResult:
        analysis = self.analysis
        if self.rules.engine != "static":
            conditions = analysis.conditions.expressions()
            proof = self.runs.amplify(conditions, analysis.open_arrays if analysis.bounds_proved else None)
            if proof.proved:
                return self._proved(proof.assumptions, proof.conditions)
            if found := proof.outcome.findings or self.runs.search(
                conditions, analysis.open_arrays, analysis.needs_a_run
            ):
                return self._faulty(found)
            reason = proof.reason or reason if self.rules.engine == "dynamic" else reason
        if alarms:
            return MemoryResult("possible-fault", findings=tuple(alarms), assumptions=self._assumptions())
        return MemoryResult("unknown", reason=reason)

    def _assumptions(self, more: Iterable[str] = ()) -> tuple[str, ...]:
        launch = self.launch.with_sizes()
        stated = (*map(show, launch.assumptions), *self.defaults)
        sizes = launch.premises[len(self.launch.premises) :]
        return tuple(dict.fromkeys((*stated, *self.analysis.assumptions, *more, *sizes)))

    def _faulty(self, findings: Iterable[Finding]) -> MemoryResult:
        confirmed = {each.key: each for each in findings if each.confirmed}
        return MemoryResult("fault", findings=tuple(confirmed.values()), assumptions=self._assumptions())

    def _proved(self, assumed: Iterable[str] = (), lengths: Iterable[str] = ()) -> MemoryResult:
        analysis = self.analysis
        conditions = analysis.conditions.expressions()
        if self.rules.audit and (overruling := self.runs.audit(conditions)):
            return MemoryResult(
                "unknown", reason=f"{overruling.accesses[0].location}: {OVERRULED}: {overruling.explanations[0]}"
            )
        shown, assumptions = tuple(dict.fromkeys((*map(show, conditions), *lengths))), self._assumptions(assumed)
        if analysis.unwritten_inputs:
            unwritten = tuple(FaultReport(each).finding for each in analysis.unwritten_inputs)
            return MemoryResult("possible-fault", shown, findings=unwritten, assumptions=assumptions)
        reports = (FaultReport(each) for each in analysis.excused[:_MAX_SHOWN])
        replayed = (self.runs.confirmed(report, analysis.open_arrays) for report in reports)
        findings = {each.key: each for each in replayed if each.confirmed}
        if self.runs.are_contradictory(conditions):
            reason = f"{self.kernel.location}: the proof needs {' && '.join(shown)}, which the assumptions rule out"
            return self._faulty(findings.values()) if findings else MemoryResult("unknown", reason=reason)
        return MemoryResult("conditional" if shown else "safe", shown, None, tuple(findings.values()), assumptions)
