"""The uses of a barrier that PTX forbids. Both engines report them as divergence, in these words.

They come from the ISA's sections on `bar` and `bar.warp.sync`. A barrier that only waits for ever breaks none of them.
"""

from enum import Enum

from raceproof.ir import instructions as ins

MAX_ARRIVALS = (1 << 20) - 1  # in a phase of an mbarrier


class BarrierRule(Enum):
    ALIGNED = (
        "bar.sync, bar.arrive and bar.red are aligned: the lanes of a warp must execute the same one, in the same loop"
        " round. barrier.sync without .aligned matches by number"
    )
    WHOLE_WARP = "a barrier waits for every live lane of its warp, so they must all give one number and thread count"
    NUMBER = "a block has 16 barriers, numbered 0 to 15"
    COUNT = "a barrier's thread count must be a multiple of 32, and that of an arrival must not be 0"
    ONE_COUNT = "warps that meet at a barrier must give the same thread count"
    ONE_REDUCTION = "bar.red must not meet bar.sync, bar.arrive or another reduction at one barrier"
    ONE_ARRIVAL = "after bar.arrive, a warp must not use that barrier again until the other warps have completed it"
    OWN_LANE = "a lane that calls __syncwarp, a shuffle or a vote must be in the mask that it gives"
    ARRIVAL_COUNT = (
        "an mbarrier expects from 1 to 2^20 - 1 arrivals, and no arrival may count more than its phase still lacks"
    )
    CLUSTER_ARRIVAL = "after barrier.cluster.arrive, a thread must not arrive again until the cluster has completed it"
    CLUSTER_ALIGNED = "this barrier.cluster is aligned: the lanes of a warp must execute the same one"


def rule_for_split_warp(*barriers: ins.Instruction) -> BarrierRule | None:
    """What the lanes of one warp break by waiting at these different places, if one is a named barrier of PTX."""
    named = [each for each in barriers if isinstance(each, ins.NamedBarrier) and not each.internal]
    if not named:
        return None
    return BarrierRule.WHOLE_WARP if all(each.unaligned for each in named) else BarrierRule.ALIGNED
