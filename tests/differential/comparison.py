"""Holds one generated kernel's verdicts against runs, and the emulator's runs against the oracle's."""

import re
import time
import traceback
from array import array
from contextlib import nullcontext
from dataclasses import dataclass, field
from random import Random
from unittest.mock import patch

from differential.generator import PRELUDE
from differential.oracle import CONTENTS, ELEMENTS, Observation, Trial, contents
from differential.slips import TWO_WARPS, WHOLE_WARPS
from raceproof.checker.verdict import check_kernel
from raceproof.core import expression
from raceproof.dynamic import DynamicEngine
from raceproof.dynamic.emulator import Buffer, Emulator, Limits, Schedule, Setup
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.launch import Launch, Rules, with_defaults

FAULTY = ("race", "divergence")
SCHEDULED = ("tickets", "flags", "last_block", "locks", "named_barriers", "barrier_rules")
STATIC_SECONDS = 0.6
RUN_SECONDS = 1.5
# The search for conditions and the check of memory cost more than all the rest, so only some kernels get them.
THOROUGH_EVERY = 10
OTHER_SIZES = 12


@dataclass
class Result:
    seed: int
    family: str
    observed: str = "void"  # the worst that any run showed
    verdicts: dict = field(default_factory=dict)  # for "fixed" and "open" sizes, and "amplified"
    compared: int = 0  # runs that both the emulator and the oracle finished
    runs: int = 0
    replayed: int = 0
    audited: int = 0  # proofs
    stopped_replays: list = field(default_factory=list)
    faults: list = field(default_factory=list)  # kind and description


def compare_all(cases, oracle):
    """The kernels share one compilation for the device, and one for the host."""
    text = PRELUDE + "".join(case.text for case in cases)
    module = compile_source(Source("generated.cu", text.encode()), CompileOptions())
    entries = {entry.name: entry for entry in module.kernels}
    oracle.load(cases)
    for case in cases:
        result = Result(case.seed, case.family)
        try:
            Comparison(case, module.load(entries[case.name]), oracle, result).run()
        except Exception:
            result.faults.append(("crash", traceback.format_exc(limit=-4)))
        yield result


def cpu_clock():
    """Makes the static engine's deadline count CPU time, so that the machine's load changes few verdicts."""
    return patch("time.monotonic", time.process_time)


def options(launch, rules):
    """The command line that means the same."""
    words = [f"--{name} {','.join(map(str, sizes))}" for name, sizes in vars(launch).items() if _is_fixed(name, sizes)]
    words += [f"--arg {name}={value}" for name, value in launch.arguments.items()]
    return " ".join(words + ["--warp-sync"] * rules.warp_sync)


def _is_fixed(name, sizes):
    return name in ("block", "grid") and None not in sizes


def holds(condition, trial):
    values = contents(trial.contents)
    sizes = ("blockDim.x", "blockDim.y", "blockDim.z", "gridDim.x", "gridDim.y", "gridDim.z")
    names = trial.arguments | dict(zip(sizes, trial.block + trial.grid, strict=True))

    def value(part):
        return expression.evaluate(part, names.__getitem__, lambda _, index: values[index])

    def true(part):
        if not isinstance(part, expression.ArrayFact):
            return value(part)
        if part.kind == "no_overlap":  # it speaks of a tensor's extents, which a trial does not have
            return False
        if part.kind == "range":
            return value(part.bounds[0]) <= min(values) and max(values) < value(part.bounds[1])
        return len(set(values)) == len(values) if part.kind == "distinct" else list(values) == sorted(values)

    return all(map(true, expression.conjuncts(expression.parse(condition))))


def covers(launch, trial):
    sizes = zip((*launch.block, *launch.grid), trial.block + trial.grid, strict=True)
    return all(given in (None, size) for given, size in sizes) and launch.arguments.items() <= trial.arguments.items()


