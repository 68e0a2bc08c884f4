"""The sentences that describe results. Every format that people read takes them from here, so all say the same."""

from collections import Counter
from collections.abc import Mapping
from typing import get_args

from raceproof.ir.launch import Triple
from raceproof.report.issues import Issue, findings_of, is_fault, rule_of
from raceproof.results import Access, FileError, Finding, KernelResult, MemoryResult, MemoryVerdict, Report, Verdict

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # worst first
MAX_VALUES = 16

_VERBS = {"read": "reads", "write": "writes", "atomic": "accesses it atomically", "barrier": "waits here", "launch": ""}
_NOUNS = {"read": "read", "write": "write", "atomic": "atomic access", "barrier": "barrier"}
_CLASSES = {
    "CIDI": "control and addresses are exact",
    "CDDI": "a branch or a loop bound depends on data",
    "CIDD": "an address depends on data",
    "CDDD": "an address, and a branch or a loop bound, depend on data",
}
_METHODS = {"static": "proved statically", "amplification": "proved by amplifying one run", "run": "shown by a run"}


def finding_label(finding: Finding, kernel: KernelResult | None = None) -> str:
    rule = rule_of(finding, kernel)
    if rule in ("conditional", "conditional-fault"):
        return f"{finding.kind} unless the conditions hold"
    return {"fault": finding.kind, "possible-fault": f"possibly {finding.kind}"}.get(rule, rule)


def headline(finding: Finding) -> str:
    if is_fault(finding):
        return finding.explanations[0] if finding.explanations else f"{finding.element or finding.array or 'memory'}"
    first, second = finding.accesses
    if finding.endless:
        return f"a wait {'never ends' if finding.confirmed else 'may never end'}"
    if finding.forbidden:
        return f"a barrier {'is' if finding.confirmed else 'may be'} used in a way that PTX forbids"
    if finding.kind == "divergence":
        verb = "wait" if finding.confirmed else "may wait"
        if first.location == second.location:
            return f"two threads of one block {verb} at this barrier in different rounds"
        return f"two threads of one block {verb} at different barriers"
    what = f"two {_NOUNS[first.mode]}{'es' if first.mode == 'atomic' else 's'}"
    if first.mode != second.mode:
        what = f"{_NOUNS[first.mode]} and {_NOUNS[second.mode]}"
    if first.block != second.block:
        how = "by different blocks, with nothing to order them"
    elif first.thread == second.thread:
        how = "by one thread, while its asynchronous copy is in flight"
    else:
        how = "with nothing to order them" if finding.explanations else "with no barrier between them"
    return f"{what} of {finding.element or finding.array or 'the same memory'} {how}"


def thread_name(access: Access, finding: Finding) -> str:
    name = f"thread {position_text(access.thread, [other.thread for other in finding.accesses])}"
    blocks = [other.block for other in finding.accesses]
    return f"{name} of block {position_text(access.block, blocks)}" if any(map(any, blocks)) else name


def access_label(access: Access, finding: Finding) -> str:
    if access.mode == "launch":
        return "launched here"
    label = f"{thread_name(access, finding)} {_VERBS[access.mode]}"
    return f"{label}, when {assignments(access.values, access.approximated)}" if access.values else label


def assignments(values: Mapping[str, int | float], approximated: frozenset[str] = frozenset()) -> str:
    parts = [f"{name} = {value}{' (approximated)' if name in approximated else ''}" for name, value in values.items()]
    if len(parts) > MAX_VALUES:
        parts[MAX_VALUES:] = [f"and {len(parts) - MAX_VALUES} more"]
    return ", ".join(parts)


def finding_remarks(finding: Finding) -> list[str]:
    remarks = [*finding.explanations[is_fault(finding) :], _evidence(finding)]
    remarks.append(f"class {finding.approximation_class}: {_CLASSES[finding.approximation_class]}")
    if finding.approximated:
        remarks.append(f"approximated: {', '.join(finding.approximated)}; the other variables are exact")
    if finding.accepted:
        remarks.append(f"accepted: {finding.accepted.reason}")
    return remarks


def _evidence(finding: Finding) -> str:
    inputs = [assignments(finding.values)] if finding.values else []
    if finding.witness:
        inputs.insert(0, launch_text(finding.witness.grid, finding.witness.block))
    status = "confirmed: it rests on no approximation" if finding.confirmed else "not reproduced; the alarm arises"
    if finding.replayed:
        status = "confirmed by replay"
    if not inputs:
        return status if finding.confirmed else "not reproduced"
    return f"{status}{',' if finding.confirmed and not finding.replayed else ''} with {', '.join(inputs)}"


