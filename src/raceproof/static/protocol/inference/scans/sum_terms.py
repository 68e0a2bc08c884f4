"""Gives the symbolic thread the prefix sums that a run of the whole block has found, as terms."""

from raceproof.ir import instructions as ins
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import Register
from raceproof.smt.arithmetic import floor_divide, wrap
from raceproof.smt.rewriting import Substitution, replacing
from raceproof.smt.terms import Symbol, Term, constant, variable
from raceproof.static.protocol.inference.scans.block_run import Scans, find_scans
from raceproof.static.protocol.inference.scans.patterns import End
from raceproof.static.protocol.inference.scans.values import Data, Spread
from raceproof.static.protocol.inference.thread import Thread, natural_width
from raceproof.static.protocol.inference.words import Word, word
from raceproof.static.protocol.prefix_sums import PrefixSum, sum_before
from raceproof.static.protocol.symbols import Domain


class ScanResults:
    def __init__(self, thread: Thread) -> None:
        self._thread, symbols = thread, thread.symbols
        x, y, z = (size.low if size.is_constant else 0 for size in symbols.block_size)
        self._threads = x * y * z
        applies = self._threads > 1 and not thread.may_race
        self._scans: Scans = find_scans(symbols.kernel, symbols.pointers, (x, y, z)) if applies else {}
        self._symbols: dict[object, Symbol | None] = {}

    @property
    def are_used(self) -> bool:
        return any(self._symbols.values())

    def value(self, register: Register, after: ins.Block | None = None) -> Word | None:
        """What it holds once it is assigned, or after the loop with that header."""
        pattern = self._scans.get((register, after))
        if pattern is None:
            return None
        total = constant(pattern.constant)
        for data, ends in pattern.ends.items():
            symbol = self._symbol(data)
            if symbol is None:
                return None
            for end, coefficient in ends.items():
                total += self._sum_up_to(end, ends, symbol, data.spread) * coefficient
        return word(wrap(total, natural_width(register.type)))

    def _sum_up_to(self, end: End, ends: dict[End, int], symbol: Symbol, spread: Spread) -> Term:
        symbols = self._thread.symbols
        prefix: PrefixSum = symbol.subject
        unit = symbols.rank if spread is Spread.THREAD else symbols.warp
        place = (floor_divide(unit, end.segment) + end.step) * end.segment if end.segment else constant(end.step)
        # The last element is spelled out where the kernel is likely to take it off again.
        if end == End(1, 1) or (not end.segment and End(0, end.step - 1) in ends):
            return sum_before(symbol, place - 1) + prefix.element_at(place - 1, prefix.rest)
        return sum_before(symbol, place)

    def _symbol(self, data: Data) -> Symbol | None:
        """None if the data's term does not show that it is the same within a warp, or within the block."""
        symbols, element = self._thread.symbols, self._thread.value(data.origin).term
        has_placeholder = any(each.symbol.role == "auxiliary" for each in element.variables)
        key = (element, data.spread, self._thread.loops if has_placeholder else ())
        if key not in self._symbols:
            count = (1, -(-self._threads // WARP_SIZE), self._threads)[data.spread]
            index = variable(Symbol("element", "auxiliary", 0, max(count - 1, 1)))
            if data.spread is Spread.THREAD:
                element = Substitution(symbols.thread_of_rank(index))(element)
            elif data.spread is Spread.WARP and not symbols.warp.is_constant:
                element = replacing(element, {symbols.warp: index})
            is_shown = element.variables.isdisjoint(symbols.thread)
            if has_placeholder:
                # A trial round's placeholder is this thread's value, and says nothing of the others' elements.
                alike = Domain(element.low, element.high)
                element = self._thread.opaque("an element of a scan", alike, [index, *symbols.block]).term
            self._symbols[key] = PrefixSum.symbol(index, element, count) if is_shown else None
        return self._symbols[key]
