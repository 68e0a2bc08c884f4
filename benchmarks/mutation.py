"""Mutates the outside kernels that are proved race-free. No mutant in which a run shows a race may be proved.

python benchmarks/mutation.py [--cav14 DIR] [--samples DIR] [--indigo DIR] [--scor DIR] [--each N] [--log FILE]

- cav14: the folder of Faial's data sets that has cav14.txt and cav14-no-inv
- samples: a checkout of NVIDIA/cuda-samples, whose kernels are checked at the launches in their source
- indigo, scor: checkouts of HiRace's artifact and of ScoR, whose race-free kernels use atomics and fences

With a log, a run skips the files that the log has, and the totals cover all of it. The exit code is 1 after a fault.
"""

import argparse
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from tables import indigo, scor

from differential.comparison import cpu_clock
from differential.mutants import mutants
from raceproof.core.errors import InputError, UndecidedError
from raceproof.core.expression import parse
from raceproof.dynamic import DynamicEngine
from raceproof.frontend import CompileOptions
from raceproof.ir.launch import Launch, with_defaults
from raceproof.project import PlannedCheck, Request, discover, plan, prepare
from raceproof.smt.solving.solver import Solver
from raceproof.smt.terms import forget_terms
from raceproof.static.analysis import analyse
from raceproof.static.consistency import ContradictionError

SAMPLES = (
    "vectorAdd", "matrixMul", "transpose", "scan", "reduction", "threadFenceReduction", "shfl_scan",
    "warpAggregatedAtomicsCG", "globalToShmemAsyncCopy", "cudaTensorCoreGemm",
)  # fmt: skip
STATIC_SECONDS = 3.0
SEARCH_SECONDS = 1.0
WRONG = "proved, but racy in a run"


def inputs(checkouts: argparse.Namespace) -> list[tuple[Path, Request]]:
    found = []
    if cav14 := checkouts.cav14:
        request = Request(CompileOptions(gpuverify=True), rules={"scope": "block"})
        paths = (cav14 / "cav14-no-inv" / name for name in (cav14 / "cav14.txt").read_text().split())
        found += [(path, request) for path in paths if path.exists()]
    if samples := checkouts.samples:
        request = Request(CompileOptions(include_dirs=(str(samples / "Common"),)))
        found += [(path, request) for name in SAMPLES for path in sorted(samples.glob(f"Samples/*/{name}/*.cu"))]
    if hirace := checkouts.indigo:
        options = CompileOptions(include_dirs=(str(hirace / "indigo/indigo_include"),))
        launch = Launch((256, 1, 1), (1024, 1, 1), assumptions=tuple(map(parse, indigo.GUARANTEES)))
        request = Request(options, launch=launch, no_launches=True)
        found += [(path, request) for path in sorted((hirace / indigo.MARKER).rglob("*.cu")) if "Bug" not in path.stem]
    if checkouts.scor:
        found += [(path, Request()) for path in sorted((checkouts.scor / scor.MARKER).glob("norace_*.cu"))]
    Random(0).shuffle(found)  # so that a part of a run is a fair sample
    return found


def checks(path: Path, request: Request) -> Iterator[PlannedCheck]:
    """The first launch of each kernel, and one instance of each template."""
    for unit in discover([path], request):
        prepared = prepare(unit, request)
        for selected in {each.location: each for each in prepared.kernels}.values():
            try:
                yield plan(prepared, selected, request).checks[0]
            except UndecidedError as problem:
                print(f"{path}: {selected.name} is left out: {problem}")


def is_proved(check: PlannedCheck) -> bool:
    """By the static engine, which may stop at its first alarm."""
    launch = with_defaults(check.launch, check.kernel)[0]
    forget_terms()
    with cpu_clock(), Solver(time.monotonic() + STATIC_SECONDS) as solver, suppress(ContradictionError):
        return analyse(check.kernel, launch, check.rules, solver, most_alarms=1).proved
    return False


def judged(proved: PlannedCheck) -> str:
    launch = with_defaults(proved.launch, proved.kernel)[0]
    outcome = DynamicEngine(proved.kernel, launch, proved.rules, time.monotonic() + SEARCH_SECONDS).search()
    return WRONG if outcome.findings else "proved, and no run finished" if outcome.stopped else "proved, and ran clean"


def mutate(check: PlannedCheck, each: int) -> Iterator[dict]:
    """Up to `each` mutants of each kind."""
    name, candidates, taken = check.kernel.name, list(mutants(check.kernel)), Counter()
    Random(name).shuffle(candidates)
    for mutant in candidates:
        taken[mutant.kind] += 1
        if taken[mutant.kind] <= each:
            mutated = check._replace(kernel=mutant.applied_to(check.kernel))
            outcome = judged(mutated) if is_proved(mutated) else "not proved"
            yield {"kernel": name, "kind": mutant.kind, "at": str(mutant.original.location), "outcome": outcome}


def examine(path: Path, request: Request, each: int) -> dict:
    record = {"file": str(path), "kernels": 0, "proved": 0, "mutants": []}
    try:
        for check in checks(path, request):
            record["kernels"] += 1
            if is_proved(check):
                record["proved"] += 1
                record["mutants"] += mutate(check, each)
    except InputError as problem:
        print(f"{path} is left out: {problem}")
    return record


def print_totals(records: list[dict]) -> bool:
    """Whether a racy mutant was proved."""
    print(f"files: {len(records)}", *(f"{key}: {sum(each[key] for each in records)}" for key in ("kernels", "proved")))
    made = [mutant for record in records for mutant in record["mutants"]]
    for kind in [*sorted({mutant["kind"] for mutant in made}), "all"]:
        outcomes = Counter(mutant["outcome"] for mutant in made if kind in ("all", mutant["kind"]))
        print(f"{kind}: {outcomes.total()} mutants, {dict(outcomes)}")
    wrong = [mutant for mutant in made if mutant["outcome"] == WRONG]
    for mutant in wrong:
        print(f"wrongly proved: {mutant['kernel']} with {mutant['kind']} at {mutant['at']}")
    return bool(wrong)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for checkout in ("--cav14", "--samples", "--indigo", "--scor"):
        parser.add_argument(checkout, type=Path, metavar="DIR")
    parser.add_argument("--each", type=int, default=1, help="mutants of each kind for one kernel")
    parser.add_argument("--log", type=Path)
    arguments = parser.parse_args()
    log = arguments.log
    records = [json.loads(line) for line in log.read_text().splitlines()] if log and log.exists() else []
    done = {record["file"] for record in records}
    with open(log or os.devnull, "a", buffering=1) as output:
        for path, request in inputs(arguments):
            if str(path) not in done:
                records.append(examine(path, request, arguments.each))
                print(json.dumps(records[-1]), file=output)
    return int(print_totals(records))


if __name__ == "__main__":
    sys.exit(main())
