"""Features that are recognised, so that a kernel which uses one is `unknown` by its name."""

import re

_FEATURES = (
    (r"cp\.(reduce\.)?async\.bulk|tensormap|expect.tx|complete.tx", "the tensor memory accelerator (TMA) is"),
    (r"wgmma", "warp-group matrix operations (wgmma) are"),
    (r"tcgen05", "tensor memory (tcgen05) is"),
    (r"cluster|mapa|getctarank|\b(st|red)\.async", "thread block clusters are"),
    (r"multimem", "multi-device memory (multimem) is"),
)


def refusal(operation: str) -> str | None:
    """The reason why an intrinsic or PTX instruction has no model, if it belongs to one of these features."""
    for pattern, feature in _FEATURES:
        if re.search(pattern, operation):
            return f"{feature} not modelled: {operation.removeprefix('llvm.nvvm.')}"
    return None
