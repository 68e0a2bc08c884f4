"""Checks Triton and Numba source in this process, which saves importing their compilers for each kernel."""

import textwrap

from raceproof.checker.verdict import check_kernel
from raceproof.core.expression import show
from raceproof.frontend import CompileOptions
from raceproof.ir.launch import Launch
from raceproof.project import Request, discover, plan, prepare

TRITON = "import math, torch, triton\nimport triton.language as tl\n"
NUMBA = "import math\nimport numpy as np\nfrom numba import cuda, float32, int32\n"


class PythonSource:
    def __init__(self, folder, text, arch="sm_80", launch=None, checks=("races",)):
        self.path = folder / "model.py"
        preamble = NUMBA if "cuda.jit" in text else TRITON
        self.path.write_text(preamble + textwrap.dedent(text))
        rules = {"timeout": 120, "checks": checks}
        self.request = Request(CompileOptions(arch=arch), launch=launch or Launch(), rules=rules)
        (unit,) = discover([self.path], self.request)
        self.prepared = prepare(unit, self.request)

    def selected(self, name=None):
        return [each for each in self.prepared.kernels if name in (None, each.entry.symbol)]

    def launches(self, name=None):
        """As the wrapper gives them, with nothing compiled."""
        return [each.compiled.started.launch for each in self.selected(name)]

    def assumed(self, name=None):
        return set(map(show, self.launches(name)[0].assumptions))

    def results(self, name=None):
        checks = [check for each in self.selected(name) for check in plan(self.prepared, each, self.request).checks]
        assert checks
        return [check_kernel(check.kernel, check.launch, check.rules) for check in checks]

    def verdicts(self, name=None):
        return {result.verdict for result in self.results(name)}
