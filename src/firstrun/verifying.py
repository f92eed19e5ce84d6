"""The last step of `train`: the saved model must compute the features that its heads were fitted on.

Validation cannot show this, since it reads the same features as the heads do. So the file is opened as `predict` opens
it, and a few training items go through it from their files, past every cache.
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

# Differences are shares of the features' length. In float32, another device or batch size changes about 1e-5 of it.
FLOAT32_TOLERANCE = 1e-3
# How far half precision strays depends on the network, so it is measured. Another batch may stray so many times as far.
ROUNDING_FACTOR = 3.0


def _difference(features: np.ndarray, exact: np.ndarray) -> float:
    """Return the distance between two arrays of features, as a share of the length of the exact ones."""
    return float(np.linalg.norm(features - exact) / (np.linalg.norm(exact) + 1e-12))


@torch.no_grad()
def _compute(branch: Branch, pixels: np.ndarray, runtime: devices.Runtime) -> np.ndarray:
    with branch.on_device(runtime):
        return branch(as_tensor(pixels).to(runtime.device)).cpu().numpy()


def _check_branch(
    folder: Path, branch: Branch, sample: FeatureSample, runtime: devices.Runtime
) -> None:
    """Raise FileError if the sample's features are further from the branch's own than rounding explains."""
    pixels = np.stack([branch.decoder.decode(path) for path in sample.paths])
    exact = _compute(branch, pixels, replace(runtime, precision="32"))
    tolerance = FLOAT32_TOLERANCE
    if runtime.precision != "32":
        tolerance += ROUNDING_FACTOR * _difference(_compute(branch, pixels, runtime), exact)

    difference = _difference(sample.features, exact)
    if not difference <= tolerance:
        raise FileError(
            folder,
            f"the trained model is not kept, since its answers would be wrong: on {sample.paths[0].name} and others, "
            f"{branch.backbone.spec['name']} gives features that differ by {difference:.1%} from those that the heads "
            f"were fitted on, where rounding explains {tolerance:.1%}. Run `firstrun cache clear`, and train again "
            "with precision=32 and a new --out. A network of your own must give a file the same features in any batch",
        )


def _check(path: Path, folder: ModelFolder) -> None:
    """Open the checkpoint, and check each of its branches of which the training left a sample."""
    settings = folder.settings
    # As for `predict`, a network of the user's own must be named again.
    keys = [
        key
        for key in BACKBONE_KEYS.values()
        if hasattr(settings, key) and key not in settings.unused_keys()
    ]
    model = restore(path, folder.task, None, {key: getattr(settings, key) for key in keys})

    samples = {name: sample for name, sample in folder.samples.items() if sample.paths}
    if not samples:
        return
    branches = model.load_weights().branches
    with devices.running(replace(settings, compile=False), alone=True) as runtime:
        for name, sample in samples.items():
            _check_branch(folder.path, branches[name], sample, runtime)


def save_checked(folder: ModelFolder, model: Baseline) -> None:
    """Write model.ckpt, if the model passes the check. Otherwise the folder keeps any model that it had."""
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
