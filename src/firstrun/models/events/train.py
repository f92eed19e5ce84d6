"""Training the weights by which matches are judged real, on an event's truth or on degraded copies of its media."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from firstrun.cache import digest_of
from firstrun.cluster import exit_unless_rank_zero
from firstrun.engine import devices, fitting
from firstrun.engine.feed import Batch, DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.errors import FileError
from firstrun.models.common.learner import Learner
from firstrun.models.events import examples
from firstrun.models.events.media import Media
from firstrun.models.events.model import GallerySynchronizer
from firstrun.models.events.network import arrays_on, balanced
from firstrun.models.events.settings import EventSettings
from firstrun.sync.method import MATCH_WEIGHTS

Truth = Mapping[str, float | None] | None


class Matches(Learner):
    """Trains the match weights on links that are known to be real or not."""

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return F.binary_cross_entropy_with_logits(output, batch["real"], reduction="none")[:, None]


def _examples(
    runtime: devices.Runtime, model: GallerySynchronizer, media: Media, truth: Truth
) -> list[examples.Example]:
    views, xp = ["whole", "close mirrored"] if truth is None else ["whole"], arrays_on(runtime.device)
    pictures, *cropped = (model.pictures(media, model.cached_pictures(runtime, media, view)) for view in views)
    exit_unless_rank_zero()
    if truth is not None:
        return examples.of_event(media, pictures, xp, truth)
    generator = np.random.default_rng(runtime.settings.seed)
    return [
        *examples.sound_copies(xp, media.sounds, generator),
        *examples.motion_copies(xp, media.recordings.motions(media.videos), generator),
        *examples.picture_copies(
            pictures, cropped[0].features, media.galleries[pictures.files], media.readings[pictures.files]
        ),
    ]


def train(data: tuple[Media, Truth], folder: ModelFolder, settings: EventSettings) -> GallerySynchronizer:
    (media, truth), model = data, GallerySynchronizer.restore({}, settings)
    with devices.running(settings) as runtime:
        known = _examples(runtime, model, media, truth)
        if not known:
            raise FileError(media.event.folder, "yields no match to learn from; `predict` works without training")
        kept, arrays = balanced(known)
        if kept:
            feed = Feed(DeviceArrays(arrays, runtime), np.arange(len(kept)), max(8, len(kept) // 8), settings.seed)
            stage = fitting.Stage("matches", settings.epochs, digest_of(arrays["cues"].round(3).tolist()))
            fitting.fit(runtime, folder, stage, Matches(model.scorer, settings.lr), feed)
    weights = model.scorer.weights.detach().cpu().numpy()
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
    model.stored = {"weights": weights, "validation": {"matches_trained_on": figures}}
    return model
