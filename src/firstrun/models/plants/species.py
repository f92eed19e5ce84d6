"""The training that every edition shares: from photos of single plants to features, and from those to species heads."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NotRequired, TypedDict

import numpy as np

from firstrun.cache.arrays import CachedArray
from firstrun.cluster import dismiss_followers, is_leader
from firstrun.config import ImageSettings
from firstrun.datasets.plants.labelled import LabelledPhotos, score_keys
from firstrun.datasets.splits import SPLIT, Split, write_split
from firstrun.engine.bank import Bank
from firstrun.engine.branches import Branch
from firstrun.engine.devices import Runtime
from firstrun.engine.folder import ModelFolder
from firstrun.engine.tuning import Tuning
from firstrun.models.loading import StoredBackbone, backbone_of, store_backbone
from firstrun.models.plain import Logistic
from firstrun.models.plants import decision
from firstrun.models.plants.learners import Species
from firstrun.models.plants.module import PlantClassifier


class SpeciesModel(TypedDict):
    """A backbone with either `heads` or one plain linear layer, `logistic`."""

    species: list[str]
    species_names: list[str]
    backbone: StoredBackbone
    tuned: bool
    tta: int
    validation: dict[str, Any]
    logistic: NotRequired[Logistic]
    heads: NotRequired[dict[str, Any]]


@dataclass(frozen=True)
class Embedded:
    """A `model` that still lacks its head, and the `bank` that fits one.

    `refitted` are the features of a backbone that was tuned on the held-out photos too.
    """

    model: SpeciesModel
    features: CachedArray
    refitted: CachedArray | None
    prior: np.ndarray
    bank: Bank

    @property
    def blocks(self) -> list[int]:
        return self.model["backbone"]["blueprint"]["blocks"]


def embed(
    runtime: Runtime,
    folder: ModelFolder,
    settings: ImageSettings,
    labelled: LabelledPhotos,
    split: Split,
    weights: np.ndarray,
) -> Embedded:
    """Tunes the backbone if the settings ask for it, and caches each photo's features. Only the leader returns."""
    species, targets = labelled.species, {"label": labelled.labels}
    prior = decision.log_shares(labelled.labels[split.final], weights[split.final], len(species))
    if is_leader():
        write_split(folder.path / SPLIT, labelled.names, split)
    tuned = Branch.of_photos(runtime, backbone_of(settings), labelled.sources, settings.finetune, crop=True)
    tuned.adapt(np.arange(len(labelled.photos) - labelled.validation))
    branch = tuned.for_heads(settings)

    refitted = None
    if settings.finetune:
        module = partial(
            PlantClassifier, classes=species, class_prior=prior.tolist(), label_smoothing=settings.label_smoothing
        )
        scored = targets | score_keys(labelled.photos)
        tuning = Tuning(runtime, folder, settings, {"photo": tuned}, module, len(species), scored, weights, split)
        network = tuning.first()
    features = branch.cached_features(settings.tta, from_pixels=settings.finetune)
    if settings.finetune and settings.refit:
        tuning.refit(network)
        refitted = branch.cached_features(settings.tta, from_pixels=True)
    dismiss_followers()

    names = {photo.species: photo.species_name for photo in labelled.photos}
    model: SpeciesModel = {
        "species": species,
        "species_names": [names[name] for name in species],
        "backbone": store_backbone(branch.encoder.backbone, settings.finetune),
        "tuned": settings.finetune,
        "tta": settings.tta,
        "validation": {},
    }
    bank = Bank(runtime, folder, settings, partial(Species, prior=prior), len(species), targets, weights, split)
    return Embedded(model, features, refitted, prior, bank)
