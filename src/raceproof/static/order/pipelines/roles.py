"""Groups the threads of a cluster into roles: those for which every step of the script reads the same.

    if (t >= 128) { if (elect_one()) produce(); } else consume();

Here a block has 128 consumers, one producer and 31 idle lanes. A role takes each step with all its threads, one after
the other, which is one legal schedule. Any lane may be elected, so each choice that changes the roles' sizes is a cast
of its own, and all casts are explored.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product
from math import prod

from raceproof.core.errors import UndecidedError
from raceproof.ir import instructions as ins
from raceproof.ir.effects import Queue
from raceproof.ir.launch import coordinates
from raceproof.ir.target import WARP_SIZE
from raceproof.smt.booleans import all_of, any_of, either, equal, within
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import FALSE, Term
from raceproof.static.order.pipelines.naming import Naming
from raceproof.static.order.pipelines.script import Line, ScriptStep, Site, is_warp_meeting
from raceproof.static.protocol.events import Event

WARPGROUP_SIZE = 4 * WARP_SIZE
_MAX_ROLES = 72  # in one block
_MAX_CASTS = 12

Group = list[int]  # of `Naming.candidates`


@dataclass(eq=False)
class Role:
    naming: Naming
    block: int  # its rank in the cluster
    candidates: Group
    reading: Substitution  # turns a term of the script into what it is for these threads
    has_whole_warps: bool

    @cached_property
    def threads(self) -> frozenset[int]:
        return frozenset(number % self.naming.block_threads for number in self.candidates)

    @cached_property
    def first_thread(self) -> int:
        return min(self.threads)

    @cached_property
    def membership(self) -> Term:
        """Holds for the protocol's thread if it has this role."""
        naming, symbols = self.naming, self.naming.protocol.symbols

        def among(elected: bool) -> Term:
            threads = sorted(each % naming.block_threads for each in self.candidates if is_elected(each) == elected)
            runs = [[each for _, each in run] for _, run in groupby(enumerate(threads), lambda two: two[1] - two[0])]
            return any_of(*(within(symbols.rank, run[0], run[-1]) for run in runs))

        def is_elected(number: int) -> bool:
            return number >= naming.block_threads

        own = either(naming.is_elected, among(True), among(False)) if naming.is_elected else among(False)
        return all_of(equal(symbols.cluster_rank, self.block), own)


Cast = dict[Role, int]  # how many threads each role has


def casts(naming: Naming, lines: list[Line]) -> list[Cast]:
    choices: list[list[Counter[Role]]] = []
    for block in range(naming.protocol.symbols.cluster_blocks):
        role_of = {number: role for role in _Grouping(naming, block).roles(lines) for number in role.candidates}
        for start in range(0, naming.block_threads, WARP_SIZE):
            lanes = range(start, min(start + WARP_SIZE, naming.block_threads))
            plain = Counter(role_of[lane] for lane in lanes)
            moves = dict.fromkeys((role_of[lane], role_of.get(lane + naming.block_threads)) for lane in lanes)
            changes = dict.fromkeys((old, new) if new and new is not old else None for old, new in moves)
            choices.append([plain - Counter(each[:1]) + Counter(each[1:]) if each else plain for each in changes])
    if prod(map(len, choices)) > _MAX_CASTS:
        reason = "too many elections whose outcome changes what the lanes do"
        raise UndecidedError(reason, naming.protocol.symbols.kernel.location)
    return [dict(sum(chosen, Counter())) for chosen in product(*choices)]


class _Grouping:
    """The roles of one block."""

    def __init__(self, naming: Naming, block: int) -> None:
        self._naming = naming
        self._block = block
        symbols = naming.protocol.symbols
        place = zip(symbols.cluster, symbols.cluster_size, coordinates(block, symbols.cluster_size), strict=True)
        self._index = dict(zip(symbols.block, (cluster * size + own for cluster, size, own in place), strict=True))
        self._in_block = Substitution(self._index)
        self._readings: dict[int, Substitution] = {}

    def roles(self, lines: list[Line]) -> list[Role]:
        naming = self._naming
        groups = [list(range(len(naming.candidates)))]
        protocol = naming.protocol
        if any(map(commits_products, protocol.markers(ins.CommitCopies))):
            groups = _split(groups, lambda number: number % naming.block_threads // WARPGROUP_SIZE)
        groups = self._refined(groups, lines, at_meetings=False)
        # Where a warp's lanes all have one role, the warp's own meetings hold nobody up and pass nothing on.
        warps = Counter(warp for group in groups for warp in {self._warp(number) for number in group})
        whole = [[number for number in group if warps[self._warp(number)] == 1] for group in groups]
        parted = [[number for number in group if warps[self._warp(number)] > 1] for group in groups]
        if any(map(is_warp_meeting, protocol.meetings)):
            parted = self._refined(_split(parted, self._warp), lines, at_meetings=True)
        else:
            whole, parted = [], groups
        return [
            Role(naming, self._block, group, self._reading(group[0]), found is whole)
            for found in (whole, parted)
            for group in filter(None, found)
        ]

    def _warp(self, number: int) -> int:
        return number % self._naming.block_threads // WARP_SIZE

    def _reading(self, number: int) -> Substitution:
        if number not in self._readings:
            self._readings[number] = Substitution({**self._index, **self._naming.candidates[number]})
        return self._readings[number]

    def _refined(self, groups: list[Group], lines: list[Line], at_meetings: bool) -> list[Group]:
        for line in lines:
            if isinstance(line, ScriptStep) and is_warp_meeting(line.event) and not at_meetings:
                continue
            event = line.members[0] if isinstance(line, Site) else line.event
            groups = self._alike(groups, [line.guard], event)
            skipping = [group for group in groups if self._reading(group[0])(line.guard) is FALSE]
            taking = [group for group in groups if group not in skipping]
            if isinstance(line, ScriptStep):
                taking = self._alike(taking, line.operands, event)
            elif isinstance(line, Site):
                taking = self._alike(taking, [self._naming(line.stage)], event)
            else:
                terms = [line.continues, *(term for each in line.state for term in each[1:])]
                taking = self._refined(self._alike(taking, terms, event), line.body, at_meetings)
            groups = sorted(skipping + taking)
        return groups

    def _alike(self, groups: list[Group], terms: Iterable[Term], event: Event) -> list[Group]:
        for term in terms:
            if parts := list(self._naming.thread_parts(self._in_block(term))):
                groups = [alike for group in groups for alike in self._by_reading(group, term, parts)]
            if len(groups) > _MAX_ROLES:
                reason = "whether or where a thread synchronises here depends on its own data or number"
                raise UndecidedError(reason, event.instruction.location)
        return groups

    def _by_reading(self, group: Group, term: Term, parts: list[list[int]]) -> list[Group]:
        found: dict[Term, Group] = defaultdict(list)
        for each in _split([group], lambda number: tuple(values[number] for values in parts)):
            found[self._reading(each[0])(term)] += each
        return list(map(sorted, found.values()))


def commits_products(event: Event) -> bool:
    return isinstance(event.instruction, ins.CommitCopies) and event.instruction.queue is Queue.PRODUCTS


def _split(groups: list[Group], key: Callable[[int], Hashable]) -> list[Group]:
    found: dict[tuple[int, Hashable], Group] = defaultdict(list)
    for position, group in enumerate(groups):
        for number in group:
            found[position, key(number)].append(number)
    return list(found.values())
