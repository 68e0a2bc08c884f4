"""Models of library atomics whose source would mislead, found by their mangled names.

NVIDIA's headers build some atomics from a compare-and-swap loop that starts with a plain read, or that works on a wider
word. Read as written, those would race with each other or with their neighbours. Others use a stronger order than the
programming guide promises, which would hide races. Each is replaced by one atomic instruction of the IR.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.scopes import Atomicity, Order, Scope
from raceproof.ir.values import BF16, F16, I8, I16, I32, I64, POINTER, Constant, Value
from raceproof.models.call import Call, external, replaced

_INTEGERS = {"a": I8, "h": I8, "s": I16, "t": I16, "j": I32, "m": I64, "y": I64}
# By libcu++'s numbers. The last is what it uses between fences on GPUs before Volta.
_ORDERS: tuple[Order, ...] = ("relaxed", "release", "acquire", "acq_rel", "acq_rel", "relaxed")
# By the numbers of C and of nvcc's built-ins.
_C_ORDERS: tuple[Order, ...] = ("relaxed", "acquire", "acquire", "release", "acq_rel", "acq_rel")
_SCOPES = {
    "thread": Scope.THREAD,
    "block": Scope.BLOCK,
    "cluster": Scope.CLUSTER,
    "device": Scope.GRID,
    "system": Scope.SYSTEM,
}


def _atomicity(scope: str, order: Order) -> Atomicity:
    return Atomicity(_SCOPES[scope], order)


@replaced(r"_ZL\d+__u(?:ll)?Atomic(Min|Max)_(block|system)P.*")
def _unsigned_extreme(call: Call, which: str, scope: str) -> Value:
    """Clang's intrinsic for these forgets that they are unsigned."""
    return call.builder.value(
        call.result, ins.Update, f"u{which.lower()}", *call.arguments, _atomicity(scope, "relaxed")
    )


@replaced(r"_ZL?9atomicAddP(?:6__half|7__half2|13__nv_bfloat16|14__nv_bfloat162)S_")
def _add_narrow_floats(call: Call) -> Value | None:
    builder, (*returned, address, addend) = call.builder, call.arguments
    kind, atomicity = BF16 if "bfloat" in call.name else F16, Atomicity(Scope.GRID, "relaxed")

    def add(offset: int) -> Value:
        value = builder.value(kind, ins.Load, builder.offset(addend, offset))
        target, whole_size = builder.offset(address, offset), 2 * kind.size if returned and not offset else 0
        return builder.value(kind, ins.Update, "fadd", target, value, atomicity, whole_size=whole_size)

    if not returned:
        return builder.resize(add(0), call.result)
    # A pair has a copy constructor, so it is returned through a pointer.
    for offset in (0, kind.size):
        builder.effect(ins.Store, builder.offset(returned[0], offset), add(offset))
    return None


@replaced(
    r"_ZN4cuda3std\w+?__cuda_atomic_(load|store|exchange|fetch_(?:add|and|or|xor|min|max))I([ahst])"
    r"NS\w+?__atomic_cuda_memorderELS\w*?_(\d)EE\w+?__thread_scope_([a-z]+)_tag\w*"
)
def _narrow_atomic(call: Call, op: str, letter: str, order: str, scope: str) -> None:
    builder, kind, (address, other, *operands) = call.builder, _INTEGERS[letter], call.arguments
    atomicity = _atomicity(scope, _ORDERS[int(order)])
    if op == "store":
        builder.effect(ins.Store, address, other, atomicity)
    elif op == "load":
        builder.effect(ins.Store, other, builder.value(kind, ins.Load, address, atomicity))
    else:
        sign = "s" if letter in "as" else "u"
        op = {"exchange": "exch", "fetch_min": f"{sign}min", "fetch_max": f"{sign}max"}.get(op, op[len("fetch_") :])
        builder.effect(ins.Store, other, builder.value(kind, ins.Update, op, address, operands[0], atomicity))


