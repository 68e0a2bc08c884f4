"""The flags that bear on what a kernel means, and how those from several sources combine.

Options on the command line win over the settings file, and that over the project's build.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from raceproof.frontend import CompileOptions


class Flags(NamedTuple):
    include_dirs: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    undefines: tuple[str, ...] = ()
    forced_includes: tuple[str, ...] = ()
    library_dirs: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()  # the file is compiled for the first, and for others where its code differs
    std: str | None = None
    notes: tuple[str, ...] = ()  # on flags that could not be followed

    def over(self, base: "Flags") -> "Flags":
        """These win: their folders are searched first, and their macros replace those of the base."""
        own = {_macro(each) for each in (*self.defines, *self.undefines)}
        return Flags(
            tuple(dict.fromkeys(self.include_dirs + base.include_dirs)),
            tuple(each for each in base.defines if _macro(each) not in own) + self.defines,
            tuple(each for each in base.undefines if each not in own) + self.undefines,
            tuple(dict.fromkeys(base.forced_includes + self.forced_includes)),
            tuple(dict.fromkeys(self.library_dirs + base.library_dirs)),
            self.architectures or base.architectures,
            self.std or base.std,
            base.notes + self.notes,
        )

    def under(self, options: CompileOptions, arch_given: bool) -> CompileOptions:
        """The options win."""
        default = CompileOptions()
        lists = ("include_dirs", "defines", "undefines", "forced_includes", "library_dirs")
        merged = Flags(**{name: getattr(options, name) for name in lists}).over(self)
        is_chosen = arch_given or options.arch != default.arch
        return replace(
            options,
            **{name: getattr(merged, name) for name in lists},
            arch=options.arch if is_chosen or not self.architectures else self.architectures[0],
            std=options.std if options.std != default.std else self.std or default.std,
        )


def _macro(define: str) -> str:
    return re.split(r"[=(]", define, maxsplit=1)[0]
