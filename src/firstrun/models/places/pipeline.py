"""Robot Vision 2009: a memory of the training frames, a boundary set by leaving rooms out, and a forward filter."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from firstrun import legacy
from firstrun.cache import digest_of
from firstrun.cache.sources import Sources, check_or_raise
from firstrun.datasets.places import runs
from firstrun.datasets.places.records import UNKNOWN, read_rooms, read_sequence
from firstrun.datasets.room_points import room_points
from firstrun.datasets.splits import Split
from firstrun.engine import devices
from firstrun.engine.extraction import extract
from firstrun.engine.folder import ModelFolder
from firstrun.engine.images import Branch, Training, describe_backbone, present
from firstrun.errors import FileError
from firstrun.io.terminal import warn
from firstrun.media.photos import PhotoDecoder
from firstrun.models.backbones import Backbone, load_backbone, restore_backbone, store_backbone
from firstrun.models.baseline import Model, Prediction, ensemble_method, refuse_mixed, relative
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.learner import Classifier
from firstrun.models.places import decision
from firstrun.models.places.decision import Levels
from firstrun.models.places.memory import likeness, remember
from firstrun.models.places.method import CHANGES, PLAIN_UNKNOWN_BELOW, Method
from firstrun.models.places.network import RegionEncoder
from firstrun.models.places.settings import PlaceSettings
from firstrun.models.plain import Logistic, fit_logistic, logistic_probabilities

_NOT_COVERED = "other light than these frames have, and rooms unlike any in training; expect less on a test"


@dataclass(frozen=True)
class Frames:
    """The labelled frames of the training sequences, and then those of the validation sequence."""

    photos: list[Path]
    rooms: list[str]
    labels: np.ndarray
    sequence: np.ndarray
    trains: np.ndarray


def read_frames(data: Sequence[Path], validation: Path | None = None, limit: int | None = None) -> Frames:
    drives = []
    for folder in [*data, *filter(None, [validation])]:
        sequence = read_sequence(folder)
        drives.append(list(zip(sequence.photos, read_rooms(sequence), strict=True))[:limit])
    rooms = sorted({room for drive in drives[: len(data)] for _, room in drive} - {UNKNOWN})
    if not rooms:
        raise FileError(data[0], f"every frame's room is {UNKNOWN}; train on a sequence of known rooms")
    if validation and (strays := sum(room not in rooms for _, room in drives[-1])):
        warn(f"{validation}: passed over {strays} frame(s) in rooms that training lacks")
    kept = [(n, photo, rooms.index(room)) for n, drive in enumerate(drives) for photo, room in drive if room in rooms]
    numbers = np.array([n for n, _, _ in kept])
    labels = np.array([label for _, _, label in kept])
    return Frames([photo for _, photo, _ in kept], rooms, labels, numbers, numbers < len(data))


def regions_of(runtime: devices.Runtime, encoder: PhotoEncoder, sources: Sources) -> np.ndarray:
    """(frames, regions, values)."""
    features = extract(runtime, encoder, sources, PhotoDecoder(encoder.backbone.size)).all()
    return features.reshape(len(features), -1, encoder.backbone.region_width)


def class_tokens(runtime: devices.Runtime, backbone: Backbone, sources: Sources) -> np.ndarray:
    return extract(runtime, PhotoEncoder(backbone), sources, PhotoDecoder(backbone.size)).all()[:, : backbone.blocks[0]]


def plain_probabilities(model: Logistic, tokens: np.ndarray) -> np.ndarray:
    """Both runs alike: all of a frame's probability goes to UK if no room reaches one half."""
    chances = logistic_probabilities(model, tokens)
    unknown = (chances.max(1) < PLAIN_UNKNOWN_BELOW)[:, None]
    both = np.hstack([chances * ~unknown, unknown]) * present(tokens)[:, None]
    return np.stack([both, both])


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


def fit_memory(copies: np.ndarray, frames: Frames, method: Method, refit: bool, unknown_share: float) -> dict[str, Any]:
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
    return {"memory": memory, "levels": list(levels), "validation": figures}


