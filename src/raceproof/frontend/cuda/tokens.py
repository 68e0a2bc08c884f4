"""The C++ tokenizer. It needs no headers and expands no macros, so it also reads code that does not compile.

Files are decoded as Latin-1, so that an offset counts bytes, as clang's columns do.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_COMMENT = r"//(?:\\\r?\n|[^\n])*|/\*.*?(?:\*/|\Z)"
_QUOTED = r"""
    (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)"
  | "(?:\\\r?\n|\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])+'
"""
_DIRECTIVE = r"""\#(?:\\[ \t]*\r?\n|/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|[^\n])*"""
_NUMBER = r"\.?\d(?:[eEpP][+-]|'\w|[\w.])*"
_WORD = r"[A-Za-z_$][\w$]*"
_PUNCTUATION = r"<<<|<<=?|>>=(?!=)|::|->|\+\+|--|&&|\|\||[-+*/%&|^!=<]=|[^\s\\\x80-\xff]"
_FLAGS = re.DOTALL | re.VERBOSE | re.ASCII
_TOKEN = re.compile(f"(?P<comment>{_COMMENT})|{_QUOTED}|{_DIRECTIVE}|{_NUMBER}|{_WORD}|{_PUNCTUATION}", _FLAGS)
# The look ahead only spares most characters the alternatives.
_COARSE = re.compile(rf"""(?=[/"'\#uULR])(?:{_COMMENT}|{_QUOTED}|(?P<directive>{_DIRECTIVE}))""", _FLAGS)
_WORD_IN_CODE = re.compile(f"{_COMMENT}|{_QUOTED}|{_NUMBER}|{_WORD}", _FLAGS)
_NOISE = re.compile(rf"""("(?:\\.|[^"\\\n])*")|{_COMMENT}|\\[ \t]*\r?\n""", re.DOTALL)
_WORDS = re.compile(rf""""(?:\\.|[^"\\])*"|{_NUMBER}|({_WORD}|<<<|\#\#)""", re.ASCII)

OPENERS = {"(": ")", "[": "]", "{": "}"}
KEYWORDS = frozenset(
    """alignas alignof asm auto bool break case catch char class const const_cast consteval constexpr continue decltype
    default delete do double dynamic_cast else enum explicit extern false final float for friend goto if inline int long
    mutable namespace new noexcept nullptr operator override private protected public register reinterpret_cast requires
    return short signed sizeof static static_assert static_cast struct switch template this throw true try typedef
    typename union unsigned using virtual void volatile while __restrict__ __restrict __global__ __device__ __host__
    __shared__ __constant__ __managed__ __forceinline__ __inline__""".split()  # noqa: SIM905
)


class Token(NamedTuple):
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_word(self) -> bool:
        return self.text.isidentifier()

    @property
    def is_name(self) -> bool:
        return self.text.isidentifier() and self.text not in KEYWORDS


@dataclass(eq=False)
class Conditional:
    """From `#if` to `#endif`."""

    branches: list["Directive"]  # `#if`, `#elif` and `#else`
    end: int
    is_guard: bool = False  # against including the file twice

    @property
    def start(self) -> int:
        return self.branches[0].start

    def tested(self) -> set[str]:
        return {word for branch in self.branches for word in words(branch.rest)} - {"defined", "true", "false"}

    def spans(self) -> list[tuple[int, int]]:
        starts = [branch.start for branch in self.branches]
        return list(zip(starts, [*starts[1:], self.end], strict=True))


class Directive(NamedTuple):
    keyword: str
    rest: str  # without comments, on one line
    start: int
    end: int

    @property
    def macro(self) -> str:
        return next((found[1] for found in _WORDS.finditer(self.rest) if found[1]), "")


@dataclass
class Directives:
    all: list[Directive] = field(default_factory=list)
    conditionals: list[Conditional] = field(default_factory=list)

    def around(self, offset: int) -> list[Conditional]:
        """The conditionals that decide whether the offset is compiled, outermost first."""
        return [each for each in self.conditionals if each.start < offset < each.end and not each.is_guard]

    def disabled(self) -> list[tuple[int, int]]:
        """The spans under `#if 0`."""
        return [each.spans()[0] for each in self.conditionals if each.branches[0][:2] == ("if", "0")]


def words(text: str) -> list[str]:
    """The identifiers in a directive, with `<<<` and `##`."""
    return [word for word in _WORDS.findall(text) if word]


