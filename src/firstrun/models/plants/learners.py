"""The private learners on cached features: the species heads' loss, and the fusion of observations."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import softmax
from torch import Tensor, nn

from firstrun.engine import training
from firstrun.engine.devices import Runtime
from firstrun.models.learner import Classifier, Learner
from firstrun.models.plants import decision
from firstrun.models.plants.network import AttentionPooling
from firstrun.models.supervised import Batch


class Species(Classifier):
    """Classifies photos with a balanced softmax: the loss adds the prior, so the logits need not learn it."""

    prior: Tensor

    def __init__(self, network: nn.Module, prior: np.ndarray, lr: float = 0.01) -> None:
        super().__init__(network, lr)
        self.register_buffer("prior", torch.from_numpy(prior), persistent=False)

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return super().loss(output + self.prior, batch)


class Fusion(Learner):
    """Fuses observations of any size. A batch's `members` point into the photos that the module is given."""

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


def fused(runtime: Runtime, rule: str, module: Fusion, members: np.ndarray) -> np.ndarray:
    """Each observation's probabilities, by any rule."""
    if not (members >= 0).any():
        return np.empty((0, len(module.prior)))
    if rule == "attention":
        return softmax(training.predict(runtime, module, {"members": members}).astype(np.float64), 1)
    return decision.fuse(rule, module.evidence.cpu().numpy(), module.prior.cpu().numpy(), members)
