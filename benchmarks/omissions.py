"""Takes each wait, fence, commit and arrival in turn out of every kernel that is proved, and checks what is left.

python benchmarks/omissions.py FILE... [--arch sm_90a] [-I DIR]... [--kernel NAME]... [--timeout SECONDS]

Each mutant must give a confirmed finding, or be proved again and pass the audit, which shows that the step is harmless
to leave out. Any other outcome is listed, and makes the exit code 1. A file may give its launch in an `args:` comment,
as the labelled cases do.
"""

import argparse
import re
import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from differential.omissions import omissions
from raceproof.checker.verdict import check_kernel
from raceproof.frontend import CompileOptions
from raceproof.ir.launch import Launch
from raceproof.project import PlannedCheck, Request, discover, plan, prepare

OUTCOMES = {"race": "finding", "divergence": "finding", "race-free": "harmless"}


def checks(path: Path, arguments: argparse.Namespace) -> Iterator[PlannedCheck]:
    words = shlex.split(" ".join(re.findall(r"^// args:(.*)", path.read_text(), re.MULTILINE)))
    stated = dict(zip(words[::2], words[1::2], strict=True))
    sizes = {name: (int(stated[f"--{name}"]), 1, 1) for name in ("block", "grid") if f"--{name}" in stated}
    options = CompileOptions(arch=stated.get("--arch", arguments.arch), include_dirs=tuple(arguments.I))
    request = Request(options, tuple(arguments.kernel), Launch(**sizes), arch_given=True)
    for unit in discover([path], request):
        prepared = prepare(unit, request)
        for selected in prepared.kernels:
            for check in plan(prepared, selected, request).checks[:1]:
                yield check._replace(rules=check.rules._replace(checks=("races",), timeout=arguments.timeout))


def outcomes(check: PlannedCheck) -> Iterator[tuple[str, str]]:
    for mutant in omissions(check.kernel):
        kernel = mutant.applied_to(check.kernel)
        result = check_kernel(kernel, check.launch, check.rules)
        if result.verdict == "race-free":
            result = check_kernel(kernel, check.launch, check.rules._replace(audit=True))
        outcome = OUTCOMES.get(result.verdict, result.verdict)
        if any("a bug in raceproof" in text for text in (*result.notes, result.reason or "")):
            outcome = "wrongly proved"
        if outcome != "finding":
            print(f"  {outcome}: without the {mutant.kind} at {mutant.original.location}", result.reason or "")
        yield mutant.kind, outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--arch", default="sm_90a")
    parser.add_argument("-I", action="append", default=[], metavar="DIR")
    parser.add_argument("--kernel", action="append", default=[])
    parser.add_argument("--timeout", type=float, default=60)
    arguments, totals = parser.parse_args(), Counter()
    for check in (check for path in arguments.files for check in checks(path, arguments)):
        started = time.process_time()
        verdict = check_kernel(check.kernel, check.launch, check.rules).verdict
        print(f"{check.kernel.name[:80]}: {verdict}, {time.process_time() - started:.1f} CPU seconds", flush=True)
        totals.update(outcomes(check) if verdict == "race-free" else ())
    for (kind, outcome), count in sorted(totals.items()):
        print(f"{kind}: {count} {outcome}")
    return int(any(outcome not in OUTCOMES.values() for _, outcome in totals))


if __name__ == "__main__":
    sys.exit(main())
