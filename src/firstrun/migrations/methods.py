"""The methods that `train` no longer makes, and that stored models still use."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import logit, softmax
from torch import Tensor, nn

from firstrun.datasets.plants.photo import NO_VIEW, VIEW_CODES
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone, BackboneSpec, Described
from firstrun.models.common.baseline import GivenSettings
from firstrun.models.common.branches import Branch, PhotoEncoder
from firstrun.models.common.heads import Fitted, Head, HeadSpec, unit_blocks, zero_linear
from firstrun.models.common.loading import restore_backbone
from firstrun.models.common.pipeline import Items
from firstrun.models.common.prediction import cached_features
from firstrun.models.places.decision import forward_filter
from firstrun.models.places.memory import NO_MATCH, RegionEncoder, grey_world
from firstrun.models.places.model import PlaceBaseline
from firstrun.models.places.pipeline import PlaceBaselinePipeline
from firstrun.models.places.settings import GRID, SHARPNESS, USUAL_UNKNOWN_SHARE, PlaceSettings
from firstrun.models.plants.model import PlantBaseline
from firstrun.models.plants.pipeline import PlantBaselinePipeline


class _Paired(nn.Module):
    """A tuned network's features, and then its frozen original's (`keep_frozen`)."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.tuned, self.frozen = net, deepcopy(net)

    def forward(self, images: Tensor) -> Described:
        return Described([*self.tuned(images)[0], *self.frozen(images)[0]], None)


def restore_paired(spec: Any, name: str, key: str) -> Backbone:
    """Rebuild a backbone that may have a frozen twin."""
    backbone = restore_backbone(spec, name, key)
    if spec.get("paired"):
        backbone.net = _Paired(backbone.net).eval()
    return backbone


class _AttentionPooling(nn.Module):
    """A weighted product of an observation's evidence (Ilse et al. 2018)."""

    def __init__(self) -> None:
        super().__init__()
        self.views, self.cues = nn.Embedding(len(VIEW_CODES), 16), nn.Linear(3, 16)
        self.attention = nn.Linear(16, 1, bias=False)
        self.redundancy = nn.Parameter(torch.zeros(()))

    def forward(self, evidence: Tensor, views: Tensor) -> Tensor:
        logs = evidence.log_softmax(1)
        shares = logs.exp()
        cues = torch.stack([shares.amax(1), (shares * logs).sum(1) / 3, shares @ shares.mean(0)], 1)
        scores = self.attention(
            torch.tanh(self.views(views) * (views != NO_VIEW)[:, None] + self.cues(cues))
        )
        return scores[:, 0].softmax(0) * len(views) ** (1 - self.redundancy) @ evidence


