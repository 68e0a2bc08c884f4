"""Turns the solver's model of a memory alarm into a finding with a small witness."""

from dataclasses import replace

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import BulkCopy
from raceproof.ir.lengths import is_dynamic_shared
from raceproof.ir.values import Allocation
from raceproof.results import Access, Finding, Mode, Witness
from raceproof.smt.rewriting import Model, approximations
from raceproof.smt.terms import Term
from raceproof.static.memory.alignment import Aligned
from raceproof.static.memory.bounds import EndsInside, NotNull
from raceproof.static.memory.extents import Extent, extent_of
from raceproof.static.memory.initialisation import Assigned, SourcePresent, Written
from raceproof.static.memory.search import MemoryAlarm
from raceproof.static.memory.unwritten_inputs import NeverFilled
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.witnesses import AlarmReport
from raceproof.wording.faults import FaultyAccess, worded


class FaultReport(AlarmReport):
    def __init__(self, found: MemoryAlarm) -> None:
        super().__init__(found.alarm)
        self.obligation = found.obligation
        self._questions = found.alarm.questions
        self.exact &= not isinstance(found.obligation, NeverFilled)
        event = found.obligation.event
        self.exact &= not isinstance(event, MemoryAccess) or (event.certain and not event.is_operation)

    @property
    def is_plain(self) -> bool:
        """Whether it is worth showing with no replay. An uninitialised value is, where nothing can have written it."""
        obligation = self.obligation
        if isinstance(obligation, Written):
            return not obligation.has_writers
        if isinstance(obligation.event, MemoryAccess) and obligation.event.is_operation:
            return isinstance(obligation.event.instruction, BulkCopy)  # the others stand for more bytes than they touch
        return not isinstance(obligation, Assigned | SourcePresent) or not approximations(self.formula)

    def may_show_as(self, finding: Finding) -> bool:
        """A run stops at its first fault, which may be at another access to the array."""
        own = self.finding
        return finding.kind == own.kind and (finding.array == own.array or finding.lines == own.lines)

    def _stays_in_bounds(self) -> list[Term]:
        """A run goes on after a fault, so earlier ones do no harm."""
        return []

    def _finding(self, model: Model) -> Finding:
        ((side, event),) = self.violation.sides
        access = self._access(model, side, event)
        finding = worded(self._fault(model, access), self._protocol.symbols.launch)
        if isinstance(self.obligation, NeverFilled):
            remark = f"the host allocates {finding.array} and passes it to no earlier launch, copy or call"
            finding = replace(finding, explanations=(*finding.explanations, remark))
        return replace(
            finding,
            confirmed=self.exact,
            approximation_class=self.approximation_class,
            approximated=self.approximated,
            values=self._values(model),
            witness=self._with_lengths(self._witness(model, [access]), model),
        )

    def _extent(self, array: Allocation) -> Extent:
        obligation = self.obligation
        if isinstance(obligation, EndsInside) and obligation.touch.allocation is array:
            return obligation.extent
        return extent_of(array, self._questions)

    def _with_lengths(self, witness: Witness, model: Model) -> Witness:
        """Those that the model decides. A replay chooses the others."""
        lengths, offsets = {}, {}
        for array in self._protocol.symbols.kernel.allocations if self.obligation.kind != "uninitialised" else ():
            end, before, _ = self._extent(array)
            if (array.is_argument or is_dynamic_shared(array)) and end and end.variables <= self.formula.variables:
                lengths[array.name] = model.value(end)
            if before and before.variables <= self.formula.variables and model.value(before):
                offsets[array.name] = model.value(before)
        return replace(witness, lengths=lengths, offsets=offsets)

    def _fault(self, model: Model, access: Access) -> FaultyAccess:
        obligation, event = self.obligation, self.obligation.event
        if isinstance(obligation, SourcePresent):
            return FaultyAccess(
                "uninitialised", replace(access, mode="read"), None, model.value(obligation.shuffle.source)
            )
        if isinstance(obligation, Assigned):
            reads = (
                each for each in self._protocol.symbols.kernel.instructions() if isinstance(each, ins.VariableRead)
            )
            read = next((each for each in reads if each.variable is obligation.variable), None)
            access = replace(access, mode="read", location=read.location if read else access.location)
            return FaultyAccess("uninitialised", access, obligation.variable, read.offset if read else 0)
        if isinstance(obligation, NotNull) or not isinstance(event, MemoryAccess):
            mode: Mode = "write" if event.instruction.effects().writes else "read"
            return FaultyAccess("out-of-bounds", replace(access, mode=mode), None, 0)
        assert obligation.kind != "bad-launch"
        end, before = (None, None) if obligation.kind == "uninitialised" else self._extent(event.allocation)[:2]
        return FaultyAccess(
            obligation.kind,
            access,
            event.allocation,
            model.value(obligation.byte if isinstance(obligation, Written) else event.offset),
            model.value(event.size),
            model.value(end) if end else None,
            model.value(before) if before else 0,
            obligation.alignment if isinstance(obligation, Aligned) else 1,
        )
