"""Compiles each labelled CUDA case with nvcc, and compares the verdict on that PTX with the case's label.

python benchmarks/ptx_cases.py [FOLDER...] [--only PATTERN] [--again] [--audit]

This tests the two front ends against each other. Left out are the cases whose label rests on host code, comments or
GPUVerify's conventions, none of which PTX has. A racy case may be race-free as PTX, since nvcc removes and merges
accesses: read each such row.
"""

import argparse
import re
import shlex
import subprocess
from collections import Counter
from pathlib import Path

from tables.runner import Result, Runner, described, print_table

from raceproof.core.errors import InputError, UndecidedError
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.frontend.ptx.module import PtxModule

CASES = Path(__file__).parents[1] / "tests" / "cases"
_NOT_IN_PTX = re.compile(r"<<<|cudaLaunch|cudaGraph|raceproof[:-]|__requires|--gpuverify|--kernel|\.npy|-D|-I")


def header(text: str, key: str) -> str:
    return " ".join(re.findall(rf"^// {key}:(.*)$", text, re.MULTILINE))


def ptx_names(case: Path, ptx: Path, arch: str) -> dict[str, str]:
    """PTX has lost the arguments' names, which options use."""
    source, compiled = compile_source(Source(case), CompileOptions(arch=arch)), PtxModule(ptx.read_bytes(), str(ptx))
    names = {}
    for entry in source.kernels:
        twin = next(each for each in compiled.kernels if each.symbol == entry.symbol)
        places = {(each.position, each.offset): each.name for each in compiled.load(twin).parameters}
        names |= {each.name: places.get((each.position, each.offset), "") for each in source.load(entry).parameters}
    return names


def checked(case: Path, runner: Runner) -> Result | None:
    name, text = f"{case.parent.name}/{case.stem}", case.read_text()
    if _NOT_IN_PTX.search(text) or not header(text, "expect"):
        return None
    options = shlex.split(header(text, "args"))
    arch = options[options.index("--arch") + 1] if "--arch" in options else "sm_80"
    ptx = runner.folder / f"{case.stem}.ptx"
    command = ["nvcc", "-ptx", "-lineinfo", "-std=c++17", f"-arch={arch}", str(case.resolve()), "-o", str(ptx)]
    if not ptx.exists() and subprocess.run(command, capture_output=True).returncode:
        return None
    if "--arg" in options or "--assume" in options:
        try:
            names = ptx_names(case, ptx, arch)
        except (InputError, UndecidedError, StopIteration):
            return None
        word = r"(?<![-\w.])[A-Za-z_][\w.]*"
        options = [re.sub(word, lambda found: names.get(found[0]) or found[0], each) for each in options]
    return runner.run(name, ptx, [*options, "--checks", "races"])


def outcome(expected: list[str], verdict: str) -> str:
    if verdict in expected:
        return "as labelled"
    if verdict == "race-free":
        return "proved, though its source is not"
    return "another finding" if verdict in ("race", "divergence") else "not settled"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, default=[CASES])
    parser.add_argument("--results", type=Path, default=Path("benchmark-results/ptx"))
    parser.add_argument("--only", type=re.compile)
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--audit", action="store_true")
    given = parser.parse_args()
    runner = Runner(given.results, 30, given.only, given.again, given.audit)
    rows = [
        (outcome(header(case.read_text(), "expect").split(), result.verdict), result.name, described(result))
        for folder in given.folders
        for case in sorted(folder.rglob("*.cu"))
        if (result := checked(case, runner))
    ]
    print_table(["Verdict on the PTX", "Cases"], Counter(row[0] for row in rows).most_common())
    print_table(["Difference", "Case", "Verdict"], sorted(row for row in rows if row[0] != "as labelled"))


if __name__ == "__main__":
    main()
