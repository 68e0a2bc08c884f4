"""Finds the model for a function that has no body.

A function with no model gives an open value if it is known to touch only registers. Any other is refused by name.
"""

import re

from raceproof.ir.values import POINTER, Value
from raceproof.models import (
    arithmetic,
    atomics,
    geometry,
    groups,
    heap,
    hopper_intrinsics,
    memory,
    pipelines,
    runtime,
    synchronisation,
    tensor,
    textures,
)
from raceproof.models.call import Call, NoModelError, external
from raceproof.models.unsupported import refusal

# Importing these fills the tables.
_MODULES = (
    arithmetic, atomics, geometry, groups, hopper_intrinsics, textures, memory, pipelines, runtime, synchronisation,
    tensor, heap,
)  # fmt: skip

# NVIDIA's other intrinsics that only convert or compute.
_REGISTER_ONLY = (
    r"llvm\.nvvm\.(?:\w+2\w+|(?:add|mul|div|rcp|rsqrt|neg|abs|saturate|round|tanh|mulhi|mul24|sad|lohi|bmsk)|"
    r"e\dm\dx2\.to|ff\.to|ue8m0x2\.to)(?:\..*)?"
)


def lower_external(call: Call, source_name: str) -> list[Value]:
    """The results of a function that has no body. Raises NoModelError."""
    results = external.lower(call)
    if results is not None:
        return results
    if call.name.startswith(("llvm.", "__")) and (reason := refusal(call.name)):
        raise NoModelError(reason)
    if (
        call.results
        and all(each.type != POINTER for each in call.arguments)
        and re.fullmatch(_REGISTER_ONLY, call.name)
    ):
        return call.arbitrary(call.name)
    if call.name.startswith("llvm."):
        raise NoModelError(f"the intrinsic {call.name} is not modelled")
    raise NoModelError(f"{source_name} is called, and has no body in this file")
