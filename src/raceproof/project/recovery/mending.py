"""Answers clang's errors by taking out the code that has them, and records what each edit loses.

Host code is replaced by unknown values (`host_code`). The body of a device function is replaced by a marker, by which
each kernel that reaches it is found. Any other declaration is removed, and its names go to `dependence`.
"""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from raceproof.frontend.cuda.diagnostics import Diagnostic, TextPosition
from raceproof.frontend.cuda.tokens import KEYWORDS, Directive, index_at
from raceproof.project.recovery.host_code import ANY, Change, HostFunction
from raceproof.project.text.files import Edit, Files, replacing
from raceproof.project.text.outline import Declaration, Outline

LOST = "__raceproof_lost"

_DECLARED = re.compile(r"\b(?!else\b|do\b|return\b)\w+[\s*&]+\w+\s*=(?!=)")
_ASSIGNED = re.compile(
    r"\w+(?=(?:\s*(?:\.|->)\s*\w+|\s*\[[^;]*?\])*\s*=(?!=|\s*(?:0|NULL|nullptr)\s*;))|(?<=swap)\s*\([^;]*"
)


class Cause(NamedTuple):
    """Why a piece of code was left out."""

    place: TextPosition
    message: str  # clang's, in one line
    text: str  # clang's, in full
    name: str | None = None  # what has no declaration
    is_missing: bool = False  # a header that is missing may account for it

    @property
    def is_host_call(self) -> bool:
        """A `__host__ __device__` function that calls host code is no error to nvcc, unless a kernel calls it."""
        return bool(re.fullmatch(r"reference to __host__ \w+ .* in __host__ __device__ function", self.message))


@dataclass
class Losses:
    """All that edits have taken from a file."""

    bodies: list[Cause] = field(default_factory=list)  # by the number in the marker that stands for each
    changed: dict[str, Cause] = field(default_factory=dict)  # names that device code can no longer rely on
    removed: dict[str, Cause] = field(default_factory=dict)  # names that are gone, and fail to compile if used
    device_code: dict[tuple[str, int], Cause] = field(default_factory=dict)  # by the file and line of its name
    tested: dict[str, Cause] = field(default_factory=dict)  # macros without which an `#if` was taken to be false
    overloaded: dict[str, Cause] = field(default_factory=dict)  # host functions whose calls may now find another
    host_code: list[Cause] = field(default_factory=list)
    mentioned: dict[str, Cause] = field(default_factory=dict)  # the words in the code that was left out
    assigned: set[str] = field(default_factory=set)  # by the host functions and macro calls that were left out whole


def assigned_in(code: str) -> set[str]:
    """The variables and members that some code assigns to or swaps, other than to clear them."""
    code = _DECLARED.sub(";", code)
    return {name for found in _ASSIGNED.findall(code) for name in re.findall(r"\w+", found)}


