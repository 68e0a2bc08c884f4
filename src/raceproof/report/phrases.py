"""The sentences that describe results. Every format that people read takes them from here, so all say the same."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from typing import get_args

from raceproof.ir.launch import DIMENSION_NAMES, Triple
from raceproof.report.issues import Issue, is_fault, rule_of
from raceproof.report.spelling import as_in_source, function_name, short_name, with_host_names
from raceproof.results import (
    Access,
    FileError,
    Finding,
    KernelResult,
    Language,
    MemoryResult,
    NotChecked,
    Verdict,
)

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # worst first
MAX_VALUES = 16
MAX_FOLDER = 24
MAX_INPUTS = 6  # that are shown without -v

_VERBS = {"read": "reads", "write": "writes", "atomic": "accesses it atomically", "barrier": "waits here"}
_NOUNS = {"read": "read", "write": "write", "atomic": "atomic access", "barrier": "barrier"}
_CLASSES = {
    "CIDI": "no branch, loop bound or address depends on data",
    "CDDI": "a branch or a loop bound depends on data",
    "CIDD": "an address depends on data",
    "CDDD": "an address, and a branch or a loop bound, depend on data",
}
_METHODS = {"static": "proved statically", "amplification": "proved by amplifying one run", "run": "shown by a run"}
# What the headline has said already.
_OBVIOUS = re.compile(
    r"threads .* (wait at different barriers|this barrier (in different loop rounds|through different calls))"
    r"|__syncthreads orders only the threads of one block"
)


def finding_label(finding: Finding, kernel: KernelResult | None = None) -> str:
    rule = rule_of(finding, kernel)
    if rule in ("conditional", "conditional-fault"):
        return f"{finding.kind} unless the conditions hold"
    return {"fault": finding.kind, "possible-fault": f"possibly {finding.kind}"}.get(rule, rule)


def issue_label(issue: Issue) -> str:
    """One word, which `raceproof explain` knows."""
    return issue.finding.kind if issue.finding and issue.rule == "fault" else issue.rule


def headline(finding: Finding) -> str:
    text = _headline(finding)
    return re.sub(r"\b(one|different) block", r"\1 program", text) if finding.language == "Triton" else text


def _headline(finding: Finding) -> str:
    if is_fault(finding) or (finding.forbidden and finding.explanations):
        return finding.explanations[0] if finding.explanations else finding.element or finding.array or finding.kind
    first, second = finding.accesses
    if finding.endless:
        return f"a wait {'never ends' if finding.confirmed else 'may never end'}"
    if finding.kind == "divergence":
        verb = "wait" if finding.confirmed else "may wait"
        if first.location == second.location:
            return f"two threads of one block {verb} at this barrier in different rounds"
        if first.location[:3] == second.location[:3]:
            return f"two threads of one block {verb} at this barrier through different calls"
        return f"two threads of one block {verb} at different barriers"
    what = f"two {_NOUNS[first.mode]}{'es' if first.mode == 'atomic' else 's'}"
    if first.mode != second.mode:
        what = f"{_NOUNS[first.mode]} and {_NOUNS[second.mode]}"
    if first.block != second.block:
        how = "by different blocks, which no barrier can order"
    elif first.thread == second.thread:
        how = "by one thread, while its asynchronous operation is in flight"
    elif finding.explanations or first.location[:2] == second.location[:2]:
        how = "with nothing to order them"
    else:
        how = "with no barrier between them"
    return f"{what} of {finding.element or finding.array or 'the same memory'} {how}"


def one_sentence(issue: Issue) -> str:
    """For a format that gives an issue one line."""
    kernel, finding = issue.kernel, issue.finding
    outcome = memory_outcome(issue.memory, kernel) if issue.memory else kernel_outcome(kernel)
    if finding is None:
        return outcome
    here = finding.accesses[0].location
    others = [each.location for each in finding.accesses[1:] if each.location[:2] != here[:2]]
    text = headline(finding) + "".join(f" (with {nearby(str(other), here.file)})" for other in others)
    if issue.rule in ("conditional", "conditional-fault"):
        return f"{text}; {outcome}"
    needs = finding.circumstances
    if needs and needs.invented_contents:
        return f"{text}; needs invented contents"
    return f"{text}; with invented sizes" if needs and needs.invented_sizes else text


def own_conditions(finding: Finding, conditions: Sequence[str]) -> list[str]:
    """Of the conditions on a kernel's memory, those that are likeliest to rule this fault out."""
    beyond_lengths = [each for each in conditions if not each.startswith(("length(", "in_bounds("))]
    of_its_array = [each for each in conditions if f"({finding.array})" in each]
    of_its_kind = [each for each in conditions if finding.kind == "misaligned" and re.search(r"% \d+ == 0$", each)]
    if finding.kind == "bad-launch":  # the limits of a launch come last
        of_its_kind = [*takewhile(re.compile(r" <= \d+$").search, reversed(conditions))][::-1]
    own = of_its_kind or beyond_lengths or of_its_array or conditions
    if finding.kind == "uninitialised":  # it is the block's size that leaves values unwritten
        own = sorted(own, key=lambda each: "blockDim" not in each)
    return list(map(as_in_source, own))


