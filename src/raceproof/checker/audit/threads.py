"""Follows each traced thread through the protocol: its rounds, values and accesses must be the predicted ones."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from raceproof.checker.audit.claims import ClaimTester, MismatchError
from raceproof.checker.audit.valuation import FunctionTable, RunValuation
from raceproof.dynamic.emulator.trace import Trace, TracedAccess, TracedRound, TracedValue, TraceStep, Watched
from raceproof.ir import instructions as ins
from raceproof.ir.flow import Flow, Loop
from raceproof.ir.launch import coordinates
from raceproof.ir.pointsto import LOADED
from raceproof.results import Witness
from raceproof.smt.arithmetic import Width, modulo
from raceproof.smt.booleans import all_of, any_of, at_most, equal, implies, within
from raceproof.smt.rewriting import approximations, definitions
from raceproof.smt.terms import Symbol, Term, variable
from raceproof.static.protocol.events import Binding, Computed, Event, Fact, MemoryAccess, Protocol, Repeat
from raceproof.static.protocol.symbols import FLOAT_FORMATS

_Predicted = TypeVar("_Predicted", bound=Event | Computed)
_FOLLOWS_FROM_OPERANDS = ins.Binary | ins.Cast | ins.Compare | ins.Offset | ins.Select | ins.Geometry | ins.OtherThread
_ANY_ROUND = 1 << 70
_MAX_STORED_SIZE = 200


class PredictedAccess(NamedTuple):
    """An access of the run, with the event that predicted it and the values of its thread's variables."""

    access: MemoryAccess
    traced: TracedAccess
    variables: Mapping[Term, int]


class AssumptionBrokenError(Exception):
    """From here on the run is one that the proof does not cover."""


class _Predictions(Generic[_Predicted]):
    """Events or values by instruction. An unrolled loop has one for each round, and any other loop one for all."""

    def __init__(self, predicted: Iterable[_Predicted]) -> None:
        self._by_round: dict[tuple[ins.Instruction, tuple[int | None, ...]], list[_Predicted]] = defaultdict(list)
        self._shapes: dict[ins.Instruction, set[tuple[bool, ...]]] = defaultdict(set)
        for each in predicted:
            self._shapes[each.instruction].add(tuple(term.is_constant for term in each.rounds))
            rounds = tuple(term.low if term.is_constant else None for term in each.rounds)
            self._by_round[each.instruction, rounds].append(each)

    def at(self, instruction: ins.Instruction, rounds: list[int]) -> list[_Predicted]:
        keys = (
            tuple(number if unrolled else None for number, unrolled in zip(rounds, shape, strict=True))
            for shape in self._shapes.get(instruction, ())
        )
        return [each for key in keys for each in self._by_round.get((instruction, key), ())]


class ProtocolIndex:
    """What all runs of one audit look up."""

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        flow = Flow(protocol.symbols.kernel)
        self.loops_around = {
            instruction: list(flow.loops_around(block))[::-1]
            for block in flow.order
            for instruction in block.instructions
        }
        steps = [each for each in protocol.events if not isinstance(each, MemoryAccess | Repeat | Binding | Fact)]
        self.steps = _Predictions(steps)
        self.repeats = _Predictions(each for each in protocol.events if isinstance(each, Repeat))
        self.accesses = _Predictions(protocol.accesses)
        self.values = _Predictions(protocol.computed)
        self.watched: Watched = {**{each.instruction: None for each in steps}, **self._watched_values()}

    def _watched_values(self) -> Watched:
        """Integer arithmetic is left out unless it can overflow: a fault in it shows in the accesses that follow."""
        protocol = self.protocol
        stores = [each for each in protocol.accesses if each.value and each.value.size < _MAX_STORED_SIZE]
        used = approximations(
            *(each.guard for each in protocol.events),
            *(each.offset for each in protocol.accesses),
            *(each.value for each in stores if each.value),
        )
        functions = {symbol for symbol in used if symbol.role == "function"}

        def is_telling(computed: Computed) -> bool:
            if computed.term.op == "apply" and computed.term.symbol.role == "function":
                return computed.term.symbol in functions
            follows = isinstance(computed.instruction, _FOLLOWS_FROM_OPERANDS) and computed.term.op != "apply"
            return not follows or _may_overflow(computed) or _truncates(computed)

        values = {each.instruction: each.instruction.result for each in protocol.computed if is_telling(each)}
        stored = {
            each.instruction: each.instruction.value for each in stores if isinstance(each.instruction, ins.Store)
        }
        return {each: value for each, value in (values | stored).items() if value and value.type.bits <= 64}


def _may_overflow(computed: Computed) -> bool:
    instruction = computed.instruction
    return (
        isinstance(instruction, ins.Binary) and instruction.no_signed_wrap and instruction.op in ("add", "sub", "mul")
    )


def _truncates(computed: Computed) -> bool:
    return isinstance(computed.instruction, ins.Cast) and computed.instruction.op == "trunc"


