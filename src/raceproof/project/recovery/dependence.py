"""Finds the kernels whose meaning may rest on something that is missing, so that they are not proved.

    #include <config.h>      // not found
    #ifdef USE_BARRIER       // which it might define
    __syncthreads();
    #endif

A kernel that uses a name which is gone fails to compile, and is noticed. These are the cases that do compile: an `#if`
that a missing header may decide, and an overload, member or specialisation that was left out. Each such name is marked,
then each declaration that mentions a marked name, and so on. Going by names alone marks too much, which is safe.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TypeVar

from raceproof.frontend.cuda.diagnostics import TextPosition
from raceproof.frontend.cuda.tokens import Conditional, Directive, index_at
from raceproof.project.recovery.includes import Includes, Missing
from raceproof.project.recovery.mending import LOST, Cause, Losses, assigned_in, declared_by
from raceproof.project.text.files import Files
from raceproof.project.text.outline import Declaration, Outline

# The compiler, the platform and CUDA's own headers settle these.
_SETTLED_MACRO = re.compile(
    r"__\w+|_[A-Z]\w*|CUDART_VERSION|(CUB|THRUST|CCCL)_\w*VERSION|WIN(32|64)|NOMINMAX|linux|unix|NULL|M_[A-Z_0-9]+"
    r"|CUBLAS_VER(SION|_MAJOR|_MINOR)"
    r"|U?(INT|LONG|CHAR|SHRT|FLT|DBL|SIZE)\w*_(MAX|MIN|BIT)|EXIT_(SUCCESS|FAILURE)|and|or|not"
)
_LAMBDA = re.compile(r"\(lambda at (.+?):(\d+):\d+\)")
_SYMBOL = re.compile(r'@("[^"]+"|[\w.$]+)')
_DEFINITION = re.compile(r'^define [^@\n]*@("[^"]+"|[\w.$]+)(.*?^\}$)|^@("[^"]+"|[\w.$]+)( = [^\n]*)', re.M | re.S)

T = TypeVar("T")


def _spread(seeds: Mapping[str, T], users: Mapping[str, Iterable[str]]) -> dict[str, T]:
    reached = dict(seeds)
    pending = list(seeds)
    for name in pending:
        for user in users.get(name, ()):
            if user not in reached:
                reached[user] = reached[name]
                pending.append(user)
    return reached


def reaching_lost_bodies(llvm_text: str, causes: list[Cause]) -> dict[str, Cause]:
    """The symbols from which a body that was left out can be reached."""
    users = defaultdict(list)
    for found in _DEFINITION.finditer(llvm_text) if causes and LOST in llvm_text else ():
        for used in set(_SYMBOL.findall(found[2] or found[4])):
            users[used].append(found[1] or found[3])
    markers = {symbol: marker for symbol in users if (marker := re.search(rf"{LOST}ILi(\d+)E", symbol))}
    return _spread({symbol: causes[int(found[1])] for symbol, found in sorted(markers.items())}, users)


def _can_be_pasted(name: str, pieces: set[str]) -> bool:
    ends = {0}
    for stop in range(1, len(name) + 1):
        if any(name[start:stop] in pieces for start in ends):
            ends.add(stop)
    return len(name) in ends


class DoubtedNames:
    """The marked names of one compilation, each with the cause of the doubt. Names that `##` can make count too."""

    def __init__(self, includes: Includes, losses: Losses) -> None:
        self._includes = includes
        self._files: Files = includes.files
        self._doubtful_spans: dict[str, list[tuple[int, int, Cause]]] = defaultdict(list)
        self._doubtful_names: dict[str, Cause] = dict(losses.tested)
        self._overloaded, self._assigned = losses.overloaded, losses.assigned
        if includes.missing or losses.tested:
            self._find_doubts()
        self._names = self._spread(self._doubtful_names | losses.changed)

    def of_kernel(self, file: str, line: int) -> Cause | None:
        if not self._names and not self._doubtful_spans:
            return None
        outline = self._files.original(file)
        for declaration in outline.declarations:
            span = declaration.span
            if declaration.kind != "class" and outline.line_of(span.start) <= line <= outline.line_of(span.stop - 1):
                # Another function of its name changes nothing, unless that could be a specialisation.
                own = set() if declaration.is_template else {outline.name(declaration)}
                words = sorted(self._words(outline, span) - own)
                cause = self._overlap(file, outline, span)
                if cause := cause or next((self._names[word] for word in words if word in self._names), None):
                    return cause
        return None

    def of_template_arguments(self, instance: str) -> Cause | None:
        """A functor or lambda that a kernel is instantiated with is a part of it that its own text does not name."""
        arguments = instance.partition("<")[2]
        lambdas = (
            self.of_kernel(file, int(line)) for file, line in _LAMBDA.findall(arguments) if self._files.exists(file)
        )
        types = (self._names.get(word) for word in re.findall(r"\w+", _LAMBDA.sub("", arguments)))
        return next(filter(None, (*types, *lambdas)), None)

    def doubtful_host_words(self) -> dict[str, Cause]:
        """The words of the host functions that may be different with the missing headers."""
        words: dict[str, Cause] = {}
        for _, used, cause in self._doubtful_functions:
            # Their arguments may pick other instances of the templates that they call.
            instances = (outline.words_in(span) for outline, span in self._called(used, only_templates=True))
            words = dict.fromkeys(self._files.expanded(used.union(*instances)), cause) | words
        return words

    def doubtful_host_functions(self) -> set[str]:
        return {name for name, _, _ in self._doubtful_functions}

    def words_under_doubtful_tests(self) -> set[str]:
        return self._files.expanded(word for outline, span in self._doubtful_code for word in outline.words_in(span))

    def assigned_unseen(self) -> set[str]:
        """The names that code under such a test may assign to, or a host function whose body is gone."""
        return self._assigned.union(*(assigned_in(outline.spell(span)) for outline, span in self._doubtful_code))

    @cached_property
    def _doubtful_code(self) -> list[tuple[Outline, range]]:
        """The branches of each `#if` that a missing header may decide, and the host functions that they call."""
        code = [
            (outline, range(index_at(outline.tokens, start), index_at(outline.tokens, end)))
            for file, outline in self._files.originals()
            for start, end, _ in self._doubtful_spans.get(os.path.abspath(file), ())
        ]
        return [*code, *self._called({word for outline, span in code for word in outline.words_in(span)})]

    def _called(self, words: set[str], only_templates: bool = False) -> Iterator[tuple[Outline, range]]:
        """The bodies of the host functions that some words lead to."""
        found = sorted(self._files.expanded(words))
        for name in found:
            for outline, function in self._host_functions.get(name, ()):
                if function.body and (function.is_template or not only_templates):
                    found += sorted(self._files.expanded(outline.words_in(function.body)).difference(found))
                    yield outline, function.body

    @cached_property
    def _host_functions(self) -> dict[str, list[tuple[Outline, Declaration]]]:
        found = defaultdict(list)
        for _, outline, declaration in self._declarations():
            if self._files.is_host_function(outline, declaration):
                found[outline.name(declaration)].append((outline, declaration))
        return found

    @cached_property
    def _doubtful_functions(self) -> list[tuple[str, set[str], Cause]]:
        """Each with its name and its words."""
        if not self._doubtful_spans and not self._overloaded:
            return []
        names = self._spread(self._doubtful_names) if self._doubtful_spans else {}
        found = []
        for file, outline, declaration in self._declarations():
            if self._files.is_host_function(outline, declaration):
                used = self._words(outline, declaration.span)
                cause = self._overlap(file, outline, declaration.span)
                called = outline.words_in(declaration.body or range(0))
                cause = cause or next((own for name, own in self._overloaded.items() if name in called), None)
                if cause := cause or next((names[word] for word in sorted(used) if word in names), None):
                    found.append((outline.name(declaration), used, cause))
        return found

    def _words(self, outline: Outline, span: range) -> set[str]:
        return outline.words_in(span) | self._pasted(outline, span)

    def _pasted(self, outline: Outline, span: range) -> set[str]:
        """The names in the user's files that `##` may make of some code and the macros that it uses."""
        words = outline.words_in(span)
        if words.isdisjoint(self._pasting_macros):
            return set()
        pieces = self._files.expanded(words) | {outline.at(index) for index in span} | set("0123456789")
        starts = tuple(pieces)
        return {name for name in self._all_names - pieces if name.startswith(starts) and _can_be_pasted(name, pieces)}

    @cached_property
    def _pasting_macros(self) -> set[str]:
        return {macro for macro in self._files.macros if "##" in self._files.expanded([macro])}

    @cached_property
    def _all_names(self) -> set[str]:
        outlines = (outline for _, outline in self._files.originals())
        return set(self._files.macros).union(*(each.words_in(range(len(each.tokens))) for each in outlines))

    def _declarations(self) -> Iterator[tuple[str, Outline, Declaration]]:
        for file, outline in self._files.originals():
            yield from ((file, outline, declaration) for declaration in outline.declarations)

    def _overlap(self, file: str, outline: Outline, span: range) -> Cause | None:
        start, end = outline.tokens[span.start].start, outline.tokens[span.stop - 1].end
        spans = self._doubtful_spans.get(os.path.abspath(file), ())
        return next((cause for low, high, cause in spans if low < end and start < high), None)

    def _spread(self, seeds: dict[str, Cause]) -> dict[str, Cause]:
        if not seeds and not self._doubtful_spans:
            return {}
        seeds = dict(seeds)
        users: dict[str, list[str]] = defaultdict(list)
        for macro, words in self._files.macros.items():
            for word in words:
                users[word].append(macro)
        for file, outline, declaration in self._declarations():
            if self._files.is_host_function(outline, declaration) or _is_host_prototype(
                self._files, outline, declaration
            ):
                continue
            # A class takes on what its members depend on, as its constructors and operators are used without a name.
            has_members = declaration.kind == "class" and "enum" not in outline.words_in(declaration.signature)
            span = declaration.signature if has_members else declaration.span
            names = (
                declared_by(outline, declaration) if declaration.kind == "function" or not declaration.owner else set()
            )
            names |= declared_by(outline, declaration.owner) if declaration.owner else set()
            if declaration.owner and declaration.kind != "function":
                names |= declared_by(outline, declaration) if "static" in outline.words_in(span) else set()
            pasted = self._pasted(outline, span)
            # It may declare them, rather than use them.
            names |= pasted if declaration.kind == "macro" else self._pasted(outline, declaration.signature)
            if cause := self._overlap(file, outline, declaration.span):
                seeds = dict.fromkeys(sorted(names), cause) | seeds
            for word in outline.words_in(span) | pasted:
                users[word] += sorted(names)
        return _spread(seeds, users)

    def _find_doubts(self) -> None:
        options = self._includes.options
        settled = {define.partition("=")[0].partition("(")[0] for define in (*options.defines, *options.undefines)}
        settled |= {"CUDA_VERSION"} if self._includes.names_cuda_h else set()
        for missing in self._includes.missing:
            # An #include inside a declaration supplies a part of that declaration.
            outline = self._files.original(missing.file)
            start = outline.offset(missing.line, 1)
            following = index_at(outline.tokens, start)
            if any(following in each.span[1:] for each in outline.declarations):
                gap = Cause(
                    TextPosition(missing.file, missing.line), f"{missing.header} is missing", "", is_missing=True
                )
                self._doubtful_spans[os.path.abspath(missing.file)].append((start, start, gap))
        conditionals = []
        for file, outline in self._files.originals():
            conditionals += [(file, outline, each) for each in outline.directives.conditionals if not each.is_guard]
            settled |= {each.branches[0].macro for each in outline.directives.conditionals if each.is_guard}
        while True:
            doubted = [(*each, cause) for each in conditionals if (cause := self._doubt(*each, settled))]
            if not doubted:
                return
            for file, outline, conditional, cause in doubted:
                conditionals.remove((file, outline, conditional))
                self._mark(file, outline, conditional.start, conditional.end, cause)

    def _doubt(self, file: str, outline: Outline, conditional: Conditional, settled: set[str]) -> Cause | None:
        place = TextPosition(file, outline.line(conditional.start))
        for macro in sorted(self._files.expanded(conditional.tested()) - {"defined"}):
            if macro in self._doubtful_names:
                return self._doubtful_names[macro]
            if macro in settled or _SETTLED_MACRO.fullmatch(macro) or self._is_defined_before(macro, file, conditional):
                continue
            if any(_may_define(missing, macro, place) for missing in self._includes.missing):
                return Cause(place, f"#if tests {macro}", "", macro, is_missing=True)
        return None

    def _is_defined_before(self, macro: str, file: str, test: Conditional) -> bool:
        """Whether the user's own code defines it, other than as a default for when it is not defined."""
        return any(
            (other != file or directive.start < test.start)
            and all(
                each.branches[-1].keyword == "else" and macro not in each.tested()
                for each in outline.directives.around(directive.start)
            )
            for other, outline, directive in self._definitions.get(macro, ())
        )

    @cached_property
    def _definitions(self) -> dict[str, list[tuple[str, Outline, Directive]]]:
        found = defaultdict(list)
        for file, outline in self._files.originals():
            for directive in outline.directives.all:
                if directive.keyword == "define":
                    found[directive.macro].append((file, outline, directive))
        return found

    def _mark(self, file: str, outline: Outline, start: int, end: int, cause: Cause) -> None:
        spans = self._doubtful_spans[os.path.abspath(file)]
        if any(low <= start and end <= high for low, high, _ in spans):
            return
        spans.append((start, end, cause))
        for directive in outline.directives.all:
            if not start <= directive.start < end:
                continue
            if directive.keyword in ("define", "undef"):
                self._doubtful_names.setdefault(directive.macro, cause)
            elif header := self._includes.included.get((os.path.abspath(file), outline.line(directive.start))):
                included = self._files.original(header)
                self._mark(header, included, 0, len(included.text), cause)


def _is_host_prototype(files: Files, outline: Outline, declaration: Declaration) -> bool:
    is_prototype = declaration.kind == "other" and declaration.parameters is not None
    is_called_so = outline.words_in(declaration.span) & {"constexpr", "const", "typedef"}
    return is_prototype and not is_called_so and not files.is_device_code(outline, declaration)


def _may_define(missing: Missing, macro: str, test: TextPosition) -> bool:
    if os.path.abspath(missing.file) == os.path.abspath(test.file) and test.line < missing.line:
        return False
    return missing.library is None or bool(re.fullmatch(missing.library.macros, macro))
