"""The loss of the private bank of heads."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.models.learner import Classifier
from firstrun.models.supervised import Batch


class RoomsAndObjects(Classifier):
    """The network's first outputs are a softmax over rooms; the others say, each by itself, if an object is in view."""

    def __init__(self, network: nn.Module, rooms: int, objects: int, lr: float = 0.01) -> None:
        super().__init__(network, lr)
        self.rooms, self.objects = rooms, objects

    @property
    def parts(self) -> list[int]:
        return [self.rooms, self.objects]

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        rooms, objects = output.split(self.parts, -1)
        seen = batch["objects"][:, None, None].expand_as(objects)
        for_objects = F.binary_cross_entropy_with_logits(objects, seen, reduction="none").sum(-1, keepdim=True)
        return torch.cat([super().loss(rooms, batch), for_objects], -1)
