"""Mends a host function that clang rejects, so that its launches and template instances survive.

The smallest part around an error gives way to a value of which nothing is known, and each variable that the part
mentions is marked as possibly changed. What is read from the function afterwards therefore holds of the original:

    int n = viewer::width(w);     becomes     int n = (__raceproof_touch(w), __raceproof_left_out(), __raceproof_any());
"""

import re
from typing import NamedTuple

from raceproof.project.text.files import Files
from raceproof.project.text.outline import Declaration, Outline
from raceproof.project.text.statements import SourceStatement, statement_at

ANY = "__raceproof_any"
TOUCH = "__raceproof_touch"
LEFT_OUT = "__raceproof_left_out"

_NOT_IN_A_VARIABLE = frozenset(("typedef", "using", "template", "texture", "surface"))
_JUMPS = frozenset(("return", "break", "continue", "goto", "case"))
# What a macro from a missing header does to the code around it, as far as its name tells.
_RETURNING_MACRO = re.compile(r"([A-Z\d]+_)*RETURN(_[A-Z\d]+)*")
_RESHAPING_MACRO = re.compile(r"([A-Z\d]+_)*(BREAK|CONTINUE|GOTO|SKIP|DECLARE)(_[A-Z\d]+)*")
_RUNS_AT_EXIT = re.compile(r"guard|scope|defer|finally|cleanup", re.IGNORECASE)
_KEPT_SPECIFIERS = ("static", "inline", "extern", "virtual", "friend", "template")
_NOT_BEFORE_A_VARIABLE = ("return", "else", "delete", "throw", "case", "new", "struct", "class", "typename", "const")


class Change(NamedTuple):
    span: range
    text: str
    dropped: range | None = None  # code that may have launched a kernel or called a function; None: the span


