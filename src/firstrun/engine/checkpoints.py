"""Checkpoint files: only tensors and plain values, written by rename, with a task and a format."""

import argparse
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from safetensors.torch import load_file

from firstrun.engine.folder import MODEL, refuse_other
from firstrun.engine.quiet import quiet
from firstrun.errors import FileError, first_line
from firstrun.io.files import MB, checked_size, is_whole, replacing

Checkpoint = dict[str, Any]
MAX_BYTES = 65536 * MB
_WRAPPERS = ("module", "_orig_mod")  # What DataParallel, DDP and torch.compile add to a name.


def read(path: Path, way_out: str) -> Any:
    """Read a file of tensors and plain values. No code from it is ever run.

    Args:
        way_out: what an error advises, if the file is damaged.
    """
    checked_size(path, MAX_BYTES)
    if zipfile.is_zipfile(path) and not is_whole(path):  # torch.load skips the checksums.
        raise FileError(path, f"this is not a whole checkpoint (its checksums fail); {way_out}")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        # timm's training script saves its arguments too.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises anything from OSError to KeyError for a damaged file.
        if "Unsupported global" in str(error):
            cause = "holds code or objects, which are never run; save its state_dict"
        else:
            cause = f"this is not a whole checkpoint ({first_line(error)[:80]}); {way_out}"
        raise FileError(path, cause) from None


def load(path: Path, way_out: str) -> Checkpoint:
    """Read a checkpoint that firstrun wrote."""
    contents = read(path, way_out)
    if not isinstance(contents, dict) or "format" not in contents:
        raise FileError(path, f"this checkpoint was not written by firstrun; {way_out}")
    return contents


def unwrapped(key: str) -> str:
    """Return a tensor's name, without what DataParallel, DDP and torch.compile add to it."""
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


class WholeFiles(TorchCheckpointIO):
    """Saves by rename. Lightning's own save copies across file systems, which a kill can cut.

    Args:
        header: is added to each checkpoint that is saved.
        upgrade: puts each one that is loaded in today's format.
    """

    def __init__(
        self, header: Mapping[str, object], upgrade: Callable[[Checkpoint], Checkpoint] = dict
    ) -> None:
        super().__init__()
        self.header = header
        self.upgrade = upgrade

    def save_checkpoint(
        self, checkpoint: Checkpoint, path: str | Path, storage_options: object = None
    ) -> None:
        with replacing(Path(path)) as file:
            try:
                torch.save({**checkpoint, **self.header}, file)
            except RuntimeError as error:
                if isinstance(error.__context__, OSError):  # That is how torch reports a full disk.
                    raise error.__context__ from None
                raise

    def load_checkpoint(
        self, path: str | Path, map_location: object = None, weights_only: object = None
    ) -> Checkpoint:
        return self.upgrade(load(Path(path), "delete it to train that stage again"))


def save_model(folder: Path, module: LightningModule, name: str = MODEL) -> None:
    """Write the module's checkpoint, as `Trainer.save_checkpoint` does."""
    with quiet():
        plugins: list[Any] = [WholeFiles({}), LightningEnvironment()]
        trainer = Trainer(
            accelerator="cpu", devices=1, plugins=plugins, logger=False, enable_checkpointing=False
        )
        trainer.strategy.connect(module)
        trainer.save_checkpoint(folder / name, weights_only=True)


def load_model(place: Path, task: str | None = None) -> Checkpoint:
    """Read a finished model's checkpoint.

    Args:
        place: its folder, or its file.
        task: if given, a model of any other task is refused.
    """
    path = place
    if place.is_dir():
        path = place / MODEL
        if not path.exists():
            way_out = "name a model folder"
            if any(place.glob("*.ckpt")):
                way_out = "its training did not finish; run `train` again"
            raise FileError(place, f"holds no {MODEL}: {way_out}")

    contents = load(path, "copy it again, or run `train` again")
    refuse_other(path, contents, task)
    if "inputs" in contents:
        raise FileError(
            path, f"this is one stage of a training; name the model folder, or its {MODEL}"
        )
    if _has_nan(contents):
        raise FileError(path, "holds weights that are not finite; train again, with a new --out")
    return contents


def _has_nan(value: object) -> bool:
    """Return whether any tensor in a nest of dicts and lists holds a NaN."""
    if isinstance(value, dict):
        return any(_has_nan(entry) for entry in value.values())
    if isinstance(value, list):
        return any(_has_nan(entry) for entry in value)
    return isinstance(value, torch.Tensor) and bool(value.isnan().any())
