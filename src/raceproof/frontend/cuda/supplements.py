"""Declarations and flags that are added to a compilation once clang's errors ask for them.

They supply nvcc's built-ins, what old releases of CUDA declared, and GPUVerify's annotations. None is there from the
start, because a file may use these names for its own ends.
"""

import re

from raceproof.frontend.cuda.options import CompileOptions
from raceproof.frontend.cuda.toolchain import OWN_HEADERS

_HINTS = (
    "invariant", "global_invariant", "candidate_invariant", "candidate_global_invariant", "function_wide_invariant",
    "function_wide_candidate_invariant", "global_assert", "ensures", "global_ensures", "barrier_invariant",
    "barrier_invariant_binary", "requires_fresh_array", "reads_from", "writes_to", "non_temporal_loads_begin",
    "non_temporal_loads_end", "array_snapshot",
)  # fmt: skip
_KINDS = ("int", "bool", "ptr")

# Macros: the parameters and the body of each. The functions that they call are in the prelude.
_ANNOTATIONS = {
    **dict.fromkeys(("__requires", "__global_requires", "__assume"), "(...)=__raceproof_assume(__VA_ARGS__)"),
    **{f"__{hint}": "(...)=true" for hint in _HINTS},
    **{f"__other_{kind}": "(x)=__raceproof_other(+(x))" for kind in _KINDS},
    **{f"__uniform_{kind}": "(x)=((x) == __raceproof_other(+(x)))" for kind in _KINDS},
    **{f"__distinct_{kind}": "(x)=((x) != __raceproof_other(+(x)))" for kind in _KINDS},
    "__assert": "(first,...)=__VA_OPT__(__assert(first, __VA_ARGS__))",  # assert.h declares one with three parameters
    "__axiom": "(...)=__RACEPROOF_AXIOM(__COUNTER__, __VA_ARGS__)",
    "__implies": "(a,b)=(!(a) || (b))",
    "__ite": "(c,a,b)=((c) ? (a) : (b))",
    "__is_pow2": "(x)=((x) != 0 && ((x) & ((x) - 1)) == 0)",
    "__mod_pow2": "(x,y)=((x) & ((y) - 1))",
    "__add_noovfl": "(...)=__raceproof_sum_fits(__VA_ARGS__)",
    # What GPUVerify has logged of the accesses so far says nothing about the program's own values.
    **dict.fromkeys(("__enabled", "__no_read", "__no_write", "__read_implies", "__write_implies"), "(...)=true"),
    **dict.fromkeys(("__read", "__write"), "(...)=false"),
    "__ptr_offset_bytes": "(...)=__raceproof_ghost()",
}

_UNDECLARED = re.compile(r"error: .*?(?:identifier|type name|template named) '(\w+)'")
_REFERENCES = re.compile(r"texture|surface|(texture|surface)Reference|cuda(Bind|Unbind)(Texture|Surface)\w*")
_OWN_TYPEDEF = re.compile(r"error: typedef redefinition with different types.*\n.*\btypedef\b.*\b(size_t|clock_t)\s*;")

# What nvcc accepts by default, by clang's error, and the flag under which clang accepts it too.
_FLAGS = (
    (r"requires relocatable device code|__shared__ variable '.*' cannot be 'extern'", "-fgpu-rdc"),
    (r"cast from pointer to smaller type|extra qualification on member", "-fms-extensions"),
    (r"'typeof'", "-Dtypeof=__typeof__"),
)


def _macro(name: str) -> str:
    return f"-D{name}{_ANNOTATIONS[name]}"


def from_the_start(options: CompileOptions) -> list[str]:
    # libc++ has functions by these two names.
    return [_macro(name) for name in _ANNOTATIONS if options.gpuverify and name not in ("__read", "__write")]


def asked_for_by(errors: str, options: CompileOptions) -> list[str]:
    """The arguments that would supply what clang missed."""
    missed = _UNDECLARED.findall(errors)
    arguments = [_macro(name) for name in missed if name in _ANNOTATIONS]
    if re.search(r"error: .*\n.*\b__axiom\s*\(", errors):
        arguments.append(_macro("__axiom"))
    if any(_REFERENCES.fullmatch(name) for name in missed):
        arguments.append(f"-include{OWN_HEADERS / 'raceproof/references.h'}")
    if any(name.startswith(("__nv_atomic_", "__NV_ATOMIC_", "__NV_THREAD_SCOPE_")) for name in missed):
        arguments.append(f"-include{OWN_HEADERS / 'raceproof/built_in_atomics.h'}")
    arguments += [flag for error, flag in _FLAGS if re.search(f"error: .*(?:{error})", errors)]
    if options.gpuverify:
        arguments += [f"-D{name}=own_{name}" for name in _OWN_TYPEDEF.findall(errors)]
        if "this_grid" in missed or "this_thread_block" in missed:
            arguments.append(f"-include{OWN_HEADERS / 'raceproof/gpuverify_groups.h'}")
    return arguments
