"""What a loop changes, and what holds of its counter in every round."""

from raceproof.host import terms
from raceproof.host.memory import Memory, State
from raceproof.host.routines import Routine
from raceproof.host.terms import Term


def holds_a_loop(function: Routine, header: str) -> bool:
    return any(label in function.loops for label in function.loops[header][1:])


def passes_a_pointer_on(entry: State, end: State) -> bool:
    """Whether a round puts into one variable what may be a pointer that another held."""
    held = {terms.split_pointer(cell)[0] for cells in entry.memory.values() for cell in cells.values()}
    return any(
        new.bits == 64 and not new.is_constant and base is not terms.split_pointer(old)[0] and not held.isdisjoint(arms)
        for holder, cells in entry.memory.items()
        for offset, old in cells.items()
        if (new := end.memory.get(holder, {}).get(offset, old)) is not old
        for base in [terms.split_pointer(new)[0]]
        for arms in [base.args[1:] if base.op == "ite" else [base]]
    )


def widen(memory: Memory, entry: State, end: State, varying: dict[tuple[Term, int], Term]) -> list[Term]:
    """Adds the cells that a round changed to those that vary, and gives what still holds of them."""
    facts = []
    for base in {**entry.memory, **end.memory}:
        first, last = entry.memory.get(base, {}), end.memory.get(base, {})
        memory.forget(base, [cell for offset, cell in last.items() if offset not in first])
        for offset, cell in first.items():
            following = last.get(offset)
            if (base, offset) in varying and following is not None:
                facts += _invariants(cell, varying[base, offset], following, end.facts)
            elif following is not cell and (base, offset) not in varying:
                varying[base, offset] = terms.symbol(cell.bits, base.value[0] if base.op == "object" else "")
            if following is not cell:
                memory.leak([cell] if following is None else [cell, following])
    return [part for fact in facts for part in terms.conjuncts(fact) if part is not terms.TRUE]


def _invariants(first: Term, current: Term, following: Term, guards: tuple[Term, ...]) -> list[Term]:
    """Facts about `current`, which starts as `first` and becomes `following` if the guards hold. It does not wrap."""
    if following.args[:1] != (current,) or current.bits < 32 or not following.args[-1].is_constant:
        return []
    op, step = following.op.removesuffix(".nsw"), following.args[-1].signed
    kind = "s" if following.op.endswith(".nsw") or op in ("sdiv", "ashr") else "u"
    if op in ("add", "sub"):
        step = step if op == "add" else -step
        # An unsigned counter that falls may well end by wrapping.
        facts = (
            [terms.compare(f"{kind}{'ge' if step > 0 else 'le'}", current, first)] if step > 0 or kind == "s" else []
        )
        if first.is_constant and first.signed % step == 0:
            remainder = terms.binary(f"{kind}rem", current, terms.constant(current.bits, abs(step)))
            facts += [terms.compare("eq", remainder, terms.constant(current.bits, 0))] * (step > 1)
        return facts
    if op not in ("mul", "shl", "sdiv", "udiv", "ashr", "lshr") or step <= 0:
        return []
    zero, grows = terms.constant(current.bits, 0), op in ("mul", "shl")
    is_natural = terms.compare("sge", first, zero) if kind == "s" or op == "shl" else terms.TRUE
    bounds = [terms.compare(kind + ("ge" if grows else "le"), current, first)]
    bounds += [terms.compare("sge", current, zero)] * (kind == "s" and not grows)
    facts = [terms.any_of([terms.negation(is_natural), terms.all_of(bounds)])]
    if "sh" in op or step & step - 1 == 0:
        is_power = terms.all_of([is_natural, _has_one_bit_at_most(first)])
        facts.append(terms.any_of([terms.negation(is_power), _has_one_bit_at_most(current)]))
    one, two = terms.constant(current.bits, 1), terms.constant(current.bits, 2)
    parities = (terms.binary("and", current, one), terms.binary(f"{kind}rem", current, two))
    halves = not grows and step == (1 if "sh" in op else 2)
    if halves and any(terms.compare("eq", parity, zero) in guards for parity in parities):
        # Dividing out twos until 1 is left is a test for a power of two.
        facts.append(terms.any_of([terms.compare("ne", current, one), _has_one_bit_at_most(first)]))
    return facts


def _has_one_bit_at_most(term: Term) -> Term:
    below = terms.binary("sub", term, terms.constant(term.bits, 1))
    return terms.compare("eq", terms.binary("and", term, below), terms.constant(term.bits, 0))
