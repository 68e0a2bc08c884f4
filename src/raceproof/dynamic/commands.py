"""The dynamic engine alone, as the commands `run`, `amplify` and `replay` and `--engine dynamic` use it.

Each function takes a launch as the user gave it, applies the defaults, and raises InputError for bad usage.
"""

import re
import time
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from raceproof.core.errors import InputError
from raceproof.core.expression import show
from raceproof.dynamic.amplify.result import Amplification
from raceproof.dynamic.emulator import RunRecord
from raceproof.dynamic.engine import DynamicEngine
from raceproof.dynamic.initial_memory import BrokenAssumptionError
from raceproof.dynamic.launch_values import LaunchConstraints
from raceproof.dynamic.memory_engine import MemoryEngine
from raceproof.dynamic.memory_runner import with_sizes_of
from raceproof.dynamic.outcome import ReplayOutcome
from raceproof.dynamic.replay.faults import FaultJudge
from raceproof.dynamic.replay.findings import Judge
from raceproof.dynamic.runner import Runner
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Launch, Rules, validate, with_defaults
from raceproof.ir.passes.device_launches import CHILDREN_APART
from raceproof.models.textures import texture_assumptions
from raceproof.results import CLEAN_RUN, RACES_NOT_CHECKED, Filling, KernelResult, MemoryResult, Witness
from raceproof.wording.races import made_up_values

if TYPE_CHECKING:
    from raceproof.dynamic.arrays import Array
    from raceproof.dynamic.replay.witness_file import SavedWitness

MAX_PADDING = 1 << 28  # bytes before the first that a run touched


class RunResult(NamedTuple):
    result: KernelResult
    arrays: dict[str, "Array"]  # the final contents of the global arrays that the kernel can write
    printed: str
    warnings: tuple[str, ...] = ()  # those of the result's notes that cast doubt on the arrays


class _Session:
    def __init__(self, kernel: Kernel, launch: Launch, rules: Rules) -> None:
        self.started = time.monotonic()
        validate(launch, kernel)
        self.given = launch
        launch, self.defaults = with_defaults(launch, kernel)
        self.defaults += [*texture_assumptions(kernel), *kernel.premises]
        self.engine = DynamicEngine(kernel, launch, rules, self.started + rules.timeout)
        self.memory = MemoryEngine(kernel, launch, rules, self.engine.deadline)
        self.memory.shortfalls = self.engine.shortfalls

    def _located(self, reason: str | None) -> str | None:
        return f"{self.engine.kernel.location}: {reason}" if reason and not re.match(r".*?:\d+: ", reason) else reason

    def memory_result(self, outcome: ReplayOutcome, reason: str | None) -> MemoryResult:
        """For runs that prove nothing."""
        findings = outcome.findings or outcome.alarms
        if findings and self.given.doubt:
            return MemoryResult("unknown", reason=f"{self.given.origin}: {self.given.doubt}")
        if findings:
            return MemoryResult("fault" if outcome.findings else "possible-fault", findings=findings)
        return MemoryResult("unknown", reason=self._located(reason))

    def amplified_memory(self) -> MemoryResult:
        proof = self.memory.amplify()
        if proof.proved:
            premises = [each for each in self.memory.runner.launch.premises if each not in self.given.premises]
            assumptions = (*premises, *proof.assumptions)
            return MemoryResult(
                "conditional" if proof.conditions else "safe", proof.conditions, assumptions=assumptions
            )
        found = proof.outcome if proof.outcome.findings else self.memory.search()
        return self.memory_result(replace(found, alarms=found.alarms or proof.outcome.alarms), proof.reason)

    def result(self, outcome: ReplayOutcome, reason: str | None) -> KernelResult:
        kernel, verdict = self.engine.kernel, outcome.verdict
        if "races" in self.engine.rules.checks:
            reason = self._located(reason)
        else:
            outcome, verdict, reason = ReplayOutcome(notes=outcome.notes), "unknown", RACES_NOT_CHECKED
        result = KernelResult(
            kernel.name,
            kernel.location,
            verdict,
            "run",
            time.monotonic() - self.started,
            (*map(show, self.given.assumptions), *self.defaults),
            reason=reason if verdict == "unknown" else None,
            findings=outcome.findings or outcome.alarms,
            notes=(*outcome.notes, *([reason] if reason and verdict == "possible-race" else [])),
            launch=self.engine.launch.origin,
        )
        return self.engine.annotated(result)


