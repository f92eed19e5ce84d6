"""What a command really ran on, and for how long; for model.json and a run's JSON."""

import os
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from firstrun.datasets.benchmark import Benchmark


@dataclass
class Usage:
    """One command's record. The settings only say `auto`, so `devices.running` fills `runtime`."""

    command: str
    runtime: dict[str, object] = field(default_factory=dict)
    started: float = field(default_factory=time.monotonic)

    @property
    def record(self) -> dict[str, object]:
        seconds = round(time.monotonic() - self.started, 1)
        # A method that never asks for a device, such as the SVMs, computes on the CPU.
        runtime = self.runtime or {"device": "cpu", "devices": 1, "precision": "32"}
        return {"command": self.command, "runtime": runtime, "seconds": seconds}


_CURRENT: ContextVar[Usage | None] = ContextVar("usage", default=None)


@contextmanager
def recording(command: str) -> Iterator[Usage]:
    """Time a command, and note the runtime that it uses."""
    usage = Usage(command)
    token = _CURRENT.set(usage)
    try:
        yield usage
    finally:
        _CURRENT.reset(token)


def note_runtime(runtime: Mapping[str, object]) -> None:
    """Tell the command what it runs on. The first runtime counts, since a later one only checks."""
    usage = _CURRENT.get()
    if usage and not usage.runtime:
        usage.runtime = dict(runtime)


def command_line(
    name: str, benchmark: Benchmark, flags: Mapping[str, object], values: Mapping[str, object]
) -> str:
    """Return the shell command that does what a call from Python or from the shell did.

    Args:
        name: the command's, such as `train`.
        flags: its own arguments, by their flags' names. A list is given flag by flag.
        values: the task's options and the settings.
    """
    words = ["firstrun", name, benchmark.name]
    for flag, given in flags.items():
        for value in given if isinstance(given, list) else [given]:
            if value is not None:
                words += [f"--{flag}", _text_of(value)]

    options = benchmark.options_of(name)
    for key, value in values.items():
        if key not in options:
            words.append(f"{key}={_text_of(value)}")
        elif value is not None:
            words += [options[key].flag, _text_of(value)]
    return shlex.join(words)


def _text_of(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__name__"):  # A backbone's class or function.
        return f"{value.__module__}:{value.__name__}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value)
