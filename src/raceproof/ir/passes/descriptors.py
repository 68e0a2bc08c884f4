"""Takes matrix descriptors apart, so that the engines see a pointer and a constant layout.

    uint64_t d = (__cvta_generic_to_shared(tile) & 0x3ffff) >> 4 | 64ull << 32 | 1ull << 62;
    wgmma(..., d + 2 * k);             // starts at tile + 32 * k bytes, with a stride of 1024 and a swizzle of 128

An index that is added to a descriptor is taken to move its start and to leave the layout alone. A sum that carried out
of the start's 14 bits would lead outside shared memory, and an access stays in the allocation that its pointer came
from. A part that cannot be traced is computed from the bits, as the hardware does.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.clusters import MapShared
from raceproof.ir.folding import signed_value
from raceproof.ir.passes.placeholders import ClusterPlace, DescriptorPart
from raceproof.ir.rewriting import as_value
from raceproof.ir.values import I32, I64, POINTER, Constant, Value

_START_BITS = 14
_START = (1 << _START_BITS) - 1
_UNIT_BITS = 4
_MAX_DEPTH = 200
_PAIR_BIT = 24  # of an address in a cluster's window


def decode_descriptors(builder: Builder, blocks: list[ins.Block]) -> bool:
    tracer, changed = _DescriptorTracer(builder), False
    for block in blocks:
        builder.block, instructions, block.instructions = block, block.instructions, []
        for each in instructions:
            builder.location = each.location
            if (value := tracer.replacement(each)) and (result := each.result):
                each = builder.definitions[result] = as_value(each, value)
                changed = True
            block.instructions.append(each)
    return changed


class _DescriptorTracer:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._layouts: dict[Value, int | None] = {}

    def replacement(self, instruction: ins.Instruction) -> Value | None:
        builder = self._builder
        match instruction:
            case DescriptorPart("layout", descriptor):
                known = self._layout(descriptor)
                return descriptor if known is None else Constant(I64, known)
            case DescriptorPart("start", descriptor):
                if self._layout(descriptor) is not None and (pointer := self._start(descriptor)):
                    return pointer
                window = builder.binary("shl", builder.binary("and", descriptor, _START), _UNIT_BITS)
                return builder.cast("from_window", window, POINTER)
            case ins.Cast("from_window", window):
                return self._in_even_block(window)
        return None

    def _in_even_block(self, window: Value) -> Value | None:
        """CUTLASS names the first block of a pair by clearing the bit of an address that holds the rank's lowest."""
        builder, masked = self._builder, self._builder.definition(window)
        if type(masked) is not ins.Binary or masked.op != "and" or type(masked.right) is not Constant:
            return None
        if masked.right.bits >> _PAIR_BIT != 0xFE:
            return None
        # An optimiser also clears the low bits that it knows to be 0.
        own = builder.binary("and", masked.left, masked.right.bits | 1 << _PAIR_BIT)
        rank = builder.binary("and", builder.value(I32, ClusterPlace, "block", None), ~1)
        return builder.value(POINTER, MapShared, builder.cast("from_window", own, POINTER), rank)

    def _layout(self, value: Value, depth: int = _MAX_DEPTH) -> int | None:
        """The bits above the start, if they are constant."""
        if type(value) is Constant:
            return value.bits & ~_START
        if value not in self._layouts and depth:
            self._layouts[value] = None
            found = self._layout_of(self._builder.definition(value), depth - 1)
            self._layouts[value] = None if found is None else found & ~_START & (1 << value.type.bits) - 1
        return self._layouts.get(value)

    def _layout_of(self, instruction: ins.Instruction | None, depth: int) -> int | None:
        match instruction:
            case ins.Binary("and", _, Constant(_, mask)) if mask <= _START:
                return 0
            case ins.Binary("lshr" | "ashr", window, Constant(_, 4)) if self._is_window(window):
                return 0
            case ins.Cast("zext" | "trunc", inner):
                return self._layout(inner, depth)
            case ins.Binary("add", left, right):
                return self._layout_of_sum(left, right, depth)
            case ins.Binary("and" | "or" as op, left, right):
                one, other = self._layout(left, depth), self._layout(right, depth)
                return None if one is None or other is None else one & other if op == "and" else one | other
            case ins.Binary("shl", left, Constant(_, shift)) if shift >= _START_BITS:
                whole = self._constant(left, depth)
                return None if whole is None else whole << shift
            case ins.Select(_, if_true, if_false):
                return self._common([if_true, if_false], depth)
            case ins.Phi(incoming, result=result) if result:
                return self._common([each for _, each in incoming if not self._steps_from(each, result)], depth)
        return None

    def _constant(self, value: Value, depth: int) -> int | None:
        """The value of a descriptor's upper half, which CuTe copies on its own."""
        match value if type(value) is Constant else self._builder.definition(value):
            case Constant(_, bits):
                return bits
            case ins.Cast("zext" | "trunc", inner):
                whole = self._constant(inner, depth)
                return None if whole is None else whole & (1 << value.type.bits) - 1
            case ins.Binary("lshr", left, Constant(_, shift)) if shift >= _START_BITS:
                layout = self._layout(left, depth)
                return None if layout is None else layout >> shift
        return None

    def _layout_of_sum(self, left: Value, right: Value, depth: int) -> int | None:
        for descriptor, step in ((left, right), (right, left)):
            if self._holds_start(descriptor) and not self._holds_start(step):
                layout = self._layout(descriptor, depth)
                if layout is not None and type(step) is Constant and signed_value(step) > _START:
                    return layout + step.bits
                return layout if self._is_distance(step, set()) else None
        return None

    def _is_distance(self, step: Value, seen: set[Value]) -> bool:
        """Whether it is made as an index is, and so does not hold fields of a layout."""
        if type(step) is Constant:
            return abs(signed_value(step)) <= _START
        if step in seen:
            return True
        seen.add(step)
        match definition := self._builder.definition(step):
            case ins.Binary("lshr" | "ashr" | "udiv" | "sdiv", _, Constant()):
                return True
            case ins.Binary("shl", _, Constant(_, shift)) if shift >= _START_BITS:
                return False
            case ins.Binary() | ins.Cast() | ins.Phi() if step.type.bits > I32.bits:
                return all(self._is_distance(each, seen) for each in definition.operands())
        return step.type.bits <= I32.bits

    def _common(self, values: list[Value], depth: int) -> int | None:
        layouts = {self._layout(each, depth) for each in values}
        return layouts.pop() if len(layouts) == 1 else None

    def _steps_from(self, value: Value, phi: Value) -> bool:
        step = self._builder.definition(value)
        if type(step) is ins.Binary and step.op == "add" and type(step.right) is Constant:
            return abs(signed_value(step.right)) <= _START and self._steps_from(step.left, phi)
        return value is phi

    def _is_window(self, value: Value) -> bool:
        """Whether it is an address in shared memory, or the 18 bits of one that a descriptor keeps."""
        match self._builder.definition(value):
            case ins.Binary("and", _, Constant(_, mask)):
                return mask >> _UNIT_BITS == _START
            case ins.Cast("zext" | "trunc", inner):
                return self._is_window(inner)
        return False

    def _holds_start(self, value: Value) -> bool:
        seen, pending = set[Value](), [value]
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                definition = self._builder.definition(each)
                if type(definition) is ins.Cast and definition.op == "to_window":
                    return True
                if isinstance(definition, ins.Cast | ins.Binary | ins.Phi | ins.Select):
                    pending += definition.operands()
        return False

    def _start(self, value: Value) -> Value | None:
        """The pointer that the low 14 bits stand for."""
        builder = self._builder
        match builder.definition(value):
            case ins.Cast("zext" | "trunc", inner) if value.type.bits >= _START_BITS:
                return self._start(inner)
            case ins.Binary("lshr" | "ashr", window, Constant(_, 4)):
                return self._pointer(window)
            case ins.Binary("and", inner, Constant(_, mask)) if mask & _START == _START:
                return self._start(inner)
            case ins.Binary("or", left, right):
                starts = [each for each in (left, right) if not self._has_no_start(each)]
                return self._start(starts[0]) if len(starts) == 1 else None
            case ins.Binary("add", left, right):
                descriptor, step = (left, right) if self._holds_start(left) else (right, left)
                if type(step) is Constant and signed_value(step) > _START:
                    step = Constant(I32, step.bits & _START)
                if pointer := self._start(descriptor):
                    return builder.index(pointer, step, 1 << _UNIT_BITS)
        return None

    def _has_no_start(self, value: Value) -> bool:
        match value if type(value) is Constant else self._builder.definition(value):
            case Constant(_, bits):
                return not bits & _START
            case ins.Binary("shl", _, Constant(_, shift)):
                return shift >= _START_BITS
            case ins.Binary("and", left, right):
                return self._has_no_start(left) or self._has_no_start(right)
            case ins.Binary("or", left, right):
                return self._has_no_start(left) and self._has_no_start(right)
            case ins.Cast("zext" | "trunc", inner):
                return self._has_no_start(inner)
        return False

    def _pointer(self, window: Value) -> Value | None:
        match self._builder.definition(window):
            case ins.Binary("and", inner, Constant(_, mask)) if mask >> _UNIT_BITS & _START == _START:
                return self._pointer(inner)
            case ins.Cast("zext" | "trunc", inner) if window.type.bits >= I32.bits:
                return self._pointer(inner)
        is_address = window.type in (I32, I64) and self._holds_start(window)
        return self._builder.cast("from_window", window, POINTER) if is_address else None
