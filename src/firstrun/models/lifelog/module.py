import torch.nn.functional as F
from torch import Tensor

from firstrun.models.heads import Batch
from firstrun.models.learner import Learner


class Concepts(Learner):
    """Trains heads on pictures that each show any number of concepts."""

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return F.binary_cross_entropy_with_logits(output[:, 0, 0], batch["concepts"], reduction="none")
