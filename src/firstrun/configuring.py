"""Which settings a command runs with: from the presets, a stored model and what the user typed.

In a new training, each of these overrides the one before: the preset `default`, then `--config`,
then `key=value`. A training that resumes, and a prediction, start from the model's stored settings.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Self

from firstrun.config import Settings, keys_in, presets, read_preset, typed
from firstrun.engine.folder import MAY_CHANGE, MODEL, known_settings, read_description
from firstrun.errors import FileError, InputError, abbreviated
from firstrun.io.companions import DESCRIPTION
from firstrun.io.terminal import note, warn
from firstrun.migrations.folders import RETIRED_KEYS, upgrade_settings
from firstrun.tasks import Task, TaskSettings


@dataclass(frozen=True)
class Request(Generic[TaskSettings]):
    """The settings that a user asks for.

    Attributes:
        task: the task that they are for.
        preset: the name of the shipped preset; None if --config names a file of the user's.
        chosen: the values in that preset or file. It is empty without --config.
        overrides: the values given as `key=value`, or as keyword arguments.
        repeated: the model.json of the model that --config names, if it names one.
    """

    task: Task[TaskSettings, Any]
    preset: str | None
    chosen: dict[str, Any]
    overrides: dict[str, Any]
    repeated: dict[str, Any] | None = None

    @classmethod
    def of(
        cls,
        task: Task[TaskSettings, Any],
        config: str | os.PathLike[str] | None,
        overrides: Mapping[str, object],
    ) -> Self:
        """Read `config`, and convert and check its values and the `overrides`."""
        name = os.fspath(config or "default")
        preset = name if name in presets(task.name) else None
        typed_overrides = typed(task.settings, overrides)
        path = Path(name)
        if not preset and (path.is_dir() or path.name in (DESCRIPTION, MODEL)):
            return cls._repeating(task, path if path.is_dir() else path.parent, typed_overrides)

        chosen = {}
        if config:
            retired = RETIRED_KEYS.get(task.name, ())
            chosen = read_preset(task.settings, task.name, name, retired)
        return cls(task, preset, chosen, typed_overrides)

    @classmethod
    def _repeating(
        cls, task: Task[TaskSettings, Any], model: Path, overrides: dict[str, Any]
    ) -> Self:
        """Return the request for the settings that a model was trained with."""
        description = read_description(model, task.name)
        if description is None:
            raise FileError(model, "holds no model; name a preset, a YAML file or a model's folder")
        stored = upgrade_settings(description["settings"], description["format"])
        stored = known_settings(stored, task.settings)

        values = {}
        for key, value in stored.items():
            # Where to compute is this command's choice. A smaller batch would tune differently.
            if key not in overrides and (key not in MAY_CHANGE or "batch" in key):
                values[key] = value
        _refuse_importing(model, values)
        chosen = typed(task.settings, values, where=f"{model / DESCRIPTION}: ")
        return cls(task, None, chosen, overrides, repeated=description)

    def note_other_data(self, fingerprints: Sequence[str]) -> None:
        """Say so, if the training that is repeated had other data or options than this one."""
        if not self.repeated or self.repeated["data"] in fingerprints:
            return
        warning = "the model of --config was trained on other data, labels or --validation"
        if "command" in self.repeated:
            warning += f", by: {self.repeated['command']}"
        warn(warning)

    @property
    def user_values(self) -> dict[str, Any]:
        """The user's own values: those set by hand, or in a file that is no shipped preset."""
        if self.preset:
            return self.overrides
        return self.chosen | self.overrides

    def _preset_values(self) -> dict[str, Any]:
        """Return the preset `default`, overridden by --config."""
        values = read_preset(self.task.settings, self.task.name, "default")
        values.update(self.chosen)
        if "batch_size" in self.user_values and "total_batch" in values:
            # Otherwise the preset's total would fix the size of a step, whatever the user set.
            values["total_batch"] = None
        return values

    def from_preset(self) -> dict[str, Any]:
        """Return the values that come from the shipped presets, and that the user did not set."""
        return {
            key: value
            for key, value in self._preset_values().items()
            if key not in self.user_values
        }

    def for_training(self, earlier: Mapping[str, Any] | None = None) -> TaskSettings:
        """Return the settings to train with.

        Args:
            earlier: the model.json of a training that is to be resumed. If the user asks for the
                same again, its settings win over a preset that has changed since.
        """
        values = self._preset_values()
        if earlier and self._is_same_request(earlier, values):
            values.update(self._inherited(earlier, values))
        values.update(self.user_values)
        return self.task.settings(**values)

    def _is_same_request(self, earlier: Mapping[str, Any], values: Mapping[str, object]) -> bool:
        """Return whether the preset is the same, and the user still overrides the same of it."""
        no_longer_typed = set(earlier.get("typed", ())) - self.user_values.keys()
        falls_back_to_preset = any(key in values for key in no_longer_typed)
        return earlier.get("preset") == self.preset and not falls_back_to_preset

    def _inherited(
        self, earlier: Mapping[str, Any], preset_values: Mapping[str, object]
    ) -> dict[str, Any]:
        """Return the stored values that a resumed training takes in place of today's preset."""
        schema = self.task.settings
        stored = known_settings(earlier["settings"], schema)
        typed_earlier = earlier.get("typed", ())

        inherited = {}
        for key in keys_in(schema, "model"):
            if key not in typed_earlier:
                inherited[key] = stored[key]
        for key in keys_in(schema, "decision"):
            if key in earlier["settings"] and key in preset_values:
                inherited[key] = stored[key]
        return inherited

    def for_checkpoint(self, place: Path, trained: Mapping[str, object]) -> TaskSettings:
        """Return a model's settings, with the changes that prediction allows.

        To change what training fixed is an error with `key=value`. With --config, which may well
        be a file for training too, it only gets a warning.

        Args:
            place: the model's path, for messages.
            trained: the settings that the model stores.
        """
        schema = self.task.settings
        stored = known_settings(trained, schema)
        fixed_keys = keys_in(schema, "model")
        backbone_keys = [key for key in stored if key.endswith("backbone")]

        refused = _contradicted(stored, self.overrides, fixed_keys)
        if refused:
            raise FileError(
                place, f"was trained with {refused[0]}, which `predict` cannot change; train again"
            )

        # The user may name a backbone again, but a shipped preset must not swap it.
        protected_keys = fixed_keys + backbone_keys if self.preset else fixed_keys
        ignored = _contradicted(stored, self.chosen, protected_keys)
        if ignored:
            warn(f"{place} was trained with {', '.join(ignored)}, which --config cannot change")

        values = dict(stored)
        for key, value in self.chosen.items():
            if key not in protected_keys:
                values[key] = value
        values.update(self.overrides)

        _refuse_importing(
            place, {key: values[key] for key in values.keys() - self.user_values.keys()}
        )
        return schema(**values)

    def for_rule(self, start: Mapping[str, object]) -> TaskSettings:
        """Return the settings of `write-run`, which applies only a decision rule.

        Args:
            start: the values that hold where the user chose none, such as an earlier run's.
        """
        rule_keys = self.task.rule_keys
        refused = [key for key in self.overrides if key not in rule_keys]
        if refused:
            raise InputError(
                f"{refused[0]} needs the network, so give it to `predict`; "
                f"`write-run` takes {abbreviated(rule_keys)}"
            )
        ignored = [key for key in self.chosen if key not in rule_keys]
        if ignored:
            note(f"Only `predict` applies {', '.join(ignored)} of --config")

        values = {**start, **self.chosen, **self.overrides}
        rule_values = {key: values[key] for key in rule_keys if key in values}
        return self.task.settings(**rule_values)

    def warn_of_unused(self, settings: Settings, also: frozenset[str] = frozenset()) -> None:
        """Warn of the user's keys that have no effect with these settings, or are among `also`."""
        without_effect = settings.unused_keys() | also
        # A model's description lists every key, whether or not anyone set it.
        set_by_user = self.overrides if self.repeated else self.user_values
        unused = sorted(without_effect & set_by_user.keys())
        if unused:
            warn(f"{', '.join(unused)}: no effect on {self.task.name} with these settings")


def _contradicted(
    stored: Mapping[str, Any], requested: Mapping[str, Any], keys: Iterable[str]
) -> list[str]:
    """Return "key=stored value" for each of the keys that is requested with another value."""
    contradicted = []
    for key in keys:
        if requested.get(key, stored[key]) != stored[key]:
            contradicted.append(f"{key}={stored[key]}")
    return contradicted


def _refuse_importing(model: Path, stored: Mapping[str, Any]) -> None:
    """Refuse a stored backbone that names a class. A model never imports code by itself."""
    for key, name in sorted(stored.items()):
        if not key.endswith("backbone") or ":" not in name or name.startswith("hf:"):
            continue
        if not Path(name).exists():
            raise FileError(
                model, f"was trained with a class of your own; name it again, as in {key}={name}"
            )