def amplify_kernel(kernel: Kernel, launch: Launch, rules: Rules) -> tuple[KernelResult, Amplification | None]:
    """A proof from one run if there can be one, and otherwise a search for a race or a fault."""
    session = _Session(kernel, launch, rules)
    if launch.assumptions and not launch.origin and not launch.any_size:
        from raceproof.dynamic.solving import is_contradictory

        if is_contradictory(LaunchConstraints(kernel, session.engine.launch)):
            raise InputError("the assumptions contradict each other or the launch")
    result, amplification = _amplify_races(session) if "races" in rules.checks else (None, None)
    memory = session.amplified_memory() if "memory" in rules.checks else None
    result = result or session.result(ReplayOutcome(), None)
    return replace(result, memory=memory, seconds=time.monotonic() - session.started), amplification


def _amplify_races(session: _Session) -> tuple[KernelResult, Amplification]:
    amplification = session.engine.amplify(determinism=True)
    outcome, reason = amplification.outcome, amplification.reason
    if amplification.proved:
        result = session.result(outcome, None)
        assumptions = (*result.assumptions, *amplification.assumptions)
        return replace(result, verdict="race-free", method="amplification", assumptions=assumptions), amplification
    if not outcome.findings:
        found = session.engine.search()
        if found.stopped and not outcome.stopped:
            reason = f"{found.stopped}; {reason}"
        outcome = replace(found, alarms=found.alarms or outcome.alarms)
    return session.result(outcome, reason), amplification


def check_dynamically(kernel: Kernel, launch: Launch, rules: Rules) -> KernelResult:
    """For races alone."""
    return amplify_kernel(kernel, launch, rules._replace(checks=("races",)))[0]


def run_kernel(kernel: Kernel, launch: Launch, rules: Rules) -> RunResult:
    """One checked run of the whole launch. Integer arguments that are left open get the number of threads along x."""
    session = _Session(kernel, launch, rules)
    runner = session.engine.runner
    witness = _whole_launch(session.memory.runner if "memory" in rules.checks else runner)
    written = [each for each in kernel.allocations if each.space == "global"]
    written = [each for each in written if each in runner.taint.points_to.written]
    try:
        run, outcome, memory = _checked_run(session, witness, [each.name for each in written])
    except BrokenAssumptionError as problem:
        raise InputError(f"no contents were found that meet the assumptions: {problem}") from problem
    chosen = [f"{name} = {value}" for name, value in witness.arguments.items() if name not in launch.arguments]
    notes = list(outcome.notes)
    warnings = [f"the run used {', '.join(chosen)}, since no value was given"] if chosen else []
    warnings += [
        f"{each.array} is read by the kernel and was not given, so the run filled it with random values"
        for each in witness.fillings
        if each.kind == "random" and runner.arrays.by_name[each.array].space != "shared"
    ]
    if CHILDREN_APART in kernel.premises:
        warnings.append("the grids that the kernel launches were not run, so the arrays lack what they write")
    notes += warnings
    if outcome.stopped and outcome.verdict != "unknown":
        notes.append(f"the run did not finish: {outcome.stopped}")
    if run.same_value:
        places = sorted({str(side.instruction.location) for c in run.same_value for side in (c.first, c.second)})
        notes.append(f"threads stored equal values to the same bytes at {', '.join(places)}")
    if run.invented:
        notes.append(made_up_values(runner.kernel))
    arrays = {} if run.stop else _final_arrays(runner, run, {each.name for each in written}, notes)
    reason = outcome.stopped or ("the run showed no race" if memory and memory.findings else CLEAN_RUN)
    result = session.result(replace(outcome, notes=tuple(notes)), reason)
    return RunResult(replace(result, memory=memory), arrays, run.printed, tuple(warnings))


