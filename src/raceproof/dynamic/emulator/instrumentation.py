"""Makes a copy of a kernel that checks its own memory accesses as it runs.

Before each access it calls the runtime, which checks bounds and alignment (runtime/faults.c) and keeps the marks of
unwritten memory (runtime/unwritten.c). Each register that may hold something unwritten gets a shadow (see `shadows`),
which is tested at branches, addresses and stores. The kernel's own instructions stay as they are, so a kernel that is
not instrumented pays nothing for any of this.
"""

from collections import defaultdict
from collections.abc import Callable

from raceproof.dynamic.emulator import abi
from raceproof.dynamic.emulator.abi import Kind
from raceproof.dynamic.emulator.fragments import placed
from raceproof.dynamic.emulator.inputs import Inspection, Probe
from raceproof.dynamic.emulator.shadows import CLEAN, WRITTEN, Propagation, ValueShadow, integer_type
from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.flow import reverse_postorder
from raceproof.ir.fragments import FragmentLayout, FragmentPart, WarpProduct
from raceproof.ir.kernel import Kernel
from raceproof.ir.passes.cleanup import remove_unused
from raceproof.ir.pointsto import points_to
from raceproof.ir.rewriting import rewritten
from raceproof.ir.values import I32, I64, Address, Constant, Register, Undefined, Value

_COMPUTING = (ins.Binary, ins.Compare, ins.Cast, ins.Select, ins.Offset, ins.Compute)
_PASSING_ON = (*_COMPUTING, ins.Phi, ins.WarpOperation)
_ALL = (1 << 64) - 1
_ROW_ALIGNMENT = 16
_MATRIX_ROWS = 8

Varies = Callable[[Value], bool]


def instrumented(kernel: Kernel, varies: Varies | None = None) -> Kernel:
    """With `varies`, a clean run must stand for other data and schedules too, so what may differ in those is taken at
    its worst: such a value never masks an unwritten one, and an atomic never makes its bytes written."""
    return _Instrumenter(kernel, varies).kernel


def _reached(seeds: list[Value], users: dict[Value, list[ins.Instruction]], through: tuple[type, ...]) -> set[Value]:
    found, pending = set(seeds), list(seeds)
    while pending:
        for user in users[pending.pop()]:
            if isinstance(user, through) and user.result and user.result not in found:
                found.add(user.result)
                pending.append(user.result)
    return found


