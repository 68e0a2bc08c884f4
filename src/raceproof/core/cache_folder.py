"""Where raceproof keeps precompiled headers, the emulator's runtime and results between commands.

Several processes may use the folder at once, so each file must appear in it whole or not at all.
"""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`$RACEPROOF_CACHE_DIR`, or the platform's place. It may not exist yet, and may not be writable."""
    if chosen := os.environ.get("RACEPROOF_CACHE_DIR"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("raceproof")
