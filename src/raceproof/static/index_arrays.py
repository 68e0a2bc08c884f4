"""Finds the input arrays whose contents must agree for a kernel's accesses to go where they are meant to."""

from collections.abc import Iterable

from raceproof.ir.pointsto import LOADED
from raceproof.ir.scopes import Scope
from raceproof.ir.values import Allocation
from raceproof.results import Finding
from raceproof.smt.arithmetic import unwrapped
from raceproof.smt.booleans import all_of, negate, within
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.rewriting import Substitution
from raceproof.smt.solving.solver import Effort
from raceproof.smt.terms import FALSE, TRUE, Symbol, Term, combine, constant, monomials, subterms
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.protocol.symbols import Symbols
from raceproof.static.questions import Questions


def arrays_that_must_agree(findings: list[Finding], questions: Questions) -> list[str]:
    """All integer inputs, if one of these accesses is placed by several of them together, or by a search.

    To pick an unwritten element, one array is enough.
    """
    protocol = questions.protocol
    accesses = [*protocol.accesses, *protocol.trail.private]
    inputs = [
        each
        for each in dict.fromkeys(touch.allocation for touch in accesses)
        if _holds_integers(each) and not any(touch.writes for touch in accesses if touch.allocation is each)
    ]
    cursors = {symbol for each in accesses for symbol in _cursors(each)}
    must_agree = False
    for finding in findings:
        places = {(each.location[:2], each.mode, finding.array) for each in finding.accesses}
        touches = [
            each for each in accesses if (each.instruction.location[:2], each.mode, each.allocation.name) in places
        ]
        if not touches or (finding.kind == "race" and not all(_only_stores(each, accesses) for each in touches)):
            return []
        offsets = [unwrapped(each.offset, 32) for each in touches]
        start = _common_start(finding, offsets, protocol.symbols) if finding.kind == "race" else constant(0)
        if finding.kind == "race" and not _outermost(each - start for each in offsets):
            return []  # no contents can move the two threads apart
        if len(finding.lines) == 1 and any(_is_beyond_contents(finding, each, questions) for each in touches):
            return []
        for touch, offset in zip(touches, offsets, strict=True):
            bounds = (loop.continues for loop in touch.loops if loop.counter in touch.offset.variables)
            parts = _outermost([offset - start, *bounds])
            read = {each.subject[0] for each in parts if each.role == "contents"}.intersection(inputs)
            must_agree |= len(read) > (finding.kind != "uninitialised") or not cursors.isdisjoint(parts)
    return [each.name for each in inputs] if must_agree else []


def _is_beyond_contents(finding: Finding, touch: MemoryAccess, questions: Questions) -> bool:
    """Whether contents can keep the access from happening, but cannot put it right."""
    symbols = questions.protocol.symbols
    if finding.kind == "race":
        pairs = (Pair(symbols, scope) for scope in (Scope.BLOCK, Scope.GRID) if scope <= _scope(finding))
        return any(_two_threads_meet(pair, touch, questions) for pair in pairs)
    capacity = symbols.capacity(touch.allocation)
    if finding.kind != "out-of-bounds" or capacity is None or touch.reached is FALSE:
        return False
    return questions.never(Pair(symbols, Scope.THREAD), touch.reached, within(touch.offset, 0, -touch.size + capacity))


def _scope(race: Finding) -> Scope:
    return Scope.BLOCK if race.accesses[0].block == race.accesses[1].block else Scope.GRID


def _two_threads_meet(pair: Pair, store: MemoryAccess, questions: Questions) -> bool:
    """In one round, they read the same elements and make the same address of them, as in `out[start[t & 1] + k]`."""
    same_round = (pair.agree(loop.counter) for loop in store.loops)
    is_harmful = TRUE if store.value is None else negate(pair.agree(store.value))
    core = all_of(pair.exists, pair.both(store.reached), _computed_alike(pair, store.offset), *same_round, is_harmful)
    return questions.solver.decide(questions.complete(pair, core, (store, store)), Effort.WITNESS).model is not None


def _computed_alike(pair: Pair, term: Term) -> Term:
    """That the two threads agree in all that goes into the term, beside the contents of memory."""
    parts = []
    for each in subterms(term):
        plain = [part for part in each.args if not part.has_applications]
        if each.has_applications and each.op == "sum":
            plain = [combine((part, scale) for part, scale in monomials(each) if not part.has_applications)]
        parts += plain if each.has_applications else []
    return all_of(*map(pair.agree, parts)) if term.has_applications else pair.agree(term)


def _common_start(race: Finding, offsets: list[Term], symbols: Symbols) -> Term:
    """The summands that move both threads alike, as `start[b]` in `out[start[b] + k]` does within a block."""
    first, second = (
        Substitution(dict(zip(symbols.thread + symbols.block, each.thread + each.block, strict=True)))
        for each in race.accesses
    )
    return combine(
        (part, scale)
        for part, scale in monomials(offsets[0])
        if first(part) is second(part) and is_uniform(first(part))
        if all((part, scale) in monomials(each) for each in offsets)
    )


def _only_stores(touch: MemoryAccess, accesses: list[MemoryAccess]) -> bool:
    """Unlike `count[p[t] + q[t]]++`, which expects threads to meet."""
    reads = (each for each in accesses if each.allocation is touch.allocation and each.mode != "write")
    return touch.mode == "write" and all(each.offset is not touch.offset for each in reads)


def _holds_integers(array: Allocation) -> bool:
    is_input = array is not LOADED and array.space in ("global", "constant")
    return bool(is_input and array.element and [each.type.kind for each in array.element.fields] == ["int"])


def _outermost(roots: Iterable[Term]) -> list[Symbol]:
    """The approximated values that these are made of. In `p[q[t]]`, `q` only says which of `p` it is."""
    roots = list(roots)
    approximated = {each for each in subterms(*roots) if each.op == "apply" and each.symbol.approximated}
    outer = [*roots, *(part for each in subterms(*roots, known=set(approximated)) for part in each.args)]
    return [each.symbol for each in outer if each in approximated]


def _cursors(read: MemoryAccess) -> list[Symbol]:
    """The variables of a loop that have no closed form and say where it reads, as the position of a search does."""
    counters = {loop.counter for loop in read.loops} if read.mode == "read" else set()
    return [
        each.symbol
        for each in subterms(read.offset)
        if each.op == "apply" and each.symbol.role == "opaque" and each.symbol.subject is None
        if not counters.isdisjoint(each.variables)
    ]
