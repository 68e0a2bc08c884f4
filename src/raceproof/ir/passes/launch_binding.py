"""Settles what only a launch can say: a cluster's size, what each tensor map describes, and launches on the device.

    cp_async_bulk_tensor(tile, &image, corner, bar);      // a box of the map that the host encoded for `image`
    cluster.block_rank()                                  // blockIdx.x % 4, in clusters of 4 x 1 x 1

What the launch leaves open becomes `Unmodelled`, with a reason that says how to state it.
"""

import re
from dataclasses import replace
from math import prod

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import BulkCopy, TensorCoreCommit, update_op
from raceproof.ir.buffers import TensorMap, tensor_name
from raceproof.ir.builder import Builder
from raceproof.ir.clusters import ClusterBarrier, MapShared
from raceproof.ir.footprints import Span, TensorBox
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Triple
from raceproof.ir.passes.device_launches import without_harmless_launches
from raceproof.ir.passes.placeholders import ClusterPlace, TensorCopy
from raceproof.ir.rewriting import as_value, rewritten
from raceproof.ir.values import BF16, F16, F32, F64, I32, Address, Allocation, Constant, Element, Field, Type, Value

_FLOATS = {"FLOAT16": F16, "BFLOAT16": BF16, "FLOAT64": F64}
_OPEN_CLUSTER = "the size of a cluster is not known: give the kernel __cluster_dims__, or check it with its launch"


class _UnboundError(Exception):
    pass


def bind_launch(kernel: Kernel, launch: Launch) -> Kernel:
    """A copy for this launch, or the kernel itself if it needs none."""
    kernel = without_harmless_launches(kernel, launch)
    if not any(isinstance(each, TensorCopy) or _needs_cluster(each) for each in kernel.instructions()):
        return kernel
    bound = replace(rewritten(kernel, {}), allocations=list(kernel.allocations))
    bound.cluster = kernel.cluster or launch.cluster
    binder = _Binder(bound, launch)
    for block in bound.blocks:
        binder.bind(block)
    # A map's own bytes say nothing, and would only clutter each witness.
    used = {value for each in bound.instructions() for value in each.operands()}
    maps = tuple(f"{name}.opaque[" for name in launch.tensor_maps)
    bound.parameters = [each for each in kernel.parameters if each.register in used or not each.name.startswith(maps)]
    return bound


def _needs_cluster(instruction: ins.Instruction) -> bool:
    if isinstance(instruction, BulkCopy | TensorCopy | TensorCoreCommit):
        return instruction.multicast is not None
    return isinstance(instruction, ClusterPlace | ClusterBarrier | MapShared)


def map_argument(first_part: str) -> str:
    """The argument's last member is the map's own array of bytes. A PTX kernel's argument has no members."""
    return re.sub(r"(\.\w+)?\[0\]$|\.byte0$", "", first_part)


def element_type(layout: TensorMap) -> Type:
    return _FLOATS.get(
        layout.element_type, F32 if "FLOAT" in layout.element_type else Type("int", 8 * layout.element_bytes)
    )


