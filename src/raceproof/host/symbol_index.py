"""An index of the host side's LLVM text: what it defines, where, and who refers to whom.

A file that includes the standard library has thousands of functions, of which a launch needs a few. So the index is
made by searching the text, and a function is parsed when it is first run.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property

from raceproof.frontend.llvm.conventions import Conventions
from raceproof.frontend.llvm.layout import size_of
from raceproof.frontend.llvm.program import LlvmProgram
from raceproof.host.externals import NVTX
from raceproof.ir.values import POINTER

NAME = r'"[^"]+"|[-\w.$]+'
SYMBOL = re.compile(f"@({NAME})")
_FUNCTION = re.compile(rf"^define [^@\n]*@({NAME})[^\n]*\n(?:[^}}][^\n]*\n|\n)*", re.MULTILINE)
_GLOBAL = re.compile(rf"^@({NAME}) = (.*)", re.MULTILINE)
_BOOKKEEPING = re.compile(r"llvm.*\.used|\.offloading\.")  # the compiler's lists of kernels, which launch none
_ALIAS = re.compile(rf"(?:\w+ )*alias .*@({NAME})")
_RECORD = re.compile(r"^%\w+\.(\w+) = type (.*)", re.MULTILINE)
_FIELD_ADDRESS = re.compile(r'getelementptr [a-z ]*(%"[^"]+"|%[\w.]+), ptr')
_POINTER_FIELD = re.compile(r'%(\w+) = getelementptr [a-z ]*(%"[^"]+"|%[\w.]+), ptr .*\n[^\n=]*= load ptr')
_WEAK_DECLARATION = re.compile(rf"^declare [^@\n]*extern_weak [^@\n]*@({NAME})|^@({NAME}) = extern_weak ", re.MULTILINE)
_CONSTRUCTOR = re.compile(rf"i32 (\d+), ptr @({NAME})")  # with its priority
_CAPTURES = ("cudaStreamBeginCapture", "cuStreamBeginCapture_v2")
_STANDARD = ("_ZSt", "_ZNSt", "_ZNKSt")


def is_standard(name: str) -> bool:
    return name.startswith(_STANDARD)


def is_named_among(symbol: str, words: Iterable[str]) -> bool:
    return any(symbol == word or f"{len(word)}{word}" in symbol for word in words)


def record_name(type_name: str) -> str:
    """The same for a struct in each of the files that were linked."""
    return re.sub(r'\.in\d+"?$|"', "", type_name)


class SymbolIndex:
    def __init__(self, text: str, conventions: Conventions) -> None:
        self.module = LlvmProgram(text, "", conventions)
        bodies = {found[1]: found[0] for found in _FUNCTION.finditer(text)}
        # NVTX's inline functions call a profiler through pointers, which would pass for code that may change anything.
        self.bodies = {name: body for name, body in bodies.items() if not (NVTX.match(name) and self.is_library(name))}
        definitions = {name: rest for name, rest in _GLOBAL.findall(text) if not _BOOKKEEPING.match(name)}
        self.aliases = {name: found[1] for name, rest in definitions.items() if (found := _ALIAS.match(rest))}
        self.globals = {
            name: rest.partition(' c"')[0] for name, rest in definitions.items() if name not in self.aliases
        }
        self.references: dict[str, list[str]] = {}
        self.users: dict[str, list[str]] = defaultdict(list)
        for name, definition in (self.bodies | self.globals).items():
            used = SYMBOL.findall(definition)[name in self.bodies :]
            self.references[name] = list(dict.fromkeys(map(self.aliases.get, used, used)))
            for each in self.references[name]:
                self.users[each].append(name)
        self._text = text
        self.captures_streams = any(name in self.users for name in _CAPTURES)
        self.words_left_out: Collection[str] = ()  # the names in code that did not compile
        self.limited_elsewhere: Collection[str] = ()  # wrappers whose arguments a file that was not followed settles
        self.named_elsewhere: Collection[str] = ()  # the functions that other files of the project mention
        self.doubted_functions: Collection[str] = ()  # those whose meaning a missing header may change
        self.words_in_doubt: Collection[str] = ()  # the names in the code that such a header may select
        self.assigned_in_doubt: Collection[str] = ()  # those that it assigns to, or that a body which is gone did
        self.enumerated: Collection[str] = ()  # the names of the variables and members whose type is an enum
        self.constant_parameters: Callable[[str], Sequence[bool]] = lambda _: ()  # of a function, by its symbol
        self.spellings: Mapping[str, str] = {}  # how results name each file, by its absolute path

    def leading_to(self, symbols: Iterable[str]) -> set[str]:
        """The symbols, and all from which one of them can be reached."""
        return set(_closure(symbols, self.users))

    def reached_from(self, symbol: str) -> list[str]:
        return _closure([symbol], self.references)

    def is_library(self, name: str) -> bool:
        """Whether a function is defined in one of NVIDIA's, the standard library's or our headers."""
        subprogram = self.module.subprogram(name)
        return subprogram is not None and self.module.debug.file(subprogram).is_library

    def is_stand_in(self, name: str) -> bool:
        """Whether a function is from one of the headers that are written for this reader."""
        subprogram = (
            self.module.subprogram(name) if name.startswith(("_ZN2at", "_ZNK2at", "_ZN3c10", "_ZNK3c10")) else None
        )
        return subprogram is not None and self.module.debug.file(subprogram).name.endswith("torch_host.h")

    def is_visible_outside(self, name: str) -> bool:
        definition = self.globals[name] if name in self.globals else self.bodies[name][len("define ") : 40]
        return not definition.startswith(("internal", "linkonce", "private", "appending"))

    def is_named_by_left_out_code(self, name: str) -> bool:
        return is_named_among(name, (*self.words_left_out, *self.assigned_in_doubt))

    def has_address_taken(self, name: str) -> bool:
        use = re.compile(rf"@{re.escape(name)}(?![-\w.$(])")
        return any(user in self.globals or use.search(self.bodies[user]) for user in self.users[name])

    def result_position(self, name: str) -> int | None:
        """Of the parameter that points to where a function is to build its result."""
        before, found, _ = self.bodies[name].partition("\n")[0].partition(" sret(")
        return before.partition("@")[2].count(", ") if found else None

    def source_positions(self, name: str) -> list[int | None]:
        """The parameter that each of a function's registers is, or is a part of. `this` and a result are none."""
        result, seen = self.result_position(name), dict[str, int]()
        return [
            None
            if number == result or each.name == "%this"
            else seen.setdefault(each.name.partition(".")[0], len(seen))
            for number, each in enumerate(self.module.function(name).arguments)
        ]

    def largest_parameter(self, name: str) -> int | None:
        """A bound on the size in bytes of each of the parameters that the source gives a function.

        None if one has a copy constructor or a destructor: only its address is passed, and gets no variable.
        """
        arguments = self.module.function(name).arguments
        pointers = (each.name for each in arguments if each.type == POINTER and not each.by_value)
        if any(".coerce" not in each and f" {each}.addr = " not in self.bodies[name] for each in pointers):
            return None
        sizes = (
            size_of(each.by_value) if each.by_value else 16 if ".coerce" in each.name else size_of(each.type)
            for each in arguments
        )
        return max(sizes, default=1)

    def functions_using(self, record: str) -> list[str]:
        """Those that take the address of a field of a struct, or have one as a variable."""
        use = re.compile(rf'%"?{re.escape(record[1:])}(\.in\d+)?"?, (ptr|align)')
        return [name for name, body in self.bodies.items() if record[1:] in body and use.search(body)]

    def records_with_fields(self, names: Collection[str]) -> set[str]:
        """Clang names the address of a field after the field."""
        fields = _POINTER_FIELD.findall(self._text) if names else []
        return {record_name(record) for name, record in fields if name.rstrip("0123456789") in names or name in names}

    def records_used_by(self, name: str) -> set[str]:
        """The user's structs whose fields a function uses, by itself or through its calls."""
        bodies = (self.bodies.get(each, "") for each in self.reached_from(name) if not is_standard(each))
        return {record_name(each) for body in bodies for each in _FIELD_ADDRESS.findall(body)}

    @cached_property
    def weakly_declared(self) -> set[str]:
        """The symbols whose address is null if nothing defines them."""
        found = _WEAK_DECLARATION.findall(self._text) if "extern_weak " in self._text else []
        return {function or variable for function, variable in found}

    @cached_property
    def plain_records(self) -> set[str]:
        return _without_pointers(dict(_RECORD.findall(self._text)))

    @cached_property
    def has_integer_pointers(self) -> bool:
        """Whether a buffer may be held in an integer, as the driver's are."""
        casts = (name for name, body in self.bodies.items() if "inttoptr i64 %" in body and not is_standard(name))
        return any(re.match(r"cu[A-Z]", name) for name in self.users) or not all(map(self.is_library, casts))

    @cached_property
    def initialisers(self) -> list[str]:
        """The functions that construct global variables, in the order in which they run."""
        tables = (name for name in self.globals if name.startswith("llvm.global_ctors"))
        entries = (each for table in tables for each in _CONSTRUCTOR.findall(self.globals[table]))
        return [name for _, name in sorted(entries, key=lambda each: int(each[0])) if name in self.bodies]

    def place(self, position: str) -> tuple[str, int, int] | None:
        """The file, the line and the column of a debug location in the user's code."""
        file, line, column = self.module.debug.position(position) if position else (None, 0, 0)
        if not file or file.is_library:
            return None
        return self.spellings.get(path := os.path.abspath(file.name), path), line, column

    def source_name(self, name: str) -> str:
        """A function's name without its scope and template arguments."""
        return (self.module.debug.name(self.module.subprogram(name)) or name).partition("<")[0]


def _without_pointers(records: dict[str, str]) -> set[str]:
    """Of some structs, each with its fields. One with a field from a namespace or a template is not among them."""

    def is_plain(name: str) -> bool:
        fields = records.get(name, "ptr")
        return not re.search(r'\bptr\b|"', fields) and all(map(is_plain, re.findall(r"%\w+\.([\w.]+)", fields)))

    return set(filter(is_plain, records))


def _closure(start: Iterable[str], edges: dict[str, list[str]]) -> list[str]:
    found = list(dict.fromkeys(start))
    seen = set(found)
    for name in found:
        for each in edges.get(name, ()):
            if each not in seen:
                seen.add(each)
                found.append(each)
    return found
