"""Terms as linear integer arithmetic. Products and bitwise operators are abstracted, so only `unsat` is certain."""

from collections.abc import Iterable

from raceproof.smt import arithmetic
from raceproof.smt.booleans import all_of, any_of, at_most, differ, either, equal, implies, less, within
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.rewriting import rebuild
from raceproof.smt.solving.encoding import Encoding
from raceproof.smt.solving.lemmas import Factoring, bit_and_lemma, product_lemma
from raceproof.smt.terms import ZERO, Term, constant, constant_part, monomials, product

_MAX_RELATED = 6


def _number(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"


class LinearEncoding(Encoding):
    logic = "QF_LIA"

    def __init__(self, explains_products: bool = True) -> None:
        super().__init__()
        self._explains_products = explains_products
        self.products: list[Term] = []
        self.divisions: dict[Factoring, None] = {}  # divisor and quotient, where the divisor is not constant
        self._factorings: dict[Factoring, None] = {}
        self._explained = 0
        self._bit_ands: list[Term] = []

    def explain(self, factorings: Iterable[Factoring]) -> bool:
        """Adds the lemma for each product, and tells whether any was new."""
        known = len(self._factorings)
        self._factorings.update(dict.fromkeys(factorings))
        return len(self._factorings) > known

    def branch_on(self, terms: Iterable[Term]) -> None:
        for name in map(self._encode, dict.fromkeys(terms)):
            self._lines.append(f"(assert (or (= {name} 0) (>= {name} 1) (<= {name} (- 1))))")

    def _flush(self) -> None:
        super()._flush()
        while pending := list(self._factorings)[self._explained :]:
            self._explained += len(pending)
            for left, right in pending:
                names = [self._encode(term) for term in (left, right, left * right)]
                self._lines.append(f"(assert {product_lemma((left, right), *names)})")
            super()._flush()

    def name(self, term: Term) -> str:
        return _number(term.low) if term.is_constant else super().name(term)

    def _declare(self, term: Term) -> None:
        name = self.name(term)
        self._lines.append(f"(declare-const {name} Int)(assert (<= {_number(term.low)} {name} {_number(term.high)}))")
        if term.stride > 1 and term.op in ("variable", "apply"):
            self._lines.append(f"(declare-const m{name} Int)(assert (= {name} (* {term.stride} m{name})))")

    def _add_operation(self, term: Term) -> None:
        names = [self.name(arg) for arg in term.args]
        match term.op:
            case "<=0" | "==0":
                self._define(term, "Bool", f"({'<=' if term.op == '<=0' else '='} {names[0]} 0)")
            case "sum":
                parts = (f"(* {_number(scale)} {self.name(monomial)})" for monomial, scale in monomials(term))
                self._define(term, "Int", f"(+ {' '.join(parts)} {_number(constant_part(term))})")
            case "group":
                self._define(term, "Int", names[0])
            case "choice":
                self._define(term, "Int", f"(ite {' '.join(names)})")
            case "min" | "max":
                relation = "<=" if term.op == "min" else ">="
                self._define(term, "Int", f"(ite ({relation} {' '.join(names)}) {' '.join(names)})")
            case "wrap":
                self._add_wrap(term, names[0])
            case "2**":
                text = str(term.high)
                for exponent in reversed(range(term.low.bit_length() - 1, term.high.bit_length() - 1)):
                    text = f"(ite (<= {names[0]} {exponent}) {1 << exponent} {text})"
                self._declare(term)
                self._lines.append(f"(assert (= {self.name(term)} {text}))")
            case "product":
                self._add_product(term)
            case "bitand":
                self._add_bit_and(term)
            case _:
                self._add_division(term)

    def _add_wrap(self, term: Term, inner: str) -> None:
        name, size = self.name(term), 1 << term.data[0].bits
        fewest, most = ((bound - term.low) // size for bound in (term.args[0].low, term.args[0].high))
        self._declare(term)
        self._lines.append(
            f"(declare-const w{name} Int)(assert (<= {_number(fewest)} w{name} {_number(most)}))"
            f"(assert (= {inner} (+ {name} (* {size} w{name}))))"
            f"(assert (or (= w{name} 0) (<= w{name} (- 1)) (>= w{name} 1)))"
        )

    def _split_on_operand(self, term: Term) -> bool:
        """Gives the term exactly, case by case, if an operand has few values."""
        options = [
            (len(values), position, values)
            for position, operand in enumerate(term.args)
            if not operand.is_constant
            and (position or term.op in ("product", "bitand"))
            and (values := arithmetic.few_values(operand))
        ]
        if not options:
            return False
        _, position, values = min(options)
        operand = term.args[position]
        values = frozenset(value for value in values if operand.low <= value <= operand.high)
        self.require(any_of(*(equal(operand, value) for value in values)))
        for value in sorted(values):
            case = rebuild(term, [*term.args[:position], constant(value), *term.args[position + 1 :]])
            self.require(implies(equal(operand, value), equal(term, case)))
        return True

    def _add_product(self, term: Term) -> None:
        self._declare(term)
        self.products.append(term)
        if not self._explains_products or self._split_on_operand(term):
            return
        for position, factor in enumerate(term.args[: 1 if len(term.args) == 2 else None]):
            self.explain([(factor, product(term.args[:position] + term.args[position + 1 :]))])

    def _add_bit_and(self, term: Term) -> None:
        self._declare(term)
        if not self._split_on_operand(term):
            left, right = term.args
            self.require(implies(equal(left, right), equal(term, left)))
            for operand in term.args:
                self.require(implies(at_most(0, operand), within(term, 0, operand)))
            for other in self._bit_ands[-_MAX_RELATED:]:
                self.require(bit_and_lemma(term, other))
            self._bit_ands.append(term)
            if min(left.low, right.low) >= 0:
                self.require(less(left + right - term, 1 << max(left.high, right.high).bit_length()))

    def _add_division(self, term: Term) -> None:
        self._declare(term)
        top, bottom = term.args
        if self._split_on_operand(term) and term.op in ("//", "/"):
            return
        if term.op in ("mod", "%"):
            ratio = (arithmetic.floor_divide if term.op == "mod" else arithmetic.quotient)(top, bottom)
            if bottom.is_constant or not arithmetic.few_values(bottom):
                self.require(either(equal(bottom, 0), equal(term, 0), equal(term, top - bottom * ratio)))
                self._bound_remainder(term.op == "mod", top, bottom, ratio, term)
            return
        self._bound_remainder(term.op == "//", top, bottom, term, top - bottom * term)

    def _bound_remainder(self, floors: bool, top: Term, bottom: Term, ratio: Term, rest: Term) -> None:
        if (bottom, ratio) in self.divisions and ratio.args == (top, bottom):
            return
        if not bottom.is_constant:
            self.divisions[bottom, ratio] = None
        if floors:
            self.require(within(rest, 0, bottom - 1))
            return
        signed_like_top = either(at_most(0, top), at_most(0, rest), at_most(rest, 0))
        small = either(less(ZERO, bottom), within(rest, -bottom + 1, bottom - 1), within(rest, bottom + 1, -bottom - 1))
        self.require(either(differ(bottom, 0), all_of(signed_like_top, small), equal(ratio, 0)))

    def multipliers(self) -> list[Term]:
        """Factors whose values make every product linear: sizes and arguments rather than thread numbers."""

        def varies(factor: Term) -> tuple[bool, int]:
            return not is_uniform(factor) or factor.has_applications, factor.high - factor.low

        abstract = [term for term in self.products if not any(map(arithmetic.few_values, term.args))]
        return list(dict.fromkeys(factor for term in abstract for factor in sorted(term.args, key=varies)[:-1]))

    def linearise(self, values: dict[Term, int]) -> None:
        """Makes the products exact wherever the multipliers have these values."""
        for term in list(self.products):
            fixed = [factor for factor in term.args if factor in values]
            there = rebuild(term, [constant(values[factor]) if factor in values else factor for factor in term.args])
            self.require(implies(all_of(*(equal(factor, values[factor]) for factor in fixed)), equal(term, there)))

    def exact_products(self) -> str:
        """The text that ends the abstraction of products."""
        return "".join(
            f"(assert (= t{term.serial} (* {' '.join(map(self.name, term.args))})))" for term in self.products
        )
