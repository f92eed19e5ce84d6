"""The public Lightning module for the lifelog."""

from collections.abc import Sequence
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.datasets.lifelog.datamodule import LifelogDataModule
from firstrun.models.lifelog import adlt, lmrt
from firstrun.models.lifelog.method import BACKGROUND, PROMPT, Method
from firstrun.models.lifelog.network import PictureEncoder
from firstrun.models.lifelog.search import search_of
from firstrun.models.loading import load_backbone
from firstrun.models.supervised import Batch, Gathered, Loss, MakeOptimizer, Supervised
from firstrun.models.text import TextTower
from firstrun.models.trained import PhotoFeatures

IMAGE_TEXT_MODEL = "hf:google/siglip-base-patch16-224"
_SCALE = 40.0  # From a lead in cosine to a logit; low enough that float32 probabilities keep the pictures' order.


class ZeroShot(nn.Module):
    """Each concept's lead over its best background prompt. The image-text model is frozen; the prompts can learn."""

    background: Tensor

    def __init__(self, classes: Sequence[str], backbone_name: str = IMAGE_TEXT_MODEL) -> None:
        super().__init__()
        backbone = load_backbone(backbone_name, 224, pretrained=True)
        tower = TextTower(backbone.source_name, backbone.digest(), torch.device("cpu"))
        vectors = torch.from_numpy(tower([PROMPT.format(phrase) for phrase in (*classes, *BACKGROUND)]))
        self.features = PhotoFeatures(PictureEncoder(backbone)).requires_grad_(False)
        self.prompts = nn.Parameter(vectors[: len(classes)].clone())
        self.register_buffer("background", vectors[len(classes) :].clone())

    def forward(self, images: Tensor) -> Tensor:
        pictures = F.normalize(self.features(images)[:, : self.prompts.shape[1]])
        return _SCALE * (pictures @ self.prompts.T - (pictures @ self.background.T).amax(1, keepdim=True))


class ConceptDetector(Supervised):
    """`network` is any module from pictures to (B, C) concept logits; by default SigLIP, zero-shot, on `classes`.

    `val/score` is the official score, if the Trainer's LifelogDataModule has a truth. `loss(logits, labels)` replaces
    the binary cross-entropy.
    """

    def __init__(
        self,
        network: nn.Module | None = None,
        classes: Sequence[str] = (),
        lr: float = 1e-3,
        *,
        loss: Loss | None = None,
        optimizer: MakeOptimizer | None = None,
        weight_decay: float = 0.01,
    ) -> None:
        if not classes:
            raise ValueError("name the concepts, as in classes=data.classes")
        super().__init__(ZeroShot(classes) if network is None else network, lr, weight_decay, loss, optimizer)
        self.classes = [str(name) for name in classes]
        self.remember(classes=self.classes)

    def forward(self, images: Tensor) -> Tensor:
        """(B, C) logits."""
        return self.network(images)

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Binary cross-entropy, or your loss."""
        if self.loss:
            return self.loss(outputs, batch["label"])
        return F.binary_cross_entropy_with_logits(outputs, batch["label"].to(outputs), reduction="none").mean(1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Of each concept."""
        return outputs.sigmoid()

    def score(self, gathered: Gathered) -> float | None:
        """What the run that `firstrun.write_run` makes of these probabilities would score."""
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, LifelogDataModule) or len(gathered["probabilities"]) != len(data.collection.ids):
            return None
        search = search_of(data.collection, data.topics, gathered["probabilities"], self.classes)
        pipeline = adlt.PIPELINE if data.task == "adlt2018" else lmrt.PIPELINE
        return fmean(pipeline.score(search, topic, Method(), data.truth[topic.number]) for topic in search.topics)
