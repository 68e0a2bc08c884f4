"""The numbers and structures that Python, the generated code and the C runtime agree on.

`header()` restates them in C, so that they are written down once.
"""

import ctypes
from enum import IntEnum, IntFlag

from raceproof.ir.footprints import BULK_ALIGNMENT, LANE_BYTES, TILE_ALIGNMENT
from raceproof.ir.fragments import MAX_FRAGMENT_BYTES
from raceproof.models.barrier_rules import MAX_ARRIVALS, BarrierRule
from raceproof.models.operation_rules import Allowance, Hazard
from raceproof.models.synchronisation import PTX_BARRIERS

# A pointer is `region << OFFSET_BITS | BIAS + offset`. Region 0 is null, and no kernel sees a host address.
OFFSET_BITS = 44
BIAS = 1 << OFFSET_BITS - 1
MAX_REGIONS = 1 << 64 - OFFSET_BITS
WILD_POINTER = (MAX_REGIONS - 1) << OFFSET_BITS | BIAS
# PTX's 32-bit addresses of shared memory have the same form, with fewer bits.
WINDOW_BITS = 20
WINDOW_BIAS = 1 << WINDOW_BITS - 1

# In a cluster, both kinds of address have one more than the rank of another block at these bits of theirs.
RANK_SHIFT = 36
WINDOW_RANK_SHIFT = 27
NO_MULTICAST = 1 << 30
MAX_ACCUMULATORS = 128  # a thread's registers for one wgmma

NO_SITE = 0xFFFFFFFF
UNKNOWN_SIZE = (1 << 64) - 1
# The origin of a value that has no unwritten bits, and that of the first variable which lives in registers.
WRITTEN = 0xFFFFFFFF
UNSET_VARIABLE = 1 << 31
# Places in a thread's frame, in bytes.
FRAME_GEOMETRY = 32
FRAME_RESUME = 92
FRAME_SLOTS = 96
GEOMETRY = {"threadIdx": 0, "blockIdx": 3, "blockDim": 6, "gridDim": 9, "linear": 12, "blocks": 13}  # in words


def pointer(region: int, offset: int = 0) -> int:
    return (region << OFFSET_BITS) + BIAS + offset if -BIAS <= offset < BIAS else WILD_POINTER


def offset_of(address: int) -> int:
    return address % (1 << OFFSET_BITS) - BIAS


class Kind(IntFlag):
    """The flags of an access. An atomic one has the device as its scope unless it says otherwise."""

    READ = 0
    WRITE = 1
    ATOMIC = 2
    BLOCK_SCOPE = 4
    THREAD_SCOPE = 8
    TILE = 16
    PROBE = 32
    ASYNC = 64
    NON_COHERENT = 128
    HALF_OF_ATOMIC = 4096  # a 16-byte atomic reaches the runtime as two of 8 bytes
    CLUSTER_SCOPE = 1 << 16  # beside BLOCK_SCOPE


class Order(IntFlag):
    """The memory order of an atomic or a fence. These flags are passed in one word with a Kind."""

    ACQUIRE = 256
    RELEASE = 512
    RELAXED_ON_FAILURE = 1024
    BLIND = 2048


class Manner(IntFlag):
    """Of an arrival at an mbarrier, or a test of one."""

    CLUSTER = 1
    RELAXED = 2
    ARRIVES = 4  # it is an arrival, or the first half of `arrive.expect_tx`


class Trait(IntFlag):
    """What the race check needs to know of an instruction, beside the kind of its access."""

    ASYNC_PROXY = 1
    INIT = 2
    PRODUCT = 4
    CLUSTER_SCOPE = 8


class Shadow(IntEnum):
    """How a region's accesses are checked. The cheap ways ask for another run if they do not suffice."""

    NONE = 0
    READ_ONLY = 1
    SCREEN = 2
    EXACT = 3


def _numbered(name: str, members: str) -> type[IntEnum]:
    return IntEnum(name, members.upper(), start=0)  # type: ignore[return-value]


