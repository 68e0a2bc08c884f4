"""Runs one symbolic thread through the kernel, with every branch turned into guards.

A loop is evaluated twice: a trial round on placeholders shows how the carried values change, and a second round on
their closed forms yields the events. If a value that matters has no closed form and the loop is short, it is unrolled.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

from raceproof.errors import UndecidedError
from raceproof.ir import instructions as ins
from raceproof.ir.flow import Flow
from raceproof.ir.pointsto import LOADED, may_alias, written_addresses
from raceproof.ir.values import Allocation, Register, Value
from raceproof.launch import Rules
from raceproof.static.inference import recurrences, trips
from raceproof.static.inference.recurrences import Carried
from raceproof.static.inference.regions import Region, regions
from raceproof.static.inference.semantics import execute
from raceproof.static.inference.thread import Thread, natural_width
from raceproof.static.inference.words import Word, select, word
from raceproof.static.logic.arithmetic import Width, wrap
from raceproof.static.logic.booleans import all_of, any_of, conjuncts, given, negate, within
from raceproof.static.logic.rewriting import Substitution, at
from raceproof.static.logic.terms import FALSE, TRUE, Symbol, Term, constant, variable
from raceproof.static.protocol import Protocol, Repeat
from raceproof.static.solving.backend import OutOfTimeError
from raceproof.static.symbols import Symbols

MAX_NESTING = 10
_MAX_UNROLLED_ROUNDS = 65
_MAX_UNROLLED_SIZE = 6000
_UNROLLING_BUDGET = 30_000


class Edge(NamedTuple):
    source: ins.Block
    target: ins.Block
    guard: Term


class Trial(NamedTuple):
    """What one round on placeholders showed."""

    carried: list[Carried]
    counter: Term
    continues: Term
    exits: list[Edge]
    changes: list[tuple[Allocation, tuple[int, int]]]


def infer(symbols: Symbols, rules: Rules, deadline: float) -> Protocol:
    thread = Thread(symbols, rules)
    _Evaluator(thread, deadline).region(regions(Flow(symbols.kernel)), TRUE)
    return Protocol(symbols, thread.events, thread.strides, thread.assumptions)


def _phis(block: ins.Block) -> list[tuple[Register, ins.Phi]]:
    return [(each.result, each) for each in block.instructions if isinstance(each, ins.Phi) and each.result]


def _merge(options: list[tuple[Term, Word]]) -> Word:
    """The value of whichever option's guard holds. What all guards share is left out, so uniform values stay so."""
    common = set(conjuncts(options[0][0])).intersection(*(conjuncts(guard) for guard, _ in options))
    result = options[-1][1]
    for guard, value in options[-2::-1]:
        result = select(all_of(*(part for part in conjuncts(guard) if part not in common)), value, result)
    return result


