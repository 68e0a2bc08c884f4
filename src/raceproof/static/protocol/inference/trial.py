"""Runs one round of a loop on placeholders, to see how it changes the values that it carries.

    for (unsigned i = t; i < n; i += 64)

With a placeholder for `i`, the round ends with `i + 64` and goes on if `i < n`. From that come the closed forms, a
bound on the number of rounds, and the condition that the loop's counters have not wrapped.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.folding import signed_value
from raceproof.ir.values import Allocation, Constant, Register, Value
from raceproof.smt.arithmetic import Width, wrap
from raceproof.smt.booleans import all_of, conjuncts, within
from raceproof.smt.rewriting import Substitution, at
from raceproof.smt.terms import FALSE, TRUE, Symbol, Term, constant, variable
from raceproof.static.protocol import induction
from raceproof.static.protocol.inference import trips
from raceproof.static.protocol.inference.recurrences import Carried
from raceproof.static.protocol.inference.regions import Region
from raceproof.static.protocol.inference.thread import Thread, natural_width
from raceproof.static.protocol.inference.words import Word, word


class Edge(NamedTuple):
    source: ins.Block
    target: ins.Block
    guard: Term


class Trial(NamedTuple):
    """What one round on placeholders showed."""

    carried: list[Carried]
    counter: Term
    continues: Term
    exits: list[Edge]
    changes: list[tuple[Allocation, tuple[int, int]]]

    def in_round(self, counter: Term) -> tuple[dict[Carried, Word], Term]:
        """The carried values, and the condition that the loop's own counters have not wrapped."""
        values, unwrapped = {}, TRUE
        for each in self.carried:
            value, width = each.at(counter), each.width
            counts = self.is_counter(each)
            if counts and each.register.type.kind == "int":
                unwrapped = all_of(unwrapped, within(value.term, width.low, width.high))
            values[each] = (
                word(value.term, width.low, width.high) if counts or (each.grows and each.never_wraps) else value
            )
        return values, unwrapped

    def fits_in_round(self, number: Term) -> Term:
        """No counter has wrapped that could do so without a signed overflow."""
        counters = (each for each in self.carried if self.is_counter(each) and not each.never_wraps)
        return all_of(*(within(each.at(number).term, each.width.low, each.width.high) for each in counters))

    def catch_up(self) -> None:
        """Gives forms to the values that an inner loop moves on to a goal, and to those that then keep pace."""
        lost = [each for each in self.carried if not each.exact]
        firsts = {each.current: each.first.term for each in lost}
        if not any(induction.may_catch_up(each.following) for each in lost):
            return
        for each in sorted(lost, key=lambda each: len(each.following.variables & firsts.keys())):
            values, unwrapped = self.in_round(self.counter)
            known = {other.current: values[other].read(other.width).term for other in values if other.exact}
            if each.following.has_applications or not each.following.variables & firsts.keys() <= {
                each.current,
                *known,
            }:
                continue
            premise = all_of(
                unwrapped,
                *(Substitution(known)(test) for test in conjuncts(self.continues) if test.variables.isdisjoint(firsts)),
                *(within(value, old.low, old.high) for old, value in known.items()),
            )
            jump = Substitution({**known, **firsts})(each.following)
            for guess in (induction.after_jump(each.first.term, jump, self.counter), each.first.term + self.counter):
                if self._adopts(each, guess, known, premise):
                    break

    def _adopts(self, carried: Carried, guess: Term, known: dict[Term, Term], premise: Term) -> bool:
        def stored(value: Term) -> Term:
            return value if carried.never_wraps else wrap(value, carried.width)

        guess, low, high = stored(guess), carried.current.low, carried.current.high
        following = stored(Substitution({**known, carried.current: guess})(carried.following))
        if induction.is_kept(guess, following, self.counter, all_of(premise, within(guess, low, high))):
            carried.form, carried.exact = partial(_in_round, word(guess, low, high), self.counter), True
        return carried.exact

    def real_counter(self, line: int) -> tuple[Term, Term, bool]:
        """The real counter, the condition for going round again in its terms, and whether the loop always ends."""
        values, unwrapped = self.in_round(self.counter)
        closed = Substitution({each.current: value.read(each.width).term for each, value in values.items()})
        continues = closed(self.continues)
        most = trips.most_rounds(all_of(continues, unwrapped), self.counter)
        wraps = unwrapped is not TRUE and at(unwrapped, self.counter, most) is FALSE
        counters = [each for each in self.carried if self.is_counter(each) and not each.never_wraps]
        if wraps and counters and self.as_stored(constant(most))(self.continues) is TRUE:
            # The loop plainly goes on with a wrapped counter, so that cannot be assumed away.
            for each in counters:
                each.grows = False
            return self.real_counter(line)
        most = min(most, self.rounds_before_wrapping())
        open_size = any(term.symbol.open_size for term in continues.variables)
        return (
            variable(Symbol(f"round@{line}", "counter", 0, most, open_size=open_size)),
            continues,
            most < trips.ENDLESS,
        )

    def rounds_before_wrapping(self) -> int:
        """A bound for a loop with a narrow counter, if it is sure to end before that wraps."""
        narrow = [each for each in self.carried if each.grows and each.width.bits < 32]
        values = {each.current: each.at(self.counter).read(each.width).term for each in self.carried} if narrow else {}
        values.update({each.current: each.at(self.counter).term for each in narrow})
        most = trips.most_rounds(Substitution(values)(self.continues), self.counter) if narrow else trips.ENDLESS
        counter = variable(Symbol("round", "counter", 0, most))
        fit = all(within(each.at(counter).term, each.width.low, each.width.high) is TRUE for each in narrow)
        return most if fit else trips.ENDLESS

    def as_stored(self, number: Term) -> Substitution:
        """Turns the trial's terms into those of a round, with every carried value wrapped to its type."""
        values = {each.current: each.at(number).read(each.width).term for each in self.carried}
        return Substitution({**values, self.counter: number})

    def is_counter(self, carried: Carried) -> bool:
        tested = self.exits[0].guard.variables if self.exits else ()
        return carried.grows and carried.width.bits >= 32 and carried.current in tested


