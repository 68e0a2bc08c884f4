"""Takes all threads of one block through the kernel's branches and loops, and notes the registers that hold a scan.

A branch on the thread's number splits the threads. One on an unknown value sends them both ways: if the whole block
decides alike, what it stores is known only to code behind that choice, and otherwise what it stores is unknown. A loop
of a scan is run round by round. Any other loop is run once, as any of its rounds, with all that it changes unknown.
"""

from functools import lru_cache
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.clusters import MapShared
from raceproof.ir.flow import Flow
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Triple
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.values import Constant, Register
from raceproof.static.protocol.inference.regions import Region, regions
from raceproof.static.protocol.inference.relevance import Relevance, relevance_of
from raceproof.static.protocol.inference.scans.block_state import BlockState, Route, settled
from raceproof.static.protocol.inference.scans.patterns import ScanPattern, pattern_of
from raceproof.static.protocol.inference.scans.values import Content, Data, Held, Spread, has_totals, spread_of

_MAX_STEPS = 1_000_000  # instructions times threads
_MAX_ROUNDS = 2100
_KNOWN_SYNCHRONISATION = ins.Barrier | ins.WarpOperation | ins.Copy | ins.CommitCopies | ins.WaitCopies

# By register, and by the header of the loop after which it holds the sum, if it is assigned in one.
Scans = dict[tuple[Register, ins.Block | None], ScanPattern]


class _Edge(NamedTuple):
    source: ins.Block
    target: ins.Block
    route: Route


class _TooLongError(Exception):
    pass


@lru_cache(maxsize=2)
def find_scans(kernel: Kernel, pointers: PointsTo, size: Triple) -> Scans:
    relevance = relevance_of(kernel, pointers)
    if not _adds_exchanged_values(kernel, pointers, relevance) or any(map(_is_beyond_one_block, kernel.instructions())):
        return {}
    run = _BlockRun(BlockState(size, pointers, relevance), pointers, relevance)
    run.state.registers.update({each.register: Data(each.register, Spread.BLOCK) for each in kernel.parameters})
    try:
        run.region(regions(Flow(kernel)), Route(frozenset(range(size[0] * size[1] * size[2]))))
    except _TooLongError:
        return {}
    return run.scans


def _is_beyond_one_block(instruction: ins.Instruction) -> bool:
    unknown_order = instruction.effects().synchronises and not isinstance(instruction, _KNOWN_SYNCHRONISATION)
    return unknown_order or isinstance(instruction, MapShared)


def _exchanges(instruction: ins.Instruction, pointers: PointsTo) -> bool:
    """Whether it may give a value of another thread, maybe by way of a local array."""
    if isinstance(instruction, ins.Load):
        return any(target.space in ("shared", "local") for target in pointers.targets(instruction.address))
    return isinstance(instruction, ins.WarpOperation) and instruction.op.startswith("shuffle")


def _adds_exchanged_values(kernel: Kernel, pointers: PointsTo, relevance: Relevance) -> bool:
    """Only then can a scan steer anything, so other kernels are spared the run."""
    steering = [each for each in kernel.instructions() if each.result in relevance.registers]
    exchanged: set[object] = {each.result for each in steering if _exchanges(each, pointers)}
    sums = [each for each in steering if isinstance(each, ins.Binary) and each.op == "add"] if exchanged else []
    carriers = [each for each in steering if isinstance(each, ins.Phi | ins.Select)] + sums if sums else []
    while more := {each.result for each in carriers if not exchanged.isdisjoint(each.operands())} - exchanged:
        exchanged |= more
    return any(exchanged.issuperset(each.operands()) for each in sums)


def _joined(routes: list[Route]) -> Route:
    threads = frozenset[int]().union(*(each.threads for each in routes))
    choices, is_doubtful = (
        frozenset.intersection(*(each.choices for each in routes)),
        any(r.is_doubtful for r in routes),
    )
    if all(each.choices == choices for each in routes):
        return Route(threads, choices, is_doubtful)
    return Route(threads, choices | {object()}, is_doubtful or any(each.threads != threads for each in routes))


