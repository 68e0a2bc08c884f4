"""Tells when a launch rests on something that the reader lost, so that a finding there would be a guess.

    if (log2f(n) > 5) return;       // the test is left out of the launch, and yet `n` cannot be 1000

Leaving it out is sound for a proof. It only keeps a fault, or a distance between two pointers, from being certain.
"""

from collections import Counter
from collections.abc import Container, Iterable, Sequence

from raceproof.host import build, terms, walks
from raceproof.host.integers import MAX_FREE_DIVISOR, as_leaves, tree_size
from raceproof.host.terms import HostTerm, Unknown

# The fact that a call which was not followed, and so might have ended the program, has returned.
RETURNED = terms.lost(1, "returned")


def lost_leaves(values: Iterable[HostTerm]) -> list[HostTerm]:
    """Not counting what a float gives outside the range in which it is exact."""
    found = list(dict.fromkeys(each for each in values if each.is_lost))
    seen = set(found)
    for term in found:
        is_rounded = term.op == "ite" and term.args[2].op == "of" and term.args[2].value.startswith(terms.FLOAT)
        inside = () if walks.is_leaf(term) else term.args[:2] if is_rounded else term.args
        fresh = dict.fromkeys(each for each in inside if each.is_lost and each not in seen)
        seen.update(fresh)
        found += fresh
    return list(filter(walks.is_leaf, found))


def operands_of(term: HostTerm) -> tuple[HostTerm, ...]:
    """Also of a lost value, as far as they are known."""
    return term.value.operands if term.op == "symbol" else term.args


def unread_guard(values: Iterable[HostTerm], is_in_sight: bool = False) -> tuple[HostTerm, ...]:
    """The facts that stand for tests of these values in code that was not followed."""
    tested = tuple(each for each in values if not each.is_constant)
    return (terms.symbol(1, Unknown(operands=tested, is_computed=is_in_sight)),) if tested else ()


def without_returns(arm: tuple[HostTerm, ...]) -> tuple[tuple[HostTerm, ...], tuple[HostTerm, ...]]:
    """The facts of one arm of a branch, and a guard if the arm may never end, as in `if (n > 31) fail();`."""
    kept = tuple(fact for fact in arm if fact is not RETURNED)
    return kept, unread_guard(kept) if len(kept) < len(arm) else ()


def loop_guard(facts: Sequence[HostTerm], start: int) -> tuple[HostTerm, ...]:
    """For a widened loop, from the facts on which a round completes, and the serial number at which the loop began.

    The first is the loop's own test. Another that rests only on counters and earlier values, as in
    `if (i == 32) return;`, limits those values in a way that no one round shows.
    """

    def is_earlier(leaf: HostTerm) -> bool:
        return leaf.op != "symbol" or leaf.value.serial < start

    def earlier_sources(leaf: HostTerm) -> list[HostTerm]:
        return [leaf] if is_earlier(leaf) else list(filter(is_earlier, operands_of(leaf)))

    facts = without_returns(tuple(facts))[0]
    limits = [fact for fact in facts[1:] if all(earlier_sources(x) or x.value.carried for x in walks.leaves(fact))]
    leaves = (leaf for fact in (*facts[:1], *limits) for leaf in walks.subterms([fact]) if walks.is_leaf(leaf))
    sources = (each for leaf in leaves for each in earlier_sources(leaf))
    return unread_guard(sources, is_in_sight=True) if limits else ()


def has_unread_guard(values: Iterable[HostTerm], facts: Sequence[HostTerm]) -> bool:
    """Whether the way to a launch tests one of its values in a manner that the launch's relations do not say."""
    values = list(values)
    has_leaves = any(map(walks.leaves, values))
    return has_leaves and (is_tested_unread(values, facts) or _compares_with_limited_value(values, facts))


def has_enumeration(values: Iterable[HostTerm]) -> bool:
    """Whether an enum serves as a number in one of the values. No relation says its range."""
    parts = walks.subterms(values, stop=lambda term: term.op in build.COMPARISONS)
    return any(each.op == "symbol" and each.value.is_enumerated for each in parts)


def is_tested_as_float(values: Iterable[HostTerm], facts: Sequence[HostTerm]) -> bool:
    """No relation speaks of a float, so a guard on one is left out."""
    tests = (each for each in walks.subterms(facts) if each.op == "of" and "fcmp" in each.value)
    tested = {operand for test in tests for operand in test.args if not operand.is_constant}
    return not tested.isdisjoint(walks.subterms(values))


def is_tested_unread(values: Iterable[HostTerm], facts: Sequence[HostTerm]) -> bool:
    """Whether one of the facts rests on a lost value that was computed from what these values are made of."""
    own = {leaf for each in values for leaf in walks.leaves(each)}
    # Code that is given a tensor can test any of its sizes, and likewise the parts of a struct.
    own |= {leaf.args[0] for leaf in own if leaf.op == "of" and leaf.value in ("size", "numel", "dim", "part")}
    pending = lost_leaves(facts) if own else []
    # `for (auto &x : v)` ends when it has passed the end of `v`, wherever that is.
    tests = [fact for fact in facts if fact.is_lost and own and not any(map(_is_counter, walks.subterms([fact])))]
    pending += [each for leaf in lost_leaves(tests) if leaf.op == "symbol" and (each := leaf.value.filled_from)]
    seen = set(pending)
    for term in pending:
        if own.intersection(operands_of(term)):
            return True
        fresh = dict.fromkeys(each for each in operands_of(term) if each not in seen)
        seen.update(fresh)
        pending += fresh
    return False


