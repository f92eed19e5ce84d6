"""What the held-out frames set: the weight of each source of logits, and how far a photo can be trusted."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from sklearn.linear_model import Ridge
from torch import Tensor, nn

from firstrun.cache.arrays import Rows
from firstrun.engine.fitting import Training
from firstrun.models.common.bank import held_out_logits
from firstrun.models.common.baseline import BACKBONE_KEYS
from firstrun.models.common.heads import Head, is_present, unit_blocks
from firstrun.models.common.stacking import fit_stack
from firstrun.models.rooms.layers import SOURCES, frame_loss, subsets
from firstrun.models.rooms.model import RoomBaseline
from firstrun.models.rooms.pipeline import Features

TRUST_PENALTY = 0.1  # Of the ridge regression on features of length 1; 0.03 to 0.3 score alike.
USUAL_TRUST = (
    10.0,
    -3.0,
)  # The slope and the bias from which the fit starts: half at a fidelity of 0.3.
Heads = Sequence[
    Mapping[str, nn.Module]
]  # For each fold, and last for all frames: a head for each kind of features.


class Extracted(NamedTuple):
    """The features of all `frames`; and of degraded `copies` of the photos of the frames `copied`."""

    frames: Mapping[str, Rows]
    copies: Mapping[str, Rows]
    copied: np.ndarray

    def photo_pairs(self) -> tuple[Tensor, Tensor]:
        """Return the pooled features of the photos that were copied, and of their copies."""
        photos, copies = (
            self.frames["photo"][self.copied],
            self.copies["photo"][np.arange(len(self.copied))],
        )
        return torch.from_numpy(photos), torch.from_numpy(copies)


def held_out(
    model: RoomBaseline, heads: Heads, features: Mapping[str, Rows], folds: np.ndarray
) -> tuple[Features, Features]:
    """Return each source's logits for the frames that a fold holds out; and whether each has each input, as 0 or 1."""
    rows = np.flatnonzero(folds >= 0)
    logits = {
        name: held_out_logits([own[name] for own in heads], features[name], folds)
        for name in features
    }
    pooled = {
        name: torch.from_numpy(features[name][rows]) for name in features.keys() & model.inputs
    }
    logits |= model.name_logits(pooled["photo"]) if "photo" in pooled else {}
    has = {name: is_present(own)[:, 0].float() for name, own in pooled.items()}
    return logits, dict.fromkeys(BACKBONE_KEYS, torch.zeros(len(rows))) | has


def fit_weights(
    model: RoomBaseline, logits: Features, has: Features, rooms: np.ndarray, objects: np.ndarray
) -> Features:
    """Fit the stack for each set of inputs, on the frames that have those. Returns each set's held-out logits."""
    sources, by_inputs = model.stack.sources(logits), {}
    for inputs in subsets(model.inputs):
        own = [
            name
            for name in logits
            if name.replace("names", "photo").removesuffix("_patches") in inputs
        ]
        # Adding any other source to the photo's patches loses object points on `kinect`.
        for_objects = ["photo_patches"] if "photo_patches" in own else own
        rows = np.all([np.ones(len(rooms)), *(has[name].numpy() for name in inputs)], 0)
        parts = np.split(sources[rows].double().numpy(), [len(model.rooms)], 1)
        weights = torch.zeros(2, len(SOURCES))
        for part, (names, targets) in enumerate([(own, rooms), (for_objects, objects)]):
            used = list(map(SOURCES.index, ["prior", "more", "fewer", *names]))
            start = np.array([1, 0, 0] + [1 / max(1, len(names))] * len(names))
            weights[part, used] = torch.from_numpy(
                fit_stack(parts[part][..., used], targets[rows], start)
            ).float()
        model.stack.set_weights(inputs, SOURCES, weights)
        if inputs:
            by_inputs["+".join(inputs)] = model.stack(
                sources, *(has[name] * (name in inputs) for name in has)
            )
    return by_inputs


def _fidelity_head(
    clean: Tensor, degraded: Tensor, blocks: Sequence[int], rows: np.ndarray
) -> Head:
    """Fit a ridge regression from a photo's features to their cosine with those of the same photo, undamaged."""
    points = [unit_blocks(own[rows], blocks) for own in (clean, degraded)]
    centre = unit_blocks(clean, blocks).mean(0)
    fidelity = F.cosine_similarity(points[0] - centre, points[1] - centre)
    fitted = Ridge(TRUST_PENALTY).fit(
        torch.cat(points).numpy(), np.append(np.ones(len(fidelity)), fidelity.numpy())
    )
    return Head.with_weights(fitted.coef_[None], np.array([fitted.intercept_]), blocks)


@torch.no_grad()
def fit_trust(
    model: RoomBaseline, heads: Heads, tested: Extracted, kept: Extracted, training: Training
) -> None:
    """Add the head that mixes the answers with and without the photo, by the loss on held-out frames and copies."""
    split, copied, blocks = training.split, tested.copied, model.branches["photo"].backbone.blocks
    folds = np.full(len(split.held), -1)
    folds[copied] = split.held[copied]
    clean, has = held_out(model, heads, tested.frames, folds)
    changed = clean | held_out(model, heads, tested.copies, folds[copied])[0]
    sources = torch.cat([model.stack.sources(own) for own in (clean, changed)])
    batch = {
        name: torch.from_numpy(np.concatenate([own[copied]] * 2))
        for name, own in training.targets.items()
    }

    # Each half's fidelity comes from a regression on the other half.
    usable, pairs = has["photo"].bool().numpy(), tested.photo_pairs()
    halves = (
        folds[copied] % 2 if len(split.folds) > 1 else np.arange(len(copied)) * 2 // len(copied)
    ).astype(int)
    if not all((usable & (halves == half)).any() for half in (0, 1)):
        return
    trials = [_fidelity_head(*pairs, blocks, usable & (halves != half)) for half in (0, 1)]
    fidelity = torch.cat([held_out_logits(trials, own.numpy(), halves)[:, 0] for own in pairs])

    def loss(gate: np.ndarray) -> float:
        trust = has["photo"].repeat(2) * (float(gate[0]) * fidelity + float(gate[1])).sigmoid()
        logits = model.stack(sources, trust, has["depth"].repeat(2))[:, None, None].double()
        return float(
            frame_loss(len(model.rooms), logits, batch).sum()
            + 0.1 * np.square(gate - USUAL_TRUST).sum()
        )

    slope, bias = minimize(loss, USUAL_TRUST, method="Nelder-Mead").x
    head = Head.weighted_sum([_fidelity_head(*kept.photo_pairs(), blocks, usable)], [slope])
    head.linear.bias.add_(bias)
    model.heads["trust"], model.hparams["heads"]["trust"] = head, head.spec
