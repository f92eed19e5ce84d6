"""The arithmetic of `LearnedBoundary`: a trained boundary of unknown rooms, and a filter with counted transitions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch.nn.functional as F
from scipy.special import expit, softmax
from torch import Tensor

from firstrun.models.common.encoders import PhotoEncoder
from firstrun.models.places.memory import Memory, RegionEncoder, grey_world, likeness
from firstrun.vectors import unit


class EvenLightEncoder(RegionEncoder):
    """Evens out a frame's noise, colour cast and exposure."""

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        planes = PhotoEncoder.picture(self, planes, colour)
        if planes.shape[-1] >= 112:
            planes = F.avg_pool2d(planes, 3, 1, 1, count_include_pad=False)
        return grey_world(planes)


def _logits(model: Mapping[str, Any], points: np.ndarray) -> np.ndarray:
    """A learned boundary on two cosines for each room: region by region, and with the two nearest whole frames."""
    memory, count = model["memory"], len(model["rooms"])
    state = {name: tensor.numpy() for name, tensor in model["boundary"]["state_dict"].items()}
    centred: Memory = {"centre": np.zeros(1, np.float32), "regions": memory["regions"], "rooms": memory["rooms"]}
    cues = np.repeat(likeness(centred, points, count)[..., None], 2, 2)
    wholes = unit(points.mean(1)) @ unit(memory["regions"].astype(np.float32).mean(1)).T
    for room in np.unique(memory["rooms"]):
        cues[:, room, 1] = np.sort(wholes[:, memory["rooms"] == room])[:, -2:].mean(1)
    rooms = np.nan_to_num((cues - state["centre"]) / state["spread"] @ state["known"], nan=-1e4)
    runner_up = np.sort(np.pad(rooms, ((0, 0), (0, 1)), constant_values=-1e4))[:, -2]
    return np.column_stack([rooms, state["unknown"][0] + expit(state["unknown"][1]) * runner_up * (runner_up > -1e3)])


def _transitions(moves: np.ndarray, unknown_share: float) -> np.ndarray:
    stays, elsewhere = np.diag(moves) + 1, 1 - np.eye(len(moves))
    used = (moves + moves.T) / 2 * elsewhere
    doors = used + 0.1 / len(moves) * elsewhere
    leaving = np.median((doors.sum(1) + 0.1) / (doors.sum(1) + 0.1 + stays))
    hubs = np.count_nonzero(used, axis=1) ** 3 + 0.1
    entering = leaving * unknown_share / (1 - unknown_share) * stays.sum() * hubs / hubs.sum()
    known = np.column_stack([doors + np.diag(stays), np.minimum(entering, stays)])
    matrix = np.vstack([known, np.append(leaving * hubs / hubs.sum(), 1 - leaving)])
    return matrix / matrix.sum(1, keepdims=True)


def _evidence(model: Mapping[str, Any], regions: np.ndarray, unknown_share: float) -> tuple[np.ndarray, ...]:
    """Each frame's log-likelihoods, the states' prior, and the whitened regions."""
    points = unit((regions - model["memory"]["centre"]) @ model["memory"]["whitening"])
    evidence = (_logits(model, points) - np.log(np.append(model["shares"], 1) / 2)) * regions[:, :1].any(2)
    return evidence, np.append(model["shares"] * (1 - unknown_share), unknown_share), points


def logits(model: Mapping[str, Any], regions: np.ndarray, unknown_share: float) -> np.ndarray:
    """(frames, rooms + 1), for each frame alone."""
    evidence, prior, _ = _evidence(model, regions, unknown_share)
    return evidence + np.log(prior)


def over_time(model: Mapping[str, Any], regions: np.ndarray, unknown_share: float) -> np.ndarray:
    """Probabilities. A frame counts by how new its view is, and a new view makes a move likelier."""
    evidence, prior, points = _evidence(model, regions, unknown_share)
    usable = np.asarray(regions[:, 0].any(1))
    novelty, seen = usable.astype(float), points[usable]
    novelty[np.flatnonzero(usable)[1:]] = (1 - (seen[1:] @ seen[:-1].swapaxes(1, 2)).max(2).mean(1)).clip(0, 1)
    slope, intercept, ceiling = model["urge"]
    exit_odds = np.exp(np.minimum(slope * novelty + intercept, ceiling))
    matrix, beliefs = _transitions(model["moves"], unknown_share), np.empty(evidence.shape)
    for row, likelihood in enumerate(softmax(evidence * novelty[:, None], 1) + 1e-12):
        step = matrix * np.where(np.eye(len(matrix)), 1, exit_odds[row])
        expected = (beliefs[row - 1] / step.sum(1)) @ step if row else prior
        beliefs[row] = expected * likelihood / (expected @ likelihood)
    return beliefs
