"""Renders a report for a terminal, in the manner of a compiler's errors: a heading, the source lines, and remarks.

For named files each kernel has its heading. For a folder only what fails the run is shown, worst first, and a memory
finding that fails nothing takes one line. `Style.verbose` shows everything.
"""

from collections import Counter
from collections.abc import Iterable

from raceproof.report import phrases
from raceproof.report.concise import cause_lines
from raceproof.report.exit_codes import exit_code, fails
from raceproof.report.grouping import KernelGroup, grouped, urgency
from raceproof.report.issues import Issue
from raceproof.report.layout import Style
from raceproof.report.notices import notes_to_show
from raceproof.report.sections import SectionWriter, Shown, finding_lines
from raceproof.report.sources import Sources
from raceproof.report.summary import summary_line
from raceproof.results import FileError, Finding, KernelResult, Report

MAX_PASSING_NOTES = 2  # lines, beside the summary
MAX_WITH_ONE_REASON = 10  # functions that are listed by name

_STYLE = Style()


def render(report: Report, sources: Sources, style: Style = _STYLE) -> str:
    errors = render_messages(report.errors, "error", style)
    return render_body(report, sources, style) + errors + summary_line(report, style.width) + "\n"


def render_body(report: Report, sources: Sources, style: Style = _STYLE, shown: Shown | None = None) -> str:
    """All but the errors and the summary. What is `shown` already is not repeated."""
    is_brief, groups = report.of_folder and not style.verbose, grouped(report.kernels)
    writer = SectionWriter(sources, style, shown or Shown(), is_brief=is_brief)
    if not is_brief:
        sections = writer.sections(sorted(groups, key=_worst_first) if report.of_folder else groups)
        return _joined([*sections, *([line] for line in _note_lines(report, style))])
    failing, crowds = _without_crowds(_without_lesser_doubts(_failing(groups, style)))
    sections = [*writer.sections(failing), *(_crowd_lines(each, style) for each in crowds)]
    others = [cause for group in groups for cause in group.causes if _is_mentioned(cause.example, style)]
    notes = _note_lines(report, style, None if exit_code(report, style.fail_on) else MAX_PASSING_NOTES)
    return _joined([*sections, *([line] for line in (*cause_lines(others, style), *notes))])


def render_failing(report: Report, sources: Sources, style: Style, shown: Shown) -> str:
    """The new findings that fail the run, for a part of a report that is printed early."""
    groups = [group for group in _failing(grouped(report.kernels), style) if not shown.has_findings_of(group)]
    return _joined(SectionWriter(sources, style, shown).sections(groups))


def _failing(groups: list[KernelGroup], style: Style) -> list[KernelGroup]:
    def only_failing(group: KernelGroup) -> KernelGroup:
        causes = (cause for cause in group.causes if any(fails(issue, style.fail_on) for issue in cause.issues))
        return group._replace(causes=tuple(causes))

    return sorted((group for group in map(only_failing, groups) if group.causes), key=_worst_first)


def _without_lesser_doubts(groups: list[KernelGroup]) -> list[KernelGroup]:
    """That another check of a launch is `unknown` can wait until the race of that launch is fixed."""

    def launches(group: KernelGroup) -> set[object]:
        return {(kernel.name, kernel.location, kernel.launch) for kernel in group.kernels}

    racy = {launch for group in groups if group.causes[0].example.rule == "race" for launch in launches(group)}
    return [each for each in groups if any(cause.example.finding for cause in each.causes) or launches(each) - racy]


def _without_crowds(groups: list[KernelGroup]) -> tuple[list[KernelGroup], list[list[KernelResult]]]:
    """Takes out the `unknown` kernels of which many have one reason, as after a time limit."""

    def reason(group: KernelGroup) -> str | None:
        reasons = set(map(phrases.kernel_outcome, group.kernels))
        has_more = len(reasons) > 1 or any(cause.example.finding for cause in group.causes)
        return None if has_more or group.kernels[0].verdict != "unknown" else reasons.pop()

    tally = Counter(filter(None, map(reason, groups)))
    crowded = [each for each, count in tally.items() if count > MAX_WITH_ONE_REASON]
    crowds = [[kernel for group in groups if reason(group) == each for kernel in group.kernels] for each in crowded]
    return [group for group in groups if reason(group) not in crowded], crowds


def _crowd_lines(kernels: list[KernelResult], style: Style) -> list[str]:
    count = phrases.counted(len({(each.name, each.location) for each in kernels}), "kernel")
    files = phrases.counted(len({each.location.file for each in kernels}), "file")
    text = f"{count} in {files}, which -v lists: {phrases.kernel_outcome(kernels[0])}"
    return style.paragraph("unknown:", "unknown", text, 2)


def _is_mentioned(issue: Issue, style: Style) -> bool:
    return bool(issue.memory and issue.finding and not issue.accepted and not fails(issue, style.fail_on))


def _worst_first(group: KernelGroup) -> tuple[int, ...]:
    return urgency(group.causes[0].example) if group.causes else (2,)


def _joined(sections: list[list[str]]) -> str:
    """Sections of one line stand together, and a longer one has an empty line on each side."""
    lines: list[str] = []
    for section in sections:
        if len(section) > 1 and lines and lines[-1]:
            lines.append("")
        lines += section + [""] * (len(section) > 1)
    return "".join(f"{line}\n" for line in lines)


def _note_lines(report: Report, style: Style, limit: int | None = None) -> list[str]:
    notes = notes_to_show(report, style.verbose)
    lines = render_messages(notes, "note", style).splitlines()
    if limit is None or len(lines) <= limit:
        return lines
    first = render_messages(notes[:1], "note", style).splitlines()
    first = first if len(first) < limit else []
    more = phrases.counted(len(notes) - bool(first), "more note" if first else "note")
    return first + style.paragraph("note:", "note", f"-v shows {more}")


def render_messages(messages: Iterable[FileError], role: str, style: Style = _STYLE) -> str:
    paragraphs = (style.paragraph(f"{role}:", role, phrases.located(each), 2) for each in messages)
    return "".join(f"{line}\n" for lines in paragraphs for line in lines)


def render_kernel(kernel: KernelResult, sources: Sources, style: Style = _STYLE) -> str:
    """One check with its notes, for the commands that run a single launch."""
    (section,) = SectionWriter(sources, style, Shown(), with_notes=True).sections(grouped([kernel]))
    return "".join(f"{line}\n" for line in section)


def render_finding(finding: Finding, sources: Sources, style: Style = _STYLE) -> str:
    return "".join(f"{line}\n" for line in finding_lines(finding, None, [], sources, style))
