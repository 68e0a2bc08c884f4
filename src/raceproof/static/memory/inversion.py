"""Guesses which thread writes a byte, and in which round.

    if (t % 32 == 0) partial[t / 32] = sum;     // partial[i] is written by thread 32 * i

The byte's offset is taken apart digit by digit, from the largest stride down. That is only a guess: the condition that
results says that this very thread exists, reaches the write and covers the byte, and the solver has to prove it.
"""

from dataclasses import replace
from math import gcd

from raceproof.smt.arithmetic import floor_divide, quotient
from raceproof.smt.booleans import all_of, any_of, at_most, conjuncts, content, differ, less
from raceproof.smt.polynomials import exact_ratio, without
from raceproof.smt.rewriting import Substitution, in_domain
from raceproof.smt.terms import (
    FALSE,
    TRUE,
    ZERO,
    Term,
    combine,
    constant_part,
    in_order,
    monomials,
    upper_bound,
    variable,
)
from raceproof.static.memory.indices import atoms_of, slope, typical_value
from raceproof.static.memory.writers import Chance
from raceproof.static.protocol.events import MemoryAccess

_MAX_NESTING = 3


def _digits(polynomial: Term, value: Term, free: set[Term]) -> dict[Term, Term]:
    """Values for the atoms that hold free variables, at which the polynomial is at most the value, and near it."""
    atoms = [each for each in atoms_of(polynomial) if not each.variables.isdisjoint(free)]
    steps = {each: slope(polynomial, each) for each in atoms}
    if any(not step.variables.isdisjoint(free) for step in steps.values()):
        return {}
    rest = value - combine([(polynomial, 1), *((each * step, -1) for each, step in steps.items())])
    digits = {}
    for atom in sorted(atoms, key=lambda each: -abs(typical_value(steps[each]))):
        step = steps[atom]
        if step.is_constant:
            digit = floor_divide(rest, abs(step.low)) * (1 if step.low > 0 else -1)
        else:
            digit = _whole_steps(rest, step) or _quotient(rest, step)
        digits[atom], rest = digit, rest - digit * step
    return digits


def _quotient(value: Term, step: Term) -> Term:
    """In elements rather than bytes, which the solver relates more easily to the kernel's tests."""
    unit = gcd(content(step), constant_part(step))
    return quotient(floor_divide(value, unit), floor_divide(step, unit))


def _whole_steps(value: Term, step: Term) -> Term | None:
    """How many there are in the value, where its form shows that."""
    ((leading, _), *_) = monomials(step)
    multiples = combine((part, scale) for part, scale in monomials(value) if without(part, leading))
    rest = value - multiples
    is_within_step = rest.low >= 0 and upper_bound(rest - step) < 0
    return exact_ratio(multiples, step) if is_within_step else None


def _pinned(guard: Term, free: set[Term]) -> dict[Term, Term]:
    """The atoms that the guard sets to one value, as in `lane == 31`, or bounds from below."""
    found: dict[Term, Term] = {}
    for test in (each for each in conjuncts(guard) if each.op in ("<=0", "==0")):
        atoms = [each for each in atoms_of(test.args[0]) if not each.variables.isdisjoint(free)]
        step = slope(test.args[0], atoms[0]) if len(atoms) == 1 else ZERO
        if step.is_constant and (step.low == -1 or (step.low == 1 and test.op == "==0")):
            found.setdefault(atoms[0], (atoms[0] * step - test.args[0]) * step)
    return found


def _solved(digits: dict[Term, Term], free: set[Term], nesting: int = _MAX_NESTING) -> dict[Term, Term]:
    """From the values of atoms such as `t / 32` and `t % 32`, those of the variables."""
    values = {atom: digit for atom, digit in digits.items() if atom in free}
    numbers: dict[Term, Term] = {}
    for atom, digit in digits.items():
        inner = atom.args[0] if atom.op in ("mod", "%", "wrap") else atom
        if inner.op in ("//", "/") and inner.args[1].variables.isdisjoint(free):
            inner, digit = inner.args[0], digit * inner.args[1]
        if inner is not atom:
            numbers[inner] = numbers.get(inner, ZERO) + digit
    for inner, number in numbers.items() if nesting else ():
        values = _solved(_digits(inner, number, free), free, nesting - 1) | values
    return values


def covers_in_step(chance: Chance, read: MemoryAccess) -> Term:
    """When the reading thread wrote these very bytes in the same round of an earlier loop of the same form."""
    write = chance.write
    pairs = zip(write.loops, read.loops, strict=False)
    values = {ours.counter: theirs.counter for ours, theirs in pairs if ours.counter not in chance.rounds}
    there = Substitution({**chance.rounds, **values})
    is_alike = len(write.loops) == len(read.loops) and there(write.offset) is read.offset
    if not (chance.by_itself and values and is_alike and there(write.size) is read.size):
        return FALSE
    return all_of(chance.exist, *(in_domain(*each) for each in values.items()), there(write.reached))


def covers_byte(chance: Chance, byte: Term, threads: list[Term], shares: bool) -> Term:
    """When the write covers the byte: by a guessed thread if it `shares`, and otherwise by the reading one."""
    write = chance.write
    if (chance.by_others is FALSE) if shares else not chance.by_itself:
        return FALSE
    variables = write.offset.variables | write.reached.variables | write.size.variables
    free = {each for each in variables if each.symbol.role == "counter" and each not in chance.rounds}
    free |= {each for each in threads if shares and not each.is_constant}
    # The byte may name the same variables, for the reading thread.
    own = {each: variable(replace(each.symbol)) for each in in_order(free)}
    apart = Substitution({**chance.rounds, **own})
    unknowns = set(own.values())
    found = _solved(_pinned(apart(write.reached), unknowns) | _digits(apart(write.offset), byte, unknowns), unknowns)
    values = {each: found.get(twin, ZERO) for each, twin in own.items()}
    there = Substitution({**chance.rounds, **values})
    start = there(write.offset)
    is_other = any_of(*(differ(each, values[each]) for each in threads if each in values))
    return all_of(
        chance.exist,
        chance.by_others if shares else TRUE,
        TRUE if chance.by_itself else is_other,
        *(in_domain(each, value) for each, value in values.items()),
        there(write.reached),
        at_most(start, byte),
        less(byte, start + there(write.size)),
    )
