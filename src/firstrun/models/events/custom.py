"""The Lightning module for events, around your own network or the usual one.

Recordings are linked by sound or motion, and pictures by their embeddings. A logistic model weighs each link, and
`clocks.solve` finds one solution for all links and time stamps.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, default_collate

from firstrun.datasets.events import scoring
from firstrun.datasets.events.datamodule import EventDataset
from firstrun.datasets.events.editions import SEM2015
from firstrun.datasets.loading import file_key
from firstrun.engine.feed import Batch
from firstrun.engine.precision import true_float32
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.branches import Branch
from firstrun.models.common.loading import backbone_of
from firstrun.models.common.module import MakeOptimizer, TaskModule
from firstrun.models.common.outputs import Outputs
from firstrun.models.common.supervised import Loss
from firstrun.models.events.clocks import solve
from firstrun.models.events.decision import Solved
from firstrun.models.events.matches import MatchModel, arrays_on, balanced, examples_of, link_arrays
from firstrun.models.events.media import Media
from firstrun.models.events.outings import PLAIN, Recipe
from firstrun.models.events.pictures import Pictures
from firstrun.models.events.pipeline import EventPipeline
from firstrun.models.events.settings import EventSettings
from firstrun.sync.matching import Link
from firstrun.sync.method import MATCH_WEIGHTS, SURE
from firstrun.sync.recordings import without_gaps
from firstrun.vectors import unit, unit_parts

SAME_MOMENT, TEMPERATURE = (
    120.0,
    0.1,
)  # Seconds within which two pictures are a positive pair; SimCLR's temperature.
NO_PICTURES = np.empty((0, 1), np.float32)


def frozen_branch(backbone: Backbone) -> Branch:
    return Branch.of_photos(backbone).requires_grad_(False)


def contrastive(embeddings: Tensor, same: Tensor) -> Tensor:
    """Return the supervised contrastive loss (Khosla et al. 2020). `same` (B, B) marks the positive pairs."""
    points = F.normalize(embeddings)
    logits = points @ points.T / TEMPERATURE - 1e4 * torch.eye(len(points), device=points.device)
    return -(logits.log_softmax(1) * same).sum() / same.sum().clamp(min=1)


class GallerySynchronizer(TaskModule):
    """Predicts each gallery's offset in seconds, or NaN. `val/score` is the official precision.

    `network` maps pictures to (B, D) embeddings; by default frozen DINOv2-S. `scorer` maps a dict of `kind` (B,) and
    `cues` (B, 4) to the log-odds that each match is real; by default a logistic model. With a truth, the scorer learns
    from the event's matches, and the network by `loss(embeddings, same)`, where `same` marks pictures of one moment.
    """

    benchmark, recipe = SEM2015, Recipe()
    pipeline_class: ClassVar[type[Any]] = EventPipeline

    def __init__(
        self,
        network: nn.Module | None = None,
        scorer: nn.Module | None = None,
        lr: float = 1e-3,
        *,
        loss: Loss | None = None,
        optimizer: MakeOptimizer | None = None,
        photo_window: float = 20.0,
        batch_size: int = 32,
    ) -> None:
        settings = EventSettings(photo_window=photo_window, batch_size=batch_size)
        network = frozen_branch(backbone_of(settings)) if network is None else network
        super().__init__(network, lr, 0.01, optimizer)
        self.settings = settings
        self.save_hyperparameters(
            {"lr": lr, "photo_window": photo_window, "batch_size": batch_size}
        )

        self.scorer: Any = MatchModel() if scorer is None else scorer
        self.loss = loss or contrastive
        self._matches: Batch = {}

    def encode(self, images: Tensor) -> Tensor:
        """Return (B, D) embeddings."""
        return self.network(images)

    def forward(self, images: Tensor) -> Tensor:
        """Return the embeddings. The other half of the method takes a whole event at once; see `solve`."""
        return self.encode(images)

    def pictures(self, media: Media, features: np.ndarray) -> Pictures:
        """Return the pictures, with features at length 1 and the same weight for each of a backbone's blocks."""
        in_blocks = isinstance(self.network, Branch) and len(features)
        blocks = self.network.backbone.blocks if in_blocks else [features.shape[1]]
        return media.pictures(unit(unit_parts(features, blocks)), blocks[0])

    @torch.no_grad()
    @true_float32()
    def solve(self, media: Media, features: np.ndarray, device: torch.device) -> Solved:
        """Find every clock's offset, from the pictures' features and the recordings."""
        weights = (
            self.scorer.weights.float().cpu().numpy()
            if isinstance(self.scorer, MatchModel)
            else MATCH_WEIGHTS
        )
        pictures = self.pictures(media, features)
        recordings, matches = (
            media.recording_links(arrays_on(device), weights),
            media.picture_links(pictures),
        )
        if not isinstance(self.scorer, MatchModel):
            recordings, matches = self._rescored(recordings), self._rescored(matches)
        recordings, gaps = without_gaps(recordings, weights, len(media.items))
        recipe = PLAIN if self.settings.method == "plain" else self.recipe
        rule = self.settings.photo_window, self.settings.fallback, recipe
        solution = solve(
            media.items, media.reference, recordings, pictures, matches, weights, *rule
        )
        media.solved = Solved(solution, pictures, weights, gaps)
        return media.solved

    def _on_device(self, arrays: dict[str, np.ndarray]) -> Batch:
        return {name: torch.from_numpy(values).to(self.device) for name, values in arrays.items()}

    @torch.no_grad()
    def _embedded(self, event: EventDataset) -> tuple[Media, np.ndarray]:
        event.media = event.media or Media(event.event)
        batches = DataLoader(event, self.settings.batch_size)
        parts = [self(batch["image"].to(self.device)).float().cpu().numpy() for batch in batches]
        return event.media, np.concatenate(parts) if parts else NO_PICTURES

    @torch.no_grad()
    def _rescored(self, links: Sequence[Link]) -> list[Link]:
        scores = self.scorer(self._on_device(link_arrays(links))).tolist() if links else []
        changes = np.minimum(scores, SURE) - [link.match_odds(MATCH_WEIGHTS) for link in links]
        return [
            replace(link, opinion=float(change))
            for link, change in zip(links, changes, strict=True)
        ]

    def offsets(self, event: EventDataset) -> dict[str, float | None]:
        """Return each gallery's offset against the first."""
        return self.solve(*self._embedded(event), self.device).solution.offsets

    def training_step(self, event: EventDataset, batch_idx: int) -> Tensor | None:
        """Learn from the event's matches, which are found afresh in each epoch's first step."""
        if batch_idx == 0 or not self._matches:
            media, features = self._embedded(event)
            known = examples_of(
                media, self.pictures(media, features), arrays_on(self.device), event.truth or {}
            )
            self._matches = self._on_device(balanced(known)[1])
        losses = []
        if len(self._matches["real"]):
            odds = self.scorer(self._matches)
            losses.append(
                F.binary_cross_entropy_with_logits(
                    odds, self._matches["real"], self._matches["weight"]
                )
            )
        if len(event) > 1 and any(
            parameter.requires_grad for parameter in self.network.parameters()
        ):
            rows = torch.randperm(len(event))[: self.settings.batch_size].tolist()
            batch = default_collate([event[row] for row in rows])
            same = ((batch["time"][:, None] - batch["time"]).abs() < SAME_MOMENT).fill_diagonal_(
                False
            )
            losses.append(self.loss(self(batch["image"].to(self.device)), same.to(self.device)))
        if not any(loss.requires_grad for loss in losses):
            return None
        loss = torch.stack(losses).sum()
        self.log("train/loss", loss, batch_size=1)
        return loss

    def validation_step(self, event: EventDataset) -> None:
        """Log `val/score`."""
        if event.truth is not None and not self.trainer.sanity_checking:
            scores = scoring.score(self.offsets(event), event.truth, event.event.galleries[0])
            self.log("val/score", scores.score, batch_size=1, prog_bar=True)

    def predict_step(self, event: EventDataset) -> Tensor:
        """Return the offsets in float64, in the order of `firstrun.items`."""
        offsets = torch.from_numpy(self.solve(*self._embedded(event), self.device).offsets)
        keys = torch.tensor([file_key(event.event.folder / name) for name in event.event.galleries])
        return Outputs.of(offsets, {"index": torch.arange(len(keys)), "key": keys})
