"""Turns the solver's model of an alarm into a small launch that can be replayed, and into a finding.

This only chooses among the alarm's models, so a fault here can cost a replay but never gives a proof.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

from raceproof.core.source import Location
from raceproof.ir.launch import Triple
from raceproof.ir.naming import element_name
from raceproof.ir.pointsto import LOADED
from raceproof.results import Access, ApproximationClass, Cell, Finding, Witness
from raceproof.smt.arithmetic import modulo
from raceproof.smt.booleans import all_of, any_of, at_most, differ, equal, implies, less, within
from raceproof.smt.rewriting import Model, approximations
from raceproof.smt.solving.shrinking import shrink
from raceproof.smt.terms import Term, in_order, subterms
from raceproof.static.alarms import Alarm
from raceproof.static.classes import approximated_terms, dependence, source_names
from raceproof.static.protocol.events import Binding, Event, MemoryAccess

_ALIGNMENT = 256  # of every allocation that cudaMalloc makes
_MAX_SHOWN_VARIABLES = 8
_SMALL_ELEMENT = 255
_MAX_WISHES = 24
_MAX_WISH_SIZE = 400
_MINIMISED = ("argument", "block", "thread", "counter")


class AlarmReport:
    def __init__(self, alarm: Alarm) -> None:
        self.violation, self.formula, self.exact = alarm.violation, alarm.formula, alarm.exact
        self._model = alarm.model
        self._protocol = alarm.questions.protocol
        self._solver = alarm.questions.solver

    @property
    def approximation_class(self) -> ApproximationClass:
        return dependence(self.violation.events).approximation_class

    @cached_property
    def approximated(self) -> tuple[str, ...]:
        found = dependence(self.violation.events)
        hidden = [] if found.control or found.data else approximated_terms([self.violation.condition])
        loops = (loop for event in self.violation.events for loop in event.loops if not loop.exact)
        names = source_names(self._protocol, found.control + found.data + hidden)
        return names or tuple(dict.fromkeys(f"rounds at line {loop.instruction.location.line}" for loop in loops))

    @cached_property
    def small_model(self) -> Model:
        smallest = self._shrunk([])
        wishes = [*self._has_usual_arguments(), *self._stays_in_bounds()]
        return smallest if all(map(smallest.value, wishes)) else self._shrunk(wishes)

    @cached_property
    def finding(self) -> Finding:
        return self._finding(self.small_model)

    def other_findings(self) -> Iterator[Finding]:
        """The same alarm with other witnesses, for when the smallest one does not replay."""
        symbols, pair = self._protocol.symbols, self.violation.pair
        arguments = [term for term in in_order(self.formula.variables) if term.symbol.role == "argument"]
        counters = [term for term in in_order(self.formula.variables) if term.symbol.role == "counter"]
        first_rounds = [at_most(counter, 1) for counter in counters]
        roomy = [at_most(least, term) for least in (2, 5) for term in (*arguments, symbols.block_size[0])]
        roomy += [
            at_most(1, term) for term in in_order(self.formula.variables) if term.symbol.role in ("counter", "thread")
        ]
        apart = any_of(
            differ(symbols.warp, pair.second(symbols.warp)),
            *(differ(index, pair.second(index)) for index in symbols.block),
        )
        seen = [self.finding.witness]
        for wishes in ([], roomy, [apart], first_rounds):
            finding = self._finding(self._shrunk(wishes))
            if finding.witness not in seen:
                seen.append(finding.witness)
                yield finding

    def _reads(self, *roots: Term) -> list[Term]:
        return [
            term
            for term in subterms(*roots)
            if term.op == "apply"
            and term.symbol.role == "contents"
            and term.symbol.subject[0] is not LOADED
            and self._is_plain(term)
        ]

    def _is_plain(self, read: Term) -> bool:
        """Floats are never interpreted, and a pointer that is followed must be made by the run."""
        kind = read.symbol.subject[1].kind
        return kind == "int" or (
            kind == "pointer" and all(touch.allocation is not LOADED for touch in self._protocol.accesses)
        )

    def _has_usual_arguments(self) -> list[Term]:
        """No argument is negative, and no signed arithmetic overflows on the threads' way."""
        known = self.formula.variables
        signs = [at_most(0, term) for term in in_order(known) if term.symbol.role == "argument"]
        facts = [
            side(implies(fact.reached, fact.condition))
            for side, event in self.violation.sides
            for fact in self._protocol.facts
            if fact.implicit and fact.position < event.position and fact.condition.size < _MAX_WISH_SIZE
        ]
        facts = [each for each in facts if each.variables <= known and not each.has_applications]
        return [all_of(*signs), all_of(*facts[:_MAX_WISHES]), *self._is_like_a_programs()]

    def _is_like_a_programs(self) -> list[Term]:
        """Where the source makes the launch, it is unlikely to pass a size of 0, or a block of 513 threads."""
        symbols, known = self._protocol.symbols, in_order(self.formula.variables)
        width, lanes = symbols.block_size[0], symbols.target.warp_size
        sizes = [at_most(1, term) for term in known if term.symbol.role == "argument" and term.high > 1]
        warps = [any_of(less(width, lanes), equal(modulo(width, lanes), 0))] * (width in known)
        return [all_of(*sizes), *warps] if symbols.launch.origin else []

    def _stays_in_bounds(self) -> list[Term]:
        """A run stops at an access outside its array, so the two threads should make none on their way."""
        wishes = []
        for side, event in self.violation.sides:
            for touch in self._protocol.accesses:
                capacity = self._protocol.symbols.capacity(touch.allocation)
                if touch.position < event.position and touch.allocation is not LOADED:
                    inside = within(touch.offset, 0, -touch.size + capacity) if capacity else at_most(0, touch.offset)
                    wish = side(implies(touch.reached, inside))
                    if not touch.loops and wish.size < _MAX_WISH_SIZE and wish.variables <= self.formula.variables:
                        wishes.append(wish)
        return [all_of(*wishes[:_MAX_WISHES])]

    def _shrunk(self, first_wishes: list[Term]) -> Model:
        formula = self.formula
        symbols, variables = self._protocol.symbols, in_order(formula.variables)
        wishes = [
            all_of(less(0, term), equal(modulo(term, _ALIGNMENT), 0))
            for term in variables
            if term.symbol.role == "address"
        ]
        # A run can pass only a real buffer or a null pointer.
        wishes += [equal(term, 0) for term in variables if term.symbol.role == "address"]
        offsets = [side(event.offset) for side, event in self.violation.sides if isinstance(event, MemoryAccess)]
        reads = self._reads(formula)
        wishes += [at_most(0, offset) for offset in (*offsets, *(read.args[0] for read in reads))]
        wishes += [all_of(*(within(read, 0, _SMALL_ELEMENT) for read in reads))]
        wishes += [at_most(0, term) for term in variables if term.symbol.role == "argument"]
        order = [size for size in (*symbols.grid_size[::-1], *symbols.block_size[::-1]) if not size.is_constant]
        order += [term for role in _MINIMISED for term in variables if term.symbol.role == role]
        return shrink(self._solver, formula, self._model, first_wishes + wishes, [*order, *reads])

    def _finding(self, model: Model) -> Finding:
        sides = self.violation.sides
        first, second = (self._access(model, side, event) for side, event in sides)
        touches = [(model.value(side(event.offset)), event) for side, event in sides if isinstance(event, MemoryAccess)]
        named = [(offset, touch.allocation) for offset, touch in touches if touch.allocation is not LOADED]
        offset, array = max(named, key=lambda place: place[0]) if named else (0, LOADED if touches else None)
        return Finding(
            self.violation.kind,
            (second, first) if first.mode == "read" else (first, second),
            confirmed=self.exact,
            approximation_class=self.approximation_class,
            approximated=self.approximated,
            array=array.name if array else None,
            element=element_name(array, offset) if array and named else None,
            values=self._values(model),
            witness=self._witness(model, [first, second]),
            explanations=(rule.value,) if (rule := self.violation.rule) else (*filter(None, [self.violation.reason]),),
            forbidden=rule is not None,
            endless=self.violation.reason is not None,
        )

    def _values(self, model: Model) -> dict[str, int | float]:
        values = self._arguments(model)
        for read in self._reads(self.violation.reached, self.violation.condition):
            values[element_name(read.symbol.subject[0], model.value(read.args[0]))] = model.value(read)
        return values

    def _witness(self, model: Model, accesses: list[Access]) -> Witness:
        symbols = self._protocol.symbols
        block, grid = _triple(model, symbols.block_size), _triple(model, symbols.grid_size)
        cells = tuple(dict.fromkeys(_cell(model, read) for read in self._reads(self.formula)))
        blocks = tuple(dict.fromkeys(access.block for access in accesses))
        return Witness(block, grid, self._arguments(model), cells, blocks)

    def _arguments(self, model: Model) -> dict[str, int | float]:
        symbols = self._protocol.symbols
        arguments: dict[str, int | float] = dict(symbols.launch.arguments)
        for parameter in symbols.kernel.parameters:
            term, kind = symbols.named[parameter.name], parameter.register.type.kind
            chosen = term.is_constant or term in self.formula.variables
            if chosen and (kind == "int" or (kind == "pointer" and model.value(term) == 0)):
                arguments[parameter.name] = model.value(term)
        return arguments

    def _access(self, model: Model, side: Callable[[Term], Term], event: Event) -> Access:
        symbols = self._protocol.symbols
        terms = {name: side(term) for name, term in self._variables(model, side, event).items()}
        return Access(
            event.instruction.location,
            event.mode if isinstance(event, MemoryAccess) else "barrier",
            _triple(model, [side(index) for index in symbols.thread]),
            _triple(model, [side(index) for index in symbols.block]),
            {name: model.value(term) for name, term in terms.items()},
            frozenset(name for name, term in terms.items() if approximations(term)),
        )

    def _variables(self, model: Model, side: Callable[[Term], Term], event: Event) -> dict[str, Term]:
        """The thread's variables that bear on the event, as far as the model determines them."""
        latest: dict[str, Binding | None] = {}
        for binding in self._protocol.events:
            if binding.position > event.position:
                break
            if isinstance(binding, Binding) and _in_scope(binding.instruction.location, event.instruction.location):
                if binding.loops != event.loops[: len(binding.loops)] or not model.determines(side(binding.guard)):
                    latest[binding.name] = None
                elif model.value(side(binding.guard)):
                    latest[binding.name] = binding
        known = self.formula.variables
        arguments = set(self._protocol.symbols.named.values())
        values = {
            name: binding.value
            for name, binding in latest.items()
            if binding
            and binding.steers
            and (binding.value not in arguments or (binding.value.is_constant and binding.rounds))
            and side(binding.value).variables <= known
            and model.determines(side(binding.value))
        }
        return dict(list(values.items())[-_MAX_SHOWN_VARIABLES:])


def _in_scope(binding: Location, event: Location) -> bool:
    """Whether the variable belongs to one of the calls that are under way."""
    return (
        len(binding.stack) <= len(event.stack) and binding.stack == event.stack[len(event.stack) - len(binding.stack) :]
    )


def _triple(model: Model, terms: list[Term]) -> Triple:
    x, y, z = map(model.value, terms)
    return x, y, z


def _cell(model: Model, read: Term) -> Cell:
    allocation, loaded = read.symbol.subject
    return Cell(allocation.name, model.value(read.args[0]), loaded.size, model.value(read) % (1 << 8 * loaded.size))
