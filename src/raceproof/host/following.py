"""Follows host code round by round, for the kernels whose covering sites leave a doubt or lose a number.

The sites that this gives cover nothing, but each of them happens, so they can confirm a race.
"""

from contextlib import suppress

from raceproof.host.frames import Thoroughness
from raceproof.host.interpreter import LATE_SHARE, EntryPoint, Interpreter
from raceproof.host.kernel_sites import KernelSites, by_kernel
from raceproof.host.program import HostProgram, kernel_of
from raceproof.host.routines import NotFollowedError
from raceproof.host.sites import LaunchSite

FOLLOWED_ROUNDS = (4, 70, 300)  # to try, until one of them is enough
FOLLOWING_STEPS = 100_000
MAX_FOLLOWED_SITES = 400
MAX_SITES_TO_EXTEND = 30  # a long run with more would reach the limit on steps if it followed more rounds
MAX_STEPS = 200_000  # for a file
MAX_POINTERS = 64  # in one launch; each round costs their square


def follow(program: HostProgram, roots: list[EntryPoint], found: dict[str, KernelSites]) -> None:
    doubted = {kernel for kernel, sites in found.items() if sites.doubts()}
    wanted = doubted | {kernel for kernel, sites in found.items() if any(map(_has_lost_number, sites.covering))}
    wanted -= {kernel for kernel in wanted if any(map(_passes_a_table, found[kernel].covering))}
    leading = program.leading_to(stub for stub, kernel in program.stubs.items() if kernel in wanted)
    steps = 0
    for root in (root for root in roots if root.name in leading):
        best: list[LaunchSite] = []
        has_doubts = any(kernel_of(each) in doubted for each in program.reached_from(root.name))
        for rounds in FOLLOWED_ROUNDS if has_doubts else FOLLOWED_ROUNDS[1:2]:
            if steps > MAX_STEPS:
                break
            thoroughness = Thoroughness(
                FOLLOWING_STEPS // (1 if has_doubts else 3), has_doubts, min(rounds, 40), rounds
            )
            interpreter = Interpreter(program, thoroughness)
            with suppress(NotFollowedError, RecursionError):
                interpreter.run(root)
            steps += interpreter.steps
            is_spent = interpreter.steps > thoroughness.max_steps * LATE_SHARE
            best = best * is_spent + [site for site in interpreter.sites if not site.is_in_widened_loop]
            is_large = interpreter.steps > FOLLOWING_STEPS // 5 and len(interpreter.sites) > MAX_SITES_TO_EXTEND
            if is_spent or is_large or not interpreter.has_more_rounds:
                break
        for site in (each for whole in best for each in by_kernel(whole)):
            kernel = kernel_of(site.kernel.value.name) if site.kernel.op == "object" else None
            if kernel in wanted and len(found[kernel].followed) < MAX_FOLLOWED_SITES:
                found[kernel].followed.append(site)


def _passes_a_table(site: LaunchSite) -> bool:
    return sum(bool(each.origins) for each in site.values()) > MAX_POINTERS


def _has_lost_number(site: LaunchSite) -> bool:
    return site.is_in_widened_loop and any(each.is_lost and not each.origins for each in (*site.sizes, *site.values()))
