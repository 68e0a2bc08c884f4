"""Tables 1 to 4 of the FaialAA paper, on its own files."""

import os
import re
import resource
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple
from unittest.mock import patch

from raceproof.static.protocol.inference import evaluation, recurrences
from raceproof.static.protocol.inference.trial import Trial
from tables.plot import write_plot
from tables.runner import Result, Runner, assuming, described, present, print_table, tally

MARKER = "workspace/datasets"
_WITHIN_BLOCKS = ["--gpuverify", "--scope", "block", "--no-warp-sync"]
AS_IN_THE_PAPER = [*_WITHIN_BLOCKS, "--checks", "races"]
# This file names its template's instance only in a comment.
_INSTANCES = {"CUDA50/0_Simple/matrixMul/matrixMul": ("--kernel", "matrixMulCUDA<32>")}
_SMALL_KERNEL = Path(__file__).parents[2] / "examples" / "scale.cu"
_COMMENTED_BARRIER = re.compile(r"//\s*(?=__syncthreads\(\); *// *<-)")
# The files ask for 512 x 512 threads, which CUDA forbids, and lack the project's two macros for shuffles.
_MEGATRON = ["--block", "32,4", "-DWARP_SHFL=__shfl", "-DWARP_SHFL_XOR=__shfl_xor"]
# What the paper's copies lose of their originals: a function's body, and an array that became a pointer with no value.
_REPAIRS = {
    "double getValue(int arg);": "double getValue(int arg) { return arg; }",
    "__shared__ U* buf;": "extern __shared__ U buf[];",
}


class Correction(NamedTuple):
    """What takes a race of Table 2 away."""

    options: tuple[str, ...] = ()
    edit: tuple[str, str] | None = None  # text of the file or its headers, and what replaces it

    def __str__(self) -> str:
        replaced = ["`{1}` for `{0}`".format(*self.edit)] if self.edit else []
        return ", ".join([*replaced, *(f"`{option}`" for option in self.options if option != "--assume")])


def _given(*expressions: str) -> Correction:
    return Correction(tuple(assuming(*expressions)))


_LOCK_STEP = Correction(("--warp-sync",))
_ONE_VECTOR = Correction(edit=("vectorN == (1 << 16)", "vectorN <= gridDim.x"))
_NARROW = Correction(edit=("DX == 1024", "DX == 2"))
_PARENTHESES = Correction(edit=("% divisor", "% (divisor)"))
TABLE_2: dict[str, list[Correction]] = {
    "laplace3d_kernel": [_given("pitch >= NX", "pitch < 8388608")],
    "md5": [],
    "md5_overlap": [],
    "reduceMultiPass": [_LOCK_STEP],
    "scalarProd": [_ONE_VECTOR, _LOCK_STEP],
    "scalarProdIntraGroup": [_ONE_VECTOR, _LOCK_STEP],
    "sha1": [],
    "sha1_overlap": [],
    "spPostprocess2D_kernel": [_NARROW, _PARENTHESES],
    "spPreprocess2D_kernel": [_NARROW, _PARENTHESES],
}


def _cav14(checkout: Path) -> dict[str, Path]:
    folder = checkout / MARKER
    paths = {name: folder / "cav14-no-inv" / name for name in (folder / "cav14.txt").read_text().splitlines()}
    return {name.removesuffix(".cu"): path for name, path in paths.items() if path.is_file()}


def table_2(checkout: Path, runner: Runner) -> None:
    paths = {path.stem: path for path in _cav14(checkout).values()}
    rows = []
    for name, corrections in TABLE_2.items():
        path = paths[name]
        rows.append((name, "as published", described(runner.run(name, path, AS_IN_THE_PAPER))))
        for number, correction in enumerate(corrections, 1):
            title, corrected = f"{name}, correction {number}", path
            if correction.edit:
                files = (path, *path.parent.glob("*.h"))
                texts = {file.name: file.read_text("latin-1").replace(*correction.edit) for file in files}
                corrected = runner.edited(title, path.parent, texts) / path.name
            result = runner.run(title, corrected, [*AS_IN_THE_PAPER, *correction.options])
            rows.append(("", str(correction), described(result)))
    print_table(["Kernel", "Preconditions", "Verdict"], rows)


def _check_version(runner: Runner, title: str, path: Path, text: str, more: list[str]) -> str:
    for lost, original in _REPAIRS.items():
        text = text.replace(lost, original)
    if path.name.startswith("cu"):
        more = [*more, *_MEGATRON, "--kernel", f"{path.stem}<float, float, float>"]
    copy = runner.edited(title, path.parent, {path.name: text}) / path.name
    return described(runner.run(title, copy, [*AS_IN_THE_PAPER, *more]))


