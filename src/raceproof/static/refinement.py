"""Infers the protocol for the narrowest sizes and arguments that the assumptions allow.

With `--assume 'n == 256'` or `assert(blockDim.x == 64)`, a size becomes a constant, which simplifies every term.
"""

from copy import copy
from dataclasses import replace

from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.smt.booleans import all_of
from raceproof.smt.terms import TRUE, Term
from raceproof.static.assumptions import Assumptions, narrowed
from raceproof.static.protocol.assertions import may_be_cut_off, statement
from raceproof.static.protocol.events import Protocol
from raceproof.static.protocol.inference.evaluation import infer
from raceproof.static.protocol.symbols import Domain, Symbols

_MAX_REFINEMENTS = 4


def infer_protocol(kernel: Kernel, launch: Launch, rules: Rules, deadline: float, may_race: bool = False) -> Protocol:
    domains: dict[str, Domain] = {}

    def narrow(symbols: Symbols, stated: Term = TRUE) -> bool:
        found = narrowed(all_of(Assumptions(symbols, launch.assumed()).condition, stated))
        before = dict(domains)
        domains.update({name: domain for name, domain in found.items() if domain != _domain_of(symbols.named[name])})
        return domains != before

    for _ in range(_MAX_REFINEMENTS):
        if not (launch.assumptions and narrow(Symbols(kernel, launch, domains, with_defaults=False))):
            break
    for _ in range(_MAX_REFINEMENTS):
        protocol = infer(Symbols(kernel, launch, dict(domains)), rules, deadline, may_race)
        facts = (fact for fact in protocol.facts if not (fact.implicit or fact.loops))
        stated = [statement(fact) for fact in facts if not may_be_cut_off(fact, protocol)]
        if not (stated and narrow(protocol.symbols, all_of(*stated))):
            break
    return protocol


def with_more_assumed(protocol: Protocol, launch: Launch) -> Protocol | None:
    """The same protocol serves if the new assumptions narrow nothing."""
    symbols = copy(protocol.symbols)
    symbols.launch = launch
    found = narrowed(Assumptions(symbols, launch.assumed()).condition)
    unchanged = all(domain == _domain_of(symbols.named[name]) for name, domain in found.items())
    return replace(protocol, symbols=symbols, notes={}) if unchanged else None


def _domain_of(term: Term) -> Domain:
    return Domain(term.low, term.high, term.stride, term.symbol.choices)
