"""The baseline for photos of single plants: PlantCLEF 2011 and 2014, and folders of species.

1. `encode`: a pretrained backbone describes the whole photo.
2. `classify`: a linear head turns the features into calibrated logits. `train.py` fits it, by
   shrinkage LDA in closed form; or with `lda=false`, by gradient descent.
3. `log_likelihoods`: a photo's view tag (leaf, flower, stem...) is added as further evidence.
4. `fuse`: a fixed rule combines the photos of each observation, which all show one plant.

In shapes, B is the batch, D the width of the features and C the number of species.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from firstrun.config import ImageSettings
from firstrun.datasets.plants.editions import PLANT2011
from firstrun.datasets.plants.photo import VIEW_CODES
from firstrun.engine.precision import true_float32
from firstrun.io.terminal import warn
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import Baseline, GivenSettings
from firstrun.models.common.branches import Branch
from firstrun.models.common.heads import Head, HeadSpec, is_present
from firstrun.models.common.loading import restore_backbone
from firstrun.models.plants import fusion
from firstrun.models.plants.confidence import ConfidenceRule
from firstrun.models.plants.custom import PlantClassifier
from firstrun.models.plants.pipeline import PlantBaselinePipeline
from firstrun.models.plants.settings import PlantSettings


class PlantBaseline(Baseline, PlantClassifier):
    """A backbone, a linear head, and a rule that fuses the photos of an observation.

    `train` calls this with live objects. A checkpoint calls it with their specs, and then loads
    the `state_dict`; so whatever a new layer needs to be rebuilt goes to `save_arguments`.

    Args:
        backbone: the network that describes a photo.
        settings: a `PlantSettings`.
        species: the C ids, as a run spells them.
        species_names: the same species as people call them.
        head: maps (B, D) features to (B, C) log-likelihoods.
        task: plant2014, or plant2011, which judges each photo alone.
        rule: the name in `fusion.RULES` that validation chose. `settings.rule` overrides it.
    """

    settings_class: ClassVar[type[ImageSettings]] = PlantSettings
    pipeline_class = PlantBaselinePipeline
    implements: ClassVar[str | None] = "heads"
    rules: ClassVar[Sequence[str]] = tuple(fusion.RULES)
    # A calibrated photo may rule a species out, so only an exact zero is raised.
    min_probability: ClassVar[float] = torch.finfo(torch.float32).tiny

    # (C,): log P(species), times its calibrated weight. `log_prior` is the same, as an array.
    class_prior: Tensor
    view_logs: Tensor  # (views, C): log P(view | species), times its calibrated weight.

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
        typed = self.typed_settings(settings)
        backbone = restore_backbone(backbone, typed.backbone)
        super().__init__(self.make_branch(backbone, typed), species)  # The branch is `network`.
        self.species_names = list(species_names)
        if task == PLANT2011.name:
            self.benchmark = PLANT2011

        # plain.py, plot_model.py and stored models come through here with a linear Head or its
        # spec. So rebuild a head of another kind beside it, and tell the two apart by their specs.
        self.head = Head.of(head)
        self.register_buffer("class_prior", torch.zeros(len(species)))
        self.register_buffer("view_logs", torch.zeros(len(VIEW_CODES), len(species)))
        self.sureness = ConfidenceRule()  # Only `identify` asks it; it changes no answer.

        self.rule = rule
        if typed.rule in self.rules:
            self.rule = typed.rule
        elif typed.rule != "auto":
            warn(
                f"rule={typed.rule}: no effect, since this model has no such rule; "
                f"it uses the {rule} rule"
            )

        self.save_arguments(
            typed,
            species=list(species),
            species_names=self.species_names,
            head=self.head.spec,
            task=task,
            rule=rule,
        )

    @classmethod
    def make_branch(cls, backbone: Backbone, settings: PlantSettings) -> Branch:
        """Return the backbone with its decoder: the whole photo is squeezed, unless `crop`."""
        return Branch.of_photos(
            backbone, tuned=settings.finetune, tta=settings.tta, crop=settings.crop
        )

    @property
    def class_names(self) -> Sequence[str]:
        return self.species_names

    def encode(self, images: Tensor) -> Tensor:
        """Describe each photo. The commands keep the result in the cache.

        With a vision transformer, the features are the class token and the mean patch token of
        each of the last `layers` layers, side by side. Each such part is a "block", and
        `backbone.blocks` has their widths. With `tta`, they are averaged over mirrored and zoomed
        copies of the photo.

        Args:
            images: (B, 3, H, W) floats, normalised as for ImageNet; or (B, H, W, 3) uint8.

        Returns:
            (B, D) features, with zeros for a photo that could not be read.
        """
        return self.network(images)

    def classify(self, features: Tensor) -> Tensor:
        """Return (B, C) calibrated logits, from (B, D) features."""
        log_likelihoods = self.head(features)  # (B, C)
        # A photo that could not be read is no evidence, and gets the prior.
        log_likelihoods = log_likelihoods * is_present(features)
        return log_likelihoods + self.class_prior

    def forward(self, images: Tensor | None = None, features: Tensor | None = None) -> Tensor:
        """Return (B, C) logits, from `images` or from the `features` that `encode` gave them."""
        if features is None:
            assert images is not None, "give images or features"
            features = self.encode(images)
        with true_float32():  # Scores in bf16 would tie.
            return self.classify(features.float())

    def log_likelihoods(self, probabilities: np.ndarray, views: np.ndarray) -> np.ndarray:
        """Return each photo's evidence for each species, from its pixels and its view tag.

        Args:
            probabilities: (photos, C), the softmax of `forward`.
            views: (photos,) values of `VIEW_CODES`. An empty tag is no evidence.

        Returns:
            (photos, C), without the prior, so that a product of photos can count it once.
        """
        log_likelihoods = fusion.floored_log(probabilities, self.min_probability) - self.log_prior
        if self.settings.views:
            log_view_given_species = self.view_logs.float().cpu().numpy()  # (views, C)
            log_likelihoods += log_view_given_species[views]
        # A constant for each photo changes no answer, and keeps the sums small.
        return log_likelihoods - log_likelihoods.mean(axis=1, keepdims=True)

    def fuse(
        self, probabilities: np.ndarray, views: np.ndarray, members: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Combine the photos of each observation into one distribution over species.

        To add a rule, write a function of one observation's log-likelihoods in `fusion.py`, and
        list it in `RULES` there. Validation, the setting `rule` and `write-run` then all know it.

        Args:
            probabilities: (photos, C), the softmax of `forward`.
            views: (photos,) values of `VIEW_CODES`.
            members: (observations, most photos) rows of `probabilities`, padded with -1.

        Returns:
            Each photo's (photos, C) probabilities, now with its view; and the (observations, C).
        """
        log_likelihoods = self.log_likelihoods(probabilities, views)  # (photos, C)
        by_photo = softmax(log_likelihoods + self.log_prior.astype(np.float64), axis=1)
        by_observation = fusion.fuse(self.rule, log_likelihoods, self.log_prior, members)
        return by_photo, by_observation
