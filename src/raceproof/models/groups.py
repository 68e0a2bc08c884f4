"""Models of the parts of cooperative groups whose source cannot be taken as it stands, found by their mangled names.

Some use memory that the driver sets up, as `grid.sync()` does. Others order more or less than the programming guide
promises, and code must be judged by the promise. The rest of the library is read from its source.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.scopes import Atomicity, Scope
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import I32, I64, POINTER, Address, Constant, Element, Field, Value
from raceproof.models.call import Call, NoModelError, extended, replaced
from raceproof.models.synchronisation import FULL_MASK, PTX_BARRIERS

_GROUPS = r"_ZN18cooperative_groups4__v17details"
_MOST_THREADS = 1024
_ALL_BARRIERS = 48
_GRID_GROUP = 3
_INTERNAL = {"internal": True, "unaligned": True}


def _rank(builder: Builder) -> Value:
    return builder.value(I32, ins.Geometry, "linear", 0)


@replaced(_GROUPS + r"3ctaL?11thread_rankEv")
def _rank_in_block(call: Call) -> Value:
    return _rank(call.builder)


@replaced(_GROUPS + r"3ctaL?4syncEv")
def _block_barrier(call: Call) -> None:
    """The header uses an unaligned barrier, but the guide promises no more than `__syncthreads`."""
    call.builder.effect(ins.Barrier)


@replaced(_GROUPS + r"18get_grid_workspaceEv")
def _grid_workspace(_: Call) -> Value:
    """Any pointer but null makes the grid valid. The library reads the group's kind from the pointer's low byte."""
    return Constant(POINTER, _GRID_GROUP << 1)


@replaced(_GROUPS + r"4gridL?4syncEPj")
def _grid_barrier(call: Call) -> None:
    call.builder.effect(ins.Barrier, Scope.GRID)


def _grid_counter(builder: Builder) -> Address:
    counter = builder.implicit_allocation("the grid's barrier", "global", I32.size)
    counter.initial, counter.element = bytes(I32.size), Element("unsigned", I32.size, (Field("", 0, I32, False),))
    return Address(counter)


def _first_thread_only(builder: Builder) -> ins.Block:
    """Returns the block in which the other threads go on."""
    builder.block, others = builder.branch(builder.compare("eq", _rank(builder), 0))
    return others


@replaced(_GROUPS + r"4gridL?14barrier_arriveE.*")
def _arrive_for_grid(call: Call) -> Value:
    """Each block adds 1 to a counter. The token is the count that ends this phase."""
    builder = call.builder
    goal = Address(builder.implicit_allocation("the grid's token", "local", I32.size))
    builder.entry.instructions.insert(0, ins.Store(goal, Constant(I32, 0), location=builder.location))
    token = builder.binary("add", builder.value(I32, ins.Load, goal), builder.value(I32, ins.Geometry, "blocks", 0))
    builder.effect(ins.Store, goal, token)
    builder.effect(ins.Barrier)
    others = _first_thread_only(builder)
    builder.value(
        I32, ins.Update, "inc", _grid_counter(builder), Constant(I32, 2**32 - 1), Atomicity(Scope.GRID, "release")
    )
    builder.join([(builder.block, []), (others, [])])
    return token


@replaced(_GROUPS + r"4gridL?12barrier_waitE.*")
def _wait_for_grid(call: Call) -> None:
    builder, look = call.builder, ins.Block("")
    others = _first_thread_only(builder)
    builder.effect(ins.Jump, look)
    builder.block = look
    count = builder.value(I32, ins.Load, _grid_counter(builder), Atomicity(Scope.GRID, "acquire"))
    builder.block, done = builder.branch(builder.compare("ult", count, call.arguments[0]))
    builder.effect(ins.Jump, look)
    builder.join([(done, []), (others, [])])
    builder.effect(ins.Barrier)


@replaced(r"_ZNK18cooperative_groups4__v112thread_block\d+barrier_(arrive|wait)E.*")
def _split_block_barrier(call: Call, half: str) -> list[Value]:
    """The header has a whole barrier at the wait, which orders more than the guide promises."""
    waits = half == "wait"
    call.builder.effect(ins.NamedBarrier, Constant(I32, PTX_BARRIERS), None, waits, has_arrived=waits, **_INTERNAL)
    return [Constant(kind, 0) for kind in call.results]


# Tiles of several warps. The library spins on flags that the driver has cleared; here each tile has a named barrier.


def _tile_number(builder: Builder, size: Value) -> Value:
    """Tiles of each size have their own numbers, above those of PTX's barriers and the split one."""
    first = builder.binary("add", builder.binary("udiv", _MOST_THREADS, size), PTX_BARRIERS)
    return builder.binary("add", first, builder.binary("udiv", _rank(builder), size))


