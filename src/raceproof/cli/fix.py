"""`raceproof fix`: the fewest barriers that make a kernel provably race-free."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from raceproof.cli.options import execution_options, target_options
from raceproof.cli.output import emit, emit_bytes, is_terminal, warn
from raceproof.cli.remarks import finish, tell
from raceproof.core.files import extend_in_place
from raceproof.core.progress import COMPILE_SECONDS
from raceproof.pipeline import ExecutionOptions, Subject, run_task
from raceproof.pipeline.cells import in_cells, report_in_cells
from raceproof.pipeline.workers import Failure, run_isolated
from raceproof.project import Request, Unit
from raceproof.repair.checking import check, worst
from raceproof.repair.embedding import HostFile
from raceproof.repair.fixing import Fix, OriginalTexts, fix_kernel
from raceproof.repair.patching import Insertion, line_of, patch, unified_diff
from raceproof.report import phrases, suppressions
from raceproof.report.exit_codes import BAD_INPUT
from raceproof.report.sources import Sources, printable
from raceproof.report.text import render_messages
from raceproof.results import FileError, KernelResult, Report

_BY_HAND = "add the barriers by hand: the string is not spelled out in one place, or other kernels are made from it too"


def _checked(subject: Subject) -> tuple[Unit, KernelResult]:
    return subject.unit, check(subject.kernel, subject.launch, subject.rules, with_memory=True)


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
    repairs = _Repairs(distinct, survey.report.files)
    as_they_are = report_in_cells(Report(tuple(map(worst, by_kernel.values()))))
    as_they_are = suppressions.apply(as_they_are, Sources(), complete=False)
    outcomes = [
        repairs.mend(name, distinct[number], result, request, execution)
        for (number, name), result in zip(by_kernel, as_they_are.kernels, strict=True)
    ]
    unwritten, problems = repairs.apply(write)
    results = [after if write and not files & unwritten else before for before, after, files in outcomes]
    warn(render_messages(problems, "error"))
    code = finish(survey, results)
    return BAD_INPUT if problems else code


class _Outcome(NamedTuple):
    before: KernelResult
    after: KernelResult
    files: frozenset[str] = frozenset()  # that must be written for `after` to hold


class _Repairs:
    """The barriers that have been chosen so far, for all kernels."""

    def __init__(self, units: list[Unit], files: Iterable[str]) -> None:
        self.units = units
        self.on_disk = {file: Path(file).read_bytes() for file in filter(os.path.isfile, files)}
        self.in_files: list[Insertion] = []
        # For a Python file or a notebook, by each CUDA text that was taken out of it.
        self.in_strings: dict[str, dict[bytes, list[Insertion]]] = defaultdict(dict)

    def mend(
        self, name: str, unit: Unit, result: KernelResult, request: Request, execution: ExecutionOptions
    ) -> _Outcome:
        if result.verdict not in ("race", "possible-race", "divergence", "conditional"):
            tell(result, [result.reason or "no race to fix"])
            return _Outcome(result, result)
        path, text = os.fspath(unit.source.path), unit.source.text
        earlier = [*self.in_files, *(self.in_strings[path].get(text, ()) if text else ())]
        others = [each for each in self.units if each.source.path != unit.source.path or each.source.text == text]
        work = partial(fix_kernel, name, unit, others, request, earlier)
        found: Fix | Failure = run_isolated(work, COMPILE_SECONDS, execution.memory_bytes)
        found = Fix(advice=(found.message,)) if isinstance(found, Failure) else found
        tell(result, in_cells(tuple(_describe_fix(result, found, OriginalTexts([unit]))), path))
        for each in found.insertions:
            is_in_string = text and each.place.file == path
            (self.in_strings[path].setdefault(text or b"", []) if is_in_string else self.in_files).append(each)
        return _Outcome(
            result, _after(result, found), frozenset(each.place.file for each in found.insertions or earlier)
        )

    def apply(self, write: bool) -> tuple[set[str], list[FileError]]:
        """Prints the diffs, and may write. Gives the files that stay as they were, and the errors in writing."""
        texts = OriginalTexts([])
        texts.update(self.on_disk)
        contents, unwritten, problems = patch(texts, self.in_files), set(), []
        for file, insertions in self.in_strings.items():
            if insertions and (content := HostFile(file, texts[file]).patched(insertions)):
                contents[file] = content
            elif insertions:
                unwritten.add(file)
                warn(render_messages([FileError(file, _BY_HAND)], "note"))
        for file, content in contents.items():
            _show_diff(unified_diff(file, texts[file], content))
            if write and (problem := _write(file, texts[file], content)):
                unwritten.add(file)
                problems.append(FileError(file, problem))
        return unwritten, problems


def _after(before: KernelResult, found: Fix) -> KernelResult:
    """A verdict that the fix leaves as it was keeps its findings, with the comments that accept them."""
    after = found.result or before
    is_new = after.memory and not (before.memory and before.memory.verdict == after.memory.verdict)
    memory = after.memory if is_new else before.memory
    return replace(before if after.verdict == before.verdict else after, memory=memory)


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


def _write(file: str, before: bytes, after: bytes) -> str | None:
    """Gives what went wrong, if anything did."""
    try:
        if Path(file).read_bytes() != before:
            return f"{file} changed while it was being checked, so it was not written"
        extend_in_place(file, after)
    except OSError as problem:
        return f"cannot write {file}: {problem.strerror}"
    warn(printable(f"wrote {file}") + "\n")
    return None
