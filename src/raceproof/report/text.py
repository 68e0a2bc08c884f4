"""Renders a report for a terminal, in the manner of a compiler's errors: a heading, the source lines, and remarks.

For named files each kernel has its heading. For a folder only what fails the run is shown, worst first, and a memory
finding that fails nothing takes one line. `Style.verbose` shows everything.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable

from raceproof.report import phrases
from raceproof.report.concise import cause_line
from raceproof.report.excerpts import excerpt_lines
from raceproof.report.exit_codes import exit_code, fails
from raceproof.report.grouping import KernelGroup, SharedCause, grouped, urgency
from raceproof.report.issues import Issue, Rule, rule_of
from raceproof.report.layout import Style
from raceproof.report.sources import Sources, printable
from raceproof.report.spelling import as_in_source, short_name, with_host_names
from raceproof.results import FileError, Finding, KernelResult, Notice, Report

MAX_LISTED = 3  # instances, notes, or sets of conditions under one heading
MAX_PLACES = 8
MAX_PASSING_NOTES = 2  # lines, beside the summary

_STYLE = Style()
_INCOMPLETE = ("not everything was checked", "the search stopped")  # begin the notes that are always shown
_CONFIRMED_AS: dict[Rule, Rule] = {"possible-race": "race", "possible-fault": "fault"}
_AT_A_LINE = re.compile(r" \(line \d+\)")
_Section = list[str]


class Shown:
    """What has been printed, so that a finding is shown in full only once."""

    def __init__(self) -> None:
        self.findings: dict[Hashable, KernelResult] = {}  # with the kernel that each stood under
        self.headings: set[str] = set()

    def kernel_with(self, issue: Issue) -> KernelResult | None:
        """The kernel under which it was shown. An alarm adds nothing to a finding that was confirmed there."""
        confirmed = issue._replace(rule=_CONFIRMED_AS.get(issue.rule, issue.rule))
        return self.findings.get(_identity(issue)) or self.findings.get(_identity(confirmed))

    def has_findings_of(self, group: KernelGroup) -> bool:
        return all(_identity(cause.example) in self.findings for cause in group.causes)


def _identity(issue: Issue) -> Hashable:
    """A finding that lies wholly within one call of a helper is the same in each kernel that makes such a call."""
    if issue.finding is None:
        return None
    calls = {access.location.stack[-1:] for access in issue.finding.accesses}
    is_helpers = len(calls) == 1 and len(issue.finding.accesses) > 1
    return issue.rule, issue.finding.key, issue.finding.array, None if is_helpers else issue.kernel.location


def render(report: Report, sources: Sources, style: Style = _STYLE) -> str:
    errors = render_messages(report.errors, "error", style)
    return render_body(report, sources, style) + errors + phrases.summary(report, style.width) + "\n"


def render_body(report: Report, sources: Sources, style: Style = _STYLE, shown: Shown | None = None) -> str:
    """All but the errors and the summary. What is `shown` already is not repeated."""
    writer, groups = _Writer(sources, style, shown or Shown()), grouped(report.kernels)
    if style.verbose or not report.of_folder:
        sections = writer.sections(sorted(groups, key=_worst_first) if report.of_folder else groups)
        return _joined([*sections, *([line] for line in _note_lines(report, style))])
    writer.is_brief = True
    sections = writer.sections(_failing(groups, style))
    others = [cause for group in groups for cause in group.causes if _is_mentioned(cause.example, style)]
    lines = [cause_line(cause, style) for cause in sorted(others, key=lambda cause: urgency(cause.example))]
    notes = _note_lines(report, style, None if exit_code(report, style.fail_on) else MAX_PASSING_NOTES)
    return _joined([*sections, *([line] for line in (*dict.fromkeys(lines), *notes))])


def render_failing(report: Report, sources: Sources, style: Style, shown: Shown) -> str:
    """The new findings that fail the run, for a part of a report that is printed early."""
    groups = [group for group in _failing(grouped(report.kernels), style) if not shown.has_findings_of(group)]
    return _joined(_Writer(sources, style, shown).sections(groups))


def _failing(groups: list[KernelGroup], style: Style) -> list[KernelGroup]:
    def only_failing(group: KernelGroup) -> KernelGroup:
        causes = (cause for cause in group.causes if any(fails(issue, style.fail_on) for issue in cause.issues))
        return group._replace(causes=tuple(causes))

    return sorted((group for group in map(only_failing, groups) if group.causes), key=_worst_first)


def _is_mentioned(issue: Issue, style: Style) -> bool:
    return bool(issue.memory and issue.finding and not issue.accepted and not fails(issue, style.fail_on))


def _worst_first(group: KernelGroup) -> tuple[int, ...]:
    return urgency(group.causes[0].example) if group.causes else (2,)


def _joined(sections: list[_Section]) -> str:
    """Sections of one line stand together, and a longer one has an empty line on each side."""
    lines: list[str] = []
    for section in sections:
        if len(section) > 1 and lines and lines[-1]:
            lines.append("")
        lines += section + [""] * (len(section) > 1)
    return "".join(f"{line}\n" for line in lines)


def _note_lines(report: Report, style: Style, limit: int | None = None) -> list[str]:
    notes = [note for note in report.notes if style.verbose or isinstance(note, Notice)]
    if style.verbose:
        notes += map(phrases.not_checked_note, report.not_checked)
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
    (section,) = _Writer(sources, style, Shown(), with_notes=True).sections(grouped([kernel]))
    return "".join(f"{line}\n" for line in section)


def render_finding(finding: Finding, sources: Sources, style: Style = _STYLE) -> str:
    return "".join(f"{line}\n" for line in _finding_lines(finding, None, [], sources, style))


def _finding_lines(
    finding: Finding, kernel: KernelResult | None, more: list[str], sources: Sources, style: Style
) -> list[str]:
    rule, label = rule_of(finding, kernel), phrases.finding_label(finding, kernel) + ":"
    first, *rest = (style.paint(line, "title") for line in style.wrapped(phrases.headline(finding), len(label) + 1))
    excerpt, width = excerpt_lines(finding, rule, sources, style)
    remarks = [*phrases.finding_remarks(finding, style.verbose), *more]
    return [
        f"{style.paint(label, rule)} {first}",
        *(f"  {line}" for line in rest),
        *excerpt,
        *(line for remark in remarks for line in style.paragraph(" " * width + " =", "margin", remark)),
    ]


class _Writer:
    def __init__(self, sources: Sources, style: Style, shown: Shown, with_notes: bool = False) -> None:
        self.is_brief = False  # the race that a condition rules out gets a remark, and no excerpt
        self.sources, self.style, self.shown, self.with_notes = sources, style, shown, with_notes

    def sections(self, groups: list[KernelGroup]) -> list[_Section]:
        """Kernels in a row that have nothing to show but the same remarks stand above one copy of them."""
        sections: list[_Section] = []
        headings, exact, last = list[str](), list[str](), list[str]()
        for group in groups:
            findings, mentions = self._findings(group)
            heading, said = self._heading(group)
            if heading in self.shown.headings and mentions and not findings and not self.style.verbose:
                continue
            self.shown.headings.add(heading)
            remarks = [*said, *self._remarks(group, bool(findings or mentions)), *mentions]
            lines = self._remark_lines(remarks)
            general = [_AT_A_LINE.sub("", remark) for remark in remarks]
            if general and general == last and not findings:
                shared = lines if remarks == exact else self._remark_lines(general)
                sections[-1] = [*headings, heading, *shared]
                headings.append(heading)
            else:
                sections.append([heading, *lines, *findings])
                headings, exact = [heading], remarks
            exact, last = exact if remarks == exact else [], [] if findings else general
        return sections

    def _remark_lines(self, remarks: list[str]) -> list[str]:
        return [line for remark in remarks for line in self.style.paragraph("  =", "margin", remark)]

    def _heading(self, group: KernelGroup) -> tuple[str, list[str]]:
        """Also gives the remarks for what does not fit on its line."""
        kernel, paint = group.kernels[0], self.style.paint
        place, name = printable(str(kernel.location)), printable(phrases.names_text(group.names))
        verdict, details = self._race_outcome(group) if kernel.races_checked else ("", [])
        memory, needs = self._memory_outcome(group)
        counts = [f"{len(group.names)} instances"] * (len(group.names) > 1)

        def line(details: list[str], memory: str, painted: bool = False) -> str:
            colour = paint if painted else lambda text, _: text
            inner = printable("; ".join(details + counts))
            parts = [colour(verdict, verdict)] if verdict else []
            if kernel.memory and memory:
                parts.append("memory: " * bool(verdict) + colour(printable(memory), kernel.memory.verdict))
            parts[0] += f" ({inner})" * bool(inner)
            return f"{place}: {colour(name, 'title')}: {'; '.join(parts)}"

        brief = kernel.memory.verdict if kernel.memory else ""
        is_wanted = self.style.verbose or not verdict or any(self._fails_on_memory(c.example) for c in group.causes)
        if verdict == "unknown" and needs == ["unknown"]:
            brief, needs = "", []  # for the same reason
        elif verdict not in ("", "race-free") and brief != "fault" and len(line([], brief)) > self.style.width:
            brief = ""
        if len(needs) == 1 and len(line(details, memory)) <= self.style.width and len(details) <= 1:
            return line(details, memory, True), []
        remarks = [f"memory: {each}" for each in needs if is_wanted and each != brief]
        is_count = kernel.verdict not in ("unknown", "conditional")
        if is_count or (len(details) <= 1 and len(line(details, brief)) <= self.style.width):
            return line(details, brief, True), remarks
        return line([], brief, True), details + remarks

    def _fails_on_memory(self, issue: Issue) -> bool:
        return bool(issue.memory and (fails(issue, self.style.fail_on) or (issue.finding and not issue.accepted)))

    def _race_outcome(self, group: KernelGroup) -> tuple[str, list[str]]:
        verdict = group.kernels[0].verdict
        if verdict == "race-free" and not self.style.verbose:
            return verdict, []
        if verdict in ("race-free", "unknown", "conditional"):
            return verdict, _by_instance(group, [phrases.kernel_outcome(kernel) for kernel in group.kernels])
        findings = {finding.key: finding for kernel in group.kernels for finding in kernel.findings}
        accepted = sum(bool(finding.accepted) for finding in findings.values())
        share = ", accepted" if accepted == len(findings) else f", {accepted} accepted"
        return verdict, [phrases.counted(len(findings), "finding") + share * bool(accepted)]

    def _memory_outcome(self, group: KernelGroup) -> tuple[str, list[str]]:
        """Its longest form for the heading, and the conditions or reasons that this holds."""
        results = [(kernel, kernel.memory) for kernel in group.kernels if kernel.memory]
        if not results or results[0][1].verdict not in ("conditional", "unknown"):
            return "", []
        needs = _by_instance(group, [phrases.memory_outcome(memory, kernel) for kernel, memory in results])
        return needs[0], needs

    def _remarks(self, group: KernelGroup, has_findings: bool) -> list[str]:
        kernels, file, verbose = group.kernels, group.kernels[0].location.file, self.style.verbose
        launches = list(dict.fromkeys(kernel.launch for kernel in kernels if kernel.launch))
        remarks = []
        if len(group.names) > 1 and (verbose or has_findings):
            arguments = ["<" + (name if verbose else short_name(name)).partition("<")[2] for name in group.names]
            remarks.append(f"instances: {phrases.listed(arguments if verbose else _some(arguments, ''))}")
        if launches and verbose:
            remarks.append(f"launched at {'; '.join(phrases.nearby(each, file) for each in launches)}")
        elif has_findings and (launch := group.causes[0].example.kernel.launch):
            others = f", and {phrases.counted(len(launches) - 1, 'more time')}" * (len(launches) > 1)
            remarks.append(f"launched at {phrases.nearby(launch, file)}{others}")
        if verbose:
            assumed = [[*k.assumptions, *(k.memory.assumptions if k.memory else ())] for k in kernels]
            common = [each for each in assumed[0] if all(each in other for other in assumed)]
            remarks += [f"assuming: {'; '.join(map(as_in_source, common))}"] if common else []
            for kernel, own in zip(kernels, assumed, strict=True):
                if rest := [as_in_source(each) for each in own if each not in common]:
                    at = f" at {phrases.nearby(kernel.launch, kernel.location.file)}" if kernel.launch else ""
                    remarks.append(f"and for {short_name(kernel.name)}{at}: {'; '.join(rest)}")
        # The notes of an alarm say what kept a run from settling it.
        notes = [note for kernel in kernels for note in kernel.notes]
        if not (verbose or self.with_notes):
            is_alarm = kernels[0].verdict == "possible-race"
            notes = [n for n in notes if n.startswith(_INCOMPLETE) or (is_alarm and not n.startswith("benign"))]
            notes = list(dict.fromkeys(notes))[: MAX_LISTED * has_findings]
        remarks += [f"note: {with_host_names(note)}" for note in notes]
        return list(dict.fromkeys(remarks))

    def _findings(self, group: KernelGroup) -> tuple[list[str], list[str]]:
        """The lines of the findings that are shown in full, and a remark for each of the others."""
        lines, mentions = [], []
        for cause in group.causes:
            issue, finding = cause.example, cause.example.finding
            if issue.accepted and self.style.verbose and (finding or not issue.memory):
                what = f": {finding.accesses[0].location}: {phrases.headline(finding)}" if finding else ""
                mentions.append(f"accepted ({issue.accepted.reason}){what}")
            if finding is None or issue.accepted:
                continue
            if self.is_brief and issue.rule == "conditional":
                mentions.append(_without_conditions(cause))
                continue
            if earlier := None if self.style.verbose else self.shown.kernel_with(issue):
                places = phrases.places_text([finding, *cause.other_findings], issue.kernel.location.file, MAX_PLACES)
                where = f"in {short_name(earlier.name)}" if earlier.location != issue.kernel.location else "shown"
                mentions.append(f"{phrases.finding_label(finding, issue.kernel)} at {places}, as {where} above")
                continue
            self.shown.findings |= {_identity(each): issue.kernel for each in cause.issues}
            shown = [finding, *cause.other_findings] if self.style.verbose else [finding]
            for each in shown:
                lines += ["", *_finding_lines(each, issue.kernel, self._more(cause, group), self.sources, self.style)]
        return lines, mentions

    def _more(self, cause: SharedCause, group: KernelGroup) -> list[str]:
        issue, others = cause.example, cause.other_findings
        if self.style.verbose or issue.finding is None:
            return []
        remarks = [f"shown for {short_name(issue.kernel.name)}"] * (len(group.names) > 1)
        if others:
            remarks.append(f"likewise at {phrases.places_text(others, issue.location.file, MAX_PLACES, issue.finding)}")
        return remarks


def _without_conditions(cause: SharedCause) -> str:
    issue, finding = cause.example, cause.example.finding
    assert finding is not None
    place = phrases.places_text([finding], issue.kernel.location.file, 1)
    more = f" and {len(cause.other_findings)} more" * bool(cause.other_findings)
    on = f" on {finding.element or finding.array}" if finding.array else ""
    inputs = ", ".join(phrases.inputs_of(finding, verbose=False))
    return f"otherwise a {finding.kind}{on} at {place}{more}" + f", as with {inputs}" * bool(inputs)


def _by_instance(group: KernelGroup, outcomes: list[str]) -> list[str]:
    """The distinct outcomes. If there are several, each says whose it is."""
    owners = defaultdict(list)
    for kernel, outcome in zip(group.kernels, outcomes, strict=True):
        owners[outcome].append(kernel)
    if len(owners) == 1:
        return list(owners)
    lines = []
    for outcome, (kernel, *others) in owners.items():
        launch = kernel.launch and f"at {phrases.nearby(kernel.launch, kernel.location.file)}"
        whose = short_name(kernel.name) if len(group.names) > 1 else launch or "for other launches"
        lines.append(f"{whose}{f' and {len(others)} more' * bool(others)}: {outcome}")
    return _some(lines, "and ")


def _some(items: list[str], lead: str) -> list[str]:
    return items if len(items) <= MAX_LISTED + 1 else [*items[:MAX_LISTED], f"{lead}{len(items) - MAX_LISTED} more"]
