"""Runs the static memory checks on one protocol.

Whatever goes wrong on the way, a timeout included, is recorded as undecided, and only an analysis with nothing
undecided is a proof. The checks may rely on each other, since a run is legal up to its first fault.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace

from raceproof.core.errors import UndecidedError
from raceproof.core.expression import ArrayFact, Name, Number, Operation
from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import BulkCopy
from raceproof.ir.footprints import TENSOR_MEMORY
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.lengths import taken_in_bounds
from raceproof.ir.pointsto import LOADED
from raceproof.ir.values import Allocation
from raceproof.smt.booleans import all_of, at_most
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.solving.query import UNSAT
from raceproof.smt.solving.solver import Effort, Solver
from raceproof.smt.terms import TRUE
from raceproof.static.analysis import Analysis, Prover
from raceproof.static.consistency import ContradictionError, require_a_covered_launch, require_consistency
from raceproof.static.facts.sources import fact_sources
from raceproof.static.memory.alignment import Aligned
from raceproof.static.memory.bounds import EndsInside, InCluster, NotNull, StartsInside, has_slack, outermost
from raceproof.static.memory.extents import ARRAY_ALIGNMENT, Extent, extent_of, placements, shortest_extent
from raceproof.static.memory.footprints import footprint_of, is_near, length_at_least
from raceproof.static.memory.initialisation import Initialisation
from raceproof.static.memory.obligations import Obligation
from raceproof.static.memory.search import MemoryAnalysis, ObligationSearch
from raceproof.static.memory.tiles import usual_tiles
from raceproof.static.memory.trust import trustworthy_protocol
from raceproof.static.memory.unwritten_inputs import unwritten_inputs
from raceproof.static.order.warp_matching import UNMATCHED_LANES, first_across_lines
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.protocol.inference.words import INDEX_FITS
from raceproof.static.questions import Questions

_MAX_OPEN = 3  # alarms and undecided obligations, after which the rest are not worth their cost
_WORK_WITH_AN_ALARM = 8000  # in all; past this, one alarm is enough
_ARRAYS_ARE_ALIGNED = f"shared and local arrays start {ARRAY_ALIGNMENT}-byte aligned"


class _EnoughError(Exception):
    pass


def analyse_memory(
    kernel: Kernel, launch: Launch, rules: Rules, solver: Solver, races: Analysis | None
) -> MemoryAnalysis:
    """Raises ContradictionError if the assumptions leave nothing to check."""
    analysis = _analysed(kernel, launch, rules, solver, races)
    for tile in usual_tiles(analysis, launch):
        with suppress(ContradictionError):
            tiled = _analysed(kernel, replace(launch, block=(*tile, 1)), rules, solver, None)
            if tiled.proved:
                sizes = (
                    Operation("==", (Name(f"blockDim.{axis}"), Number(n))) for axis, n in zip("xy", tile, strict=True)
                )
                tiled.conditions.statements.update(dict.fromkeys(sizes))
                tiled.excused += analysis.alarms[:1]
                return tiled
    return analysis


def _analysed(kernel: Kernel, launch: Launch, rules: Rules, solver: Solver, races: Analysis | None) -> MemoryAnalysis:
    analysis, location = MemoryAnalysis(), kernel.location
    try:
        protocol = trustworthy_protocol(kernel, launch, rules, solver, races)
        symbols = copy(protocol.symbols)
        symbols.extend(launch.with_sizes())
        analysis.assumptions.update(dict.fromkeys([*symbols.defaults, *sorted(protocol.assumptions)]))
        prover = races.prover if races and races.prover and races.protocol is protocol else None
        sized = Questions(replace(protocol, symbols=symbols), solver, fact_sources)
        _Checks(prover or Prover(protocol, rules, solver), sized, analysis).run()
    except _EnoughError:
        pass
    except UndecidedError as problem:
        analysis.undecided.append(problem)
    except RecursionError:
        analysis.undecided.append(UndecidedError("an expression is nested too deeply", location))
    except OutOfTimeError:
        analysis.undecided.append(UndecidedError("the memory check ran out of time; try a larger --timeout", location))
    return analysis


def _is_clipped(touch: MemoryAccess) -> bool:
    """A tensor copy leaves out whatever part of its box lies outside the tensor."""
    return isinstance(touch.instruction, BulkCopy) and touch.instruction.has_box and touch.allocation.space == "global"


class _Checks:
    def __init__(self, prover: Prover, questions: Questions, analysis: MemoryAnalysis) -> None:
        """The `questions` know the lengths of arrays too, which would only slow those about initialisation."""
        self._prover = prover
        self._questions = questions
        self._protocol = protocol = questions.protocol
        self._analysis = analysis
        self._most_work = questions.solver.work + _WORK_WITH_AN_ALARM
        self._accesses = protocol.all_accesses
        placed = placements(self._accesses, questions)
        if any(each.symbol.subject.space in ("shared", "local") for each in placed):
            analysis.assumptions[_ARRAYS_ARE_ALIGNED] = None
        self._search = ObligationSearch(questions, analysis, placed)
        self._arrays: dict[Allocation, list[MemoryAccess]] = defaultdict(list)
        for touch in self._accesses:
            if not _is_clipped(touch):
                self._arrays[touch.allocation].append(touch)
        # Where a launch only may put pointers into one buffer, another check has them apart, with their lengths.
        displaced = protocol.symbols.kernel.displaced if protocol.symbols.launch.doubt else ()
        self._guessed = {anchor for _, anchor, _, _ in displaced}
        self._extents = {each: extent_of(each, questions) for each in self._arrays}

    def run(self) -> None:
        analysis = self._analysis
        require_consistency(self._questions)
        if unmodelled := self._prover.reachable_unmodelled():
            raise UndecidedError(unmodelled.reason, unmodelled.location)
        self._require_all_accesses()
        # A length is simpler once a size is known to be a multiple.
        self._settle(self._alignments())
        self._settle(self._bounds())
        if analysis.proved:
            require_a_covered_launch(self._prover.questions)
        analysis.bounds_proved = analysis.proved
        initialisation = Initialisation(self._protocol, self._search.reasoner.enumerator, self._prover.order)
        self._search = ObligationSearch(self._prover.questions, analysis, {})
        self._settle(initialisation.obligations())
        analysis.unwritten_inputs += unwritten_inputs(initialisation, self._search)
        self._require_matched_lanes()

    def _settle(self, obligations: Iterable[Obligation]) -> None:
        for obligation in obligations:
            self._on_time()
            self._search.settle(obligation)
            alarms, work = self._analysis.alarms, self._questions.solver.work
            if len(alarms) + len(self._analysis.undecided) >= _MAX_OPEN or (alarms and work > self._most_work):
                raise _EnoughError

    def _on_time(self) -> None:
        if time.monotonic() > self._questions.solver.deadline:
            raise OutOfTimeError

    def _require_matched_lanes(self) -> None:
        """What is known of a shuffle's or a vote's result is true only if the lanes meet at that very call."""
        order, assumed = self._prover.order, self._analysis.conditions.condition
        exchanges = any(each.mask and each.instruction.result for each in self._protocol.meetings)
        is_in_doubt = self._analysis.proved and exchanges and order.warp_matching.lanes_meet == "unknown"
        if is_in_doubt and (place := first_across_lines(order.phases, self._prover.questions, assumed)):
            raise UndecidedError(UNMATCHED_LANES, place)

    def _require_all_accesses(self) -> None:
        """Each range of memory that an executed instruction declares must have left an event."""
        trail = self._protocol.trail
        seen = {(touch.instruction, touch.pointer) for touch in self._accesses}
        null = {event.instruction for event in trail.null_accesses}
        for block in dict.fromkeys(fork.block for fork in trail.forks):
            for each in block.instructions if block else ():
                missing = any((each, address) not in seen for address in each.effects().addresses)
                if missing and each not in null and not isinstance(each, ins.Print):
                    self._analysis.undecided.append(
                        UndecidedError("this access has no model of its bytes", each.location)
                    )
                    return

    def _bounds(self) -> Iterator[Obligation]:
        symbols = self._protocol.symbols
        unchecked = taken_in_bounds(symbols.launch)
        found: list[Obligation] = list(map(NotNull, self._protocol.trail.null_accesses))
        found += [InCluster(each, symbols.cluster_blocks) for each in self._accesses if each.owner is not None]
        for array, touches in sorted(self._arrays.items(), key=lambda pair: self._rank(pair[0])):
            self._on_time()
            if any(touch.fits is not TRUE for touch in touches):
                self._analysis.assumptions[INDEX_FITS] = None
            if array is LOADED:
                reason = "nothing gives the length of the memory behind a pointer that is loaded or computed"
                self._analysis.undecided.append(UndecidedError(reason, touches[0].instruction.location))
            elif symbols.launch.arguments.get(array.name) == 0:
                found += map(NotNull, touches)
            elif array.name in self._guessed or array.name == TENSOR_MEMORY:
                self._give_up(array)
            elif array.name not in unchecked:
                found += self._bounds_of(array, touches, self._extents[array])
        yield from sorted(found, key=lambda each: each.event.position)

    def _rank(self, array: Allocation) -> int:
        allocations = self._protocol.symbols.kernel.allocations
        return allocations.index(array) if array in allocations else len(allocations)

    def _bounds_of(self, array: Allocation, touches: list[MemoryAccess], extent: Extent) -> list[Obligation]:
        """States what can be stated of an array whose ends are open, and returns what is left to prove."""
        starts: list[Obligation] = [StartsInside(each, extent) for each in outermost(touches, -1)]
        last = outermost(touches, 1)
        is_open = extent.end is None or (extent.host.remaining is None and has_slack(extent, self._search.reasoner))
        is_open &= extent.end is None or array.space != "shared"
        if extent.before is None and not all(
            self._is_proved(each) or self._search.is_remedied(each) for each in starts
        ):
            return self._give_up(array)
        starts = [] if extent.before is None else starts
        ends = [EndsInside(each, extent) for each in last] if extent.end else []
        if not is_open:
            return [*starts, *ends]
        last = [each.touch for each in ends if not self._is_proved(each)] if extent.end else last
        footprint = footprint_of(last, self._search.reasoner) if last else None
        shortest = shortest_extent(array, extent, self._questions)
        if footprint and shortest and shortest.end and is_near(footprint, self._search.reasoner.settled(shortest.end)):
            return [*starts, *(EndsInside(each, shortest) for each in last)]
        if footprint and extent.end:
            tests = (at_most(each, extent.end) for each in footprint.ends)
            if self._questions.solver.refutes(all_of(self._questions.launch, *tests)):
                return [*starts, *ends]
        if last and not (footprint and self._search.accept(footprint.needs)):
            return self._give_up(array)
        if footprint:
            lengths = filter(None, (length_at_least(array, each) for each in footprint.ends))
            self._analysis.conditions.statements.update(dict.fromkeys((*lengths, *footprint.ranges)))
            self._analysis.open_arrays.append(array.name)
        return starts

    def _is_proved(self, obligation: Obligation) -> bool:
        self._on_time()
        needs = self._search.quickly(obligation, self._search.reasoner)
        if needs is not None and (not needs or self._analysis.conditions) and self._search.accept(needs):
            return True
        if self._search.decide(obligation, Effort.PROOF).answer is UNSAT:
            return True
        return needs is not None and self._search.accept(needs)

    def _give_up(self, array: Allocation) -> list[Obligation]:
        self._analysis.conditions.statements[ArrayFact("in_bounds", array.name)] = None
        self._analysis.open_arrays.append(array.name)
        return []

    def _alignments(self) -> Iterator[Obligation]:
        symbols = self._protocol.symbols
        for touch in self._accesses:
            ranges = touch.instruction.effects().memory
            needed = max((each.alignment for each in ranges if each.address == touch.pointer), default=1)
            array = touch.allocation
            if needed > 1 and array is not LOADED and array.name not in self._guessed and not _is_clipped(touch):
                if needed > array.alignment and not array.is_argument:
                    is_usual = array.space in ("shared", "local") and needed <= ARRAY_ALIGNMENT
                    default = _ARRAYS_ARE_ALIGNED if is_usual else f"{array.name} starts {needed}-byte aligned"
                    self._analysis.assumptions[default] = None
                yield Aligned(touch, needed, self._extents[array], symbols)
