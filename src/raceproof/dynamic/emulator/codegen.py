"""Turns a kernel into the LLVM text of one function, `void kernel(arguments, frame)`, which runs one thread.

A frame holds a thread's private state. Block barriers are too frequent to switch stacks at, so the function is written
as a state machine: at a barrier it saves its live registers in the frame, asks the runtime for the next thread's frame,
and jumps to the barrier at which that thread stopped. All memory accesses and other waits are calls into the runtime.
Nothing about a launch is compiled in, so one compilation serves every run.
"""

from typing import NamedTuple

from raceproof.dynamic.emulator import abi, arithmetic
from raceproof.dynamic.emulator.effects import write_effect
from raceproof.dynamic.emulator.program import EmulatedProgram
from raceproof.dynamic.emulator.trace import Watched
from raceproof.dynamic.emulator.writer import Writer, llvm_type
from raceproof.ir import instructions as ins
from raceproof.ir.flow import Loop
from raceproof.ir.scopes import Scope
from raceproof.ir.values import Register

ARGUMENT_BYTES = 16
_DIGEST_FACTOR = 0x1E3779B97F4A7C15


class Code(NamedTuple):
    text: str
    symbols: tuple[str, ...]  # what it needs from the runtime and from libdevice
    stack_size: int
    slot_count: int


def generate(program: EmulatedProgram, lock_step: bool, watched: Watched | None = None) -> Code:
    return _Generator(program, lock_step, watched).code()


def _reduction(barrier: ins.Barrier | ins.NamedBarrier) -> int:
    return abi.Reduce[(barrier.reduction or "none").upper()]


