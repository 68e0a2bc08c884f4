"""What host code's calls to CUDA, to the C and C++ libraries and to the stand-in headers do.

Allocators give a new buffer of a known size, and copies carry pointers along. Any other function that is only declared
does what `externals` says that its name promises.
"""

import re
from collections import defaultdict
from typing import assert_never, get_args

from raceproof.host import build, layouts, tensors, terms, vectors
from raceproof.host.buffer_log import DEVICE_BUFFER, BufferLog, PassedTensor
from raceproof.host.call_results import CallResults
from raceproof.host.externals import (
    ALLOCATES,
    COPIES_LATER,
    FORMATS,
    FREES,
    PRINTS,
    READS_BYTES,
    RECALLS_POINTERS,
    WAITS_FOR_DEVICE,
    Promise,
    promise_of,
)
from raceproof.host.floats import FLOAT_FUNCTION, float_operation
from raceproof.host.host_call import HostCall
from raceproof.host.memory import UNBOUNDED, HostMemory
from raceproof.host.origins import ANYWHERE, NOWHERE, START, at_any_offset
from raceproof.host.owners import GRAPHICS
from raceproof.host.states import locate
from raceproof.host.terms import HostTerm, Unknown
from raceproof.host.unseen import UnseenEffects
from raceproof.ir.buffers import BufferContents

_ROW_ALIGNMENT = 16  # of a pitched allocation; real GPUs pad to far more
MAX_COPIED_BYTES = 2048
MAX_PITCH = 2**31 - 1
_VA_LIST_BYTES = 24
_RESOURCE_POINTER = 8  # the offset of `devPtr` in a `cudaResourceDesc`

_FORMAT_POSITIONS = {"printf": 0, "fprintf": 1, "sprintf": 1, "snprintf": 1}  # among the pointers
_FILLS = ("cudaMemset", "cudaMemsetAsync", "cuMemsetD8", "cuMemsetD8Async")
_VERSION_SUFFIX = re.compile(r"(?<=\w)(_v\d)?(_pt[sd][sz])?$")
_TO_DEVICE = (terms.constant(32, 1), terms.constant(32, 3))  # of `cudaMemcpyKind`, as is the next
_HOST_TO_HOST = terms.constant(32, 0)


def plain_name(name: str) -> str:
    """`cuMemAlloc` for `cuMemAlloc_v2`."""
    return _VERSION_SUFFIX.sub("", name, count=1) if name.startswith("cu") else name


