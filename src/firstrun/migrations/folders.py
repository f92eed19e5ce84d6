"""Settings, model.json and the stages of a training, as formats 1 to 3 stored them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.errors import FileError
from firstrun.io.terminal import warn
from firstrun.migrations.stale_tuning import FAULT, has_stale_tuning

_LIFELOG = ("sharpness", "switch")
# The keys that a stored configuration may hold, and that no longer exist.
RETIRED_KEYS = {
    "adlt2018": _LIFELOG,
    "lmrt2018": _LIFELOG,
    "plant2014": ("keep_frozen",),
    "plant2025": ("keep_frozen",),
    "robot2009": ("keep_frozen", "relight", "tta"),
    "robot2014": ("keep_frozen",),
}


def upgrade_settings(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Add the values that were in effect before their keys existed.

    The same values serve every task, since a task ignores the keys that it lacks.

    Args:
        stored: the settings as a file holds them.
        version: that file's format.
    """
    settings = {}
    if version < 4:
        settings = {"split_seed": stored.get("seed", 0), "layers": 1, "lda": False, "crop": True}
    settings.update(stored)
    return settings


def upgrade_description(
    folder: Path, description: dict[str, Any], preset: str | None, from_preset: Mapping[str, Any]
) -> dict[str, Any]:
    """Upgrade the model.json of a folder that is about to be trained on.

    Args:
        folder: the model's folder.
        description: the content of its model.json.
        preset: the preset that this training names.
        from_preset: the values that this training takes from it.
    """
    if has_stale_tuning(folder):
        raise FileError(folder, FAULT)
    settings = upgrade_settings(description["settings"], description["format"])
    if description["format"] > 1:
        return description | {"settings": settings}

    if (folder / "boundary.ckpt").exists():
        warn(
            f"{folder}: its method has been replaced, "
            "so this training starts again with the present one"
        )
    # Format 1 did not record its preset, but these two keys tell its presets apart.
    for key in ("backbone", "epochs"):
        if key in from_preset and key in settings and from_preset[key] != settings[key]:
            preset = "another one"  # Any name will do that is not this training's.
    return description | {"settings": settings, "preset": preset}


def earlier_fingerprints(data: object) -> list[str]:
    """Return the other digests under which a folder may have recorded this training data."""
    from firstrun.models.plants import reading, validation

    if not isinstance(data, reading.PlantTraining) or data.test_shape is not validation.TEST_2014:
        return []
    # Some folders hold NumPy's powers, which on some CPUs differ from Python's in their last bit.
    single_share = validation.SINGLE_PHOTO_SHARE_2014
    sizes = single_share * (1 - single_share) ** np.arange(validation.MAX_OBSERVATION_SIZE)
    test_shape = replace(data.test_shape, sizes=sizes / sizes.sum())
    return [replace(data, test_shape=test_shape).fingerprint]


def upgrade_stage(stage: dict[str, Any]) -> dict[str, Any]:
    """Move format 1's weight average from the module to where Lightning's WeightAveraging keeps it.

    Format 1 held the live weights under "network." and their average under "average.". Today the
    `state_dict` holds the average, and `current_model_state` the live weights.
    """
    import torch

    state = stage["state_dict"]
    average = {}
    for name, tensor in state.items():
        if name.startswith("average."):
            average["network." + name.removeprefix("average.")] = tensor
    if average:
        stage["current_model_state"] = {name: state[name] for name in average}
        stage["averaging_state"] = {"n_averaged": torch.tensor(stage["global_step"])}
        stage["state_dict"] = average
    return stage
