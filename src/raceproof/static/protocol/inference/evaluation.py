"""Runs one symbolic thread through the kernel, with every branch turned into guards.

A loop is evaluated twice: a trial round on placeholders shows how the carried values change, and a second round on
their closed forms yields the events. If a value that matters has no closed form and the loop is short, it is unrolled.
"""

import time
from collections.abc import Iterable
from dataclasses import replace

from raceproof.core.errors import UndecidedError
from raceproof.ir import instructions as ins
from raceproof.ir.effects import Synchronisation
from raceproof.ir.flow import Flow
from raceproof.ir.launch import Rules
from raceproof.ir.pointsto import LOADED, may_alias
from raceproof.ir.values import Allocation, Register
from raceproof.smt.arithmetic import wrap
from raceproof.smt.booleans import all_of, any_of, conjuncts, given, negate, within
from raceproof.smt.rewriting import Substitution, at, replacing
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.solving.solver import Solver
from raceproof.smt.terms import FALSE, TRUE, Symbol, Term, constant, variable
from raceproof.static.protocol.events import Fork, LoopState, MemoryAccess, Protocol, Repeat
from raceproof.static.protocol.fixed_tables import Tables, fixed_tables
from raceproof.static.protocol.inference import butterflies, recurrences, trips
from raceproof.static.protocol.inference.fetched_ahead import solve_fetched_ahead
from raceproof.static.protocol.inference.invariants import LoopInvariant
from raceproof.static.protocol.inference.regions import Region, regions
from raceproof.static.protocol.inference.relevance import relevance_of
from raceproof.static.protocol.inference.scans.sum_terms import ScanResults
from raceproof.static.protocol.inference.semantics import execute
from raceproof.static.protocol.inference.thread import Thread, natural_width
from raceproof.static.protocol.inference.trial import Edge, Placeholders, Trial
from raceproof.static.protocol.inference.words import Word, select, word
from raceproof.static.protocol.state_ranges import state_ranges
from raceproof.static.protocol.symbols import Domain, Symbols

MAX_NESTING = 10
_DEEP = 3
_MAX_UNROLLED_ROUNDS = 65
_MAX_UNROLLED_SIZE = 6000
_UNROLLING_BUDGET = 30_000
_MAX_FOLLOWED_DEPTH = 20


