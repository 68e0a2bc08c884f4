"""How many elements a torch tensor has, in terms of the sizes that host code reads from it.

    TORCH_CHECK(x.dim() == 2);  k<<<...>>>(x.data_ptr<float>(), x.size(0), x.size(1));      // exactly rows * cols

Without the check the tensor may have more dimensions. `rows * cols` is then only a lower bound, and that only if none
of the others is empty, which the result lists as an assumption.
"""

from collections.abc import Iterable
from typing import NamedTuple

from raceproof.host import build, terms, walks
from raceproof.host.cases import LaunchCase
from raceproof.host.integers import bounds_in
from raceproof.host.tensors import is_made_of_sizes, product, sizes_of
from raceproof.host.terms import HostTerm

NOT_EMPTY = "no tensor is empty in a dimension whose size the host code does not read"
SIZES_FIT = "the sizes of tensors fit the integers that the host code converts them to"
MAX_RANK = 8

_INT_MAX = terms.constant(64, 2**31 - 1)


class ElementCount(NamedTuple):
    value: HostTerm
    is_exact: bool = True


class TensorCounter:
    def __init__(self, case: LaunchCase) -> None:
        self._case = case
        self._passed = set(_leaves([*case.arguments, *case.sizes, case.shared_bytes]))
        self._read = {*self._passed, *_leaves(case.facts)}
        self.facts: list[HostTerm] = []  # that tie a tensor's `numel` to its sizes
        self.premises: list[str] = []
        for whole in dict.fromkeys(_leaves([*case.arguments, *case.sizes, case.shared_bytes, *case.facts])):
            # `torch::empty({rows, cols}).numel()` reads both sizes.
            if whole.op == "of" and whole.value == "numel" and (sizes := sizes_of(whole.args[0])) is not None:
                made = case.resolve(product(sizes))
                self.facts.append(build.compare("eq", whole, made))
                self._read.update(walks.leaves(made))
        self._tie_measures()

    def _tie_measures(self) -> None:
        """A guard may spell a size in another way than the launch does: `x.size(-1)`, `y.size(1)` or `x.numel()`."""
        measures = [each for each in _leaves(self._case.facts) if each.op == "of" and each.value in ("size", "numel")]
        for measure in dict.fromkeys(each for each in measures if each not in self._passed):
            shape, *dimension = measure.args
            for other in self._equal_shapes(shape)[1:]:
                if (twin := HostTerm("of", 64, (other, *dimension), measure.value)) in self._passed:
                    self.facts.append(build.compare("eq", measure, twin))
            is_measured = any(leaf.op == "of" and leaf.args[:1] == (shape,) for leaf in self._passed)
            if is_measured and (measure.value == "numel" or self._rank(shape) is not None):
                self.count(shape)

    def _equal_shapes(self, shape: HostTerm) -> list[HostTerm]:
        """After `TORCH_CHECK(a.sizes() == b.sizes())`, what is read of either holds of both."""
        pairs = (fact.args for fact in self._case.facts if fact.op == "eq" and shape in fact.args)
        return list(dict.fromkeys([shape, *(each for pair in pairs for each in pair)]))

    def count(self, shape: HostTerm) -> ElementCount:
        if shape.op == "ite":
            arms = [self.count(arm) for arm in shape.args[1:]]
            chosen = build.choice(shape.args[0], *(each.value for each in arms))
            return ElementCount(chosen, all(each.is_exact for each in arms))
        if shape.op == "of" and shape.value == "viewed" and (shape.is_lost or sizes_of(shape) is None):
            return self.count(shape.args[1])
        if (sizes := sizes_of(shape)) is not None:
            return ElementCount(self._case.resolve(product(sizes)))
        equal = self._equal_shapes(shape)
        shape = next((each for each in equal if any(leaf.args[:1] == (each,) for leaf in self._passed)), shape)
        whole = self._of("numel", shape)
        if (rank := self._rank(shape)) is None:
            return self._at_least(shape, whole)
        sizes = [self._size_of_known_rank(shape, at, rank) for at in range(rank)]
        if not self._is_known(whole):
            return ElementCount(product(sizes))
        if all(map(self._is_known, sizes)):
            self.facts.append(build.compare("eq", whole, product(sizes)))
            return ElementCount(whole if whole in self._passed else product(sizes))
        return self._at_least(shape, whole)

    def _at_least(self, shape: HostTerm, whole: HostTerm) -> ElementCount:
        # `size(1)` and `size(-1)` may be one dimension, so only those that count from one end are multiplied.
        ends = [[self._of("size", shape, at) for at in end] for end in (range(MAX_RANK), range(-MAX_RANK, 0))]
        sizes = max((list(filter(self._is_known, end)) for end in ends), key=len)
        if self._is_known(whole) and sizes:
            # The sizes that are not read multiply the others. Without this, a fault could rest on half a row.
            part = product(sizes)
            rest = build.choice(build.compare("eq", part, terms.ZERO), whole, build.binary("srem", whole, part))
            self.facts.append(build.compare("eq", rest, terms.ZERO))
        if not sizes or (self._is_known(whole) and not sizes[1:]):
            return ElementCount(whole)
        self.premises.append(NOT_EMPTY)
        if not self._is_known(whole):
            return ElementCount(product(sizes), is_exact=False)
        self.facts.append(build.compare("sle", product(sizes), whole))
        return ElementCount(whole, is_exact=False)

    def _size_of_known_rank(self, shape: HostTerm, at: int, rank: int) -> HostTerm:
        size, from_end = self._of("size", shape, at), self._of("size", shape, at - rank)
        if self._is_known(size) and self._is_known(from_end):
            self.facts.append(build.compare("eq", size, from_end))
        return from_end if self._is_known(from_end) else size

    def _rank(self, shape: HostTerm) -> int | None:
        rank = self._of("dim", shape)
        return int(rank.value) if rank.is_constant and rank.value <= MAX_RANK else None

    def _of(self, name: str, shape: HostTerm, *numbers: int) -> HostTerm:
        """A `switch` on `int cols = x.size(1)` fixes the size itself, as `FittedSizes` takes it to fit."""
        whole = HostTerm("of", 64, (shape, *(terms.constant(64, each) for each in numbers)), name)
        narrow = self._case.resolve(build.resize("trunc", whole, 32))
        return build.resize("zext", narrow, 64) if narrow.is_constant else self._case.resolve(whole)

    def _is_known(self, term: HostTerm) -> bool:
        return term.is_constant or term in self._read


