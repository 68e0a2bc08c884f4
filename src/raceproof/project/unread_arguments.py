"""Whether a call that was not compiled may pass one buffer twice, as far as its text tells.

    float *b = a + 1;  LOGGED(k<<<1, 32>>>(a, b));      // `LOGGED` is from a missing header; both arguments lead to `a`

Two arguments repeat a buffer if their `argument_traces` meet, or end at parameters for which a caller repeats one.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property
from itertools import combinations, combinations_with_replacement, product
from typing import NamedTuple

from raceproof.host.arguments import ANY_ARGUMENTS, ArgumentPair
from raceproof.project.argument_traces import MAX_TRACE, AccessPath, ArgumentTrace, FunctionText, is_number, may_rebind
from raceproof.project.text.outline import Declaration, Outline

_LIBRARY_NAMESPACES = ("std", "thrust", "cub", "cooperative_groups")


def is_from_library(outline: Outline, index: int) -> bool:
    """`cg::reduce` is no use of the user's `reduce`."""
    scope = outline.at(index - 2) if outline.at(index - 1) == "::" else None
    return scope in _LIBRARY_NAMESPACES or (scope == "cg" and "cooperative_groups" in outline.text)


class _Call(NamedTuple):
    caller: str
    parameters: list[set[str]]  # the names of each of the caller's
    traces: list[ArgumentTrace] | None  # None if the text hands the function on, to be called elsewhere
    is_direct: bool  # and not made by a macro, which may rearrange the arguments

    def pairs(self, given: Collection[ArgumentPair], counts_unclear: bool) -> Iterator[ArgumentPair]:
        """`given` are the pairs in which the caller may get one buffer."""
        traces = self.traces or []
        if (self.traces is None or not self.is_direct) and (given or counts_unclear):
            yield ANY_ARGUMENTS
        for (i, ours), (j, theirs) in combinations_with_replacement(enumerate(traces), 2):
            paths = combinations(ours.paths, 2) if i == j else product(ours.paths, theirs.paths)
            is_unclear = ours.paths and theirs.paths and not (ours.is_clear and theirs.is_clear)
            if (
                (counts_unclear and is_unclear)
                or any(one[: len(other)] == other[: len(one)] for one, other in paths)
                or any(self._passes_on(pair, ours, theirs) or self._passes_on(pair, theirs, ours) for pair in given)
            ):
                yield ArgumentPair(len(traces), i, j) if self.is_direct else ANY_ARGUMENTS

    def _passes_on(self, pair: ArgumentPair, *traces: ArgumentTrace) -> bool:
        is_placed = pair.out_of == len(self.parameters)
        for position, trace in zip((pair.first, pair.second), traces, strict=True):
            names = self.parameters[position] if is_placed else set().union(*self.parameters)
            if trace.variables is not None and trace.variables.isdisjoint(names):
                return False
        return True