def infer(symbols: Symbols, rules: Rules, deadline: float, may_race: bool = False) -> Protocol:
    def knowing(ranges: dict[object, Domain], tables: Tables) -> Protocol:
        thread = Thread(symbols, rules, may_race)
        thread.state_ranges, thread.fixed_tables = ranges, tables
        evaluator = _Evaluator(thread, deadline)
        evaluator.region(regions(Flow(symbols.kernel)), TRUE)
        found = thread.events, thread.strides, thread.assumptions, thread.computed, thread.trail
        return Protocol(symbols, *found, evaluator.scans.are_used, tuple(thread.slots), may_race)

    # What one pass shows of a pipeline holds in every run, so the next may build on it.
    protocol = knowing({}, {})
    if ranges := state_ranges(protocol):
        protocol = knowing(ranges, {})
    if may_race or not protocol.needs_exploring:
        return protocol
    with Solver(deadline) as solver:
        tables = fixed_tables(protocol, relevance_of(symbols.kernel, symbols.pointers).registers, solver)
    return knowing(ranges, tables) if tables else protocol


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
        self.placeholders = Placeholders(thread)
        self.scans = ScanResults(thread)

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
            if instruction.result and (total := self.scans.value(instruction.result)):
                self.thread.assign(instruction, total)
        branch = block.instructions[-1]
        taken = self.thread.condition(branch.condition) if isinstance(branch, ins.Branch) else TRUE
        self.thread.leave_in(self.thread.trail.forks, Fork(instruction=branch, condition=taken))
        if not isinstance(branch, ins.Branch):
            return [Edge(block, target, guard) for target in block.successors]
        return [
            Edge(block, branch.if_true, all_of(guard, taken)),
            Edge(block, branch.if_false, all_of(guard, negate(taken))),
        ]

    def _loop(self, region: Region, guard: Term) -> list[Edge]:
        header = region.nodes[0]
        if len(self.thread.rounds) >= MAX_NESTING:
            raise UndecidedError(f"loops are nested more than {MAX_NESTING} deep", header.instructions[-1].location)
        if self.thread.probing and (way_out := self._passed_over(region, guard)):
            return [way_out]
        trial = self._try_round(region, guard)
        recurrences.solve(trial.carried, trial.counter)
        if region.inner:
            trial.catch_up()
            solve_fetched_ahead(trial.carried, trial.continues, trial.counter)
        recurrences.keep_as_state(
            trial.carried, self.thread.relevance.barrier_operands, self.thread.state_ranges, trial.counter
        )
        for each in trial.carried if self.thread.group_guards else ():
            if any(part.symbol.role in ("thread", "auxiliary") for part in each.at(trial.counter).term.variables):
                self.thread.own_placeholders.add(each.current)
        rounds = self._rounds_to_unroll(region, trial)
        exits = self._summarise(region, guard, trial) if rounds is None else self._unroll(region, guard, rounds)
        totals = {register: self.scans.value(register, header) for register in region.live_out}
        self.thread.registers.update({register: total for register, total in totals.items() if total})
        return exits

    def _passed_over(self, region: Region, guard: Term) -> Edge | None:
        """In a trial round, a deep nest that steers nothing after it only leaves unknowns behind.

        Evaluating it would double the cost with each level, since every loop is evaluated twice.
        """
        assert region.loop
        thread, blocks = self.thread, region.loop.blocks
        ways_out = [Edge(block, each, guard) for block in blocks for each in block.successors if each not in blocks]
        if _depth(region) < _DEEP or len(ways_out) != 1 or not thread.relevance.registers.isdisjoint(region.live_out):
            return None
        if thread.group_guards:
            return None  # its barriers may part a group of lanes before the next round
        self._enter_loop(region)
        for allocation in self._written_in(region):
            thread.memory.forget(allocation)
        for register in region.live_out:
            thread.registers[register] = thread.private("a loop's result", natural_width(register.type))
        return ways_out[0]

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
        carried = [self.placeholders.carried(register, phi, region) for register, phi in _phis(header)]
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
        # `while (next(tile))` steps under the loop's own test, which has passed wherever a next value is used.
        passed = dict.fromkeys(conjuncts(trial.continues), TRUE)
        passed.update({negate(test): FALSE for test in passed})
        for each in carried if thread.relevance.barrier_operands else ():
            each.following = replacing(each.following, passed)
        memory.history, memory.changes, thread.probing = history, changes, probing
        thread.registers.update(entry)
        return trial

    def _enter_loop(self, region: Region) -> None:
        """What any round may let the thread see, its first statement may see too."""
        thread, effects = self.thread, [each.effects() for each in self._instructions(region)]
        if any(Synchronisation.BARRIER in each.synchronisation for each in effects):
            for allocation, history in list(thread.memory.history.items()):
                if history.own:
                    thread.memory.forget(allocation)
        if any(each.acquires for each in effects):
            thread.acquire()
        elif any(Synchronisation.WARP_BARRIER in each.synchronisation for each in effects):
            thread.memory.see_other_threads()

    def _instructions(self, region: Region) -> Iterable[ins.Instruction]:
        assert region.loop
        return (instruction for block in region.loop.blocks for instruction in block.instructions)

    def _written_in(self, region: Region) -> set[Allocation]:
        pointers = self.thread.symbols.pointers
        targets = {
            target
            for instruction in self._instructions(region)
            for address in instruction.effects().writes
            for target in pointers.targets(address)
        }
        everything = [LOADED, *self.thread.symbols.kernel.allocations]
        return {
            each for each in everything if not each.immutable and any(may_alias(each, target) for target in targets)
        }

    def _rounds_to_unroll(self, region: Region, trial: Trial) -> int | None:
        relevance = self.thread.relevance
        lost = [
            each for each in trial.carried if not (each.exact or each.is_state) and each.register in relevance.registers
        ]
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
            followed = {each.current: wrap(now(each.following), each.width, True) for each in steering}
            # A value that is not followed is a new unknown in each round, or it would seem to stand still.
            state = {each.current: variable(replace(each.current.symbol)) for each in trial.carried}
            state.update({old: new for old, new in followed.items() if new.depth < _MAX_FOLLOWED_DEPTH})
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

    def _summarise(self, region: Region, guard: Term, trial: Trial) -> list[Edge]:
        thread, header, memory = self.thread, region.nodes[0], self.thread.memory
        probing = thread.probing
        counter, continues, always_ends = trial.real_counter(header.instructions[-1].location.line)
        thread.block = header
        loop = thread.emit(Repeat(instruction=header.instructions[-1], counter=counter), guard)
        loop.may_be_endless = not always_ends
        loop.continues = continues  # as the trial found it, until the body has been evaluated
        loop.lanes_agree = all(term.symbol.role not in ("thread", "auxiliary") for term in continues.variables)
        values, unwrapped = trial.in_round(counter)
        if unwrapped is not TRUE:
            thread.assumptions.add("no loop round runs with a wrapped counter")
        loop.unwrapped = unwrapped
        lost = [each for each in values if not each.exact and each.register in thread.relevance.registers]
        loop.invariant = LoopInvariant(trial, lost, counter) if lost and not probing else None
        for each, value in values.items():
            thread.assign(thread.relevance.definitions[each.register], value, counter)
        for allocation, span in dict.fromkeys(trial.changes):
            memory.forget(allocation, span)
        history = dict(memory.history)
        back, out = self._round(region, loop, unwrapped)
        memory.history = history
        loop.continues = any_of(*(edge.guard for edge in back))
        if state := {each: value for each, value in values.items() if each.is_state}:
            following = self._incoming(header, back) if back else {}
            loop.state = [
                LoopState(value.term, each.first.term, following.get(each.register, value).read(each.width).term)
                for each, value in state.items()
            ]
        loop.tests = [trips.loop_test(test, counter) for test in conjuncts(loop.continues)]
        loop.last_round = trips.last_round(loop, always_ends, lambda: FALSE if probing else self._assume_it_ends(loop))
        wrapping = {each: value for each, value in values.items() if trial.is_counter(each) and not each.never_wraps}
        in_range = all_of(*(within(value.term, each.width.low, each.width.high) for each, value in wrapping.items()))
        loop.may_end_by_wrapping = in_range is not TRUE
        if in_range is not TRUE and _tests_access_memory(loop, out):
            thread.assumptions.add("no loop test accesses memory with a wrapped counter")
        reduced = butterflies.after_loop(thread, loop, {each.register: each.first for each in values})
        self._leave(region, loop, in_range, {each.register for each in values})
        thread.registers.update(reduced)
        if in_range is not TRUE:
            leaves = trial.as_stored(counter + 1)(trial.exits[0].guard)
            loop.ends_if_it_wraps = any_of(trial.fits_in_round(counter + 1), leaves)
            # With a wrapped counter the thread may leave by a test that otherwise always holds.
            wrapped, guards = trial.as_stored(counter), {edge[:2]: edge.guard for edge in out}
            out = [
                edge._replace(guard=any_of(guards.get(edge[:2], FALSE), all_of(negate(in_range), wrapped(edge.guard))))
                for edge in trial.exits
            ]
        return _exits([edge._replace(guard=at(edge.guard, counter, loop.last_round)) for edge in out], guard)

    def _assume_it_ends(self, loop: Repeat) -> Term:
        """Data could always end a loop that depends on it, so that only the others need the assumption listed."""
        if not loop.continues.has_applications:
            self.thread.assumptions.add(f"the loop at line {loop.instruction.location.line} ends")
        return loop.reached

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


def _depth(region: Region) -> int:
    return 1 + max(map(_depth, region.inner.values()), default=0)


def _tests_access_memory(loop: Repeat, exits: list[Edge]) -> bool:
    """Whether a round makes an access before its first way out, as it still does when it leaves by wrapping."""
    first_exit = all_of(*(edge.guard for edge in exits[:1]))
    accesses = (each for each in loop.body if isinstance(each, MemoryAccess | Repeat))
    return any(all_of(each.guard, first_exit) is not FALSE for each in accesses)


def _split(edges: list[Edge], header: ins.Block) -> tuple[list[Edge], list[Edge]]:
    return [edge for edge in edges if edge.target is header], [edge for edge in edges if edge.target is not header]


def _exits(edges: list[Edge], entry: Term) -> list[Edge]:
    """The first way out is taken when no other is, which also covers leaving because a counter wrapped."""
    others = [edge._replace(guard=all_of(entry, edge.guard)) for edge in edges[1:]]
    rest = all_of(entry, *(negate(given(edge.guard, entry)) for edge in others))
    return [edge._replace(guard=rest) for edge in edges[:1]] + others
