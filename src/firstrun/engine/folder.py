"""A model folder while it is being trained: who may write to it, and whether a training may resume in it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from firstrun.cluster import is_leader
from firstrun.config import Settings, keys_in
from firstrun.errors import FileError
from firstrun.io.files import MB, PARTIAL, read_text, unwritable, write_text
from firstrun.version import FORMAT

MODEL, DESCRIPTION = "model.ckpt", "model.json"
MAY_CHANGE = ("batch_size", "devices", "device", "workers", "compile", "pixels")  # They say where and how, not what.
_AFRESH = "choose another --out, or delete the folder"


def refuse_other(path: Path, marks: Mapping[str, Any], task: str) -> None:
    if marks.get("task") != task:
        raise FileError(path, f"this model is for {marks.get('task')}, not {task}; name another model folder")
    if not isinstance(marks["format"], int) or marks["format"] > FORMAT:
        raise FileError(path, f"this model has format {marks['format']}, newer than {FORMAT}; upgrade firstrun")


class ModelFolder:
    def __init__(self, path: Path, task: str, settings: Settings) -> None:
        self.path, self.task, self.settings = path, task, settings
        self.fingerprint = ""
        self._earlier = self._read() if any(path.glob("*.ckpt")) else None
        if self._earlier:
            self._refuse_changes(self._earlier["settings"])

    def _read(self) -> dict[str, Any]:
        path = self.path / DESCRIPTION
        if not path.exists():
            raise FileError(self.path, f"holds checkpoints but no {DESCRIPTION}; {_AFRESH}")
        try:
            earlier = json.loads(read_text(path, 16 * MB))
            earlier = {key: earlier[key] for key in ("format", "task", "data")} | {"settings": {**earlier["settings"]}}
        except (ValueError, KeyError, TypeError):
            raise FileError(path, f"the file is damaged; {_AFRESH}") from None
        refuse_other(path, earlier, self.task)
        return earlier

    def _refuse_changes(self, earlier: Mapping[str, Any]) -> None:
        changed = [
            f"{key}={earlier[key]} (now {value})"
            for key, value in asdict(self.settings).items()
            if key not in MAY_CHANGE
            and earlier.get(key, value) != value
            and not (key == "epochs" and value > earlier[key])
        ]
        if changed:
            allowed = "only batch_size, devices and more epochs may change"
            raise FileError(self.path, f"was trained with {', '.join(changed)}; {allowed}, so {_AFRESH}")

    @contextmanager
    def held(self) -> Iterator[None]:
        if not is_leader():
            yield
            return
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise FileError(self.path, "another `train` is using this folder; wait, or choose another --out") from None
        except OSError as error:
            raise unwritable(self.path, error) from None
        try:
            for leftover in self.path.glob(f".*{PARTIAL}"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def begin(self, fingerprint: str, in_format_1: str | None = None) -> None:
        """Call it with a digest of the training data and its labels, before the first checkpoint.

        `in_format_1` is the digest that format 1 took of the same data, if that was another.
        """
        released = self._earlier is not None and self._earlier["format"] == 1
        if self._earlier and self._earlier["data"] != ((released and in_format_1) or fingerprint):
            raise FileError(self.path, f"was trained on other data, metadata, labels or --validation; {_AFRESH}")
        self.fingerprint = fingerprint
        self.describe()

    def describe(self, **more: Any) -> None:
        if is_leader():
            description = {
                "format": FORMAT,
                "task": self.task,
                "settings": asdict(self.settings),
                "data": self.fingerprint,
            }
            write_text(self.path / DESCRIPTION, json.dumps(description | more, indent=2) + "\n")

    @property
    def lasting_settings(self) -> dict[str, Any]:
        """The settings that `predict` inherits."""
        return {key: getattr(self.settings, key) for key in keys_in(type(self.settings), "model", "decision")}