class _Instrumenter:
    def __init__(self, kernel: Kernel, varies: Varies | None) -> None:
        self.kernel = rewritten(kernel, {})
        self._original = dict(zip(self.kernel.instructions(), kernel.instructions(), strict=True))
        self._for_all_runs = varies is not None
        self._builder = Builder(kernel.location)
        self._rules = Propagation(self._builder, self._shadow_of, varies or (lambda _: False))
        self._points_to = points_to(kernel, ())
        users: dict[Value, list[ins.Instruction]] = defaultdict(list)
        for each in self._original:
            for operand in each.operands():
                users[operand].append(each)
        unset = [value for value in users if type(value) is Undefined and value.variable]
        self._variables = list(dict.fromkeys(value.variable for value in unset if value.variable))
        sources = [each.result for each in self._original if each.result and self._may_give_unwritten(each)]
        self._suspect = _reached([*unset, *sources], users, _PASSING_ON)
        self._unread = _reached([*unset], users, (ins.Phi,))  # their origin may still be a variable, and no read
        self._shadows: dict[Value, ValueShadow] = {}
        self._named: dict[Value, ValueShadow] = {}  # for the current instruction
        self._current = next(iter(self._original))
        self._instrument()

    def _may_give_unwritten(self, instruction: ins.Instruction) -> bool:
        if isinstance(instruction, ins.Load | ins.Update):
            return any(each.space in ("shared", "local") for each in self._points_to.targets(instruction.address))
        if isinstance(instruction, ins.Arbitrary):
            return isinstance(instruction.meaning, FragmentPart)
        return isinstance(instruction, ins.WarpOperation) and instruction.op.startswith("shuffle")

    def _instrument(self) -> None:
        builder = self._builder
        blocks = reverse_postorder(self.kernel.blocks[0], lambda block: block.successors)
        shadow_phis = {phi: self._add_phis(phi, block) for block in blocks for phi in self._suspect_phis(block)}
        for block in blocks:
            following = [phi for after in block.successors for phi in self._suspect_phis(after)]
            builder.block, (*body, last), block.instructions = block, block.instructions, []
            for instruction in body:
                self._visit(instruction)
            self._visit(last)
            block.instructions.pop()
            for phi in following:
                value, (origins, bits) = dict(phi.incoming)[block], shadow_phis[phi]
                shadow = self._stored_shadow(value)
                origins.incoming.append((block, shadow.origin))
                bits.incoming.append((block, self._rules.bits(shadow, integer_type(value))))
            block.instructions.append(last)
        # Most of the bits that were computed are never looked at. The kernel's own instructions are all kept.
        builder.definitions.update({each.result: each for pair in shadow_phis.values() for each in pair if each.result})
        added = [ins.Block("", [each for each in block.instructions if each not in self._original]) for block in blocks]
        remove_unused(builder, added)
        kept = {*self._original, *(each for block in added for each in block.instructions)}
        needed = {value for each in kept for value in each.operands()}
        for block in blocks:
            block.instructions = [each for each in block.instructions if each in kept and not _is_idle(each, needed)]

    def _suspect_phis(self, block: ins.Block) -> list[ins.Phi]:
        return [phi for phi in block.phis() if phi.result in self._suspect]

    def _add_phis(self, phi: ins.Phi, block: ins.Block) -> tuple[ins.Phi, ins.Phi]:
        assert phi.result
        origin, bits = Register("", I32), Register("", integer_type(phi.result))
        self._shadows[phi.result] = ValueShadow(origin, bits)
        made = ins.Phi([], location=phi.location, result=origin), ins.Phi([], location=phi.location, result=bits)
        block.instructions[:0] = made
        return made

    def _stored_shadow(self, value: Value) -> ValueShadow:
        if type(value) is Undefined and value.variable:
            return ValueShadow(Constant(I32, abi.UNSET_VARIABLE + self._variables.index(value.variable)))
        return self._shadows.get(value, CLEAN)

    def _shadow_of(self, value: Value) -> ValueShadow:
        shadow = self._stored_shadow(value)
        if value in self._unread and value not in self._named:
            self._named[value] = shadow._replace(origin=self._ask("rp_name_read", shadow.origin))
        return self._named.get(value, shadow)

    def _call(self, function: str, *arguments: Value | int, result: Register | None = None) -> None:
        values = [Constant(I64, int(each)) if isinstance(each, int) else each for each in arguments]
        about, location = self._original[self._current], self._current.location
        call = Inspection(function, values, about, self._variables, location=location, result=result)
        self._builder.block.instructions.append(call)

    def _ask(self, function: str, *arguments: Value | int) -> Register:
        origin = Register("", I32)
        self._call(function, *arguments, result=origin)
        return origin

    def _with_bits(self, origin: Value, result: Register) -> ValueShadow:
        """The runtime has the bits of the value whose origin it gave last."""
        if result.type.bits not in (8, 16, 32, 64):
            return ValueShadow(origin)
        bits = Register("", integer_type(result))
        self._call("rp_loaded_bits", result=bits)
        return ValueShadow(origin, bits)

    def _use(self, use: str, *values: Value | None) -> None:
        origin = self._rules.spread([each for each in values if each is not None]).origin
        if origin != WRITTEN:
            self._call("rp_use", origin, abi.Use[use])

    def _marks(self, value: Value) -> tuple[Value, Value | int]:
        """As the runtime takes them."""
        shadow = self._shadow_of(value)
        exact = shadow.bits is not None and 8 <= value.type.bits <= 64
        return shadow.origin, shadow.bits if exact and shadow.bits else _ALL

    def _visit(self, instruction: ins.Instruction) -> None:
        builder, result = self._builder, instruction.result
        if isinstance(instruction, ins.Phi):
            return builder.block.instructions.append(instruction)
        builder.location, self._current, self._named = instruction.location, instruction, {}
        shadow = None
        if isinstance(instruction, _COMPUTING):
            shadow = (
                self._rules.result(instruction, integer_type(result)) if result and result in self._suspect else None
            )
        elif instruction.effects().memory:
            self._use("ADDRESS", *(value for each in instruction.effects().memory for value in each.operands))
            shadow = self._access(instruction)
        elif isinstance(instruction, ins.Arbitrary) and isinstance(instruction.meaning, FragmentPart) and result:
            origin = self._ask("rp_fragment_marks", instruction.meaning.offset, result.type.size)
            shadow = self._with_bits(origin, result)
        else:
            self._control(instruction)
        builder.block.instructions.append(instruction)
        if isinstance(instruction, ins.WarpOperation) and result and result in self._suspect:
            taken = self._with_bits(self._ask("rp_take"), result)
            shadow = self._rules.spoilt(taken, self._rules.spread(instruction.arguments[1:]), integer_type(result))
        if shadow and result and result in self._suspect:
            self._shadows[result] = shadow

    def _control(self, instruction: ins.Instruction) -> None:
        match instruction:
            case ins.Branch(condition) | ins.Assume(condition):
                self._use("BRANCH", condition)
            case ins.Barrier() | ins.NamedBarrier():
                self._use("BRANCH", *instruction.operands())
            case ins.WarpOperation(_, mask, arguments):
                self._use("BRANCH", mask)
                if arguments:
                    self._call("rp_offer", *self._marks(arguments[0]))
            case ins.VariableRead(variable):
                if variable in self._variables:
                    self._call("rp_note_read", self._variables.index(variable))
            case ins.Declare(variable):
                self._call("rp_declare", Address(variable))
            case ins.Arbitrary(_, arguments, meaning=WarpProduct()):
                self._mark_fragment(arguments)
            case ins.Bind():
                pass
            case _:
                self._use("UNFOLLOWED", *instruction.operands())

    def _access(self, access: ins.Instruction) -> ValueShadow | None:
        effects, result = access.effects(), access.result
        alignment, atomic = effects.memory[0].alignment, Kind.ATOMIC * bool(effects.atomicity)
        match access:
            case ins.Load(address) if result:
                origin = self._ask("rp_inspect_load", address, result.type.size, alignment, atomic)
                return self._with_bits(origin, result)
            case ins.Store(address, value) if atomic:
                self._update(address, value, replaces=True)
            case ins.Store(address, value):
                self._call("rp_inspect_store", address, value.type.size, alignment, *self._marks(value), Kind.WRITE)
            case ins.Update(op, address, value, expected=expected):
                if access.whole_size > value.type.size:
                    self._check_alignment(access)
                return ValueShadow(self._update(address, value, expected, replaces=op == "exch"))
            case ins.Fill(target, byte, size):
                self._call("rp_inspect_store", target, size, alignment, self._shadow_of(byte).origin, _ALL, Kind.WRITE)
            case ins.Copy(target, source, size, source_size=read):
                sizes = size, size if read is None else read
                self._call("rp_inspect_copy", target, source, *sizes, alignment, access.source_alignment)
            case ins.TileAccess(values=values, fragment=FragmentLayout()):
                self._mark_fragment(values)
                self._check_alignment(access)
            case Probe(address, size, writes):
                function = "rp_inspect_place" if writes else "rp_inspect_load"
                self._call(function, address, size, alignment, Kind.WRITE * writes)
            case _:
                self._use("UNFOLLOWED", *access.operands())
                self._check_alignment(access)
        return None

    def _mark_fragment(self, registers: list[Value]) -> None:
        for offset, value in placed(registers):
            if value in self._suspect:
                self._call("rp_mark_fragment", offset, value.type.size, *self._marks(value))

    def _update(self, address: Value, value: Value, expected: Value | None = None, *, replaces: bool) -> Value:
        origin = self._rules.spread([value, expected or value]).origin
        if self._for_all_runs:
            self._use("UNFOLLOWED", value, expected)
        return self._ask("rp_inspect_update", address, value.type.size, origin, replaces and not self._for_all_runs)

    def _check_alignment(self, access: ins.Instruction) -> None:
        builder = self._builder
        for touch in access.effects().memory:
            alignment: Value = Constant(I64, touch.alignment)
            if isinstance(access, ins.TileAccess) and access.matrices:
                lane = builder.binary(
                    "urem", builder.value(I32, ins.Geometry, "linear", 0), self.kernel.target.warp_size
                )
                alignment = builder.select(builder.compare("ult", lane, _MATRIX_ROWS * access.matrices), alignment, 1)
            if touch.alignment > 1:
                self._call("rp_inspect_alignment", touch.address, alignment, Kind.WRITE * touch.writes)
        if isinstance(access, ins.TileAccess) and not access.matrices:
            second_row = builder.index(access.address, access.pitch, 1)
            self._call("rp_inspect_alignment", second_row, _ROW_ALIGNMENT, Kind.WRITE * access.writes)


def _is_idle(instruction: ins.Instruction, needed: set[Value]) -> bool:
    is_bits = isinstance(instruction, Inspection) and instruction.function == "rp_loaded_bits"
    return is_bits and instruction.result not in needed
