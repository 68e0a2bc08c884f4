"""Takes one action of one role, and records which accesses it leaves unordered.

    wgmma(stage);  commit;  wait_group 0;  arrive(empty);

The product's items go to its group, from there to the role when it waits, and to the mbarrier when it arrives. An
access is unordered with every item that has executed and that its role does not hold. Nothing later in this schedule
can be ordered before it, so that finds each unordered pair when the later of the two executes.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache

from raceproof.core.errors import UndecidedError
from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import (
    PIPELINED,
    AsyncOperation,
    ProxyFence,
    TensorCoreCommit,
    TensorCoreFence,
    TensorCoreOperation,
)
from raceproof.ir.clusters import ClusterBarrier
from raceproof.ir.effects import InGroup, Queue, UntilCommit
from raceproof.ir.scopes import Scope
from raceproof.ir.target import WARP_SIZE
from raceproof.models.operation_rules import Allowance
from raceproof.smt.terms import ZERO, Term
from raceproof.static.order.pipelines.actions import Action
from raceproof.static.order.pipelines.evaluation import ScriptEvaluator
from raceproof.static.order.pipelines.gatherings import Gathering, Gatherings
from raceproof.static.order.pipelines.knowledge import BarrierPlace, Items, TrackedItem
from raceproof.static.order.pipelines.mbarriers import Mbarrier
from raceproof.static.order.pipelines.path import OpenValueError
from raceproof.static.order.pipelines.roles import WARPGROUP_SIZE, Cast, Role, commits_products
from raceproof.static.order.pipelines.script import ScriptStep, Site, is_test
from raceproof.static.order.pipelines.state import IrregularError, Moment
from raceproof.static.protocol.events import BarrierStep, Meeting


@dataclass
class Unordered:
    """For each item's bit, the items that were unordered with it when it executed."""

    between_threads: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    in_one_thread: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    # Sizes with which each of those first happened.
    examples: dict[int, list[tuple[int, Term]]] = field(default_factory=lambda: defaultdict(list))
    before_start: dict[int, Term] = field(default_factory=dict)  # of the block whose memory it touches
    after_end: dict[int, Term] = field(default_factory=dict)
    allowances: set[Allowance] = field(default_factory=set)  # those that the other pairs' order may rest on


