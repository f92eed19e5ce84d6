"""This process: its rank among those that were started together, its machine, and its signals.

Lightning, torchrun or SLURM's srun may have started several processes. Each says so in the
environment, which is read here without loading torch.
"""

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

_MEBIBYTE = 1 << 20
_MIN_SHARED_MEMORY = 1024 * _MEBIBYTE

# The numbers of two parameters of glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def _under_srun() -> bool:
    """Return whether srun started this process, as one of several."""
    # A batch script or an interactive shell has SLURM_NTASKS too, but is one process.
    is_interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return (
        "SLURM_STEP_ID" in os.environ
        and int(os.environ.get("SLURM_NTASKS", 1)) > 1
        and not is_interactive
    )


class WorkerDone(Exception):
    """Raised in every process but rank 0, once the work that processes can share is done."""


def exit_unless_rank_zero() -> None:
    """End this process by raising `WorkerDone`, unless it is rank 0."""
    if not is_rank_zero():
        raise WorkerDone


def has_launcher() -> bool:
    """Return whether torchrun or srun started the processes."""
    return "LOCAL_WORLD_SIZE" in os.environ or _under_srun()


def local_rank() -> int:
    """Return this process's number on its machine."""
    if os.environ.get("LOCAL_RANK"):
        return int(os.environ["LOCAL_RANK"])
    if _under_srun():
        return int(os.environ.get("SLURM_LOCALID", "0"))
    return 0


def is_rank_zero() -> bool:
    """Return whether this is the process that writes models and runs, and talks to the user."""
    variables = ["RANK", "LOCAL_RANK"]
    if _under_srun():
        variables.append("SLURM_PROCID")

    for variable in variables:  # The first that is set decides.
        if variable in os.environ:
            return os.environ[variable] == "0"
    return True


def layout(devices: int) -> tuple[int, int]:
    """Return the number of machines, and the number of processes on each.

    A launcher fixes both. Without one, there are `devices` processes on one machine.
    """
    if "LOCAL_WORLD_SIZE" in os.environ:
        per_machine = int(os.environ["LOCAL_WORLD_SIZE"])
        machines = int(os.environ["WORLD_SIZE"]) // per_machine
        return machines, per_machine
    if _under_srun():
        machines = int(os.environ.get("SLURM_NNODES", 1))
        per_machine = int(os.environ["SLURM_NTASKS"]) // machines
        return machines, per_machine
    return 1, devices


def cores() -> int:
    """Return the number of CPU cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def has_little_shared_memory() -> bool:
    """Return whether /dev/shm is too small for batches of pictures, as Docker's 64 MB are."""
    if not Path("/dev/shm").is_dir():
        return False
    return shutil.disk_usage("/dev/shm").free < _MIN_SHARED_MEMORY


def keep_freed_memory() -> None:
    """Tell glibc to reuse the memory of large tensors.

    By default it hands that memory back to the system, and then has to fault it in again. The
    change holds for the whole process, so only the command line makes it. A user's own MALLOC_
    settings stay in charge.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    if any(variable.startswith("MALLOC_") for variable in os.environ):
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MEBIBYTE)  # The largest value that every glibc allows.
    libc.mallopt(_M_TRIM_THRESHOLD, 256 * _MEBIBYTE)


class Terminated(SystemExit):
    """SIGTERM arrived. Its exit status is 143."""


class _Interrupted(BaseException):
    """Ctrl-C, under a name that Lightning does not catch."""


def _stop(signal_number: int, frame: object) -> NoReturn:
    if signal_number == signal.SIGINT:
        raise _Interrupted
    raise Terminated(128 + signal_number)  # As a shell reports a process that a signal ended.


@contextmanager
def stoppable() -> Iterator[None]:
    """Make SIGINT and SIGTERM stop the work at once, unless the caller has a handler of its own.

    Left to itself, Lightning turns Ctrl-C and SIGTERM into exit 1 and exit 0, or ignores them.
    """
    default_handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    replaced = []
    if threading.current_thread() is threading.main_thread():  # No other may set a handler.
        for signal_number, default_handler in default_handlers.items():
            if signal.getsignal(signal_number) == default_handler:
                signal.signal(signal_number, _stop)
                replaced.append(signal_number)
    try:
        yield
    except _Interrupted:
        raise KeyboardInterrupt from None
    finally:
        for signal_number in replaced:
            signal.signal(signal_number, default_handlers[signal_number])  # type: ignore[arg-type]
