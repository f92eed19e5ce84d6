"""The one cache, for pixels and features.

Anything in it can be deleted, and is rebuilt when it is next needed. It has two folders:

    shelves/KIND-DIGEST/   the arrays of one recipe (arrays.py)
    memo/DIGEST.json       one fact about each file of one folder (memo.py)
"""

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

DIGEST_LENGTH = 32  # Hexadecimal digits of a SHA-256.
_STARTED = time.time()
_CLOCK_SKEW = 600  # Seconds by which a file server's clock may differ.

# FIRSTRUN_CACHE may name a folder that holds other things too, so only these names are touched.
_ARRAY_FOLDER = re.compile(r"\w+-[0-9a-f]{32}")  # KIND-DIGEST
_MEMO_PAGE = re.compile(r"\.?[0-9a-f]{32}\.json")  # DIGEST.json; with a dot while half written.


def cache_root() -> Path:
    """Return the folder that FIRSTRUN_CACHE names, or else the system's usual place for caches."""
    chosen = os.environ.get("FIRSTRUN_CACHE")
    if chosen:
        return Path(chosen).expanduser().absolute()

    from platformdirs import user_cache_path

    return user_cache_path("firstrun")


def digest_of(*values: object) -> str:
    """Return a short name for values that JSON can hold. Equal values get the same name."""
    text = json.dumps(values, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


def file_digest(path: Path, data: bytes | None = None) -> str:
    """Return the digest of a file's content. `data` are its bytes, if they are at hand."""
    with path.open("rb") if data is None else io.BytesIO(data) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def refuse_changed(path: Path, digest: str) -> None:
    """Refuse a file that no longer has this digest.

    Call it after reading the file, and before caching what the file gave.
    """
    with suppress(OSError):
        # A file that nobody has touched since before this program started need not be read again.
        is_recent = path.stat().st_ctime > _STARTED - _CLOCK_SKEW
        if is_recent and file_digest(path) != digest:
            raise InputError(f"{path} changed while it was being used; run the command again")


def _array_folders() -> list[Path]:
    folders = sorted(cache_root().glob("shelves/*"))
    return [folder for folder in folders if _ARRAY_FOLDER.fullmatch(folder.name)]


def _describe_recipe(folder: Path) -> str:
    recipe = {}
    with suppress(OSError, ValueError):
        recipe = json.loads((folder / "recipe.json").read_bytes())
    hidden = ("kind", "weights")
    return " ".join(f"{key}={value}" for key, value in recipe.items() if key not in hidden)


def contents() -> list[tuple[str, float, str]]:
    """Return each array cache's name, megabytes and recipe."""
    rows = []
    for folder in _array_folders():
        recipe = _describe_recipe(folder)
        size = sum(path.stat().st_size for path in folder.iterdir() if path.is_file())
        short_name = folder.name[:-24]  # The kind, and the first 8 digits of the digest.
        rows.append((short_name, round(size / MB, 1), recipe))
    return rows


def clear_cache() -> None:
    """Delete all arrays and memos, and leave any other file in the cache's folder alone."""
    for folder in _array_folders():
        shutil.rmtree(folder)
    for page in cache_root().glob("memo/*"):
        if _MEMO_PAGE.match(page.name):
            page.unlink()
