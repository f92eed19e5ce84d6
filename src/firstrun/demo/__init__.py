"""Generated data in the real layouts, with a signal to learn. Each task's module has `make(folder) -> Demo`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Demo:
    """Where the data lies, and each command's options. `chance` is a run, as text, that never looked at the media."""

    train: Path
    test: Path
    truth: Path
    chance: Mapping[str, str]
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
