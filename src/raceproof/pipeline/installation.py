"""Identifies the installed code, so that no result of another version is taken from the cache or from a cluster.

The version number is not enough, since a checkout changes without it.
"""

import hashlib
import os
import sysconfig
from functools import cache
from pathlib import Path


@cache
def code_digest() -> str:
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for folder, subfolders, files in os.walk(package):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(files):
            digest.update(os.fsencode(name) + Path(folder, name).read_bytes())
    return digest.hexdigest()


def installed_packages() -> list[str]:
    """With their versions. Besides the solver and the compiler, any of them may bring headers."""
    folder = sysconfig.get_path("platlib")
    return sorted(name for name in os.listdir(folder) if name.endswith(".dist-info")) if os.path.isdir(folder) else []
