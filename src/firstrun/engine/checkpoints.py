"""Checkpoint files: tensors and plain values only, written by rename, and marked with a task and a format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from firstrun.engine.folder import MODEL, refuse_other
from firstrun.engine.migration import upgrade_model, upgrade_settings, upgrade_stage
from firstrun.errors import FileError, first_line
from firstrun.io.files import MB, checked_size, is_whole, replacing
from firstrun.version import FORMAT, __version__


def save(path: Path, contents: dict[str, Any]) -> None:
    with replacing(path) as file:
        try:
            torch.save(contents, file)
        except RuntimeError as error:  # That is how torch reports a full disk.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def load(path: Path, way_out: str) -> dict[str, Any]:
    checked_size(path, 65536 * MB)
    if not is_whole(path):
        raise FileError(path, f"this is not a whole checkpoint (it is cut, or its checksums fail); {way_out}")
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises anything from OSError to KeyError for a damaged file.
        raise FileError(path, f"this is not a whole checkpoint ({first_line(error)[:80]}); {way_out}") from None
    if not isinstance(contents, dict) or "format" not in contents:
        raise FileError(path, f"this checkpoint was not written by firstrun; {way_out}")
    return contents


def unwrapped(key: str) -> str:
    """A tensor's name, without what DataParallel, DDP and torch.compile add to it."""
    return ".".join(part for part in key.split(".") if part not in ("module", "_orig_mod"))


def load_stage(path: Path) -> dict[str, Any]:
    """A stage's checkpoint, as Lightning stores it."""
    return upgrade_stage(load(path, "delete it to train that stage again"))


def _to_tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_tensors(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_to_tensors(inner) for inner in value]
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    return value.item() if isinstance(value, np.generic) else value


def _to_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: inner if key == "state_dict" else _to_arrays(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_to_arrays(inner) for inner in value]
    return value.numpy() if isinstance(value, torch.Tensor) else value


def _has_no_nan(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_has_no_nan, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, torch.Tensor) or not value.isnan().any()


def save_model(folder: Path, task: str, settings: dict[str, Any], model: Mapping[str, Any]) -> None:
    header = {"format": FORMAT, "task": task, "firstrun": __version__, "settings": settings}
    save(folder / MODEL, header | {"model": _to_tensors(dict(model))})


class Stored(NamedTuple):
    """A finished model. What was saved as arrays comes back as arrays."""

    task: str
    settings: dict[str, Any]
    model: dict[str, Any]


def load_model(place: Path, task: str | None = None) -> Stored:
    """From a model folder, or its model.ckpt. With `task`, a model of another is refused."""
    path = place / MODEL if place.is_dir() else place
    if place.is_dir() and not path.exists():
        cause = "its training did not finish; run `train` again" if any(place.glob("*.ckpt")) else "name a model folder"
        raise FileError(place, f"holds no {MODEL}: {cause}")
    contents = load(path, "copy it again, or run `train` again")
    refuse_other(path, contents, task)
    if "model" not in contents:
        raise FileError(path, f"this is one stage of a training; name the model folder, or its {MODEL}")
    if not _has_no_nan(contents["model"]):
        raise FileError(path, "holds weights that are not finite; train again, with a new --out")
    return Stored(contents["task"], upgrade_settings(contents["settings"]), _to_arrays(upgrade_model(path, contents)))
