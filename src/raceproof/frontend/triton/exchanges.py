"""Says when a kernel may be checked in the layout that has no vector loads, in place of the one that has.

    slot = tl.load(slots + i)            # aligned: each thread loads four neighbours
    tl.atomic_add(bins + slot, 1)        # one element at a time, so the addresses change threads through shared memory

The proofs cannot follow an address through that exchange. Without the alignment there is none. A layout only chooses
which thread of a program makes each access, so it cannot matter to an array that is only read, only updated atomically,
or touched by one statement that runs once.
"""

from collections import defaultdict
from dataclasses import replace

from raceproof.frontend.triton.variants import TritonVariant
from raceproof.ir import instructions as ins
from raceproof.ir.flow import Flow
from raceproof.ir.kernel import Kernel
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.values import Allocation, Register, Value

WITHOUT_VECTORS = "vector loads change only which thread holds an index, so the layout without them is checked"


def has_lost_address(kernel: Kernel) -> bool:
    """Whether an address of global memory depends on a load from shared memory."""
    pointers, sources = PointsTo(kernel), {each.result: each for each in kernel.instructions() if each.result}

    def is_shared(address: Value) -> bool:
        return all(target.space == "shared" for target in pointers.targets(address))

    pending = [r.address for each in kernel.instructions() for r in each.effects().memory if not is_shared(r.address)]
    while pending:
        if type(value := pending.pop()) is Register and (source := sources.pop(value, None)):
            if isinstance(source, ins.Load) and is_shared(source.address):
                return True
            pending += source.operands()
    return False


def without_vectors(variant: TritonVariant) -> TritonVariant:
    arguments = (
        each._replace(is_multiple_of_16=False) if each.kind == "pointer" else each for each in variant.arguments
    )
    return replace(variant, arguments=tuple(arguments))


def is_indifferent_to_layout(kernel: Kernel) -> bool:
    """For a kernel whose arguments share no memory."""
    pointers, repeated = PointsTo(kernel), {block for loop in Flow(kernel).loops for block in loop.blocks}
    accesses: dict[Allocation, dict[ins.Instruction, bool]] = defaultdict(dict)
    for block in kernel.blocks:
        for each in block.instructions:
            for array in (array for touched in each.effects().memory for array in pointers.targets(touched.address)):
                if array.space == "global":
                    accesses[array][each] = block in repeated
    return all(array.is_argument and _cannot_matter(own) for array, own in accesses.items())


def _cannot_matter(accesses: dict[ins.Instruction, bool]) -> bool:
    """Each access comes with whether it is in a loop."""
    if all(each.effects().atomicity for each in accesses) or not any(each.effects().writes for each in accesses):
        return True
    is_one_store = len({each.location for each in accesses}) == 1 and all(type(each) is ins.Store for each in accesses)
    return is_one_store and not any(accesses.values())
