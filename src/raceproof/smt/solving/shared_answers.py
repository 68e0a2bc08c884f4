"""Shares the solver's answers between processes, such as those that check the instances of one template.

    k<float, 256> and k<half, 256> both ask whether `t + 256 * k == t' + 256 * k'` can hold for two threads

A formula is known by a digest of its structure, its constants and the bounds of each of its terms. Within one solver,
different unknowns have different digests, so two formulas with one digest are the same up to a renaming. A model is
still evaluated again before it counts.
"""

import contextlib
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from raceproof.smt.rewriting import Model
from raceproof.smt.solving.query import UNKNOWN, UNSAT, Answer
from raceproof.smt.terms import Symbol, Term, constant_part, monomials, subterms

_COMMUTATIVE = ("all", "product", "min", "max", "bitand")


class _Record(NamedTuple):
    status: str
    effort: int  # that was spent, if there is no answer
    work: int
    values: dict[str, int]  # of a model's unknowns, by their digests


class _AnswerFile:
    """One record to a line. Each is appended by a single write, and a line that is not whole is passed over."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.records: dict[str, _Record] = {}
        with contextlib.suppress(OSError), path.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError):
                    digest, *fields = json.loads(line)
                    self._keep(digest, _Record(*fields))

    def _keep(self, digest: str, record: _Record) -> None:
        known = self.records.get(digest)
        if known is None or (
            known.status == "unknown" and (record.status != "unknown" or record.effort > known.effort)
        ):
            self.records[digest] = record

    def add(self, digest: str, record: _Record) -> None:
        self._keep(digest, record)
        with contextlib.suppress(OSError), self._path.open("ab", buffering=0) as file:
            file.write(json.dumps([digest, *record]).encode() + b"\n")


_current: _AnswerFile | None = None


@contextlib.contextmanager
def shared_through(path: Path) -> Iterator[None]:
    """Solvers that are made meanwhile take answers from this file, and add their own."""
    global _current
    outer, _current = _current, _AnswerFile(path)
    try:
        yield
    finally:
        _current = outer


class SharedAnswers:
    """One solver's view of them."""

    def __init__(self) -> None:
        self._file = _current
        self._digests: dict[Term, str] = {}
        self._seen: set[Term] = set()
        self._symbols: dict[Symbol, object] = {}
        self._namesakes: Counter[object] = Counter()

    def find(self, formula: Term, effort: int) -> tuple[Answer, int] | None:
        """The answer, and the work that it took."""
        record = self._file.records.get(self._digest(formula)) if self._file else None
        if record is None or (record.status == "unknown" and record.effort < effort):
            return None
        if record.status != "sat":
            return UNSAT if record.status == "unsat" else UNKNOWN, record.work
        values = {term: record.values[self._digests[term]] for term in _unknowns(formula)}
        model = Model({term: value for term, value in values.items() if term.op == "variable"})
        return (Answer("sat", model), record.work) if model.value(formula, values) else None

    def add(self, formula: Term, answer: Answer, effort: int, work: int) -> None:
        if self._file:
            digest, model = self._digest(formula), answer.model
            values = {self._digests[term]: model.value(term) for term in _unknowns(formula)} if model else {}
            status = "sat" if model else "unsat" if answer is UNSAT else "unknown"
            self._file.add(digest, _Record(status, effort, work, values))

    def _digest(self, formula: Term) -> str:
        digests = self._digests
        for term in list(subterms(formula, known=self._seen)):
            parts: object
            if term.op == "sum":
                parts = sorted([(digests[part], scale) for part, scale in monomials(term)]), constant_part(term)
            elif term.op in _COMMUTATIVE:
                parts = sorted([digests[arg] for arg in term.args])
            else:
                data = self._described(term.symbol) if term.op in ("variable", "apply") else term.data
                parts = [digests[arg] for arg in term.args], data
            text = ascii((term.op, parts, term.low, term.high, term.stride))
            digests[term] = hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
        return digests[formula]

    def _described(self, symbol: Symbol) -> object:
        """All that simplification reads of it, and a number that tells it from others of which that is the same."""
        if symbol not in self._symbols:
            limits = sorted((sorted(each.symbol.name for each in sizes), most) for sizes, most in symbol.product_limits)
            ceiling = symbol.ceiling and ([each.symbol.name for each in symbol.ceiling.variables], symbol.ceiling.high)
            looks = ascii((symbol.name, symbol.role, symbol.low, symbol.high, symbol.choices, limits, ceiling))
            self._namesakes[looks] += 1
            self._symbols[symbol] = looks, self._namesakes[looks]
        return self._symbols[symbol]


def _unknowns(formula: Term) -> Iterator[Term]:
    return (term for term in subterms(formula) if term.op in ("variable", "apply"))