def table_3(checkout: Path, runner: Runner) -> None:
    folder = checkout / MARKER
    cases = [(name.removesuffix(".cu"), []) for name in (folder / "commits.txt").read_text().split()]
    rows = []
    for name, facts in [*cases, ("sortBuckets", ["sorted(bucketOffset)"])]:
        title = " given ".join([name, *facts])
        before, after = (folder / version / f"{name}.cu" for version in ("pre-commit", "post-commit"))
        racy = before.read_text("latin-1")
        fixed = after.read_text("latin-1") if after.exists() else _COMMENTED_BARRIER.sub("", racy)
        versions = ((f"{title}, before", racy), (f"{title}, after", fixed))
        rows.append((title, *(_check_version(runner, case, before, text, assuming(*facts)) for case, text in versions)))
    print_table(["Kernel", "Before the fix", "After it"], rows)


def _all_files(checkout: Path, runner: Runner, options: list[str], command: str = "check") -> list[Result]:
    files = _cav14(checkout).items()
    return present(runner.run(name, path, [*options, *_INSTANCES.get(name, ())], command) for name, path in files)


def _compile_seconds() -> float:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    seconds = []
    for _ in range(5):
        before = spent()
        subprocess.run(["nvcc", "-ptx", "-arch=sm_80", _SMALL_KERNEL, "-o", os.devnull], check=True)
        seconds.append(spent() - before)
    return median(seconds)


def _summarise(results: list[Result], runner: Runner) -> None:
    compiling = runner.figure("nvcc", _compile_seconds) if shutil.which("nvcc") else None
    findings = [finding for result in results for finding in result.findings]
    seconds, megabytes = [each.cpu_seconds for each in results], [each.megabytes for each in results]
    rows = [
        ("Files", len(results)),
        ("Settled: `race-free`, or a replayed finding", sum(result.settled for result in results)),
        ("Verdicts", tally(results)),
        ("True alarms", sum(finding["confirmed"] for finding in findings)),
        ("Potential alarms", sum(not finding["confirmed"] for finding in findings)),
        ("Peak memory, MB", f"mean {mean(megabytes):.0f}, most {max(megabytes):.0f}"),
        ("CPU seconds a file", f"mean {mean(seconds):.2f}, median {median(seconds):.2f}, most {max(seconds):.1f}"),
    ]
    if compiling:
        ratios = (f"{summary(seconds) / compiling:.2f}" for summary in (mean, median, max))
        rows += [
            (f"Times `nvcc -ptx` ({compiling:.2f} s)", "mean {}, median {}, most {}".format(*ratios)),
            ("Files over 30 times `nvcc -ptx`", sum(each > 30 * compiling for each in seconds)),
        ]
    print_table(["Measure", "raceproof"], rows)
    print_table(
        ["Not proved", "Verdict", "CPU seconds"],
        [(each.name, described(each), f"{each.cpu_seconds:.1f}") for each in results if not each.proved],
    )
    write_plot(runner.folder / "settled.svg", [each.cpu_seconds for each in results if each.settled], compiling)


def within_blocks(checkout: Path, runner: Runner) -> None:
    if results := _all_files(checkout, runner, AS_IN_THE_PAPER):
        _summarise(results, runner)


def across_the_grid(checkout: Path, runner: Runner) -> None:
    if results := _all_files(checkout, runner, ["--gpuverify", "--no-warp-sync", "--checks", "races"]):
        _summarise(results, runner)


def with_memory(checkout: Path, runner: Runner) -> None:
    if results := _all_files(checkout, runner, _WITHIN_BLOCKS):
        _summarise(results, runner)
        verdicts = Counter(kernel["memory"]["verdict"] for result in results for kernel in result.kernels)
        print_table(["Verdict on memory", "Kernels"], verdicts.most_common())


def _only_counters(_evaluator: object, _region: object, trial: Trial) -> None:
    """Stands in for the choice to unroll a loop: it declines, and forgets all forms but those of the loop's test."""
    tested = trial.exits[0].guard.variables if trial.exits else ()
    everything = {each.current: each for each in trial.carried}
    for each in trial.carried:
        if each.current not in tested and each.following is not each.current:
            each.grows, each.form = False, recurrences._approximated(each, everything, trial.counter)


def table_4(checkout: Path, runner: Runner) -> None:
    """The second row shows how much of the difference comes from loop variables that FaialAA does not follow."""
    published = {"CIDI": "74.8%", "CIDD": "8.0%", "CDDI": "9.3%", "CDDD": "8.0%"}

    def row(title: str, results: list[Result]) -> tuple[object, ...]:
        classes = Counter(kernel["class"] for result in results for kernel in result.kernels if kernel["class"])
        return title, *(f"{classes[name] / max(classes.total(), 1):.1%}" for name in published), classes.total()

    rows = [row("raceproof", _all_files(checkout, runner, ["--gpuverify"], "classify"))]
    with patch.object(evaluation._Evaluator, "_rounds_to_unroll", _only_counters):
        weakened = replace(runner, folder=runner.folder / "only-counters")
        rows.append(row("Following only loop counters", _all_files(checkout, weakened, ["--gpuverify"], "classify")))
    print_table(["", *published, "Kernels"], [*rows, ("FaialAA", *published.values(), 226)])
