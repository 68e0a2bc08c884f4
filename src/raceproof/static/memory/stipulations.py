"""The conditions that a memory proof has taken on so far, and how they are shown."""

from raceproof.core.expression import ArrayFact, Expression, Number, Operation
from raceproof.ir.values import Allocation
from raceproof.smt.arithmetic import bit_and
from raceproof.smt.booleans import all_of, at_most, equal
from raceproof.smt.rewriting import at
from raceproof.smt.terms import TRUE, Term, constant_part, in_order, monomials
from raceproof.static.memory.indices import is_fixed
from raceproof.static.memory.inequalities import Needs
from raceproof.static.memory.phrasing import phrased


def element_needs(needs: Needs) -> list[Term]:
    """The elements of index arrays that these take not to be negative."""
    tests = (each for each in in_order(needs) if not is_fixed(each))
    return [element for test in tests for element, _ in monomials(test.args[0])]


class Stipulations:
    def __init__(self) -> None:
        self.tests: dict[Term, bool] = {}  # on sizes; True for those that `statements` already say
        self.statements: dict[Expression, None] = {}  # lengths, ranges and `in_bounds`
        self._not_negative: dict[Allocation, Term] = {}  # index arrays, each with one of its elements

    def __bool__(self) -> bool:
        return bool(self.tests or self.statements or self._not_negative)

    @property
    def condition(self) -> Term:
        return all_of(*self.tests)

    def new_tests(self, needs: Needs) -> list[Term]:
        return [each for each in in_order(needs) if is_fixed(each) and each not in self.tests and each is not TRUE]

    def add(self, needs: Needs) -> None:
        self.tests.update(dict.fromkeys(self.new_tests(needs), False))
        self._not_negative.update((each.symbol.subject[0], each) for each in element_needs(needs))

    def expressions(self) -> list[Expression]:
        """Lengths first, then ranges, then sizes."""
        ranged = {each.array for each in self.statements if isinstance(each, ArrayFact) and each.kind == "range"}
        ranges = [
            ArrayFact("range", array.name, (Number(0), Number(element.high + 1)))
            for array, element in self._not_negative.items()
            if array.name not in ranged
        ]
        tests = [each for each, is_said in self.tests.items() if not is_said and not self._is_implied(each)]
        tests = _with_equations(tests)
        statements = sorted(self.statements, key=lambda each: isinstance(each, ArrayFact))
        return [*statements, *ranges, *map(as_expression, tests)]

    def _is_implied(self, test: Term) -> bool:
        """`n >= 0` by `n > 0`, and `n <= 256` by `n <= 128`."""
        others = (each for each in self.tests if each is not test and each.op == test.op == "<=0")
        gaps = (each.args[0] - test.args[0] for each in others if not self.tests[each])
        return any(gap.is_constant and gap.low > 0 for gap in gaps)


def _with_equations(tests: list[Term]) -> list[Term]:
    """`n == 128` for `n <= 128`, `n >= 128` and `n % 32 == 0`."""
    for size in in_order({each for test in tests for each in test.variables}):
        limits = (-constant_part(test.args[0]) for test in tests if test.op == "<=0")
        only = next((each for each in limits if {at_most(size, each), at_most(each, size)} <= set(tests)), None)
        if only is not None:
            tests = [equal(size, only), *(each for each in tests if at(each, size, only) is not TRUE)]
    return tests


def as_expression(test: Term) -> Expression:
    expression = _as_power_of_two(test) or _as_multiple(test) or phrased(test)
    assert expression is not None
    return expression


def is_sayable(test: Term) -> bool:
    return (_as_power_of_two(test) or phrased(test)) is not None


def _as_multiple(test: Term) -> Expression | None:
    """A remainder that cannot be negative is tested with `<=`."""
    rest = phrased(test.args[0]) if test.op == "<=0" and test.args[0].op == "mod" else None
    return rest and Operation("==", (rest, Number(0)))


def _as_power_of_two(test: Term) -> Expression | None:
    for size in test.variables if len(test.variables) == 1 else ():
        if test is is_power_of_two(size) and (name := phrased(size)):
            return Operation("==", (Operation("&", (name, Operation("-", (name, Number(1))))), Number(0)))
    return None


def is_power_of_two(size: Term) -> Term:
    return equal(bit_and(size, size - 1), 0)
