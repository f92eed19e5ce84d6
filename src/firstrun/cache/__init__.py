"""The one cache, for pixels and features. Anything in it can be deleted, and is rebuilt when next needed."""

import hashlib
import json
import os
from pathlib import Path


def cache_root() -> Path:
    if moved := os.environ.get("FIRSTRUN_CACHE"):
        return Path(moved).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("firstrun")


def digest_of(*values: object) -> str:
    """A short name for plain values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
