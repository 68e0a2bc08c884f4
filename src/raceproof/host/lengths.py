"""Says the sizes of a launch's buffers, and of its dynamic shared memory, in the kernel's own terms.

    cudaMalloc(&a, rows * cols * sizeof(float));
    k<<<...>>>(a + cols, rows, cols);       // `a` has rows * cols * 4 - cols * 4 bytes left

Arithmetic in 32 bits wraps as it does in C. Allocations are taken to succeed, so a size is not negative.

A fault needs a length that is exact, and sizes that the program can really pass. If the host code lost a value that the
kernel is given, a length is therefore stated only as `length(a) >= ...`, which can prove safety and never refute it.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import reduce
from math import prod

from raceproof.core.expression import Expression, Number, Operation, length_of
from raceproof.host import build, terms, walks
from raceproof.host.buffer_log import DEVICE_ALIGNMENT
from raceproof.host.cases import LaunchCase, Splitter
from raceproof.host.encoded_maps import MAP_BYTES
from raceproof.host.equations import OpenArgument, relate
from raceproof.host.extents import BufferExtent, ExtentFinder
from raceproof.host.guards import has_enumeration, has_unread_guard, is_tested_as_float, is_tested_unread, lost_leaves
from raceproof.host.integers import Translator
from raceproof.host.launches import names_in
from raceproof.host.origins import ANY_OFFSET
from raceproof.host.pruning import connected, is_unwieldy
from raceproof.host.sites import LaunchSite
from raceproof.host.tensor_counts import FittedSizes
from raceproof.host.tensors import is_roundabout
from raceproof.host.terms import HostTerm
from raceproof.ir.buffers import BufferContents, HostBuffer
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.ir.lengths import MAX_BYTES, element_bytes

STILL_ALIGNED = "a pointer that may have been moved by code that was not followed is still aligned"
NO_WIDE_WRAP = "the size of an allocation does not wrap around 64 bits"


class SiteLengths:
    """The lengths of one case of a launch site. `tensors` has the addresses that only tensor maps hold."""

    def __init__(
        self,
        site: LaunchSite,
        case: LaunchCase,
        subjects: list[OpenArgument],
        splitter: Splitter,
        tensors: Mapping[str, HostTerm],
    ) -> None:
        self._is_guessed = case.is_guessed(site)
        self._splitter, self._kernel = splitter, splitter.kernel
        arguments = list(zip(self._kernel.parameters, case.arguments, strict=True))
        pointers = {each.name: value for each, value in arguments if each.pointee and not value.is_constant}
        pointers |= tensors
        self._passes_null = any(each.pointee and value is terms.ZERO for each, value in arguments)
        floats = (value for each, value in arguments if each.register.type.kind == "float")
        self._floats = [each for each in floats if not each.is_constant]
        self._contents: dict[str, BufferContents] = {
            each.name: site.contents.get((each.position, each.offset), "any") for each, _ in arguments
        }
        finder, fit = ExtentFinder(site.buffers, case, list(pointers.values())), FittedSizes(case)
        extents = {name: finder.extent(pointer) for name, pointer in pointers.items()}
        self._subjects = [each._replace(term=fit.fitted(each.term)) for each in subjects]
        sizes = zip(DIMENSION_NAMES, map(fit.fitted, case.sizes), strict=True)
        self._sizes = {name: size for name, size in sizes if not size.is_constant}
        self._ties = [*fit.facts, *map(fit.fitted, finder.counter.facts)]
        facts = (part for fact in case.facts for part in build.conjuncts(fit.fitted(fact)))
        self._facts = [*facts, *self._ties]
        self._premises = [*fit.premises, *finder.counter.premises]
        self._may_be_moved = any(_may_be_moved(terms.split_pointer(each)[0]) for each in pointers.values())
        self._linked = self._linked_leaves()

        def usable(term: HostTerm | None) -> HostTerm | None:
            """A size says nothing if it rests on a value that nothing ties to the kernel's arguments."""
            term = term and fit.fitted(term)
            return term if term and walks.leaves(term) <= self._linked else None

        self._shared = None if case.shared_bytes.is_constant else usable(case.shared_bytes)
        self._extents = {
            name: each._replace(end=usable(each.end), offset=usable(each.offset)) for name, each in extents.items()
        }

    def _linked_leaves(self) -> set[HostTerm]:
        values = [*(each.term for each in self._subjects), *self._sizes.values()]
        linked = {leaf for each in values for leaf in walks.leaves(each)}
        equations = [walks.leaves(fact) for fact in self._facts if fact.op in ("eq", "slt", "sle", "ult", "ule")]
        while more := {leaf for leaves in equations if leaves & linked for leaf in leaves} - linked:
            linked |= more
        return linked

    def added_to(self, launch: Launch, displaced: set[str]) -> Launch:
        """The pointers that are displaced have no allocation of their own in the kernel."""
        wanted = [term for each in self._extents.values() for term in each[:2] if isinstance(term, HostTerm)]
        wanted += [self._shared] if self._shared else []
        taken = launch.host_variables
        relations, translator = relate(self._subjects, self._sizes, self._facts, self._kernel, wanted, taken)
        self._premises += [each for each in translator.premises if each not in launch.premises]
        kept = [each for each in relations if not is_unwieldy(each, translator.host_variables)]
        is_sure = len(kept) == len(relations) and not self._has_lost_value(launch.tensor_maps, translator)
        buffers, stated = {}, list[Expression]()
        for name, extent in self._extents.items():
            buffer = self._buffer(name, extent, translator, stated)
            ends = [term for term in extent[:2] if isinstance(term, HostTerm)]
            is_read = is_sure and self._is_read(ends, translator)
            if buffer.remaining is not None and not (is_read and extent.is_exact):
                stated += [] if name in displaced else _at_least(self._kernel, name, buffer.remaining)
                buffer = buffer._replace(remaining=None, may_be_shortest=is_read and extent.is_attained)
            elif buffer.remaining is None and name in launch.tensor_maps and name not in displaced:
                stated += _at_least(self._kernel, name, Number(MAP_BYTES))
            if buffer not in (HostBuffer(), HostBuffer(offset=Number(0))):
                buffers[name] = buffer
        shared = translator.value(self._shared, True).expression if self._shared else None
        is_shared_read = not self._shared or (is_sure and self._is_read([self._shared], translator))
        spelled = [*stated, shared, *(part for each in buffers.values() for part in (each.remaining, each.offset))]
        used = {name for each in spelled if isinstance(each, tuple) for name in names_in(each)}
        if not used and not (self._ties and any(each.remaining for each in buffers.values())):
            kept = []
        elif not self._ties and used.isdisjoint(translator.host_variables):
            # The launch has these already, with host variables of its own.
            kept = [each for each in kept if names_in(each).isdisjoint(translator.host_variables)]
        kept = [
            each for each in connected([*kept, *stated], translator.host_variables) if each not in launch.assumptions
        ]
        used.update(name for each in kept for name in names_in(each))
        return replace(
            launch,
            buffers=buffers,
            shared_size=shared,
            is_guessed=self._is_guessed or not is_shared_read or (self._passes_null and not is_sure),
            size_variables={name: ends for name, ends in translator.host_variables.items() if name in used},
            size_assumptions=tuple(dict.fromkeys(kept)),
            size_premises=(*dict.fromkeys(self._premises if used else ()), *[STILL_ALIGNED] * self._may_be_moved),
        )

    def _buffer(self, name: str, extent: BufferExtent, translator: Translator, stated: list[Expression]) -> HostBuffer:
        offset = None if extent.offset is None else translator.value(extent.offset, True).expression
        remaining = None
        if extent.end is not None and offset is not None:
            end = translator.congruent(extent.end, True)
            if end.high >= 0 and end.low <= MAX_BYTES:
                size = _product(*_factors(end.expression))
                remaining = _difference(size, offset)
                stated += [Operation(">=", (size, Number(0)))] * (end.low < 0)
                is_counted = any(each.op == "of" for each in walks.leaves(extent.end))
                self._premises += [NO_WIDE_WRAP] * (end.high >= 1 << 64 and not is_counted)
        alignment = min(extent.alignment, DEVICE_ALIGNMENT)
        return HostBuffer(remaining, offset, extent.location, self._contents.get(name, "any"), alignment)

    def _is_read(self, sizes: list[HostTerm], translator: Translator) -> bool:
        return not lost_leaves(sizes) and translator.spells(sizes) and not is_tested_unread(sizes, self._facts)

    def _has_lost_value(self, maps: Collection[str], translator: Translator) -> bool:
        """A stride counts too, since nothing ties it to its tensor's sizes."""
        used = (each for each in self._subjects if self._splitter.is_used(each.name))
        numbers = (each.term for each in used if not each.name.startswith(tuple(f"{name}." for name in maps)))
        values = [*numbers, *self._sizes.values()]
        strides = (leaf for each in values for leaf in walks.leaves(each) if leaf.op == "of" and leaf.value == "stride")
        leaves = (leaf for each in (*values, *self._facts) for leaf in walks.leaves(each))
        compared = {each.name for each in self._kernel.parameters if self._splitter.steering.is_compared(each)}
        modes = {each.term for each in self._subjects if each.name in compared}
        is_lost = (
            bool(lost_leaves(values))
            or any(strides)
            or has_enumeration(each for each in values if each not in modes)
            or any(map(is_roundabout, leaves))
            or not translator.spells(values)
        )
        return is_lost or has_unread_guard(values, self._facts) or self._has_tested_float()

    def _has_tested_float(self) -> bool:
        """No relation speaks of a float, so a guard on one is left out, and so is the test that chooses one."""
        return any(each.op == "ite" for each in self._floats) or is_tested_as_float(self._floats, self._facts)


