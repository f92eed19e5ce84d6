"""The lifelog's optional training: a head for the concepts of labelled pictures, and a score on development topics."""

from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from firstrun.cache.arrays import CachedArray
from firstrun.cluster import exit_unless_rank_zero
from firstrun.datasets.lifelog.tags import Tags
from firstrun.engine import devices, fitting
from firstrun.engine.feed import DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.engine.samples import FeatureSample
from firstrun.models.common.bank import head_batch_size
from firstrun.models.common.branches import Branch
from firstrun.models.common.heads import Head, Heads
from firstrun.models.common.learner import Learner, presence_loss
from firstrun.models.common.pipeline import Items
from firstrun.models.lifelog.inputs import Lifelog
from firstrun.models.lifelog.model import LifelogBaseline
from firstrun.models.lifelog.pipeline import RULES, LifelogPipeline
from firstrun.models.lifelog.settings import LifelogSettings

_HEAD_STRENGTH = 50.0  # As scikit-learn's C.


def train(lifelog: Lifelog, folder: ModelFolder, settings: LifelogSettings) -> LifelogBaseline:
    """Fit the concepts' head if there are labels, and score the development topics if there are any."""
    with devices.running(settings) as runtime:
        branch = LifelogBaseline.new_branches(settings)["photo"]
        features = branch.features(runtime, lifelog.sources)
        exit_unless_rank_zero()
        folder.samples["photo"] = FeatureSample.of(lifelog.sources, features)
        concepts = lifelog.labels.names if lifelog.labels else []
        head = (
            _fit_head(runtime, folder, branch, features, lifelog.labels) if lifelog.labels else None
        )
        model = LifelogBaseline(branch.backbone, settings, folder.task, concepts, head)
        items = Items(model.benchmark, Path(), lifelog, {"photo": lifelog.sources})
        outputs = LifelogPipeline(model).predict_cached(runtime, items)

    if lifelog.topics:
        search, rule = LifelogPipeline(model).search(items, outputs), RULES[folder.task]
        scores = [
            rule.score_topic(search, own, model.method, lifelog.truth[own.number])
            for own in lifelog.topics
        ]
        model.validation = {"topics": len(scores), "score_on_these_topics": fmean(scores)}
    return model


def _fit_head(
    runtime: devices.Runtime, folder: ModelFolder, branch: Branch, cached: CachedArray, labels: Tags
) -> Head:
    """Fit a logit for each concept. A picture that is in the file shows the concepts listed for it, and no others."""
    settings, (rows, targets) = folder.settings, labels.targets()
    features = cached.take(rows)
    blocks = [features.shape[1]] if branch.backbone.reads_text else branch.backbone.blocks
    heads = Heads({"picture": blocks}, len(labels.names), [1 / (_HEAD_STRENGTH * len(rows))])
    heads.standardise("picture", torch.from_numpy(features))
    weights = np.array(features.any(1), np.float32)[:, None, None]
    arrays = DeviceArrays({"picture": features, "objects": targets, "weight": weights}, runtime)
    feed = Feed(arrays, np.arange(len(rows)), head_batch_size(len(rows)), settings.seed)
    stage = fitting.Stage("heads", settings.epochs, branch.backbone.digest())
    fitting.fit(runtime, folder, stage, Learner(heads, presence_loss, settings.lr), feed)
    return heads.head("picture")