class Mender:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.losses = Losses()
        self._undeclared: set[str] = set()

    def mend(self, errors: list[tuple[TextPosition, Diagnostic]], lacks_headers: bool, is_coarse: bool) -> bool:
        """Says whether any edit was made. Coarse edits take a host function's whole body."""
        grouped: dict[tuple[str, Declaration], list[tuple[int, TextPosition, Diagnostic]]] = defaultdict(list)
        edits: dict[str, list[Edit]] = defaultdict(list)
        for place, error in errors:
            outline = self.files.current(place.file)
            offset = outline.offset(place.line, place.column)
            index = min(index_at(outline.tokens, offset), len(outline.tokens) - 1)
            if "expected ';'" in error.message and index and outline.tokens[index].start >= offset:
                index -= outline.tokens[index - 1].end == offset
            if directive := next((each for each in outline.directives.all if each.start <= offset <= each.end), None):
                if lacks_headers and (edit := self._mend_directive(directive, place, error)):
                    edits[os.path.abspath(place.file)].append(edit)
            elif declaration := outline.enclosing(index):
                grouped[os.path.abspath(place.file), declaration].append((index, place, error))
        for (file, declaration), found in grouped.items():
            outline = self.files.current(file)
            cause = self._cause(outline, found, lacks_headers)
            indices = [index for index, _, _ in found]
            # A name that one function lacks may well be a variable of another.
            self._undeclared = {name for _, _, error in found if (name := error.missing_name)}
            for change in self._changes(file, outline, declaration, indices, cause, is_coarse):
                edits[file].append(replacing(outline, change.span, change.text))
                dropped = change.span if change.dropped is None else change.dropped
                for word in self.files.expanded(outline.words_in(dropped)):
                    self.losses.mentioned.setdefault(word, cause)
        for file, made in edits.items():
            self.files.edit(file, made)
        return bool(edits)

    def _mend_directive(self, directive: Directive, place: TextPosition, error: Diagnostic) -> Edit | None:
        if directive.keyword == "pragma" and directive.macro == "unroll":
            return Edit(directive.start, directive.end, keeps_directives=False)
        found = re.fullmatch(r"function-like macro '(\w+)' is not defined", error.message)
        if not found:
            return None
        self.losses.tested[found[1]] = Cause(place, error.message, error.text, found[1], is_missing=True)
        return Edit(directive.start, directive.end, f"#{directive.keyword} 0", keeps_directives=False)

    def _cause(self, outline: Outline, found: list[tuple[int, TextPosition, Diagnostic]], lacks_headers: bool) -> Cause:
        """Why these errors arose. If an earlier edit took away a name that they quote, it is that edit's cause."""
        known = self.losses.removed | self.losses.changed
        for index, _, error in found:
            quoted = re.findall(r"\w+", " ".join(re.findall(r"'([^']+)'", error.text)))
            for word in (*quoted, *sorted(self.files.expanded([outline.at(index)]))):
                if word in known:
                    return known[word]
        index, place, error = next((each for each in found if each[2].missing_name), found[0])
        name = error.missing_name
        # `FOR_EACH(i, n) {` is reported as a use of `i`.
        for before in range(max(index - 2, 0), index):
            word = outline.at(before)
            if word.isupper() and outline.at(before + 1) == "(" and word not in self.files.macros and name:
                name = word if "expected ';'" in "".join(each[2].message for each in found) else name
        is_missing = lacks_headers and any(each[2].may_lack_a_declaration for each in found)
        return Cause(place, error.message, "\n".join(each[2].text for each in found[:5]), name, is_missing)

    def _changes(
        self, file: str, outline: Outline, declaration: Declaration, indices: list[int], cause: Cause, is_coarse: bool
    ) -> list[Change]:
        is_host = self.files.is_host_function(outline, declaration)
        is_prototype = declaration.kind == "other" and declaration.parameters is not None
        is_device = self.files.is_device_code(outline, declaration)
        if is_device:
            line = outline.line_of(declaration.head if declaration.name_at is None else declaration.name_at)
            self.losses.device_code.setdefault((file, line), cause)
        else:
            self.losses.host_code.append(cause)
        if is_host or (is_prototype and not is_device):
            # An unknown macro before it may have made it device code; a kernel that calls it then fails.
            if min(indices) in declaration.signature:
                name = outline.name(declaration)
                # If it was, and has overloads, one of those would quietly take its calls.
                (self.losses.changed if self._names_device_code(name) else self.losses.removed).setdefault(name, cause)
            if min(indices) in (declaration.parameters or ()) and _has_overload(outline, declaration):
                self.losses.overloaded.setdefault(outline.name(declaration), cause)
            function = HostFunction(outline, declaration, self._undeclared, self.files)
            mended = [] if is_coarse else [function.mend(index) for index in indices]
            if mended and all(mended):
                return [change for changes in mended for change in changes]
        body = declaration.body
        if declaration.kind == "function" and body and min(indices) >= body.start and outline.at(body.start) != LOST:
            if not is_host and self.files.specifiers(outline, declaration) & {"constexpr", "auto"}:
                self.losses.changed.setdefault(outline.name(declaration), cause)
            self.losses.bodies.append(cause)
            self.losses.assigned |= assigned_in(outline.spell(body)) if is_host else set()
            return [Change(body, f"{LOST}<{len(self.losses.bodies) - 1}>();")]
        return [self._remove(outline, declaration, cause, is_host or (is_prototype and not is_device))]

    def _names_device_code(self, name: str) -> bool:
        outlines = (outline for _, outline in self.files.originals() if name in outline.text)
        named = ((outline, each) for outline in outlines for each in outline.declarations if outline.name(each) == name)
        return any(not self.files.is_host_function(*pair) and pair[1].kind == "function" for pair in named)

    def _remove(self, outline: Outline, declaration: Declaration, cause: Cause, is_host: bool) -> Change:
        """Records its names, since a use of one may now find an overload or an outer declaration, with no error."""
        names = declared_by(outline, declaration)
        owner = declaration.owner
        while owner and not is_host and (declaration.kind != "function" or names <= {outline.name(owner), "operator"}):
            names |= declared_by(outline, owner)
            owner = owner.owner
        for name in names:
            (self.losses.removed if is_host else self.losses.changed).setdefault(name, cause)
        span = declaration.span
        self.losses.assigned |= assigned_in(outline.spell(span)) if is_host or declaration.kind == "macro" else set()
        variables = [outline.at(at) for at in outline.declared_names(span)]
        words = outline.words_in(span)
        is_variable = declaration.kind == "other" and declaration.parameters is None and not declaration.is_template
        if is_variable and variables and not words & {"typedef", "using", "struct", "class", ANY, "__device__"}:
            is_static = declaration.owner is None or "static" in words
            return Change(span, f"{'static ' * is_static}{ANY} {', '.join(variables)};")
        return Change(span, "")


