"""A pool for work on many files: threads for a small job, and processes for a large one.

Pillow holds the GIL for part of each photo, which caps threads at a thousand or two photos a second. loky's processes
need no `__main__` guard and no fork, so they also start from a notebook.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from firstrun.cluster import cores

T = TypeVar("T")
LARGE_JOB = 2000  # Photos, or their like. Fewer take less time on threads than processes take to start.
_MOST_WORKERS = 64


def _end_with(parent: int) -> None:
    """A worker whose parent was killed ends too."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def worker_count(workers: int, sharing: int = 1) -> int:
    return workers or min(_MOST_WORKERS, max(1, cores() // sharing))


@contextmanager
def pool(count: int, processes: bool) -> Iterator[Executor]:
    if processes:
        from joblib.externals.loky import ProcessPoolExecutor

        executor = ProcessPoolExecutor(
            count, initializer=_end_with, initargs=[os.getpid()], env={"OMP_NUM_THREADS": "1"}
        )
        try:
            yield executor
        finally:
            executor.shutdown(kill_workers=True)
    else:
        threads = ThreadPoolExecutor(count)
        try:
            yield threads
        finally:
            threads.shutdown(cancel_futures=True)


def mapped(
    function: Callable[..., T], tasks: Iterable[Sequence[Any]], count: int, processes: bool
) -> Generator[T, None, None]:
    """`function(*task)` for each task, in order, and only a little ahead of the reader."""
    waiting: deque[Future[T]] = deque()
    with pool(count, processes) as executor:
        for task in tasks:
            waiting.append(executor.submit(function, *task))
            if len(waiting) > 4 * count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
