"""Reads one kernel of a PTX module into the kernel IR."""

from math import prod

from raceproof.core.errors import UndecidedError
from raceproof.core.source import Location
from raceproof.frontend.ptx.addresses import refuse_lost_addresses
from raceproof.frontend.ptx.elements import infer_elements
from raceproof.frontend.ptx.inliner import PtxInliner
from raceproof.frontend.ptx.outline import PtxFunction, PtxOutline, as_triple
from raceproof.frontend.ptx.parameters import MAX_PARAMETER_BYTES, parameters_of
from raceproof.frontend.ptx.pointers import retype_as_pointer, retype_loads, values_used_as_pointers
from raceproof.frontend.ptx.signature import SourceArgument, signature_of
from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.naming import name_parts
from raceproof.ir.passes.declarations import drop_needless_declarations
from raceproof.ir.passes.simplify import run_rounds, simplify
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.rewriting import pruned_graph
from raceproof.ir.values import Allocation, Register


def read_ptx_kernel(outline: PtxOutline, function: PtxFunction, location: Location) -> Kernel:
    """Raises UndecidedError for a kernel that cannot be read, or is past a limit."""
    if sum(each.size for each in function.parameters) > MAX_PARAMETER_BYTES:
        raise UndecidedError(f"the parameters take more than {MAX_PARAMETER_BYTES} bytes", location)
    builder = Builder(location)
    inliner = PtxInliner(outline, location.file, builder)
    parameters = _lower(inliner, function)
    blocks = _in_registers(builder, parameters)
    refuse_lost_addresses(builder, blocks, {each.register for each in parameters})
    pointers = values_used_as_pointers(builder, blocks, [each.register for each in parameters])
    retype_loads(builder, blocks, pointers)
    for parameter in parameters:
        if parameter.register in pointers:
            parameter.register, cast = retype_as_pointer(builder, parameter.register, builder.entry.instructions[0])
            parameter.pointee = Allocation(parameter.name, "global", is_argument=True)
            builder.entry.instructions.insert(0, cast)
    most_threads = prod(function.directives["maxntid"]) if function.directives.get("maxntid") else None
    name = signature_of(function.symbol).name
    blocks = simplify(builder, lambda _: [], {}, _pointers(parameters))
    kernel = Kernel(name, location, parameters, [], blocks, most_threads)
    if sizes := function.directives.get("reqnctapercluster"):
        kernel.cluster = as_triple(sizes)
    name_parts(kernel)
    for allocation in kernel.allocations:
        allocation.may_hide_pointers = True
    infer_elements(kernel)
    _require_initialisers(kernel, inliner.memory.unread)
    return kernel


def _require_initialisers(kernel: Kernel, unread: set[Allocation]) -> None:
    """A variable that is updated atomically starts at its initialiser, so other contents give false findings."""
    pointers = PointsTo(kernel) if unread else None
    for each in kernel.instructions():
        if pointers and isinstance(each, ins.Update) and (updated := pointers.targets(each.address) & unread):
            name = min(allocation.name for allocation in updated)
            raise UndecidedError(f"the initialiser of {name} is not a plain list of numbers", each.location)


def _lower(inliner: PtxInliner, function: PtxFunction) -> list[Parameter]:
    builder, names = inliner.builder, inliner.names_for(function)
    arguments = signature_of(function.symbol).arguments
    if len(arguments) != len(function.parameters):
        arguments = (SourceArgument(),) * len(function.parameters)
    parameters: list[Parameter] = []
    for position, variable in enumerate(function.parameters):
        for parameter in parameters_of(function, position, inliner.body_of(function), arguments[position]):
            place = builder.offset(names.private(variable.name, variable), parameter.offset)
            builder.effect(ins.Store, place, parameter.register)
            parameters.append(parameter)
    inliner.inline(function, names)
    builder.effect(ins.Exit)
    return parameters


def _in_registers(builder: Builder, parameters: list[Parameter]) -> list[ins.Block]:
    """Only the passes that may be repeated. The check of `wgmma` registers, for one, uses up the fences."""
    drop_needless_declarations(pruned_graph(builder.entry))
    run_rounds(builder, lambda _: [], {}, _pointers(parameters))
    return pruned_graph(builder.entry).order


def _pointers(parameters: list[Parameter]) -> set[Register]:
    return {each.register for each in parameters if each.pointee}
