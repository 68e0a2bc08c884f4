"""Checks the Triton kernels of some checkouts with no flags, and counts how many are settled.

    python benchmarks/triton_projects.py TRITON/python/tutorials/0*.py
    python benchmarks/triton_projects.py LIGER/src/liger_kernel/ops/*.py

A kernel is settled if none of its checks is `unknown` or `possible-race`. One check is one configuration under one
specialisation, and its time is the CPU time of compiling and checking it. `--sample` takes that many of each kernel's
checks, evenly spaced from the first to the last, and stops at one that is not settled.
"""

import argparse
import os
import statistics
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from raceproof.checker.verdict import check_kernel
from raceproof.pipeline.workers import Failure, attempt
from raceproof.project import Request, discover, plan, prepare

SETTLED = ("race-free", "conditional", "race", "divergence")


def cpu_seconds():
    return sum(os.times()[:4])


def sampled(checks, count):
    if not count or len(checks) <= count:
        return checks
    return [checks[round(number * (len(checks) - 1) / max(count - 1, 1))] for number in range(count)]


def checked(prepared, selected, request):
    (check,) = plan(prepared, selected, request).checks
    return check_kernel(check.kernel, check.launch, check.rules)


def described(result):
    if isinstance(result, Failure):
        return "unknown", "unknown", result.message
    findings = [*result.findings, *(result.memory.findings if result.memory else ())]
    places = [f"{each.kind} {each.element} at {sorted(line for _, line in each.lines)}" for each in findings]
    remarks = [*result.conditions, *filter(None, [result.reason]), *places]
    return result.verdict, result.memory.verdict if result.memory else "not checked", "; ".join(remarks)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--sample", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=30.0)
    parser.add_argument("--checks", default="races,memory")
    parser.add_argument("--audit", action="store_true")
    options = parser.parse_args()
    rules = {"timeout": options.timeout, "audit": options.audit, "checks": tuple(options.checks.split(","))}
    request = Request(rules=rules)
    verdicts, memory, seconds, total = defaultdict(list), Counter(), [], 0
    for unit in discover(options.files, request):
        if not unit.is_python or b".jit" not in Path(unit.source.path).read_bytes():
            continue
        prepared, kernels = prepare(unit, request), defaultdict(list)
        for result in prepared.unchecked:
            verdicts[result.location].append("unknown")
            print(f"{result.name}: unknown: {result.reason}")
        for selected in prepared.kernels:
            if selected.location.file == str(unit.source.path):
                kernels[selected.location].append(selected)
        for location, checks in kernels.items():
            total += len(checks)
            for selected in sampled(checks, options.sample):
                started = cpu_seconds()
                races, faults, remarks = described(attempt(partial(checked, prepared, selected, request)))
                seconds.append(cpu_seconds() - started)
                verdicts[location].append(races)
                memory[faults] += 1
                name = f"{os.path.basename(location.file)} {selected.name[:80]}"
                print(f"{name}: {races}, memory {faults}, {seconds[-1]:.1f} s {remarks}", flush=True)
                if options.sample and races not in SETTLED:
                    break
    settled = sum(all(each in SETTLED for each in own) for own in verdicts.values())
    print(f"\n{settled} of {len(verdicts)} kernels settled, in {len(seconds)} of {total} checks")
    print(f"races: {dict(Counter(each for own in verdicts.values() for each in own))}\nmemory: {dict(memory)}")
    print(f"CPU seconds for a check: median {statistics.median(seconds):.2f}, most {max(seconds):.1f}")


if __name__ == "__main__":
    main()
