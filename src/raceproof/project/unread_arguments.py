"""Whether a call that was not compiled may pass one buffer twice, as far as its text tells.

    float *b = a + 1;  LOGGED(k<<<1, 32>>>(a, b));      // `LOGGED` is from a missing header; both arguments lead to `a`

Each argument is traced back through the assignments of its function, in any order. A call is *repeating* if two
traces meet, and *unclear* if one ends elsewhere than at a parameter, an allocation or a name from out of sight. The
callers of that function are judged likewise, since they supply its parameters.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import IntEnum
from functools import cache, cached_property

from raceproof.project.text.outline import Declaration, Outline

MAX_TRACE = 200

_NUMBER_TYPE = re.compile(r"bool|short|int|long|unsigned|float|double|dim3|s?size_t|u?int\d+_t|cudaStream_t")
_ALLOCATES = re.compile(r"(?i:\w*alloc\w*)|(new_)?(empty|zeros|ones|full|randn?)(_like)?|clone")
_MEASURES = re.compile(r"sizes?|sizeof|strides?|n?dim|numel|element_size|options|dtype|scalar_type|device|stream")
_ONLY_NAMES_IT = re.compile(r"cu(da)?(Func|Occupancy)\w+|def|impl|TORCH_FN")
_CHANGES = re.compile(r"swap|exchange|tie|mem(cpy|move)")
_MEMBER = (".", "->")

AccessPath = tuple[str, ...]  # a variable, and members of it


class Sharing(IntEnum):
    SEPARATE = 0
    UNCLEAR = 1
    REPEATING = 2


class CallTexts:
    """The calls in some files. `expanded` gives all the words that macros may make of a word."""

    def __init__(self, outlines: Iterable[Outline], expanded: Callable[[list[str]], set[str]]) -> None:
        self._outlines = list(outlines)
        self._expanded = cache(lambda word: expanded([word]))
        self._calls_of = cache(lambda name: list(self._calls(name)))

    def callers(self, name: str) -> list[str]:
        """A function, and all whose text leads to it."""
        found = [name]
        for each in found:
            found += {caller: None for caller, _ in self._calls_of(each) if caller not in found}
        return found

    def sharing(self, name: str) -> Sharing:
        """The worst among the calls that lead to a function or kernel."""
        calls = (call for each in self.callers(name) for call in self._calls_of(each))
        return max((sharing for _, sharing in calls), default=Sharing.SEPARATE)

    def _calls(self, name: str) -> Iterator[tuple[str, Sharing]]:
        """Each after the function that makes it."""
        for outline in self._outlines:
            for function in (each for each in outline.declarations if each.kind != "class"):
                span = function.span if function.body is None else function.body
                for index in span if function.kind != "other" or function.parameters is None else ():
                    if outline.tokens[index].is_name and name in self._expanded(outline.at(index)):
                        text = _FunctionText(outline, function, self._definitions, self._rebinding)
                        yield (
                            outline.name(function) or name,
                            text.sharing(index, outline.at(index) == name and outline.name(function) != "operator"),
                        )

    @cached_property
    def _rebinding(self) -> set[str]:
        """The functions that take a reference, through which they may replace a pointer."""
        functions = ((outline, each) for outline in self._outlines for each in outline.declarations if each.parameters)
        return {
            outline.name(each)
            for outline, each in functions
            if any(outline.at(at) == "&" and outline.at(at - 1) != "Tensor" for at in each.parameters or ())
        }

    @cached_property
    def _definitions(self) -> dict[str, bool]:
        """The variables and functions outside any function, each with whether it may give a pointer."""
        found: dict[str, bool] = defaultdict(bool)
        for outline in self._outlines:
            for each in outline.declarations:
                if each.kind == "function" and each.name_at is not None:
                    gives_number = _is_number(outline, each.name_at) or outline.at(each.name_at - 1) == "void"
                    found[outline.name(each)] |= not gives_number
                elif (
                    each.kind == "other"
                    and each.parameters is None
                    and outline.at(each.head) not in ("using", "typedef")
                ):
                    names = outline.declared_names(each.span)
                    for at in names:
                        found[outline.at(at)] |= not _is_number(outline, at, names[0])
        return dict(found)


def _is_number(outline: Outline, name: int, first: int | None = None) -> bool:
    """Of a name that is declared there, after the first of its declaration."""
    is_address = outline.at(name - 1) == "*" or outline.at(name + 1) == "["
    return not is_address and bool(_NUMBER_TYPE.fullmatch(outline.at((first or name) - 1)))


class _FunctionText:
    def __init__(
        self, outline: Outline, function: Declaration, definitions: dict[str, bool], rebinding: Collection[str]
    ) -> None:
        self._outline, self._span, self._definitions, self._rebinding = outline, function.span, definitions, rebinding
        parts = outline.split(function.parameters or range(0))
        self._parameters = {outline.at(at) for part in parts for at in outline.declared_names(part)}
        self._places: dict[str, list[int]] = defaultdict(list)
        for index in self._span:
            if outline.tokens[index].is_name and outline.at(index - 1) not in (*_MEMBER, "::"):
                self._places[outline.at(index)].append(index)

    def sharing(self, index: int, is_traceable: bool) -> Sharing:
        outline, opening = self._outline, index + 1
        if outline.at(opening) == "<":
            opening = outline.after_angles(opening, self._span.stop) or opening
        if outline.at(opening) == "<<<":
            later = outline.outer(range(opening, self._span.stop))
            opening = next((at for at in later if outline.spell(range(at - 3, at + 1)).replace(" ", "") == ">>>("), 0)
        if outline.at(opening) != "(":
            return Sharing.SEPARATE if any(map(_ONLY_NAMES_IT.fullmatch, self._callees(index))) else Sharing.UNCLEAR
        found = Sharing.SEPARATE if is_traceable else Sharing.UNCLEAR
        met: list[AccessPath] = []
        pending = list(self._paths(outline.inside(opening)))
        for path in pending:
            if any(path[: len(other)] == other[: len(path)] for other in met):
                return Sharing.REPEATING
            met.append(path)
            sources = self._sources(path[0])
            if sources is None or len(met) > MAX_TRACE:
                found = Sharing.UNCLEAR
            elif not any(other[0] == path[0] for other in met[:-1]) or not sources:
                pending += [each for each in sources if each[0] != path[0]]
            else:
                found = Sharing.UNCLEAR  # two members of a struct that was put together here
        return found

    def _callees(self, index: int) -> Iterator[str]:
        """The functions among whose arguments a token is, innermost first."""
        outline = self._outline
        openers = (at for at in range(index, self._span.start, -1) if outline.at(at) == "(")
        return (outline.at(at - 1) for at in openers if index in outline.inside(at))

    def _paths(self, span: range) -> Iterator[AccessPath]:
        """Those in an expression that may supply a pointer."""
        outline, resume = self._outline, span.start
        for index in span:
            word, before, after = (outline.at(index + step) for step in (0, -1, 1))
            if index < resume or not outline.tokens[index].is_word:
                continue
            if word == "new":
                return
            if after == "<" and (end := outline.after_angles(index + 1, span.stop)) and outline.at(end) == "(":
                resume = end
            opening = max(resume, index + 1)
            if outline.at(opening) == "(":
                if _ALLOCATES.fullmatch(word) or _MEASURES.fullmatch(word):
                    resume = outline.inside(opening).stop
                elif before not in _MEMBER and self._definitions.get(word):
                    yield (word, str(index))  # what one of the user's functions returns
            elif outline.tokens[index].is_name and before not in (*_MEMBER, "::") and after != "::":
                path, end = [word], index + 1
                while outline.at(end) in _MEMBER:
                    path, end = [*path, outline.at(end + 1)], end + 2
                is_method = path[1:] and outline.at(end) in ("(", "<")
                is_type = after == "*" and outline.at(index + 2) in (")", "*", "const")
                is_other = is_method and (_MEASURES.fullmatch(path[-1]) or _ALLOCATES.fullmatch(path[-1]))
                if not (is_type or is_other or self._holds_number(word)):
                    yield tuple(path[:-1] if is_method else path)

    def _declarations(self, name: str) -> Iterator[tuple[int, int]]:
        """Where the function declares a name, each with the first name of that declaration."""
        outline = self._outline
        for index in self._places[name]:
            start = next(at for at in range(index, -2, -1) if outline.at(at) in (";", "{", "}", "")) + 1
            names = outline.declared_names(range(start, index + 2))
            if index in names:
                yield index, names[0]
            elif _NUMBER_TYPE.fullmatch(outline.at(index - 1)):  # a parameter, or a loop's counter
                yield index, index

    def _is_inner_parameter(self, index: int) -> bool:
        """Of a lambda, or of a loop over a range."""
        at = self._outline.at
        is_typed = at(index - 1).isidentifier() or (at(index - 1) in ("*", "&", "&&") and at(index - 2).isidentifier())
        return is_typed and at(index + 1) in (",", ")", ":")

    def _holds_number(self, name: str) -> bool:
        kinds = [_is_number(self._outline, *each) for each in self._declarations(name)]
        is_outer = not kinds and name not in self._parameters
        return not self._definitions.get(name, not name.isupper()) if is_outer else bool(kinds) and all(kinds)

    def _sources(self, name: str) -> list[AccessPath] | None:
        """What is assigned to a variable or a part of it. None if it may also get a pointer in another way."""
        outline, sources = self._outline, list[AccessPath]()
        is_local = name not in self._parameters and any(True for _ in self._declarations(name))
        is_declared = name in self._definitions or any(map(self._is_inner_parameter, self._places[name]))
        if not is_local and name not in self._parameters and is_declared:
            return None
        is_set = not is_local
        for index in self._places[name]:
            end = index + 1
            while outline.at(end) in (*_MEMBER, "["):
                end = outline.inside(end).stop + 1 if outline.at(end) == "[" else end + 2
            callee = next(self._callees(index), "")
            if _CHANGES.fullmatch(callee) or (callee in self._rebinding and outline.at(index - 1) in ("(", ",")):
                return None
            if outline.at(end) == "=":
                later = outline.outer_skipping_angles(range(end, self._span.stop))
                stop = next((at for at in later if outline.at(at) in (";", ",", ")")), self._span.stop)
                sources += self._paths(range(end + 1, stop))
                is_set = True
            elif (
                outline.at(index - 1) == "&"
                and outline.at(index - 2) in ("(", ",", ")", "=")
                and outline.at(end - 1) != "]"
            ):
                if not _ALLOCATES.fullmatch(callee):
                    return None
                is_set = True
        return sources if is_set else None
