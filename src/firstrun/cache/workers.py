"""A pool for work on many files: threads for a small job, and processes for a large one.

Pillow holds the GIL for part of each photo, which caps threads at a thousand or two photos a second. loky's processes
need no `__main__` guard and no fork, so they also start from a notebook.
"""

import multiprocessing
import os
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from firstrun.cluster import cores
from firstrun.errors import InputError

T = TypeVar("T")
LARGE_JOB = (
    2000  # Photos, or their like. Fewer take less time on threads than processes take to start.
)
_MAX_WORKERS = 64


def _end_with(parent: int) -> None:
    """Make this worker end when its parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def worker_count(workers: int, sharing: int = 1) -> int:
    return workers or min(_MAX_WORKERS, max(1, cores() // sharing))


def _can_start_processes() -> bool:
    """Return False inside a `multiprocessing.Pool`, and where /dev/shm has no room for the processes' locks."""
    full = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free < 1 << 20
    return not (multiprocessing.current_process().daemon or full)


@contextmanager
def pool(count: int, processes: bool) -> Iterator[Executor]:
    if processes and _can_start_processes():
        from joblib.externals.loky import ProcessPoolExecutor

        # Otherwise a new Python looks for its own modules in the current folder first, and runs a user's select.py.
        was_safe = "PYTHONSAFEPATH" in os.environ
        os.environ.setdefault("PYTHONSAFEPATH", "1")
        executor = ProcessPoolExecutor(
            count, initializer=_end_with, initargs=[os.getpid()], env={"OMP_NUM_THREADS": "1"}
        )
        try:
            yield executor
        except BrokenExecutor:
            way_out = f"lower workers (now {count}), and run the command again"
            raise InputError(
                f"a worker process was killed, probably because memory ran out; {way_out}"
            ) from None
        finally:
            executor.shutdown(kill_workers=True)
            if not was_safe:
                os.environ.pop("PYTHONSAFEPATH", None)
    else:
        threads = ThreadPoolExecutor(count)
        try:
            yield threads
        finally:
            threads.shutdown(cancel_futures=True)


def mapped(
    function: Callable[..., T], tasks: Iterable[Sequence[Any]], count: int, processes: bool
) -> Generator[T, None, None]:
    """Yield `function(*task)` for each task, in order, working only a little ahead of the reader."""
    waiting: deque[Future[T]] = deque()
    with pool(count, processes) as executor:
        for task in tasks:
            waiting.append(executor.submit(function, *task))
            if len(waiting) > 4 * count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