class LibraryModels:
    def __init__(self, memory: HostMemory, unseen: UnseenEffects, buffers: BufferLog, results: CallResults) -> None:
        self._results = results
        self._buffers = buffers
        self._memory = memory
        self._unseen = unseen
        self._touched: list[HostTerm] = []  # the variables that the next piece of left-out code mentions
        self._pitches: dict[HostTerm, dict[int, HostTerm]] = defaultdict(dict)  # by the width, and by the call's site
        self._left_out_pool = NOWHERE  # all that the last piece could reach

    def call(self, call: HostCall) -> HostTerm | None:
        """The result. None if the function may do anything with its arguments."""
        name = plain_name(call.name)
        if WAITS_FOR_DEVICE.fullmatch(name):
            self._unseen.synchronise(call.state)
        for model in (self._arithmetic, self._allocation, self._tensor_note):
            if (result := model(call, name)) is not None:
                return result
        self._note_use(call, name)
        for model in (self._copy, self._stand_in, self._as_promised):
            if (result := model(call, name)) is not None:
                return result
        return None

    def _note_use(self, call: HostCall, name: str) -> None:
        """A copy to the device may take pointers along, through which a kernel can write."""
        state, handed = call.state, call.handed()
        self._buffers.touch(state, self._unseen.reachable(state, handed) if "Memcpy" in name else handed)
        if name.endswith("GraphLaunch") or (promise_of(name) is Promise.WRITES_DEVICE_NUMBERS and name not in _FILLS):
            self._buffers.forget_zeros(state)  # it may reach them through a graph, a descriptor or a struct
        if COPIES_LATER.fullmatch(name):
            reached = (each for each in self._unseen.reachable(state, handed) if each.kind != "handle")
            self._unseen.write_later(terms.lost(64, "", at_any_offset(reached), True), UNBOUNDED)
        is_kept = (
            promise_of(name) in (Promise.MAKES_HANDLE, Promise.WRITES_DEVICE_NUMBERS) and "Memset" not in name[:11]
        )
        if is_kept and self._memory.program.shares_memory:  # in a descriptor or a node, by which they are written later
            self._unseen.lend_to_device(state, handed)
        for pointer in call.pointers() if RECALLS_POINTERS.fullmatch(name) else ():
            self._unseen.write(state, pointer, UNBOUNDED, {ANYWHERE: START})
        if name == "free" or FREES.fullmatch(name):
            self._buffers.freed(state, call.arguments[0], "heap" if name == "free" else DEVICE_BUFFER)
        if name == "cudaDeviceReset":
            self._buffers.reset(state)
        if name == "fread":  # a pointer there may now be null, as after the next
            size = build.binary("mul", *call.arguments[1:3])
            self._memory.write_around(state, call.arguments[0], _bytes(size), NOWHERE)
        if name in _FILLS:
            target, byte, length = call.arguments[:3]
            self._memory.write_around(state, build.as_pointer(target), _bytes(length), NOWHERE)
            if name.endswith("Async") and self._memory.program.captures_streams:
                self._unseen.write_later(build.as_pointer(target), _bytes(length))
            if byte.is_constant and not byte.value and target.op == "object" and target.value.size is length:
                self._buffers.fill(state, target, "zero")

    def _tensor_note(self, call: HostCall, name: str) -> HostTerm | None:
        """See `torch_host.h`."""
        match name, call.arguments:
            case "__raceproof_note_tensor", _:
                self._buffers.took_pointer(call.state, PassedTensor(*call.arguments))
            case "__raceproof_note_contents", [buffer, contents]:
                self._buffers.fill(call.state, buffer, get_args(BufferContents)[contents.value])
            case _:
                return None
        return terms.ZERO

    def _arithmetic(self, call: HostCall, name: str) -> HostTerm | None:
        arguments = call.arguments
        if name.startswith("llvm.expect"):
            return arguments[0]
        if name.startswith("llvm.threadlocal.address"):
            return arguments[0]
        if name in ("rand", "random", "lrand48"):
            return build.resize("zext", terms.symbol(31, Unknown(name, is_lost=False)), call.instruction.bits)
        if found := FLOAT_FUNCTION.fullmatch(name):
            return float_operation(found[1], call.instruction.bits, arguments)
        if found := re.match(r"llvm\.([su])(min|max)\.i", name):
            return build.choice(build.compare(found[1] + ("lt" if found[2] == "min" else "gt"), *arguments), *arguments)
        if re.fullmatch(r"l{0,2}abs|llvm\.abs\.i\d+", name):
            zero = terms.constant(arguments[0].bits, 0)
            negated = build.binary("sub.nsw", zero, arguments[0])
            return build.choice(build.compare("slt", arguments[0], zero), negated, arguments[0])
        return None

    def _allocation(self, call: HostCall, name: str) -> HostTerm | None:
        """Each is taken to succeed."""
        memory, state, arguments = self._memory, call.state, call.arguments

        def buffer(size: HostTerm | None, label: str = DEVICE_BUFFER) -> HostTerm:
            made = terms.new_object(label, call.origin("allocation"), size, memory.program.owners.at(arguments[0]))
            self._buffers.allocated(made, call.locate(), call.repeats)
            if label == DEVICE_BUFFER and name != "__raceproof_allocate":
                self._buffers.fill(state, made, "unwritten")
            return made

        def field(record: HostTerm, offset: int) -> HostTerm:
            return build.moved(record, terms.constant(64, offset))

        match name, arguments:
            case "__raceproof_allocate", [size]:
                return buffer(size)
            case ("malloc", [size]) | ("aligned_alloc", [_, size]):
                return buffer(size, "heap")
            case "calloc", [count, size]:
                zeros = buffer(build.binary("mul", count, size), "heap")
                memory.note_nulls(zeros.origins)
                return zeros
            case _, [size, *_] if name.startswith(("_Znwm", "_Znam")) and "Pv" not in name:
                return buffer(size, "heap")
            case _, [vector, source, *_] if made := vectors.vector_constructor(name):
                count = memory.load(state, field(source, vectors.SIZE_AT), 8, "", False) if made.copies else source
                size = build.binary("mul", count, terms.constant(64, made.item_bytes))
                items = buffer(size, DEVICE_BUFFER if made.is_on_device else "heap")
                self._buffers.fill(state, items, "any")
                memory.store(state, field(vector, vectors.POINTER_AT), layouts.concatenation([items, count, count]))
            case "posix_memalign", [place, _, size]:
                memory.store(state, place, buffer(size, "heap"))
            case _, [place, size, *_] if ALLOCATES.fullmatch(name):
                memory.store(state, place, buffer(size))
            case "cudaMallocPitch" | "cuMemAllocPitch", [place, pitch_place, width, height, *_]:
                pitch = self._pitch(call, width)
                memory.store(state, place, buffer(build.binary("mul", pitch, height)))
                memory.store(state, pitch_place, pitch)
            case "cudaMalloc3D", [record, extent]:
                width, height, depth = (memory.load(state, field(extent, at), 8, "", False) for at in (0, 8, 16))
                pitch = self._pitch(call, width)
                size = build.binary("mul", build.binary("mul", pitch, height), depth)
                memory.store(state, record, layouts.concatenation([buffer(size), pitch, width, height]))
            case "cudaGraphAddMemAllocNode", [node, *_, record]:
                memory.store(state, node, terms.new_object("node", call.origin("handle")))
                memory.store(state, field(record, 112), buffer(memory.load(state, field(record, 104), 8, "", False)))
            case "cudaGetSymbolAddress" | "cudaHostGetDevicePointer" | "cuMemHostGetDevicePointer", [place, same, *_]:
                memory.store(state, place, same)
            case "cudaGraphicsResourceGetMappedPointer" | "cuGraphicsResourceGetMappedPointer", [place, size, resource]:
                own = {origin.field(START): START for origin in resource.origins} or {call.origin("unseen"): START}
                # The resource counts as holding the pointer, so that it is joined to a global in which that is kept.
                held = (each.origins for each in memory.contents(state, resource.origins))
                own |= at_any_offset(origin for each in held for origin in each if origin.kind == "joined")
                handles = {origin: at for origin, at in resource.origins.items() if origin.kind == "handle"}
                memory.remember(handles, 8, own, may_repeat=False)
                memory.store(state, place, terms.symbol(64, Unknown("mapped", own, is_pointer=True, owner=GRAPHICS)))
                self._unseen.write(state, size, 8)
            case ("cudaGetKernel" | "cudaGetFuncBySymbol", [place, same]) | (
                "cuModuleGetFunction" | "cuLibraryGetKernel",
                [place, _, same],
            ):
                memory.store(state, place, same)
            case _:
                return None
        return self._results.of(call, name=name)

    def _pitch(self, call: HostCall, width: HostTerm) -> HostTerm:
        """A pitch is at least the width, fits an int, and keeps each row aligned for vector accesses."""
        # Rows of one width get one pitch in practice, so a program that relies on it shows no fault.
        earlier = tuple(each for site, each in self._pitches[width].items() if site != call.site)
        pitch = self._pitches[width][call.site] = terms.symbol(
            64, Unknown("pitch", is_lost=bool(earlier), operands=earlier)
        )
        facts = [build.compare("ule", pitch, terms.constant(64, MAX_PITCH))]
        misalignment = build.binary("urem", pitch, terms.constant(64, _ROW_ALIGNMENT))
        facts.append(build.compare("eq", misalignment, terms.constant(64, 0)))
        count, size = width.args if width.op == "mul" else (width, width)
        if count.op == "sext" and size.is_constant and size.value < 1 << 16:
            # Said of the count of elements, it has no product that may wrap. A negative count allocates nothing.
            facts.append(build.compare("sle", count, build.binary("udiv", pitch, size)))
        else:
            facts.append(build.compare("ule", width, pitch))
        call.state.facts += tuple(facts)
        return pitch

    def _copy(self, call: HostCall, name: str) -> HostTerm | None:
        memory, state = self._memory, call.state
        kind = name.split(".")[1] if name.startswith("llvm.") else name.removesuffix("Async")
        kind = "memcpy" if name == "cudaMemcpy" and call.arguments[3] is _HOST_TO_HOST else kind
        match kind, call.arguments:
            case "memset", [target, byte, length, *_] if byte.is_constant and _bytes(length) <= MAX_COPIED_BYTES:
                filled = int.from_bytes(bytes([byte.value & 255]) * length.value, "little")
                if length.value:
                    memory.store(state, target, terms.constant(length.value * 8, filled))
                return target
            case "memset", [target, _, length, *_]:
                memory.write_around(state, target, _bytes(length), NOWHERE)  # a pointer there may now be null
                memory.note_nulls(target.origins)
                return None
            case "memcpy" | "memmove", [target, source, length, *_]:
                if _bytes(length) > MAX_COPIED_BYTES:
                    memory.write_around(state, target, _bytes(length), NOWHERE)
                    self._unseen.copy(state, target, source, _bytes(length))
                elif length.value:
                    memory.store(state, target, memory.load(state, source, length.value))
                return self._results.of(call) if name == "cudaMemcpy" else target
            case ("cudaMemcpy", [target, source, length, direction, *_]) | (
                "cudaMemcpyFromSymbol",
                [target, source, length, _, direction, *_],
            ):
                size, on_host = _bytes(length), direction not in _TO_DEVICE
            case "cudaMemcpyToSymbol", [target, source, length, offset, *_]:
                target, size, on_host = build.moved(target, offset), _bytes(length), False
            case "cudaMemcpy2D", [target, _, source, _, _, _, direction, *_]:
                size, on_host = UNBOUNDED, direction not in _TO_DEVICE
            case ("cuMemcpyHtoD" | "cuMemcpyDtoH" | "cuMemcpyDtoD", [target, source, length, *_]) | (
                "cudaMemcpyPeer",
                [target, _, source, _, length, *_],
            ):
                target, source = build.as_pointer(target), build.as_pointer(source)
                size, on_host = _bytes(length), kind.endswith("H")
            case _:
                return None
        self._unseen.copy(state, target, source, size, on_host)
        is_fetched = on_host and size >= 8 and _HOST_TO_HOST not in call.arguments[3:]
        if is_fetched and any(each.is_foreign for each in source.origins):
            self._unseen.write(state, target, size, {ANYWHERE: START})  # a kernel may have put any pointer there
        if name.endswith("Async") and (on_host or memory.program.captures_streams):
            self._unseen.write_later(target, size)
        return self._results.of(call, name=name)

    def _stand_in(self, call: HostCall, name: str) -> HostTerm | None:
        """See `torch_host.h` and `recovery.h`."""
        if name.startswith(tensors.PREFIX):
            result, facts = tensors.tensor_function(name, call.instruction.bits, call.arguments)
            call.state.facts += tuple(fact for fact in facts if fact is not terms.TRUE and fact not in call.state.facts)
            return result
        match name:
            case "__raceproof_new" | "__raceproof_unread":
                return terms.symbol(call.instruction.bits, Unknown(is_lost=name.endswith("unread")))
            case "__raceproof_left_out":
                self._unseen.clobber(call.state)
                touched = (origin for each in (*self._touched, *call.arguments) for origin in each.origins)
                self._left_out_pool, self._touched = self._unseen.hand_over(call.state, touched), []
            case "__raceproof_escape":
                self._touched += call.arguments
            case "__raceproof_made":
                return self._results.of(call, self._left_out_pool, is_lost=True)
            case "llvm.va_start" | "llvm.va_start.p0":
                self._unseen.write(call.state, call.arguments[0], _VA_LIST_BYTES, {ANYWHERE: START})
            case "__cxa_begin_catch":
                return self._results.of(call, {ANYWHERE: START})
            case _:
                return None
        return self._results.of(call)

    def _as_promised(self, call: HostCall, name: str) -> HostTerm | None:
        promise, pointers = promise_of(name), call.pointers()
        if any(origin.name in self._memory.program.bodies for origin in call.handed()) and "Create" in name:
            return None
        if FORMATS.fullmatch(name) and self._memory.program.counts_printed:
            return None
        if (at := _FORMAT_POSITIONS.get(name)) is not None and not all(
            map(self._memory.program.variables.is_text, pointers[at].origins)
        ):
            for pointer in pointers[at + 1 :]:  # a format that is put together may have `%n` too
                self._unseen.write(call.state, pointer)
        for pointer in pointers if READS_BYTES.fullmatch(name) else ():
            region, offset = locate(pointer)
            if (cell := call.state.memory.get(region, {}).get(offset)) and cell.is_pointer:
                self._unseen.write(call.state, pointer, 8, {ANYWHERE: START})
        match promise:
            case Promise.CHANGES_NOTHING:
                pass
            case Promise.MAKES_HANDLE if pointers and call.instruction.bits == 32:
                handle = terms.new_object("handle", call.origin("handle"))
                if name in ("cudaCreateTextureObject", "cuTexObjectCreate"):
                    field = build.moved(call.arguments[1], terms.constant(64, _RESOURCE_POINTER))
                    self._buffers.textures[handle] = build.as_pointer(self._memory.load(call.state, field, 8))
                self._memory.store(call.state, pointers[0], handle)
            case Promise.WRITES_FIRST | Promise.WRITES_NUMBERS | Promise.WRITES_DEVICE_NUMBERS:
                pointers += call.arguments[:1] if name.startswith("cuMemset") else []  # the driver's are integers
                if "Batched" in name and "Strided" not in name:  # it writes through tables of pointers
                    reached = self._unseen.reachable(call.state, call.handed())
                    pointers.append(terms.lost(64, "", at_any_offset(each for each in reached if each.is_buffer), True))
                on_host = promise is not Promise.WRITES_DEVICE_NUMBERS and not PRINTS.match(name)
                for pointer in pointers[:1] if promise is Promise.WRITES_FIRST else pointers:
                    if not all(map(self._memory.program.variables.is_constant, pointer.origins)):
                        self._unseen.write(call.state, pointer, on_host=on_host)
            case Promise.MAKES_HANDLE | Promise.KEEPS_TO_ARGUMENTS | Promise.NONE:
                return None
            case _:
                assert_never(promise)
        if call.instruction.gives_pointer and name.startswith("_Z") and pointers:
            return pointers[0]  # a stream
        is_computed = name.startswith("llvm.") or (
            not call.instruction.gives_pointer and not pointers and "cu" not in name
        )
        is_lost = is_computed and bool(call.arguments)
        return self._results.of(call, at_any_offset(call.handed()), name, is_lost)


def _bytes(length: HostTerm) -> int:
    return min(length.value, UNBOUNDED) if length.is_constant else UNBOUNDED
