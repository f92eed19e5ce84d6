"""The last step of `train`: the saved model must give the features that its heads were fitted on.

Validation cannot show this, since it reads the same features as the heads do. So the checkpoint is
opened as `predict` opens it, and a few training items go through it from their files, past every
cache.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from firstrun.engine import devices
from firstrun.engine.checkpoints import save_model
from firstrun.engine.feed import as_tensor
from firstrun.engine.folder import MODEL, ModelFolder
from firstrun.engine.samples import FeatureSample
from firstrun.errors import FileError
from firstrun.io.files import PARTIAL, unwritable
from firstrun.models.common.baseline import BACKBONE_KEYS, Baseline
from firstrun.models.common.branches import Branch
from firstrun.restoring import restore

# Differences are shares of the features' length. In float32, another device or batch size changes
# about 1e-5 of it.
FLOAT32_TOLERANCE = 1e-3
# How far half precision strays depends on the network, so it is measured on the sample. Features
# from another batch may stray this many times as far.
ROUNDING_FACTOR = 3.0


def _relative_error(features: np.ndarray, exact: np.ndarray) -> float:
    """Return the distance between two arrays of features, as a share of the exact ones' length."""
    distance = np.linalg.norm(features - exact)
    length = np.linalg.norm(exact) + 1e-12  # The features may all be zero.
    return float(distance / length)


@torch.no_grad()
def _compute(branch: Branch, pixels: np.ndarray, runtime: devices.Runtime) -> np.ndarray:
    """Return the (items, D) features of decoded files, in the runtime's precision."""
    with branch.on_device(runtime):
        batch = as_tensor(pixels).to(runtime.device)
        return branch(batch).cpu().numpy()


def _check_branch(
    folder: Path, branch: Branch, sample: FeatureSample, runtime: devices.Runtime
) -> None:
    """Raise FileError unless the branch repeats the sample's features, apart from rounding."""
    pixels = np.stack([branch.decoder.decode(path) for path in sample.paths])
    exact = _compute(branch, pixels, replace(runtime, precision="32"))
    tolerance = FLOAT32_TOLERANCE
    if runtime.precision != "32":
        rounded = _compute(branch, pixels, runtime)
        tolerance += ROUNDING_FACTOR * _relative_error(rounded, exact)

    difference = _relative_error(sample.features, exact)
    if not difference <= tolerance:  # Written so that NaN fails too.
        raise FileError(
            folder,
            "the trained model is not kept, since its answers would be wrong: "
            f"on {sample.paths[0].name} and others, {branch.backbone.spec['name']} gives features "
            f"that differ by {difference:.1%} from those that the heads were fitted on, "
            f"where rounding explains {tolerance:.1%}. "
            "Run `firstrun cache clear`, and train again with precision=32 and a new --out. "
            "A network of your own must give a file the same features in any batch",
        )


def _check(path: Path, folder: ModelFolder) -> None:
    """Open the checkpoint, and check each of its branches of which the training left a sample."""
    settings = folder.settings
    # As for `predict`, a network of the user's own must be named again.
    backbones = {}
    for key in BACKBONE_KEYS.values():
        if hasattr(settings, key) and key not in settings.unused_keys():
            backbones[key] = getattr(settings, key)
    model = restore(path, folder.task, None, backbones)

    samples = {name: sample for name, sample in folder.samples.items() if sample.paths}
    if not samples:
        return
    branches = model.load_weights().branches
    with devices.running(replace(settings, compile=False), alone=True) as runtime:
        for name, sample in samples.items():
            _check_branch(folder.path, branches[name], sample, runtime)


def save_checked(folder: ModelFolder, model: Baseline) -> None:
    """Write model.ckpt if the model passes the check; otherwise any earlier one stays as it is."""
    unchecked = folder.path / f".{MODEL}{PARTIAL}"
    try:
        save_model(folder.path, model, unchecked.name)
        _check(unchecked, folder)
        try:
            unchecked.replace(folder.path / MODEL)
        except OSError as error:
            raise unwritable(folder.path / MODEL, error) from None
    finally:
        unchecked.unlink(missing_ok=True)
