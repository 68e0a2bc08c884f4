"""Indigo's graph kernels, at the launch that HiRace used. No graph is given; a file's name is its label."""

import re
from hashlib import sha256
from pathlib import Path

from tables.runner import Result, Runner, assuming, described, present, print_table, tally

MARKER = "indigo/indigo_sources"
# A graph in compressed rows, and the two counters that the host code clears.
GUARANTEES = ("nindex[0] == 0", "sorted(nindex)", "range(nlist, 0, numv)", "data1[0] == 0", "data2[0] == 0")
RACY = re.compile("atomicBug|guardBug|syncBug|raceBug")


def table(checkout: Path, runner: Runner) -> None:
    options = ["-I", str(checkout / "indigo/indigo_include"), "--no-launches", "--block", "256", "--grid", "1024"]
    options += assuming(*GUARANTEES)
    racy: list[Result] = []
    clean: list[Result] = []
    # In an order that mixes the families, so that a run that is cut short is a fair sample.
    for path in sorted((checkout / MARKER).rglob("*.cu"), key=lambda path: sha256(path.name.encode()).digest()):
        if RACY.search(path.stem) or "boundsBug" not in path.stem:
            (racy if RACY.search(path.stem) else clean).extend(present([runner.run(path.stem, path, options)]))
    print_table(
        ["Label", "Kernels", "Replayed", "Verdicts"],
        [
            (label, len(group), sum(result.replayed for result in group), tally(group))
            for label, group in (("race", racy), ("clean", clean))
        ],
    )
    differing = [result for result in racy if not result.replayed] + [result for result in clean if not result.proved]
    print_table(["Differs from its label", "Verdict"], sorted((each.name, described(each)) for each in differing))
