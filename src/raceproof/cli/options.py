"""The groups of options that commands share. Each decorator hands its group to the command as one object."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from raceproof.cli import values
from raceproof.cli.progress import progress_bar
from raceproof.cli.values import Parsed
from raceproof.core.expression import parse
from raceproof.core.source import Location
from raceproof.frontend import CompileOptions
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import OPEN, Launch, Rules, validate
from raceproof.pipeline import ExecutionOptions, Shard
from raceproof.pipeline.workers import GIB
from raceproof.project import Request
from raceproof.project.request import chosen_checks

Command = Callable[..., int]
Decorator = Callable[[Command], Command]

_SIZES = Parsed("X[,Y,Z]", values.sizes)
_DEFAULT = Rules()

_TARGET: list[Decorator] = [
    click.argument("paths", nargs=-1, metavar="PATH..."),
    click.option(
        "--kernel",
        "kernels",
        multiple=True,
        metavar="NAME",
        help="A name, a glob, or a template instance such as 'reduce<float, 256>'. Default: every kernel.",
    ),
    click.option("--block", type=_SIZES, help="The block size. Default: any."),
    click.option("--grid", type=_SIZES, help="The grid size. Default: any."),
    click.option("--shared", type=int, metavar="BYTES", help="The size of dynamic shared memory."),
    click.option(
        "--arg",
        "arguments",
        type=Parsed("NAME=VALUE", values.argument),
        multiple=True,
        help="Fix a scalar argument, or give a pointer's contents as a .npy file.",
    ),
    click.option(
        "--assume",
        "assumptions",
        multiple=True,
        metavar="EXPR",
        help="A C expression over arguments, blockDim and gridDim, or distinct(p), sorted(p), range(p, low, high).",
    ),
    click.option("--checks", type=Parsed("races,memory", chosen_checks), help="Run one check alone. Default: both."),
    click.option("--scope", type=click.Choice(["block", "grid"]), help="With block, ignore races between blocks."),
    click.option("--warp-sync/--no-warp-sync", default=None, help="Lanes of a warp run in lock-step, as before Volta."),
    click.option("--engine", type=click.Choice(["auto", "static", "dynamic"]), help="Default: auto, which uses both."),
    click.option(
        "--timeout", type=Parsed("SECONDS", values.positive), help=f"For each kernel. Default: {_DEFAULT.timeout:g}."
    ),
    click.option("--audit", is_flag=True, default=None, help="Check each claim behind a proof against a few runs."),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="For the contents that runs invent."),
    click.option("-I", "include_dirs", multiple=True, metavar="DIR", help="Search this folder for headers."),
    click.option("-D", "defines", multiple=True, metavar="NAME[=VALUE]", help="Define a macro."),
    click.option("-U", "undefines", multiple=True, metavar="NAME", help="Undefine a macro."),
    click.option("-include", "forced_includes", multiple=True, metavar="FILE", help="Include this file first."),
    click.option("-p", "build_dir", type=Path, metavar="BUILD_DIR", help="Take flags from its compile_commands.json."),
    click.option("--arch", type=Parsed("sm_NN", values.architecture), help=f"Default: {CompileOptions().arch}."),
    click.option("--gpuverify", is_flag=True, help="Read files in GPUVerify's conventions."),
    click.option("--no-launches", is_flag=True, help="Ignore the launches in host code."),
    click.option("--settings", "settings_file", type=Path, metavar="FILE", help="Default: the nearest raceproof.toml."),
    click.option("--no-settings", is_flag=True, help="Ignore settings files."),
]

_EXECUTION: list[Decorator] = [
    click.option("--jobs", "-j", type=click.IntRange(1, 256), metavar="N", help="Processes. Default: one per core."),
    click.option(
        "--max-memory",
        type=Parsed("GIB", values.positive),
        help=f"For each process. Default: {ExecutionOptions.memory_bytes // GIB}.",
    ),
    click.option("--shard", type=Parsed("I/N", values.shard), help="Take the I-th of N shares of the files."),
    click.option("--scheduler", metavar="ADDRESS", help="Spread the kernels over this Dask cluster."),
]


def option_group(options: list[Decorator], name: str, build: Callable[[dict[str, Any]], object]) -> Decorator:
    """`build` takes its options' values out of the dictionary, and its result is passed as `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_group(**given: Any) -> int:
            built = build(given)
            return command(**given, **{name: built})

        decorated: Command = with_group
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _request(given: dict[str, Any]) -> Request:
    arch = given.pop("arch")
    options = CompileOptions(
        **{name: given.pop(name) for name in ("include_dirs", "defines", "undefines", "forced_includes", "gpuverify")},
        arch=arch or CompileOptions().arch,
    )
    return Request(
        options=options,
        launch=_launch(given),
        rules={name: value for name in Rules._fields if (value := given.pop(name, None)) is not None},
        arch_given=arch is not None,
        **{name: given.pop(name) for name in ("kernels", "build_dir", "no_launches", "settings_file", "no_settings")},
    )


def _launch(given: dict[str, Any]) -> Launch:
    sizes = Launch(given.pop("block") or OPEN, given.pop("grid") or OPEN, given.pop("shared"))
    # What no kernel could be launched with is said once, and before anything is compiled.
    validate(sizes, Kernel("", Location("", 0), [], [], []))
    arguments: dict[str, Any] = {}
    for name, value in given.pop("arguments"):
        if arguments.setdefault(name, value) is not value and arguments[name] != value:
            raise click.UsageError(f"--arg gives {name} two values, {arguments[name]} and {value}")
    return Launch(
        sizes.block,
        sizes.grid,
        sizes.shared_bytes,
        arguments={name: value for name, value in arguments.items() if not isinstance(value, Path | str)},
        words={name: value for name, value in arguments.items() if isinstance(value, str)},
        arrays={name: value for name, value in arguments.items() if isinstance(value, Path)},
        assumptions=tuple(map(parse, given.pop("assumptions"))),
    )


def _execution(given: dict[str, Any]) -> ExecutionOptions:
    default = ExecutionOptions()
    return ExecutionOptions(
        jobs=given.pop("jobs") or default.jobs,
        memory_bytes=int((given.pop("max_memory") or 0) * GIB) or default.memory_bytes,
        shard=given.pop("shard") or Shard(),
        scheduler=given.pop("scheduler"),
        on_progress=click.get_current_context().with_resource(progress_bar()),
    )


target_options = option_group(_TARGET, "request", _request)  # gives `paths` and `request`
execution_options = option_group(_EXECUTION, "execution", _execution)
