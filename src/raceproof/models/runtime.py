"""Models of the device runtime: assertions, assumptions, `printf`, streams, and the ways in which a thread ends."""

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.folding import FALSE
from raceproof.ir.values import POINTER, Address, Allocation, Constant, Value
from raceproof.models.call import Call, NoModelError, external

_MAX_ARGUMENT_BYTES = 32764
_OTHER_LAUNCH = "this form of launch from device code (dynamic parallelism) is not modelled"
_STATUS = "the status of a call of the device runtime"


def end_thread(builder: Builder, how: type[ins.Exit | ins.Trap]) -> None:
    """What follows goes into a block that nothing reaches."""
    builder.effect(how)
    builder.block = ins.Block("")


@external(r"__assertfail")
def _failed_assertion(call: Call) -> None:
    call.builder.effect(ins.Assume, FALSE)
    end_thread(call.builder, ins.Trap)


@external(r"llvm\.assume")
@external(r"__raceproof_assume")
def _assume(call: Call) -> None:
    call.builder.effect(ins.Assume, call.builder.truth(call.arguments[0]))


@external(r"_Z17__raceproof_otherI.*")
def _other_thread(call: Call) -> Value:
    return call.builder.value(call.result, ins.OtherThread, call.arguments[0])


@external(r"__raceproof_(random|ghost)")
def _arbitrary(call: Call, kind: str) -> list[Value]:
    return call.arbitrary("a random number" if kind == "random" else "GPUVerify's own state")


@external(r"llvm\.(?:debug|ubsan)?trap")
@external(r"__cxa_(?:pure|deleted)_virtual")
def _trap(call: Call) -> None:
    end_thread(call.builder, ins.Trap)


@external(r"llvm\.nvvm\.exit")
def _exit(call: Call) -> None:
    end_thread(call.builder, ins.Exit)


@external(r"vprintf")
def _print(call: Call) -> list[Value]:
    call.builder.effect(ins.Print, *call.arguments)
    return [call.builder.arbitrary("the result of printf", call.result)]


@external(r"llvm\.(?:lifetime|invariant|dbg|experimental\.noalias|prefetch|donothing|stack(?:save|restore)|var\.).*")
@external(r"cudaGraphSetConditional")
@external(r"llvm\.nvvm\.(?:nanosleep|prefetch|pm\.event).*")
def _no_effect(call: Call) -> list[Value]:
    return call.arbitrary(call.name)


@external(r"__cudaCDP2GetParameterBuffer")
def _buffer_of_arguments(call: Call) -> Value:
    """The reader finds the pointers in it when it meets the launch."""
    match call.arguments:
        case [Constant(_, alignment), Constant(_, size)] if size <= _MAX_ARGUMENT_BYTES:
            return Address(Allocation("the arguments of a launch", "local", size, alignment))
    raise NoModelError(_OTHER_LAUNCH)


@external(r"__cudaCDP2(?:Stream|Event)CreateWithFlags")
def _create_handle(call: Call) -> list[Value]:
    if not call.arguments:
        raise NoModelError(_OTHER_LAUNCH)
    call.builder.effect(ins.Store, call.arguments[0], call.builder.arbitrary("a stream or event", POINTER))
    return call.arbitrary(_STATUS)


@external(r"__cudaCDP2(?:(?:Stream|Event)Destroy|StreamWaitEvent|EventRecord|(?:Get|PeekAt)LastError)")
def _order_children(call: Call) -> list[Value]:
    """No rule relies on the order of child grids."""
    return call.arbitrary(_STATUS)


@external(r"(?:cudaLaunchDevice.*|cudaGetParameterBuffer.*|__cudaPushCallConfiguration|__cudaCDP2(?:Launch|GetPar).*)")
def _launch(_: Call) -> None:
    raise NoModelError(_OTHER_LAUNCH)
