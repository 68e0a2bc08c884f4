"""Takes out the shared memory through which Triton's compiler feeds the tensor cores, or swizzles a tile.

    a = tl.load(a_ptrs)            # cp.async into a ring of swizzled buffers, a wait, a barrier, ldmatrix
    acc = tl.dot(a, b, acc)

No Triton source can name that memory or misorder it, and checking it costs many times more than the rest. Each read
of it becomes an open value, as a tensor core's result is anyway. The reads of global memory and the barriers stay.
A kernel keeps all of it if a value from shared memory reaches an address or a branch, or if it uses Hopper's
asynchronous operations.
"""

from collections.abc import Iterator

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.kernel import Kernel
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.values import Address, Register, Value

_STAGING = (ins.Load, ins.Store, ins.Copy, ins.TileAccess)


def remove_staging(builder: Builder, kernel: Kernel) -> bool:
    """Says whether it did."""
    pointers = PointsTo(kernel)

    def is_shared(address: Value) -> bool:
        return all(target.space == "shared" for target in pointers.targets(address))

    staging = {each for each in kernel.instructions() if any(is_shared(r.address) for r in each.effects().memory)}
    addresses = _sources(builder, [touched.address for each in staging for touched in each.effects().memory])
    is_swizzled = any(isinstance(each, ins.Binary) and each.op == "xor" for each in addresses)
    if not is_swizzled and not any(isinstance(each, ins.TileAccess | ins.Copy) for each in staging):
        return False
    if not all(isinstance(each, _STAGING) for each in staging) or _steers(builder, kernel, staging):
        return False
    for block in kernel.blocks:
        instructions, block.instructions, builder.block = block.instructions, [], block
        for each in instructions:
            if each not in staging:
                block.instructions.append(each)
            elif isinstance(each, ins.Copy):
                each.target = Address(builder.implicit_allocation("staged", "local", 16))
                block.instructions.append(each)
            elif each.result:
                builder.place(ins.Arbitrary("a value from shared memory", location=each.location, result=each.result))
    return True


def _steers(builder: Builder, kernel: Kernel, staging: set[ins.Instruction]) -> bool:
    """Whether an integer that was read from shared memory reaches an address or a branch."""
    pending: list[Value] = []
    for each in kernel.instructions():
        pending += each.operands() if isinstance(each, ins.Branch | ins.Assume) else ()
        pending += [operand for touched in each.effects().memory for operand in touched.operands]
    return not staging.isdisjoint(_sources(builder, pending))


def _sources(builder: Builder, pending: list[Value]) -> Iterator[ins.Instruction]:
    """The instructions that these values are computed from."""
    seen: set[Value] = set()
    while pending:
        value = pending.pop()
        if type(value) is Register and value not in seen and (source := builder.definition(value)):
            yield source
            seen.add(value)
            pending += source.operands()
