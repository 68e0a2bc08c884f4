"""Relates the values of a launch to each other, as equations over the kernel's arguments and sizes.

if (n > 0) k<<<(n + 255) / 256, 256>>>(n, n);       // pitch == width, gridDim.x == (width + 255) / 256, width > 0
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from raceproof.core.expression import Expression, Name, Number, Operation, show
from raceproof.host import build, terms, walks
from raceproof.host.cases import LaunchCase, resolved
from raceproof.host.guards import spoken_of, strangers
from raceproof.host.integers import MAX_SIZE, Bounded, Translator, as_leaves, limits, tree_size, wrapped
from raceproof.host.pruning import is_unwieldy
from raceproof.host.terms import HostTerm
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.ir.target import NVIDIA

MAX_FACTS = 24
MAX_CASES = 200  # that are tried to show that a fact always holds


class OpenArgument(NamedTuple):
    """An integer argument that is not constant."""

    name: str
    term: HostTerm
    is_signed: bool


def integer_subjects(case: LaunchCase, kernel: Kernel) -> list[OpenArgument]:
    return [
        OpenArgument(parameter.name, value, parameter.signed)
        for parameter, value in zip(kernel.parameters, case.arguments, strict=True)
        if parameter.register.type.kind == "int" and not value.is_constant
    ]


def relate(
    arguments: list[OpenArgument],
    sizes: dict[str, HostTerm],
    facts: list[HostTerm],
    kernel: Kernel,
    wanted: Sequence[HostTerm] = (),
    taken: Iterable[str] = (),
    not_null: Sequence[tuple[str, HostTerm]] = (),
) -> tuple[list[Expression], Translator]:
    """The relations, and a translator that can say the wanted terms in the same names, none of which is taken.

    `not_null` has pointer arguments, each with a condition under which it is not null.
    """
    values = [*(term for _, term, _ in arguments), *sizes.values(), *wanted]
    values += (test for _, test in not_null)
    facts, dropped = _bearing_on(values, facts)
    translator = Translator(values, facts, {*taken, *(parameter.name for parameter in kernel.parameters)})
    translator.unspelled.update(leaf for fact in dropped for leaf in walks.leaves(fact))
    return _relations(arguments, sizes, facts, translator, not_null), translator


def relate_in_full(
    arguments: list[OpenArgument], sizes: dict[str, HostTerm], facts: list[HostTerm], kernel: Kernel
) -> Launch:
    """With no fact left out. A part that would make a relation too long gets a host variable and an equation."""
    values = [*(term for _, term, _ in arguments), *sizes.values()]
    lengths, parts = as_leaves(values), list[OpenArgument]()
    executed = set(walks.subterms([*values, *facts], lambda term: term.op in ("ite", "all") or walks.is_leaf(term)))
    for term in sorted(walks.subterms([*values, *facts], walks.is_leaf), key=lambda each: each.depth):
        is_long = tree_size(term, lengths) > MAX_SIZE // 4 and not term.is_pointer and term.bits in (1, 8, 16, 32, 64)
        # An equation would say that an arm which is not taken neither overflows nor divides by zero.
        if is_long and (term in executed or not any(map(_may_be_undefined, walks.subterms([term], walks.is_leaf)))):
            lengths[term] = 1
            parts.append(OpenArgument(f"host.part.{len(parts)}", term, term.bits > 1))
    named = [*values, *(each.term for each in parts)]
    # A dividend that is mentioned twice is spelled out, and that keeps its quotient within its range.
    named += [each.args[0] for each in quotients(values)]
    translator = Translator(named, facts, {parameter.name for parameter in kernel.parameters})
    relations = _relations([*arguments, *parts], sizes, facts, translator)
    variables = {name: limits(term.bits, signed) for name, term, signed in parts} | translator.host_variables
    return Launch(assumptions=tuple(relations), host_variables=variables, premises=tuple(translator.premises))


def _may_be_undefined(term: HostTerm) -> bool:
    return term.op.endswith(".nsw") or (term.op[1:] in ("div", "rem") and not term.args[1].is_constant)


def quotients(values: list[HostTerm]) -> list[HostTerm]:
    return [each for each in walks.subterms(values, walks.is_leaf) if each.op in ("sdiv", "udiv")]


def _relations(
    arguments: list[OpenArgument],
    sizes: dict[str, HostTerm],
    facts: list[HostTerm],
    translator: Translator,
    not_null: Sequence[tuple[str, HostTerm]] = (),
) -> list[Expression]:
    greatest = dict(zip(DIMENSION_NAMES, NVIDIA.max_sizes, strict=True))
    subjects = [(Bounded(Name(name), *limits(term.bits, signed)), term) for name, term, signed in arguments]
    subjects += [(Bounded(Name(name), 1, greatest[name]), term) for name, term in sizes.items()]
    # The first argument or size with a value lends it its name, which saves a host variable.
    owned = []
    for subject, term in subjects:
        inner = term.args[0] if term.op == "zext" or (term.op == "sext" and subject.low) else term
        if inner is not term and inner not in translator.named and inner.bits > 1:
            term, subject = inner, Bounded(subject.expression, *limits(inner.bits, term.op == "sext"))
        translator.named.setdefault(term, subject)
        owned.append((subject, term))
    relations = [each for name, test in not_null for each in _say_not_null(name, test, translator)]
    for (subject, term), (declared, _) in zip(owned, subjects, strict=True):
        signed, is_owner = subject.low < 0, translator.named[term] is subject
        value = translator.definition(term, signed) if is_owner else translator.congruent(term, signed)
        if value is not None:
            # A size is positive and below 2^31, so it is the same whether the value is signed or not.
            is_plain = declared.low == 1 and term.bits == 32 and value.low >= -(1 << 31) and value.high < 1 << 32
            value = value if is_plain else wrapped(value, term.bits, signed)
            relation = Operation("==", (subject.expression, value.expression))
            is_cut = declared.low == 1 and is_owner and not is_plain and term.op == "trunc" and term.args[0].bits == 64
            if is_cut and not is_unwieldy(relation, translator.host_variables):
                whole = translator.value(term.args[0], translator.congruent(term.args[0], True).low < 0)
                relation = Operation("==", (subject.expression, whole.expression))
                translator.premises.append(f"the 64-bit value of {show(declared.expression)} fits a dim3")
            relations.append(relation)
        elif subject is not declared and term.bits < 32:  # a `char` or a `short` that is passed as an `int`
            ends = ((">=", subject.low), ("<=", subject.high))
            relations += [Operation(op, (subject.expression, Number(end))) for op, end in ends]
    relations += map(translator.condition, facts)
    return relations


def _say_not_null(name: str, test: HostTerm, translator: Translator) -> list[Expression]:
    """The host's own test of the pointer is given the kernel's name for it."""
    is_null, is_set = (Operation(op, (Name(name), Number(0))) for op in ("==", "!="))
    if test.op == "ne" and test.args[0].is_pointer and test not in translator.named:
        translator.named |= {test: Bounded(is_set, 0, 1), build.negation(test): Bounded(is_null, 0, 1)}
        return []
    if test.is_constant:
        return [is_set] * test.value
    return [Operation("||", (translator.condition(build.negation(test)), is_set))]


def _bearing_on(values: list[HostTerm], facts: list[HostTerm]) -> tuple[list[HostTerm], list[HostTerm]]:
    """The facts, weakened until they speak only of the values, and those that are too long or too many to keep.

    A weaker fact only leaves more open.
    """
    known, sizes = spoken_of(values, facts), as_leaves(values)
    weakened: dict[HostTerm, HostTerm] = {}

    def weaken(fact: HostTerm) -> HostTerm:
        if fact not in weakened:
            if fact.op == "all":
                weakened[fact] = build.all_of(map(weaken, fact.args))
            elif fact.op == "not" and fact.args[0].op == "all":
                weakened[fact] = build.any_of(weaken(build.negation(arg)) for arg in fact.args[0].args)
            else:
                weakened[fact] = terms.TRUE if strangers(fact, known) else fact
        return weakened[fact]

    parts = dict.fromkeys(part for fact in resolved(facts) for part in build.conjuncts(weaken(fact)))
    kept = [part for part in parts if part is not terms.TRUE and tree_size(part, sizes) <= MAX_SIZE][-MAX_FACTS:]
    return kept, [part for part in parts if part not in kept and not _always_holds(part)]


def _always_holds(fact: HostTerm) -> bool:
    """Where paths meet, "one of them was taken" may be left as a fact that says nothing."""
    is_logic = ("not", "all")
    atoms = [each for each in walks.subterms([fact], lambda term: term.op not in is_logic) if each.op not in is_logic]
    pending = [(fact, 0)]
    for rest, done in pending:
        if rest is terms.FALSE or len(pending) > MAX_CASES:
            return False
        if rest is not terms.TRUE:
            atom = atoms[done]
            for value, opposite in ((terms.TRUE, terms.FALSE), (terms.FALSE, terms.TRUE)):
                known = {each: each for each in atoms} | {atom: value, build.negation(atom): opposite}
                pending.append((walks.substitute(rest, known), done + 1))
    return True
