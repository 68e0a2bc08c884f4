"""Traces a finding back to the inputs that decide it, to tell the reader what it takes to happen.

    out[target[i]] = in[i];

Whether two threads collide here rests on the contents of `target` and on nothing in `in`. This only shapes the report:
no verdict depends on it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from raceproof.core.source import Location
from raceproof.ir import instructions as ins
from raceproof.ir.flow import Flow
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.ir.pointsto import LOADED, points_to
from raceproof.ir.values import Allocation, Value
from raceproof.results import Circumstances, Finding, FindingKey, KernelResult, Label

# With no more threads or blocks than this, a witness stands for any launch that has several.
_SMALLEST = 2


def with_circumstances(result: KernelResult, kernel: Kernel, launch: Launch) -> KernelResult:
    if not result.findings and not (result.memory and result.memory.findings):
        return result
    tracer = _Tracer(kernel, launch)
    memory = result.memory and replace(result.memory, findings=tuple(map(tracer.described, result.memory.findings)))
    return replace(result, findings=tuple(map(tracer.described, result.findings)), memory=memory)


def divergences_with_causes(findings: list[Finding], kernel: Kernel, launch: Launch) -> tuple[Finding, ...]:
    """The divergences, and each race on a value that decides whether their barriers are reached.

    Other races may only follow from the divergence, and are left out.
    """
    tracer = _Tracer(kernel, launch)
    races = [each for each in findings if each.kind == "race" and each.confirmed]
    divergences: list[Finding] = []
    causes: dict[FindingKey, Finding] = {}
    for finding in (each for each in findings if each.kind == "divergence"):
        reads = {each.location for each in tracer.sources(finding)[1]} if races else set()
        own = [race for race in races if any(a.mode != "write" and a.location in reads for a in race.accesses)]
        causes |= {race.key: race for race in own}
        divergences.append(_with_cause(finding, own[0]) if own else finding)
    return (*divergences, *causes.values())


def _with_cause(divergence: Finding, race: Finding) -> Finding:
    write, name = race.accesses[0].location, race.element or race.array or "a value"
    cause = f"the cause is a race on {name}, which decides whether a thread gets here: mend that first"
    labels = (*divergence.labels, Label(write, f"this write of {name} races with its read"))
    return replace(divergence, explanations=(*divergence.explanations, cause), labels=labels)


class _Tracer:
    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self.kernel, self.launch = kernel, launch
        self.flow, self.pointers = Flow(kernel), points_to(kernel, ())
        self.home = {each: block for block in self.flow.order for each in block.instructions}
        self.definitions: dict[Value | None, ins.Instruction] = {each.result: each for each in self.home}
        self.at: dict[Location, list[ins.Instruction]] = defaultdict(list)
        self.writers: dict[Allocation, list[ins.Instruction]] = defaultdict(list)
        for each in self.home:
            if not isinstance(each, ins.Pure):
                self.at[each.location].append(each)
            for array in self._arrays([each] if each.effects().writes else []):
                self.writers[array].append(each)
        self.deciders: dict[ins.Block, list[Value]] = defaultdict(list)
        for block in self.flow.order:
            if isinstance(branch := block.instructions[-1], ins.Branch):
                for decided in self._decided_by(block):
                    self.deciders[decided] += [branch.condition]

    def _decided_by(self, block: ins.Block) -> Iterator[ins.Block]:
        """The blocks that run, or do not, as its branch goes."""
        for successor in block.successors:
            step: ins.Block | None = successor
            while step is not None and step is not self.flow.post_dominator.get(block):
                yield step
                step = self.flow.post_dominator.get(step)

    def _arrays(self, accesses: Iterable[ins.Instruction]) -> set[Allocation]:
        return {array for each in accesses for at in each.effects().addresses for array in self.pointers.targets(at)}

    def sources(self, finding: Finding) -> tuple[set[Value], list[ins.Instruction]]:
        """The values that decide whether and where its accesses happen, and the reads among their instructions."""
        values: set[Value] = set()
        seen: set[object] = set()
        reads = []
        sites = [each for access in finding.accesses for each in self.at[access.location]]
        pending: list[Value | ins.Block] = [self.home[each] for each in sites]
        pending += [address for each in sites for address in each.effects().addresses]
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            if isinstance(node, ins.Block):
                pending += self.deciders[node]
                continue
            values.add(node)
            if source := self.definitions.get(node):
                pending += [*source.operands(), self.home[source]]
                pending += [block for block, _ in source.incoming] if isinstance(source, ins.Phi) else []
                reads += [source] * bool(source.effects().memory)
                for array in (each for each in self._arrays([source]) if each.space != "global" and each not in seen):
                    seen.add(array)
                    pending += [operand for writer in self.writers[array] for operand in writer.operands()]
        return values, reads

    def described(self, finding: Finding) -> Finding:
        launch, witness = self.launch, finding.witness
        if witness is None:
            return finding
        values, reads = self.sources(finding)
        # An integer may decide the length of an array, and so a fault, without reaching the access.
        array = next((each for each in self.kernel.allocations if each.name == finding.array), None)
        is_open = array and array.size is None and (array.space != "shared" or launch.shared_bytes is None)
        by_length = finding.kind == "bad-launch" or (finding.kind == "out-of-bounds" and is_open)
        arguments = [
            each.name
            for each in self.kernel.parameters
            if each.name in finding.values
            and (each.register in values or (by_length and each.register.type.kind == "int"))
        ]
        sizes = [name for name in arguments if name not in launch.arguments]
        # A block that is too small is what leaves values unwritten.
        any_block = 0 if finding.kind == "uninitialised" else _SMALLEST
        sizes += [
            name
            for name, size in zip(DIMENSION_NAMES, (*witness.block, *witness.grid), strict=True)
            if launch.size(name) is None and not (launch.origin and sizes)
            if size > (any_block if name == "blockDim.x" else _SMALLEST)
        ]
        contents = [
            array.name
            for array in self._arrays(reads)
            if array.space in ("global", "constant")
            and (array.initial is None or any(cell.array == array.name for cell in witness.cells))
            and array is not LOADED
            and array.name not in launch.arrays
        ]
        is_data = finding.approximation_class != "CIDI"
        needs = Circumstances(tuple(arguments), tuple(sizes), tuple(sorted(contents)) if is_data else ())
        return replace(finding, circumstances=needs, explanations=(*finding.explanations, *self._aliasing(finding)))

    def _aliasing(self, finding: Finding) -> list[str]:
        """Where the two accesses go through different arguments, the launch is why they meet."""
        if finding.kind != "race":
            return []
        first, second = (self._arguments_behind(access.location) for access in finding.accesses)
        if not first or not second or first & second:
            return []
        names = " and ".join(each.name for each in self._all_pointers() if each.name in first | second)
        if any(first & set(group) and second & set(group) for group in self.launch.aliases):
            return [f"{names} are aliased: the launch passes one array as both"]
        for pointer, anchor, _, scale in self.kernel.displaced:
            if pointer.name in first | second:
                verb, passes = ("may be", "may pass") if self.launch.doubt else ("are", "passes")
                distance = f", and {pointer.name}_offset is the distance from {anchor}" if scale else ""
                return [f"{names} {verb} aliased: the launch {passes} pointers into one array{distance}"]
        return []

    def _all_pointers(self) -> list[Parameter]:
        pointers = [*self.kernel.parameters, *(pointer for pointer, *_ in self.kernel.displaced)]
        return sorted((each for each in pointers if each.pointee), key=lambda each: each.position)

    def _arguments_behind(self, location: Location) -> set[str]:
        names: dict[Value, str] = {each.register: each.name for each in self._all_pointers()}
        pending = [at.address for each in self.at[location] for at in each.effects().memory]
        found, seen = set(), set()
        while pending:
            value = pending.pop()
            if value in names:
                found.add(names[value])
            elif value not in seen and isinstance(source := self.definitions.get(value), ins.Pure):
                seen.add(value)
                pending += source.operands()
        return found
