"""Measures how much of a real project gets an answer when it is checked as it is.

python benchmarks/projects.py CHECKOUT... [-I DIR]... [--measure reach|verdicts|classes] [--timeout SECONDS]
    [--checks races|memory] [--checks-per-function N] [--every N] [--list FILE] [--save FOLDER]

It counts `__global__` functions in the source, not instances or launches.

- reach: a function reaches analysis if an instance of it compiles and is loaded for the engines
- verdicts: it is settled if a check confirms a race or divergence, or all its checks are race-free or conditional
  (for memory: if a check confirms a fault, or all its checks are safe, or conditional on something but `in_bounds`)
- classes: the totals of `raceproof classify`, with a function in the most dependent class of its checks
"""

import argparse
import json
import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tables.audit import print_audit

from raceproof.core.errors import InputError, UndecidedError
from raceproof.core.expression import show
from raceproof.core.source import Location
from raceproof.frontend import CompileOptions
from raceproof.pipeline.workers import Failure, preload, run_isolated
from raceproof.project import PlannedCheck, Request, Unit, discover, plan, prepare
from raceproof.project.definitions import kernel_definitions
from raceproof.project.text.files import Files

MEMORY_BYTES = 4 << 30
FILE_SECONDS = 1800
CLASSES = ("CIDI", "CIDD", "CDDI", "CDDD")

Row = dict[str, Any]


def place(location: Location) -> str:
    return f"{os.path.realpath(location.file)}:{location.line}"


