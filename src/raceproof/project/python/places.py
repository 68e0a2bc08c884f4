"""Where a value may have come from, which tells whether two tensors may overlap.

    xs[0], xs[1], cfg.weight      # apart, as the wrapper's parameters are
    xs[i], xs.pop()               # anywhere in `xs`
    pool.put(x); pool.get()       # anywhere in `pool`, which now holds `x`

A place is a path of keys. Two overlap if one may lead into the other. A step with no model gives all the places within
what it is given, so two tensors are apart only if each step that led to them is known to keep them so.
"""

from collections.abc import Iterable
from typing import Any

from raceproof.project.python.execution import now

Place = tuple[Any, ...]
Places = frozenset[Place]
ANY_KEY = object()
ANYWHERE: Places = frozenset({(...,)})  # a place that ends in `...` is any below
OUTSIDE: Places = frozenset({("outside", ...)})  # all but what the running call has allocated


def root(name: str, is_allocated: bool = False) -> Places:
    return frozenset({("allocated" if is_allocated and not now().setups else "outside", name)})


def below(places: Places, key: Any) -> Places:
    return frozenset(each if each[-1] is ... else (*each, key) for each in places)


def within(places: Places) -> Places:
    return below(places, ...)


def _meet(one: Place, other: Place) -> bool:
    """An index and a name may be one field of a named tuple."""
    return all(a == b or a is ... or a is ANY_KEY or type(a) is not type(b) for a, b in zip(one, other, strict=False))


def overlap(one: Iterable[Place], other: Places) -> bool:
    return any(_meet(a, b) for a in one for b in other)


def hold(holders: Places, held: Places) -> None:
    """What is read from the first places may from now on lie in the second."""
    for holder in holders if held else ():
        now().held[holder] = now().held.get(holder, frozenset()) | within(held)


def with_held(places: Places) -> Places:
    found, pending = set(places), list(places)
    for place in pending:
        for holder, held in now().held.items():
            if (len(place) >= len(holder) or place[-1] is ...) and _meet(holder, place):
                pending += held - found
                found |= held
    return frozenset(found)