def _checked_run(
    session: _Session, witness: Witness, outputs: list[str]
) -> tuple[RunRecord, ReplayOutcome, MemoryResult | None]:
    """A run that looks for faults looks for races too, so a clean one serves for both."""
    runner, memory = session.engine.runner, None
    if "memory" in runner.rules.checks:
        prepared = session.memory.runner.prepare(witness)
        run = session.memory.runner.run(prepared, outputs=outputs)
        faults = FaultJudge(session.memory.runner).outcome(prepared, run)
        memory = session.memory_result(faults, faults.stopped or CLEAN_RUN)
        if not (run.races or run.divergence or any(each.kind == "out-of-bounds" for each in run.faults)):
            return run, Judge(runner).outcome(prepared, run), memory
    prepared = runner.prepare(witness)
    run = runner.run(prepared, outputs=outputs, tensor_values=True)
    return run, Judge(runner).outcome(prepared, run), memory


def _whole_launch(runner: Runner) -> Witness:
    fixed = runner.fixed.names
    if missing := [name for name in DIMENSION_NAMES if name not in fixed]:
        options = " and ".join(dict.fromkeys("--block" if "block" in name else "--grid" for name in missing))
        raise InputError(f"a run of {runner.kernel.name} needs {', '.join(missing)}: give {options}")
    threads = fixed["blockDim.x"] * fixed["gridDim.x"]
    witness = runner.choose({parameter.name: threads for parameter in runner.kernel.parameters})
    if witness is None:
        raise InputError(f"no arguments for {runner.kernel.name} were found that meet the assumptions")
    fillings = [
        Filling(each.name, "random", 1, 64) if each in runner.read_arrays else Filling(each.name, "constant", 0, 1)
        for each in runner.arrays.inventable()
        if each.initial is None
    ]
    return replace(witness, fillings=tuple(fillings))


def _final_arrays(runner: Runner, run: RunRecord, names: set[str], notes: list[str]) -> dict[str, "Array"]:
    import numpy as np

    from raceproof.dynamic.arrays import as_array

    arrays = {}
    for name, (start, data) in run.outputs.items():
        if name not in names:
            continue
        if (given := runner.arrays.given.get(name)) is not None:
            arrays[name] = np.frombuffer(data, given.dtype).reshape(given.shape).copy()
        elif start > MAX_PADDING:
            notes.append(f"{name} is not returned: the run touched nothing before its byte {start}")
        else:
            arrays[name] = as_array(runner.arrays.by_name[name], bytes(max(start, 0)) + data[max(-start, 0) :])
            if start < 0:
                notes.append(f"the run touched {-start} bytes before the start of {name}, which are not returned")
    return arrays


def replay_saved(kernel: Kernel, saved: "SavedWitness", timeout: float) -> KernelResult:
    """Runs a saved witness on the kernel as it is now. A witness that no longer shows anything proves nothing."""
    witness = saved.witness
    launch = replace(saved.launch, block=witness.block, grid=witness.grid)
    pointers = {parameter.name for parameter in kernel.parameters if parameter.pointee}
    if lost := [name for group in launch.aliases for name in group if name not in pointers]:
        raise InputError(f"the witness speaks of {lost[0]}, which is no longer a pointer argument of {kernel.name}")
    if saved.is_for_memory:
        session = _Session(kernel, with_sizes_of(witness, launch, kernel), saved.rules._replace(timeout=timeout))
        faults = session.memory.replay(witness)
        clean = "the witness no longer shows a memory fault; `raceproof check` can prove that none is left"
        memory = session.memory_result(faults, faults.stopped or clean)
        return replace(session.result(faults, None), memory=memory)
    session = _Session(kernel, launch, saved.rules._replace(timeout=timeout))
    outcome = session.engine.replay(witness)
    clean = "the witness no longer shows a race or divergence; `raceproof check` can prove that none is left"
    return session.result(outcome, outcome.stopped or clean)
