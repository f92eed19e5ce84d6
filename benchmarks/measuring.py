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

Row = tuple[
    str, str, float | None, str
]  # What, how, the figure (None if not measured), and its unit.
# A child inherits its parent's peak memory on Linux, so a small process stands between the two.
_WATCHER = """import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[2:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
open(sys.argv[1], "w").write(f"{time.perf_counter() - start} {peak}")
sys.exit(status)"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def cost(*words: object) -> Cost:
    """Of a whole process."""
    with tempfile.NamedTemporaryFile("r") as result:
        done = subprocess.run(
            [sys.executable, "-c", _WATCHER, result.name, *map(str, words)],
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{words} failed:\n{done.stderr[-2000:]}")
        seconds, megabytes = map(float, result.read().split())
    return Cost(seconds, megabytes, done.stdout)


def firstrun(*words: object) -> Cost:
    return cost(sys.executable, "-m", "firstrun", *words)


def timed(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def empty_cache(folder: Path) -> None:
    os.environ["FIRSTRUN_CACHE"] = tempfile.mkdtemp(prefix="cache-", dir=folder)


def hardware() -> dict[str, Any]:
    import torch

    listing = Path("/proc/cpuinfo")
    models = (
        [
            line.split(":")[1].strip()
            for line in listing.read_text().splitlines()
            if "model name" in line
        ]
        if listing.exists()
        else []
    )
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    return {
        "cpu": next(iter(models), platform.machine()),
        "cores": cores(),
        "gpu": gpu,
        "system": platform.system(),
    }


def run(
    parts: Mapping[str, Callable[[Path], Iterable[Row]]], chosen: Sequence[str], out: Path
) -> None:
    if unknown := [name for name in chosen if name not in parts]:
        sys.exit(f"no part called {unknown[0]}; choose from {', '.join(parts)}")
    rows, header = [], ("what", "how", "figure", "unit")
    for name in chosen or parts:
        with tempfile.TemporaryDirectory(prefix="firstrun-") as folder:
            empty_cache(Path(folder))
            for row in parts[name](Path(folder)):
                note(" | ".join(map(str, row)))
                rows.append(row)
    results = {
        "hardware": hardware(),
        "versions": versions(),
        "rows": [dict(zip(header, row, strict=True)) for row in rows],
    }
    write_text(out, json.dumps(results, indent=2) + "\n")
    print(results["hardware"], results["versions"], sep="\n")
    print(
        table(
            header,
            [
                (what, how, "not measured" if figure is None else round(figure, 2), unit)
                for what, how, figure, unit in rows
            ],
        )
    )