def thread_name(access: Access, finding: Finding) -> str:
    name = f"thread {position_text(access.thread, [other.thread for other in finding.accesses])}"
    blocks = [other.block for other in finding.accesses]
    if finding.language == "Triton":
        program = f"program {position_text(access.block, blocks)}"
        return f"{name} of {program}" if len(blocks) > len(set(blocks)) else program
    return f"{name} of block {position_text(access.block, blocks)}" if any(map(any, blocks)) else name


def access_label(access: Access, finding: Finding) -> str:
    if access.mode == "launch":
        return "launched here"
    label = f"{thread_name(access, finding)} {'calls it' if finding.forbidden else _VERBS[access.mode]}"
    return f"{label}, when {assignments(access.values, access.approximated)}" if access.values else label


def call_lines(access: Access) -> list[str]:
    """The way to an access, from the inside out. The calls within a library are folded into one line."""
    lines = []
    if inner := access.in_library:
        functions = [call.function for call in inner.stack[: max(len(inner.stack) - len(access.location.stack) - 1, 0)]]
        entered = f"{function_name(functions[-1])}, " if functions else ""
        lines.append(f"inside {entered}at {'/'.join(inner.file.split('/')[-2:])}:{inner.line}")
    for call in access.location.stack:
        place = nearby(f"{call.file}:{call.line}", access.location.file)
        lines.append(f"called from {short_name(call.function, 40)} at {place}")
    return lines


def assignments(
    values: Mapping[str, int | float], approximated: frozenset[str] = frozenset(), most: int = MAX_VALUES
) -> str:
    parts = [f"{name} = {value}{' (approximated)' if name in approximated else ''}" for name, value in values.items()]
    if len(parts) > most:
        parts[most:] = [f"and {len(parts) - most} more"]
    return with_host_names(", ".join(parts))


def finding_remarks(finding: Finding, verbose: bool = True) -> list[str]:
    reasons = finding.explanations[is_fault(finding) or finding.forbidden :]
    remarks = [*(each for each in reasons if not _OBVIOUS.fullmatch(each)), *_evidence(finding, verbose)]
    if verbose and finding.kind != "bad-launch":
        remarks.append(f"class {finding.approximation_class}: {_CLASSES[finding.approximation_class]}")
    if finding.approximated and (verbose or not finding.confirmed):
        remarks.append(f"approximated: {', '.join(finding.approximated)}")
    if finding.accepted:
        remarks.append(f"accepted: {finding.accepted.reason}")
    return remarks


def inputs_of(finding: Finding, verbose: bool) -> list[str]:
    """The launch of its witness, and the values that bear on it."""
    needs, values = finding.circumstances, finding.values
    if needs and not verbose:
        bearing = {*needs.arguments, *needs.invented_contents}
        values = {name: value for name, value in values.items() if name in bearing or name.split("[")[0] in bearing}
    inputs = [launch_text(finding.witness.grid, finding.witness.block, finding.language)] if finding.witness else []
    return inputs + ([assignments(values, most=MAX_VALUES if verbose else MAX_INPUTS)] if values else [])


def _evidence(finding: Finding, verbose: bool) -> list[str]:
    """How sure the finding is, with which inputs it happens, and which of those were invented for it."""
    needs, inputs = finding.circumstances, inputs_of(finding, verbose)
    if finding.replayed:
        status = "confirmed by replay" + " with" * bool(inputs)
    elif finding.confirmed:
        status = "confirmed without a run" + ", for" * bool(inputs)
    else:
        status = "not reproduced" + "; the alarm arises with" * bool(inputs)
    lines = [f"{status} {', '.join(inputs)}".rstrip()]
    if needs and (needs.invented_sizes or needs.invented_contents):
        sizes = [name for name in needs.invented_sizes if name not in DIMENSION_NAMES]
        sizes += dict.fromkeys(
            f"the {name.split('Dim')[0]}" for name in needs.invented_sizes if name in DIMENSION_NAMES
        )
        has_floats = any(isinstance(finding.values.get(name), float) for name in sizes)
        parts = [f"contents of {listed(needs.invented_contents)}"] if needs.invented_contents else []
        parts += [f"{'values' if has_floats else 'sizes'} for {listed(sizes)}"] if sizes else []
        lines.append(f"this {'needs' if needs.invented_contents else 'example uses'} invented {', and '.join(parts)}")
    return lines


