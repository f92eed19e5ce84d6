"""The networks of the lifelog tasks: a picture's embedding and quality, and the concepts that it shows."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.models.encoders import PhotoEncoder
from firstrun.models.heads import Batch, Heads

QUALITY = 3


class PictureEncoder(PhotoEncoder):
    """The embedding, then brightness, contrast and the strength of fine detail."""

    @property
    def blocks(self) -> list[int]:
        return self.backbone.blocks[:1] if self.backbone.reads_text else self.backbone.blocks

    @property
    def width(self) -> int:
        return sum(self.blocks) + QUALITY

    def forward(self, stored: Tensor, geometry: Tensor | None = None, colour: Tensor | None = None) -> Tensor:
        pictures = self.prepare(stored, geometry, colour)
        grey = pictures.mean(1, keepdim=True)
        detail = grey[..., 1:-1, 1:-1] - F.avg_pool2d(grey, 3, 1)
        quality = torch.stack([grey.mean((1, 2, 3)), grey.std((1, 2, 3)), detail.std((1, 2, 3))], 1)
        return torch.cat([self.backbone(pictures)[:, : sum(self.blocks)], quality], 1)


class ConceptDetector(nn.Module):
    """For each picture: a logit for each group of prompts, one for each trained head, and the quality as it came.

    A group is a mixture, so any one of its prompts can carry it, and having many gives it no advantage.
    """

    vectors: Tensor
    mixture: Tensor

    def __init__(self, vectors: Tensor, groups: Sequence[int], sharpness: float, heads: Heads | None) -> None:
        super().__init__()
        self.sharpness, self.heads = sharpness, heads
        mixture = torch.eye(len(groups)).repeat_interleave(torch.tensor(groups, dtype=torch.long), 0)
        self.register_buffer("vectors", vectors)
        self.register_buffer("mixture", mixture / mixture.sum(0))

    def forward(self, batch: Batch) -> Tensor:
        features, outputs = batch["picture"], []
        if len(self.vectors):
            logits = self.sharpness * F.normalize(features[:, :-QUALITY]) @ self.vectors.T
            outputs.append(((logits - logits.amax(1, keepdim=True)).clamp(min=-60).exp() @ self.mixture).log())
        if self.heads is not None:
            outputs.append(self.heads(batch)[:, 0, 0])
        return torch.cat([*outputs, features[:, -QUALITY:]], 1)
