"""Easier formulas that stand for one case of a hard one, or for all its cases together."""

from collections import Counter
from dataclasses import replace
from itertools import cycle

from raceproof.smt.arithmetic import DIVISIONS, few_values
from raceproof.smt.booleans import all_of, conjuncts, equal, within
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.rewriting import Model, Substitution, nearest_zero, rebuild, replacing
from raceproof.smt.terms import Symbol, Term, apply, in_order, monomials, remembered, subterms, variable

_MAX_CASES = 70
_MAX_DOUBLINGS = 12


def propagated(formula: Term) -> Term:
    """The same formula, with the variables that it fixes replaced by their values elsewhere."""
    fixed: dict[Term, Term | int] = {}
    for part in conjuncts(formula):
        if part.op in ("==0", "<=0") and len(part.variables) == 1:
            (subject,) = part.variables
            for value in (subject.low, subject.high, -(part.args[0] - subject).low):
                if subject.low <= value <= subject.high and equal(subject, value) is part:
                    fixed[subject] = value
    return all_of(Substitution(fixed)(formula), *(equal(subject, value) for subject, value in fixed.items()))


def _nearest(subject: Term, value: int) -> int:
    rounded = min(max(-(-value // subject.stride) * subject.stride, subject.low), subject.high)
    return min(subject.symbol.choices or [rounded], key=lambda choice: abs(choice - value))


def _open_strides(formula: Term) -> tuple[Term, ...]:
    """The sizes and arguments that multiply or divide."""
    terms = filter(has_open_stride, subterms(formula))
    operands = (operand for term in terms for operand in term.args[term.op != "product" :] if is_uniform(operand))
    return in_order({each for operand in operands for each in operand.variables})


def has_open_stride(term: Term) -> bool:
    operands = term.args if term.op == "product" else term.args[1:] if term.op in DIVISIONS else ()
    return bool(operands) and not any(map(few_values, operands))


def boxed(term: Term, limit: int) -> Term:
    symbol, centre = term.symbol, nearest_zero(term)
    if symbol.role == "address" or symbol.choices:
        return term
    low, high = max(term.low, centre - limit), min(term.high, centre + limit * symbol.stride)
    return variable(replace(symbol, low=low, high=high, ceiling=None, product_limits=[]))


def hard_variable(terms: list[Term]) -> tuple[Term, list[int]] | None:
    """A variable with few values that makes the formula hard, and those values."""
    hard: list[Term] = []
    for term in terms:
        if term.op in ("2**", "bitand", "product"):
            hard += in_order(term.variables)
        elif term.op in DIVISIONS:
            hard += in_order(term.args[1].variables)
    exponents = frozenset[Term]().union(*(term.variables for term in terms if term.op == "2**"))
    for subject in sorted(dict.fromkeys(hard), key=lambda term: (term not in exponents, term.serial)):
        if subject.symbol.choices:
            return subject, list(subject.symbol.choices)
        if subject.high - subject.low < _MAX_CASES and (subject in exponents or subject.symbol.role != "thread"):
            return subject, list(range(subject.low, subject.high + 1))
    return None


def sizes_near(formula: Term, sizes: tuple[int, ...]) -> dict[Term, int]:
    """Values for the sizes and arguments that multiply or divide, which make the formula linear."""
    fixed: dict[Term, int] = {}
    tests = [part for part in conjuncts(formula) if is_uniform(part) and not part.has_applications]
    computed = {part for test in tests if test.op == "==0" for part, _ in monomials(test.args[0])}
    free = [each for each in _open_strides(formula) if each.symbol.role == "argument" or each not in computed]
    for subject, size in zip(free, cycle(sizes)):
        own = [test for test in tests if subject in test.variables and test.variables <= {subject, *fixed}]
        options = [_nearest(subject, value) for value in (*(size << shift for shift in range(_MAX_DOUBLINGS)), 4, 2, 1)]
        passing = (each for each in options if all(map(Model({**fixed, subject: each}).value, own)))
        fixed[subject] = next(passing, options[0])
    return fixed


def without_grid_formulas(formula: Term) -> Term:
    """A weaker formula, without the equations by which host code divides one open size by another for the grid."""

    def is_grid_formula(part: Term) -> bool:
        divides = any(term.op in DIVISIONS and has_open_stride(term) for term in subterms(part))
        return divides and any(each.symbol.role == "size" for each in part.variables)

    return all_of(*(part for part in conjuncts(formula) if not (is_uniform(part) and is_grid_formula(part))))


def without_defining_products(formula: Term) -> Term:
    """A weaker formula, without the equations by which host code makes one size the product of others.

    In `row * size + i` with `i < size`, it seldom matters that `size == c * h * w`, and three factors are far harder.
    """

    def is_definition(part: Term) -> bool:
        ties_arguments = part.op == "==0" and all(each.symbol.role != "size" for each in part.variables)
        return ties_arguments and is_uniform(part) and any(map(has_open_stride, subterms(part)))

    return all_of(*(part for part in conjuncts(formula) if not is_definition(part)))


def without_open_shifts(formula: Term) -> Term:
    """A weaker formula, in which a shift by an argument gives any value, and what ties such arguments is left out.

    Division by a magic number, `(umulhi(n, m) + n) >> s`, is such a shift. Proofs seldom need to know its result.
    """

    def is_open(term: Term) -> bool:
        return term.op == "2**" and is_uniform(term) and not term.has_applications

    shifts = [term for term in subterms(formula) if term.op == "//" and is_open(term.args[1]) and not is_uniform(term)]
    if not shifts:
        return formula
    kept = (part for part in conjuncts(formula) if not (is_uniform(part) and any(map(is_open, subterms(part)))))
    return replacing(all_of(*kept), {term: _any_value(term) for term in shifts})


@remembered
def _any_value(term: Term) -> Term:
    return variable(Symbol("a shifted value", "auxiliary", term.low, term.high))


def _masks(term: Term) -> list[Term]:
    """The operands with few values by which the term picks bits out of a thread's number."""
    if term.op not in ("bitand", *DIVISIONS) or few_values(term):
        return []
    return [operand for operand in term.args[term.op != "bitand" :] if not operand.is_constant and few_values(operand)]


def commonest_mask(formula: Term) -> Term | None:
    """Of the strides of a sorting network, the one that changes fastest."""
    counts = Counter(mask for term in subterms(formula) for mask in _masks(term))
    return max(counts, key=lambda mask: (len(mask.variables), counts[mask]), default=None)


def twins_in_masks(formula: Term) -> dict[Term, Term]:
    """The second thread's loop counters, each with the first thread's."""
    counters = {each for term in subterms(formula) for mask in _masks(term) for each in mask.variables}
    return {each: each.symbol.subject for each in in_order(counters) if each.symbol.subject in counters}


def _is_about_bits(term: Term) -> bool:
    """`&` is not: its own lemmas serve better."""
    return term.op == "2**" or (term.op in DIVISIONS and not term.args[1].is_constant)


def without_bits(formula: Term) -> Term:
    """A weaker formula, in which powers of two and what is done with them are unknown functions."""
    hard = [term for term in subterms(formula) if _is_about_bits(term)]
    low, high = min((term.low for term in hard), default=0), max((term.high for term in hard), default=0)
    functions = {term.op: Symbol(term.op, "defined", low, high) for term in hard}
    done: dict[Term, Term] = {}
    for term in subterms(formula):
        args = [done[arg] for arg in term.args]
        if _is_about_bits(term):
            done[term] = apply(functions[term.op], args)
        else:
            done[term] = term if tuple(args) == term.args else rebuild(term, args)
    return all_of(done[formula], *(within(done[term], term.low, term.high) for term in hard))
