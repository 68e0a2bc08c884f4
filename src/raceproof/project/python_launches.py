"""Lays a launch that Python code makes against a kernel's parameters, which its arguments fill in order."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from math import prod

from raceproof.core.expression import Expression, Name, Number, Operation
from raceproof.core.source import Location
from raceproof.host.launches import fixed_values, keeping, names_in, overlaid, with_values
from raceproof.host.lengths import with_lower_bounds
from raceproof.host.relations import HostLaunch, MemoryRequest
from raceproof.host.sharing import Displacement
from raceproof.ir.buffers import HostBuffer
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.ir.refusals import Refusal
from raceproof.project.python_sites import PythonArray, PythonLaunch
from raceproof.project.python_sizes import operation


def python_launches(site: PythonLaunch, kernel: Kernel, memory: MemoryRequest | None = None) -> Iterator[HostLaunch]:
    """One launch, or two if some arrays may or may not overlap."""
    assert site.place is not None
    positions = [each.position for each in kernel.parameters]
    passed = [
        (parameter, *site.arguments[parameter.position])
        for parameter in kernel.parameters
        if parameter.position < len(site.arguments) and positions.count(parameter.position) == 1
    ]
    stated = [(name, size) for name, size in zip(DIMENSION_NAMES, site.sizes, strict=True) if size is not None]
    integers = [(each.name, value) for each, value, _ in passed if each.register.type.kind == "int"]
    # An unknown that is passed as it stands takes the argument's name.
    names = {value.name: name for name, value in reversed(integers + stated) if isinstance(value, Name)}
    values = [(name, _renamed(value, names)) for name, value in stated + integers]
    equations = [
        Operation("==", (Name(name), value))
        for name, value in values
        if not isinstance(value, Number) and value != Name(name)
    ]
    signs = [Operation(">=", (Name(names[each]), Number(0))) for each in names if site.unknowns[each][0] == 0]
    launch = with_values(Launch(), {name: value.value for name, value in values if isinstance(value, Number)})
    pointers = [(parameter, array) for parameter, _, array in passed if parameter.pointee]
    buffers = {each.name: _buffer(array, site.place.file, names) for each, array in pointers if array.size}
    shared = site.shared and _renamed(site.shared, names)
    sized = [size for size in (shared, *(each.remaining for each in buffers.values())) if size]
    launch = replace(
        launch,
        shared_bytes=shared.value if isinstance(shared, Number) else None,
        shared_size=None if isinstance(shared, Number) else shared,
        host_variables=site.unknowns,
        not_defaulted=frozenset(name for name in DIMENSION_NAMES if launch.size(name) is None and name[-1] != "x"),
        origin=str(site.place),
        buffers=buffers,
        size_variables={
            name: site.unknowns[name] for size in sized for name in names_in(size) if name in site.unknowns
        },
    )
    if memory:
        launch = replace(launch, refusals=tuple(_refusals(site, dict(values), launch, kernel, memory)))
    spoken_of = [size for _, size in stated + integers] + [array.size for _, array in pointers if array.size]
    is_exact = all(names_in(each).isdisjoint(site.limited) for each in spoken_of)
    for host in _sharings(keeping(launch, equations + signs), pointers, site.may_share):
        displaced = [each.pointer for each in host.displacements]
        yield host if is_exact else host._replace(launch=with_lower_bounds(host.launch, kernel, displaced))


def _refusals(
    site: PythonLaunch, sizes: Mapping[str, Expression], launch: Launch, kernel: Kernel, memory: MemoryRequest
) -> Iterator[Refusal]:
    """A constant size that passes a limit is refused, and an open one gives a condition."""
    assert site.place is not None
    known, target = fixed_values(overlaid(launch, memory.given)), kernel.target
    limits = [(DIMENSION_NAMES[:3], kernel.most_threads)]
    limits += [((name,), most) for name, most in list(zip(DIMENSION_NAMES, target.max_sizes, strict=True))[2:]]
    for names, most in limits:
        shown = " * ".join(name for name in names if known.get(name) != 1)
        if not known.keys() >= {*names}:
            if names != ("gridDim.x",) or not _is_part_of_an_int(sizes.get("gridDim.x"), kernel):
                yield Refusal(site.place, None, f"{shown} <= {most}")
        elif (amount := prod(known[name] for name in names)) > most:
            what = f"a block has {amount:,} threads" if len(names) > 1 else f"{shown} is {amount:,}"
            yield Refusal(site.place, f"{what}, and the kernel may have {most:,}")
    static = sum(each.size or 0 for each in kernel.allocations if each.space == "shared")
    most = (memory.most_shared_bytes if site.may_raise_shared else target.usual_shared_bytes) - static
    shared = overlaid(launch, memory.given).shared_bytes
    if shared is None:
        yield Refusal(site.place, None, f"the dynamic shared size <= {most}")
    elif shared > most:
        asks = f"the launch asks for {shared:,} bytes of dynamic shared memory"
        yield Refusal(site.place, f"{asks}, and the kernel may have {most:,}")


def _is_part_of_an_int(size: Expression | None, kernel: Kernel) -> bool:
    """`(n + 255) / 256` for an `int n`, which no grid is too small for."""
    match size:
        case Name(name) | Operation("/", (Name(name), Number())):
            parameter = kernel.parameter(name)
        case Operation("/", (Operation("+", (Name(name), Number(added))), Number(divisor))) if added < divisor:
            parameter = kernel.parameter(name)
        case _:
            return False
    return bool(parameter and parameter.signed and parameter.register.type.bits <= 32)


def _buffer(array: PythonArray, file: str, names: Mapping[str, str]) -> HostBuffer:
    assert array.size is not None and array.offset is not None
    remaining = operation("-", array.size, Number(array.offset)) if array.offset else array.size
    alignment = min(array.offset & -array.offset or 256, 256)
    return HostBuffer(_renamed(remaining, names), Number(array.offset), Location(file, array.line), alignment=alignment)


def _sharings(
    launch: Launch, pointers: list[tuple[Parameter, PythonArray]], may_share: frozenset[tuple[int, int]]
) -> Iterator[HostLaunch]:
    anchors: dict[str, tuple[str, int]] = {}
    aliases: dict[str, list[str]] = {}
    displacements = []
    for parameter, array in pointers:
        if array.offset is not None:
            anchor, offset = anchors.setdefault(array.owner, (parameter.name, array.offset))
            if array.offset == offset:
                aliases.setdefault(anchor, []).append(parameter.name)
            else:
                displacements.append(Displacement(parameter.name, anchor, array.offset - offset))
    launch = replace(launch, aliases=tuple(tuple(group) for group in aliases.values() if len(group) > 1))
    yield HostLaunch(launch, tuple(displacements))
    for (first, one), (second, other) in combinations(pointers, 2):
        is_settled = one.owner == other.owner and None not in (one.offset, other.offset)
        if (one.owner == other.owner or (first.position, second.position) in may_share) and not is_settled:
            element = second.pointee.element.size if second.pointee and second.pointee.element else 1
            doubt = f"{first.name} and {second.name} may lie in one array, at a distance that could not be read"
            overlap = Displacement(second.name, first.name, 0, element)
            yield HostLaunch(replace(launch, aliases=(), buffers={}, doubt=doubt), (overlap,))


def _renamed(expression: Expression, names: Mapping[str, str]) -> Expression:
    if isinstance(expression, Operation):
        return Operation(expression.op, tuple(_renamed(each, names) for each in expression.operands))
    return Name(names.get(expression.name, expression.name)) if isinstance(expression, Name) else expression
