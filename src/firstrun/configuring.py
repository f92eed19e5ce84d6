"""Which settings a command runs with: from the presets, a stored model and what the user typed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Self

from firstrun.config import OWN_CLASSES, Settings, keys_in, presets, read_preset, typed
from firstrun.engine.folder import known_settings
from firstrun.errors import FileError, InputError, abbreviated
from firstrun.io.terminal import note, warn
from firstrun.migrations.folders import RETIRED_KEYS
from firstrun.tasks import Own, Task


@dataclass(frozen=True)
class Request(Generic[Own]):
    """The settings that a user asks for: a shipped `preset`, what --config has `chosen`, and typed `overrides`."""

    task: Task[Own, Any]
    preset: str | None
    chosen: dict[str, Any]
    overrides: dict[str, Any]

    @classmethod
    def of(
        cls,
        task: Task[Own, Any],
        config: str | os.PathLike[str] | None,
        overrides: Mapping[str, object],
    ) -> Self:
        name, schema = os.fspath(config or "default"), task.settings
        chosen = (
            read_preset(schema, task.name, name, RETIRED_KEYS.get(task.name, ())) if config else {}
        )
        return cls(
            task, name if name in presets(task.name) else None, chosen, typed(schema, overrides)
        )

    @property
    def own(self) -> dict[str, Any]:
        """What the user set, by hand or in a file of their own."""
        return self.overrides if self.preset else self.chosen | self.overrides

    def _preset_values(self) -> dict[str, Any]:
        values = read_preset(self.task.settings, self.task.name, "default") | self.chosen
        if "batch_size" in self.own and "total_batch" in values:
            values["total_batch"] = None
        return values

    def from_preset(self) -> dict[str, Any]:
        """Return the values that come from the shipped presets, and that the user did not set."""
        return {key: value for key, value in self._preset_values().items() if key not in self.own}

    def for_training(self, earlier: Mapping[str, Any] | None = None) -> Own:
        """Return the settings to train with. Those of an `earlier` training win over a preset that has changed."""
        schema = self.task.settings
        values = self._preset_values()
        if earlier and self._is_same_request(earlier, values):
            stored, typed_then = (
                known_settings(earlier["settings"], schema),
                earlier.get("typed", ()),
            )
            in_both = earlier["settings"].keys() & values
            values |= {
                key: stored[key] for key in keys_in(schema, "model") if key not in typed_then
            }
            values |= {key: stored[key] for key in keys_in(schema, "decision") if key in in_both}
        return schema(**values | self.own)

    def _is_same_request(self, earlier: Mapping[str, Any], values: Mapping[str, object]) -> bool:
        no_longer_typed = set(earlier.get("typed", ())) - self.own.keys()
        return earlier.get("preset") == self.preset and not no_longer_typed & values.keys()

    def for_checkpoint(self, place: Path, trained: Mapping[str, object]) -> Own:
        """Return a model's own settings, with the changes that prediction allows."""
        schema = self.task.settings
        stored, fixed = known_settings(trained, schema), keys_in(schema, "model")
        if changed := [
            f"{key}={stored[key]}"
            for key in fixed
            if self.overrides.get(key, stored[key]) != stored[key]
        ]:
            raise FileError(
                place, f"was trained with {changed[0]}, which `predict` cannot change; train again"
            )
        backbones = [key for key in stored if key.endswith("backbone")]
        kept = fixed + backbones if self.preset else fixed
        if passed := [
            f"{key}={stored[key]}"
            for key in kept
            if self.chosen.get(key, stored[key]) != stored[key]
        ]:
            warn(f"{place} was trained with {', '.join(passed)}, which --config cannot change")
        values = (
            stored
            | {key: value for key, value in self.chosen.items() if key not in kept}
            | self.overrides
        )
        for key in (
            key for key in backbones if key not in self.own
        ):  # A checkpoint never imports code by itself.
            name = values[key]
            if ":" in name and not (
                name.startswith("hf:") or name in OWN_CLASSES or Path(name).exists()
            ):
                raise FileError(
                    place,
                    f"was trained with a class of your own; name it again, as in {key}={name}",
                )
        return schema(**values)

    def for_rule(self, start: Mapping[str, object]) -> Own:
        """Return the settings of `write-run`, which applies only a rule: `start`, and what the user chose over it."""
        keys = self.task.rule_keys
        if others := [key for key in self.overrides if key not in keys]:
            raise InputError(
                f"{others[0]} needs the network, so give it to `predict`; `write-run` takes {abbreviated(keys)}"
            )
        if passed := [key for key in self.chosen if key not in keys]:
            note(f"Only `predict` applies {', '.join(passed)} of --config")
        values = {**start, **self.chosen, **self.overrides}
        return self.task.settings(**{key: values[key] for key in keys if key in values})

    def warn_of_unused(self, settings: Settings, also: frozenset[str] = frozenset()) -> None:
        """Warn of the user's keys that have no effect."""
        if unused := sorted((settings.unused_keys() | also) & self.own.keys()):
            warn(f"{', '.join(unused)}: no effect on {self.task.name} with these settings")