Space = _numbered("Space", "global shared constant local")
Scalar = _numbered("Scalar", "int bool half bfloat float double pointer")
Filling = _numbered("Filling", "random constant iota permutation ascending noise")
Turns = _numbered("Turns", "forward reverse shuffled")
Reduce = _numbered("Reduce", "none count and or")
Update = _numbered("Update", "add sub and or xor nand exch cas inc dec smin smax umin umax fadd fsub fmin fmax")
Phase = _numbered(
    "Phase",
    "init invalidate arrive arrive_drop test test_parity track_copies arrive_copies expect_bytes complete_bytes",
)
Groups = _numbered("Groups", "bulk products tensor_loads tensor_stores")
Covers = _numbered("Covers", "shared global all mbarrier_init")
Factor = _numbered("Factor", "f16 bf16 tf32 e4m3 e5m2 s8 u8 b1 f32 f64 s32")
TensorOp = _numbered("TensorOp", "multiply copy shift load store")
Why = _numbered("Why", "none unordered left_early " + " ".join(each.name for each in Hazard))  # two accesses race
Relied = _numbered("Allowance", " ".join(each.name for each in Allowance))
Warp = _numbered(
    "Warp",
    "sync activemask shuffle_idx shuffle_up shuffle_down shuffle_xor ballot all any uniform match_any match_all"
    " add smin smax umin umax and or xor named_barrier",
)
Event = _numbered(
    "Event",
    "race same_value divergence stuck_phase allowances stop retry output uninitialised inexact access print summary"
    " traced_round traced_value traced_access fault unwritten footprint",
)
# Those from `trap` to `bad_barrier` are one thread's faults.
Cause = _numbered(
    "Cause",
    "assumption trap unmodelled division out_of_bounds wild_pointer misaligned constant_written"
    " bad_barrier endless_wait barrier_starved barrier_zero steps time found memory system_memory allocations",
)
Fault = _numbered("Fault", "out_of_bounds misaligned uninitialised")
Use = _numbered("Use", "branch address store unfollowed")  # where an unwritten value goes
Split = _numbered("Split", "barriers rounds mask forbidden endless")
Rule = _numbered("Rule", " ".join(rule.name for rule in BarrierRule))
Retry = _numbered("Retry", "region everything long_run")


class _Words(ctypes.Structure):
    """Each field is an unsigned 64-bit word, which may hold an address."""


def _structure(name: str, words: str) -> type[_Words]:
    return type(name, (_Words,), {"_fields_": [(word, ctypes.c_uint64) for word in words.split()]})


FieldPlan = _structure("FieldPlan", "offset size scalar")
AxisPlan = _structure("AxisPlan", "size stride count step")
TensorPlan = _structure("TensorPlan", "rank axes swizzle fill")
CellPlan = _structure("CellPlan", "address byte")
RegionPlan = _structure(
    "RegionPlan",
    "is_tensor_memory window_start"
    " space size immutable shadow granule_bits wanted data data_size salt element_size fields field_count"
    " filling low span step pointers_alias cleared_block cleared_phases first_byte end skew pads",
)
Plan = _structure(
    "Plan",
    "kernel arguments lines regions region_count cells cell_count loaded_shadow"
    " block_x block_y block_z grid_x grid_y grid_z chosen block_count turns schedule_seed seed"
    " has_operations traits tensor_maps cluster_x cluster_y cluster_z cluster_size start_site end_site"
    " block_scope lock_step sample_lanes has_stale_reads stack_size slot_count variable_count group_count"
    " max_steps max_memory deadline_ns patience progress"
    " track_uninitialised log_region log_low log_high log_limit watches watch_count last_finding sought"
    " trace_limit traced_threads traced_thread_count thread_steps site_count nudges only_threads"
    " tensor_values followed unset_variable_count",
)


def header() -> str:
    constants = {
        "OFFSET_BITS": OFFSET_BITS,
        "BIAS": BIAS,
        "WINDOW_BITS": WINDOW_BITS,
        "WINDOW_BIAS": WINDOW_BIAS,
        "RANK_SHIFT": RANK_SHIFT,
        "WINDOW_RANK_SHIFT": WINDOW_RANK_SHIFT,
        "NO_MULTICAST": NO_MULTICAST,
        "MAX_ACCUMULATORS": MAX_ACCUMULATORS,
        "MAX_ARRIVALS": MAX_ARRIVALS,
        "LANE_BYTES": LANE_BYTES,
        "BULK_ALIGNMENT": BULK_ALIGNMENT,
        "TILE_ALIGNMENT": TILE_ALIGNMENT,
        "MAX_REGIONS": MAX_REGIONS,
        "FRAME_RESUME": FRAME_RESUME,
        "FRAME_SLOTS": FRAME_SLOTS,
        "PTX_BARRIERS": PTX_BARRIERS,
        "NO_SITE": NO_SITE,
        "MAX_FRAGMENT_BYTES": MAX_FRAGMENT_BYTES,
        "WRITTEN": WRITTEN,
        "UNSET_VARIABLE": UNSET_VARIABLE,
        "UNKNOWN_SIZE": UNKNOWN_SIZE,
    }
    lines = [f"#define {name} {value}ull" for name, value in constants.items()]
    groups = (
        Kind,
        Order,
        Shadow,
        Space,
        Scalar,
        Filling,
        Turns,
        Reduce,
        Update,
        Phase,
        Manner,
        Trait,
        Groups,
        Covers,
        Factor,
        TensorOp,
        Why,
        Relied,
        Warp,
        Event,
        Cause,
        Fault,
        Use,
        Split,
        Rule,
        Retry,
    )
    for group in groups:
        members = (f"{group.__name__.upper()}_{name} = {member.value}" for name, member in group.__members__.items())
        lines.append(f"enum {{ {', '.join(members)} }};")
    for plan in (FieldPlan, AxisPlan, TensorPlan, CellPlan, RegionPlan, Plan):
        lines.append(f"typedef struct {{ uint64_t {', '.join(word[0] for word in plan._fields_)}; }} {plan.__name__};")
    return "\n".join(["#include <stdint.h>", *lines, ""])
