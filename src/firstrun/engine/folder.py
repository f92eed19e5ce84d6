"""A model folder while it is being trained: who may write to it, and whether a training may resume in it."""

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
from firstrun.io.companions import refuse_newer
from firstrun.io.files import MB, PARTIAL, is_whole, read_text, unwritable, write_text
from firstrun.version import FORMAT, __version__

MODEL, DESCRIPTION = "model.ckpt", "model.json"
# They say where and how to train, not what.
MAY_CHANGE = {"batch_size", "total_batch", "checkpointing", "compile", "pixels"}
MAY_CHANGE |= {"device", "devices", "workers", "logger"}
_AFRESH = "choose another --out, or delete the folder"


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
    """Read the model.json of the training that a folder holds. Returns None if it holds no checkpoint."""
    path = folder / DESCRIPTION
    if not any(folder.glob("*.ckpt")):
        return None
    if not path.exists():
        raise FileError(folder, f"holds checkpoints but no {DESCRIPTION}; {_AFRESH}")
    try:
        description = json.loads(read_text(path, 16 * MB))
        description |= {key: description[key] for key in ("format", "task", "data")}
        description["settings"] = {**description["settings"]}
    except (ValueError, KeyError, TypeError):
        raise FileError(path, f"the file is damaged; {_AFRESH}") from None
    refuse_other(path, description, task)
    return description


class ModelFolder:
    """The folder that a training writes. `preset` names the settings' shipped source; `typed` has the user's keys.

    `earlier` is what `read_description` found in the folder, and `upgrade_stage` puts its stages in today's format.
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
        self.path, self.task, self.settings, self.preset = path, task, settings, preset
        self.typed, self.upgrade_stage = list(typed), upgrade_stage
        self.earlier = earlier or {}
        self.fingerprint = ""
        # For each input, some of the features that the final heads were fitted on. The saved model must repeat them.
        self.samples: dict[str, FeatureSample] = {}
        self.tracker = Tracker(
            settings.logger, path, asdict(settings), self.earlier.get("tracker", {})
        )
        self._stored = (
            known_settings(self.earlier["settings"], type(settings))
            if self.earlier
            else asdict(settings)
        )
        self._finished = "validation" in self.earlier
        self._refuse_changes()

    def _refuse_changes(self) -> None:
        now = {key: value for key, value in asdict(self.settings).items() if key not in MAY_CHANGE}
        for key in keys_in(type(self.settings), "decision"):
            if key not in self.earlier.get(
                "settings", now
            ):  # It is newer than the folder, and no stage depends on it.
                now.pop(key, None)
        if not self._finished or self.settings.epochs > self._stored["epochs"]:
            del now["epochs"]
        changed = [
            f"{key}={self._stored[key]} (now {value})"
            for key, value in now.items()
            if self._stored[key] != value
        ]
        if changed:
            allowed = "only batch_size, devices and more epochs may change"
            raise FileError(
                self.path, f"was trained with {', '.join(changed)}; {allowed}, so {_AFRESH}"
            )

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the folder against any other `train`."""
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
            for leftover in self.path.glob(f".*{PARTIAL}"):
                leftover.unlink()
            yield
            status = "success"
        finally:
            self.tracker.close(status)
            lock.release()

    def begin(self, fingerprint: str, *also_known_as: str) -> None:
        """Refuse other data than the folder was trained on, and record this data's digest. Call it before training."""
        if self.earlier and self.earlier["data"] not in (fingerprint, *also_known_as):
            raise FileError(
                self.path, f"was trained on other data, metadata, labels or --validation; {_AFRESH}"
            )
        self.fingerprint = fingerprint
        same_length = self.settings.epochs == self._stored["epochs"]
        if self.earlier.get("pruned") and same_length and is_whole(self.path / MODEL):
            raise AlreadyTrained
        self.describe()

    def kept_split(
        self, items: Sequence[object], validation: int, make: Callable[[], Split]
    ) -> Split:
        """Return the split that the folder's stages were trained with; or else make one, and write it there."""
        path = self.path / SPLIT
        if self.earlier and path.exists():
            return read_split(path, items, validation, getattr(self.settings, "refit", False))
        split = make()
        if is_rank_zero():
            write_split(path, items, split)
        return split

    def describe(self, **finished: object) -> None:
        """Write model.json. A finished model keeps its own until another has finished."""
        if is_rank_zero() and (finished or not self._finished):
            description = {
                "format": FORMAT,
                "firstrun": __version__,
                "task": self.task,
                "preset": self.preset,
                "typed": self.typed,
                "settings": asdict(self.settings),
                "data": self.fingerprint,
                "tracker": self.tracker.state,
            }
            write_text(self.path / DESCRIPTION, json.dumps(description | finished, indent=2) + "\n")

    def finish(self, validation: Mapping[str, object]) -> None:
        """Record the validation figures, and delete the refit's large checkpoint, which more epochs would repeat."""
        self.tracker.log("final", validation)
        refit = self.path / "backbone-refit.ckpt"
        self.describe(validation=validation, pruned=refit.exists())
        refit.unlink(missing_ok=True)
