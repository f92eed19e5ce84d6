"""What the benchmarks share: timing whole commands, and writing the results with the hardware."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from firstrun.cluster import cores
from firstrun.io.companions import versions
from firstrun.io.files import write_text
from firstrun.io.terminal import note, table

# One result: what was measured, how, the figure (None if it was not measured), and its unit.
Row = tuple[str, str, float | None, str]
HEADER = ("what", "how", "figure", "unit")

# A child inherits its parent's peak memory on Linux, so this small process stands between the two.
# It runs a command, and writes the seconds and the peak megabytes to the file that is named first.
_WATCHER = """import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[2:])
units_per_megabyte = 1 << 20 if sys.platform == "darwin" else 1 << 10
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / units_per_megabyte
open(sys.argv[1], "w").write(f"{time.perf_counter() - start} {peak}")
sys.exit(status)"""


class Cost(NamedTuple):
    """What a process took, and what it printed. Costs compare by their time first."""

    seconds: float
    megabytes: float  # At the peak.
    output: str


def cost(*words: object) -> Cost:
    """Run a command, and measure its whole process, start-up included."""
    with tempfile.NamedTemporaryFile("r") as result:
        command = [sys.executable, "-c", _WATCHER, result.name, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{words} failed:\n{done.stderr[-2000:]}")
        seconds, megabytes = result.read().split()
    return Cost(float(seconds), float(megabytes), done.stdout)


def firstrun(*words: object) -> Cost:
    """Run a firstrun command in a new process, and measure it."""
    return cost(sys.executable, "-m", "firstrun", *words)


def timed(work: Callable[[], Any]) -> float:
    """Return the seconds that a call takes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def empty_cache(folder: Path) -> None:
    """Give this process and its children a new, empty cache inside `folder`."""
    os.environ["FIRSTRUN_CACHE"] = tempfile.mkdtemp(prefix="cache-", dir=folder)


def _cpu_name() -> str:
    """Return the processor's model where Linux lists it, and otherwise its architecture."""
    listing = Path("/proc/cpuinfo")
    if listing.exists():
        for line in listing.read_text().splitlines():
            if "model name" in line:
                return line.split(":")[1].strip()
    return platform.machine()


def hardware() -> dict[str, Any]:
    """Describe the machine that the figures were measured on."""
    import torch

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    return {"cpu": _cpu_name(), "cores": cores(), "gpu": gpu, "system": platform.system()}


def _rounded(row: Row) -> tuple[str, str, float | str, str]:
    what, how, figure, unit = row
    if figure is None:
        return what, how, "not measured", unit
    return what, how, round(figure, 2), unit


def run(
    parts: Mapping[str, Callable[[Path], Iterable[Row]]], chosen: Sequence[str], out: Path
) -> None:
    """Run some parts of a benchmark, print their results as a table, and save them.

    Args:
        parts: Each takes a temporary folder, and yields rows. Each starts with an empty cache.
        chosen: The names of the parts to run. With none, all run.
        out: The JSON file to write.
    """
    for name in chosen:
        if name not in parts:
            sys.exit(f"no part called {name}; choose from {', '.join(parts)}")

    rows = []
    for name in chosen or parts:
        with tempfile.TemporaryDirectory(prefix="firstrun-") as folder:
            empty_cache(Path(folder))
            for row in parts[name](Path(folder)):
                note(" | ".join(str(cell) for cell in row))
                rows.append(row)

    results = {
        "hardware": hardware(),
        "versions": versions(),
        "rows": [dict(zip(HEADER, row, strict=True)) for row in rows],
    }
    write_text(out, json.dumps(results, indent=2) + "\n")
    print(results["hardware"])
    print(results["versions"])
    print(table(HEADER, [_rounded(row) for row in rows]))
