"""Values of which nothing is known, not even the type: a wrapper's parameters, and the results of unknown calls.

One becomes an integer, a tensor, `None` or a constant by the way in which it is used, and stays so along the path.
"""

import operator
from collections.abc import Callable
from typing import Any

from raceproof.frontend.python.functions import LibraryName
from raceproof.project.python.execution import InputGuess, Relearn, now
from raceproof.project.python.integers import Integer, Real, new_integer, sources_of
from raceproof.project.python.knowledge import INT32
from raceproof.project.python.places import ANY_KEY, Places, below, root, with_held, within

UNSET: Any = object()
# Of a tensor, each of these attributes is a view. Any other is a member of some holder, and apart from the rest.
_SAME_MEMORY = ("data", "base", "_base", "H", "_data", "_local_tensor", "gpu_data", "gpudata")


def settled(value: Any) -> Any:
    while isinstance(value, OpenValue) and value.value is not UNSET:
        value = value.value
    return value


def _numeric(apply: Callable[[Any, Any], Any], is_reflected: bool = False) -> Callable[["OpenValue", Any], Any]:
    def method(self: "OpenValue", other: Any) -> Any:
        if hasattr(type(other), "numel"):
            return NotImplemented
        if self.is_tensor:
            tensor = now().memo["attribute"](self, "contiguous")()
            return apply(other, tensor) if is_reflected else apply(tensor, other)
        if not isinstance(other, int | float | Integer | Real | OpenValue):
            raise TypeError(other)
        own = self.as_real() if isinstance(other, float | Real) and self.value is UNSET else self.as_integer()
        if apply is operator.floordiv and isinstance(other, int) and other >> 20 and self.owner is not None:
            return new_integer(self.name, is_guess=True)  # of a number of bytes, which may have more than 32 bits
        other = other.as_integer() if isinstance(other, OpenValue) else other
        return apply(other, own) if is_reflected else apply(own, other)

    return method


