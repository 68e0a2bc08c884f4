"""Guesses the shape of block for which a kernel with no launch in sight was written.

    __shared__ float s[16][16];  s[threadIdx.y][threadIdx.x] = x;  __syncthreads();  y = s[threadIdx.x][k];

A smaller block leaves part of the tile unwritten, and a larger one overruns it. Each guess is proved afresh.
"""

from raceproof.ir.launch import Launch
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import FALSE
from raceproof.static.memory.search import MemoryAnalysis

_TILES = ((32, 32), (16, 16), (32, 8), (32, 4), (16, 8), (8, 8))  # the largest first
_MAX_GUESSES = 2


def usual_tiles(analysis: MemoryAnalysis, launch: Launch) -> list[tuple[int, int]]:
    """Those that stay in bounds, if unwritten values are all that keeps the analysis from a proof."""
    is_open = launch.origin is None and launch.block == (None, None, 1)
    if not (is_open and analysis.bounds_proved and analysis.alarms):
        return []
    sizes = analysis.alarms[0].alarm.questions.protocol.symbols.block_size
    allowed = analysis.conditions.condition
    fitting = [each for each in _TILES if Substitution(dict(zip(sizes, each, strict=False)))(allowed) is not FALSE]
    return fitting[:_MAX_GUESSES]