class FittedSizes:
    """Takes `int n = x.numel()` to lose nothing, so that a length can be said in terms of `n`."""

    def __init__(self, case: LaunchCase) -> None:
        parts = walks.subterms([*case.arguments, *case.sizes, case.shared_bytes, *case.facts], walks.is_leaf)
        narrowed = [each for each in parts if each.op == "trunc" and (each.bits, each.args[0].bits) == (32, 64)]
        sizes = [each for each in narrowed if is_made_of_sizes(each.args[0])]
        single = [each for each in sizes if each.args[0].op == "of"]
        self._replacements = {each.args[0]: build.resize("sext", each, 64) for each in single}
        self.facts = [build.compare("sge", each, terms.constant(32, 0)) for each in single]
        for whole in (self.fitted(each.args[0]) for each in sizes if each not in single):
            self.facts += [build.compare("sge", whole, terms.ZERO), build.compare("sle", whole, _INT_MAX)]
        bounds = bounds_in(case.facts)
        greatest = (bounds.get((each.args[0], True), (0, 1 << 63))[1] for each in sizes)
        self.premises = [SIZES_FIT] * any(each > _INT_MAX.value for each in greatest)

    def fitted(self, term: HostTerm) -> HostTerm:
        return walks.substitute(term, self._replacements)


def _leaves(values: Iterable[HostTerm]) -> list[HostTerm]:
    return [leaf for each in values for leaf in walks.leaves(each)]
