"""Splits a launch site into cases, where it chooses among constant sizes or among pointers.

    k<<<1, big ? 256 : 64>>>(in, in_place ? in : out);      // four cases, of which two pass one buffer twice

The cases together cover the site. One that the facts rule out is dropped.
"""

from collections.abc import Iterator
from functools import cached_property, reduce
from itertools import combinations
from typing import NamedTuple

from raceproof.host import build, layouts, terms, walks
from raceproof.host.aliasing import may_share_buffer, same_slot, sharing_condition
from raceproof.host.buffer_log import DEVICE_BUFFER, PassedTensor
from raceproof.host.guards import is_tested_unread, operands_of
from raceproof.host.sharing import variable_named
from raceproof.host.sites import LaunchSite
from raceproof.host.steering import Steering
from raceproof.host.terms import HostTerm
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.values import Value

MAX_SIZE_SPLITS = 3
MAX_POINTER_SPLITS = 64
MAX_NULL_CHOICES = 4
MAX_EQUAL_POINTERS = 3


class LaunchCase(NamedTuple):
    sizes: list[HostTerm]
    shared_bytes: HostTerm
    arguments: list[HostTerm]  # one for each of the kernel's parameters
    facts: list[HostTerm]
    cluster: list[HostTerm]
    steps: tuple[dict[HostTerm, HostTerm], ...] = ()  # the replacements that made it of its site
    picks: tuple[HostTerm, ...] = ()  # the outcomes of the tests that chose its constants
    tensors: tuple[PassedTensor, ...] = ()

    def resolve(self, term: HostTerm) -> HostTerm:
        """A term of the site, as it is in this case."""
        return reduce(walks.substitute, self.steps, term)

    def where(self, replacements: dict[HostTerm, HostTerm]) -> "LaunchCase":
        sizes, (shared,), arguments, facts, cluster = (
            [walks.substitute(term, replacements) for term in group]
            for group in (self.sizes, [self.shared_bytes], self.arguments, self.facts, self.cluster)
        )
        facts = [part for fact in facts for part in build.conjuncts(fact)]
        steps = (*self.steps, replacements)
        return LaunchCase(sizes, shared, arguments, facts, cluster, steps, self.picks, self.tensors)

    def given(self, fact: HostTerm) -> "LaunchCase":
        holds = dict.fromkeys((fact, *build.conjuncts(fact)), terms.TRUE)
        case = self.where(holds | {build.negation(each): terms.FALSE for each in holds})
        pairs = zip((*self.sizes, *self.arguments), (*case.sizes, *case.arguments), strict=True)
        picks = (*self.picks, *[fact] * any(_is_constant_choice(old) and old is not new for old, new in pairs))
        return case._replace(facts=[*case.facts, *build.conjuncts(fact)], picks=picks)

    def is_guessed(self, site: LaunchSite) -> bool:
        """Whether code that was not followed picks it, or may rule it out, as in `p = on("x") ? buffer : nullptr`."""
        return any(each.is_lost for each in self.picks) or is_tested_unread(self.picks, site.facts)

    def not_null(self, pointer: HostTerm) -> list[HostTerm]:
        """Conditions under each of which a pointer is not null."""
        shapes = (self.resolve(each.shape) for each in self.tensors if self.resolve(each.pointer) is pointer)
        counts = (self.resolve(HostTerm("of", 64, (shape,), "numel")) for shape in shapes if shape.op == "symbol")
        return [_not_null(pointer), *(build.compare("ne", count, terms.ZERO) for count in dict.fromkeys(counts))]


