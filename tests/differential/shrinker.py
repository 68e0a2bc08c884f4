"""Makes a generated kernel smaller for as long as it stays interesting."""

import re

_OPERAND = r"(\w+|\([^()]*\))"
_OPERATION = re.compile(rf"(?<=\(){_OPERAND} [-+*/%&|^<>]{{1,2}} {_OPERAND}(?=\))")


def _indent(line):
    return len(line) - len(line.lstrip())


def _smaller(lines, position):
    line, before = lines[position], lines[:position]
    if line.endswith("{"):
        end = next(each for each in range(position + 1, len(lines)) if _indent(lines[each]) == _indent(line))
        yield before + lines[end + 1 :]
        yield before + tuple(inner[2:] for inner in lines[position + 1 : end]) + lines[end + 1 :]
    elif not line.lstrip().startswith("}"):
        yield before + lines[position + 1 :]
    for match in _OPERATION.finditer(line):
        for operand in match.groups():
            yield (*before, line[: match.start()] + operand + line[match.end() :], *lines[position + 1 :])


def shrink(case, is_interesting):
    """`is_interesting` is also given kernels that do not compile."""
    position = len(case.lines) - 1
    while position >= 0:
        candidates = (case._replace(lines=lines) for lines in _smaller(case.lines, position))
        smaller = next(filter(is_interesting, candidates), None)
        case = smaller or case
        position = min(position if smaller else position - 1, len(case.lines) - 1)
    return case
