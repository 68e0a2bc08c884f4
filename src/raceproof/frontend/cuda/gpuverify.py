"""Reads the launch that a file in GPUVerify's conventions states on its second line.

    // --gridDim=64 --blockDim=[16,16]

The published benchmarks that raceproof is compared on are written so. `supplements` has their annotations.
"""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from raceproof.core.errors import InputError
from raceproof.ir.launch import OPEN, Launch, Sizes
from raceproof.ir.target import WARP_SIZE

_HEADER_BYTES = 4096


class Header(NamedTuple):
    """What the flags say. Options on the command line win over it."""

    launch: Launch
    defines: tuple[str, ...]
    scope: Literal["block", "grid"]
    warp_sync: bool


def read_header(path: str | Path) -> Header:
    """Flags that only tune GPUVerify's proofs are ignored. A file without flags leaves everything open."""
    try:
        with open(path, "rb") as file:
            lines = file.read(_HEADER_BYTES).decode("latin-1").splitlines()
    except OSError as problem:
        raise InputError(f"cannot read {path}: {problem.strerror}") from problem
    line = lines[1].strip() if len(lines) > 1 and lines[1].lstrip().startswith("//") else ""
    words = re.findall(r"(?:\[[^\]]*\]|\S)+", re.sub(r"(?<!\S)-D\s+", "-D", line[2:]))
    flags = {name: value for name, _, value in (word.partition("=") for word in words)}
    if flags.get("--warp-sync", "") not in ("", str(WARP_SIZE)):
        raise InputError(f"{path}:2: --warp-sync={flags['--warp-sync']} asks for warps that CUDA does not have")
    block, grid = (_sizes(path, name, flags.get(name)) for name in ("--blockDim", "--gridDim"))
    return Header(
        Launch(block=block, grid=grid, any_size=True),
        tuple(word[2:] for word in words if word.startswith("-D")),
        "block" if "--only-intra-group" in flags else "grid",
        "--warp-sync" in flags,
    )


def _sizes(path: str | Path, flag: str, text: str | None) -> Sizes:
    if text is None:
        return OPEN
    parts = [part.strip() for part in text.strip("[]").split(",")]
    if len(parts) > 3 or not all(re.fullmatch(r"[0-9]{1,18}|\*", part) for part in parts):
        raise InputError(f"{path}:2: {flag}={text} is not a size such as 64 or [16,16]")
    x, y, z = (None if part == "*" else int(part) for part in [*parts, "1", "1"][:3])
    return x, y, z