class _Binder:
    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self._kernel = kernel
        self._launch = launch
        self._builder = Builder(kernel.location)
        self._builder.definitions = {each.result: each for each in kernel.instructions() if each.result}
        self._parameters: dict[Value, str] = {each.register: each.name for each in kernel.parameters}
        self._stored = [each for each in kernel.instructions() if each.effects().writes]

    def bind(self, block: ins.Block) -> None:
        builder = self._builder
        builder.block, instructions, block.instructions = block, block.instructions, []
        for each in instructions:
            builder.location = each.location
            try:
                self._bind(each)
            except _UnboundError as problem:
                builder.effect(ins.Unmodelled, str(problem))
                if each.result:
                    block.instructions.append(ins.Arbitrary(str(problem), location=each.location, result=each.result))
        for number, each in enumerate(block.instructions):
            if each.result and not each.result.name:
                each.result.name = f"{block.name}.{number}"

    def _bind(self, instruction: ins.Instruction) -> None:
        cluster = self._kernel.cluster
        if cluster is None and _needs_cluster(instruction):
            raise _UnboundError(_OPEN_CLUSTER)
        if isinstance(instruction, TensorCopy):
            return self._copy(instruction)
        if isinstance(instruction, ClusterPlace) and cluster:
            instruction = as_value(instruction, self._place(instruction.variable, instruction.axis, cluster))
        self._builder.block.instructions.append(instruction)

    def _place(self, variable: str, axis: int | None, cluster: Triple) -> Value:
        builder = self._builder
        if variable == "size":
            return Constant(I32, prod(cluster) if axis is None else cluster[axis])
        if axis is None:
            rank: Value = Constant(I32, 0)
            for each in range(3):
                step = builder.binary("mul", self._place("block", each, cluster), prod(cluster[:each]))
                rank = builder.binary("add", rank, step)
            return rank
        if variable == "block" and cluster[axis] == 1:
            return Constant(I32, 0)
        whole = builder.value(I32, ins.Geometry, "gridDim" if variable == "clusters" else "blockIdx", axis)
        return builder.binary("urem" if variable == "block" else "udiv", whole, cluster[axis])

    def _copy(self, copy: TensorCopy) -> None:
        name = self._map_name(copy.handle)
        layout = self._launch.tensor_maps.get(name)
        if layout is None:
            raise _UnboundError(
                f"nothing says what the tensor map {name} describes: check the kernel with the host code that encodes"
                " it, or state it in the settings"
            )
        if layout.rank != len(copy.corner):
            raise _UnboundError(f"the tensor map {name} has {layout.rank} dimensions, and is given {len(copy.corner)}")
        if layout.interleave or layout.swizzle not in (0, layout.box[0] * layout.element_bytes):
            raise _UnboundError(f"the tensor map {name} is interleaved, or narrower than its swizzle: not modelled")
        box = TensorBox(self._tensor(layout.buffer or name, layout), copy.corner, layout, name)
        tile = Span(copy.shared, Constant(I32, prod(box.counts) * layout.element_bytes))
        element = element_type(layout)
        reduction = copy.reduction and update_op(copy.reduction, element, layout.element_type.startswith("INT"))
        sides = (tile, box) if copy.loads else (box, tile)
        self._builder.effect(BulkCopy, *sides, copy.completion, reduction, reduction and element, copy.multicast)

    def _tensor(self, name: str, layout: TensorMap) -> Value:
        kernel = self._kernel
        pointers = [*kernel.parameters, *(each[0] for each in kernel.displaced)]
        if name in self._launch.tensor_maps:
            name = tensor_name(name)
        if pointer := next((each for each in pointers if each.name == name and each.pointee), None):
            return pointer.register
        tensor = next((each for each in kernel.allocations if each.name == name and each.space == "global"), None)
        if tensor is None:
            scalar = Field("", 0, element_type(layout), not layout.element_type.startswith("UINT"))
            element = Element(layout.element_type.lower(), layout.element_bytes, (scalar,))
            tensor = Allocation(name, "global", alignment=16, element=element, shape=(0,), is_argument=True)
            kernel.allocations.append(tensor)
        return Address(tensor)

    def _map_name(self, handle: Value) -> str:
        """The key in `Launch.tensor_maps` of the map whose first bytes these are."""
        if handle in self._parameters:
            return map_argument(self._parameters[handle])
        match self._builder.definition(handle):
            case ins.Load(address) if address in self._parameters:
                return self._parameters[address]
            case ins.Load(Address(allocation, 0)) if allocation.space in ("global", "constant"):
                return allocation.name
            case ins.Load(Address() as place) if place.allocation.space == "local":
                stores = [each for each in self._stored if type(each) is ins.Store and each.address == place]
                if len(stores) == 1 and stores[0].value in self._parameters:
                    return self._map_name(stores[0].value)
        raise _UnboundError(
            "a tensor map that is not an argument or a variable, or is chosen at run time, is not modelled"
        )
