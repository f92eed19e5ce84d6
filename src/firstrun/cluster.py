"""This process: where it stands among those that Lightning, torchrun or SLURM started, and how a signal stops it."""

import ctypes
import os
import platform
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn


def _under_srun() -> bool:
    # A batch script or an interactive shell has SLURM_NTASKS too, but is one process.
    interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return (
        "SLURM_STEP_ID" in os.environ
        and int(os.environ.get("SLURM_NTASKS", 1)) > 1
        and not interactive
    )


class WorkerDone(Exception):
    """Raised in every process but rank 0, once the work that processes can share is done."""


def exit_unless_rank_zero() -> None:
    """End this process, unless it is rank 0."""
    if not is_rank_zero():
        raise WorkerDone


def has_launcher() -> bool:
    """Return whether torchrun or srun started the processes."""
    return "LOCAL_WORLD_SIZE" in os.environ or _under_srun()


def local_rank() -> int:
    """Return this process's number on its machine."""
    return int(
        os.environ.get("LOCAL_RANK")
        or (os.environ.get("SLURM_LOCALID", "0") if _under_srun() else 0)
    )


def is_rank_zero() -> bool:
    """Return whether this is the process that writes models and runs, and talks to the user."""
    names = ["RANK", "LOCAL_RANK", *(["SLURM_PROCID"] if _under_srun() else [])]
    return next((os.environ[name] for name in names if name in os.environ), "0") == "0"


def layout(devices: int) -> tuple[int, int]:
    """Return the number of machines and of processes on each: a launcher's, or else 1 and `devices`."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        each = int(os.environ["LOCAL_WORLD_SIZE"])
        return int(os.environ["WORLD_SIZE"]) // each, each
    if _under_srun():
        machines = int(os.environ.get("SLURM_NNODES", 1))
        return machines, int(os.environ["SLURM_NTASKS"]) // machines
    return 1, devices


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_little_shared_memory() -> bool:
    """Return whether /dev/shm is too small for batches of pictures, as Docker's 64 MB are."""
    return Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free < 1 << 30


def keep_freed_memory() -> None:
    """Tell glibc to reuse the memory of large tensors, in place of handing it back and faulting it in again.

    It holds for the whole process, so only the command line calls it. A user's own MALLOC_ settings stay in charge.
    """
    if platform.libc_ver()[0] == "glibc" and not any(
        name.startswith("MALLOC_") for name in os.environ
    ):
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)  # The most that every glibc allows.
        libc.mallopt(trim_threshold, 256 << 20)


class Terminated(SystemExit):
    """SIGTERM arrived. Its exit status is 143."""


class _Interrupted(BaseException):
    """Ctrl-C, under a name that Lightning does not catch."""


def _stop(number: int, frame: object) -> NoReturn:
    raise _Interrupted if number == signal.SIGINT else Terminated(128 + number)


@contextmanager
def stoppable() -> Iterator[None]:
    """Make SIGINT and SIGTERM stop the work at once, unless the caller has a handler of its own.

    Left to itself, Lightning turns Ctrl-C and SIGTERM into exit 1 and exit 0, or ignores them.
    """
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [
        number
        for number, handler in usual.items()
        if in_main_thread and signal.getsignal(number) == handler
    ]
    for number in taken:
        signal.signal(number, _stop)
    try:
        yield
    except _Interrupted:
        raise KeyboardInterrupt from None
    finally:
        for number in taken:
            signal.signal(number, usual[number])  # type: ignore[arg-type]
