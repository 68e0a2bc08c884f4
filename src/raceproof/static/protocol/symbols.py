"""The unknowns of a launch: sizes, thread numbers, arguments and the first contents of memory."""

import struct
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, reduce
from math import prod
from typing import NamedTuple

from raceproof.core.expression import Expression, show
from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AsyncOperation
from raceproof.ir.buffers import TensorMap
from raceproof.ir.clusters import MapShared
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.launch import AXES, Launch
from raceproof.ir.lengths import stated_lengths
from raceproof.ir.pointsto import points_to
from raceproof.ir.values import F32, F64, Allocation, Type
from raceproof.smt.arithmetic import Width, floor_divide, modulo
from raceproof.smt.booleans import all_of, at_most, conjuncts, equal, less
from raceproof.smt.expressions import as_term
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.rewriting import Substitution, in_domain
from raceproof.smt.terms import ONE, TRUE, ZERO, Role, Symbol, Term, apply, constant, multiply, variable

MAX_EXTENT = 2**31 - 1
MAX_ADDRESS = 2**48
_MAX_SHARED_ADDRESS = 2**20
_LONGEST_CLOSED = 2**24  # the counter of a loop that data ends has a higher bound
FLOAT_FORMATS = {F32: "<f", F64: "<d"}


class Domain(NamedTuple):
    """The values to which assumptions narrow a size or an argument."""

    low: int
    high: int
    stride: int = 1
    choices: tuple[int, ...] = ()


def value_width(allocation: Allocation, loaded: Type) -> Width:
    """How a value in memory is first read. Another reading is a wrap of it, so this only keeps terms simple."""
    fields = allocation.element.fields if allocation.element else ()
    declared = [scalar.signed for scalar in fields if scalar.type == loaded]
    return Width(loaded.bits, loaded.kind == "int" and (declared[0] if declared else loaded.bits >= 32))


def is_closed(term: Term) -> bool:
    """Whether no input has a say in its bounds: only thread numbers and short counters of a fixed launch do."""
    return not term.has_applications and all(
        not each.symbol.open_size and each.high < _LONGEST_CLOSED for each in term.variables
    )


def mentions_twin(term: Term) -> bool:
    """Whether it speaks of a second thread, as GPUVerify's `__other_int` does."""
    return any(isinstance(each.symbol.subject, Term) for each in term.variables)


