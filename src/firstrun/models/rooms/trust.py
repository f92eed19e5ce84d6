"""The head that tells how far a photo can be trusted.

Some held-out photos have a dark, glaring or blurred copy. A photo's *fidelity* is the cosine
between its features and those of the same photo undamaged, so it is 1 for an original.

1. A ridge regression learns to estimate the fidelity from a photo's features alone.
2. A sigmoid, the gate, turns that estimate into the trust by which the stack blends its answers
   with and without the photo. Its slope and bias minimise the loss on the originals and the copies.

The regression, the slope and the bias are then folded into one linear head.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from sklearn.linear_model import Ridge
from torch import Tensor

from firstrun.datasets.splits import Split
from firstrun.engine.feed import Batch
from firstrun.engine.fitting import Training
from firstrun.models.common.bank import held_out_logits
from firstrun.models.common.heads import Head, unit_blocks
from firstrun.models.rooms.calibration import HeadsByFold, frame_loss, predict_held_out
from firstrun.models.rooms.features import Extracted, TrainingFeatures
from firstrun.models.rooms.model import RoomBaseline

RIDGE_PENALTY = 0.1  # On features of length 1; 0.03 to 0.3 score alike.
USUAL_GATE = (10.0, -3.0)  # The slope and bias that the fit starts from: a half at fidelity 0.3.
GATE_PENALTY = 0.1  # On the squared distance from USUAL_GATE.


@dataclass(frozen=True)
class PhotoPairs:
    """The (copied frames, D) pooled features of some photos, and of their degraded copies."""

    originals: Tensor
    copies: Tensor

    @classmethod
    def of(cls, extracted: Extracted) -> "PhotoPairs":
        originals = extracted.frames["photo"][extracted.copied_rows]
        copies = extracted.copies["photo"][np.arange(len(extracted.copied_rows))]
        return cls(torch.from_numpy(originals), torch.from_numpy(copies))


@dataclass(frozen=True)
class GateFrames:
    """What the gate is fitted on: the N copied frames as they were, and then with their copies."""

    sources: Tensor  # (2 N, R + O, SOURCES), from heads that have not seen the frame.
    has_photo: Tensor  # (2 N,), 0 or 1.
    has_depth: Tensor
    targets: Batch


@torch.no_grad()
def fit_trust(
    model: RoomBaseline, heads: HeadsByFold, features: TrainingFeatures, training: Training
) -> None:
    """Add the head "trust" to the model, unless there are too few photos to fit it on."""
    copied_rows = features.validation.copied_rows
    blocks = model.branches["photo"].backbone.blocks
    frames = _gate_frames(model, heads, features.validation, training)
    is_usable = frames.has_photo[: len(copied_rows)].bool().numpy()

    halves = _halves(training.split, copied_rows)
    for half in (0, 1):
        if not is_usable[halves == half].any():
            return
    fidelity = _held_out_fidelity(PhotoPairs.of(features.validation), blocks, is_usable, halves)
    slope, bias = _fit_gate(model, frames, fidelity)

    regression = _fit_fidelity(PhotoPairs.of(features.final), blocks, is_usable)
    head = Head.weighted_sum([regression], [slope])
    head.linear.bias.add_(bias)
    model.heads["trust"] = head
    model.hparams["heads"]["trust"] = head.spec


def _gate_frames(
    model: RoomBaseline, heads: HeadsByFold, extracted: Extracted, training: Training
) -> GateFrames:
    """Classify each copied frame twice: with its own photo, and with the degraded copy."""
    rows = extracted.copied_rows
    folds = np.full(len(training.split.held), -1)
    folds[rows] = training.split.held[rows]
    originals = predict_held_out(model, heads, extracted.frames, folds)
    copies = predict_held_out(model, heads, extracted.copies, folds[rows])
    degraded_logits = originals.logits | copies.logits  # The depth is as it was.

    sources = [model.stack.sources(originals.logits), model.stack.sources(degraded_logits)]
    targets = {}
    for name, values in training.targets.items():
        targets[name] = torch.from_numpy(np.concatenate([values[rows], values[rows]]))
    return GateFrames(
        sources=torch.cat(sources),
        has_photo=originals.presence["photo"].repeat(2),
        has_depth=originals.presence["depth"].repeat(2),
        targets=targets,
    )


def _halves(split: Split, rows: np.ndarray) -> np.ndarray:
    """Return 0 or 1 for each of these held-out frames: by its fold, or else by its position."""
    if len(split.folds) > 1:
        return (split.held[rows] % 2).astype(int)
    return np.arange(len(rows)) * 2 // len(rows)


def _held_out_fidelity(
    pairs: PhotoPairs, blocks: Sequence[int], is_usable: np.ndarray, halves: np.ndarray
) -> Tensor:
    """Estimate the (2 N,) fidelity of the originals and the copies, each from the other half."""
    regressions = [_fit_fidelity(pairs, blocks, is_usable & (halves != half)) for half in (0, 1)]
    of_originals = held_out_logits(regressions, pairs.originals.numpy(), halves)[:, 0]
    of_copies = held_out_logits(regressions, pairs.copies.numpy(), halves)[:, 0]
    return torch.cat([of_originals, of_copies])


def _fit_fidelity(pairs: PhotoPairs, blocks: Sequence[int], mask: np.ndarray) -> Head:
    """Fit the ridge regression from a photo's features to its fidelity, on the marked pairs."""
    originals = unit_blocks(pairs.originals[mask], blocks)
    copies = unit_blocks(pairs.copies[mask], blocks)
    centre = unit_blocks(pairs.originals, blocks).mean(dim=0)
    fidelity = F.cosine_similarity(originals - centre, copies - centre)

    points = torch.cat([originals, copies]).numpy()
    targets = np.append(np.ones(len(originals)), fidelity.numpy())
    ridge = Ridge(RIDGE_PENALTY).fit(points, targets)
    return Head.with_weights(ridge.coef_[None], np.array([ridge.intercept_]), blocks)


def _fit_gate(model: RoomBaseline, frames: GateFrames, fidelity: Tensor) -> np.ndarray:
    """Return the slope and the bias with which the stack has the lowest loss on these frames."""

    def loss(gate: np.ndarray) -> float:
        slope, bias = gate.tolist()
        trust = frames.has_photo * (slope * fidelity + bias).sigmoid()
        logits = model.stack(frames.sources, trust, frames.has_depth)
        as_bank = logits[:, None, None].double()  # Of one input and one head.
        total = frame_loss(len(model.rooms), as_bank, frames.targets).sum()
        return float(total + GATE_PENALTY * np.square(gate - USUAL_GATE).sum())

    return minimize(loss, USUAL_GATE, method="Nelder-Mead").x