def spread(items: list[Any], count: int | None) -> list[Any]:
    """At most so many, evenly spaced, with the middle one if only one."""
    if not count or len(items) <= count:
        return items
    return [items[(2 * number + 1) * len(items) // (2 * count)] for number in range(count)]


def answer(check: PlannedCheck, measure: str) -> Row:
    if measure == "classes":
        from raceproof.static import classify

        return {"class": classify(check.kernel, check.launch)}
    from raceproof.checker.verdict import check_kernel

    result = check_kernel(check.kernel, check.launch, check.rules)
    findings = [
        {
            "element": finding.element or finding.array,
            "accesses": [f"{each.mode} {each.location} {each.thread} {each.block}" for each in finding.accesses],
            "values": dict(list(finding.values.items())[:16]),
            "sizes": finding.witness and (finding.witness.grid, finding.witness.block),
            "approximated": finding.approximated,
        }
        for finding in result.findings[:3]
    ]
    memory = result.memory and {
        "verdict": result.memory.verdict,
        "reason": result.memory.reason,
        "conditions": result.memory.conditions,
        "findings": [
            f"{each.accesses[0].location}: {each.explanations[0]}; {dict(list(each.values.items())[:16])}"
            for each in result.memory.findings[:3]
        ],
    }
    return {
        # A launch that only may put its pointers in one buffer has a twin that gives their lengths.
        "memory": None if check.launch.doubt and check.kernel.displaced else memory,
        "verdict": result.verdict,
        "reason": result.reason,
        "notes": result.notes,
        "conditions": result.conditions,
        "findings": findings,
        "seconds": round(result.seconds, 2),
    }


def examine(unit: Unit, request: Request, options: argparse.Namespace, sampled: set[str]) -> list[Row]:
    prepared = prepare(unit, request)
    rows = [{"place": place(each.location), "name": each.name, "reason": each.reason} for each in prepared.unchecked]
    instances = defaultdict(list)
    for selected in prepared.kernels:
        if place(selected.location) not in sampled:
            instances[place(selected.location)].append(selected)
    for where, all_selected in instances.items():
        checks: list[PlannedCheck] = []
        for selected in spread(all_selected, 1 if options.measure == "reach" else options.checks_per_function):
            try:
                checks += plan(prepared, selected, request).checks
            except (InputError, UndecidedError) as problem:
                rows.append({"place": where, "name": selected.name, "reason": str(problem)})
        for check in spread(checks, options.checks_per_function):
            row = {"place": where, "name": check.kernel.name, "reached": True, "launch": check.launch.origin}
            row["given"] = [check.launch.grid, check.launch.block, *map(show, check.launch.assumptions)]
            if options.measure != "reach":
                found = run_isolated(partial(answer, check, options.measure), 2.4 * options.timeout + 5, MEMORY_BYTES)
                row |= {"verdict": "unknown", "reason": found.message} if isinstance(found, Failure) else found
            rows.append(row)
    return rows


def units_of(checkout: Path, request: Request, options: argparse.Namespace) -> list[Unit]:
    if not options.list:
        return discover([checkout], request)[:: options.every]
    names = [Path(line) for line in options.list.read_text().splitlines() if (checkout / line).is_file()]
    # Each file may use the headers of its own repository only.
    return [
        replace(unit, root=checkout.joinpath(*name.parts[:2]), named=False)
        for name in names[:: options.every]
        for unit in discover([checkout / name], request)
    ]


def survey(checkout: Path, options: argparse.Namespace) -> list[Row]:
    request = Request(
        CompileOptions(include_dirs=tuple(options.include_dirs)),
        rules={"timeout": options.timeout, "audit": options.audit, "checks": tuple(options.checks.split(","))},
        no_launches=options.measure != "verdicts",
        examples=options.measure == "classes",
    )
    saved = options.save and options.save / f"{checkout.name}-{options.measure}-{options.checks}.json"
    done = json.loads(saved.read_text()) if saved and saved.exists() else {}
    units = units_of(checkout, request, options)
    for unit in units:
        name = os.fspath(unit.source.path)
        if name in done:
            continue
        earlier = (row for rows in done.values() for row in rows) if options.checks_per_function else ()
        sampled = {row["place"] for row in earlier if row.get("launch")}
        rows = run_isolated(partial(examine, unit, request, options, sampled), FILE_SECONDS, MEMORY_BYTES)
        if isinstance(rows, Failure):
            definitions = [] if unit.problem else own_definitions(unit)
            rows = [{"place": place(each.location), "name": each.name, "reason": rows.message} for each in definitions]
        done[name] = rows
        if saved:
            saved.write_text(json.dumps(done, indent=1))
    # An earlier run may have saved files that are not in this sample.
    return [row for name in dict.fromkeys(os.fspath(unit.source.path) for unit in units) for row in done[name]]


def own_definitions(unit: Unit) -> list[Any]:
    files = Files(unit.source)
    files.original(files.path)
    return list(kernel_definitions(files))


def cause(row: Row) -> str:
    """The reason, without what is particular to one kernel."""
    if row.get("verdict") == "possible-race":
        return "possible-race"
    reason = re.sub(
        r" \(\S+:\d+.*?\)|\S+:\d+(:\d+)?:? ?|not checked: |;.*", "", (row.get("reason") or "").partition("\n")[0]
    )
    return re.sub(r"(?<=depends on )\w+(?=,)|'[^']*'", "X", reason)[:100]


def report(name: str, rows: list[Row], measure: str) -> None:
    functions = defaultdict(list)
    for row in rows:
        functions[row["place"]].append(row)
    outcomes: Counter[str] = Counter()
    causes: Counter[str] = Counter()
    reached = 0
    for own in functions.values():
        checks = [row for row in own if row.get("reached")]
        # As in a report, a file that only includes a kernel says nothing if another launches it.
        checks = [row for row in checks if row["launch"]] or checks if ".cu:" not in own[0]["place"] else checks
        reached += bool(checks)
        verdicts = {row.get("verdict") for row in checks}
        classes = [row["class"] for row in checks if "class" in row]
        if classes:
            outcomes["".join(map(min, zip(*classes, strict=True)))] += 1
        elif verdicts & {"race", "divergence"}:
            outcomes["confirmed"] += 1
        elif checks and verdicts <= {"race-free", "conditional"}:
            outcomes["conditional" if "conditional" in verdicts else "race-free"] += 1
        elif not checks or measure != "reach":
            open_rows = [row for row in checks if row.get("verdict") in ("unknown", "possible-race")]
            causes[cause((open_rows or own)[0])] += 1
    total, answered = max(len(functions), 1), sum(outcomes.values())
    print(f"{name}: {len(functions)} functions, {reached} reach analysis ({reached / total:.1%})")
    if measure == "verdicts":
        kinds = ", ".join(f"{count} {kind}" for kind, count in outcomes.most_common())
        print(f"  {answered} settled ({answered / total:.1%}): {kinds}")
    if measure == "classes":
        print(f"  {answered} classified: " + ", ".join(f"{c} {outcomes[c] / max(answered, 1):.1%}" for c in CLASSES))
    for text, count in causes.most_common(10):
        print(f"  {count:5} {text}")


def memory_outcome(results: list[Row]) -> str:
    verdicts = {each["verdict"] for each in results}
    if "fault" in verdicts:
        return "fault"
    if verdicts - {"safe", "conditional"}:
        return "possible-fault" if "possible-fault" in verdicts else "unknown"
    conditions = [condition for each in results for condition in each["conditions"]]
    return "in_bounds" if any("in_bounds(" in each for each in conditions) else "conditional" if conditions else "safe"


def report_memory(rows: list[Row]) -> None:
    functions = defaultdict(list)
    for row in rows:
        functions[row["place"]].append(row)
    outcomes: Counter[str] = Counter()
    causes: Counter[str] = Counter()
    faults = []
    for own in functions.values():
        checks = [row for row in own if row.get("reached")]
        checks = [row for row in checks if row["launch"]] or checks if ".cu:" not in own[0]["place"] else checks
        results = [row.get("memory", {"verdict": "unknown", "reason": row.get("reason")}) for row in checks]
        results = [each for each in results if each] or [{"verdict": "unknown", "reason": own[0].get("reason")}]
        outcomes[memory_outcome(results)] += 1
        causes.update(cause(each) for each in results[:1] if each["verdict"] == "unknown")
        faults += [each["findings"][0] for each in results if each["verdict"] == "fault"][:1]
    settled = sum(outcomes[each] for each in ("safe", "conditional", "fault"))
    kinds = ", ".join(f"{count} {kind}" for kind, count in outcomes.most_common())
    print(f"  memory: {settled} settled without in_bounds ({settled / max(len(functions), 1):.1%}); {kinds}")
    for text, count in causes.most_common(10):
        print(f"  {count:5} {text}")
    for fault in faults:
        print(f"  fault: {fault}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkouts", nargs="+", type=Path)
    parser.add_argument("-I", dest="include_dirs", action="append", default=[])
    parser.add_argument("--measure", choices=("reach", "verdicts", "classes"), default="verdicts")
    parser.add_argument("--checks", choices=("races", "memory", "races,memory"), default="races,memory")
    parser.add_argument("--timeout", type=float, default=30)
    parser.add_argument("--checks-per-function", type=int, help="sample each function's instances and launches")
    parser.add_argument("--every", type=int, default=1, help="sample one file in so many")
    parser.add_argument("--list", type=Path, help="check only these files, each given as OWNER/REPOSITORY/PATH")
    parser.add_argument("--save", type=Path, help="keep each check's result here, and resume from it")
    parser.add_argument("--audit", action="store_true")
    options = parser.parse_args()
    preload(["raceproof.checker.verdict", "raceproof.frontend.llvm.reader", "raceproof.host.reader"])
    for checkout in options.checkouts:
        rows = survey(checkout, options)
        report(checkout.name, rows, options.measure)
        if options.measure == "verdicts":
            print(f"  {sum(row.get('seconds', 0) for row in rows):.0f} s in checks of {options.checks}")
        if options.measure == "verdicts" and "memory" in options.checks:
            report_memory(rows)
        if options.audit:
            print_audit(rows)


if __name__ == "__main__":
    main()
