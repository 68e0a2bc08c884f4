"""Spells kernel names as a programmer would, and matches them against the patterns of `--kernel` and the settings.

A pattern is a name, a glob or a template instance. Spaces, literal suffixes and leading namespaces make no difference.
"""

import re
from fnmatch import fnmatchcase

_LITERAL_SUFFIX = re.compile(r"\b(\d+)[uUlL]+\b")
# In a template argument, a star that follows a name and ends the argument is a pointer, not a glob.
_POINTER = re.compile(r"(?<=[\w>*])\*(?=\**(?:const)?[,>])")


def tidy(name: str) -> str:
    """Clang's spelling of an instance, as a programmer writes it: `k<256>` for `k<256U>`."""
    return re.sub(r">\s+(?=>)", ">", _LITERAL_SUFFIX.sub(r"\1", name))


def _squeezed(name: str) -> str:
    return re.sub(r"\bunsignedint\b", "unsigned", "".join(tidy(name).split()))


def is_instance(pattern: str) -> bool:
    """Whether the pattern names one template instance, which can be handed to `compile_source`."""
    squeezed = _POINTER.sub("", _squeezed(pattern))
    is_glob = re.search(r"\?|(?<![\w)])\*|\*(?![\w(])", squeezed)
    return bool(re.fullmatch(r"[\w:]+<[^;{}#]*>", squeezed)) and not is_glob


def matches(pattern: str, name: str) -> bool:
    """Whether a name, glob or instance selects the kernel. Namespaces and template arguments may be left out."""
    pattern, name = _squeezed(pattern).removeprefix("::"), _squeezed(name)
    base, bracket, arguments = name.partition("<")
    scopes = base.split("::")
    bases = ["::".join(scopes[start:]) for start in range(len(scopes))]
    spellings = bases + [base + bracket + arguments for base in bases]
    if is_instance(pattern):
        return pattern in spellings
    return any(spelling == pattern or fnmatchcase(spelling, pattern) for spelling in spellings)
