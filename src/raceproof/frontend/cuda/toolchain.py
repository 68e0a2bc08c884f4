"""Clang and the CUDA headers, all from wheels, and the arguments that join them."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from raceproof.errors import InputError
from raceproof.frontend.cuda.options import CompileOptions
from raceproof.frontend.llvm.conventions import Conventions

OWN_HEADERS = Path(__file__).parent / "include"
ARCHITECTURES = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121)
STANDARDS = ("11", "14", "17", "20", "23")

_PTX_VERSION = ("-Xclang", "-target-feature", "-Xclang", "+ptx88")

# Zig configures libc++ on the command line, where other distributions have a header.
_LIBCXX_CONFIGURATION = (
    "ABI_NAMESPACE=__1", "ABI_VERSION=1", "ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
    "DISABLE_VISIBILITY_ANNOTATIONS", "HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE", "HAS_FILESYSTEM=1",
    "HAS_LOCALIZATION", "HAS_MONOTONIC_CLOCK", "HAS_MUSL_LIBC=0", "HAS_NO_STD_MODULES", "HAS_RANDOM_DEVICE",
    "HAS_TERMINAL", "HAS_THREADS=1", "HAS_TIME_ZONE_DATABASE", "HAS_UNICODE", "HAS_VENDOR_AVAILABILITY_ANNOTATIONS=0",
    "HAS_WIDE_CHARACTERS", "PSTL_BACKEND_SERIAL",
)  # fmt: skip

# Errors by default in clang, yet nvcc accepts the code.
_TOLERATED = (
    "c++11-narrowing", "register", "reserved-user-defined-literal", "non-pod-varargs", "dynamic-exception-spec",
    "missing-template-arg-list-after-template-kw", "invalid-constexpr", "address-of-temporary", "return-mismatch",
    "invalid-specialization",
)  # fmt: skip


def _package(name: str) -> Path:
    """Finds a wheel's folder without running its code."""
    spec = find_spec(name)
    if spec is None or not spec.submodule_search_locations:
        raise InputError(f"the installation is incomplete: the package {name} is missing; reinstall raceproof")
    return Path(next(iter(spec.submodule_search_locations)))


def clang_command() -> list[str]:
    return [str(_package("ziglang") / "zig"), "clang"]


def libdevice_path() -> Path:
    return _package("nvidia.cuda_nvcc") / "nvvm/libdevice/libdevice.10.bc"


@cache
def system_folders() -> tuple[str, ...]:
    zig, resource = _package("ziglang") / "lib", _package("clang") / "native/resource/include"
    libc = ("x86-linux-gnu", "generic-glibc", "x86-linux-any", "any-linux-any")
    folders = [
        OWN_HEADERS,
        resource / "cuda_wrappers",
        zig / "libcxx/include",
        zig / "libcxxabi/include",
        resource,
        *(zig / "libc/include" / name for name in libc),
        *(_package(f"nvidia.{name}") / "include" for name in ("cuda_runtime", "cuda_nvcc", "cuda_cccl")),
    ]
    return tuple(map(str, folders))


def conventions(options: CompileOptions) -> Conventions:
    return Conventions((*system_folders(), *options.library_dirs), abstract_functions=options.gpuverify)


def is_library_file(path: str, options: CompileOptions | None = None) -> bool:
    """Whether the file is one of NVIDIA's, the standard library's or ours, and not the user's."""
    return conventions(options or CompileOptions()).is_library_file(path)


def prelude(options: CompileOptions) -> Path:
    return OWN_HEADERS / "raceproof" / ("gpuverify.h" if options.gpuverify else "prelude.h")


def language_arguments(options: CompileOptions) -> list[str]:
    """The arguments that a precompiled prelude depends on."""
    arch = re.fullmatch(r"sm_(\d+)([af]?)", options.arch)
    if not arch or int(arch[1]) not in ARCHITECTURES or (arch[2] and int(arch[1]) < (90 if arch[2] == "a" else 100)):
        known = ", ".join(f"sm_{number}" for number in ARCHITECTURES)
        raise InputError(f"unknown architecture {options.arch}; choose one of {known}")
    if options.std.removeprefix("c++").removeprefix("gnu++") not in STANDARDS:
        raise InputError(f"unknown standard {options.std}; choose one of c++{', c++'.join(STANDARDS)}")
    side = ["--cuda-host-only"] if options.host else ["--cuda-device-only", *_PTX_VERSION]
    return [
        *("-x", "cuda", *side, f"--cuda-gpu-arch={options.arch}", "--target=x86_64-linux-gnu"),
        *("-nocudainc", "-nocudalib", "-nostdinc", "--cuda-path=/nonexistent", f"-std={options.std}"),
        *("-Xclang", "-target-sdk-version=12.9"),
        *("-Xclang", "-fcuda-allow-variadic-functions", "-fdeclspec", "-w"),
        *(f"-Wno-{warning}" for warning in _TOLERATED),
        *["-D_CG_CLUSTER_INTRINSICS_AVAILABLE"] * (int(arch[1]) >= 90),
        *("-D_ALLOW_UNSUPPORTED_LIBCPP", "-D__GLIBC_MINOR__=31"),
        *(f"-D_LIBCPP_{setting}" for setting in _LIBCXX_CONFIGURATION),
        *(f"-isystem{folder}" for folder in system_folders()),
    ]


def user_arguments(options: CompileOptions) -> list[str]:
    """The arguments that take effect after the prelude."""
    # The prelude has read assert.h without the user's NDEBUG.
    again = ["assert.h"] if any(define.partition("=")[0] == "NDEBUG" for define in options.defines) else []
    pairs = [
        *(("-I", folder) for folder in options.include_dirs),
        *(("-idirafter", folder) for folder in (*options.library_dirs, str(OWN_HEADERS / "fallback"))),
        *(("-D", define) for define in options.defines),
        *(("-U", name) for name in options.undefines),
        *(("-include", header) for header in (*again, *options.forced_includes)),
    ]
    return [f"{flag}{value}" for flag, value in pairs if value]


def clang_arguments(options: CompileOptions) -> list[str]:
    """All that clang or libclang needs to parse a file as `compile_source` does, without a precompiled prelude."""
    return [*language_arguments(options), "-include", str(prelude(options)), *user_arguments(options)]
