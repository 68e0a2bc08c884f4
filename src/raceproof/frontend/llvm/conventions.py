"""What the LLVM reader must be told by the compiler that wrote the text, since the text does not say."""

import os
from typing import NamedTuple

# The variable `INSTANCE_PREFIX + str(n)` holds the address of the n-th template instance that the user asked for.
INSTANCE_PREFIX = "__raceproof_instance_"
# `STORAGE_PREFIX + name` is a union that wraps the user's shared variable `name`, to skip its constructor.
STORAGE_PREFIX = "__raceproof_shared_"


class Conventions(NamedTuple):
    library_folders: tuple[str, ...] = ()  # code under these is reported at the user's call
    abstract_functions: bool = False  # a function from numbers to numbers that has no body may return anything
    is_linked: bool = False  # relocatable device code, so other files may supply functions

    def is_library_file(self, path: str) -> bool:
        folders = tuple(os.path.join(os.path.abspath(folder), "") for folder in self.library_folders)
        return os.path.abspath(path).startswith(folders)