def _meet(builder: Builder, size: Value) -> None:
    builder.effect(ins.NamedBarrier, _tile_number(builder, size), size, True, **_INTERNAL)


def _rank_in_tile(builder: Builder, size: Value) -> Value:
    return builder.binary("urem", _rank(builder), size)


def _meet_if(builder: Builder, condition: Value, size: Value) -> None:
    builder.block, others = builder.branch(condition)
    _meet(builder, size)
    builder.join([(builder.block, []), (others, [])])


@replaced(_GROUPS + r"L?10sync_warpsE.*")
def _tile_barrier(call: Call) -> None:
    _meet(call.builder, call.builder.binary("mul", call.arguments[-1], WARP_SIZE))


@replaced(_GROUPS + r"L?24sync_warps_last_releasesE.*")
def _choose_a_warp(call: Call) -> Value:
    """The first warp goes on once all have arrived. The others wait for it to end the collective."""
    builder = call.builder
    size = builder.binary("mul", call.arguments[-1], WARP_SIZE)
    _meet(builder, size)
    is_chosen = builder.compare("ult", _rank_in_tile(builder, size), WARP_SIZE)
    _meet_if(builder, builder.negation(is_chosen), size)
    return is_chosen


@replaced(_GROUPS + r"L?18sync_warps_releaseE.*")
def _release_the_warps(_: Call) -> None:
    """Only some lanes of the chosen warp may call this, so `_end_of_collective` releases the other warps instead."""


@extended(r"_ZNK?18cooperative_groups4__v1\w+?ILj(\d+)E\w*?18collectives_schemeI.*")
@extended(_GROUPS + r"26tile_async_reduce_dispatchILj5EE6reduceILj(\d+)E.*")
def _end_of_collective(call: Call, threads: str) -> None:
    builder, size = call.builder, Constant(I32, int(threads))
    _meet_if(builder, builder.compare("ult", _rank_in_tile(builder, size), WARP_SIZE), size)
    # The library counts on the next collective's shuffles to keep a warp's lanes from overwriting this result.
    builder.effect(ins.WarpOperation, "sync", FULL_MASK)


@replaced(_GROUPS + r"L?16sync_warps_resetE.*")
def _clear_flags(call: Call) -> None:
    call.builder.effect(ins.WarpOperation, "sync", FULL_MASK)


@replaced(r"_ZNK18cooperative_groups4__v1\w+?ILj(\d+)E\w*?9shfl_implI[a-z]EE.*")
def _wide_shuffle(call: Call, threads: str) -> Value:
    builder, size, (value, source) = call.builder, Constant(I32, int(threads)), call.arguments[-2:]
    slots = builder.implicit_allocation("shuffled in a tile", "shared", _ALL_BARRIERS * I64.size)
    slot = builder.index(Address(slots), _tile_number(builder, size), I64.size)
    builder.block, others = builder.branch(builder.compare("eq", _rank_in_tile(builder, size), source))
    builder.effect(ins.Store, slot, value)
    builder.join([(builder.block, []), (others, [])])
    _meet(builder, size)
    result = builder.value(value.type, ins.Load, slot)
    _meet(builder, size)
    return result


@replaced(_GROUPS + r"L?\d+sync_warps_(?:arrive|wait|wait_for_specific_warp)E.*")
def _other_tile_protocol(_: Call) -> None:
    raise NoModelError("a shuffle of anything but a number by a tile of more than 32 threads is not modelled")
