"""Rewrites code that nvcc accepts and clang refuses into code of the same meaning that clang accepts.

Each rule answers one of clang's errors, so a file that compiles is never touched. Lines keep their numbers.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from raceproof.frontend.cuda.diagnostics import Diagnostic, Replacement, TextPosition
from raceproof.frontend.cuda.shared_objects import wrap_in_union

Read = Callable[[str], bytes]

_REST_OF_STRING = rb'(?:\\.|[^"\\\n])*"'
_BETWEEN_STRINGS = rb"(?://[^\n]*|/\*.*?\*/|\\\r?\n|[\s\w#])*+"
_REST_OF_TEMPLATE = re.compile(rb'%b(?:%b"%b)*' % (_REST_OF_STRING, _BETWEEN_STRINGS, _REST_OF_STRING), re.DOTALL)
_QUALIFIERS = re.compile(rb"(?:\w+\s*(?:<[^;{}()]*?>)?\s*::\s*)*~?\Z")
_SPACES = ("__host__", "__device__")
_LOOK_BEHIND = 400


def rewritten_files(errors: Iterable[Diagnostic], read: Read) -> dict[str, bytes]:
    """The new contents of each file in which a rule answers one of the errors."""
    read = cache(read)
    answered = ((rule, error) for error in errors for message, rule in _RULES if re.match(message, error.message))
    replacements = {each for rule, error in answered for each in rule(error, read)}
    texts: dict[str, bytes] = {}
    untouched: dict[str, int] = {}  # in each file, where the edits that were made begin
    for file, start, end, text in sorted(replacements, reverse=True):
        if end <= untouched.get(file, end):
            before = texts.get(file) or read(file)
            texts[file], untouched[file] = before[:start] + text + before[end:], start
    return texts


def _double_percent_signs(error: Diagnostic, read: Read) -> Iterator[Replacement]:
    """`asm("mov.u32 %0, %laneid;" : "=r"(x))`: nvcc keeps a `%` that names no operand, and clang wants `%%`."""
    for place in (error.place, *error.macros):
        text = read(place.file)
        offset = place.offset_in(text)
        # Clang points just after the sign, or at the `#name` that follows its string.
        sign = re.compile(rb'%(?:"\s*#|\w?.?)\Z').search(text, max(offset - _LOOK_BEHIND, 0), offset + 1)
        if sign and (rest := _REST_OF_TEMPLATE.match(text, sign.start())):
            for each in re.compile(rb'%%|%(?=[A-Za-z_"])').finditer(text, *rest.span()):
                yield Replacement(place.file, *each.span(), b"%%")


def _separate_operands(error: Diagnostic, read: Read) -> Iterator[Replacement]:
    """`asm("..." :: "r"(a)  "l"(b))`: nvcc needs no comma between operands, and CUTLASS leaves some out."""
    text = read(error.place.file)
    for gap in re.finditer(rb'"[=+]?[a-z]"\s*\([^()\n]*\)( )\s*(?="[=+]?[a-z]"\s*\()', text):
        yield Replacement(error.place.file, *gap.span(1), b",")


def _ignore_unrolling(error: Diagnostic, read: Read) -> Iterator[Replacement]:
    """nvcc ignores a `#pragma unroll` that has no loop or a bad count. Clang ignores a pragma that it does not know."""
    for place in (error.place, *error.macros):
        for pragma in re.finditer(rb'(?:#\s*pragma\s+|_Pragma\s*\(\s*")((?:no)?unroll)\b', read(place.file)):
            yield Replacement(place.file, *pragma.span(1), pragma[1].upper())


def _drop_device_before_shared(error: Diagnostic, read: Read) -> Iterator[Replacement]:
    """`__device__ __shared__ int x;` in a function means `__shared__ int x;`."""
    text = read(error.place.file)
    both = re.compile(rb"(__device__)\s+__shared__|__shared__\s+(__device__)")
    for found in both.finditer(text):
        start, end = found.span(found.lastindex or 0)
        yield Replacement(error.place.file, start, end, b" " * (end - start))


def _name_the_type_of_a_size(error: Diagnostic, read: Read) -> Iterator[Replacement]:
    """`k<<<blocks, {16, 16}>>>()`: clang takes no bare braces there."""
    text = read(error.place.file)
    offset = error.place.offset_in(text)
    _, opening, earlier_sizes = text[max(offset - _LOOK_BEHIND, 0) : offset].rpartition(b"<<<")
    if text.startswith(b"{", offset) and opening and b">>>" not in earlier_sizes:
        yield Replacement(error.place.file, offset, offset, b"dim3")


def _mark_member_template(error: Diagnostic, read: Read) -> Iterator[Replacement]:
    """`Sums<N>::add<4>(x)` in a template: nvcc needs no `template` before `add`, and clang reads two comparisons."""
    text = read(error.place.file)
    if call := re.compile(rb"[\w:]+\s*<[^;{}()]*?>\s*::\s*(?=\w+\s*<)").match(text, error.place.offset_in(text)):
        yield Replacement(error.place.file, call.end(), call.end(), b"template ")


def _join_execution_spaces(error: Diagnostic, read: Read) -> Iterator[Replacement]:
    """`int f(int); __host__ __device__ int f(int x) {...}`: nvcc sees one function, for both sides. Clang sees two."""
    later, _, earlier = error.message.partition("cannot overload")
    for place, said in ((error.place, later), *((place, earlier) for place, _ in error.notes[:1])):
        if "__global__" not in error.message and not error.macros and not all(each in said for each in _SPACES):
            yield _add_spaces(place, _SPACES, read)


def _repeat_execution_spaces(error: Diagnostic, read: Read) -> Iterator[Replacement]:
    """`struct A { __device__ int f(); }; int A::f() {...}`: for nvcc the definition is device code too."""
    for place, note in error.notes:
        if note == "member declaration nearly matches" and not error.macros:
            declared, defined = (_spaces_before(each, read) for each in (place, error.place))
            if "__device__" in declared and not defined:
                yield _add_spaces(error.place, declared, read)


def _spaces_before(name: TextPosition, read: Read) -> list[str]:
    text = read(name.file)
    offset = name.offset_in(text)
    specifiers = re.split(rb"[;{}]", text[max(offset - _LOOK_BEHIND, 0) : offset])[-1]
    return [space for space in _SPACES if space.encode() in specifiers]


def _add_spaces(name: TextPosition, spaces: Iterable[str], read: Read) -> Replacement:
    text = read(name.file)
    offset = name.offset_in(text)
    qualifiers = _QUALIFIERS.search(text, max(offset - _LOOK_BEHIND, 0), offset)
    start = qualifiers.start() if qualifiers else offset
    return Replacement(name.file, start, start, f"{' '.join(spaces)} ".encode())


_RULES: tuple[tuple[str, Callable[[Diagnostic, Read], Iterator[Replacement]]], ...] = (
    (r"initialization is not supported for __shared__", wrap_in_union),
    (r"invalid % escape in inline assembly", _double_percent_signs),
    (r"expected '\)'", _separate_operands),
    (r"expected expression", _name_the_type_of_a_size),
    (r"missing 'template' keyword|reference to overloaded function could not be resolved", _mark_member_template),
    (r".*'#pragma (no)?unroll", _ignore_unrolling),
    (r"__constant__, __device__, and __managed__ are not allowed on non-static local", _drop_device_before_shared),
    (r"[\w ]+ function '.+' cannot overload [\w ]+ function", _join_execution_spaces),
    (r"out-of-line definition of '.+' does not match", _repeat_execution_spaces),
)
