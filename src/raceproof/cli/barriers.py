"""`raceproof barriers`: which of a kernel's barriers are needed."""

import os
from collections import defaultdict

import click

from raceproof.cli.options import execution_options, target_options
from raceproof.cli.output import emit, terminal_style
from raceproof.cli.remarks import finish, tell
from raceproof.core.source import Location
from raceproof.pipeline import ExecutionOptions, Subject, run_task
from raceproof.pipeline.cells import in_cells
from raceproof.project import Request
from raceproof.project.text.outline import Outline
from raceproof.repair.barriers import Judgement, Review, review
from raceproof.report import exit_codes
from raceproof.report.sources import Sources, printable
from raceproof.report.text import render_finding
from raceproof.results import PROVED


def _reviewed(subject: Subject) -> Review:
    source, sources = subject.unit.source, Sources()
    embedded = Outline(source.text.decode("latin-1")) if source.text else None

    def text_from(place: Location) -> str:
        if embedded and place.file == os.fspath(source.path):
            return embedded.text[embedded.offset(place.line, max(place.column, 1)) :].partition("\n")[0]
        return sources.line(place.file, place.line)[sources.index(place) :]

    return review(subject.kernel, subject.launch, subject.rules, text_from)


@click.command()
@target_options
@execution_options
def barriers(paths: tuple[str, ...], request: Request, execution: ExecutionOptions) -> int:
    """Tell for each barrier whether it is needed, with the race that it prevents, or proved removable.

    A barrier is removable only if that is so for every kernel and launch that is checked.
    """
    survey = run_task(paths, request, _reviewed, execution)
    sources, style = Sources(survey.report.sources), terminal_style()
    reviews: list[Review] = [in_cells(each, answer.location.file) for answer, each in survey.values]
    judged: dict[Location, list[tuple[str, Judgement]]] = defaultdict(list)
    unanswered = {in_cells(each.location, each.location.file) for each in survey.unanswered}
    for each in reviews:
        for judgement in each.barriers:
            if judgement.status == "removable" and each.result.location in unanswered:
                judgement = Judgement(judgement.location, "undecided", reason="another instance or launch is unknown")
            judged[judgement.location].append((each.result.name, judgement))
    sections, removable, undecided = [], set(), False
    for place, judgements in sorted(judged.items()):
        name, judgement = min(judgements, key=lambda pair: ("needed", "undecided", "removable").index(pair[1].status))
        if judgement.finding:
            title = printable(f"{place}: needed in {name}; without it:")
            sections.append(f"{title}\n{render_finding(judgement.finding, sources, style)}")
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
        tell(result, ["no barrier of it can be proved removable until the kernel itself is proved"])
    code = finish(survey, unproved)
    return code or (exit_codes.UNSETTLED if undecided else 0)
