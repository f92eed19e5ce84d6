"""What the cache holds, and clearing it."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

from firstrun.cache import cache_root
from firstrun.io.files import MB


def _shelves() -> list[Path]:
    # FIRSTRUN_CACHE may name a folder that holds other things too: touch only what has our names.
    return [path for path in sorted(cache_root().glob("shelves/*")) if re.fullmatch(r"\w+-[0-9a-f]{32}", path.name)]


def contents() -> list[tuple[str, float, str]]:
    """Each shelf's name, megabytes and recipe."""
    rows = []
    for shelf in _shelves():
        recipe = {}
        with suppress(OSError, ValueError):
            recipe = json.loads((shelf / "recipe.json").read_bytes())
        about = " ".join(f"{key}={value}" for key, value in recipe.items() if key not in ("kind", "weights"))
        size = sum(path.stat().st_size for path in shelf.iterdir() if path.is_file())
        rows.append((shelf.name[:-24], round(size / MB, 1), about))
    return rows


def clear() -> None:
    for shelf in _shelves():
        shutil.rmtree(shelf)
    for page in cache_root().glob("memo/*"):
        if re.match(r"\.?[0-9a-f]{32}\.json", page.name):
            page.unlink()
