"""Runs raceproof commands one at a time, and keeps each one's report and cost so that no table is measured twice."""

import gc
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, get_args

from raceproof.cli import main as raceproof
from raceproof.results import Verdict

T = TypeVar("T")
_Measured = tuple[dict[str, Any], float, float]

FORMAT = 1
# One command over many files imports these once, so their cost belongs to no file.
_SHARED_MODULES = (
    "raceproof.cli.group raceproof.cli.check raceproof.frontend.llvm.program raceproof.frontend.llvm.reader"
    " raceproof.host.reader raceproof.checker.verdict raceproof.dynamic.engine raceproof.dynamic.emulator.emulator"
    " raceproof.dynamic.emulator.jit raceproof.dynamic.emulator.libraries clang.cindex pycparser numpy"
)


@dataclass(frozen=True)
class Result:
    name: str
    arguments: list[str]
    report: dict[str, Any]  # as `--format json` prints it
    cpu_seconds: float  # of the command and all that it started
    megabytes: float  # the peak of the largest process
    format: int = FORMAT

    @property
    def kernels(self) -> list[dict[str, Any]]:
        return list(self.report["kernels"])

    @property
    def findings(self) -> list[dict[str, Any]]:
        return [finding for kernel in self.kernels for finding in kernel["findings"]]

    @property
    def verdict(self) -> str:
        """That of the worst kernel."""
        if self.report["errors"] or not self.kernels:
            return "error"
        return str(min((kernel["verdict"] for kernel in self.kernels), key=get_args(Verdict).index))

    @property
    def replayed(self) -> bool:
        return any(finding["replayed"] for finding in self.findings)

    @property
    def proved(self) -> bool:
        return self.verdict == "race-free"

    @property
    def settled(self) -> bool:
        return self.proved or self.replayed

    @property
    def outcome(self) -> str:
        return self.verdict + (", not replayed" if self.findings and not self.replayed else "")

    @property
    def remark(self) -> str:
        """The error, the conditions, the first finding or the reason, whichever there is."""
        texts = [error["message"] for error in self.report["errors"]]
        texts += [" && ".join(kernel["conditions"]) for kernel in self.kernels]
        for finding in self.findings:
            lines = " and ".join(str(access["line"]) for access in finding["accesses"])
            texts.append(f"{finding['array'] or 'barriers'}, lines {lines}")
        texts += [kernel["reason"] for kernel in self.kernels]
        return re.sub(r"\S*/", "", next(filter(None, texts), "").partition("\n")[0])[:160]


@dataclass
class Runner:
    """Runs the cases of one table."""

    folder: Path
    timeout: float
    only: re.Pattern[str] | None = None  # the cases that may be run; the others are left out unless they are saved
    again: bool = False
    audit: bool = False
    saved: dict[str, Result] = field(init=False)

    def __post_init__(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._log.touch()
        records = map(json.loads, self._log.read_text().splitlines())
        self.saved = {record["name"]: Result(**record) for record in records if record["format"] == FORMAT}

    @property
    def _log(self) -> Path:
        return self.folder / "results.jsonl"

    def run(self, name: str, path: Path, options: Sequence[str] = (), command: str = "check") -> Result | None:
        """None for a case that is neither saved nor chosen."""
        arguments = [command, str(path), *options]
        limits = ["--timeout", str(self.timeout), *["--audit"] * self.audit] if command == "check" else []
        return self._remembered(name, arguments, lambda: _measure([*arguments, *limits]))

    def figure(self, name: str, measure: Callable[[], T]) -> T | None:
        """Keeps a measurement that is no raceproof command. It must be fit for JSON."""
        result = self._remembered(name, [], lambda: ({"figure": measure()}, 0.0, 0.0))
        return result.report["figure"] if result else None

    def _remembered(self, name: str, arguments: list[str], measure: Callable[[], _Measured]) -> Result | None:
        saved = self.saved.get(name)
        saved = saved if saved and saved.arguments == arguments else None
        if (saved and not self.again) or (self.only and not self.only.search(name)):
            return saved
        result = Result(name, arguments, *measure())
        with self._log.open("a") as log:
            log.write(json.dumps(asdict(result)) + "\n")
        print(f"{time.strftime('%X')} {self.folder.name}: {name}: {result.cpu_seconds:.1f} s", file=sys.stderr)
        self.saved[name] = result
        return result

    def edited(self, name: str, original: Path, texts: Mapping[str, str]) -> Path:
        """A folder with the source files of `original`, some of them replaced. A checkout is never changed."""
        copy = self.folder / "edited" / re.sub(r"\W+", "_", name)
        copy.mkdir(parents=True, exist_ok=True)
        for file in original.iterdir():
            if file.suffix in (".cu", ".cuh", ".h", ".cpp"):
                shutil.copyfile(file, copy / file.name)
        for file_name, text in texts.items():
            (copy / file_name).write_text(text, encoding="latin-1")
        return copy


@cache
def _warm_up() -> None:
    os.environ.update(RACEPROOF_NO_CACHE="1", OPENBLAS_NUM_THREADS="1")
    for module in _SHARED_MODULES.split():
        import_module(module)
    gc.freeze()  # a collection in a child would copy every page


def _measure(arguments: list[str]) -> _Measured:
    _warm_up()
    sys.stdout.flush()
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as messages:
        if not (child := os.fork()):
            try:
                os.dup2(output.fileno(), 1)
                os.dup2(messages.fileno(), 2)
                sys.argv = ["raceproof", *arguments, "--format", "json", "--jobs", "1", "--no-settings"]
                raceproof()
            finally:
                os._exit(2)
        usage = os.wait4(child, 0)[2]
        output.seek(0)
        messages.seek(0)
        text, failure = output.read(), messages.read().decode(errors="replace") or f"{shlex.join(arguments)} died"
    report = json.loads(text) if text else {"kernels": [], "errors": [{"message": failure}]}
    return report, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def present(results: Iterable[Result | None]) -> list[Result]:
    return [result for result in results if result]


def assuming(*expressions: str) -> list[str]:
    return [word for expression in expressions for word in ("--assume", expression)]


def tally(results: Iterable[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    return "; ".join(f"{count} {outcome}" for outcome, count in counts.most_common()) or "not run"


def described(result: Result | None) -> str:
    return result.outcome + (f" ({result.remark})" if result.remark else "") if result else "not run"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown. A table with no rows is left out."""
    if body := [[str(cell).replace("|", "\\|") for cell in row] for row in rows]:
        for row in (header, ["---"] * len(header), *body):
            print(f"| {' | '.join(row)} |")
        print(flush=True)