def _in_round(value: Word, counter: Term, number: Term) -> Word:
    return word(at(value.term, counter, number), value.low, value.high)


class Placeholders:
    """Makes the variables that stand for carried values, with the sign that the source gives them."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.binds: dict[object, ins.Bind] = {}
        self.signed_uses: dict[object, bool] = {}
        for instruction in thread.symbols.kernel.instructions():
            if isinstance(instruction, ins.Bind):
                self.binds.setdefault(instruction.value, instruction)
            elif isinstance(instruction, ins.Compare) and instruction.op[0] in "su":
                for operand in instruction.operands():
                    self.signed_uses.setdefault(operand, instruction.op[0] == "s")

    def carried(self, register: Register, phi: ins.Phi, region: Region) -> Carried:
        assert region.loop
        steps = [value for source, value in phi.incoming if source in region.loop.blocks]
        signed_steps = all(self._is_stepped(step, {register}, _is_signed) for step in steps) and set(steps) != {
            register
        }
        bind, kind = self.binds.get(register), register.type
        signed = signed_steps or (bind.signed if bind else self.signed_uses.get(register, natural_width(kind).signed))
        width = Width(kind.bits, signed and kind.kind == "int" and kind.bits > 1)
        name = bind.name if bind else f"a value of the loop at line {region.nodes[0].instructions[-1].location.line}"
        high = Width(64, True).high if kind.kind == "pointer" else width.high
        first = self.thread.registers[register].read(width)
        # An inner loop's tests are simpler for a value that is known not to be negative.
        rises = region.inner and first.low >= 0 and all(self._is_stepped(step, {register}, _rises) for step in steps)
        current = variable(Symbol(name, "auxiliary", 0 if rises else width.low, high))
        return Carried(register, name, width, first, current, signed_steps or kind.kind == "pointer")

    def _is_stepped(self, value: Value, seen: set[Register], how: Callable[[ins.Binary, set[Register]], bool]) -> bool:
        """Whether every way of changing the value is arithmetic of that kind."""
        if not isinstance(value, Register) or value in seen:
            return value in seen
        seen.add(value)
        step = self.thread.relevance.definitions.get(value)
        if isinstance(step, ins.Phi):
            return all(self._is_stepped(source, seen, how) for _, source in step.incoming)
        if isinstance(step, ins.Binary) and how(step, seen):
            return True
        seen.remove(value)
        return False


def _is_signed(step: ins.Binary, _: set[Register]) -> bool:
    return step.no_signed_wrap


def _rises(step: ins.Binary, earlier: set[Register]) -> bool:
    is_gain = step.op == "add" and isinstance(step.right, Constant) and signed_value(step.right) >= 0
    return is_gain and step.no_signed_wrap and step.left in earlier
