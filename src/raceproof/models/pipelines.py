"""Marks the steps of a `cuda::pipeline` that the threads of a block share.

The library's source is read, so the emulator runs its `mbarrier` operations as they are. The static engine cannot
follow the stage counters in that source, so each call is followed by a `PipelineStep` that says what the call did.
"""

import re

from raceproof.ir import instructions as ins
from raceproof.ir.values import I32, POINTER, Constant, Value
from raceproof.models.call import Call, extended, replaced

PRODUCER, CONSUMER = 1, 2
STAGE_OFFSETS = {PRODUCER: 0, CONSUMER: 8}  # of the barrier at which each role arrives

_SHARED_PIPELINE = r"_ZN4cuda\w*8pipelineI\w*thread_scopeE[012]EE"
_WHOLE_BLOCK = r"N18cooperative_groups4__v112thread_blockE"
_STATE_OFFSET = 8  # where a pipeline object keeps the address of its shared state


@extended(_SHARED_PIPELINE + r"\d+(?:producer|consumer)_(acquire|commit|wait|release)Ev")
def _step(call: Call, op: str) -> None:
    builder, (pipeline,) = call.builder, call.arguments
    builder.effect(ins.PipelineStep, op, builder.value(POINTER, ins.Load, builder.offset(pipeline, _STATE_OFFSET)))


@extended(r"_ZN4cuda\w*13make_pipelineI(\w+?)Lh(\d+)E\w+21pipeline_shared_stateI\w+?(m|pipeline_roleE|)")
def _join(call: Call, group: str, stages: str, last_parameter: str) -> None:
    builder, (*_, state, last) = call.builder, call.arguments
    if last_parameter == "pipeline_roleE":
        role = builder.select(builder.truth(last), Constant(I32, CONSUMER), PRODUCER)
    elif last_parameter:
        role = Constant(I32, 0)  # only the number of producers is given
    else:
        state, role = last, Constant(I32, PRODUCER + CONSUMER)
    if not re.match(_WHOLE_BLOCK, group):
        role = Constant(I32, 0)  # the barriers count the group's threads, and others may use the state too
    builder.effect(ins.PipelineStep, "join", state, role, int(stages))


@replaced(_SHARED_PIPELINE + r"4quitEv")
def _leave(call: Call) -> list[Value]:
    """The last thread to leave destroys the barriers, and the library counts on `__match_any_sync` to order that."""
    return [call.builder.arbitrary("whether a thread is the last to leave a pipeline", call.result)]
