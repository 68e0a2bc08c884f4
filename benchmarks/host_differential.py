"""Reads the launches of generated host programs, and compares them with those that the programs make when they run.

python benchmarks/host_differential.py [--first SEED] [--count N] [--log FILE]
python benchmarks/host_differential.py --show SEED

With a log, a run skips the seeds that the log has, and the totals cover all of it. The exit code is 1 after a fault.
"""

import argparse
import json
import os
import sys
import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from differential.host_comparison import compare_host_programs
from differential.host_oracle import HostOracle
from differential.host_programs import PRELUDE, generate_host_program

PROGRAMS_PER_FILE = 3  # few enough that they do not use up a file's limit on reading


def campaign(seeds: range, log: Path | None) -> list[dict]:
    results = [json.loads(line) for line in log.read_text().splitlines()] if log and log.exists() else []
    remaining = sorted(set(seeds) - {result["seed"] for result in results})
    with tempfile.TemporaryDirectory() as folder, open(log or os.devnull, "a", buffering=1) as output:
        oracle = HostOracle(folder)
        for start in range(0, len(remaining), PROGRAMS_PER_FILE):
            programs = list(map(generate_host_program, remaining[start : start + PROGRAMS_PER_FILE]))
            for result in compare_host_programs(programs, oracle):
                results.append(asdict(result))
                print(json.dumps(results[-1]), file=output)
                for kind, description in result.faults:
                    print(f"seed {result.seed}, {kind}: {description}", flush=True)
    return results


def print_totals(results: list[dict]) -> None:
    print(f"programs: {len(results)}\ndistinct launches compared: {sum(result['launches'] for result in results)}")
    print(f"lengths stated: {sum(result['lengths'] for result in results)}")
    for shares, title in ((False, "kernels that no run gave a shared buffer"), (True, "kernels that some run did")):
        readings = [reading for result in results for shared, reading in result["kernels"] if shared == shares]
        parts = (f"{name} {count} ({count / len(readings):.1%})" for name, count in Counter(readings).most_common())
        print(f"{title}: {len(readings)}; {', '.join(parts)}")
    faults = Counter(kind for result in results for kind, _ in result["faults"])
    print(f"faults: {', '.join(f'{kind} {count}' for kind, count in faults.items()) or 'none'}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--log", type=Path)
    parser.add_argument("--show", type=int, metavar="SEED", help="print that seed's program")
    arguments = parser.parse_args()
    if arguments.show is not None:
        print(PRELUDE + generate_host_program(arguments.show).text)
        return 0
    results = campaign(range(arguments.first, arguments.first + arguments.count), arguments.log)
    print_totals(results)
    return int(any(result["faults"] for result in results))


if __name__ == "__main__":
    sys.exit(main())
