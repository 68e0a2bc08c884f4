"""Finds the allocation behind a pointer of a launch: its size, and how far into it the pointer is.

    cudaMalloc(&a, 4 * n);  cudaMalloc(&b, 4 * n);
    while (more()) { k<<<...>>>(a + 1, b); swap(a, b); }      // whichever buffer `a` is, it has 4 * n bytes

A pointer that was lost has a size only if each of its origins is an allocation, and it is at one offset in them all.
"""

from math import gcd
from typing import NamedTuple

from raceproof.core.source import Location
from raceproof.host import build, terms, walks
from raceproof.host.buffer_log import DEVICE_ALIGNMENT, DEVICE_BUFFER, KnownBuffers, PassedTensor
from raceproof.host.cases import LaunchCase
from raceproof.host.origins import ANY_OFFSET, START, Offsets
from raceproof.host.tensor_counts import TensorCounter
from raceproof.host.terms import HostTerm

HEAP_ALIGNMENT = 16
MAX_CHOICES = 6  # nested in one pointer


class BufferExtent(NamedTuple):
    end: HostTerm | None = None  # in bytes from the allocation's start, as is the next
    offset: HostTerm | None = None
    alignment: int = DEVICE_ALIGNMENT
    location: Location | None = None
    is_exact: bool = True  # or else the end may lie further on
    is_attained: bool = False  # for some input that the host accepts, it lies exactly there


class ExtentFinder:
    def __init__(self, known: KnownBuffers, case: LaunchCase, pointers: list[HostTerm]) -> None:
        self._allocations, self._case = known.allocations, case
        self.counter = TensorCounter(case)
        tensors = list(dict.fromkeys(PassedTensor(*map(case.resolve, each)) for each in known.tensors))
        passed = [each for value in case.arguments for each in walks.leaves(value) if each.op == "of"]
        strided = {each.args[0] for each in passed if each.value == "stride"}
        self._tensors = [each for each in tensors if each.strides not in strided]
        # The engines put the pointers that have one base into one allocation, which no one view of it describes.
        views = {(terms.split_pointer(each)[0], self._tensor(each)) for each in pointers}
        mixed = {base for base, view in views for other, its in views if base is other and view != its}
        self._tensors = [each for each in self._tensors if terms.split_pointer(each.pointer)[0] not in mixed]

    def extent(self, pointer: HostTerm, depth: int = 0) -> BufferExtent:
        base, offset = terms.split_pointer(pointer)
        if base.op == "ite" and depth < MAX_CHOICES:
            arms = [self.extent(build.moved(arm, offset), depth + 1) for arm in base.args[1:] if not arm.is_constant]
            found = _either(base.args[0], *arms) if arms[1:] else arms[0] if arms else BufferExtent()
        else:
            found = self._in_allocation(base, offset)
        if tensor := self._tensor(pointer):
            count = self.counter.count(tensor.shape)
            size = build.binary("mul.nsw", count.value, tensor.item_size)
            start = build.binary("sub.nsw", terms.split_pointer(tensor.pointer)[1], offset)
            here = found.offset or terms.ZERO
            end = build.binary("add.nsw", build.total(terms.summands(build.binary("add.nsw", here, start))), size)
            return found._replace(end=end, offset=here, is_exact=count.is_exact, is_attained=True)
        return found

    def _tensor(self, pointer: HostTerm) -> PassedTensor | None:
        """The one whose pointer this is, or was moved from."""
        base = terms.split_pointer(pointer)[0]
        near = [each for each in self._tensors if terms.split_pointer(each.pointer)[0] is base]
        near = [each for each in near if each.pointer is pointer] or near
        return near[0] if len({(each.pointer, each.shape, each.item_size) for each in near}) == 1 else None

    def _in_allocation(self, base: HostTerm, offset: HostTerm) -> BufferExtent:
        allocated = [self._allocations.get(origin) for origin in base.origins]
        own = [each for each in allocated if each]
        is_heap = any(each.latest.value.name != DEVICE_BUFFER for each in own)
        # What is lost of a pointer's offset, to code that is not followed, is taken to keep it aligned.
        starts = [each for each in base.origins.values() if each != ANY_OFFSET]
        steps = (number for each in (*starts, terms.offsets_of(offset)) for number in each)
        alignment = gcd(HEAP_ALIGNMENT if is_heap else DEVICE_ALIGNMENT, *steps)
        location = own[0].location if own and len(own) == len(allocated) else None
        if base.op == "object":
            size = base.value.size if own else None
            return BufferExtent(size and self._case.resolve(size), offset if own else None, alignment, location)
        start: Offsets = next(iter(base.origins.values()), ANY_OFFSET)
        if start.step or any(each != start for each in base.origins.values()):
            return BufferExtent(alignment=alignment)
        offset = build.binary("add.nsw", offset, terms.constant(64, start.start))
        sizes = [each and each.size and self._case.resolve(each.size) for each in allocated]
        if not all(sizes) or terms.may_be_null(base):
            return BufferExtent(None, offset if start == START or location else None, alignment, location)
        distinct = list(dict.fromkeys(filter(None, sizes)))
        least = distinct[0]
        for size in distinct[1:]:
            least = build.choice(build.compare("slt", size, least), size, least)
        return BufferExtent(least, offset, alignment, location, is_exact=not distinct[1:])


def _either(test: HostTerm, first: BufferExtent, second: BufferExtent) -> BufferExtent:
    end, offset = (one and two and build.choice(test, one, two) for one, two in zip(first[:2], second[:2], strict=True))
    is_exact = first.is_exact and second.is_exact
    return BufferExtent(
        end, offset, gcd(first.alignment, second.alignment), first.location or second.location, is_exact
    )
