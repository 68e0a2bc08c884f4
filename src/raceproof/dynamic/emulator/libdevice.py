"""Rewrites NVIDIA's libdevice for the host, so that maths follows the GPU's algorithms.

Its intrinsics and its inline PTX become calls of the functions in runtime/nvvm.c.
"""

import re

from raceproof.frontend.cuda.toolchain import libdevice_path

# What `__nvvm_reflect` answers: nvcc's defaults.
_SETTINGS = {"__CUDA_FTZ": 0, "__CUDA_PREC_SQRT": 1, "__CUDA_ARCH": 800}

_ASSEMBLY = re.compile(r'call ([^"\n]+?) asm "([^"]*)", "[^"]*"\(([^)]*)\).*')


def _assembly_name(returned: str, ptx: str, operands: int) -> str:
    """Single instructions go by their opcode. The longer pieces are arithmetic on integers split in two halves."""
    if not ptx.startswith("{"):
        return ptx.partition(" ")[0].replace(".", "_")
    if "i32" in returned:
        return "multiply_add_64"
    if "mad" in ptx:
        return "multiply_add_128" if operands == 3 else "multiply_128"
    return "subtract_128" if "sub" in ptx else "add_128"


def host_text() -> str:
    import llvmlite.binding as llvm

    text = str(llvm.parse_bitcode(libdevice_path().read_bytes()))
    strings = dict(re.findall(r'^(@[\w.]+) = .* c"(\w+)\\00"', text, re.MULTILINE))
    text = re.sub(
        r"call i32 @__nvvm_reflect\(ptr ([^)]+)\).*", lambda call: f"add i32 0, {_SETTINGS[strings[call[1]]]}", text
    )
    declarations = set()

    def replace_assembly(call: re.Match[str]) -> str:
        returned, ptx, operands = call.groups()
        types = [operand.split()[0] for operand in operands.split(",")]
        name = f"ptx_{_assembly_name(returned, ptx, len(types))}"
        declarations.add(f"declare {returned} @{name}({', '.join(types)})")
        return f"call {returned} @{name}({operands})"

    text = _ASSEMBLY.sub(replace_assembly, text)
    text = re.sub(r"@llvm\.((?:nvvm|convert|tanh)[\w.]+)", lambda name: "@" + name[1].replace(".", "_"), text)
    text = re.sub(r"^target .*", "", text, flags=re.MULTILINE)
    return "\n".join([text.replace("alwaysinline ", ""), *sorted(declarations)])
