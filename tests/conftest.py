"""Settings for all tests: no cached result is used, and the precompiled header is built once for all."""

import os
from pathlib import Path

os.environ["RACEPROOF_NO_CACHE"] = "1"
os.environ.setdefault("RACEPROOF_CACHE_DIR", str(Path(__file__).parents[1] / ".test_cache"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.pop("FORCE_COLOR", None)
os.environ["COLUMNS"] = "120"
