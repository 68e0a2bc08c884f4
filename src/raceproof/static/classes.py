"""FaialAA's approximation analysis: whether approximated values decide when, and where, a thread accesses memory."""

from collections.abc import Iterable
from typing import NamedTuple

from raceproof.results import ApproximationClass
from raceproof.smt.rewriting import approximations
from raceproof.smt.terms import Symbol, Term, subterms
from raceproof.static.protocol.events import Binding, Event, MemoryAccess, Protocol


class Dependence(NamedTuple):
    control: list[Term]  # the approximated values that decide whether the events happen
    data: list[Term]  # those that decide which bytes they touch

    @property
    def approximation_class(self) -> ApproximationClass:
        if self.control:
            return "CDDD" if self.data else "CDDI"
        return "CIDD" if self.data else "CIDI"


def approximated_terms(roots: Iterable[Term]) -> list[Term]:
    return [term for term in subterms(*roots) if term.op == "apply" and term.symbol.approximated]


def dependence(events: Iterable[Event]) -> Dependence:
    control: list[Term] = []
    data: list[Term] = []
    for event in events:
        control += [event.guard, *(term for loop in event.loops for term in (loop.guard, loop.continues))]
        if isinstance(event, MemoryAccess):
            # An index that counts up to an approximated bound is approximated too.
            data += [
                event.offset,
                event.size,
                *(loop.continues for loop in event.loops if loop.counter in event.offset.variables),
            ]
    return Dependence(approximated_terms(control), approximated_terms(data))


def source_names(protocol: Protocol, approximated: list[Term]) -> tuple[str, ...]:
    """The user's variables that hold these values, or else the arrays and operations that they come from."""
    bound: dict[Term, str] = {}
    for event in protocol.events:
        if isinstance(event, Binding):
            bound.setdefault(event.value.args[0] if event.value.op == "wrap" else event.value, event.name)

    def name(term: Term) -> str | None:
        symbol: Symbol = term.symbol
        derived = symbol.role == "function" and approximations(*term.args)
        return bound.get(term) or symbol.variable or (None if derived else symbol.name)

    return tuple(dict.fromkeys(filter(None, map(name, approximated))))
