"""Holds a generated kernel's verdicts on memory, and the emulator's faults, against the oracle's runs."""

import time
import traceback
from random import Random

from differential.comparison import RUN_SECONDS, Result
from differential.memory_generator import MAX_THREADS, PRELUDE
from differential.memory_oracle import OracleRun, VoidRunError, parsed
from differential.oracle import CONTENTS, ELEMENTS, Trial, contents
from raceproof.checker.verdict import check_kernel
from raceproof.core import expression
from raceproof.dynamic import MemoryEngine
from raceproof.dynamic.emulator import AllocationExtent, Buffer, Setup
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.launch import Launch, Rules, with_defaults

RULES = Rules(checks=("memory",), timeout=20)
OPEN_LAUNCH = ("n >= 1", "m >= 1", "n <= 1000", "m <= 1000", f"blockDim.x <= {MAX_THREADS}")
OTHER_SIZES = 10


def compare_all(cases):
    module = compile_source(
        Source("generated.cu", (PRELUDE + "".join(c.text for c in cases)).encode()), CompileOptions()
    )
    entries = {entry.name: entry for entry in module.kernels}
    for case in cases:
        result = Result(case.seed, case.family)
        try:
            MemoryComparison(case, module.load(entries[case.name]), result).run()
        except Exception:
            result.faults.append(("crash", traceback.format_exc(limit=-4)))
        yield result


