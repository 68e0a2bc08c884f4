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
from raceproof.dynamic.outcome import ReplayOutcome
from raceproof.dynamic.replay.findings import Judge
from raceproof.dynamic.runner import Runner
from raceproof.explanations import made_up_values
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Launch, Rules, validate, with_defaults
from raceproof.models.textures import texture_assumptions
from raceproof.results import Filling, KernelResult, Witness

if TYPE_CHECKING:
    from raceproof.dynamic.arrays import Array
    from raceproof.dynamic.replay.witness_file import SavedWitness

MAX_PADDING = 1 << 28  # bytes before the first that a run touched


class RunResult(NamedTuple):
    result: KernelResult
    arrays: dict[str, "Array"]  # the final contents of the global arrays that the kernel can write
    printed: str


class _Session:
    def __init__(self, kernel: Kernel, launch: Launch, rules: Rules) -> None:
        self.started = time.monotonic()
        validate(launch, kernel)
        self.given = launch
        launch, self.defaults = with_defaults(launch, kernel)
        self.defaults += texture_assumptions(kernel)
        self.engine = DynamicEngine(kernel, launch, rules, self.started + rules.timeout)

    def result(self, outcome: ReplayOutcome, reason: str | None) -> KernelResult:
        kernel, verdict = self.engine.kernel, outcome.verdict
        if reason and not re.match(r".*?:\d+: ", reason):
            reason = f"{kernel.location}: {reason}"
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


def amplify_kernel(kernel: Kernel, launch: Launch, rules: Rules) -> tuple[KernelResult, Amplification]:
    """A proof from one run if there can be one, and otherwise a search for a race."""
    session = _Session(kernel, launch, rules)
    if launch.assumptions and not launch.origin and not launch.any_size:
        from raceproof.dynamic.solving import is_contradictory

        if is_contradictory(LaunchConstraints(kernel, session.engine.launch)):
            raise InputError("the assumptions contradict each other or the launch")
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
    return amplify_kernel(kernel, launch, rules)[0]


def run_kernel(kernel: Kernel, launch: Launch, rules: Rules) -> RunResult:
    """One checked run of the whole launch. Integer arguments that are left open get the number of threads along x."""
    session = _Session(kernel, launch, rules)
    runner = session.engine.runner
    witness = _whole_launch(runner)
    written = [each for each in kernel.allocations if each.space == "global"]
    written = [each for each in written if each in runner.taint.points_to.written]
    try:
        prepared = runner.prepare(witness)
    except BrokenAssumptionError as problem:
        raise InputError(f"no contents were found that meet the assumptions: {problem}") from problem
    run = runner.run(prepared, outputs=[each.name for each in written])
    outcome = Judge(runner).outcome(prepared, run)
    chosen = [f"{name} = {value}" for name, value in witness.arguments.items() if name not in launch.arguments]
    notes = [*outcome.notes, *([f"the run used {', '.join(chosen)}"] if chosen else [])]
    if outcome.stopped and outcome.verdict != "unknown":
        notes.append(f"the run did not finish: {outcome.stopped}")
    if run.same_value:
        places = sorted({str(side.instruction.location) for c in run.same_value for side in (c.first, c.second)})
        notes.append(f"threads stored equal values to the same bytes at {', '.join(places)}")
    if run.invented:
        notes.append(made_up_values(runner.kernel))
    arrays = {} if run.stop else _final_arrays(runner, run, {each.name for each in written}, notes)
    reason = (
        outcome.stopped or "the run was clean, but one run proves nothing about other data; try `raceproof amplify`"
    )
    return RunResult(session.result(replace(outcome, notes=tuple(notes)), reason), arrays, run.printed)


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
    session = _Session(kernel, launch, saved.rules._replace(timeout=timeout))
    outcome = session.engine.replay(witness)
    clean = "the witness no longer shows a race or divergence; `raceproof check` can prove that none is left"
    return session.result(outcome, outcome.stopped or clean)