class _Evaluator:
    def __init__(self, thread: Thread, deadline: float) -> None:
        self.thread = thread
        self.deadline = deadline
        self.unrolling_budget = _UNROLLING_BUDGET
        self.binds: dict[object, ins.Bind] = {}
        self.signed_uses: dict[object, bool] = {}
        for instruction in thread.symbols.kernel.instructions():
            if isinstance(instruction, ins.Bind):
                self.binds.setdefault(instruction.value, instruction)
            elif isinstance(instruction, ins.Compare) and instruction.op[0] in "su":
                for operand in instruction.operands():
                    self.signed_uses.setdefault(operand, instruction.op[0] == "s")

    def region(self, region: Region, guard: Term) -> list[Edge]:
        """Evaluates all but the first node's phis, and returns the edges that leave or go round again."""
        arriving: dict[ins.Block, list[Edge]] = {node: [] for node in region.nodes[1:]}
        guards: dict[ins.Block, Term] = {}
        leaving: list[Edge] = []
        for node in region.nodes:
            if time.monotonic() > self.deadline:
                raise OutOfTimeError
            if node in arriving:
                if not arriving[node]:
                    continue
                guard = guards.get(region.same_guard.get(node, node)) or any_of(
                    *(edge.guard for edge in arriving[node])
                )
                self.thread.registers.update(self._incoming(node, arriving[node]))
            guards[node] = guard
            for edge in self._loop(region.inner[node], guard) if node in region.inner else self._block(node, guard):
                if edge.guard is not FALSE:
                    arriving.get(edge.target, leaving).append(edge)
        return leaving

    def _incoming(self, block: ins.Block, edges: list[Edge]) -> dict[Register, Word]:
        return {
            register: _merge([(edge.guard, self.thread.value(dict(phi.incoming)[edge.source])) for edge in edges])
            for register, phi in _phis(block)
        }

    def _block(self, block: ins.Block, guard: Term) -> list[Edge]:
        self.thread.block, self.thread.guard = block, guard
        for instruction in block.instructions:
            execute(self.thread, instruction)
        branch = block.instructions[-1]
        if not isinstance(branch, ins.Branch):
            return [Edge(block, target, guard) for target in block.successors]
        taken = self.thread.condition(branch.condition)
        return [
            Edge(block, branch.if_true, all_of(guard, taken)),
            Edge(block, branch.if_false, all_of(guard, negate(taken))),
        ]

    def _loop(self, region: Region, guard: Term) -> list[Edge]:
        header = region.nodes[0]
        if len(self.thread.rounds) >= MAX_NESTING:
            raise UndecidedError(f"loops are nested more than {MAX_NESTING} deep", header.instructions[-1].location)
        trial = self._try_round(region, guard)
        recurrences.solve(trial.carried, trial.counter)
        rounds = self._rounds_to_unroll(region, trial)
        return self._summarise(region, guard, trial) if rounds is None else self._unroll(region, guard, rounds)

    def _carried(self, register: Register, phi: ins.Phi, region: Region) -> Carried:
        assert region.loop
        steps = [value for source, value in phi.incoming if source in region.loop.blocks]
        signed_steps = all(self._keeps_sign(step, {register}) for step in steps) and set(steps) != {register}
        bind, kind = self.binds.get(register), register.type
        signed = signed_steps or (bind.signed if bind else self.signed_uses.get(register, natural_width(kind).signed))
        width = Width(kind.bits, signed and kind.kind == "int" and kind.bits > 1)
        name = bind.name if bind else f"a value of the loop at line {region.nodes[0].instructions[-1].location.line}"
        high = Width(64, True).high if kind.kind == "pointer" else width.high
        current = variable(Symbol(name, "auxiliary", width.low, high))
        first = self.thread.registers[register].read(width)
        return Carried(register, name, width, first, current, signed_steps or kind.kind == "pointer")

    def _keeps_sign(self, value: Value, seen: set[Register]) -> bool:
        """Whether every way of changing the value is signed arithmetic."""
        if not isinstance(value, Register) or value in seen:
            return value in seen
        seen.add(value)
        step = self.thread.relevance.definitions.get(value)
        if isinstance(step, ins.Phi):
            return all(self._keeps_sign(source, seen) for _, source in step.incoming)
        if isinstance(step, ins.Binary) and step.no_signed_wrap:
            return True
        seen.remove(value)
        return False

    def _round(self, region: Region, loop: Repeat, guard: Term) -> tuple[list[Edge], list[Edge]]:
        """Evaluates the loop's body into it, and returns the edges back and the edges out."""
        thread = self.thread
        outside = thread.events, thread.loops, thread.rounds
        thread.events, thread.loops, thread.rounds = loop.body, (*thread.loops, loop), (*thread.rounds, loop.counter)
        edges = self.region(region, guard)
        thread.events, thread.loops, thread.rounds = outside
        return _split(edges, region.nodes[0])

    def _try_round(self, region: Region, guard: Term) -> Trial:
        thread, header, memory = self.thread, region.nodes[0], self.thread.memory
        carried = [self._carried(register, phi, region) for register, phi in _phis(header)]
        counter = variable(Symbol("round", "counter", 0, trips.ENDLESS))
        entry = {each.register: thread.registers[each.register] for each in carried}
        self._enter_loop(region)
        history, changes, probing = dict(memory.history), memory.changes, thread.probing
        memory.changes, thread.probing = [], True
        for allocation in self._written_in(region):
            memory.forget(allocation)
        memory.changes = []
        thread.registers.update({each.register: word(each.current) for each in carried})
        back, out = self._round(region, Repeat(instruction=header.instructions[-1], counter=counter, guard=guard), TRUE)
        following = self._incoming(header, back) if back else {}
        for each in carried:
            each.following = following.get(each.register, word(each.current)).term
        trial = Trial(carried, counter, any_of(*(edge.guard for edge in back)), out, memory.changes)
        memory.history, memory.changes, thread.probing = history, changes, probing
        thread.registers.update(entry)
        return trial

    def _enter_loop(self, region: Region) -> None:
        """What any round may let the thread see, its first statement may see too."""
        thread, instructions = self.thread, list(self._instructions(region))
        if any(isinstance(instruction, ins.Barrier) for instruction in instructions):
            for allocation, history in list(thread.memory.history.items()):
                if history.own:
                    thread.memory.forget(allocation)
        if any(map(_acquires, instructions)):
            thread.acquire()
        elif any(isinstance(each, ins.WarpOperation) and each.op == "sync" for each in instructions):
            thread.memory.see_other_threads()

    def _instructions(self, region: Region) -> Iterable[ins.Instruction]:
        assert region.loop
        return (instruction for block in region.loop.blocks for instruction in block.instructions)

    def _written_in(self, region: Region) -> set[Allocation]:
        pointers = self.thread.symbols.pointers
        targets = {
            target
            for instruction in self._instructions(region)
            for address in written_addresses(instruction)
            for target in pointers.targets(address)
        }
        everything = [LOADED, *self.thread.symbols.kernel.allocations]
        return {
            each for each in everything if not each.immutable and any(may_alias(each, target) for target in targets)
        }

    def _rounds_to_unroll(self, region: Region, trial: Trial) -> int | None:
        relevance = self.thread.relevance
        lost = [each for each in trial.carried if not each.exact and each.register in relevance.registers]
        private = any(each.space == "local" and each in relevance.allocations for each, _ in trial.changes)
        if self.thread.probing or not (lost or private):
            return None
        steering = [each for each in trial.carried if each.register in relevance.registers]
        state = {each.current: each.first.term for each in steering}
        affordable = min(_MAX_UNROLLED_SIZE, self.unrolling_budget) // region.size
        for number in range(min(_MAX_UNROLLED_ROUNDS, affordable)):
            now = Substitution({**state, trial.counter: number})
            if now(trial.continues) is FALSE:
                self.unrolling_budget -= (number + 1) * region.size
                return number + 1
            state = {each.current: wrap(now(each.following), each.width, True) for each in steering}
            state = {old: new if new.depth < 20 else old for old, new in state.items()}
        return None

    def _unroll(self, region: Region, guard: Term, rounds: int) -> list[Edge]:
        thread, header, outer_rounds = self.thread, region.nodes[0], self.thread.rounds
        exits: dict[tuple[ins.Block, ins.Block], list[Term]] = {}
        values: dict[Register, list[tuple[Term, Word]]] = {register: [] for register in region.live_out}
        entry = guard
        for number in range(rounds):
            thread.rounds = (*outer_rounds, constant(number))
            back, out = _split(self.region(region, guard), header)
            for edge in out:
                exits.setdefault((edge.source, edge.target), []).append(edge.guard)
            for register in values if out else ():
                if register in thread.registers:
                    values[register].append((any_of(*(edge.guard for edge in out)), thread.registers[register]))
            if not back:
                break
            guard = any_of(*(edge.guard for edge in back))
            thread.registers.update(self._incoming(header, back))
        thread.rounds = outer_rounds
        thread.registers.update({register: _merge(options) for register, options in values.items() if options})
        return _exits([Edge(*ends, any_of(*guards)) for ends, guards in exits.items()], entry)

    def _in_round(self, trial: Trial, counter: Term) -> tuple[dict[Carried, Word], Term]:
        """The carried values, and the condition that the loop's own counters have not wrapped."""
        values, unwrapped = {}, TRUE
        for each in trial.carried:
            value, width = each.at(counter), each.width
            counts = _is_counter(each, trial)
            if counts and each.register.type.kind == "int":
                unwrapped = all_of(unwrapped, within(value.term, width.low, width.high))
            values[each] = (
                word(value.term, width.low, width.high) if counts or (each.grows and each.never_wraps) else value
            )
        return values, unwrapped

    def _counter(self, trial: Trial, line: int) -> tuple[Term, Term, bool]:
        """The real counter, the condition for going round again in its terms, and whether the loop always ends."""
        values, unwrapped = self._in_round(trial, trial.counter)
        closed = Substitution({each.current: value.read(each.width).term for each, value in values.items()})
        continues = closed(trial.continues)
        most = trips.most_rounds(all_of(continues, unwrapped), trial.counter)
        wraps = unwrapped is not TRUE and at(unwrapped, trial.counter, most) is FALSE
        counters = [each for each in trial.carried if _is_counter(each, trial) and not each.never_wraps]
        if wraps and counters and _as_stored(trial, constant(most))(trial.continues) is TRUE:
            # The loop plainly goes on with a wrapped counter, so that cannot be assumed away.
            for each in counters:
                each.grows = False
            return self._counter(trial, line)
        most = min(most, self._rounds_before_wrapping(trial))
        open_size = any(term.symbol.open_size for term in continues.variables)
        return (
            variable(Symbol(f"round@{line}", "counter", 0, most, open_size=open_size)),
            continues,
            most < trips.ENDLESS,
        )

    def _rounds_before_wrapping(self, trial: Trial) -> int:
        """A bound for a loop with a narrow counter, if it is sure to end before that wraps."""
        narrow = [each for each in trial.carried if each.grows and each.width.bits < 32]
        values = (
            {each.current: each.at(trial.counter).read(each.width).term for each in trial.carried} if narrow else {}
        )
        values.update({each.current: each.at(trial.counter).term for each in narrow})
        most = trips.most_rounds(Substitution(values)(trial.continues), trial.counter) if narrow else trips.ENDLESS
        counter = variable(Symbol("round", "counter", 0, most))
        fit = all(within(each.at(counter).term, each.width.low, each.width.high) is TRUE for each in narrow)
        return most if fit else trips.ENDLESS

    def _summarise(self, region: Region, guard: Term, trial: Trial) -> list[Edge]:
        thread, header, memory = self.thread, region.nodes[0], self.thread.memory
        probing = thread.probing
        counter, continues, always_ends = self._counter(trial, header.instructions[-1].location.line)
        thread.block = header
        loop = thread.emit(Repeat(instruction=header.instructions[-1], counter=counter), guard)
        loop.may_be_endless = not always_ends
        loop.lanes_agree = all(term.symbol.role not in ("thread", "auxiliary") for term in continues.variables)
        values, unwrapped = self._in_round(trial, counter)
        if unwrapped is not TRUE:
            thread.assumptions.add("no loop round runs with a wrapped counter")
        thread.registers.update({each.register: value for each, value in values.items()})
        for allocation, span in dict.fromkeys(trial.changes):
            memory.forget(allocation, span)
        history = dict(memory.history)
        back, out = self._round(region, loop, unwrapped)
        memory.history = history
        loop.continues = any_of(*(edge.guard for edge in back))
        loop.tests = [trips.loop_test(test, counter) for test in conjuncts(loop.continues)]
        loop.last_round = trips.last_round(loop, always_ends, lambda: FALSE if probing else loop.reached)
        wrapping = {each: value for each, value in values.items() if _is_counter(each, trial) and not each.never_wraps}
        in_range = all_of(*(within(value.term, each.width.low, each.width.high) for each, value in wrapping.items()))
        self._leave(region, loop, in_range, {each.register for each in values})
        if in_range is not TRUE:
            # With a wrapped counter the thread may leave by a test that otherwise always holds.
            wrapped, guards = _as_stored(trial, counter), {edge[:2]: edge.guard for edge in out}
            out = [
                edge._replace(guard=any_of(guards.get(edge[:2], FALSE), all_of(negate(in_range), wrapped(edge.guard))))
                for edge in trial.exits
            ]
        return _exits([edge._replace(guard=at(edge.guard, counter, loop.last_round)) for edge in out], guard)

    def _leave(self, region: Region, loop: Repeat, in_range: Term, carried: set[Register]) -> None:
        """Gives the registers their values of the last round, in which a counter may have wrapped."""
        thread, at_the_end = self.thread, Substitution({loop.counter: loop.last_round})
        for register in region.live_out:
            value = thread.registers.get(register)
            if value is None:
                continue
            last = word(at_the_end(value.term), value.low, value.high)
            if in_range is not TRUE and loop.counter in value.term.variables:
                unknown = thread.private("a value after a wrap", natural_width(register.type))
                last = word(last.term) if register in carried else select(at_the_end(in_range), last, unknown)
            thread.registers[register] = last