class OpenValue:
    def __init__(self, name: str, among: Places | None = None, is_guess: bool = False, default: Any = UNSET) -> None:
        """It and its parts may lie anywhere `among` those places. Without them it is apart from all else."""
        self.name = now().unique(name)
        self.own_places = root(self.name)
        self.places = self.own_places if among is None else with_held(within(among | self.own_places))
        self.owner: Any = None  # the value whose attribute or item it is
        self.has_changed = False  # one of its methods has run
        self.may_be_strided = False  # it may be a view that skips or repeats elements
        self.matters_as_tensor = False  # the walk has gone on as if it were none
        self.is_guess = is_guess  # the program relates it to other values in a way that was not read
        self.follows_from: frozenset[str] = frozenset()  # variables, if it is a guess
        self.may_be: tuple[Any, ...] = ()  # the lists, dictionaries and objects that it or a part of it may be
        self.default = default
        self.value: Any = UNSET
        self.truth: bool | None = None
        self.may_be_none = True
        self.excluded: list[Any] = []
        self.members: dict[Any, Any] = {}
        self._place = now().place
        self._answers, self._was_changed = dict[Any, bool](), False
        self._real: Real | None = None
        self._length: Integer | None = None

    @property
    def sources(self) -> frozenset[str]:
        """Its name is that of the variable that it may yet become."""
        return self.follows_from | {self.name} if self.value is UNSET else sources_of(self.value)

    def guess(self, first: bool) -> bool:
        return now().guess(first, self.is_guess, self.follows_from)

    def ask(self, question: Any, first: bool) -> bool:
        """Such as whether it has a key. The answer stands until it changes."""
        if question not in self._answers:
            self._answers[question] = now().guess(first, self.is_guess or self._was_changed, self.follows_from)
        return self._answers[question]

    def forget_answers(self) -> None:
        self._answers, self._was_changed = {}, True

    def length(self) -> Integer:
        if self._length is None:
            self._length = new_integer(f"{self.name}_length", (int(bool(self.truth)), INT32[1]), self.is_guess, self)
            self.matters_as_tensor = True
        return self._length

    def as_real(self) -> Real:
        if self._real is None:
            self._real = Real(self, is_free=not self.is_guess)
        return self._real

    def as_integer(self) -> Any:
        if self.value is UNSET:
            knowledge, is_flag = now().knowledge, isinstance(self.default, bool)
            variable = now().variable(self.name, (0, 1) if is_flag else INT32)
            self.value = Integer(variable, is_flag)
            self.value.stands_for, now().memo["places", variable.name] = self, self.places
            if isinstance(self.default, int):
                knowledge.preferred[variable.name] = int(self.default)
            if self.is_guess or self._real is not None:
                knowledge.guessed[variable.name], now().sources[variable.name] = str(self._place), self.follows_from
            if self.truth is not None:
                now().assume((self.value != 0 if self.truth else self.value == 0).expression)
        return self.value.as_integer() if isinstance(self.value, OpenValue) else self.value

    def require_tensor(self) -> None:
        """For one that is used as a tensor after it was taken for a number."""
        if not self.is_tensor:
            raise Relearn(self.name, InputGuess())

    def forget_members(self, only_items: bool = False) -> None:
        """Unknown code may have changed them."""
        self.forget_answers()
        if self._length is not None:
            self._length = new_integer(f"{self.name}_length", (0, INT32[1]), is_guess=True)
        for key, old in [each for each in self.members.items() if not only_items or isinstance(each[0], tuple)]:
            self.members[key] = self.part(self._name_of(key), key, True)
            self.members[key].places |= getattr(getattr(old, "_storage", old), "places", frozenset())

    def member(self, key: str | tuple[Any, ...]) -> Any:
        """An attribute by its name, or an item by its key in a tuple."""
        if key not in self.members:
            self.members[key] = self.part(self._name_of(key), key)
        return self.members[key]

    def _name_of(self, key: str | tuple[Any, ...]) -> str:
        return f"{self.name}_{key[0] if isinstance(key, tuple) else key}"

    def part(self, name: str, key: Any = ANY_KEY, is_guess: bool = False) -> "OpenValue":
        made = OpenValue(name, is_guess=is_guess or self.is_guess or self.has_changed)
        made.places, made.owner, made.may_be_strided = with_held(self.places_at(key)), self, self.may_be_strided
        made.follows_from, made.may_be = self.follows_from, self.may_be
        return made

    def places_at(self, key: Any) -> Places:
        """An open or negative index may name the same item as any other."""
        match key:
            case str(name) if name in _SAME_MEMORY:
                return below(self.places, "data")
            case str(name) | (str(name),):
                return below(self.places, name)
            case (int(index),) if index >= 0:
                return below(self.places, index)
        return below(self.places, ANY_KEY)

    @property
    def is_tensor(self) -> bool:
        """As an earlier walk has found."""
        return self.name in now().guesses

    def is_none(self) -> bool:
        if self.value is UNSET and self.may_be_none and not self.truth:
            self.value, self.may_be_none = None if self.guess(False) else UNSET, False
        return self.value is None

    def __bool__(self) -> bool:
        if self.value is not UNSET:
            return bool(self.value)
        if self._length is not None:
            return bool(self._length)
        if self.truth is None:
            self.truth = self.guess(self.default is not False)
        return self.truth

    def __eq__(self, other: Any) -> Any:
        if self.value is not UNSET:
            return self.value == other
        if other is self or other is None:
            return other is self or self.is_none()
        if isinstance(other, bool):
            return bool(self) is other
        if isinstance(other, int | Integer) and not isinstance(self.default, str):
            return self.as_integer() == other
        if isinstance(other, OpenValue):
            return self.as_integer() == other.as_integer()
        if any(each is other or (isinstance(each, str | LibraryName) and each == other) for each in self.excluded):
            return False
        if self.guess(not isinstance(self.default, str) or self.default == other):
            self.value = other
            return True
        self.excluded.append(other)
        return False

    def __ne__(self, other: Any) -> Any:
        same = self == other
        return same.negated() if isinstance(same, Integer) else not same

    __hash__ = object.__hash__
    __add__, __radd__ = _numeric(operator.add), _numeric(operator.add, True)
    __sub__, __rsub__ = _numeric(operator.sub), _numeric(operator.sub, True)
    __mul__, __rmul__ = _numeric(operator.mul), _numeric(operator.mul, True)
    __mod__, __rmod__ = _numeric(operator.mod), _numeric(operator.mod, True)
    __pow__, __rpow__ = _numeric(operator.pow), _numeric(operator.pow, True)
    __floordiv__, __rfloordiv__ = _numeric(operator.floordiv), _numeric(operator.floordiv, True)
    __truediv__, __rtruediv__ = _numeric(operator.truediv), _numeric(operator.truediv, True)
    __lt__, __le__, __gt__, __ge__ = map(_numeric, (operator.lt, operator.le, operator.gt, operator.ge))
    __and__, __lshift__, __rshift__ = map(_numeric, (operator.and_, operator.lshift, operator.rshift))

    def __neg__(self) -> Any:
        return -self.as_integer()

    def __index__(self) -> int:
        return operator.index(self.as_integer())
