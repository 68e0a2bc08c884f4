"""Models of LLVM's intrinsics for memory: copies, cached loads, scoped atomics, fences and tests of address spaces."""

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.effects import IN_COPY_GROUP, MAX_ACCESS_BYTES, Queue, needed_alignment
from raceproof.ir.passes.address_spaces import CLUSTER
from raceproof.ir.passes.placeholders import InSpace
from raceproof.ir.scopes import Atomicity, Scope
from raceproof.ir.values import BOOL, I8, I32, Constant, Type, Value
from raceproof.models.call import Call, NoModelError, external

SCOPES: dict[str, Scope] = {
    "cta": Scope.BLOCK, "cluster": Scope.CLUSTER, "gl": Scope.GRID, "gpu": Scope.GRID, "sys": Scope.SYSTEM,
}  # fmt: skip


def _needed(call: Call, pointers: int) -> list[int]:
    """The alignment that each pointer of a copy or a fill needs. One of variable size may move single bytes."""
    size = call.arguments[2]
    if not isinstance(size, Constant) or len(call.alignments) != pointers:
        return [1] * pointers
    return [needed_alignment(size.bits, promised) for promised in call.alignments]


@external(r"llvm\.mem(?:cpy|move)\..*")
def _copy(call: Call) -> None:
    target, source = _needed(call, 2)
    call.builder.effect(ins.Copy, *call.arguments[:3], target_alignment=target, source_alignment=source)


@external(r"llvm\.memset\..*")
def _fill(call: Call) -> None:
    call.builder.effect(ins.Fill, *call.arguments[:3], alignment=_needed(call, 1)[0])


@external(r"mem(cpy|move|set)")
def _library_copy(call: Call, kind: str) -> Value:
    target, source, size = call.arguments
    if kind == "set":
        call.builder.effect(ins.Fill, target, call.builder.resize(source, I8), size)
    else:
        call.builder.effect(ins.Copy, target, source, size)
    return target


def load_non_coherently(builder: Builder, address: Value, kinds: list[Type]) -> list[Value]:
    """The elements of a vector, read through the read-only or the surface cache."""
    scalars = [(number * kind.size, kind) for number, kind in enumerate(kinds)]
    return builder.load_vector(address, scalars, MAX_ACCESS_BYTES, non_coherent=True)


@external(r"llvm\.nvvm\.ld[gu]\.global\..*")
def _cached_load(call: Call) -> list[Value]:
    return load_non_coherently(call.builder, call.arguments[0], call.results)


@external(r"llvm\.nvvm\.atomic\.(\w+)\.gen\.([if])\.(cta|sys)\..*")
def _scoped_atomic(call: Call, op: str, kind: str, scope: str) -> Value:
    address, *expected, value = call.arguments
    op = "f" + op if kind == "f" else {"min": "smin", "max": "smax"}.get(op, op)
    return call.builder.value(
        value.type, ins.Update, op, address, value, Atomicity(SCOPES[scope], "relaxed"), *expected
    )


@external(r"llvm\.nvvm\.membar\.(cta|gl|sys)")
def _fence(call: Call, scope: str) -> None:
    call.builder.effect(ins.Fence, Atomicity(SCOPES[scope], "acq_rel"))


def is_in_space(builder: Builder, pointer: Value, space: str) -> Value:
    return builder.value(
        BOOL,
        InSpace,
        pointer,
        {"const": "constant", "shared::cluster": CLUSTER, "shared.cluster": CLUSTER}.get(space, space),
    )


@external(r"llvm\.nvvm\.isspacep\.(global|shared|shared\.cluster|const|local)")
def _is_in_space(call: Call, space: str) -> Value:
    return is_in_space(call.builder, call.arguments[0], space)


@external(r"llvm\.nvvm\.cp\.async\.c[ag]\.shared\.global\.(\d+)(?:\.s)?")
def _copy_asynchronously(call: Call, size: str) -> None:
    target, source, *read = call.arguments
    copy_asynchronously(call.builder, target, source, Constant(I32, int(size)), *read)


def copy_asynchronously(builder: Builder, target: Value, source: Value, size: Value, read: Value | None = None) -> None:
    """`cp.async`, which needs both addresses to be multiples of its size."""
    needed = needed_alignment(size.bits) if isinstance(size, Constant) else 1
    builder.effect(
        ins.Copy, target, source, size, IN_COPY_GROUP, read, target_alignment=needed, source_alignment=needed
    )


@external(r"llvm\.nvvm\.cp\.async\.commit\.group")
def _commit(call: Call) -> None:
    call.builder.effect(ins.CommitCopies)


@external(r"llvm\.nvvm\.cp\.async\.wait\.(?:group|all)")
def _wait(call: Call) -> None:
    wait_for_copies(call.builder, next(iter(call.arguments), None))


def wait_for_copies(
    builder: Builder, pending: Value | None = None, queue: Queue = Queue.COPIES, sources_only: bool = False
) -> None:
    """Without a number of groups, it also waits for the operations that are in no group yet."""
    if pending is None:
        builder.effect(ins.CommitCopies, queue)
    elif not isinstance(pending, Constant):
        raise NoModelError("a wait_group with a count that is not a constant is not modelled")
    builder.effect(ins.WaitCopies, pending.bits if pending else 0, queue, sources_only)
