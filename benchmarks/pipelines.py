"""Checks generated rings of stages (bulk copies, mbarriers, clusters) against an oracle that tries random schedules.

python benchmarks/pipelines.py [--first SEED] [--count N] [--runs-only]
python benchmarks/pipelines.py --show SEED

The exit code is 1 after a fault.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from differential.pipeline_comparison import compare_rings
from differential.pipelines import generate, source


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--runs-only", action="store_true", help="leave out the static engine")
    parser.add_argument("--show", type=int, help="print this seed's kernel")
    options = parser.parse_args()
    if options.show is not None:
        print(source(generate(options.show)))
        return 0
    rings = list(map(generate, range(options.first, options.first + options.count)))
    totals, faults = Counter(), 0
    for result in compare_rings(rings, ("run",) if options.runs_only else ("run", "proof")):
        totals.update((result.observed, *each) for each in result.verdicts.items())
        for fault in result.faults:
            faults += 1
            print(f"seed {result.seed} ({result.slip}): {fault}: {result.observed}, {result.verdicts}", flush=True)
    for (observed, engine, verdict), number in sorted(totals.items()):
        print(f"oracle {observed}, {engine} {verdict}: {number}")
    print(f"faults: {faults}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
