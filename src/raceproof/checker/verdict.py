"""Joins the two engines into one verdict for one kernel and one launch.

Prove statically; replay each alarm; if the kernel is still open, amplify one run or search small launches for a race;
and where a race needs unusual inputs, look for the condition that rules them out.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal

from raceproof.checker.bad_launches import with_refusals
from raceproof.checker.broken_conditions import unless_broken
from raceproof.checker.cross_check import cross_check, refuted_alarm
from raceproof.checker.host_limits import unless_impossible
from raceproof.checker.memory import MemoryOutcome, check_memory
from raceproof.checker.outcomes import Goal, Outcome
from raceproof.checker.prepared_indices import unless_guessed
from raceproof.core import progress
from raceproof.core.errors import InputError
from raceproof.core.expression import Expression, show
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules, validate, with_defaults
from raceproof.models.textures import texture_assumptions
from raceproof.results import PROVED, RACES_NOT_CHECKED, Finding, KernelResult, MemoryResult, Verdict
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.solving.solver import Solver
from raceproof.smt.terms import forget_terms
from raceproof.static.analysis import MAX_ALARMS, Analysis, analyse
from raceproof.static.checks.pipelines import WAITS_END
from raceproof.static.conditions import find_conditions
from raceproof.static.consistency import ContradictionError
from raceproof.static.witnesses import AlarmReport
from raceproof.wording.circumstances import divergences_with_causes
from raceproof.wording.races import explained

# The rest of the time is kept for replays, so that a slow proof does not cost a race that a run would show.
_STATIC_SHARE = 0.7
_LEAST_SHARE = 0.1  # of the timeout, for a check under a narrower launch
IN_BOUNDS = "accesses stay in bounds"


def check_kernel(kernel: Kernel, launch: Launch, rules: Rules) -> KernelResult:
    """Raises InputError for a launch that is impossible or contradictory."""
    started = time.monotonic()
    validate(launch, kernel)
    forget_terms()
    with _solver(rules) as solver:
        result, analysis = _check_races(kernel, launch, rules, solver, started + rules.timeout)
        time_left = started + rules.timeout - time.monotonic()
        memory = check_memory(kernel, launch, rules, solver, analysis) if "memory" in rules.checks else None
    result = _revised(unless_doubted(result, launch), kernel, launch, rules, _races_alone, time_left)
    if memory:
        memory = memory._replace(result=_revised(memory.result, kernel, launch, rules, _memory_alone, rules.timeout))
    result = _with_memory(result, memory, kernel)
    result = replace(result, memory=result.memory and with_refusals(result.memory, launch))
    return replace(result, seconds=time.monotonic() - started, launch=launch.origin)


def _solver(rules: Rules) -> Solver:
    return Solver(time.monotonic() + rules.timeout * (_STATIC_SHARE if rules.engine == "auto" else 1))


def _races_alone(kernel: Kernel, launch: Launch, rules: Rules, goal: Goal) -> KernelResult:
    with _solver(rules) as solver:
        result, _ = _check_races(kernel, launch, rules, solver, time.monotonic() + rules.timeout, goal)
    return unless_doubted(result, launch)


def _memory_alone(kernel: Kernel, launch: Launch, rules: Rules, _: Goal) -> MemoryResult:
    with _solver(rules) as solver:
        return check_memory(kernel, launch, rules, solver, None).result


def _revised(
    outcome: Outcome,
    kernel: Kernel,
    launch: Launch,
    rules: Rules,
    check: Callable[[Kernel, Launch, Rules, Goal], Outcome],
    seconds: float,
) -> Outcome:
    """Holds conditions and findings against what the source really passes. Further checks share the time."""
    if launch.origin is None and not launch.examples:
        return outcome
    deadline = time.monotonic() + seconds

    def recheck(narrowed: Launch, goal: Goal) -> Outcome:
        timeout = max(deadline - time.monotonic(), rules.timeout * _LEAST_SHARE, 1)
        progress.allow(progress.time_allowed(timeout))
        forget_terms()
        own = rules._replace(timeout=timeout, engine="static" if goal == "proof" else rules.engine)
        try:
            return check(kernel, narrowed, own, goal)
        except InputError as problem:  # the narrowing is ours, so the user's input is not at fault
            return replace(outcome, verdict="unknown", conditions=(), findings=(), reason=f"{launch.origin}: {problem}")

    def recheck_within_limits(narrowed: Launch, goal: Goal) -> Outcome:
        return unless_impossible(recheck(narrowed, goal), kernel, narrowed, recheck)

    outcome = unless_impossible(outcome, kernel, launch, recheck)
    return unless_guessed(unless_broken(outcome, kernel, launch, recheck_within_limits), kernel, launch, rules)


def _check_races(
    kernel: Kernel, launch: Launch, rules: Rules, solver: Solver, deadline: float, goal: Goal = "verdict"
) -> tuple[KernelResult, Analysis | None]:
    if "races" not in rules.checks:
        return KernelResult(kernel.name, kernel.location, "unknown", reason=RACES_NOT_CHECKED), None
    if rules.engine == "dynamic":
        from raceproof.dynamic.commands import check_dynamically

        return check_dynamically(kernel, launch, rules), None
    check = _Check(kernel, launch, rules, solver, deadline, goal)
    return check.result(), check.analysis


def _with_memory(result: KernelResult, memory: MemoryOutcome | None, kernel: Kernel) -> KernelResult:
    if result.verdict in PROVED and result.method == "static" and not (memory and memory.in_bounds):
        result = replace(result, assumptions=(*result.assumptions, IN_BOUNDS))
    if memory is None:
        return result
    own = tuple(each for each in (*memory.result.assumptions, *kernel.premises) if each not in result.assumptions)
    interrupted = result.interrupted or memory.interrupted
    return replace(result, memory=replace(memory.result, assumptions=own), interrupted=interrupted)


def unless_doubted(result: KernelResult, launch: Launch) -> KernelResult:
    """A finding counts for nothing under a launch that the source may not really make.

    Nor does a proof, if the kernel writes the memory behind a texture: fetches are not modelled as accesses.
    """
    doubt = launch.doubt_about(each.approximation_class for each in result.findings)
    if launch.unstated and not doubt:
        doubt = f"the verdict may depend on which values the host code allows for {', '.join(launch.unstated)}"
    if result.verdict not in ("race", "divergence", "possible-race"):
        doubt = None
    if launch.behind_textures and result.verdict in PROVED:
        names = ", ".join(launch.behind_textures)
        doubt = f"the kernel writes {names}, which may race with a fetch from a texture over the same buffer"
    if doubt:
        reason = f"{launch.origin or result.location}: {doubt}"
        return KernelResult(result.name, result.location, "unknown", reason=reason, interrupted=result.interrupted)
    return result


def _worst(findings: Iterable[Finding]) -> Verdict | None:
    kinds = {finding.kind for finding in findings if finding.confirmed}
    return "divergence" if "divergence" in kinds else "race" if kinds else None


class _Check:
    def __init__(
        self, kernel: Kernel, launch: Launch, rules: Rules, solver: Solver, deadline: float, goal: Goal
    ) -> None:
        self.goal = goal
        self.kernel = kernel
        self.launch, self.defaults = with_defaults(launch, kernel)
        self.defaults += [*texture_assumptions(kernel), *kernel.premises]
        self.rules = rules
        self.solver = solver
        self.deadline = deadline
        self.notes: list[str] = []
        self.interrupted = False
        self.alarms: list[AlarmReport] = []
        self.analysis: Analysis | None = None
        places = {(each.position, each.offset) for each, _, _, scale in kernel.displaced if scale and launch.doubt}
        self._guessed_distances = {each.name for each in kernel.parameters if (each.position, each.offset) in places}

    def result(self) -> KernelResult:
        most_alarms = 1 if self._guessed_distances or self.goal == "proof" else MAX_ALARMS
        try:
            self.analysis = analysis = analyse(self.kernel, self.launch, self.rules, self.solver, most_alarms)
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
        result = self._cross_checked(analysis, result, result) if analysis.proved else self._settle(analysis, result)
        if result.verdict == "race-free" and WAITS_END in result.assumptions and self.rules.engine == "auto":
            result = self._unless_a_wait_is_endless(result)
        notes = tuple(dict.fromkeys((*self.notes, *result.notes)))
        return replace(result, notes=notes, interrupted=self.interrupted or result.interrupted)

    def _unless_a_wait_is_endless(self, proved: KernelResult) -> KernelResult:
        """The proof takes that for granted, so small launches are tried against it."""
        from raceproof.dynamic import DynamicEngine

        engine = DynamicEngine(self.kernel, self.launch, self.rules, self.deadline)
        found = [each for each in engine.search().findings if each.kind == "divergence" and each.confirmed]
        if not found:
            return proved
        assumptions = tuple(each for each in proved.assumptions if each != WAITS_END)
        findings = divergences_with_causes(found, self.kernel, self.launch)
        return replace(proved, verdict="divergence", method="run", findings=findings, assumptions=assumptions)

    def _cross_checked(self, proof: Analysis, proved: KernelResult, without_proof: KernelResult) -> KernelResult:
        assert proof.prover
        findings, mismatch, notes, interruptions = cross_check(proof.prover, self.rules)
        self.notes += [*notes, *interruptions[:1]]
        self.interrupted |= bool(interruptions)
        if verdict := _worst(findings):
            return replace(without_proof, verdict=verdict, method="run", findings=findings)
        return replace(without_proof, verdict="unknown", reason=str(mismatch)) if mismatch else proved

    def _settle(self, analysis: Analysis, proved: KernelResult) -> KernelResult:
        steering = (each.symbol.name for alarm in analysis.alarms for each in alarm.violation.condition.variables)
        if self._guessed_distances.intersection(steering):
            # No witness would count, and a condition on a distance that the source does not have would help nobody.
            return replace(proved, verdict="possible-race")
        self.alarms = list(map(AlarmReport, analysis.alarms))
        if analysis.prover and (mismatch := refuted_alarm(analysis.prover, self.alarms, self.rules)):
            return replace(proved, verdict="unknown", reason=str(mismatch))
        if self.rules.engine == "static":
            return self._conclude(
                analysis, [alarm.finding for alarm in self.alarms], proved, self._conditions(analysis)
            )
        # The emulator is slow to import, and a proof does without it.
        from raceproof.checker.confirmation import Confirmation
        from raceproof.dynamic import DynamicEngine

        engine = DynamicEngine(self.kernel, self.launch, self.rules, self.deadline)
        runs = Confirmation(engine, self.alarms)
        runs.replay_alarms(until_one_shows=True)
        if (assumptions := runs.amplify()) is not None:
            self.notes += runs.notes
            return replace(proved, method="amplification", assumptions=proved.assumptions + assumptions)
        # A condition settles the kernel, so it goes before further witnesses. Until one has shown, they keep some time.
        now = time.monotonic()
        self.solver.deadline = now + (self.deadline - now) * (1 if runs.has_replay else _STATIC_SHARE)
        found = None if runs.has_divergence else self._conditions(analysis)
        self.solver.deadline = self.deadline
        runs.replay_alarms()
        if found and any(alarm.exact for alarm in self.alarms):
            runs.try_other_witnesses()
        elif not self.launch.doubt:
            runs.search()
        findings = runs.findings()
        self.notes += runs.notes
        method: Literal["run", "static"] = "run" if runs.found_by_run_alone else "static"
        return engine.annotated(self._conclude(analysis, findings, replace(proved, method=method), found))

    def _described(self, finding: Finding) -> Finding:
        """The class describes the source, so it is the static engine's wherever that has one."""
        for alarm in self.alarms:
            if alarm.violation.key == finding.key:
                finding = replace(
                    finding, approximation_class=alarm.approximation_class, approximated=alarm.approximated
                )
        return explained(finding, self.kernel)

    def _conditions(self, analysis: Analysis) -> tuple[list[Expression], Analysis] | None:
        try:
            return find_conditions(analysis, self.rules, self.solver) if self.goal == "verdict" else None
        except OutOfTimeError:
            self.notes.append("the search for conditions that would rule this out ran out of time")
            return None

    def _conclude(
        self,
        analysis: Analysis,
        findings: list[Finding],
        result: KernelResult,
        found: tuple[list[Expression], Analysis] | None,
    ) -> KernelResult:
        findings = [self._described(finding) for finding in findings]
        findings.sort(key=lambda finding: (not finding.confirmed, not finding.replayed))
        verdict = _worst(findings)
        if not findings:
            return replace(result, verdict="unknown", reason=str(analysis.undecided[0]))
        if verdict == "divergence":
            return replace(
                result, verdict=verdict, findings=divergences_with_causes(findings, self.kernel, self.launch)
            )
        result = replace(result, findings=tuple(findings))
        if found:
            conditions, proof = found
            self.notes += proof.notes
            assumptions = tuple(dict.fromkeys((*result.assumptions, *proof.assumptions)))
            shown = tuple(map(show, conditions))
            proved = replace(result, verdict="conditional", method="static", assumptions=assumptions, conditions=shown)
            return self._cross_checked(proof, proved, result)
        self.notes += [f"not everything was checked: {problem}" for problem in analysis.undecided[:1]]
        self.notes += ["the search stopped at these findings; there may be more"] * (
            analysis.stopped_early or len(findings) >= MAX_ALARMS
        )
        return replace(result, verdict=verdict or "possible-race")
