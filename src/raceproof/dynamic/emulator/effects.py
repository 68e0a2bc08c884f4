"""Generates the calls into the C runtime for instructions that touch memory, synchronise, or stop the run."""

from raceproof.dynamic.emulator import abi
from raceproof.dynamic.emulator.abi import Kind, Order
from raceproof.dynamic.emulator.fragments import write_meaning, write_tile_access
from raceproof.dynamic.emulator.inputs import Inspection, Probe
from raceproof.dynamic.emulator.operations import write_operation
from raceproof.dynamic.emulator.writer import Writer, scalar_code
from raceproof.ir import instructions as ins
from raceproof.ir.scopes import Atomicity, Scope
from raceproof.ir.values import Type

_WORD_SIZES = (1, 2, 4, 8)
# A warp counts as the narrower scope of a thread, which can only show more races.
_SCOPES = {
    Scope.THREAD: Kind.THREAD_SCOPE,
    Scope.WARP: Kind.THREAD_SCOPE,
    Scope.BLOCK: Kind.BLOCK_SCOPE,
    Scope.CLUSTER: Kind.BLOCK_SCOPE | Kind.CLUSTER_SCOPE,
    Scope.GRID: Kind(0),
    Scope.SYSTEM: Kind(0),
}


def _atomic(atomicity: Atomicity, kind: Kind = Kind.READ) -> int:
    flags = int(kind | Kind.ATOMIC | _SCOPES[atomicity.scope])
    return flags | Order.ACQUIRE * atomicity.acquires | Order.RELEASE * atomicity.releases


def _pieces(out: Writer, address: str, type: Type) -> list[tuple[str, int, int]]:
    """The address, size and first bit of each word of a value."""
    return [
        (f"i64 {out.let(f'add i64 {address}, {start}') if start else address}", min(8, type.size - start), 8 * start)
        for start in range(0, type.size, 8)
    ]


def _load(out: Writer, load: ins.Load, type: Type, site: int) -> str:
    width, whole = max(64, type.bits), ""
    for address, size, shift in _pieces(out, out.value(load.address), type):
        if load.atomicity:
            kind = _atomic(load.atomicity) | Kind.HALF_OF_ATOMIC * (type.size > size)
            call = out.call("i64", "rp_load_atomic", address, size, kind, site)
        elif load.non_coherent:
            call = out.call("i64", "rp_load_non_coherent", address, size, site)
        elif load.volatile or size not in _WORD_SIZES:
            call = out.call("i64", "rp_load_volatile" if load.volatile else "rp_load", address, size, site)
        else:
            call = out.call("i64", f"rp_load{size}", address, site)
        word = out.resize(out.let(call), 64, width)
        whole = out.let(f"or i{width} {whole}, {out.let(f'shl i{width} {word}, {shift}')}") if shift else word
    return out.from_bits(whole, width, type)


def _store(out: Writer, store: ins.Store, site: int) -> None:
    width = max(64, store.value.type.bits)
    whole = out.bits(store.value, width)
    for address, size, shift in _pieces(out, out.value(store.address), store.value.type):
        word = f"i64 {out.resize(out.let(f'lshr i{width} {whole}, {shift}') if shift else whole, width, 64)}"
        if store.atomicity:
            kind = _atomic(store.atomicity, Kind.WRITE) | Kind.HALF_OF_ATOMIC * (store.value.type.size > size)
            out.run("rp_store_atomic", address, word, size, kind, site)
        elif size in _WORD_SIZES:
            out.run(f"rp_store{size}", address, word, site)
        else:
            out.run("rp_store", address, word, size, site)


def _update(out: Writer, update: ins.Update, site: int) -> str:
    type = update.value.type
    if type.size not in _WORD_SIZES:
        out.run("rp_stop", abi.Cause["UNMODELLED"], site)
        return "0"
    operands = map(out.word, (update.address, update.value, update.expected))
    kind = _atomic(update.atomicity, Kind.WRITE)
    kind |= Order.RELAXED_ON_FAILURE * update.relaxed_on_failure | Order.BLIND * update.blind
    how = (abi.Update[update.op.upper()], scalar_code(type), type.size, kind)
    return out.let(out.call("i64", "rp_update", *operands, *how, site))


def _warp_operation(out: Writer, operation: ins.WarpOperation, site: int) -> str:
    operands = [out.word(operand) for operand in [*operation.arguments, None, None, None][:3]]
    op = abi.Warp[operation.op.upper()]
    if operation.mask is None:
        return out.let(out.call("i64", "rp_converge", op, out.program.positions[operation], *operands, site))
    return out.let(out.call("i64", "rp_warp", op, out.word(operation.mask, 32), *operands, site))


def _probe(out: Writer, probe: Probe, site: int) -> None:
    address = out.let(f"select {out.typed(probe.active)}, {out.typed(probe.address)}, i64 0")
    kind = Kind.WRITE * probe.writes | Kind.NON_COHERENT * probe.non_coherent
    out.run("rp_probe", f"i64 {address}", f"i64 {probe.size}", kind, site)


def write_effect(out: Writer, instruction: ins.Instruction, lock_step: bool) -> None:
    site, result, word = out.program.site[instruction], instruction.result, "0"
    match instruction:
        case _ if (operation := write_operation(out, instruction, site)) is not None:
            word = operation
        case ins.Load():
            assert result
            return out.define(result, _load(out, instruction, result.type, site))
        case ins.Store():
            _store(out, instruction, site)
        case ins.Update():
            word = _update(out, instruction, site)
        case ins.Copy(target, source, size, completion, source_size):
            operands = map(out.word, (target, source, size, size if source_size is None else source_size))
            position = out.program.positions[instruction] - 1 if lock_step else 0
            out.run("rp_copy", *operands, Kind.ASYNC * bool(completion), position, site)
        case ins.Fill(target, byte, size):
            out.run("rp_fill", out.word(target), out.word(byte, 32), out.word(size), site)
        case ins.TileAccess():
            write_tile_access(out, instruction, site)
        case ins.Arbitrary(meaning=meaning) if meaning and result:
            word = write_meaning(out, instruction, result.type, site)
        case Inspection(function, arguments):
            call = out.call("i64" if result else "void", function, *map(out.word, arguments), site)
            if not result:
                return out.emit(call)
            word = out.let(call)
        case Probe():
            _probe(out, instruction, site)
        case ins.WarpOperation():
            word = _warp_operation(out, instruction, site)
        case ins.Fence(atomicity):
            out.run("rp_fence", _atomic(atomicity))
        case ins.CommitCopies():
            out.run("rp_commit_copies")
        case ins.WaitCopies(pending):
            out.run("rp_wait_copies", pending)
        case ins.Arbitrary(what) if result:
            is_clock = result.type.kind == "int" and ("clock" in what or "timer" in what)
            word = out.let(out.call("i64", "rp_clock")) if is_clock else out.invent(result.type)
        case ins.Arbitrary() | ins.PipelineStep() | ins.VariableRead() | ins.Declare():
            pass
        case ins.Assume(condition):
            if instruction not in out.program.skipped_assumptions:
                out.run("rp_require", out.word(condition, 32), abi.Cause["ASSUMPTION"], site)
        case ins.Print(format, arguments):
            word = out.resize(out.let(out.call("i32", "rp_print", out.word(format), out.word(arguments), site)), 32, 64)
        case _:
            out.run("rp_stop", abi.Cause["TRAP" if isinstance(instruction, ins.Trap) else "UNMODELLED"], site)
    if result:
        out.define(result, out.from_bits(word, 64, result.type))
