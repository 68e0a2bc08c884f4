"""Lowers a PTX kernel, and every function that it calls, into one graph of blocks.

Jumps, calls and returns are handled here, and all other instructions by the models of inline PTX. An instruction with
no model becomes `Unmodelled`, so it makes the kernel `unknown` only if a thread can reach it.
"""

from collections.abc import Callable
from functools import cache, partial

from raceproof.core.errors import UndecidedError
from raceproof.core.source import Frame
from raceproof.frontend.llvm.program import MAX_STATEMENTS
from raceproof.frontend.ptx.addresses import mark_named_space
from raceproof.frontend.ptx.body import Body, read_body
from raceproof.frontend.ptx.declarations import PtxVariable
from raceproof.frontend.ptx.locations import SourceMap
from raceproof.frontend.ptx.outline import PtxFunction, PtxOutline
from raceproof.frontend.ptx.pointers import mark_as_address
from raceproof.frontend.ptx.signature import signature_of
from raceproof.frontend.ptx.symbols import FunctionNames, ModuleMemory
from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.values import BOOL, I32, I64, POINTER, Constant, Value
from raceproof.models.call import Call, NoModelError
from raceproof.models.dispatch import lower_external
from raceproof.models.ptx.lowering import lower_step
from raceproof.models.ptx.parser import NamedOperand, Operand, PtxInstruction
from raceproof.models.ptx.step import SHORT_ADDRESS, Step
from raceproof.models.runtime import end_thread
from raceproof.models.unsupported import refusal

_MAX_CALL_DEPTH = 60
# The functions that the driver supplies, and how many of their first arguments the models read, all of them pointers.
_SYSTEM_CALLS = {"vprintf": 2, "__assertfail": 0, "malloc": 0, "free": 0}


class PtxInliner:
    def __init__(self, outline: PtxOutline, path: str, builder: Builder) -> None:
        self.outline = outline
        self.builder = builder
        self.source_map = SourceMap(path, outline.files)
        self.body_of: Callable[[PtxFunction], Body] = cache(partial(read_body, path=path))
        self.active: list[PtxFunction] = []
        self.memory = ModuleMemory()
        self._statements = 0

    def names_for(self, function: PtxFunction) -> FunctionNames:
        own = {each.name: each for each in (*function.results, *function.parameters)} | self.body_of(function).variables
        return FunctionNames(self.builder, own, self.outline.variables, self.memory)

    def inline(self, function: PtxFunction, names: FunctionNames, callers: tuple[Frame, ...] = ()) -> None:
        """Leaves the builder in the block to which the function returns."""
        self._statements += len(self.body_of(function).statements) + 1
        if self._statements > MAX_STATEMENTS:
            raise UndecidedError(f"the kernel has more than {MAX_STATEMENTS} instructions", self.builder.location)
        self.active.append(function)
        _PtxActivation(self, function, names, callers).run()
        self.active.pop()


