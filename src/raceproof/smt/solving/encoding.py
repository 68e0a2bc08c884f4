"""What the encodings of terms as SMT-LIB text have in common."""

from abc import ABC, abstractmethod
from collections import defaultdict
from itertools import count

from raceproof.smt.booleans import all_of, any_of, equal, implies
from raceproof.smt.terms import FALSE, TRUE, Symbol, Term, subterms

_MAX_CONGRUENT = 6
_CONNECTIVES = {"all": "and", "not": "not"}


class Encoding(ABC):
    """Names each term once, and gathers the facts that its atoms need."""

    logic: str

    def __init__(self) -> None:
        self.unknowns: list[Term] = []  # variables and applications
        self._lines: list[str] = []
        self._seen: set[Term] = set()
        self._applications: dict[tuple[Symbol, int], list[Term]] = defaultdict(list)
        self._facts: list[Term] = []
        self._flags = count()

    def require(self, fact: Term) -> None:
        self._facts.append(fact)

    def flag(self, condition: Term) -> str:
        """A literal that can be assumed to make the condition hold."""
        name = f"f{next(self._flags)}"
        self._lines.append(f"(declare-const {name} Bool)(assert (=> {name} {self._encode(condition)}))")
        return name

    def script(self) -> str:
        """The text for all that was required since the last call."""
        self._flush()
        text, self._lines = "\n".join(self._lines), []
        return text

    def _flush(self) -> None:
        while self._facts:
            fact = self._facts.pop()
            if fact is not TRUE:
                self._lines.append(f"(assert {self._encode(fact)})")

    def name(self, term: Term) -> str:
        return term.op if term is TRUE or term is FALSE else f"t{term.serial}"

    def _encode(self, root: Term) -> str:
        for term in subterms(root, known=self._seen):
            if term.op in _CONNECTIVES:
                self._define(term, "Bool", f"({_CONNECTIVES[term.op]} {' '.join(map(self.name, term.args))})")
            elif term.op in ("variable", "apply"):
                self._add_unknown(term)
            elif term.op not in ("constant", "true", "false"):
                self._add_operation(term)
        return self.name(root)

    def _define(self, term: Term, sort: str, text: str) -> None:
        self._lines.append(f"(define-fun t{term.serial} () {sort} {text})")

    def _add_unknown(self, term: Term) -> None:
        self.unknowns.append(term)
        self._declare(term)
        if term.symbol.choices:
            self.require(any_of(*(equal(term, choice) for choice in term.symbol.choices)))
        if term.op == "apply":
            # Float arithmetic is applied hundreds of times, and matters only between look-alikes.
            alike = self._applications[term.symbol, term.size if term.symbol.role == "function" else 0]
            for other in alike[-_MAX_CONGRUENT if term.symbol.role == "function" else 0 :]:
                self.require(implies(all_of(*map(equal, term.args, other.args)), equal(term, other)))
            alike.append(term)

    @abstractmethod
    def _declare(self, term: Term) -> None:
        """Makes the term an unknown within its interval, and a multiple of its stride if it is a symbol."""

    @abstractmethod
    def _add_operation(self, term: Term) -> None: ...

    def decode(self, term: Term, value: int) -> int:
        return value
