"""Restores the alignment of an access through a cast, which clang lowers where it can see the array's declaration.

    __shared__ float tile[32][33];
    float4 v = *(float4 *)&tile[y][x];      // clang: a copy from an address aligned to 4. nvcc: one load that needs 16.

The cast's type is gone from the LLVM text, so it is inferred. A scalar needs its own size. A struct needs the alignment
of the copy's other side. If that was lowered too, it is the strictest type of its size to which the file casts.
"""

from collections.abc import Callable, Iterable, Iterator

from raceproof.frontend.llvm.layout import Aggregate, Array, LlvmType, Struct, alignment_of, size_of
from raceproof.frontend.llvm.syntax import GlobalName, Operand, Statement
from raceproof.ir.effects import needed_alignment
from raceproof.ir.values import Constant


def restore_alignments(
    statements: Iterable[Statement], type_of: Callable[[str], LlvmType | None], of_casts: Callable[[], dict[int, int]]
) -> None:
    """For the statements of one function, each after those that it uses.

    `type_of` gives a global variable's type, and `of_casts` the strictest alignment of a cast's type for each size.
    """
    pointers = _Pointers(type_of)
    for each in statements:
        if each.op in ("alloca", "getelementptr"):
            pointers.definitions[each.result] = each
        elif each.op in ("load", "store") and each.alignments and not isinstance(each.type, Struct):
            size, natural = size_of(each.type), alignment_of(each.type)
            if each.alignments[-1] < natural == needed_alignment(size) and pointers.is_cast(
                each.operands[-1], size, False
            ):
                each.alignments = (natural,)
        elif each.op == "call" and _is_copy(each) and type(count := each.operands[2]) is Constant:
            casts = [pointers.is_cast(operand, count.bits, True) for operand in each.operands[:2]]
            kept = [alignment for alignment, is_cast in zip(each.alignments, casts, strict=True) if not is_cast]
            if any(casts):
                needed = kept[0] if kept else needed_alignment(count.bits, of_casts().get(count.bits, count.bits))
                each.alignments = (needed, needed)


def _is_copy(call: Statement) -> bool:
    target = call.detail.target
    return type(target) is GlobalName and target.name.startswith("llvm.memcpy.") and len(call.alignments) == 2


class _Pointers:
    def __init__(self, type_of: Callable[[str], LlvmType | None]) -> None:
        self._type_of = type_of
        self.definitions: dict[str, Statement] = {}

    def _definition(self, pointer: Operand) -> Statement | None:
        if type(pointer) is str:
            return self.definitions.get(pointer)
        return pointer if type(pointer) is Statement and pointer.op == "getelementptr" else None

    def _pointee(self, pointer: Operand) -> LlvmType | None:
        """None for a pointer that was loaded or returned, of which clang believes what its type says."""
        if type(pointer) is GlobalName:
            return self._type_of(pointer.name)
        step = self._definition(pointer)
        if step is None or step.op == "alloca":
            return step.type if step else None
        kind: LlvmType = step.detail
        for index in step.operands[2:]:
            if not isinstance(kind, Aggregate):
                return None
            kind = kind.member(index.bits if type(index) is Constant and isinstance(kind, Struct) else 0)[0]
        return kind

    def is_cast(self, pointer: Operand, size: int, is_aggregate: bool) -> bool:
        """Whether no scalar, or no aggregate, of this size is declared at the address."""
        pointee, step = self._pointee(pointer), self._definition(pointer)
        # Clang itself copies whole arrays, and runs of a struct's fields.
        is_field = step is not None and isinstance(step.detail, Struct) and len(step.operands) > 2
        if pointee is None or (isinstance(pointee, Array) and size_of(pointee) == size) or is_field:
            return False
        if not any(size_of(each) == size and isinstance(each, Aggregate) == is_aggregate for each in _starts(pointee)):
            return True
        if step is None or step.op == "alloca" or len(step.operands) != 2:
            return False
        # `((float4 *)p)[i]` has the right type, but what it indexes may not.
        return self.is_cast(step.operands[0], size, is_aggregate)


def _starts(kind: LlvmType) -> Iterator[LlvmType]:
    """The type, its first member, that one's first member, and so on. Arrays are passed over."""
    while isinstance(kind, Aggregate) and (isinstance(kind, Array) or kind.scalar_count):
        if not isinstance(kind, Array):
            yield kind
        kind = kind.member(0)[0]
    yield kind
