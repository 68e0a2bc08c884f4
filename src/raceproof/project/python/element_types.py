"""The element types of tensors. One that the wrapper does not state takes a default, unless the wrapper refuses it."""

import re
from typing import Any

from raceproof.frontend.python.functions import LibraryName
from raceproof.project.python.execution import now
from raceproof.project.python.open_values import OpenValue, settled

DEFAULT_TYPE = "an element type that nothing states is"
_ALIASES = {
    "float": "float32", "half": "float16", "double": "float64", "long": "int64", "int": "int32", "short": "int16",
    "bool_": "bool", "boolean": "bool", "single": "float32", "intc": "int32", "intp": "int64", "int_": "int64",
    "f4": "float32", "f8": "float64", "i4": "int32", "i8": "int64",
}  # fmt: skip
_NAME = re.compile(r"bool|(?:u?int|b?float|complex)\d+(?:_e\dm\d\w*)?")


def type_name(word: str) -> str | None:
    name = _ALIASES.get(word, word)
    return name if _NAME.fullmatch(name) else None


def _list_default(name: str) -> None:
    now().premises[f"{DEFAULT_TYPE} {name}"] = None


class ElementType:
    def __init__(self, name: str | None = None, is_guess: bool = False) -> None:
        """A guess stands for a type that the program decides, by a rule that has no model."""
        self._name, self._is_guess = name, is_guess
        self._same: ElementType | None = None
        self._excluded: set[str] = set()
        self._is_chosen = False  # a test for the default type was answered with yes
        self.is_stated = name is not None
        self.wants_integers = False

    def _root(self) -> "ElementType":
        return self._same._root() if self._same else self

    @property
    def stated(self) -> bool:
        return self.is_stated or (self._same is not None and not self._is_chosen and self._same.stated)

    def resolved(self, wish: str | None = None) -> str:
        root = self._root()
        root._name = root._name or root._default(wish)
        return root._name

    def _default(self, wish: str | None = None) -> str:
        wishes = [wish or "", "int32" * self.wants_integers, now().default_dtype, "float32", "float16", "int64"]
        return next((each for each in wishes if each and each not in self._excluded), "int32")

    def __eq__(self, other: Any) -> bool:
        own, other = self._root(), element_type(other)._root()
        if own._name and not other._name:
            own, other = other, own
        if own is other or own._name:
            return own is other or own._name == other._name
        if other._name in own._excluded:
            return False
        is_usual = other._name == own._default()
        if not other._name or now().choose(is_usual, is_default=True):
            own._same, own._is_chosen = other, is_usual and not now().is_asserting
            if not now().is_asserting:
                _list_default(other._name or own._default())
            return True
        own._excluded.add(other._name)
        _list_default(own._default())
        return False

    def __hash__(self) -> int:
        return hash(self.resolved())

    @property
    def holds_integers(self) -> bool:
        """As far as is stated."""
        return self.stated and "float" not in self.resolved() and "complex" not in self.resolved()

    @property
    def is_wide(self) -> bool:
        """Whether it surely holds each index."""
        return self.stated and self.resolved() in ("int32", "int64")

    def promoted(self, other: "ElementType") -> "ElementType":
        """Of two that differ, the result's is left to a listed default."""
        return ElementType(is_guess=True) if other.stated and not (self.stated and self == other) else self

    @property
    def itemsize(self) -> int:
        root = self._root()
        if not self.stated:
            _list_default(root.resolved())
        if self._is_guess:
            now().doubt_from_here("the size of an element")
        return int((re.findall(r"\d+", root.resolved()) or [8])[0]) // 8

    @property
    def is_floating_point(self) -> bool:
        root = self._root()
        if root._name is None and not root.wants_integers:
            root.wants_integers = not now().choose(is_default=True)
            _list_default(root._default())
        return "float" in (root._name or root._default())


def element_type(value: Any) -> ElementType:
    """Raises TypeError for what is none."""
    value = settled(value)
    if isinstance(value, ElementType):
        return value
    if isinstance(value, OpenValue):
        value.value = ElementType()
        return element_type(value)
    word = value.path.rpartition(".")[2] if isinstance(value, LibraryName) else value
    builtin = getattr(value, "__name__", None)
    name = {"float": "float64", "int": "int64", "bool": "bool"}.get(builtin or "") or type_name(str(word))
    if name is None:
        raise TypeError(value)
    return ElementType(name)
