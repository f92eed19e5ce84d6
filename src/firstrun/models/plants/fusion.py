"""The learned fusion of an observation's photos: attention pooling (Ilse et al. 2018)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.datasets.plants.photo import NO_VIEW, VIEW_CODES
from firstrun.engine.feed import Batch
from firstrun.models.common.learner import Learner
from firstrun.models.plants import decision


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


class Fusion(Learner):
    """Fuses observations of any size, and trains the pooling.

    A batch's `members` point into the photos that the module is given.
    """

    evidence: Tensor
    views: Tensor
    prior: Tensor

    def __init__(
        self, network: AttentionPooling, evidence: np.ndarray, views: np.ndarray, prior: np.ndarray, lr: float = 0.01
    ) -> None:
        super().__init__(network, lr)
        for name, array in {"evidence": evidence, "views": views, "prior": prior}.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        owners, slots = (batch["members"] >= 0).nonzero(as_tuple=True)
        photos = batch["members"][owners, slots]
        belongs = owners == torch.arange(len(batch["members"]), device=owners.device)[:, None]
        return self.network(self.evidence[photos], self.views[photos], belongs) + self.prior

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return F.cross_entropy(output, batch["label"], reduction="none")[:, None]

    @torch.no_grad()
    def probabilities(self, rule: str, members: np.ndarray) -> np.ndarray:
        """(observations, species), by any rule."""
        if not (members >= 0).any():
            return np.empty((0, len(self.prior)))
        if rule != "attention":
            return decision.fuse(rule, self.evidence.numpy(), self.prior.numpy(), members)
        logits = [self({"members": some}) for some in torch.from_numpy(members).split(256)]
        return torch.cat(logits).double().softmax(1).numpy()
