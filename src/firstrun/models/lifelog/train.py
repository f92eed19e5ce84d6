"""The lifelog's optional training: concept heads on labelled pictures, and the rule's values on development topics."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import stats
from torch import Tensor

from firstrun.cache.arrays import CachedArray
from firstrun.cluster import exit_unless_rank_zero
from firstrun.datasets.lifelog.tags import Tags
from firstrun.engine import devices, fitting
from firstrun.engine.feed import Batch, DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.io.terminal import progress
from firstrun.models.common.bank import head_batch_size
from firstrun.models.common.branches import Branch
from firstrun.models.common.heads import Heads
from firstrun.models.common.learner import Learner
from firstrun.models.common.loading import store_backbone
from firstrun.models.common.module import Items
from firstrun.models.lifelog.inputs import Lifelog
from firstrun.models.lifelog.model import RULES, ActivityBaseline, LifelogBaseline
from firstrun.models.lifelog.search import Search, method_of
from firstrun.models.lifelog.settings import LifelogSettings

_HEAD_STRENGTH = 50.0  # As scikit-learn's C.


class Concepts(Learner):
    """Trains heads on pictures that each show any number of concepts."""

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return F.binary_cross_entropy_with_logits(output[:, 0, 0], batch["concepts"], reduction="none")


def _fit_heads(
    runtime: devices.Runtime, folder: ModelFolder, branch: Branch, cached: CachedArray, labels: Tags
) -> dict[str, Any]:
    """A picture that is in the file shows the concepts listed for it, and no others."""
    settings, (rows, targets) = folder.settings, labels.targets()
    features = cached.take(rows)
    heads = Heads(
        {"picture": [features.shape[1]] if branch.backbone.reads_text else branch.backbone.blocks},
        len(labels.names),
        [1 / (_HEAD_STRENGTH * len(rows))],
    )
    heads.standardise("picture", torch.from_numpy(features))
    weights = np.array(features.any(1), np.float32)
    arrays = DeviceArrays({"picture": features, "concepts": targets, "weight": weights}, runtime)
    feed = Feed(arrays, np.arange(len(rows)), head_batch_size(len(rows)), settings.seed)
    stage = fitting.Stage("heads", settings.epochs, branch.backbone.digest())
    fitting.fit(runtime, folder, stage, Concepts(heads, settings.lr), feed)
    return heads.stored()


def sure_gain(gains: np.ndarray) -> float:
    """The lower end of the 95% interval of the topics' mean gain. Topics are few, so most gains are noise."""
    if len(gains) < 2:
        return 0.0
    return float(gains.mean() - stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains))


def _fit_rule(
    rule: Any, search: Search, lifelog: Lifelog, settings: LifelogSettings
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The best values on the task's grid, and the figures to show."""
    start, truth = method_of(settings), lifelog.truth
    free = [key for key in rule.GRID if getattr(settings, key) is None and settings.method != "plain"]
    grid: dict[str, list[Any]] = {key: sorted({*rule.GRID[key], getattr(start, key)}) for key in free}
    methods = [replace(start, **dict(zip(grid, values, strict=True))) for values in product(*grid.values())]
    scores = {}
    with progress("Trying rules", len(methods)) as advance:
        for method in methods:
            scores[method] = np.array([rule.score_topic(search, t, method, truth[t.number]) for t in search.topics])
            advance(1)
    best = max([start, *methods], key=lambda method: sure_gain(scores[method] - scores[start]))
    fitted = {key: getattr(best, key) for key in rule.GRID}
    before, after = float(scores[start].mean()), float(scores[best].mean())
    figures = {"topics": len(search.topics), "score_before": before, "score_on_these_topics": after}
    return fitted, figures | fitted


def train(lifelog: Lifelog, folder: ModelFolder, settings: LifelogSettings) -> LifelogBaseline:
    baseline = ActivityBaseline if folder.task == "adlt2018" else LifelogBaseline
    with devices.running(settings) as runtime:
        branch = baseline.new_branches(settings)["photo"]
        features = branch.features(runtime, lifelog.sources)
        exit_unless_rank_zero()
        stored: dict[str, Any] = {"backbone": store_backbone(branch.backbone, tuned=False), "fitted": {}}
        if lifelog.labels:
            stored["heads"] = _fit_heads(runtime, folder, branch, features, lifelog.labels)
            stored["head_names"] = lifelog.labels.names
        if lifelog.topics:
            model = baseline(branch, stored, settings)
            items = Items(model.benchmark, Path(), lifelog, {"photo": lifelog.sources})
            search = model.search(items, model.predict_cached(runtime, items))
            stored["fitted"], stored["validation"] = _fit_rule(RULES[folder.task], search, lifelog, settings)
    return baseline(branch, stored, settings)
