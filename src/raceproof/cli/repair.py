"""`raceproof fix` and `raceproof barriers`: proved changes to a kernel's barriers."""

import os
import sys
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from raceproof.cli.options import execution_options, target_options
from raceproof.cli.output import ClosedPipeError, emit, is_terminal, painter, warn
from raceproof.errors import InputError
from raceproof.files import write_atomically
from raceproof.pipeline import Execution, Subject, Survey, run_task
from raceproof.pipeline.workers import Failure, run_isolated
from raceproof.project import Request, Unit
from raceproof.repair.barriers import Judgement, Review, review
from raceproof.repair.checking import PROVED, check, worst
from raceproof.repair.fixing import COMPILE_SECONDS, Fix, Texts, fix_kernel
from raceproof.repair.patching import Insertion, line_of, patch, unified_diff
from raceproof.report import gate, phrases
from raceproof.report.sources import Sources, printable
from raceproof.report.text import render_finding, render_messages
from raceproof.results import KernelResult
from raceproof.source import Location


def _checked(subject: Subject) -> tuple[Unit, KernelResult]:
    return subject.unit, check(subject.kernel, subject.launch, subject.rules)


@click.command()
@target_options
@click.option("--write", is_flag=True, help="Apply the fixes to the files.")
@execution_options
def fix(paths: tuple[str, ...], request: Request, write: bool, execution: Execution) -> int:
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
    texts = Texts(distinct)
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
            _tell(result, _describe_fix(result, found, texts))
            if any(each.place.file == os.fspath(unit.source.path) and unit.source.text for each in found.insertions):
                warn("  = this kernel is in a string, so add the barriers by hand\n")
            else:
                chosen += found.insertions
                result = found.result if write and found.result else result
        else:
            _tell(result, [result.reason or "nothing to fix"])
        results.append(result)
    for file, content in patch(texts, chosen).items():
        _show_diff(unified_diff(file, texts[file], content))
        if write:
            _write(file, texts[file], content)
    return _finish(survey, results)


def _tell(result: KernelResult, remarks: list[str]) -> None:
    lines = [f"{result.location}: {result.name}: {result.verdict}", *(f"  = {remark}" for remark in remarks)]
    warn("".join(f"{printable(line)}\n" for line in lines))


def _describe_fix(before: KernelResult, found: Fix, texts: Texts) -> list[str]:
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
        return
    try:
        click.echo(diff, nl=False)
    except BrokenPipeError as problem:
        raise ClosedPipeError from problem
    except OSError as problem:
        raise InputError(f"cannot write the diff: {problem.strerror}") from problem


def _write(file: str, before: bytes, after: bytes) -> None:
    try:
        if Path(file).read_bytes() != before:
            raise InputError(f"{file} changed while it was being checked, so it was not written")
        write_atomically(file, after)
    except OSError as problem:
        raise InputError(f"cannot write {file}: {problem.strerror}") from problem
    warn(printable(f"wrote {file}") + "\n")


def _finish(survey: Survey[Any], results: list[KernelResult]) -> int:
    for kernel in survey.unanswered:
        _tell(kernel, [kernel.reason or ""])
    warn(render_messages(survey.report.notes, "note") + render_messages(survey.report.errors, "error"))
    return gate.exit_code(replace(survey.report, kernels=(*results, *survey.unanswered)))


def _reviewed(subject: Subject) -> Review:
    source = subject.unit.source
    sources = Sources({os.fspath(source.path): source.text} if source.text else None)

    def text_from(place: Location) -> str:
        return sources.line(place.file, place.line)[sources.index(place) :]

    return review(subject.kernel, subject.launch, subject.rules, text_from)


@click.command()
@target_options
@execution_options
def barriers(paths: tuple[str, ...], request: Request, execution: Execution) -> int:
    """Tell for each barrier whether it is needed, with the race that it prevents, or proved removable.

    A barrier is removable only if that is so for every kernel and launch that is checked.
    """
    survey = run_task(paths, request, _reviewed, execution)
    sources, paint = Sources(survey.report.sources), painter()
    reviews = [each for _, each in survey.values]
    judged: dict[Location, list[tuple[str, Judgement]]] = defaultdict(list)
    for each in reviews:
        for judgement in each.barriers:
            judged[judgement.location].append((each.result.name, judgement))
    sections, removable, undecided = [], set(), False
    for place, judgements in sorted(judged.items()):
        name, judgement = min(judgements, key=lambda pair: ("needed", "undecided", "removable").index(pair[1].status))
        if judgement.finding:
            title = printable(f"{place}: needed in {name}; without it:")
            sections.append(f"{title}\n{render_finding(judgement.finding, sources, paint)}")
        elif judgement.status == "undecided":
            undecided = True
            sections.append(printable(f"{place}: undecided in {name}: {judgement.reason}") + "\n")
        else:
            removable.add(place)
            names = ", ".join(dict.fromkeys(name for name, _ in judgements))
            sections.append(printable(f"{place}: removable: the proof of {names} holds without it") + "\n")
    for group in dict.fromkeys(group for each in reviews for group in each.exclusive if removable.issuperset(group)):
        places = f"{', '.join(map(str, group[:-1]))} and {group[-1]}"
        together = "both" if len(group) == 2 else "all"
        sections.append(printable(f"warning: the barriers at {places} can each go, but not {together}") + "\n")
    if not judged and any(each.result.verdict in PROVED for each in reviews):
        sections.append("no barrier to judge\n")
    emit("\n".join(sections))
    unproved = [each.result for each in reviews if each.result.verdict not in PROVED]
    for result in unproved:
        _tell(result, ["no barrier of it can be proved removable until the kernel itself is proved"])
    code = _finish(survey, unproved)
    return code or (gate.UNSETTLED if undecided else 0)