class _PtxActivation:
    """One call of one function."""

    def __init__(
        self, inliner: PtxInliner, function: PtxFunction, names: FunctionNames, callers: tuple[Frame, ...]
    ) -> None:
        self._inliner = inliner
        self._builder = inliner.builder
        self._name = signature_of(function.symbol).name
        self._body = inliner.body_of(function)
        self._names = names
        self._callers = callers
        self._labels = {each.step: ins.Block("") for each in self._body.statements if isinstance(each.step, str)}
        self._after = ins.Block("")

    def run(self) -> None:
        builder = self._builder
        for statement in self._body.statements:
            builder.location = self._inliner.source_map.location(statement, self._name, self._callers)
            if isinstance(statement.step, str):
                self._continue_in(self._labels[statement.step])
            else:
                self._unless_refused(partial(self._guarded, statement.step))
        self._continue_in(self._after)

    def _unless_refused(self, lower: Callable[[], None]) -> None:
        builder = self._builder
        block, length = builder.block, len(builder.block.instructions)
        try:
            lower()
        except NoModelError as problem:
            builder.block = block
            del block.instructions[length:]
            builder.effect(ins.Unmodelled, str(problem))
            end_thread(builder, ins.Exit)

    def _continue_in(self, block: ins.Block) -> None:
        self._builder.effect(ins.Jump, block)
        self._builder.block = block

    def _jump(self, target: ins.Block) -> None:
        self._builder.effect(ins.Jump, target)
        self._builder.block = ins.Block("")

    def _guarded(self, instruction: PtxInstruction) -> None:
        # Parameters are kept in local memory, so `ld.param` and `st.param` are ordinary accesses.
        words = [word for word in instruction.text.split(".") if word.partition("::")[0] != "param"]
        step = Step(self._builder, instruction._replace(text=".".join(words)), self._names, self._names.types)
        if not instruction.guard:
            self._lower(step)
            return
        self._builder.block, skipped = self._builder.branch(step.value(instruction.guard, BOOL))
        self._unless_refused(partial(self._lower, step))
        self._continue_in(skipped)

    def _lower(self, step: Step) -> None:
        if reason := refusal(step.text):
            raise NoModelError(reason)
        match step.opcode, step.operands:
            case "ret", []:
                self._jump(self._after)
            case "bra", [NamedOperand(label)] if label in self._labels:
                self._jump(self._labels[label])
            case "brx", [index, NamedOperand(table)] if table in self._body.jump_tables:
                self._jump_by_index(step, step.value(index, I32), self._body.jump_tables[table])
            case "call", _:
                self._call(step)
            case "shl", [target, value, int(amount)] if step.type_names and 0 <= amount < step.type.bits - 2:
                # Compilers write a product with a power of two as a shift. The rule that an index fits is for products.
                product = PtxInstruction(f"mul.lo.{step.type_names[-1]}", [target, value, 1 << amount], None)
                lower_step(Step(self._builder, product, self._names, self._names.types))
            case "mov", [_, NamedOperand(name)] if self._is_cut_address(step, name):
                raise NoModelError(SHORT_ADDRESS)
            case _:
                mark_named_space(step)
                lower_step(step)
                if step.opcode == "cvta" and step.has("global"):
                    mark_as_address(self._builder, step.read(0, I64))

    def _is_cut_address(self, step: Step, name: str) -> bool:
        variable = self._names.variable(name)
        return bool(variable and variable.space not in ("reg", "shared") and step.type_names and step.type.bits < 64)

    def _jump_by_index(self, step: Step, index: Value, labels: list[str]) -> None:
        if not self._labels.keys() >= set(labels):
            raise step.refuse()
        for number, label in enumerate(labels):
            self._builder.block, otherwise = self._builder.branch(self._builder.compare("eq", index, number))
            self._builder.effect(ins.Jump, self._labels[label])
            self._builder.block = otherwise
        end_thread(self._builder, ins.Trap)

    def _call(self, step: Step) -> None:
        operands = list(step.operands)
        results = first if operands and type(first := operands[0]) is list else []
        del operands[: type(first) is list if operands else 0]
        match operands:
            case [NamedOperand(symbol)] | [NamedOperand(symbol), list()] if symbol not in self._names:
                arguments = last if type(last := operands[-1]) is list else []
            case _:
                raise NoModelError("a call through a pointer is not modelled in PTX")
        inliner = self._inliner
        callee = inliner.outline.functions.get(inliner.outline.aliases.get(symbol, symbol))
        if callee and (len(callee.parameters), len(callee.results)) != (len(arguments), len(results)):
            raise NoModelError(f"the call of {symbol} does not match its declaration")
        if not (callee and callee.body):
            self._system_call(step, symbol, arguments, results)
            return
        if callee in inliner.active or len(inliner.active) > _MAX_CALL_DEPTH:
            raise NoModelError(f"{signature_of(symbol).name} is recursive, which is not modelled")
        names, call = inliner.names_for(callee), self._builder.location
        for name, variable in inliner.body_of(callee).variables.items():
            if variable.space in ("reg", "local", "param") and variable not in callee.parameters:
                self._builder.effect(ins.Declare, names.private(name, variable).allocation)  # each call has its own
        for argument, parameter in zip(arguments, callee.parameters, strict=True):
            self._pass(step, argument, names.private(parameter.name, parameter), parameter, inward=True)
        inliner.inline(callee, names, (Frame(self._name, call.file, call.line, call.column), *call.stack))
        self._builder.location = call
        for result, parameter in zip(results, callee.results, strict=True):
            self._pass(step, result, names.private(parameter.name, parameter), parameter, inward=False)

    def _pass(self, step: Step, operand: Operand, place: Value, parameter: PtxVariable, inward: bool) -> None:
        """Copies an argument to the callee's parameter at `place`, or a result from there."""
        builder = self._builder
        if own := self._parameter_space(operand):
            target, source = (place, own) if inward else (own, place)
            builder.effect(ins.Copy, target, source, Constant(I64, parameter.size))
        elif inward:
            builder.effect(ins.Store, place, step.value(operand, parameter.type))
        elif type(operand) is NamedOperand and operand.text in self._names.types:
            self._names[operand.text] = builder.value(parameter.type, ins.Load, place)
        else:
            raise step.refuse()

    def _parameter_space(self, operand: Operand) -> Value | None:
        if type(operand) is NamedOperand and (variable := self._names.variable(operand.text)):
            return self._names[operand.text] if variable.space == "param" else None
        return None

    def _system_call(self, step: Step, symbol: str, arguments: list[Operand], results: list[Operand]) -> None:
        builder, name = self._builder, signature_of(symbol).name
        if len(arguments) < _SYSTEM_CALLS.get(symbol, len(arguments) + 1):
            raise NoModelError(f"{name} is called, and has no body in this file")
        places = [self._parameter_space(each) for each in (*arguments[: _SYSTEM_CALLS[symbol]], *results)]
        if not all(places):
            raise step.refuse()
        pointers = [builder.value(POINTER, ins.Load, place) for place in places[: _SYSTEM_CALLS[symbol]]]
        returned = lower_external(Call(builder, symbol, pointers, [I32 if symbol == "vprintf" else POINTER]), name)
        for place, value in zip(places[_SYSTEM_CALLS[symbol] :], returned, strict=False):
            builder.effect(ins.Store, place, value)