class Machine:
    def __init__(self, evaluator: ScriptEvaluator, items: Items, cast: Cast, found: Unordered) -> None:
        self._evaluator, self._items, self._cast, self._found = evaluator, items, cast, found
        self._gatherings = Gatherings(items, cast)
        waits = (each.instruction for each in evaluator.naming.protocol.markers(ins.WaitCopies))
        self._oldest = 1 + max((each.pending for each in waits if isinstance(each, ins.WaitCopies)), default=0)
        self._gathering_at = cache(self._gathering)

    def start(self) -> Moment:
        moment = Moment(dict.fromkeys(self._cast, 0), {role: {} for role in self._cast})
        for role in self._cast:
            moment.knowledge.add((role, "all"), self._items.mark("start", role.block))
        return moment

    def end(self, moment: Moment, role: Role) -> None:
        knowledge = moment.knowledge
        knowledge.add(("end", role.block), knowledge.take((role, "all")) | knowledge.take((role, "own")))
        del moment.places[role], moment.values[role]
        self._gatherings.after_end(moment)

    def finish(self, moment: Moment) -> None:
        """A block ends with its last thread, so what any of its threads knew at its end precedes that."""
        for block, outliving in enumerate(self._items.outliving):
            late = outliving & moment.knowledge.executed & ~moment.knowledge["end", block]
            while late:
                self._found.after_end.setdefault(late & -late, moment.example())
                late &= late - 1

    def take(self, moment: Moment, role: Role, action: Action) -> bool:
        """False if the role has to wait."""
        line = action.line
        operands = [self._evaluator.value(moment, role, each, action) for each in action.operands]
        if isinstance(line, Site):
            self._touch(moment, role, line, operands)
            return True
        assert isinstance(line, ScriptStep)
        if action.kind != "step":
            numbers = tuple(map(moment.path.number, operands))
            return self._gather(moment, role, line, action.kind == "arrive", self._gathering_at(role, line, numbers))
        if isinstance(line.event, BarrierStep):
            return self._on_mbarrier(moment, role, line, operands)
        self._alone(moment, role, line.event.instruction)
        return True

    def _item(self, moment: Moment, role: Role, site: Site, operands: list[Term]) -> TrackedItem:
        barrier = self._place(moment, site.barrier, *operands[-2:]) if site.barrier else None
        owner = moment.path.number(operands[1]) if site.owner else None
        try:
            stage = moment.path.number(operands[0])
        except OpenValueError:
            stage = None
        return TrackedItem(site, role, stage, owner if owner in range(len(self._items.outliving)) else None, barrier)

    def _place(self, moment: Moment, step: BarrierStep, block: Term, offset: Term) -> BarrierPlace:
        assert step.allocation
        return BarrierPlace(moment.path.number(block), step.allocation, moment.path.number(offset))

    def _touch(self, moment: Moment, role: Role, site: Site, operands: list[Term]) -> None:
        items, knowledge, touch = self._items, moment.knowledge, site.members[0]
        item = self._item(moment, role, site, operands)
        bit = items.bit(item)
        self._record(moment, item, bit)
        knowledge.renew(bit)
        over, known = items.once_over(bit), moment.known_to(role)
        match touch.completion:
            case None:
                knowledge.add((role, "own"), over)
            case InGroup(queue):
                # The wait for a product shows that the whole warpgroup has come as far as to start it.
                has_started = queue is Queue.PRODUCTS and site.is_certain
                knowledge.add((role, queue, 0), over | known & items.signals * has_started)
            case _ if site.barrier:
                knowledge.add((role, "landing"), over)
            case UntilCommit():
                knowledge.add((role, touch.completion), over | (bit & items.tensor) << 1)

    def _record(self, moment: Moment, item: TrackedItem, bit: int) -> None:
        items, knowledge, found, role = self._items, moment.knowledge, self._found, item.role
        touch, known, own = item.site.members[0], knowledge[role, "all"], knowledge[role, "own"]
        between = knowledge.executed & items.accesses & ~items.visible(known, touch)
        within = between & items.of_role[role] & ~(items.visible(own, touch) | own & items.tensor)
        if isinstance(touch.instruction, TensorCoreOperation):
            for earlier, later in PIPELINED:
                if later == touch.instruction.op != earlier:
                    within &= ~items.of_operation[earlier]
        if touch.uses_async_proxy and touch.mode == "write":
            allowed = known >> 2 & ~(known >> 1) & items.data_of[touch.allocation]
            found.allowances.update([Allowance.UNFENCED_READ] * bool(allowed & ~items.in_async_proxy))
            found.allowances.update([Allowance.REMOTE_ARRIVAL] * bool(allowed & ~known))
        between |= bit  # for the role's other threads
        within |= bit * (touch.asynchronous and len(item.site.members) > 1)  # nothing waits between its members
        if new := between & ~found.between_threads[bit] | within & ~found.in_one_thread[bit]:
            found.examples[bit].append((new, moment.example()))
            found.between_threads[bit] |= between
            found.in_one_thread[bit] |= within
        for block, outliving in enumerate(items.outliving):
            if outliving & bit and not known & items.mark("start", block):
                found.before_start.setdefault(bit, moment.example())

    def _on_mbarrier(self, moment: Moment, role: Role, line: ScriptStep, operands: list[Term]) -> bool:
        step, threads, path = line.event, self._cast[role], moment.path
        assert isinstance(step, BarrierStep)
        instruction, place, argument = step.instruction, self._place(moment, step, *operands[:2]), operands[2]
        if not 0 <= place.block < len(self._items.outliving) or (is_test(step) and place.block != role.block):
            raise IrregularError(f"this cannot reach an mbarrier in block {place.block} of the cluster")
        barrier = Mbarrier(moment, self._items, role, place)
        if step.op in ("init", "invalidate"):
            barrier.init(path.number(argument) if step.op == "init" else None)
            return True
        if place not in moment.phases:
            return False
        match instruction:
            case ins.PhaseBarrier("test" | "test_parity"):
                parity = self._evaluator.parity_of(argument) if step.op == "test" else path.remainder(argument, 2)
                if not line.is_probe:
                    return barrier.wait(parity, instruction, line.probe.instruction if line.probe else None)
                barrier.probe(parity, instruction)
            case ins.PhaseBarrier("arrive" | "arrive_drop"):
                parity = moment.phases[place].parity
                barrier.arrive(path.number(argument) * threads, instruction)
                self._evaluator.give_token(moment, role, step, parity)
            case ins.PhaseBarrier("expect_bytes"):
                barrier.expect(argument * threads)
            case ins.PhaseBarrier("track_copies"):
                barrier.expect(ZERO, self._copies(moment, role))
            case ins.PhaseBarrier("arrive_copies"):
                barrier.complete(threads, ZERO, None, self._copies(moment, role))
            case ins.PhaseBarrier("complete_bytes") | AsyncOperation():
                barrier.complete(0, argument * threads, (role, "landing"))
            case TensorCoreCommit(blocks=blocks):
                fenced = (moment.knowledge[role, "own"] & self._items.tensor) << 1
                products = moment.knowledge[role, UntilCommit(blocks)]
                released = products | fenced | moment.release(role, self._items)
                barrier.complete(threads, ZERO, (role, "landing"), released)
            case _:
                raise UndecidedError("this step has no model in a pipeline", instruction.location)
        return True

    def _copies(self, moment: Moment, role: Role) -> int:
        bits = 0
        for age in range(self._oldest + 1):
            bits |= moment.knowledge[role, Queue.COPIES, age]
        return bits

    def _alone(self, moment: Moment, role: Role, instruction: ins.Instruction) -> None:
        knowledge, items = moment.knowledge, self._items
        match instruction:
            case ins.CommitCopies(queue):
                self._commit(moment, role, queue, knowledge.take((role, queue, 0)))
            case ins.WaitCopies(pending, queue):
                over = items.with_all_bits(items.reads) if instruction.sources_only else -1
                for age in range(pending + 1, self._oldest + 1):
                    group = knowledge.take((role, queue, age))
                    knowledge.add((role, "all" if queue is Queue.PRODUCTS else "own"), group & over)
                    knowledge.add((role, queue, age), group & ~over)
            case ProxyFence("mbarrier_init"):
                knowledge.add((role, "own"), (knowledge[role, "own"] & items.inits) << 1)
            case ProxyFence(covers):
                fenced = sum(bits for space, bits in items.ordinary.items() if covers in (space, "all"))
                for holder in ((role, "all"), (role, "own")):
                    knowledge.add(holder, (knowledge[holder] & fenced) << 1)
            case TensorCoreFence("before"):
                knowledge.add((role, "own"), (knowledge[role, "own"] & items.tensor) << 1)
            case TensorCoreFence("after"):
                knowledge.add((role, "all"), (knowledge[role, "all"] & items.tensor << 1) << 1)
            case _:
                raise UndecidedError("this step has no model in a pipeline", instruction.location)

    def _commit(self, moment: Moment, role: Role, queue: Queue, group: int) -> None:
        """Groups are held by their age, and those that every wait covers are merged."""
        for age in range(self._oldest - 1, 0, -1):
            moment.knowledge.add((role, queue, age + 1), moment.knowledge.take((role, queue, age)))
        moment.knowledge.add((role, queue, 1), group)

    def _gathering(self, role: Role, step: ScriptStep, numbers: tuple[int, ...]) -> Gathering:
        event, block = step.event, [each for each in self._cast if each.block == role.block]
        if isinstance(event, BarrierStep):
            return Gathering("named", (role.block, numbers[1]), threads=numbers[2])
        if isinstance(event.instruction, ClusterBarrier):
            return Gathering("all", "cluster", frozenset(self._cast))
        if isinstance(event, Meeting) and event.scope > Scope.WARP:
            return Gathering("all", event.scope, frozenset(block if event.scope is Scope.BLOCK else self._cast))
        size = WARP_SIZE if isinstance(event, Meeting) else WARPGROUP_SIZE
        roles = [each for each in block if each.first_thread // size == role.first_thread // size]
        if not isinstance(event, Meeting):
            return Gathering("all", "warpgroup", frozenset(roles), WARPGROUP_SIZE)
        named = {each: {numbers[0] >> thread % size & 1 for thread in each.threads} for each in roles}
        if named[role] != {1} or {0, 1} in named.values():
            raise UndecidedError("a mask that divides lanes which act alike", event.instruction.location)
        name: Hashable = "warp" if event.orders and not step.is_blind else event
        return Gathering("all", name, frozenset(each for each in roles if named[each] == {1}))

    def _gather(self, moment: Moment, role: Role, step: ScriptStep, arrives: bool, gathering: Gathering) -> bool:
        if arrives:
            self._gatherings.arrive(moment, role, gathering, self._brought(moment, role, step))
            return True
        learnt = self._gatherings.leave(moment, role, gathering)
        if learnt is not None and commits_products(step.event):
            self._commit(moment, role, Queue.PRODUCTS, learnt)
        elif learnt is not None:
            moment.knowledge.add((role, "all"), learnt)
        return learnt is not None

    def _brought(self, moment: Moment, role: Role, step: ScriptStep) -> int:
        event, items, known = step.event, self._items, moment.release(role, self._items)
        if commits_products(event):
            return moment.knowledge.take((role, Queue.PRODUCTS, 0))
        if isinstance(event.instruction, ClusterBarrier) and event.instruction.relaxed:
            fenced = moment.knowledge[role, "own"] & items.inits << 1
            return known & items.signals | fenced | fenced >> 1
        if step.is_blind:
            return 0
        return known & items.signals if isinstance(event, Meeting) and not event.orders else known