class HostFunction:
    def __init__(self, outline: Outline, declaration: Declaration, undeclared: set[str], files: Files) -> None:
        self.outline = outline
        self.declaration = declaration
        self.not_variables = undeclared | files.macros.keys()
        self._expanded = files.expanded

    def mend(self, index: int) -> list[Change]:
        """For an error at a token. No change means that the whole body or function has to go."""
        body = self.declaration.body
        if body is None or index < body.start - 1:
            return self._mend_signature(index)
        for touch in range(index - 2, index + 1):
            if self.outline.at(touch) == TOUCH:
                return [Change(range(touch, touch + 4), "(void)0", range(0))]
        statement = statement_at(self.outline, body, index)
        if statement is None or self._expands_pack(statement):
            return []  # a pack of parameters cannot be marked as changed
        if statement.keyword:
            return self._mend_header(statement)
        return self._mend_launch(statement.span, index) or self._mend_statement(statement.span, index)

    def _expands_pack(self, statement: SourceStatement) -> bool:
        at = self.outline.at
        return statement.keyword != "catch" and any(at(i) == "..." or at(i) + at(i + 1) == ".." for i in statement.span)

    def _is_mended(self, span: range) -> bool:
        return ANY in self.outline.words_in(span)

    def _mend_signature(self, index: int) -> list[Change]:
        outline, declaration = self.outline, self.declaration
        parameters, name_at = declaration.parameters, declaration.name_at
        if parameters is None or name_at is None or outline.at(name_at) == "operator":
            return []
        for part in outline.split(parameters):
            if part.start <= index <= part.stop and not self._is_mended(part):
                names = "".join(outline.at(at) for at in outline.declared_names(part))
                has_default = any(outline.at(at) == "=" for at in outline.outer(part))
                return [Change(part, f"{ANY} {names}{' = {}' * has_default}", range(0))]
        for opener in outline.outer(range(parameters.stop + 1, declaration.signature.stop)):
            # A member's initialiser. Without its constructor, a struct would start as zeros.
            if index in (value := outline.inside(opener)) and outline.at(opener - 2) in (":", ","):
                return [] if self._is_mended(value) else [Change(value, self._unknown(value))]
        start = name_at
        while outline.at(start - 1) == "::":
            start = next(
                (at for at in range(start - 2, declaration.head, -1) if self._names_scope(at, start)), start - 2
            )
        if start < name_at and start <= index <= name_at and declaration.body is not None:
            # A method of a class that is missing becomes a function of its own.
            fresh = f"{outline.at(name_at)}_{outline.line_of(name_at)}"
            qualifiers = range(parameters.stop + 1, declaration.body.start - 1)
            is_constructor = start <= declaration.head or outline.at(name_at - 1) == "~"
            return [
                Change(range(start, name_at + 1), "void " * is_constructor + fresh, range(0)),
                Change(qualifiers, ""),
            ]
        result = range(declaration.head, start)
        if index <= start and result and not self._is_mended(result):
            spelled = [outline.at(at) for at in result]
            kept = [word for word in spelled if word in _KEPT_SPECIFIERS or word.startswith('"')]
            kept.append("void" if spelled[-1] == "void" else ANY)
            return [Change(result, " ".join([*kept, ""]), range(0))] if kept != spelled else []
        return []

    def _names_scope(self, index: int, stop: int) -> bool:
        """Whether `Name::` or `Name<...>::` runs from the index to the stop."""
        after = self.outline.after_angles(index + 1, stop) if self.outline.at(index + 1) == "<" else index + 1
        return self.outline.tokens[index].is_name and after == stop - 1

    def _mend_header(self, header: SourceStatement) -> list[Change]:
        outline, span = self.outline, header.span
        if header.keyword == "constexpr" or not span or outline.at(span.stop - 3) == ANY:
            return []
        if header.keyword == "catch":
            names = "".join(outline.at(at) for at in outline.declared_names(span))
            return [] if self._is_mended(span) else [Change(span, f"{ANY} {names}")]
        declared = self._declare(span)
        if header.keyword == "for":
            return (
                [Change(span, f"{declared or ';'} (bool){self._unknown(span)};")] if not self._is_looped(span) else []
            )
        if header.keyword == "while" and declared:
            return []
        return [Change(span, f"{declared} ({'int' if header.keyword == 'switch' else 'bool'}){self._unknown(span)}")]

    def _is_looped(self, span: range) -> bool:
        return self.outline.at(span.stop - 5) == ANY

    def _mend_launch(self, span: range, index: int) -> list[Change]:
        """An argument or size that does not compile becomes unknown, and the rest of the launch stays."""
        outline = self.outline
        opening = next((at for at in outline.outer(span) if outline.at(at) == "<<<"), None)
        if opening is None:
            return []
        closings = (at for at in outline.outer(range(opening, span.stop)) if outline.spell(range(at, at + 1)) == ">")
        closing = next((at for at in closings if outline.spell(range(at, at + 4)).replace(" ", "") == ">>>("), None)
        if closing is None:
            return []
        parts = outline.split(range(opening + 1, closing)) + outline.split(outline.inside(closing + 3))
        return [
            Change(part, self._unknown(part))
            for part in parts
            if part.start <= index <= part.stop and outline.at(part.stop - 4) != ANY
        ]

    def _mend_statement(self, span: range, index: int) -> list[Change]:
        outline = self.outline
        first = outline.at(span.start)
        value = range(span.start + 1, span.stop - 1)
        if first == "return":
            if not value:
                return [Change(span, f"return ({ANY}());")]
            if outline.at(span.stop - 5) != ANY:
                return [Change(value, f" {self._unknown(value)}")]
            return [Change(span, f"return {self._touches(span)}(void)0;")]
        if first == "throw":
            return [Change(span, f"throw ({self._touches(span)}0);")]
        if first in _JUMPS or self._jumps(span) or _RESHAPING_MACRO.fullmatch(first) or self._runs_at_exit(span):
            return []
        if _RETURNING_MACRO.fullmatch(first):
            is_void = "void" in map(outline.at, outline.outer(self.declaration.signature))
            return [Change(span, f"{{ if ((bool){self._unknown(span)}) return {f'{ANY}()' * (not is_void)}; }}")]
        if first in ("using", "typedef", "static_assert", "namespace", "struct", "class", "enum"):
            return [Change(span, ";")]
        names = outline.declared_names(span)
        for name, part in zip(names, outline.split(range(span.start, span.stop - 1)), strict=False):
            value = range(name + 2, part.stop)
            if outline.at(name + 1) == "=" and value and index in value and outline.at(value.stop - 4) != ANY:
                return [Change(value, self._unknown(value))]
        text = f"{self._declare(span, is_initialised=True)}" if names else f"{self._touches(span)}(void)0;"
        return [] if text.replace(" ", "") == outline.spell(span).replace(" ", "") else [Change(span, text)]

    def _runs_at_exit(self, span: range) -> bool:
        """`Guard undo([&] { ... });` runs its code when the scope ends, and not where it stands."""
        outline = self.outline
        brace = next((at for at in span if outline.at(at) == "{" and outline.at(at - 1) != "="), span.start)
        has_code = any(outline.at(at) == ";" for at in outline.inside(brace)) and brace > span.start
        return has_code and any(map(_RUNS_AT_EXIT.search, outline.words_in(range(span.start, brace))))

    def _jumps(self, span: range) -> bool:
        """Whether control may leave the statement sideways. A `return` in a lambda does not."""
        spelled = self.outline.spell(span)
        return (
            bool(self.outline.words_in(span) & _JUMPS)
            and "[&" not in spelled
            and "[=" not in spelled
            and "[]" not in spelled
        )

    def _declare(self, span: range, is_initialised: bool = False) -> str:
        """A variable that is dropped would uncover an outer one of its name."""
        names = [self.outline.at(at) for at in self.outline.declared_names(span)]
        if not names:
            return ""
        initialiser = f" = {self._unknown(span)}" if is_initialised else ""
        return f"{ANY} {names[0]}{initialiser}{''.join(f', {name}' for name in names[1:])};"

    def _unknown(self, span: range) -> str:
        return f"({self._touches(span)}{ANY}())"

    def _touches(self, span: range) -> str:
        outline = self.outline
        mentioned = {
            outline.at(index)
            for index in span
            if outline.tokens[index].is_name and outline.at(index - 1) not in (".", "->", "::")
        }
        mentioned = self._expanded(mentioned)
        variables = {
            outline.at(index)
            for index in range(self.declaration.head, span.start)
            if outline.at(index) in mentioned and self._may_declare(index)
        }
        # A declaration may have any form, or be made by a macro, so what the code uses as a plain value counts too.
        earlier = self._expanded(outline.words_in(range(self.declaration.head, span.start)))
        variables |= {outline.at(index) for index in span if self._is_plain_value(index)} & earlier
        variables |= (mentioned | self._used_by_callees(span)) & {
            outline.at(index)
            for each in outline.declarations
            if each.kind == "other" and each.parameters is None and not each.owner and each.head < span.start
            if not outline.words_in(each.span) & _NOT_IN_A_VARIABLE
            for index in outline.declared_names(each.span)
        }
        is_method = self.declaration.owner or outline.at((self.declaration.name_at or 0) - 1) == "::"
        is_static = "static" in outline.words_in(self.declaration.signature)
        members = [f"{TOUCH}(this), "] if is_method and not is_static and "(void)0" not in outline.spell(span) else []
        # After `absent::Buffer x(64);`, clang calls `x` undeclared too. It is a variable once that line is mended.
        constructed = {outline.at(at) for at in range(self.declaration.head, span.start) if self._is_constructed(at)}
        touches = (f"{TOUCH}({name}), " for name in sorted(variables - (self.not_variables - constructed)))
        return "".join([*members, *touches, f"{LEFT_OUT}(), "])

    def _is_constructed(self, index: int) -> bool:
        before = self.outline.at(index - 1)
        follows_type = before == ">" or (before.isidentifier() and self.outline.at(index - 2) == "::")
        return (follows_type and self.outline.at(index + 1) in ("(", "{", "=", ";")) or before == ANY

    def _is_plain_value(self, index: int) -> bool:
        """As an argument is in `f(x, &y, z.field)`. A type is not, in a cast or in `sizeof`."""
        at = self.outline.at
        is_argument = at(index - 1) in (",", "&") or (at(index - 1) == "(" and self.outline.tokens[index - 2].is_name)
        is_whole = at(index + 1) in (",", ")", ".", "->", "[")
        return self.outline.tokens[index].is_name and is_argument and is_whole and at(index - 2) != "sizeof"

    def _used_by_callees(self, span: range) -> set[str]:
        """The words in the functions of this file that some code calls, however indirectly."""
        outline, spans = self.outline, [span]
        for each in spans:
            called = {outline.at(index) for index in each if outline.at(index + 1) == "("}
            functions = (own for own in outline.declarations if own.kind == "function" and outline.name(own) in called)
            spans += [own.body for own in functions if own.body and own.body not in spans]
        return self._expanded(word for each in spans[1:] for word in outline.words_in(each))

    def _may_declare(self, index: int) -> bool:
        before, after = self.outline.at(index - 1), self.outline.at(index + 1)
        follows_type = before.isidentifier() and (before not in _NOT_BEFORE_A_VARIABLE or before == "const")
        is_followed_well = after in ("=", ";", ",", ")", "[", "]", "{", ":") or (after == "(" and follows_type)
        is_function = index == self.declaration.name_at
        return not is_function and (
            (is_followed_well and (follows_type or before in ("*", "&", "&&", ",", "[", ">")))
            or (after == "(" and before == ">")
        )
