"""What holds of a loop's counter in every round."""

from raceproof.project.host import terms
from raceproof.project.host.terms import Term


def invariants(first: Term, current: Term, following: Term) -> list[Term]:
    """Facts about `current`, which starts as `first` and becomes `following`. A counter does not wrap."""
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
    bounds = [terms.compare("sge" if grows else "sle", current, first), terms.compare("sge", current, zero)]
    facts = [terms.any_of([terms.compare("slt", first, zero), terms.all_of(bounds[:1] if grows else bounds)])]
    if "sh" in op or step & step - 1 == 0:
        is_power = terms.all_of([terms.compare("sge", first, zero), _has_one_bit_at_most(first)])
        facts.append(terms.any_of([terms.negation(is_power), _has_one_bit_at_most(current)]))
    return facts


def _has_one_bit_at_most(term: Term) -> Term:
    below = terms.binary("sub.nsw", term, terms.constant(term.bits, 1))
    return terms.compare("eq", terms.binary("and", term, below), terms.constant(term.bits, 0))