class ProjectedHead(Head):
    """A head of formats 2 and 3, which first projects the features onto some directions."""

    def __init__(self, blocks: list[int], outputs: int, directions: int) -> None:
        super().__init__([directions], outputs)
        self.spec = HeadSpec(blocks=list(blocks), outputs=outputs, unit=True, directions=directions)
        self.projection = zero_linear(sum(blocks), directions)

    def forward(self, features: Tensor) -> Tensor:
        projected = self.projection(unit_blocks(features, self.spec["blocks"]))
        return self.linear(F.normalize(projected))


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
        with torch.random.fork_rng([]):
            self.pooling = _AttentionPooling()

    @torch.no_grad()
    def fuse(
        self, probabilities: np.ndarray, views: np.ndarray, members: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.rule != "attention":
            return super().fuse(probabilities, views, members)
        evidence, prior = self.log_likelihoods(probabilities, views), self.log_prior
        codes = views if self.settings.views else np.full(len(views), NO_VIEW)
        own, tags = (torch.from_numpy(array).to(self.device) for array in (evidence, codes))
        groups = (row[row >= 0].tolist() for row in members)
        pooled = torch.stack([self.pooling(own[rows], tags[rows]) for rows in groups])
        return softmax(evidence + prior.astype(float), 1), softmax(
            pooled.cpu().numpy() + prior.astype(float), 1
        )


class _AdaptingPipeline(PlaceBaselinePipeline):
    def aggregate(self, outputs: np.ndarray, items: Items[None]) -> tuple[np.ndarray, ...]:
        boundary, shift = (
            self.model.settings.boundary,
            logit(self.model.settings.unknown_share) - logit(USUAL_UNKNOWN_SHARE),
        )
        logs, seen = np.log(outputs.astype(float).clip(min=1e-300)), np.ptp(outputs, axis=1) > 0
        familiarity = boundary - (logs[:, -1] - logs[:, :-1].max(1) - shift) / SHARPNESS
        excess = np.where(seen, np.maximum(familiarity, boundary) - 0.6, 0)
        logs[:, -1] += (
            seen * SHARPNESS * 0.4 * (np.cumsum(excess) - excess) / (np.cumsum(seen) - seen + 10)
        )
        return outputs, forward_filter(softmax(logs, 1))


class AdaptingPlaces(PlaceBaseline):
    """A robot2009 model of format 2 or 3, whose optional run moves the boundary with the earlier frames' light."""

    pipeline_class = _AdaptingPipeline


class EvenLightEncoder(RegionEncoder):
    """Evens out a frame's noise, colour cast and exposure."""

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        planes = PhotoEncoder.picture(self, planes, colour)
        return grey_world(
            F.avg_pool2d(planes, 3, 1, 1, count_include_pad=False)
            if planes.shape[-1] >= 112
            else planes
        )


class _LearnedPipeline(PlaceBaselinePipeline):
    @torch.no_grad()
    def aggregate(self, outputs: np.ndarray, items: Items[None]) -> tuple[np.ndarray, ...]:
        """Filter in time. A frame counts by how new its view is, and a new view makes a move likelier."""
        features = cached_features(self.model.branches, items.sources, self.model.settings)["photo"]
        evidence, prior, points = (
            own.numpy() for own in self.model.cpu()._evidence(torch.from_numpy(features))
        )
        usable = np.asarray(features.any(1))
        novelty, seen = usable.astype(float), points[usable]
        novelty[np.flatnonzero(usable)[1:]] = (
            1 - (seen[1:] @ seen[:-1].swapaxes(1, 2)).max(2).mean(1)
        ).clip(0, 1)
        slope, intercept, ceiling = self.model.boundary["urge"].tolist()
        exit_odds = np.exp(np.minimum(slope * novelty + intercept, ceiling))
        matrix, beliefs = self.model._transitions(), np.empty(evidence.shape)
        for row, likelihood in enumerate(softmax(evidence * novelty[:, None], 1) + 1e-12):
            step = matrix * np.where(np.eye(len(matrix)), 1, exit_odds[row])
            expected = (beliefs[row - 1] / step.sum(1)) @ step if row else prior
            beliefs[row] = expected * likelihood / (expected @ likelihood)
        return outputs, beliefs


class LearnedBoundary(PlaceBaseline):
    """A robot2009 model of format 1: a trained boundary of unknown rooms, and a filter with counted transitions."""

    pipeline_class = _LearnedPipeline

    def __init__(self, *args: Any, **arguments: Any) -> None:
        super().__init__(*args, **arguments)
        self.boundary = Fitted(
            "mean", "whitening", "centre", "spread", "known", "unknown", "shares", "moves", "urge"
        )

    @classmethod
    def make_branch(cls, backbone: Backbone, settings: PlaceSettings) -> Branch:
        return Branch(EvenLightEncoder(backbone), PhotoDecoder(backbone.size))

    def _evidence(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each frame's log-likelihoods, the states' prior, and the whitened regions."""
        own, memory, share = self.boundary, self.memory, self.settings.unknown_share
        points = F.normalize(
            (features.unflatten(1, (GRID**2, -1)) - own["mean"]) @ own["whitening"], dim=2
        )
        likeness = memory(points.flatten(1))
        wholes = F.normalize(points.mean(1)) @ F.normalize(memory["regions"].float().mean(1)).T
        nearest = likeness.clone()
        for room in memory["rooms"].unique():
            nearest[:, room] = wholes[:, memory["rooms"] == room].sort(1)[0][:, -2:].mean(1)
        rooms = (torch.stack([likeness, nearest], 2) - own["centre"]) / own["spread"] @ own["known"]
        rooms = rooms.masked_fill(likeness <= NO_MATCH, -1e4)
        runner_up = F.pad(rooms, (0, 1), value=-1e4).sort(1)[0][:, -2:-1]
        logits = torch.cat(
            [
                rooms,
                own["unknown"][0] + own["unknown"][1].sigmoid() * runner_up * (runner_up > -1e3),
            ],
            1,
        )
        evidence = (logits - (F.pad(own["shares"], (0, 1), value=1) / 2).log()) * features.any(
            1, keepdim=True
        )
        return evidence, F.pad(own["shares"] * (1 - share), (0, 1), value=share), points

    def classify(self, features: Tensor) -> Tensor:
        evidence, prior, _ = self._evidence(features)
        return (evidence + prior.log()).log_softmax(1).float()

    def _transitions(self) -> np.ndarray:
        moves, share = self.boundary["moves"].cpu().numpy(), self.settings.unknown_share
        stays, elsewhere = np.diag(moves) + 1, 1 - np.eye(len(moves))
        used = (moves + moves.T) / 2 * elsewhere
        doors = used + 0.1 / len(moves) * elsewhere
        leaving = np.median((doors.sum(1) + 0.1) / (doors.sum(1) + 0.1 + stays))
        hubs = np.count_nonzero(used, axis=1) ** 3 + 0.1
        entering = leaving * share / (1 - share) * stays.sum() * hubs / hubs.sum()
        known = np.column_stack([doors + np.diag(stays), np.minimum(entering, stays)])
        matrix = np.vstack([known, np.append(leaving * hubs / hubs.sum(), 1 - leaving)])
        return matrix / matrix.sum(1, keepdims=True)
