"""Runs one host function, and those that it calls, on unknown arguments.

Both arms of a branch are run and merged; for loops see `block_runner`. A function is entered if it leads to a launch or
is small; for the others see `calls`. How much is unrolled and entered is set by a `Thoroughness`.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from raceproof.core.source import Frame, Location
from raceproof.host import build, layouts, terms
from raceproof.host.block_runner import LAVISH_STEPS, BlockRunner
from raceproof.host.calls import OpaqueCalls
from raceproof.host.evaluation import Evaluator
from raceproof.host.externals import Promise, promise_of
from raceproof.host.frames import CallFrame, Thoroughness, anything
from raceproof.host.host_call import HostCall
from raceproof.host.joins import EVERYTHING_JOINED, Joins, apply_joins
from raceproof.host.merging import merge
from raceproof.host.origins import ALL_JOINED, ANY_OFFSET, NOWHERE, START, Origin, union
from raceproof.host.program import HostProgram
from raceproof.host.routines import HostInstruction, NotFollowedError, Routine
from raceproof.host.states import Cells, HostState
from raceproof.host.symbol_index import is_standard
from raceproof.host.terms import HostTerm, Unknown
from raceproof.host.vectors import vector_constructor

CELLS_PER_STEP = 16  # a branch copies the state
MAX_CALL_DEPTH = 60
MAX_HELPER_LINES = 1200
MAX_STANDARD_HELPER_LINES = 150
MAX_LATE_HELPER_LINES = 400
LATE_SHARE = 0.9  # of its steps, after which a run enters only short functions

_RETURN = "return"


class EntryPoint(NamedTuple):
    name: str
    joins: Joins
    has_skipped_callers: bool = False  # in sight, so that its arguments are lost values, not inputs
    exchanged: tuple[tuple[Origin, ...], ...] = ()  # see `HostMemory`


class Interpreter(BlockRunner):
    def __init__(self, program: HostProgram, thoroughness: Thoroughness, shared_variables: Iterable[str] = ()) -> None:
        super().__init__(program, thoroughness)
        self.calls = OpaqueCalls(self.memory, shared_variables, covers=not thoroughness.followed_rounds)
        self.entered: set[str] = set()
        self._evaluator = Evaluator(self.memory, self.calls, thoroughness)
        self._stack: list[CallFrame] = []

    def run(self, entry: EntryPoint) -> None:
        """Raises NotFollowedError past the limit on steps."""
        routine = self.program.routine(entry.name)
        if routine is None:
            raise NotFollowedError
        memory, self.calls.joins = self.memory, entry.joins
        memory.exchanged = entry.exchanged
        memory.all_inputs_joined = EVERYTHING_JOINED.keys() <= entry.joins.keys()
        for root in dict.fromkeys(Origin(*name[:2]) for pair in entry.joins for name in pair if name.kind == "global"):
            apply_joins(memory, entry.joins, root, {root: START})
        for name in filter(self.program.variables.may_hold_pointers, self.program.footprint(entry.name).read):
            self._evaluator.note_global(name)
        is_first = entry.name == "main" or self._thoroughness.followed_rounds
        state = self.construct_globals(entry.name) if is_first else HostState({})
        self.calls.attributes.start(state, entry.name)
        arguments = [self._input(entry, at, *each) for at, each in enumerate(routine.parameters)]
        if outcome := self._enter(entry.name, routine, arguments, state, self._trail(entry.name)):
            state, result = outcome
            memory.expose(origin for each in (result, *arguments) for origin in each.origins)
            self.calls.report_at_return(state)

    def _input(self, entry: EntryPoint, position: int, register: str, bits: int, is_pointer: bool) -> HostTerm:
        if position == self.program.result_position(entry.name):
            return terms.new_object("result", Origin("allocation", "result"))  # no other input points there
        own, origins = Origin("input", position), NOWHERE
        if register == "%this":
            self.memory.private.add(own)
        if is_pointer or (bits == 64 and self.program.has_integer_pointers):
            origins = {own: START, **apply_joins(self.memory, entry.joins, own, {own: START})}
            origins = union(origins, {ALL_JOINED: ANY_OFFSET} if self.memory.all_inputs_joined else NOWHERE)
        unknown = Unknown(register[1:], origins, entry.has_skipped_callers, is_pointer)
        unknown.is_enumerated = unknown.name in self.program.enumerated
        return terms.symbol(bits, unknown)

    def construct_globals(self, user: str | None = None) -> HostState:
        """The globals that a function uses, as the program starts with them.

        Another file may have written those that it can name. It is taken not to have changed a number before `main`
        starts, and by a run that only shows launches not to have changed anything.
        """
        program, state = self.program, HostState({})
        shows = self._thoroughness.followed_rounds
        for name in (
            each for root in filter(None, (user, *program.initialisers)) for each in program.reached_from(root)
        ):
            is_fresh = shows or (user == "main" and not program.variables.may_hold_pointers(name))
            is_known = program.variables.is_users_variable(name) and (is_fresh or not program.is_visible_outside(name))
            is_known = is_known and (shows or not program.may_be_set_early(name))
            if (
                is_known
                and program.variables.fixed_contents(name) is None
                and (cells := program.variables.initial_contents(name))
            ):
                is_unset = user != "main" and shows and self._awaits_setting(name, cells, user)
                state.memory.update({} if is_unset else {program.variables.address_of(name): cells})
        for name in program.initialisers:
            routine = program.routine(name)
            if routine is None or not (outcome := self._enter(name, routine, [], state, self._trail(name))):
                return HostState({})
            state = outcome[0]
        return state

    def _awaits_setting(self, name: str, cells: Cells, user: str | None) -> bool:
        """Whether a global starts as null, or as zeros that other code is there to replace before a function runs."""
        program = self.program
        if "ptr" in program.globals[name]:
            return "@" not in program.globals[name]
        writers = program.variables.writers(name)
        has_setter = writers is None or not set(writers) <= {*program.reached_from(user or "")}
        return has_setter and all(cell.is_constant and not cell.value for cell in cells.values())

    def _enter(
        self, name: str, routine: Routine, arguments: list[HostTerm], state: HostState, trail: int
    ) -> tuple[HostState, HostTerm] | None:
        """None if it never returns."""
        self.entered.add(name)
        registers = {each.register: value for each, value in zip(routine.parameters, arguments, strict=True)}
        frame = CallFrame(name, routine, registers, trail, terms.new_object("", Origin("variable", trail)))
        frame.pending[routine.order[0]].append(state)
        self._stack.append(frame)
        self._run_blocks(frame, routine.order, None)
        self._stack.pop()
        if not frame.pending[_RETURN]:
            return None
        for returned in frame.pending[_RETURN]:
            for variable in frame.variables:
                returned.memory.pop(variable, None)
        state = merge(self.memory, frame.pending[_RETURN])
        return state, state.memory.pop(frame.transit, {}).get(0, terms.ZERO)

    def _run_block(self, frame: CallFrame, label: str, state: HostState) -> None:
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
                result = incoming.get(position * 64) or anything(instruction.bits)
            else:
                operands = [registers[each] if type(each) is str else each for each in instruction.operands]  # type: ignore[misc]
                if instruction.op in ("call", "invoke"):
                    if len(instruction.targets) == 2:
                        state = self._unwind(frame, label, instruction, state, operands)
                    if (outcome := self._call(frame, instruction, state, operands)) is None:
                        return
                    state, result = outcome
                else:
                    result = self._evaluator.evaluate(frame, instruction, state, operands)
            if instruction.result and result:
                registers[instruction.result] = terms.bounded(result)
        self._leave(frame, label, state, operands)

    def _leave(self, frame: CallFrame, label: str, state: HostState, operands: list[HostTerm]) -> None:
        last = frame.routine.blocks[label][-1]
        conditions = [terms.TRUE]
        if last.op == "ret":
            state.memory[frame.transit] = {0: operands[0] if operands else terms.ZERO}
            frame.pending[_RETURN].append(state)
        elif last.op == "br" and operands and operands[0].bits == 1 and operands[1:] == [terms.TRUE]:
            frame.tests[label] = operands[0]
            conditions = [operands[0], build.negation(operands[0])]
        elif last.op == "br" and operands:
            cases = [build.compare("eq", layouts.scalar(operands[0]), case) for case in operands[1:]]
            conditions = [*cases, build.all_of(map(build.negation, cases))]
        for target, condition in zip(last.targets, conditions, strict=False):
            self._jump(frame, label, target, state.given(condition))

    def _jump(self, frame: CallFrame, source: str, target: str, state: HostState | None) -> None:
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

    def _host_call(
        self, frame: CallFrame, instruction: HostInstruction, state: HostState, operands: list[HostTerm]
    ) -> HostCall:
        name = operands[0].value.name if operands[0].op == "object" else ""
        site = self._trail(frame.trail, id(instruction))
        return HostCall(name, instruction, operands[1:], state, site, self._widening_depth > 0, self._location)

    def _unwind(
        self, frame: CallFrame, label: str, instruction: HostInstruction, state: HostState, operands: list[HostTerm]
    ) -> HostState:
        """A call that throws may have done any part of its work. Gives the state in which it does not throw."""
        throws = terms.lost(1)
        call = self._host_call(frame, instruction, HostState(dict(state.memory), (*state.facts, throws)), operands)
        has_body = call.name in self.program.bodies and not self.program.only_prints(call.name)
        if call.name not in self.program.stubs and (has_body or promise_of(call.name) is not Promise.CHANGES_NOTHING):
            self.calls.effects(call, [call.name] * has_body)
        self._jump(frame, label, instruction.targets[1], call.state)
        return HostState(state.memory, (*state.facts, build.negation(throws)))

    def _call(
        self, frame: CallFrame, instruction: HostInstruction, state: HostState, operands: list[HostTerm]
    ) -> tuple[HostState, HostTerm] | None:
        frame.call_position = instruction.position
        if operands[0].op == "ite":
            return self._call_either(frame, instruction, state, operands)
        program, call = self.program, self._host_call(frame, instruction, state, operands)
        if operands[0].is_constant:
            return None
        if operands[0].op != "object":
            return state, self.calls.through_pointer(call, operands[0])
        if call.name == "__raceproof_left_out" and program.reshapes_tensors:
            call.arguments += self._evaluator.tensors(state)
        if call.name not in program.bodies and "N2at6TensorE" in call.name and promise_of(call.name) is Promise.NONE:
            self._evaluator.reshape_copies(state, call.arguments)
        if call.name.startswith("llvm.memcpy"):
            self._evaluator.note_copy(*call.arguments[:2])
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
                return outcome[0], anything(instruction.bits)
        return outcome

    def _call_either(
        self, frame: CallFrame, instruction: HostInstruction, state: HostState, operands: list[HostTerm]
    ) -> tuple[HostState, HostTerm] | None:
        condition, *callees = operands[0].args
        outcomes = []
        for callee, fact in zip(callees, (condition, build.negation(condition)), strict=True):
            if (arm := state.given(fact)) and (outcome := self._call(frame, instruction, arm, [callee, *operands[1:]])):
                outcome[0].memory[frame.transit] = {0: outcome[1] if instruction.bits else terms.ZERO}
                outcomes.append(outcome[0])
        if not outcomes:
            return None
        state = merge(self.memory, outcomes)
        return state, state.memory.pop(frame.transit, {}).get(0) or anything(instruction.bits)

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
        # The kernels that such a function leads to get a check with all open, so only its result is in doubt.
        if program.may_differ(name) and (call.instruction.bits or name not in program.reaching):
            return False
        if name in thoroughness.read_apart:
            return False
        if self.steps > LAVISH_STEPS and name in self.entered and program.is_dispatcher(name):
            return False  # one run of its own costs less than another at each call
        if self.steps > thoroughness.max_steps * LATE_SHARE:
            return program.weight(name) <= MAX_LATE_HELPER_LINES
        if name in program.reaching or name in program.encoding_maps or any(map(self._is_launcher, call.arguments)):
            return True
        if name in program.allocating and not program.is_library(name):
            return True  # otherwise all the buffers that it makes would be taken for one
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
