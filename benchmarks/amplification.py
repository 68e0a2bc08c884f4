"""Figure 4 of the Test Amplification paper: which kernels are access invariant, and one amplified run of each.

    python benchmarks/amplification.py GPUOCELOT_CHECKOUT [--only PROGRAM]... [--no-runs] [--timeout SECONDS]

No source is edited. figure4.toml lists the kernels and their launches. Slowdowns are ratios of CPU seconds in the
emulator, without compiling, to the kernel with no checking: `checked` is the kernel under the race checker, and
`proof` is the run that amplification makes. Verdicts come from the whole launch, and slowdowns from the first 32nd
of its blocks. The exit code is 1 if a target is missed.
"""

import argparse
import shlex
import sys
import time
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from math import prod
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from raceproof.core.errors import InputError, UndecidedError
from raceproof.dynamic import Amplification, DynamicEngine
from raceproof.dynamic.amplify.proof import Amplifier
from raceproof.dynamic.amplify.skeleton import Skeleton
from raceproof.dynamic.emulator import Emulator
from raceproof.frontend import CompileOptions, Source
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules, Sizes
from raceproof.project import Request, Unit, plan, prepare

TARGET = 58
TIMED_SHARE = 32
LEAST_TIMED = 0.005  # seconds; a shorter run gives no ratio worth printing


class Row(NamedTuple):
    invariant: bool = False
    verdict: str = "-"
    lock_step: str = "-"  # the verdict under --warp-sync, for a kernel that races without it
    checked: float | None = None
    proof: float | None = None
    remark: str = ""


def sizes(text: str) -> Sizes:
    x, y, z = (*map(int, text.split(",")), 1, 1)[:3]
    return x, y, z


def kernels(checkout: Path, name: str, program: dict[str, Any]) -> Iterator[tuple[str, Kernel | str, Launch]]:
    """Each kernel, or the reason why it cannot be read."""
    folder = checkout / program.get("folder", f"tests/cuda3.2/tests/{name}")
    sdk = checkout / "tests/cuda3.2"
    options = CompileOptions(
        include_dirs=(str(folder), str(folder / "inc")), library_dirs=(str(sdk / "sdk"), str(sdk / "shared"))
    )
    for file, entries in program["kernels"].items():
        rows = [shlex.split(entry) for entry in entries]
        request = Request(options, tuple(row[0] for row in rows), no_launches=True, no_settings=True)
        try:
            prepared, problem = prepare(Unit(Source(folder / file), options, no_launches=True), request), "not found"
        except InputError as error:
            prepared, problem = None, str(error)
        for kernel, block, grid, *arguments in rows:
            values = {key: int(value) for key, value in (argument.split("=") for argument in arguments)}
            launch = Launch(sizes(block), sizes(grid), arguments=values)
            selected = [each for each in prepared.kernels if each.entry.matches(kernel)] if prepared else []
            if not (prepared and selected):
                yield kernel, prepared.errors[0].message if prepared and prepared.errors else problem, launch
                continue
            try:
                yield kernel, plan(prepared, selected[0], request).checks[0].kernel, launch
            except UndecidedError as error:
                yield kernel, str(error), launch


def amplified(kernel: Kernel, launch: Launch, rules: Rules) -> Amplification:
    """As `check` does it: where no run can be a proof, small parts of the launch are searched for a race."""
    engine = DynamicEngine(kernel, launch, rules, time.monotonic() + rules.timeout)
    amplification = engine.amplify()
    return amplification if amplification.ran else replace(amplification, outcome=engine.search())


