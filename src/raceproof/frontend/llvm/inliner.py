"""Translates a kernel's LLVM into the kernel IR, with a fresh copy of the callee at every call.

The engines then need no notion of a call, and two calls of one helper have barriers of their own, as divergence
requires. Constants are folded on the way, so a branch that an argument rules out is never read. A call of an intrinsic
or of inline PTX goes to `models`, and one that has no model leaves an `Unmodelled` instruction.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from raceproof.core.errors import UndecidedError
from raceproof.core.source import Frame, Location
from raceproof.frontend.llvm.children import Children
from raceproof.frontend.llvm.expressions import LOWERINGS, Scalars
from raceproof.frontend.llvm.hollow import HollowFunctions
from raceproof.frontend.llvm.layout import VOID, alignment_of, scalar_types, size_of
from raceproof.frontend.llvm.program import MAX_STATEMENTS, LlvmFunction, LlvmProgram
from raceproof.frontend.llvm.symbols import KernelSymbols, plain_name
from raceproof.frontend.llvm.syntax import Assembly, Composite, Filled, GlobalName, Operand, Statement
from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.folding import TRUE
from raceproof.ir.passes.placeholders import DeviceLaunch, UnknownCallee
from raceproof.ir.passes.promotion import SourceVariable
from raceproof.ir.values import I8, I64, POINTER, Address, Allocation, Constant, Register, Type, Undefined, Value
from raceproof.models import dispatch
from raceproof.models.call import Call, NoModelError, extended, replaced

MAX_CALL_DEPTH = 120
MAX_RECURSION_DEPTH = 32
MAX_RECURSIONS = 1024
# For a recursion whose end depends on values that are not constant: its levels, and the calls in its last level.
MAX_OPEN_DEPTH, MAX_OPEN_CALLS, MAX_OPEN_STATEMENTS = 12, 32, 20_000


class SourceSite(NamedTuple):
    """The last place in the user's code on the way to an instruction, and the function that it is in."""

    location: Location
    function: str


@dataclass
class Activation:
    """One call that is being inlined. Its tables are by LLVM's names for values and blocks."""

    function: LlvmFunction
    name: str
    stack: tuple[Frame, ...]
    site: SourceSite
    values: dict[str, Scalars] = field(default_factory=dict)
    variables: dict[str, SourceVariable] = field(default_factory=dict)
    blocks: dict[str, ins.Block] = field(default_factory=dict)
    phis: dict[str, list[ins.Phi]] = field(default_factory=dict)
    pending: list[str] = field(default_factory=list)
    returns: list[tuple[ins.Block, Scalars]] = field(default_factory=list)


