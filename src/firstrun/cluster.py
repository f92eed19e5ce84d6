"""Where this process stands among those that Lightning, torchrun or SLURM started."""

import os


def _under_srun() -> bool:
    # A batch script or an interactive shell has SLURM_NTASKS too, but is one process.
    interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return "SLURM_STEP_ID" in os.environ and int(os.environ.get("SLURM_NTASKS", 1)) > 1 and not interactive


class Dismissed(Exception):
    """Raised in every process but the leader, once the work that can be shared is done."""


def dismiss_followers() -> None:
    """Only the leader goes on from here."""
    if not is_leader():
        raise Dismissed


def has_launcher() -> bool:
    """Whether torchrun or srun started the processes."""
    return "LOCAL_WORLD_SIZE" in os.environ or _under_srun()


def local_rank() -> int:
    """This process's number on its machine."""
    return int(os.environ.get("LOCAL_RANK") or (os.environ.get("SLURM_LOCALID", "0") if _under_srun() else 0))


def is_leader() -> bool:
    """Only the leader writes models and runs, and talks to the user."""
    names = ["RANK", "LOCAL_RANK", *(["SLURM_PROCID"] if _under_srun() else [])]
    return next((os.environ[name] for name in names if name in os.environ), "0") == "0"


def layout(devices: int) -> tuple[int, int]:
    """Machines, and processes on each: as an outside launcher arranged them, or `devices` on this machine."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        each = int(os.environ["LOCAL_WORLD_SIZE"])
        return int(os.environ["WORLD_SIZE"]) // each, each
    if _under_srun():
        machines = int(os.environ.get("SLURM_NNODES", 1))
        return machines, int(os.environ["SLURM_NTASKS"]) // machines
    return 1, devices


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
