"""Volta's PTX files, at the block sizes of its own harness and within one block, as it checks them."""

from fnmatch import fnmatch
from pathlib import Path

from tables.runner import Runner, described, present, print_table, tally

MARKER = "crates/volta_bench/kernels"

# The first pattern that matches a file's name gives its options.
_OPTIONS = {
    "MatMul-[67]": "--block 256",
    "MatMul-[12]*": "--block 512",
    "GEMM-*": "--block 512",
    "Conv2D-*": "--block 256",
    "*Attention*": "--block 1",
    "LayerNorm-*": "--block 32 --grid 1,2 --arg param_4=2 --arg param_5=1024",
    "GradInput-pre*": "--block 32,4 --grid 1,65535",
    "GradInput-post*": "--block 32,1 --grid 1,65535",
    "*-pre_racy": "--block 64 --grid 1",
    "*-post_fixed": "--block 64 --grid 1",
    "*": "--block 128",
}


def table(checkout: Path, runner: Runner) -> None:
    def options(name: str) -> list[str]:
        return next(text for pattern, text in _OPTIONS.items() if fnmatch(name, pattern)).split()

    files = sorted((checkout / MARKER).glob("*/*.ptx"))
    results = present(runner.run(path.stem, path, [*options(path.stem), "--scope", "block"]) for path in files)
    racy = [result for result in results if result.name.endswith("_racy")]
    clean = [result for result in results if result not in racy]
    print_table(
        ["Label", "Files", "Verdicts"],
        [(label, len(group), tally(group)) for label, group in (("racy", racy), ("not racy", clean))],
    )
    differing = [result for result in racy if not result.replayed] + [result for result in clean if not result.proved]
    print_table(["Differs from its label", "Verdict"], [(result.name, described(result)) for result in differing])
