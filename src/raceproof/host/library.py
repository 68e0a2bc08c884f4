"""What host code's calls to CUDA, to the C library and to the stand-ins do."""

import math
import operator
import re
from collections.abc import Callable

from raceproof.host import terms
from raceproof.host.memory import Memory, State
from raceproof.host.routines import float_constant, float_value
from raceproof.host.terms import Term

MAX_COPIED_BYTES = 4096
MAX_PITCH = 2**31 - 1

_ALLOCATES = re.compile(r"cuda(Malloc(Managed|Host|Async)?|HostAlloc)|cuMemAlloc(_v2|Managed|Host_v2|Async)")
_CHANGES_NOTHING = re.compile(
    r"f?printf|f?puts|putchar|fflush|free|[mc]alloc|s?rand|ato[ifl]|strn?(case)?cmp|strlen|__raceproof_new"
    r"|llvm\.(assume|trap|stack\w+|lifetime|eh|fmuladd|fabs|va_end).*|_Z(n[wa]|d[la]).*"
    r"|cuda(Free\w*|\w+Synchronize|(Get|PeekAt)LastError|GetError\w+|Event(Record|Destroy)|FuncSet\w+|SetDevice)"
    r"|cu(MemFree\w*|\w+Synchronize|FuncSet\w+|MemcpyHtoD_v2)"
)
# These write through their arguments, but keep none of them and call nothing back.
_KEEPS_NOTHING = re.compile(
    r"cuda(?!Launch|Graph|GetKernel|GetFunc|UserObject|StreamAddCallback|\w*Async)\w+|(__isoc\d+_)?[fs]?scanf"
    r"|cu(Device|Ctx|GetError|Occupancy|FuncGet|ModuleLoad|MemcpyDtoH_)\w+"
)
_FLOAT_OPERATIONS: dict[str, Callable[..., float]] = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
    "ceil": math.ceil,
    "floor": math.floor,
    "sqrt": math.sqrt,
    **dict.fromkeys(("fpext", "fptrunc", "sitofp", "uitofp"), float),
    **dict.fromkeys(("fptosi", "fptoui"), int),
}


def fold_float(op: str, bits: int, operands: list[Term]) -> Term:
    """Floating point is followed only through constants, as in `ceil(1000 / 256.0)`."""
    numbers: list[float | None] = [float_value(each) for each in operands]
    if op in ("sitofp", "uitofp") and operands[0].is_constant:
        number = operands[0].signed if op == "sitofp" else operands[0].value
        numbers = [number if abs(number) <= 1 << 53 else None]
    try:
        result = _FLOAT_OPERATIONS[op](*numbers)
    except (KeyError, TypeError, ArithmeticError, ValueError):
        return Term("of", bits, tuple(operands), op)
    return terms.constant(bits, int(result)) if op in ("fptosi", "fptoui") else float_constant(bits, result)


def _writes_device_memory(name: str, arguments: list[Term]) -> bool:
    """Such a write leaves the host's own variables as they are."""
    to_device = (terms.constant(32, 1), terms.constant(32, 3))
    is_copy = name in ("cudaMemcpy", "cudaMemcpyAsync") and arguments[3] in to_device
    return is_copy or name in ("cudaMemset", "cudaMemsetAsync")


def _allocate_rows(memory: Memory, state: State, pointer: Term, pitch_pointer: Term, width: Term) -> None:
    """cudaMallocPitch gives a pitch that is at least the width, and that fits an int."""
    pitch = terms.symbol(64, "pitch")
    memory.store(state, pointer, terms.symbol(64))
    memory.store(state, pitch_pointer, pitch)
    facts = [terms.compare("ule", pitch, terms.constant(64, MAX_PITCH))]
    if width.op == "mul" and width.args[0].op == "sext" and width.args[1].is_constant and width.args[1].value < 1 << 16:
        # Said of the count of elements, it has no product that may wrap. A negative count allocates nothing.
        count, room = width.args[0], terms.binary("udiv", pitch, width.args[1])
        facts.append(terms.compare("sle", count, room))
    else:
        facts.append(terms.compare("ule", width, pitch))
    state.facts += tuple(facts)


def call_library(memory: Memory, state: State, name: str, arguments: list[Term], bits: int) -> Term | None:
    """The result, or None for a function that has no model."""
    unknown = terms.symbol(bits or 8, name.removeprefix("__raceproof_new"))
    if name.startswith(("llvm.memcpy", "llvm.memmove", "llvm.memset")):
        target, source, length = arguments[:3]
        is_fill = name.startswith("llvm.memset")
        if not length.is_constant or length.value > MAX_COPIED_BYTES or (is_fill and not source.is_constant):
            memory.leak([source])
            memory.scramble(state, target)
        elif length.value and is_fill:
            filled = int.from_bytes(bytes([source.value]) * length.value, "little")
            memory.store(state, target, terms.constant(length.value * 8, filled))
        elif length.value:
            memory.store(state, target, memory.load(state, source, length.value))
    elif name.startswith("__raceproof_of_"):
        return Term("of", bits, tuple(arguments), name.removeprefix("__raceproof_of_"))
    elif name.startswith("llvm.expect"):
        return arguments[0]
    elif found := re.fullmatch(r"(?:llvm\.)?(ceil|floor|sqrt)(f|\.f32|\.f64)?", name):
        return fold_float(found[1], bits, arguments)
    elif found := re.match(r"llvm\.([su])(min|max)\.", name):
        is_first = terms.compare(found[1] + ("lt" if found[2] == "min" else "gt"), *arguments)
        return terms.choice(is_first, *arguments)
    elif name in ("cudaGetSymbolAddress", "cudaHostGetDevicePointer"):
        memory.store(state, arguments[0], arguments[1])
    elif name in ("cuModuleGetFunction", "cuLibraryGetKernel"):
        memory.store(state, arguments[0], arguments[2])
    elif _writes_device_memory(name, arguments) and terms.split_pointer(arguments[0])[0].op != "object":
        memory.leak(arguments)
        memory.clobber(state, only_unnamed=True)
    elif name == "cudaMallocPitch":
        _allocate_rows(memory, state, *arguments[:3])
    elif _ALLOCATES.fullmatch(name):
        memory.store(state, arguments[0], terms.symbol(64))
    elif _KEEPS_NOTHING.fullmatch(name) and not _CHANGES_NOTHING.fullmatch(name):
        for argument in arguments:
            if argument.bits == 64 and not argument.is_constant:
                memory.scramble(state, argument)
    elif not _CHANGES_NOTHING.fullmatch(name):
        return None
    return unknown
