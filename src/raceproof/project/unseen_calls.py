"""The calls and launches that a file's text allows, and its compiled host code does not show."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from raceproof.project.recovery.compilation import Compilation
from raceproof.project.recovery.dependence import DoubtedNames
from raceproof.project.recovery.mending import Cause
from raceproof.project.text.files import Files
from raceproof.project.text.outline import Declaration, Outline

LAUNCH = re.compile(r"<<<|cu(da)?Launch\w*Kernel|cu(da)?Graph(\w*Kernel|Add)Node")


def words_left_out(compilation: Compilation, symbols: Collection[str]) -> dict[str, Cause]:
    """With those in the functions that clang made no symbol for, since only that code uses them."""
    files, found = compilation.files, dict(compilation.mender.losses.mentioned)
    uses: dict[str, set[str]] = defaultdict(set)
    for name, words in _callables(files) if found else ():
        uses[name] |= words
    compiled = " ".join(symbols)
    for _, outline in files.originals() if found else ():
        for each in (each for each in outline.declarations if each.body and files.is_host_function(outline, each)):
            name = outline.name(each)
            if name not in symbols and f"{len(name)}{name}" not in compiled:
                uses[name] |= files.expanded(outline.words_in(each.span))
    pending = list(found)
    for name in pending:
        fresh = sorted(uses.get(name, set()) - found.keys())
        found |= dict.fromkeys(fresh, found[name])
        pending += fresh
    return found


def unseen_calls(
    compilation: Compilation, dependence: DoubtedNames, compiled: set[str], left_out: dict[str, Cause]
) -> dict[str, str]:
    """How else each function or kernel may be called than the compiled code shows."""
    doubts = {word: f"from code that was left out at {_at(cause.place)}" for word, cause in left_out.items()}
    for word, cause in dependence.doubtful_host_words().items():
        doubts.setdefault(
            word, f"otherwise, as a missing header may define {cause.name} (tested at {_at(cause.place)})"
        )
    for name in _launched_by_unused_templates(compilation.files, compiled):
        doubts.setdefault(name, "from a template that this file does not instantiate")
    return doubts | dict.fromkeys(_launched_from_device_code(compilation.files), "from device code")


def _callables(files: Files) -> Iterator[tuple[str, set[str]]]:
    """The names by which a lambda or a function object can be called, each with the words in its body."""
    for _, outline in files.originals():
        for index in range(len(outline.tokens)):
            if outline.at(index + 1) == "[" and outline.at(index) in ("=", "(", ","):
                later = outline.outer(range(index + 1, len(outline.tokens)))
                body = next((at for at in later if outline.at(at) == "{"), index)
                names = [outline.at(index - 1)] if outline.at(index) == "=" else _called_parameters(outline, index)
                yield from ((name, files.expanded(outline.words_in(outline.inside(body)))) for name in names)
        for each in outline.declarations:
            if each.owner and each.body and outline.name(each) == "operator" and files.is_host_function(outline, each):
                owner, words = outline.name(each.owner), files.expanded(outline.words_in(each.body))
                variables = re.findall(rf"\b{re.escape(owner)}\b(?:<[^;]*>)?[\s&*]*(\w+)", outline.text)
                yield from ((name, words) for name in (owner, *variables))


def _called_parameters(outline: Outline, index: int) -> list[str]:
    """Of the function among whose arguments a token is."""
    opener = next((at for at in range(index, 0, -1) if outline.at(at) == "(" and index + 1 in outline.inside(at)), 0)
    return [
        outline.at(at)
        for each in outline.declarations
        if each.body and each.parameters and outline.name(each) == outline.at(opener - 1)
        for at in each.body
        if outline.at(at + 1) == "(" and outline.at(at) in outline.words_in(each.parameters)
    ]


def _at(place: tuple[str, int, int]) -> str:
    return f"{os.path.normpath(place[0])}:{place[1]}"


def _launched_by_unused_templates(files: Files, compiled: set[str]) -> set[str]:
    outline = files.original(files.path)
    names: set[str] = set()
    for each in outline.declarations:
        is_template = each.is_template or (each.owner and each.owner.is_template)
        if is_template and each.kind == "function" and outline.name(each) not in {*compiled, "operator"}:
            words = files.expanded(outline.words_in(each.span))
            is_live = not outline.directives.around(outline.tokens[each.head].start)
            names |= words - {"<<<", "##"} if is_live and any(map(LAUNCH.match, words)) else set()
    return names


def _launched_from_device_code(files: Files) -> set[str]:
    names: set[str] = set()
    for file, outline in files.originals():
        for each in outline.declarations if "<<<" in outline.text or file == files.path else ():
            if each.kind == "function" and each.body and files.is_device_code(outline, each):
                words = files.expanded(outline.words_in(each.body))
                names |= words - {"<<<"} if "<<<" in words else set()
    return names


def _has_c_linkage(outline: Outline, declaration: Declaration) -> bool:
    blocks = (outline.inside(at) for at in outline.partners if outline.at(at) == "{" and outline.at(at - 1) == '"C"')
    return outline.at(declaration.head + 1) == '"C"' or any(declaration.head in block for block in blocks)


def declared_for_other_files(files: Files) -> set[str]:
    """Functions that a header announces, or that a library offers to other languages."""
    names = set()
    main = files.original(files.path)
    is_program = any(main.name(each) == "main" for each in main.declarations)
    defined = {main.name(each) for each in main.declarations if each.kind == "function" and not each.is_template}
    for file, outline in files.originals():
        if file != files.path and defined.isdisjoint(re.findall(r"(operator\b|\w+(?=\s*\())", outline.text)):
            continue
        for each in outline.declarations:
            is_announced = file != files.path and each.kind == "other" and each.parameters is not None
            is_exported = not is_program and _has_c_linkage(outline, each)
            if (is_announced or is_exported) and "static" not in outline.words_in(each.signature):
                names.add(outline.name(each))
    return names & defined
