"""Says when a value is really used, so that one which is read and then dropped is no fault.

    float other = __shfl_down_sync(~0u, sum, gap);  if (lane + gap < count) sum += other;

Here `other` is used only where `lane + gap < count`. The condition follows each use forward to a branch, an address or
global memory, and collects the guards on the way. Later rounds and other threads get fresh variables, for which the
solver may choose any values. Wherever it gives up, the value counts as used.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from raceproof.ir import instructions as ins
from raceproof.ir.flow import Flow, Loop
from raceproof.ir.values import Register, Value
from raceproof.smt.booleans import all_of, any_of, at_most, equal, less, negate
from raceproof.smt.rewriting import Substitution, at
from raceproof.smt.terms import FALSE, TRUE, ZERO, Term, in_order, variable
from raceproof.static.memory.exposure import Exposure, hides_its_values, may_be_unwritten, needed_operands
from raceproof.static.protocol.events import Event, Fork, MemoryAccess, Protocol

_MAX_STEPS = 2000  # for one question
_MAX_DEPTH = 90
_MAX_SIZE = 4000
_MAX_HOPS = 6  # between threads; one through memory counts as three
_MAX_READERS = 8

Rounds = tuple[Term, ...]


def renaming(terms: list[Term], *roles: str) -> Substitution:
    """Fresh variables for those in the terms that have these roles."""
    own = in_order({each for term in terms for each in term.variables if each.symbol.role in roles})
    return Substitution({each: variable(replace(each.symbol)) for each in own})


class RealUses:
    def __init__(self, protocol: Protocol, exposure: Exposure) -> None:
        self._symbols, self._exposure = protocol.symbols, exposure
        kernel, trail = protocol.symbols.kernel, protocol.trail
        flow = Flow(kernel)
        self._loops: dict[ins.Block, list[Loop]] = {each: list(flow.loops_around(each))[::-1] for each in flow.order}
        self._users: dict[Value, dict[ins.Instruction, ins.Block]] = defaultdict(dict)
        for block in kernel.blocks:
            for each in block.instructions:
                for value in each.operands():
                    self._users[value][each] = block
        self._forks = {(each.instruction, each.rounds): each for each in trail.forks}
        self._shuffles = {(each.instruction, each.rounds): each for each in trail.shuffles}
        self._visits: dict[ins.Block | None, list[Fork]] = defaultdict(list)
        for fork in trail.forks:
            self._visits[fork.block] += [fork] * (not isinstance(fork.instruction, ins.Select))
        self._accesses = protocol.all_accesses
        self._touches: dict[tuple[ins.Instruction, Rounds], list[MemoryAccess]] = defaultdict(list)
        for touch in self._accesses:
            self._touches[touch.instruction, touch.rounds].append(touch)
        self._known: dict[object, Term] = {}
        self._under_way: frozenset[tuple[ins.Phi, Fork]] = frozenset()
        self._steps = self._depth = self._hops = 0

    def of_event(self, event: Event) -> Term:
        """When what a read or a shuffle yields is used."""
        self._steps = _MAX_STEPS
        return self._of_outcome(event.instruction, self._visit_of(event))

    def of_operand(self, value: Value) -> list[tuple[Fork, Term]]:
        """For each execution of an instruction that takes this value, which is no register: when it is used."""
        self._steps = _MAX_STEPS
        found = []
        for user, block in self._users[value].items():
            if isinstance(user, ins.Phi):
                sources = (source for source, each in user.incoming if each == value)
                found += [(end, self._along(user, block, end)) for source in sources for end in self._visits[source]]
            else:
                found += [(visit, self._through(user, value, visit)) for visit in self._visits[block]]
        return [(visit, condition) for visit, condition in found if condition is not FALSE]

    def _visit_of(self, event: Event) -> Fork:
        assert event.block
        return self._forks[event.block.instructions[-1], event.rounds]

    def _shared_depth(self, visit: Fork, block: ins.Block) -> int:
        assert visit.block
        return sum(one is other for one, other in zip(self._loops[visit.block], self._loops[block], strict=False))

    def _from(self, visit: Fork, block: ins.Block, need: Callable[[Fork], Term]) -> Term:
        """What the executions of the block need that can follow this visit in the same rounds."""
        depth, found = self._shared_depth(visit, block), FALSE
        for later in self._visits[block]:
            if later.rounds[:depth] == visit.rounds[:depth]:
                left = (negate(loop.continues) for loop in visit.loops if loop not in later.loops)
                found = any_of(found, all_of(*left, need(later)))
        return found

    def _of_register(self, register: Register, visit: Fork) -> Term:
        key = (register, visit, self._under_way, self._hops)
        if key not in self._known:
            self._steps -= 1
            if self._steps < 0 or self._depth > _MAX_DEPTH:
                return TRUE
            self._depth += 1
            found = FALSE
            for user, block in self._users[register].items():
                if found is not visit.reached and found is not TRUE:
                    found = any_of(found, self._by_user(register, visit, user, block))
            self._depth -= 1
            self._known[key] = found if found.size < _MAX_SIZE else visit.reached
        return self._known[key]

    def _by_user(self, register: Register, visit: Fork, user: ins.Instruction, block: ins.Block) -> Term:
        if not isinstance(user, ins.Phi):
            return self._from(visit, block, lambda later: self._through(user, register, later))
        sources = (source for source, value in user.incoming if value is register)
        return any_of(*(self._from(visit, source, lambda end: self._along(user, block, end)) for source in sources))

    def _through(self, user: ins.Instruction, value: Value, visit: Fork) -> Term:
        if value in needed_operands(user):
            return visit.reached
        if user not in self._exposure.instructions:
            return FALSE
        if isinstance(user, ins.Select) and value != user.condition:
            taken = self._forks[user, visit.rounds].condition
            chosen = any_of(*[taken] * (value == user.if_true), *[negate(taken)] * (value == user.if_false))
            return all_of(chosen, self._of_outcome(user, visit))
        if (user, visit.rounds) in self._shuffles and isinstance(user, ins.WarpOperation):
            return visit.reached if value in user.arguments[1:] else self._by_other_lane(user, visit)
        is_dealt = isinstance(user, ins.TileAccess) and user.matrices  # to a row whose address another lane gives
        if user.effects().synchronisation or is_dealt or isinstance(user, ins.WarpOperation | ins.Arbitrary):
            return visit.reached  # other threads may get it
        return self._of_outcome(user, visit)

    def _of_outcome(self, instruction: ins.Instruction, visit: Fork) -> Term:
        if hides_its_values(instruction):
            return visit.reached
        stores = (each for each in self._touches[instruction, visit.rounds] if each.writes)
        result = self._of_register(instruction.result, visit) if instruction.result else FALSE
        return any_of(result, *map(self._of_stored, stores))

    def _along(self, phi: ins.Phi, block: ins.Block, end: Fork) -> Term:
        """When the phi takes its value from the edge out of `end`, and that is used."""
        if phi not in self._exposure.instructions:
            return FALSE
        assert phi.result
        result, branch, loops = phi.result, end.instruction, self._loops[block]
        taken = negate(end.condition) if isinstance(branch, ins.Branch) and branch.if_false is block else end.condition
        edge, depth = all_of(end.reached, taken), len(loops)
        if not loops or loops[-1].header is not block:
            return all_of(edge, self._from(end, block, lambda visit: self._of_register(result, visit)))
        goes_back, found = self._shared_depth(end, block) == depth, FALSE
        outer = self._shared_depth(end, block) - goes_back
        for visit in (each for each in self._visits[block] if each.rounds[:outer] == end.rounds[:outer]):
            counter = visit.rounds[-1]
            if not counter.is_constant:
                need = (
                    self._in_later_round(phi, visit) if goes_back else at(self._of_register(result, visit), counter, 0)
                )
            else:
                is_next = counter is (end.rounds[depth - 1] + 1 if goes_back else ZERO)
                need = self._of_register(result, visit) if is_next else FALSE
            found = any_of(found, need)
        return all_of(edge, found)

    def _in_later_round(self, phi: ins.Phi, visit: Fork) -> Term:
        """Any round but the first counts, so going round once more adds nothing."""
        assert phi.result
        before = self._under_way
        if (phi, visit) in before:
            return FALSE
        self._under_way = before | {(phi, visit)}
        need = all_of(at_most(1, visit.rounds[-1]), self._of_register(phi.result, visit))
        self._under_way = before
        return renaming([need], "counter")(need)

    def _elsewhere(self, hops: int, need: Callable[[], Term]) -> Term:
        if self._hops + hops > _MAX_HOPS:
            return TRUE
        before, self._under_way = self._under_way, frozenset()
        self._hops += hops
        found = need()
        self._hops -= hops
        self._under_way = before
        return found

    def _by_other_lane(self, instruction: ins.WarpOperation, visit: Fork) -> Term:
        symbols, shuffle = self._symbols, self._shuffles[instruction, visit.rounds]
        need = all_of(symbols.inside, self._elsewhere(1, lambda: self._of_outcome(instruction, visit)))
        source = symbols.warp * symbols.target.warp_size + shuffle.source
        other = renaming([need, *symbols.thread], "thread")
        return all_of(visit.reached, other(need), equal(other(source), symbols.rank))

    def _of_stored(self, store: MemoryAccess) -> Term:
        """When the bytes are read again, by any thread that can and in any round, and then used."""
        reads = [
            each
            for each in self._accesses
            if each.allocation is store.allocation
            and each.mode != "write"
            and each.instruction in self._exposure.instructions
        ]
        if not may_be_unwritten(store.allocation) or len(reads) > _MAX_READERS or not store.certain:
            return store.reached
        found = FALSE
        for read in reads:
            used = self._elsewhere(3, partial(self._of_outcome, read.instruction, self._visit_of(read)))
            need = all_of(self._symbols.inside, read.reached, used)
            roles: tuple[str, ...] = ("counter",) if store.allocation.space == "local" else ("counter", "thread")
            if store.owner is not None or read.owner is not None:
                roles += ("block",)  # through a cluster, another block can read it
            other = renaming([need, read.offset, read.size], *roles)
            gap = other(read.offset) - store.offset
            found = any_of(found, all_of(other(need), less(-other(read.size), gap), less(gap, store.size)))
        return all_of(store.reached, found)
