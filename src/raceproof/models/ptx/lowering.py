"""Lowers one `asm` statement, instruction by instruction.

PTX registers can be assigned many times and IR registers only once. So this keeps the current IR value of each PTX
register, and makes phis at labels and after predicated instructions.
"""

import re
from itertools import accumulate

from raceproof.ir import instructions as ins
from raceproof.ir.values import BOOL, Allocation, Register, Type, Undefined, Value
from raceproof.models.call import Call, NoModelError
from raceproof.models.ptx.bulk_copies import BULK_COPIES
from raceproof.models.ptx.clusters import CLUSTERS
from raceproof.models.ptx.effects import EFFECTS
from raceproof.models.ptx.float_arithmetic import FLOAT_ARITHMETIC
from raceproof.models.ptx.integer_arithmetic import CARRY, INTEGER_ARITHMETIC
from raceproof.models.ptx.parser import AssemblyStatement, NamedOperand, PtxInstruction, parse
from raceproof.models.ptx.products import PRODUCTS
from raceproof.models.ptx.step import Step
from raceproof.models.ptx.tensor_memory import TENSOR_CORES
from raceproof.models.unsupported import refusal

# By an opcode and its first modifiers. The longest that fits an instruction is its model.
_WITH_EFFECTS = {**EFFECTS, **BULK_COPIES, **CLUSTERS, **PRODUCTS, **TENSOR_CORES}
_VIDEO = ("add", "sub", "avrg", "absdiff", "min", "max", "set", "shl", "shr")
# These touch only registers, so a value that nothing is known of is a sound model of any form of them.
_REGISTER_ONLY = {
    *FLOAT_ARITHMETIC, *INTEGER_ARITHMETIC,
    *("movmatrix", "testp", "txq", "suq", "istypep", "createpolicy", "szext", "bmsk", "slct", "vmad"),
    *(f"v{name}{lanes}" for name in _VIDEO for lanes in ("", 2, 4)),
}  # fmt: skip


def lower_assembly(call: Call, text: str, constraints: str) -> list[Value]:
    """Returns the outputs. Raises NoModelError."""
    if "*" in constraints:
        raise NoModelError("inline PTX with a memory operand is not modelled")
    # An input that is tied to an output has a number of its own, which names the same register.
    tied = {str(number): each for number, each in enumerate(constraints.split(",")) if each.isdigit()}
    program = parse(re.sub(r"\$(\d+)", lambda found: "$" + tied.get(found[1], found[1]), text) if tied else text)
    for instruction in program.steps:
        if isinstance(instruction, PtxInstruction) and (reason := refusal(instruction.text)):
            raise NoModelError(reason)
    # A statement that is refused half way must leave no half-built blocks, so it is built aside.
    builder = call.builder
    before, builder.block = builder.block, ins.Block("")
    first = builder.block
    try:
        outputs = _Machine(call, program, constraints).run()
    except NoModelError:
        builder.block = before
        raise
    before.instructions.append(ins.Jump(first, location=builder.location))
    return outputs


class _Machine:
    def __init__(self, call: Call, program: AssemblyStatement, constraints: str) -> None:
        self._call = call
        self._builder = call.builder
        self._steps = program.steps
        outputs = {f"${number}": kind for number, kind in enumerate(call.results)}
        self._types: dict[str, Type] = {**program.registers, **outputs}
        self._registers: dict[str, Value] = {name: Undefined(kind) for name, kind in self._types.items()}
        inputs = [each for each in constraints.split(",") if each and each[0] not in "=~"]
        for number, (constraint, value) in enumerate(zip(inputs, call.arguments, strict=False), len(outputs)):
            self._registers[f"${constraint if constraint.isdigit() else number}"] = value
            self._types[f"${number}"] = value.type
        if any(
            isinstance(step, PtxInstruction) and step.text.startswith(("addc", "subc", "madc")) for step in self._steps
        ):
            self._types[CARRY], self._registers[CARRY] = BOOL, self._builder.arbitrary("the carry flag", BOOL)
        self._labels = {step: self._new_label() for step in self._steps if isinstance(step, str)}

    def run(self) -> list[Value]:
        for step in self._steps:
            if isinstance(step, str):
                self._jump(step)
                self._builder.block, phis = self._labels[step]
                self._registers = {name: phi.result for name, phi in phis.items() if phi.result}
            elif step.guard:
                self._run_guarded(step, step.guard)
            else:
                self._run(step)
        return [self._builder.resize(self._registers[f"${n}"], kind) for n, kind in enumerate(self._call.results)]

    def _new_label(self) -> tuple[ins.Block, dict[str, ins.Phi]]:
        phis = {}
        for name in self._registers:
            register = Register("", self._types[name])
            self._builder.definitions[register] = phis[name] = ins.Phi(
                [], location=self._builder.location, result=register
            )
        return ins.Block("", list(phis.values())), phis

    def _merging(self, name: str, value: Value) -> Value:
        """A register's value on one of several paths. If this path has not written it, it is uninitialised."""
        kind = self._types[name]
        if type(value) is Undefined and not value.variable:
            return Undefined(kind, Allocation(f"the asm statement's {name.replace('$', '%')}", "local", kind.size))
        return self._builder.resize(value, kind)

    def _jump(self, label: str) -> None:
        block, phis = self._labels[label]
        for name, phi in phis.items():
            phi.incoming.append((self._builder.block, self._merging(name, self._registers[name])))
        self._builder.effect(ins.Jump, block)
        self._builder.block = ins.Block("")

    def _run_guarded(self, instruction: PtxInstruction, guard: NamedOperand) -> None:
        builder, before = self._builder, dict(self._registers)
        builder.block, skipped = builder.branch(Step(builder, instruction, before, self._types).value(guard, BOOL))
        self._run(instruction)
        changed = [name for name, value in before.items() if self._registers[name] is not value]
        ends = []
        for block, registers in ((builder.block, self._registers), (skipped, before)):
            builder.block = block
            ends.append((block, [self._merging(name, registers[name]) for name in changed]))
        self._registers.update(zip(changed, builder.join(ends), strict=True))

    def _run(self, instruction: PtxInstruction) -> None:
        step = Step(self._builder, instruction, self._registers, self._types)
        if step.opcode != "bra":
            lower_step(step)
        elif step.operands and type(target := step.operands[0]) is NamedOperand and target.text in self._labels:
            self._jump(target.text)
        else:
            raise step.refuse()


def lower_step(step: Step) -> None:
    """Lowers any instruction but a jump, call or return. Raises NoModelError."""
    try:
        if names := [name for name in accumulate(step.text.split("."), "{}.{}".format) if name in _WITH_EFFECTS]:
            _WITH_EFFECTS[names[-1]](step)
        elif step.opcode in _REGISTER_ONLY:
            _compute(step)
        else:
            raise step.refuse()
    except (LookupError, ValueError, TypeError, ZeroDivisionError) as problem:
        # No assembler has checked this PTX, so operands and types may be missing or wrong.
        raise step.refuse() from problem


def _compute(step: Step) -> None:
    table = FLOAT_ARITHMETIC if step.is_float and step.opcode in FLOAT_ARITHMETIC else INTEGER_ARITHMETIC
    is_packed = any(name in ("s16x2", "u16x2") for name in step.type_names)
    if step.opcode in table and step.type_names and not is_packed:
        table[step.opcode](step)
    else:
        step.write_arbitrary()
