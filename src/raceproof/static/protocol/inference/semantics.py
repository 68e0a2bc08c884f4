"""What each instruction does to the symbolic thread."""

from raceproof.core.errors import UndecidedError
from raceproof.ir import asynchronous, clusters
from raceproof.ir import instructions as ins
from raceproof.smt.booleans import all_of
from raceproof.smt.terms import TRUE
from raceproof.static.protocol.events import Event, Fact, Fork, Marker
from raceproof.static.protocol.inference import (
    accesses,
    butterflies,
    cluster_places,
    collectives,
    operations,
    registers,
    tensor_memory,
    words,
)
from raceproof.static.protocol.inference.thread import Thread, natural_width
from raceproof.static.protocol.inference.words import Word


def execute(thread: Thread, instruction: ins.Instruction) -> None:
    thread.instruction = instruction
    value = _effect(thread, instruction)
    if value and isinstance(instruction, ins.Binary | ins.Compute):
        value = butterflies.after_step(thread, instruction, value)
    if instruction.result and not isinstance(instruction, ins.Phi):
        width = natural_width(instruction.result.type)
        thread.assign(instruction, value or thread.private("a result", width, instruction))


def _effect(thread: Thread, instruction: ins.Instruction) -> Word | None:
    result = instruction.result.type if instruction.result else None
    match instruction:
        case ins.Binary() if result:
            return registers.binary(thread, instruction, result)
        case ins.Cast() if result:
            return registers.cast(thread, instruction, result)
        case ins.Compute() if result:
            return registers.compute(thread, instruction, result)
        case ins.Load() if result:
            return accesses.load(thread, instruction, result)
        case ins.Offset():
            return registers.offset(thread, instruction)
        case ins.Compare():
            return registers.compare(thread, instruction)
        case ins.Bind():
            registers.bind(thread, instruction)
        case ins.Declare():
            thread.leave_in(thread.trail.declarations, Event(instruction=instruction))
        case ins.Phi() | ins.Jump() | ins.Branch() | ins.Print() | ins.VariableRead():
            pass
        case ins.Store():
            accesses.store(thread, instruction)
        case ins.Geometry():
            return registers.geometry(thread, instruction)
        case ins.Select(condition, if_true, if_false):
            taken = thread.condition(condition)
            thread.leave_in(thread.trail.forks, Fork(instruction=instruction, condition=taken))
            return words.select(taken, thread.value(if_true), thread.value(if_false))
        case ins.Arbitrary():
            return registers.arbitrary(thread, instruction, result) if result else None
        case ins.OtherThread():
            return registers.other_thread(thread, instruction)
        case ins.Update():
            return accesses.update(thread, instruction)
        case ins.Copy():
            accesses.copy(thread, instruction)
        case ins.Fill():
            accesses.fill(thread, instruction)
        case ins.TileAccess():
            accesses.tile(thread, instruction)
        case ins.PhaseBarrier():
            return accesses.phase_barrier(thread, instruction, result)
        case ins.PipelineStep():
            accesses.pipeline_step(thread, instruction)
        case ins.Barrier():
            return collectives.barrier(thread, instruction)
        case ins.NamedBarrier():
            collectives.named_barrier(thread, instruction)
        case ins.WarpOperation():
            return collectives.warp_operation(thread, instruction, result)
        case ins.Fence():
            thread.emit(Marker(instruction=instruction))
            thread.acquire()
        case ins.CommitCopies() | ins.WaitCopies() | ins.Exit() | ins.Trap():
            thread.emit(Marker(instruction=instruction))
        case ins.Assume():
            if (holds := thread.condition(instruction.condition)) is not TRUE:
                thread.emit(Fact(instruction=instruction, condition=holds))
        case ins.Unmodelled():
            # Whether it can be reached is for the solver to say.
            thread.emit(Marker(instruction=instruction))
        case _:
            return _hopper_effect(thread, instruction)
    return None


def _hopper_effect(thread: Thread, instruction: ins.Instruction) -> Word | None:
    match instruction:
        case asynchronous.AsyncOperation():
            operations.operation(thread, instruction)
        case asynchronous.TensorCoreCommit():
            operations.commit(thread, instruction)
        case asynchronous.FreeTensorMemory():
            operations.free(thread, instruction)
        case asynchronous.AllocateTensorMemory():
            return tensor_memory.allocate(thread, instruction)
        case asynchronous.Fragment():
            pass
        case asynchronous.ProxyFence() | asynchronous.TensorCoreFence():
            thread.emit(Marker(instruction=instruction))
        case asynchronous.RegisterConflict():
            thread.emit(Marker(instruction=instruction), all_of(thread.guard, thread.condition(instruction.happens)))
        case clusters.MapShared():
            return cluster_places.map_shared(thread, instruction)
        case clusters.ClusterBarrier():
            thread.emit(Marker(instruction=instruction))
            thread.acquire()
        case clusters.Elect():
            return collectives.elect(thread, instruction)
        case _:
            raise UndecidedError(f"{type(instruction).__name__} has no static model", instruction.location)
    return None
