"""Traces an argument back through the text of the function that passes it.

    float *b = a + 1;  run(b);      // `b` leads to `a`

Assignments count in any order. A trace is *unclear* if it ends elsewhere than at a parameter, an allocation or a name
from out of sight.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from raceproof.frontend.cuda.tokens import KEYWORDS, words
from raceproof.host.externals import Promise, promise_of
from raceproof.project.text.outline import Declaration, Outline

MAX_TRACE = 200
TENSOR_FACTORIES = r"(new_)?(empty|zeros|ones|full|randn?)(_like)?|clone"

_NUMBER_TYPE = re.compile(r"bool|short|int|long|unsigned|float|double|dim3|s?size_t|u?int\d+_t|cudaStream_t")
_ALLOCATES = re.compile(rf"(?i:\w*alloc\w*)|{TENSOR_FACTORIES}")
_MEASURES = re.compile(r"sizes?|sizeof|strides?|n?dim|numel|element_size|options|dtype|scalar_type|device|stream")
_ONLY_NAMES_IT = re.compile(r"cu(da)?(Func|Occupancy)\w+|def|impl|TORCH_FN")
_CHANGES = re.compile(r"swap|exchange|tie|mem(cpy|move)")
_TAKES_IN = re.compile(r"(push|emplace)(_back|_front)?|insert|assign|reset|set_?\w*")
_MEMBER = (".", "->")

AccessPath = tuple[str, ...]  # a variable, and members of it


class ArgumentTrace(NamedTuple):
    paths: list[AccessPath]  # what an argument plainly comes from
    is_clear: bool  # nothing else can supply it
    variables: set[str] | None  # all that can; None if any may


def is_number(outline: Outline, name: int, first: int | None = None) -> bool:
    """Of a name that is declared there, after the first of its declaration."""
    is_address = outline.at(name - 1) == "*" or outline.at(name + 1) == "["
    return not is_address and bool(_NUMBER_TYPE.fullmatch(outline.at((first or name) - 1)))


def may_rebind(outline: Outline, parameter: range) -> bool:
    spelled = [outline.at(at) for at in parameter]
    referred = (outline.at(at - 1) for at in parameter if outline.at(at) in ("&", "&&"))
    is_constant = spelled[0] == "const" and "*" not in spelled
    return not is_constant and any(each != "Tensor" and not _NUMBER_TYPE.fullmatch(each) for each in referred)


class FunctionText:
    def __init__(
        self, outline: Outline, function: Declaration, definitions: dict[str, bool], rebinding: dict[str, set[int]]
    ) -> None:
        self._outline, self._span, self._definitions, self._rebinding = outline, function.span, definitions, rebinding
        parts = outline.split(function.parameters or range(0))
        self.parameters = [{outline.at(at) for at in outline.declared_names(part)} for part in parts]
        self._parameters = set().union(*self.parameters)
        self._initialisers = range(function.name_at or 0, 0 if function.body is None else function.body.start)
        self._sources = cache(self._assigned_to)
        self._places: dict[str, list[int]] = defaultdict(list)
        for index in self._span:
            if outline.tokens[index].is_name and outline.at(index - 1) not in (*_MEMBER, "::"):
                self._places[outline.at(index)].append(index)

    def traces(self, index: int, kept_in: Callable[[str], list[AccessPath]]) -> list[ArgumentTrace] | None:
        """Of the arguments of the call whose function is named there. `kept_in` gives what a member may hold."""
        outline, opening = self._outline, index + 1
        if outline.at(opening) == "<":
            opening = outline.after_angles(opening, self._span.stop) or opening
        if outline.at(opening) == "<<<":
            later = outline.outer(range(opening, self._span.stop))
            opening = next((at for at in later if outline.spell(range(at - 3, at + 1)).replace(" ", "") == ">>>("), 0)
        if outline.at(opening) != "(":
            return [] if any(map(_ONLY_NAMES_IT.fullmatch, self._callees(index))) else None
        met = set[str]()
        traces = [self._trace(argument, met) for argument in outline.split(outline.inside(opening))]
        for position, own in enumerate(traces):
            outer = (path[0] for path in own.paths if not path[1:] and not self._is_own(path[0]))
            kept = [each for name in outer for each in kept_in(name) if each not in own.paths]
            is_clear = own.is_clear and not any(self._may_be_rebound(path, outline.at(index)) for path in own.paths)
            traces[position] = ArgumentTrace([*own.paths, *dict.fromkeys(kept)], is_clear, own.variables)
        start = index
        while outline.at(start - 1) in _MEMBER and outline.tokens[start - 2].is_name:
            start -= 2
        # An argument that also leads to the object of a method holds its buffer twice, as far as pairs tell.
        in_object = {path[0] for path in self._trace(range(start, index - 1), set()).paths}
        return [own._replace(paths=own.paths + [each for each in own.paths if each[0] in in_object]) for own in traces]

    def stored_in(self, name: str) -> Iterator[AccessPath]:
        """What this function puts into a member or a global."""
        outline = self._outline
        for index in (at for at in self._span if outline.at(at) == name):
            if index in self._initialisers and outline.at(index + 1) in ("(", "{"):
                value = outline.inside(index + 1)
            elif outline.at(index + 1) == "=" and (outline.at(index - 2) == "this" or not self._is_own(name)):
                later = outline.outer_skipping_angles(range(index, self._span.stop))
                value = range(index + 2, next((at for at in later if outline.at(at) in (";", ",", ")")), index))
            else:
                continue
            yield from self.paths_behind(value)

    def paths_behind(self, expression: range) -> list[AccessPath]:
        return self._trace(expression, set()).paths

    def qualified(self, path: AccessPath) -> AccessPath:
        """With this function's own variables told from others of their name."""
        return (f"{path[0]}@{self._span.start}", *path[1:]) if self._is_own(path[0]) else path

    def _is_own(self, name: str) -> bool:
        return name in self._parameters or any(True for _ in self._declarations(name))

    def _may_be_rebound(self, path: AccessPath, traced: str) -> bool:
        """By a call that is given its struct, or by one with no declaration, which may take a reference."""
        outline = self._outline
        for index in self._places[path[0]]:
            if outline.at(index - 1) not in ("(", ",") or outline.at(index + 1) not in (",", ")"):
                continue
            callee = next(self._callees(index), "")
            is_call = callee.isidentifier() and callee not in (traced, *KEYWORDS) and not callee.isupper()
            if is_call and promise_of(callee) is Promise.NONE and not _ALLOCATES.fullmatch(callee):
                others = (each for each in self._paths(outline.inside(next(self._openers(index)))) if each != path)
                if path[1:] or (callee not in self._declared and any(others)):
                    return True
        return False

    @cached_property
    def _declared(self) -> set[str]:
        return {*self._definitions, *map(self._outline.name, self._outline.declarations)}

    def _trace(self, argument: range, met: set[str]) -> ArgumentTrace:
        paths, is_clear = list(self._paths(argument)), True
        for variable, *_ in paths:
            sources = self._sources(variable)
            # One that is met again may be a struct that was put together here, whose members are not told apart.
            if sources is None or len(met) > MAX_TRACE or (sources and variable in met):
                is_clear = False
            else:
                paths += [each for each in sources if each[0] != variable]
                is_clear &= not any(each[0] == variable and each[1:] for each in sources)  # `s.out = s.in`
            met.add(variable)
        return ArgumentTrace(paths, is_clear, self._variables_behind(argument))

    def _variables_behind(self, argument: range) -> set[str] | None:
        found = [path[0] for path in self._paths(argument)]
        for variable in found:
            if (sources := self._sources(variable)) is None:
                return None
            found += {each[0] for each in sources}.difference(found)
        return set(found)

    def _callees(self, index: int) -> Iterator[str]:
        """The functions among whose arguments a token is, innermost first."""
        return map(self._called_at, self._openers(index))

    def _called_at(self, opener: int) -> str:
        outline = self._outline
        before = range(opener - 2, self._span.start, -1) if outline.at(opener - 1) == ">" else ()
        angles = (at for at in before if outline.at(at) == "<" and outline.after_angles(at, opener) == opener)
        return outline.at(next(angles, opener) - 1)

    def _openers(self, index: int) -> Iterator[int]:
        outline = self._outline
        return (
            at for at in range(index, self._span.start, -1) if outline.at(at) == "(" and index in outline.inside(at)
        )

    def _paths(self, span: range) -> Iterator[AccessPath]:
        """Those in an expression that may supply a pointer."""
        outline, resume = self._outline, span.start
        for index in span:
            word, before, after = (outline.at(index + step) for step in (0, -1, 1))
            if word == "[" and index >= resume and (before.isidentifier() or before in (")", "]")):
                resume = outline.inside(index).stop  # a subscript chooses a pointer, and supplies none
            if index < resume or not outline.tokens[index].is_word:
                continue
            if word == "new":
                resume = index + 2
                continue
            if after == "<" and (end := outline.after_angles(index + 1, span.stop)) and outline.at(end) == "(":
                resume = end
            opening = max(resume, index + 1)
            if outline.at(opening) == "(":
                if self._gives_new_buffer(word) or _MEASURES.fullmatch(word):
                    resume = outline.inside(opening).stop
                elif before not in _MEMBER and self._definitions.get(word) and not _ALLOCATES.fullmatch(word):
                    yield (word, str(index))  # what one of the user's functions returns
            elif word.isupper() and (hidden := self._pointers_in_macro(word)):
                yield from hidden
            elif self._is_variable(index):
                path, end = [word], index + 1
                while outline.at(end) in _MEMBER:
                    path, end = [*path, outline.at(end + 1)], end + 2
                is_method = path[1:] and outline.at(end) in ("(", "<")
                is_type = after == "*" and outline.at(index + 2) in (")", "*", "const")
                is_other = is_method and (_MEASURES.fullmatch(path[-1]) or _ALLOCATES.fullmatch(path[-1]))
                is_cast = outline.at(index - 2) + before == "*)" or outline.at(index - 3) + before == "*("
                if not (is_type or is_other) and (is_cast or not self._holds_number(word)):
                    yield tuple(path[:-1] if is_method else path)

    def _pointers_in_macro(self, macro: str) -> list[AccessPath]:
        bodies = (
            each.rest for each in self._outline.directives.all if each.keyword == "define" and each.macro == macro
        )
        known = (word for body in bodies for word in words(body) if word in self._places or word in self._definitions)
        return [(word,) for word in known if word != macro and not self._holds_number(word)]

    def _is_variable(self, index: int) -> bool:
        """A name that is no member of another variable. `this->in` is `in`, and `state::in` may be a global."""
        outline, before = self._outline, self._outline.at(index - 1)
        if not outline.tokens[index].is_name or outline.at(index + 1) == "::":
            return False
        if before == "::":
            return self._definitions.get(outline.at(index), False)
        return before not in _MEMBER or outline.at(index - 2) == "this"

    def _gives_new_buffer(self, function: str) -> bool:
        """One of the user's allocators may hand out a part of what it is given."""
        return bool(_ALLOCATES.fullmatch(function)) and function not in self._definitions and "realloc" not in function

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
        kinds = [is_number(self._outline, *each) for each in self._declarations(name)]
        is_outer = not kinds and name not in self._parameters
        return not self._definitions.get(name, not name.isupper()) if is_outer else bool(kinds) and all(kinds)

    def _is_rebound(self, index: int) -> bool:
        outline, opening = self._outline, next(self._openers(index))
        starts = [each.start for each in outline.split(outline.inside(opening))]
        return index in starts and starts.index(index) in self._rebinding[self._called_at(opening)]

    def _may_outlive(self, target: int) -> bool:
        """Whether what is assigned to there is a reference, or a global that the function which is called can read."""
        outline = self._outline
        is_global = self._definitions.get(outline.at(target), False) and outline.at(target - 1) in (";", "{", "}", ")")
        is_reference = outline.at(target - 1) == "&" and "const" not in map(outline.at, range(target - 3, target))
        return is_global or is_reference

    def _assigned_to(self, name: str) -> list[AccessPath] | None:
        """What is assigned to a variable or a part of it. None if it may also get a pointer in another way."""
        outline, sources = self._outline, list[AccessPath]()
        is_local = name not in self._parameters and any(True for _ in self._declarations(name))
        is_declared = name in self._definitions or any(map(self._is_inner_parameter, self._places[name]))
        if not is_local and name not in self._parameters and is_declared:
            return None
        is_set = not is_local
        for index in self._places[name]:
            end = index + 1 + (outline.at(index - 1) + outline.at(index + 1) + outline.at(index + 2) == "()=")
            while outline.at(end) in (*_MEMBER, "["):
                end = outline.inside(end).stop + 1 if outline.at(end) == "[" else end + 2
            callee = next(self._callees(index), "")
            if _CHANGES.fullmatch(callee) or (callee in self._rebinding and self._is_rebound(index)):
                return None
            if outline.at(index - 1) == "=" and outline.at(end) == ";" and self._may_outlive(index - 2):
                return None
            is_constructed = end == index + 1 and any(at == index for at, _ in self._declarations(name))
            if outline.at(end) in ("(", "{") and (is_constructed or _TAKES_IN.fullmatch(outline.at(end - 1))):
                sources += self._paths(outline.inside(end))
            elif outline.at(end) in ("=", "+=", "-="):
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
                if not self._gives_new_buffer(callee):
                    sources += self._paths(outline.inside(next(self._openers(index))))
                is_set = True
        return sources if is_set else None
