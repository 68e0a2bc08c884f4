"""Keeps the declarations that matter: those of a variable which a loop makes anew.

    for (k = 0; k < n; k += 256) { float v;  if (k + t < n) v = x[k + t];  sum += v; }

In the last round `v` is uninitialised, though the round before wrote to the same place. Outside a loop a declaration
is passed only once, when nothing has been written anyway.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.flow import Graph, loop_body
from raceproof.ir.values import Address


def drop_needless_declarations(graph: Graph) -> None:
    declaring = [block for block in graph.order if any(type(each) is ins.Declare for each in block.instructions)]
    if not declaring:
        return
    looped = set[ins.Block]()
    for header in graph.order:
        if header not in looped and (latches := graph.latches(header)):
            looped |= loop_body(header, latches, graph.predecessors.__getitem__)
    operands = (value for block in graph.order for each in block.instructions for value in each.operands())
    used = {value.allocation for value in operands if type(value) is Address}
    for block in declaring:
        kept = used if block in looped else ()
        block.instructions = [
            each for each in block.instructions if type(each) is not ins.Declare or each.variable in kept
        ]
