"""The state of the symbolic thread while a kernel is evaluated."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import TypeVar

from raceproof.ir import instructions as ins
from raceproof.ir.launch import Rules
from raceproof.ir.values import Address, Allocation, Constant, Register, Type, Value
from raceproof.smt.arithmetic import Width, modulo
from raceproof.smt.booleans import as_condition
from raceproof.smt.terms import TRUE, Symbol, Term, apply, constant
from raceproof.static.protocol.events import BarrierStep, Computed, Event, Meeting, MemoryAccess, Repeat, Trail
from raceproof.static.protocol.inference.memory import Memory, PastWrite
from raceproof.static.protocol.inference.relevance import relevance_of
from raceproof.static.protocol.inference.words import Word, literal, word
from raceproof.static.protocol.symbols import Domain, Symbols

AnyEvent = TypeVar("AnyEvent", bound=Event)


def natural_width(kind: Type) -> Width:
    return Width(kind.bits, kind.kind == "int" and kind.bits >= 32)


class Thread:
    def __init__(self, symbols: Symbols, rules: Rules, may_race: bool = False) -> None:
        """If it `may_race`, nothing is known of a value that is loaded from memory which other threads can write."""
        self.may_race = may_race
        self.symbols = symbols
        self.rules = rules
        self.relevance = relevance_of(symbols.kernel, symbols.pointers)
        self.memory = Memory(symbols)
        self.registers: dict[Register, Word] = {
            parameter.register: word(symbols.named[parameter.name]) for parameter in symbols.kernel.parameters
        }
        self.events: list[Event] = []
        self.outermost = self.events  # those outside all loops
        self.loops: tuple[Repeat, ...] = ()
        self.rounds: tuple[Term, ...] = ()
        self.block = symbols.kernel.blocks[0]
        self.instruction = self.block.instructions[0]
        self.guard = TRUE
        self.probing = False  # a trial pass over a loop, whose events are thrown away
        self.after_acquire = False  # a fence or the like may have ordered other threads' stores before this point
        self.group_guards: dict[Term, tuple[Term, tuple[Term, ...]]] = {}  # where each mask of active lanes was taken
        self.waits: list[Event] = []  # for other threads so far, those of trial rounds included
        self.waits_before: dict[Term, int] = {}  # how many of them preceded each mask of active lanes
        self.own_placeholders: set[Term] = set()  # those of trial rounds that stand for a value in which lanes differ
        self.group_keys: dict[Term, Term] = {}  # the value in which the lanes of each `match_any` agree
        self.group_votes: dict[Term | None, list[Term]] = defaultdict(list)  # by their mask of active lanes
        self.own_votes: dict[Term, Term] = {}  # for each ballot, when it holds the thread's own bit
        self.agreeing_lanes: dict[Term, int] = {}  # the bits of the lane number on which a value does not depend
        self.has_bare_window_pointer = False  # it was made from a number that may be 0, and so looks like null
        self.allocates_tensor_memory = False
        self.slots: dict[MemoryAccess, Symbol] = {}  # the stores of its address that a load is taken to see
        self.fixed_tables: dict[ins.Instruction, ins.Instruction | None] = {}
        self.table_stores: dict[tuple[ins.Instruction | None, Allocation], PastWrite] = {}
        self.state_ranges: dict[object, Domain] = {}
        self.trail = Trail()
        self.computed: list[Computed] = []
        self.strides: set[Term] = set()
        self.assumptions: set[str] = set()
        self._positions = count()
        self._keyed: dict[object, Symbol] = {}
        self._functions: dict[tuple[str, Type], Symbol] = {}

    def value(self, value: Value) -> Word:
        if isinstance(value, Register) and value in self.registers:
            return self.registers[value]
        if isinstance(value, Constant):
            return literal(value.type.bits, value.bits) if value.type.kind == "int" else word(constant(value.bits))
        if isinstance(value, Address):
            return word(self.symbols.base(value.allocation) + value.offset)
        return self.private("an uninitialised value", natural_width(value.type))

    def condition(self, value: Value) -> Term:
        return as_condition(modulo(self.value(value).term, 2))

    def number(self, value: Value, signed: bool) -> Term:
        return self.value(value).read(Width(value.type.bits, signed)).term

    def emit(self, event: AnyEvent, guard: Term | None = None) -> AnyEvent:
        self.events.append(self._here(event, guard))
        if isinstance(event, Meeting) or (isinstance(event, BarrierStep) and event.op.startswith("test")):
            self.waits.append(event)
        return event

    def leave_in(self, trail: list[AnyEvent], event: AnyEvent, guard: Term | None = None) -> None:
        if not self.probing:
            trail.append(self._here(event, guard))

    def _here(self, event: AnyEvent, guard: Term | None) -> AnyEvent:
        event.guard = guard or self.guard
        event.loops, event.rounds, event.block = self.loops, self.rounds, self.block
        event.position, event.indices = next(self._positions), (*self.symbols.thread, *self.symbols.block)
        return event

    def assign(self, instruction: ins.Instruction, value: Word, *inner_rounds: Term) -> None:
        assert instruction.result
        self.registers[instruction.result] = value
        if not self.probing:
            self.computed.append(Computed(instruction, (*self.rounds, *inner_rounds), *value))

    def acquire(self) -> None:
        self.after_acquire = True
        self.memory.see_other_threads()

    def opaque(
        self,
        name: str,
        width: Width | Domain,
        among: Iterable[Term],
        subject: ins.Instruction | None = None,
        key: object = None,
        *places: Term,
    ) -> Word:
        """An unknown, new unless `key` was seen. Threads that agree on `among` and `places` share it in a round."""
        symbol = Symbol(name, "opaque", width.low, width.high, subject=subject)
        symbol = symbol if key is None else self._keyed.setdefault((key, self.loops), symbol)
        arguments = [*among, *(loop.counter for loop in self.loops)]
        return word(apply(symbol, [*places, *(argument for argument in arguments if not argument.is_constant)]))

    def of_block(self, name: str, width: Width, key: object, place: Term) -> Word:
        """An unknown that the block's threads share in all rounds."""
        symbol = self._keyed.setdefault(key, Symbol(name, "opaque", width.low, width.high))
        return word(apply(symbol, [place, *(index for index in self.symbols.block if not index.is_constant)]))

    def private(self, name: str, width: Width | Domain, subject: ins.Instruction | None = None) -> Word:
        return self.opaque(name, width, self.symbols.thread + self.symbols.block, subject)

    def function(self, name: str, result: Type, arguments: Iterable[Term], high: int | None = None) -> Word:
        """The same name and arguments give the same value, wherever they appear."""
        width = natural_width(result)
        low, high = (width.low, width.high) if high is None else (0, high)
        symbol = self._functions.setdefault((name, result), Symbol(name.split(":")[0], "function", low, high))
        return word(apply(symbol, arguments))
