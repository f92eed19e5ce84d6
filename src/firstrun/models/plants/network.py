"""Attention pooling over an observation's photos."""

import torch
from torch import Tensor, nn

from firstrun.models.plants.decision import NO_VIEW, VIEW_CODES


class AttentionPooling(nn.Module):
    """A weighted product of the photos' evidence. Untrained, it is the plain product.

    A photo's weight comes from its view, from how sure it is, and from how well it agrees with the others. All of
    these are sums over the observation, so the order of the photos plays no part.
    """

    WIDTH = 16

    def __init__(self) -> None:
        super().__init__()
        self.views = nn.Embedding(len(VIEW_CODES), self.WIDTH)
        self.cues = nn.Linear(3, self.WIDTH)
        self.attention = nn.Linear(self.WIDTH, 1, bias=False)
        self.redundancy = nn.Parameter(torch.zeros(()))  # n photos count as n ** (1 - redundancy).
        nn.init.zeros_(self.attention.weight)

    def forward(self, evidence: Tensor, views: Tensor, belongs: Tensor) -> Tensor:
        """`belongs` marks each observation's photos, as (observations, photos)."""
        logs = evidence.log_softmax(1)
        shares, sizes = logs.exp(), belongs.sum(1, keepdim=True).float()
        consensus = belongs.float().T @ (belongs.float() @ shares / sizes)
        cues = torch.stack([shares.amax(1), (shares * logs).sum(1) / 3, (shares * consensus).sum(1)], 1)
        scores = self.attention(torch.tanh(self.views(views) * (views != NO_VIEW)[:, None] + self.cues(cues))).T
        weights = scores.expand_as(belongs).masked_fill(~belongs, -torch.inf).softmax(1)
        return weights * sizes ** (1 - self.redundancy) @ evidence

    def penalty(self) -> Tensor:
        return 0.01 * self.attention.weight.square().sum()
