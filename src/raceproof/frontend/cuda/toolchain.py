"""Finds clang and the CUDA headers, which all come from Python wheels, and builds clang's command line.

No compiler, toolkit or header of the machine is used, so a file means the same everywhere.
"""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from raceproof.core.errors import InputError
from raceproof.frontend.cuda.architectures import Architecture, parse_architecture
from raceproof.frontend.cuda.nvcc_view import is_in_nvidia_library, predefined, with_aliases
from raceproof.frontend.cuda.options import CompileOptions
from raceproof.frontend.llvm.conventions import Conventions

OWN_HEADERS = Path(__file__).parent / "include"
STANDARDS = ("11", "14", "17", "20", "23")

_PTX_VERSION = ("-Xclang", "-target-feature", "-Xclang", "+ptx90")

# Zig configures libc++ on the command line, where other distributions have a header.
_LIBCXX_CONFIGURATION = (
    "ABI_NAMESPACE=__1", "ABI_VERSION=1", "ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
    "DISABLE_VISIBILITY_ANNOTATIONS", "HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE", "HAS_FILESYSTEM=1",
    "HAS_LOCALIZATION", "HAS_MONOTONIC_CLOCK", "HAS_MUSL_LIBC=0", "HAS_NO_STD_MODULES", "HAS_RANDOM_DEVICE",
    "HAS_TERMINAL", "HAS_THREADS=1", "HAS_TIME_ZONE_DATABASE", "HAS_UNICODE", "HAS_VENDOR_AVAILABILITY_ANNOTATIONS=0",
    "HAS_WIDE_CHARACTERS", "PSTL_BACKEND_SERIAL",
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


def is_own_file(path: str, options: CompileOptions) -> bool:
    """Whether the file is the project's own code, which its copy of CUTLASS or CUB is not."""
    return not is_library_file(path, options) and not is_in_nvidia_library(path)


def prelude(options: CompileOptions) -> Path:
    return OWN_HEADERS / "raceproof" / ("gpuverify.h" if options.gpuverify else "prelude.h")


def is_precompiled(define: str, options: CompileOptions) -> bool:
    """torch sets these for all extensions. They change cuda_fp16.h, so a prelude that holds it is built with them."""
    return define.startswith("__CUDA_NO_") and define not in options.undefines


def language_arguments(options: CompileOptions) -> list[str]:
    """The arguments that a precompiled prelude depends on."""
    architecture = parse_architecture(options.arch)
    if options.std.removeprefix("c++").removeprefix("gnu++") not in STANDARDS:
        raise InputError(f"unknown standard {options.std}; choose one of c++{', c++'.join(STANDARDS)}")
    if options.host:
        # The host side declares the functions of every architecture, so one prelude serves all.
        side, architecture = ["--cuda-host-only"], Architecture(90)
    else:
        side = ["--cuda-device-only", *_PTX_VERSION, *(f"-D{macro}" for macro in architecture.device_macros)]
    target = str(architecture).removesuffix("f")  # clang has no families; their macros are all that they add here
    return [
        *("-x", "cuda", *side, f"--cuda-gpu-arch={target}", "--target=x86_64-linux-gnu"),
        *("-nocudainc", "-nocudalib", "-nostdinc", "--cuda-path=/nonexistent", f"-std={options.std}"),
        *("-Xclang", "-target-sdk-version=12.9"),
        *("-Xclang", "-fcuda-allow-variadic-functions", "-fdeclspec"),
        "-Wno-everything",  # also the warnings that clang makes errors, such as narrowing, which nvcc accepts
        *["-D_CG_CLUSTER_INTRINSICS_AVAILABLE"] * (architecture.number >= 90),
        *(f"-D{define}" for define in options.defines if is_precompiled(define, options)),
        *("-D_ALLOW_UNSUPPORTED_LIBCPP", "-D__GLIBC_MINOR__=31"),
        *(f"-D_LIBCPP_{setting}" for setting in _LIBCXX_CONFIGURATION),
        *(f"-isystem{folder}" for folder in system_folders()),
    ]


def user_arguments(options: CompileOptions) -> list[str]:
    """The arguments that take effect after the prelude."""
    # The prelude has read assert.h without the user's NDEBUG.
    again = ["assert.h"] if any(define.partition("=")[0] == "NDEBUG" for define in options.defines) else []
    defines = (*predefined(parse_architecture(options.arch), options.host), *options.defines)
    pairs = [
        *(("-I", folder) for folder in options.include_dirs),
        *(("-idirafter", folder) for folder in (*options.library_dirs, str(OWN_HEADERS / "fallback"))),
        *(("-D", with_aliases(define)) for define in defines),
        *(("-U", with_aliases(name)) for name in options.undefines),
        *(("-include", header) for header in (*again, *options.forced_includes)),
    ]
    return [f"{flag}{value}" for flag, value in pairs if value]
