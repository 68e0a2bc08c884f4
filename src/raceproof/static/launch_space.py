"""Which sizes and arguments a launch allows, whatever its kernel does with them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from raceproof.core.errors import InputError, UndecidedError
from raceproof.core.expression import Expression, Name, Number, Operation, chain, renamed
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.smt.booleans import all_of
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.solving.query import UNKNOWN, UNSAT, Answer
from raceproof.smt.solving.solver import Effort, Solver
from raceproof.static.assumptions import Assumptions
from raceproof.static.protocol.symbols import Symbols


def assuming(launch: Launch, *more: Expression) -> Launch:
    return replace(launch, assumptions=(*launch.assumptions, *more))


def has_value(name: str, value: int) -> Expression:
    return Operation("==", (Name(name), Number(value)))


def integers(sizes: Iterable[int | None], arguments: Iterable[tuple[str, int | float]]) -> dict[str, int]:
    """By name, from the six sizes of a launch or a witness, and its arguments."""
    values = (*zip(DIMENSION_NAMES, sizes, strict=True), *arguments)
    return {name: value for name, value in values if isinstance(value, int)}


def values_of(launch: Launch) -> dict[str, int]:
    return integers((*launch.block, *launch.grid), launch.arguments.items())


def with_all_relations(launch: Launch) -> Launch:
    return replace(at_one_of(launch.unabridged, launch), unabridged=()) if launch.unabridged else launch


def at_one_of(sites: Sequence[Launch], launch: Launch) -> Launch:
    """The launch, as far as one of the sites allows it. Each has host variables of its own."""
    variables, cases = dict(launch.host_variables), list[Expression]()
    for number, site in enumerate(sites, len(variables)):
        own = {name: name.replace("host.", f"host.site{number}.", 1) for name in site.host_variables}
        variables |= {own[name]: ends for name, ends in site.host_variables.items()}
        fixed = (has_value(*each) for each in values_of(site).items() - values_of(launch).items())
        cases.append(chain("&&", [*sorted(fixed), *(renamed(each, own) for each in site.assumptions)] or [Number(1)]))
    premises = dict.fromkeys(each for one in (launch, *sites) for each in one.premises)
    whole = assuming(launch, chain("||", cases))
    return replace(whole, host_variables=variables, premises=tuple(premises))


class LaunchSpace:
    """Where the solver has no answer, `allows` and `rules_out` are both false."""

    def __init__(self, kernel: Kernel, launch: Launch, solver: Solver) -> None:
        self._symbols = Symbols(kernel, launch, {})
        self._solver = solver

    def allows(self, *claims: Expression) -> bool:
        return self._decide(claims).model is not None

    def rules_out(self, *claims: Expression) -> bool:
        return self._decide(claims) is UNSAT

    def has(self, name: str) -> bool:
        return name in self._symbols.named

    def _decide(self, claims: tuple[Expression, ...]) -> Answer:
        symbols = self._symbols
        try:
            assumed = Assumptions(symbols, [*symbols.launch.assumed(), *claims]).condition
            return self._solver.decide(all_of(assumed, *symbols.facts), Effort.WITNESS)
        except (InputError, UndecidedError, OutOfTimeError):
            return UNKNOWN
