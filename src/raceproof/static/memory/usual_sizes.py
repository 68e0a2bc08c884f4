"""Conditions that launches as people make them meet, and that a kernel may rely on without saying so.

    __shared__ float s[256];  s[t] = x;  __syncthreads();  if (t < 128) y = s[t + 128];     // blockDim.x >= 256

They are only guesses: `search` proves the obligation under each before it takes one on.
"""

from collections.abc import Iterator

from raceproof.smt.arithmetic import remainder
from raceproof.smt.booleans import at_most, equal
from raceproof.smt.terms import Term, constant, in_order
from raceproof.static.memory.obligations import Remedy
from raceproof.static.memory.reasoning import Reasoner
from raceproof.static.memory.stipulations import is_power_of_two
from raceproof.static.protocol.events import Event, MemoryAccess


def _is_multiple(size: Term, of: int) -> Term:
    return equal(remainder(size, constant(of)), 0)


def usual_sizes(event: Event, reasoner: Reasoner) -> Iterator[Remedy]:
    """The search drops the tests of a remedy that it does not need."""
    symbols = reasoner.symbols
    lanes = symbols.target.warp_size
    block = [size for size in symbols.block_size if not size.is_constant]
    width = symbols.block_size[0]
    if block:
        yield Remedy((_is_multiple(width, lanes),))
        yield from [Remedy((_is_multiple(symbols.block_threads, lanes),))] * (block != [width])
        powers = tuple(map(is_power_of_two, block))
        yield Remedy(powers)
        yield Remedy((*powers, at_most(lanes, width)))
    shape = event.allocation.shape if isinstance(event, MemoryAccess) else ()
    for extents in dict.fromkeys([shape[::-1], shape, tuple(each - each % 2 for each in shape[::-1])]):
        yield from [Remedy(tuple(map(at_most, extents, symbols.block_size)))] * (len(block) > 1 and len(shape) > 1)
    for least in sorted({*shape, *(1 << exponent for exponent in range(1, 11))}) if block else ():
        yield Remedy((at_most(least, width),))
        yield from [Remedy((at_most(least, width), _is_multiple(width, lanes)))] * (least > lanes)
    # Sizes that decide which threads write, and which lanes are left.
    accesses = reasoner.questions.protocol.all_accesses
    related = [each for each in accesses if isinstance(event, MemoryAccess) and each.allocation is event.allocation]
    guards = {each for touch in (event, *related) for each in touch.reached.variables}
    guards |= event.offset.variables if isinstance(event, MemoryAccess) else set()
    sizes = [each for each in in_order(guards) if each.symbol.role == "argument" and each.high > 1]
    if sizes:
        strongest = (test for size in sizes for test in (at_most(256, size), _is_multiple(size, 256)))
        yield Remedy(tuple(strongest), is_probe=True)
        yield Remedy(tuple(at_most(1, size) for size in sizes), is_quiet=True)
        for multiple in sorted({4, 8, 16, lanes, width.low if width.is_constant else 256} - {1}):
            yield Remedy(tuple(_is_multiple(size, multiple) for size in sizes))
        for least in (2, 4, 8, 16, 32, 64, 128, 256):
            yield Remedy(tuple(at_most(least, size) for size in sizes))
