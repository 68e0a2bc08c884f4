"""What each instruction of host code does, other than a call or a branch."""

import re

from raceproof.host import build, layouts, terms, walks
from raceproof.host.aliasing import possible_distance
from raceproof.host.buffer_log import DEVICE_ALIGNMENT, DEVICE_BUFFER
from raceproof.host.calls import OpaqueCalls
from raceproof.host.floats import float_operation
from raceproof.host.frames import CallFrame, Thoroughness
from raceproof.host.joins import apply_joins
from raceproof.host.memory import HostMemory
from raceproof.host.origins import ANYWHERE, NOWHERE, START, Origin, Origins, at_any_offset
from raceproof.host.routines import HostInstruction, NotFollowedError, Operand
from raceproof.host.states import HostState
from raceproof.host.symbol_index import record_name
from raceproof.host.terms import HostTerm, Unknown

_LIBRARY_RECORD = re.compile(r'%"?\w+\.(std|at|c10|thrust|cuda)::|%struct\.(dim3|cuda|CU)')


class Evaluator:
    def __init__(self, memory: HostMemory, calls: OpaqueCalls, thoroughness: Thoroughness) -> None:
        self.memory = memory
        self.calls = calls
        self.records = calls.records
        self._structs: dict[HostTerm, str] = {}  # the type of each struct on the stack
        self._thoroughness = thoroughness

    def evaluate(
        self, frame: CallFrame, instruction: HostInstruction, state: HostState, operands: list[HostTerm]
    ) -> HostTerm | None:
        memory, bits, detail = self.memory, instruction.bits, instruction.detail
        match instruction.op:
            case "load":
                pointer = operands[0]
                name = pointer.value.name if pointer.op == "object" else _register_name(instruction.operands[0])
                is_pointer = instruction.gives_pointer if bits <= 64 else None
                value = memory.load(state, pointer, (bits + 7) // 8, name, is_pointer)
                value = _as_address(value) if is_pointer and not value.is_pointer else value
                value = memory.program.owners.loaded(pointer, value)
                if detail:  # volatile or atomic: another thread may have written it
                    self.calls.run_unseen_code(state) if memory.is_exposed(pointer.origins) else None
                    return terms.forgotten(build.resize("trunc", value, bits))
                return build.resize("trunc", value, bits)
            case "store":
                self.calls.buffers.touch(state, operands[1].origins)
                memory.store(state, operands[1], build.resize("zext", operands[0], -(-operands[0].bits // 8) * 8))
            case "alloca":
                origin = Origin("variable", (frame.trail, instruction.result))
                size, record = None if detail[0] is None else terms.constant(64, detail[0]), detail[1]
                frame.variables.append(terms.new_object(instruction.result[1:], origin, size))
                self._structs.update({frame.variables[-1]: record} if record else {})
                return frame.variables[-1]
            case "getelementptr":
                distance, strides, record = detail
                if record and operands[0] not in self.records:
                    self._note_record(operands[0], record)
                for index, stride in zip(operands[1:], strides, strict=True):
                    scaled = build.binary(
                        "mul.nsw", build.resize("sext", layouts.scalar(index), 64), terms.constant(64, stride)
                    )
                    distance = build.binary("add.nsw", distance, scaled)
                return _moved(operands[0], distance)
            case "arithmetic":
                left, right = map(layouts.scalar, operands)
                return (left.holds_address and self._rounded_address(detail, left, right)) or build.binary(
                    detail, left, right
                )
            case "icmp":
                left, right = map(layouts.scalar, operands)
                if left.is_constant and right.is_constant and frame.gap is None:
                    frame.gap = abs(left.signed - right.signed)
                return build.compare(detail, left, right)
            case "resize":
                value = layouts.scalar(operands[0])
                op = detail if "ptr" not in detail else "zext" if value.bits < bits else "trunc"
                return (
                    _as_address(build.resize(op, value, bits))
                    if detail == "inttoptr"
                    else build.resize(op, value, bits)
                )
            case "float":
                return float_operation(detail, bits, list(map(layouts.scalar, operands)))
            case "select":
                return build.choice(*operands)
            case "same_bits":
                return operands[0]
            case "extractvalue" if bits > 1:
                return layouts.bytes_of({0: operands[0]}, detail, bits // 8)
            case "atomicrmw" | "cmpxchg":
                old = memory.load(state, operands[0], operands[1].bits // 8)
                origins = at_any_offset(origin for each in (old, *operands[1:]) for origin in each.origins)
                self.calls.buffers.touch(state, operands[0].origins)
                self.calls.unseen.write(state, operands[0], old.bits // 8, origins)
                if memory.is_exposed(operands[0].origins) and "refcount" not in frame.name:  # it may be a lock
                    self.calls.run_unseen_code(state)
                return terms.lost(bits, "", origins)
            case "extractvalue" | "opaque" | "landingpad":
                held = at_any_offset(origin for each in operands for origin in each.origins)
                return terms.symbol(bits, Unknown("", held if bits > 1 else NOWHERE, operands=tuple(operands)))
            case "br" | "ret" | "resume" | "unreachable" | "fence":
                pass
            case _:
                raise NotFollowedError
        return None

    def tensors(self, state: HostState) -> list[HostTerm]:
        """The variables that are one."""
        return [each for each in state.memory if "at::Tensor" in self._structs.get(each, "")]

    def reshape_copies(self, state: HostState, given: list[HostTerm]) -> None:
        """A tensor is a handle, so a function that resizes the copy that it is given resizes the original too."""
        pointers = {each: state.memory[each].get(0) for each in self.tensors(state)}
        changed = set(map(pointers.get, given))
        for tensor in (each for each, pointer in pointers.items() if pointer and pointer in changed):
            self.memory.forget_numbers(state, tensor)

    def note_copy(self, target: HostTerm, source: HostTerm) -> None:
        """`*p = pair` uses the fields of `*p` without naming them."""
        for variable, other in ((target, source), (source, target)):
            if variable in self._structs and other not in self.records:
                self._note_record(other, self._structs[variable])

    def note_global(self, name: str) -> None:
        """A global struct that a pointer leads to is also one of those that functions are given."""
        variables = self.memory.program.variables
        if (record := variables.struct_pointed_to(name)) and not _LIBRARY_RECORD.match(record):
            self._add_record(variables.address_of(name), record, variables.address_of(name).origins)

    def _add_record(self, pointer: HostTerm, record: str, holders: Origins) -> None:
        self.records[pointer] = record_name(record)
        apply_joins(self.memory, self.calls.joins, Origin("record", self.records[pointer]), holders)
        if self.memory.program.is_shared_with_kernels(self.records[pointer]):
            self.memory.remember(at_any_offset(holders), 8, {ANYWHERE: START}, may_repeat=True)

    def _note_record(self, pointer: HostTerm, record: str) -> None:
        base = terms.split_pointer(pointer)[0]
        if (base.op != "object" or base.value.origin.kind == "allocation") and not _LIBRARY_RECORD.match(record):
            foreign = {origin: at for origin, at in pointer.origins.items() if origin.is_foreign}
            self._add_record(pointer, record, foreign)
            self.memory.private.update(foreign if record.lstrip('%"').startswith("class.") else ())

    def _rounded_address(self, op: str, left: HostTerm, right: HostTerm) -> HostTerm | None:
        """`address & ~15`, `address / 16 * 16` and `address % 16`, in a buffer whose start is aligned."""
        if op.startswith("mul") and left.op in ("udiv", "sdiv") and left.args[1] is right and right.is_constant:
            op, left, right = "and", left.args[0], terms.constant(64, -right.value)
        elif op in ("urem", "srem") and right.is_constant and right.value.bit_count() == 1:
            op, right = "and", terms.constant(64, right.value - 1)
        base, offset = terms.split_pointer(left)
        # A run that only shows launches may choose an aligned buffer as its input.
        is_chosen = self._thoroughness.followed_rounds and base.op == "symbol" and not base.is_lost
        if (
            op != "and"
            or not right.is_constant
            or not (is_chosen or (base.op == "object" and base.value.name == DEVICE_BUFFER))
        ):
            return None
        if -DEVICE_ALIGNMENT <= right.signed < 0:
            return build.moved(base, build.binary("and", offset, right))
        return build.binary("and", offset, right) if 0 <= right.signed < DEVICE_ALIGNMENT else None


def _moved(pointer: HostTerm, distance: HostTerm) -> HostTerm:
    """`b + (a - b)` leads from one buffer into another."""
    parts = walks.subterms([distance], stop=lambda term: term.is_pointer) if distance.holds_address else []
    gaps = (each.args for each in parts if each.op.startswith("sub") and all(arg.is_pointer for arg in each.args))
    ends = [
        end
        for gap in gaps
        if not possible_distance(*gap) and any(possible_distance(pointer, each) for each in gap)
        for end in gap
    ]
    if not ends:
        return build.moved(pointer, distance)
    return terms.lost(64, "", at_any_offset(origin for each in (pointer, *ends) for origin in each.origins), True)


def _as_address(value: HostTerm) -> HostTerm:
    """A number of which no origin is known may point anywhere, as may one that was made of an address by division."""
    value = layouts.scalar(value)
    if value.origins or value.is_constant:
        return build.as_pointer(value)
    sources = at_any_offset(origin for each in walks.subterms([value]) for origin in each.origins)
    return terms.lost(64, "", {**sources, ANYWHERE: START}, True)


def _register_name(operand: Operand) -> str:
    """Clang names the address of a field after the field."""
    return "" if isinstance(operand, HostTerm) else operand[1:].rstrip("0123456789")
