"""The protocol as text, in the source's names."""

from collections.abc import Iterator
from itertools import groupby
from math import prod

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AsyncOperation, ProxyFence, RegisterConflict, TensorCoreCommit, TensorCoreFence
from raceproof.ir.clusters import ClusterBarrier, Elect
from raceproof.ir.pointsto import LOADED
from raceproof.smt.arithmetic import floor_divide, modulo
from raceproof.smt.booleans import all_of, conjuncts, given
from raceproof.smt.display import show
from raceproof.smt.terms import TRUE, ZERO, Term, combine, constant_part, monomials
from raceproof.static.protocol.events import Binding, Event, Fact, Marker, Meeting, MemoryAccess, Protocol, Repeat

_INDENT = "    "


def protocol_text(protocol: Protocol) -> str:
    return "\n".join(_Printer(protocol).lines(protocol.body, TRUE))


class _Printer:
    def __init__(self, protocol: Protocol) -> None:
        self.names: dict[Term, str] = {}
        shown = [event for event in protocol.events if self._is_shown(event)]
        used = {term for event in shown for term in (event.guard, *_terms_of(event))}
        self.variables = frozenset[Term]().union(*(term.variables for term in used))

    def _is_shown(self, event: Event) -> bool:
        if isinstance(event, Repeat):
            return any(map(self._is_shown, event.body))
        hidden = isinstance(event, Binding) or (isinstance(event, Fact) and event.implicit)
        hidden |= isinstance(event, Meeting) and isinstance(event.instruction, ins.NamedBarrier)  # its step is shown
        return not (hidden or isinstance(event.instruction, ins.Exit))

    def lines(self, events: list[Event], known: Term) -> Iterator[str]:
        listed = [event for event in events if self._is_shown(event) or self._is_declared(event)]
        for guard, group in groupby(listed, lambda event: given(event.guard, known)):
            if guard is not TRUE:
                yield f"if {show(guard, self.names)}:"
            for event in group:
                yield from (_INDENT * (guard is not TRUE) + line for line in self._event(event))

    def _is_declared(self, event: Event) -> bool:
        return (
            isinstance(event, Binding)
            and event.steers
            and event.value.op not in ("constant", "variable")
            and event.value.variables <= self.variables
        )

    def _event(self, event: Event) -> Iterator[str]:
        place = f"  // line {event.instruction.location.line}"
        if isinstance(event, Binding):
            stepped = any(event.value is loop.counter + 1 for loop in event.loops)
            if event.value not in self.names and not stepped:
                yield f"let {event.name} = {show(event.value, self.names)}"
                self.names = {term: name for term, name in self.names.items() if name != event.name}
                self.names[event.value] = event.name
        elif isinstance(event, Repeat):
            outside = dict(self.names)
            self.names[event.counter] = self._counter_name(event)
            leading = next((each.guard for each in event.body if self._is_shown(each)), TRUE)
            test = all_of(*(part for part in conjuncts(event.continues) if part in conjuncts(leading)))
            rest = given(event.continues, test)
            yield (
                f"for {show(event.counter, self.names)} = 0, 1, ..."
                + ("" if test is TRUE else f" while {show(test, self.names)}")
                + f":{place}"
            )
            yield from (_INDENT + line for line in self.lines(event.body, test))
            if rest is not TRUE:
                yield f"{_INDENT}go on if {show(rest, self.names)}"
            self.names = outside
        else:
            yield self._statement(event) + place

    def _counter_name(self, loop: Repeat) -> str:
        """The source's own counter, if it counts rounds from 0."""
        same = (each.name for each in loop.body if isinstance(each, Binding) and each.value is loop.counter)
        return next(same, "round" + "'" * len(loop.loops))

    def _statement(self, event: Event) -> str:
        instruction = event.instruction
        if isinstance(event, MemoryAccess):
            scope = f" ({event.atomicity.scope}, {event.atomicity.order})" if event.atomicity else ""
            block = f" of block {show(event.owner, self.names)}" if event.owner else ""
            return f"{'asynchronous ' * event.asynchronous}{event.mode} {self._element(event)}{block}{scope}"
        if isinstance(event, Fact):
            return f"assume {show(event.condition, self.names)}"
        match instruction:
            case ins.Barrier():
                return f"sync {instruction.scope}"
            case ins.WarpOperation(op):
                mask = (
                    f", mask {show(event.mask, self.names)}"
                    if isinstance(event, Meeting) and event.mask and not event.mask.is_constant
                    else ""
                )
                return ("sync warp" if op == "sync" else f"warp {op.replace('_', ' ')}") + mask
            case ins.Fence(atomicity):
                return f"fence ({atomicity.scope})"
            case ins.WaitCopies(pending):
                return f"wait for all but {pending} groups of copies"
            case ins.PhaseBarrier(op):
                return f"mbarrier {op.replace('_', ' ')}"
            case ClusterBarrier(op):
                return f"cluster {op}"
            case ProxyFence(covers):
                return f"proxy fence ({covers.replace('_', ' ')})"
            case TensorCoreFence(side):
                return f"tensor core fence ({side})"
            case AsyncOperation() | TensorCoreCommit():
                return "mbarrier counts the operation"
            case RegisterConflict():
                return "use of a product's registers"
            case Elect():
                return "warp elect"
            case ins.PipelineStep(op):
                return f"pipeline {op}"
            case ins.Unmodelled(reason):
                return f"unknown: {reason}"
        assert isinstance(event, Marker)
        return {ins.CommitCopies: "commit copies", ins.NamedBarrier: "named barrier", ins.Trap: "trap"}[
            type(instruction)
        ]

    def _element(self, touch: MemoryAccess) -> str:
        allocation, offset, element = touch.allocation, touch.offset, touch.allocation.element
        within = modulo(offset, element.size) if element and element.size else offset
        fields = [
            each for each in (element.fields if element else ()) if within.is_constant and each.offset == within.low
        ]
        whole = element is not None and within is ZERO and touch.size.low == element.size
        if (
            element is None
            or not touch.size.is_constant
            or not (whole or (fields and fields[0].type.size == touch.size.low))
        ):
            name = "memory" if allocation is LOADED else allocation.name
            return f"{show(touch.size, self.names)} bytes of {name} at byte {show(offset, self.names)}"
        index, subscripts = floor_divide(offset, element.size), []
        for axis in range(1, len(allocation.shape)):
            row, index = _split_row(index, prod(allocation.shape[axis:]) or 1)
            subscripts.append(row)
        subscripts += [index] * (bool(allocation.shape) or allocation.size is None)
        return (
            allocation.name
            + "".join(f"[{show(each, self.names)}]" for each in subscripts)
            + ("" if whole else fields[0].path)
        )


def _split_row(index: Term, length: int) -> tuple[Term, Term]:
    row = combine(
        [(part, scale // length) for part, scale in monomials(index) if scale % length == 0],
        int(constant_part(index) / length),
    )
    return row, index - row * length


def _terms_of(event: Event) -> list[Term]:
    return (
        [event.offset, event.size]
        if isinstance(event, MemoryAccess)
        else [event.continues]
        if isinstance(event, Repeat)
        else []
    )