def with_lower_bounds(launch: Launch, kernel: Kernel, displaced: Collection[str]) -> Launch:
    """For a launch that allows more than the host does: its lengths can prove safety, and never refute it."""
    sized = {name: each.remaining for name, each in launch.buffers.items() if each.remaining and name not in displaced}
    stated = (each for name, size in sized.items() for each in _at_least(kernel, name, size))
    buffers = {name: each._replace(remaining=None, may_be_shortest=False) for name, each in launch.buffers.items()}
    return replace(launch, buffers=buffers, shared_size=None, size_assumptions=(*launch.size_assumptions, *stated))


def _at_least(kernel: Kernel, name: str, size: Expression) -> list[Expression]:
    pointer = kernel.parameter(name)
    if pointer is None or pointer.pointee is None:
        return []
    unit, (number, factors) = element_bytes(pointer.pointee), _factors(size)
    count = _product(number // unit, factors) if number % unit == 0 else Operation("/", (size, Number(unit)))
    return [Operation(">=", (length_of(name), count))]


def _may_be_moved(base: HostTerm) -> bool:
    """Also by a caller that was not followed, or by another entry point that left it in a global."""
    if base.op == "ite":
        return any(_may_be_moved(terms.split_pointer(arm)[0]) for arm in base.args[1:])
    return any(at == ANY_OFFSET or (base.is_lost and origin.is_foreign) for origin, at in base.origins.items())


def _factors(expression: Expression) -> tuple[int, list[Expression]]:
    """A product's constant, and its other factors."""
    if isinstance(expression, Number):
        return expression.value, []
    if not isinstance(expression, Operation) or expression.op != "*":
        return 1, [expression]
    parts = list(map(_factors, expression.operands))
    return prod(number for number, _ in parts), [each for _, factors in parts for each in factors]


def _product(number: int, factors: list[Expression]) -> Expression:
    factors = [*factors, Number(number)] if number != 1 or not factors else factors
    return reduce(lambda left, right: Operation("*", (left, right)), factors)


def _difference(left: Expression, right: Expression) -> Expression:
    if isinstance(left, Number) and isinstance(right, Number):
        return Number(left.value - right.value)
    return left if right == Number(0) else Operation("-", (left, right))
