"""Turns a settled record into a `Launch`: the wrapper's variables become the kernel's arguments where they can.

rows, cols = x.shape                           gridDim.x is open, stride == cols,
kernel[(rows,)](x, x.stride(0), cols)          and x has gridDim.x * cols elements
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from raceproof.core.expression import ArrayFact, Expression, Name, Number, Operation, conjuncts, length_of, variables_in
from raceproof.frontend.python.reading import element_of
from raceproof.host.launches import with_values
from raceproof.host.sharing import Displacement
from raceproof.ir.buffers import HostBuffer
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.project.python.formulas import Interval, in_c, interval, operation, substituted
from raceproof.project.python.knowledge import INT32, PathKnowledge
from raceproof.project.python.records import LaunchRecord, PassedArgument, ScalarArgument, TensorArgument

ONLY_THESE = "the launches read from the source are the only ones"


class WrapperLaunch(NamedTuple):
    launch: Launch
    displacements: tuple[Displacement, ...] = ()


class _Equations:
    """The facts of a path, with as few variables as it takes."""

    def __init__(self, knowledge: PathKnowledge, outputs: Mapping[str, Expression], reserved: set[str]) -> None:
        self.bounds: dict[str, Interval] = dict(knowledge.bounds)
        self.facts = [part for fact in knowledge.spelled_out() for part in conjuncts(fact)]
        self.outputs = dict(outputs)
        self._values: dict[str, Expression] = {}
        for name in [name for name in self.bounds if name in reserved]:
            self._rename(name, f"{name}_")
        self._eliminate()
        for name in outputs:
            if isinstance(value := self.outputs[name], Name) and value.name not in outputs:
                self._rename(value.name, name)

    def __call__(self, expression: Expression) -> Expression:
        for name, value in self._values.items():
            expression = substituted(expression, {name: value})
        return in_c(expression, self.bounds)

    def _rename(self, old: str, new: str) -> None:
        self.bounds[new] = self.bounds[old]
        self._replace(old, Name(new))

    def _replace(self, name: str, value: Expression) -> None:
        low, high = self.bounds.pop(name)
        self._values[name] = value
        self.outputs = {key: substituted(each, {name: value}) for key, each in self.outputs.items()}
        known = PathKnowledge(self.bounds)
        for fact in (*self.facts, operation(">=", value, Number(low)), operation("<=", value, Number(high))):
            if not known.add(fact := substituted(fact, {name: value})):
                known.facts.append(fact)
        self.facts = known.facts

    def _eliminate(self) -> None:
        while found := next(self._definitions(), None):
            self._replace(*found)

    def _definitions(self) -> Iterator[tuple[str, Expression]]:
        yield from ((name, Number(low)) for name, (low, high) in self.bounds.items() if low == high)
        for fact in self.facts:
            if isinstance(fact, Operation) and fact.op == "==":
                for one, other in (fact.operands[::-1], fact.operands):
                    if isinstance(one, Name) and one.name not in variables_in(other):
                        yield one.name, other


def launch_of(record: LaunchRecord, scalars: Mapping[str, Expression | float], unaligned: set[str]) -> WrapperLaunch:
    """`scalars` are the compiled kernel's. The `unaligned` tensors may start at any element."""
    tensors = {name: each for name, each in record.arguments.items() if isinstance(each, TensorArgument)}
    aliases, displacements, distances = _sharing(tensors)
    sizes = {name: size for name, size in record.sizes.items() if name != "shared"}
    outputs = {**{name: each for name, each in scalars.items() if isinstance(each, tuple)}, **distances, **sizes}
    known = _Equations(record.knowledge, outputs, {*record.arguments, *outputs})
    values = {name: each for name, each in scalars.items() if isinstance(each, float)}
    facts = [in_c(each, known.bounds) for each in known.facts]
    uses = Counter(name for each in (*facts, *known.outputs.values()) for name in variables_in(each))
    loose = {name for name in record.knowledge.extents if uses[name] == 1} if record.language == "Triton" else set()
    loose -= {name for size in sizes for name in variables_in(known.outputs[size])} | _allocated_with(record)
    for name, output in known.outputs.items():
        if isinstance(value := in_c(output, known.bounds), Number):
            values[name] = value.value
        elif name not in sizes and value != Name(name) and variables_in(value) & loose and _is_product(value):
            # Such as the stride of an input whose width nothing checks. Left open, it can be part of a condition.
            facts += _limits(name, (max(interval(value, known.bounds)[0], INT32[0]), INT32[1]), False)
        elif value != Name(name):
            facts.append(operation("==", Name(name), value))
        else:
            facts += _limits(name, known.bounds[name], name not in sizes and _is_wide(record.arguments.get(name)))
    facts = [each for each in dict.fromkeys(facts) if each != Number(1)]
    related = PathKnowledge(known.bounds, facts).about(outputs)
    passed = {*outputs, *variables_in(*related.facts)}
    firsts = {each.storage: name for name, each in reversed(tensors.items())}.values()
    assumptions = list(related.facts)
    for name, tensor in tensors.items():
        if tensor.contents == "permutation" and not variables_in(known(tensor.length)) <= passed:
            tensors[name] = tensor._replace(contents="distinct")
        assumptions += _contents(name, tensors[name], known(tensor.length)) if name in firsts else []
    buffers, lengths = {}, []
    for name, tensor in tensors.items():
        size, offset, length = Number(element_of(tensor.dtype).size), known(tensor.offset), known(tensor.length)
        rest = operation("-", length, offset)
        is_tied = not (variables_in(tensor.length) & record.knowledge.extents) or variables_in(length) <= passed
        is_tied &= not variables_in(tensor.length) & record.knowledge.guessed.keys()
        is_exact = tensor.is_length_exact and is_tied and ("gridDim.x" in sizes or record.language == "Numba")
        lengths += (
            []
            if is_exact or any(name == each.pointer for each in displacements)
            else [operation(">=", length_of(name), rest)]
        )
        if record.language == "Triton" and interval(length, known.bounds)[0] < 2**31:
            lengths.append(in_c(operation("<", length, Number(2**31)), known.bounds))  # as 32-bit offsets need
        contents = {"unwritten": "unwritten", (0, 1): "zero"}.get(tensor.contents, "any")
        alignment = size.value if name in unaligned else 16
        in_bytes = (operation("*", rest, size) if is_exact else None, operation("*", offset, size))
        buffers[name] = HostBuffer(*in_bytes, tensor.allocated_at, contents, alignment)  # type: ignore[arg-type]
    shared = known(record.sizes["shared"]) if "shared" in record.sizes else None
    measures = [*lengths, *(part for each in buffers.values() for part in each[:2] if part), *filter(None, [shared])]
    measured = PathKnowledge(known.bounds, [each for each in facts if each not in related.facts]).about(
        variables_in(*measures)
    )
    guessed = [
        place
        for name, place in record.knowledge.guessed.items()
        if name in record.knowledge.bounds and variables_in(known(Name(name))) & passed
    ]
    launch = replace(
        with_values(Launch(), values),
        assumptions=tuple(assumptions),
        host_variables={name: ends for name, ends in related.bounds.items() if name not in outputs},
        aliases=aliases,
        not_defaulted=frozenset(name for name in DIMENSION_NAMES if name in sizes and name not in values),
        origin=str(record.site) if record.site else None,
        premises=(*record.premises, *[ONLY_THESE] * bool(record.site and not record.is_captured)),
        doubt=record.doubt
        or next((f"its arguments rest on a step at {each} that only running it would tell" for each in guessed), None),
        computed=tuple(name for name, each in tensors.items() if each.contents in ("computed", "distinct")),
        buffers=buffers,
        shared_bytes=shared.value if isinstance(shared, Number) else None,
        shared_size=None if isinstance(shared, Number) else shared,
        size_variables={name: ends for name, ends in measured.bounds.items() if name not in passed},
        size_assumptions=tuple(dict.fromkeys(each for each in (*measured.facts, *lengths) if each != Number(1))),
    )
    return WrapperLaunch(launch, displacements)


