"""Looks inside the terms of host code: what they are made of, and what they become when a part is replaced."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from raceproof.host.build import ARITHMETIC, COMPARISONS, all_of, binary, choice, compare, moved, negation, resize
from raceproof.host.terms import HostTerm


def subterms(roots: Iterable[HostTerm], stop: Callable[[HostTerm], bool] = lambda _: False) -> list[HostTerm]:
    """Each once, in a fixed order. It does not look inside those at which it is to stop."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for term in found:
        for arg in () if stop(term) else term.args:
            if arg not in seen:
                seen.add(arg)
                found.append(arg)
    return found


def ancestry(roots: Iterable[HostTerm]) -> list[HostTerm]:
    """The unknowns in these terms and all that those were made from, oldest first."""
    seen, pending = set(), list(roots)
    while pending:
        if (term := pending.pop()) not in seen:
            seen.add(term)
            pending += term.value.sources() if term.op == "symbol" else term.args
    return sorted((each for each in seen if each.op == "symbol"), key=lambda each: each.value.serial)


def is_leaf(term: HostTerm) -> bool:
    """Whether it is an unknown to integer arithmetic."""
    is_spelled = term.op.removesuffix(".nsw") in ARITHMETIC or term.op in COMPARISONS
    return not (is_spelled or term.op in ("const", "not", "all", "ite", "zext", "sext", "trunc"))


@lru_cache(maxsize=4096)
def leaves(term: HostTerm) -> frozenset[HostTerm]:
    return frozenset(filter(is_leaf, subterms([term], is_leaf)))


def independent(facts: Iterable[HostTerm]) -> list[tuple[HostTerm, ...]]:
    """Sorts facts into groups that share no unknown."""
    groups: dict[HostTerm, list[HostTerm]] = {}  # by each of its unknowns
    found = []
    for fact in facts:
        met = list({id(groups[leaf]): groups[leaf] for leaf in leaves(fact) if leaf in groups}.values())
        group = max(met, key=len, default=[])
        found += [] if group else [group]
        for other in (each for each in met if each is not group):
            groups.update((leaf, group) for each in other for leaf in leaves(each))
            group += other
            other.clear()
        group.append(fact)
        groups.update(dict.fromkeys(leaves(fact), group))
    return [tuple(group) for group in found if group]


def substitute(term: HostTerm, replacements: dict[HostTerm, HostTerm]) -> HostTerm:
    """The mapping also serves as the memo."""
    if term not in replacements:
        args = tuple(substitute(arg, replacements) for arg in term.args)
        replacements[term] = term if args == term.args else _rebuild(term, args)
    return replacements[term]


def _rebuild(term: HostTerm, args: tuple[HostTerm, ...]) -> HostTerm:
    match term.op:
        case "ite":
            return choice(*args)
        case "not":
            return negation(*args)
        case "all":
            return all_of(args)
        case "offset":
            return moved(*args)
        case "zext" | "sext" | "trunc":
            return resize(term.op, args[0], term.bits)
        case op if op in COMPARISONS:
            return compare(op, *args)
        case op if op.removesuffix(".nsw") in ARITHMETIC:
            return binary(op, *args)
    return HostTerm(term.op, term.bits, args, term.value)