class Symbols:
    def __init__(
        self, kernel: Kernel, launch: Launch, domains: Mapping[str, Domain], with_defaults: bool = True
    ) -> None:
        self.kernel = kernel
        self.launch = launch
        self.target = kernel.target
        self.pointers = points_to(kernel, launch.aliases)
        self.named: dict[str, Term] = {"warpSize": constant(self.target.warp_size)}
        self.defaults: list[str] = []
        self._domains = domains
        self._with_defaults = with_defaults
        self._bases: dict[Allocation, Term] = {}
        self._contents: dict[tuple[Allocation, Type], Symbol] = {}
        self._twins: dict[Term, Term] = {}
        self._tensor_numbers: dict[str, Term] = {}
        self.cluster_size = kernel.cluster or (1, 1, 1)
        self.cluster_blocks = prod(self.cluster_size)
        self.facts: list[Term] = []
        self._add_geometry()
        for parameter in kernel.parameters:
            self.named[parameter.name] = self._argument(parameter)
        self.extend(launch)

    def extend(self, launch: Launch) -> None:
        """Takes on a launch that fixes the same values, and may have more assumptions and host variables."""
        self.launch, self.named = launch, dict(self.named)
        for name, (low, high) in {**launch.host_variables, **stated_lengths(self.kernel, launch)}.items():
            self.named.setdefault(name, self._open(name, "argument", low, high))

    def _open(self, name: str, role: Role, low: int, high: int) -> Term:
        domain = self._domains.get(name, Domain(low, high))
        if max(low, domain.low) > min(high, domain.high):
            domain = Domain(low, high)  # the solver will report the contradiction
        low, high = max(low, domain.low), min(high, domain.high)
        return variable(Symbol(name, role, low, high, domain.stride, open_size=True, choices=domain.choices))

    def _size(self, name: str, limit: int) -> Term:
        size = self.launch.size(name)
        self.named[name] = self._open(name, "size", 1, limit) if size is None else constant(size)
        return self.named[name]

    def _add_geometry(self) -> None:
        fixed = prod(size or 1 for size in self.launch.block)
        self.most_threads = most = max(self.kernel.most_threads, fixed)
        spare = most // fixed
        self.block_size = [
            self._size(f"blockDim.{axis}", min(top, spare))
            for axis, top in zip(AXES, self.target.max_block, strict=True)
        ]
        self._limit_product(self.block_size, most)
        self.grid_size = [
            self._grid_size(*each) for each in zip(AXES, self.target.max_grid, self.block_size, strict=True)
        ]
        self.facts += [equal(modulo(*sizes), 0) for sizes in zip(self.grid_size, self.cluster_size, strict=True)]
        self.thread = [
            self._index(f"threadIdx.{axis}", "thread", size) for axis, size in zip(AXES, self.block_size, strict=True)
        ]
        self.block = [
            self._index(f"blockIdx.{axis}", "block", size) for axis, size in zip(AXES, self.grid_size, strict=True)
        ]
        (x, y, z), (width, height, _) = self.thread, self.block_size
        self.rank = x + width * (y + height * z)
        self.warp = floor_divide(self.rank, self.target.warp_size)
        self.lane = modulo(self.rank, self.target.warp_size)
        self.inside = all_of(*map(less, self.thread + self.block, self.block_size + self.grid_size))

    @cached_property
    def block_threads(self) -> Term:
        width, height, depth = self.block_size
        return width * height * depth

    @cached_property
    def thread_variables(self) -> tuple[Term, ...]:
        """The axes of `threadIdx` along which threads can differ."""
        return tuple(index for index in self.thread if not index.is_constant)

    def first_and_last_thread(self) -> list[Substitution]:
        """Of the whole launch."""
        indices, sizes = self.thread + self.block, self.block_size + self.grid_size
        last = {index: size - 1 for index, size in zip(indices, sizes, strict=True)}
        return [Substitution(dict.fromkeys(indices, 0)), Substitution(last)]

    @cached_property
    def maps_shared_memory(self) -> bool:
        return any(isinstance(each, MapShared) for each in self.kernel.instructions())

    @cached_property
    def cluster(self) -> list[Term]:
        """The place of the block's cluster in the grid."""
        return list(map(floor_divide, self.block, self.cluster_size))

    @cached_property
    def cluster_rank(self) -> Term:
        (x, y, z), (width, height, _) = map(modulo, self.block, self.cluster_size), self.cluster_size
        return x + (y + z * height) * width

    def tensor_axis(self, name: str, layout: TensorMap, axis: int) -> tuple[Term, Term]:
        """How many elements a mapped tensor has along the axis, and how many bytes apart they lie."""

        def number(what: str, given: Expression | None, high: int, stride: int) -> Term:
            if given is not None:
                return as_term(given, lambda part: self.named[show(part)])
            symbol = Symbol(f"{what} {axis} of {name}", "opaque", stride, high, stride)
            return self._tensor_numbers.setdefault(symbol.name, apply(symbol, []))

        pitch = number("stride", layout.strides[axis - 1], 1 << 40, 16) if axis else constant(layout.element_bytes)
        return number("size", layout.sizes[axis], 1 << 32, 1), pitch

    def _grid_size(self, axis: str, limit: int, threads: Term) -> Term:
        name = f"gridDim.{axis}"
        fewest = self.launch.size(name) or (self._domains[name].low if name in self._domains else 1)
        # The default yields to a launch that is plainly larger.
        if not self._with_defaults or fewest * threads.low > MAX_EXTENT:
            return self._size(name, limit)
        blocks = self._size(name, min(limit, MAX_EXTENT // threads.low))
        if not blocks.is_constant:
            self._limit_product([threads, blocks], MAX_EXTENT)
            self.defaults += [f"{name} * blockDim.{axis} < 2^31"] * (axis == "x")
        return blocks

    def _limit_product(self, sizes: list[Term], limit: int) -> None:
        # Stated before it is recorded, or the interval would make it trivially true.
        self.facts.append(at_most(reduce(multiply, sizes), limit))
        unknown = frozenset(size for size in sizes if not size.is_constant)
        if len(unknown) > 1:
            fixed = prod(size.low for size in sizes if size.is_constant)
            for size in unknown:
                size.symbol.product_limits.append((unknown, limit // fixed))

    def _index(self, name: str, role: Role, size: Term) -> Term:
        open_size = role == "block" and not size.is_constant
        return variable(Symbol(name, role, 0, size.high - 1, open_size=open_size, ceiling=size - 1))

    def _argument(self, parameter: Parameter) -> Term:
        kind, given = parameter.register.type, self.launch.arguments.get(parameter.name)
        if parameter.pointee:
            return ZERO if given == 0 else self.base(self.pointers.pointees[parameter.name])
        width = Width(kind.bits, parameter.signed and kind.kind == "int" and kind.bits > 1)
        if given is not None and kind.kind == "int":
            return constant(int(given))
        if given is not None and kind in FLOAT_FORMATS and abs(given) < 1e38:
            return constant(int.from_bytes(struct.pack(FLOAT_FORMATS[kind], given), "little"))
        argument = self._open(parameter.name, "argument", width.low, width.high)
        if argument.op == "variable":
            argument.symbol.is_float = kind.kind != "int"
        return argument

    def base(self, allocation: Allocation) -> Term:
        if allocation not in self._bases:
            stride = 1 if allocation.is_argument else allocation.alignment
            # A generic address is large and never 0. In the window of its own space, a variable may be the first.
            is_shared = allocation.space == "shared"
            in_window = self._uses_the_shared_window if is_shared else allocation.space != "global"
            high = _MAX_SHARED_ADDRESS if is_shared and in_window else MAX_ADDRESS
            low = 0 if allocation.is_argument or in_window else stride
            self._bases[allocation] = variable(
                Symbol(allocation.name, "address", low, high, stride, subject=allocation)
            )
        return self._bases[allocation]

    @cached_property
    def _uses_the_shared_window(self) -> bool:
        return any(
            isinstance(each, AsyncOperation | MapShared) or (isinstance(each, ins.Cast) and "window" in each.op)
            for each in self.kernel.instructions()
        )

    def capacity(self, allocation: Allocation) -> int | None:
        if allocation.size is None and allocation.space == "shared":
            return self.launch.shared_bytes or self.target.max_shared_bytes
        return allocation.size

    def contents(self, allocation: Allocation, offset: Term, loaded: Type) -> Term:
        """What the allocation holds at the start of the launch."""
        if (allocation, loaded) not in self._contents:
            width = value_width(allocation, loaded)
            symbol = Symbol(f"{allocation.name}[]", "contents", width.low, width.high, subject=(allocation, loaded))
            self._contents[allocation, loaded] = symbol
        return apply(self._contents[allocation, loaded], [offset])

    def pinned_thread(self, guard: Term) -> Substitution | None:
        """The one thread of a block that can pass the guard, if it is the first."""
        tests = conjuncts(guard)
        pinned = equal(self.rank, 0) in tests or all(equal(index, 0) in (TRUE, *tests) for index in self.thread)
        global_rank = self.block[0] * self.block_size[0] + self.thread[0]
        pinned |= self.rank is self.thread[0] and equal(global_rank, 0) in tests
        return Substitution(dict.fromkeys(self.thread, 0)) if pinned else None

    def only_thread(self, guard: Term) -> tuple[Substitution, Term] | None:
        """The one thread of a block that can pass the guard, and that the block has such a thread."""
        if first := self.pinned_thread(guard):
            return first, TRUE
        x = self.thread[0]
        for test in conjuncts(guard) if self.rank is x else ():
            gap = test.args[0] if test.op in ("==0", "<=0") and x in test.variables else ZERO
            for number in (x - gap, x + gap):
                if is_uniform(number) and not number.has_applications and equal(x, number) is test:
                    return Substitution({x: number}), in_domain(x, number)
        return None

    def thread_of_rank(self, rank: Term) -> dict[Term, Term]:
        """The indices of the thread with that place in its block. Empty if they depend on an open size."""
        (x, y, z), (width, height, depth) = self.thread, self.block_size
        if self.rank is x:
            return {x: rank}
        if not (width.is_constant and (height.is_constant or depth is ONE)):
            return {}
        row = floor_divide(rank, width)
        upper = {y: row} if depth is ONE else {y: modulo(row, height), z: floor_divide(row, height)}
        return {x: modulo(rank, width), **upper}

    def twin(self, own: Term) -> Term:
        """The second thread's copy of a thread number, block number or counter, and the reverse."""
        if own not in self._twins:
            self._twins[own] = variable(replace(own.symbol, name=own.symbol.name + "'", subject=own))
            self._twins[self._twins[own]] = own
        return self._twins[own]
