"""Chooses the notes that a reader sees without asking: each says that something went unchecked, or needs a look."""

from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

from raceproof.report.phrases import counted, not_checked_note
from raceproof.report.spelling import short_name
from raceproof.results import FileError, Language, NotChecked, Notice, Report


def notes_to_show(report: Report, verbose: bool) -> list[FileError]:
    notes = [note for note in report.notes if verbose or isinstance(note, Notice)]
    passed_over = map(not_checked_note, report.not_checked) if verbose else _passed_over(report)
    return [*notes, *passed_over, *_behind_divergences(report)]


def _passed_over(report: Report) -> Iterator[FileError]:
    """The summary counts them all. Beside a folder's results, a note goes only to those that an extra would check."""
    alike: dict[tuple[str, str], list[NotChecked]] = defaultdict(list)
    for each in report.not_checked:
        if each.kind in get_args(Language) or not (report.of_folder and report.kernels):
            alike[each.kind, each.reason].append(each)
    for first, *others in alike.values():
        file, message = not_checked_note(first)
        yield FileError(file, f"{file} and {counted(len(others), 'more file')}: {message}" if others else message)


def _behind_divergences(report: Report) -> Iterator[FileError]:
    """A kernel's races are not reported while it diverges, so accepting the divergence leaves them unchecked."""
    hiding = {
        kernel.location: kernel
        for kernel in report.kernels
        if kernel.verdict == "divergence" and all(finding.accepted for finding in kernel.findings)
    }
    for first in list(hiding.values())[:1]:
        more = f" and {counted(len(hiding) - 1, 'more kernel')}" * (len(hiding) > 1)
        message = f"{first.location}: an accepted divergence hides any race in {short_name(first.name)}{more}"
        yield FileError(first.location.file, message)
