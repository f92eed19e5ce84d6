"""Training the weights by which matches are judged real, on an event whose offsets are known."""

from collections.abc import Mapping

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from firstrun.cache import digest_of
from firstrun.cluster import exit_unless_rank_zero
from firstrun.engine import devices, fitting
from firstrun.engine.feed import Batch, DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.engine.samples import FeatureSample
from firstrun.errors import FileError
from firstrun.io.terminal import note
from firstrun.models.common.learner import Learner
from firstrun.models.events.matches import arrays_on, balanced, examples_of
from firstrun.models.events.media import Media
from firstrun.models.events.model import EventBaseline
from firstrun.models.events.settings import EventSettings
from firstrun.sync.method import MATCH_WEIGHTS


def _match_loss(odds: Tensor, batch: Batch) -> Tensor:
    return F.binary_cross_entropy_with_logits(odds, batch["real"], reduction="none")[:, None]


def train(
    data: tuple[Media, Mapping[str, float | None] | None],
    folder: ModelFolder,
    settings: EventSettings,
) -> EventBaseline:
    """Train the match scorer on the event's real and false matches, and count those that it gets wrong."""
    (media, truth), model = data, EventBaseline(settings)
    if truth is None:
        exit_unless_rank_zero()
        note(
            "Without --truth there is nothing to learn: the model keeps your settings, and the usual weights."
        )
        return model

    with devices.running(settings) as runtime:
        features = model.cached_pictures(runtime, media)
        exit_unless_rank_zero()
        photo_features = features[
            : len(media.photo_sources.paths)
        ]  # The videos' key frames follow.
        folder.samples["photo"] = FeatureSample.of(media.photo_sources, photo_features)
        pictures = model.pictures(media, features)
        if not (known := examples_of(media, pictures, arrays_on(runtime.device), truth)):
            raise FileError(
                media.event.folder,
                "yields no match to learn from; `predict` works without training",
            )
        kept, arrays = balanced(known)
        if kept:
            feed = Feed(
                DeviceArrays(arrays, runtime),
                np.arange(len(kept)),
                max(8, len(kept) // 8),
                settings.seed,
            )
            stage = fitting.Stage(
                "matches", settings.epochs, digest_of(arrays["cues"].round(3).tolist())
            )
            fitting.fit(
                runtime, folder, stage, Learner(model.scorer, _match_loss, settings.lr), feed
            )

    both = {
        "wrong_before": MATCH_WEIGHTS,
        "wrong_after": model.scorer.weights.detach().cpu().numpy(),
    }
    figures = {}
    for kind in dict.fromkeys(link.kind for link, _ in known):
        reals = [real for link, real in known if link.kind == kind]
        own = [(link, real) for link, real in kept if link.kind == kind]
        wrong = {
            name: sum(bool(link.odds(both[name]) > 0) != real for link, real in own)
            for name in both
        }
        figures[kind] = {"real": sum(reals), "false": reals.count(False), **wrong}
    model.validation = {"matches_trained_on": figures}
    return model
