"""Terms as signed bit-vectors, each just wide enough for its interval. Exact, and quick when narrow."""

from raceproof.smt.arithmetic import MAX_EXPONENT
from raceproof.smt.solving.encoding import Encoding
from raceproof.smt.terms import Term, constant_part, monomials


def width_of(term: Term) -> int:
    return max(term.high, ~term.low, 1).bit_length() + 1


def _literal(value: int, width: int) -> str:
    return f"(_ bv{value % (1 << width)} {width})"


def _resized(text: str, width: int, wanted: int) -> str:
    if wanted == width:
        return text
    return f"((_ sign_extend {wanted - width}) {text})" if wanted > width else f"((_ extract {wanted - 1} 0) {text})"


class BitVectorEncoding(Encoding):
    logic = "QF_BV"

    def decode(self, term: Term, value: int) -> int:
        return value - (value >> width_of(term) - 1 << width_of(term))

    def _at_width(self, term: Term, width: int) -> str:
        return _literal(term.low, width) if term.is_constant else _resized(self.name(term), width_of(term), width)

    def _declare(self, term: Term) -> None:
        name, width = self.name(term), width_of(term)
        self._lines.append(
            f"(declare-const {name} (_ BitVec {width}))"
            f"(assert (bvsle {_literal(term.low, width)} {name}))(assert (bvsle {name} {_literal(term.high, width)}))"
        )
        if term.stride > 1:
            wide = max(width, term.stride.bit_length() + 1)
            rest = f"(bvsrem {self._at_width(term, wide)} {_literal(term.stride, wide)})"
            self._lines.append(f"(assert (= {rest} {_literal(0, wide)}))")

    def _add_operation(self, term: Term) -> None:
        if term.op in ("<=0", "==0"):
            self._define(term, "Bool", self._comparison(term))
            return
        width = width_of(term)
        # Ring operations are right in their low bits; the others need their operands whole.
        wide = width if term.op in ("sum", "product", "bitand") else max(width, *map(width_of, term.args), 8)
        text = _resized(self._operation(term, wide), wide, width)
        self._define(term, f"(_ BitVec {width})", text)

    def _comparison(self, term: Term) -> str:
        # Two sides, since bit-blasting sees `x == y` at once but must search for `x - y == 0`.
        difference = term.args[0]
        offset = constant_part(difference)
        size = abs(offset) + sum(abs(scale) * max(part.high, -part.low) for part, scale in monomials(difference))
        width = size.bit_length() + 1
        left, right = (
            self._sum([(part, sign * scale) for part, scale in monomials(difference) if sign * scale > 0], extra, width)
            for sign, extra in ((1, max(offset, 0)), (-1, max(-offset, 0)))
        )
        return f"({'bvsle' if term.op == '<=0' else '='} {left} {right})"

    def _sum(self, parts: list[tuple[Term, int]], offset: int, width: int) -> str:
        text = _literal(offset, width)
        for part, scale in parts:
            scaled = f"(bvmul {_literal(abs(scale), width)} {self._at_width(part, width)})"
            text = f"({'bvadd' if scale > 0 else 'bvsub'} {text} {scaled})"
        return text

    def _operation(self, term: Term, width: int) -> str:
        if term.op == "sum":
            return self._sum(list(monomials(term)), constant_part(term), width)
        if term.op == "choice":
            return f"(ite {self.name(term.args[0])} {' '.join(self._at_width(arm, width) for arm in term.args[1:])})"
        operands = [self._at_width(arg, width) for arg in term.args]
        joined, zero = " ".join(operands), _literal(0, width)
        match term.op:
            case "group":
                return joined
            case "product":
                return f"(bvmul {joined})"
            case "bitand":
                return f"(bvand {joined})"
            case "min" | "max":
                return f"(ite ({'bvsle' if term.op == 'min' else 'bvsge'} {joined}) {joined})"
            case "wrap":
                bits, signed = term.data[0]
                return f"((_ {'sign' if signed else 'zero'}_extend {width - bits}) ((_ extract {bits - 1} 0) {joined}))"
            case "2**":
                return f"(bvshl {_literal(1, width)} {self._exponent(term, width)})"
            case "/" | "%":
                return f"(ite (= {operands[1]} {zero}) {zero} ({'bvsdiv' if term.op == '/' else 'bvsrem'} {joined}))"
        divisor = term.args[1]
        if divisor.op == "2**" or (divisor.is_constant and divisor.low.bit_count() == 1):
            if term.op == "mod":
                return f"(bvand {operands[0]} (bvsub {operands[1]} {_literal(1, width)}))"
            return f"(bvashr {operands[0]} {self._exponent(divisor, width)})"
        if term.args[0].low >= 0:
            return f"({'bvurem' if term.op == 'mod' else 'bvudiv'} {joined})"
        if term.op == "mod":
            return f"(bvsmod {joined})"
        below = f"(bvnot (bvudiv (bvnot {operands[0]}) {operands[1]}))"
        return f"(ite (bvslt {operands[0]} {zero}) {below} (bvudiv {joined}))"

    def _exponent(self, power: Term, width: int) -> str:
        if power.is_constant:
            return _literal(power.low.bit_length() - 1, width)
        wide = max(width_of(power.args[0]), 8)
        text, zero, most = self._at_width(power.args[0], wide), _literal(0, wide), _literal(MAX_EXPONENT, wide)
        return _resized(f"(ite (bvslt {text} {zero}) {zero} (ite (bvsgt {text} {most}) {most} {text}))", wide, width)