class _Generator:
    def __init__(self, program: EmulatedProgram, lock_step: bool, watched: Watched | None) -> None:
        self.watched = watched
        self.program = program
        self.rank = program.flow.rank
        self.lock_step = lock_step
        self.out = Writer(program)
        with_barriers = program.loops_around((ins.Barrier, ins.NamedBarrier))
        self.counters = {loop: self.out.new_slot() for loop in program.flow.loops if loop in with_barriers}
        self.barriers = [program.site[site] for site in program.sites if isinstance(site, ins.Barrier)]
        self.label = ""
        self.last_labels: dict[ins.Block, str] = {}
        self.handovers: list[str] = []
        self.phi_operands: dict[tuple[ins.Phi, ins.Block], str] = {}
        self.phi_lines: dict[ins.Phi, tuple[ins.Block, int]] = {}

    def code(self) -> Code:
        out = self.out
        out.emit("@rp_fuel = external global i64")
        out.emit("define void @kernel(ptr %arguments, ptr %first) nounwind {")
        out.emit("entry:")
        for number, parameter in enumerate(self.program.kernel.parameters):
            place = out.let(f"getelementptr i8, ptr %arguments, i64 {number * ARGUMENT_BYTES}")
            out.define(parameter.register, f"load {llvm_type(parameter.register.type)}, ptr {place}, align 1")
        out.emit("br label %dispatch")
        for block in self.program.flow.order:
            self._block(block)
        self._dispatch()
        for phi, (block, line) in self.phi_lines.items():
            self._complete_phi(phi, block, line)
        symbols = ("rp_fuel", *(name for name in out.declarations if not name.startswith("llvm.")))
        # Unoptimised code may give every value a slot of its own.
        stack_size = ((64 << 10) + 32 * len(out.lines)) // 4096 * 4096
        return Code("\n".join([*out.lines, "}", *out.declarations.values()]), symbols, stack_size, out.slot_count)

    def _dispatch(self) -> None:
        out = self.out
        out.emit("dispatch:")
        out.emit(f"%frame = phi ptr {', '.join(['[%first, %entry]', *self.handovers])}")
        resume = out.let(f"load i32, {out.in_frame(abi.FRAME_RESUME)}")
        cases = " ".join(f"i32 {number}, label %resume{site}" for number, site in enumerate(self.barriers, 1))
        out.emit(f"switch i32 {resume}, label %b0 [{cases}]")
        out.emit("done:")
        out.emit("ret void")

    def _hand_over(self, call: str) -> None:
        frame = self.out.let(call)
        self.out.emit(f"br i1 {self.out.let(f'icmp ne ptr {frame}, null')}, label %dispatch, label %done")
        self.handovers.append(f"[{frame}, %{self.label}]")

    def _begin(self, label: str) -> None:
        self.label = label
        self.out.emit(f"{label}:")

    def _is_back_edge(self, source: ins.Block, target: ins.Block) -> bool:
        return self.rank[source] >= self.rank[target]

    def _arrival(self, source: ins.Block, target: ins.Block) -> str:
        """The label from which the edge enters `target`."""
        edge = f"{self.rank[source]}.{self.rank[target]}"
        return f"%back{edge}" if self._is_back_edge(source, target) else f"%{self.last_labels[source]}"

    def _departure(self, source: ins.Block, target: ins.Block) -> str:
        edge = f"{self.rank[source]}.{self.rank[target]}"
        return f"label %end{edge}" if self._is_back_edge(source, target) else f"label %b{self.rank[target]}"

    def _block(self, block: ins.Block) -> None:
        out = self.out
        self._begin(f"b{self.rank[block]}")
        phis = [phi for phi in block.instructions if isinstance(phi, ins.Phi)]
        body = block.instructions[len(phis) :]
        for phi in phis:
            self.phi_lines[phi] = block, len(out.lines)
            out.emit("")
        for phi in phis:
            assert phi.result
            out.save(phi.result)
        loop = self.program.flow.innermost.get(block)
        if self.watched is not None and loop and loop.header is block:
            out.run("rp_trace", abi.Event["TRACED_ROUND"], self.program.site[body[-1]], "i64 0")
            for phi in phis:
                self._trace(phi)
        if self.lock_step and self._gathers_lanes(block):
            first = block.instructions[0]
            out.run("rp_step", self.program.positions[first] - 1, self.program.site[body[0]])
        for instruction in body[:-1]:
            if not instruction.result:
                self._trace(instruction)
            self._instruction(instruction, block)
            if instruction.result:
                self._trace(instruction)
            if self.lock_step and self._may_be_seen(instruction):
                out.run("rp_step", self.program.positions[instruction], self.program.site[instruction])
        self._terminator(block)

    def _trace(self, instruction: ins.Instruction) -> None:
        if self.watched and instruction in self.watched:
            value = self.out.word(self.watched[instruction])
            self.out.run("rp_trace", abi.Event["TRACED_VALUE"], self.program.site[instruction], value)

    def _gathers_lanes(self, block: ins.Block) -> bool:
        """Lanes can arrive here at different times: by different edges, or after different rounds of a loop."""
        first, *others = self.program.flow.predecessors[block] or [block]
        return bool(others) or any(block not in loop.blocks for loop in self.program.flow.loops_around(first))

    def _may_be_seen(self, instruction: ins.Instruction) -> bool:
        targets = self.program.points_to.targets
        return any(
            target.space != "local" for address in instruction.effects().addresses for target in targets(address)
        )

    def _complete_phi(self, phi: ins.Phi, block: ins.Block, line: int) -> None:
        assert phi.result
        incoming = (
            f"[{self.phi_operands[phi, source]}, {self._arrival(source, block)}]"
            for source in self.program.flow.predecessors[block]
        )
        self.out.lines[line] = f"{self.out.name(phi.result)} = phi {llvm_type(phi.result.type)} {', '.join(incoming)}"

    def _terminator(self, block: ins.Block) -> None:
        out, last = self.out, block.instructions[-1]
        self.last_labels[block] = self.label
        for target in block.successors:
            loop = self.program.flow.innermost.get(target)
            if loop and loop in self.counters and block not in loop.blocks:
                out.emit(f"store i64 0, {out.in_slot(self.counters[loop])}")
            for phi in target.instructions:
                if not isinstance(phi, ins.Phi):
                    break
                self.phi_operands[phi, block] = out.value(dict(phi.incoming)[block])
        exits = [self._departure(block, target) for target in block.successors]
        if isinstance(last, ins.Trap):
            write_effect(out, last, self.lock_step)
        if isinstance(last, ins.Branch):
            exits.insert(0, out.typed(last.condition))
        if exits:
            out.emit(f"br {', '.join(exits)}")
        else:
            self._hand_over(out.call("ptr", "rp_exit"))
        for target in block.successors:
            if self._is_back_edge(block, target):
                self._end_round(block, self.program.flow.innermost[target])

    def _end_round(self, latch: ins.Block, loop: Loop) -> None:
        out, program = self.out, self.program
        edge, site = f"{self.rank[latch]}.{self.rank[loop.header]}", program.site[latch.instructions[-1]]
        out.emit(f"end{edge}:")
        if loop in self.counters:
            counter = out.in_slot(self.counters[loop])
            out.emit(f"store i64 {out.let(f'add i64 {self._rounds(loop)}, 1')}, {counter}")
        if self.lock_step:
            out.run("rp_step", program.positions[loop], site)
        if loop in program.stateless_loops or loop in program.polling_loops:
            out.run("rp_poll", loop in program.stateless_loops, program.steps_per_round[loop], site)
        else:
            fuel = out.let(f"sub i64 {out.let('load i64, ptr @rp_fuel')}, {program.steps_per_round[loop]}")
            out.emit(f"store i64 {fuel}, ptr @rp_fuel")
            out.emit(f"br i1 {out.let(f'icmp sgt i64 {fuel}, 0')}, label %back{edge}, label %refuel{edge}")
            out.emit(f"refuel{edge}:")
            out.run("rp_refuel", site)
        out.emit(f"br label %back{edge}")
        out.emit(f"back{edge}:")
        out.emit(f"br label %b{self.rank[loop.header]}")

    def _instruction(self, instruction: ins.Instruction, block: ins.Block) -> None:
        out = self.out
        if isinstance(instruction, ins.Bind):
            if instruction in self.program.slot:
                out.emit(f"store {out.typed(instruction.value)}, {out.in_slot(self.program.slot[instruction])}")
        elif isinstance(instruction, ins.Barrier):
            self._barrier(instruction, block)
        elif isinstance(instruction, ins.NamedBarrier):
            self._named_barrier(instruction, block)
        elif instruction.result and (expression := self._expression(instruction, instruction.result)):
            out.define(instruction.result, expression)
        else:
            write_effect(out, instruction, self.lock_step)

    def _expression(self, instruction: ins.Instruction, result: Register) -> str | None:
        out = self.out
        match instruction:
            case ins.Binary():
                return arithmetic.binary(out, instruction)
            case ins.Compare(op, left, right):
                return f"icmp {op} {out.typed(left)}, {out.value(right)}"
            case ins.Cast():
                return arithmetic.cast(out, instruction, result.type)
            case ins.Select(condition, if_true, if_false):
                return f"select {out.typed(condition)}, {out.typed(if_true)}, {out.typed(if_false)}"
            case ins.Offset():
                return arithmetic.offset(out, instruction)
            case ins.Compute() if instruction in self.program.tolerances:
                return arithmetic.compute_with_tolerance(
                    out, instruction, result.type, self.program.tolerances[instruction]
                )
            case ins.Compute():
                return arithmetic.compute(out, instruction, result.type)
            case ins.Geometry(variable, axis):
                place = out.in_frame(abi.FRAME_GEOMETRY + 4 * (abi.GEOMETRY[variable] + axis))
                return out.from_bits(out.let(f"load i32, {place}"), 32, result.type)
            case ins.OtherThread(value):
                return f"bitcast {out.typed(value)} to {llvm_type(result.type)}"
        return None

    def _rounds(self, loop: Loop) -> str:
        return self.out.let(f"load i64, {self.out.in_slot(self.counters[loop])}")

    def _instance(self, barrier: ins.Barrier | ins.NamedBarrier, block: ins.Block) -> str:
        """A word that is never 0, and is equal for two threads if they wait where they may meet."""
        out, digest, site_bits = self.out, "0", len(self.program.sites).bit_length()
        if barrier.unaligned:
            return str(1 + _reduction(barrier) << site_bits)
        for loop in self.program.flow.loops_around(block):
            digest = out.let(f"add i64 {out.let(f'mul i64 {digest}, {_DIGEST_FACTOR}')}, {self._rounds(loop)}")
        return out.let(f"or i64 {out.let(f'shl i64 {digest}, {site_bits}')}, {self.program.site[barrier] + 1}")

    def _named_barrier(self, barrier: ins.NamedBarrier, block: ins.Block) -> None:
        out, site, number = self.out, self.program.site[barrier], self.out.word(barrier.number, 32)
        if barrier.has_arrived:
            return out.run("rp_await_named", number, site)
        form = out.word(barrier.count, 32), barrier.waits, _reduction(barrier), out.word(barrier.vote, 32)
        instance = f"i64 {self._instance(barrier, block)}"
        votes = out.let(out.call("i32", "rp_named_barrier", number, *form, barrier.internal, instance, site))
        if barrier.result:
            out.define(barrier.result, out.from_bits(votes, 32, barrier.result.type))

    def _barrier(self, barrier: ins.Barrier, block: ins.Block) -> None:
        out, site, reduction = self.out, self.program.site[barrier], _reduction(barrier)
        instance = self._instance(barrier, block)
        if barrier.reduction:
            out.run("rp_vote", reduction, out.word(barrier.vote, 32))
        out.emit(f"store i32 {self.barriers.index(site) + 1}, {out.in_frame(abi.FRAME_RESUME)}")
        function = "rp_grid_barrier" if barrier.scope is Scope.GRID else "rp_barrier"
        self._hand_over(out.call("ptr", function, f"i64 {instance}", site))
        self._begin(f"resume{site}")
        if barrier.result:
            votes = out.let(out.call("i32", "rp_votes", reduction))
            out.define(barrier.result, out.from_bits(votes, 32, barrier.result.type))
