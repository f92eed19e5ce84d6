"""From logits to calibrated probabilities, and from those to the answers with the highest expected score."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import expit, logit, softmax

from firstrun.datasets.room_points import WORTH_ANSWERING
from firstrun.datasets.rooms.frame import Answer, Labels
from firstrun.datasets.rooms.scoring import WORTH_CLAIMING
from firstrun.models.stacking import fit_stack

RULE = "A room is named above a probability of 1/3 and an object claimed above 1/6, which maximises the expected score."


@dataclass(frozen=True)
class BranchLogits:
    """For each input (photo, depth): logits as (frames, rooms + objects, sources), and which frames have it."""

    logits: Mapping[str, np.ndarray]
    present: Mapping[str, np.ndarray]

    def stacked(self, inputs: Iterable[str], prior: np.ndarray) -> np.ndarray:
        frames = len(next(iter(self.present.values())))
        always = np.broadcast_to(prior[None, :, None], (frames, len(prior), 1))
        return np.concatenate([always, *(self.logits[name] - always for name in inputs)], 2)

    def subsets(self) -> list[tuple[str, ...]]:
        return [inputs for count in range(len(self.logits) + 1) for inputs in combinations(self.logits, count)]


def prior_logits(rooms: np.ndarray, objects: np.ndarray, room_count: int) -> np.ndarray:
    shares = (np.bincount(rooms, minlength=room_count) + 0.5) / (len(rooms) + room_count / 2)
    return np.concatenate([np.log(shares), logit((objects.sum(0) + 0.5) / (len(objects) + 1))])


def calibrate(evidence: BranchLogits, prior: np.ndarray, rooms: np.ndarray, objects: np.ndarray) -> dict[str, Any]:
    """A stack for every set of inputs that a frame may have, down to none."""
    cut, stacks = len(prior) - objects.shape[1], {}
    for inputs in evidence.subsets():
        rows = np.all([np.ones(len(rooms), bool), *(evidence.present[name] for name in inputs)], 0)
        sources = evidence.stacked(inputs, prior)[rows]
        start = np.array([1.0] + [1 / max(1, sources.shape[2] - 1)] * (sources.shape[2] - 1))
        mixes = fit_stack(sources[:, :cut], rooms[rows], start), fit_stack(sources[:, cut:], objects[rows], start)
        stacks["+".join(inputs)] = np.stack(mixes)
    return {"prior": prior, "rooms": cut, "stacks": stacks}


def probabilities(evidence: BranchLogits, calibration: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Of each room and each object, from whichever inputs each frame has."""
    prior, cut = calibration["prior"], calibration["rooms"]
    logits = np.zeros(evidence.stacked((), prior).shape[:2])
    for inputs in evidence.subsets():
        rows = np.all([has == (name in inputs) for name, has in evidence.present.items()], 0)
        sources = evidence.stacked(inputs, prior)[rows]
        (for_rooms, for_objects) = calibration["stacks"]["+".join(inputs)]
        logits[rows] = np.hstack([sources[:, :cut] @ for_rooms, sources[:, cut:] @ for_objects])
    return softmax(logits[:, :cut], 1), expit(logits[:, cut:])


def decide(rooms: np.ndarray, objects: np.ndarray, labels: Labels) -> list[Answer]:
    return [
        Answer(
            labels.rooms[room.argmax()] if room.max() > WORTH_ANSWERING else None,
            frozenset(labels.objects[n] for n in np.flatnonzero(things > WORTH_CLAIMING).tolist()),
        )
        for room, things in zip(rooms, objects, strict=True)
    ]