def measure(kernel: Kernel, launch: Launch, timeout: float, runs: bool) -> Row:
    rules = Rules(timeout=timeout)
    runner = DynamicEngine(kernel, launch, rules, time.monotonic() + 4 * timeout).runner
    amplifier = Amplifier(runner)
    known = amplifier.analyse()
    row = Row(known.invariant, remark=known.reason or ("both sides counted" if known.both_sides else ""))
    if not runs:
        return row
    amplification = amplified(kernel, launch, rules)
    remark = amplification.reason or row.remark
    row = row._replace(invariant=amplification.invariant, verdict=amplification.verdict, remark=remark)
    if row.verdict == "race":
        lock_step = amplified(kernel, launch, rules._replace(warp_sync=True)).verdict
        row = row._replace(lock_step=lock_step, remark=f"races on {amplification.outcome.findings[0].array}")
    if row.invariant and (witness := runner.choose({})):
        x, y, z = map(range, witness.grid)
        blocks = islice(((i, j, k) for k in z for j in y for i in x), max(prod(witness.grid) // TIMED_SHARE, 1))
        trial = runner.prepare(replace(witness, blocks=tuple(blocks)))
        skeleton = Emulator(Skeleton(amplifier.invariance, amplifier.invariance.required).kernel, rules)
        plain, checked, proof = (
            runner.run(trial, seconds=timeout, variables=False, checked=False),
            runner.run(trial, seconds=timeout, variables=False),
            runner.run(trial, skeleton, seconds=timeout, variables=False),
        )
        if plain.cpu_seconds >= LEAST_TIMED and not (plain.stop or checked.stop or proof.stop):
            row = row._replace(
                checked=checked.cpu_seconds / plain.cpu_seconds, proof=proof.cpu_seconds / plain.cpu_seconds
            )
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", action="append", metavar="PROGRAM")
    parser.add_argument("--no-runs", action="store_true", help="only the static analysis")
    parser.add_argument("--timeout", type=float, default=300.0, help="seconds for each run")
    options = parser.parse_args()
    if not (options.checkout / "tests/cuda3.2/tests").is_dir():
        parser.error(f"{options.checkout} is not a checkout of gtcasl/gpuocelot")
    programs = tomllib.loads(Path(__file__).with_name("figure4.toml").read_text())
    if unknown := set(options.only or ()) - programs.keys():
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    programs = {name: programs[name] for name in options.only or programs}

    print(f"{'kernel':58} {'invariant':9} {'verdict':13} {'--warp-sync':13} {'checked':>7} {'proof':>6}")
    rows: list[tuple[str, Row]] = []
    for name, program in programs.items():
        for title, kernel, launch in kernels(options.checkout, name, program):
            if isinstance(kernel, str):
                row = Row(remark=f"not read: {kernel}")
            else:
                row = measure(kernel, launch, options.timeout, not options.no_runs)
            rows.append((name, row))
            checked, proof = (f"{ratio:.1f}x" if ratio else "-" for ratio in (row.checked, row.proof))
            remark = row.remark.replace(f"{options.checkout}/", "").partition("\n")[0]
            print(
                f"{f'{name}: {title}'[:58]:58} {'yes' if row.invariant else 'no':9} {row.verdict:13}"
                f" {row.lock_step:13} {checked:>7} {proof:>6}  {remark}".rstrip(),
                flush=True,
            )

    invariant = [row for _, row in rows if row.invariant]
    published = sum(program["published"] for program in programs.values())
    by_hand = sum(program["published"] for program in programs.values() if program.get("by_hand"))
    print(
        f"\ninvariant with no edit: {len(invariant)} of {len(rows)} (paper: {published}, {by_hand} of them rewritten)"
    )
    missed = not options.only and len(invariant) < TARGET
    if not options.no_runs:
        for verdict in dict.fromkeys(row.verdict for row in invariant):
            print(f"  {verdict}: {sum(row.verdict == verdict for row in invariant)}")
        print(
            f"  of those that race, race-free under --warp-sync: {sum(r.lock_step == 'race-free' for r in invariant)}"
        )
        for name in (name for name, program in programs.items() if program.get("racy")):
            found = any(owner == name and row.verdict == "race" for owner, row in rows)
            missed |= not found
            print(f"the paper's warp-synchronous race in {name}: {'found' if found else 'MISSED'}")
        if timed := [(row.checked, row.proof) for row in invariant if row.checked and row.proof]:
            means = [geometric_mean(column) for column in zip(*timed, strict=True)]
            print(
                f"slowdown, geometric mean of {len(timed)}: checked {means[0]:.1f}x, proof {means[1]:.1f}x (paper: 18x)"
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
