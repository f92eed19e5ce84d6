"""The methods that `train` no longer makes, and that stored models still use.

Those for backbones and for plants are here, and those for places in `place_methods.py`. A model
that is saved again names its class, so the classes' names are part of the format.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import softmax
from torch import Tensor, nn

from firstrun.datasets.plants.photo import NO_VIEW, VIEW_CODES
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import GivenSettings
from firstrun.models.common.heads import Head, HeadSpec, unit_blocks, zero_linear
from firstrun.models.plants.model import PlantBaseline
from firstrun.models.plants.pipeline import PlantBaselinePipeline

_ATTENTION_WIDTH = 16
_CUE_COUNT = 3


class ProjectedHead(Head):
    """A head of formats 2 and 3, which first projects the features onto some directions."""

    def __init__(self, blocks: list[int], outputs: int, directions: int) -> None:
        super().__init__([directions], outputs)
        self.spec = HeadSpec(blocks=list(blocks), outputs=outputs, unit=True, directions=directions)
        self.projection = zero_linear(sum(blocks), directions)

    def forward(self, features: Tensor) -> Tensor:
        projected = self.projection(unit_blocks(features, self.spec["blocks"]))
        return self.linear(F.normalize(projected))


class _AttentionPooling(nn.Module):
    """A weighted product of an observation's photos, with learned weights (Ilse et al. 2018)."""

    def __init__(self) -> None:
        super().__init__()
        self.views = nn.Embedding(len(VIEW_CODES), _ATTENTION_WIDTH)
        self.cues = nn.Linear(_CUE_COUNT, _ATTENTION_WIDTH)
        self.attention = nn.Linear(_ATTENTION_WIDTH, 1, bias=False)
        # At 0, n photos weigh n times as much as one does; at 1, no more than one.
        self.redundancy = nn.Parameter(torch.zeros(()))

    def forward(self, log_likelihoods: Tensor, views: Tensor) -> Tensor:
        """Return the (species,) sum of one observation's weighted (photos, species) evidence."""
        log_probabilities = log_likelihoods.log_softmax(dim=1)
        probabilities = log_probabilities.exp()
        confidence = probabilities.amax(dim=1)
        negative_entropy = (probabilities * log_probabilities).sum(dim=1)
        agreement = probabilities @ probabilities.mean(dim=0)
        cues = torch.stack([confidence, negative_entropy / 3, agreement], dim=1)

        has_view = (views != NO_VIEW)[:, None]
        hidden = torch.tanh(self.views(views) * has_view + self.cues(cues))
        shares = self.attention(hidden)[:, 0].softmax(dim=0)  # (photos,)
        weights = shares * len(views) ** (1 - self.redundancy)
        return weights @ log_likelihoods


class _AttentionPipeline(PlantBaselinePipeline):
    def heeds_views(self) -> bool:
        return self.model.rule == "attention" or super().heeds_views()


class AttentionPlants(PlantBaseline):
    """A plant model of formats 1 to 3, which has a learned rule of fusion too."""

    pipeline_class = _AttentionPipeline
    rules = (*PlantBaseline.rules, "attention")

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
        if not isinstance(head, Head) and head["directions"]:
            head = ProjectedHead(head["blocks"], head["outputs"], head["directions"])
        super().__init__(backbone, settings, species, species_names, head, task, rule)
        with torch.random.fork_rng([]):  # Opening a model leaves the caller's random numbers alone.
            self.pooling = _AttentionPooling()

    @torch.no_grad()
    def fuse(
        self, probabilities: np.ndarray, views: np.ndarray, members: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.rule != "attention":
            return super().fuse(probabilities, views, members)

        log_likelihoods = self.log_likelihoods(probabilities, views)
        if not self.settings.views:
            views = np.full(len(views), NO_VIEW)
        evidence = torch.from_numpy(log_likelihoods).to(self.device)
        view_codes = torch.from_numpy(views).to(self.device)

        pooled = []
        for padded_rows in members:
            rows = padded_rows[padded_rows >= 0].tolist()
            pooled.append(self.pooling(evidence[rows], view_codes[rows]))

        log_prior = self.log_prior.astype(float)
        by_photo = softmax(log_likelihoods + log_prior, axis=1)
        by_observation = softmax(torch.stack(pooled).cpu().numpy() + log_prior, axis=1)
        return by_photo, by_observation
