"""The public Python interface: the commands `check` and `run` as functions."""

import numbers
import os
import warnings
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypedDict, Unpack, get_args, get_type_hints

from raceproof.core.errors import InputError
from raceproof.core.expression import parse
from raceproof.frontend import CompileOptions, Source
from raceproof.ir.launch import OPEN, Launch, Rules, Sizes, as_word
from raceproof.pipeline import ExecutionOptions, check_paths, run_task
from raceproof.pipeline.checking import CheckTask, report_of
from raceproof.project import Request, Unit, discover
from raceproof.project.request import chosen_checks
from raceproof.report import phrases, render, suppressions
from raceproof.report.sources import Sources
from raceproof.results import CLEAN_RUN, RACES_NOT_CHECKED, KernelResult, Report

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["InputError", "Report", "Run", "check", "render", "run"]

SOURCE_NAME = "<source>.cu"

PathLike = str | os.PathLike[str]
_PLAIN_OPTIONS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("seed", "jobs"), (numbers.Integral, "an integer")),
    **dict.fromkeys(("warp_sync", "no_launches"), (int | None, "True or False")),
    "shared": (numbers.Integral | None, "an integer"),
    "timeout": (numbers.Real, "a number"),
    "arch": (str, "a string"),
}


class DLPackTensor(Protocol):
    """Anything that DLPack can export, such as a PyTorch or JAX tensor on the CPU."""

    def __dlpack__(self) -> Any: ...


class Options(TypedDict, total=False):
    """The command line's options. One string may stand for a sequence of them."""

    kernel: str | Sequence[str]
    block: int | Sequence[int]
    grid: int | Sequence[int]
    shared: int
    args: Mapping[str, "int | float | NDArray[Any] | DLPackTensor | PathLike"]
    assume: str | Sequence[str]
    checks: str | Sequence[str]
    scope: Literal["block", "grid"]
    warp_sync: bool
    engine: Literal["auto", "static", "dynamic"]
    timeout: float
    seed: int
    include_dirs: PathLike | Sequence[PathLike]
    defines: str | Sequence[str]
    arch: str
    build_dir: PathLike
    no_launches: bool
    jobs: int


class Run(NamedTuple):
    result: KernelResult
    arrays: Mapping[str, "NDArray[Any]"]  # final contents by name; the arrays that were passed in are left as they were
    printed: str
    report: Report

    @property
    def ok(self) -> bool:
        """The run finished, with no race, no divergence and no memory fault. It says nothing of other inputs."""
        races, memory = self.result.reason, self.result.memory
        reasons = [*([] if races == RACES_NOT_CHECKED else [races]), *([memory.reason] if memory else [])]
        return bool(reasons) and all(reason and reason.endswith(CLEAN_RUN) for reason in reasons)


def check(code: PathLike, **options: Unpack[Options]) -> Report:
    """Checks a file, a folder, or CUDA source: a string is source if it holds a line end or `__global__`.

    Raises InputError if nothing could be checked. If only something could not, `Report.errors` says what.
    """
    return _checked(_target(code), options)


def check_captured(file: str, records: tuple[object, ...], options: Options) -> Report:
    """For `raceproof.capture`. The settings are those for the file of the first kernel."""
    units = discover([file], _request(options)) if os.path.isfile(file) else [Unit(Source(file))]
    return _checked(replace(units[0], source=Source(file, b""), is_python=True, captured=records), options)


def _checked(target: list[str] | Unit, options: Options) -> Report:
    report = check_paths(target, _request(options), _execution(options))
    if report.errors and not report.kernels:
        raise _error(report)
    return suppressions.apply(
        report, Sources(report.sources), complete=not ({"kernel", "checks"} & options.keys() or report.errors)
    )


def run(code: PathLike, **options: Unpack[Options]) -> Run:
    """Runs one kernel once on the CPU, checking each access. It warns of each input that it had to invent."""
    from raceproof.pipeline.runs import run_once

    request = replace(_request(options), one_version=True)
    survey = run_task(_target(code), request, partial(run_once, CheckTask(), True), _execution(options))
    report = report_of(survey)
    if report.errors:
        raise _error(report)
    if len(report.kernels) > 1:
        names = dict.fromkeys(kernel.name for kernel in report.kernels)
        advice = f"choose one of {', '.join(names)} with kernel=" if len(names) > 1 else "pass no_launches=True"
        raise InputError(f"there is more than one kernel or launch to run: {advice}")
    for _, ran in survey.values:
        for warning in (*ran.warnings, *_copied_apart(request.launch.arrays, written=ran.arrays)):
            warnings.warn(warning, stacklevel=2)
        return Run(report.kernels[0], ran.arrays, ran.printed or "", report)
    return Run(report.kernels[0], {}, "", report)