def _has_overload(outline: Outline, function: Declaration) -> bool:
    """Whether the file defines another function of that name and scope, with as many parameters."""

    def key(each: Declaration) -> tuple[object, ...]:
        scope = outline.at(each.name_at - 2) if each.name_at and outline.at(each.name_at - 1) == "::" else each.owner
        return outline.name(each), scope, len(outline.split(each.parameters or range(0)))

    own = key(function)
    return sum(each.kind == "function" and key(each) == own for each in outline.declarations) > 1


def declared_by(outline: Outline, declaration: Declaration) -> set[str]:
    """The names that it may declare; too many do no harm."""
    span, body = range(declaration.head, declaration.span.stop), declaration.body
    name = outline.name(declaration)
    if declaration.kind == "macro":
        names = outline.words_in(declaration.parameters or range(0))
    elif name == "operator":
        # A use of an operator does not name it, but does involve the types of its parameters.
        parts = outline.split(declaration.parameters or range(0))
        names = {word for part in parts for word in outline.words_in(part[:-1])}
    elif declaration.kind == "class" and body is not None:
        names = {name} | outline.words_in(range(body.stop, span.stop))
        if "enum" in outline.words_in(declaration.signature):
            names |= {outline.at(part.start) for part in outline.split(body)}
    elif declaration.kind == "function":
        names = {name}
    elif outline.at(span.start) == "using":
        is_alias, is_directive = outline.at(span.start + 2) == "=", outline.at(span.start + 1) == "namespace"
        names = set() if is_directive else {outline.at(span.start + 1 if is_alias else span.stop - 2)}
    else:
        names = {outline.at(at) for at in outline.declared_names(span)} or {name}
        if declaration.parameters is not None and outline.at(declaration.parameters.start - 2) == ")":
            names |= outline.words_in(range(span.start, declaration.parameters.start))  # a pointer to a function
    return names - KEYWORDS - {"", "<<<"}
