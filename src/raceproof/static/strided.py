"""`no_overlap(p, s1, s2)`: the elements of a strided array, such as a tensor or a view of one, do not overlap.

    dst[i * s1 + j * s2 + k] = x;

The assumption says that two accesses to `dst` share a byte only if they agree in what each stride multiplies, here `i`
and `j`. They then overlap if the rest of their offsets does. It stands in for all the relations between strides and
extents that a layout may have, in whatever order its dimensions lie.
"""

from collections.abc import Iterator
from typing import NamedTuple

from raceproof.core.expression import ArrayFact, Expression, Item, Name, walk
from raceproof.ir.launch import Launch
from raceproof.smt.booleans import all_of, at_most, conjuncts
from raceproof.smt.polynomials import is_uniform, without
from raceproof.smt.solving.solver import Effort
from raceproof.smt.terms import ONE, ZERO, Term, constant, factors, monomials, subterms
from raceproof.static.premises import assertions, broken_by_every_launch, defaults
from raceproof.static.protocol.events import MemoryAccess, Protocol
from raceproof.static.protocol.symbols import Symbols, is_closed
from raceproof.static.questions import Questions

NO_OVERLAP = "no_overlap"
_FAR_LARGER = 1 << 20


class Coordinates(NamedTuple):
    along: dict[Term, Term]  # for each stride as the kernel uses it, such as `s1` or `s1 / 4`, what it multiplies
    rest: Term


def assumed_strides(symbols: Symbols) -> dict[str, frozenset[Term]]:
    """By the array's name."""
    return {fact.array: _strides_of(fact, symbols) for fact in no_overlap_facts(symbols.launch)}


def _strides_of(layout: ArrayFact, symbols: Symbols) -> frozenset[Term]:
    names = (each.name for each in layout.bounds if isinstance(each, Name))
    return frozenset(symbols.named[name] for name in names if name in symbols.named)


def no_overlap_facts(launch: Launch) -> list[ArrayFact]:
    return [each for each in launch.assumed() if isinstance(each, ArrayFact) and each.kind == NO_OVERLAP]


def coordinates(offset: Term, strides: frozenset[Term]) -> Coordinates | None:
    """None unless each of those strides that the offset has only multiplies something that holds none of them."""
    along: dict[Term, Term] = {}
    rest = offset
    for monomial, scale in monomials(offset):
        held = [factor for factor in factors(monomial) if not factor.variables.isdisjoint(strides)]
        if held[1:] or (held and (len(held[0].variables) > 1 or held[0].has_applications)):
            return None
        for stride in held:
            along[stride] = along.get(stride, ZERO) + (without(monomial, stride) or ONE) * scale
            rest -= monomial * scale
    return Coordinates(along, rest)


def likely_layout(protocol: Protocol, touch: MemoryAccess) -> ArrayFact | None:
    """The assumption for this access's array, if it has strides: arguments that spread it out, and do nothing else."""
    accesses = [each for each in protocol.accesses if each.allocation is touch.allocation]
    steering = {term for each in accesses for term in each.reached.variables}
    spread = [part for part, _ in monomials(touch.offset) if not is_uniform(part)]
    multipliers = {term for part in spread for each in factors(part) if is_uniform(each) for term in each.variables}
    # The `w` of `(i - i / w * w) * s` is an extent, although it multiplies too.
    multipliers -= {
        term for part in spread for each in factors(part) if not is_uniform(each) for term in each.variables
    }
    names = {each.name: protocol.symbols.named[each.name] for each in protocol.symbols.kernel.parameters}
    found = {name: term for name, term in names.items() if term in multipliers - steering}
    shaping = _names_in(*steering, *(each.offset for each in accesses))
    # One that the launch computes from the kernel's other sizes is known already.
    found = {name: term for name, term in found.items() if _tied_to(name, protocol) & shaping == {name}}
    strides = frozenset(found.values())
    layouts = [coordinates(each.offset, strides) for each in accesses]
    is_alike = all(each and layouts[0] and each.along.keys() == layouts[0].along.keys() for each in layouts)
    is_named = touch.allocation.is_argument and strides and is_alike
    return ArrayFact(NO_OVERLAP, touch.allocation.name, tuple(map(Name, found))) if is_named else None


def may_hold(layout: ArrayFact, questions: Questions) -> bool:
    """Whether the launch lets each stride be far larger than the others, so that some strides keep elements apart.

    With `a[t * min(n, 4) + j]` for `j < 8` none do, and `no_overlap(a, n)` would excuse a race that always happens.
    """
    protocol = questions.protocol
    named = _strides_of(layout, protocol.symbols)
    accesses = (each for each in protocol.accesses if each.allocation.name == layout.array)
    places = {touch: found for touch in accesses if (found := coordinates(touch.offset, named))}
    strides = list(dict.fromkeys(stride for place in places.values() for stride in place.along))
    rows = [constant(_FAR_LARGER), *(row for each in places.items() for row in _row_lengths(*each))]

    def may_be_largest(stride: Term) -> bool:
        others = (each for each in strides if each is not stride)
        apart = (all_of(at_most(1, each), at_most(each * _FAR_LARGER, stride)) for each in others)
        is_largest = all_of(*(at_most(row, stride) for row in rows), *apart)
        return not questions.solver.refutes(all_of(questions.launch, is_largest), Effort.PROOF)

    spanned = all_of(*(at_most(row, stride) for row in rows[1:] for stride in strides))
    is_ruled_out = broken_by_every_launch(questions, [*assertions(protocol), *defaults(protocol)], spanned)
    return not is_ruled_out and all(map(may_be_largest, strides))


def _row_lengths(touch: MemoryAccess, place: Coordinates) -> Iterator[Term]:
    """How far threads and rounds move the access without any stride."""
    lasts = {loop.counter: loop.last_round for loop in touch.loops}
    for part, scale in monomials(place.rest):
        steps = constant(part.high - part.low) if is_closed(part) else lasts.get(part)
        if steps and is_uniform(steps) and not steps.has_applications:
            yield steps * max(abs(scale) // max(touch.size.high, 1), 1)


def _names_in(*roots: Term) -> set[str]:
    """Of variables, of the sizes that bound them, and of arrays that are read, as `p[]`."""
    symbols = [term.symbol for term in subterms(*roots) if term.op in ("variable", "apply")]
    symbols += [size.symbol for each in symbols if each.ceiling for size in each.ceiling.variables]
    return {each.name for each in symbols}


def _names_stated(assumption: Expression) -> set[str]:
    parts = list(walk(assumption))
    arrays = {f"{part.array}[]" for part in parts if isinstance(part, Item | ArrayFact)}
    return arrays | {part.name for part in parts if isinstance(part, Name)}


def _tied_to(name: str, protocol: Protocol) -> set[str]:
    """All names that the launch's assumptions and the kernel's assertions link it with, itself included."""
    launch = protocol.symbols.launch
    relations = [each for each in launch.assumed() if each not in no_overlap_facts(launch)]
    groups = list(map(_names_stated, relations))
    asserted = (part for fact in protocol.facts if not fact.implicit for part in conjuncts(fact.condition))
    groups += map(_names_in, asserted)
    tied = {name}
    while more := {other for group in groups if group & tied for other in group} - tied:
        tied |= more
    return tied
