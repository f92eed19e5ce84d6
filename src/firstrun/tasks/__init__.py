"""The tasks. Each module here defines `TASK`; the task's parts are the modules of the same name in other packages."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from firstrun.config import Settings
from firstrun.errors import InputError, suggestion

Layer = Literal["datasets", "runs", "scoring", "pipelines", "demo", "report"]
SCORING = ("score", "compare", "report")


@dataclass(frozen=True)
class Option:
    """A flag that a task adds to some commands. It reaches the task's parts as a keyword argument."""

    name: str
    commands: tuple[str, ...]
    about: str
    value: str = "PATH"
    convert: Callable[[Any], Any] = Path

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


@dataclass(frozen=True)
class Task:
    name: str
    title: str
    settings: type[Settings]
    run_files: tuple[str, ...]  # What follows TEAM_runN in each file's name; the first is the headline run.
    headline: str
    unit: str  # What `compare` resamples.
    official_format: bool
    options: tuple[Option, ...] = ()
    needs_training: bool = True
    several_folders: bool = False  # Whether `train` takes more than one --data.
    most_runs: int = 999
    scored_files: int | None = None  # How many of `run_files` are named to `check` and `score`; all by default.
    published: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # By metric, then by run.
    shares: Mapping[Layer, str] = field(default_factory=dict)  # Parts that go by another name than the task's.

    def part(self, layer: Layer) -> Any:
        """Imported on first use, so that a command pays only for what it needs."""
        return import_module(f"firstrun.{layer}.{self.shares.get(layer, self.name)}")

    def options_of(self, command: str) -> dict[str, Option]:
        return {option.name: option for option in self.options if command in option.commands}

    def split(self, command: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The command's options among `given`, converted; and the rest."""
        known = self.options_of(command)
        options = {name: known[name].convert(given[name]) for name in known if given.get(name) is not None}
        return options, {name: value for name, value in given.items() if name not in known}

    def only_options(self, command: str, given: Mapping[str, Any]) -> dict[str, Any]:
        options, rest = self.split(command, given)
        if rest:
            known = ", ".join(self.options_of(command)) or "none"
            raise InputError(f"`{command} {self.name}` has no option {next(iter(rest))}; its options: {known}")
        return options


@cache
def all_tasks() -> dict[str, Task]:
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {module.TASK.name: module.TASK for module in modules if hasattr(module, "TASK")}


def find(name: str) -> Task:
    if name.lower() not in all_tasks():
        raise InputError(f"unknown task {name!r}; {suggestion(name.lower(), all_tasks())}")
    return all_tasks()[name.lower()]
