"""`no_overlap(p, s1, s2)`: the elements of a strided array, such as a tensor or a view of one, do not overlap.

    dst[i * s1 + j * s2 + k] = x;

The assumption says that two accesses to `dst` share a byte only if they agree in what each stride multiplies, here `i`
and `j`. They then overlap if the rest of their offsets does. It stands in for all the relations between strides and
extents that a layout may have, in whatever order its dimensions lie.
"""

from typing import NamedTuple

from raceproof.core.expression import ArrayFact, Name, walk
from raceproof.ir.launch import Launch
from raceproof.smt.polynomials import is_uniform, without
from raceproof.smt.terms import ONE, ZERO, Term, factors, monomials
from raceproof.static.protocol.events import MemoryAccess, Protocol
from raceproof.static.protocol.symbols import Symbols

NO_OVERLAP = "no_overlap"


class Coordinates(NamedTuple):
    along: dict[Term, Term]  # for each stride as the kernel uses it, such as `s1` or `s1 / 4`, what it multiplies
    rest: Term


def assumed_strides(symbols: Symbols) -> dict[str, frozenset[Term]]:
    """By the array's name."""
    return {
        fact.array: frozenset(
            symbols.named[each.name] for each in fact.bounds if isinstance(each, Name) and each.name in symbols.named
        )
        for fact in no_overlap_facts(symbols.launch)
    }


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
    names = {each.name: protocol.symbols.named[each.name] for each in protocol.symbols.kernel.parameters}
    found = {name: term for name, term in names.items() if term in multipliers - steering}
    shaping = {term.symbol.name for term in steering | touch.offset.variables}
    # One that the launch computes from the kernel's other sizes is known already.
    found = {name: term for name, term in found.items() if _tied_to(name, protocol.symbols.launch) & shaping == {name}}
    strides = frozenset(found.values())
    layouts = [coordinates(each.offset, strides) for each in accesses]
    is_alike = all(each and layouts[0] and each.along.keys() == layouts[0].along.keys() for each in layouts)
    is_named = touch.allocation.is_argument and strides and is_alike
    return ArrayFact(NO_OVERLAP, touch.allocation.name, tuple(map(Name, found))) if is_named else None


def _tied_to(name: str, launch: Launch) -> set[str]:
    """All names that the launch's assumptions link it with, itself included."""
    relations = [each for each in launch.assumed() if each not in no_overlap_facts(launch)]
    groups = [{part.name for part in walk(each) if isinstance(part, Name)} for each in relations]
    tied = {name}
    while more := {other for group in groups if group & tied for other in group} - tied:
        tied |= more
    return tied
