"""Says a launch in host code in the kernel's own terms: its sizes, its arguments, and how they are related."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from raceproof.core.expression import Expression, Name, Operation
from raceproof.host import terms
from raceproof.host.integers import MAX_SIZE, Translator, Value, as_leaves, limits, tree_size, wrapped
from raceproof.host.launches import keeping, names_in
from raceproof.host.provenance import as_pointer, is_unread
from raceproof.host.pruning import connected, is_unwieldy, without_loose_bounds
from raceproof.host.routines import float_value
from raceproof.host.sharing import Displacement, share_buffer, shared_by_reading, variable_named
from raceproof.host.sites import Site
from raceproof.host.terms import Term
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.target import NVIDIA

MAX_FACTS = 24
MAX_SPLITS = 3

_FROM_A_LIST = "its pointers come from a list or tree that was not followed, and it races if they are the same"
_READ_AGAIN = (
    "these pointers share a buffer if the calls that were not followed leave them as they were,"
    " and if an address that is rounded was aligned"
)


class HostLaunch(NamedTuple):
    launch: Launch
    displacements: tuple[Displacement, ...] = ()
    notes: tuple[str, ...] = ()


class _Values(NamedTuple):
    sizes: list[Term]
    shared_bytes: Term
    arguments: list[Term]  # one for each of the kernel's parameters
    facts: list[Term]

    def where(self, replacements: dict[Term, Term]) -> "_Values":
        sizes, (shared,), arguments, facts = (
            [terms.substitute(term, replacements) for term in group]
            for group in (self.sizes, [self.shared_bytes], self.arguments, self.facts)
        )
        return _Values(sizes, shared, arguments, [part for fact in facts for part in terms.conjuncts(fact)])


def host_launches(site: Site, kernel: Kernel) -> Iterator[HostLaunch]:
    """One for each case, where the site chooses among constant sizes or among pointers."""
    configuration = site.configuration
    arguments = []
    for parameter in kernel.parameters:
        of = parameter.register.type
        cells = configuration.arguments[parameter.position] if parameter.position < len(configuration.arguments) else {}
        value = terms.scalar(terms.bytes_of(cells, parameter.offset, of.size))
        arguments.append(as_pointer(value) if parameter.pointee else terms.resize("trunc", value, of.bits))
    values = _Values(list(configuration.sizes), configuration.shared_bytes, arguments, list(site.facts))
    found = [each for case in _cases(values, kernel, MAX_SPLITS) for each in _describe(case, kernel)]
    yield from found
    sharings = {((), ()), *((each.launch.aliases, each.displacements) for each in found)}
    pairs = list(zip(arguments, kernel.parameters, strict=True))
    for whole in site.readings:
        reading = shared_by_reading([value for value, parameter in pairs if parameter.pointee], whole)
        read = [reading.get(value, value) if parameter.pointee else value for value, parameter in pairs]
        cases = _cases(values._replace(arguments=read), kernel, MAX_SPLITS) if reading else ()
        for each in (each for case in cases for each in _describe(case, kernel)):
            if (each.launch.aliases, each.displacements) in sharings or each.launch.premises:
                continue
            if varying := [one for one in each.displacements if one.scale]:
                # The sizes that such a distance is made of may have been forgotten along with the pointers.
                yield each._replace(launch=replace(each.launch, doubt=_doubt(varying)))
            elif not site.indirect.isdisjoint(terms.subterms(list(reading))):
                yield each._replace(launch=replace(each.launch, doubt=_FROM_A_LIST))
            else:
                yield each._replace(notes=(*each.notes, _READ_AGAIN))


def _cases(values: _Values, kernel: Kernel, splits: int) -> Iterator[_Values]:
    values = values._replace(facts=_resolved(values.facts))
    for _ in range(2):
        fixed = {fact.args[0]: fact.args[1] for fact in values.facts if fact.op == "eq" and fact.args[1].is_constant}
        values = values.where(dict(fixed)) if fixed else values
        # What is fixed may itself be made of other values, as in `n % 4 == 0`.
        kept = [terms.compare("eq", *pair) for pair in fixed.items() if pair[0].op not in ("symbol", "of")]
        values = values._replace(facts=_resolved([*values.facts, *kept]))
    if terms.FALSE in values.facts:
        return
    pointers = zip(values.arguments, kernel.parameters, strict=True)
    choices = [size for size in values.sizes if size.op == "ite" and all(map(_is_constant_choice, size.args[1:]))]
    choices += [
        base for value, each in pointers if each.pointee and (base := terms.split_pointer(value)[0]).op == "ite"
    ]
    # Two pointers are not known to differ just because the limit was reached, so theirs is higher.
    choices = [each for each in choices if splits > (-MAX_SPLITS if each.bits == 64 else 0)]
    if not choices:
        yield values
        return
    test = choices[0].args[0]
    for fact in (test, terms.negation(test)):
        holds = dict.fromkeys((fact, *terms.conjuncts(fact)), terms.TRUE)
        case = values.where(holds | {terms.negation(each): terms.FALSE for each in holds})
        yield from _cases(case._replace(facts=[*case.facts, *terms.conjuncts(fact)]), kernel, splits - 1)


def _is_constant_choice(term: Term) -> bool:
    return term.is_constant or (term.op == "ite" and any(map(_is_constant_choice, term.args[1:])))


def _describe(values: _Values, kernel: Kernel) -> Iterator[HostLaunch]:
    """One launch, or two if a distance between pointers is lost: with them apart, and with them at any distance."""
    fixed: dict[str, int | float] = {}
    unknowns: list[tuple[str, Term, bool]] = []  # integer arguments, with their signedness
    buffers: dict[Term, list[tuple[Parameter, Term]]] = defaultdict(list)
    for parameter, value in zip(kernel.parameters, values.arguments, strict=True):
        kind = parameter.register.type.kind
        if kind == "pointer" and value is terms.ZERO:
            fixed[parameter.name] = 0
        elif kind == "pointer" and not (base := terms.split_pointer(value))[0].is_constant:
            buffers[base[0]].append((parameter, base[1]))
        elif kind == "int" and value.is_constant:
            fixed[parameter.name] = value.signed if parameter.signed and value.bits > 1 else value.value
        elif kind == "int":
            unknowns.append((parameter.name, value, parameter.signed))
        elif kind == "float" and (number := float_value(value)) is not None and number - number == 0:
            fixed[parameter.name] = number
    aliases, displacements = [], []
    for buffer, pointers in buffers.items():
        groups, shifted = share_buffer(pointers, variable_named(buffer, kernel))
        aliases += groups
        displacements += [displacement for displacement, _ in shifted]
        unknowns += [(each.argument, distance, True) for each, distance in shifted if each.scale]
    open_sizes = {name: size for name, size in zip(DIMENSION_NAMES, values.sizes, strict=True) if not size.is_constant}
    relations, host_variables = _relate(unknowns, open_sizes, values.facts, kernel)
    unwieldy = [each for each in relations if is_unwieldy(each, host_variables)]
    defined = [each.operands[0] for each in unwieldy if isinstance(each, Operation) and each.op == "=="]
    defined += [Name(name) for name, value, _ in unknowns if is_unread(value)]
    apart = [each for each in displacements if Name(each.argument) in defined]
    gone = {each.argument for each in apart}
    kept = [each for each in relations if each not in unwieldy and not names_in(each) & gone]
    bx, by, bz, gx, gy, gz = (size.value if size.is_constant else None for size in values.sizes)
    launch = Launch(
        (bx, by, bz),
        (gx, gy, gz),
        values.shared_bytes.value if values.shared_bytes.is_constant else None,
        fixed,
        host_variables=host_variables,
        aliases=tuple(aliases),
        not_defaulted=frozenset(name for name in open_sizes if name[-1] != "x"),
    )
    wide = [name for name, (_, greatest) in host_variables.items() if greatest >= NVIDIA.max_grid[0]]
    launch = keeping(launch, connected(without_loose_bounds(kept, wide), host_variables))
    premises = tuple(f"{each.pointer} and {each.anchor} do not overlap" for each in apart)
    exact = tuple(each for each in displacements if each not in apart)
    yield HostLaunch(replace(launch, premises=premises), exact)
    if apart and _writes_any(kernel, displacements, aliases):
        # Any two arrays that are cut from one arena collide at some distance, so this one can only give a proof.
        yield HostLaunch(replace(launch, doubt=_doubt(apart)), tuple(displacements))


def _writes_any(kernel: Kernel, displacements: list[Displacement], aliases: list[tuple[str, ...]]) -> bool:
    names = {name for group in (*aliases, *((each.pointer, each.anchor) for each in displacements)) for name in group}
    buffers = (allocation for allocation in kernel.allocations if allocation.name in names)
    return not all(map(PointsTo(kernel).is_read_only, buffers))


def _doubt(displacements: list[Displacement]) -> str:
    pairs = ", ".join(f"{each.pointer} and {each.anchor}" for each in displacements)
    return f"{pairs} may lie in one buffer at a distance that was not read, and may race if they overlap"


def _relate(
    arguments: list[tuple[str, Term, bool]], sizes: dict[str, Term], facts: list[Term], kernel: Kernel
) -> tuple[list[Expression], dict[str, tuple[int, int]]]:
    values = [*(term for _, term, _ in arguments), *sizes.values()]
    facts = _bearing_on(values, facts)
    translator = Translator(values, facts, {parameter.name for parameter in kernel.parameters})
    greatest = dict(zip(DIMENSION_NAMES, NVIDIA.max_sizes, strict=True))
    subjects = [(Value(Name(name), *limits(term.bits, signed)), term) for name, term, signed in arguments]
    subjects += [(Value(Name(name), 1, greatest[name]), term) for name, term in sizes.items()]
    # The first argument or size with a value lends it its name, which saves a host variable.
    owned = []
    for subject, term in subjects:
        inner = term.args[0] if term.op == "zext" or (term.op == "sext" and subject.low) else term
        if inner is not term and inner not in translator.named and inner.bits > 1:
            term, subject = inner, Value(subject.expression, *limits(inner.bits, term.op == "sext"))
        translator.named.setdefault(term, subject)
        owned.append((subject, term))
    relations: list[Expression] = []
    for (subject, term), (declared, _) in zip(owned, subjects, strict=True):
        signed, is_owner = subject.low < 0, translator.named[term] is subject
        value = translator.definition(term, signed) if is_owner else translator.congruent(term, signed)
        if value is not None:
            # A size is positive and below 2^31, so it is the same whether the value is signed or not.
            is_plain = declared.low == 1 and term.bits == 32 and value.low >= -(1 << 31) and value.high < 1 << 32
            value = value if is_plain else wrapped(value, term.bits, signed)
            relations.append(Operation("==", (subject.expression, value.expression)))
    relations += map(translator.condition, facts)
    return relations, translator.host_variables


def _resolved(facts: list[Term]) -> list[Term]:
    """The facts, with each disjunction simplified by the plain ones."""
    plain = [fact for fact in facts if fact.op != "not" or fact.args[0].op != "all"]
    outcomes = dict.fromkeys(plain, terms.TRUE) | {terms.negation(fact): terms.FALSE for fact in plain}
    kept = set(plain)
    return [
        part for fact in facts for part in terms.conjuncts(fact if fact in kept else terms.substitute(fact, outcomes))
    ]


def _bearing_on(values: list[Term], facts: list[Term]) -> list[Term]:
    """The facts, weakened until they speak only of the values. A weaker fact only leaves more open."""
    known = {term for term in terms.subterms(values, stop=lambda term: term.op == "of") if not term.is_constant}
    sizes = as_leaves(values)

    def strangers(atom: Term) -> list[Term]:
        inside = terms.subterms([atom], stop=lambda term: term in known or term.op == "of")
        return [term for term in inside if term.op in ("symbol", "of", "object") and term not in known]

    # An unknown that two comparisons share may link a value to a bound, as in `n <= m && m <= 256`.
    orderings = [fact for fact in facts if fact.op[-2:] in ("lt", "le") and tree_size(fact, sizes) <= 8]
    shared = Counter(term for fact in orderings for term in strangers(fact))
    linked = [fact for fact in orderings if any(term in known for term in terms.subterms([fact]))]
    known.update([term for fact in linked for term in strangers(fact) if shared[term] > 1 and term.op != "object"])
    weakened: dict[Term, Term] = {}

    def weaken(fact: Term) -> Term:
        if fact not in weakened:
            if fact.op == "all":
                weakened[fact] = terms.all_of(map(weaken, fact.args))
            elif fact.op == "not" and fact.args[0].op == "all":
                weakened[fact] = terms.any_of(weaken(terms.negation(arg)) for arg in fact.args[0].args)
            else:
                weakened[fact] = terms.TRUE if strangers(fact) else fact
        return weakened[fact]

    parts = dict.fromkeys(part for fact in _resolved(facts) for part in terms.conjuncts(weaken(fact)))
    return [part for part in parts if part is not terms.TRUE and tree_size(part, sizes) <= MAX_SIZE][-MAX_FACTS:]