def launch_text(grid: Triple, block: Triple, language: Language = "CUDA") -> str:
    if language != "CUDA":
        blocks, threads = (size[: max(n + 1 for n in range(3) if size[n] > 1 or not n)] for size in (grid, block))
        if language == "Triton":
            return f"grid={blocks}, num_warps={block[0] // 32}"
        return f"[{', '.join(str(each if each[1:] else each[0]) for each in (blocks, threads))}]"
    sizes = [str(x) if y == z == 1 else f"dim3({x}, {y}{'' if z == 1 else f', {z}'})" for x, y, z in (grid, block)]
    return f"<<<{', '.join(sizes)}>>>"


def kernel_outcome(kernel: KernelResult) -> str:
    """What follows the verdict: how it was reached, or why there is none."""
    match kernel.verdict:
        case "race-free":
            return _METHODS[kernel.method]
        case "conditional":
            return f"race-free if {_conditions(kernel.conditions)}"
        case "unknown":
            return _reason(kernel.reason, kernel)
    return counted(len(kernel.findings), "finding")


def memory_outcome(memory: MemoryResult, kernel: KernelResult) -> str:
    match memory.verdict:
        case "conditional":
            return f"safe if {_conditions(memory.conditions)}"
        case "unknown" | "possible-fault" if memory.reason and memory.reason != kernel.reason:
            return f"{memory.verdict} ({_reason(memory.reason, kernel)})"
    return memory.verdict


def _conditions(conditions: Sequence[str]) -> str:
    return " and ".join(map(as_in_source, conditions))


def _reason(reason: str | None, kernel: KernelResult) -> str:
    """A reason starts with its place, which need not be said again if it is the kernel's own."""
    return nearby(with_host_names((reason or "no answer").removeprefix(f"{kernel.location}: ")), kernel.location.file)


def kernel_remarks(kernel: KernelResult) -> list[str]:
    remarks = [f"launched at {kernel.launch}"] if kernel.launch else []
    remarks += [f"memory: {memory_outcome(kernel.memory, kernel)}"] if kernel.memory else []
    if kernel.reason and kernel.verdict != "unknown":
        remarks.append(kernel.reason)
    if assumptions := (*kernel.assumptions, *(kernel.memory.assumptions if kernel.memory else ())):
        remarks.append(f"assuming: {'; '.join(map(as_in_source, assumptions))}")
    if kernel.accepted:
        remarks.append(f"accepted: {kernel.accepted.reason}")
    return remarks + [f"note: {note}" for note in kernel.notes]


def names_text(names: Sequence[str]) -> str:
    """One name for some instances of a function."""
    return short_name(names[0]) if len(set(names)) == 1 else function_name(names[0])


def lines_text(lines: Collection[tuple[str, int]], file: str, most: int) -> str:
    """`lines 4, 9 and 12`, for a reader who looks at `file`."""
    places = sorted(lines, key=lambda place: (place[0] != file, place))
    words = [str(line) if own == file else nearby(f"{own}:{line}", file) for own, line in places]
    words[most:] = [f"{len(words) - most} more"] if len(words) > most else []
    return ("line " if len(words) == 1 else "lines ") * words[0].isdigit() + listed(words)


def likewise(example: Finding, others: Sequence[Finding], file: str, most: int) -> str:
    """Where the findings with the same cause are, and how they differ from the one that was shown."""
    lines = {line for each in others for line in each.lines}
    arrays = list(dict.fromkeys(each.array for each in others if each.array and each.array != example.array))
    also = f", also on {listed(arrays)}" if arrays else ""
    doubt = " (not all were reproduced)" * (example.confirmed and not all(each.confirmed for each in others))
    return f"likewise at {lines_text(lines - example.lines or lines, file, most)}{also}{doubt}"


def nearby(text: str, file: str) -> str:
    """Says `line 12` for a place in the file that the reader looks at, and leaves a long folder off its neighbours."""
    folder = file.rpartition("/")[0]
    text = re.sub(rf"(?<![\w./-]){re.escape(file)}:(\d+)(?!\d|:\d)", r"line \1", text) if file else text
    return re.sub(rf"(?<![\w./-]){re.escape(folder)}/(?=[^/\s]+:\d)", "", text) if len(folder) > MAX_FOLDER else text


def located(problem: FileError) -> str:
    return problem.message if problem.file in problem.message else f"{problem.file}: {problem.message}"


def not_checked_note(passed_over: NotChecked) -> FileError:
    return FileError(passed_over.file, f"not checked ({passed_over.kind}): {passed_over.reason}")


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def position_text(position: Triple, peers: list[Triple]) -> str:
    axes = max((axis + 1 for peer in peers for axis in range(3) if peer[axis]), default=1)
    return str(position[0]) if axes == 1 else str(tuple(position[:axes]))
