"""Sorts the functions that host code only declares, by what their names promise.

A name that fits no pattern here belongs to code out of sight, which may do anything with what it can reach. So a name
that is missing from a pattern costs precision, and never a race.
"""

import re
from enum import Enum, auto
from functools import lru_cache


class Promise(Enum):
    CHANGES_NOTHING = auto()  # that host code can read
    MAKES_HANDLE = auto()  # it stores a stream, an event or the like through its first argument
    WRITES_NUMBERS = auto()  # through its pointer arguments, which it does not keep
    WRITES_DEVICE_NUMBERS = auto()  # the same, where each is a variable of the host or else memory of the device
    WRITES_FIRST = auto()  # numbers, through its first argument alone
    KEEPS_TO_ARGUMENTS = auto()  # it may do anything with them, and calls only the functions among them
    NONE = auto()


_MATHS = (
    r"(a?(sin|cos|tan)h?|atan2|exp(2|10|m1)?|log(2|10|1p)?|pow|sqrt|cbrt|hypot|erfc?|f(abs|min|max|mod|ma)|ceil|floor"
    r"|l{0,2}round|l{0,2}rint|trunc|nearbyint|copysign|ldexp|i?logb|[lt]gamma|fdim|remainder|scalbn)[fl]?|l{0,2}(abs|div)|ffsl{0,2}"
)
_GPU_LIBRARY = r"(cublas|cufft|curand|cudnn|cusolver|cusparse|nccl)"
_NVTX = r"(_ZL\d+)?nvtx\w+"
_STREAM = r"_ZN?K?St3__1(13basic_ostream|ls|4endl|8ios_base|9basic_ios|24__put_character)"
_PATTERNS = {
    # Threads and locks are how other code comes to run.
    r"_ZN?K?St3__1\d+\w*(thread|mutex|condition_var|future|promise|assoc_s|call_once|atomic).*": Promise.NONE,
    rf"{_MATHS}|v?f?printf|f?puts|putchar|fputc|perror|fflush|fwrite|fopen|fclose|fseek|ftell|rewind|feof|fgetc|free"
    r"|s?rand(om)?|[dls]rand48|ato(i|f|l|ll)|strn?(case)?cmp|strlen|strr?chr|strstr|memcmp|getenv|clock|u?sleep"
    rf"|to(lower|upper)|is(al(num|pha)|x?digit|space|lower|upper)|getc(har)?|_?exit|abort|__assert_fail|__errno_location|_Zd[la].*|{_NVTX}"
    r"|__raceproof_(fail|new|lost|read|of_|note_)\w*"
    r"|__cxa_(guard_\w+|end_catch|free_exception|pure_virtual|rethrow)|__gxx_personality_v0|_ZSt9terminatev"
    r"|llvm\.(assume|trap|stack|lifetime|eh|va_end|dbg|invariant|experimental\.noalias|is\.|objectsize|prefetch).*"
    rf"|llvm\.({_MATHS}|fmuladd|m(in|ax)num|ct(lz|tz|pop)|bswap|fsh[lr]|[su](add|sub|mul)\.\w+)\..*"
    r"|cuda(Free\w*|\w+(Synchronize|Query|Destroy|Reset)|(Get|PeekAt)LastError|GetError\w+|EventRecord\w*|FuncSet\w+"
    r"|SetDevice\w*|DeviceSet\w+|Device(En|Dis)ablePeerAccess|Profiler\w+|Stream(WaitEvent|BeginCapture|SetAttribute)"
    r"|StreamAttachMemAsync|Mem(PrefetchAsync|Advise)\w*|Host(Unr|R)egister|Destroy\w+|Graph(Launch"
    r"|Upload|AddDependencies)|Memcpy\w*ToArray\w*|Graphics((Unm|M)apResources|UnregisterResource))"
    r"|cu(MemFree\w*|\w+(Synchronize|Destroy\w*)|FuncSet\w+|Init|ModuleUnload|Ctx(Set|Push)\w+)": (
        Promise.CHANGES_NOTHING
    ),
    r"cuda(\w*Create\w*|Malloc(3D|Mipmapped)?Array|GraphInstantiate\w*|GraphAdd(Memcpy|Memset|MemFree|Empty)Node\w*"
    rf"|Graphics\w*Register\w+)|cu(\w+Create\w*|ModuleLoad\w*)|{_GPU_LIBRARY}(Lt)?Create": Promise.MAKES_HANDLE,
    rf"cudaMemset(?!3D)\w*|cuMemset\w+|{_GPU_LIBRARY}(?!\w*(Alloc|Get))\w+": Promise.WRITES_DEVICE_NUMBERS,
    rf"v?sn?printf|strn?(cpy|cat)|fgets|fread|time|gettimeofday|memset|llvm\.memset.*|{_STREAM}.*"
    r"|cuda(EventElapsedTime|Occupancy\w+|FuncGetAttributes|DeviceGetAttribute)|cuFuncGetAttribute": (
        Promise.WRITES_FIRST
    ),
    r"(__isoc\d+_)?[fs]?scanf|clock_gettime|frexpf?|modff?|cuda(GetDevice\w*|Device(Get|CanAccess)\w+|MemGetInfo"
    r"|\w+GetVersion|Stream(EndCapture|Get\w+))|cu(Occupancy|Device|GetError|CtxGet|MemGetInfo)\w*": (
        Promise.WRITES_NUMBERS
    ),
    rf"cu(da)?[A-Z]\w+|{_GPU_LIBRARY}\w+|_Z(N?K?S[tsaiod]|T[VIS]N?(St|10__cxx)|n[wa]).*|__cxa_\w+|llvm\..*"
    r"|__raceproof_(allocate|unread)\w*|(__isoc\d+_)?str(to[a-z]+|n?(dup|len)|c?spn|pbrk|error|[fp]time)|mem(cpy|move)|[mc]alloc|realloc|aligned_alloc"
    r"|_ZN15__raceproof_any\w+|posix_memalign|__cuda\w+|__dso_handle|std(in|out|err)": Promise.KEEPS_TO_ARGUMENTS,
}
_PROMISES = [(re.compile(pattern), promise) for pattern, promise in _PATTERNS.items()]

