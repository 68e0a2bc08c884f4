"""Compares the launches that are read from generated host programs with those that the programs really make.

There are three kinds of fault. A *missed launch* is one that no check of its kernel allows, so a proof would not cover
it. A *guessed alias* is a check that has `out` in another pointer's buffer, with no doubt, where no run has. A *wrong
length* is a launch whose buffers are shorter, less aligned or less clean than each check of it says.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import combinations, product

from differential.host_oracle import POINTERS
from differential.host_programs import PRELUDE
from projects import checks, prepared
from raceproof.core.expression import Number, Operation, evaluate, length_of
from raceproof.host.feasibility import is_consistent
from raceproof.host.launches import fixed_values, names_in, with_values
from raceproof.host.lengths import STILL_ALIGNED

SIZES = (100, 1, 32, 33, 1000, 2**24 + 1, 2**24 + 49, 0, -70)
ROUNDS = (0, 1, 2, 3, 4, 5, 7, 18, 19, 25)
SEEDS = 6
MAX_COMPARED = 30  # of one kernel's distinct launches


@dataclass
class HostResult:
    seed: int
    launches: int = 0  # distinct ones that were compared
    lengths: int = 0  # that the checks state exactly
    # For each kernel that ran: whether a run shared `out`, and what the reader made of it.
    kernels: list[tuple[bool, str]] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)


def compare_host_programs(programs, oracle):
    source = oracle.folder / "programs.cu"
    source.write_text(PRELUDE + "".join(program.text for program in programs))
    planned = checks(prepared(source))
    oracle.load(source)
    planned = {name.rpartition("::")[2]: own for name, own in planned.items()}
    return [_compare(program, planned, oracle) for program in programs]


def _compare(program, planned, oracle):
    observed = defaultdict(dict)
    for trial, (m, _) in enumerate(product(ROUNDS[:1] if program.is_closed else ROUNDS, range(SEEDS))):
        for kernel, launch in oracle.run(program, SIZES[trial % len(SIZES)], m, trial):
            observed[kernel][launch] = None
    result = HostResult(program.seed)
    for kernel, launches in observed.items():
        own, sample = planned[kernel], _sample(list(launches))
        result.launches += len(sample)
        if missed := next((each for each in sample if not any(allows(check, each) for check in own)), None):
            result.faults.append(("missed launch", f"{kernel}: {missed}"))
        if wrong := next((each for each in sample if not any(_has_buffers(check, each) for check in own)), None):
            result.faults.append(("wrong length", f"{kernel}: {wrong}"))
        result.lengths += sum(bool(each.remaining) for check in own for each in check.launch.buffers.values())
        sharing = [check for check in own if _shares_out(check)]
        certain = [check for check in sharing if not check.launch.doubt]
        shares = any(map(_observed_sharing, launches))
        # The runs of an open program try only some of its inputs.
        if program.is_closed and any(not any(_has_pointers_of(check, each) for each in launches) for check in certain):
            result.faults.append(("guessed alias", kernel))
        result.kernels.append((shares, "confirmed" if certain else "doubted" if sharing else "apart"))
    return result


def _sample(launches):
    """One for each way of sharing, and others that are evenly spread."""
    ways = {tuple(each and each[0] for each in launch.pointers): launch for launch in launches}
    return list(dict.fromkeys([*ways.values(), *launches[:: len(launches) // MAX_COMPARED + 1], launches[-1]]))


def _observed_sharing(launch):
    buffers = [each and each[0] for each in launch.pointers]
    return buffers.count(buffers[1]) > 1


def _positions(check):
    """Each pointer's anchor, and the constant and the scale of its distance from that."""
    positions = {name: (name, 0, 0) for name in POINTERS}
    positions |= {name: (group[0], 0, 0) for group in check.launch.aliases for name in group}
    return positions | {each.name: (positions[anchor][0], *rest) for each, anchor, *rest in check.kernel.displaced}


def _shares_out(check):
    anchors = [anchor for anchor, _, _ in _positions(check).values()]
    return anchors.count(anchors[1]) > 1


def _distances(check, launch):
    """The values that the check's open distances have in a launch. None if its pointers cannot be the launch's."""
    positions, actual, found = _positions(check), dict(zip(POINTERS, launch.pointers, strict=True)), {}
    if any(actual[name] for name in POINTERS if name in check.launch.arguments):
        return None
    for first, second in combinations([name for name in POINTERS if actual[name]], 2):
        (anchor, constant, scale), (other_anchor, other_constant, other_scale) = positions[first], positions[second]
        is_shared, gap = actual[first][0] == actual[second][0], actual[second][1] - actual[first][1]
        if anchor != other_anchor:
            # Two pointers that are only read may as well be apart.
            if is_shared and "out" in (first, second):
                return None
        elif not scale and not other_scale:
            if not is_shared or gap != other_constant - constant:
                return None
        elif not is_shared:
            if not check.launch.doubt:
                return None
        elif not scale or not other_scale:
            steps, rest = divmod((gap - other_constant + constant) * (1 if other_scale else -1), scale or other_scale)
            found[f"{second if other_scale else first}_offset"] = steps
            if rest:
                return None
    return found


def _has_pointers_of(check, launch):
    return _observed_sharing(launch) and _distances(check, launch) is not None


def allows(check, launch):
    distances = _distances(check, launch)
    return distances is not None and _is_possible(check.kernel, check.launch, launch, distances)


def _has_buffers(check, launch):
    """A check stands for several launches by the shortest of their buffers, so one may be longer than it says."""
    stated, claims, lengths = check.launch.with_sizes(), [], {}
    is_assumed = STILL_ALIGNED in stated.premises
    for name, pointer, size, is_zero in zip(POINTERS, launch.pointers, launch.sizes, launch.zeros, strict=True):
        if pointer and (buffer := stated.buffers.get(name)):
            if (buffer.contents == "zero" and not is_zero) or (pointer[1] % buffer.alignment and not is_assumed):
                return False
            bounds = ((buffer.remaining, size - pointer[1]), (buffer.offset, pointer[1]))
            claims += [Operation("<=", (claim, Number(actual))) for claim, actual in bounds if claim]
        lengths[length_of(name).name] = (size - pointer[1]) // 4 if pointer else 2**40
    stated = replace(stated, assumptions=(*stated.assumptions, *claims))
    return not check.launch.doubt and _is_possible(check.kernel, stated, launch, {}, lengths)


def _is_possible(kernel, stated, launch, distances, lengths=None):
    values = {"blockDim.x": launch.block, "gridDim.x": launch.grid, "n": launch.n, **distances}
    fixed = fixed_values(stated)
    if any(fixed.get(name, value) != value for name, value in values.items()):
        return False
    values |= fixed
    assumptions = [_with_numbers(each, lengths or {}) for each in stated.assumptions]
    plain = [each for each in assumptions if names_in(each) <= values.keys()]
    try:
        if not all(evaluate(each, values.__getitem__, None) for each in plain):
            return False
    except ZeroDivisionError:
        return False
    rest = tuple(each for each in assumptions if each not in plain)
    return not rest or is_consistent(kernel, replace(with_values(stated, values), assumptions=rest))


def _with_numbers(expression, numbers):
    if isinstance(expression, Operation):
        return Operation(expression.op, tuple(_with_numbers(each, numbers) for each in expression.operands))
    return Number(numbers[expression[0]]) if expression[0] in numbers else expression
