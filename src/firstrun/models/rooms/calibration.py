"""The weights of the stack, fitted on logits that the heads gave to frames they had not seen.

There is one fit for each set of inputs that a frame may have, and within it one for the rooms and
one for the objects. `common/stacking.py` does the fitting.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn

from firstrun.cache.arrays import Rows
from firstrun.datasets.rooms.labelled import LabelledFrames
from firstrun.datasets.splits import Split
from firstrun.engine.feed import Batch
from firstrun.models.common.bank import held_out_logits
from firstrun.models.common.heads import is_present
from firstrun.models.common.learner import class_loss, presence_loss
from firstrun.models.common.stacking import fit_stack
from firstrun.models.rooms.model import INPUTS, SOURCES, RoomBaseline

# For each fold, and last for all frames: a head for each key of the features.
HeadsByFold = Sequence[Mapping[str, nn.Module]]

# The input that each source of logits needs.
INPUT_OF_SOURCE = {
    "photo": "photo",
    "names": "photo",
    "photo_patches": "photo",
    "depth": "depth",
    "depth_patches": "depth",
}


def frame_loss(room_count: int, logits: Tensor, batch: Batch) -> Tensor:
    """Return the rooms' cross-entropy, and beside it the sum of the objects' binary ones.

    Args:
        logits: (B, inputs, heads, R + O), as a bank of heads gives them.

    Returns:
        (B, inputs, heads, 2) losses.
    """
    room_loss = class_loss(logits[..., :room_count], batch)
    object_loss = presence_loss(logits[..., room_count:], batch)
    return torch.cat([room_loss, object_loss], dim=-1)


@dataclass(frozen=True)
class HeldOut:
    """What the folds' heads say of the frames that they have not seen."""

    logits: dict[str, Tensor]  # By source: (frames, R + O), or (frames, O) from a patch head.
    presence: dict[str, Tensor]  # By input: (frames,), 1 if the frame has it and otherwise 0.


def predict_held_out(
    model: RoomBaseline, heads: HeadsByFold, features: Mapping[str, Rows], folds: np.ndarray
) -> HeldOut:
    """Classify each held-out frame with the heads of its fold.

    Args:
        features: those of all frames, under the keys of `encode`.
        folds: (frames,) the fold that holds each frame out, or -1 for none.
    """
    logits = {}
    for key, array in features.items():
        fold_heads = [by_key[key] for by_key in heads]
        logits[key] = held_out_logits(fold_heads, array, folds)

    rows = np.flatnonzero(folds >= 0)
    presence = {}
    for name in INPUTS:
        if name not in features:
            presence[name] = torch.zeros(len(rows))
            continue
        pooled = torch.from_numpy(features[name][rows])
        presence[name] = is_present(pooled)[:, 0].float()
        if name == "photo":
            logits |= model.name_logits(pooled)
    return HeldOut(logits, presence)


def fit_stack_weights(
    model: RoomBaseline, held_out: HeldOut, labelled: LabelledFrames, split: Split
) -> dict[str, Tensor]:
    """Set the model's weights for each set of inputs, from the held-out frames that have them.

    Returns:
        The stacked (held-out frames, R + O) logits with each set of inputs, such as "photo+depth".
    """
    rooms = labelled.rooms[split.held_rows]
    objects = labelled.objects[split.held_rows]
    sources = model.stack.sources(held_out.logits)  # (frames, R + O, SOURCES)

    stacked_logits = {}
    for inputs in _subsets(model.inputs):
        room_names = [name for name in held_out.logits if INPUT_OF_SOURCE[name] in inputs]
        # Adding any other source to the photo's patches loses object points on `kinect`.
        object_names = ["photo_patches"] if "photo_patches" in room_names else room_names

        has_inputs = np.ones(len(rooms), bool)
        for name in inputs:
            has_inputs &= held_out.presence[name].numpy() > 0
        values = sources[has_inputs].double().numpy()
        room_values, object_values = np.split(values, [len(model.rooms)], axis=1)

        room_weights = _fit_weights(room_values, room_names, rooms[has_inputs])
        object_weights = _fit_weights(object_values, object_names, objects[has_inputs])
        model.stack.set_weights(inputs, SOURCES, torch.stack([room_weights, object_weights]))

        if inputs:
            trust = {name: torch.zeros(len(rooms)) for name in INPUTS}
            for name in inputs:
                trust[name] = held_out.presence[name]
            stacked_logits["+".join(inputs)] = model.stack(sources, trust["photo"], trust["depth"])
    return stacked_logits


def _subsets(inputs: Sequence[str]) -> list[tuple[str, ...]]:
    """Return every set of inputs that a frame may have, from none to all."""
    subsets: list[tuple[str, ...]] = []
    for count in range(len(inputs) + 1):
        subsets.extend(combinations(inputs, count))
    return subsets


def _fit_weights(values: np.ndarray, names: Sequence[str], targets: np.ndarray) -> Tensor:
    """Fit the weights of the prior, of the two shifts and of the named sources.

    Args:
        values: (frames, R or O, SOURCES).
        targets: each frame's room, or its 0 or 1 for each object.

    Returns:
        (SOURCES,) weights, with zeros for the other sources.
    """
    columns = [SOURCES.index(name) for name in ("prior", "more", "fewer", *names)]
    # The fit starts from the prior, no shift, and the mean of the named sources.
    start = np.array([1, 0, 0] + [1 / len(names) for _ in names])
    fitted = fit_stack(values[..., columns], targets, start)

    weights = torch.zeros(len(SOURCES))
    weights[columns] = torch.from_numpy(fitted).float()
    return weights