class Inliner:
    def __init__(
        self, program: LlvmProgram, builder: Builder, mutable: Collection[str] = (), children: Children | None = None
    ) -> None:
        self._children = children
        self._program = program
        self._builder = builder
        self.symbols = KernelSymbols(program, builder, lambda operand: self._evaluate(operand, {}), mutable)
        self.variables: dict[Allocation, SourceVariable] = {}
        self.callees: set[str] = set()  # the symbols and the inline assembly of the calls that were read
        self._declared: dict[str, SourceVariable | None] = {}
        self._names: dict[str, str] = {}
        self._active: list[tuple[str, list[Constant | None]]] = []  # each call in progress, and its constants
        self._hollow = HollowFunctions(program)
        self._recursions = 0
        self._statements = 0
        self._end = builder.location  # the kernel's closing brace, once that is read

    def inline_kernel(self, symbol: str, name: str, arguments: list[Scalars]) -> None:
        self._names[symbol] = name
        for axiom in self._program.axioms():
            self._inline(axiom, [], SourceSite(self._builder.location, name), ())
        self._inline(symbol, arguments, SourceSite(self._builder.location, name), ())
        self._builder.location = self._end
        self._builder.effect(ins.Exit)

    def _name_of(self, symbol: str) -> str:
        if symbol not in self._names:
            subprogram = self._program.subprogram(symbol)
            self._names[symbol] = self._program.debug.qualified_name(subprogram) if subprogram else plain_name(symbol)
        return self._names[symbol]

    def _inline(
        self, symbol: str, arguments: list[Scalars], site: SourceSite, stack: tuple[Frame, ...]
    ) -> Scalars | None:
        """None if the function never returns."""
        builder, function = self._builder, self._program.function(symbol)
        constants = [value if type(value) is Constant else None for argument in arguments for value in argument]
        if earlier := [known for active, known in self._active if active == symbol]:
            # A recursion may end by itself while its constant arguments keep changing. Any other is followed for a
            # few levels, and the engines may then show that no thread reaches the call at which it is cut off.
            self._recursions += 1
            is_changing = any(constants) and constants not in earlier and len(earlier) <= MAX_RECURSION_DEPTH
            calls = max(self._program.text_of(f"@{symbol}").count(f"@{symbol}(") - 1, 1)
            is_shallow = len(earlier) < MAX_OPEN_DEPTH and calls ** len(earlier) <= MAX_OPEN_CALLS
            is_affordable = is_shallow and self._statements < MAX_OPEN_STATEMENTS
            if not (is_changing or is_affordable) or self._recursions > MAX_RECURSIONS:
                raise NoModelError(f"the recursive call of {self._name_of(symbol)} is not modelled")
        if len(self._active) >= MAX_CALL_DEPTH:
            raise UndecidedError(f"calls are nested more than {MAX_CALL_DEPTH} deep", builder.location)
        activation = Activation(function, self._name_of(symbol), stack, site)
        for argument, value in zip(function.arguments, arguments, strict=False):
            if argument.by_value is not None and self._active:
                declaration = function.variables.get(argument.name)
                copy = Address(self.symbols.local(argument.by_value, alignment_of(argument.by_value), declaration))
                builder.effect(ins.Copy, copy, value[0], Constant(I64, size_of(argument.by_value)))
                value = [copy]
            activation.values[argument.name] = value
        self._active.append((symbol, constants))
        self._read_block(activation, next(iter(function.blocks)))
        while activation.pending:
            label = activation.pending.pop()
            builder.block = activation.blocks[label]
            self._read_block(activation, label)
        self._active.pop()
        if self._active:
            builder.location = site.location
        results = builder.join(activation.returns)
        return results if activation.returns else None

    def _read_block(self, activation: Activation, label: str) -> None:
        builder, values, statements = self._builder, activation.values, activation.function.blocks[label]
        self._statements += len(statements)
        if self._statements > MAX_STATEMENTS:
            raise UndecidedError(
                f"the kernel has more than {MAX_STATEMENTS} instructions once its calls are inlined", builder.location
            )
        for position, statement in enumerate(statements):
            op = statement.op
            if statement.position:
                self._move_to(activation, statement.position)
            builder.location = activation.site.location
            for address in activation.function.declarations.get((label, position), ()):
                self._declare(activation, address)
            if op == "alloca":
                self._allocate(activation, statement)
            elif op in ("load", "store") and self._access_variable(activation, statement):
                continue
            elif op in LOWERINGS:
                operands = [self._evaluate(operand, values) for operand in statement.operands]
                values[statement.result] = LOWERINGS[op](builder, statement, *operands)
            elif op == "call":
                values[statement.result] = self._call(activation, statement)
            elif op == "br":
                self._branch(activation, label, statement)
            elif op == "ret":
                returned = self._evaluate(statement.operands[0], values) if statement.operands else []
                activation.returns.append((builder.block, returned))
                self._end = builder.location if len(self._active) == 1 else self._end
            elif op != "phi":
                if op != "unreachable":
                    what = {"unreadable": statement.detail, "variable_alloca": "a local array of variable size"}
                    builder.effect(ins.Unmodelled, what.get(op, f"LLVM's {op} instruction") + " is not modelled")
                builder.effect(ins.Trap)
                return

    def _move_to(self, activation: Activation, reference: str) -> None:
        file, line, column = self._program.debug.position(reference)
        if line and not file.is_library:
            activation.site = SourceSite(Location(file.name, line, column, activation.stack), activation.name)

    def _evaluate(self, operand: Operand, values: dict[str, Scalars]) -> Scalars:
        if type(operand) is str:
            return values[operand]
        match operand:
            case Constant() | Undefined():
                return [operand]
            case GlobalName(name):
                return [self.symbols.address(name)]
            case Filled(kind, is_zero):
                return [Constant(scalar, 0) if is_zero else Undefined(scalar) for scalar in scalar_types(kind)]
            case Composite(_, members):
                return [scalar for member in members for scalar in self._evaluate(member, values)]
            case Statement():
                operands = [self._evaluate(inner, values) for inner in operand.operands]
                return LOWERINGS[operand.op](self._builder, operand, *operands)
        return [Constant(I8, byte) for byte in bytes(operand)]  # type: ignore[arg-type]

    # Variables

    def _source_variable(self, declaration: str) -> SourceVariable | None:
        """None unless it is an integer or a pointer of the user's own, the only variables that reports show."""
        if declaration not in self._declared:
            debug, types = self._program.debug, self.symbols.types
            name, node = debug.name(declaration), debug.node(declaration)
            self._declared[declaration] = None
            if name and "Artificial" not in node.get("flags", "") and not debug.file(declaration).is_library:
                scalar = types.scalar(node.get("type"))
                if scalar and scalar.field.type.kind in ("int", "pointer") and not types.is_reference(node["type"]):
                    self._declared[declaration] = SourceVariable(name, scalar.field.type, scalar.field.signed)
        return self._declared[declaration]

    def _allocate(self, activation: Activation, statement: Statement) -> None:
        declaration = activation.function.variables.get(statement.result)
        variable = self._source_variable(declaration) if declaration else None
        if variable:
            variable = activation.variables[statement.result] = variable._replace(stack=activation.stack)
        if statement.result not in activation.function.assigned_once:
            allocation = self.symbols.local(statement.type, statement.detail, declaration)
            activation.values[statement.result] = [Address(allocation)]
            if variable:
                self.variables[allocation] = variable

    def _declare(self, activation: Activation, address: str) -> None:
        """For the user's own variables. A parameter has its value by the time that it is declared."""
        function, debug = activation.function, self._program.debug
        declaration = function.variables[address]
        is_own = address not in function.assigned_once and all(each.name != address for each in function.arguments)
        if is_own and "arg" not in debug.node(declaration) and not debug.file(declaration).is_library:
            match activation.values.get(address):
                case [Address(variable, 0)] if variable.space == "local":
                    self._builder.effect(ins.Declare, variable)

    def _access_variable(self, activation: Activation, statement: Statement) -> bool:
        """Handles an access to a variable that is assigned once, and so needs no memory. Says whether it was one."""
        address, values = statement.operands[-1], activation.values
        if type(address) is not str or address not in activation.function.assigned_once:
            return False
        if statement.op == "load":
            values[statement.result] = values[address]
        else:
            values[address] = self._evaluate(statement.operands[0], values)
            if variable := activation.variables.get(address):
                variable.bind(self._builder, values[address][0])
        return True

    # Control

    def _branch(self, activation: Activation, label: str, statement: Statement) -> None:
        builder, (default, *labels) = self._builder, statement.detail
        operands = [self._evaluate(operand, activation.values)[0] for operand in statement.operands]
        for case, target in zip(operands[1:], labels, strict=True):
            if target == default:
                continue
            taken = operands[0] if case == TRUE else builder.compare("eq", operands[0], case)
            if type(taken) is not Constant:
                builder.block, otherwise = builder.branch(taken)
                self._jump(activation, label, target)
                builder.block = otherwise
            elif taken.bits:
                default = target
                break
        self._jump(activation, label, default)

    def _jump(self, activation: Activation, source: str, target: str) -> None:
        builder, is_new = self._builder, target not in activation.blocks
        if is_new:
            activation.blocks[target] = ins.Block("")
            activation.pending.append(target)
        block = activation.blocks[target]
        for statement in activation.function.blocks[target]:
            if statement.op != "phi":
                break
            if is_new:
                registers = [Register("", kind) for kind in scalar_types(statement.type)]
                phis = [ins.Phi([], location=builder.location, result=register) for register in registers]
                activation.values[statement.result], activation.phis[statement.result] = list(registers), phis
                builder.definitions.update(zip(registers, phis, strict=True))
                block.instructions += phis
            incoming = self._evaluate(statement.operands[statement.detail.index(source)], activation.values)
            for phi, value in zip(activation.phis[statement.result], incoming, strict=True):
                phi.incoming.append((builder.block, value))
        builder.effect(ins.Jump, block)

    # Calls

    def _call(self, activation: Activation, statement: Statement) -> Scalars:
        target, results = statement.detail.target, scalar_types(statement.type)
        arguments = [self._evaluate(operand, activation.values) for operand in statement.operands]
        if type(target) is Assembly:
            return self._call_known(activation, target, arguments, results)
        if type(target) is GlobalName:
            symbol = self._program.resolve_alias(target.name)
            if self._is_abstract(symbol, statement):
                return [self._builder.arbitrary(f"the result of {plain_name(symbol)}", kind) for kind in results]
            return self._call_known(activation, symbol, arguments, results, statement.alignments)
        builder, (pointer,) = self._builder, self._evaluate(target, activation.values)
        if pointer in self.symbols.functions:
            return self._call_known(activation, self.symbols.functions[pointer], arguments, results)
        # Try each function that the pointer could name. `ir.passes.indirect_calls` prunes the chain.
        ends, candidates = [], {}
        for symbol in self._program.functions_with_address_taken:
            function = self._program.function(symbol)
            signature = (
                [scalar_types(argument.by_value or argument.type) for argument in function.arguments],
                scalar_types(function.result),
            )
            if signature == (list(map(scalar_types, statement.detail.argument_types)), results):
                address = self.symbols.address(symbol)
                candidates[address] = symbol
                builder.block, otherwise = builder.branch(builder.compare("eq", pointer, address))
                returned = self._call_known(activation, symbol, arguments, results)
                ends.append((builder.block, returned))
                builder.block = otherwise
        # A signature does not say which of the virtual functions belong to the object's class.
        is_closed = self._program.defines_all_callees and self._program.virtual_functions.isdisjoint(
            candidates.values()
        )
        names = tuple(dict.fromkeys(map(self._name_of, candidates.values()))) if is_closed else ()
        builder.effect(UnknownCallee, pointer, frozenset(candidates), names)
        builder.effect(ins.Trap)
        returned = builder.join(ends)
        return returned if ends else [Undefined(kind) for kind in results]

    def _launch(self, kernel: Value, buffer: Value, stream: Value) -> None:
        builder, symbol = self._builder, self.symbols.functions.get(kernel)
        if not (symbol and self._children and self._program.defines(symbol)):
            raise NoModelError("a launch from device code is not modelled unless it names a kernel of this file")
        name, usage = self._name_of(symbol), self._children.usage_of(symbol)
        _, size = self._children.argument_layout(symbol)
        if not usage.is_understood or (size and not (type(buffer) is Address and buffer.allocation.size == size)):
            raise NoModelError(f"{name} is launched here, and what memory it uses is not known")
        pointers = [
            (builder.value(POINTER, ins.Load, builder.offset(buffer, offset)), how)
            for offset, how in sorted(usage.pointers)
        ]
        builder.effect(DeviceLaunch, name, pointers, sorted(usage.variables), stream)

    def _passes_own_copies(self, symbol: str, arguments: list[Scalars]) -> bool:
        """Passing a struct by value reads it, which could race unless it is the thread's own."""
        passed = zip(self._program.function(symbol).arguments, arguments, strict=False)
        return all(
            type(value[0]) is Address and value[0].allocation.space == "local"
            for each, value in passed
            if each.by_value
        )

    def _is_abstract(self, symbol: str, call: Statement) -> bool:
        """In GPUVerify's files, a function from numbers to numbers that has no body stands for any result."""
        program = self._program
        if not program.conventions.abstract_functions or program.defines(symbol) or not symbol.startswith("_Z"):
            return False
        kinds = [scalar for kind in (call.type, *call.detail.argument_types) for scalar in scalar_types(kind)]
        return call.type is not VOID and POINTER not in kinds and not plain_name(symbol).startswith("__")

    def _call_known(
        self,
        activation: Activation,
        callee: str | Assembly,
        arguments: list[Scalars],
        results: list[Type],
        alignments: tuple[int, ...] = (),
    ) -> Scalars:
        builder, site = self._builder, activation.site
        scalars: list[Value] = [scalar for argument in arguments for scalar in argument]
        self.callees.add(callee.text if isinstance(callee, Assembly) else callee)
        try:
            if isinstance(callee, Assembly):
                from raceproof.models.ptx.lowering import lower_assembly

                return lower_assembly(Call(builder, "asm", scalars, results), callee.text, callee.constraints)
            call = Call(builder, callee, scalars, results, alignments)
            if callee == "__cudaCDP2LaunchDevice":
                self._launch(scalars[0], scalars[1], scalars[-1])
                return [builder.arbitrary("the status of a launch", call.result)]
            if not self._program.defines(callee):
                return dispatch.lower_external(call, plain_name(callee))
            if (replacement := replaced.lower(call)) is not None:
                return replacement
            if callee in self._hollow and self._passes_own_copies(callee, arguments):
                return [Undefined(kind) for kind in results]
            file, line, column, stack = site.location
            returned = self._inline(callee, arguments, site, (Frame(site.function, file, line, column), *stack))
            extended.lower(call)
            return [Undefined(kind) for kind in results] if returned is None else returned
        except NoModelError as problem:
            builder.effect(ins.Unmodelled, str(problem))
            return [builder.arbitrary("the result of an unmodelled operation", kind) for kind in results]
