"""Decides a formula by a ladder of encodings, from cheap to thorough.

`unsat` from any rung that does not restrict the formula is a proof.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import NamedTuple

from raceproof.smt.arithmetic import DIVISIONS, few_values
from raceproof.smt.booleans import all_of, conjuncts, differ, equal
from raceproof.smt.rewriting import Model, Substitution, replacing
from raceproof.smt.solving import cases, lemmas
from raceproof.smt.solving.backend import Z3
from raceproof.smt.solving.bitvectors import BitVectorEncoding, width_of
from raceproof.smt.solving.encoding import Encoding
from raceproof.smt.solving.linear import LinearEncoding
from raceproof.smt.solving.query import QUICK_STEPS, THOROUGH_STEPS, UNKNOWN, UNSAT, Answer, Query
from raceproof.smt.solving.separation import Separation, simplified
from raceproof.smt.solving.shared_answers import SharedAnswers
from raceproof.smt.terms import FALSE, TRUE, Term, constant, in_order, subterms

_WORK_PER_QUERY = 100
_NARROW_BITS = 16
_MAX_GATES = 3000
_NONLINEAR = "nonlinear"
_GUESSED_SIZES = ((2, 3, 5), (5, 3, 2), (8,))  # for the first, second and third open stride, and so on
_SMALL_BOXES = (4, 70, 2100)
_MAX_SPLIT_DEPTH = 3


class Effort(IntEnum):
    GLANCE = 1  # the stage that is likeliest to give a proof
    PROOF = 2  # the cheap stages, which decide most queries
    WITNESS = 3  # and a search among small sizes
    ALL = 4


class _Shape(NamedTuple):
    """What decides which stages suit a formula."""

    bitwise: bool
    geometric: bool  # it has powers of two with an open exponent
    narrow: bool  # its bitwise operators work on few bits, and nothing else is hard for bit-vectors
    cheap_in_bits: bool
    strided: bool  # it multiplies or divides by an open size


def _shape_of(formula: Term) -> _Shape:
    terms = list(subterms(formula))
    strided = any(map(cases.has_open_stride, terms))
    geometric = any(term.op == "2**" for term in terms)
    few_bits = all(width_of(term) <= _NARROW_BITS for term in terms if term.op == "bitand")
    return _Shape(
        bitwise=any(term.op in ("bitand", "2**") for term in terms),
        geometric=geometric,
        narrow=few_bits and (geometric or not strided),
        cheap_in_bits=_multiplier_size(terms) < _MAX_GATES,
        strided=strided,
    )


class Solver(AbstractContextManager["Solver"]):
    """Raises OutOfTimeError once the deadline has passed."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.work = 0  # a measure that does not depend on the machine
        self.strides: set[Term] = set()  # sums by which the kernel multiplies
        self._backends: dict[str, Z3] = {}
        self._separated: dict[Term, Term] = {}
        self._answers: dict[Term, tuple[Answer, int]] = {}
        self._shared = SharedAnswers()

    def __exit__(self, *_: object) -> None:
        for backend in self._backends.values():
            backend.close()

    def open(self, formula: Term, encoding: Encoding, slot: str = "") -> Query:
        """Ends the previous query in the same slot and logic."""
        logic = "QF_NIA" if slot == _NONLINEAR else encoding.logic
        if logic + slot not in self._backends:
            self._backends[logic + slot] = Z3(logic, self.deadline)
        backend = self._backends[logic + slot]
        backend.deadline = self.deadline
        self.work += _WORK_PER_QUERY + sum(1 for _ in subterms(formula))
        return Query(formula, encoding, backend)

    def refutes(self, formula: Term, effort: Effort = Effort.PROOF) -> bool:
        """A quick attempt, for when `False` costs only time or precision."""
        return self.decide(formula, effort) is UNSAT

    def decide(self, formula: Term, effort: Effort = Effort.ALL) -> Answer:
        answer, spent = self._answers.get(formula, (UNKNOWN, 0))
        if answer is UNKNOWN and effort > spent:
            if known := self._shared.find(formula, effort):
                answer, effort_here = known[0], spent
                self.work += known[1]
            else:
                before = self.work
                answer, effort_here = self._climb(formula, effort, _MAX_SPLIT_DEPTH, spent), effort
                self._shared.add(formula, answer, effort, self.work - before)
            self._answers[formula] = (answer, effort_here)
        return answer

    def _climb(self, formula: Term, effort: Effort, splits: int, spent: int = 0) -> Answer:
        for answer in self._attempts(formula, effort, splits, spent):
            if answer.status == "unsat":
                return UNSAT
            if answer.model and answer.model.value(formula):
                return answer
        return UNKNOWN

    def _attempts(self, given: Term, effort: Effort, splits: int, spent: int) -> Iterator[Answer]:
        """The stages up to `effort`, less those that were `spent` on the formula before."""
        formula = self._separated.get(given) or simplified(given)
        if formula is FALSE:
            yield UNSAT
        shape = _shape_of(formula)
        if shape.geometric and (lean := cases.without_open_shifts(formula)) is not formula:
            yield Answer("unsat" if self.refutes(lean, min(effort, Effort.PROOF)) else "unknown")
        elif not spent:
            yield from self._in_bits(formula, shape, is_case=splits < _MAX_SPLIT_DEPTH)
        if shape.strided and not spent:
            if (lean := cases.without_grid_formulas(formula)) is not formula:
                yield Answer("unsat" if self.refutes(lean, Effort.GLANCE) else "unknown")
            bare = LinearEncoding(explains_products=False)
            separation = Separation(self.open(formula, bare), bare, in_order(self.strides))
            yield from separation.attempts()
            formula = self._separated[given] = separation.formula
            if (lean := cases.without_defining_products(given)) is not given:
                yield Answer("unsat" if self.refutes(lean, Effort.GLANCE) else "unknown")
        if shape.strided and effort is Effort.GLANCE:
            return
        seeks_witness = spent < Effort.WITNESS <= effort
        if shape.strided and seeks_witness:
            yield from (Answer("sat", self._model_at(formula, sizes)) for sizes in _GUESSED_SIZES)
        fresh = spent < (Effort.PROOF if shape.strided else Effort.GLANCE)
        linear = LinearEncoding()
        query = self.open_linear(formula, linear)
        if fresh:
            yield query.check(QUICK_STEPS)
        if linear.products and self._explain_more(query.encoded, linear) and fresh:
            yield query.check(QUICK_STEPS * 2)
        if fresh and shape.bitwise and shape.cheap_in_bits and not shape.narrow:
            yield self.open(formula, BitVectorEncoding()).check(QUICK_STEPS * 4)
        if seeks_witness and linear.products:
            yield Answer("sat", query.small_model())
            yield query.search(TRUE, 4)
        if effort is Effort.ALL:
            yield from self._thoroughly(query, shape, splits, has_products=bool(linear.products))

    def _in_bits(self, formula: Term, shape: _Shape, is_case: bool) -> Iterator[Answer]:
        geometric = shape.geometric and not is_case
        if geometric and (formula.has_applications or not shape.narrow):
            yield Answer(self._open_without_bits(formula).check(QUICK_STEPS).status)
        if shape.bitwise and shape.cheap_in_bits and shape.narrow:
            yield self.open(formula, BitVectorEncoding()).check(QUICK_STEPS * (2 if geometric else 4))
        if geometric:
            yield self._mask_by_mask(formula)

    def _thoroughly(self, query: Query, shape: _Shape, splits: int, has_products: bool) -> Iterator[Answer]:
        formula = query.formula
        if shape.bitwise and shape.cheap_in_bits:
            yield self.open(formula, BitVectorEncoding()).check(THOROUGH_STEPS)
        if splits and (hard := cases.hard_variable(list(subterms(formula)))):
            yield self._by_cases(formula, *hard, splits - 1)
            return
        query.add_all_limits()
        yield query.check(THOROUGH_STEPS)
        if has_products:
            exact = LinearEncoding()
            query = self.open_linear(formula, exact, _NONLINEAR)
            query.add_all_limits()
            query.backend.extend(exact.script() + exact.exact_products())
            yield query.check(THOROUGH_STEPS // 4)
        yield Answer("sat", self._small_in_bits(formula))
        if shape.cheap_in_bits and not shape.bitwise:
            yield self.open(formula, BitVectorEncoding()).check(THOROUGH_STEPS)

    def _model_at(self, formula: Term, sizes: tuple[int, ...]) -> Model | None:
        """Searches with the open strides near these values."""
        inside = simplified(formula)
        fixed = cases.sizes_near(inside, sizes)
        inside = cases.propagated(cases.propagated(Substitution(fixed)(inside)))
        model = None if inside is FALSE else self.open_linear(inside, LinearEncoding()).check(QUICK_STEPS).model
        model = model and model.outside({subject: constant(value) for subject, value in fixed.items()})
        return model if model and model.value(formula) else None

    def open_linear(self, formula: Term, linear: LinearEncoding, slot: str = "") -> Query:
        query = self.open(formula, linear, slot)
        formula = query.encoded
        linear.branch_on(digit for index in _compared(conjuncts(formula))[:3] for digit in lemmas.digits(index))
        if linear.products:
            linear.explain(lemmas.of_polynomials(_compared(conjuncts(formula)), in_order(self.strides)))
            linear.explain(lemmas.of_divisions(list(linear.divisions)))
            linear.explain(lemmas.of_polynomials(lemmas.operand_gaps(subterms(formula)), in_order(self.strides)))
        return query

    def _explain_more(self, formula: Term, linear: LinearEncoding) -> bool:
        terms = list(subterms(formula))
        compared = _compared(terms) + [term.args[0] for term in terms if term.op == "wrap"]
        more = linear.explain(lemmas.of_polynomials(compared, in_order(self.strides)))
        return linear.explain(lemmas.of_pairs(linear.products)) or more

    def _small_in_bits(self, formula: Term) -> Model | None:
        """Searches with every variable in a small box, where bit-vectors are narrow and products cheap."""
        for limit in _SMALL_BOXES:
            box = {
                term: cases.boxed(term, limit) for term in in_order(formula.variables) if term.symbol.role != "thread"
            }
            inside = Substitution(box)(formula)
            model = None if inside is FALSE else self.open(inside, BitVectorEncoding()).check(QUICK_STEPS * 6).model
            if model and (model := model.outside(box)).value(formula):
                return model
        return None

    def _mask_by_mask(self, formula: Term) -> Answer:
        """Threads in one phase of a sorting network share its stride, and each value of that is an easy case."""
        query = self._open_without_bits(formula)
        twins = cases.twins_in_masks(formula)
        if any(query.check(QUICK_STEPS, differ(*pair)) != UNSAT for pair in twins.items()):
            return UNKNOWN
        joined = Substitution(twins)(formula)
        mask = cases.commonest_mask(joined)
        values = mask and few_values(mask)
        if not (mask and values):
            return UNKNOWN
        for value in sorted(values):
            case = all_of(replacing(joined, {mask: constant(value)}), equal(mask, value))
            if case is not FALSE and self._open_without_bits(case).check(QUICK_STEPS) != UNSAT:
                answer = self._climb(case, Effort.PROOF, 0)
                if answer is not UNSAT:
                    return Answer("sat", answer.model and answer.model.outside(twins))
        return UNSAT

    def _open_without_bits(self, formula: Term) -> Query:
        return self.open(cases.without_bits(formula), LinearEncoding(explains_products=False))

    def _by_cases(self, formula: Term, subject: Term, values: list[int], splits: int) -> Answer:
        result = UNSAT
        for value in values:
            answer = self._climb(cases.propagated(Substitution({subject: value})(formula)), Effort.ALL, splits)
            if answer.model:
                answer.model.variables[subject] = value
                if answer.model.value(formula):
                    return answer
            if answer.status != "unsat":
                result = UNKNOWN
        return result


def _compared(terms: Iterable[Term]) -> list[Term]:
    """The polynomials in comparisons, equations and the longest first: those are the differences of addresses."""
    comparisons = [term for term in terms if term.op in ("<=0", "==0")]
    return [term.args[0] for term in sorted(comparisons, key=lambda term: (term.op != "==0", -len(term.args[0].args)))]


def _multiplier_size(terms: list[Term]) -> int:
    """Roughly how many gates the products and quotients need as bit-vectors."""
    return sum(
        width_of(term) * min(map(width_of, term.args)) if term.op == "product" else 3 * width_of(term.args[0]) ** 2
        for term in terms
        if (term.op == "product" and not any(map(few_values, term.args)))
        or (term.op in DIVISIONS and not few_values(term.args[1]))
    )
