"""Small projects on disk, and what raceproof makes of them short of running an engine."""

import json
import textwrap
from pathlib import Path

from raceproof.core.expression import evaluate
from raceproof.host.launches import fixed_values
from raceproof.ir.launch import DIMENSION_NAMES
from raceproof.project import Request, discover, plan, prepare


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
    return Path(folder, next(iter(files)))


def prepared(path, request=None):
    request = request or Request()
    (unit,) = discover([path], request)
    return prepare(unit, request)


def checks(found, request=None):
    """Of each kernel, by name."""
    return {each.name: plan(found, each, request or Request()).checks for each in found.kernels}


def launches(path, request=None):
    by_name = checks(prepared(path, request), request)
    return {name: [check.launch for check in each] for name, each in by_name.items()}


def reasons(found):
    return {result.name: result.reason for result in found.unchecked}


def allows(launch, block, grid, **values):
    """Whether a launch covers these x sizes and arguments. A host variable is given without its prefix."""
    values |= {f"host.{name}": value for name, value in values.items()}
    values |= dict(zip(DIMENSION_NAMES, (block, 1, 1, grid, 1, 1), strict=True))
    if any(values.get(name, value) != value for name, value in fixed_values(launch).items()):
        return False
    return all(evaluate(each, values.__getitem__, None) for each in launch.assumptions)


def notebook(*cells):
    """As Jupyter saves it. A cell is its code, or its type and its text."""
    typed = (("code", each) if isinstance(each, str) else each for each in cells)
    listed = [{"cell_type": kind, "metadata": {}, "source": text.splitlines(keepends=True)} for kind, text in typed]
    return json.dumps({"cells": listed, "metadata": {}, "nbformat": 4}, indent=1, ensure_ascii=False).encode()