def _not_null(pointer: HostTerm) -> HostTerm:
    """Allocations succeed, but CUDA gives null for no bytes."""
    base = terms.split_pointer(pointer)[0]
    if base.op == "ite" and (arms := build.alternatives(pointer, MAX_NULL_CHOICES)):
        return build.any_of(build.all_of([case, _not_null(arm)]) for case, arm in arms)
    if base.op != "object" or base.value.size is None or base.value.name != DEVICE_BUFFER:
        return build.compare("ne", base, terms.ZERO)

    def is_product(term: HostTerm) -> bool:
        return term.op in ("mul.nsw", "sext", "zext") or (term.op == "mul" and term.bits == 64)

    factors = (each for each in walks.subterms([base.value.size], lambda x: not is_product(x)) if not is_product(each))
    return build.all_of(build.compare("ne", each, terms.constant(each.bits, 0)) for each in factors)


class SplitCase(NamedTuple):
    values: LaunchCase
    choices: tuple[HostTerm, ...]  # by which it picks its pointers
    unsure: list[tuple[HostTerm, HostTerm]]  # pairs of different bases that may share a buffer, where that could matter


def resolved(facts: list[HostTerm]) -> list[HostTerm]:
    """The facts, with each disjunction simplified by the plain ones."""
    plain = [fact for fact in facts if fact.op != "not" or fact.args[0].op != "all"]
    outcomes = dict.fromkeys(plain, terms.TRUE) | {build.negation(fact): terms.FALSE for fact in plain}
    kept = set(plain)
    return [
        part for fact in facts for part in build.conjuncts(fact if fact in kept else walks.substitute(fact, outcomes))
    ]


class Splitter:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._points_to: PointsTo | None = None
        self._splits = 0
        self.steering = Steering(kernel)

    def is_written(self, name: str) -> bool:
        """Whether the kernel may write the buffer of a pointer argument, or a variable."""
        self._points_to = self._points_to or PointsTo(self.kernel)
        return not all(self._points_to.is_read_only(each) for each in self.kernel.allocations if each.name == name)

    def is_used(self, name: str) -> bool:
        """Whether the kernel reads an argument. It does read a distance between two of its pointers."""
        parameter = self.kernel.parameter(name)
        return parameter is None or parameter.register in self._operands

    @cached_property
    def _operands(self) -> set[Value]:
        return {each for instruction in self.kernel.instructions() for each in instruction.operands()}

    def may_share(self, site: LaunchSite) -> bool:
        """Whether a pointer that the kernel writes through may be in the buffer of another."""
        pointers = self.pointers(self._whole(site))
        is_repeated = any(names[1:] and any(map(self.is_written, names)) for names in pointers.values())
        return is_repeated or bool(self._unsure(pointers, []))

    def _whole(self, site: LaunchSite) -> LaunchCase:
        arguments = [_argument(site, parameter) for parameter in self.kernel.parameters]
        whole = LaunchCase(list(site.sizes), site.shared_bytes, arguments, list(site.facts), list(site.cluster))
        return whole._replace(tensors=site.buffers.tensors)

    def cases(self, site: LaunchSite) -> Iterator[SplitCase]:
        self._splits = 0
        return self._split(self._whole(site), (), 0)

    def _split(self, values: LaunchCase, choices: tuple[HostTerm, ...], size_splits: int) -> Iterator[SplitCase]:
        values = _with_equations_used(values)
        if terms.FALSE in values.facts:
            return
        pointers = self.pointers(values)
        unsure = self._unsure(pointers, values.facts)
        if self._splits < MAX_POINTER_SPLITS and (found := _pointer_test(unsure)):
            self._splits += 1
            test, same = found
            for fact in (test, build.negation(test)):
                if _may_hold(fact, values.facts):
                    case = values.given(fact) if fact is not test else values.where(same).given(fact)
                    yield from self._split(case, (*choices, fact), size_splits)
            return
        sizes = (*values.sizes, *values.cluster)
        options = [size for size in sizes if size.op == "ite" and all(map(_is_constant_choice, size.args[1:]))]
        options += [base for base in pointers if base.op == "ite" and _is_constant_choice(base)]
        if not options or size_splits >= MAX_SIZE_SPLITS:
            yield SplitCase(values, choices, unsure)
            return
        for fact in (options[0].args[0], build.negation(options[0].args[0])):
            yield from self._split(values.given(fact), choices, size_splits + 1)

    def pointers(self, values: LaunchCase) -> dict[HostTerm, list[str]]:
        """The names of the arguments with each base. A variable that the kernel names counts as one more argument."""
        found: dict[HostTerm, list[str]] = {}
        for parameter, value in zip(self.kernel.parameters, values.arguments, strict=True):
            if parameter.pointee and not (base := terms.split_pointer(value)[0]).is_constant:
                for origin in base.origins:
                    if name := variable_named(origin, self.kernel):
                        found.setdefault(terms.global_object(str(origin.name), is_on_device=True), []).append(name)
                found.setdefault(base, []).append(parameter.name)
        return found

    def _unsure(self, pointers: dict[HostTerm, list[str]], facts: list[HostTerm]) -> list[tuple[HostTerm, HostTerm]]:
        return [
            (first, second)
            for first, second in combinations(pointers, 2)
            if may_share_buffer(first, second) and any(map(self.is_written, pointers[first] + pointers[second]))
            if _may_hold(sharing_condition(first, second), facts)
        ]


