"""Matches kernels against what `--kernel` takes: a name, a glob, or a template instance."""

import re
from fnmatch import fnmatchcase

_LITERAL_SUFFIX = re.compile(r"\b(\d+)[uUlL]+\b")


def is_instance(pattern: str) -> bool:
    """Whether the pattern spells out one instance of a template, which can be asked of the compiler."""
    name, bracket, arguments = pattern.partition("<")
    return bool(bracket) and not re.search(r"[*?\[]", name) and not re.search(r"\?|(^|,)\s*\*", arguments)


def base_name(name: str) -> str:
    """`reduce` for `ops::reduce<float, 256>`."""
    return name.partition("<")[0].rpartition("::")[2].strip()


def matches(pattern: str, name: str) -> bool:
    pattern, name = _normal(pattern), _normal(name)
    template, bracket, arguments = name.partition("<")
    scopes = template.split("::")
    endings = ["::".join(scopes[start:]) for start in range(len(scopes))]
    spellings = endings + [ending + bracket + arguments for ending in endings]
    if is_instance(pattern):
        return pattern in spellings
    return any(fnmatchcase(spelling, pattern) for spelling in spellings)


def _normal(name: str) -> str:
    return "".join(_LITERAL_SUFFIX.sub(r"\1", name).replace("unsigned int", "unsigned").split()).removeprefix("::")
