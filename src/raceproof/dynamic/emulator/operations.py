"""Generates the calls into the C runtime for mbarriers, clusters and Hopper's asynchronous operations."""

from collections.abc import Sequence

from raceproof.dynamic.emulator import abi
from raceproof.dynamic.emulator.writer import Writer, scalar_code
from raceproof.ir import asynchronous as ops
from raceproof.ir import instructions as ins
from raceproof.ir.clusters import ClusterBarrier, Elect, MapShared
from raceproof.ir.effects import OnBarrier, Queue, UntilCommit
from raceproof.ir.footprints import SharedMatrix, Span, TensorBox
from raceproof.ir.scopes import Scope
from raceproof.ir.values import Value

_ACCUMULATORS = {"f32": "FLOAT", "f16": "HALF", "s32": "INT"}


def write_operation(out: Writer, instruction: ins.Instruction, site: int) -> str | None:
    """The i64 that holds its result, or None if the instruction is not one of these."""
    match instruction:
        case ins.PhaseBarrier(op, address, argument, scope, relaxed):
            manner = abi.Manner.CLUSTER * (scope > Scope.BLOCK) | abi.Manner.RELAXED * relaxed
            following = out.program.sites[site + 1] if op == "expect_bytes" else instruction
            if isinstance(following, ins.PhaseBarrier) and following.address == address and "arrive" in following.op:
                manner |= abi.Manner.ARRIVES
            operands = out.word(address), abi.Phase[op.upper()], out.word(argument)
            return out.let(out.call("i64", "rp_phase_barrier", *operands, manner, site))
        case ins.CommitCopies(queue) if queue is not Queue.COPIES:
            out.run("rp_commit_group", abi.Groups[queue.name])
        case ins.WaitCopies(pending, queue, sources_only) if queue is not Queue.COPIES:
            out.run("rp_wait_group", abi.Groups[queue.name], pending, sources_only, site)
        case ops.ProxyFence(covers):
            if out.program.has_operations:
                out.run("rp_proxy_fence", abi.Covers[covers.upper()])
        case MapShared(address, rank):
            return out.let(out.call("i64", "rp_map_shared", out.word(address), out.word(rank, 32)))
        case ClusterBarrier("arrive", relaxed, aligned):
            out.run("rp_cluster_arrive", relaxed, aligned, site)
        case ClusterBarrier():
            out.run("rp_cluster_wait", site)
        case Elect(mask):
            return _widened(out, out.call("i32", "rp_elect", out.word(mask, 32), site))
        case ops.BulkCopy():
            _bulk_copy(out, instruction, site)
        case ops.AsyncStore(Span(address, size), value, completion, reduction):
            operands = out.word(address), out.word(value), out.word(size, 32)  # type: ignore[assignment]
            out.run("rp_async_store", *operands, out.word(completion.address), _update(reduction), site)
        case ops.WarpgroupProduct():
            _product(out, instruction, site)
        case ops.Fragment(_, index):
            return _widened(out, f"load i32, {_register(out, out.let(out.call('ptr', 'rp_registers')), index)}")
        case ops.RegisterConflict(happens, product):
            out.run("rp_register_conflict", out.word(happens, 32), out.program.product_sites.get(product, site), site)
        case _:
            return _write_tensor_core(out, instruction, site)
    return "0"


def _write_tensor_core(out: Writer, instruction: ins.Instruction, site: int) -> str | None:
    match instruction:
        case ops.TensorCoreOperation(op, _, targets, completion, shape):
            blocks = completion.blocks if isinstance(completion, UntilCommit) else 1
            identity = out.word(targets[0].address if targets else None), out.word(shape, 32)
            out.run("rp_begin_tensor_operation", abi.TensorOp[op.upper()], blocks, *identity)
            for each in instruction.footprints():
                if isinstance(each.shape, SharedMatrix):
                    _describe(out, 0, each.shape)
                    out.run("rp_read_described", site)
                else:
                    extent = (out.word(count, 32) for count in each.shape.extent)
                    out.run("rp_touch_cells", out.word(each.shape.address), *extent, each.writes, site)
            out.run("rp_end_tensor_operation")
        case ops.TensorCoreCommit(address, multicast, blocks):
            out.run("rp_tensor_commit", out.word(address), _ranks(out, multicast), blocks, site)
        case ops.TensorCoreFence(side):
            out.run("rp_tensor_fence", side == "after")
        case ops.AllocateTensorMemory(columns):
            return _widened(out, out.call("i32", "rp_allocate_columns", out.word(columns, 32), site))
        case ops.FreeTensorMemory(cells):
            out.run("rp_free_columns", out.word(cells.address), *(out.word(each, 32) for each in cells.extent), site)
        case _:
            return None
    return "0"


def _widened(out: Writer, expression: str) -> str:
    return out.resize(out.let(expression), 32, 64)


def _register(out: Writer, registers: str, index: int) -> str:
    return f"ptr {out.let(f'getelementptr i32, ptr {registers}, i32 {index}')}"


def _pass_registers(out: Writer, values: Sequence[Value], first: int = 0) -> None:
    registers = out.let(out.call("ptr", "rp_registers"))
    for index, value in enumerate(values, first):
        out.emit(f"store {out.word(value, 32)}, {_register(out, registers, index)}")


def _update(reduction: str | None) -> int:
    return abi.Update[reduction.upper()] + 1 if reduction else 0


def _ranks(out: Writer, multicast: Value | None) -> str | int:
    return abi.NO_MULTICAST if multicast is None else out.word(multicast, 32)


def _bulk_copy(out: Writer, copy: ops.BulkCopy, site: int) -> None:
    sides = copy.target, copy.source
    size = next(each.size for each in sides if isinstance(each, Span))
    box = next((each for each in sides if isinstance(each, TensorBox)), None)
    if box:
        _pass_registers(out, box.corner)
    barrier = copy.completion if isinstance(copy.completion, OnBarrier) else None
    out.run(
        "rp_bulk_copy",
        *(out.word(each.address) for each in sides),
        out.word(size),
        list(out.program.tensor_boxes).index(box.name) + 1 if box else 0,
        out.word(barrier.address if barrier else None),
        _ranks(out, copy.multicast),
        bool(barrier and barrier.pair),
        _update(copy.reduction),
        *((scalar_code(copy.element), copy.element.size) if copy.element else (0, 0)),
        site,
    )


def _describe(out: Writer, which: int, matrix: SharedMatrix | list[Value]) -> None:
    if isinstance(matrix, list):
        return out.run("rp_describe", which, "i64 0", *[0] * 7)
    fields = (each if isinstance(each, int) else out.word(each, 32) for each in matrix[1:])
    out.run("rp_describe", which, out.word(matrix.address), *fields)


def _product(out: Writer, product: ops.WarpgroupProduct, site: int) -> None:
    _pass_registers(out, product.accumulator)
    if isinstance(product.left, list):
        _pass_registers(out, product.left, abi.MAX_ACCUMULATORS)
    _describe(out, 0, product.left)
    _describe(out, 1, product.right)
    accumulator, *factors = product.types
    types = abi.Scalar[_ACCUMULATORS[accumulator]], *(abi.Factor[each.upper()] for each in factors)
    out.run(
        "rp_multiply", *types, out.word(product.accumulates, 32), out.word(product.negated, 32), product.sparse, site
    )
