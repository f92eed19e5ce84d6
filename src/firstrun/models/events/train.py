"""Training the event baseline. `train` names the steps, and they follow it in order.

Only the logistic model that tells real matches from false ones is trained. Its examples are the
links of one event whose offsets are known: a link is real if its lag agrees with them.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from firstrun.cache import digest_of
from firstrun.cluster import exit_unless_rank_zero
from firstrun.engine import devices, fitting
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import Batch, DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.engine.samples import FeatureSample
from firstrun.errors import FileError
from firstrun.grouping import grouped
from firstrun.io.terminal import note
from firstrun.models.common.learner import Learner
from firstrun.models.events.matches import Example, arrays_on, balanced, examples_of
from firstrun.models.events.media import EventTraining, Media
from firstrun.models.events.model import EventBaseline
from firstrun.models.events.pictures import Pictures
from firstrun.models.events.settings import EventSettings
from firstrun.sync.method import MATCH_WEIGHTS

STEPS_PER_EPOCH = 8  # Roughly; fewer where the batches would be too small.
MIN_BATCH_SIZE = 8


def train(data: EventTraining, folder: ModelFolder, settings: EventSettings) -> EventBaseline:
    """Label the event's matches by the truth, fit the scorer, and count what it gets wrong."""
    media, truth = data
    model = EventBaseline(settings)
    if truth is None:
        note_nothing_to_learn()
        return model

    with devices.running(settings) as runtime:
        pictures = describe_pictures(model, media, runtime, folder)
        examples = label_matches(media, pictures, truth, runtime)
        trained_on = fit_scorer(model, examples, runtime, folder, settings)

    model.validation = {"matches_trained_on": count_matches(model, examples, trained_on)}
    return model


def note_nothing_to_learn() -> None:
    """Say, in the first process alone, that the model stays as it is."""
    exit_unless_rank_zero()
    note(
        "Without --truth there is nothing to learn: "
        "the model keeps your settings, and the usual weights."
    )


def describe_pictures(
    model: EventBaseline, media: Media, runtime: Runtime, folder: ModelFolder
) -> Pictures:
    """Extract the features of photos and key frames. After that, only the first process goes on."""
    features = model.cached_pictures(runtime, media)
    exit_unless_rank_zero()
    photo_count = len(media.photo_sources.paths)  # The videos' key frames follow the photos.
    folder.samples["photo"] = FeatureSample.of(media.photo_sources, features[:photo_count])
    return model.pictures(media, features)


def label_matches(
    media: Media, pictures: Pictures, truth: Mapping[str, float | None], runtime: Runtime
) -> list[Example]:
    """Return the event's links, each marked as real or false. Refuse an event that has none."""
    examples = examples_of(media, pictures, arrays_on(runtime.device), truth)
    if not examples:
        raise FileError(
            media.event.folder, "yields no match to learn from; `predict` works without training"
        )
    return examples


def fit_scorer(
    model: EventBaseline,
    examples: Sequence[Example],
    runtime: Runtime,
    folder: ModelFolder,
    settings: EventSettings,
) -> list[Example]:
    """Fit `model.scorer` by gradient descent, and return the examples that it learned from.

    Those are the examples of each kind of link that has both real and false ones.
    """
    trained_on, arrays = balanced(examples)
    if not trained_on:
        return []

    count = len(trained_on)
    batch_size = max(MIN_BATCH_SIZE, count // STEPS_PER_EPOCH)
    feed = Feed(DeviceArrays(arrays, runtime), np.arange(count), batch_size, settings.seed)
    # A fit resumes only with the same cues. They are rounded, so that their last bits don't count.
    cues_digest = digest_of(arrays["cues"].round(3).tolist())
    stage = fitting.Stage("matches", settings.epochs, inputs=cues_digest)
    learner = Learner(model.scorer, match_loss, settings.lr)
    fitting.fit(runtime, folder, stage, learner, feed)
    return trained_on


def match_loss(log_odds: Tensor, batch: Batch) -> Tensor:
    """Return each match's (B, 1) logistic loss. The learner applies the batch's `weight`."""
    losses = F.binary_cross_entropy_with_logits(log_odds, batch["real"], reduction="none")
    return losses[:, None]


def count_matches(
    model: EventBaseline, examples: Sequence[Example], trained_on: Sequence[Example]
) -> dict[str, dict[str, int]]:
    """Count each kind's real and false matches, and the errors before and after training."""
    trained_weights = model.scorer.weights.detach().cpu().numpy()
    labels_by_kind = grouped((example.link.kind, example.is_real) for example in examples)
    counts = {}
    for kind, labels in labels_by_kind.items():
        judged = [example for example in trained_on if example.link.kind == kind]
        counts[kind] = {
            "real": labels.count(True),
            "false": labels.count(False),
            "wrong_before": count_errors(judged, MATCH_WEIGHTS),
            "wrong_after": count_errors(judged, trained_weights),
        }
    return counts


def count_errors(examples: Sequence[Example], weights: np.ndarray) -> int:
    """Count the links whose log-odds, under these weights, have the wrong sign."""
    errors = 0
    for link, is_real in examples:
        seems_real = link.odds(weights) > 0
        if seems_real != is_real:
            errors += 1
    return errors
