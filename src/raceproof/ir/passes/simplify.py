"""Runs the passes in turn until none finds more to do.

Each exposes work for the others: a promoted variable turns out constant, which decides a branch, which leaves a pointer
with one target, which can then be promoted. The kernel is correct after any round, so the limit on rounds is safe.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.passes import cleanup
from raceproof.ir.passes.address_choices import select_from_tables, sink_address_choices, spread_local_reads
from raceproof.ir.passes.address_spaces import decide_spaces, give_up_on_spaces
from raceproof.ir.passes.cluster_ranks import decide_ranks, give_up_on_ranks
from raceproof.ir.passes.declarations import drop_needless_declarations
from raceproof.ir.passes.descriptors import decode_descriptors
from raceproof.ir.passes.indirect_calls import prune_callees
from raceproof.ir.passes.printed_strings import read_printed_strings
from raceproof.ir.passes.promotion import Promotion, SourceVariable
from raceproof.ir.passes.register_tickets import check_registers
from raceproof.ir.passes.slices import Layouts, find_promotable
from raceproof.ir.rewriting import pruned_graph
from raceproof.ir.values import Allocation, Register

MAX_ROUNDS = 60


def simplify(
    builder: Builder, layouts: Layouts, variables: dict[Allocation, SourceVariable], parameters: set[Register]
) -> list[ins.Block]:
    """Returns the blocks in reverse postorder."""
    drop_needless_declarations(pruned_graph(builder.entry))
    run_rounds(builder, layouts, variables, parameters)
    if check_registers(builder, pruned_graph(builder.entry).order):
        run_rounds(builder, layouts, variables, parameters)
    if read_printed_strings(builder, pruned_graph(builder.entry).order):
        cleanup.fold_constants(builder)
    drop_needless_declarations(pruned_graph(builder.entry))
    cleanup.merge_blocks(builder.entry)
    blocks = pruned_graph(builder.entry).order
    give_up_on_spaces(blocks)
    give_up_on_ranks(blocks)
    return blocks


def run_rounds(
    builder: Builder, layouts: Layouts, variables: dict[Allocation, SourceVariable], parameters: set[Register]
) -> None:
    for _ in range(MAX_ROUNDS):
        changed = cleanup.fold_constants(builder)
        changed |= cleanup.merge_blocks(builder.entry)
        graph = pruned_graph(builder.entry)
        uses = cleanup.remove_unused(builder, graph.order)
        if promoted := find_promotable(graph.order, layouts):
            Promotion(builder, graph, promoted, variables).run()
        elif not (
            cleanup.state_assertions(builder, graph.order)
            or prune_callees(builder, graph.order)
            or decide_ranks(builder, graph.order)
            or decide_spaces(builder, graph.order, parameters)
            or sink_address_choices(builder, graph)
            or spread_local_reads(builder, graph.order)
            or select_from_tables(builder, graph.order, uses, layouts)
            or cleanup.remove_settled_reads(graph.order)
            or cleanup.thread_jumps(graph, uses)
            or changed
            or decode_descriptors(builder, graph.order)
        ):
            break