@replaced(
    r"_ZN4cuda3std\w+?__cuda_atomic_compare_swap_memory_order_dispatchI\w+?__cuda_atomic_bind_compare_exchangeI([htjmy])"
    r"\w+?__thread_scope_([a-z]+)_tag\w*"
)
def _compare_exchange(call: Call, letter: str, scope: str) -> Value:
    """Keeps the orders for success and for failure apart, where the library would use the stronger for both.

    They are not yet constants at this point, so each combination gets a branch, and folding later keeps one.
    """
    builder, kind, (pointers, success, failure) = call.builder, _INTEGERS[letter], call.arguments[:3]
    covered = _atomicity(scope, "relaxed")
    address, seen, desired = (
        builder.value(POINTER, ins.Load, builder.offset(pointers, n * POINTER.size)) for n in range(3)
    )
    expected, value = builder.value(kind, ins.Load, seen), builder.value(kind, ins.Load, desired)
    releases = builder.compare("uge", success, _C_ORDERS.index("release"))
    acquires = builder.binary("and", builder.truth(success), builder.compare("ne", success, _C_ORDERS.index("release")))
    ends = []
    for home, (released, always, on_success) in _cases(builder, [releases, builder.truth(failure), acquires]):
        builder.block = home
        order = ("relaxed", "acquire", "release", "acq_rel")[2 * released + (always or on_success)]
        manner = covered._replace(order=order), expected, on_success and not always  # type: ignore[arg-type]
        ends.append((home, [builder.value(kind, ins.Update, "cas", address, value, *manner)]))
    (found,) = builder.join(ends)
    builder.effect(ins.Store, seen, found)
    return builder.compare("eq", found, expected)


@replaced(r"_ZN4cuda3std\w+?__atomic_thread_fence_cudaI\w+?__thread_scope_([a-z]+)_tag\w*")
def _thread_fence(call: Call, scope: str) -> None:
    """The library makes an acquiring fence release too, and a releasing one acquire."""
    builder, number, ends = call.builder, call.arguments[0], list[tuple[ins.Block, list[Value]]]()
    for each, order in list(enumerate(_C_ORDERS))[1:]:
        builder.block, others = builder.branch(builder.compare("eq", number, each))
        builder.effect(ins.Fence, _atomicity(scope, order))
        ends.append((builder.block, []))
        builder.block = others
    builder.join([*ends, (builder.block, [])])


def _cases(builder: Builder, conditions: list[Value]) -> list[tuple[ins.Block, tuple[bool, ...]]]:
    """A block for each outcome of the conditions."""
    cases: list[tuple[ins.Block, tuple[bool, ...]]] = [(builder.block, ())]
    for condition in conditions:
        undivided, cases = cases, []
        for builder.block, truths in undivided:
            cases += zip(builder.branch(condition), ((*truths, True), (*truths, False)), strict=True)
    return cases


@external(r"_Z\d+__raceproof_atomic_(fence|[a-z]+)(?:I(\w)E)?.*")
def _built_in(call: Call, op: str, letter: str | None) -> Value | None:
    """nvcc's `__nv_atomic_*`, as our header calls them."""
    builder, (order, scope, *operands) = call.builder, call.arguments
    assert isinstance(order, Constant) and isinstance(scope, Constant)
    atomicity = _atomicity(list(_SCOPES)[scope.bits], _C_ORDERS[order.bits])
    if op == "load":
        return builder.value(call.result, ins.Load, *operands, atomicity)
    if op in ("store", "fence"):
        builder.effect(ins.Store if op == "store" else ins.Fence, *operands, atomicity)
        return None
    if call.result.kind == "float" and op in ("add", "sub", "min", "max"):
        op = "f" + op
    elif op in ("min", "max"):
        op = ("s" if letter in ("a", "c", "s", "i", "l", "x") else "u") + op
    address, value, *expected = operands
    return builder.value(call.result, ins.Update, op, address, value, atomicity, *expected)
