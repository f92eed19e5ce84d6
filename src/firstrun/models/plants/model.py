"""The Lightning modules for plants: one around your own network, and the baseline of PlantCLEF 2014.

The baseline: a backbone's features, projected by LDA; a linear head with a balanced softmax (Ren et al. 2020); a
temperature; each photo's view as further evidence; and the fusion of an observation's photos that validated best.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import softmax
from torch import Tensor, nn

from firstrun.cache.sources import Sources, check_or_raise
from firstrun.config import ImageSettings, Settings
from firstrun.datasets.plants import runs
from firstrun.datasets.plants.editions import PLANT2014, PLANT2025
from firstrun.datasets.plants.labelled import fold_column, read_checked
from firstrun.datasets.plants.photo import NO_VIEW, Photo
from firstrun.datasets.plants.plots import is_test_folder
from firstrun.datasets.plants.records import observations
from firstrun.datasets.plants.scoring import group_shares, reciprocal
from firstrun.datasets.writing import Prediction
from firstrun.engine.feed import Batch
from firstrun.io.arrays import name_of
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.branches import Branch
from firstrun.models.common.heads import Affine, Head, is_present
from firstrun.models.common.learner import seeded
from firstrun.models.common.loading import backbone_of, restore_backbone
from firstrun.models.common.module import Answer, Items, MakeOptimizer, cached_features, example_image
from firstrun.models.common.supervised import Gathered, Loss, Supervised
from firstrun.models.plants import decision, naming, plot_decision
from firstrun.models.plants.fusion import AttentionPooling, Fusion
from firstrun.models.plants.plot_decision import Plots
from firstrun.models.plants.settings import PlotSettings


class PlantClassifier(Supervised[Any]):
    """Trains `network`, any module from photos to (B, C) logits. `val/score` is the official observation score.

    `loss(logits, labels)` replaces the cross-entropy, and `optimizer(parameters)` AdamW. With `class_prior`, each
    class's log share of the training photos, the softmax is balanced: the prior is added to the logits.
    """

    benchmark, crops = PLANT2014, True
    scored_keys = ("label", "observation", "author", "view")
    takes_plots = True  # Whether the test may be Kaggle's plots. Each is then classified whole.
    class_prior: Tensor

    def __init__(
        self,
        network: nn.Module,
        classes: Sequence[str],
        lr: float = 1e-3,
        *,
        loss: Loss | None = None,
        optimizer: MakeOptimizer | None = None,
        weight_decay: float = 0.01,
        label_smoothing: float = 0.0,
        class_prior: Sequence[float] | None = None,
    ) -> None:
        super().__init__(network, lr, weight_decay, loss, optimizer)
        self.classes, self.label_smoothing = list(map(name_of, classes)), label_smoothing
        prior = None if class_prior is None else [float(share) for share in class_prior]
        self.remember(classes=self.classes, label_smoothing=label_smoothing, class_prior=prior)
        self.register_buffer("class_prior", torch.tensor(prior or [0.0] * len(classes)), persistent=False)

    def encode(self, images: Tensor) -> Tensor:
        """(B, D) features. Those of your own network are its logits."""
        return self.network(images)

    def classify(self, features: Tensor) -> Tensor:
        """(B, C) logits, without the prior."""
        return features

    def forward(self, images: Any = None, features: Tensor | None = None) -> Tensor:
        """(B, C) logits, from pixels or from their features."""
        logits = self.classify(self.encode(images) if features is None else features)
        if logits.ndim != 2 or logits.shape[1] != len(self.classes):
            raise ValueError(f"the network must give (B, {len(self.classes)}) logits, not {tuple(logits.shape)}")
        return logits + self.class_prior

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Cross-entropy, or your loss."""
        if self.loss:
            return self.loss(outputs, batch["label"])
        return F.cross_entropy(outputs, batch["label"], reduction="none", label_smoothing=self.label_smoothing)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Of each species."""
        return outputs.softmax(1)

    def fuse(self, probabilities: np.ndarray, views: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each photo's probabilities, and each observation's: their product, with the prior counted once."""
        prior = self.class_prior.float().cpu().numpy()
        return probabilities, decision.fuse("product", decision.logs_of(probabilities) - prior, prior, members)

    def score(self, gathered: Gathered) -> float:
        """Without observations, each photo counts alone."""
        labels = gathered["label"]
        groups: dict[int, list[int]] = {}
        for row, observation in enumerate(gathered.get("observation", np.arange(len(labels))).tolist()):
            groups.setdefault(observation, []).append(row)
        members, views = decision.padded(list(groups.values())), gathered.get("view", np.full(len(labels), NO_VIEW))
        fused = self.fuse(gathered["probabilities"], views, members)[1]
        firsts = members[:, 0]
        shares = group_shares(gathered.get("author", 0 * labels)[firsts].tolist(), firsts.tolist())
        return float(shares @ reciprocal(decision.true_ranks(fused, labels[firsts])))

    @classmethod
    def read(cls, data: Path, settings: Settings) -> Items[Any]:
        if cls.takes_plots and is_test_folder(data):
            return read_plots(data, settings)
        photos, sources = read_checked(data, settings, labelled=False)
        return Items(PLANT2014, data, photos, {"photo": sources})

    def is_benchmark(self, items: Items[Any]) -> bool:
        return items.benchmark is PLANT2025 or any(photo.xml != photo.path for photo in items.records)

    def aggregate(self, outputs: np.ndarray, items: Items[Any]) -> tuple[np.ndarray, ...]:
        if items.benchmark is PLANT2025:
            return (outputs,)
        digests = items.sources["photo"].digests
        # In order of content, so that not even the rounding of a sum depends on the files' names.
        groups = [sorted(group, key=lambda row: digests[row] or "") for group in observations(items.records).values()]
        return self.fuse(outputs, decision.view_codes(items.records), decision.padded(groups))

    def run(self, items: Items[Any], *arrays: np.ndarray) -> Prediction:
        if items.benchmark is PLANT2025:
            return plot_decision.write_run(arrays[0], items.folder, self.classes, PlotSettings())
        (by_photo, fused), top = arrays, getattr(self.settings, "top", runs.MOST_LINES)
        prediction = decision.run(items.folder, items.records, self.classes, by_photo, fused, top)
        prediction.details["species_names"] = self.stored.get("species_names", self.classes)
        return prediction

    @classmethod
    def new_branches(cls, settings: ImageSettings) -> dict[str, Branch]:
        return {"photo": Branch.of_photos(backbone_of(settings), settings.finetune, settings.tta, crop=True)}

    @classmethod
    def restore(cls, stored: Mapping[str, Any], settings: ImageSettings) -> "StoredPlants":
        return METHODS[stored["method"]](restore_branch(stored, settings), stored, settings)

    @classmethod
    def feature_table(cls, data: Path, branches: Mapping[str, Branch], settings: ImageSettings) -> dict[str, Any]:
        return photo_table(*read_checked(data, settings, labelled=False), branches, settings)


