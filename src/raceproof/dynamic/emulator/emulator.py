"""Compiles a kernel once, and runs it many times.

There are two race checks. The exact one (runtime/shadow.c) names both accesses of a race. The screen (runtime/screen.c)
is much faster, but can only say that an allocation may have one. A short run gets unoptimised code and the exact check.
A long one gets optimised code and the screen, and is attempted again with the exact check on each allocation that the
screen doubts. Either way the findings are the same.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod

from raceproof.core.errors import UndecidedError
from raceproof.dynamic.emulator import child, jit, libraries
from raceproof.dynamic.emulator.codegen import Code, generate
from raceproof.dynamic.emulator.events import Attempt, read_events
from raceproof.dynamic.emulator.inputs import Setup, Tolerance
from raceproof.dynamic.emulator.outcome import ObservedFault, Progress, RunRecord, RunStop, StopKind
from raceproof.dynamic.emulator.planning import CheckingMode, Planner, block_count, refusal
from raceproof.dynamic.emulator.program import EmulatedProgram
from raceproof.dynamic.emulator.stops import StopEvent, describe
from raceproof.dynamic.emulator.trace import Watched
from raceproof.ir.instructions import Instruction
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Rules

SHORT_RUN_THREADS = 1 << 14
MAX_OPTIMISED_INSTRUCTIONS = 4000
MAX_DOUBTS = 3

Listener = Callable[[Progress], None]


class Emulator:
    """Of `rules`, only `scope` and `warp_sync` matter. Nothing is compiled before the first run."""

    def __init__(
        self,
        kernel: Kernel,
        rules: Rules,
        watched: Watched | None = None,
        tolerances: Mapping[Instruction, Tolerance] | None = None,
    ) -> None:
        """A trace needs `watched`. Only float computations with `tolerances` are reported as inexact, or nudged."""
        self.tolerances = tolerances or {}
        self.kernel = kernel
        self._watched = watched
        self.rules = rules
        self._machine_code: dict[bool, bytes] = {}
        self._loaded: dict[bool, jit.Loaded] = {}

    @cached_property
    def _program(self) -> EmulatedProgram:
        return EmulatedProgram(self.kernel, self.tolerances)

    @cached_property
    def _code(self) -> Code:
        return generate(self._program, self.rules.warp_sync, self._watched)

    @cached_property
    def _symbols(self) -> dict[str, int]:
        return jit.resolve(self._code)

    def run(self, setup: Setup, progress: Listener | None = None) -> RunRecord:
        """Whatever the kernel does ends in a record. `progress` is called a few times a second during a long run.

        Raises InputError if the setup names an array that the kernel does not have.
        """
        setup = replace(setup, cluster=self.kernel.cluster or setup.cluster)
        try:
            if reason := refusal(self._program, setup):
                return self._stopped("launch", reason)
            symbols = self._symbols
        except (libraries.UnavailableError, OSError, MemoryError) as problem:
            return self._stopped("crash", f"the emulator could not start: {str(problem) or 'out of memory'}")
        except UndecidedError as problem:
            return RunRecord(stop=RunStop("unmodelled", problem.reason, problem.location or self.kernel.location))
        # The clock starts here, so that building the runtime on first use is not held against the kernel.
        deadline = time.monotonic() + setup.limits.seconds
        planner = Planner(self._program, setup, self.rules)

        attempts: list[Attempt] = []

        def attempt(mode: CheckingMode, watches: Sequence[int] = ()) -> Attempt:
            optimise = mode.long and len(self._program.sites) <= MAX_OPTIMISED_INSTRUCTIONS
            until = max(deadline, time.monotonic() + child.GRACE_SECONDS) if watches else deadline
            plan = planner.plan(mode, until, watches, len(watches))
            job = child.ChildJob(self._code, symbols, optimise, self._load(optimise), plan)
            attempts.append(self._execute(job, setup, until, progress))
            return attempts[-1]

        mode = CheckingMode(long=block_count(setup) * prod(setup.block) > SHORT_RUN_THREADS)
        mode = CheckingMode(all_exact=True) if setup.trace else mode
        latest = fullest = attempt(mode)
        fullest_mode = mode
        while latest.retry:
            mode = _next_mode(mode, latest)
            latest = attempt(mode)
            # An attempt that a limit cuts short may find less than the one before it.
            if len(latest.watches) >= len(fullest.watches) or not latest.run.stop or _is_void(latest.run):
                fullest, fullest_mode = latest, mode
        found = fullest
        if setup.variables and found.watches and self._program.variables:
            again = attempt(fullest_mode, found.watches)
            found = again if again.watches == found.watches else found
        stops = (each.run.stop for each in attempts if each.run.stop and each.run.stop.is_interruption)
        return replace(
            latest.run,
            faults=_unless_racing(
                max((each.run.faults for each in reversed(attempts)), key=len), found.run, latest.run
            ),
            races=found.run.races,
            same_value=found.run.same_value,
            interruption=next(stops, None),
            steps=sum(each.run.steps for each in attempts),
        )

    def _load(self, optimise: bool) -> jit.Loaded | None:
        """Code that a child has compiled and loaded safely is loaded here, for later children to inherit."""
        if optimise in self._machine_code:
            self._loaded[optimise] = jit.load(self._machine_code.pop(optimise), self._symbols)
        return self._loaded.get(optimise)

    def _stopped(self, kind: StopKind, reason: str) -> RunRecord:
        stop = RunStop(kind, reason, self.kernel.location)
        return RunRecord(stop=stop, interruption=stop if stop.is_interruption else None)

    def _execute(self, job: child.ChildJob, setup: Setup, deadline: float, progress: Listener | None) -> Attempt:
        def report(blocks_done: int, accesses: int) -> None:
            if progress:
                progress(Progress(blocks_done, block_count(setup), accesses))

        try:
            answer = child.execute(job, deadline, report)
        except child.OverdueError:
            return Attempt(RunRecord(stop=describe(StopEvent("TIME"), self.kernel, setup)))
        except (child.ChildError, OSError, MemoryError) as problem:
            return Attempt(self._stopped("crash", f"the emulator failed: {str(problem) or 'out of memory'}"))
        if answer.machine_code:
            self._machine_code[job.optimise] = answer.machine_code
        return read_events(self._program, setup, answer.events)


def _is_void(run: RunRecord) -> bool:
    return run.stop is not None and run.stop.kind == "assumption"


def _unless_racing(faults: Sequence[ObservedFault], checked: RunRecord, last: RunRecord) -> tuple[ObservedFault, ...]:
    """A read that races with a write is that race, whichever of the two the run happened to make first."""
    racing = {
        (race.allocation, side.instruction.location[:2])
        for race in checked.races
        for side in (race.first, race.second)
        if side.mode != "write"
    }
    return tuple(
        each
        for each in (() if _is_void(last) else faults)
        if each.kind != "uninitialised" or (each.allocation, each.access.instruction.location[:2]) not in racing
    )


def _next_mode(mode: CheckingMode, failed: Attempt) -> CheckingMode:
    if failed.retry == "LONG_RUN":
        return replace(mode, long=True)
    if failed.retry == "REGION" and len(mode.exact) < MAX_DOUBTS and failed.doubted not in mode.exact:
        return replace(mode, exact={**mode.exact, failed.doubted: failed.cleared})
    return replace(mode, all_exact=True)
