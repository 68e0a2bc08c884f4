"""The line `FILE:LINE: NAME: VERDICT` for a group of checks, with as much as fits on it, and the remarks below it."""

from collections import defaultdict

from raceproof.report import phrases
from raceproof.report.exit_codes import fails
from raceproof.report.grouping import KernelGroup
from raceproof.report.layout import Paint, Style, plain
from raceproof.report.sources import printable
from raceproof.report.spelling import as_in_source, short_name, template_arguments, with_host_names

MAX_LISTED = 3  # instances, notes, or sets of conditions under one heading

_INCOMPLETE = ("not everything was checked", "the search stopped")  # begin the notes that are always shown


class Heading:
    def __init__(self, group: KernelGroup, style: Style, says_all: bool) -> None:
        """Unless it `says_all`, memory's conditions and reasons are shown only where they fit or need attention."""
        self._group, self._style, self._kernel = group, style, group.kernels[0]
        self._verdict = self._kernel.verdict if self._kernel.races_checked else ""
        issues = (cause.example for cause in group.causes if cause.example.memory)
        needs_attention = any(fails(each, style.fail_on) or (each.finding and not each.accepted) for each in issues)
        self._explains_memory = says_all or style.verbose or not self._verdict or needs_attention

    def fitted(self) -> tuple[str, list[str]]:
        """The line, and remarks for what does not fit on it."""
        on_races, on_memory, paint = self._on_races(), self._on_memory(), self._style.paint
        word = self._group.memory_verdict
        if self._verdict == "unknown" and on_memory == ["unknown"]:  # for the same reason
            word, on_memory = "", []
        if len(on_memory) == 1 and self._fits(on_races, on_memory[0]):
            return self._line(on_races, on_memory[0], paint), []
        remarks = [f"memory: {each}" for each in on_memory if self._explains_memory and each != word]
        inline = on_races if self._verdict not in ("unknown", "conditional") or self._fits(on_races, word) else []
        if self._verdict not in ("", "race-free") and word != "fault" and not self._fits(inline, word):
            word = ""
        return self._line(inline, word, paint), remarks if inline else on_races + remarks

    def _fits(self, on_races: list[str], on_memory: str) -> bool:
        return len(on_races) <= 1 and len(self._line(on_races, on_memory, plain)) <= self._style.width

    def _line(self, on_races: list[str], on_memory: str, paint: Paint) -> str:
        kernel, names = self._kernel, self._group.names
        parts = [paint(self._verdict, self._verdict)] if self._verdict else []
        if on_memory:
            parts.append("memory: " * len(parts) + paint(printable(on_memory), self._group.memory_verdict))
        if details := on_races + [f"{len(names)} instances"] * (len(names) > 1):
            parts[0] += f" ({printable('; '.join(details))})"
        name = paint(printable(phrases.names_text(names)), "title")
        return f"{printable(str(kernel.location))}: {name}: {'; '.join(parts)}"

    def _on_races(self) -> list[str]:
        kernels, verbose = self._group.kernels, self._style.verbose
        if not self._verdict or (self._verdict == "race-free" and not verbose):
            is_ambiguous = self._group.has_other_launches and not any(
                each.example.finding for each in self._group.causes
            )
            launch = self._kernel.launch if is_ambiguous and not verbose else None
            said = [f"launched at {phrases.nearby(launch, self._kernel.location.file)}"] if launch else []
            return said if self._fits(said, self._group.memory_verdict) else []
        if self._verdict in ("race-free", "unknown", "conditional"):
            return _by_instance(self._group, list(map(phrases.kernel_outcome, kernels)), verbose)
        findings = {finding.key: finding for kernel in kernels for finding in kernel.findings}
        accepted = sum(bool(finding.accepted) for finding in findings.values())
        share = ", accepted" if accepted == len(findings) else f", {accepted} accepted"
        return [phrases.counted(len(findings), "finding") + share * bool(accepted)]

    def _on_memory(self) -> list[str]:
        outcomes = [phrases.memory_outcome(each.memory, each) for each in self._group.kernels if each.memory]
        return _by_instance(self._group, outcomes, self._style.verbose) if outcomes else []


def group_remarks(group: KernelGroup, style: Style, has_findings: bool, with_notes: bool) -> list[str]:
    """A group with nothing to show gets none, unless all is asked for."""
    kernels, file, verbose = group.kernels, group.kernels[0].location.file, style.verbose
    launches = list(dict.fromkeys(kernel.launch for kernel in kernels if kernel.launch))
    remarks = []
    if len(group.names) > 1 and (verbose or has_findings):
        arguments = ["<" + name.partition("<")[2] if verbose else template_arguments(name) for name in group.names]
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
    if not (verbose or with_notes):
        is_alarm = kernels[0].verdict == "possible-race"
        notes = [n for n in notes if n.startswith(_INCOMPLETE) or (is_alarm and not n.startswith("benign"))]
        notes = list(dict.fromkeys(notes))[: MAX_LISTED * has_findings]
    remarks += [f"note: {phrases.nearby(with_host_names(note), file)}" for note in notes]
    return list(dict.fromkeys(remarks))


def _by_instance(group: KernelGroup, outcomes: list[str], verbose: bool) -> list[str]:
    """The distinct outcomes. If there are several, each says whose it is."""
    owners = defaultdict(list)
    for kernel, outcome in zip(group.kernels, outcomes, strict=True):
        owners[outcome].append(kernel)
    if len(owners) == 1:
        return list(owners)
    lines = []
    for outcome, (kernel, *others) in owners.items():
        launch = phrases.nearby(kernel.launch or "other launches", kernel.location.file)
        whose = template_arguments(kernel.name) if len(group.names) > 1 else launch
        more = f" and {len(others)} more" * bool(others)
        lines.append(outcome if outcome.startswith(f"{launch}: ") else f"for {whose}{more}: {outcome}")
    return lines if verbose else _some(lines, "and ")


def _some(items: list[str], lead: str) -> list[str]:
    return items if len(items) <= MAX_LISTED + 1 else [*items[:MAX_LISTED], f"{lead}{len(items) - MAX_LISTED} more"]
