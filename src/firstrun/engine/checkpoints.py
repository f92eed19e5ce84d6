"""Checkpoint files: tensors and plain values only, written by rename, and marked with a task and a format."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.plugins.io import CheckpointIO

from firstrun.engine.folder import FORMAT, MODEL, refuse_other
from firstrun.errors import FileError, first_line
from firstrun.io.files import MB, checked_size, replacing
from firstrun.version import __version__


def save(path: Path, contents: dict[str, Any]) -> None:
    # Through memory, because torch reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save(contents, buffer)
    with replacing(path) as file:
        file.write(buffer.getbuffer())


def load(path: Path, way_out: str) -> dict[str, Any]:
    checked_size(path, 65536 * MB)
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises anything from OSError to KeyError for a damaged file.
        raise FileError(path, f"this is not a whole checkpoint ({first_line(error)[:80]}); {way_out}") from None
    if not isinstance(contents, dict) or "format" not in contents:
        raise FileError(path, f"this checkpoint was not written by firstrun; {way_out}")
    return contents


class StageIO(CheckpointIO):
    """Lightning's own save copies across file systems, which a kill can cut short."""

    def __init__(self, marks: dict[str, Any]) -> None:
        super().__init__()
        self.marks = marks | {"format": FORMAT}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        save(Path(path), checkpoint | self.marks)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> dict[str, Any]:
        return load(Path(path), "delete it to train that stage again")

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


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


def save_model(folder: Path, task: str, settings: dict[str, Any], model: dict[str, Any]) -> None:
    marks = {"format": FORMAT, "task": task, "firstrun": __version__, "settings": settings}
    save(folder / MODEL, marks | {"model": _to_tensors(model)})


def load_model(place: Path, task: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A finished model's settings and contents. What was saved as arrays comes back as arrays."""
    path = place / MODEL if place.is_dir() else place
    if place.is_dir() and not path.exists():
        cause = "its training did not finish; run `train` again" if any(place.glob("*.ckpt")) else "name a model folder"
        raise FileError(place, f"holds no {MODEL}: {cause}")
    contents = load(path, "copy it again, or run `train` again")
    refuse_other(path, contents, task)
    if "model" not in contents:
        raise FileError(path, f"this is one stage of a training; name the model folder, or its {MODEL}")
    return contents["settings"], _to_arrays(contents["model"])