class MemoryComparison:
    def __init__(self, case, kernel, result):
        self.case, self.kernel, self.result = case, kernel, result
        self.random, self.body = Random(case.seed), parsed(case)
        self.observed = {}  # the faults of each trial that is not void

    def fault(self, kind, description):
        self.result.faults.append((kind, description))

    def run(self):
        first = self.trial()
        varied = [first._replace(contents=kind) for kind in CONTENTS]
        for trial in [first, *varied, *(self.trial() for _ in range(OTHER_SIZES))]:
            self.observe(trial)
        kinds = sorted({fault.kind for faults in self.observed.values() for fault in faults})
        self.result.observed = kinds[0] if kinds else "clean" if self.observed else "void"
        self.result.runs = len(self.observed)
        sizes = {"block": first.block, "grid": first.grid, "arguments": {"n": first.n, "m": first.m}}
        fixed = self.launch(stated=self.random.random() < 0.8, **sizes)
        engine = MemoryEngine(
            self.kernel, with_defaults(fixed, self.kernel)[0], RULES, time.monotonic() + 20 * RUN_SECONDS
        )
        for trial in self.observed:
            self.emulate(engine.runner.emulator, trial)
        proof = engine.amplify()
        self.result.verdicts["amplified"] = "safe" if proof.proved else "fault" if proof.outcome.findings else "unknown"
        if proof.proved:
            self.expect_clean("amplified proof", fixed, proof.conditions)
        self.check("fixed", fixed)
        self.check("open", self.launch(stated=self.random.random() < 0.6))

    def trial(self):
        pick = self.random.choice
        threads, blocks = pick((1, 2, 3, 4, 8, 16, 24, 32, 32, 33, 48, 64, 64)), pick((1, 1, 2, 3))
        n = pick((threads * blocks, threads * blocks, max(threads * blocks - 3, 1), 4 * threads * blocks, 1, 2, 5, 37))
        return Trial((threads, 1, 1), blocks, n, pick((1, 2, 3, 4, 4, 8, 9)), contents=pick(CONTENTS))

    def names(self, trial):
        sizes = ("blockDim.x", "blockDim.y", "blockDim.z", "gridDim.x", "gridDim.y", "gridDim.z")
        names = {"n": trial.n, "m": trial.m, **dict(zip(sizes, trial.block + trial.grid, strict=True))}
        for name, length in self.case.lengths.items():
            names[f"length({name})"] = expression.evaluate(expression.parse(length), names.__getitem__, None)
        return names

    def lengths(self, trial):
        names = self.names(trial)
        return {name: names[f"length({name})"] for name in self.case.lengths}

    def observe(self, trial):
        lengths, arguments = self.lengths(trial), {"n": trial.n, "m": trial.m}
        if trial not in self.observed and max(lengths.values()) <= ELEMENTS:
            try:
                run = OracleRun(self.body, trial.block[0], trial.blocks, arguments, lengths, contents(trial.contents))
            except VoidRunError:
                return
            self.observed[trial] = run.faults

    def emulate(self, emulator, trial):
        lengths, data = self.lengths(trial), contents(trial.contents).tobytes()
        run = emulator.run(
            Setup(
                trial.block,
                trial.grid,
                trial.arguments,
                {name: Buffer(data) for name in ("a", "in")},
                shared_bytes=4 * lengths.get("d", 0),
                extents={name: AllocationExtent(0, 4 * lengths[name]) for name in ("a", "in")},
            )
        )
        start = self.kernel.location.line - 1
        seen = [(each.kind, each.access.instruction.location.line - start) for each in run.faults]
        expected = {fault[:2] for fault in self.observed[trial]}
        if any(race.allocation.space == "shared" for race in run.races) and expected:
            return  # the oracle ended a thread at its fault, before it could race
        self.result.compared += 1
        if bool(seen) != bool(expected) or (seen and seen[0] not in expected):
            self.fault("emulator", f"{trial}: oracle {sorted(expected)}, emulator {seen}, {run.stop}")

    def launch(self, stated=True, **fixed):
        lengths = [f"length({name}) == {each}" for name, each in self.case.lengths.items() if stated and name != "d"]
        shared = expression.parse(f"4 * ({self.case.lengths['d']})") if stated and "d" in self.case.lengths else None
        return Launch(**fixed, assumptions=tuple(map(expression.parse, (*OPEN_LAUNCH, *lengths))), shared_size=shared)

    def covers(self, launch, trial):
        sizes = zip((*launch.block, *launch.grid), trial.block + trial.grid, strict=True)
        return (
            all(given in (None, size) for given, size in sizes) and launch.arguments.items() <= trial.arguments.items()
        )

    def holds(self, condition, trial):
        names = self.names(trial)

        def value(part):
            return expression.evaluate(part, names.__getitem__, lambda _, index: contents(trial.contents)[index])

        def true(part):
            if not isinstance(part, expression.ArrayFact):
                return value(part)
            values = (
                list(contents(trial.contents)[: self.lengths(trial)[part.array]]) if part.array in ("a", "in") else []
            )
            match part.kind:
                case "in_bounds":
                    return not any(
                        each.kind == "out-of-bounds" and each.array == part.array for each in self.observed[trial]
                    )
                case "range":
                    return all(value(part.bounds[0]) <= each < value(part.bounds[1]) for each in values)
            return len(set(values)) == len(values) if part.kind == "distinct" else values == sorted(values)

        return all(map(true, expression.conjuncts(expression.parse(condition))))

    def expect_clean(self, kind, launch, conditions):
        for trial, faults in self.observed.items():
            if faults and self.covers(launch, trial) and all(self.holds(each, trial) for each in conditions):
                under = f" under {' and '.join(conditions)}" if conditions else ""
                return self.fault(kind, f"{self.described(launch)}: proved{under}, but {sorted(faults)} in {trial}")

    def described(self, launch):
        stated = len(launch.assumptions) > len(OPEN_LAUNCH)
        return (
            f"{'fixed' if launch.arguments else 'open'} launch, lengths {self.case.lengths if stated else 'not stated'}"
        )

    def check(self, label, launch):
        memory = check_kernel(self.kernel, launch, RULES).memory
        self.result.verdicts[label] = memory.verdict
        if "a bug in raceproof" in (memory.reason or ""):
            self.fault("audit", f"{self.described(launch)}: {memory.reason}")
        if memory.verdict in ("safe", "conditional"):
            self.expect_clean("proof", launch, memory.conditions)
        self.result.replayed += any(each.replayed for each in memory.findings)
        if memory.verdict == "fault" and "in[" not in self.case.text.replace("= in[i];", ""):
            self.expect_fault(launch, next(each for each in memory.findings if each.confirmed))

    def expect_fault(self, launch, finding):
        """Where contents decide nothing, the oracle must find a fault at the witness's sizes too."""
        witness = finding.witness
        if witness.grid[0] <= 8:
            trial = Trial(witness.block, witness.grid[0], *(witness.arguments.get(name, 1) for name in "nm"))
            self.observe(trial)
            if self.observed.get(trial) == set():
                self.fault("false fault", f"{self.described(launch)}: {finding.explanations[0]}, but clean in {trial}")
