"""Atomics that the headers build from a compare-and-swap loop, with a plain first read or on a wider word.

Each is the one access that the programming guide promises. All go by mangled names.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.values import BF16, F16, I8, I16, Value
from raceproof.models.call import Call, NoModelError, replaced
from raceproof.models.unsupported import refusal

_INTEGERS = {"a": I8, "h": I8, "s": I16, "t": I16}
# By libcu++'s numbers. The last is what it uses between fences on GPUs before Volta.
_ORDERS: tuple[ins.Order, ...] = ("relaxed", "release", "acquire", "acq_rel", "acq_rel", "relaxed")


@replaced(r"_ZL?9atomicAddP(?:6__half|7__half2|13__nv_bfloat16|14__nv_bfloat162)S_")
def _add_narrow_floats(call: Call) -> Value | None:
    builder, (*returned, address, addend) = call.builder, call.arguments
    kind, atomicity = BF16 if "bfloat" in call.name else F16, ins.Atomicity("device", "relaxed")

    def add(offset: int) -> Value:
        value = builder.value(kind, ins.Load, builder.offset(addend, offset))
        return builder.value(kind, ins.Update, "fadd", builder.offset(address, offset), value, atomicity)

    if not returned:
        return builder.resize(add(0), call.result)
    # A pair has a copy constructor, so it is returned through a pointer.
    for offset in (0, kind.size):
        builder.effect(ins.Store, builder.offset(returned[0], offset), add(offset))
    return None


@replaced(
    r"_ZN4cuda3std\w+?__cuda_atomic_(load|store|exchange|compare_exchange|fetch_(?:add|and|or|xor|min|max))I([ahst])"
    r"NS\w+?__atomic_cuda_memorderELS\w*?_(\d)EE\w+?__thread_scope_([a-z]+)_tag\w*"
)
def _narrow_atomic(call: Call, op: str, letter: str, order: str, scope: str) -> Value | None:
    if scope == "cluster":
        raise NoModelError(refusal("an atomic of cluster scope"))
    builder, kind, (address, other, *operands) = call.builder, _INTEGERS[letter], call.arguments
    atomicity = ins.Atomicity(scope, _ORDERS[int(order)])  # type: ignore[arg-type]
    if op == "store":
        builder.effect(ins.Store, address, other, atomicity)
    elif op == "load":
        builder.effect(ins.Store, other, builder.value(kind, ins.Load, address, atomicity))
    elif op == "compare_exchange":
        expected, value = operands[:2]
        found = builder.value(kind, ins.Update, "cas", address, value, atomicity, expected)
        builder.effect(ins.Store, other, found)
        return builder.compare("eq", found, expected)
    else:
        sign = "s" if letter in "as" else "u"
        op = {"exchange": "exch", "fetch_min": f"{sign}min", "fetch_max": f"{sign}max"}.get(op, op[len("fetch_") :])
        builder.effect(ins.Store, other, builder.value(kind, ins.Update, op, address, operands[0], atomicity))
    return None