class StoredPlants(PlantClassifier):
    """A stored backbone with a stored linear head. As it stands, this is the plain recipe."""

    takes_plots = False

    def __init__(
        self, branch: Branch, stored: Mapping[str, Any], settings: ImageSettings, prior: Sequence[float] | None = None
    ) -> None:
        plain = stored["method"] == "plain"
        head = Affine(stored["logistic"]) if plain else Head(stored["heads"], "photo", stored.get("projection"))
        super().__init__(nn.Sequential(branch, head), stored["species"], class_prior=prior)
        self.branches, self.stored, self.settings = {"photo": branch}, stored, settings
        self.example_input_array = example_image(branch)
        self.eval()

    def encode(self, images: Tensor) -> Tensor:
        """(B, D) features, as the cache keeps them."""
        return self.network[0](images)

    def classify(self, features: Tensor) -> Tensor:
        """(B, C) logits. They are 0 for a photo that could not be read."""
        return self.network[1](features) * is_present(features)

    @property
    def rule(self) -> str:
        rule = getattr(self.settings, "rule", "product")
        return rule if rule in decision.FIXED_RULES else "product"

    def fuse(self, probabilities: np.ndarray, views: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        evidence = decision.logs_of(probabilities)
        return softmax(evidence.astype(float), 1), decision.fuse(self.rule, evidence, np.zeros(1), members)

    def describe(self, items: Items[Any]) -> str:
        return (
            f"Each photo is described by {self.branches['photo'].describe(self.stored['tuned'])}, and classified by "
            f"logistic regression on its class token. An observation's photos are fused by the {self.rule} rule."
        )

    def identify(self, files: Sequence[Path]) -> list[Answer]:
        return naming.one_plant(self, files)

    def identify_each(self, files: Sequence[Path]) -> list[dict[str, Any]]:
        return naming.each_plant(self, files)


class CalibratedPlants(StoredPlants):
    """The default method. Its logits are calibrated, and come from pixels alone; `fuse` adds the views."""

    def __init__(self, branch: Branch, stored: Mapping[str, Any], settings: ImageSettings) -> None:
        super().__init__(branch, stored, settings, stored["calibration"]["prior"].tolist())
        scale, self.view_weight = stored["calibration"]["mix"].tolist()
        with torch.no_grad():
            for parameter in self.network[1].parameters():
                parameter.mul_(scale)

    @property
    def rule(self) -> str:
        return self.stored["validation"]["rule"] if self.settings.rule == "auto" else self.settings.rule

    def fuse(self, probabilities: np.ndarray, views: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        prior = self.class_prior.float().cpu().numpy()
        views = views if self.settings.views else np.full(len(views), NO_VIEW)
        logits = decision.logs_of(probabilities, float(np.finfo(np.float32).tiny)) - prior
        by_view = self.stored["view_logs"][views] * (views != NO_VIEW)[:, None]
        evidence = decision.with_views(logits, by_view, self.view_weight)
        pooling = seeded(AttentionPooling, 0)
        pooling.load_state_dict(self.stored["pooling"]["state_dict"])
        fused = Fusion(pooling, evidence, views, prior).probabilities(self.rule, members)
        return softmax(evidence + prior.astype(float), 1), fused

    def describe(self, items: Items[Any]) -> str:
        projection = ", projected by shrinkage LDA," if "projection" in self.stored else ""
        sentences = [
            f"Each photo is described by {self.branches['photo'].describe(self.stored['tuned'])}{projection} and "
            f"classified by a linear head with a balanced softmax. An observation's photos are fused by the "
            f"{self.rule} rule."
        ]
        tagged = self.settings.views and any(photo.view for photo in items.records)
        informative = self.view_weight > 0 and np.ptp(self.stored["view_logs"][:-1], axis=1).max() > 1e-4
        if tagged and (informative or self.rule == "attention"):
            sentences.append("Each photo's view tag (Content) is used too, as evidence beside its pixels.")
        if self.stored["validation"]["held_out_photos"]:
            sentences.append("Temperature and prior were set on held-out observations.")
        return " ".join(sentences)


METHODS: dict[str, type[StoredPlants]] = {"heads": CalibratedPlants, "plain": StoredPlants}


def restore_branch(stored: Mapping[str, Any], settings: Settings) -> Branch:
    backbone = restore_backbone(stored["backbone"], settings.backbone)
    return Branch.of_photos(backbone, stored["tuned"], stored["tta"], crop=True)


def read_plots(data: Path, settings: Settings, **files: Path) -> Items[Plots]:
    """`files` are those of --species, --only and --prior."""
    plots = Plots.read(data, **files)
    plots = replace(plots, quadrats=plots.quadrats[: settings.limit])
    sources = check_or_raise([quadrat.path for quadrat in plots.quadrats], PhotoDecoder, settings)
    return Items(PLANT2025, data, plots, {"photo": sources}, files)


def photo_table(
    photos: Sequence[Photo], sources: Sources, branches: Mapping[str, Branch], settings: ImageSettings
) -> dict[str, Any]:
    """What `firstrun.features` gives for photos of single plants."""
    columns: dict[str, Any] = {"item": [photo.name for photo in photos]}
    columns |= cached_features(branches, {"photo": sources}, settings)
    if all(photo.species for photo in photos):
        columns |= {"label": [photo.species for photo in photos], "fold": fold_column(photos, sources, settings)}
    columns["observation"] = [photo.observation for photo in photos]
    return columns | ({"view": [photo.view for photo in photos]} if any(photo.view for photo in photos) else {})
