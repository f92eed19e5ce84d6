"""A stored room model as a module to call."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.errors import InputError
from firstrun.media.clouds import LEAST_VALID
from firstrun.models.encoders import DepthEncoder, PhotoEncoder
from firstrun.models.loading import restore_backbone
from firstrun.models.rooms.module import RoomObjectClassifier
from firstrun.models.rooms.prediction import BACKBONE_KEYS, RoomModel
from firstrun.models.rooms.settings import RoomSettings
from firstrun.models.trained import Affine, DepthFeatures, Head, PhotoFeatures


class _Stack(nn.Module):
    """Each branch's head, and the calibration for the inputs that are given."""

    def __init__(self, model: RoomModel, settings: RoomSettings) -> None:
        super().__init__()
        self.features: Any = nn.ModuleDict()
        self.heads: Any = nn.ModuleDict()
        for name, stored in model["backbones"].items():
            backbone = restore_backbone(stored, getattr(settings, BACKBONE_KEYS[name]), BACKBONE_KEYS[name])
            kind, encoder = (PhotoFeatures, PhotoEncoder) if name == "photo" else (DepthFeatures, DepthEncoder)
            self.features[name] = kind(encoder(backbone), model["tta"])
            self.heads[name] = Affine(model["logistic"]) if "logistic" in model else Head(model["heads"], name)
        self.rooms, self.plain = len(model["rooms"]), "logistic" in model
        arrays: dict[str, Any] = {} if self.plain else {"prior": model["prior"], **model.get("names", {})}
        arrays |= {f"mix {inputs}": mix for inputs, mix in model.get("calibration", {}).get("stacks", {}).items()}
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array).float())

    def _logits(self, sources: dict[str, list[Tensor]]) -> Tensor:
        prior, mixes = self.get_buffer("prior"), self.get_buffer(f"mix {'+'.join(sources)}")
        stacked = torch.stack(torch.broadcast_tensors(prior, *(part for own in sources.values() for part in own)), -1)
        return torch.cat([stacked[..., : self.rooms, :] @ mixes[0], stacked[..., self.rooms :, :] @ mixes[1]], -1)

    def forward(self, photo: Tensor | None, depth: Tensor | None = None) -> Tensor:
        inputs = {"photo": photo, "depth": depth}
        features = {name: network(inputs[name]) for name, network in self.features.items() if inputs[name] is not None}
        if self.plain:
            return next(self.heads[name](own) for name, own in features.items())
        sources = {name: [self.heads[name](own) - self.get_buffer("prior")] for name, own in features.items()}
        if "photo" in sources and hasattr(self, "vectors"):
            vectors = self.get_buffer("vectors")
            matches = F.normalize(features["photo"][:, : vectors.shape[1]]) @ vectors.T
            sources["photo"].append((matches - self.get_buffer("mean")) / self.get_buffer("spread"))
        logits = self._logits(sources)
        if depth is None or "depth" not in sources:
            return logits
        without_depth = self._logits({name: own for name, own in sources.items() if name != "depth"})
        return torch.where((depth > 0).float().mean((1, 2, 3))[:, None] > LEAST_VALID, logits, without_depth)


def classifier(model: RoomModel, settings: RoomSettings) -> RoomObjectClassifier:
    """It gives each frame's calibrated logits."""
    if "svm" in model:
        raise InputError("the organisers' SVMs are no network; use `predict`")
    module = RoomObjectClassifier(_Stack(model, settings), model["rooms"], model["objects"])
    photo, depth = settings.image_size, settings.depth_size
    module.example_input_array = torch.zeros(1, 3, photo, photo), torch.ones(1, 1, depth, depth)
    return module.eval()
