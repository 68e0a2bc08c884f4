"""Decodes the list of events that the C runtime returns (races, stops, outputs and so on) into a `RunRecord`."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from raceproof.dynamic.emulator import abi
from raceproof.dynamic.emulator.abi import Kind
from raceproof.dynamic.emulator.inputs import Inspection, Setup
from raceproof.dynamic.emulator.outcome import (
    Contents,
    Divergence,
    LoggedAccess,
    ObservedAccess,
    ObservedConflict,
    ObservedFault,
    RunRecord,
    RunStop,
    TouchedSpan,
)
from raceproof.dynamic.emulator.planning import allocations_by_name, skew_of
from raceproof.dynamic.emulator.printing import formatted
from raceproof.dynamic.emulator.program import EmulatedProgram, Variable
from raceproof.dynamic.emulator.stops import StopEvent, StuckPhase, describe, describe_divergence, describe_endless_wait
from raceproof.dynamic.emulator.trace import Trace
from raceproof.dynamic.emulator.variables import shown_variables
from raceproof.ir.asynchronous import ACCUMULATOR
from raceproof.ir.folding import signed_value
from raceproof.ir.instructions import Instruction, VariableRead
from raceproof.ir.launch import coordinates
from raceproof.ir.naming import element_name
from raceproof.ir.pointsto import LOADED
from raceproof.ir.values import Allocation, Constant, Type
from raceproof.models.barrier_rules import BarrierRule, rule_for_split_warp
from raceproof.models.operation_rules import Allowance, Hazard
from raceproof.results import Mode


@dataclass
class Attempt:
    """One execution of a run. With `retry`, it was abandoned and asks for a more careful one."""

    run: RunRecord = field(default_factory=RunRecord)
    retry: str | None = None  # a name in abi.Retry
    doubted: Allocation = LOADED
    cleared: tuple[int, int] = (0, 0)  # a block, and how many of its phases the screen had found clean
    watches: list[int] = field(default_factory=list)  # a key for the earlier side of each conflict, in order


def _signed(word: int, bits: int = 64) -> int:
    return signed_value(Constant(Type("int", bits), word))


def _mode(kind: int) -> Mode:
    return "atomic" if kind & Kind.ATOMIC else "write" if kind & Kind.WRITE else "read"


def _decode(variable: Variable, word: int) -> int | float:
    kind, bits = variable.type
    word %= 1 << bits
    if kind == "int":
        return _signed(word, bits) if variable.signed and bits > 1 else word
    if kind == "bfloat":
        word, bits = word << 16, 32
    return float(struct.unpack({16: "<e", 32: "<f", 64: "<d"}[bits], word.to_bytes(bits // 8, "little"))[0])


def _split(events: memoryview) -> Iterator[tuple[str, memoryview]]:
    words, start = events.cast("Q"), 0
    while start < len(words):
        end = start + 2 + words[start + 1]
        yield abi.Event(words[start]).name, words[start + 2 : end]
        start = end


def _bytes(words: memoryview, size: int) -> bytes:
    return words.cast("B")[:size].tobytes() if size else b""


def read_events(program: EmulatedProgram, setup: Setup, events: memoryview) -> Attempt:
    reader = _EventReader(program, setup)
    for tag, words in _split(events):
        reader.take(tag, words)
    return reader.finish()


class _EventReader:
    def __init__(self, program: EmulatedProgram, setup: Setup) -> None:
        self.program = program
        self.setup = setup
        self.attempt = Attempt()
        self.races: list[ObservedConflict] = []
        self.same_value: list[ObservedConflict] = []
        self.outputs: dict[Allocation, Contents] = {}
        self.uninitialised: set[str] = set()
        self.inexact: list[Instruction] = []
        self.log: list[LoggedAccess] = []
        self.stuck: StuckPhase | None = None
        self.printed: list[str] = []
        self.faults: dict[int, ObservedFault] = {}  # by the order in which they happened
        self.spans: dict[Allocation, TouchedSpan] = {}
        self.fields: dict[str, Any] = {"trace": Trace(program) if setup.trace else None}

    def take(self, tag: str, words: memoryview) -> None:
        allocations = self.program.allocations
        match tag:
            case "RACE" | "SAME_VALUE":
                (self.races if tag == "RACE" else self.same_value).append(self._conflict(words))
            case "DIVERGENCE":
                self._divergence(words)
            case "STUCK_PHASE":
                self.stuck = StuckPhase(*map(_signed, words))
            case "ALLOWANCES":
                self.fields["allowances"] = tuple(each for each in Allowance if words[0] >> abi.Relied[each.name] & 1)
            case "STOP":
                self.fields["stop"] = self._stop(*words)
            case "RETRY":
                self.attempt.retry = abi.Retry(words[0]).name
                if 0 < words[1] <= len(allocations):
                    self.attempt.doubted = allocations[words[1] - 1]
                    self.attempt.cleared = (words[2], words[3])
            case "OUTPUT":
                start = _signed(words[1]) - skew_of(allocations[words[0] - 1], self.setup)
                self.outputs[allocations[words[0] - 1]] = Contents(start, _bytes(words[3:], words[2]))
            case "FAULT":
                self.faults[words[1]] = self._fault(words)
            case "UNWRITTEN":
                self.fields["unwritten_read" if words[0] else "unfollowed"] = self._instruction(words[1])
            case "FOOTPRINT":
                array = allocations[(words[0] >> abi.OFFSET_BITS) - 1]
                low = self._offset(array, words[0])
                self.spans[array] = TouchedSpan(low, low + words[1], words[2])
            case "UNINITIALISED":
                self.uninitialised.add(allocations[words[0] - 1].name)
            case "INEXACT":
                self.inexact.append(self.program.sites[words[0]])
            case "ACCESS":
                site, kind, block, thread, offset, size, phase = words
                entry = LoggedAccess(self.program.sites[site], _mode(kind), block, thread, _signed(offset), size, phase)
                self.log.append(entry)
            case "TRACED_ROUND" | "TRACED_VALUE" | "TRACED_ACCESS":
                self.fields["trace"].add(tag, words)
            case "PRINT":
                self.printed.append(formatted(*_bytes(words[1:], words[0]).split(b"\0")))
            case "SUMMARY":
                self.fields.update(invented=bool(words[0]), schedule_dependent=bool(words[1]), accesses=words[2])
                self.fields.update(steps=words[3], cpu_seconds=words[4] / 1e9, peak_memory=words[5])

    def finish(self) -> Attempt:
        stop = self.fields.get("stop")
        if stop and stop.kind == "assumption":
            self.races, self.same_value, self.attempt.watches = [], [], []
        real = {_lines(race) for race in self.races if not race.probed}
        racing = {_instructions(race) for race in self.races if not race.probed}
        home = allocations_by_name(self.program, self.setup)
        self.attempt.run = RunRecord(
            races=tuple(race for race in self.races if not (race.probed and _lines(race) in real)),
            same_value=tuple(pair for pair in self.same_value if _instructions(pair) not in racing),
            unchecked_assumptions=bool(self.program.skipped_assumptions),
            outputs={name: self.outputs[home[name]] for name in self.setup.outputs if home[name] in self.outputs},
            uninitialised=frozenset(self.uninitialised),
            faults=tuple(self.faults[order] for order in sorted(self.faults)),
            spans=self.spans,
            inexact=tuple(self.inexact),
            log=tuple(self.log),
            printed="".join(self.printed),
            **self.fields,
        )
        return self.attempt

    def _allocation(self, address: int, parent: int, parent_offset: int) -> Allocation | None:
        region, allocations = address >> abi.OFFSET_BITS, self.program.allocations
        if parent:
            return Allocation(f"(*{element_name(allocations[parent - 1], _signed(parent_offset))})", "global")
        return allocations[region - 1] if 0 < region <= len(allocations) else None

    def _offset(self, allocation: Allocation, address: int) -> int:
        return abi.offset_of(address) - skew_of(allocation, self.setup)

    def _instruction(self, site: int) -> Instruction:
        """The kernel's own, where the site is a call that was added for it."""
        instruction = self.program.sites[site]
        return instruction.about if isinstance(instruction, Inspection) else instruction

    def _fault(self, words: Sequence[int]) -> ObservedFault:
        fault, _, address, parent, parent_offset, size, alignment, use, use_site = words[:9]
        access, call = self._side(words[9:])[0], self.program.sites[words[9]]
        allocation = self._allocation(address, parent, parent_offset)
        offset = self._offset(allocation, address) if allocation else address
        if isinstance(call, Inspection) and call.function in ("rp_note_read", "rp_name_read"):
            allocation = call.variables[address]
            offset = call.about.offset if isinstance(call.about, VariableRead) else 0
        if use_site == abi.NO_SITE:
            kind: Any = abi.Fault(fault).name.lower().replace("_", "-")
            return ObservedFault(kind, access, allocation, offset, size, alignment)
        used_as: Any = abi.Use(use).name.lower()
        return ObservedFault("uninitialised", access, allocation, offset, size, 1, self._instruction(use_site), used_as)

    def _side(self, words: Sequence[int], mode: Mode | None = None) -> tuple[ObservedAccess, int, Sequence[int]]:
        """Also gives its kind of access, and the words that follow."""
        site, block, thread, kind, has_values = words[:5]
        instruction, slots = self._instruction(site), self.program.variables
        visible = (
            shown_variables(self.program, instruction)
            if has_values and self.setup.variables and instruction in self.program.block_of
            else []
        )
        values = {variable.name: _decode(variable, words[5 + slots[variable]]) for variable in visible}
        place = coordinates(thread, self.setup.block), coordinates(block, self.setup.grid)
        return (
            ObservedAccess(instruction, mode or _mode(kind), *place, values),
            kind,
            words[5 + has_values * len(slots) :],
        )

    def _conflict(self, words: Sequence[int]) -> ObservedConflict:
        address, parent, parent_offset, watch, why = words[:5]
        first, first_kind, rest = self._side(words[5:])
        second, second_kind, _ = self._side(rest)
        self.attempt.watches.append(watch)
        allocation = self._allocation(address, parent, parent_offset)
        allocation = allocation or ACCUMULATOR
        cause = abi.Why(why).name
        probed = bool((first_kind | second_kind) & Kind.PROBE)
        return ObservedConflict(
            first,
            second,
            allocation,
            self._offset(allocation, address),
            probed,
            cause == "LEFT_EARLY",
            Hazard.__members__.get(cause),
        )

    def _divergence(self, words: Sequence[int]) -> None:
        first, _, rest = self._side(words[2:], "barrier")
        second, _, _ = self._side(rest, "barrier")
        split = abi.Split(words[0]).name
        rule = BarrierRule[abi.Rule(words[1]).name] if split == "FORBIDDEN" else None
        rule = rule or rule_for_split_warp(first.instruction, second.instruction)
        why = rule.value if rule else describe_divergence(split, first, second)
        why = describe_endless_wait(first, self.stuck) if split == "ENDLESS" else why
        self.fields["divergence"] = Divergence(first, second, why, rule is not None, split == "ENDLESS")
        self.fields["stop"] = RunStop("divergence", why, second.instruction.location, second.instruction)

    def _stop(self, cause: int, site: int, block: int, thread: int, address: int, size: int, *parent: int) -> RunStop:
        event = StopEvent(
            abi.Cause(cause).name,
            None if site == abi.NO_SITE else self.program.sites[site],
            coordinates(thread, self.setup.block),
            coordinates(block, self.setup.grid),
            self._allocation(address, *parent),
            address,
            size,
        )
        return describe(event, self.program.kernel, self.setup)


def _lines(conflict: ObservedConflict) -> frozenset[tuple[str, int]]:
    return frozenset(side.instruction.location[:2] for side in (conflict.first, conflict.second))


def _instructions(conflict: ObservedConflict) -> frozenset[object]:
    return frozenset((conflict.first.instruction, conflict.second.instruction))
