"""Tells at a glance which kinds of kernel a file may hold, and whether their compilers are installed and known."""

import re
from typing import NamedTuple

from raceproof.core.observations import observed
from raceproof.results import NotChecked

# In C++. A macro from another file may stand for `__global__`.
SIGNS_OF_A_KERNEL = ("__global__", "(global)", "threadIdx", "blockIdx")


class _Extra(NamedTuple):
    marks: re.Pattern[bytes]  # of a file that defines a kernel
    package: str
    versions: tuple[str, ...]  # the releases that the front end is tested with


def _uses_of_jit(module: bytes) -> re.Pattern[bytes]:
    """`cuda.jit`, `c.jit` after `import cuda as c`, or an import of `jit` itself."""
    renamed = rb"%b\s+as\s+(\w+)\b(?s:.*?)\b\1\.jit" % module
    imported = rb"from\s+(?:\w+\.)*%b[\w.]*\s+import\s*(?:\([^)]*|[^\n]*)\bjit" % module
    return re.compile(rb"\b(?:%b\.jit|%b|%b)\b" % (module, renamed, imported))


_EXTRAS = {
    "Triton": _Extra(_uses_of_jit(b"triton"), "triton", ("3.9",)),
    "Numba": _Extra(_uses_of_jit(b"cuda"), "numba-cuda", ("0.30",)),
}
_GLUON = _uses_of_jit(b"gluon")
_LAUNCH = re.compile(rb"\]\s*\(")


def languages_in(contents: bytes) -> list[str]:
    return [name for name, extra in _EXTRAS.items() if b"jit" in contents and extra.marks.search(contents)]


def uses_gluon(contents: bytes) -> bool:
    return b"gluon" in contents and bool(_GLUON.search(contents))


def may_launch(contents: bytes) -> bool:
    """Whether a file with no kernel of its own may launch those of another."""
    return bool(_LAUNCH.search(contents))


@observed
def installed_version(package: str) -> str | None:
    import importlib.metadata  # slow, and a CUDA file does without it

    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _command(language: str) -> str:
    return f"pip install 'raceproof[{language.lower()}]'"


def missing_extra(file: str, language: str) -> NotChecked | None:
    if installed_version(_EXTRAS[language].package):
        return None
    return NotChecked(file, language, f"to check its {language} kernels, run {_command(language)}")


def version_problem(language: str) -> str | None:
    """Why the installed compiler cannot be used. The front ends reach into it, so another release is refused."""
    _, package, versions = _EXTRAS[language]
    version = installed_version(package)
    if version is None:
        return f"{package} is not installed: run {_command(language)}"
    if ".".join(version.split(".")[:2]) in versions:
        return None
    known = versions[0] if len(versions) == 1 else f"{versions[0]} to {versions[-1]}"
    advice = f"run {_command(language)}, in an environment of its own if the project needs {version}"
    return f"raceproof reads {package} {known}, and {version} is installed: {advice}"