class CallTexts:
    """The calls in some files. `expanded` gives all the words that macros may make of a word."""

    def __init__(self, outlines: Iterable[Outline], expanded: Callable[[list[str]], set[str]]) -> None:
        self._outlines = list(outlines)
        self._expanded = cache(lambda word: expanded([word]))
        self._kept_in = cache(self._stored_by_any_function)
        self._calls_of = cache(lambda name: list(self._calls(name)))

    def callers(self, name: str) -> list[str]:
        """A function, and all whose text leads to it."""
        found = [name]
        for each in found:
            found += {call.caller: None for call in self._calls_of(each) if call.caller not in found}
        return found

    def sharing(self, name: str, counts_unclear: bool = True, given_any: Collection[str] = ()) -> set[ArgumentPair]:
        """The arguments in which a function or kernel may get one buffer. Those in `given_any` may get it in any."""
        found = {each: {ANY_ARGUMENTS} if each in given_any else set() for each in self.callers(name)}
        has_grown = True
        while has_grown:
            has_grown = False
            for function, known in reversed(found.items()):
                calls = self._calls_of(function)
                pairs = {pair for call in calls for pair in call.pairs(found[call.caller], counts_unclear)}
                has_grown |= not pairs <= known
                known |= pairs
        # Where arguments are left to their defaults, a count that matches the compiled function's is chance.
        most = self._parameter_counts.get(name, 0)
        return {pair if pair.out_of >= most else ANY_ARGUMENTS for pair in found[name]}

    def _calls(self, name: str) -> Iterator[_Call]:
        for outline, function, index in self._mentions.get(name, ()):
            text = self._text(outline, function)
            is_direct = outline.at(index) == name and outline.name(function) != "operator"
            traces = text.traces(index, self._kept_in)
            traces = traces and list(map(self._with_kept_results, traces))
            yield _Call(outline.name(function) or name, text.parameters, traces, is_direct)

    def _with_kept_results(self, trace: ArgumentTrace) -> ArgumentTrace:
        """Two calls of `workspace()` may give one buffer, so the place of a call does not tell them apart."""
        return trace._replace(paths=[path[:1] if path[0] in self._keeping else path for path in trace.paths])

    @cached_property
    def _keeping(self) -> set[str]:
        """The functions that may give a pointer which they keep: they have a static variable, or return a global."""
        found = set()
        for outline in self._outlines:
            for function in outline.declarations:
                if function.kind == "function" and function.body and self._definitions.get(outline.name(function)):
                    returned = (at + 1 for at in function.body if outline.at(at) == "return")
                    variables = (outline.at(at) for at in returned if outline.at(at + 1) != "(")
                    if "static" in outline.words_in(function.body) or any(map(self._definitions.get, variables)):
                        found.add(outline.name(function))
        return found

    def _stored_by_any_function(self, name: str) -> list[AccessPath]:
        """What a member or a global is set to, as in `Filter(float *p) : in(p), out(p) {}`."""
        found: list[AccessPath] = []
        for outline in (each for each in self._outlines if name in each.text):
            for function in outline.declarations:
                if function.kind == "function" and name in outline.words_in(function.span):
                    text = self._text(outline, function)
                    stored = list(text.stored_in(name))
                    positions = [at for at, own in enumerate(text.parameters) if any(each[0] in own for each in stored)]
                    found += [*map(text.qualified, stored), *self._passed_to(outline.name(function), positions)]
        return list(dict.fromkeys(found))

    def _passed_to(self, name: str, positions: list[int]) -> Iterator[AccessPath]:
        """What the calls of a function give it in these positions. `Filter blur(x, x)` calls `Filter`."""
        for outline, function, index in self._mentions.get(name, ()) if positions else ():
            text = self._text(outline, function)
            opening = index + 1 + outline.tokens[index + 1].is_name
            arguments = outline.split(outline.inside(opening)) if outline.at(opening) in ("(", "{") else []
            for argument in (each for at, each in enumerate(arguments) if at in positions):
                yield from map(text.qualified, text.paths_behind(argument))

    def _text(self, outline: Outline, function: Declaration) -> FunctionText:
        return FunctionText(outline, function, self._definitions, self._rebinding)

    @cached_property
    def _mentions(self) -> dict[str, list[tuple[Outline, Declaration, int]]]:
        found = defaultdict(list)
        for outline in self._outlines:
            for function in (each for each in outline.declarations if each.kind != "class"):
                span = function.span if function.body is None else function.body
                for index in span if function.kind != "other" or function.parameters is None else ():
                    is_own = outline.tokens[index].is_name and not is_from_library(outline, index)
                    for name in self._expanded(outline.at(index)) if is_own else ():
                        found[name].append((outline, function, index))
        return found

    @cached_property
    def _parameter_counts(self) -> dict[str, int]:
        """Of the functions that have default arguments."""
        return {
            outline.name(each): len(outline.split(each.parameters))
            for outline in self._outlines
            for each in outline.declarations
            if each.parameters and any(outline.at(at) == "=" for at in each.parameters)
        }

    @cached_property
    def _rebinding(self) -> dict[str, set[int]]:
        """The positions in which each function takes a reference, through which it may replace a pointer."""
        found: dict[str, set[int]] = defaultdict(set)
        for outline in self._outlines:
            for each in outline.declarations:
                parts = outline.split(each.parameters or range(0))
                for position, part in enumerate(parts):
                    if may_rebind(outline, part):
                        is_pack = outline.spell(part).replace(" ", "").count("...")
                        found[outline.name(each)].update(range(position, MAX_TRACE if is_pack else position + 1))
        return dict(found)

    @cached_property
    def _definitions(self) -> dict[str, bool]:
        """The variables and functions outside any function, each with whether it may give a pointer."""
        found: dict[str, bool] = defaultdict(bool)
        for outline in self._outlines:
            for each in outline.declarations:
                if each.kind == "function" and each.name_at is not None:
                    gives_number = is_number(outline, each.name_at) or outline.at(each.name_at - 1) == "void"
                    found[outline.name(each)] |= not gives_number
                elif (
                    each.kind == "other"
                    and each.parameters is None
                    and outline.at(each.head) not in ("using", "typedef")
                ):
                    names = outline.declared_names(each.span)
                    for at in names:
                        found[outline.at(at)] |= not is_number(outline, at, names[0])
        return dict(found)
