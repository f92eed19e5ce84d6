import torch.nn.functional as F
from torch import Tensor

from firstrun.models.heads import Batch
from firstrun.models.learner import Learner


class OpenRooms(Learner):
    """Learns from frames whose room is remembered, and from frames whose room was left out, which count as unknown."""

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return F.cross_entropy(output, batch["label"], reduction="none")[:, None]
