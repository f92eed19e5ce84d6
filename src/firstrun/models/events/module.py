"""The public Lightning module for events."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, default_collate

from firstrun.datasets.events import scoring
from firstrun.datasets.events.datamodule import EventDataset
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.events import examples
from firstrun.models.events.clocks import solve
from firstrun.models.events.media import Media
from firstrun.models.events.network import MatchModel, arrays_on, balanced, link_arrays
from firstrun.models.events.pictures import Pictures
from firstrun.models.events.settings import EventSettings
from firstrun.models.loading import backbone_of
from firstrun.models.supervised import Batch, Loss, MakeOptimizer, with_schedule
from firstrun.models.trained import PhotoFeatures
from firstrun.sync.matching import Link
from firstrun.sync.method import MATCH_WEIGHTS, SURE
from firstrun.sync.recordings import without_gaps

SAME_MOMENT, TEMPERATURE = 120.0, 0.1  # Seconds within which two pictures are a positive pair; SimCLR's temperature.


def contrastive(embeddings: Tensor, same: Tensor) -> Tensor:
    """The supervised contrastive loss. `same` is (B, B), and true for the positive pairs."""
    points = F.normalize(embeddings)
    logits = points @ points.T / TEMPERATURE - 1e4 * torch.eye(len(points), device=points.device)
    return -(logits.log_softmax(1) * same).sum() / same.sum().clamp(min=1)


class GallerySynchronizer(LightningModule):
    """`predict` gives each gallery's offset in seconds, or NaN. `val/score` is the official precision.

    `network` maps pictures to (B, D) embeddings; by default frozen DINOv2-S. `scorer` maps a dict of `kind` (B,) and
    `cues` (B, 4) to the log-odds that each match is real; by default a logistic model. With a truth, the scorer learns
    from the event's matches, and the network by `loss(embeddings, same)`, where `same` marks pictures of one moment.
    """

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
        super().__init__()
        self.save_hyperparameters({"lr": lr, "photo_window": photo_window, "batch_size": batch_size})
        self.network = _frozen(EventSettings()) if network is None else network
        self.scorer = MatchModel() if scorer is None else scorer
        self.loss, self.make_optimizer = loss or contrastive, optimizer
        self._matches: Batch = {}

    def forward(self, images: Tensor) -> Tensor:
        """(B, D) embeddings."""
        return self.network(images)

    def _on_device(self, arrays: dict[str, np.ndarray]) -> Batch:
        return {name: torch.from_numpy(values).to(self.device) for name, values in arrays.items()}

    @torch.no_grad()
    def _pictures(self, event: EventDataset, media: Media) -> Pictures:
        batches = DataLoader(event, self.hparams["batch_size"])
        parts = [F.normalize(self(batch["image"].to(self.device)).float()).cpu().numpy() for batch in batches]
        return media.pictures(np.concatenate(parts) if parts else np.empty((0, 1), np.float32))

    @torch.no_grad()
    def _rescored(self, links: Sequence[Link]) -> list[Link]:
        scores = self.scorer(self._on_device(link_arrays(links))).tolist() if links else []
        usual = [link.match_odds(MATCH_WEIGHTS) - link.opinion for link in links]
        changes = np.minimum(scores, SURE) - usual
        return [
            replace(link, opinion=link.opinion + float(change)) for link, change in zip(links, changes, strict=True)
        ]

    def offsets(self, event: EventDataset) -> dict[str, float | None]:
        """Against the first gallery."""
        media = Media(event.event)
        pictures = self._pictures(event, media)
        recordings = self._rescored(media.recording_links(arrays_on(self.device), MATCH_WEIGHTS))
        recordings = without_gaps(recordings, MATCH_WEIGHTS, len(media.items))[0]
        matches, reference = self._rescored(media.picture_links(pictures)), event.event.galleries[0]
        return solve(
            media.items, reference, recordings, pictures, matches, MATCH_WEIGHTS, self.hparams["photo_window"]
        ).offsets

    def training_step(self, event: EventDataset, batch_idx: int) -> Tensor | None:
        """The matches are found afresh in each epoch's first step."""
        if batch_idx == 0 or not self._matches:
            media = Media(event.event)
            known = examples.of_event(media, self._pictures(event, media), arrays_on(self.device), event.truth or {})
            self._matches = self._on_device(balanced(known)[1])
        losses = []
        if len(self._matches["real"]):
            odds = self.scorer(self._matches)
            losses.append(F.binary_cross_entropy_with_logits(odds, self._matches["real"], self._matches["weight"]))
        if len(event) > 1 and any(parameter.requires_grad for parameter in self.network.parameters()):
            batch = default_collate(
                [event[row] for row in torch.randperm(len(event))[: self.hparams["batch_size"]].tolist()]
            )
            same = ((batch["time"][:, None] - batch["time"]).abs() < SAME_MOMENT).fill_diagonal_(False)
            losses.append(self.loss(self(batch["image"].to(self.device)), same.to(self.device)))
        if not any(loss.requires_grad for loss in losses):
            return None
        loss = torch.stack(losses).sum()
        self.log("train/loss", loss, batch_size=1)
        return loss

    def validation_step(self, event: EventDataset) -> None:
        """Logs `val/score`."""
        if event.truth is not None and not self.trainer.sanity_checking:
            scores = scoring.score(self.offsets(event), event.truth, event.event.galleries[0])
            self.log("val/score", scores.score, batch_size=1, prog_bar=True)

    def predict_step(self, event: EventDataset) -> Tensor:
        """In float64, in the order of `firstrun.items`."""
        offsets = self.offsets(event)
        return torch.from_numpy(np.array([offsets[gallery] for gallery in event.event.galleries], float))

    def configure_optimizers(self) -> Any:
        """AdamW, or `optimizer(parameters)`, with a warm-up and a cosine decay."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        make = self.make_optimizer or (lambda own: torch.optim.AdamW(own, self.hparams["lr"]))
        return with_schedule(make(parameters), self)


def _frozen(settings: EventSettings) -> nn.Module:
    return PhotoFeatures(PhotoEncoder(backbone_of(settings))).requires_grad_(False)


def trained(weights: np.ndarray, settings: EventSettings) -> GallerySynchronizer:
    """With the match weights that `train` stored."""
    scorer = MatchModel()
    scorer.change.data = torch.from_numpy(weights) - scorer.untrained
    return GallerySynchronizer(_frozen(settings), scorer, photo_window=settings.photo_window).eval()
