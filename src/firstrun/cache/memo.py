"""Small facts about files, such as their digests, remembered for as long as the files stay unchanged."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from firstrun.cache import cache_root, digest_of
from firstrun.cache.workers import LARGE_JOB, mapped, worker_count
from firstrun.errors import UNREADABLE, Fault, FileError, unreadable
from firstrun.io.files import write_text
from firstrun.io.terminal import progress

T = TypeVar("T")
_AT_ONCE = 256


def _learn_all(learn: Callable[[Path], T], paths: Sequence[str]) -> list[T]:
    return [learn(Path(path)) for path in paths]


def _fact_or_fault(
    learn: Callable[[Path], T], path: Path
) -> tuple[T | None, int | None, str | None]:
    try:
        return learn(path), None, None
    except FileError as error:
        return None, error.fault.line, error.fault.message
    except OSError as error:
        return None, None, unreadable(error)


def memoize_or_fault(
    fact: str, paths: Sequence[Path], learn: Callable[[Path], T], title: str, workers: int = 0
) -> tuple[list[T | None], list[Fault]]:
    """Return what `memoize_per_file` does, with None for each file that cannot be read; and those files' faults."""
    known = memoize_per_file(fact, paths, partial(_fact_or_fault, learn), title, workers)
    faults = [
        Fault(path, line, cause)
        for path, (_, line, cause) in zip(paths, known, strict=True)
        if cause
    ]
    return [value for value, _, _ in known], faults


def memoize_per_file(
    fact: str, paths: Sequence[Path], learn: Callable[[Path], T], title: str, workers: int = 0
) -> list[T]:
    """Return `learn(path)` for each path, computed in a pool and remembered. It must give plain values.

    There is no lock: when two commands write at once, the loser's answers are merely learned again.
    """
    texts, folders = list(map(str, paths)), defaultdict(list)
    for index, text in enumerate(texts):
        folder, _, name = text.rpartition(os.sep)
        folders[folder or text.removesuffix(name)].append((index, name, _stamp(text)))
    pages = {
        folder: cache_root() / "memo" / f"{digest_of(fact, os.path.realpath(folder))}.json"
        for folder in folders
    }
    known = {folder: _read(page) for folder, page in pages.items()}
    new = {
        folder: [
            (n, name, stamp)
            for n, name, stamp in files
            if not stamp or known[folder].get(name, [None])[0] != stamp
        ]
        for folder, files in folders.items()
    }
    wanted, count = (
        [texts[index] for files in new.values() for index, _, _ in files],
        worker_count(workers),
    )
    size = min(_AT_ONCE, len(wanted) // (4 * count) + 1)
    answers: list[Any] = [None] * len(paths)
    tasks = ((learn, wanted[start : start + size]) for start in range(0, len(wanted), size))
    with (
        progress(title, len(wanted)) as advance,
        closing(mapped(_learn_all, tasks, count, len(wanted) >= LARGE_JOB)) as parts,
    ):
        stream = chain.from_iterable(parts)
        for folder, files in folders.items():
            for (_, name, stamp), answer in zip(new[folder], stream, strict=False):
                known[folder][name] = [None if UNREADABLE in str(answer) else stamp, answer]
                advance(1)
            for index, name, _ in files:
                answers[index] = known[folder][name][1]
            if new[folder]:
                with suppress(FileError):  # A read-only cache only means learning them again.
                    write_text(pages[folder], json.dumps([digest_of(known[folder]), known[folder]]))
    return answers


def _stamp(path: str) -> str | None:
    try:
        status = os.stat(path)  # noqa: PTH116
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
