"""Runs one host function, and those that it calls, on unknown arguments.

Both arms of a branch are run and merged. A loop of a few constant rounds is unrolled, and any other is widened; see
`loops`. A function is entered if it leads to a launch or is small; for the others see `calls`. How much is unrolled
and entered is set by a `Thoroughness`.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from raceproof.core.source import Frame, Location
from raceproof.host import terms
from raceproof.host.buffer_log import DEVICE_ALIGNMENT, DEVICE_BUFFER
from raceproof.host.calls import OpaqueCalls
from raceproof.host.externals import Promise, promise_of
from raceproof.host.floats import float_operation
from raceproof.host.joins import EVERYTHING_JOINED, Joins, apply_joins
from raceproof.host.library import HostCall
from raceproof.host.loops import Widening
from raceproof.host.memory import HostMemory, HostState
from raceproof.host.origins import ALL_JOINED, ANY_OFFSET, ANYWHERE, NOWHERE, START, Origin, at_any_offset, union
from raceproof.host.program import HostProgram, is_standard
from raceproof.host.routines import HostInstruction, NotFollowedError, Operand, Routine
from raceproof.host.sites import LaunchSite
from raceproof.host.terms import HostTerm, Unknown
from raceproof.host.vectors import vector_constructor

LAVISH_STEPS = 60_000  # after these, what does not lead to a launch is read in less detail
CELLS_PER_STEP = 16  # a branch copies the state
MAX_CALL_DEPTH = 60
MAX_UNROLLED_ROUNDS = 16
MAX_PASSES = 16
MAX_HELPER_LINES = 1200
MAX_STANDARD_HELPER_LINES = 150
MAX_LATE_HELPER_LINES = 400
KEPT_EXITS = 4  # the rounds of a followed loop after which it may also end

_RETURN = "return"
_LIBRARY_RECORD = re.compile(r'%"?\w+\.(std|at|c10|thrust|cuda)::|%struct\.(dim3|cuda|CU)')


class Thoroughness(NamedTuple):
    max_steps: int = 250_000
    enters_all: bool = False  # large functions too, and those of the standard library
    recursions: int = 0
    followed_rounds: int = 0  # if not 0, some paths are dropped, so the run shows launches and covers nothing


class EntryPoint(NamedTuple):
    name: str
    joins: Joins
    has_skipped_callers: bool = False  # in sight, so that its arguments are lost values, not inputs


@dataclass
class _CallFrame:
    name: str
    routine: Routine
    registers: dict[str, HostTerm]
    trail: int  # stands for the calls and unrolled rounds that lead here
    transit: HostTerm  # holds phis and the result across merges
    variables: list[HostTerm] = field(default_factory=list)
    pending: dict[str, list[HostState]] = field(default_factory=lambda: defaultdict(list))  # by the block they enter
    call_position: str = ""
    tests: dict[str, HostTerm] = field(default_factory=dict)  # the last condition of each block's branch
    gap: int | None = None  # between the constants that were last compared

    def copy_of_pending(self) -> dict[str, list[HostState]]:
        return defaultdict(list, {label: list(states) for label, states in self.pending.items()})


class Interpreter:
    def __init__(self, program: HostProgram, thoroughness: Thoroughness, shared_variables: Iterable[str] = ()) -> None:
        self.program = program
        self.memory = HostMemory(program)
        self.calls = OpaqueCalls(self.memory, shared_variables)
        self.sites: list[LaunchSite] = []
        self.entered: set[str] = set()
        self.records: dict[HostTerm, str] = {}  # the type of each struct, off the stack, whose fields were used
        self.steps = 0
        self.took_shortcuts = False  # which a more thorough run would not take
        self.has_more_rounds = False  # of a loop or a recursion, which a longer run would follow
        self._thoroughness = thoroughness
        self._joins: Joins = {}
        self._stack: list[_CallFrame] = []
        self._trails: dict[Hashable, int] = {}
        self._widening_depth = 0
        self._varied: dict[tuple[str, str], set[tuple[str, int]]] = {}  # by function and loop: variables and offsets

    def run(self, entry: EntryPoint) -> None:
        """Raises NotFollowedError past the limit on steps."""
        routine = self.program.routine(entry.name)
        if routine is None:
            raise NotFollowedError
        memory, self._joins = self.memory, entry.joins
        memory.all_inputs_joined = EVERYTHING_JOINED.keys() <= entry.joins.keys()
        for root in dict.fromkeys(Origin(*name[:2]) for pair in entry.joins for name in pair if name.kind == "global"):
            apply_joins(memory, entry.joins, root, {root: START})
        is_first = entry.name == "main" or self._thoroughness.followed_rounds
        state = self.construct_globals(entry.name) if is_first else HostState({})
        self.calls.attributes.start(state, entry.name)
        arguments = [self._input(entry, at, *each) for at, each in enumerate(routine.parameters)]
        if outcome := self._enter(entry.name, routine, arguments, state, self._trail(entry.name)):
            state, result = outcome
            memory.expose(origin for each in (result, *arguments) for origin in each.origins)
            self.calls.report_at_return(state, self.records)

    def _input(self, entry: EntryPoint, position: int, register: str, bits: int, is_pointer: bool) -> HostTerm:
        if position == self.program.result_position(entry.name):
            return terms.new_object("result", Origin("allocation", "result"))  # no other input points there
        own, origins = Origin("input", position), NOWHERE
        if is_pointer or (bits == 64 and self.program.has_integer_pointers):
            origins = {own: START, **apply_joins(self.memory, entry.joins, own, {own: START})}
            origins = union(origins, {ALL_JOINED: ANY_OFFSET} if self.memory.all_inputs_joined else NOWHERE)
        return terms.symbol(bits, Unknown(register[1:], origins, entry.has_skipped_callers, is_pointer))

    def construct_globals(self, user: str | None = None) -> HostState:
        """The globals that a function uses, as the program starts with them.

        Another file may have written those that it can name. A run that only shows launches may take it that none has.
        """
        program, state = self.program, HostState({})
        shows = self._thoroughness.followed_rounds
        for name in (
            each for root in filter(None, (user, *program.initialisers)) for each in program.reached_from(root)
        ):
            is_known = program.is_users_variable(name) and (shows or not program.is_visible_outside(name))
            if is_known and program.fixed_contents(name) is None and (cells := program.initial_contents(name)):
                is_unset = (
                    user != "main" and shows and "ptr" in program.globals[name] and "@" not in program.globals[name]
                )
                state.memory.update({} if is_unset else {program.address_of(name): cells})
        for name in program.initialisers:
            routine = program.routine(name)
            if routine is None or not (outcome := self._enter(name, routine, [], state, self._trail(name))):
                return HostState({})
            state = outcome[0]
        return state

    def _trail(self, *step: Hashable) -> int:
        return self._trails.setdefault(step, len(self._trails))

    def _enter(
        self, name: str, routine: Routine, arguments: list[HostTerm], state: HostState, trail: int
    ) -> tuple[HostState, HostTerm] | None:
        """None if it never returns."""
        self.entered.add(name)
        registers = {each.register: value for each, value in zip(routine.parameters, arguments, strict=True)}
        frame = _CallFrame(name, routine, registers, trail, terms.new_object("", Origin("variable", trail)))
        frame.pending[routine.order[0]].append(state)
        self._stack.append(frame)
        self._run_blocks(frame, routine.order, None)
        self._stack.pop()
        if not frame.pending[_RETURN]:
            return None
        for returned in frame.pending[_RETURN]:
            for variable in frame.variables:
                returned.memory.pop(variable, None)
        state = self.memory.merge(frame.pending[_RETURN])
        return state, state.memory.pop(frame.transit, {}).get(0, terms.ZERO)

    def _run_blocks(self, frame: _CallFrame, order: list[str], header: str | None) -> None:
        for label in order:
            if states := frame.pending.pop(label, None):
                state = self.memory.merge(states)
                if label in frame.routine.loops and label != header:
                    self._run_loop(frame, label, state)
                else:
                    self._run_block(frame, label, state)

    # Loops

    def _run_round(self, frame: _CallFrame, header: str, state: HostState, number: int = -1) -> HostState | None:
        """Gives the state in which the next round starts, if there is one."""
        trail, frame.trail = frame.trail, self._trail(frame.trail, header, number)
        frame.pending[header] = [HostState(dict(state.memory), state.facts)]
        self._run_blocks(frame, frame.routine.loops[header], header)
        frame.trail = trail
        states = frame.pending.pop(header, None)
        return self.memory.merge(states) if states else None

    def _run_loop(self, frame: _CallFrame, header: str, entry: HostState) -> None:
        members = frame.routine.loops[header]
        is_aside = not self._may_launch(frame, members)
        is_nest = any(label in frame.routine.loops for label in members[1:])
        is_rough = self.steps > LAVISH_STEPS or (is_aside and is_nest and not self._thoroughness.enters_all)
        self.took_shortcuts |= is_rough
        site_count, pending = len(self.sites), frame.copy_of_pending()
        rest: HostState | None = entry
        if self._thoroughness.followed_rounds and not (is_aside and is_rough):
            rest = self._follow(frame, header, entry, is_aside)
        elif not is_rough and self._unroll(frame, header, entry):
            rest = None
        else:
            del self.sites[site_count:]
            frame.pending = pending
        if rest:
            self._widen(frame, header, rest, is_aside, is_rough)
        if rest is not entry:
            self._drop_registers(frame, members)

    def _exit_test(self, frame: _CallFrame, header: str) -> str:
        """The first block from which the loop can be left."""
        members = frame.routine.loops[header]
        exits = (each for each in members if not set(frame.routine.blocks[each][-1].targets) <= set(members))
        return next(exits, header)

    def _unroll(self, frame: _CallFrame, header: str, state: HostState) -> bool:
        test, gaps = self._exit_test(frame, header), []
        for number in range(MAX_UNROLLED_ROUNDS + 1):
            frame.tests.pop(test, None)
            frame.gap = None
            if (following := self._run_round(frame, header, state, number)) is None:
                return True
            if test not in frame.tests or not frame.tests[test].is_constant:
                return False
            state = following
            gaps.append(frame.gap or 0)
            if len(gaps) == 3 and 0 < gaps[0] - gaps[1] == gaps[1] - gaps[2] < gaps[0] / MAX_UNROLLED_ROUNDS:
                return False
        return False

    def _follow(self, frame: _CallFrame, header: str, state: HostState, is_aside: bool) -> HostState | None:
        """Runs rounds one by one, on the condition that the loop goes on. Gives the state for the remaining ones."""
        test, moves_pointers = self._exit_test(frame, header), False
        for number in range(max(self._thoroughness.followed_rounds, MAX_UNROLLED_ROUNDS + 1)):
            frame.tests.pop(test, None)
            pending = frame.copy_of_pending()
            if (following := self._run_round(frame, header, state, number)) is None:
                return None
            is_open = test not in frame.tests or not frame.tests[test].is_constant
            if is_open and number >= KEPT_EXITS:
                frame.pending = pending
            moves_pointers = moves_pointers or _changes_a_pointer(state, following)
            if is_aside and is_open and not moves_pointers:
                frame.pending = pending
                return state
            state = following
            if (
                is_aside
                and number >= (KEPT_EXITS if is_open else MAX_UNROLLED_ROUNDS)
                and not (moves_pointers > is_open)
            ):
                return state
            if is_open and number >= self._thoroughness.followed_rounds:
                break
        self.has_more_rounds = True
        return state

    def _widen(self, frame: _CallFrame, header: str, entry: HostState, is_aside: bool, is_rough: bool) -> None:
        memory, site_count, pending = self.memory, len(self.sites), frame.copy_of_pending()
        # What varied when the loop was last run is taken to vary now, which saves a pass at each level of a nest.
        varied = self._varied.setdefault((frame.name, header), set())
        likely = [
            (variable, offset)
            for variable in (frame.variables if is_aside or is_rough else ())
            for offset, cell in entry.memory.get(variable, {}).items()
            if (variable.value.name, offset) in varied and cell.bits < 64
        ]
        widening, outer_start = Widening(memory, entry, likely), memory.loop_start
        self._widening_depth += 1
        try:
            for _ in range(MAX_PASSES):
                del self.sites[site_count:]
                frame.pending = pending
                pending = frame.copy_of_pending()
                memory.loop_start, growth = terms.next_serial(), memory.growth
                memory.epoch += 1
                end = self._run_round(frame, header, widening.start())
                is_weakened = end is not None and widening.absorb(end, wants_facts=not (is_aside and is_rough))
                varied.update((each.value.name, offset) for each, offset in widening.changes if each in frame.variables)
                if end is None or not (is_weakened or growth != memory.growth):
                    return
            raise NotFollowedError
        except NotFollowedError:
            del self.sites[site_count:]
            raise
        finally:
            memory.loop_start = outer_start
            self._widening_depth -= 1

    def _may_launch(self, frame: _CallFrame, labels: list[str]) -> bool:
        """Whether some blocks may, by themselves or through a call."""
        instructions = (each for label in labels for each in frame.routine.blocks[label])
        callees = (each.operands[0] for each in instructions if each.op in ("call", "invoke"))
        return any(not isinstance(each, HostTerm) or self._is_launcher(each) for each in callees)

    def _is_launcher(self, value: HostTerm) -> bool:
        name = value.value.name if value.op == "object" else ""
        return name in self.program.reaching or "Launch" in name or "KernelNode" in name

    def _drop_registers(self, frame: _CallFrame, labels: list[str]) -> None:
        """Each way out of a loop whose rounds were run one by one may have left a different value."""
        for each in (each for label in labels for each in frame.routine.blocks[label]):
            if each.op != "alloca" and (value := frame.registers.get(each.result)):
                frame.registers[each.result] = _anything(value.bits)

    # Instructions

    def _run_block(self, frame: _CallFrame, label: str, state: HostState) -> None:
        block, registers = frame.routine.blocks[label], frame.registers
        self.steps += (
            len(block) + (len(state.memory) + len(state.facts)) // CELLS_PER_STEP + self.memory.work // CELLS_PER_STEP
        )
        self.memory.work %= CELLS_PER_STEP
        if self.steps > self._thoroughness.max_steps:
            raise NotFollowedError
        incoming = state.memory.pop(frame.transit, {})
        operands: list[HostTerm] = []
        for position, instruction in enumerate(block):
            result: HostTerm | None
            if instruction.op == "phi":
                result = incoming.get(position * 64) or _anything(instruction.bits)
            else:
                operands = [registers[each] if type(each) is str else each for each in instruction.operands]  # type: ignore[misc]
                if instruction.op in ("call", "invoke"):
                    if len(instruction.targets) == 2:
                        state = self._unwind(frame, label, instruction, state, operands)
                    if (outcome := self._call(frame, instruction, state, operands)) is None:
                        return
                    state, result = outcome
                else:
                    result = self._evaluate(frame, instruction, state, operands)
            if instruction.result and result:
                registers[instruction.result] = terms.bounded(result)
        self._leave(frame, label, state, operands)

    def _evaluate(
        self, frame: _CallFrame, instruction: HostInstruction, state: HostState, operands: list[HostTerm]
    ) -> HostTerm | None:
        memory, bits, detail = self.memory, instruction.bits, instruction.detail
        match instruction.op:
            case "load":
                pointer = operands[0]
                name = pointer.value.name if pointer.op == "object" else _register_name(instruction.operands[0])
                is_pointer = instruction.gives_pointer if bits <= 64 else None
                value = memory.load(state, pointer, (bits + 7) // 8, name, is_pointer)
                value = _as_address(value) if is_pointer and not value.is_pointer else value
                if detail:  # volatile or atomic: another thread may have written it
                    self.calls.run_unseen_code(state) if memory.is_exposed(pointer.origins) else None
                    return terms.forgotten(terms.resize("trunc", value, bits))
                return terms.resize("trunc", value, bits)
            case "store":
                self.calls.buffers.touch(state, operands[1].origins)
                memory.store(state, operands[1], terms.resize("zext", operands[0], -(-operands[0].bits // 8) * 8))
            case "alloca":
                origin = Origin("variable", (frame.trail, instruction.result))
                size = None if detail is None else terms.constant(64, detail)
                frame.variables.append(terms.new_object(instruction.result[1:], origin, size))
                return frame.variables[-1]
            case "getelementptr":
                distance, strides, record = detail
                if record and operands[0] not in self.records:
                    self._note_record(operands[0], record)
                for index, stride in zip(operands[1:], strides, strict=True):
                    scaled = terms.binary(
                        "mul.nsw", terms.resize("sext", terms.scalar(index), 64), terms.constant(64, stride)
                    )
                    distance = terms.binary("add.nsw", distance, scaled)
                return terms.moved(operands[0], distance)
            case "arithmetic":
                left, right = map(terms.scalar, operands)
                return (left.holds_address and self._rounded_address(detail, left, right)) or terms.binary(
                    detail, left, right
                )
            case "icmp":
                left, right = map(terms.scalar, operands)
                if left.is_constant and right.is_constant and frame.gap is None:
                    frame.gap = abs(left.signed - right.signed)
                return terms.compare(detail, left, right)
            case "resize":
                value = terms.scalar(operands[0])
                op = detail if "ptr" not in detail else "zext" if value.bits < bits else "trunc"
                return (
                    _as_address(terms.resize(op, value, bits))
                    if detail == "inttoptr"
                    else terms.resize(op, value, bits)
                )
            case "float":
                return float_operation(detail, bits, list(map(terms.scalar, operands)))
            case "select":
                return terms.choice(*operands)
            case "same_bits":
                return operands[0]
            case "extractvalue" if bits > 1:
                return terms.bytes_of({0: operands[0]}, detail, bits // 8)
            case "atomicrmw" | "cmpxchg":
                old = memory.load(state, operands[0], operands[1].bits // 8)
                origins = at_any_offset(origin for each in (old, *operands[1:]) for origin in each.origins)
                self.calls.unseen.write(state, operands[0], old.bits // 8, origins)
                return terms.lost(bits, "", origins)
            case "extractvalue" | "opaque" | "landingpad":
                held = at_any_offset(origin for each in operands for origin in each.origins)
                return terms.lost(bits, "", held if bits > 1 else NOWHERE)
            case "br" | "ret" | "resume" | "unreachable" | "fence":
                pass
            case _:
                raise NotFollowedError
        return None

    def _note_record(self, pointer: HostTerm, record: str) -> None:
        base = terms.split_pointer(pointer)[0]
        if (base.op != "object" or base.value.origin.kind == "allocation") and not _LIBRARY_RECORD.match(record):
            self.records[pointer] = re.sub(r'\.in\d+"?$|"', "", record)
            foreign = {origin: at for origin, at in pointer.origins.items() if origin.is_foreign}
            apply_joins(self.memory, self._joins, Origin("record", self.records[pointer]), foreign)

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
            return terms.moved(base, terms.binary("and", offset, right))
        return terms.binary("and", offset, right) if 0 <= right.signed < DEVICE_ALIGNMENT else None

    def _leave(self, frame: _CallFrame, label: str, state: HostState, operands: list[HostTerm]) -> None:
        last = frame.routine.blocks[label][-1]
        conditions = [terms.TRUE]
        if last.op == "ret":
            state.memory[frame.transit] = {0: operands[0] if operands else terms.ZERO}
            frame.pending[_RETURN].append(state)
        elif last.op == "br" and operands and operands[0].bits == 1 and operands[1:] == [terms.TRUE]:
            frame.tests[label] = operands[0]
            conditions = [operands[0], terms.negation(operands[0])]
        elif last.op == "br" and operands:
            cases = [terms.compare("eq", terms.scalar(operands[0]), case) for case in operands[1:]]
            conditions = [*cases, terms.all_of(map(terms.negation, cases))]
        for target, condition in zip(last.targets, conditions, strict=False):
            self._jump(frame, label, target, state.given(condition))

    def _jump(self, frame: _CallFrame, source: str, target: str, state: HostState | None) -> None:
        if state is None:
            return
        block = frame.routine.blocks[target]
        if block[0].op == "phi":
            values = (each.operands[each.detail.index(source)] for each in block if each.op == "phi")
            state.memory[frame.transit] = {
                position * 64: frame.registers[each] if isinstance(each, str) else each
                for position, each in enumerate(values)
            }
        frame.pending[target].append(state)

    # Calls

    def _host_call(
        self, frame: _CallFrame, instruction: HostInstruction, state: HostState, operands: list[HostTerm]
    ) -> HostCall:
        name = operands[0].value.name if operands[0].op == "object" else ""
        site = self._trail(frame.trail, id(instruction))
        return HostCall(name, instruction, operands[1:], state, site, self._widening_depth > 0, self._location)

    def _unwind(
        self, frame: _CallFrame, label: str, instruction: HostInstruction, state: HostState, operands: list[HostTerm]
    ) -> HostState:
        """A call that throws may have done any part of its work. Gives the state in which it does not throw."""
        handler = instruction.targets[1]
        later = frame.routine.order[frame.routine.order.index(handler) :]
        is_in_loop = any(label in members for members in frame.routine.loops.values())
        if len(self._stack) == 1 and not is_in_loop and not self._may_launch(frame, later):
            return state
        throws = terms.lost(1)
        call = self._host_call(frame, instruction, HostState(dict(state.memory), (*state.facts, throws)), operands)
        has_body = call.name in self.program.bodies and not self.program.only_prints(call.name)
        if call.name not in self.program.stubs and (has_body or promise_of(call.name) is not Promise.CHANGES_NOTHING):
            self.calls.effects(call, [call.name] * has_body)
        self._jump(frame, label, handler, call.state)
        return HostState(state.memory, (*state.facts, terms.negation(throws)))

    def _call(
        self, frame: _CallFrame, instruction: HostInstruction, state: HostState, operands: list[HostTerm]
    ) -> tuple[HostState, HostTerm] | None:
        frame.call_position = instruction.position
        if operands[0].op == "ite":
            return self._call_either(frame, instruction, state, operands)
        program, call = self.program, self._host_call(frame, instruction, state, operands)
        if operands[0].is_constant:
            return None
        if operands[0].op != "object":
            return state, self.calls.through_pointer(call, operands[0])
        if call.name not in program.bodies or program.only_prints(call.name) or vector_constructor(call.name):
            if site := self.calls.launch(call):
                self.sites.append(site)
                return state, terms.symbol(32, Unknown(is_lost=False))
            return state, self.calls.external(call)
        is_given_kernel = len(operands) == 2 and operands[1].op == "object" and operands[1].value.name in program.stubs
        if is_given_kernel and program.only_inspects(call.name):
            return state, terms.lost(instruction.bits)
        routine = program.routine(call.name) if self._is_worth_entering(call) else None
        if routine is None or len(routine.parameters) != len(call.arguments):
            self.took_shortcuts = True
            self.has_more_rounds |= any(each.name == call.name for each in self._stack)
            return state, self.calls.skipped(call)
        copies = []
        for position, size in instruction.detail.copied.items():
            copies.append(terms.new_object("copy", Origin("variable", (call.site, position)), terms.constant(64, size)))
            self.memory.store(state, copies[-1], self.memory.load(state, call.arguments[position], size))
            call.arguments[position] = copies[-1]
        if outcome := self._enter(call.name, routine, call.arguments, state, self._trail(call.site, call.name)):
            for copy in copies:
                outcome[0].memory.pop(copy, None)
            if instruction.bits not in (0, outcome[1].bits):
                return outcome[0], _anything(instruction.bits)
        return outcome

    def _call_either(
        self, frame: _CallFrame, instruction: HostInstruction, state: HostState, operands: list[HostTerm]
    ) -> tuple[HostState, HostTerm] | None:
        condition, *callees = operands[0].args
        outcomes = []
        for callee, fact in zip(callees, (condition, terms.negation(condition)), strict=True):
            if (arm := state.given(fact)) and (outcome := self._call(frame, instruction, arm, [callee, *operands[1:]])):
                outcome[0].memory[frame.transit] = {0: outcome[1] if instruction.bits else terms.ZERO}
                outcomes.append(outcome[0])
        if not outcomes:
            return None
        state = self.memory.merge(outcomes)
        return state, state.memory.pop(frame.transit, {}).get(0) or _anything(instruction.bits)

    def _is_worth_entering(self, call: HostCall) -> bool:
        program, name, thoroughness = self.program, call.name, self._thoroughness
        if (
            len(self._stack) >= MAX_CALL_DEPTH
            or sum(each.name == name for each in self._stack) > thoroughness.recursions
        ):
            return False
        if any("__raceproof_lost" in used for used in program.references[name]):
            return False
        if name in program.stubs or program.is_stand_in(name):
            return True
        if self.steps > thoroughness.max_steps * 0.8:
            return program.weight(name) <= MAX_LATE_HELPER_LINES
        if name in program.reaching or name in program.encoding_maps or any(map(self._is_launcher, call.arguments)):
            return True
        if thoroughness.enters_all and self._may_move_pointers(call):
            return True
        # What a variable holds is lost for good if it is passed to a function that is not entered.
        takes_variable = any(each.op == "object" and each.value.serial for each in call.arguments)
        limit = MAX_STANDARD_HELPER_LINES if is_standard(name) else MAX_HELPER_LINES * (3 if takes_variable else 1)
        return program.weight(name) <= (min(limit, MAX_LATE_HELPER_LINES) if self.steps > LAVISH_STEPS else limit)

    def _may_move_pointers(self, call: HostCall) -> bool:
        """Of the libraries, only the standard containers and wrappers are simple enough to follow."""
        is_text = re.search(r"basic_(i|o|io|if|of|string|file)|locale|regex|random|chrono", call.name[:60])
        return not self.program.is_library(call.name) or (
            not call.name.startswith(("_ZN6thrust", "_ZN3cub")) and not is_text
        )

    def _location(self) -> Location | None:
        """Of the present call, in the user's code."""
        calls: list[Frame] = []
        is_in_lambda = False  # which is reported where it stands, without the call in the function around it
        for frame in reversed(self._stack):
            if frame.name not in self.program.stubs and (place := self.program.place(frame.call_position)):
                calls += [] if is_in_lambda else [Frame(self.program.source_name(frame.name), *place)]
                is_in_lambda = frame.name.startswith("_ZZ")
        return Location(*calls[0][1:], tuple(calls[1:])) if calls else None


def _anything(bits: int) -> HostTerm:
    return terms.lost(bits, "", {ANYWHERE: START} if bits >= 64 else NOWHERE)


def _as_address(value: HostTerm) -> HostTerm:
    """A number of which no origin is known may point anywhere."""
    value = terms.scalar(value)
    return (
        terms.as_pointer(value) if value.origins or value.is_constant else terms.lost(64, "", {ANYWHERE: START}, True)
    )


def _changes_a_pointer(before: HostState, after: HostState) -> bool:
    return any(
        cell.is_pointer and before.memory.get(region, {}).get(offset) is not cell
        for region, cells in after.memory.items()
        if cells is not before.memory.get(region)
        for offset, cell in cells.items()
    )


def _register_name(operand: Operand) -> str:
    """Clang names the address of a field after the field."""
    return "" if isinstance(operand, HostTerm) else operand[1:].rstrip("0123456789")