class Comparison:
    def __init__(self, case, kernel, oracle, result):
        self.case, self.kernel, self.oracle, self.result = case, kernel, oracle, result
        self.random = Random(case.seed)
        self.thorough = case.seed % THOROUGH_EVERY == 0
        checks = ("races", "memory") if self.thorough else ("races",)
        self.rules = Rules(warp_sync=case.warp_sync, engine="static", timeout=STATIC_SECONDS, audit=True, checks=checks)
        self.emulator = Emulator(kernel, self.rules)
        self.outcomes = {}

    def fault(self, kind, description):
        self.result.faults.append((kind, description))

    def run(self):
        first, *others = trials = self.trials()
        for trial in trials:
            self.observe(trial, emulate=trial is first or (self.thorough and trial is others[-1]))
        seen = set(self.outcomes.values())
        self.result.observed = next((each for each in ("divergence", "race", "clean") if each in seen), "void")
        self.result.runs = len(self.outcomes)
        sizes = {"block": first.block, "grid": first.grid}
        fixed = Launch(**sizes, arguments=first.arguments)
        self.check("fixed", fixed)
        self.check("open", Launch(**(sizes if self.random.random() < 0.3 else {}), arguments={"aim": first.aim}))
        if self.thorough or "in[" in self.case.text:
            amplification = self.engine(fixed).amplify()
            self.result.verdicts["amplified"] = amplification.verdict
            if amplification.proved:
                self.expect_clean("amplified proof", fixed)

    def trial(self, kind="random"):
        pick, text = self.random.choice, self.case.text
        threads = pick((32, 32, 64) if WHOLE_WARPS in text else (2, 3, 4, 4, 5, 8, 8, 16, 33, 64))
        threads = 64 if TWO_WARPS in text else threads
        rows = pick((1, 2, 2, 3)) if "blockIdx.y" in text else 1
        threads = min(threads, 8) if "blockIdx.y" in text or self.case.family == "tiles" else threads
        height = pick((1, 2, 4) if threads % 32 == 0 else (1, 2, 3)) if "threadIdx.y" in text else 1
        block = (threads // height if threads > 16 else threads, height, 1)
        blocks, schedule = min(pick((1, 2, 2, 3)), 6 // rows), (pick((False, True)), pick((False, True)))
        scalar = lambda: pick((-3, -1, 0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 17))  # noqa: E731
        return Trial(block, blocks, scalar(), scalar(), 0, kind, *schedule, rows)

    def trials(self):
        """One launch with several contents, and then other launches."""
        for _ in range(8):
            first = self.trial()
            seen = self.oracle.run(self.case, first)
            if seen.outcome != "void" and seen[1:] != (contents("random").tobytes(),) * 2:
                reached = array("i", seen.b)[1]
                if self.case.family != "aimed" or reached != contents("random")[1]:
                    break
        aim = array("i", seen.b)[1]
        if abs(aim) < 1 << 30:
            aim += self.random.choice((0, 0, 0, 0, 1, -1, 2))
        kinds = CONTENTS if "in[" in self.case.text else CONTENTS[:1]
        trials = [first._replace(contents=kind) for kind in kinds]
        trials += [self.trial(self.random.choice(CONTENTS)) for _ in range(2 if self.case.warp_sync else OTHER_SIZES)]
        return [trial._replace(aim=aim) for trial in trials]

    def emulate(self, trial):
        data = contents(trial.contents).tobytes()
        sizes = {each.name: each.size or 4 * ELEMENTS for each in self.kernel.allocations}
        names = sizes.keys() & {"a", "b", "in", "s", "u"}
        run = self.emulator.run(
            Setup(
                trial.block,
                trial.grid,
                trial.arguments,
                {name: Buffer(data[: sizes[name]], sizes[name]) for name in names},
                schedule=Schedule("reverse" if trial.reverse else "forward"),
                limits=Limits(steps=1 << 29),
                outputs=("a", "b"),
            )
        )
        if run.divergence:
            # The oracle does not count loop rounds, so it cannot see threads at one barrier in different rounds.
            in_rounds = run.divergence.first.instruction is run.divergence.second.instruction
            return Observation("divergence"), not in_rounds
        if run.stop:
            return Observation("race" if run.races else f"stopped: {run.stop.reason}"), True
        return Observation("race" if run.races else "clean", run.outputs["a"].data, run.outputs["b"].data), True

    def observe(self, trial, emulate):
        expected = self.oracle.run(self.case, trial)
        self.outcomes[trial] = expected.outcome
        if expected.outcome == "void" or not (emulate or (self.case.warp_sync and expected.outcome != "clean")):
            return
        seen, comparable = self.emulate(trial)
        if expected.outcome == "divergence" != seen.outcome and "bar_arrive" in self.case.text:
            # The emulator shows an early second arrival only if that warp goes first.
            seen, comparable = self.emulate(trial._replace(reverse=not trial.reverse))
        # What a counter that also falls hands out depends on the schedule, and the oracle tries only four.
        comparable &= not (re.search(r"atomicSub|\? 1 : -1\)", self.case.text) and seen.outcome != "clean")
        if self.case.warp_sync or not comparable:
            # The oracle has no lock-step, so there it only says which runs are void.
            self.outcomes[trial] = seen.outcome
            return
        self.result.compared += 1
        if not self.agree(expected, seen):
            others = [trial._replace(reverse=bool(bits & 1), interleaved=bits > 1) for bits in range(4)]
            others = others if self.case.family in SCHEDULED else []
            if not any(self.agree(self.oracle.run(self.case, other), seen) for other in others):
                results = "" if expected.outcome != seen.outcome else ", with other results"
                self.fault("emulator", f"{trial}: oracle {expected.outcome}, emulator {seen.outcome}{results}")

    def agree(self, expected, seen):
        if expected.outcome in FAULTY:
            return seen.outcome in FAULTY
        # What an atomic returns depends on the schedule, and so does what atomics of different kinds leave behind.
        by_schedule = self.case.family in SCHEDULED or len(set(re.findall("atomic(Add|Max|Or)", self.case.text))) > 1
        return seen.outcome == expected.outcome and (expected == seen or by_schedule)

    def engine(self, launch):
        launch = with_defaults(launch, self.kernel)[0]
        engine = DynamicEngine(self.kernel, launch, self.rules, time.monotonic() + RUN_SECONDS)
        engine.runner.emulator = self.emulator  # compiled once
        return engine

    def expect_clean(self, kind, launch, conditions=()):
        launch = with_defaults(launch, self.kernel)[0]
        for trial, outcome in self.outcomes.items():
            if outcome in FAULTY and covers(launch, trial) and all(holds(each, trial) for each in conditions):
                under = f" under {' and '.join(conditions)}" if conditions else ""
                self.fault(kind, f"{options(launch, self.rules)}: proved{under}, but {outcome} in {trial}")
                return

    def check(self, label, launch):
        conditions = (
            nullcontext() if self.thorough else patch("raceproof.checker.verdict.find_conditions", lambda *_: None)
        )
        with conditions, cpu_clock():
            verdict = check_kernel(self.kernel, launch, self.rules)
        self.result.verdicts[label] = verdict.verdict
        said = [*verdict.notes, verdict.reason or "", (verdict.memory and verdict.memory.reason) or ""]
        self.result.audited += any(each.startswith("audited by") for each in said)
        for each in said:
            if "a bug in raceproof" in each:
                self.fault("audit", f"{options(launch, self.rules)}: {each}")
        if verdict.verdict in ("race-free", "conditional"):
            self.expect_clean("static proof", launch, verdict.conditions)
        for finding in [each for each in verdict.findings if each.confirmed][:1]:
            outcome = self.engine(launch).replay(finding.witness, finding.lines)
            if outcome.findings:
                self.result.replayed += 1
            elif outcome.stopped or outcome.alarms:
                self.result.stopped_replays.append(outcome.stopped or "the runs that confirm it")
            else:
                self.fault("no replay", f"{options(launch, self.rules)}: exact {finding.kind}, {finding.witness}")