class _BlockRun:
    def __init__(self, state: BlockState, pointers: PointsTo, relevance: Relevance) -> None:
        self.state = state
        self.scans: Scans = {}
        self._pointers, self._relevance = pointers, relevance
        self._steps = 0

    def region(self, region: Region, route: Route) -> list[_Edge]:
        """Runs all but the first node's phis, and returns the edges that leave or go round again."""
        arriving: dict[ins.Block, list[_Edge]] = {node: [] for node in region.nodes[1:]}
        routes: dict[ins.Block, Route] = {}
        leaving: list[_Edge] = []
        for node in region.nodes:
            if node in arriving:
                if not arriving[node]:
                    continue
                route = routes.get(region.same_guard.get(node, node)) or _joined([e.route for e in arriving[node]])
                self._assign(self._incoming(node, arriving[node]), route, is_noted=node not in region.inner)
            routes[node] = route
            for edge in self._loop(region.inner[node], route) if node in region.inner else self._block(node, route):
                if edge.route.threads:
                    arriving.get(edge.target, leaving).append(edge)
        return leaving

    def _assign(
        self, values: dict[Register, Held], route: Route, is_noted: bool, after: ins.Block | None = None
    ) -> None:
        self.state.registers.update(values)
        for register, held in values.items() if is_noted and not self.state.repeating else ():
            self.scans.pop((register, after), None)
            contents = {each: held.get(each) for each in route.threads} if isinstance(held, dict) else {}
            if has_totals(contents) and (pattern := pattern_of(contents)):
                self.scans[register, after] = pattern

    def _incoming(self, block: ins.Block, edges: list[_Edge]) -> dict[Register, Held]:
        return {
            phi.result: self._merged(
                phi.result, [(e.route, self.state.held(dict(phi.incoming)[e.source])) for e in edges]
            )
            for phi in block.phis()
            if phi.result and phi.result in self._relevance.registers
        }

    def _merged(self, register: Register, options: list[tuple[Route, Held]]) -> Held:
        routes, values = zip(*options, strict=True)
        if len(options) == 1:
            return options[0][1]
        together = all(not each.is_doubtful and each.threads == routes[0].threads for each in routes)
        unknown = Data(register, max(map(spread_of, values)) if together else Spread.THREAD)
        if any(isinstance(each, Data) for each in values) and not any(map(has_totals, values)):
            return unknown
        contents: dict[int, Content] = {}
        for route, held in options:
            for thread in route.threads:
                content = self.state.content(held, thread)
                contents[thread] = content if contents.get(thread, content) == content else None
        return settled(contents, unknown)

    def _block(self, block: ins.Block, route: Route) -> list[_Edge]:
        for instruction in block.instructions:
            self.state.execute(instruction, route)
            if (result := instruction.result) in self._relevance.registers and result:
                held = self.state.held(result)
                self._steps += len(held) if isinstance(held, dict) else 1
                self._assign({result: held}, route, is_noted=not isinstance(instruction, ins.Phi))
        if self._steps > _MAX_STEPS:
            raise _TooLongError
        branch = block.instructions[-1]
        if not isinstance(branch, ins.Branch):
            return [_Edge(block, target, route) for target in block.successors]
        test = self.state.held(branch.condition)
        return [
            _Edge(block, target, self._arm(route, test, bit))
            for target, bit in ((branch.if_true, 1), (branch.if_false, 0))
        ]

    def _arm(self, route: Route, test: Held, bit: int) -> Route:
        if isinstance(test, Data):
            is_alike = test.spread is Spread.BLOCK
            return route._replace(choices=route.choices | {object()}) if is_alike else route._replace(is_doubtful=True)
        tests = {thread: self.state.content(test, thread) for thread in route.threads}
        threads = frozenset(
            thread for thread, each in tests.items() if not isinstance(each, Constant) or each.bits == bit
        )
        return Route(
            threads, route.choices, route.is_doubtful or not all(isinstance(each, Constant) for each in tests.values())
        )

    def _loop(self, region: Region, route: Route) -> list[_Edge]:
        assert region.loop
        state, code = self.state, [each for block in region.loop.blocks for each in block.instructions]
        firsts = {phi.result: state.held(phi.result) for phi in region.nodes[0].phis() if phi.result}
        written = [address for each in code for address in each.effects().writes]
        spaces = {target.space for address in written for target in self._pointers.targets(address)}
        exchanges = any(each.result in self._relevance.registers and _exchanges(each, self._pointers) for each in code)
        if exchanges and "global" not in spaces:
            outer, calm_under = state.repeating, state.calm_under
            state.repeating = outer | {each.result for each in code if each.result}
            finished = self._round_by_round(region, route)
            state.repeating = outer
            if finished:
                self._assign(finished[1], route, is_noted=True, after=region.nodes[0])
                return finished[0]
            state.calm_under = calm_under
        spreads = {register: spread_of(held) for register, held in firsts.items()}
        inside = route._replace(choices=route.choices | {object()})
        while True:
            state.forget(written)
            was_calm = state.is_calm(inside)
            state.registers.update({register: Data(register, spread) for register, spread in spreads.items()})
            edges = self.region(region, inside)
            back = [edge for edge in edges if edge.target is region.nodes[0]]
            following = self._incoming(region.nodes[0], back) if back else {}
            wider = spreads | {each: max(spreads[each], spread_of(held)) for each, held in following.items()}
            part_ways = any(edge.route.is_doubtful or edge.route.threads != route.threads for edge in edges)
            stays_calm = all(state.is_calm(edge.route) for edge in back)
            if wider == spreads and (inside.is_doubtful or not part_ways) and (stays_calm or not was_calm):
                break
            spreads, inside = wider, inside._replace(is_doubtful=inside.is_doubtful or part_ways)
            state.calm_under = state.calm_under if stays_calm else None
        state.forget(written)
        for register in region.live_out:
            self.scans.pop((register, region.nodes[0]), None)
            state.registers[register] = Data(register, Spread.THREAD if part_ways else spread_of(state.held(register)))
        return [
            edge._replace(route=Route(route.threads, route.choices | {object()}, inside.is_doubtful))
            for edge in edges
            if edge not in back
        ]

    def _round_by_round(self, region: Region, route: Route) -> tuple[list[_Edge], dict[Register, Held]] | None:
        """The ways out and the last values, or None if data decides when the loop ends."""
        header, exits = region.nodes[0], list[_Edge]()
        lasts: dict[Register, list[tuple[Route, Held]]] = {each: [] for each in region.live_out}
        for _ in range(_MAX_ROUNDS):
            edges = self.region(region, route)
            is_decided = sum(len(edge.route.threads) for edge in edges) == len(route.threads)
            if not is_decided or any(edge.route[1:] != route[1:] for edge in edges):
                return None
            back = [edge for edge in edges if edge.target is header]
            for edge in (edge for edge in edges if edge.target is not header):
                exits.append(edge)
                for register, options in lasts.items():
                    options.append((edge.route, self.state.held(register)))
            if not back:
                merged = {register: self._merged(register, options) for register, options in lasts.items()}
                named = {
                    r: Data(r, held.spread)
                    for r, held in merged.items()
                    if isinstance(held, Data) and held.origin in self.state.repeating
                }
                return exits, merged | named
            self.state.registers.update(self._incoming(header, back))
            route = _joined([edge.route for edge in back])
        return None
