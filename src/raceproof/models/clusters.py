"""Models of a cluster's special registers and of `mapa`, shared by intrinsics and inline PTX."""

import re

from raceproof.ir.builder import Builder
from raceproof.ir.clusters import ClusterBarrier, MapShared
from raceproof.ir.passes.placeholders import ClusterPlace, OwnerRank
from raceproof.ir.values import I32, POINTER, Value
from raceproof.models.call import Call, external

_REGISTERS = {"clusterid": "cluster", "nclusterid": "clusters", "cluster_ctaid": "block", "cluster_nctaid": "size"}


def cluster_register(builder: Builder, name: str) -> Value | None:
    variable, _, axis = re.sub(r"^cluster\.", "cluster_", name).partition(".")
    if variable in ("cluster_ctarank", "cluster_nctarank"):
        return builder.value(I32, ClusterPlace, "size" if "_n" in variable else "block", None)
    if variable in _REGISTERS and axis in ("x", "y", "z"):
        return builder.value(I32, ClusterPlace, _REGISTERS[variable], "xyz".index(axis))
    return None


def in_other_block_of_pair(builder: Builder, address: Value) -> Value:
    """Two blocks whose ranks differ in the lowest bit form the pair of a `cta_group::2` operation."""
    rank = builder.binary("xor", builder.value(I32, ClusterPlace, "block", None), 1)
    return builder.value(POINTER, MapShared, address, rank)


@external(r"llvm\.nvvm\.mapa(?:\.shared\.cluster)?")
def _map(call: Call) -> Value:
    return call.builder.value(POINTER, MapShared, *call.arguments)


@external(r"llvm\.nvvm\.getctarank(?:\.shared\.cluster)?")
def _rank(call: Call) -> Value:
    return call.builder.value(I32, OwnerRank, *call.arguments)


@external(r"llvm\.nvvm\.barrier\.cluster\.(arrive|wait)(\.relaxed)?(\.aligned)?")
def _barrier(call: Call, op: str, relaxed: str | None, aligned: str | None) -> None:
    call.builder.effect(ClusterBarrier, op, bool(relaxed), bool(aligned))


@external(r"llvm\.nvvm\.is_explicit_cluster")
def _is_explicit(call: Call) -> list[Value]:
    return call.arbitrary("whether the launch names a cluster size")