def with_plain_line_ends(text: str) -> str:
    """A lone CR ends a line for clang too. As LF it keeps every offset, and is all that the patterns here know."""
    return re.sub(r"\r(?!\n)", "\n", text)


def replace_words(text: str, replacements: Mapping[str, str]) -> str:
    """Replaces identifiers, also in directives, but not in comments and string literals."""
    return _WORD_IN_CODE.sub(lambda found: replacements.get(found[0], found[0]), with_plain_line_ends(text))


def bare_code(text: str) -> str:
    """With each comment and each continuation of a line as one space."""
    code = _WORD_IN_CODE.sub(lambda found: " " if found[0][0] == "/" else found[0], with_plain_line_ends(text))
    return re.sub(r"\\[ \t]*\r?\n", " ", code)


def tokenize(text: str) -> Iterator[Token]:
    """Without comments. A whole directive is one token."""
    return (Token(match[0], match.start()) for match in _TOKEN.finditer(text) if not match["comment"])


def read_directives(text: str) -> Directives:
    found = Directives()
    open_conditionals: list[Conditional] = []
    for match in _COARSE.finditer(with_plain_line_ends(text)):
        if not match["directive"]:
            continue
        line = _NOISE.sub(lambda noise: noise[1] or " ", match[0][1:]).strip()
        keyword = re.match(r"\w*", line)[0]  # type: ignore[index]
        directive = Directive(keyword, line[len(keyword) :].strip(), match.start(), match.end())
        found.all.append(directive)
        if keyword in ("if", "ifdef", "ifndef"):
            open_conditionals.append(Conditional([directive], len(text)))
            found.conditionals.append(open_conditionals[-1])
        elif keyword.startswith("el") and open_conditionals:
            open_conditionals[-1].branches.append(directive)
        elif keyword == "endif" and open_conditionals:
            open_conditionals.pop().end = directive.end
    _mark_guard(found)
    return found


def _mark_guard(found: Directives) -> None:
    lines = [each for each in found.all if each.keyword != "pragma"]
    if len(lines) < 3 or not found.conditionals:
        return
    outer, (test, definition) = found.conditionals[0], lines[:2]
    outer.is_guard = (
        outer.branches == [test]
        and outer.end >= lines[-1].end
        and (test.keyword == "ifndef" or test.rest.startswith("!"))
        and definition.keyword == "define"
        and outer.tested() == {definition.macro}
        and (definition.rest == definition.macro or bool(re.search(r"_(CU)?H(PP)?_*(INCLUDED_*)? 1$", definition.rest)))
    )


def read_tokens(text: str, directives: Directives) -> list[Token]:
    """The tokens of all branches of each conditional, except where that would unbalance the brackets."""
    tokens = [token for token in tokenize(text) if token.text[0] != "#"]
    for start, end in directives.disabled():
        del tokens[index_at(tokens, start) : index_at(tokens, end)]
    for conditional in reversed(directives.conditionals):
        slices = [slice(index_at(tokens, start), index_at(tokens, end)) for start, end in conditional.spans()]
        unbalanced = [each for each in slices if len(slices) > 1 and _excess(tokens[each])]
        for each in reversed(unbalanced[1:]):
            del tokens[each]
    return tokens


def _excess(tokens: Sequence[Token]) -> int:
    return sum((token.text in OPENERS) - (token.text in (")", "]", "}")) for token in tokens)


def index_at(tokens: Sequence[Token], offset: int) -> int:
    """The first token that ends after the offset."""
    return bisect_right(tokens, offset, key=lambda token: token.end)


def match_brackets(tokens: Sequence[Token]) -> dict[int, int]:
    """From each opening bracket to its partner. One without a partner is left out."""
    partners: dict[int, int] = {}
    opened: list[int] = []
    for index, token in enumerate(tokens):
        if token.text in OPENERS:
            opened.append(index)
        elif token.text == "}":
            while opened and tokens[opened[-1]].text != "{":
                opened.pop()
            if opened:
                partners[opened.pop()] = index
        elif opened and token.text == OPENERS[tokens[opened[-1]].text]:
            partners[opened.pop()] = index
    return partners


def comments(text: str) -> Iterator[Token]:
    return (Token(match[0], match.start()) for match in _COARSE.finditer(text) if match[0][0] == "/")
