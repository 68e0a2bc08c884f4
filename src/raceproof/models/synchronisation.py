"""Models of block barriers, warp operations and `mbarrier` objects, shared by intrinsics and inline PTX."""

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.scopes import Scope
from raceproof.ir.values import BOOL, I32, I64, Constant, Value
from raceproof.models.call import Call, external
from raceproof.models.geometry import lane

SHUFFLES = {"idx": "shuffle_idx", "up": "shuffle_up", "down": "shuffle_down", "bfly": "shuffle_xor"}
VOTES = {"all": "all", "any": "any", "uni": "uniform", "ballot": "ballot"}
FULL_MASK = Constant(I32, 0xFFFFFFFF)
PTX_BARRIERS = 16


def barrier(builder: Builder, number: Value, count: Value | None, waits: bool, unaligned: bool) -> None:
    if number == Constant(I32, 0) and count is None and waits:
        builder.effect(ins.Barrier, unaligned=unaligned)
    else:
        builder.effect(ins.NamedBarrier, number, count, waits, unaligned=unaligned)


def reducing_barrier(
    builder: Builder, op: str, number: Value, count: Value | None, vote: Value, unaligned: bool
) -> Value:
    reduction = "count" if op == "popc" else op, builder.truth(vote)
    if number == Constant(I32, 0) and count is None:
        return builder.value(I32, ins.Barrier, Scope.BLOCK, *reduction, unaligned=unaligned)
    return builder.value(I32, ins.NamedBarrier, number, count, True, *reduction, unaligned=unaligned)


@external(r"llvm\.nvvm\.barrier\.cta\.(sync|arrive)(\.aligned)?\.(?:all|count)")
def _barrier(call: Call, kind: str, aligned: str | None) -> None:
    number, *count = call.arguments
    barrier(call.builder, number, count[0] if count else None, kind == "sync", not aligned)


@external(r"llvm\.nvvm\.barrier\.cta\.red\.(popc|and|or)(\.aligned)?\.(?:all|count)")
def _reducing_barrier(call: Call, op: str, aligned: str | None) -> Value:
    number, *count, vote = call.arguments
    result = reducing_barrier(call.builder, op, number, count[0] if count else None, vote, not aligned)
    return call.builder.truth(result) if call.result == BOOL else result


@external(r"llvm\.nvvm\.bar\.warp\.sync")
def _warp_barrier(call: Call) -> None:
    call.builder.effect(ins.WarpOperation, "sync", call.arguments[0])


@external(r"llvm\.nvvm\.activemask")
def _active_mask(call: Call) -> Value:
    return call.builder.value(I32, ins.WarpOperation, "activemask", None)


def shuffle(builder: Builder, mode: str, mask: Value | None, value: Value, which: Value, clamp: Value) -> Value:
    moved = builder.value(I32, ins.WarpOperation, SHUFFLES[mode], mask, [builder.resize(value, I32), which, clamp])
    return builder.resize(moved, value.type)


def shuffle_is_in_range(builder: Builder, mode: str, which: Value, clamp: Value) -> Value:
    """The predicate that `shfl.sync` can also return: whether the lane that it read lies in the segment."""
    own, which = lane(builder), builder.binary("and", which, 31)
    segment = builder.binary("and", builder.binary("lshr", clamp, 8), 31)
    within = builder.binary("xor", segment, 31)
    first = builder.binary("and", own, segment)
    bound = builder.binary("or", first, builder.binary("and", clamp, within))
    if mode == "idx":
        source = builder.binary("or", first, builder.binary("and", which, within))
    else:
        source = builder.binary({"up": "sub", "down": "add", "bfly": "xor"}[mode], own, which)
    return builder.compare("sge" if mode == "up" else "sle", source, bound)


@external(r"llvm\.nvvm\.shfl\.(sync\.)?(idx|up|down|bfly)\.[if]32(p?)")
def _shuffle(call: Call, masked: str | None, mode: str, with_predicate: str) -> list[Value]:
    value, which, clamp = call.arguments[-3:]
    moved = shuffle(call.builder, mode, call.arguments[0] if masked else None, value, which, clamp)
    return [moved, shuffle_is_in_range(call.builder, mode, which, clamp)] if with_predicate else [moved]


@external(r"_Z9__shfl_upiii")
def _old_shuffle_up(call: Call) -> Value:
    """Code for CUDA 5 may declare this itself, with the signed distance that it had then."""
    builder, (value, distance, width) = call.builder, call.arguments
    return shuffle(builder, "up", None, value, distance, builder.binary("shl", builder.binary("sub", 32, width), 8))


def vote(builder: Builder, mode: str, mask: Value | None, condition: Value) -> Value:
    return builder.value(I32 if mode == "ballot" else BOOL, ins.WarpOperation, VOTES[mode], mask, [condition])


@external(r"llvm\.nvvm\.vote\.(all|any|uni|ballot)(\.sync)?")
def _vote(call: Call, mode: str, masked: str | None) -> Value:
    return vote(call.builder, mode, call.arguments[0] if masked else None, call.arguments[-1])


def match(builder: Builder, mode: str, mask: Value, value: Value) -> list[Value]:
    """The lanes, and whether there are any."""
    lanes = builder.value(I32, ins.WarpOperation, f"match_{mode}", mask, [value])
    return [lanes, builder.truth(lanes)]


@external(r"llvm\.nvvm\.match\.(any|all)\.sync\..*")
def _match(call: Call, mode: str) -> list[Value]:
    return match(call.builder, mode, *call.arguments)[: len(call.results)]


@external(r"llvm\.nvvm\.redux\.sync\.(add|u?min|u?max|and|or|xor)")
def _reduce(call: Call, op: str) -> Value:
    value, mask = call.arguments
    return call.builder.value(I32, ins.WarpOperation, {"min": "smin", "max": "smax"}.get(op, op), mask, [value])


def arrive(builder: Builder, address: Value, count: Value | None, drops: bool) -> Value:
    op = "arrive_drop" if drops else "arrive"
    return builder.value(I64, ins.PhaseBarrier, op, address, Constant(I32, 1) if count is None else count)


@external(r"llvm\.nvvm\.mbarrier\.(init|inval)(?:\.shared)?")
def _initialise(call: Call, op: str) -> None:
    call.builder.effect(ins.PhaseBarrier, "init" if op == "init" else "invalidate", *call.arguments)


@external(r"llvm\.nvvm\.mbarrier\.arrive(\.drop)?(?:\.noComplete)?(?:\.shared)?")
def _arrive(call: Call, drops: str | None) -> Value:
    address, *count = call.arguments
    return arrive(call.builder, address, count[0] if count else None, bool(drops))


@external(r"llvm\.nvvm\.mbarrier\.test\.wait(?:\.shared)?")
def _test(call: Call) -> Value:
    return call.builder.value(BOOL, ins.PhaseBarrier, "test", *call.arguments)


@external(r"llvm\.nvvm\.cp\.async\.mbarrier\.arrive(\.noinc)?(?:\.shared)?")
def _track_copies(call: Call, arrives: str | None) -> None:
    call.builder.effect(ins.PhaseBarrier, "arrive_copies" if arrives else "track_copies", call.arguments[0])
