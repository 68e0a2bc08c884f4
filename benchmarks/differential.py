"""Checks generated kernels with both engines, against each other and against a host oracle.

python benchmarks/differential.py [--first SEED] [--count N] [--log FILE] [--memory]
python benchmarks/differential.py --shrink SEED [--memory]

With a log, a run skips the seeds that the log has, and the totals cover all of it. The exit code is 1 after a fault.
"""

import argparse
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from differential import comparison, generator, memory_comparison, memory_generator
from differential.oracle import Oracle
from differential.shrinker import shrink
from raceproof.core.errors import InputError

KERNELS_PER_FILE = 100


class Subject(NamedTuple):
    """Races or memory faults."""

    prelude: str
    generate: Callable
    compare_all: Callable


def campaign(seeds: range, log: Path | None, subject: Subject) -> list[dict]:
    results = [json.loads(line) for line in log.read_text().splitlines()] if log and log.exists() else []
    remaining = sorted(set(seeds) - {result["seed"] for result in results})
    with open(log or os.devnull, "a", buffering=1) as output:
        for start in range(0, len(remaining), KERNELS_PER_FILE):
            for result in subject.compare_all(list(map(subject.generate, remaining[start : start + KERNELS_PER_FILE]))):
                results.append(asdict(result))
                print(json.dumps(results[-1]), file=output)
                for kind, description in result.faults:
                    print(f"seed {result.seed} ({result.family}), {kind}: {description}", flush=True)
    return results


def print_totals(results: list[dict]) -> None:
    def tally(title: str, values: list[str]) -> None:
        shares = (f"{value} {count} ({count / len(values):.1%})" for value, count in Counter(values).most_common())
        print(f"{title}: {', '.join(shares) or 'none'}")

    print(f"kernels: {len(results)}")
    tally("worst run", [result["observed"] for result in results])
    for label in ("fixed", "open", "amplified"):
        tally(label, [result["verdicts"][label] for result in results if label in result["verdicts"]])
    for key in ("runs", "compared", "replayed", "audited"):
        print(f"{key}: {sum(result[key] for result in results)}")
    print(f"replays that stopped early: {sum(len(result['stopped_replays']) for result in results)}")
    tally("faults", [kind for result in results for kind, _ in result["faults"]])


def print_shrunk(seed: int, subject: Subject) -> None:
    def faults(case) -> dict[str, str]:
        try:
            return dict(next(subject.compare_all([case])).faults)
        except InputError:
            return {}

    case = subject.generate(seed)
    if kinds := faults(case).keys():
        case = shrink(case, lambda smaller: kinds & faults(smaller).keys())
    for kind, description in faults(case).items():
        print("".join(f"// {line}\n" for line in f"{kind}: {description}".splitlines()), end="")
    print(subject.prelude + case.text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--log", type=Path)
    parser.add_argument("--shrink", type=int, metavar="SEED")
    parser.add_argument("--memory", action="store_true", help="check memory faults, and not races")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.memory:
            subject = Subject(memory_generator.PRELUDE, memory_generator.generate, memory_comparison.compare_all)
        else:
            compare_all = partial(comparison.compare_all, oracle=Oracle(folder))
            subject = Subject(generator.PRELUDE, generator.generate, compare_all)
        if arguments.shrink is not None:
            print_shrunk(arguments.shrink, subject)
            return 0
        results = campaign(range(arguments.first, arguments.first + arguments.count), arguments.log, subject)
    print_totals(results)
    return int(any(result["faults"] for result in results))


if __name__ == "__main__":
    sys.exit(main())
