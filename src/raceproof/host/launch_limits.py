"""Checks a launch in host code against CUDA's limits on threads, blocks and shared memory.

    k<<<1, dim3(16, 16, 8)>>>();       // always refused: 2,048 threads
    k<<<1, n>>>(n);                    // accepted if n <= 1024

A size is tried as the host computes it, under the guards on the way to the launch. A launch with a size that is not
positive starts nothing, and is no fault.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from math import prod
from typing import NamedTuple

from raceproof.core.expression import Expression, Name, Number, Operation, evaluate, show, walk
from raceproof.core.source import Location
from raceproof.host import build, terms, walks
from raceproof.host.attributes import NOT_RAISED
from raceproof.host.cases import LaunchCase
from raceproof.host.equations import integer_subjects, relate
from raceproof.host.guards import has_unread_guard
from raceproof.host.integers import Bounded, limits
from raceproof.host.launches import fixed_values, names_in
from raceproof.host.sites import LaunchSite
from raceproof.host.tensor_counts import FittedSizes
from raceproof.host.terms import HostTerm
from raceproof.ir.footprints import TENSOR_MEMORY
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.ir.refusals import Refusal

MAX_SHOWN_NODES = 9  # of a size, for a condition to spell it out
RAISED_ELSEWHERE = "code that was not followed has raised the limit on dynamic shared memory"
SHARED = "the dynamic shared size"

_RAISED_UNSEEN = terms.constant(32, -2)


class _Limit(NamedTuple):
    names: tuple[str, ...]  # of the sizes whose product it limits
    allowed: Expression
    least: int  # that `allowed` can be
    wording: str  # takes the amount and what is allowed
    conditions: tuple[Expression, ...] = ()  # other bounds than `allowed` to offer, best first


class LimitCheck:
    """For one case of a launch site. `given` holds the options and settings."""

    def __init__(self, site: LaunchSite, case: LaunchCase, kernel: Kernel, given: Launch, most_shared: int) -> None:
        self._site, self._kernel, self._given, self._most_shared = site, kernel, given, most_shared
        self._location = site.location or Location(*kernel.location[:2])
        fit = FittedSizes(case)
        self._terms = dict(
            zip((*DIMENSION_NAMES, SHARED), map(fit.fitted, (*case.sizes, case.shared_bytes)), strict=True)
        )
        stated = zip(self._terms, (*given.block, *given.grid, given.shared_bytes), strict=True)
        self._terms |= {name: terms.constant(64, value) for name, value in stated if value is not None}
        raised = fit.fitted(_optimistic(case.resolve(site.shared_limit)))
        wanted = [*self._terms.values(), raised]
        leaves = {leaf for each in wanted for leaf in walks.leaves(each)}
        subjects = [each._replace(term=fit.fitted(each.term)) for each in integer_subjects(case, kernel)]
        subjects = [each for each in subjects if walks.leaves(each.term) & leaves]
        facts = [part for fact in (*case.facts, *fit.facts) for part in build.conjuncts(fit.fitted(fact))]
        self._facts, translator = relate(subjects, {}, facts if leaves else [], kernel, wanted)
        self._sizes = {name: translator.value(term, not term.is_constant) for name, term in self._terms.items()}
        self._raised, self._translator = translator.value(raised, True), translator
        self._arguments = {each.name: limits(each.term.bits, each.is_signed) for each in subjects}
        self._variables = translator.host_variables | self._arguments
        self._path, self._is_guessed = case.facts, case.is_guessed(site)
        self._is_raised_unseen = case.resolve(site.shared_limit).is_lost

    def added_to(self, launch: Launch) -> Launch:
        rests_on_it = self._is_raised_unseen and self._sizes[SHARED].high > self._kernel.target.usual_shared_bytes
        premises = (*launch.size_premises, *[RAISED_ELSEWHERE] * rests_on_it)
        return replace(launch, refusals=tuple(self._refusals()), size_premises=premises)

    def _refusals(self) -> Iterator[Refusal]:
        for limit in self._limits():
            sizes = [self._sizes[name] for name in limit.names]
            if prod(max(each.high, 0) for each in sizes) > limit.least and (refusal := self._refusal(limit, sizes)):
                yield refusal

    def _limits(self) -> Iterator[_Limit]:
        kernel, target = self._kernel, self._kernel.target
        most, source = (
            kernel.most_threads,
            f"the __launch_bounds__ of {kernel.name} allow" if kernel.max_threads else "CUDA allows",
        )
        yield _Limit(DIMENSION_NAMES[:3], Number(most), most, f"a block has {{:,}} threads, and {source} {{:,}}")
        for name, most in list(zip(DIMENSION_NAMES, target.max_sizes, strict=True))[2:]:
            yield _Limit((name,), Number(most), most, f"{name} is {{:,}}, and CUDA allows {{:,}}")
        yield self._shared_limit()

    def _shared_limit(self) -> _Limit:
        kernel, target = self._kernel, self._kernel.target
        declared = (each for each in kernel.allocations if each.space == "shared" and each.name != TENSOR_MEMORY)
        static = sum(each.size or 0 for each in declared)
        usual, most = Number(target.usual_shared_bytes - static), Number(self._most_shared - static)
        raised = self._raised.expression
        # An attribute that asks for more than the GPU has is refused, and leaves the usual limit.
        is_granted = Operation("&&", (Operation(">=", (raised, Number(0))), Operation("<=", (raised, most))))
        is_unseen = Operation("==", (raised, Number(_RAISED_UNSEEN.signed)))
        allowed: Expression = Operation("?:", (is_unseen, most, Operation("?:", (is_granted, raised, usual))))
        allowed = allowed if names_in(allowed) else Number(_value(allowed, {}))
        beside = f" beside {static:,} static bytes" * bool(static)
        wording = f"the launch asks for {{:,}} bytes of dynamic shared memory, and{beside} the kernel may have {{:,}}"
        if raised == Number(NOT_RAISED.signed):
            wording += "; raise that with cudaFuncAttributeMaxDynamicSharedMemorySize" * (most != usual)
        else:
            wording += f"; this architecture has {self._most_shared:,} for a block"
        least = allowed.value if isinstance(allowed, Number) else -1
        return _Limit((SHARED,), allowed, least, wording, () if least >= 0 else (most, usual, raised))

    def _refusal(self, limit: _Limit, sizes: list[Bounded]) -> Refusal | None:
        from raceproof.host.feasibility import example, feasibility

        factors = [each.expression for each in sizes if each.expression != Number(1)] or [Number(1)]
        amount = reduce(lambda left, right: Operation("*", (left, right)), factors)
        premises = self._premises()
        is_over = Operation(">", (amount, limit.allowed))
        status, values = example([*premises, is_over], self._variables)
        if status == "impossible" or (path := feasibility([], self._path, whole_path=True)) == "impossible":
            return None
        description = (
            limit.wording.format(_value(amount, values), _value(limit.allowed, values)) if status == "taken" else None
        )
        arguments = {name: value for name, value in values.items() if name in self._arguments}
        if description and example([*premises, Operation("!", (is_over,))], self._variables)[0] == "impossible":
            is_certain = path == "taken" and not self._may_be_guarded(limit)
            return Refusal(self._location, description, None, arguments, is_certain)
        bound = next(
            (
                each
                for each in limit.conditions
                if example([*premises, is_over, Operation("<=", (amount, each))], self._variables)[0] == "impossible"
            ),
            limit.allowed,
        )
        is_plain = names_in(amount) <= self._arguments.keys() and len(list(walk(amount))) <= MAX_SHOWN_NODES
        named = " * ".join(name for name in limit.names if self._sizes[name].expression != Number(1))
        is_real = path == "taken" and not any(self._terms[name].is_lost for name in limit.names)
        shown = show(bound, 8) if names_in(bound) <= self._arguments.keys() else "the kernel's limit"
        condition = f"{show(amount, 8) if is_plain else named} <= {shown}"
        is_real = is_real and not self._may_be_guarded(limit)
        return Refusal(self._location, description if is_real else None, condition, arguments)

    def _premises(self) -> list[Expression]:
        """What holds of a launch that starts any thread."""
        sizes = {name: self._sizes[name].expression for name in DIMENSION_NAMES}
        stated = [_with_sizes(each, sizes) for each in self._given.assumed()]
        stated += [
            Operation("==", (Name(name), Number(value)))
            for name, value in fixed_values(self._given).items()
            if isinstance(value, int)
        ]
        usable = (each for each in stated if names_in(each) <= self._variables.keys())
        return [*self._facts, *usable, *(Operation(">=", (each, Number(1))) for each in sizes.values())]

    def _may_need_another_gpu(self) -> bool:
        """`if (properties.major >= 9)` may keep a launch from the GPUs that have too little shared memory for it."""
        tests = (each for each in self._path if each.op in build.COMPARISONS)
        return self._sizes[SHARED].low > self._most_shared and any(each.is_lost for each in tests)

    def _may_be_guarded(self, limit: _Limit) -> bool:
        """Whether the way to the launch compares one of the sizes with a lost value, such as a GPU's own limit."""
        sizes = [self._terms[name] for name in limit.names]
        may_need_another_gpu = limit.names == (SHARED,) and self._may_need_another_gpu()
        if self._is_guessed or may_need_another_gpu or not self._translator.spells(sizes):
            return True
        numbers = {each.value for each in sizes if each.is_constant and each.value > 1}
        leaves = {leaf for each in sizes for leaf in walks.leaves(each)}
        tests = (each for each in walks.subterms(self._path, walks.is_leaf) if each.op in build.COMPARISONS)
        return has_unread_guard(sizes, self._path) or any(
            walks.leaves(test) & leaves or any(arg.is_constant and arg.value in numbers for arg in test.args)
            for test in tests
            if test.is_lost
        )


def _optimistic(raised: HostTerm) -> HostTerm:
    """Where it is lost whether the limit was raised, as behind a flag that says it was done before, it was."""
    if raised.op != "ite":
        return _RAISED_UNSEEN if raised.is_lost else raised
    test, *arms = raised.args
    first, second = map(_optimistic, arms)
    if test.is_lost and NOT_RAISED in (first, second):
        return second if first is NOT_RAISED else first
    return _RAISED_UNSEEN if test.is_lost and first is not second else build.choice(test, first, second)


def _value(expression: Expression, values: dict[str, int]) -> int:
    return evaluate(expression, values.__getitem__, lambda array, position: values[f"{array}[{position}]"])


def _with_sizes(expression: Expression, sizes: dict[str, Expression]) -> Expression:
    if isinstance(expression, Operation):
        return Operation(expression.op, tuple(_with_sizes(each, sizes) for each in expression.operands))
    return sizes.get(expression.name, expression) if isinstance(expression, Name) else expression
