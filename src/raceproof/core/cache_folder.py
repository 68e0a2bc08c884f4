"""The per-user cache. Files appear in it whole or not at all, so processes may share it without trusting each other."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`$RACEPROOF_CACHE_DIR`, or the platform's place. It may not exist yet, and may not be writable."""
    if chosen := os.environ.get("RACEPROOF_CACHE_DIR"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("raceproof")
