"""Runs one host function, and those that it calls, on unknown arguments.

Both arms of a branch are run and merged. A loop of a few constant rounds is unrolled; any other is run on a state in
which all that it changes is unknown. A function is entered if it leads to a launch or is small; any other may do
anything with what it can reach.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from raceproof.host import terms
from raceproof.host.library import call_library, fold_float
from raceproof.host.loops import holds_a_loop, passes_a_pointer_on, widen
from raceproof.host.memory import Memory, State
from raceproof.host.program import HostProgram
from raceproof.host.provenance import address_of
from raceproof.host.routines import HostInstruction, NotFollowedError, Operand, Routine
from raceproof.host.sites import Site, read_configuration
from raceproof.host.terms import Term

MAX_STEPS = 250_000
LAVISH_STEPS = 60_000  # after these, what does not lead to a launch is read in less detail
CELLS_PER_STEP = 16  # a branch copies the state
MAX_CALL_DEPTH = 40
MAX_UNROLLED_ROUNDS = 16
PEELED_ROUNDS = 3
MAX_PASSES = 12
MAX_HELPER_LINES = 1200
MAX_STANDARD_HELPER_LINES = 150
MAX_LATE_HELPER_LINES = 400

_RETURN = "return"


@dataclass
class _Frame:
    name: str
    function: Routine
    registers: dict[str, Term]
    transit: Term = field(default_factory=lambda: terms.variable("result"))  # holds phis and the result across merges
    variables: list[Term] = field(default_factory=list)
    pending: dict[str, list[State]] = field(default_factory=lambda: defaultdict(list))  # by the block they enter
    call_location: str = ""
    tests: dict[str, Term] = field(default_factory=dict)  # the last condition of each block's branch
    gap: int | None = None  # between the constants that were last compared


class Interpreter:
    def __init__(self, program: HostProgram) -> None:
        self.program = program
        self.memory = Memory(program)
        self.sites: list[Site] = []
        self.entered: set[str] = set()
        self._stack: list[_Frame] = []
        self.steps = 0
        self._varied: dict[tuple[str, str], set[tuple[str, int]]] = {}  # by function and loop: variables and offsets
        self._configuration = terms.variable("configuration")

    def run(self, name: str) -> None:
        """Raises NotFollowedError past the limit on steps."""
        function = self.program.function(name)
        if function is None:
            raise NotFollowedError
        arguments = [terms.symbol(bits, register[1:]) for register, bits, _ in function.parameters]
        self._enter(name, function, arguments, State({}), 0)

    def _enter(
        self, name: str, function: Routine, arguments: list[Term], state: State, bits: int
    ) -> tuple[State, Term] | None:
        self.entered.add(name)
        registers = {register: value for (register, *_), value in zip(function.parameters, arguments, strict=False)}
        self.memory.leak(arguments[len(registers) :])
        frame = _Frame(name, function, registers)
        frame.pending[function.order[0]].append(state)
        self._stack.append(frame)
        self._run_blocks(frame, function.order, None)
        self._stack.pop()
        if not frame.pending[_RETURN]:
            return None
        for returned in frame.pending[_RETURN]:
            for variable in frame.variables:
                self.memory.forget(variable, returned.memory.pop(variable, {}).values())
        state = self.memory.merge(frame.pending[_RETURN])
        result = state.memory.pop(frame.transit, {}).get(0)
        return state, result if result is not None and result.bits == bits else terms.symbol(bits or 8)

    def _run_blocks(self, frame: _Frame, order: list[str], header: str | None) -> None:
        for label in order:
            if states := frame.pending.pop(label, None):
                state = self.memory.merge(states)
                if label in frame.function.loops and label != header:
                    self._run_loop(frame, label, state)
                else:
                    self._run_block(frame, label, state)

    def _run_round(self, frame: _Frame, header: str, state: State) -> State | None:
        frame.pending[header] = [State(dict(state.memory), state.facts)]
        self._run_blocks(frame, frame.function.loops[header], header)
        states = frame.pending.pop(header, None)
        return self.memory.merge(states) if states else None

    def _run_loop(self, frame: _Frame, header: str, entry: State, peeled: int = 0) -> None:
        site_count, pending = len(self.sites), {label: list(states) for label, states in frame.pending.items()}

        def roll_back() -> None:
            del self.sites[site_count:]
            frame.pending = defaultdict(list, {label: list(states) for label, states in pending.items()})

        is_aside = not self._leads_to_launch(frame, header)
        is_rough = self.steps > LAVISH_STEPS or (is_aside and holds_a_loop(frame.function, header))
        if not peeled and not is_rough and self._unroll(frame, header, entry):
            self._drop_registers(frame, header)
            return
        # What varied when the loop was last run is taken to vary now, which saves a pass at each level of a nest.
        varied = self._varied.setdefault((frame.name, header), set())
        varying = {
            (base, offset): terms.symbol(cell.bits, base.value[0])
            for base in (frame.variables if is_aside or is_rough else ())
            for offset, cell in entry.memory.get(base, {}).items()
            if (base.value[0], offset) in varied and cell.bits < 64
        }
        is_first_pass = True
        facts: list[Term] = []
        mark = terms.symbol(1)
        for _ in range(MAX_PASSES):
            roll_back()
            start = State(dict(entry.memory), entry.facts + tuple(facts))
            for (base, offset), unknown in varying.items():
                start.memory[base] = {**start.memory[base], offset: unknown}
            before = (len(varying), self.memory.progress(mark), facts)
            end = self._run_round(frame, header, start)
            if end is None:
                return
            if is_first_pass and peeled < PEELED_ROUNDS and passes_a_pointer_on(entry, end):
                # Pointers that come to alias would be unrelated unknowns, so the first rounds stand as they were run.
                self._run_loop(frame, header, end, peeled + 1)
                self._drop_registers(frame, header)
                return
            facts, is_first_pass = widen(self.memory, entry, end, varying), False
            facts = [] if is_aside and is_rough else facts
            varied.update((base.value[0], offset) for base, offset in varying if base in frame.variables)
            if before == (len(varying), self.memory.progress(mark), facts):
                return
        raise NotFollowedError

    def _leads_to_launch(self, frame: _Frame, header: str) -> bool:
        """Whether a loop may; a wrong answer costs only time or precision."""
        instructions = (each for label in frame.function.loops[header] for each in frame.function.blocks[label])
        callees = (each.operands[0] for each in instructions if each.op in ("call", "invoke"))
        return any(not isinstance(each, Term) or self._is_launcher(each) for each in callees)

    def _is_kernel(self, value: Term) -> bool:
        return value.op == "object" and value.value[0] in self.program.stubs

    def _is_launcher(self, value: Term) -> bool:
        return value.op == "object" and (value.value[0] in self.program.reaching or "Launch" in value.value[0])

    def _drop_registers(self, frame: _Frame, header: str) -> None:
        """Each way out of a loop whose rounds were run one by one may have left a different value."""
        for each in (each for label in frame.function.loops[header] for each in frame.function.blocks[label]):
            if each.op != "alloca" and each.result and (value := frame.registers.get(each.result)) is not None:
                frame.registers[each.result] = Term("stale", value.bits, (value,))

    def _unroll(self, frame: _Frame, header: str, state: State | None) -> bool:
        members = frame.function.loops[header]
        exits = (each for each in members if not set(frame.function.blocks[each][-1].targets) <= set(members))
        test, gaps = next(exits, header), []
        for _ in range(MAX_UNROLLED_ROUNDS + 1):
            assert state is not None
            frame.tests.pop(test, None)
            frame.gap = None
            state = self._run_round(frame, header, state)
            if state is None:
                return True
            if not frame.tests.get(test, terms.symbol(1)).is_constant:
                return False
            gaps.append(frame.gap or 0)
            if len(gaps) == 3 and 0 < gaps[0] - gaps[1] == gaps[1] - gaps[2] < gaps[0] / MAX_UNROLLED_ROUNDS:
                return False
        return False

    def _value(self, frame: _Frame, operand: Operand) -> Term:
        if isinstance(operand, Term):
            return operand
        value = frame.registers[operand]
        if value.op == "stale":
            self.memory.leak([value])
            value = frame.registers[operand] = terms.symbol(value.bits)
        return value

    def _run_block(self, frame: _Frame, label: str, state: State) -> None:
        block = frame.function.blocks[label]
        self.steps += len(block) + (len(state.memory) + len(state.facts)) // CELLS_PER_STEP
        if self.steps > MAX_STEPS:
            raise NotFollowedError
        for position, instruction in enumerate(block):
            op = instruction.op
            operands = [] if op == "phi" else [self._value(frame, operand) for operand in instruction.operands]
            result: Term | None
            if op == "phi":
                result = state.memory.get(frame.transit, {}).get(position)
            elif op in ("call", "invoke"):
                if len(instruction.targets) == 2:
                    state = self._unwind(frame, label, instruction.targets[1], state, operands)
                if (outcome := self._call(frame, instruction, state, operands)) is None:
                    return
                state, result = outcome
            else:
                result = self._evaluate(frame, instruction, state, operands)
            if instruction.result:
                frame.registers[instruction.result] = self.memory.bounded(result or terms.symbol(instruction.bits))
        self._leave(frame, label, state, operands)

    def _evaluate(self, frame: _Frame, instruction: HostInstruction, state: State, operands: list[Term]) -> Term | None:
        memory, bits, detail = self.memory, instruction.bits, instruction.detail
        match instruction.op:
            case "load":
                pointer = operands[0]
                name = pointer.value[0] if pointer.op == "object" else _register_name(instruction.operands[0])
                value = memory.load(state, pointer, max(bits // 8, 1), name)
                memory.leak([value] * detail)
                return None if detail or bits == 1 else value
            case "store":
                memory.store(state, operands[1], terms.resize("zext", operands[0], max(operands[0].bits, 8)))
            case "alloca":
                frame.variables.append(terms.variable((instruction.result or "")[1:]))
                return frame.variables[-1]
            case "getelementptr":
                distance, strides, _ = detail
                for index, stride in zip(operands[1:], strides, strict=True):
                    wide = terms.resize("sext", terms.scalar(index), 64)
                    distance = terms.binary(
                        "add.nsw", distance, terms.binary("mul.nsw", wide, terms.constant(64, stride))
                    )
                return terms.moved(operands[0], distance)
            case "arithmetic":
                return terms.binary(detail, *map(terms.scalar, operands))
            case "icmp":
                left, right = map(terms.scalar, operands)
                if left.is_constant and right.is_constant and frame.gap is None:
                    frame.gap = abs(left.signed - right.signed)
                return terms.compare(detail, left, right)
            case "resize" if detail == "ptrtoint":
                memory.leak(operands)
                return terms.resize("trunc", address_of(operands[0]), bits) if bits <= 64 else None
            case "resize" if detail == "inttoptr":
                return memory.provenance.pointer_from(terms.resize("zext", terms.scalar(operands[0]), 64))
            case "resize":
                return terms.resize(detail, terms.scalar(operands[0]), bits)
            case "float":
                return fold_float(detail, bits, operands)
            case "select" if operands[0].bits == 1:
                return terms.choice(*operands)
            case "extractvalue" if bits > 1:
                return terms.bytes_of({0: operands[0]}, detail, bits // 8)
            case "opaque" | "same_bits" | "atomicrmw" | "cmpxchg":
                memory.leak(operands)
                if instruction.op in ("atomicrmw", "cmpxchg"):
                    memory.clobber(state)
        return None

    def _leave(self, frame: _Frame, label: str, state: State, operands: list[Term]) -> None:
        last = frame.function.blocks[label][-1]
        conditions = [terms.TRUE]
        if last.op == "ret":
            if len(self._stack) == 1:
                self.memory.leak(operands)
                self.memory.clobber(state)
            state.memory[frame.transit] = dict(enumerate(operands))
            frame.pending[_RETURN].append(state)
        elif last.op == "br" and operands and operands[0].bits > 1:
            cases = [terms.compare("eq", terms.scalar(operands[0]), case) for case in operands[1:]]
            conditions = [*cases, terms.all_of(map(terms.negation, cases))]
        elif last.op == "br" and operands:
            frame.tests[label] = operands[0]
            conditions = [operands[0], terms.negation(operands[0])]
        for target, condition in zip(last.targets, conditions, strict=False):
            self._jump(frame, label, target, state.given(condition))

    def _jump(self, frame: _Frame, source: str, target: str, state: State | None) -> None:
        if state is None:
            return
        block = frame.function.blocks[target]
        if block[0].op == "phi":
            phis = (each for each in block if each.op == "phi")
            values = (self._value(frame, each.operands[each.detail.index(source)]) for each in phis)
            state.memory[frame.transit] = dict(enumerate(values))
        frame.pending[target].append(state)

    def _unwind(self, frame: _Frame, label: str, handler: str, state: State, operands: list[Term]) -> State:
        """A call that throws may have changed all that its arguments lead to. Gives the state in which it does not."""
        throws = terms.symbol(1)
        thrown = State(dict(state.memory), (*state.facts, throws))
        reached = [each for each in operands[1:] if each.holds_address]
        while reached:
            for base in terms.subterms([reached.pop()]):
                cells = thrown.memory.pop(base, {}).values()
                self.memory.forget(base, cells)
                reached += [cell for cell in cells if cell.holds_address]
        self.memory.clobber(thrown)
        self._jump(frame, label, handler, thrown)
        return State(state.memory, (*state.facts, terms.negation(throws)))

    def _call(
        self, frame: _Frame, call: HostInstruction, state: State, operands: list[Term]
    ) -> tuple[State, Term] | None:
        callee, *arguments = operands
        frame.call_location = call.position
        if callee.op == "ite":
            return self._call_either(frame, call, state, operands)
        name = callee.value[0] if callee.op == "object" else ""
        if name not in self.program.bodies:
            result = self._call_cuda(name, state, arguments)
            if result := result or call_library(self.memory, state, name, arguments, call.bits):
                return state, result
        elif len(arguments) == 1 and self._is_kernel(arguments[0]) and self.program.only_inspects(name):
            operands = []
        elif self._is_worth_entering(name, arguments) and (function := self.program.function(name)):
            for position, size in call.detail.copied.items():
                contents = self.memory.load(state, arguments[position], size)
                arguments[position] = terms.variable("copy")
                frame.variables.append(arguments[position])
                self.memory.store(state, arguments[position], contents)
            return self._enter(name, function, arguments, state, call.bits)
        self.memory.leak(operands)
        self.memory.clobber(state)
        return state, terms.symbol(
            call.bits or 8, self.program.source_name(name) if name in self.program.bodies else ""
        )

    def _call_either(
        self, frame: _Frame, call: HostInstruction, state: State, operands: list[Term]
    ) -> tuple[State, Term] | None:
        condition, *callees = operands[0].args
        outcomes = []
        for callee, fact in zip(callees, (condition, terms.negation(condition)), strict=True):
            if (arm := state.given(fact)) and (outcome := self._call(frame, call, arm, [callee, *operands[1:]])):
                outcome[0].memory[frame.transit] = {0: outcome[1]}
                outcomes.append(outcome[0])
        if not outcomes:
            return None
        state = self.memory.merge(outcomes)
        return state, state.memory.get(frame.transit, {}).get(0) or terms.symbol(call.bits or 8)

    def _is_worth_entering(self, name: str, arguments: list[Term]) -> bool:
        program = self.program
        if len(self._stack) >= MAX_CALL_DEPTH or any(frame.name == name for frame in self._stack):
            return False
        if any("__raceproof_lost" in used for used in program.references[name]):
            return False
        if name in program.reaching or any(map(self._is_launcher, arguments)):
            return True
        is_standard = name.startswith(("_ZSt", "_ZNSt", "_ZNKSt"))
        # A variable that is passed to a function which is not entered is lost for good.
        takes_variable = any(each.op == "object" and each.value[1] is not None for each in arguments)
        limit = MAX_STANDARD_HELPER_LINES if is_standard else MAX_HELPER_LINES * (3 if takes_variable else 1)
        return program.weight(name) <= (min(limit, MAX_LATE_HELPER_LINES) if self.steps > LAVISH_STEPS else limit)

    def _call_cuda(self, name: str, state: State, arguments: list[Term]) -> Term | None:
        """`<<<...>>>` pushes its sizes; the kernel's stub pops them and calls cudaLaunchKernel."""
        if name == "__cudaPushCallConfiguration":
            pushed = state.memory.get(self._configuration, {})
            state.memory[self._configuration] = {**pushed, len(pushed): terms.concatenation(arguments[:5])}
        elif name == "__cudaPopCallConfiguration":
            pushed = dict(state.memory.get(self._configuration, {}))
            sizes = pushed.pop(len(pushed) - 1, terms.symbol(256))
            state.memory[self._configuration] = pushed
            for pointer, offset, size in zip(arguments, (0, 12, 24), (12, 12, 8), strict=False):
                self.memory.store(state, pointer, terms.bytes_of({0: sizes}, offset, size))
        elif configuration := read_configuration(self.memory, state, name, arguments):
            passed = [cell for cells in configuration.arguments for cell in cells.values()]
            origins = self.memory.provenance
            self.sites.append(
                Site(configuration, state.facts, self._places(), origins.readings(passed), frozenset(origins.indirect))
            )
            # A kernel writes no host variable unless it is given its address.
            self.memory.leak(passed)
            self.memory.clobber(state)
            if name == "cudaGraphAddKernelNode":
                self.memory.scramble(state, arguments[0])
            return terms.symbol(32)
        else:
            return None
        return terms.constant(32, 0)

    def _places(self) -> tuple[tuple[str, int], ...]:
        places: list[tuple[str, int]] = []
        is_in_lambda = False  # which is reported where it stands, without the call in the function around it
        for frame in reversed(self._stack):
            place = self.program.place(frame.call_location)
            if place and frame.name not in self.program.stubs:
                places += [] if is_in_lambda else [place]
                is_in_lambda = frame.name.startswith("_ZZ")
        return tuple(places)


def _register_name(operand: Operand) -> str:
    """Clang names the address of a field after the field."""
    return "" if isinstance(operand, Term) else operand[1:].rstrip("0123456789")
