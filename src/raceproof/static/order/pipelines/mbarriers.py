"""The steps on an mbarrier, and the checks that tie each to one phase in every schedule.

    expect(full, 512);  copy(tile, in, 512, full);  arrive(full);          wait(full, phase & 1);

The machine lets bytes land at once. In another schedule they land later, and roles run in another order. So it checks:

1. Each arrival, expectation and copy of phase n is ordered after the end of phase n - 1. It cannot come too early.
2. Each expectation is ordered before an arrival of its phase. Once all have arrived the total is thus fixed, and the
   bytes reach it only when every copy has landed. So the phase cannot end without any of its steps.
3. A wait that sees phase n end is ordered after the end of phase n - 1, or its parity could match phase n - 2.
4. That wait is ordered before a step that phase n + 1 needs, or it could miss its phase and never end.

That `init` precedes all other steps is left to the race check, since it is a plain write.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.scopes import Scope
from raceproof.models.barrier_rules import MAX_ARRIVALS
from raceproof.smt.booleans import equal, within
from raceproof.smt.terms import ZERO, Term
from raceproof.static.order.pipelines.knowledge import BarrierPlace, Items
from raceproof.static.order.pipelines.roles import Role
from raceproof.static.order.pipelines.state import IrregularError, Moment, Phase

_MAX_BYTES_DUE = (1 << 20) - 1  # either way


class Mbarrier:
    """One step of one role. Every test is decided before anything changes, so that a step can be tried again."""

    def __init__(self, moment: Moment, items: Items, role: Role, place: BarrierPlace) -> None:
        self._moment, self._items, self._role, self._place = moment, items, role, place
        self._knowledge = moment.knowledge

    def _end_of(self, parity: int) -> int:
        return self._items.mark("end of phase", self._place, parity)

    def init(self, count: int | None) -> None:
        """With no count, the barrier is invalidated."""
        if count is not None and not 1 <= count <= MAX_ARRIVALS:
            raise IrregularError(f"an mbarrier cannot count {count} arrivals")
        self._knowledge.forget(self._end_of(0) | self._end_of(1) | self._items.holding_up[self._place])
        for holder in ("open", "open to the cluster", "ended", "ended for the cluster"):
            self._knowledge.take((self._place, holder))
        self._moment.phases.pop(self._place, None)
        if count is not None:
            self._moment.phases[self._place] = Phase(count, count, ZERO, 0)

    def probe(self, parity: int, step: ins.PhaseBarrier) -> None:
        """If it succeeds, it stands for the wait that it lets the thread skip. So check 3 must hold here already."""
        self._moment.probes[self._role, step] = self._place, parity, step.scope, step.relaxed
        self._knowledge.take((self._role, step))
        self._knowledge.add((self._role, step), self._knowledge[self._role, "all"] & self._items.signals)

    def wait(self, parity: int, step: ins.PhaseBarrier, probe: ins.Instruction | None) -> bool:
        knowledge, role, place = self._knowledge, self._role, self._place
        current = self._moment.phases[place].parity
        if parity == current:
            return False
        if probe and self._moment.probes.get((role, probe)) != (place, parity, step.scope, step.relaxed):
            raise IrregularError("this wait is skipped after a test of another barrier or phase")
        known = knowledge[role, probe or "all"]
        if knowledge.lacks(known, self._end_of(current)):
            raise IrregularError("this wait may pass on an earlier phase of the same parity")
        seen = knowledge[place, "ended"] | knowledge[place, "ended for the cluster"] * (step.scope > Scope.BLOCK)
        knowledge.add((role, "all"), seen & self._items.signals if step.relaxed else seen)
        self._hold_up(self._items.mark("wait", role, place))
        return True

    def _hold_up(self, mark: int) -> None:
        self._items.holding_up[self._place] |= mark
        self._knowledge.renew(mark)
        self._knowledge.add((self._role, "own"), mark)

    def expect(self, size: Term, released: int = 0) -> None:
        """With no size, the phase waits for the copies whose items are `released`."""
        phase, _ = self._following(0, size)
        mark = self._items.mark("expectation", self._role, self._place, is_signal=False)
        self._items.on_barrier[self._place] |= mark
        if not phase.pending:
            raise IrregularError("bytes are expected after the last arrival of their phase")
        self._moment.phases[self._place] = phase
        self._hold_up(mark)
        self._knowledge.add((self._place, "open"), released)

    def arrive(self, count: int, step: ins.PhaseBarrier) -> None:
        phase, ends = self._following(count, ZERO)
        known, items = self._moment.release(self._role, self._items), self._items
        is_local = self._place.block == self._role.block
        near = known & (items.signals | items.on_barrier[self._place])
        if not step.relaxed:
            near |= known if is_local else items.for_refills(known)
        far = known if not (step.relaxed or is_local) and step.scope > Scope.BLOCK else 0
        self._knowledge.add((self._place, "open to the cluster"), far)
        self._advance(phase._replace(arrivals=phase.arrivals - count * (step.op == "arrive_drop")), ends, near)

    def complete(self, arrivals: int, size: Term, holder: tuple[object, ...] | None, released: int = 0) -> None:
        """An operation ends, and arrives or counts its bytes. It releases its own items, which the holder gives up."""
        phase, ends = self._following(arrivals, -size)
        is_needed = arrivals > 0 or size.low > 0
        signals = self._moment.known_to(self._role) & self._items.signals * is_needed
        self._advance(phase, ends, released | signals | self._knowledge.take(holder))

    def _following(self, arrivals: int, size: Term) -> tuple[Phase, bool]:
        phase, path = self._moment.phases[self._place], self._moment.path
        if self._knowledge.lacks(self._knowledge[self._role, "all"], self._end_of(1 - phase.parity)):
            raise IrregularError("this may reach the mbarrier before its previous phase has ended")
        if not 0 <= arrivals <= phase.pending:
            raise IrregularError("more threads may arrive here than the mbarrier's phase counts")
        phase = phase._replace(pending=phase.pending - arrivals, bytes_due=phase.bytes_due + size)
        if phase.bytes_due.is_constant and not path.holds(within(phase.bytes_due, -_MAX_BYTES_DUE, _MAX_BYTES_DUE)):
            raise IrregularError("an mbarrier cannot count so many bytes")
        return phase, not phase.pending and path.holds(equal(phase.bytes_due, 0))

    def _advance(self, phase: Phase, ends: bool, released: int) -> None:
        knowledge, place = self._knowledge, self._place
        knowledge.add((place, "open"), released)
        self._moment.phases[place] = Phase(phase.arrivals, phase.arrivals, ZERO, 1 - phase.parity) if ends else phase
        if not ends:
            return
        near, far = knowledge.take((place, "open")), knowledge.take((place, "open to the cluster"))
        knowledge.add((place, "ended"), near)
        knowledge.add((place, "ended for the cluster"), far)
        if knowledge.lacks(knowledge[place, "ended"] | far, self._items.holding_up[place]):
            raise IrregularError("this may end a phase while a thread has yet to see the last one, or to expect bytes")
        knowledge.renew(self._end_of(phase.parity))
        knowledge.add((place, "ended"), self._end_of(phase.parity))
