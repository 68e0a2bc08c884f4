"""Tells a condition on sizes from an excuse, which only keeps the kernel from doing what it is for.

    kernel<<<(n + 255) / 256, 256>>>(x, n);     x[blockIdx.x * 256 + threadIdx.x] = 0;

`n % 256 == 0` would keep this in bounds, but the host rounds `n` up because it need not be a multiple: the kernel lacks
its tail guard. Nor is it a condition if a launch in the source breaks it, or if it leaves the access unreachable, a
loop with one round, a block with one thread or the grid with one block. Refusing a condition never gives a proof.
"""

from collections.abc import Iterator
from functools import cached_property

from raceproof.core.expression import Expression, Operation
from raceproof.ir.scopes import Scope
from raceproof.smt.arithmetic import modulo, remainder
from raceproof.smt.booleans import all_of, as_condition, at_most, conjuncts, differ
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.rewriting import replacing
from raceproof.smt.terms import FALSE, TRUE, Symbol, Term, constant_part, in_order, subterms, variable
from raceproof.static.memory.obligations import Obligation
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.questions import Questions, wieldy


class Excuses:
    def __init__(self, questions: Questions) -> None:
        self._questions = questions
        self._symbols = questions.protocol.symbols
        self._solver = questions.solver

    @cached_property
    def _launches(self) -> list[Term]:
        """Each launch of the source, where several were joined into this one."""
        symbols, found = self._symbols, []
        for whole in symbols.launch.assumed():
            pending: list[Expression] = [whole] if isinstance(whole, Operation) and whole.op == "||" else []
            while pending:
                part = pending.pop()
                if isinstance(part, Operation) and part.op == "||":
                    pending += part.operands
                elif isinstance(part, Operation) and part.op in ("==", "&&"):
                    found.append(as_condition(self._questions.assumptions.number(part)))
        return found

    def breaking_launch(self, before: Term, conditions: Term) -> Term | None:
        """A launch of the source that cannot meet the conditions: TRUE if none can."""
        launch = all_of(self._questions.launch, before)
        is_free = len(conditions.variables) == 1 and conditions.op == "<=0" and not conditions.has_applications
        if is_free and conditions.variables.isdisjoint(launch.variables) and not self._launches:
            return None
        if self._solver.refutes(all_of(launch, conditions)):
            return TRUE
        bearing = (each for each in self._launches if self._solver.refutes(all_of(launch, each, conditions)))
        return next((each for each in bearing if not self._solver.refutes(all_of(launch, each))), None)

    @cached_property
    def _roundings(self) -> dict[Term, Term]:
        """Each quotient by which the host rounds a size up to whole blocks, with that size."""
        grid, found = set(self._symbols.grid_size), {}
        for test in conjuncts(self._questions.assumptions.condition):
            formula = test.args[0] if test.op == "==0" and not test.variables.isdisjoint(grid) else TRUE
            for each in subterms(formula):
                if each.op in ("/", "//") and each.variables.isdisjoint(grid):
                    top, bottom = each.args
                    size = top - constant_part(top) if bottom.is_constant else top - bottom + 1
                    is_floor = top is size or (not bottom.is_constant and not bottom.variables <= top.variables)
                    if not is_floor or (each in formula.args and (constant_part(formula) or len(formula.args) > 2)):
                        found[each] = top if is_floor else size
        return found

    def _spare_threads(self) -> Iterator[Term]:
        """That each size which the host rounds up to whole blocks is no multiple."""
        for blocks, size in self._roundings.items():
            yield from (differ(modulo(size, 2), 0), differ(remainder(size, blocks.args[1]), 0))

    def _limits_the_tail(self, test: Term) -> bool:
        """As `(n + 127) / 128 * 128 <= n + 3` does, which compares a size with what it is rounded to."""
        rounded = [each for each in subterms(test) if each in self._roundings]
        rest = replacing(test, {each: variable(Symbol("blocks", "auxiliary", 1, 1 << 31)) for each in rounded})
        return any(self._roundings[each].variables <= rest.variables for each in rounded)

    def hides_tail(self, obligation: Obligation, test: Term) -> bool:
        """A quick look for the commonest excuse."""
        if obligation.kind == "out-of-bounds" and self._limits_the_tail(test):
            return True
        if obligation.kind == "misaligned" or not any(each.op in ("mod", "%") for each in subterms(test)):
            return False
        launch = self._questions.launch
        wishes = (each for each in self._spare_threads() if each.variables == test.variables)
        return any(
            self._solver.refutes(all_of(test, each)) and not self._solver.refutes(all_of(launch, each))
            for each in wishes
        )

    def is_excuse(self, obligation: Obligation, before: Term, conditions: Term) -> bool:
        symbols, event = self._symbols, obligation.event
        pair = Pair(symbols, Scope.THREAD)
        reached = self._questions.complete(pair, wieldy(all_of(before, symbols.inside, event.reached)), (event,))
        if obligation.kind == "misaligned":
            return self._questions.never(pair, before, event.reached, conditions)
        wishes = [at_most(1, loop.counter) for loop in event.loops]
        sizes = [each for each in in_order(conditions.variables) if each.symbol.role == "argument"]
        # In `table[mode]`, the argument is no size, and need not go beyond 1.
        if isinstance(event, MemoryAccess) and is_uniform(event.offset):
            sizes = [each for each in sizes if each not in event.offset.variables]
        wishes += [at_most(2, each) for each in (*symbols.block_size, *symbols.grid_size, *sizes)]
        # `outer == 1 || depth == 1` refuses no single wish, but it does refuse them all together.
        together = all_of(*(at_most(2, each) for each in sizes if each.high > 1))
        wishes += self._spare_threads()
        wishes = [each for each in dict.fromkeys(wishes) if each not in (TRUE, FALSE)]
        if not self._solver.refutes(all_of(reached, conditions, *wishes)):
            return False
        return any(
            self._solver.refutes(all_of(reached, conditions, wish))
            and (wish is TRUE or not self._solver.refutes(all_of(reached, wish)))
            for wish in [TRUE, *wishes, together]
        )