def _compares_with_limited_value(values: list[HostTerm], facts: Sequence[HostTerm]) -> bool:
    """`n <= m` is left out if the launch has no name for `m`. That is no loss only if `m` may be anything."""
    spoken = {leaf for each in spoken_of(values, facts) for leaf in walks.leaves(each)}
    tests = [each for each in walks.subterms(facts, walks.is_leaf) if each.op in build.COMPARISONS]
    # In `if (mode > 1 && n % 32) return; if (mode > 3) ...`, it takes `mode` to see that `n` is limited.
    choices = [fact for fact in facts if fact.op == "not" and fact.args[0].op == "all"]
    mentions = Counter(leaf for fact in set(facts) for leaf in walks.leaves(fact) if not leaf.is_lost)
    settled = {leaf for leaf, count in mentions.items() if count > 1}
    if any(leaves & spoken and (leaves - spoken) & settled for leaves in map(walks.leaves, choices)):
        return True
    wholes = ({each.args[0] for each in own if each.op == "of" and each.value == "part"} for own in (spoken, mentions))
    if any(not own.isdisjoint(others) for own, others in zip(wholes, (mentions, spoken), strict=True)):
        return True  # one member of a union is tested, and another is passed
    if any(_is_limiting(test, spoken) for test in tests if test.op != "ne"):
        return True
    compared = [
        walks.leaves(each[0]) | walks.leaves(each[1]) for each in {tuple(sorted(x.args, key=id)) for x in tests}
    ]
    # Two pointers of one container are tied: `v.capacity() <= 32` limits `v.size()`.
    pointers = ({leaf for leaf in leaves if leaf.is_pointer} for leaves in compared)
    if any(own & spoken and own - spoken for own in pointers):
        return True
    uses = Counter(leaf for leaves in compared for leaf in leaves)
    # After `for (i = 0; i < n; i++)` the counter has passed `n`, whatever that is.
    others = (leaf for leaves in compared if leaves & spoken for leaf in leaves - spoken if not _is_counter(leaf))
    numbers = [leaf for leaf in others if leaf.is_lost or not leaf.is_pointer]
    return any(leaf.is_lost or uses[leaf] > 1 for leaf in numbers) or is_tested_unread(numbers, facts)


def _is_limiting(test: HostTerm, spoken: set[HostTerm]) -> bool:
    """`n == 32 * k` and `n <= k % 32` limit `n`, whatever `k` is. `n == k + 32` and `n <= 32 * k` do not."""

    def keeps_freedom(term: HostTerm) -> bool:
        op = term.op.removesuffix(".nsw")
        if op == "mul" and term.args[0] is term.args[1]:
            return False  # a square is never negative
        is_free_product = op == "mul" and all(walks.leaves(factor) - spoken for factor in term.args)
        most = MAX_FREE_DIVISOR if "div" in op else MAX_FREE_DIVISOR.bit_length() - 1
        is_steep = bool(term.args) and term.args[-1].is_constant and term.args[-1].value > most
        is_shrinking = op in ("sdiv", "udiv", "ashr", "lshr") and not is_steep
        is_scaling = test.op != "eq" and (is_shrinking or op in ("mul", "shl"))
        is_wide = op in ("sext", "zext") and term.args[0].bits >= 32
        return is_free_product or is_scaling or is_wide or op in ("add", "sub", "trunc")

    leaves = walks.leaves(test)
    summands = walks.subterms(test.args, lambda term: not keeps_freedom(term))
    return bool(leaves & spoken and leaves - spoken) and (leaves - spoken).isdisjoint(summands)


def _is_counter(leaf: HostTerm) -> bool:
    return leaf.op == "symbol" and bool(leaf.value.carried or leaf.value.name == "advance")


def strangers(atom: HostTerm, known: Container[HostTerm]) -> list[HostTerm]:
    inside = walks.subterms([atom], stop=lambda term: term in known or term.op == "of")
    return [term for term in inside if term.op in ("symbol", "of", "object") and term not in known]


def spoken_of(values: list[HostTerm], facts: Sequence[HostTerm]) -> set[HostTerm]:
    """The terms of which the relations of a launch with these values speak."""
    known = {term for term in walks.subterms(values, stop=lambda term: term.op == "of") if not term.is_constant}
    sizes = as_leaves(values)
    # An unknown that two comparisons share may link a value to a bound, as in `n <= m && m <= 256`.
    orderings = [fact for fact in facts if fact.op[-2:] in ("lt", "le", "eq") and tree_size(fact, sizes) <= 8]
    shared = Counter(term for fact in orderings for term in strangers(fact, known))
    linked = [fact for fact in orderings if any(term in known for term in walks.subterms([fact]))]
    return known | {
        term for fact in linked for term in strangers(fact, known) if shared[term] > 1 and term.op != "object"
    }
