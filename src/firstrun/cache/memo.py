"""Small facts about files, such as their digests, remembered for as long as the files stay unchanged."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from firstrun.cache import cache_root, digest_of
from firstrun.cluster import cores
from firstrun.errors import UNREADABLE, FileError
from firstrun.io.files import write_text
from firstrun.io.terminal import progress

_AT_ONCE = 1024


def memoize_per_file(
    fact: str, paths: Sequence[Path], learn: Callable[[Path], Any], title: str = "Reading files", workers: int = 0
) -> list[Any]:
    """`learn(path)` for each path, in threads; it must return plain values. A folder's answers share one file.

    There is no lock: when two commands write at once, the loser's answers are merely learned again.
    """
    folders = defaultdict(list)
    for index, path in enumerate(paths):
        folders[str(path).removesuffix(path.name)].append(index)
    answers: list[Any] = [None] * len(paths)
    with progress(title, len(paths)) as advance, ThreadPoolExecutor(workers or cores()) as pool:
        for folder, indices in folders.items():
            page = cache_root() / "memo" / f"{digest_of(fact, str(Path(folder).resolve()))}.json"
            known = _read(page)
            stamps = {index: _stamp(paths[index]) for index in indices}
            new = [i for i in indices if stamps[i] is None or known.get(paths[i].name, [None])[0] != stamps[i]]
            advance(len(indices) - len(new))
            for start in range(0, len(new), _AT_ONCE):
                some = new[start : start + _AT_ONCE]
                for index, answer in zip(some, pool.map(learn, [paths[i] for i in some]), strict=True):
                    passing = UNREADABLE in str(answer)
                    known[paths[index].name] = [None if passing else stamps[index], answer]
                    advance(1)
            for index in indices:
                answers[index] = known[paths[index].name][1]
            if new:
                with suppress(FileError):  # A read-only cache only means learning them again.
                    write_text(page, json.dumps([digest_of(known), known]))
    return answers


def _stamp(path: Path) -> str | None:
    try:
        status = path.stat()
    except OSError:
        return None
    # The change time catches an edit that kept the size and had its modification time put back.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _read(page: Path) -> dict[str, list[Any]]:
    try:
        digest, known = json.loads(page.read_bytes())
    except (OSError, ValueError, TypeError):
        return {}
    return known if digest == digest_of(known) else {}