def _argument(site: LaunchSite, parameter: Parameter) -> HostTerm:
    kind = parameter.register.type
    cells = site.arguments[parameter.position] if parameter.position < len(site.arguments) else {}
    value = layouts.scalar(layouts.bytes_of(cells, parameter.offset, kind.size))
    if not parameter.pointee:
        return build.resize("trunc", value, kind.bits)
    is_read = value.origins or value.is_constant or value.is_pointer
    return build.as_pointer(value) if is_read else terms.forgotten(site.unread)


def _may_hold(fact: HostTerm, path: list[HostTerm]) -> bool:
    if fact.is_constant:
        return fact is terms.TRUE
    from raceproof.host.feasibility import feasibility

    return feasibility([fact], path) != "impossible"


def _pointer_test(unsure: list[tuple[HostTerm, HostTerm]]) -> tuple[HostTerm, dict[HostTerm, HostTerm]] | None:
    """A condition that tells more of which buffers these are, with the pointers that it makes equal."""
    for first, second in unsure:
        if choice := next((base for base in (first, second) if base.op == "ite"), None):
            return choice.args[0], {}
        if test := same_slot(first, second):
            return test, {second: first}
    return None


def _with_equations_used(values: LaunchCase) -> LaunchCase:
    values = values._replace(facts=resolved(values.facts))
    for _ in range(MAX_EQUAL_POINTERS):
        if same := next(filter(None, map(_equal_inputs, values.facts)), None):
            values = values.where(same)
        else:
            break
    for _ in range(2):
        fixed = {fact.args[0]: fact.args[1] for fact in values.facts if fact.op == "eq" and fact.args[1].is_constant}
        values = values.where(dict(fixed)) if fixed else values
        # What is fixed may itself be made of other values, as in `n % 4 == 0`.
        made = (pair for pair in fixed.items() if operands_of(pair[0]) and (pair[0].op != "of" or pair[0].is_lost))
        kept = [build.compare("eq", *pair) for pair in made]
        values = values._replace(facts=resolved([*values.facts, *kept]))
    return values


def _equal_inputs(fact: HostTerm) -> dict[HostTerm, HostTerm]:
    """Under `if (in == out)`, two pointers that would count as separate are one."""
    bases = [terms.split_pointer(each)[0] for each in fact.args] if fact.op == "eq" else []
    if not bases or not all(each.op == "symbol" and each.is_pointer for each in bases) or may_share_buffer(*bases):
        return {}
    return next(({one: other} for one, other in (fact.args[::-1], fact.args) if one.op == "symbol"), {})


def _is_constant_choice(term: HostTerm) -> bool:
    return term.is_constant or (term.op == "ite" and any(map(_is_constant_choice, term.args[1:])))
