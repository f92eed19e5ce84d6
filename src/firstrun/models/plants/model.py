"""The baseline for photos of single plants.

A frozen backbone's features of the whole photo go through one linear head, which shrinkage LDA fits in closed form.
The class prior and each photo's view are further evidence, and a fixed rule fuses an observation's photos.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from firstrun.cache.sources import Sources
from firstrun.config import ImageSettings
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.plants.editions import PLANT2011, PLANT2014, YEARS
from firstrun.datasets.plants.labelled import LabelledPhotos, columns_of
from firstrun.datasets.plants.photo import VIEW_CODES, Photo
from firstrun.datasets.writing import Prediction
from firstrun.io.terminal import warn
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import Answer, Baseline, Columns, GivenSettings, cached_features
from firstrun.models.common.branches import Branch
from firstrun.models.common.heads import Head, HeadSpec, is_present
from firstrun.models.common.loading import restore_backbone
from firstrun.models.plants import decision, naming
from firstrun.models.plants.custom import PlantClassifier, PlantItems, read_photos
from firstrun.models.plants.novelty import Sureness
from firstrun.models.plants.settings import RULES, PlantSettings


class PlantBaseline(Baseline, PlantClassifier):
    """The plant baseline. Its calibrated logits come from pixels alone; `fuse` adds the views, and applies `rule`."""

    schema: ClassVar[type[ImageSettings]] = PlantSettings
    rules: Sequence[str] = RULES
    view_logs: Tensor

    def __init__(
        self,
        backbone: Backbone | BackboneSpec,
        settings: GivenSettings,
        species: Sequence[str],
        species_names: Sequence[str],
        head: Head | HeadSpec,
        task: str = "plant2014",
        rule: str = "product",
    ) -> None:
        own = self.settings_of(settings)
        super().__init__(self.branch_of(restore_backbone(backbone, own.backbone), own), species)
        self.head, self.sureness, self.species_names = Head.of(head), Sureness(), list(species_names)
        self.register_buffer("class_prior", torch.zeros(len(species)))
        self.register_buffer("view_logs", torch.zeros(len(VIEW_CODES), len(species)))  # Weighted log P(view | species).
        self.benchmark = PLANT2011 if task == PLANT2011.name else self.benchmark
        self.plain = getattr(own, "method", "plain") == "plain"
        if (wanted := getattr(own, "rule", "auto")) not in ("auto", *self.rules):
            warn(f"rule={wanted}: no effect, since this model has no such rule; it uses the {rule} rule")
        self.rule = wanted if wanted in self.rules else rule
        names = {"species": list(species), "species_names": self.species_names}
        self.keep_arguments(own, **names, head=self.head.spec, task=task, rule=rule)

    @property
    def class_names(self) -> Sequence[str]:
        return self.species_names

    def classify(self, features: Tensor) -> Tensor:
        """Return (B, C) logits. They are the prior's for a photo that could not be read."""
        return self.head(features) * is_present(features) + self.class_prior

    def evidence(self, probabilities: np.ndarray, views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each photo's log-likelihoods, with its view and without the prior; and the prior."""
        prior, by_view = (own.float().cpu().numpy() for own in (self.class_prior, self.view_logs))
        logs = decision.logs_of(probabilities, decision.LEAST_PROBABILITY if self.plain else torch.finfo().tiny)
        total = logs - prior + by_view[views] * getattr(self.settings, "views", False)
        return total - total.mean(1, keepdims=True), prior

    def fuse(self, probabilities: np.ndarray, views: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        evidence, prior = self.evidence(probabilities, views)
        return softmax(evidence + prior.astype(float), 1), decision.fuse(self.rule, evidence, prior, members)

    def read(self, data: Path) -> PlantItems:
        return read_photos(data, self.settings, YEARS[self.benchmark.name])

    def is_benchmark(self, items: PlantItems) -> bool:
        return any(photo.xml != photo.path for photo in items.records)

    def run(self, items: PlantItems, *arrays: np.ndarray) -> Prediction:
        prediction = super().run(items, *arrays)
        prediction.details["species_names"] = self.species_names
        return prediction

    def describe(self, items: PlantItems) -> str:
        head = "shrinkage LDA" if self.settings.lda else "a linear head with a balanced softmax"
        head = "logistic regression on its class token" if self.plain else head
        sentences = [f"Each photo is described by {self.network.describe()}, and classified by {head}."]
        if self.benchmark is PLANT2014:
            sentences.append(f"An observation's photos are fused by the {self.rule} rule.")
        tagged = self.settings.views and any(photo.view for photo in items.records)
        if tagged and (self.view_logs.std(1).max() > 1e-4 or self.rule == "attention"):
            sentences.append("Each photo's view tag (Content, or in 2011 Type) is used too, beside its pixels.")
        if not self.plain and self.validation.get("held_out_photos"):
            sentences.append("Temperature and prior were set on held-out observations.")
        return " ".join(sentences)

    def identify(self, files: Sequence[Path]) -> list[Answer]:
        return naming.one_plant(self, files)

    def identify_each(self, files: Sequence[Path]) -> list[dict[str, object]]:
        return naming.each_plant(self, files)

    @classmethod
    def branch_of(cls, backbone: Backbone, settings: ImageSettings) -> Branch:
        return Branch.of_photos(backbone, settings.finetune, settings.tta, getattr(settings, "crop", True))

    @classmethod
    def feature_table(
        cls, benchmark: Benchmark, data: Path, branches: Mapping[str, Branch], settings: ImageSettings
    ) -> Columns:
        items = read_photos(data, settings, YEARS[benchmark.name])
        return photo_table(items.records, items.sources["photo"], branches, settings)


def photo_table(
    photos: Sequence[Photo], sources: Sources, branches: Mapping[str, Branch], settings: ImageSettings
) -> Columns:
    """Return the columns of `firstrun.features` for photos of single plants."""
    columns: Columns = {"item": [photo.name for photo in photos]}
    columns |= cached_features(branches, {"photo": sources}, settings)
    if all(photo.species for photo in photos):
        columns["label"] = [photo.species for photo in photos]
        columns["fold"] = LabelledPhotos(list(photos), sources).split(settings).held
    columns |= columns_of(photos, "observation", "genus", "family", "day_of_year", "latitude", "longitude")
    return columns | {name: own for name, own in columns_of(photos, "view", "type", "author").items() if any(own)}
