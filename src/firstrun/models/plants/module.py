"""The public Lightning module for plants."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.datasets.plants.scoring import group_shares, reciprocal
from firstrun.models.plants import decision
from firstrun.models.supervised import Batch, Gathered, Loss, MakeOptimizer, Supervised


class PlantClassifier(Supervised):
    """Trains `network`, any module from photos to (B, C) logits. `val/score` is the official observation score.

    `loss(logits, labels)` replaces the cross-entropy, and `optimizer(parameters)` AdamW. With `class_prior`, each
    class's log share of the training photos, the softmax is balanced: the prior is added to the logits.
    """

    scored_keys = ("label", "observation", "author")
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
        self.classes, self.label_smoothing = [str(name) for name in classes], label_smoothing
        prior = None if class_prior is None else [float(share) for share in class_prior]
        self.remember(classes=self.classes, label_smoothing=label_smoothing, class_prior=prior)
        self.register_buffer("class_prior", torch.tensor(prior or [0.0] * len(classes)), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """(B, C) logits."""
        logits = self.network(images)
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

    def score(self, gathered: Gathered) -> float:
        """Each observation's photos are fused by their product. Without observations, each photo counts alone."""
        labels = gathered["label"]
        observations = gathered.get("observation", np.arange(len(labels)))
        groups: dict[int, list[int]] = {}
        for row, observation in enumerate(observations.tolist()):
            groups.setdefault(observation, []).append(row)
        members, prior = decision.padded(list(groups.values())), self.class_prior.float().cpu().numpy()
        fused = decision.fuse("product", decision.logs_of(gathered["probabilities"]) - prior, prior, members)
        firsts = members[:, 0]
        shares = group_shares(gathered.get("author", 0 * labels)[firsts].tolist(), firsts.tolist())
        return float(shares @ reciprocal(decision.true_ranks(fused, labels[firsts])))
