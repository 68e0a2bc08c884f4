"""What is compiled, and how. Both are plain values, which go into cache keys and saved witnesses."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class CompileOptions:
    include_dirs: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()  # "NAME" or "NAME=VALUE"
    undefines: tuple[str, ...] = ()
    forced_includes: tuple[str, ...] = ()
    arch: str = "sm_80"
    std: str = "c++17"
    gpuverify: bool = False  # supply the legacy CUDA that GPUVerify's files expect
    library_dirs: tuple[str, ...] = ()  # searched last; their code is reported at the user's call, as NVIDIA's is
    preloaded: tuple[str, ...] = ()  # library headers that the file includes, to precompile with the prelude
    host: bool = False  # compile the host side instead; only the module's text is then of use


@dataclass(frozen=True)
class Source:
    """A file. `text` stands in for its contents and `overlays` for those of headers, which need not exist."""

    path: str | Path
    text: bytes | None = None
    overlays: Mapping[str, bytes] = field(default_factory=dict)
    likely_headers: tuple[str, ...] = ()  # naming the user's headers in advance can save a second run of clang
