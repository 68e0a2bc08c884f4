"""Holds the verdicts on generated rings against their oracle."""

from pathlib import Path
from typing import NamedTuple

from differential.pipeline_oracle import observe
from differential.pipelines import CONSUMERS, source
from raceproof.checker.verdict import check_kernel
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.passes.launch_binding import bind_launch

HEADER = Path(__file__).parent.parent / "hopper.h"


class Compared(NamedTuple):
    seed: int
    slip: str
    observed: str
    verdicts: dict[str, str]  # "run": the emulator at the oracle's size; "proof": the static engine at every size

    @property
    def faults(self):
        is_clean, found = self.observed == "clean", self.verdicts["run"] in ("race", "divergence")
        return [
            *["a run confirms what the oracle never shows"] * (found and is_clean),
            *["no run finds what the oracle shows"] * (not found and not is_clean),
            *["a false proof"] * (not is_clean and "race-free" in self.verdicts.values()),
        ]


def compare_rings(rings, engines=("run", "proof")):
    text = HEADER.read_text() + "".join(map(source, rings))
    module = compile_source(Source("rings.cu", text.encode()), CompileOptions(arch="sm_90a"))
    for ring in rings:
        sizes = (CONSUMERS + 1, 1, 1), (ring.blocks, 1, 1)
        kernel = module.load(next(each for each in module.kernels if each.name == f"ring{ring.seed}"))
        verdicts = {}
        for name in engines:
            launch = Launch(*sizes, arguments={"tiles": ring.tiles} if name == "run" else {})
            rules = Rules(engine="dynamic" if name == "run" else "static", timeout=120, checks=("races",))
            verdicts[name] = check_kernel(bind_launch(kernel, launch), launch, rules).verdict
        yield Compared(ring.seed, ring.slip, observe(ring), verdicts)
