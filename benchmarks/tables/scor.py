"""ScoR's microbenchmarks, each under the launch in its own host code. The label starts the file's name."""

from pathlib import Path

from tables.runner import Runner, described, present, print_table, tally

MARKER = "microbenchmarks/src"


def table(checkout: Path, runner: Runner) -> None:
    results = present(runner.run(path.stem, path) for path in sorted((checkout / MARKER).glob("*.cu")))
    racy = [result for result in results if result.name.startswith("race_")]
    clean = [result for result in results if result.name.startswith("norace_")]
    print_table(
        ["Label", "Programs", "Settled", "Verdicts"],
        [
            (label, len(group), sum(result.settled for result in group), tally(group))
            for label, group in (("race", racy), ("no race", clean))
        ],
    )
    differing = [result for result in racy if not result.replayed] + [result for result in clean if not result.proved]
    print_table(["Differs from its label", "Verdict"], [(result.name, described(result)) for result in differing])
