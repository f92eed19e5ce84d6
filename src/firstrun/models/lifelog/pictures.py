"""The lifelog's work on the device: embedding the pictures and the prompts, and fitting concept heads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.cache.arrays import CachedArray
from firstrun.cache.sources import Sources
from firstrun.cluster import dismiss_followers
from firstrun.datasets.lifelog.records import Collection
from firstrun.datasets.lifelog.tags import Tags
from firstrun.engine import devices, training
from firstrun.engine.extraction import extract
from firstrun.engine.feed import DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.media.photos import PhotoDecoder
from firstrun.models.heads import Heads
from firstrun.models.learner import Learner
from firstrun.models.lifelog.evidence import Evidence
from firstrun.models.lifelog.module import ConceptDetector
from firstrun.models.lifelog.network import PictureEncoder
from firstrun.models.lifelog.settings import LifelogModel, LifelogSettings
from firstrun.models.loading import StoredBackbone, backbone_of, restore_backbone, store_backbone
from firstrun.models.supervised import Batch
from firstrun.models.text import TextTower
from firstrun.models.trained import Head, PhotoFeatures

_HEAD_STRENGTH = 50.0  # As scikit-learn's C.


class Concepts(Learner):
    """Trains heads on pictures that each show any number of concepts."""

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return F.binary_cross_entropy_with_logits(output[:, 0, 0], batch["concepts"], reduction="none")


@dataclass(frozen=True)
class Pictures:
    """A collection's pictures, as the backbone sees them."""

    collection: Collection
    runtime: devices.Runtime
    encoder: PictureEncoder
    features: CachedArray

    def stored_backbone(self) -> StoredBackbone:
        return store_backbone(self.encoder.backbone, tuned=False)

    def evidence(self, model: LifelogModel | None, given: Tags | None, prompts: Sequence[str]) -> Evidence:
        """`prompts` are embedded together, which is quicker than as they are needed."""
        backbone, features = self.encoder.backbone, self.features.all()
        heads = {}
        if model and "heads" in model:
            logits = training.predict(self.runtime, Concepts(Heads.restored(model["heads"])), {"picture": features})
            heads = dict(zip(model["head_names"], logits[:, 0, 0].T, strict=True))
        tower = None
        if backbone.reads_text and backbone.blueprint["pretrained"]:
            tower = TextTower(backbone.source_name, backbone.digest(), self.runtime.device)
            tower(prompts)
        features /= np.sqrt(np.einsum("ij,ij->i", features, features)).clip(min=1e-12)[
            :, None
        ]  # In place: it is large.
        return Evidence(features, self.collection.slots, tower, heads, given)

    def fit_heads(self, folder: ModelFolder, labels: Tags) -> dict[str, Any]:
        """A picture that is in the file shows the concepts listed for it, and no others."""
        settings, (rows, targets) = folder.settings, labels.targets()
        features = self.features.take(rows)
        heads = Heads({"picture": self.encoder.blocks}, len(labels.names), [1 / (_HEAD_STRENGTH * len(rows))])
        heads.standardise("picture", torch.from_numpy(features))
        weights = np.array(features.any(1), np.float32)
        arrays = DeviceArrays({"picture": features, "concepts": targets, "weight": weights}, self.runtime)
        feed = Feed(arrays, np.arange(len(rows)), int(np.clip(len(rows) // 16, 8, 1024)), settings.seed)
        stage = training.Stage("heads", settings.epochs, self.encoder.backbone.digest())
        training.fit(self.runtime, folder, stage, Concepts(heads, settings.lr), feed)
        return heads.stored()


@contextmanager
def embedded(
    collection: Collection, sources: Sources, settings: LifelogSettings, model: LifelogModel | None
) -> Iterator[Pictures]:
    with devices.running(settings) as runtime:
        backbone = restore_backbone(model["backbone"], settings.backbone) if model else backbone_of(settings)
        encoder = PictureEncoder(backbone)
        features = extract(runtime, encoder, sources, PhotoDecoder(backbone.size))
        dismiss_followers()
        yield Pictures(collection, runtime, encoder, features)


def trained(model: LifelogModel, settings: LifelogSettings) -> nn.Module:
    """A ConceptDetector of the model's heads. A model without any gives the pictures' embeddings."""
    features = PhotoFeatures(PictureEncoder(restore_backbone(model["backbone"], settings.backbone)))
    if "heads" not in model:
        return features.eval()
    return ConceptDetector(nn.Sequential(features, Head(model["heads"], "picture")), model["head_names"]).eval()
