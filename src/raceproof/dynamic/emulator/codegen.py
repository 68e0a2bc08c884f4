"""Turns a kernel into the LLVM text of `void kernel(arguments, geometry, variables)`, which is one thread's work.

The function reads only those three arrays; all else goes through the runtime, which switches stacks when a thread
must wait. So control flow carries over as it is, and nothing about a launch is compiled in.
"""

from typing import NamedTuple

from raceproof.dynamic.emulator import abi, arithmetic
from raceproof.dynamic.emulator.effects import write_effect
from raceproof.dynamic.emulator.program import Program, addresses
from raceproof.dynamic.emulator.writer import Writer, llvm_type
from raceproof.ir import instructions as ins
from raceproof.ir.flow import Loop
from raceproof.ir.values import Register

ARGUMENT_BYTES = 16
_DIGEST_FACTOR = 0x1E3779B97F4A7C15


class Code(NamedTuple):
    text: str
    symbols: tuple[str, ...]  # what it needs from the runtime and from libdevice
    stack_size: int


def generate(program: Program, lock_step: bool) -> Code:
    return _Generator(program, lock_step).code()


class _Generator:
    def __init__(self, program: Program, lock_step: bool) -> None:
        self.program = program
        self.rank = program.flow.rank
        self.lock_step = lock_step
        self.out = Writer(program)
        self.counted = program.loops_around(ins.Barrier)
        self.phi_operands: dict[tuple[ins.Phi, ins.Block], str] = {}
        self.phi_lines: dict[ins.Phi, tuple[ins.Block, int]] = {}

    def code(self) -> Code:
        out = self.out
        out.emit("@rp_fuel = external global i64")
        out.emit("define void @kernel(ptr %arguments, ptr %geometry, ptr %variables) nounwind {")
        for number, parameter in enumerate(self.program.kernel.parameters):
            place = out.let(f"getelementptr i8, ptr %arguments, i64 {number * ARGUMENT_BYTES}")
            out.define(parameter.register, f"load {llvm_type(parameter.register.type)}, ptr {place}, align 1")
        out.emit("br label %b0")
        for block in self.program.flow.order:
            self._block(block)
        for phi, (block, line) in self.phi_lines.items():
            self._complete_phi(phi, block, line)
        symbols = ("rp_fuel", *(name for name in out.declarations if not name.startswith("llvm.")))
        # Unoptimised code may give every value a slot of its own.
        stack_size = ((64 << 10) + 32 * len(out.lines)) // 4096 * 4096
        return Code("\n".join([*out.lines, "}", *out.declarations.values()]), symbols, stack_size)

    def _is_back_edge(self, source: ins.Block, target: ins.Block) -> bool:
        return self.rank[source] >= self.rank[target]

    def _arrival(self, source: ins.Block, target: ins.Block) -> str:
        """The label from which the edge enters `target`."""
        edge = f"{self.rank[source]}.{self.rank[target]}"
        return f"%back{edge}" if self._is_back_edge(source, target) else f"%b{self.rank[source]}"

    def _departure(self, source: ins.Block, target: ins.Block) -> str:
        edge = f"{self.rank[source]}.{self.rank[target]}"
        return f"label %end{edge}" if self._is_back_edge(source, target) else f"label %b{self.rank[target]}"

    def _block(self, block: ins.Block) -> None:
        out, flow = self.out, self.program.flow
        out.emit(f"b{self.rank[block]}:")
        body = [instruction for instruction in block.instructions if not isinstance(instruction, ins.Phi)]
        for phi in block.instructions:
            if isinstance(phi, ins.Phi):
                self.phi_lines[phi] = block, len(out.lines)
                out.emit("")
        loop = flow.innermost.get(block)
        if loop and loop in self.counted and loop.header is block:
            self._count_rounds(block)
        if self.lock_step and len(flow.predecessors[block]) > 1:
            first = block.instructions[0]
            out.run("rp_step", self.program.positions[first] - 1, self.program.site[body[0]])
        for instruction in body[:-1]:
            self._instruction(instruction, block)
            if self.lock_step and self._may_be_seen(instruction):
                out.run("rp_step", self.program.positions[instruction], self.program.site[instruction])
        self._terminator(block)

    def _count_rounds(self, header: ins.Block) -> None:
        number = self.rank[header]
        incoming = (
            f"[{f'%next{number}' if self._is_back_edge(source, header) else 0}, {self._arrival(source, header)}]"
            for source in self.program.flow.predecessors[header]
        )
        self.out.emit(f"%round{number} = phi i64 {', '.join(incoming)}")
        self.out.emit(f"%next{number} = add i64 %round{number}, 1")

    def _may_be_seen(self, instruction: ins.Instruction) -> bool:
        targets = self.program.points_to.targets
        return any(target.space != "local" for address in addresses(instruction) for target in targets(address))

    def _complete_phi(self, phi: ins.Phi, block: ins.Block, line: int) -> None:
        assert phi.result
        incoming = (
            f"[{self.phi_operands[phi, source]}, {self._arrival(source, block)}]"
            for source in self.program.flow.predecessors[block]
        )
        self.out.lines[line] = f"{self.out.name(phi.result)} = phi {llvm_type(phi.result.type)} {', '.join(incoming)}"

    def _terminator(self, block: ins.Block) -> None:
        out, last = self.out, block.instructions[-1]
        for target in block.successors:
            for phi in target.instructions:
                if not isinstance(phi, ins.Phi):
                    break
                self.phi_operands[phi, block] = out.value(dict(phi.incoming)[block])
        exits = [self._departure(block, target) for target in block.successors]
        if isinstance(last, ins.Trap):
            write_effect(out, last, self.lock_step)
        if isinstance(last, ins.Branch):
            exits.insert(0, out.typed(last.condition))
        out.emit(f"br {', '.join(exits)}" if exits else "ret void")
        for target in block.successors:
            if self._is_back_edge(block, target):
                self._end_round(block, self.program.flow.innermost[target])

    def _end_round(self, latch: ins.Block, loop: Loop) -> None:
        out, program = self.out, self.program
        edge, site = f"{self.rank[latch]}.{self.rank[loop.header]}", program.site[latch.instructions[-1]]
        out.emit(f"end{edge}:")
        if self.lock_step:
            out.run("rp_step", program.positions[loop], site)
        if loop in program.stateless_loops or loop in program.polling_loops:
            out.run("rp_poll", loop in program.stateless_loops, site)
        else:
            fuel = out.let(f"sub i64 {out.let('load i64, ptr @rp_fuel')}, 1")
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
                place = out.let(f"getelementptr i64, ptr %variables, i64 {self.program.slot[instruction]}")
                out.emit(f"store {out.typed(instruction.value)}, ptr {place}")
        elif isinstance(instruction, ins.Barrier):
            self._barrier(instruction, block)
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
            case ins.Compute():
                return arithmetic.compute(out, instruction, result.type)
            case ins.Geometry(variable, axis):
                place = out.let(f"getelementptr i32, ptr %geometry, i64 {3 * abi.GEOMETRY.index(variable) + axis}")
                return out.from_bits(out.let(f"load i32, ptr {place}"), 32, result.type)
            case ins.OtherThread(value):
                return f"bitcast {out.typed(value)} to {llvm_type(result.type)}"
        return None

    def _barrier(self, barrier: ins.Barrier, block: ins.Block) -> None:
        out, rounds = self.out, "0"
        for loop in self.program.flow.loops_around(block):
            rounds = out.let(
                f"add i64 {out.let(f'mul i64 {rounds}, {_DIGEST_FACTOR}')}, %round{self.rank[loop.header]}"
            )
        how = (barrier.scope == "grid", abi.Reduce[(barrier.reduction or "none").upper()], out.word(barrier.vote, 32))
        votes = out.let(out.call("i32", "rp_barrier", f"i64 {rounds}", *how, self.program.site[barrier]))
        if barrier.result:
            out.define(barrier.result, out.from_bits(votes, 32, barrier.result.type))