def _as_stored(trial: Trial, number: Term) -> Substitution:
    """Turns the trial's terms into those of a round, with every carried value wrapped to its type."""
    values = {each.current: each.at(number).read(each.width).term for each in trial.carried}
    return Substitution({**values, trial.counter: number})


def _is_counter(carried: Carried, trial: Trial) -> bool:
    tested = trial.exits[0].guard.variables if trial.exits else ()
    return carried.grows and carried.width.bits >= 32 and carried.current in tested


def _split(edges: list[Edge], header: ins.Block) -> tuple[list[Edge], list[Edge]]:
    return [edge for edge in edges if edge.target is header], [edge for edge in edges if edge.target is not header]


def _exits(edges: list[Edge], entry: Term) -> list[Edge]:
    """The first way out is taken when no other is, which also covers leaving because a counter wrapped."""
    others = [edge._replace(guard=all_of(entry, edge.guard)) for edge in edges[1:]]
    rest = all_of(entry, *(negate(given(edge.guard, entry)) for edge in others))
    return [edge._replace(guard=rest) for edge in edges[:1]] + others


def _acquires(instruction: ins.Instruction) -> bool:
    atomicity = getattr(instruction, "atomicity", None)
    return bool(atomicity and atomicity.acquires) or isinstance(instruction, ins.NamedBarrier | ins.PhaseBarrier)
