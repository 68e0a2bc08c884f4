"""Renders a report for a terminal, in the manner of a compiler's errors: a heading, the source lines, and remarks.

Colour is left to a `Paint` function that the caller passes, so the layout is the same in a file.
"""

import unicodedata
from collections.abc import Callable, Iterable
from itertools import groupby

from raceproof.report import phrases
from raceproof.report.issues import findings_of, rule_of
from raceproof.report.sources import Sources, printable
from raceproof.results import Access, FileError, Finding, KernelResult, Report

# Takes a text and its role: a verdict, "error", "note", "title" or "margin".
Paint = Callable[[str, str], str]

MAX_LINE = 160
TAB = "    "


def plain(text: str, role: str) -> str:
    return text


def render(report: Report, sources: Sources) -> str:
    return render_body(report, sources) + render_messages(report.errors, "error") + phrases.summary(report) + "\n"


def render_body(report: Report, sources: Sources, paint: Paint = plain) -> str:
    """All but the errors and the summary."""
    sections = [render_kernel(kernel, sources, paint) for kernel in report.kernels]
    sections.append(render_messages(report.notes, "note", paint))
    return "".join(f"{section}\n" for section in sections if section)


def render_messages(messages: Iterable[FileError], role: str, paint: Paint = plain) -> str:
    return "".join(f"{paint(role + ':', role)} {_paragraph(phrases.located(each), '  ')}\n" for each in messages)


def render_kernel(kernel: KernelResult, sources: Sources, paint: Paint = plain) -> str:
    title = f"{printable(str(kernel.location))}: {paint(printable(kernel.name), 'title')}"
    lines = [f"{title}: {paint(kernel.verdict, kernel.verdict)} ({_paragraph(phrases.kernel_outcome(kernel), '    ')})"]
    lines += [f"  {paint('=', 'margin')} {_paragraph(remark, '    ')}" for remark in phrases.kernel_remarks(kernel)]
    for finding in findings_of(kernel):
        if finding.accepted:
            where = finding.accesses[0].location
            lines.append(printable(f"  = accepted ({finding.accepted.reason}): {where}: {phrases.headline(finding)}"))
    shown = [render_finding(finding, sources, paint, kernel) for finding in findings_of(kernel) if not finding.accepted]
    return "\n".join(["\n".join(lines) + "\n", *shown])


def render_finding(finding: Finding, sources: Sources, paint: Paint = plain, kernel: KernelResult | None = None) -> str:
    verdict = rule_of(finding, kernel)
    label = phrases.finding_label(finding, kernel)
    lines = [f"{paint(label + ':', verdict)} {paint(printable(phrases.headline(finding)), 'title')}"]
    width = max(2, *(len(str(access.location.line)) for access in finding.accesses))

    def margin(number: int | str = "", mark: str = "|") -> str:
        return paint(f"{number:>{width}} {mark}", "margin")

    accesses = sorted(finding.accesses, key=lambda access: (access.mode == "read", access.location[:2]))
    for file, in_file in groupby(accesses, key=lambda access: access.location.file):
        previous = None
        for access in in_file:
            where = access.location
            if previous is None:
                column = f":{sources.span(access.location)[0] + 1}" if where.column else ""
                lines += [f"{' ' * width}{paint('-->', 'margin')} {printable(file)}:{where.line}{column}", margin()]
            excerpt, start, length = _excerpt(access, sources)
            if (where.line, excerpt) != previous:
                lines.append(f"{margin(where.line)} {excerpt}".rstrip())
            previous = (where.line, excerpt)
            pointer = f"{'^' * length} {printable(phrases.access_label(access, finding))}"
            lines.append(f"{margin()} {' ' * start}{paint(pointer, verdict)}")
            for frame in where.stack:
                call = printable(f"called from {frame.function} at {frame.file}:{frame.line}")
                lines.append(f"{margin()} {' ' * start}{call}")
        lines.append(margin())
    indent = " " * (width + 3)
    lines += [f"{margin(mark='=')} {_paragraph(remark, indent)}" for remark in phrases.finding_remarks(finding)]
    return "\n".join(lines) + "\n"


def _excerpt(access: Access, sources: Sources) -> tuple[str, int, int]:
    """The line as it is shown, and the first column and the width of the access in it."""
    line = sources.line(access.location.file, access.location.line).rstrip()
    start, end = sources.span(access.location)
    before, inside, after = line[:start], line[start:end], line[end:]
    if len(line) > MAX_LINE:
        room = MAX_LINE // 3
        before = before if len(before) <= room else "..." + before[-room:]
        inside, after = (part if len(part) <= room else part[:room] + "..." for part in (inside, after))
    before, inside, after = (printable(part.replace("\t", TAB)) for part in (before, inside, after))
    return before + inside + after, _columns(before), max(_columns(inside), 1)


def _columns(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def _paragraph(text: str, indent: str) -> str:
    return f"\n{indent}".join(printable(line.replace("\t", TAB)) for line in text.rstrip().split("\n"))
