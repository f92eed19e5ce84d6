"""The table of tasks. Each joins one benchmark, from `datasets/`, to one baseline, from `models/`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from firstrun.baseline import Baseline
from firstrun.datasets import events, lifelog, places, plants, rooms
from firstrun.datasets.benchmark import Benchmark, Option
from firstrun.errors import InputError, suggestion
from firstrun.models import events as event_models
from firstrun.models import lifelog as lifelog_models
from firstrun.models import places as place_models
from firstrun.models import plants as plant_models
from firstrun.models import rooms as room_models


@dataclass(frozen=True)
class Task:
    benchmark: Benchmark
    baseline: Baseline[Any, Any, Any]  # Each family has types of its own.

    @property
    def name(self) -> str:
        return self.benchmark.name

    @property
    def options(self) -> tuple[Option, ...]:
        return (*self.benchmark.options, *self.baseline.options)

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


TASKS = (
    Task(lifelog.editions.ADLT2018, lifelog_models.settings.ACTIVITIES),
    Task(lifelog.editions.LMRT2018, lifelog_models.settings.RETRIEVAL),
    Task(plants.editions.PLANT2014, plant_models.settings.BASELINE),
    Task(plants.editions.PLANT2025, plant_models.settings.PLOTS),
    Task(places.editions.ROBOT2009, place_models.settings.BASELINE),
    Task(rooms.editions.ROBOT2014, room_models.settings.BASELINE),
    Task(events.editions.SEM2015, event_models.settings.BASELINE),
)


def all_tasks() -> dict[str, Task]:
    return {task.name: task for task in TASKS}


def find(name: str) -> Task:
    if name.lower() not in all_tasks():
        raise InputError(f"unknown task {name!r}; {suggestion(name.lower(), all_tasks())}")
    return all_tasks()[name.lower()]