NVTX = re.compile(_NVTX)
PRINTS = re.compile(_STREAM)
# A function that these are given is called with Python's arguments, and not with theirs.
BINDS_TO_PYTHON = re.compile(r"_ZNK?R?(8pybind11|8nanobind|5torch7Library)")
LAUNCH_FUNCTION = re.compile(r"cu(da)?(Launch\w*Kernel|Graph\w*KernelNode(?!\w*(Attr|GetParams)))\w*")
# Each takes a place for the pointer, and then the size.
ALLOCATES = re.compile(
    r"cudaMalloc(Managed|Host|(FromPool)?Async)?|cudaHostAlloc|ncclMemAlloc"
    r"|cuMem(Alloc(Managed|Host|(FromPool)?Async)?|HostAlloc|AddressReserve)"
)
FREES = re.compile(r"cudaFree(Async|Host)?|cuMemFree(_v2)?")
# After these, the host sees what kernels and asynchronous copies wrote.
WAITS_FOR_DEVICE = re.compile(r"cu(da)?\w*(Synchronize|Query|Memcpy|Memset|Free)\w*")
# These write, at some later time, wherever their arguments lead.
COPIES_LATER = re.compile(r"cu(da)?(Graph\w*Memcpy\w*Node\w*|Memcpy3D\w*Async)")
READS_TEXT = re.compile(r"(__isoc\d+_)?(ato(i|f|l|ll)|str(n?len|n?(case)?cmp|to[a-z]+|c?spn)|memcmp)|_ZNSt3__1\dsto\w+")
PARSES_NUMBER = re.compile(r"(__isoc\d+_)?(ato(i|f|l|ll)|strto[a-z]+)|_ZNSt3__1\dsto\w+")
# After these, any call of the C library may write the memory that they were given.
GIVES_STREAM_MEMORY = re.compile(r"setv?buf|fmemopen|open_memstream|fopencookie")
# These give back pointers that CUDA was told of before.
RECALLS_POINTERS = re.compile(r"cu(da)?\w*Get\w*(ResourceDesc|Params)")
FORMATS = re.compile(r"v?(f|sn?)?printf")
READS_BYTES = re.compile(r"(__isoc\d+_)?[fs]?scanf|fread")
# What these make or fill owns its elements: it shares none with the other arguments.
COPIES_ELEMENTS = re.compile(
    r"_ZN6thrust\w*?(\d+(device|host)_vector|11vector_base)I(?!.*(4swap|EOS))\w*"
    r"|_ZN2at4_ops\d+(new_)?(empty|zeros|ones|full|rand|clone)\w*"
)


@lru_cache(maxsize=4096)
def promise_of(name: str) -> Promise:
    return next((promise for pattern, promise in _PROMISES if pattern.fullmatch(name)), Promise.NONE)
