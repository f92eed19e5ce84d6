"""Checkpoint files: tensors and plain values only, written by rename, and marked with a task and a format."""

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

from firstrun.engine.devices import quiet
from firstrun.engine.folder import MODEL, refuse_other
from firstrun.errors import FileError, first_line
from firstrun.io.files import MB, checked_size, is_whole, replacing

Checkpoint = dict[str, Any]


def read(path: Path, way_out: str) -> Any:
    """Read a file of tensors and plain values. No code from it is ever run."""
    checked_size(path, 65536 * MB)
    if zipfile.is_zipfile(path) and not is_whole(path):
        raise FileError(path, f"this is not a whole checkpoint (its checksums fail); {way_out}")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(
            [argparse.Namespace]
        ):  # timm's training script saves its arguments.
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises anything from OSError to KeyError for a damaged file.
        if "Unsupported global" in str(error):
            raise FileError(
                path, "holds code or objects, which are never run; save its state_dict"
            ) from None
        raise FileError(
            path, f"this is not a whole checkpoint ({first_line(error)[:80]}); {way_out}"
        ) from None


def load(path: Path, way_out: str) -> Checkpoint:
    """Read a checkpoint that firstrun wrote."""
    if not isinstance(contents := read(path, way_out), dict) or "format" not in contents:
        raise FileError(path, f"this checkpoint was not written by firstrun; {way_out}")
    return contents


def unwrapped(key: str) -> str:
    """Return a tensor's name, without what DataParallel, DDP and torch.compile add to it."""
    return ".".join(part for part in key.split(".") if part not in ("module", "_orig_mod"))


class WholeFiles(TorchCheckpointIO):
    """Saves by rename, with `header` added. Lightning's own save copies across file systems, which a kill can cut."""

    def __init__(
        self, header: Mapping[str, object], upgrade: Callable[[Checkpoint], Checkpoint] = dict
    ) -> None:
        super().__init__()
        self.header, self.upgrade = header, upgrade

    def save_checkpoint(
        self, checkpoint: Checkpoint, path: str | Path, storage_options: object = None
    ) -> None:
        with replacing(Path(path)) as file:
            try:
                torch.save({**checkpoint, **self.header}, file)
            except RuntimeError as error:  # That is how torch reports a full disk.
                raise (
                    error.__context__ if isinstance(error.__context__, OSError) else error
                ) from None

    def load_checkpoint(
        self, path: str | Path, map_location: object = None, weights_only: object = None
    ) -> Checkpoint:
        return self.upgrade(load(Path(path), "delete it to train that stage again"))


def _has_no_nan(value: object) -> bool:
    if isinstance(value, dict | list):
        return all(map(_has_no_nan, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, torch.Tensor) or not value.isnan().any()


def save_model(folder: Path, module: LightningModule, name: str = MODEL) -> None:
    """Write the module's checkpoint, as `Trainer.save_checkpoint` does."""
    with quiet():
        plugins: list[Any] = [WholeFiles({}), LightningEnvironment()]
        trainer = Trainer(
            accelerator="cpu",
            devices=1,
            plugins=plugins,
            logger=False,
            enable_checkpointing=False,
        )
        trainer.strategy.connect(module)
        trainer.save_checkpoint(folder / name, weights_only=True)


def load_model(place: Path, task: str | None = None) -> Checkpoint:
    """Read a finished model's checkpoint, from its folder or its file. With `task`, a model of another is refused."""
    path = place / MODEL if place.is_dir() else place
    if place.is_dir() and not path.exists():
        cause = (
            "its training did not finish; run `train` again"
            if any(place.glob("*.ckpt"))
            else "name a model folder"
        )
        raise FileError(place, f"holds no {MODEL}: {cause}")
    contents = load(path, "copy it again, or run `train` again")
    refuse_other(path, contents, task)
    if "inputs" in contents:
        raise FileError(
            path, f"this is one stage of a training; name the model folder, or its {MODEL}"
        )
    if not _has_no_nan(contents):
        raise FileError(path, "holds weights that are not finite; train again, with a new --out")
    return contents
