"""Tells a condition from an excuse, which only keeps the kernel from doing what it is for."""

from raceproof.core.expression import Expression
from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, at_most
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.solving.solver import Effort
from raceproof.smt.terms import TRUE, Term, subterms
from raceproof.static.alarms import Suspicion
from raceproof.static.assumptions import Assumptions
from raceproof.static.checks.races import overlap
from raceproof.static.conditions.ladders import is_one
from raceproof.static.protocol.events import Event, MemoryAccess
from raceproof.static.questions import wieldy


def _later_rows(event: Event) -> list[Term]:
    """Where a thread finds its row or column by dividing its number by a width, that it is past the first row."""
    terms = subterms(event.offset, event.reached) if isinstance(event, MemoryAccess) else ()
    # The size of a ring is no width: it does not decide which threads take part.
    divisions = (
        term.args
        for term in terms
        if term.op in ("/", "//") or (term.op in ("%", "mod") and term.args[1] in event.reached.variables)
    )
    return [
        at_most(width, number)
        for number, width in divisions
        if width.op == "variable" and width.symbol.role == "argument"
        if not (is_uniform(number) or number.has_applications)
    ]


class Meaning:
    def __init__(self, suspicion: Suspicion, ignored_axes: list[Expression]) -> None:
        self._violation = suspicion.violation
        self._questions = suspicion.questions
        self._solver = suspicion.questions.solver
        self._symbols = suspicion.questions.protocol.symbols
        self._ignored_axes = ignored_axes

    def _under(self, formula: Term, conditions: list[Expression]) -> Term:
        assumptions = Assumptions(self._symbols, conditions)
        return all_of(formula, assumptions.condition, assumptions.about_elements(formula))

    def survives(self, conditions: list[Expression]) -> bool:
        """Two such threads can still make both accesses, with loops of several rounds and no axis cut down to 1."""
        violation, symbols = self._violation, self._symbols
        pair, indices = violation.pair, symbols.block if violation.pair.scope > Scope.BLOCK else symbols.thread
        if sum(axis in conditions for axis in self._ignored_axes) == sum(not each.is_constant for each in indices) > 0:
            return True
        if not all(self._reads_something_written(event, conditions) for event in violation.events):
            return False
        reached = self._questions.complete(pair, wieldy(violation.reached), violation.events)
        wishes = [
            wieldy(side(all_of(loop.continues, at_most(1, loop.counter))))
            for side, event in zip((pair.first, pair.second), violation.events, strict=True)
            for loop in event.loops
        ]
        wishes += [
            *map(pair.first, _later_rows(violation.events[0])),
            *map(pair.second, _later_rows(violation.events[1])),
        ]
        sizes = [size for size in symbols.block_size + symbols.grid_size if not size.is_constant]
        wishes += [at_most(2, size) for size in sizes if is_one(size.symbol.name) not in conditions]
        if self._solver.decide(self._under(all_of(reached, *wishes), conditions), Effort.WITNESS).model:
            return True
        return all(
            not self._solver.refutes(self._under(all_of(reached, wish), conditions))
            or (wish is not TRUE and self._solver.refutes(all_of(reached, wish)))
            for wish in [TRUE, *wishes]
        )

    def _reads_something_written(self, read: Event, conditions: list[Expression]) -> bool:
        """A block so small that a read of shared memory meets no write at all is not what the kernel is for."""
        if not isinstance(read, MemoryAccess) or read.writes or read.allocation.space != "shared":
            return True
        pair = self._violation.pair
        threads = all_of(pair.both(self._symbols.inside), pair.first(read.reached))
        return any(
            not self._solver.refutes(
                self._under(wieldy(all_of(threads, pair.second(write.reached), overlap(pair, read, write))), conditions)
            )
            for write in self._questions.protocol.accesses
            if write.writes and write.allocation is read.allocation
        )