def _is_product(value: Expression) -> bool:
    return not isinstance(value, Operation) or (value.op == "*" and all(map(_is_product, value.operands)))


def _allocated_with(record: LaunchRecord) -> set[str]:
    tensors = (each for each in record.arguments.values() if isinstance(each, TensorArgument) and each.allocated_at)
    return variables_in(*(each.length for each in tensors))


def _is_wide(argument: PassedArgument | None) -> bool:
    """Whether its type alone does not keep it within 32 bits."""
    return not isinstance(argument, ScalarArgument) or argument.dtype not in ("int32", "bool")


def _limits(name: str, ends: Interval, is_wide: bool) -> list[Expression]:
    low, high = ends
    is_size = name in DIMENSION_NAMES
    lower = [operation(">=", Name(name), Number(low))] * (low > (1 if is_size else -(2**31)) or is_wide)
    return lower + [operation("<=", Name(name), Number(high))] * (high != 2**31 - 1 or is_wide)


def _sharing(
    tensors: Mapping[str, TensorArgument],
) -> tuple[tuple[tuple[str, ...], ...], tuple[Displacement, ...], dict[str, Expression]]:
    """Tensors of one storage are one pointer, or lie at a distance from the first of them."""
    by_storage: dict[str, list[str]] = defaultdict(list)
    for name, tensor in tensors.items():
        by_storage[tensor.storage].append(name)
    aliases, displacements, distances = [], [], dict[str, Expression]()
    for anchor, *others in by_storage.values():
        gaps = {name: operation("-", tensors[name].offset, tensors[anchor].offset) for name in others}
        aliases += [(anchor, *same)] if (same := [name for name in others if gaps[name] == Number(0)]) else []
        for name in (name for name in others if name not in same):
            size, (low, high) = element_of(tensors[name].dtype).size, interval(gaps[name], {})
            displacements.append(
                Displacement(name, anchor, low * size) if low == high else Displacement(name, anchor, 0, size)
            )
            distances |= {} if low == high else {displacements[-1].argument: gaps[name]}
    return tuple(aliases), tuple(displacements), distances


def _contents(name: str, tensor: TensorArgument, length: Expression) -> list[Expression]:
    """What the wrapper has put into a tensor of integers."""
    if "int" not in tensor.dtype:
        return []
    if isinstance(tensor.contents, tuple):
        return [ArrayFact("range", name, tuple(map(Number, tensor.contents)))]
    if tensor.contents == "permutation":
        return [ArrayFact("distinct", name), ArrayFact("range", name, (Number(0), length))]
    return [ArrayFact("distinct", name)] * (tensor.contents == "distinct")
