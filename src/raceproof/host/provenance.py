"""Where a pointer may come from, when its value is unknown.

Two unknown pointers count as separate arrays. That is wrong for a field that is read again after a call which may, but
need not, have changed it, and for an address that has been through integer arithmetic. Each such pointer has two
readings, and a launch is also checked under each reading that makes its pointers share a buffer.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from raceproof.host import terms
from raceproof.host.terms import Term

MAX_RECORD_BYTES = 512
MAX_LOOK_BACK = 64

_ADDRESS = "address"
_DISTANCE = "distance"


class _Held(NamedTuple):
    value: Term
    facts: tuple[Term, ...]  # of the path on which a cell came to hold it


def address_of(pointer: Term) -> Term:
    """A pointer as an integer."""
    base, offset = terms.split_pointer(pointer)
    return pointer if pointer.is_constant else terms.binary("add", Term("of", 64, (base,), _ADDRESS), offset)


def as_pointer(value: Term) -> Term:
    """The driver's pointers are integers, to which host code adds."""
    op = value.op.removesuffix(".nsw")
    if op == "sub":
        return terms.moved(as_pointer(value.args[0]), terms.binary("mul.nsw", value.args[1], terms.constant(64, -1)))
    if op != "add":
        return value
    is_distance = value.args[0].op.removesuffix(".nsw") in ("mul", "shl", "zext", "sext")
    base, distance = value.args[::-1] if is_distance else value.args
    return terms.moved(as_pointer(base), distance)


def is_unread(distance: Term) -> bool:
    """Whether a distance stands for arithmetic that was not followed, not for an input of the program."""
    return any(each.op == "of" and each.value == _DISTANCE for each in terms.subterms([distance]))


def _addresses(number: Term) -> list[Term]:
    inside = terms.subterms([number], stop=lambda term: term.op == "of" or term.bits == 1)
    return [each for each in inside if each.op == "of" and each.value == _ADDRESS]


def _plainly_moved(number: Term) -> Term | None:
    """The pointer that an integer is, if it is one address with something added."""
    if number.op == "of" and number.value == _ADDRESS:
        return number.args[0]
    op = number.op.removesuffix(".nsw")
    for address, rest in {"add": [number.args, number.args[::-1]], "sub": [number.args]}.get(op, []):
        if not _addresses(rest) and (pointer := _plainly_moved(address)):
            return terms.moved(pointer, rest if op == "add" else terms.binary("mul.nsw", rest, terms.constant(64, -1)))
    return None


def _words(value: Term) -> list[tuple[int, Term]]:
    """The parts of a value that may be pointers, by their offsets."""
    if value.bits <= 64:
        return [(0, value)] if value.bits == 64 else []
    return [(at, terms.bytes_of({0: value}, at, 8)) for at in range(0, min(value.bits // 8, MAX_RECORD_BYTES) - 7, 8)]


class Provenance:
    def __init__(self) -> None:
        self._history: dict[tuple[Term, Term], list[_Held]] = defaultdict(list)  # by a cell's base and offset
        self._readings: tuple[dict[Term, Term], dict[Term, Term]] = ({}, {})
        self.indirect: set[Term] = set()  # read again through a pointer that was itself read again, as in a list

    def stored(self, pointer: Term, value: Term, facts: tuple[Term, ...]) -> None:
        for at, word in _words(value):
            self._history_of(pointer, at).append(_Held(word, facts))

    def loaded(self, pointer: Term, value: Term, facts: tuple[Term, ...]) -> None:
        """An unknown value may be the cell's last one on any path here, or the last one on all paths here."""
        for at, word in _words(value):
            history = self._history_of(pointer, at)
            recent = [each for each in history[: -MAX_LOOK_BACK - 1 : -1] if each.value is not word]
            excluded = set(map(terms.negation, facts)) if recent else set()
            possible = [each for each in recent if excluded.isdisjoint(each.facts)]
            certain = [each for each in possible if facts[: len(each.facts)] == each.facts]
            if not certain:
                history.append(_Held(word, facts))
            for reading, held in zip(self._readings, (possible, certain), strict=True):
                if held and not held[0].value.is_constant:
                    reading.setdefault(word, _read(held[0].value, reading))
                    self.indirect.update([word] if _read(pointer, self._readings[0]) is not pointer else ())

    def pointer_from(self, number: Term) -> Term:
        """A rounded address is read as if its buffer were aligned, as allocations are, and as anywhere in it."""
        if number.is_constant:
            return number
        if pointer := _plainly_moved(number):
            return pointer
        # Its own buffer, if it has none: two casts of one integer are one pointer.
        pointer = Term("of", 64, (number,), "pointer")
        if addresses := _addresses(number):
            anywhere = Term("of", 64, (pointer,), _DISTANCE)
            aligned = anywhere if addresses[1:] else terms.substitute(number, {addresses[0]: terms.ZERO})
            places = ((addresses[0], aligned), (addresses[-1], anywhere))
            for reading, (address, distance) in zip(self._readings, places, strict=True):
                reading[pointer] = terms.moved(_read(address.args[0], reading), distance)
        return pointer

    def readings(self, values: Iterable[Term]) -> tuple[Mapping[Term, Term], ...]:
        """What each reading makes of the pointers among some values, where it makes a difference."""
        words = [word for value in values for _, word in _words(value)]
        first, second = (
            {word: read for word in words if (read := _read(word, reading)) is not word} for reading in self._readings
        )
        return tuple(filter(None, [first] if first == second else [first, second]))

    def _history_of(self, pointer: Term, at: int) -> list[_Held]:
        cell = terms.moved(_read(pointer, self._readings[0]), terms.constant(64, at))
        return self._history[terms.split_pointer(cell)]


def _read(pointer: Term, reading: Mapping[Term, Term], choices: int = 4) -> Term:
    base, offset = terms.split_pointer(pointer)
    if base.op == "ite" and choices:
        read = terms.choice(base.args[0], *(_read(arm, reading, choices - 1) for arm in base.args[1:]))
    else:
        read = reading.get(base, base)
    return pointer if read is base or read.depth > terms.MAX_DEPTH else terms.moved(read, offset)
