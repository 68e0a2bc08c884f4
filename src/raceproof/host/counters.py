"""What holds of a loop's integers in every round.

    for (int s = n / 2; s > 0; s >>= 1)       // 0 <= s <= n / 2, and s is a power of two if n / 2 is
    for (...) { swap(from, to); }             // (from, to) is (0, 1) or (1, 0)

Each fact is true on entry, and is kept by the step that a round makes.
"""

from raceproof.host import build, terms, walks
from raceproof.host.terms import HostTerm

MAX_CYCLE = 6

Step = tuple[HostTerm, HostTerm, HostTerm]  # an integer on entry, at the start of a round, and at its end


def cycle_facts(steps: list[Step]) -> list[HostTerm]:
    """The integers that start as constants and repeat a few values have one of their few combinations."""
    known = {current: (first, following) for first, current, following in steps if first.is_constant}
    cycling: dict[HostTerm, None] = {}
    for current in known:
        group = [current]
        for each in group:
            inside = walks.subterms([known[each][1]]) if each in known else []
            group += [term for term in inside if term.op == "symbol" and term not in group]
        if all(each in known for each in group) and _cycle(group, known):
            cycling.update(dict.fromkeys(group))
    states = _cycle(list(cycling), known) if cycling else None
    cases = (
        build.all_of(build.compare("eq", *pair) for pair in zip(cycling, state, strict=True)) for state in states or ()
    )
    return list(build.conjuncts(build.any_of(cases))) if states else []


def _cycle(
    group: list[HostTerm], known: dict[HostTerm, tuple[HostTerm, HostTerm]]
) -> list[tuple[HostTerm, ...]] | None:
    states = [tuple(known[each][0] for each in group)]
    while len(states) <= MAX_CYCLE:
        values = dict(zip(group, states[-1], strict=True))
        state = tuple(walks.substitute(known[each][1], values) for each in group)
        if state in states:
            return states
        if not all(each.is_constant for each in state):
            return None
        states.append(state)
    return None


def counter_facts(
    first: HostTerm, current: HostTerm, following: HostTerm, guards: tuple[HostTerm, ...]
) -> list[HostTerm]:
    """Facts about `current`, which starts as `first` and becomes `following` if the guards hold."""
    if following.args[:1] != (current,) or current.bits < 32 or not following.args[-1].is_constant:
        return []
    op, step = following.op.removesuffix(".nsw"), following.args[-1].signed
    kind = "s" if following.op.endswith(".nsw") or op in ("sdiv", "ashr") else "u"
    # By the contract's default no round runs with a wrapped counter. A value that the loop does not test may wrap.
    bounded = (guard.args[0] for guard in guards if guard.op[-2:] in ("lt", "le"))
    is_tested = any(each is current or (each.op in ("zext", "sext") and each.args[0] is current) for each in bounded)
    may_wrap = kind == "u" and op in ("add", "sub", "mul", "shl") and not is_tested
    if op in ("add", "sub"):
        facts = _stepping(first, current, step if op == "add" else -step, kind, may_wrap)
    elif op in ("mul", "shl", "sdiv", "udiv", "ashr", "lshr") and step > 0:
        facts = _scaling(first, current, op, step, kind, may_wrap, guards)
    else:
        facts = []
    return [part for fact in facts for part in build.conjuncts(fact) if part is not terms.TRUE]


def _stepping(first: HostTerm, current: HostTerm, step: int, kind: str, may_wrap: bool) -> list[HostTerm]:
    # An unsigned counter that falls may well end by wrapping.
    is_monotonic = kind == "s" or (step > 0 and not may_wrap)
    facts = [build.compare(f"{kind}{'ge' if step > 0 else 'le'}", current, first)] * is_monotonic
    is_multiple = step > 1 and first.is_constant and (first.signed if kind == "s" else first.value) % step == 0
    if is_multiple and (is_monotonic or step.bit_count() == 1):
        remainder = build.binary(f"{kind}rem", current, terms.constant(current.bits, step))
        facts.append(build.compare("eq", remainder, terms.constant(current.bits, 0)))
    return facts


def _scaling(
    first: HostTerm, current: HostTerm, op: str, step: int, kind: str, may_wrap: bool, guards: tuple[HostTerm, ...]
) -> list[HostTerm]:
    zero, one, two = (terms.constant(current.bits, number) for number in range(3))
    grows = op in ("mul", "shl")
    is_natural = build.compare("sge", first, zero) if kind == "s" or op == "shl" else terms.TRUE
    bounds = [build.compare(kind + ("ge" if grows else "le"), current, first)] * (not may_wrap)
    bounds += [build.compare("sge", current, zero)] * (kind == "s" and not grows)
    facts = [build.any_of([build.negation(is_natural), build.all_of(bounds)])]
    if "sh" in op or step.bit_count() == 1:
        is_power = build.all_of([is_natural, _has_one_bit_at_most(first)])
        facts.append(build.any_of([build.negation(is_power), _has_one_bit_at_most(current)]))
    parities = (build.binary("and", current, one), build.binary(f"{kind}rem", current, two))
    halves = not grows and step == (1 if "sh" in op else 2)
    if halves and any(build.compare("eq", parity, zero) in guards for parity in parities):
        # Dividing out twos until 1 is left is a test for a power of two.
        facts.append(build.any_of([build.compare("ne", current, one), _has_one_bit_at_most(first)]))
    return facts


def _has_one_bit_at_most(term: HostTerm) -> HostTerm:
    below = build.binary("sub", term, terms.constant(term.bits, 1))
    return build.compare("eq", build.binary("and", term, below), terms.constant(term.bits, 0))
