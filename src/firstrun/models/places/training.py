"""Training for places: a memory of the training frames, and a boundary that is set by leaving rooms out."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NotRequired, TypedDict

import numpy as np

from firstrun.cache.sources import Sources
from firstrun.cluster import dismiss_followers, is_leader
from firstrun.datasets.places.labelled import Frames
from firstrun.datasets.places.records import UNKNOWN
from firstrun.datasets.room_points import room_points
from firstrun.datasets.splits import SPLIT, Split, write_split
from firstrun.engine import devices
from firstrun.engine.branches import Branch, present
from firstrun.engine.extraction import extract
from firstrun.engine.folder import ModelFolder
from firstrun.engine.tuning import Tuning
from firstrun.media.photos import PhotoDecoder
from firstrun.models.backbones import Backbone
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.loading import StoredBackbone, backbone_of, store_backbone
from firstrun.models.places import decision
from firstrun.models.places.decision import Levels
from firstrun.models.places.memory import Memory, likeness, remember
from firstrun.models.places.method import CHANGES, Method
from firstrun.models.places.module import PlaceRecognizer
from firstrun.models.places.network import RegionEncoder
from firstrun.models.places.settings import PlaceSettings
from firstrun.models.plain import Logistic, fit_logistic

_NOT_COVERED = "other light than these frames have, and rooms unlike any in training; expect less on a test"


class PlaceModel(TypedDict):
    """What `train` stores. The plain recipe has `logistic` in place of the other optional parts."""

    rooms: list[str]
    backbone: StoredBackbone
    tuned: bool
    logistic: NotRequired[Logistic]
    memory: NotRequired[Memory]
    levels: NotRequired[list[float]]
    validation: NotRequired[dict[str, Any]]


def regions_of(runtime: devices.Runtime, encoder: PhotoEncoder, sources: Sources) -> np.ndarray:
    """(frames, regions, values)."""
    features = extract(runtime, encoder, sources, PhotoDecoder(encoder.backbone.size)).all()
    return features.reshape(len(features), -1, encoder.backbone.region_width)


def class_tokens(runtime: devices.Runtime, backbone: Backbone, sources: Sources) -> np.ndarray:
    return extract(runtime, PhotoEncoder(backbone), sources, PhotoDecoder(backbone.size)).all()[:, : backbone.blocks[0]]


def _rehearsed_scores(
    rehearsed: np.ndarray,
    labels: np.ndarray,
    rooms: Sequence[str],
    levels: Levels,
    method: Method,
    unknown_share: float,
) -> dict[str, dict[str, float]]:
    """Drives through the frames with each room unknown in turn."""
    scores = {}
    for left_out, room in enumerate(rooms):
        without = np.where(np.arange(len(rooms)) == left_out, np.nan, rehearsed)
        truths = [UNKNOWN if label == left_out else rooms[label] for label in labels]
        both = decision.probabilities(without, levels, method, unknown_share)
        points = [sum(map(room_points, decision.decide(chances, rooms), truths)) for chances in both]
        scores[room] = dict(zip(("obligatory", "optional"), points, strict=True))
    return scores


def fit_memory(
    copies: np.ndarray, frames: Frames, method: Method, refit: bool, unknown_share: float
) -> tuple[Memory, Levels, dict[str, Any]]:
    """`copies` is (changes, frames, regions, values), starting with the frames as filmed."""
    usable, count = present(copies[0, :, 0]), len(frames.rooms)
    taught, named = frames.trains & usable, ~frames.trains & usable
    # Changed copies would match themselves, so the rehearsal's memory holds only the frames as filmed.
    filmed = remember(copies[0, taught], frames.labels[taught])
    hidden = decision.neighbours(frames.sequence)[:, taught]
    rehearsed = likeness(filmed, copies[0], count, hidden)
    levels = decision.leave_one_room_out(rehearsed[usable], frames.labels[usable], method)
    judged = named if named.any() else taught
    figures: dict[str, Any] = {"held_out_frames": int(judged.sum()), "not_covered": _NOT_COVERED}
    trials = {"score_with_this_room_unknown": rehearsed[judged]}
    if len(copies) > 1:
        trials["the_same_in_grey_blur_and_a_step_aside"] = likeness(filmed, copies[1, judged], count, hidden[judged])
    for name, trial in trials.items():
        figures[name] = _rehearsed_scores(trial, frames.labels[judged], frames.rooms, levels, method, unknown_share)
    final = usable if refit else taught
    memory = remember(np.concatenate(copies[:, final]), np.tile(frames.labels[final], len(copies)))
    return memory, levels, figures


def train(frames: Frames, sources: Sources, folder: ModelFolder, settings: PlaceSettings) -> PlaceModel:
    split = Split.named(frames.trains.sum(), (~frames.trains).sum(), settings)
    if is_leader():
        write_split(folder.path / SPLIT, [photo.name for photo in frames.photos], split)
    with devices.running(settings) as runtime:
        backbone = backbone_of(settings)
        if settings.finetune:
            # On the training frames only, even with `refit`, or validation would judge frames that the backbone knows.
            branches = {"photo": Branch.of_photos(runtime, backbone, sources, tuned=True)}
            module = partial(
                PlaceRecognizer, classes=frames.rooms, label_smoothing=settings.label_smoothing, gives_logits=True
            )
            targets, weights = {"label": frames.labels}, np.ones(len(frames.labels))
            Tuning(runtime, folder, settings, branches, module, len(frames.rooms), targets, weights, split).first()
        stored = store_backbone(backbone, settings.finetune)
        model: PlaceModel = {"rooms": frames.rooms, "backbone": stored, "tuned": settings.finetune}
        if settings.method == "plain":
            tokens = class_tokens(runtime, backbone, sources)
            dismiss_followers()
            rows = split.final & present(tokens)
            model["logistic"] = fit_logistic(tokens[rows], frames.labels[rows], len(frames.rooms))
            return model
        changes = [None, *CHANGES[: settings.relight]]
        copies = np.stack([regions_of(runtime, RegionEncoder(backbone, change), sources) for change in changes])
        dismiss_followers()
    memory, levels, figures = fit_memory(
        copies, frames, Method(boundary=settings.boundary), settings.refit, settings.unknown_share
    )
    model["memory"], model["levels"], model["validation"] = memory, list(levels), figures
    return model
