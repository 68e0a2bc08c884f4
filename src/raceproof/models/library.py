"""Functions in NVIDIA's and clang's headers that are replaced, though they have a body. All go by mangled names."""

from raceproof.ir import instructions as ins
from raceproof.ir.values import BOOL, I32, POINTER, Constant, Value
from raceproof.models.call import Call, NoModelError, extended, replaced
from raceproof.models.geometry import WARP_SIZE
from raceproof.models.memory import SCOPES
from raceproof.models.synchronisation import FULL_MASK

_GROUPS = r"_ZN18cooperative_groups4__v17details"
_PTX_BARRIERS = 16
_MOST_WARPS = 32
_GRID_GROUP = 3


@replaced(r"_ZL\d+__u(?:ll)?Atomic(Min|Max)_(block|system)P.*")
def _unsigned_extreme(call: Call, which: str, scope: str) -> Value:
    """Clang's intrinsic for these forgets that they are unsigned."""
    atomicity = ins.Atomicity(SCOPES["cta" if scope == "block" else "sys"], "relaxed")
    return call.builder.value(call.result, ins.Update, f"u{which.lower()}", *call.arguments, atomicity)


@replaced(_GROUPS + r"3ctaL?11thread_rankEv")
def _rank_in_block(call: Call) -> Value:
    return call.builder.value(I32, ins.Geometry, "linear", 0)


@replaced(_GROUPS + r"18get_grid_workspaceEv")
def _grid_workspace(_: Call) -> Value:
    """Not null, so the grid is valid. The pointer shares its low byte with the group's kind."""
    return Constant(POINTER, _GRID_GROUP << 1)


@replaced(_GROUPS + r"4gridL?4syncEPj")
def _grid_barrier(call: Call) -> None:
    call.builder.effect(ins.Barrier, "grid")


@replaced(_GROUPS + r"4gridL?\d+barrier_(?:arrive|wait)E.*")
@replaced(r"_ZNK18cooperative_groups4__v112thread_block\d+barrier_(?:arrive|wait)E.*")
def _split_barrier(_: Call) -> None:
    """The header makes the block's a whole barrier at the wait, which orders more than the guide promises."""
    raise NoModelError("a group's barrier that is split into barrier_arrive and barrier_wait is not modelled")


@replaced(r"_ZN4cuda\w*8pipelineI\w*thread_scopeE[012]EE4quitEv")
def _leave_pipeline(call: Call) -> list[Value]:
    """The last thread to leave destroys the barriers, and the library counts on `__match_any_sync` to order that."""
    return [call.builder.arbitrary("whether a thread is the last to leave a pipeline", call.result)]


# Tiles of several warps. The library spins on flags that the driver has cleared; here each tile has a named barrier.


def _meet(call: Call) -> None:
    builder, (rank, warps) = call.builder, call.arguments[-2:]
    size = builder.binary("mul", warps, WARP_SIZE)
    # Tiles of each size have their own numbers, above those that PTX has.
    first = builder.binary("add", builder.binary("udiv", _MOST_WARPS, warps), _PTX_BARRIERS)
    builder.effect(ins.NamedBarrier, builder.binary("add", first, builder.binary("udiv", rank, size)), size, True)


replaced(_GROUPS + r"L?10sync_warpsE.*")(_meet)


@replaced(_GROUPS + r"L?24sync_warps_last_releasesE.*")
def _choose_a_warp(call: Call) -> Value:
    """One warp goes on once all have arrived. The others wait for its `sync_warps_release`."""
    builder, (rank, warps) = call.builder, call.arguments[-2:]
    _meet(call)
    is_chosen = builder.compare("ult", builder.binary("urem", rank, builder.binary("mul", warps, WARP_SIZE)), WARP_SIZE)
    chosen, builder.block = builder.branch(is_chosen)
    _meet(call)
    return builder.join([(chosen, [Constant(BOOL, 1)]), (builder.block, [Constant(BOOL, 0)])])[0]


@replaced(_GROUPS + r"L?18sync_warps_releaseE.*")
def _release_the_warps(call: Call) -> None:
    call.builder.effect(ins.WarpOperation, "sync", FULL_MASK)
    _meet(call)


@extended(r"_ZNK?18cooperative_groups4__v1\w+?18collectives_schemeI.*")
def _end_of_collective(call: Call) -> None:
    """The library counts on the next collective's shuffles to keep a warp's lanes from overwriting this result."""
    call.builder.effect(ins.WarpOperation, "sync", FULL_MASK)


@replaced(_GROUPS + r"L?16sync_warps_resetE.*")
def _clear_flags(call: Call) -> None:
    call.builder.effect(ins.WarpOperation, "sync", FULL_MASK)


@replaced(_GROUPS + r"L?\d+sync_warps_(?:arrive|wait|wait_for_specific_warp)E.*")
def _other_tile_protocol(_: Call) -> None:
    raise NoModelError("a shuffle or asynchronous update by a tile of more than 32 threads is not modelled")
