"""Recognises code that only a GPU later than sm_80 can run, in source, in LLVM text and in clang's errors."""

import re
from collections.abc import Iterator

from raceproof.frontend.cuda.architectures import Architecture

# PTX instructions as the ISA assigns them, the functions by which libcu++ refuses them at link time, and CuTe's atoms.
_OPERATIONS = {
    Architecture(89): r"mma\.sync[\w.]*\.e[45]m[23]|cvt[\w.]*\.e[45]m[23]x2",
    Architecture(90): (
        r"cp\.(?:reduce\.)?async\.bulk|barrier\.cluster|::cluster|%n?cluster|mapa\.|getctarank|elect\.sync|stmatrix\."
        r"|griddepcontrol|\.expect_tx|\.complete_tx|\.try_wait|fence\.proxy\.async|fence\.mbarrier_init|multimem\."
        r"|st\.async|red\.async|supported_before_SM_90__"
    ),
    Architecture(90, "a"): r"wgmma\.|setmaxnreg\.|tensormap\.replace|supported_before_SM_90a|4cute\d+SM90",
    Architecture(100): r"clusterlaunchcontrol\.|st\.bulk|supported_before_SM_100__",
    Architecture(100, "a"): r"tcgen05\.|supported_before_SM_100a|4cute\d+SM100",
    Architecture(120, "a"): r"4cute\d+SM120",
}
_OPERATIONS_AT_ONCE = re.compile("|".join(_OPERATIONS.values()))
# What CUDA's headers declare only from some architecture on, as an error quotes it.
_DECLARATIONS = {
    Architecture(90): (
        r"[cC]luster|sm_90|to 'atomic(?:Add|CAS|Exch)|barrier_(?:arrive|expect)_tx|memcpy_async_tx|cp_async_bulk"
        r"|'experimental'|fence_proxy|__isCtaShared"
    ),
    Architecture(100): r"sm_100|__f(?:add|mul|fma)2_r",
}


def required_by_code(code: str) -> list[Architecture]:
    """For LLVM symbols and inline PTX. The latest comes last."""
    used = set(_OPERATIONS_AT_ONCE.findall(code))
    return [each for each, pattern in _OPERATIONS.items() if any(re.fullmatch(pattern, one) for one in used)]


def suggested_by_error(error: str) -> Iterator[Architecture]:
    """The architectures on which the error may go away."""
    return (each for each, pattern in _DECLARATIONS.items() if re.search(pattern, error))
