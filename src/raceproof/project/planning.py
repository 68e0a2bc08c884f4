"""Loads one kernel, and lists the launches under which it is checked.

Options win over a comment above the kernel, that over the settings file, and all three over launches in the source.
What none of them fixes stays open, and the verdict covers every value of it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from raceproof.core.errors import InputError
from raceproof.core.expression import Number, show
from raceproof.frontend.cuda.architectures import parse_architecture
from raceproof.host.launches import fixed_values, keeping, names_in, overlaid, silent_on
from raceproof.ir.buffers import HostBuffer
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Launch, Rules, array_names, validate
from raceproof.ir.passes.launch_binding import bind_launch, map_argument
from raceproof.project.buffers import accessor_bytes, accessors, displace
from raceproof.project.prepared import CompiledCheck, Prepared, Selected
from raceproof.project.request import KernelSettings, Request

# Of the timeout, for pointers at a guessed distance. That gives no finding, and a proof either at once or hardly ever.
_SHARE_OF_A_GUESS = 0.25


class PlannedCheck(NamedTuple):
    kernel: Kernel  # its own for a launch that passes pointers into one buffer
    launch: Launch
    rules: Rules
    notes: tuple[str, ...] = ()  # for this check's result


class Plan(NamedTuple):
    checks: tuple[PlannedCheck, ...]  # at least one
    unfit: Mapping[str, str]  # options such as "--arg n" that name what this kernel lacks, and the error for each


def plan(prepared: Prepared, selected: Selected, request: Request) -> Plan:
    """Raises UndecidedError for a kernel that cannot be loaded, and InputError for bad options or settings."""
    if selected.compiled:
        return _compiled_plan(prepared, selected, selected.compiled, request)
    module = (selected.variant or prepared).module
    assert module is not None
    kernel = module.load(selected.entry)
    given, unfit = _fitting(request.launch, kernel)
    common, chosen = Launch(), dict(prepared.unit.rules)
    stated: list[Launch] = []
    for settings in selected.settings:
        common = overlaid(common, _checked(settings, settings.common, kernel, given))
        stated = [_checked(settings, launch, kernel, given) for launch in settings.launches] or stated
        chosen |= settings.rules
    rules = Rules(**{**chosen, **request.rules})
    if stated:
        launches = [replace(_under(overlaid(common, each), given), origin=each.origin) for each in stated]
        checks = [PlannedCheck(kernel, launch, rules) for launch in launches]
    elif selected.launches.covering or selected.launches.from_python or selected.launches.unread:
        from raceproof.project.source_launches import source_launches

        checks = []
        architecture = parse_architecture((selected.variant or prepared).options.arch)
        most_shared = architecture.shared_bytes if "memory" in rules.checks else None
        read = source_launches(selected.launches, kernel, _under(common, given), most_shared)
        for launch, displacements, notes in read:
            own = displace(module.load(selected.entry), displacements) if displacements else kernel
            # Memory is checked with the pointers apart. A distance that is guessed would only hide their lengths.
            wanted = tuple(each for each in rules.checks if each == "races" or not launch.doubt)
            is_guess = launch.doubt and any(each.scale for each in displacements)
            limited = rules._replace(checks=wanted, timeout=rules.timeout * (_SHARE_OF_A_GUESS if is_guess else 1))
            checks += [PlannedCheck(own, launch, limited, notes)] if wanted else []
    else:
        checks = [PlannedCheck(kernel, _under(common, given), rules)]
    if selected.variant:
        checks = [check._replace(notes=(*selected.variant.notes, *check.notes)) for check in checks]
    if len(selected.architectures) > 1:
        note = f"its code differs between {' and '.join(selected.architectures)}, and each version is checked"
        checks = [check._replace(notes=(note, *check.notes)) for check in checks]
    checks = [check._replace(kernel=bind_launch(check.kernel, check.launch)) for check in checks]
    return Plan(tuple(_with_contiguous_tensors(check, _under(common, given)) for check in checks), unfit)


def _compiled_plan(prepared: Prepared, selected: Selected, compiled: CompiledCheck, request: Request) -> Plan:
    from raceproof.project.source_launches import with_options

    def rest(launch: Launch) -> Launch:
        """Constants are compiled in, so the kernel has no such arguments."""
        kept = (each for each in launch.assumed() if not names_in(each) <= constants)
        return keeping(
            replace(
                launch,
                arguments={name: each for name, each in launch.arguments.items() if name not in selected.settled},
                words={name: each for name, each in launch.words.items() if name not in selected.settled},
            ),
            kept,
        )

    kernel, launch = compiled.load()
    constants = {name for name in selected.settled if not kernel.parameter(name)}
    given, unfit = _fitting(rest(request.launch), kernel)
    common, chosen = Launch(), dict(prepared.unit.rules)
    for settings in selected.settings:
        common = overlaid(common, _checked(settings, rest(settings.common), kernel, given))
        chosen |= settings.rules
    stated = _under(common, given)
    launch = replace(with_options(launch, stated, kernel), examples=launch.examples if stated == Launch() else ())
    check = PlannedCheck(bind_launch(kernel, launch), launch, Rules(**{**chosen, **request.rules}), compiled.notes)
    return Plan((check,), unfit)


def _under(settings: Launch, given: Launch) -> Launch:
    """Lays the options over the settings, and drops the settings' assumptions about values that the options fix."""
    overridden = set(fixed_values(given))
    kept = (each for each in settings.assumed() if not (names_in(each) and names_in(each) <= overridden))
    return overlaid(keeping(settings, kept), given) if settings != Launch() else given