def train(data: Sequence[Path], folder: ModelFolder, settings: PlaceSettings, validation: Path | None = None) -> Model:
    frames = read_frames(data, validation, settings.limit)
    if len(frames.rooms) == 1:
        warn(f"all training frames are in {frames.rooms[0]}, so the boundary of unknown rooms is a guess")
    sources = check_or_raise(frames.photos, PhotoDecoder, settings)
    if not any(sources.digests[: frames.trains.sum()]):
        raise FileError(data[0], "holds no frame that can be read; copy it again")
    folder.begin(digest_of(sources.fingerprint, frames.labels.tolist(), frames.sequence.tolist(), frames.rooms))
    if (folder.path / "boundary.ckpt").exists():
        warn(f"{folder.path}: its method has been replaced, so this training starts again with the present one")

    runtime = devices.start(settings)
    backbone = load_backbone(settings.backbone, settings.image_size, settings.pretrained, settings.seed)
    split = Split.named(frames.trains.sum(), (~frames.trains).sum(), settings)
    if settings.finetune:
        # On the training frames only, even with `refit`, or validation would judge frames that the backbone knows.
        branches = {"photo": Branch.of_photos(runtime, backbone, sources, tuned=True)}
        targets, weights = {"label": frames.labels}, np.ones(len(frames.labels))
        Training(
            runtime, folder, settings, branches, Classifier, len(frames.rooms), targets, weights, split
        ).tune_first()
    model = {"rooms": frames.rooms, "backbone": store_backbone(backbone, settings.finetune), "tuned": settings.finetune}
    if settings.method == "plain":
        tokens = class_tokens(runtime, backbone, sources)
        devices.dismiss_followers()
        rows = split.final & present(tokens)
        return model | {"logistic": fit_logistic(tokens[rows], frames.labels[rows], len(frames.rooms))}
    changes = [None, *CHANGES[: settings.relight]]
    copies = np.stack([regions_of(runtime, RegionEncoder(backbone, change), sources) for change in changes])
    devices.dismiss_followers()
    return model | fit_memory(
        copies, frames, Method(boundary=settings.boundary), settings.refit, settings.unknown_share
    )


def _method(model: Model) -> str:
    backbone = describe_backbone(model["backbone"], model["tuned"])
    if "logistic" in model:
        return f"Logistic regression on the class token of {backbone}; UK below a probability of 0.5, in both runs."
    optional = "with room transitions counted in training" if "boundary" in model else "and adapts to the light"
    return (
        f"Each frame's regions, described by {backbone}, are matched with those of each training room. The boundary "
        f"of unknown rooms was set by leaving out one room at a time. The optional run filters forward {optional}. An "
        "answer is given above a probability of 1/3."
    )


def _probabilities(runtime: devices.Runtime, model: Model, sources: Sources, settings: PlaceSettings) -> np.ndarray:
    backbone = restore_backbone(model["backbone"], settings.backbone)
    if "logistic" in model:
        return plain_probabilities(model["logistic"], class_tokens(runtime, backbone, sources))
    if "boundary" in model:
        regions = regions_of(runtime, legacy.EvenLightEncoder(backbone), sources)
        return legacy.place_probabilities(model, regions, settings.unknown_share)
    regions = regions_of(runtime, RegionEncoder(backbone), sources)
    cosines = likeness(model["memory"], regions, len(model["rooms"]))
    cosines[~present(regions[:, 0])] = np.nan
    return decision.probabilities(
        cosines, Levels(*model["levels"]), Method(boundary=settings.boundary), settings.unknown_share
    )


def predict(data: Path, models: Sequence[tuple[Model, PlaceSettings]], settings: PlaceSettings) -> Prediction:
    refuse_mixed([model for model, _ in models], "rooms")
    sequence, rooms = read_sequence(data), models[0][0]["rooms"]
    sources = check_or_raise(sequence.photos[: settings.limit], PhotoDecoder, settings)
    runtime = devices.start(settings)
    alone, over_time = np.mean([_probabilities(runtime, model, sources, own) for model, own in models], 0)
    devices.dismiss_followers()
    return Prediction(
        files={
            ".results": runs.text(decision.decide(alone, rooms)),
            "_optional.results": runs.text(decision.decide(over_time, rooms)),
        },
        details={
            "photos": relative(sources.paths, data),
            "rooms": rooms,
            "obligatory": alone.astype(np.float32),
            "optional": over_time.astype(np.float32),
        },
        method=ensemble_method([_method(model) for model, _ in models]),
        fingerprint=sources.fingerprint,
        pretrained=any(model["backbone"]["blueprint"]["pretrained"] for model, _ in models),
        notes={"known_rooms": rooms},
    )
