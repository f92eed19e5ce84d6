"""The one cache, for pixels and features. Anything in it can be deleted, and is rebuilt when next needed."""

import hashlib
import io
import json
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from firstrun.errors import InputError
from firstrun.io.files import MB

_STARTED, _CLOCK_SKEW = time.time(), 600  # Seconds by which a file server's clock may differ.


def cache_root() -> Path:
    if moved := os.environ.get("FIRSTRUN_CACHE"):
        return Path(moved).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("firstrun")


def digest_of(*values: object) -> str:
    """Return a short name for plain values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path, data: bytes | None = None) -> str:
    """Return the digest of a file's content. `data` are its bytes, if they are at hand."""
    with path.open("rb") if data is None else io.BytesIO(data) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def refuse_changed(path: Path, digest: str) -> None:
    """Refuse a file that no longer has this digest. Call it after reading the file, before caching what it gave."""
    # A file that nobody has touched since before this program started need not be read again.
    with suppress(OSError):
        if path.stat().st_ctime > _STARTED - _CLOCK_SKEW and file_digest(path) != digest:
            raise InputError(f"{path} changed while it was being used; run the command again")


def _folders() -> list[Path]:
    # FIRSTRUN_CACHE may name a folder that holds other things too: touch only what has our names.
    return [
        path
        for path in sorted(cache_root().glob("shelves/*"))
        if re.fullmatch(r"\w+-[0-9a-f]{32}", path.name)
    ]


def contents() -> list[tuple[str, float, str]]:
    """Return each array cache's name, megabytes and recipe."""
    rows = []
    for folder in _folders():
        recipe = {}
        with suppress(OSError, ValueError):
            recipe = json.loads((folder / "recipe.json").read_bytes())
        about = " ".join(
            f"{key}={value}" for key, value in recipe.items() if key not in ("kind", "weights")
        )
        size = sum(path.stat().st_size for path in folder.iterdir() if path.is_file())
        rows.append((folder.name[:-24], round(size / MB, 1), about))
    return rows


def clear_cache() -> None:
    for folder in _folders():
        shutil.rmtree(folder)
    for page in cache_root().glob("memo/*"):
        if re.match(r"\.?[0-9a-f]{32}\.json", page.name):
            page.unlink()
