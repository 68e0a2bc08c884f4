"""`malloc`, `free`, `new` and `delete` in device code.

    int *mine = new int[n];

The heap is one allocation, and each call reserves the next bytes of it with an atomic addition, so the rules for
counters show that no two objects overlap. An allocation is taken to succeed. Freeing writes the object's first byte,
so it races with another free. Where an object ends and when it dies is not followed, so memory faults stay `unknown`.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.scopes import Atomicity, Scope
from raceproof.ir.values import I8, I64, Address, Constant, Value
from raceproof.models.call import Call, NoModelError, external

_HEAP, _TOP = "the heap", "the heap's top"
_HEAP_BYTES = 1 << 32
_LARGEST_OBJECT = 1 << 48  # keeps the top from ever falling
_ALIGNMENT = 16


@external(r"malloc")
@external(r"_Zn[wa]m")
def _allocate(call: Call) -> Value:
    builder, size = call.builder, _operand(call)
    heap = builder.implicit_allocation(_HEAP, "global", _HEAP_BYTES)
    heap.alignment = _ALIGNMENT
    wanted = builder.binary("umin", size, _LARGEST_OBJECT)
    slots = builder.binary("add", builder.binary("udiv", wanted, _ALIGNMENT), 1)
    return builder.index(Address(heap), _reserve(call, slots), _ALIGNMENT)


@external(r"free")
@external(r"_Zd[la]Pvm?")
def _free(call: Call) -> None:
    builder, pointer = call.builder, _operand(call)
    builder.block, skipped = builder.branch(builder.compare("ne", pointer, Constant(pointer.type, 0)))
    _reserve(call, Constant(I64, 0))  # marks the kernel as one that uses the heap
    builder.effect(ins.Store, pointer, builder.arbitrary("what freed memory holds", I8))
    builder.join([(builder.block, []), (skipped, [])])


@external(r"(?:_Zn[wa]m.+|_Zd[la]Pvm?[^m].*)")
def _other_form(_: Call) -> None:
    raise NoModelError("an aligned or `nothrow` form of new or delete is not modelled")


@external(r"__cudaCDP2Malloc")
def _allocate_into(call: Call) -> Value:
    place = _operand(call)
    call.builder.effect(ins.Store, place, _allocate(call._replace(arguments=call.arguments[1:])))
    return Constant(call.result, 0)


@external(r"__cudaCDP2Free")
def _free_with_status(call: Call) -> Value:
    _free(call)
    return Constant(call.result, 0)


def _operand(call: Call) -> Value:
    if not call.arguments:
        raise NoModelError("`malloc` and `free` are not modelled in PTX")
    return call.arguments[0]


def _reserve(call: Call, slots: Value) -> Value:
    """The update is blind, so that no fence can use it to order anything."""
    top = call.builder.implicit_allocation(_TOP, "global", I64.size)
    top.initial = bytes(I64.size)
    return call.builder.value(
        I64, ins.Update, "add", Address(top), slots, Atomicity(Scope.SYSTEM, "relaxed"), blind=True
    )


def uses_the_heap(kernel: Kernel) -> bool:
    return any(allocation.name == _TOP for allocation in kernel.allocations)
