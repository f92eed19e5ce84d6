"""A model folder while it is trained: who may write to it, and whether a training may resume."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from firstrun.cluster import is_rank_zero
from firstrun.config import Settings, keys_in
from firstrun.datasets.splits import SPLIT, Split, read_split, write_split
from firstrun.engine.samples import FeatureSample
from firstrun.engine.tracking import Tracker
from firstrun.errors import FileError
from firstrun.io.companions import DESCRIPTION, refuse_newer, versions
from firstrun.io.files import MB, PARTIAL, is_whole, read_text, unwritable, write_text
from firstrun.version import FORMAT, __version__

MODEL = "model.ckpt"
# The settings that may differ when a training resumes. They say where and how to train, not what.
MAY_CHANGE = {
    "batch_size",
    "total_batch",
    "checkpointing",
    "compile",
    "pixels",
    "device",
    "devices",
    "workers",
    "logger",
}
_START_AFRESH = "choose another --out, or delete the folder"


class AlreadyTrained(Exception):
    """The folder holds this very training, finished, and no longer the stages to repeat its end."""


def refuse_other(path: Path, header: Mapping[str, object], task: str | None) -> None:
    """Raise FileError for a model of another task, or of a newer format."""
    if task is not None and header.get("task") != task:
        raise FileError(
            path, f"this model is for {header.get('task')}, not {task}; name another model folder"
        )
    refuse_newer(path, header["format"])


def known_settings(stored: Mapping[str, object], schema: type[Settings]) -> dict[str, Any]:
    """Return a value for each key of the schema: the stored one, or else its default."""
    return {key.name: stored.get(key.name, key.default) for key in fields(schema)}


def read_description(folder: Path, task: str) -> dict[str, Any] | None:
    """Read the model.json of the training in a folder. Returns None if it holds no checkpoint."""
    if not any(folder.glob("*.ckpt")):
        return None
    path = folder / DESCRIPTION
    if not path.exists():
        raise FileError(folder, f"holds checkpoints but no {DESCRIPTION}; {_START_AFRESH}")

    try:
        description = json.loads(read_text(path, 16 * MB))
    except ValueError:
        description = None
    is_complete = (
        isinstance(description, dict)
        and {"format", "task", "data"} <= description.keys()
        and isinstance(description.get("settings"), dict)
    )
    if not is_complete:
        raise FileError(path, f"the file is damaged; {_START_AFRESH}")
    refuse_other(path, description, task)
    return description


class ModelFolder:
    """The folder that a training writes.

    Args:
        preset: the name of the shipped preset that the settings come from, if any.
        typed: the keys that the user set.
        earlier: what `read_description` found in the folder.
        upgrade_stage: puts a stage's checkpoint in today's format.
    """

    def __init__(
        self,
        path: Path,
        task: str,
        settings: Settings,
        preset: str | None = None,
        typed: Sequence[str] = (),
        earlier: dict[str, Any] | None = None,
        upgrade_stage: Callable[[dict[str, Any]], dict[str, Any]] = dict,
    ) -> None:
        self.path = path
        self.task = task
        self.settings = settings
        self.preset = preset
        self.typed = list(typed)
        self.earlier = earlier or {}
        self.upgrade_stage = upgrade_stage
        self.fingerprint = ""  # Of the training data; `begin` sets it.
        # For each input, a few of the features that the final heads were fitted on. The saved
        # model must repeat them.
        self.samples: dict[str, FeatureSample] = {}
        self.tracker = Tracker(
            settings.logger, path, asdict(settings), self.earlier.get("tracker", {})
        )

        self._was_finished = "validation" in self.earlier
        self._stored_settings = asdict(settings)
        if self.earlier:
            self._stored_settings = known_settings(self.earlier["settings"], type(settings))
            self._refuse_changed_settings()

    def _refuse_changed_settings(self) -> None:
        stored = self._stored_settings
        # A decision key that is newer than the folder is free, since no stage depends on it.
        newer_keys = set(keys_in(type(self.settings), "decision")) - self.earlier["settings"].keys()
        free_keys = MAY_CHANGE | newer_keys
        if not self._was_finished or self.settings.epochs > stored["epochs"]:
            free_keys.add("epochs")

        changes = []
        for key, value in asdict(self.settings).items():
            if key not in free_keys and stored[key] != value:
                changes.append(f"{key}={stored[key]} (now {value})")
        if changes:
            raise FileError(
                self.path,
                f"was trained with {', '.join(changes)}; "
                f"only batch_size, devices and more epochs may change, so {_START_AFRESH}",
            )

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the folder against any other `train`, and end the tracker's run afterwards."""
        if not is_rank_zero():
            yield
            return

        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise FileError(
                self.path, "another `train` is using this folder; wait, or choose another --out"
            ) from None
        except OSError as error:
            raise unwritable(self.path, error) from None

        status = "failed"
        try:
            for leftover in self.path.glob(f".*{PARTIAL}"):  # From a training that was killed.
                leftover.unlink()
            yield
            status = "success"
        finally:
            self.tracker.close(status)
            lock.release()

    def begin(self, fingerprint: str, *also_known_as: str) -> None:
        """Refuse other data than the folder was trained on, and record this data's digest.

        Raises:
            AlreadyTrained: if there is nothing left to do.
        """
        if self.earlier and self.earlier["data"] not in (fingerprint, *also_known_as):
            raise FileError(
                self.path,
                f"was trained on other data, metadata, labels or --validation; {_START_AFRESH}",
            )
        self.fingerprint = fingerprint
        has_same_epochs = self.settings.epochs == self._stored_settings["epochs"]
        if self.earlier.get("pruned") and has_same_epochs and is_whole(self.path / MODEL):
            raise AlreadyTrained
        self.describe()

    def kept_split(
        self, items: Sequence[object], validation: int, make: Callable[[], Split]
    ) -> Split:
        """Return the split that the folder's stages were trained with, or else make and write one.

        Args:
            items: the names of the items, as split.csv lists them.
            validation: how many of the last items are those of a named validation set.
        """
        path = self.path / SPLIT
        if self.earlier and path.exists():
            return read_split(path, items, validation, getattr(self.settings, "refit", False))
        split = make()
        if is_rank_zero():
            write_split(path, items, split)
        return split

    def describe(self, **results: object) -> None:
        """Write model.json, with the `results` of a training that has finished."""
        if not is_rank_zero():
            return
        if self._was_finished and not results:
            return  # A finished model keeps its description until another has finished.
        description = {
            "format": FORMAT,
            "firstrun": __version__,
            "task": self.task,
            "preset": self.preset,
            "typed": self.typed,
            "settings": asdict(self.settings),
            "without_effect": sorted(self.settings.unused_keys()),
            "data": self.fingerprint,
            "versions": versions(),
            "tracker": self.tracker.state,
            **results,
        }
        write_text(self.path / DESCRIPTION, json.dumps(description, indent=2) + "\n")

    def finish(self, validation: Mapping[str, object], usage: Mapping[str, object]) -> None:
        """Record the validation figures and the command, and delete what no later one needs."""
        self.tracker.log("final", validation)
        # The refit's checkpoint is large, and more epochs would repeat that stage anyway.
        refit = self.path / "backbone-refit.ckpt"
        self.describe(
            validation=validation, pruned=refit.exists(), **usage, resumed=bool(self.earlier)
        )
        refit.unlink(missing_ok=True)