def _fitting(launch: Launch, kernel: Kernel) -> tuple[Launch, dict[str, str]]:
    """Takes out of a launch whatever names an argument that the kernel does not have."""
    known = {*DIMENSION_NAMES, "warpSize", *array_names(kernel), *(each.name for each in kernel.parameters)}
    parts = {f"--arg {name}": Launch(arguments={name: value}) for name, value in launch.arguments.items()}
    parts |= {f"--arg {name}": Launch(arrays={name: array}) for name, array in launch.arrays.items()}
    parts |= {f"--arg {name}": Launch(words={name: word}) for name, word in launch.words.items()}
    parts |= {f"--assume {show(each)}": Launch(assumptions=(each,)) for each in launch.assumptions}
    unfit = {}
    for option, part in parts.items():
        names = {*part.arguments, *part.arrays, *(name for each in part.assumptions for name in names_in(each))}
        if not part.words and (names <= known or names & launch.host_variables.keys()):
            continue
        try:
            validate(part, kernel)
        except InputError as problem:
            unfit[option] = str(problem)
            kept = (each for each in launch.assumptions if each not in part.assumptions)
            launch = keeping(launch, kept) if part.assumptions else silent_on(launch, names)
            launch = replace(
                launch, arrays={name: each for name, each in launch.arrays.items() if name not in part.arrays}
            )
    return replace(launch, words={}), unfit


def _checked(settings: KernelSettings, launch: Launch, kernel: Kernel, given: Launch) -> Launch:
    """Settings that name an argument which the kernel lacks are an error, unless they are for a glob of kernels."""
    if any(character in settings.pattern.partition("<")[0] for character in "*?["):
        maps = {name: each for name, each in launch.tensor_maps.items() if _can_be_map(name, kernel)}
        launch = replace(_fitting(launch, kernel)[0], tensor_maps=maps)
    try:
        for name, layout in launch.tensor_maps.items():
            if not _can_be_map(name, kernel):
                raise InputError(f"{kernel.name} has no argument or variable {name} that can be a tensor map")
            validate(Launch(assumptions=tuple(filter(None, layout.sizes + layout.strides))), kernel)
        validate(silent_on(launch, set(fixed_values(given))), kernel)
    except InputError as problem:
        raise InputError(f"{settings.origin}: {problem}") from problem
    return launch


def _can_be_map(name: str, kernel: Kernel) -> bool:
    return name in array_names(kernel) or any(
        map_argument(each.name) == name != each.name for each in kernel.parameters
    )


def _with_contiguous_tensors(check: PlannedCheck, given: Launch) -> PlannedCheck:
    """Strides that let two elements share an address would make every write a race; torch forbids such writes."""
    spoken_of = {*given.arguments, *(name for each in given.assumptions for name in names_in(each))}
    for tensor, strides in accessors(check.kernel).items():
        fixed = {*spoken_of, *check.launch.arguments}
        if not any(name.startswith(f"{tensor}.strides_") for name in fixed):
            launch = replace(check.launch, assumptions=(*check.launch.assumptions, *strides))
            data = launch.buffers.get(f"{tensor}.data_", HostBuffer(offset=Number(0)))
            data = data._replace(remaining=data.remaining or accessor_bytes(check.kernel, tensor))
            launch = replace(launch, buffers={**launch.buffers, f"{tensor}.data_": data})
            check = check._replace(
                launch=launch, notes=(*check.notes, f"the tensor {tensor} is taken to be contiguous")
            )
    return check
