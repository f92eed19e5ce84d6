"""SEM's work on the device: embedding and linking an event's media, and training the match weights."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from firstrun.cache import digest_of
from firstrun.cluster import dismiss_followers
from firstrun.engine import devices, training
from firstrun.engine.extraction import extract
from firstrun.engine.feed import DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.errors import FileError
from firstrun.media.photos import PhotoDecoder
from firstrun.media.video import KeyFrameDecoder
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.events import examples
from firstrun.models.events.media import Media
from firstrun.models.events.network import MatchModel, arrays_on, balanced
from firstrun.models.events.pictures import Pictures
from firstrun.models.events.settings import EventSettings
from firstrun.models.learner import Learner
from firstrun.models.loading import backbone_of
from firstrun.models.supervised import Batch
from firstrun.sync.matching import Link
from firstrun.sync.method import MATCH_WEIGHTS
from firstrun.vectors import unit, unit_parts


class EventModel(TypedDict):
    """What `train` stores."""

    weights: np.ndarray
    validation: dict[str, Any]


class Linked(NamedTuple):
    """`blueprint` is the backbone's, and empty for an event without pictures."""

    pictures: Pictures
    recordings: list[Link]
    blueprint: dict[str, Any]


class Matches(Learner):
    """Trains the match weights on links that are known to be real or not."""

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return F.binary_cross_entropy_with_logits(output, batch["real"], reduction="none")[:, None]


def _encoder(media: Media, settings: EventSettings) -> PhotoEncoder | None:
    return PhotoEncoder(backbone_of(settings)) if media.photo_sources.paths or media.videos else None


def _features(runtime: devices.Runtime, encoder: PhotoEncoder | None, media: Media, view: str) -> np.ndarray:
    if encoder is None:
        return np.empty((0, 1), np.float32)
    parts = []
    for sources, decoder in ((media.photo_sources, PhotoDecoder), (media.video_sources, KeyFrameDecoder)):
        features = extract(runtime, encoder, sources, decoder(encoder.backbone.size), [view]).all()
        parts.append(features.reshape(-1, encoder.width))
    return unit(unit_parts(np.concatenate(parts), encoder.backbone.blocks))


def linked(media: Media, weights: np.ndarray, settings: EventSettings) -> Linked:
    with devices.running(settings) as runtime:
        encoder = _encoder(media, settings)
        pictures = media.pictures(_features(runtime, encoder, media, "whole"))
        dismiss_followers()
        recordings = media.recording_links(arrays_on(runtime.device), weights)
    return Linked(pictures, recordings, encoder.backbone.blueprint if encoder else {})


def _examples(
    runtime: devices.Runtime, media: Media, truth: Mapping[str, float | None] | None
) -> list[examples.Example]:
    encoder, xp = _encoder(media, runtime.settings), arrays_on(runtime.device)  # type: ignore[arg-type]
    features = _features(runtime, encoder, media, "whole")
    pictures = media.pictures(features)
    cropped = _features(runtime, encoder, media, "close mirrored")[features.any(1)] if truth is None else features
    dismiss_followers()
    if truth is not None:
        return examples.of_event(media, pictures, xp, truth)
    generator = np.random.default_rng(runtime.settings.seed)
    return [
        *examples.sound_copies(xp, media.sounds, generator),
        *examples.motion_copies(xp, media.recordings.motions(media.videos), generator),
        *examples.picture_copies(pictures, cropped, media.galleries[pictures.files], media.readings[pictures.files]),
    ]


def train(
    media: Media, truth: Mapping[str, float | None] | None, folder: ModelFolder, settings: EventSettings
) -> EventModel:
    module = Matches(MatchModel(), settings.lr)
    with devices.running(settings) as runtime:
        known = _examples(runtime, media, truth)
        if not known:
            raise FileError(media.event.folder, "yields no match to learn from; `predict` works without training")
        kept, arrays = balanced(known)
        if kept:
            feed = Feed(DeviceArrays(arrays, runtime), np.arange(len(kept)), max(8, len(kept) // 8), settings.seed)
            stage = training.Stage("matches", settings.epochs, digest_of(arrays["cues"].round(3).tolist()))
            training.fit(runtime, folder, stage, module, feed)
    weights = module.network.weights.detach().cpu().numpy()
    counts = Counter((link.kind, real) for link, real in known)
    figures = {}
    for kind in dict.fromkeys(kind for kind, _ in counts):
        own = [(link, real) for link, real in kept if link.kind == kind]
        before, after = (sum((link.odds(w) > 0) != real for link, real in own) for w in (MATCH_WEIGHTS, weights))
        figures[kind] = {
            "real": counts[kind, True],
            "false": counts[kind, False],
            "wrong_before": before,
            "wrong_after": after,
        }
    return {"weights": weights, "validation": {"matches_trained_on": figures}}
