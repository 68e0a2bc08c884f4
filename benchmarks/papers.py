"""Runs the outside benchmarks and prints their tables in Markdown. docs/internals/benchmarks.md gives the method.

    python benchmarks/papers.py CHECKOUT... [--table NAME]... [--results FOLDER]

Each checkout is recognised by its contents, and a table whose checkout is not given is left out. Every result is saved
as it comes, so the same command resumes a run that was stopped, or prints the tables again at no cost.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tables import faial, gpuverify, indigo, memory_faults, samples, scaling, scor, volta
from tables.audit import print_audit
from tables.runner import Runner


class Table(NamedTuple):
    title: str
    marker: str | None  # a folder that only its checkout has; None if it needs no checkout
    print: Callable[..., None]


def figure_4(checkout: Path, runner: Runner) -> None:
    command = [sys.executable, str(Path(__file__).with_name("amplification.py")), str(checkout)]
    text = runner.figure("figure4", lambda: subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout)
    print(f"```\n{text}```\n" if text else "not run\n")


TABLES = {
    "gpuverify": Table("GPUVerify's CUDA tests", gpuverify.MARKER, gpuverify.table),
    "table3": Table("FaialAA's Table 3: six fixes", faial.MARKER, faial.table_3),
    "table2": Table("FaialAA's Table 2: ten racy kernels", faial.MARKER, faial.table_2),
    "cav14": Table("CAV'14 within blocks", faial.MARKER, faial.within_blocks),
    "cav14-grid": Table("CAV'14 across the grid", faial.MARKER, faial.across_the_grid),
    "cav14-memory": Table("CAV'14 within blocks, with both checks", faial.MARKER, faial.with_memory),
    "table4": Table("FaialAA's Table 4: approximation classes", faial.MARKER, faial.table_4),
    "indigo": Table("Indigo", indigo.MARKER, indigo.table),
    "indigo-bounds": Table("Indigo's bounds bugs", indigo.MARKER, memory_faults.indigo_table),
    "sanitizer": Table("Compute Sanitizer's samples", memory_faults.SANITIZER_MARKER, memory_faults.sanitizer_table),
    "scor": Table("ScoR", scor.MARKER, scor.table),
    "volta": Table("Volta's PTX", volta.MARKER, volta.table),
    "samples": Table("NVIDIA's samples", samples.MARKER, samples.as_they_are),
    "removals": Table("NVIDIA's samples without one barrier or wait", samples.MARKER, samples.with_removals),
    "figure4": Table("Test Amplification's Figure 4", "tests/cuda3.2/tests", figure_4),
    "scaling": Table("Scaling", None, scaling.table),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkouts", nargs="*", type=Path, metavar="CHECKOUT")
    parser.add_argument("--table", action="append", choices=TABLES, help="default: all that the checkouts allow")
    parser.add_argument("--results", type=Path, default=Path("benchmark-results"), metavar="FOLDER")
    parser.add_argument("--only", type=re.compile, metavar="REGEX", help="run only the cases with such a name")
    parser.add_argument("--again", action="store_true", help="run cases even if their results are saved")
    parser.add_argument("--timeout", type=float, default=60.0, help="seconds for each kernel (default: 60)")
    parser.add_argument("--audit", action="store_true", help="audit each proof, which spoils the timings")
    options = parser.parse_args()

    markers = {table.marker for table in TABLES.values() if table.marker}
    checkouts = {marker: path.resolve() for path in options.checkouts for marker in markers if (path / marker).is_dir()}
    for path in options.checkouts:
        if path.resolve() not in checkouts.values():
            parser.error(f"{path} is no benchmark's checkout: it has none of {', '.join(sorted(markers))}")
    available = [name for name, table in TABLES.items() if table.marker in (None, *checkouts)]
    for name in options.table or ():
        if name not in available:
            parser.error(f"--table {name} needs the checkout that has {TABLES[name].marker}")

    for name in options.table or available:
        table = TABLES[name]
        print(f"## {table.title}\n")
        runner = Runner(options.results.resolve() / name, options.timeout, options.only, options.again, options.audit)
        table.print(*([checkouts[table.marker]] if table.marker else []), runner)
        if options.audit:
            print_audit(kernel for each in runner.saved.values() for kernel in each.report.get("kernels", ()))


if __name__ == "__main__":
    main()