def _copied_apart(arrays: Mapping[str, Any], written: Container[str]) -> list[str]:
    """A test that passes one array twice, for an update in place, would otherwise pass without trying that."""
    import numpy as np

    given = [(name, array) for name, array in arrays.items() if isinstance(array, np.ndarray)]
    return [
        f"{one} and {other} share memory, but the run gave each a copy of its own"
        for (one, first), (other, second) in combinations(given, 2)
        if (one in written or other in written) and np.shares_memory(first, second)
    ]


def _error(report: Report) -> InputError:
    return InputError("\n".join(map(phrases.located, report.errors)))


def _target(code: PathLike) -> list[str] | Unit:
    if isinstance(code, str) and ("\n" in code or "__global__" in code):
        return Unit(Source(SOURCE_NAME, code.encode()))
    return [os.fspath(code)]


def _request(options: Options) -> Request:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unknown option {min(unknown)}; the options are {', '.join(Options.__annotations__)}")
    for name, value in options.items():
        kind, wanted = _PLAIN_OPTIONS.get(name, (object, ""))
        if not isinstance(value, kind):
            raise InputError(f"{name} must be {wanted}, not {value!r}")
    compile_options = CompileOptions(
        include_dirs=_strings(options.get("include_dirs", ())), defines=_strings(options.get("defines", ()))
    )
    return Request(
        replace(compile_options, arch=options.get("arch", compile_options.arch)),
        _strings(options.get("kernel", ())),
        _launch(options),
        _rules(options),
        build_dir=Path(options["build_dir"]) if "build_dir" in options else None,
        no_launches=options.get("no_launches", False),
        arch_given="arch" in options,
    )


def _rules(options: Options) -> dict[str, Any]:
    rules: dict[str, Any] = {name: value for name, value in options.items() if name in Rules._fields}
    for name, kind in get_type_hints(Rules).items():
        if name in rules and name != "checks" and get_args(kind) and rules[name] not in get_args(kind):
            raise InputError(f"{name} must be one of {', '.join(get_args(kind))}, not {rules[name]!r}")
    if "checks" in rules:
        try:
            rules["checks"] = chosen_checks(",".join(_strings(rules["checks"])))
        except ValueError:
            raise InputError(f"checks must be races, memory or both, not {rules['checks']!r}") from None
    if not rules.get("timeout", 1) > 0:
        raise InputError(f"timeout must be above 0, not {rules['timeout']}")
    return rules


def _launch(options: Options) -> Launch:
    scalars: dict[str, int | float] = {}
    arrays: dict[str, Any] = {}
    words: dict[str, str] = {}
    for name, value in options.get("args", {}).items():
        if isinstance(value, numbers.Real):
            scalars[name] = int(value) if isinstance(value, numbers.Integral) else float(value)
        elif isinstance(value, str) and (word := as_word(value)) is not None:
            words[name] = word
        elif isinstance(value, str | os.PathLike):
            arrays[name] = Path(value)
        elif hasattr(value, "__dlpack__"):
            arrays[name] = _from_dlpack(name, value)
        elif hasattr(value, "dtype"):
            arrays[name] = value
        else:
            raise InputError(
                f"{name} must be a number, a NumPy array, a CPU tensor or a .npy file, not a {type(value).__name__}"
            )
    return Launch(
        _sizes("block", options.get("block")),
        _sizes("grid", options.get("grid")),
        options.get("shared"),
        scalars,
        arrays,
        tuple(map(parse, _strings(options.get("assume", ())))),
        words=words,
    )


def _from_dlpack(name: str, tensor: Any) -> "NDArray[Any]":
    import numpy as np

    try:
        return tensor if isinstance(tensor, np.ndarray) else np.from_dlpack(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as problem:
        advice = "it must be on the CPU and need no gradient; view bfloat16 as int16"
        raise InputError(f"cannot read the tensor for {name} ({problem}): {advice}") from problem


def _sizes(name: str, given: int | Sequence[int] | None) -> Sizes:
    if given is None:
        return OPEN
    parts = list(given) if isinstance(given, Sequence) else [given]
    if not 1 <= len(parts) <= 3 or not all(isinstance(part, numbers.Integral) for part in parts):
        raise InputError(f"{name} must be one to three integers, not {given!r}")
    x, y, z = [*map(int, parts), 1, 1][:3]
    return x, y, z


def _strings(given: PathLike | Sequence[PathLike]) -> tuple[str, ...]:
    if isinstance(given, Mapping):  # whose values would be lost
        raise InputError(f"expected one string or a list of them, such as ['TILE=32'], not {given!r}")
    return (os.fspath(given),) if isinstance(given, str | os.PathLike) else tuple(os.fspath(each) for each in given)


def _execution(options: Options) -> ExecutionOptions:
    if options.get("jobs", 1) < 1:
        raise InputError(f"jobs must be at least 1, not {options['jobs']}")
    return ExecutionOptions(options["jobs"]) if "jobs" in options else ExecutionOptions()
