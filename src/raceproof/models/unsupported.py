"""Features that are recognised, so that a kernel which uses one is `unknown` by its name."""

import re

_FEATURES = (
    (r"^(llvm\.nvvm\.)?tensormap\.", "a tensor map that the kernel changes is"),
    (r"clusterlaunchcontrol", "cluster launch control is"),
    (r"sync_restrict", "a fence that is restricted to shared memory is"),
    (r"multimem", "multi-device memory (multimem) is"),
)


def refusal(operation: str) -> str | None:
    """The reason why an intrinsic or PTX instruction has no model, if it belongs to one of these features."""
    for pattern, feature in _FEATURES:
        if re.search(pattern, operation):
            return f"{feature} not modelled: {operation.removeprefix('llvm.nvvm.')}"
    return None