class _Round(NamedTuple):
    loop: Loop
    number: int
    repeat: Repeat | None  # None if the loop was unrolled
    wrapped: bool = False  # a counter has wrapped, so the thread must leave now


class _TracedThread:
    def __init__(self, variables: dict[Term, int], table: FunctionTable) -> None:
        self.rounds: list[_Round] = []
        self._own, self._table = variables, table
        self._known: dict[Term, int] = {}
        self.valuation = RunValuation(variables, table, self._known)

    @property
    def numbers(self) -> list[int]:
        return [each.number for each in self.rounds]

    def move_to(self, rounds: list[_Round]) -> None:
        self.rounds = rounds
        counters = {each.repeat.counter: each.number for each in rounds if each.repeat}
        variables = self._own | {term: number for term, number in counters.items() if not term.is_constant}
        self.valuation = RunValuation(variables, self._table, self._known)


class ThreadAudit:
    def __init__(self, index: ProtocolIndex, witness: Witness, trace: Trace, tester: ClaimTester) -> None:
        self.table: FunctionTable = {}
        self.executions: list[PredictedAccess | None] = []  # in the order of the run; None where none could be told
        self._index, self._witness, self._trace, self._tester = index, witness, trace, tester
        self._symbols = index.protocol.symbols
        self._threads: dict[tuple[int, int], _TracedThread] = {}
        self._seen = {
            name: variable(Symbol(name, "argument", 0, 1 << 64)) for name in ("value", "address", "size", "owner")
        }
        self._claims: dict[object, Term] = {}
        # Other threads may still show what these depend on, so they are tested last.
        self._open: list[tuple[str, Term, RunValuation, TraceStep]] = []

    def run(self) -> None:
        """Raises MismatchError. A run that breaks an assumption is checked up to there."""
        try:
            self._launch = self._launch_values()
            for step in self._trace.steps:
                self._take(step)
        except AssumptionBrokenError:
            pass
        for kind, claim, valuation, step in self._open:
            if not self._tester.can_hold(kind, all_of(claim, definitions(claim)), valuation):
                raise self._mismatch(kind, step)

    def _launch_values(self) -> dict[Term, int]:
        symbols, witness = self._symbols, self._witness
        values = dict(zip(symbols.block_size + symbols.grid_size, witness.block + witness.grid, strict=True))
        addresses = {symbols.base(allocation): start for allocation, start in self._trace.starts.items()}
        for parameter in symbols.kernel.parameters:
            term, kind = symbols.named[parameter.name], parameter.register.type
            given = witness.arguments.get(parameter.name)
            if parameter.pointee:
                addresses.update({term: 0} if given == 0 else {})
            elif kind.kind == "int":
                values[term] = int(given or 0)
            elif kind in FLOAT_FORMATS and not term.is_constant:
                values[term] = int.from_bytes(struct.pack(FLOAT_FORMATS[kind], given or 0), "little")
        for term, value in values.items():
            choices = () if term.is_constant else term.symbol.choices
            if not term.low <= value <= term.high or value % (term.stride or 1) or value not in (choices or [value]):
                if any(not fact.implicit for fact in self._index.protocol.facts):
                    raise AssumptionBrokenError  # an assertion that this run did not reach
                raise MismatchError(f"the launch has a value, {value}, that was ruled out", symbols.kernel.location)
        return {term: value for term, value in (values | addresses).items() if not term.is_constant}

    def _thread(self, block: int, rank: int) -> _TracedThread:
        if (block, rank) not in self._threads:
            self._threads[block, rank] = _TracedThread(self._launch | self._indices(block, rank), self.table)
        return self._threads[block, rank]

    def _indices(self, block: int, rank: int) -> dict[Term, int]:
        place = coordinates(rank, self._witness.block) + coordinates(block, self._witness.grid)
        indices = zip(self._symbols.thread + self._symbols.block, place, strict=True)
        return {index: value for index, value in indices if not index.is_constant}

    def _mismatch(self, kind: str, step: TraceStep) -> MismatchError:
        thread, block = coordinates(step.thread, self._witness.block), coordinates(step.block, self._witness.grid)
        rounds = self._thread(step.block, step.thread).numbers
        what = f"thread {thread} of block {block} has {kind} here that the protocol does not predict"
        return MismatchError(what + (f", in or before rounds {rounds}" if rounds else ""), step.instruction.location)

    def _require(self, kind: str, claim: Term, valuation: RunValuation, step: TraceStep) -> None:
        holds = valuation.value(claim)
        if holds is None:
            self._open.append((kind, claim, valuation, step))
        elif not holds:
            raise self._mismatch(kind, step)
        else:
            self._tester.tested[kind] += 1

    def _require_value(self, kind: str, term: Term, seen: int, modulus: int, step: TraceStep) -> None:
        valuation = self._thread(step.block, step.thread).valuation
        agrees = valuation.agrees(term, seen, modulus)
        if agrees is None:
            claim = equal(modulo(term - self._seen["value"], modulus), 0)
            self._require(
                kind, claim, RunValuation({**valuation.variables, self._seen["value"]: seen}, self.table), step
            )
        elif not agrees:
            raise self._mismatch(kind, step)
        else:
            self._tester.tested[kind] += 1

    def _take(self, step: TraceStep) -> None:
        thread, loops = self._thread(step.block, step.thread), self._index.loops_around[step.instruction]
        while thread.rounds and thread.rounds[-1].loop not in loops:
            if repeat := thread.rounds[-1].repeat:
                self._require_value("a number of rounds", repeat.last_round, thread.rounds[-1].number, _ANY_ROUND, step)
            thread.move_to(thread.rounds[:-1])
        if any(each.wrapped for each in thread.rounds):
            if not isinstance(step, TracedValue):
                raise AssumptionBrokenError
        elif isinstance(step, TracedRound):
            self._start_round(thread, loops[-1], step)
        elif isinstance(step, TracedValue):
            self._check_value(thread, step)
        else:
            self.executions.append(self._check_access(thread, step))

    def _start_round(self, thread: _TracedThread, loop: Loop, step: TracedRound) -> None:
        if thread.rounds and thread.rounds[-1].loop is loop:
            *outer, previous = thread.rounds
            current = previous._replace(number=previous.number + 1)
            if previous.repeat:
                self._require("a round", previous.repeat.continues, thread.valuation, step)
        else:
            outer = thread.rounds
            current = _Round(loop, 0, next(iter(self._index.repeats.at(step.instruction, thread.numbers)), None))
        thread.move_to([*outer, current])
        if current.repeat and current.number > current.repeat.counter.high:
            raise self._mismatch("a round", step)
        if current.repeat and thread.valuation.value(current.repeat.unwrapped) == 0:
            thread.rounds[-1] = current._replace(wrapped=True)
        if current.repeat and current.repeat.invariant:
            self._require("a fact", current.repeat.invariant.condition, thread.valuation, step)

    def _check_value(self, thread: _TracedThread, step: TracedValue) -> None:
        instruction, watched = step.instruction, self._index.watched[step.instruction]
        bits = watched.type.bits if watched else 0
        for computed in self._index.values.at(instruction, thread.numbers) if watched else ():
            value, width = thread.valuation.value(computed.term), Width(bits, True)
            if _may_overflow(computed) and value is not None and not width.low <= value <= width.high:
                raise AssumptionBrokenError
            self._require_value("a value", computed.term, step.bits, 1 << bits, step)
            is_address = any(each.symbol.role == "address" for each in computed.term.variables)
            # Bits that a cast has dropped must be gone from the term, or they would be taken to fit an index.
            low, high = (width.low, 2 * width.high + 1) if _truncates(computed) else (computed.low, computed.high)
            if value is not None and not is_address and not low <= value <= high:
                raise self._mismatch("a value", step)
        for store in self._index.accesses.at(instruction, thread.numbers)[:1]:
            if isinstance(instruction, ins.Store) and store.value:
                self._require_value("a value", store.value, step.bits, 1 << bits, step)
        if events := self._index.steps.at(instruction, thread.numbers):
            self._require("a synchronisation", any_of(*(each.reached for each in events)), thread.valuation, step)

    def _covers(self, access: MemoryAccess) -> Term:
        """The access is made, and holds the bytes that the run touched."""
        if access not in self._claims:
            start = access.offset + (0 if access.allocation is LOADED else self._symbols.base(access.allocation))
            address, size = self._seen["address"], self._seen["size"]
            holds = all_of(at_most(start, address), at_most(address + size, start + access.size))
            if access.is_operation:
                # A run moves whole rows, where the protocol may name elements or lines.
                holds = within(address, start, start + access.size - 1)
            is_there = equal(access.owner or self._symbols.cluster_rank, self._seen["owner"])
            self._claims[access] = all_of(access.reached, is_there, implies(access.fits, holds))
        return self._claims[access]

    def _check_access(self, thread: _TracedThread, step: TracedAccess) -> PredictedAccess | None:
        variables = {**thread.valuation.variables, **self._indices(step.block, step.named_by)}
        seen = {self._seen["address"]: step.address, self._seen["size"]: step.size}
        own = RunValuation(variables, self.table).value(self._symbols.cluster_rank) or 0
        seen[self._seen["owner"]] = own if step.owner is None else step.owner
        valuation = RunValuation(variables | seen, self.table)
        candidates = [
            access
            for access in self._index.accesses.at(step.instruction, thread.numbers)
            if access.allocation in (step.allocation, LOADED) and (access.writes or not step.writes)
        ]
        if step.named_by != step.thread and valuation.value(reached := any_of(*(e.reached for e in candidates))) == 0:
            # An `ldmatrix` row that an absent lane should have named. The thread itself must still be expected here.
            self._require("an access", reached, thread.valuation, step)
            raise AssumptionBrokenError
        self._require("an access", any_of(*map(self._covers, candidates)), valuation, step)
        possible = [access for access in candidates if valuation.value(self._covers(access)) != 0]
        return PredictedAccess(possible[0], step, variables) if len(possible) == 1 else None
