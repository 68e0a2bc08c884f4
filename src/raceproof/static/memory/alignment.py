"""Each address must be a multiple of what its instruction needs, and a bulk copy's size a multiple of 16.

    float4 v = *(float4 *)(matrix + row * pitch);     // needs pitch % 4 == 0

An argument's allocation is aligned as `cudaMalloc` aligns, and a variable is taken to start as aligned as its accesses
need, so the offset decides. Wrapping changes none of its low bits.
"""

from collections.abc import Iterator

from raceproof.ir.footprints import BULK_ALIGNMENT
from raceproof.smt.arithmetic import modulo, remainder
from raceproof.smt.booleans import all_of, any_of, differ, equal, less
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import Symbol, Term, constant, in_order, monomials, variable
from raceproof.static.memory.extents import Extent
from raceproof.static.memory.inequalities import NO_NEEDS, Needs
from raceproof.static.memory.obligations import Obligation, Remedy
from raceproof.static.memory.reasoning import Leniency, Reasoner
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.protocol.symbols import Symbols
from raceproof.static.violations import Inexactness

_ROW_ALIGNMENT = 16  # of each row of a tile


class Aligned(Obligation):
    kind = "misaligned"

    def __init__(self, touch: MemoryAccess, alignment: int, extent: Extent, symbols: Symbols) -> None:
        super().__init__(touch)
        self.touch = touch
        self.alignment = alignment
        address, base = touch.offset, symbols.base(touch.allocation)
        if extent.before:
            address += extent.before
        elif extent.host.alignment < alignment:
            # A kernel may test where its pointer lies, as in `if ((size_t)p % 16 == 0)`.
            unknown = variable(Symbol("offset", "auxiliary", 0, alignment - 1, extent.host.alignment))
            address += base if base in touch.reached.variables else unknown
            self.inexact = frozenset([Inexactness.OFFSET_UNKNOWN])
        if base in touch.offset.variables:
            # The kernel rounds the address itself.
            address = touch.offset + base
        rows = {
            each: 0 for each in touch.offset.variables if each.symbol.role == "counter" and each not in touch.counters
        }
        is_tile = bool(rows and touch.tile)
        self._multiples = [(Substitution(rows)(address), alignment), *[(address, _ROW_ALIGNMENT)] * is_tile]
        self._multiples += [(touch.bulk_size, BULK_ALIGNMENT)] if touch.bulk_size else []

    def shown(self, reasoner: Reasoner, leniency: Leniency) -> Needs | None:
        left = [(address, size) for address, size in self._multiples if address.stride % size]
        facts = reasoner.at(self.touch) if left else None
        fails = facts and any(facts.stride(reasoner.settled(address)) % size for address, size in left)
        return None if fails else NO_NEEDS

    def breaches(self) -> Iterator[Term]:
        odd = any_of(*(differ(modulo(address, size), 0) for address, size in self._multiples))
        yield all_of(less(0, self.touch.size), odd)

    def remedies(self, reasoner: Reasoner) -> Iterator[Remedy]:
        odd = (
            part for term, size in self._multiples for part, scale in monomials(reasoner.settled(term)) if scale % size
        )
        variables = frozenset[Term]().union(*(part.variables for part in odd))
        sizes = [each for each in in_order(variables) if each.symbol.role in ("argument", "size")]
        for exponent in range(1, self.alignment.bit_length()) if sizes else ():
            yield Remedy(tuple(equal(remainder(each, constant(1 << exponent)), 0) for each in sizes))

    def claim(self) -> str:
        return f"this access to {self.touch.allocation.name} is aligned to {self.alignment} bytes"