def launch_text(grid: Triple, block: Triple) -> str:
    sizes = [str(x) if y == z == 1 else f"dim3({x}, {y}{'' if z == 1 else f', {z}'})" for x, y, z in (grid, block)]
    return f"<<<{', '.join(sizes)}>>>"


def kernel_outcome(kernel: KernelResult) -> str:
    """What follows the verdict: how it was reached, or why there is none."""
    match kernel.verdict:
        case "race-free":
            return _METHODS[kernel.method]
        case "conditional":
            return f"race-free if {' and '.join(kernel.conditions)}"
        case "unknown":
            return kernel.reason or "no answer"
    return counted(len(kernel.findings), "finding")


def memory_outcome(memory: MemoryResult) -> str:
    match memory.verdict:
        case "safe":
            return "safe"
        case "conditional":
            return f"safe if {' and '.join(memory.conditions)}"
        case "unknown":
            return f"unknown ({memory.reason or 'no answer'})"
    return memory.verdict


def kernel_remarks(kernel: KernelResult) -> list[str]:
    remarks = [f"launched at {kernel.launch}"] if kernel.launch else []
    remarks += [f"memory: {memory_outcome(kernel.memory)}"] if kernel.memory else []
    if kernel.reason and kernel.verdict != "unknown":
        remarks.append(kernel.reason)
    if kernel.assumptions:
        remarks.append(f"assuming: {'; '.join(kernel.assumptions)}")
    if kernel.accepted:
        remarks.append(f"accepted: {kernel.accepted.reason}")
    return remarks + [f"note: {note}" for note in kernel.notes]


def issue_lines(issue: Issue) -> list[str]:
    """All that there is to say, for a format with no source excerpts."""
    kernel, finding = issue.kernel, issue.finding
    if finding is None and issue.memory:
        return [f"The memory of {kernel.name} is not proved safe", *kernel_remarks(kernel)]
    if finding is None:
        return [f"{kernel.name} is {kernel.verdict}: {kernel_outcome(kernel)}", *kernel_remarks(kernel)]
    lines = [f"In {kernel.name}: {headline(finding)}"]
    for access in finding.accesses:
        calls = "".join(f", called from {call.function} at {call.file}:{call.line}" for call in access.location.stack)
        lines.append(f"{access.location}: {access_label(access, finding)}{calls}")
    lines += [f"{label.location}: {label.text}" for label in finding.labels]
    conditions = [kernel_outcome(kernel)] if kernel.verdict == "conditional" else []
    return lines + finding_remarks(finding) + conditions + kernel_remarks(kernel)


def summary(report: Report) -> str:
    tally = Counter(kernel.verdict for kernel in report.kernels if kernel.races_checked)
    parts = [", ".join(f"{tally[verdict]} {verdict}" for verdict in VERDICTS if tally[verdict])]
    memory = Counter(kernel.memory.verdict for kernel in report.kernels if kernel.memory)
    if memory:
        parts.append(
            "memory: " + ", ".join(f"{memory[each]} {each}" for each in get_args(MemoryVerdict) if memory[each])
        )
    accepted = sum(bool(k.accepted) + sum(bool(f.accepted) for f in findings_of(k)) for k in report.kernels)
    parts += [f"{accepted} accepted"] if accepted else []
    parts += [counted(len(report.errors), "error")] if report.errors else []
    if report.not_checked:
        kinds = Counter(each.kind for each in report.not_checked)
        parts.append("not checked: " + ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())))
    kernels = len({(kernel.name, kernel.location) for kernel in report.kernels})
    subject = counted(kernels, "kernel")
    if kernels < len(report.kernels):
        subject += f" in {len(report.kernels)} checks"
    return ": ".join(filter(None, [subject, "; ".join(filter(None, parts))]))


def located(problem: FileError) -> str:
    return problem.message if problem.file in problem.message else f"{problem.file}: {problem.message}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def position_text(position: Triple, peers: list[Triple]) -> str:
    axes = max((axis + 1 for peer in peers for axis in range(3) if peer[axis]), default=1)
    return str(position[0]) if axes == 1 else str(tuple(position[:axes]))
