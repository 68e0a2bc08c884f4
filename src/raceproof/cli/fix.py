"""`raceproof fix`: the fewest barriers that make a kernel provably race-free."""

import os
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import click

from raceproof.cli.options import execution_options, target_options
from raceproof.cli.output import emit, emit_bytes, is_terminal, warn
from raceproof.cli.remarks import finish, tell
from raceproof.core.errors import InputError
from raceproof.core.files import write_atomically
from raceproof.core.progress import COMPILE_SECONDS
from raceproof.pipeline import ExecutionOptions, Subject, run_task
from raceproof.pipeline.workers import Failure, run_isolated
from raceproof.project import Request, Unit
from raceproof.repair.checking import check, worst
from raceproof.repair.fixing import Fix, OriginalTexts, fix_kernel
from raceproof.repair.patching import Insertion, line_of, patch, unified_diff
from raceproof.report import phrases
from raceproof.report.sources import printable
from raceproof.results import KernelResult


def _checked(subject: Subject) -> tuple[Unit, KernelResult]:
    return subject.unit, check(subject.kernel, subject.launch, subject.rules)


@click.command()
@target_options
@click.option("--write", is_flag=True, help="Apply the fixes to the files.")
@execution_options
def fix(paths: tuple[str, ...], request: Request, write: bool, execution: ExecutionOptions) -> int:
    """Add the fewest barriers that remove each kernel's races, and prove the result.

    The diff goes to standard output, and all else to standard error. The exit code is that of `check` on the files as
    they are afterwards.
    """
    survey = run_task(paths, request, _checked, execution)
    distinct = list({repr(unit): unit for _, (unit, _) in survey.values}.values())
    numbers = {repr(unit): number for number, unit in enumerate(distinct)}
    by_kernel: dict[tuple[int, str], list[KernelResult]] = defaultdict(list)
    for answer, (unit, result) in survey.values:
        by_kernel[numbers[repr(unit)], answer.name].append(result)
    texts = OriginalTexts(distinct)
    for file in filter(os.path.isfile, survey.report.files):
        texts.setdefault(file, Path(file).read_bytes())
    chosen: list[Insertion] = []
    results = []
    for (number, name), each in by_kernel.items():
        result, unit = worst(each), distinct[number]
        if result.verdict in ("race", "possible-race", "divergence", "conditional"):
            work = partial(fix_kernel, name, unit, distinct, request, chosen)
            found: Fix | Failure = run_isolated(work, COMPILE_SECONDS, execution.memory_bytes)
            found = Fix(advice=(found.message,)) if isinstance(found, Failure) else found
            tell(result, _describe_fix(result, found, texts))
            if any(each.place.file == os.fspath(unit.source.path) and unit.source.text for each in found.insertions):
                warn("  = this kernel is in a string, so add the barriers by hand\n")
            else:
                chosen += found.insertions
                result = found.result if write and found.result else result
        else:
            tell(result, [result.reason or "nothing to fix"])
        results.append(result)
    for file, content in patch(texts, chosen).items():
        _show_diff(unified_diff(file, texts[file], content))
        if write:
            _write(file, texts[file], content)
    return finish(survey, results)


def _describe_fix(before: KernelResult, found: Fix, texts: OriginalTexts) -> list[str]:
    if found.result is None:
        return [f"no fix: {advice}" for advice in found.advice]
    proof = "race-free" + (f" if {' and '.join(found.result.conditions)}" if found.result.conditions else "")
    if not found.insertions and before.verdict == found.result.verdict:
        return [f"it is {proof}, and no barrier was found that makes this unnecessary"]
    if not found.insertions:
        return [f"the barriers above mend it too: it is then proved {proof}"]
    count = phrases.counted(len(found.insertions), "barrier")
    return [
        *(f"add {e.call}() after {e.place.file}:{line_of(texts[e.place.file], e.place)}" for e in found.insertions),
        f"proved {proof} with {count}" + (", and fewer do not suffice" if found.fewest else ""),
    ]


def _show_diff(diff: bytes) -> None:
    """A pipe gets the file's own bytes, so that the diff applies whatever the encoding."""
    if is_terminal(sys.stdout):
        lines = diff.decode(errors="replace").splitlines()
        emit("".join(f"{printable(line.expandtabs())}\n" for line in lines))
    else:
        emit_bytes(diff, what="the diff")


def _write(file: str, before: bytes, after: bytes) -> None:
    try:
        if Path(file).read_bytes() != before:
            raise InputError(f"{file} changed while it was being checked, so it was not written")
        write_atomically(file, after)
    except OSError as problem:
        raise InputError(f"cannot write {file}: {problem.strerror}") from problem
    warn(printable(f"wrote {file}") + "\n")
