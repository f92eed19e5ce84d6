"""A pool for work on many files: threads for a small job, and processes for a large one.

Pillow holds the GIL for part of each photo, which caps threads at one or two thousand photos a
second. loky's processes need no `__main__` guard and no fork, so they also start from a notebook.
"""

import multiprocessing
import os
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from firstrun.cluster import cores
from firstrun.errors import InputError
from firstrun.io.files import MB

T = TypeVar("T")
# In photos, or their like. Fewer take less time on threads than processes take to start.
LARGE_JOB = 2000
_MAX_WORKERS = 64
_TASKS_AHEAD = 4  # For each worker.


def worker_count(workers: int, sharing: int = 1) -> int:
    """Return `workers`; or if that is 0, one for each core, with the cores split `sharing` ways."""
    if workers:
        return workers
    return min(_MAX_WORKERS, max(1, cores() // sharing))


def pool(count: int, processes: bool) -> AbstractContextManager[Executor]:
    """Give `count` workers: processes if those are wanted and can start, and else threads.

    Tasks that have not begun when the `with` block ends are dropped.
    """
    if processes and _can_start_processes():
        return _process_pool(count)
    return _thread_pool(count)


def mapped(
    function: Callable[..., T], tasks: Iterable[Sequence[Any]], count: int, processes: bool
) -> Generator[T, None, None]:
    """Yield `function(*task)` for each task, in order, working only a little ahead of the reader.

    Args:
        count: the number of workers.
        processes: whether they should be processes, rather than threads.
    """
    waiting: deque[Future[T]] = deque()
    with pool(count, processes) as executor:
        for task in tasks:
            waiting.append(executor.submit(function, *task))
            if len(waiting) > _TASKS_AHEAD * count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _can_start_processes() -> bool:
    # The processes keep their locks in /dev/shm.
    if Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free < MB:
        return False
    # A worker of a `multiprocessing.Pool` is a daemon, and may have no children.
    return not multiprocessing.current_process().daemon


@contextmanager
def _thread_pool(count: int) -> Iterator[Executor]:
    executor = ThreadPoolExecutor(count)
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def _process_pool(count: int) -> Iterator[Executor]:
    from joblib.externals.loky import ProcessPoolExecutor

    # Without this variable, a new Python looks for the standard modules in the current folder
    # first, and would run a user's select.py.
    was_set = "PYTHONSAFEPATH" in os.environ
    os.environ.setdefault("PYTHONSAFEPATH", "1")

    executor = ProcessPoolExecutor(
        count,
        initializer=_end_with_parent,
        initargs=[os.getpid()],
        env={"OMP_NUM_THREADS": "1"},
    )
    try:
        yield executor
    except BrokenExecutor:
        raise InputError(
            "a worker process was killed, probably because memory ran out; "
            f"lower workers (now {count}), and run the command again"
        ) from None
    finally:
        executor.shutdown(kill_workers=True)
        if not was_set:
            os.environ.pop("PYTHONSAFEPATH", None)


def _end_with_parent(parent_id: int) -> None:
    """Make this worker end when its parent is killed."""

    def watch() -> None:
        while os.getppid() == parent_id:  # An orphan gets another parent.
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
